"""How each primitive becomes nodes.

A lowering receives the context, the dims of the op's output, the op's inputs (by value where it declares so) and
the attrs that it names. It returns the output's node, or None to leave this call to the op's NumPy kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tinflow_runtime.compiler import contraction, layout, winograd
from tinflow_runtime.compiler.ir import Builder, Node
from tinflow_runtime.compiler.layout import Layout, contiguous, row_major, strided
from tinflow_runtime.core import UNKNOWN, Dims, DType, Tensor, dims, dtypes, slices
from tinflow_runtime.ops.casts import count_truncated_bits
from tinflow_runtime.ops.reductions import identity_element

if TYPE_CHECKING:
    from tinflow_runtime.compiler.specialize import Specializer

LOWERINGS: dict[str, Callable[..., Node | None]] = {}
#: Those that also work where some by-value input is only known at run time. They read it from `context.args`.
DYNAMIC_LOWERINGS = frozenset({"StridedSlice", "Slice"})

#: The elementwise ops that an emitter must provide, besides `Cast`, `Bitcast`, `Check` and the `COMBINERS`.
ARITHMETIC = frozenset(
    "Neg Abs Sign Square Sqrt Exp Expm1 Log Log1p Sin Cos Tanh Erf Erfc Floor Ceil Rint Invert IsNan IsInf IsFinite "  # noqa: SIM905
    "AddV2 Sub Mul RealDiv FloorDiv FloorMod TruncateMod Pow Maximum Minimum BitwiseAnd BitwiseOr BitwiseXor LeftShift "
    "RightShift Less LessEqual Greater GreaterEqual Equal NotEqual LogicalNot LogicalAnd LogicalOr SelectV2".split()
)

#: Those of them that must not divide an integer by zero.
DIVISIONS = frozenset({"FloorDiv", "FloorMod", "TruncateMod"})

# A reduction of more elements than this is done in two stages, which shares it among threads and bounds its rounding.
_LONGEST_RUN, _LONGEST_COLUMN = 1 << 14, 256


def lowers(*names: str) -> Callable[[Callable[..., Node | None]], Callable[..., Node | None]]:
    """Registers a lowering."""

    def register(function: Callable[..., Node | None]) -> Callable[..., Node | None]:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def _elementwise(op: str, context: Specializer, shape: Dims, *inputs: Tensor) -> Node | None:
    build = context.build
    operands = [context.stretched(x, shape) for x in inputs]
    if op == "Pow":
        return _power(build, *operands)
    if op in DIVISIONS and inputs[0].dtype.is_integer:
        operands[1] = build.check(operands[1], build.map("NotEqual", operands[1], 0), 1, "Integer division by zero")
    return build.map(op, *operands)


def _power(build: Builder, base: Node, exponent: Node) -> Node | None:
    known = exponent.scalar
    if known in (1, 2, 3, 4):
        square = build.map("Square", base)
        return [base, square, build.map("Mul", square, base), build.map("Square", square)][int(known) - 1]
    if not base.dtype.is_floating:
        return None
    return build.map("RealDiv", 1, base) if known == -1 else build.map("Pow", base, exponent)


LOWERINGS.update({op: partial(_elementwise, op) for op in ARITHMETIC})


@lowers("Cast")
def _cast(context: Specializer, shape: Dims, x: Tensor, *, DstT: DType, Truncate: bool) -> Node:
    build, source = context.build, context.node(x)
    if Truncate and (bit_count := count_truncated_bits(x.dtype, DstT)):
        # Of the native dtypes, only float64 has a narrower float.
        bits = build.map("BitwiseAnd", build.map("Bitcast", source, dtype=dtypes.int64), -(1 << bit_count))
        source = build.map("SelectV2", build.map("IsNan", source), source, build.map("Bitcast", bits, dtype=x.dtype))
    return build.cast(source, DstT)


@lowers("Bitcast")
def _bitcast(context: Specializer, shape: Dims, x: Tensor, *, type: DType) -> Node | None:
    return context.build.map("Bitcast", context.node(x), dtype=type) if type.size == x.dtype.size else None


@lowers("Range")
def _range(context: Specializer, shape: Dims, start: Any, limit: Any, delta: Any) -> Node | None:
    build, dtype = context.build, context.args[0].dtype
    if not dtype.is_integer:
        return None
    positions = build.cast(build.node("iota", dtypes.int64, shape[0]), dtype)
    return build.map("AddV2", build.map("Mul", positions, delta), start)


@lowers("BroadcastTo")
def _broadcast_to(context: Specializer, shape: Dims, x: Tensor, _: Any) -> Node:
    return context.stretched(x, shape)


@lowers("Transpose")
def _transpose(context: Specializer, shape: Dims, x: Tensor, perm: list[int]) -> Node:
    return context.build.view(context.node(x), layout.permuted(x.dims, perm))


@lowers("_Windows")
def _windows(context: Specializer, shape: Dims, x: Tensor, *, strides: Dims, dilations: Dims) -> Node:
    batch, *image, channel = row_major(x.dims)
    steps = [pitch * step for pitch, step in zip(image * 2, strides + dilations, strict=True)]
    return context.build.view(context.node(x), strided(zip(shape, [batch, *steps, channel], strict=True)))


def _pick(context: Specializer, x: Tensor, picks: Sequence[range], starts: dict[int, Node]) -> Node:
    """The given positions along each axis. `starts` shifts some axes by amounts computed at run time."""
    build, pitches = context.build, row_major(x.dims)
    modes = [(len(pick), pick.step * pitch) for pick, pitch in zip(picks, pitches, strict=True)]
    place = strided(modes, sum(pick.start * pitch for pick, pitch in zip(picks, pitches, strict=True)))
    if not starts:
        return build.view(context.node(x), place)
    shift = build.literal(0, dtypes.int64, 1)
    for axis, start in starts.items():
        shift = build.map("AddV2", shift, build.map("Mul", start, pitches[axis]))
    return gather(build, context.node(x), place, build.repeat(shift, place.size))


def gather(build: Builder, source: Node, place: Layout, shifts: Node) -> Node:
    """`source` read through `place`, with each element's position moved by its entry in `shifts`."""
    return build.node("gather", source.dtype, shifts.size, [build.dense(source), shifts], place)


@lowers("ReverseV2")
def _reverse(context: Specializer, shape: Dims, x: Tensor, axes: list[int]) -> Node:
    flipped = dims.axis_indices(axes, x.rank)
    return _pick(context, x, [range(size)[:: -1 if axis in flipped else 1] for axis, size in enumerate(shape)], {})


@lowers("StridedSlice")
def _strided_slice(
    context: Specializer, shape: Dims, x: Tensor, begin: Any, end: Any, strides: Any, **masks: int
) -> Node | None:
    build = context.build
    begin = [context.element(context.args[1], i) if start is UNKNOWN else start for i, start in enumerate(begin)]
    items = [item for item in slices.decode(x.rank, begin, end, strides, **masks) if item is not None]
    picks, starts = [], {}
    for axis, (size, item) in enumerate(zip(x.dims, items, strict=True)):
        if isinstance(item, Node):
            wrapped = build.map("SelectV2", build.map("Less", item, 0), build.map("AddV2", item, size), item)
            index = build.map("SelectV2", build.map("Less", wrapped, 0), item, wrapped)
            starts[axis] = build.checked_index(index, size, f"slice index {{}} of dimension {axis} out of bounds")
            item = 0
        picks.append(range(size)[item if isinstance(item, slice) else slice(item, item + 1 or None)])
    return _pick(context, x, picks, starts)


@lowers("Slice")
def _slice(context: Specializer, shape: Dims, x: Tensor, begin: list[int], _: Any) -> Node | None:
    picks, starts = [], {}
    for axis, (extent, start, length) in enumerate(zip(x.dims, begin, shape, strict=True)):
        if start is UNKNOWN:
            message = f"{length} elements from {{}} on reach outside axis {axis}, of size {extent}"
            starts[axis] = context.build.checked_index(
                context.element(context.args[1], axis), max(extent - length + 1, 0), message
            )
            start = 0
        picks.append(range(start, start + length))
    return _pick(context, x, picks, starts) if all(p.stop <= n for p, n in zip(picks, x.dims, strict=True)) else None


@lowers("GatherV2")
def _gather(context: Specializer, shape: Dims, x: Tensor, indices: Tensor, axis: int, *, batch_dims: int) -> Node:
    build, axis = context.build, axis % x.rank
    batch_dims += indices.rank if batch_dims < 0 else 0
    batch, outer, inner = map(math.prod, (x.dims[:batch_dims], x.dims[batch_dims:axis], x.dims[axis + 1 :]))
    bound, count = x.dims[axis], math.prod(indices.dims[batch_dims:])
    rows = build.checked_index(context.node(indices), bound, f"index {{}} is not in [0, {bound})")
    shifts = build.view(build.map("Mul", rows, inner), strided([(batch, count), (outer, 0), (count, 1), (inner, 0)]))
    return gather(build, context.node(x), strided([(batch * outer, bound * inner), (count, 0), (inner, 1)]), shifts)


@lowers("GatherNd")
def _gather_nd(
    context: Specializer, shape: Dims, x: Tensor, indices: Tensor, *, bad_indices_policy: str
) -> Node | None:
    if bad_indices_policy == "IGNORE":
        return None
    build, depth = context.build, indices.dims[-1]
    count, inner = math.prod(indices.dims[:-1]), math.prod(x.dims[depth:])
    shifts = build.literal(0, dtypes.int64, count)
    for axis, (bound, pitch) in enumerate(zip(x.dims[:depth], row_major(x.dims), strict=False)):
        column = build.view(context.node(indices), strided([(count, depth)], axis))
        checked = build.checked_index(column, bound, f"index {{}} is not in [0, {bound})")
        shifts = build.map("AddV2", shifts, build.map("Mul", checked, pitch))
    return gather(
        build, context.node(x), strided([(count, 0), (inner, 1)]), build.view(shifts, strided([(count, 1), (inner, 0)]))
    )


@lowers("UnsortedSegmentSum")
def _segment_sum(context: Specializer, shape: Dims, data: Tensor, ids: Tensor, count: int) -> Node:
    build, inner = context.build, math.prod(shape[1:])
    # Rows with a negative id are to be dropped, so they go to a spare row in front.
    rows = build.map("Maximum", build.cast(context.node(ids), dtypes.int64), -1)
    rows = build.check(rows, build.map("Less", rows, count), -1, f"segment id {{}} is not in [0, {count})")
    shifts = build.view(build.map("Mul", rows, inner), strided([(rows.size, 1), (inner, 0)]))
    inputs = [build.literal(0, data.dtype, (count + 1) * inner), context.node(data), shifts]
    sums = build.node(
        "update", data.dtype, inputs[0].size, inputs, (strided([(rows.size, 0), (inner, 1)], inner), True)
    )
    return build.view(sums, contiguous(count * inner, inner))


@lowers("ConcatV2")
def _concat(context: Specializer, shape: Dims, values: tuple[Tensor, ...], axis: Any) -> Node:
    axis = (axis[0] if isinstance(axis, list) else axis) % len(shape)
    pitches, pieces, start = row_major(shape), [], 0
    for x in values:
        pieces.append((context.node(x), strided(zip(x.dims, pitches, strict=True), start * pitches[axis])))
        start += x.dims[axis]
    return context.build.assemble(values[0].dtype, math.prod(shape), pieces)


@lowers("PadV2")
def _pad(context: Specializer, shape: Dims, x: Tensor, paddings: list[list[int]], value: Tensor) -> Node:
    return context.build.pad(context.node(x), x.dims, paddings, context.node(value))


def _reduction(op: str, context: Specializer, shape: Dims, x: Tensor, axes: Any) -> Node:
    build, size = context.build, math.prod(shape)
    reduced = sorted(dims.axis_indices(axes, x.rank))
    if not math.prod(x.dims):
        return build.literal(identity_element(op, x.dtype), x.dtype, size)
    runs = layout.permuted(x.dims, [axis for axis in range(x.rank) if axis not in reduced] + reduced)
    is_column = bool(runs.modes) and runs.modes[-1][1] != 1
    outermost = next((x.dims[axis] for axis in reduced if x.dims[axis] > 1), 1)
    return _reduce_runs(build, op, build.view(context.node(x), runs), size, outermost, is_column)


def _reduce_runs(build: Builder, op: str, source: Node, size: int, outermost: int, is_column: bool) -> Node:
    """Reduces each of `size` runs. The runs can be divided into `outermost` equal parts without upsetting strides."""
    run, longest = source.size // size, _LONGEST_COLUMN if is_column else _LONGEST_RUN
    if run <= 2 * longest:
        return source if run == 1 else build.node("reduce", source.dtype, size, [source], op)
    unit = run // outermost
    most = max(1, longest // unit)
    group = next((n for n in range(most, most // 4, -1) if outermost % n == 0), most)
    parts, left = divmod(outermost, group)
    part = group * unit

    order = [(parts, part), (size, run)] if is_column else [(size, run), (parts, part)]
    partial_sums = build.node(
        "reduce", source.dtype, parts * size, [build.view(source, strided([*order, (part, 1)]))], op
    )
    if is_column:
        partial_sums = build.view(partial_sums, layout.permuted((parts, size), (1, 0)))
    total = _reduce_runs(build, op, partial_sums, size, parts, is_column)
    if not left:
        return total
    rest = build.view(source, strided([(size, run), (left * unit, 1)], parts * part))
    return build.map(COMBINERS[op], total, _reduce_runs(build, op, rest, size, left, is_column))


#: The elementwise op behind each reduction. Unlike `Maximum` and `Minimum`, those for the extrema choose between 0.0
#: and -0.0 regardless of the order of their operands.
COMBINERS = {
    "Sum": "AddV2", "Prod": "Mul", "Max": "CommutativeMaximum", "Min": "CommutativeMinimum", "All": "LogicalAnd",
    "Any": "LogicalOr",
}  # fmt: skip
LOWERINGS.update({op: partial(_reduction, op) for op in COMBINERS})


def _product(context: Specializer, shape: Dims, a: Tensor, b: Tensor, flip_a: bool, flip_b: bool) -> Node:
    build = context.build

    def operand(x: Tensor, flip: bool) -> Node:
        full = (*shape[:-2], *x.dims[-2:])
        node = context.stretched(x, full)
        return build.view(node, layout.permuted(full, [*range(len(full) - 2), -1, -2])) if flip else node

    depth = a.dims[-2 if flip_a else -1]
    if not depth:
        return build.literal(0, a.dtype, math.prod(shape))
    sizes = contraction.Sizes(math.prod(shape[:-2]), shape[-2], shape[-1], depth)
    product = build, context.target, operand(a, flip_a), operand(b, flip_b), sizes
    result = winograd.multiply(*product) or contraction.multiply(*product)
    # A single term is not added to an accumulator, which would turn -0.0 into 0.0.
    return build.map("AddV2", result, 0) if depth == 1 else result


@lowers("MatMul")
def _matmul(context: Specializer, shape: Dims, a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Node:
    return _product(context, shape, a, b, transpose_a, transpose_b)


@lowers("BatchMatMulV2")
def _batch_matmul(context: Specializer, shape: Dims, a: Tensor, b: Tensor, *, adj_x: bool, adj_y: bool) -> Node:
    return _product(context, shape, a, b, adj_x, adj_y)
