"""Reference variables as resource variables.

A node that gave a reference now gives the variable's value, and a handle travels beside it to the ops that write.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tinflow_runtime.core import OPS, TensorShape
from tinflow_runtime.formats.nodes import Node, Ref, derive_name

OPS_WITH_STATE = ("Variable", "VariableV2")
_ASSIGNMENTS = ("Assign", "AssignAdd", "AssignSub")
_FORWARDING = ("RefEnter", "RefExit", "RefIdentity", "RefMerge", "RefNextIteration", "RefSwitch")
REWRITTEN = (*OPS_WITH_STATE, *_ASSIGNMENTS, *_FORWARDING, "IsVariableInitialized")


def forget_empty_shape(node: Node) -> Node:
    """For the old ops in which an empty shape stands for an unknown one."""
    return node.but(shape=TensorShape(None)) if node.get("shape") == TensorShape(()) else node


def handle_of(name: str) -> str:
    """The name of the node that has the handle of a reference variable."""
    return derive_name(name, "handle")


def convert(nodes: list[Node], fed: Collection[Ref]) -> Iterator[Node]:
    """Yields the rewritten nodes. A variable that is `fed` is read from the feed."""
    # For each reference: the tensor with its handle, and the variable's node.
    references: dict[Ref, tuple[Ref, Node]] = {}

    def read(name: str, ref: Ref, controls: list[str]) -> Node:
        handle, variable = references[ref]
        node = Node(name, "ReadVariableOp", [handle], controls)
        node.stored = variable.stored
        return node

    def with_values(node: Node, writes: bool = False) -> Iterator[Node]:
        """Yields the node last, after a read for each reference that must be, or can only be, read just here."""
        inputs = list(node.inputs)
        for position, ref in enumerate(inputs):
            if ref not in references or ref in fed:
                continue
            if writes and _takes_handle(node.op, position):
                inputs[position] = references[ref][0]
            elif node.controls or references[ref][0] == ref:
                yield (fresh := read(derive_name(node.name, f"read{position}"), ref, list(node.controls)))
                inputs[position] = fresh.output
        yield node.but(inputs=inputs)

    for node in nodes:
        first = node.inputs[0] if node.inputs and node.inputs[0] in references else None
        if node.op in OPS_WITH_STATE:
            variable = forget_empty_shape(node) if node.op == "Variable" else node
            handle = variable.but("VarHandleOp", name=handle_of(node.name))
            references[node.output] = handle.output, node
            yield from (handle, read(node.name, node.output, []))
        elif first and node.op == "IsVariableInitialized":
            yield node.but("VarIsInitializedOp", [references[first][0]])
        elif first and (node.op in ("RefSwitch", "RefIdentity") or (node.op == "RefEnter" and node.get("is_constant"))):
            for output in (node.output, (node.name, 1)):
                references[output] = output, references[first][1]
            yield node.but(node.op.removeprefix("Ref"), [references[first][0], *node.inputs[1:]])
        elif first and (writer := _writer(node.op)):
            yield from with_values(update := node.but(writer, name=derive_name(node.name, "update")), writes=True)
            handle = Node(handle_of(node.name), "Identity", [references[first][0]], [update.name])
            references[node.output] = handle.output, references[first][1]
            yield from (handle, read(node.name, node.output, []))
        else:
            yield from with_values(node.but(node.op.removeprefix("Ref")) if node.op in _FORWARDING else node)


def _writer(op: str) -> str | None:
    name = f"{op}VariableOp" if op in _ASSIGNMENTS else f"Resource{op}"
    return name if name in OPS and not op.startswith("Gather") else None


def _takes_handle(op: str, position: int) -> bool:
    inputs = OPS[op].signature.inputs
    return position < len(inputs) and inputs[position].dtype == "resource"
