"""A file's nodes as plain records, which can be pruned and rewritten before anything is built from them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.formats.attrs import read_attr
from tinflow_runtime.formats.tensors import TensorReader

#: A tensor: the name of its node and its position among that node's outputs.
Ref: TypeAlias = tuple[str, int]

_BACK_EDGES = ("NextIteration", "RefNextIteration")
# No valid node name contains this, so a node that a rewrite adds never shadows one of the file.
_DERIVED_SEPARATOR = "/="


class Node:
    """One node. `stored` has the attrs as the file holds them, and `attrs` has ready values, which take precedence.

    A name in `inputs` or `controls` that no node in the same list has stands for something outside.
    """

    __slots__ = ("attrs", "controls", "device", "inputs", "name", "op", "stored")

    def __init__(
        self, name: str, op: str, inputs: Sequence[Ref] = (), controls: Sequence[str] = (), **attrs: Any
    ) -> None:
        self.name, self.op, self.inputs, self.controls, self.attrs = name, op, inputs, controls, attrs
        self.stored: Mapping[str, Any] = {}
        self.device = ""

    @property
    def output(self) -> Ref:
        """The first output."""
        return self.name, 0

    @property
    def sources(self) -> list[str]:
        """The nodes that this one waits for."""
        return [*(name for name, _ in self.inputs), *self.controls]

    def get(self, name: str, default: Any = None, reader: TensorReader | None = None) -> Any:
        """The value of an attr."""
        if name in self.attrs:
            return self.attrs[name]
        return read_attr(self.stored[name], reader or TensorReader()) if name in self.stored else default

    def expect(self, count: int) -> Sequence[Ref]:
        """The inputs, of which there must be `count`."""
        if len(self.inputs) != count:
            raise InvalidArgumentError(f"node {self.name!r} ({self.op}) needs {count} inputs, not {len(self.inputs)}")
        return self.inputs

    def but(
        self,
        op: str | None = None,
        inputs: Sequence[Ref] | None = None,
        controls: Sequence[str] | None = None,
        *,
        name: str | None = None,
        **attrs: Any,
    ) -> Node:
        """A copy with some parts replaced."""
        inputs, controls = self.inputs if inputs is None else inputs, self.controls if controls is None else controls
        node = Node(name or self.name, op or self.op, inputs, controls, **{**self.attrs, **attrs})
        node.stored, node.device = self.stored, self.device
        return node

    def helper(self, role: str, op: str, inputs: Sequence[Ref] = (), **attrs: Any) -> Node:
        """A new node that does part of this one's work, and so waits for what this one waits for."""
        return Node(derive_name(self.name, role), op, inputs, self.controls, **attrs)


class Body:
    """The nodes of a function, in order. `effects` names those that run although no output needs them."""

    def __init__(
        self,
        name: str,
        parameters: Sequence[Ref],
        nodes: list[Node],
        outputs: Sequence[Ref],
        effects: Sequence[str] = (),
        definition: Any = None,
    ) -> None:
        self.name, self.parameters, self.nodes, self.outputs, self.effects = name, parameters, nodes, outputs, effects
        #: The FunctionDef, unless the body was cut out of a graph.
        self.definition = definition


def derive_name(name: str, role: str) -> str:
    """Returns the name for a node that a rewrite adds to do a part of the work of the node `name`."""
    return f"{name}{_DERIVED_SEPARATOR}{role}"


def get_graph_name(name: str) -> str:
    """Returns the valid name that a node asks for when it is added to a graph."""
    return name.replace(_DERIVED_SEPARATOR, "/_")


def parse_ref(text: str) -> Ref:
    """Reads `name:index`, or a bare name for the first output."""
    name, colon, index = text.rpartition(":")
    return (name, int(index)) if colon and index.isascii() and index.isdigit() and len(index) < 10 else (text, 0)


def read_node(message: Any, parse: Callable[[str], Ref] = parse_ref) -> Node:
    """Makes a record of a NodeDef."""
    inputs, controls = [], []
    for text in message.input:
        if text.startswith("^"):
            controls.append(text[1:])
        else:
            inputs.append(parse(text))
    node = Node(message.name, message.op, inputs, controls)
    node.stored, node.device = message.attr, message.device
    return node


def by_name(nodes: Iterable[Node], outside: Collection[str] = ()) -> dict[str, Node]:
    """Indexes a file's nodes, after checking that names are unique and that every input exists."""
    index: dict[str, Node] = {}
    for node in nodes:
        if index.setdefault(node.name, node) is not node or node.name in outside:
            raise InvalidArgumentError(f"two nodes are named {node.name!r}")
        if _DERIVED_SEPARATOR in node.name:
            raise InvalidArgumentError(f"{node.name!r} is not a valid node name")
    for node in index.values():
        for name in node.sources:
            if name not in index and name not in outside:
                raise InvalidArgumentError(f"node {node.name!r} has an unknown input, {name!r}")
    return index


def in_order(nodes: Iterable[Node]) -> list[Node]:
    """Puts each node after its inputs, a loop's back edges aside, and otherwise keeps the order."""
    waiting = {node.name: node for node in nodes}
    back_edges = {name for name, node in waiting.items() if node.op in _BACK_EDGES}
    ordered: list[Node] = []
    entered: set[str] = set()
    for root in list(waiting.values()):
        stack = [(root, iter(root.sources))] if root.name in waiting else []
        entered.add(root.name)
        while stack:
            node, sources = stack[-1]
            for name in sources:
                if name in waiting and not (name in back_edges and node.op.endswith("Merge")):
                    if name in entered:
                        raise InvalidArgumentError(f"the graph has a cycle through node {name!r}")
                    entered.add(name)
                    stack.append((waiting[name], iter(waiting[name].sources)))
                    break
            else:
                ordered.append(waiting.pop(stack.pop()[0].name))
    return ordered


def upstream(index: Mapping[str, Node], roots: Iterable[str], fed: Collection[Ref] = ()) -> dict[str, Node]:
    """The nodes of `index` that `roots` need, themselves included, if the `fed` tensors are given."""
    placeholders = {name for name, _ in fed if name in index and index[name].op.startswith("Placeholder")}
    found: dict[str, Node] = {}
    pending = list(roots)
    while pending:
        name = pending.pop()
        if name not in found and name in index and name not in placeholders:
            node = found[name] = index[name]
            pending += [ref[0] for ref in node.inputs if ref not in fed]
            pending += node.controls
    return found
