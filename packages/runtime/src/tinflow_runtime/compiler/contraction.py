"""Plans a matrix product: its register tile, which operand lies along the vectors, and what gets packed.

The micro-kernel broadcasts single elements of the left operand, so that may have any layout; the patches of a
convolution are read in place. It loads vectors of the right operand, whose columns must be adjacent. Packing is an
ordinary copy of a view, so it is fused with what computes the operand, and is kept if the operand is a weight. An
operand that is new on every call, and that meets at most a few hundred rows, is packed by the kernel itself.

Where the columns would leave lanes empty, each takes a *group* of lanes, for as many neighbours along the depth. The
kernel then broadcasts that many elements at once, and adds up the lanes of each group at the end.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from tinflow_runtime.compiler.ir import Builder, Node
from tinflow_runtime.compiler.layout import Modes, ceil_div, contiguous, permuted, strided
from tinflow_runtime.compiler.target import Target

# Rough costs per element, in multiply-adds of a whole vector.
_COPY_COST, _TRANSPOSE_COST, _GATHER_COST = 0.25, 0.6, 3
# The same for each vector whose groups of lanes are added up.
_FOLD_COST = 2
_THIN = 2
_LONGEST_DEPTH, _PARTIAL_ELEMENTS = 256, 1 << 19
# Each row of a tile needs an address register, of which x86 has few.
_MOST_ROWS, _MOST_WIDE_ROWS = 8, 6
_SMALL_BYTES = 24 << 10
# With more rows, a kernel would pack the same panels too many times over.
_MOST_ROWS_PER_PACKING = 512


class Sizes(NamedTuple):
    """`[batch, rows, depth]` times `[batch, depth, columns]`."""

    batch: int
    rows: int
    columns: int
    depth: int


class Operand(NamedTuple):
    """Where an operand's elements lie in its buffer: the modes of its batch, its rows and its columns."""

    offset: int
    batch: Modes
    rows: Modes
    columns: Modes


class Panels(NamedTuple):
    """Strips of the right operand, each `width` lanes across and `stride` elements after the last."""

    strips: int
    width: int
    stride: int
    offset: int
    batch: Modes
    depth_stride: int
    lane_stride: int = 1


class Condition(IntEnum):
    """When a conditional product runs. Its flag is usually true, so a product that runs `IF_FALSE` seldom does."""

    IF_FALSE = 0
    IF_TRUE = 1


class Contraction(NamedTuple):
    """A planned product. Its node's inputs are the left operand's buffer, that of each set of panels, and any flag."""

    sizes: Sizes
    tile_rows: int
    #: How many lanes each column takes.
    group: int
    left: Operand
    panels: tuple[Panels, ...]
    #: Whether the kernel packs the panels itself, a block at a time.
    packs: bool
    #: None if the product always runs, and so has no flag.
    condition: Condition | None


def multiply(build: Builder, target: Target, left: Node, right: Node, sizes: Sizes) -> Node:
    """The product of two nodes, as `[batch, rows, columns]`."""
    batch, rows, columns, depth = sizes
    if batch > 1 and not any(stride for _, stride in locate(build, right, batch, depth, columns)[1].batch):
        return multiply(
            build, target, left, build.view(right, contiguous(depth * columns)), Sizes(1, batch * rows, columns, depth)
        )

    left_place = locate(build, left, batch, rows, depth)[1]
    if batch == 1 and (parts := _depth_parts(left_place.columns, sizes)) > 1:
        left = build.view(left, permuted((rows, parts, depth // parts), (1, 0, 2)))
        partial = multiply(build, target, left, right, Sizes(parts, rows, columns, depth // parts))
        return add_up(build, partial, parts)

    flipped = transposed(build, right, batch, depth, columns), transposed(build, left, batch, rows, depth)
    flipped_sizes = Sizes(batch, columns, rows, depth)
    left_runs = _is_unit(left_place.columns[-1:])
    right_runs = _is_unit(locate(build, flipped[0], batch, columns, depth)[1].columns) and right.region is build.region
    group, cost = _grouping(build, target, left_place, right, sizes)
    is_thin = (columns <= _THIN and 2 * group * columns < target.lanes(left.dtype)) or (rows <= _THIN and right_runs)
    if depth == 1 or (left_runs and is_thin):
        return _dot_products(build, left, flipped[0], sizes)
    flip_cost = (
        _cost(build, target, flipped[1], flipped_sizes) + (min(rows, columns) > 1) * _TRANSPOSE_COST * rows * columns
    )
    if flip_cost < 0.8 * cost:
        return transposed(build, _tiled(build, target, *flipped, flipped_sizes), batch, columns, rows)
    return _tiled(build, target, left, right, sizes, group)


def multiply_if(
    build: Builder, target: Target, left: Node, right: Node, sizes: Sizes, flag: Node, condition: Condition
) -> Node:
    """Returns a product that is computed only if the scalar `flag` meets `condition`, and is otherwise undefined.

    Unlike a branch, this lets a bundle span the product.
    """
    return _tiled(build, target, left, right, sizes, flags=[build.dense(flag)], condition=condition)


def _grouping(build: Builder, target: Target, left: Operand, right: Node, sizes: Sizes) -> tuple[int, float]:
    """How many lanes to give each column, and what the product then costs."""
    run, stride = left.columns[-1] if left.columns else (1, 1)
    most = target.lanes(right.dtype) if stride == 1 and sizes.rows > _MOST_ROWS else 1
    costs = {n: _cost(build, target, right, sizes, n) for n in (1, 2, 4, 8, 16) if n <= most and run % n == 0}
    # A narrow win does not pay for the less regular packing.
    return min(costs.items(), key=lambda item: item[1] * (1.05 if item[0] > 1 else 1))


def _depth_parts(depth_modes: Modes, sizes: Sizes) -> int:
    """Into how many partial products to split a small product of great depth, such as a filter's gradient.

    Each part then reads its share of the operands once, and there are enough of them for every thread.
    """
    _, rows, columns, depth = sizes
    most = min(depth // max(_LONGEST_DEPTH, 4 * min(rows, columns)), _PARTIAL_ELEMENTS // (rows * columns))
    return next((n for n in range(most, 1, -1) if depth_modes[0][0] % n == 0), 1) if depth > 8 * _LONGEST_DEPTH else 1


def transposed(build: Builder, node: Node, batch: int, rows: int, columns: int) -> Node:
    """`[batch, rows, columns]` as `[batch, columns, rows]`."""
    return build.view(node, permuted((batch, rows, columns), (0, 2, 1)))


def add_up(build: Builder, node: Node, parts: int) -> Node:
    """The sum of a node's equal, consecutive parts."""
    size = node.size // parts
    return (
        build.node("reduce", node.dtype, size, [transposed(build, node, 1, parts, size)], "Sum") if parts > 1 else node
    )


def _is_unit(modes: Modes) -> bool:
    return not modes or (len(modes) == 1 and modes[0][1] == 1)


def locate(build: Builder, node: Node, *extents: int) -> tuple[Node, Operand]:
    """A buffer that holds the node's elements, and where they are in it."""
    if node.kind == "view" and (groups := node.attr.split(extents)) is not None:
        return build.dense(node.inputs[0]), Operand(node.attr.offset, *groups)
    groups = contiguous(node.size).split(extents)
    assert groups is not None
    return build.dense(node), Operand(0, *groups)


def _cost(build: Builder, target: Target, right: Node, sizes: Sizes, group: int = 1) -> float:
    _, rows, columns, depth = sizes
    vectors = ceil_div(columns * group, target.lanes(right.dtype))
    # One vector of columns leaves the loads of the left operand unshared.
    arithmetic = rows * depth // group * (vectors + 0.3 * (vectors == 1))
    if group > 1:
        arithmetic += rows * _FOLD_COST * (vectors + math.log2(group))
    if right.region is not build.region:
        return arithmetic
    place = locate(build, right, sizes.batch, depth, columns)[1]
    copying = _GATHER_COST if group > 1 else _COPY_COST if _is_unit(place.columns) else _TRANSPOSE_COST
    distinct = depth * columns / _repeats(place)
    # Packing the patches of an image would write every pixel many times over.
    expands = right.kind == "view" and depth * columns * sizes.batch > _repeats(place) * right.inputs[0].size
    return arithmetic + distinct * copying * (4 if expands else 1)


def _repeats(place: Operand) -> int:
    """How often the same matrices come round along the batch. They are packed only once."""
    return place.batch[0][0] if place.batch and not place.batch[0][1] else 1


def _dot_products(build: Builder, left: Node, right_columns: Node, sizes: Sizes) -> Node:
    """For products too thin to tile: an elementwise product and a sum, with the vectors along the depth."""
    batch, rows, columns, depth = sizes
    a = build.view(left, strided([(batch * rows, depth), (columns, 0), (depth, 1)]))
    right_columns = build.dense(right_columns) if rows > 4 * _THIN else right_columns
    b = build.view(right_columns, strided([(batch, depth * columns), (rows, 0), (columns * depth, 1)]))
    terms = build.map("Mul", a, b)
    return terms if depth == 1 else build.node("reduce", left.dtype, batch * rows * columns, [terms], "Sum")


def _tile(target: Target, rows: int, vectors: int) -> tuple[int, int]:
    """The rows and vectors of the tile that needs the fewest cycles, at two loads and two multiply-adds in each."""

    def cycles(tile: tuple[int, int]) -> tuple[float, int]:
        height, width = tile
        whole, rest = divmod(vectors, width)
        # Fewer than eight sums in flight wait for each other, and loads never overlap arithmetic perfectly.
        per_step = [max(height * n, height + n, 8) + 0.3 * (height + 2 * n) for n in (width, rest)]
        # Beyond a few rows the choice must not depend on them, or each batch size would pack the weights anew.
        tiles = ceil_div(rows, height) if rows <= 2 * _MOST_ROWS else 1 / height
        return tiles * (whole * per_step[0] + bool(rest) * per_step[1]), -width

    tiles = [
        (h, w)
        for h in range(1, _MOST_ROWS + 1)
        for w in range(1, min(vectors, 8) + 1)
        if h * w + min(h, w) + (1 if target.fused else 2) <= target.registers
        and (h >= w or h == rows)
        and (h <= _MOST_WIDE_ROWS or w <= 2)
    ]
    return min(tiles, key=cycles)


def _tiled(
    build: Builder,
    target: Target,
    left: Node,
    right: Node,
    sizes: Sizes,
    group: int = 1,
    flags: Sequence[Node] = (),
    condition: Condition | None = None,
) -> Node:
    batch, rows, columns, depth = sizes
    lanes = target.lanes(left.dtype)
    tile_rows, vectors = _tile(target, rows, ceil_div(columns * group, lanes))
    width = min(vectors * lanes // group, columns)

    source, place = locate(build, right, batch, depth, columns)
    is_plain = len(place.rows) == 1 and len(place.columns) <= 1 and group == 1
    depth_stride, lane_stride = (modes[0][1] if modes else 1 for modes in (place.rows, place.columns))
    repeats, changes = _repeats(place), right.region is build.region
    # Packing pays when it is kept, or when many tiles read panels whose rows are far apart.
    compact = depth_stride <= width or depth * depth_stride * left.dtype.size <= _SMALL_BYTES
    in_place = is_plain and lane_stride == 1 and (compact or (changes and repeats * rows <= 4 * tile_rows))
    # What a thread packs for itself stays in its cache, and does not have to be taken out of the others'.
    is_dense = lane_stride == 1 or (depth_stride == 1 and depth >= lanes)
    packs = is_plain and is_dense and changes and not in_place and repeats == 1 and rows <= _MOST_ROWS_PER_PACKING
    if condition is Condition.IF_FALSE and is_plain and is_dense:
        packs = not in_place  # A product that seldom runs is not worth a packed copy of its weights.

    buffers, panels = [], []
    for count, span, start in ((columns // width, width, 0), (1, columns % width, columns - columns % width)):
        if span and (in_place or packs):
            buffers.append(source)
            offset = place.offset + start * lane_stride
            panels.append(Panels(count, span, span * lane_stride, offset, place.batch, depth_stride, lane_stride))
        elif span:
            strip = (depth // group, group * columns), (span, 1), (group, columns)
            strips = strided([(batch // repeats, depth * columns), (count, span), *strip], start)
            buffers.append(build.dense(build.view(right, strips)))
            matrices = strided([(repeats, 0), (batch // repeats, count * depth * span)]).modes
            panels.append(Panels(count, span * group, depth * span, 0, matrices, span * group))

    source, place = _left_operand(build, left, sizes, lanes, columns // width)
    plan = Contraction(sizes, tile_rows, group, place, tuple(panels), packs, condition)
    return build.node("matmul", left.dtype, batch * rows * columns, [source, *buffers, *flags], plan)


def _left_operand(build: Builder, left: Node, sizes: Sizes, lanes: int, panels: int) -> tuple[Node, Operand]:
    """Reads in place, unless each step along the depth is a long stride that every panel would have to take."""
    batch, rows, _, depth = sizes
    source, place = locate(build, left, batch, rows, depth)
    stride_bytes = place.columns[-1][1] * left.dtype.size if place.columns else 0
    if stride_bytes >= 1024 and panels >= 4 and _is_unit(place.rows) and rows % lanes == 0:
        strips = strided([(batch * rows // lanes, lanes * depth), (depth, 1), (lanes, depth)])
        modes = ((rows // lanes, depth * lanes), (lanes, 1))
        return build.dense(build.view(left, strips)), Operand(0, ((batch, rows * depth),), modes, ((depth, lanes),))
    return source, place
