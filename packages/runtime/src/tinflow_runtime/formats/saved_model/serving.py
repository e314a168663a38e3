"""Signatures, and the plain graph through which TensorFlow Serving and the C API run a SavedModel."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tinflow_runtime.core import Graph, Operation, Spec, Tensor, TensorShape, Variable, convert, dtypes, raw, trace
from tinflow_runtime.core.tracking import SAVED_MODEL, VARIABLE_VALUE, Trackable
from tinflow_runtime.formats import tensors
from tinflow_runtime.formats.checkpoints.resource import TABLE_TENSOR_NAMES
from tinflow_runtime.formats.checkpoints.tracking import GRAPH_KEY, ObjectGraph, has_tensors
from tinflow_runtime.formats.exporter import Exporter, Names, argument_name
from tinflow_runtime.formats.saved_model.loaded import LazyFunction, LoadedFunction, RestoredFunction, Signatures
from tinflow_runtime.formats.saved_model.structures import SparseComponents, write_structure
from tinflow_runtime.formats.saved_model.tables import SavedTable
from tinflow_runtime.functions import ConcreteFunction, PolymorphicFunction, TensorSpec, nest

_DEFAULT = "serving_default"
_INIT = "__saved_model_init_op"


def resolve_signatures(root: Trackable, signatures: Any) -> dict[str, ConcreteFunction]:
    """The signatures to save, as functions from named tensors to a dict of tensors."""
    if signatures is None:
        held = root._trackable_children(SAVED_MODEL)
        if isinstance(held.get("signatures"), Signatures):
            signatures = held["signatures"]
        else:
            functions = [item for item in held.values() if isinstance(item, PolymorphicFunction | ConcreteFunction)]
            known = [item for item in functions if getattr(item, "input_signature", ()) is not None]
            try:
                return {_DEFAULT: _as_signature(known[0], _DEFAULT)} if len(functions) == len(known) == 1 else {}
            except ValueError:  # No one asked for this function to be a signature.
                return {}
    listed = signatures if isinstance(signatures, Mapping) else {_DEFAULT: signatures}
    return {key: _as_signature(function, key) for key, function in listed.items()}


def _as_signature(function: Any, key: str) -> ConcreteFunction:
    if isinstance(function, LazyFunction):
        function = function.concrete
    elif isinstance(function, PolymorphicFunction | RestoredFunction) and function.input_signature is not None:
        function = function.get_concrete_function()
    if not isinstance(function, ConcreteFunction):
        raise ValueError(
            f"The signature {key!r} must be a tf.function with an input_signature, or what get_concrete_function "
            f"returns, but is {function!r}"
        )
    results = function.structured_outputs
    if not isinstance(results, Mapping):
        listed = results if isinstance(results, list | tuple) else [results]
        results = dict(
            zip(getattr(results, "_fields", [f"output_{i}" for i in range(len(listed))]), listed, strict=True)
        )
    # A loaded signature can also return the components of any composite tensor, and None for an op that it runs.
    result_types = (Tensor, tuple, type(None)) if isinstance(function, LoadedFunction) else (Tensor, SparseComponents)
    if not all(isinstance(name, str) and isinstance(result, result_types) for name, result in results.items()):
        raise ValueError(f"The signature {key!r} must return tensors, alone or in a flat list or dict, not {results}")

    if isinstance(function, LoadedFunction):
        if function.prerequisites:
            function.check()
        if _is_signature(function):  # A wrapper for each generation would nest the calls without bound.
            return function

    names = Names()
    inputs = zip(function.input_specs, function.inputs, strict=False)
    specs = {names.take(spec.name or tensor.op.name): spec for spec, tensor in inputs}
    positions = {tensor.uid: position for position, tensor in enumerate(function.outputs)}

    results = {name: results[name] for name in sorted(results)}
    result_tensors = [leaf for leaf in nest.flatten(results) if leaf is not None]

    def body(*args: Tensor) -> list[Tensor]:
        given = dict(zip(sorted(specs), args, strict=True))
        outputs = function.function(*(given[name] for name in specs), *function.captures)
        return [raw.Identity(outputs[positions[tensor.uid]]) for tensor in result_tensors]

    wrapper, captures = trace(body, [specs[name].spec for name in sorted(specs)], "signature_wrapper")
    keywords = {name: TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
    return ConcreteFunction(wrapper, captures, ((), keywords), _replace_tensors(results, wrapper.outputs))


def _replace_tensors(structure: Any, replacements: Iterable[Tensor]) -> Any:
    iterator = iter(replacements)
    return nest.map_structure(lambda leaf: None if leaf is None else next(iterator), structure)


def write_output_signature(outputs: Any, message: Any) -> None:
    """Fills the StructuredValue that describes a function's outputs."""
    write_structure(nest.map_structure(lambda x: x if x is None else TensorSpec(x.shape, x.dtype), outputs), message)
    for name, output in outputs.items() if isinstance(outputs, Mapping) else ():
        if isinstance(output, SparseComponents):
            spec = message.dict_value.fields[name].type_spec_value
            spec.type_spec_class, spec.num_flat_components = spec.SPARSE_TENSOR_SPEC, len(output)
            write_structure((TensorShape(None), output.values.dtype), spec.type_state)


def _write_tensor_info(value: Any, message: Any, saved_type: Any = None) -> None:
    """Fills a TensorInfo. `saved_type` is the StructuredValue that a loaded model has for `value`."""
    if isinstance(value, SparseComponents):
        sparse, message.dtype = message.coo_sparse, value.values.dtype.as_datatype_enum
        sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name = (x.name for x in value)
        message.tensor_shape.unknown_rank = True
    elif isinstance(value, tuple):
        if saved_type is not None:
            message.composite_tensor.type_spec.CopyFrom(saved_type.type_spec_value)
        for component in nest.flatten(value):
            _write_tensor_info(component, message.composite_tensor.components.add())
    else:
        message.name, message.dtype = value.name, value.dtype.as_datatype_enum
        tensors.write_shape(value.shape, message.tensor_shape)


def _is_signature(function: LoadedFunction) -> bool:
    """Whether a function from a TF2 model already maps tensors, by keyword, to a dict of tensors."""
    args, kwargs = function.structured_input_signature
    return (
        function.saved_trace is not None
        and isinstance(function.structured_outputs, Mapping)
        and not args
        and all(isinstance(spec, TensorSpec) and spec.name == name for name, spec in kwargs.items())
    )


class ServingGraph:
    """Has a node for each variable, constant, asset and table, by the object's position in the object graph."""

    def __init__(self) -> None:
        self._graph = Graph()
        self._tensors: dict[int, Any] = {}
        self._initializers: list[Operation] = []
        self._shared_names = Names()

    def add_variable(self, number: int, variable: Variable) -> str:
        """Returns the name under which the variable is saved."""
        name = re.sub(r"[^A-Za-z0-9_./-]", "_", variable.name.partition(":")[0]).strip("_/-") or "Variable"
        with self._graph.as_default():
            self._tensors[number] = raw.VarHandleOp(
                dtype=variable.dtype, shape=variable.shape, shared_name=self._shared_names.take(name), name=name
            )
        return name

    def add_constant(self, number: int, tensor: Tensor) -> str:
        """Returns the name of the node."""
        self._tensors[number] = self._graph.adopt(tensor)
        return self._tensors[number].op.name

    def add_asset(self, number: int, filename: str) -> str:
        """Returns the name of the tensor that a loader feeds with the asset's path."""
        self._tensors[number] = self._graph.placeholder(Spec(dtypes.string, ()), "asset_path")
        return self._tensors[number].name

    def add_table(self, number: int, table: SavedTable) -> None:
        """The init op fills it, or the restore op if it can change."""
        with self._graph.as_default():
            self._tensors[number] = table.create()
            self._initializers.append(table.fill.function(self._tensors[number])[0].op)

    def add_signature(self, key: str, function: ConcreteFunction, bound: Sequence[int], meta: Any) -> None:
        """Adds a call of the function, and describes it in the MetaGraphDef."""
        message = meta.signature_def[key]
        message.method_name = "tensorflow/serving/predict"
        with self._graph.as_default():
            inputs = {
                spec.name: self._graph.placeholder(spec.spec, argument_name(f"{key}_{spec.name}"))
                for spec in function.input_specs
            }
            outputs = function.function(*inputs.values(), *(self._tensors[number] for number in bound))
            call = self._last(outputs)
        for name, tensor in inputs.items():
            _write_tensor_info(tensor, message.inputs[name])
        saved_trace = getattr(function, "saved_trace", None)
        saved_types = {} if saved_trace is None else saved_trace.output_signature.dict_value.fields
        for name, result in _replace_tensors(function.structured_outputs, outputs).items():
            if result is None:
                message.outputs[name].name = call.name
            else:
                _write_tensor_info(result, message.outputs[name], saved_types.get(name))

    def write(self, objects: ObjectGraph, meta: Any, exporter: Exporter) -> None:
        """Adds the ops that initialise, save and restore, and writes the graph into the MetaGraphDef."""
        graph, items = self._graph, dict(enumerate(objects.objects))
        variables = {index: item for index, item in items.items() if isinstance(item, Variable)}
        tables = {index: item for index, item in items.items() if isinstance(item, SavedTable) and has_tensors(item)}
        tensor_names = dict.fromkeys(variables, (VARIABLE_VALUE,)) | dict.fromkeys(tables, TABLE_TENSOR_NAMES)
        keys = [objects.get_key(index, name) for index, each in tensor_names.items() for name in each]
        with graph.as_default():
            prefix = graph.placeholder(Spec(dtypes.string, ()), "saver_filename")
            names, whole = convert([*keys, GRAPH_KEY]), convert([""] * (len(keys) + 1))
            values = [raw.ReadVariableOp(self._tensors[number], dtype=item.dtype) for number, item in variables.items()]
            values += [part for number, table in tables.items() for part in table.export(self._tensors[number])]
            record = convert(objects.record(tensor_names))
            with graph.control_dependencies([self._last(raw.SaveV2(prefix, names, whole, [*values, record]))]):
                saved = raw.Identity(prefix, name="saved_filename")
            restored = iter(raw.RestoreV2(prefix, names, whole, dtypes=[value.dtype for value in (*values, record)]))
            assigned = [self._last(raw.AssignVariableOp(self._tensors[number], next(restored))) for number in variables]
            assigned += [
                self._last(raw.LookupTableImportV2(self._tensors[number], next(restored), next(restored)))
                for number in tables
            ]
            with graph.control_dependencies(assigned):
                restore = self._last(raw.NoOp(name="restore_all"))
            with graph.control_dependencies(self._initializers):
                init = self._last(raw.NoOp(name="init_all"))
        saver = meta.saver_def
        saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name = (
            prefix.name,
            saved.name,
            restore.name,
        )
        saver.version = saver.V2
        meta.collection_def["saved_model_main_op"].node_list.value.append(init.name)
        meta.signature_def[_INIT].outputs[_INIT].name = init.name
        exporter.write_graph(graph, meta.graph_def)

    def _last(self, _outputs: object) -> Operation:
        """The node that was just added, for an op that has no output to find it by."""
        return next(reversed(self._graph.nodes.values()))
