"""`tf.saved_model.save`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from tinflow_env import gfile, paths
from tinflow_env.errors import UnimplementedError
from tinflow_runtime import protos
from tinflow_runtime.core import (
    EagerTensor,
    Function,
    Operation,
    Spec,
    SymbolicTensor,
    Tensor,
    Variable,
    dtypes,
    raw,
    trace,
)
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.core.function import CustomGradient
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.core.tracking import SAVED_MODEL, Trackable, TrackableContainer
from tinflow_runtime.formats import tensors
from tinflow_runtime.formats.checkpoints import tracking
from tinflow_runtime.formats.checkpoints.bundle import write_bundle
from tinflow_runtime.formats.checkpoints.resource import TABLE, Resource
from tinflow_runtime.formats.exporter import Exporter, Names
from tinflow_runtime.formats.files import serialize_graph
from tinflow_runtime.formats.opaque import unsupported_ops
from tinflow_runtime.formats.saved_model import serving
from tinflow_runtime.formats.saved_model.loaded import Asset, LazyFunction, LoadedFunction, RestoredFunction, Signatures
from tinflow_runtime.formats.saved_model.staging import stage_model
from tinflow_runtime.formats.saved_model.structures import write_structure
from tinflow_runtime.formats.saved_model.tables import SavedTable
from tinflow_runtime.functions import ConcreteFunction, PolymorphicFunction, TensorSpec
from tinflow_runtime.functions._calls import MISSING, Parameters
from tinflow_runtime.ops.tables import Table

_FUNCTIONS = (PolymorphicFunction, RestoredFunction, ConcreteFunction, LazyFunction)


class FullArgSpec(NamedTuple):
    """A function's parameters, under the names that TensorFlow reads."""

    args: list[str]
    varargs: str | None
    varkw: str | None
    defaults: tuple[Any, ...] | None
    kwonlyargs: list[str]
    kwonlydefaults: dict[str, Any] | None
    annotations: dict[str, Any]


class _Captured(NamedTuple):
    """A tensor inside a function, which a custom gradient uses."""

    function: str
    node: str


def save(obj: Any, export_dir: paths.PathLike, signatures: Any = None, options: Any = None) -> None:
    """Writes `obj`, with its variables and `tf.function`s, as a SavedModel that TensorFlow loads and serves too.

    `signatures` is a function with known inputs, or a dict of those by key. By default it is `obj.signatures`, or
    else the object's one function that has an `input_signature`. A function is saved with the traces that it has.
    A model already in `export_dir` is replaced atomically, and other files there are left alone.
    """
    if not executing_eagerly():
        raise AssertionError("tf.saved_model.save cannot be called inside a tf.function")
    if not isinstance(obj, Trackable):
        raise ValueError(f"Expected a tf.Module, a tf.train.Checkpoint or a loaded model to save, but got {obj!r}")
    writer = _Writer(obj, serving.resolve_signatures(obj, signatures))
    export_directory = paths.as_text(export_dir)
    data = serialize_graph(writer.message, export_directory)
    with stage_model(export_directory) as directory:
        gfile.makedirs(gfile.join(directory, "assets"))
        for path, name in writer.assets.items():
            with gfile.GFile(path, "rb") as source, gfile.atomic_write(gfile.join(directory, "assets", name)) as file:
                file.write(source.read())
        write_bundle(gfile.join(directory, "variables", "variables"), writer.graph.tensors())
        with gfile.atomic_write(gfile.join(directory, "saved_model.pb")) as file:
            file.write(data)


def _is_saved(item: Any) -> bool:
    return isinstance(item, (Trackable, *_FUNCTIONS))


def _traces(function: Any) -> list[ConcreteFunction]:
    if isinstance(function, RestoredFunction):
        return [*function.concrete_functions]
    if function.input_signature is not None:
        function.get_concrete_function()
    return function.concrete_functions()


class _Writer(Exporter):
    """Builds the SavedModel message of an object."""

    def __init__(self, root: Any, signatures: dict[str, ConcreteFunction]) -> None:
        self.message = protos.SavedModel(saved_model_schema_version=1)
        self.meta = self.message.meta_graphs.add(meta_info_def={"tags": ["serve"], "tensorflow_version": "2.21.0"})
        super().__init__(self.meta.graph_def.library)
        self.assets: dict[str, str] = {}
        self._asset_names = Names()
        self._bound: dict[Any, int] = {}
        self._tables: dict[Table, SavedTable] = {}
        self._serving = serving.ServingGraph()
        signature_map = Signatures()
        signature_map.lazy |= signatures

        def members(item: Any) -> dict[Any, Any]:
            held = {name: self._as_saved(member) for name, member in item._trackable_children(SAVED_MODEL).items()}
            return {**held, "signatures": signature_map} if item is root else held

        # Tracing may create variables, so it comes before the objects are listed for good.
        for item in tracking.ObjectGraph(root, _is_saved, members).objects:
            if isinstance(item, PolymorphicFunction):
                _traces(item)
        self.graph = tracking.ObjectGraph(root, _is_saved, members)
        self._asset_numbers = {x.asset_path.uid: n for n, x in enumerate(self.graph.objects) if isinstance(x, Asset)}
        self._describe = cache(self._describe)  # type: ignore[method-assign]
        nodes = self.meta.object_graph_def.nodes
        # Writing a function can add objects: the constants, tables and gradients that it uses.
        while len(nodes) < len(self.graph.objects):
            self._write_object(len(nodes), nodes.add())
        for number, node in enumerate(nodes):
            self.graph.write_children(number, node)
        for key, function in signatures.items():
            self._serving.add_signature(key, function, list(map(self._bind, function.captures)), self.meta)
        self._serving.write(self.graph, self.meta, self)

    def _as_saved(self, item: Any) -> Any:
        """A loaded table keeps its place among the objects, so that checkpoints fit the model before and after."""
        handle = item.resource_handle if isinstance(item, Resource) else None
        if handle is None or not isinstance(handle.array[()], Table) or isinstance(item, SavedTable):
            return item
        table = self._saved_table(handle)
        table.held = item._trackable_children(SAVED_MODEL)
        return table

    def _saved_table(self, handle: Any) -> SavedTable:
        if (table := handle.array[()]) not in self._tables:
            self._tables[table] = SavedTable(handle)
        return self._tables[table]

    def _write_object(self, number: int, message: Any) -> None:
        item = self.graph.objects[number]
        if isinstance(item, Variable):
            saved = message.variable
            saved.dtype, saved.trainable = item.dtype.as_datatype_enum, item.trainable
            saved.name = self._serving.add_variable(number, item)
            tensors.write_shape(item.shape, saved.shape)
        elif isinstance(item, EagerTensor):
            message.constant.operation = self._serving.add_constant(number, item)
        elif isinstance(item, Asset):
            path = os.fsdecode(item.asset_path.spec.value.item())  # type: ignore[union-attr]
            name = self.assets.get(path) or self.assets.setdefault(path, self._asset_names.take(paths.basename(path)))
            message.asset.asset_file_def_index = len(self.meta.asset_file_def)
            self.meta.asset_file_def.add(filename=name, tensor_info={"name": self._serving.add_asset(number, name)})
        elif isinstance(item, SavedTable):
            message.resource.SetInParent()
            self._serving.add_table(number, item)
            if tracking.has_tensors(item):
                saveable = message.saveable_objects[TABLE]
                saveable.save_function, saveable.restore_function = (
                    self.graph.add(f, "") for f in item.checkpointing()
                )
        elif isinstance(item, _Captured):
            message.captured_tensor.concrete_function, message.captured_tensor.name = item.function, f"{item.node}:0"
        elif isinstance(item, ConcreteFunction | LazyFunction):
            self._write_bare(item.concrete if isinstance(item, LazyFunction) else item, message.bare_concrete_function)
        elif isinstance(item, PolymorphicFunction | RestoredFunction):
            message.function.concrete_functions.extend(map(self._describe, filter(_can_be_saved, _traces(item))))
            if isinstance(item, RestoredFunction):
                message.function.function_spec.CopyFrom(item.function_spec)
            else:
                _write_function_spec(item.parameters, item.input_signature, message.function.function_spec)
        else:
            kinds = {Signatures: "signature_map", Mapping: "trackable_dict_wrapper"}
            if all(map(str.isdecimal, self.graph.children[number])):
                kinds |= {tuple: "trackable_tuple_wrapper", list: "trackable_list_wrapper"}
            item = item._self_container if isinstance(item, TrackableContainer) else item
            identifier = next((name for kind, name in kinds.items() if isinstance(item, kind)), "_generic_user_object")
            message.user_object.identifier = identifier
            message.user_object.version.producer = message.user_object.version.min_consumer = 1

    def _write_bare(self, function: ConcreteFunction, message: Any) -> None:
        names = Names()
        message.concrete_function_name = self._describe(function)
        message.argument_keywords.extend(names.take(spec.name or "input") for spec in function.input_specs)
        message.allowed_positional_arguments = len(function.input_specs)
        args, kwargs = function.structured_input_signature
        labels = [*function.parameter_names, *(f"args_{index}" for index in range(len(args)))][: len(args)]
        spec = FullArgSpec(labels, None, None, None, sorted(kwargs), None, {})
        write_structure(spec, message.function_spec.fullargspec)
        write_structure(None, message.function_spec.input_signature)

    def _describe(self, function: ConcreteFunction) -> str:
        """Saves a trace, and returns its name."""
        if missing_ops := _list_unsupported_ops(function):
            raise UnimplementedError(f"{function.name} cannot be saved: tinflow does not support its ops {missing_ops}")
        name = self.function_name(function.function, fresh=True)
        message = self.meta.object_graph_def.concrete_functions[name]
        message.bound_inputs.extend(map(self._bind, function.captures))
        if isinstance(function, LoadedFunction) and (saved := function.saved_trace) is not None:
            # The file has the types of composite tensors, which our own signatures reduce to tuples.
            message.canonicalized_input_signature.CopyFrom(saved.canonicalized_input_signature)
            message.output_signature.CopyFrom(saved.output_signature)
            return name
        write_structure(function.structured_input_signature, message.canonicalized_input_signature)
        serving.write_output_signature(function.structured_outputs, message.output_signature)
        return name

    def _bind(self, tensor: Any) -> int:
        """The position of the object that supplies a captured tensor. One that `obj` does not hold is added."""
        if isinstance(tensor, _Captured):
            return self.graph.add(tensor, "")
        if not isinstance(tensor, EagerTensor):
            raise ValueError(f"A function cannot be saved while it uses {tensor!r}, which belongs to another graph")
        held = tensor.array[()] if tensor.dtype.kind == "O" else None
        key = tensor.uid if held is None else ("handle", id(held))
        if key not in self._bound:
            if isinstance(held, Cell):
                variable = held.owner and held.owner()
                if variable is None:
                    variable = Variable.from_handle(tensor, held.name.partition(":")[0], trainable=True)
                self._bound[key] = self.graph.adopt(variable, f"_captured_{len(self._bound)}")
            elif tensor.dtype is dtypes.variant:
                raise UnimplementedError("A function that captures a TensorArray from outside cannot be saved")
            elif tensor.uid in self._asset_numbers:
                self._bound[key] = self._asset_numbers[tensor.uid]
            elif held is None:
                self._bound[key] = self.graph.add(tensor, "")
            else:
                self._bound[key] = self.graph.adopt(self._saved_table(tensor), f"_captured_{len(self._bound)}")
        return self._bound[key]

    def note_gradient(
        self, node: Operation, written: Any, function: str, ref: Callable[[SymbolicTensor], str], message: Any
    ) -> None:
        gradient = node.attrs.get("gradient")
        if not isinstance(gradient, CustomGradient):
            return
        op_type = f"CustomGradient-{len(self.library.registered_gradients)}-{function}"
        written.attr["_gradient_op_type"].s = op_type.encode()
        if gradient.function is None:  # Left unregistered, it fails when it is needed, as it does here.
            return
        flat, used = _gradient_function(node, gradient, gradient.function)
        # These are found by their names in the loaded graph, which are sure only for the first output of a node.
        captured = [_Captured(function, f"{written.name}/_for_gradient{position}") for position in used]
        for (_, name), position in zip(captured, used, strict=True):
            identity = message.node_def.add(name=name, op="Identity", input=[ref(node.inputs[position])])
            identity.attr["T"].type = node.inputs[position].dtype.as_datatype_enum
        specs = [TensorSpec(x.shape, x.dtype, f"upstream_{i}") for i, x in enumerate(flat.inputs[: len(node.outputs)])]
        results = [specs[position] if position in gradient.targets else None for position in range(len(node.inputs))]
        concrete = ConcreteFunction(flat, captured, (tuple(specs), {}), results)  # type: ignore[arg-type]
        entry = self.library.registered_gradients.add(registered_op_type=op_type)
        entry.gradient_func = self._describe(concrete)
        self.graph.add(concrete, "")


def _gradient_function(node: Operation, gradient: CustomGradient, inner: Function) -> tuple[Function, list[int]]:
    """The gradient as TensorFlow calls it: with an upstream for every output, and then the inputs that it uses."""
    count = len(node.inputs)
    read = {*inner.outputs, *(tensor for each in inner.nodes for tensor in each.inputs)}
    used = [position for position, tensor in enumerate(inner.inputs[len(gradient.upstream) :]) if tensor in read]

    def body(*args: Tensor) -> list[Tensor]:
        inputs = dict(zip(used, args[count:], strict=True))
        given = [args[position] for position in gradient.upstream] + [inputs.get(i) for i in range(count)]
        results = dict(zip(gradient.targets, inner.replay(given), strict=True))  # type: ignore[arg-type]
        outputs: list[Any] = [results[position] for position in sorted(results)]
        return [x if isinstance(x, SymbolicTensor) and x.op.type == "Identity" else raw.Identity(x) for x in outputs]

    upstream = [
        x.spec.contents or Spec(dtypes.float32, None) if x.dtype is dtypes.resource else x.spec for x in node.inputs
    ]
    return trace(body, [*upstream, *(node.inputs[position].spec for position in used)], "internal_grad_fn")[0], used


def _list_unsupported_ops(function: ConcreteFunction) -> list[str]:
    """Includes the ops that should have initialized the variables and tables of a loaded function."""
    return unsupported_ops(function.function, *getattr(function, "prerequisites", ()))


def _can_be_saved(function: ConcreteFunction) -> bool:
    """A trace is left out, with a warning, if it has ops that we lack or an argument that no file can hold."""
    try:
        if lacking := _list_unsupported_ops(function):
            raise TypeError(f"it has ops that tinflow does not support: {', '.join(lacking)}")
        write_structure(function.structured_input_signature, protos.StructuredValue())
    except TypeError as error:
        import warnings

        warnings.warn(f"One trace of {function.name} is not saved: {error}", stacklevel=2)
        return False
    return True


def _write_function_spec(parameters: Parameters, input_signature: Any, message: Any) -> None:
    defaults = tuple(value for value in parameters.defaults if value is not MISSING)
    keywords = parameters.keyword_defaults
    spec = FullArgSpec(list(parameters.names), "args", "kwargs", defaults or None, list(keywords), keywords or None, {})
    write_structure(spec, message.fullargspec)
    write_structure(input_signature, message.input_signature)
