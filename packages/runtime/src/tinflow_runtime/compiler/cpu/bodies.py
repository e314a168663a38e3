"""Emits a kernel's body at given points of its loops: loads, arithmetic, reductions and stores."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinflow_runtime.compiler._steps import STATUS_SLOT
from tinflow_runtime.compiler.cpu.arithmetic import OPERATIONS, cast
from tinflow_runtime.compiler.cpu.code import Code
from tinflow_runtime.compiler.cpu.operands import Pointer, Value
from tinflow_runtime.compiler.kernels import (
    COLUMN,
    ROW,
    Access,
    Body,
    Instruction,
    Output,
    Parameter,
    Reduction,
    Size,
    Table,
)
from tinflow_runtime.compiler.lowering import COMBINERS, DIVISIONS
from tinflow_runtime.core import DType, dtypes
from tinflow_runtime.ops.reductions import identity_element


class Index(NamedTuple):
    """A loop's counter plus a constant. Keeping them apart lets neighbouring points share addresses and loads."""

    counter: Value | None = None
    shift: int = 0


#: An index for each axis that is in scope.
Point: TypeAlias = dict[int, Index]


class Lanes(NamedTuple):
    """What a vector holds: `width` neighbours along `axis`, of which only the first `active` may exist."""

    axis: int | None
    width: int
    active: Value | None = None

    @property
    def mask(self) -> Value | None:
        """Which lanes exist; None if all do."""
        if self.active is None:
            return None
        numbers = self.active.code.listed(range(self.width), dtypes.int32)
        return numbers < self.active.convert("trunc", dtypes.int32).splat(self.width)


def _accesses(description: Any) -> Iterator[Access]:
    if isinstance(description, Access):
        yield description
    elif isinstance(description, tuple):
        for item in description:
            yield from _accesses(item)


class Emitter:
    """Emits one kernel's body. `extents`, `lanes` and `vectors` are those of its reductions."""

    def __init__(self, code: Code, kernel: Any, extents: Sequence[Size] = (), lanes: int = 1, vectors: int = 1) -> None:
        self.code, self._extents, self._lanes, self._vectors = code, extents, lanes, vectors
        self._body: Body = kernel.body
        self._varies: list[set[int]] = []
        self._heights: list[int] = []
        for value in self._body.values:
            self._heights.append(1 + max((self._heights[arg] for arg in value.args), default=0))
            moving = {axis for axis, _ in value.attr.strides} if isinstance(value.attr, Access) else set()
            moving |= {ROW, COLUMN} if value.op == "product" else set()
            self._varies.append(moving.union(*(self._varies[arg] for arg in value.args)))
        self._bases = self._read_bases([access.base for access in _accesses(kernel)])

    def size(self, size: Size) -> Value:
        """A fixed size or a parameter."""
        return self.code.constant(size) if isinstance(size, int) else self.code.parameter(size.position)

    def _read_bases(self, bases: list[Parameter]) -> dict[Parameter, Pointer]:
        code = self.code
        starts = [code.slot(self.size(base)) + code.parameter(base.position + 1) for base in bases]

        def slid() -> list[Value]:
            return [
                sum((code.parameter(base.position + i) * count for i, count in enumerate(code.place, 2)), start)
                for base, start in zip(bases, starts, strict=True)
            ]

        # The shortest calls have no slide, and skip its multiplications.
        addresses = code.when(reduce(operator.or_, code.place) > 0, slid, starts)
        return {base: code.pointer(address, dtypes.uint8) for base, address in zip(bases, addresses, strict=True)}

    def _terms(self, access: Access, point: Point) -> Iterator[Value | int]:
        """The parts of an element's offset, those that more points share first."""
        strides = [(point[axis], stride) for axis, stride in access.strides if axis in point]
        for index, stride in strides:
            if isinstance(stride, Table):
                table = self.code.pointer(self.size(stride.address), dtypes.int64)
                yield self.code.entry(table.name, (index.counter or 0) + index.shift)
            elif index.counter:
                yield index.counter * self.size(stride)
        yield from (
            self.size(stride) * index.shift
            for index, stride in strides
            if index.shift and isinstance(stride, Parameter)
        )
        yield sum(index.shift * stride for index, stride in strides if isinstance(stride, int))

    def address(self, access: Access, dtype: DType, point: Point) -> Pointer:
        """Where an access is at a point."""
        pointer = self._bases[access.base].to(dtype)
        for term in self._terms(access, point):
            pointer += term
        return pointer

    def run(self, points: list[Point], lanes: Lanes, product: Value | None = None) -> None:
        """Emits the body at neighbouring points. All loads come first, because a store may be in place."""
        evaluate = self._evaluator(points, lanes, product)
        results = [
            (evaluate(output.value), self._shifts(output.shift, points, lanes, evaluate))
            for output in self._body.outputs
        ]
        for output, (values, shifts) in zip(self._body.outputs, results, strict=True):
            for point, value, shift in zip(points, values, shifts, strict=True):
                self._store(output, point, lanes, value, shift)

    def _evaluator(
        self, points: list[Point], lanes: Lanes, product: Value | None = None
    ) -> Callable[[int], list[Value]]:
        """Returns a function from a value's number to that value at each point."""
        done: dict[int, list[Value]] = {}

        def evaluate(number: int) -> list[Value]:
            if number not in done:
                value = self._body.values[number]
                if value.op == "load":
                    shifts = self._shifts(value.args[0] if value.args else None, points, lanes, evaluate)
                    done[number] = self._load(value, points, lanes, shifts)
                elif value.op == "reduce":
                    done[number] = self._reduce(value, points, lanes)
                elif value.op == "Fallback":
                    usual, valid, replacement = value.args
                    done[number] = self._fall_back(evaluate(usual), evaluate(valid), replacement, points, lanes)
                elif value.op == "product" and product:
                    done[number] = [product]
                else:
                    # The longest computation goes first, so that no other result waits for it in a register.
                    for arg in sorted(value.args, key=self._heights.__getitem__, reverse=True):
                        evaluate(arg)
                    args = [done[arg] for arg in value.args]
                    done[number] = [
                        self._compute(value, point, lanes, [arg[i] for arg in args]) for i, point in enumerate(points)
                    ]
            return done[number]

        return evaluate

    def _fall_back(
        self, values: list[Value], valid: list[Value], replacement: int, points: list[Point], lanes: Lanes
    ) -> list[Value]:
        """Where a value is not `valid`, takes the value numbered `replacement`, which is computed only then."""

        def replace_values() -> list[Value]:
            return list(map(Value.select, valid, values, self._evaluator(points, lanes)(replacement)))

        return self.code.when((~reduce(operator.and_, valid)).fold("or"), replace_values, values, rare=True)

    def _shifts(
        self, number: int | None, points: list[Point], lanes: Lanes, evaluate: Callable[[int], list[Value]]
    ) -> Sequence[Value | None]:
        """An access's computed offset at each point: a scalar if all lanes share it, else a vector."""
        if number is None:
            return [None] * len(points)
        if lanes.axis in self._varies[number]:
            return evaluate(number)
        return [shift.lane(0) for shift in self._evaluator(points, Lanes(None, 1))(number)]

    def _compute(self, value: Instruction, point: Point, lanes: Lanes, args: list[Value]) -> Value:
        code, dtype = self.code, value.dtype
        if value.op == "literal" and isinstance(value.attr, bytes):
            return code.constant(np.frombuffer(value.attr, dtype.numpy)[0], dtype, lanes.width)
        if value.op == "literal":
            return (
                (Pointer(code, dtypes.int64, "%parameters") + value.attr.position)
                .to(dtype)
                .load(fixed=True)
                .splat(lanes.width)
            )
        if value.op == "iota":
            first = reduce(Value.__add__, self._terms(value.attr, point), code.parameter(value.attr.base.position + 1))
            steps = code.listed(range(lanes.width), dtypes.int64)
            return first.splat(lanes.width) + steps * self.size(_stride(value.attr, lanes.axis)).splat(lanes.width)
        if value.op == "Cast":
            return cast(args[0], dtype)
        if value.op == "Bitcast":
            return args[0].convert("bitcast", dtype)
        if value.op == "Check":
            return self._check(value.attr, lanes.mask, *args)
        if value.op in DIVISIONS and args[1].known is None and (mask := lanes.mask):
            args[1] = mask.select(args[1], 1)  # A lane that does not exist was loaded as zero, which would trap.
        return OPERATIONS[value.op](*args)

    def _check(self, number: Parameter, mask: Value | None, value: Value, valid: Value, substitute: Value) -> Value:
        failed = ~valid & mask if mask else ~valid

        status = self.code.pointer(self.code.slot(STATUS_SLOT), dtypes.int64)

        def report() -> None:
            (status + 1).store(cast(failed.select(value, 0), dtypes.int64).fold("umax"))
            status.store(self.size(number))

        # A later failure may only be a consequence of the first one's substitute.
        when = self.code.when
        when(failed.fold("or"), lambda: when(status.load(fresh=True).compare("eq", 0), report), rare=True)
        return valid.select(value, substitute)

    def _each_lane(self, pointer: Pointer, stride: Size, lanes: Lanes, shift: Value | None = None) -> list[Pointer]:
        """The address of each lane. Those that do not exist get the first one's."""
        pointers = []
        for lane in range(lanes.width):
            offset = lane * stride if isinstance(stride, int) else self.size(stride) * lane
            offset = shift.lane(lane) + offset if shift else offset
            if lanes.active and lane:
                first = shift.lane(0) if shift else self.code.constant(0)
                offset = (lanes.active > lane).select(offset, first)
            pointers.append(pointer + offset)
        return pointers

    def _load(
        self, value: Instruction, points: list[Point], lanes: Lanes, shifts: Sequence[Value | None]
    ) -> list[Value]:
        stride, count = _stride(value.attr, lanes.axis), lanes.width
        pointers = [self.address(value.attr, value.dtype, point) for point in points]
        if not value.args and not isinstance(stride, int) and len(points) == self._lanes >= count:
            across = next(axis for axis in points[0] if points[0][axis] != points[1][axis])
            if _stride(value.attr, across) == 1:
                rows = [row.load(len(points)) for row in self._each_lane(pointers[0], stride, lanes)]
                return [column.resized(count) for column in transpose(rows)]
        # Only a buffer that is walked element by element is ever overwritten, so any other load may leave its loop.
        fixed = any(
            index.counter and not _stride(value.attr, axis)
            for axis, index in points[0].items()
            if _stride(self._body.outputs[0].access, axis)
        )
        results = []
        for pointer, shift in zip(pointers, shifts, strict=True):
            if shift and not shift.lanes:
                pointer, shift = pointer + shift, None
            if shift or not isinstance(stride, int) or (lanes.active and stride not in (0, 1)):
                results.append(
                    self.code.vector([lane.load() for lane in self._each_lane(pointer, stride, lanes, shift)])
                )
            elif stride == 0:
                results.append(pointer.load(fixed=count > 1).splat(count))
            else:
                first = min(0, stride * (count - 1))
                span = (pointer + first).load(abs(stride) * (count - 1) + 1, fixed=fixed, mask=lanes.mask)
                results.append(span.shuffle(lane * stride - first for lane in range(count)))
        return results

    def _store(self, output: Output, point: Point, lanes: Lanes, value: Value, shift: Value | None) -> None:
        stride = _stride(output.access, lanes.axis)
        pointer = self.address(output.access, value.dtype, point) + (shift or 0)
        if stride == 1 or lanes.width == 1:
            mask = lanes.mask
            pointer.store(value + pointer.load(lanes.width, fresh=True, mask=mask) if output.adds else value, mask)
            return
        targets = self._each_lane(pointer, stride, lanes)
        # Lanes that do not exist share the first one's address, so that is read before them and written after them.
        items = [
            value.lane(lane) + at.load(fresh=True) if output.adds else value.lane(lane)
            for lane, at in enumerate(targets)
        ]
        for target, item in zip(reversed(targets), reversed(items), strict=True):
            target.store(item)

    def sweep(
        self,
        axis: int | None,
        start: Value | int,
        stop: Size | Value,
        widths: Sequence[int],
        body: Callable[..., Any],
        state: Sequence[Value] = (),
    ) -> Sequence[Value]:
        """Covers a range by calls of `body(index, lanes, *state)`, with as many of each width in turn as fit.

        What is left takes one call if the range is fixed, or if vectors along `axis` can be masked. Otherwise it
        takes calls of width 1.
        """
        code = self.code

        def steps(first: Value | int, end: Value | int, width: int, nonempty: bool) -> Sequence[Value]:
            return code.loop(first, end, width, lambda i, *s: body(Index(i), Lanes(axis, width), *s), state, nonempty)

        if isinstance(start, int) and isinstance(stop, int):
            for width in (*widths, (stop - start) % widths[-1]):
                count = (stop - start) // width if width else 0
                if count == 1:
                    state = body(Index(None, start), Lanes(axis, width), *state) or ()
                elif count:
                    state = steps(start, start + count * width, width, nonempty=True)
                start += count * width
            return state
        first, last = code.begin.like(start), stop if isinstance(stop, Value) else self.size(stop)
        masked = axis is not None and code.target.has_masks
        for width in dict.fromkeys(widths if masked else (*widths, 1)):
            end = last - ((last - first) & (width - 1))
            state, first = steps(first, end, width, nonempty=False), end
        if masked:
            return code.when(
                first < last, lambda: body(Index(first), Lanes(axis, widths[-1], last - first), *state), state
            )
        return state

    def _reduce(self, value: Instruction, points: list[Point], lanes: Lanes) -> list[Value]:
        reduction: Reduction = value.attr
        combine, identity = OPERATIONS[COMBINERS[reduction.op]], identity_element(reduction.op, value.dtype)
        term = self._body.values[value.args[0]]

        def accumulate(points: list[Point], lanes: Lanes, totals: Sequence[Value]) -> list[Value]:
            evaluate = self._evaluator(points, lanes)
            if reduction.op == "Sum" and term.op in ("Mul", "Square"):
                return list(map(Value.times_plus, evaluate(term.args[0]), evaluate(term.args[-1]), totals))
            return list(map(combine, totals, evaluate(value.args[0])))

        # Along its own axis a reduction keeps one running total for each width of vector.
        extent = self._extents[reduction.axes[-1]]
        widths = [self._lanes * self._vectors, self._lanes]
        if isinstance(extent, int):
            kept = [width for width in dict.fromkeys([*widths, extent % self._lanes]) if 0 < width <= extent]
        else:
            kept = list(dict.fromkeys(widths if self.code.target.has_masks else [*widths, 1]))

        def walk(axes: Sequence[int], points: list[Point], totals: Sequence[Value]) -> Sequence[Value]:
            if not axes:
                return accumulate(points, lanes, totals)
            axis, size = axes[0], self._extents[axes[0]]
            if reduction.vectorized and len(axes) == 1:

                def along(index: Index, own: Lanes, *totals: Value) -> list[Value]:
                    position = kept.index(own.width)
                    (total,) = accumulate([points[0] | {axis: index}], own, [totals[position]])
                    total = own.mask.select(total, totals[position]) if own.mask else total
                    return [*totals[:position], total, *totals[position + 1 :]]

                return self.sweep(axis, 0, size, widths, along, totals)
            if axis in reduction.unrolled and isinstance(size, int):
                for shift in range(size):
                    totals = walk(axes[1:], [point | {axis: Index(None, shift)} for point in points], totals)
                return totals
            return self.code.loop(
                0,
                self.size(size),
                1,
                lambda i, *totals: walk(axes[1:], [p | {axis: Index(i)} for p in points], totals),
                totals,
                nonempty=True,
            )

        if not reduction.vectorized:
            return list(
                walk(reduction.axes, points, [self.code.constant(identity, value.dtype, lanes.width)] * len(points))
            )
        total, *others = walk(
            reduction.axes, points, [self.code.constant(identity, value.dtype, width) for width in kept]
        )
        total = total.resized(1 << (total.lanes - 1).bit_length(), identity)
        for other in others:
            total = combine(_halved(total, self._lanes, combine), other.resized(self._lanes, identity))
        return [_halved(total, 1, combine)]


def _stride(access: Access, axis: int | None) -> Any:
    return dict(access.strides).get(axis, 0) if axis is not None else 0


def _halved(total: Value, lanes: int, combine: Callable[[Value, Value], Value]) -> Value:
    while total.lanes > lanes:
        half = total.lanes // 2
        total = combine(total.resized(half), total.shuffle(range(half, 2 * half)))
    return total


def transpose(rows: list[Value]) -> list[Value]:
    """Transposes a square of vectors, of which the last may be missing, by repeated perfect shuffles."""
    size = rows[0].lanes
    half = size // 2
    rows = rows + [rows[0]] * (size - len(rows))
    for _ in range(half.bit_length()):
        rows = [
            a.shuffle((lane // 2 + start + lane % 2 * size for lane in range(size)), b)
            for a, b in zip(rows[:half], rows[half:], strict=True)
            for start in (0, half)
        ]
    return rows
