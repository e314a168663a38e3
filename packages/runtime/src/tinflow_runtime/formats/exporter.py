"""Graphs and functions as GraphDefs and FunctionDefs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse
from typing import Any

from tinflow_env import gfile, paths
from tinflow_env.errors import InvalidArgumentError, UnimplementedError
from tinflow_runtime import protos
from tinflow_runtime.core import Function, Graph, Op, Operation, Spec, SymbolicTensor, TensorShape, dtypes
from tinflow_runtime.core.function import CustomGradient, has_effect
from tinflow_runtime.core.signature import flatten
from tinflow_runtime.formats import portable
from tinflow_runtime.formats.attrs import write_attr
from tinflow_runtime.formats.builder import ImportedFunction
from tinflow_runtime.formats.files import serialize_graph
from tinflow_runtime.formats.importer import GRAPH_VERSION
from tinflow_runtime.formats.opaque import OpaqueOp
from tinflow_runtime.formats.tensors import write_shape

_XLA = "_XlaMustCompile"
_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp")


class Names:
    """Hands out names that are unique whatever their case."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(map(str.lower, taken), 0)

    def take(self, wanted: str) -> str:
        """Returns `wanted`, with a number appended if it is taken."""
        name = wanted
        while name.lower() in self._uses:
            self._uses[wanted.lower()] += 1
            name = f"{wanted}_{self._uses[wanted.lower()]}"
        self._uses[name.lower()] = 0
        return name


def argument_name(name: str) -> str:
    """The nearest name of the form `[a-z][a-z0-9_]*`."""
    return re.sub(r"[^a-z0-9]", "_", name.lower()).lstrip("_0123456789") or "unknown"


class Exporter:
    """Writes nodes, and adds the functions that they call to a FunctionDefLibrary. `known` lists those it has."""

    def __init__(self, library: Any, known: Iterable[str] = ()) -> None:
        self.library, self._known = library, set(known)
        self._function_names = Names(self._known)
        self._written: dict[Function, str] = {}

    def function_name(self, function: Function, fresh: bool = False) -> str:
        """Adds a function to the library if it is not there, or if a `fresh` copy is wanted, and returns its name."""
        definition = function.definition if isinstance(function, ImportedFunction) else None
        if definition is not None and definition.signature.name in self._known:
            return definition.signature.name
        if fresh or function not in self._written:
            name = self._written[function] = self._function_names.take(re.sub(r"\W", "_", function.name, flags=re.A))
            self.write_function(function, self.library.function.add(), name)
        return self._written[function]

    def write_graph(self, graph: Graph, graph_def: Any, add_shapes: bool = False) -> None:
        """Fills a GraphDef, all but its library."""
        graph_def.versions.producer = GRAPH_VERSION
        nodes = list(filterfalse(portable.is_omitted, graph.nodes.values()))
        order = _program_order(nodes) if graph.building_function else {}
        for node in nodes:
            message = graph_def.node.add(name=node.name)
            predecessors = filterfalse(portable.is_omitted, (*node.control_inputs, *order.get(node, ())))
            waits = [other.name for other in predecessors]
            self.write_node(node, message, _graph_ref, waits)
            if add_shapes and node.outputs:
                self._write_attr(message, "_output_shapes", tuple(output.shape for output in node.outputs))

    def write_function(self, function: Function, message: Any, name: str, output_names: Sequence[str] = ()) -> None:
        """Fills a FunctionDef."""
        signature = message.signature
        signature.name, signature.is_stateful = name, function.stateful
        names = Names()
        refs = {}
        for position, tensor in enumerate(function.inputs):
            refs[tensor] = names.take(argument_name(tensor.op.name))
            _write_argument(signature.input_arg.add(name=refs[tensor]), tensor.spec)
            if tensor.dtype is not dtypes.resource:  # TensorFlow would take a handle's shape for its variable's.
                self._write_attr(message.arg_attr[position], "_output_shapes", (tensor.shape,))
        self._write_attr(message, "_input_shapes", tuple(tensor.shape for tensor in function.inputs))
        _keep_compiling(function, message)
        nodes = {node: names.take(node.name) for node in filterfalse(portable.is_omitted, function.nodes)}
        order = _program_order(nodes)
        for node in function.nodes:
            if (node_name := nodes.get(node)) is None:
                refs.setdefault(node.outputs[0], refs[node.inputs[0]])
                continue
            written = message.node_def.add(name=node_name)
            waits = [nodes[other] for other in (*node.control_inputs, *order.get(node, ())) if other in nodes]
            op, attrs = self.write_node(node, written, refs.__getitem__, waits)
            for tensor, output in zip(node.outputs, _output_names(node, op, attrs), strict=True):
                refs.setdefault(tensor, f"{node_name}:{output}")
            self.note_gradient(node, written, name, refs.__getitem__, message)
        results = Names(argument.name for argument in signature.input_arg)
        for position, tensor in enumerate(function.outputs):
            result = results.take(output_names[position] if output_names else argument_name(tensor.op.name))
            _write_argument(signature.output_arg.add(name=result), tensor.spec)
            message.ret[result] = refs[tensor]
        for node in dict.fromkeys([*function.effects, *filter(has_effect, nodes)]):
            if node in nodes and node.type not in _READS:
                signature.control_output.append(nodes[node])
                message.control_ret[nodes[node]] = nodes[node]

    def write_node(
        self, node: Operation, message: Any, ref: Callable[[SymbolicTensor], str], waits: Iterable[str]
    ) -> tuple[Op, dict[str, Any]]:
        """Fills a NodeDef, all but its name. Returns the op and the attrs that were written."""
        op, args, attrs = portable.equivalent(node)
        message.op, message.device = op.name, node.device
        message.input.extend([*map(ref, flatten(args)), *(f"^{name}" for name in dict.fromkeys(waits))])
        if isinstance(op, OpaqueOp):
            for key, value in op.stored.items():
                message.attr[key].ParseFromString(value)
            return op, attrs
        attrs = {**attrs, **op.signature.bind(args)}
        _keep_compiling(attrs.get("f"), message)
        if op.name.endswith(("If", "Case", "While")):
            attrs["output_shapes"] = tuple(output.shape for output in node.outputs)
        for key, value in attrs.items():
            if value is not None and not isinstance(value, CustomGradient):
                try:
                    self._write_attr(message, key, value, op.annotation(key))
                except (UnimplementedError, TypeError) as error:
                    raise UnimplementedError(f"node {node.name!r} ({op.name}) cannot be saved: {error}") from None
        return op, attrs

    def note_gradient(
        self, node: Operation, written: Any, function: str, ref: Callable[[SymbolicTensor], str], message: Any
    ) -> None:
        """Is told of each node written into a FunctionDef. Only a SavedModel has a place for a custom gradient."""

    def _write_attr(self, owner: Any, key: str, value: Any, declared: str = "") -> None:
        if key == "value" and value.dtype.kind == "O" and not all(isinstance(item, bytes) for item in value.flat):
            raise UnimplementedError("it holds a variable or table of this process; use tf.saved_model.save")
        write_attr(value, owner.attr[key], self.function_name, declared)


def _keep_compiling(function: Any, message: Any) -> None:
    """Marks a function or its call for XLA if it came so. Keras relies on that for what has no other CPU kernel."""
    definition = function.definition if isinstance(function, ImportedFunction) else None
    if definition is not None and _XLA in definition.attr:
        message.attr[_XLA].CopyFrom(definition.attr[_XLA])


def _write_argument(message: Any, spec: Spec) -> None:
    message.type = spec.dtype.as_datatype_enum
    if spec.dtype is dtypes.resource and spec.contents is not None:
        data = message.handle_data.add(dtype=spec.contents.dtype.as_datatype_enum)
        write_shape(TensorShape(spec.contents.dims), data.shape)


def _output_names(node: Operation, op: Op, attrs: dict[str, Any]) -> list[str]:
    if isinstance(op, OpaqueOp):
        raise UnimplementedError(f"node {node.name!r} cannot be saved in a function: {op.name} is not supported")
    groups = op.signature.group(node.outputs, attrs, outputs=True)
    return [
        f"{parameter.name}:{index}"
        for parameter, group in zip(op.signature.outputs, groups, strict=True)
        for index in range(len(flatten([group])))
    ]


def _program_order(nodes: Iterable[Operation]) -> dict[Operation, list[Operation]]:
    """What each stateful node must wait for. Here they run in order; in a file only edges say so."""
    waits = {}
    write: list[Operation] = []
    reads: list[Operation] = []
    for node in filter(has_effect, nodes):
        if node.type in _READS:
            waits[node] = write
            reads.append(node)
        else:
            waits[node], write, reads = [*write, *reads], [node], []
    return waits


def _graph_ref(tensor: SymbolicTensor) -> str:
    while portable.is_omitted(tensor.op):
        tensor = tensor.op.inputs[0]
    return tensor.name if tensor.value_index else tensor.op.name


def as_graph_def(graph: Graph, add_shapes: bool = False) -> Any:
    """The graph, and the functions that it calls, as a GraphDef."""
    graph_def = protos.GraphDef()
    graph_def.library.function.extend(graph.library.values())
    Exporter(graph_def.library, graph.library).write_graph(graph, graph_def, add_shapes)
    return graph_def


def as_function_def(function: Function, output_names: Sequence[str] = ()) -> Any:
    """The function as a FunctionDef. Those that it calls appear in it by name only."""
    message = protos.FunctionDef()
    Exporter(protos.FunctionDefLibrary()).write_function(function, message, function.name, output_names)
    return message


def graph_to_function(
    graph: Graph,
    name: str,
    inputs: Sequence[SymbolicTensor],
    outputs: Sequence[SymbolicTensor],
    output_names: Sequence[str] | None = None,
    control_outputs: Sequence[Operation] = (),
    body: Iterable[Operation] | None = None,
    append_hash: bool = False,
) -> Any:
    """Returns the FunctionDef of a part of `graph`.

    `body` lists its nodes; by default it is every node but those that give the `inputs`. The `control_outputs` run
    at every call. With `append_hash`, the name ends in a hash of the definition.
    """
    given = set(inputs)
    producers = {tensor.op for tensor in inputs}
    if len(given) != len(inputs):
        raise InvalidArgumentError(f"the inputs of {name} must be distinct")
    if body is None:
        for node in producers:
            if len(node.outputs) != 1:
                raise InvalidArgumentError(f"without a body, {node!r} cannot give an input: it has several outputs")
        body = [node for node in graph.nodes.values() if node not in producers]
    members = dict.fromkeys(body)
    if any(node.graph is not graph for node in (*producers, *(tensor.op for tensor in outputs), *members)):
        raise InvalidArgumentError(f"all the parts of {name} must be from the given graph")
    needs = [(name, tensor.op) for tensor in outputs if tensor not in given]
    needs += [(name, node) for node in control_outputs]
    for node in members:
        needs += [(node.name, tensor.op) for tensor in node.inputs if tensor not in given]
        needs += [(node.name, other) for other in node.control_inputs if other not in producers]
    for user, node in needs:
        if node not in members:
            raise InvalidArgumentError(f"{user!r} needs {node!r}, which is neither in the body nor an input")
    if output_names is not None and (
        len(set(output_names)) != len(outputs)
        or len(output_names) != len(outputs)
        or any(argument_name(each) != each for each in output_names)
    ):
        raise InvalidArgumentError(f"each output needs a name of its own, of the form [a-z][a-z0-9_]*: {output_names}")

    function = Function(name, inputs, outputs, control_outputs)
    function.nodes = sorted(members, key=lambda node: node.position)
    function.stateful = any(map(has_effect, members))
    message = as_function_def(function, output_names or ())
    if append_hash:
        import hashlib

        message.signature.name += "_" + hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()[:11]
    return message


def write_graph(graph_or_graph_def: Any, logdir: paths.PathLike, name: str, as_text: bool = True) -> str:
    """Writes a graph to the file `name` in `logdir`, in one step, and returns the file's path."""
    graph_def = as_graph_def(graph_or_graph_def) if isinstance(graph_or_graph_def, Graph) else graph_or_graph_def
    path: str = gfile.join(paths.as_text(logdir), name)
    data = serialize_graph(graph_def, path)  # The size limit also applies to a graph that was parsed from text.
    if as_text:
        from google.protobuf import text_format

        data = text_format.MessageToString(graph_def).encode()
    if directory := paths.dirname(path):
        gfile.makedirs(directory)
    with gfile.atomic_write(path) as file:
        file.write(data)
    return path
