"""The graph that the compiler works on: flat sequences of known length, and a score of kinds of node.

| Kind | Inputs | `attr` |
|---|---|---|
| `input`, `variable` | | what the caller binds it by |
| `constant` | | the array |
| `literal` | | the one value of every element, as bytes |
| `iota` | | each element is its position |
| `view` | source | a `Layout` |
| `copy` | source | |
| an elementwise op's name | operands of its own size | |
| `Check` | value, whether it is valid, substitute | the error message |
| `Fallback` | value, whether it is valid, a replacement that is computed only where it is not | |
| `reduce` | source | the op's name; each element comes from a run of the source |
| `gather` | source, an offset for each element | a `Layout`, to which the offsets are added |
| `assemble` | pieces | a `Layout` for each, saying where it goes |
| `weave` | pieces of one size, which one loop computes | a `Layout` for each; they differ only in offset |
| `update` | base, values, an offset for each value | a `Layout`, and whether to add to the base |
| `matmul` | left operand, panels of the right, and any condition | a `Contraction` |
| `host` | operands | a `HostCall` |
| `loop`, `branch` | initial state; predicate | a `Loop`; the `Block` of each arm |
| `parameter` | | one part of a loop's state |
| `result` | a host call, loop or branch | which of its results |
| `state` | the value of each variable that has been assigned so far | the `variable` nodes |

A *safepoint* is a node at which a plan can stop: a `Check`, a `host` call, or a `loop` between two iterations. Its
`state` says what the variables hold there in eager execution.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tinflow_runtime.compiler.layout import Layout, contiguous, row_major, strided
from tinflow_runtime.core import OPS, Array, Dims, DType, Operation, dtypes
from tinflow_runtime.core._kernels import quietly

#: The dtypes that kernels compute in.
NATIVE = dtypes.INTEGERS | {dtypes.float32, dtypes.float64, dtypes.bool}
#: Constants of up to this many elements are folded and compared while compiling. Larger ones are weights.
SMALL = 4096
#: Kinds that cost nothing, and so are repeated wherever they are used.
FREE = frozenset({"view", "literal", "iota"})
#: Kinds whose elements are in memory before any step runs.
GIVEN = frozenset({"input", "variable", "constant"})

# Views that do not compose are unwound by recursion, wherever they are used.
_MOST_STACKED_VIEWS = 8
_PREDICATES = frozenset(
    {"Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual", "IsNan", "IsInf", "IsFinite"}
)


class Region:
    """Code that runs a certain number of times: once per change of weights, per call, per iteration, or perhaps."""

    def __init__(self, parent: Region | None, conditional: bool = False) -> None:
        self.depth: int = parent.depth + 1 if parent else 0
        #: Work is not moved out of this region, because it might then be done for nothing.
        self.floor: Region | None = self if conditional else parent and parent.floor
        self.effects: list[Node] = []
        self.arguments: list[Node] = []

    def argument(self, kind: str, dtype: DType, size: int, source: int) -> Node:
        """A new `input` or `variable`."""
        self.arguments.append(Node(kind, dtype, size, (), source, self))
        return self.arguments[-1]


class Node:
    """One flat sequence of elements, and how it is computed. `serial` orders each node after its inputs."""

    __slots__ = ("attr", "dtype", "inputs", "kind", "origin", "region", "serial", "size", "state")
    serials = itertools.count()

    def __init__(self, kind: str, dtype: DType, size: int, inputs: tuple[Node, ...], attr: Any, region: Region) -> None:
        self.kind, self.dtype, self.size, self.inputs, self.attr, self.region = kind, dtype, size, inputs, attr, region
        self.serial = next(self.serials)
        self.origin: Operation | None = None
        #: For a safepoint, the `state` node; None if no variable has been assigned before it.
        self.state: Node | None = None

    @property
    def nbytes(self) -> int:
        """The memory that the elements take."""
        return self.size * self.dtype.size

    @property
    def scalar(self) -> Any:
        """A literal's value; None for any other node."""
        return np.frombuffer(self.attr, self.dtype.numpy)[0] if self.kind == "literal" else None

    @property
    def assignments(self) -> dict[Node, Node]:
        """The value at this safepoint of each variable that has been assigned before it."""
        return dict(zip(self.state.attr, self.state.inputs, strict=True)) if self.state else {}

    @property
    def blocks(self) -> Sequence[Block]:
        """The code inside a loop or a branch."""
        return (self.attr.body,) if self.kind == "loop" else self.attr if self.kind == "branch" else ()

    def __repr__(self) -> str:
        return f"%{self.serial}:{self.kind}[{self.size}]"


class Block(NamedTuple):
    """A region, and the nodes that it hands back."""

    region: Region
    results: tuple[Node, ...]


class Loop(NamedTuple):
    """Replaces `parameters` by the body's results for as long as the first of them is true."""

    parameters: tuple[Node, ...]
    body: Block


class HostCall(NamedTuple):
    """A call back into Python, which takes flat arrays and returns arrays."""

    name: str
    function: Callable[[list[Array]], Sequence[Array]]


def reachable(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """All that `roots` need, inputs first. What lies behind a node for which `stop` holds is left out."""
    seen: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if not stop(node):
                pending += (*node.inputs, node.state) if node.state else node.inputs
                for block in node.blocks:
                    pending += [*block.results, *block.region.effects]
    return sorted(seen, key=lambda node: node.serial)


class Builder:
    """Makes nodes. It shares equal ones, simplifies, and puts each in the outermost region that has its inputs.

    That placement is all there is to hoisting work out of loops, and to keeping what is derived from weights.
    `get_assignments` returns the latest value of each `variable` node that has been assigned.
    """

    def __init__(self, get_assignments: Callable[[], dict[Node, Node]] = dict) -> None:
        self.stable = Region(None)
        self.main = self.region = Region(self.stable)
        self.origin: Operation | None = None
        self._get_assignments = get_assignments
        self._shared: dict[tuple[Any, ...], Node] = {}

    @contextmanager
    def nested(self, conditional: bool = False) -> Iterator[Region]:
        """Builds a loop's body or a branch's arm."""
        outer = self.region
        self.region = Region(outer, conditional)
        try:
            yield self.region
        finally:
            self.region = outer

    def pinned(self, kind: str, dtype: DType, size: int, inputs: Iterable[Node] = (), attr: Any = None) -> Node:
        """A node of the current region that is never shared."""
        node = Node(kind, dtype, size, tuple(inputs), attr, self.region)
        node.origin = self.origin
        return node

    def capture_state(self) -> Node | None:
        """Returns the `state` node for a safepoint that is added next."""
        if not (assignments := self._get_assignments()):
            return None
        key = "state", self.region, *assignments, *assignments.values()
        if key not in self._shared:
            values = [self.dense(value) for value in assignments.values()]
            self._shared[key] = self.pinned("state", dtypes.bool, 0, values, tuple(assignments))
        return self._shared[key]

    def add_safepoint(self, kind: str, dtype: DType, size: int, inputs: Iterable[Node], attr: Any) -> Node:
        """A node of the current region at which the plan may stop."""
        state = self.capture_state()
        node = self.pinned(kind, dtype, size, inputs, attr)
        node.state = state
        return node

    def node(self, kind: str, dtype: DType, size: int, inputs: Sequence[Node] = (), attr: Any = None) -> Node:
        """A node without effects."""
        if not size and kind != "literal":
            return self.literal(0, dtype, 0)
        # A large array that only repeats numbers is not worth keeping between calls.
        is_filler = size > SMALL and kind not in FREE and all(source.kind == "literal" for source in inputs)
        region = self.main if is_filler else self.stable
        for source in inputs:
            if source.region.depth > region.depth:
                region = source.region
        floor = self.region.floor
        if floor and kind not in FREE and 0 < region.depth < floor.depth:
            region = floor
        key = kind, dtype, size, attr, region, *inputs
        if key not in self._shared:
            node = self._shared[key] = Node(kind, dtype, size, tuple(inputs), attr, region)
            node.origin = self.origin
        return self._shared[key]

    def literal(self, value: Any, dtype: DType, size: int) -> Node:
        """`size` copies of one value."""
        return self.node("literal", dtype, size, (), np.asarray(value, dtype.numpy).tobytes())

    def constant(self, array: Array, dtype: DType) -> Node:
        """The elements of an array that never changes."""
        key: tuple[Any, ...] = (id(array),)
        if array.size <= SMALL:
            data = array.tobytes()
            if dtype in NATIVE and data == data[: dtype.size] * array.size:
                return self.literal(array.flat[0] if array.size else 0, dtype, array.size)
            key = dtype, data
        if key not in self._shared:
            self._shared[key] = Node("constant", dtype, array.size, (), array, self.stable)
        return self._shared[key]

    def dense(self, node: Node) -> Node:
        """The same elements as a node that can be given a buffer."""
        if node.kind == "literal" and node.size <= SMALL:
            return Node("constant", node.dtype, node.size, (), np.full(node.size, node.scalar), self.stable)
        return self.copy(node) if node.kind in FREE else node

    def copy(self, node: Node) -> Node:
        """The same elements in a buffer of their own."""
        return self.node("copy", node.dtype, node.size, [node])

    def view(self, source: Node, layout: Layout) -> Node:
        """The elements of `source` that `layout` picks."""
        size = layout.size
        if source.kind == "literal":
            return self.node("literal", source.dtype, size, (), source.attr)
        if size and source.kind == "view" and (through := layout.compose(source.attr)):
            source, layout = source.inputs[0], through
        if size == source.size and layout == contiguous(size):
            return source
        if size == 1 and source.kind == "constant":
            return self.literal(source.attr.flat[layout.offset], source.dtype, 1)
        if source.kind == "assemble" and layout == contiguous(size, layout.offset) and layout in source.attr:
            return source.inputs[source.attr.index(layout)]
        if _stacked_views(source) >= _MOST_STACKED_VIEWS:
            source = self.copy(source)
        return self.node("view", source.dtype, size, [source], layout)

    def repeat(self, scalar: Node, size: int) -> Node:
        """`size` copies of a node's one element."""
        return self.view(scalar, strided([(size, 0)]))

    def map(self, op: str, *operands: Node | int | float, dtype: DType | None = None) -> Node:
        """An elementwise op. Python numbers take the dtype of the last node; `dtype` is for conversions."""
        like = next(operand for operand in reversed(operands) if isinstance(operand, Node))
        inputs = [x if isinstance(x, Node) else self.literal(x, like.dtype, like.size) for x in operands]
        dtype = dtype or (dtypes.bool if op in _PREDICATES else like.dtype)
        if simpler := _simplified(op, dtype, inputs):
            return simpler
        varying = [node for node in inputs if node.kind != "literal"]
        if not varying:
            return self.literal(_fold(op, dtype, inputs), dtype, like.size)
        if like.size <= SMALL and all(node.kind == "constant" for node in varying):
            return self.constant(_fold(op, dtype, inputs).astype(dtype.numpy), dtype)
        # Compute before broadcasting rather than after.
        first = varying[0]
        if first.kind == "view" and (size := first.inputs[0].size) < like.size:
            sources = [
                self.view(x, contiguous(size)) if x.kind == "literal" else x.inputs[0]
                for x in inputs
                if x.kind == "literal" or (x.kind == "view" and x.attr == first.attr)
            ]
            if len(sources) == len(inputs) and all(source.size == size for source in sources):
                return self.view(self.map(op, *sources, dtype=dtype), first.attr)
        return self.node(op, dtype, like.size, inputs)

    def cast(self, node: Node, dtype: DType) -> Node:
        """Converts each element."""
        return self.map("Cast", node, dtype=dtype)

    def check(self, value: Node, valid: Node, substitute: int, message: str) -> Node:
        """`value`, or an error where it is not `valid`. `{}` in the message stands for the offending element.

        A check is an effect: it covers every element, whether or not the result is used.
        """
        if valid.scalar or not value.size:
            return value
        inputs = value, valid, self.literal(substitute, value.dtype, value.size)
        key = "Check", self.region, *inputs
        if key not in self._shared:
            self._shared[key] = self.add_safepoint("Check", value.dtype, value.size, inputs, message)
            self.region.effects.append(self._shared[key])
        return self._shared[key]

    def checked_index(self, index: Node, bound: int, message: str) -> Node:
        """`index` as int64, after checking that it is in `[0, bound)`."""
        wide = self.cast(index, dtypes.int64)
        return self.check(wide, self.map("Less", self.cast(wide, dtypes.uint64), bound), 0, message)

    def assemble(self, dtype: DType, size: int, pieces: Iterable[tuple[Node, Layout]]) -> Node:
        """Puts pieces side by side."""
        filled = [(node, layout) for node, layout in pieces if node.size]
        if len(filled) == 1 and filled[0][1] == contiguous(size):
            return filled[0][0]
        return self.node("assemble", dtype, size, [node for node, _ in filled], tuple(place for _, place in filled))

    def weave(self, pieces: Sequence[Node], places: Sequence[Layout]) -> Node:
        """`assemble` for pieces that share their loads and arithmetic, and whose places differ only in offset."""
        return self.node("weave", pieces[0].dtype, len(pieces) * pieces[0].size, pieces, tuple(places))

    def pad(self, node: Node, dims: Dims, paddings: Sequence[Sequence[int]], value: Node) -> Node:
        """An array of `dims` with copies of one value before and after it along each axis."""
        shape = [size + before + after for size, (before, after) in zip(dims, paddings, strict=True)]
        pitches, pieces, corner = row_major(shape), [], 0
        for axis, (before, after) in enumerate(paddings):
            within, pitch = list(zip(dims[:axis], pitches, strict=False)), pitches[axis]
            far = (before + dims[axis]) * pitch
            margins = [
                strided([*within, (before * pitch, 1)], corner),
                strided([*within, (after * pitch, 1)], corner + far),
            ]
            if before == after:
                margins = [strided([*within, (2, far), (before * pitch, 1)], corner)]
            pieces += [(self.repeat(value, size), margin) for margin in margins if (size := margin.size)]
            corner += before * pitch
        pieces.append((node, strided(zip(dims, pitches, strict=True), corner)))
        return self.assemble(node.dtype, math.prod(shape), pieces)


def _stacked_views(node: Node) -> int:
    return 1 + _stacked_views(node.inputs[0]) if node.kind == "view" else 0


def _simplified(op: str, dtype: DType, inputs: list[Node]) -> Node | None:
    """An input that is exactly the op's result, whatever NaNs and signed zeros it holds."""
    if op in ("Cast", "Bitcast"):
        return inputs[0] if inputs[0].dtype is dtype else None
    if op == "SelectV2" and inputs[0].kind == "literal":
        return inputs[1 if inputs[0].scalar else 2]
    neutral = {"Mul": 1, "RealDiv": 1, "LogicalAnd": True, "AddV2": 0 if dtype.is_integer else None}.get(op)
    if neutral is not None and inputs[1].scalar == neutral:
        return inputs[0]
    return inputs[1] if neutral is not None and op != "RealDiv" and inputs[0].scalar == neutral else None


def _fold(op: str, dtype: DType, known: list[Node]) -> Any:
    values = [node.attr.reshape(-1) if node.kind == "constant" else np.asarray(node.scalar) for node in known]
    if op == "Bitcast":
        return values[0].view(dtype.numpy)
    kernel = OPS[op].kernel
    assert kernel is not None
    return quietly(OPS[op].bound(kernel, {"DstT": dtype}) if op == "Cast" else kernel, *values)
