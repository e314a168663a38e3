"""Kernels as plain data, apart from any emitter. Equal descriptions mean equal machine code.

A description fixes only what makes the code fast: dtypes, the expression, inner extents and short strides.
Everything else is a `Parameter` that the plan supplies, so a new batch or image size reuses the same kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tinflow_runtime.compiler.ir import Node
from tinflow_runtime.compiler.layout import Modes, offsets
from tinflow_runtime.core import Array, DType


class Parameter(NamedTuple):
    """One of the 64-bit integers that a kernel is called with."""

    position: int


class Table(NamedTuple):
    """Stands for a stride where there is none: the parameter is the address of an offset for each index."""

    address: Parameter


Size: TypeAlias = int | Parameter


class Slide(NamedTuple):
    """How an address moves into scratch memory: bytes times the first group of a chain's unit, that of a bundle's,
    and the thread's number.
    """

    chain: int = 0
    bundle: int = 0
    thread: int = 0


class Access(NamedTuple):
    """Elements in memory. From `base` on, parameters give a slot, bytes to add, and a `Slide`."""

    base: Parameter
    #: For each axis along which it moves, how far.
    strides: tuple[tuple[int, Size | Table], ...]


class Instruction(NamedTuple):
    """A value, computed from earlier ones. A `load` has an `Access`; its one optional argument is a further offset."""

    op: str
    dtype: DType
    args: tuple[int, ...]
    attr: Any


class Reduction(NamedTuple):
    """The `attr` of a `reduce`. Its `axes` are its own; the last lies along the vectors if it is `vectorized`."""

    op: str
    axes: tuple[int, ...]
    unrolled: tuple[int, ...]
    vectorized: bool


class Output(NamedTuple):
    """Stores a value, or adds it, at an access moved by the value `shift`."""

    access: Access
    value: int
    shift: int | None
    adds: bool


class Body(NamedTuple):
    """What is done at each point of a loop."""

    values: tuple[Instruction, ...]
    outputs: tuple[Output, ...]


#: The first axes of a `LoopKernel`. Any number of loops between the outermost and the middle one count as one axis,
#: whose extent is fixed at 1 if the kernel has no loops around the middle one.
OUTERMOST, BETWEEN, MIDDLE = range(3)


class LoopKernel(NamedTuple):
    """Nested loops. A call covers a range of the first three axes taken as one, and all of the `inner` ones.

    The `vector` axis is the last inner one, or else the middle one. Each step takes `vectors` registers along it,
    and `jam` neighbours along the middle axis.
    """

    extents: tuple[Size, ...]
    inner: tuple[int, ...]
    vector: int | None
    lanes: int
    vectors: int
    jam: int
    body: Body


#: The axes of a product's epilogue.
ROW, COLUMN = 0, 1


class PanelSet(NamedTuple):
    """Strips of a product's right operand. The axes of its access are batch, strip, depth and lane."""

    access: Access
    strips: Parameter
    width: int
    #: If the width has been rounded up to whole vectors, how many lanes of the last one exist.
    active: Parameter | None


class ProductKernel(NamedTuple):
    """A matrix product and its epilogue, whose axes are the row (counted through all batches) and the column.

    The depth is walked in `steps` of `unroll` groups, `block_steps` at a time. Each column takes `group` lanes, one
    for each of that many neighbours along the depth. The left operand's axes are the row, the step and the place
    within a step. A call covers a range of rows, or of panels if `by_panels` is set.
    """

    dtype: DType
    tile_rows: int
    #: The height of a second tile, for the last few rows; 0 if there is none.
    short_rows: int
    unroll: int
    group: int
    left: Access
    panels: tuple[PanelSet, ...]
    rows: Parameter
    all_rows: Parameter
    block_rows: int
    steps: Parameter
    #: None if the depth is short enough for one block.
    block_steps: Parameter | None
    by_panels: Parameter
    #: How many elements of the next packed panel to prefetch during each step; None if that is not worth it.
    prefetch: Parameter | None
    #: How many rows of a panel the kernel has room to pack; 0 if it reads them where they are.
    packed_depth: int
    #: A boolean in memory, and the value that it must have for a call to do anything; None if calls always run.
    condition: tuple[Access, Parameter] | None
    body: Body


Kernel: TypeAlias = LoopKernel | ProductKernel


class Launch(NamedTuple):
    """A kernel's calls cover `range(extent)`, best in multiples of `grain`, and take about `cycles` in all."""

    kernel: Kernel
    extent: int
    grain: int
    cycles: float
    #: Whether `extent` counts equal runs of the pass's positions, in order.
    in_order: bool
    #: The length of a call below which the kernel loses speed.
    shortest_call: int = 1
    #: The cycles that each call spends on packing.
    setup: float = 0


class Arguments:
    """Collects the values of a kernel's parameters. Buffers have no address yet, so they are only noted."""

    def __init__(self, checks: list[Node], tables: dict[Modes, Array]) -> None:
        self.values: list[int] = []
        self.buffers: list[tuple[int, Node]] = []
        self._checks, self._tables = checks, tables

    def add(self, value: int) -> Parameter:
        """A parameter with this value."""
        self.values.append(value)
        return Parameter(len(self.values) - 1)

    def address(self, buffer: Node | None, offset: int) -> Parameter:
        """The parameters that lead to one element of a buffer. With no buffer, they count elements from 0."""
        base = self.add(0)
        self.add(offset * (buffer.dtype.size if buffer else 1))
        self.values += Slide()
        if buffer:
            self.buffers.append((base.position, buffer))
        return base

    def stride(self, modes: Modes) -> Parameter | Table:
        """How to step through some modes with one index."""
        if len(modes) <= 1:
            return self.add(modes[0][1] if modes else 0)
        return self.table(modes)

    def table(self, modes: Modes) -> Table:
        """The offsets of all positions of some modes."""
        if modes not in self._tables:
            self._tables[modes] = offsets(modes)
        return Table(self.add(self._tables[modes].ctypes.data))

    def check(self, node: Node) -> Parameter:
        """The number by which a kernel reports that this check failed."""
        self._checks.append(node)
        return self.add(len(self._checks))

    def resolve(self, locate: Callable[[Node], tuple[int, int]], slides: Mapping[Node, Slide]) -> Sequence[int]:
        """The values, once each buffer has a slot and an offset."""
        values = self.values.copy()
        for position, buffer in self.buffers:
            values[position], offset = locate(buffer)
            values[position + 1] += offset
            if buffer in slides:
                values[position + 2 : position + 5] = slides[buffer]
        return values
