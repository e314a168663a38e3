"""Convolutions with 3x3 windows at stride 1 by Winograd's F(2x2, 3x3), with 16 multiplications for every 36.

Each 4x4 tile of the image and each filter is transformed, the two are multiplied at each of the 16 points, and the
result is transformed into 2x2 outputs. The transforms only add, subtract and halve, so no pixel outside an output's
window affects it, which is not true of larger tiles. Within the window, though, every pixel's rounding error is scaled
by the largest of the nine weights rather than by its own. Two tests keep that error bounded:

- Whenever the filter changes, the plan tests that its weights are balanced. If not, it runs the direct product instead.
- A single output is computed again by the direct sum if it is much smaller than the products that it is made of, as
  where a huge pixel meets a small weight, or if it is not finite, since the transforms subtract infinity from itself.

A filter's gradient never uses the method: its weights are the upstream gradient, which is often zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from tinflow_runtime.compiler import contraction
from tinflow_runtime.compiler.contraction import Condition, Sizes
from tinflow_runtime.compiler.ir import Builder, Node
from tinflow_runtime.compiler.layout import Layout, Modes, ceil_div, contiguous, row_major, strided
from tinflow_runtime.compiler.target import Target
from tinflow_runtime.core import dtypes

_Matrix = Sequence[Sequence[float]]
_FROM_IMAGE = (1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)
_FROM_FILTER = (1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1)
_TO_OUTPUT = (1, 1, 1, 0), (0, 1, -1, -1)
_POINTS, _TAPS = 16, 9

#: Summed over a tap's input channels, or over its output channels, the peaks may exceed the weights' magnitudes by
#: this factor. It is also the factor by which the bound on the rounding error may exceed that of the direct sum.
MAX_TAP_RATIO = 32
#: A peak may exceed a single weight by this factor, beyond which the weight vanishes in the filter's transform.
MAX_WEIGHT_RATIO = 2**24
#: The magnitudes of the products that make up an output may sum to this many times the output's magnitude.
MAX_CANCELLATION = 2**16

# With fewer channels the transforms cost what the products save. An image of odd size also has to be copied.
_FEWEST_CHANNELS, _SMALLEST_FILTER, _SMALLEST_ODD_FILTER = 16, 1024, 4096
# The tiles that an image needs, and those that pay for transforming a filter on every call.
_FEWEST_TILES, _TILES_PER_FILTER = 9, 48
# A block of tiles goes through all three stages while it is in the cache.
_BLOCK_TILES = 24


class _Image(NamedTuple):
    """The padded pixels under some windows, and the numbers of images, of windows down and across, and of channels."""

    pixels: Node
    batch: int
    height: int
    width: int
    channels: int

    @property
    def tiles(self) -> tuple[int, int, int]:
        return self.batch, ceil_div(self.height, 2), ceil_div(self.width, 2)


def _image(build: Builder, source: Node, offset: int, positions: Modes, window: Modes) -> _Image | None:
    """The image of which these modes are the 3x3 windows at stride 1, if they are."""
    if len(window) != 2 or len(positions) not in (2, 3):
        return None
    *images, (height, pitch), (width, channels) = positions
    if window != ((3, pitch), (3 * channels, 1)):
        return None
    pixels = build.view(source, strided([*images, (height + 2, pitch), ((width + 2) * channels, 1)], offset))
    return _Image(pixels, images[0][0] if images else 1, height, width, channels)


def _transform(build: Builder, matrix: _Matrix, square: list[Node]) -> list[Node]:
    """`matrix @ square @ matrix.T`, for a square of nodes that is listed row by row."""

    def combine(weights: Sequence[float], nodes: Sequence[Node]) -> Node:
        (first, node), *others = sorted(((w, x) for w, x in zip(weights, nodes, strict=True) if w), key=lambda t: -t[0])
        total = build.map("Mul", node, first)
        for weight, node in others:
            total = build.map("AddV2" if weight > 0 else "Sub", total, build.map("Mul", node, abs(weight)))
        return total

    side = len(matrix[0])
    half = [[combine(weights, square[column::side]) for column in range(side)] for weights in matrix]
    return [combine(weights, row) for row in half for weights in matrix]


def _tile_places(image: _Image, side: int, channels: int) -> list[Layout]:
    """Each place within a tile, through all tiles of an array. They lie 2 apart, and so overlap if `side` is 4."""
    batch, down, across = image.tiles
    whole, pitch, _, _ = row_major((batch, 2 * down + side - 2, 2 * across + side - 2, channels))
    modes = (batch, whole), (down, 2 * pitch), (across, 2 * channels), (channels, 1)
    return [strided(modes, i * pitch + j * channels) for i in range(side) for j in range(side)]


def _points(blocks: int, size: int) -> list[Layout]:
    """Each point's part of an array of `[blocks, points, size]`."""
    return [strided([(blocks, _POINTS * size), (size, 1)], point * size) for point in range(_POINTS)]


def _block(tiles: Sequence[int], wanted: int) -> int:
    """About so many tiles, and rather more than fewer, that make part of a row, whole rows or whole images."""
    sizes = [
        n * inner
        for extent, inner in zip(tiles, row_major(tiles), strict=True)
        for n in range(1, extent + 1)
        if extent % n == 0
    ]
    return min(sizes, key=lambda size: max(size / wanted, (wanted / size) ** 4))


def _transform_image(build: Builder, image: _Image, block: int) -> Node:
    """Returns the transformed tiles, as `[blocks, points, block, channels]`."""
    shape, zero = (image.batch, image.height + 2, image.width + 2, image.channels), build.literal(0, dtypes.float32, 1)
    even = build.pad(image.pixels, shape, [(0, 0), (0, image.height % 2), (0, image.width % 2), (0, 0)], zero)
    square = [build.view(even, layout) for layout in _tile_places(image, 4, image.channels)]
    points = _points(math.prod(image.tiles) // block, block * image.channels)
    return build.weave(_transform(build, _FROM_IMAGE, square), points)


def _transform_products(build: Builder, products: list[Node]) -> list[Node]:
    """Returns a tile's four outputs, with NaN in place of any that cancellation has left inaccurate."""

    def sum_magnitudes(*points: int) -> Node:
        return reduce(partial(build.map, "AddV2"), [build.map("Abs", products[point]) for point in points])

    # A corner of the 4x4 points weights each pixel by its own weight alone, so it cannot magnify an error.
    center = sum_magnitudes(5, 6, 9, 10)
    rows = [build.map("AddV2", center, sum_magnitudes(*points)) for points in ((1, 2), (13, 14))]
    magnitudes = [build.map("AddV2", row, sum_magnitudes(*points)) for row in rows for points in ((4, 8), (7, 11))]
    outputs = []
    for output, magnitude in zip(_transform(build, _TO_OUTPUT, products), magnitudes, strict=True):
        limit = build.map("Mul", build.map("Abs", output), MAX_CANCELLATION)
        outputs.append(build.map("SelectV2", build.map("GreaterEqual", limit, magnitude), output, math.nan))
    return outputs


def _convolve(build: Builder, target: Target, image: _Image, filters: Node, outputs: int, is_balanced: Node) -> Node:
    """Returns the convolution, which is undefined unless `is_balanced` is true."""
    (batch, down, across), size = image.tiles, image.channels * outputs
    # Large filters come from far away, and should serve more tiles once they are here.
    block = _block(image.tiles, _BLOCK_TILES * min(1 + size // 128**2, 4))
    blocks = batch * down * across // block
    tiles = _transform_image(build, image, block)
    taps = [build.view(filters, contiguous(size, tap * size)) for tap in range(_TAPS)]
    weights = build.view(
        build.weave(_transform(build, _FROM_FILTER, taps), _points(1, size)),
        strided([(blocks, 0), (_POINTS * size, 1)]),
    )
    sizes = Sizes(blocks * _POINTS, block, outputs, image.channels)
    products = contraction.multiply_if(build, target, tiles, weights, sizes, is_balanced, Condition.IF_TRUE)
    square = [build.view(products, point) for point in _points(blocks, block * outputs)]
    even = build.weave(_transform_products(build, square), _tile_places(image, 2, outputs))
    pitches = row_major((batch, 2 * down, 2 * across, outputs))
    return build.view(even, strided(zip((batch, image.height, image.width, outputs), pitches, strict=True)))


def _compute_is_balanced(build: Builder, filters: Node, channels: int, outputs: int) -> Node:
    """Returns a scalar that is true if no weight, and no row or column of a tap, is negligible in its window.

    A weight's *peak* is the largest magnitude among the nine that link the same input and output channels.
    """
    size = channels * outputs

    def reduce_runs(op: str, source: Node, result_size: int) -> Node:
        return build.node("reduce", source.dtype, result_size, [source], op)

    peaks = reduce_runs("Max", build.map("Abs", contraction.transposed(build, filters, 1, _TAPS, size)), size)
    peaks, magnitudes = build.view(peaks, strided([(_TAPS, 0), (size, 1)])), build.map("Abs", filters)
    is_significant = build.map("GreaterEqual", build.map("Mul", magnitudes, MAX_WEIGHT_RATIO), peaks)
    margins = build.map("Sub", build.map("Mul", magnitudes, MAX_TAP_RATIO), peaks)
    margins = build.map("SelectV2", is_significant, margins, -math.inf)
    by_input = reduce_runs("Sum", margins, _TAPS * channels)
    by_output = reduce_runs("Sum", contraction.transposed(build, margins, _TAPS, channels, outputs), _TAPS * outputs)
    passed = [reduce_runs("All", build.map("GreaterEqual", sums, 0), 1) for sums in (by_input, by_output)]
    return build.map("LogicalAnd", *passed)


def _is_profitable(image: _Image, outputs: int, is_filter_cached: bool) -> bool:
    return (
        min(image.channels, outputs) >= _FEWEST_CHANNELS
        and image.channels * outputs >= (_SMALLEST_ODD_FILTER if (image.height | image.width) % 2 else _SMALLEST_FILTER)
        and math.prod(image.tiles[1:]) >= _FEWEST_TILES
        and (is_filter_cached or math.prod(image.tiles) >= _TILES_PER_FILTER)
    )


def _sum_products(build: Builder, left: Node, right: Node, sizes: Sizes) -> Node:
    """Returns the product as a reduction, of which single elements can be computed."""
    _, rows, columns, depth = sizes
    a = build.view(left, strided([(rows, depth), (columns, 0), (depth, 1)]))
    b = build.view(right, strided([(rows, 0), (columns, 1), (depth, columns)]))
    return build.node("reduce", left.dtype, rows * columns, [build.map("Mul", a, b)], "Sum")


def multiply(build: Builder, target: Target, left: Node, right: Node, sizes: Sizes) -> Node | None:
    """The product, if its left operand is such windows and the transforms are worth it."""
    if sizes.batch > 1 or left.kind != "view" or left.dtype is not dtypes.float32 or right.kind == "literal":
        return None
    source, operand = contraction.locate(build, left, 1, sizes.rows, sizes.depth)
    image = _image(build, source, operand.offset, operand.rows, operand.columns)
    if image is None or not _is_profitable(image, sizes.columns, right.region is not build.region):
        return None
    filters, size = build.dense(right), sizes.rows * sizes.columns
    is_balanced = _compute_is_balanced(build, filters, image.channels, sizes.columns)
    direct = contraction.multiply_if(build, target, left, filters, sizes, is_balanced, Condition.IF_FALSE)
    transformed = _convolve(build, target, image, filters, sizes.columns, is_balanced)
    chosen = build.node("Fallback", left.dtype, size, [transformed, build.repeat(is_balanced, size), direct])
    inputs = chosen, build.map("IsFinite", chosen), _sum_products(build, left, filters, sizes)
    # The copy keeps the fallbacks out of any reduction that follows.
    return build.copy(build.node("Fallback", left.dtype, size, inputs))
