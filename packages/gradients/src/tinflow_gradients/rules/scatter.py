"""Gradients of scatters, partitions, selections by rank and diagonals."""

from __future__ import annotations

from typing import Any

from tinflow_gradients.calculus import dense, zeros
from tinflow_gradients.registry import derivative, gradient, unchanged
from tinflow_gradients.rules.elementwise import only
from tinflow_gradients.rules.indexing import shape_as, ungather
from tinflow_gradients.shapes import Like, cast, count, reshape, shape_of, size_of, unbroadcast
from tinflow_runtime.core import Tensor, raw

derivative("ScatterNd", None, lambda g, indices: raw.GatherNd(g, indices))
derivative("TensorScatterAdd ScatterNdNonAliasingAdd", unchanged, None, lambda g, indices: raw.GatherNd(g, indices))
derivative("TensorScatterSub", unchanged, None, lambda g, indices: -raw.GatherNd(g, indices))
derivative(
    "TensorScatterUpdate",
    lambda g, indices, updates_like: raw.TensorScatterUpdate(g, indices, zeros(updates_like, g.dtype)),
    None,
    lambda g, indices: raw.GatherNd(g, indices),
)
derivative("ResourceGatherNd", lambda g, x_like, indices: raw.ScatterNd(indices, g, shape_as(x_like, indices.dtype)))


@gradient("TensorScatterMin TensorScatterMax")
def _scatter_extremum(g: Tensor, tensor: Tensor, indices: Tensor, updates: Tensor, out: Tensor) -> list[Any]:
    kept, won = cast(raw.Equal(tensor, out), g.dtype), cast(raw.Equal(updates, raw.GatherNd(out, indices)), g.dtype)
    share = g / raw.TensorScatterAdd(kept, indices, won)
    return [kept * share, None, won * raw.GatherNd(share, indices)]


derivative(
    "TensorStridedSliceUpdate",
    lambda g, begin, end, strides, value_like, attrs: raw.TensorStridedSliceUpdate(
        g, begin, end, strides, zeros(value_like, g.dtype), **attrs
    ),
    *[None] * 3,
    lambda g, begin, end, strides, value_like, attrs: unbroadcast(
        raw.StridedSlice(g, begin, end, strides, **attrs), value_like
    ),
)


def _unpartition(g: list[Tensor], x_like: Like, partitions: Tensor) -> Tensor:
    numbers = raw.Reshape(raw.Range(0, count(partitions), 1), shape_of(partitions))
    return reshape(raw.DynamicStitch(raw.DynamicPartition(numbers, partitions, num_partitions=len(g)), g), x_like)


derivative("DynamicPartition", _unpartition)


@gradient("DynamicStitch ParallelDynamicStitch")
def _stitch(g: Tensor, indices: tuple[Tensor, ...]) -> list[Any]:
    return [*[None] * len(indices), *[raw.GatherV2(g, part, 0) for part in indices]]


derivative("TopK TopKV2", lambda g, x_like, out: dense(ungather(g[0], x_like, out[1], -1, -1)), zeros=False)


def _nth_element(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    winners = cast(raw.Equal(x, out[..., None]), g.dtype)
    return winners * (g / raw.Sum(winners, -1))[..., None]


derivative("NthElement", _nth_element)


def _unshuffle(g: Tensor, key: Tensor, counter: Tensor, alg: Tensor) -> Tensor:
    order = raw.StatelessShuffle(raw.Range(0, size_of(g, 0), 1), key, counter, alg)
    return raw.GatherV2(g, raw.InvertPermutation(order), 0)


derivative("StatelessShuffle", _unshuffle)


def _total(places: Tensor, g: Tensor) -> Tensor:
    """The gradient of a scalar that was put in these places."""
    return unbroadcast(only(places, g), ())


def _is_on(indices: Tensor, depth: Tensor, axis: int, on: bool) -> Tensor:
    return raw.OneHot(indices, depth, on, not on, axis=axis)


derivative(
    "OneHot",
    None,
    None,
    lambda g, indices, depth, axis: _total(_is_on(indices, depth, axis, True), g),
    lambda g, indices, depth, axis: _total(_is_on(indices, depth, axis, False), g),
)

derivative(
    "MatrixDiagPartV3",
    lambda g, x_like, k, align: raw.MatrixSetDiagV3(zeros(x_like, g.dtype), g, k, align=align),
    None,
    lambda g, x_like, k, align: _total(
        raw.MatrixDiagPartV3(raw.Fill(shape_of(x_like), False), k, True, align=align), g
    ),
)
derivative(
    "MatrixSetDiagV3",
    lambda g, diagonal_like, k, align: raw.MatrixSetDiagV3(g, zeros(diagonal_like, g.dtype), k, align=align),
    lambda g, k, align: raw.MatrixDiagPartV3(g, k, 0, align=align),
)
derivative(
    "MatrixDiagV3",
    lambda g, k, align: raw.MatrixDiagPartV3(g, k, 0, align=align),
    *[None] * 3,
    lambda g, x_like, k, align: unbroadcast(raw.MatrixSetDiagV3(g, zeros(x_like, g.dtype), k, align=align), ()),
)
derivative("Diag", lambda g: raw.DiagPart(g))
derivative("DiagPart", lambda g: raw.Diag(g))
derivative("MatrixBandPart", lambda g, num_lower, num_upper: raw.MatrixBandPart(g, num_lower, num_upper))
