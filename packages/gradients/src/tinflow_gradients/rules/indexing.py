"""Gradients of the ops that pick or place elements by position."""

from __future__ import annotations

from typing import Any

from tinflow_gradients.registry import derivative
from tinflow_gradients.rules.elementwise import only
from tinflow_gradients.shapes import (
    Like,
    cast,
    count,
    integers,
    joined,
    rank_of,
    reshape,
    shape_of,
    size_of,
    sizes_of,
)
from tinflow_runtime.core import DType, IndexedSlices, Tensor, convert, dtypes, raw


def shape_as(like: Like, dtype: DType) -> Tensor:
    """The shape as a vector of the dtype that an op's indices have."""
    return cast(convert(shape_of(like), dtype), dtype)


derivative(
    "StridedSlice",
    lambda g, x_like, begin, end, strides, attrs: raw.StridedSliceGrad(
        shape_as(x_like, begin.dtype), begin, end, strides, g, **attrs
    ),
)
derivative(
    "StridedSliceGrad",
    *[None] * 4,
    lambda g, begin, end, strides, attrs: raw.StridedSlice(g, begin, end, strides, **attrs),
)


def _unslice(g: Tensor, x_like: Like, begin: Tensor, out_like: Like) -> Tensor:
    before, whole, part = integers(begin), shape_of(x_like), shape_of(out_like)
    if not any(isinstance(vector, Tensor) for vector in (before, whole, part)):
        pairs = [[start, size - start - length] for start, size, length in zip(before, whole, part, strict=True)]
        return raw.Pad(g, pairs) if pairs else g
    before, whole, part = (convert(vector, dtypes.int32) for vector in (before, whole, part))
    return reshape(raw.Pad(g, raw.Pack([before, whole - before - part], axis=1)), x_like)


derivative("Slice", _unslice)


def _rows(g: Tensor, x_like: Like, indices: Tensor) -> IndexedSlices:
    """The gradient of a gather along the first axis."""
    if indices.dtype not in dtypes.INDICES:
        indices = cast(indices, dtypes.int32)
    if indices.ndim != 1:
        g, indices = raw.Reshape(g, joined([count(indices)], sizes_of(x_like, 1))), raw.Reshape(indices, [-1])
    return IndexedSlices(g, indices, shape_as(x_like, dtypes.int32))


def ungather(g: Tensor, x_like: Like, indices: Tensor, axis: Any, batch_dims: int = 0) -> Any:
    """Adds each element of `g` to the place from which a gather took it."""
    if isinstance(axis, Tensor) or axis < 0:
        axis = axis % rank_of(x_like)
    if isinstance(axis, int) and axis == 0:
        return _rows(g, x_like, indices)
    lead = batch_dims + rank_of(indices) if batch_dims < 0 else batch_dims
    batch, outer, size = count(x_like, 0, lead), count(x_like, lead, axis), size_of(x_like, axis)
    inner, picked = count(x_like, axis + 1), count(indices, lead)
    rows = raw.Transpose(raw.Reshape(g, [batch, outer, picked, inner]), [0, 2, 1, 3])
    ids = raw.Reshape(cast(indices, dtypes.int32), [batch, picked])
    if batch_dims:
        ids += raw.ExpandDims(raw.Range(0, batch, 1) * size, 1)
    sums = raw.Reshape(raw.UnsortedSegmentSum(rows, ids, batch * size), [batch, size, outer, inner])
    return reshape(raw.Transpose(sums, [0, 2, 1, 3]), x_like)


derivative("Gather", lambda g, x_like, indices: _rows(g, x_like, indices))
derivative(
    "GatherV2", lambda g, x_like, indices, axis, batch_dims: ungather(g, x_like, indices, integers(axis), batch_dims)
)
derivative(
    "ResourceGather", lambda g, x_like, indices, batch_dims: ungather(g, x_like, indices, batch_dims, batch_dims)
)
derivative("GatherNd", lambda g, x_like, indices: raw.ScatterNd(indices, g, shape_as(x_like, indices.dtype)))


def per_row(values: Tensor, like: Like) -> Tensor:
    """`values` with axes of size 1 appended, so that it broadcasts against a tensor whose leading axes it has."""
    extra = rank_of(like) - rank_of(values)
    if isinstance(extra, Tensor):
        return raw.Reshape(values, joined(shape_of(values), raw.Fill([extra], 1)))
    return values[(..., *[None] * extra)] if extra else values


def from_segments(g: Tensor, segment_ids: Tensor) -> Tensor:
    """For each id the row of its segment; zeros for a negative id, which stands for none."""
    rows = raw.GatherV2(g, raw.Maximum(segment_ids, 0), 0)
    return only(per_row(segment_ids >= 0, rows), rows)


derivative("UnsortedSegmentSum", from_segments)
