"""Slicing, gathering and scattering in ONNX."""

from __future__ import annotations

import math
from typing import Any

from tinflow_runtime.core import Spec, Tensor, convert, dtypes, raw, slices
from tinflow_runtime.execution.onnx.tracer import OnnxTracer, Value, items_of, known, lowering, sizes_of
from tinflow_runtime.ops.precision import downcast, upcast

# ONNX clamps a slice's bounds, so these mean "to the end".
_FAR = (1 << 63) - 1


def _slice(g: OnnxTracer, x: Any, picks: dict[int, slice]) -> Any:
    if not picks:
        return x
    starts = [(0 if s.step > 0 else -1) if s.start is None else s.start for s in picks.values()]
    stops = [(_FAR if s.step > 0 else -_FAR) if s.stop is None else s.stop for s in picks.values()]
    return g.node("Slice", x, g.int64(starts), g.int64(stops), list(picks), [s.step for s in picks.values()])


def _clamp_reversed(item: slice, size: Any) -> slice:
    """Returns bounds for a negative step that mean in onnxruntime what those of `item` mean in Python."""
    if item.start is None and item.stop is None:
        return item
    start, stop, size = (
        raw.Cast(bound, DstT=dtypes.int64) if isinstance(bound, Tensor) else convert(bound, dtypes.int64)
        for bound in (-1 if item.start is None else item.start, -_FAR if item.stop is None else item.stop, size)
    )
    # A start before the first element would be clamped to it, and the maximum of int32 as a stop means "to the end".
    return slice(start, raw.SelectV2(start < -size, size, raw.Minimum(stop, size)), item.step)


def _reject_negative(indices: Tensor) -> Tensor:
    """Returns int64 indices in which a negative one, which ONNX would count from the end, is out of range."""
    indices = raw.Cast(indices, DstT=dtypes.int64)
    return raw.SelectV2(indices < 0, _FAR, indices)


@lowering("StridedSlice")
def _strided_slice(g: OnnxTracer, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, **masks: int) -> Any:
    index = slices.decode(x.rank, items_of(begin), items_of(end), known(strides), **masks)
    by_axis = dict(enumerate(item for item in index if item is not None))
    ranges = {axis: item for axis, item in by_axis.items() if isinstance(item, slice)}
    ranges |= {axis: _clamp_reversed(item, sizes_of(x)[axis]) for axis, item in ranges.items() if item.step < 0}
    result = _slice(g, x, {a: s for a, s in ranges.items() if s.start is not None or s.stop is not None or s.step != 1})
    for axis in sorted(by_axis.keys() - ranges.keys(), reverse=True):
        result = g.node("Gather", result, by_axis[axis], axis=axis)
    kept = [item for item in index if item is None or isinstance(item, slice)]
    added = [axis for axis, item in enumerate(kept) if item is None]
    return g.node("Unsqueeze", result, added) if added else result


@lowering("Slice")
def _plain_slice(g: OnnxTracer, x: Tensor, begin: Tensor, size: Tensor) -> Any:
    begin, size = (raw.Cast(vector, DstT=dtypes.int64) for vector in (begin, size))
    return x if x.ndim == 0 else g.node("Slice", x, begin, raw.SelectV2(size < 0, _FAR, begin + size))


lowering("ReverseV2")(lambda g, x, axes: _slice(g, x, dict.fromkeys(known(axes), slice(None, None, -1))))
lowering("Where")(lambda g, x: g.node("Transpose", g.node("NonZero", raw.Cast(x, DstT=dtypes.bool)), perm=[1, 0]))
lowering("GatherNd")(lambda g, x, indices: g.node("GatherND", x, _reject_negative(indices)))


@lowering("GatherV2")
def _gather(g: OnnxTracer, x: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int) -> Any:
    if not batch_dims:
        return g.node("Gather", x, _reject_negative(indices), axis=known(axis))
    batch, along = batch_dims + (indices.rank if batch_dims < 0 else 0), known(axis) % x.rank
    # GatherND indexes the axes right after the batch, so the axis goes there and the picks come back afterwards.
    moved = raw.Transpose(x, [*range(batch), along, *range(batch, along), *range(along + 1, x.rank)])
    picked = g.node("GatherND", moved, _reject_negative(indices[..., None]), batch_dims=batch)
    picks, between = indices.rank, indices.rank + along - batch
    order = [*range(batch), *range(picks, between), *range(batch, picks), *range(between, x.rank - 1 + picks - batch)]
    return g.node("Transpose", picked, perm=order)


def _scatter(name: str, reduction: str) -> None:
    @lowering(name)
    def _lower_scatter(g: OnnxTracer, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        target = upcast(x)
        scattered = g.node("ScatterND", target, _reject_negative(indices), upcast(updates), reduction=reduction)
        result: Tensor = Value(scattered, Spec(target.dtype, x.known_dims))
        if x.dtype.is_floating and reduction in ("min", "max"):
            x_nans, update_nans = (raw.Cast(raw.IsNan(y), DstT=dtypes.int32) for y in (x, updates))
            result = raw.SelectV2(raw.TensorScatterMax(x_nans, indices, update_nans) > 0, math.nan, result)
        return downcast(result, x.dtype)


for _name, _reduction in {"Update": "none", "Add": "add", "Min": "min", "Max": "max"}.items():
    _scatter(f"TensorScatter{_name}", _reduction)

lowering("TensorScatterSub")(
    lambda g, x, indices, updates: raw.TensorScatterAdd(x, indices, 0 - updates if x.dtype.is_integer else -updates)
)


@lowering("ScatterNd")
def _scatter_nd(g: OnnxTracer, indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    return raw.TensorScatterAdd(raw.Fill(shape, raw.Cast(0, DstT=updates.dtype)), indices, updates)


@lowering("UnsortedSegmentSum")
def _segment_sum(g: OnnxTracer, data: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    # Negative ids are dropped, by way of an extra first row.
    rows = raw.Cast(count, DstT=dtypes.int32)
    indices = (raw.Maximum(ids, -1) + 1)[..., None]
    shape = raw.Cast([rows + 1, *sizes_of(data)[ids.rank :]], DstT=ids.dtype)
    return raw.ScatterNd(indices, data, shape)[1:]
