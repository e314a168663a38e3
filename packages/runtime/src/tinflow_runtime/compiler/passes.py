"""The steps that fusion makes of nodes: passes over memory, moves, loops and branches, and calls into Python."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple, TypeAlias

from tinflow_runtime.compiler.ir import Node
from tinflow_runtime.compiler.layout import Layout, nest
from tinflow_runtime.core import DType

# Beyond these, registers run out and compiling gets slow.
MOST_OPS, _MOST_STORES, _MOST_EPILOGUE_OPS = 256, 40, 48


class Expression:
    """A value at each position of a loop. `op` is a node's kind, or `load`.

    A load's `attr` is its buffer and layout, and its one optional argument is added to the position. A reduction's
    is the op, the length of a run and the cuts within one; inside it, positions count through every run in turn.
    """

    __slots__ = ("args", "attr", "dtype", "op")

    def __init__(self, op: str, dtype: DType, args: tuple[Expression, ...] = (), attr: Any = None) -> None:
        self.op, self.dtype, self.args, self.attr = op, dtype, args, attr


class Store(NamedTuple):
    """Writes `value` to (or adds it to) `buffer` through `layout`, moved by `shift` if there is one."""

    buffer: Node
    layout: Layout
    value: Expression
    shift: Expression | None = None
    adds: bool = False


class Read(NamedTuple):
    """A load, summarised. It is `plain` if it takes one fixed element at each position of the loop."""

    buffer: Node
    layout: Layout
    plain: bool
    gathers: bool = False


class Pass:
    """One loop over `size` positions. With a `product`, the loop runs over that as it is computed."""

    def __init__(self, size: int, origin: Node, product: Node | None = None) -> None:
        self.size, self.origin, self.product = size, origin, product
        self.stores: list[Store] = []
        #: What later expressions of this pass get in place of loading a buffer through a layout.
        self.computed: dict[tuple[Node, Layout], Expression] = {}
        self.reads: set[Read] = set()
        self.checks: list[Node] = []
        self.cuts: set[int] = set()
        self.ops = 0
        self.reduces = False

    def add(self, store: Store) -> None:
        """Appends a store."""
        self.stores.append(store)
        if not store.shift:
            self.computed[store.buffer, store.layout] = store.value

    def drop_stores(self, live_buffers: Container[Node]) -> None:
        """Drops the stores of buffers that are not live, except of checks that would then not be evaluated."""
        kept = [store for store in self.stores if store.buffer in live_buffers]
        visited: set[Expression] = set()
        pending = [value for store in kept for value in (store.value, store.shift) if value] if self.checks else []
        while pending:
            if (value := pending.pop()) not in visited:
                visited.add(value)
                pending += value.args
                if value.op == "load" and value.attr in self.computed:
                    pending.append(self.computed[value.attr])
        self.stores = [
            store
            for store in self.stores
            if store.buffer in live_buffers or (store.value.op == "Check" and store.value not in visited)
        ]

    def absorb(self, other: Pass) -> bool:
        """Takes over the work of a later pass, if one loop can do both."""
        written = {store.buffer for store in self.stores}
        cuts = self.cuts.copy()
        if (
            other.size != self.size
            or self.ops + other.ops > (_MOST_EPILOGUE_OPS if self.product else MOST_OPS)
            or len(self.stores) >= _MOST_STORES
            or any(store.adds for store in (*self.stores, *other.stores))
            or not all(read.plain and read[:2] in self.computed for read in other.reads if read.buffer in written)
            or not nest(cuts, other.cuts)
            or (self.product and self.product.attr.condition is not None)
            or (self.product and not other._suits_epilogue(self.product.attr.sizes.columns))
        ):
            return False
        self.cuts = cuts
        self.stores += other.stores
        self.computed |= other.computed
        self.reads |= {read for read in other.reads if read.buffer not in written}
        self.checks += other.checks
        self.ops += other.ops
        self.reduces |= other.reduces
        return True

    def _suits_epilogue(self, columns: int) -> bool:
        def runs_along_columns(layout: Layout, strides: tuple[int, ...]) -> bool:
            groups = layout.split((self.size // columns, columns))
            return groups is not None and len(groups[1]) <= 1 and all(stride in strides for _, stride in groups[1])

        return (
            not self.reduces
            and all(runs_along_columns(read.layout, (0, 1)) for read in self.reads)
            and all(runs_along_columns(store.layout, (1,)) for store in self.stores)
        )


class Move(NamedTuple):
    """Copies one whole buffer to another. The memory plan drops it if the two can be one."""

    source: Node
    destination: Node


class Nested(NamedTuple):
    """A loop or a branch, with the steps of each of its blocks."""

    node: Node
    blocks: list[list[Step]]


class Host(NamedTuple):
    """A call back into Python, with the nodes that receive its results, by position."""

    node: Node
    results: dict[int, Node]


Step: TypeAlias = Pass | Move | Nested | Host
