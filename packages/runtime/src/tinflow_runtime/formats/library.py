"""The functions of one file, each converted when it is first called for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tinflow_env.errors import InvalidArgumentError, PermissionDeniedError, UnimplementedError
from tinflow_runtime.core import OPS, Function, Op, Tensor, Variable
from tinflow_runtime.core.optable import REQUIRED
from tinflow_runtime.core.signature import flatten
from tinflow_runtime.formats import access, limits, serialized, v1  # noqa: F401 - `serialized` defines ops
from tinflow_runtime.formats.attrs import has_type
from tinflow_runtime.formats.checkpoints import bundle  # noqa: F401 - defines the ops that save and restore
from tinflow_runtime.formats.files import InvalidInputError
from tinflow_runtime.formats.nodes import Body, Node, Ref, by_name, read_node, upstream
from tinflow_runtime.formats.resources import Resources, makes_resource
from tinflow_runtime.formats.tensors import TensorReader
from tinflow_runtime.formats.v1.conditionals import live_output

#: The attrs through which each op runs functions.
CALLS = {
    "PartitionedCall": ("f",),
    "StatefulPartitionedCall": ("f",),
    **{
        prefix + name: attrs
        for prefix in ("", "Stateless")
        for name, attrs in (
            ("If", ("then_branch", "else_branch")),
            ("Case", ("branches",)),
            ("While", ("cond", "body")),
        )
    },
}
# The names of the outputs of those ops with several that `v1` rewrites.
_V1_OUTPUTS = {
    "Switch": ("output_false", "output_true"),
    "Merge": ("output", "value_index"),
    "TensorArrayV3": ("handle", "flow"),
    "TensorArrayConcatV3": ("value", "lengths"),
}


class Extent(NamedTuple):
    """A function together with all that it calls: its nodes, its levels, and the resources that it names."""

    nodes: int
    depth: int
    handles: dict[int, Tensor]


class Library:
    """What the graphs and functions of one file have in common.

    File ops may read in `folder` only, unless that is None. With `resources`, the nodes that name a variable or a
    table are replaced by its handle, which each function receives after its own arguments.
    """

    def __init__(
        self, definitions: Mapping[str, Any], producer: int, folder: str | None, resources: Resources | None = None
    ) -> None:
        self.definitions, self.producer, self.folder, self.resources = definitions, producer, folder, resources
        self.reader = TensorReader()
        self.built: dict[Any, Function] = {}
        #: Given a function's name, nodes and arguments, yields the nodes with what else the file knows of them.
        self.annotate: Callable[[str, dict[str, Node], list[str]], Iterable[Node]] = lambda _, nodes, __: nodes.values()
        #: Set while a custom gradient is built, so that gradients of gradients come to an end.
        self.building_gradient = False
        #: A handle refers to its variable only weakly, and a function may outlive the model that it came from.
        self.variables: list[Variable] = []
        self._bodies: dict[str, Body] = {}
        self._extents: dict[Body, Extent] = {}

    @classmethod
    def of(cls, graph_def: Any, folder: str | None, resources: Resources) -> Library:
        """The library of a GraphDef."""
        definitions = {function.signature.name: function for function in graph_def.library.function}
        return cls(definitions, graph_def.versions.producer, folder, resources)

    def convert(self, nodes: Iterable[Node], fed: Collection[Ref] = ()) -> list[Node]:
        """Turns nodes as a file has them into nodes that can be built, in order."""
        converted = v1.modernize([self._screen(node) for node in nodes], self.producer, fed)
        return v1.structure(converted if self.folder is None else list(access.guard(converted, self.folder)))

    def _screen(self, node: Node) -> Node:
        if node.op not in OPS:
            return node.but("StatefulPartitionedCall", f=node.op) if node.op in self.definitions else node
        if node.op.startswith("_") or (self.resources is not None and node.op in access.CALLBACKS):
            return node.but(problem=PermissionDeniedError(f"a model may not use the op {node.op}"))
        return node

    def cut(
        self, name: str, graph: Mapping[str, Node], feeds: Sequence[Ref], fetches: Sequence[Ref], effects: Sequence[str]
    ) -> Body:
        """The part of a graph that leads from `feeds` to `fetches` and `effects`."""
        fed = set(feeds)
        for key in (*(key for key, _ in (*feeds, *fetches)), *effects):
            if key not in graph:
                raise InvalidArgumentError(f"the graph has no node named {key!r}")
        needed = upstream(graph, [*(ref[0] for ref in fetches if ref not in fed), *effects], fed)
        nodes = self.convert([graph[key] for key in graph if key in needed], fed)
        names = {node.name for node in nodes}
        for key in (*(ref[0] for ref in fetches if ref not in fed), *effects):
            if key in needed and key not in names:
                raise InvalidInputError(f"node {key!r} is inside a loop or a branch, so it cannot be fetched")
        # A Switch has a value on one side only.
        fetches = [(live, 0) if ref not in fed and (live := live_output(*ref)) in names else ref for ref in fetches]
        return Body(name, feeds, nodes, fetches, effects)

    def body(self, name: Any) -> Body:
        """The function of this name."""
        if isinstance(name, Body):
            return name
        definition = self.definition(name)
        if name not in self._bodies:
            self._bodies[name] = self._read(definition)
        return self._bodies[name]

    def definition(self, name: Any) -> Any:
        """The FunctionDef of this name."""
        if not isinstance(name, str) or name not in self.definitions:
            raise InvalidArgumentError(f"there is no function named {name!r}")
        return self.definitions[name]

    def _read(self, definition: Any) -> Body:
        signature = definition.signature
        arguments = [argument.name for argument in signature.input_arg]
        messages = {message.name: message for message in definition.node_def}
        positions: dict[str, dict[str, int]] = {}

        def parse(text: str) -> Ref:
            """Inside a function a tensor is `node:output:index`, and an argument is its bare name."""
            name, _, rest = text.partition(":")
            if name not in messages:
                return name, 0
            if name not in positions:
                positions[name] = self._output_positions(messages[name])
            output, _, index = rest.partition(":")
            offset = int(index) if index.isdecimal() and len(index) < 10 else 0
            known = positions[name]
            if "" in known:  # The op is unknown, so its outputs are numbered as they are met.
                return name, known.setdefault(f"{output}:{offset}", len(known) - 1)
            if len(known) > 1 and output not in known:
                raise InvalidArgumentError(f"{signature.name} uses {text!r}, but the outputs are {list(known)}")
            return name, known.get(output, 0) + offset

        nodes = by_name([read_node(message, parse) for message in definition.node_def], set(arguments))
        outputs = [parse(definition.ret.get(output.name, "")) for output in signature.output_arg]
        effects = sorted(definition.control_ret.values())
        parameters = [(name, 0) for name in arguments]
        converted = self.convert(self.annotate(signature.name, nodes, arguments))
        return Body(signature.name, parameters, converted, outputs, effects, definition)

    def _output_positions(self, message: Any) -> dict[str, int]:
        """Where each named output starts among a node's tensors."""
        if message.op in OPS:
            positions, position = {}, 0
            for output in OPS[message.op].signature.outputs:
                positions[output.name] = position
                attr = message.attr.get(output.variable if output.is_mixed else output.length)
                position += 1 if not output.is_list else 0 if attr is None else len(attr.list.type) or attr.i
            return positions
        if message.op in self.definitions:
            names = [output.name for output in self.definitions[message.op].signature.output_arg]
        else:
            names = list(_V1_OUTPUTS.get(message.op.removeprefix("Ref"), [""]))
        return {name: position for position, name in enumerate(names)}

    def attrs(self, node: Node, op: Op) -> dict[str, Any]:
        """The attrs that `op` has, from the node or else their defaults. Functions stay names or bodies."""
        attrs = {name: node.get(name, default, self.reader) for name, default in op.prepare().defaults.items()}
        for name, value in attrs.items() if node.op not in CALLS else ():
            if value is REQUIRED:
                raise InvalidArgumentError(f"node {node.name!r} ({node.op}) lacks the attr {name!r}")
            if value is not op.defaults[name] and not has_type(value, op.annotation(name)):
                raise InvalidArgumentError(f"node {node.name!r} ({node.op}) has an attr {name!r} of the wrong type")
        # Compiled code takes a constant's dtype at its word.
        if node.op == "Const" and attrs["value"].dtype != attrs["dtype"].numpy:
            raise InvalidArgumentError(f"the constant {node.name!r} does not have the dtype that it declares")
        return attrs

    def callees(self, node: Node) -> list[Body]:
        """The functions that a node runs."""
        return [self.body(name) for name in flatten([node.get(attr) for attr in CALLS.get(node.op, ())])]

    def handle(self, node: Node, scope: str) -> Tensor | None:
        """What replaces a node of the function named `scope`: its resource, or a tensor that a loader bound to it."""
        op = OPS.get(node.op)
        if self.resources is None or node.inputs or op is None or not makes_resource(op):
            return node.attrs.get("handle")
        try:
            return self.resources.handle(op, self.attrs(node, op), node.name, scope)
        except UnimplementedError:  # An attr has a dtype that we lack, so the node becomes opaque.
            return None

    def extent(self, body: Body, level: int = 0) -> Extent:
        """Measures a function, and refuses one that is past the limits, before any of it is built."""
        if body not in self._extents:
            limits.check(level, "NESTING", f"{body.name} is recursive, or called {{}} levels deep")
            nodes, depth, handles = len(body.nodes) + 1, 0, {}
            for node in body.nodes:
                if (handle := self.handle(node, scope_of(body))) is not None:
                    handles[handle.uid] = handle
                for callee in self.callees(node):
                    inner = self.extent(callee, level + 1)
                    nodes, depth = nodes + inner.nodes, max(depth, inner.depth + 1)
                    handles |= inner.handles
            limits.check(depth, "NESTING", f"{body.name} nests functions {{}} levels deep")
            limits.check(nodes - len(body.nodes), "INLINED_NODES", f"the calls in {body.name} expand to {{}} nodes")
            self._extents[body] = Extent(nodes, depth, handles)
        return self._extents[body]


def scope_of(body: Body) -> str:
    """Within what the names of a body's nodes are unique: its function, or else the graph."""
    return "" if body.definition is None else body.name
