"""Rewrites what only TF1 graphs have in the ops that replaced it, so that nothing later has to know about it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tinflow_runtime.formats.nodes import Node, Ref, derive_name, in_order
from tinflow_runtime.formats.v1 import conditionals, loops, tensor_arrays, variables

# Tables once had string handles. Their successors differ only in that.
_RENAMED = {
    **{
        name: f"{name}V2"
        for name in (
            "HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable", "InitializeTable",
            "InitializeTableFromTextFile", "LookupTableExport", "LookupTableFind", "LookupTableImport",
            "LookupTableInsert", "LookupTableSize",
        )
    },
    "PlaceholderV2": "Placeholder",
    "ControlTrigger": "NoOp",
}  # fmt: skip
_FLOW = ("Enter", "Exit", "Merge", "NextIteration", "Switch")
#: The ops that exist only until they are rewritten here.
REWRITTEN = (*_RENAMED, *_FLOW, "LoopCond", *variables.REWRITTEN, *tensor_arrays.REWRITTEN)
#: Before this producer version, the empty shape of a placeholder meant an unknown one.
_SCALAR_PLACEHOLDERS = 22


def modernize(nodes: list[Node], producer: int, fed: Collection[Ref] = ()) -> list[Node]:
    """Returns the nodes in order, with today's variables, tables and lists. Control flow is left to `structure`."""
    nodes = [node.but(_RENAMED[node.op]) if node.op in _RENAMED else node for node in in_order(nodes)]
    if producer < _SCALAR_PLACEHOLDERS:
        nodes = [variables.forget_empty_shape(node) if node.op == "Placeholder" else node for node in nodes]
    ops = {node.op for node in nodes}
    if not ops.isdisjoint(variables.OPS_WITH_STATE):
        nodes = list(variables.convert(nodes, fed))
    if "MutableDenseHashTableV2" in ops:
        nodes = list(_name_dense_tables(nodes))
    if "TensorArrayV3" in ops:
        nodes = list(tensor_arrays.convert(nodes))
    return nodes


def _name_dense_tables(nodes: list[Node]) -> Iterator[Node]:
    """Only a node without inputs names a resource that outlasts the run, so a dense table becomes two nodes."""
    for node in nodes:
        if node.op == "MutableDenseHashTableV2":
            shared = node.get("shared_name") or (node.name if node.get("use_node_name_sharing") else "")
            name = derive_name(node.name, "table")
            yield (table := node.but("MutableHashTableOfTensorsV2", [], name=name, shared_name=shared))
            node = node.but("_ReserveKeys", [table.output, *node.inputs])
        yield node


def structure(nodes: list[Node]) -> list[Node]:
    """Returns the nodes with While and If in place of frames, switches and merges."""
    return conditionals.convert(loops.convert(nodes))
