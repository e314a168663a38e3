"""Describes a pass as a kernel: which axis lies along the vectors, in what order the loops run, what is fixed."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cache

from tinflow_runtime.compiler.ir import Node
from tinflow_runtime.compiler.kernels import (
    BETWEEN,
    MIDDLE,
    OUTERMOST,
    Access,
    Arguments,
    Instruction,
    Launch,
    LoopKernel,
    Reduction,
    Size,
    Table,
)
from tinflow_runtime.compiler.layout import ceil_div, loop_extents, strided
from tinflow_runtime.compiler.numbering import Place, Values
from tinflow_runtime.compiler.passes import Pass
from tinflow_runtime.compiler.target import Target
from tinflow_runtime.core import dtypes

_COSTS = dict.fromkeys(("Exp", "Expm1", "Log", "Log1p", "Tanh", "Erf", "Erfc"), 10) | dict.fromkeys(("Sin", "Cos"), 40)
_COSTS |= {"RealDiv": 4, "Sqrt": 6, "Pow": 300, "FloorDiv": 40, "FloorMod": 100, "TruncateMod": 100, "literal": 0}
_LONGEST_ROW, _LONGEST_FIXED, _SHORT = 2048, 64, 4
# In cycles: a row that threads had better share, and one that takes less than finding where the next begins.
_COSTLY_ROW, _CHEAP_ROW, _FEW_ROWS = 2000, 64, 8
_LARGEST_WINDOW, _MOST_UNROLLED = 121, 12


def _work(values: list[Instruction]) -> int:
    return sum(_COSTS.get(value.op, 1) for value in values)


def _is_typical(extent: int) -> bool:
    """Whether an extent is worth a kernel of its own. Any other may be a sequence's length, or depend on data."""
    return extent <= _SHORT or (extent <= _LONGEST_FIXED and extent % 8 == 0)


class _Nest:
    """Chooses the loops of a pass that has no product."""

    def __init__(self, step: Pass, target: Target) -> None:
        self.step, self.registers = step, target.registers
        self.values = values = Values(step, loop_extents(step.size, step.cuts))
        self.extents, self.axes = values.extents, list(range(values.rank))
        places = [value.attr for value in values.list if isinstance(value.attr, Place)] + [s[0] for s in values.stores]
        self.strides = {place: self._strides(place) for place in places}
        widest = max((value.dtype.size for value in values.list if value.op != "iota"), default=4)
        self.lanes = target.lanes(
            dtypes.float32 if widest <= 4 or any(v.dtype is dtypes.float32 for v in values.list) else dtypes.float64
        )
        self.varies: list[set[int]] = []
        for value in values.list:
            moving = set(self.strides[value.attr]) if isinstance(value.attr, Place) else set()
            self.varies.append(moving.union(*(self.varies[arg] for arg in value.args)))
        self.ops = _work(values.list)
        self.reductions = [value.attr.axes for value in values.list if value.op == "reduce"]
        replacements = [values.list[value.args[2]] for value in values.list if value.op == "Fallback"]
        rare = [value.attr.axes for value in replacements if value.op == "reduce"]
        #: The reductions that are normally computed.
        self.usual = [axes for axes in self.reductions if axes not in rare]
        self.scatters = any(adds or (shift is not None and self.varies[shift]) for _, _, shift, adds in values.stores)

    def _strides(self, place: Place) -> dict[int, int]:
        axes = [*self.axes, *place.axes]
        strides = place.layout.strides([self.extents[axis] for axis in axes])
        return {axis: stride for axis, stride in zip(axes, strides, strict=True) if stride}

    def _cost(self, scope: tuple[int, ...], axis: int | None) -> float:
        """Cycles per point for the values of one scope, with vectors along `axis`."""
        lanes = 1.0 if axis is None else self.extents[axis] / ceil_div(self.extents[axis], self.lanes)

        def move(place: Place, shift: int | None, is_store: bool) -> float:
            stride = self.strides[place].get(-1 if axis is None else axis, 0)
            if (shift is not None and axis in self.varies[shift]) or (is_store and stride != 1):
                return 1.5 * lanes
            if abs(stride) <= _SHORT or not place.buffer:
                return 0.5 * max(abs(stride), 0.5)
            return 3 if not scope and self._across(place) is not None else lanes

        cycles: float = sum(move(place, shift, True) for place, _, shift, _ in self.values.stores if not scope)
        for value, own in zip(self.values.list, self.values.scopes, strict=True):
            if own == scope and isinstance(value.attr, Place):
                cycles += move(value.attr, value.args[0] if value.args else None, False)
            elif own == scope:
                cycles += 0.5 * _COSTS.get(value.op, 1)
        return (cycles + 0.5) / lanes

    def _across(self, place: Place) -> int | None:
        """An axis along which a load is contiguous for a whole vector, so that blocks of it can be transposed."""
        return next((a for a in self.axes if self.strides[place].get(a) == 1 and self.extents[a] >= self.lanes), None)

    def _along(self, axes: tuple[int, ...]) -> int:
        return min(reversed(axes), key=lambda axis: self._cost(axes, axis))

    def _total_cost(self, axis: int | None) -> float:
        cycles = self._cost((), axis)
        for axes in self.usual:
            run = math.prod(self.extents[own] for own in axes)
            cycles += (
                run * self._cost(axes, axis) if axis is not None else run * self._cost(axes, self._along(axes)) + 6
            )
        return cycles

    def _vector_axis(self) -> int | None:
        """The cheapest axis to lay along the vectors; None leaves them to the reductions' own axes."""
        # Two rows of a scatter may hit the same elements, so only positions within a row can share a vector.
        choices = set(self.axes)
        for place, _, shift, _ in self.values.stores:
            if shift is not None:
                choices &= self.strides[place].keys() - self.varies[shift]
        return min([*sorted(choices, reverse=True), None], key=self._total_cost)

    def _transposing_axis(self, vector: int) -> int | None:
        """An axis whose neighbours, taken together, turn strided loads along `vector` into transposed blocks."""
        if self.ops > 24 or self.reductions or self.scatters:
            return None
        loads = [value.attr for value in self.values.list if value.op == "load" and not value.args]
        far = [place for place in loads if abs(self.strides[place].get(vector, 0)) > _SHORT]
        return next((axis for axis in map(self._across, far) if axis is not None), None)

    def _is_stencil(self) -> bool:
        """Whether the reductions are over small windows, as in pooling and depthwise convolution."""
        inside = [value for value, scope in zip(self.values.list, self.values.scopes, strict=True) if scope]
        return (
            any(len(axes) > 1 for axes in self.usual)
            and all(math.prod(self.extents[axis] for axis in axes) <= _LARGEST_WINDOW for axes in self.reductions)
            and _work(inside) <= 12
        )

    def _order(self, vector: int | None, has_channels: bool, cost: float) -> tuple[list[int], list[int], int]:
        """The axes that calls divide among themselves, those that each call covers, and the jam.

        The choice looks at the innermost axes alone where it can, so that a batch axis makes no difference to it.
        """
        extents, order = self.extents, [axis for axis in self.axes if axis != vector]
        if vector is None:
            return order, [], 1
        if (across := self._transposing_axis(vector)) is not None:
            return [*(axis for axis in order if axis != across), across], [vector], self.lanes
        if extents[vector] > _LONGEST_ROW or (extents[vector] * cost > _COSTLY_ROW and not has_channels):
            return [*order, vector], [], 1
        inner, cycles = [vector], extents[vector] * cost
        while (
            math.prod(extents[axis] for axis in order[:-1]) > _FEW_ROWS
            and extents[order[-1]] <= _SHORT
            and cycles < _CHEAP_ROW
        ):
            inner.insert(0, order.pop())
            cycles *= extents[inner[0]]
        # Neighbouring windows overlap, and so share their loads.
        return order, inner, 4 if has_channels and len(inner) == 1 and order and self.ops <= 60 else 1

    def _is_channel(self, axis: int) -> bool:
        """Whether an axis lies within the pixels of every window, and so is the same for images of any size."""
        steps = [abs(strides[own]) for place, strides in self.strides.items() for own in place.axes if own in strides]
        return self.extents[axis] <= max(min(steps, default=0), _SHORT)

    def launch(self, arguments: Arguments) -> Launch:
        extents, lanes, ops, vector = self.extents, self.lanes, self.ops, self._vector_axis()
        is_stencil, cost = vector is not None and self._is_stencil(), self._total_cost(vector)
        has_channels = is_stencil and vector is not None and self._is_channel(vector)
        order, inner, jam = self._order(vector, has_channels, cost)
        if not order:
            order.append(len(extents))
            extents.append(1)
        *outer, middle = order
        # Independent vectors hide the latency of a long expression, for as long as the registers last.
        is_crowded = ops > 80 or len(self.values.stores) >= self.registers // 2
        vectors = 1 if jam > 1 or is_crowded else 4 if ops <= self.registers * 3 // 4 else 2

        fixed = {axis for axis in inner if has_channels or _is_typical(extents[axis])}
        reductions = {axes: self._reduction(axes, vector, is_stencil, fixed) for axes in self.reductions}
        reach = _SHORT * math.prod(extents[axis] for axis in inner) if fixed.issuperset(inner) else _SHORT
        own = [middle, *inner, *(axis for axes in reductions for axis in axes)]
        numbers = {axis: number for number, axis in enumerate(own, MIDDLE)}
        # A batch of one loses its axis. So that the kernel also serves larger ones, it takes the strides of any axis
        # that could be a batch as parameters. In a loop's body, though, each nanosecond counts more.
        is_roomy = self.step.origin.region.depth <= 1
        is_batch = is_roomy and jam == 1 and middle != vector and (extents[middle] <= _LONGEST_FIXED or reach == _SHORT)
        between = arguments.add(math.prod(extents[axis] for axis in outer[1:])) if outer or is_roomy else None

        @cache
        def stride(axis: int, value: int) -> Size:
            return value if abs(value) <= (_SHORT if axis == vector else reach) else arguments.add(value)

        @cache
        def moves(buffer: Node | None, steps: tuple[tuple[int, int], ...]) -> tuple[tuple[int, Size | Table], ...]:
            strides = defaultdict(int, steps)
            found: list[tuple[int, Size | Table]] = []
            if between:
                found.append((OUTERMOST, arguments.add(strides[outer[0]] if outer else 0)))
                found.append((BETWEEN, arguments.table(strided([(extents[a], strides[a]) for a in outer[1:]]).modes)))
            if is_batch:
                found.append((MIDDLE, arguments.add(strides[middle])))
            others = own[1:] if is_batch else own
            return (*found, *((numbers[a], stride(a, strides[a])) for a in others if strides[a]))

        def access(place: Place) -> Access:
            strides = moves(place.buffer, tuple(self.strides[place].items()))
            return Access(arguments.address(place.buffer, place.layout.offset), strides)

        def renumbered(plain: Reduction) -> Reduction:
            _, *some, vectorized = reductions[plain.axes]
            axes, unrolled = (tuple(numbers[axis] for axis in axes) for axes in some)
            return Reduction(plain.op, axes, unrolled, vectorized)

        body = self.values.body(arguments, access, renumbered)
        sizes = 1, between or 1, *(extents[axis] if axis in fixed else arguments.add(extents[axis]) for axis in own)
        along = None if vector is None else numbers[vector]
        kernel = LoopKernel(sizes, tuple(numbers[axis] for axis in inner), along, lanes, vectors, jam, body)
        extent = math.prod(extents[axis] for axis in order)
        grain = extent if self.scatters else lanes * _SHORT if middle == vector else jam
        in_order = order == sorted(order) and all(axis > middle for axis in inner) and not self.scatters
        return Launch(kernel, extent, grain, self.step.size * cost, in_order)

    def _reduction(self, axes: tuple[int, ...], vector: int | None, is_stencil: bool, fixed: set[int]) -> Reduction:
        if vector is None:
            along = self._along(axes)
            fixed.update([along] if _is_typical(self.extents[along]) else [])
            return Reduction("", (*(axis for axis in axes if axis != along), along), (), True)
        whole = is_stencil and math.prod(self.extents[axis] for axis in axes) <= _MOST_UNROLLED
        most = _MOST_UNROLLED if is_stencil else _SHORT if self.step.size > _LONGEST_ROW else 1
        unrolled = axes if whole else axes[-1:] if self.extents[axes[-1]] <= most else ()
        fixed.update(unrolled)
        return Reduction("", axes, unrolled, False)


def describe(step: Pass, target: Target, arguments: Arguments) -> Launch:
    """Returns the kernel of a pass that has no product, and adds the values of its parameters to `arguments`."""
    return _Nest(step, target).launch(arguments)
