"""Importing a GraphDef into a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime import protos
from tinflow_runtime.core import OPS, Graph, Operation, SymbolicTensor, convert
from tinflow_runtime.core.collector import uncollected
from tinflow_runtime.formats.builder import Builder
from tinflow_runtime.formats.library import Library
from tinflow_runtime.formats.nodes import Body, Node, Ref, by_name, get_graph_name, parse_ref, read_node
from tinflow_runtime.formats.session import get_default_graph
from tinflow_runtime.formats.v1.variables import handle_of

#: The GraphDef version of the TensorFlow whose behaviour we follow.
GRAPH_VERSION = 2474


class ImportOptions(NamedTuple):
    """How to import. The names in the maps and in the `return_` lists are the GraphDef's own, without the prefix."""

    prefix: str = ""
    uniquify_prefix: bool = False
    uniquify_names: bool = False
    #: Sends the users of `name:index` to an existing tensor.
    input_map: Mapping[str, SymbolicTensor] = {}
    #: Makes what waits for the named node wait for an existing one.
    control_remap: Mapping[str, Operation] = {}
    #: What every imported node waits for.
    control_dependencies: Sequence[Operation] = ()
    default_device: str = ""
    return_outputs: Sequence[str] = ()
    return_operations: Sequence[str] = ()
    #: Whether the graph's file ops may read and write files.
    allow_files: bool = False


class ImportResults(NamedTuple):
    """What was asked for, in the order of asking, and the keys of the two maps that match nothing."""

    outputs: list[SymbolicTensor]
    operations: list[Operation]
    missing_unused_mappings: list[str]


def check_version(graph_def: Any) -> None:
    """Refuses a graph that says it cannot be read by this version."""
    versions = graph_def.versions
    if versions.min_consumer > GRAPH_VERSION or GRAPH_VERSION in versions.bad_consumers:
        raise InvalidArgumentError(
            f"the graph needs a reader of version {versions.min_consumer} or later (min_consumer), "
            f"and tinflow reads up to {GRAPH_VERSION}"
        )


def add_function(graph: Graph, function_def: Any) -> None:
    """Copies a FunctionDef into a graph, where imported nodes can then run it as an op of its name."""
    name = function_def.signature.name
    copy = protos.FunctionDef.FromString(function_def.SerializeToString())
    if name in OPS:
        raise InvalidArgumentError(f"a function cannot be named {name!r}, which is the name of an op")
    if graph.library.setdefault(name, copy) != copy:
        raise InvalidArgumentError(f"the graph already has a different function named {name!r}")


class _GraphBuilder(Builder):
    """Builds under the file's own names."""

    def __init__(self, library: Library, graph: Graph, options: ImportOptions, names: Mapping[str, Node]) -> None:
        super().__init__(library, graph)
        self._names, self._uniquify = names, options.uniquify_names
        prefix = options.prefix.rstrip("/")
        if prefix and not options.prefix.endswith("/"):
            taken = {name for name in graph.nodes if name.startswith(prefix)}
            while any(name == prefix or name.startswith(prefix + "/") for name in taken):
                if not options.uniquify_prefix:
                    raise InvalidArgumentError(f"the prefix {prefix!r} is already in use in the graph")
                prefix = self._variant(options.prefix)
        self._prefix = prefix and prefix + "/"

    def _variant(self, name: str) -> str:
        with self.graph.name_scope(None):
            return self.graph.unique_name(name)

    def name_for(self, node: Node) -> str:
        name = wanted = self._prefix + get_graph_name(node.name)
        own_name = self._prefix + node.name
        while name in self.graph.nodes or (name != own_name and name.removeprefix(self._prefix) in self._names):
            if not self._uniquify and wanted == own_name:
                raise InvalidArgumentError(f"the graph already has a node named {name!r}")
            name = self._variant(wanted)
        return name + "/"


@uncollected()
def import_graph(graph: Graph, graph_def: Any, options: ImportOptions) -> ImportResults:
    """Adds the nodes and functions of `graph_def` to `graph`, or raises and leaves `graph` as it was."""
    check_version(graph_def)
    nodes = by_name(map(read_node, graph_def.node))
    with graph.transaction():
        for function_def in graph_def.library.function:
            add_function(graph, function_def)
        library = Library(graph.library, graph_def.versions.producer, None if options.allow_files else "")
        builder = _GraphBuilder(library, graph, options, nodes)
        mapped = {parse_ref(key): tensor for key, tensor in options.input_map.items()}
        converted = library.convert(_remap(nodes.values(), mapped, options, builder))
        library.extent(Body("the graph", (), converted, ()))
        wanted = [parse_ref(name) for name in options.return_outputs]
        # A TensorArray's flow is now a list, which the ops of its gradient would take for a float.
        builder.strict = not any(node.op == "TensorArrayV3" for node in nodes.values())
        with graph.control_dependencies(options.control_dependencies):
            try:
                builder.build(converted, wanted)
            except ValueError as error:
                raise InvalidArgumentError(str(error)) from None
        for node in converted:
            operation = builder.operations[node.name]
            operation.device = node.device or operation.device or options.default_device
        for ref, tensor in mapped.items():
            if ref in builder.values and builder.values[ref].dtype is not tensor.dtype:
                found = f"{builder.values[ref].dtype.name}, but is mapped to a {tensor.dtype.name} tensor"
                raise InvalidArgumentError(f"'{ref[0]}:{ref[1]}' is {found}")
        for name in options.return_operations:
            if name not in builder.operations:
                raise InvalidArgumentError(f"the node {name!r} is to be returned, but the graph has none of that name")
        missing = [key for key in options.input_map if not _exists(parse_ref(key), nodes, builder)]
        for node in nodes.values():
            if (handle := builder.operations.get(handle_of(node.name))) and node.output in builder.values:
                graph.reference_handles[builder.values[node.output].uid] = handle.outputs[0]
        return ImportResults(
            [mapped[ref] if ref in mapped else builder.tensor(ref) for ref in wanted],
            [builder.operations[name] for name in options.return_operations],
            missing + [f"^{name}" for name in options.control_remap if name not in nodes],
        )


def _exists(ref: Ref, nodes: Mapping[str, Node], builder: Builder) -> bool:
    # A node inside a loop or a branch was built into a function.
    return ref in builder.values or (ref[0] in nodes and ref[0] not in builder.operations)


def _remap(
    nodes: Iterable[Node], mapped: Mapping[Ref, SymbolicTensor], options: ImportOptions, builder: Builder
) -> Iterable[Node]:
    """Points inputs at existing tensors and nodes, under names that no node can have."""
    if not mapped and not options.control_remap:
        return nodes
    given: list[Operation | SymbolicTensor] = [*mapped.values(), *options.control_remap.values()]
    for item in given:
        if item.graph is not builder.graph:
            raise InvalidArgumentError(f"{item!r} is mapped in, but belongs to another graph")
    refs = {(name, index): (f"={name}", index) for name, index in mapped}
    controls = {name: f"={name}" for name in options.control_remap}
    builder.values |= {refs[ref]: tensor for ref, tensor in mapped.items()}
    builder.operations |= {controls[name]: operation for name, operation in options.control_remap.items()}
    return [
        node.but(None, [refs.get(ref, ref) for ref in node.inputs], [controls.get(key, key) for key in node.controls])
        for node in nodes
    ]


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Iterable[str] | None = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
    *,
    allow_files: bool = False,
) -> list[Any] | None:
    """Imports a GraphDef into the default graph, under the prefix `name` (by default `import`).

    `input_map` sends the users of a tensor (`"x:0"`) or a control input (`"^x"`) to something that already exists.
    Returns the `return_elements`, where `"y:0"` names a tensor and `"y"` an operation. An op that tinflow lacks
    fails only when a run needs it. The graph's file ops are refused unless `allow_files` is set.
    """
    if not hasattr(graph_def, "node") or not hasattr(graph_def, "SerializeToString"):
        raise TypeError(f"graph_def must be a GraphDef, but is a {type(graph_def).__name__}")
    elements = list(return_elements or ())
    if not all(isinstance(key, str) for key in (*elements, *(input_map or ()))):
        raise TypeError("return_elements and the keys of input_map must be strings")
    graph = get_default_graph()
    try:
        with graph.transaction(), graph.as_default(), graph.name_scope("import" if name is None else name) as prefix:
            given = dict(input_map or {})
            controls = {key[1:]: given.pop(key) for key in list(given) if key.startswith("^")}
            options = ImportOptions(
                prefix=prefix,
                uniquify_names=True,
                input_map={key: graph.adopt(convert(value)) for key, value in given.items()},  # type: ignore[misc]
                control_remap={key: getattr(value, "op", value) for key, value in controls.items()},
                return_outputs=[element for element in elements if ":" in element],
                return_operations=[element for element in elements if ":" not in element],
                allow_files=allow_files,
            )
            results = import_graph(graph, graph_def, options)
            if results.missing_unused_mappings:
                raise ValueError(f"input_map names what the graph does not have: {results.missing_unused_mappings}")
    except InvalidArgumentError as error:
        raise ValueError(error.message) from None
    outputs, operations = iter(results.outputs), iter(results.operations)
    found = [next(outputs) if ":" in element else next(operations) for element in elements]
    return None if return_elements is None else found
