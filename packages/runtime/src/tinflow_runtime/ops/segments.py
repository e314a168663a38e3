"""Reductions over the rows that share an id, counts, and running totals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, composite, dims, dtypes, host, primitive, raw
from tinflow_runtime.core.dtypes import FLOATS, INDICES, INEXACT, NUMBERS, REALS
from tinflow_runtime.ops import _floats
from tinflow_runtime.ops.indexing import check_indices
from tinflow_runtime.ops.precision import downcast, upcast, upcast_array
from tinflow_runtime.ops.reductions import reduce_with_ordered_zeros, reduced_shape
from tinflow_runtime.ops.scatter import combine_rows

_INPUTS = "data: T, segment_ids: Tindices"


def _unsorted_shape(data: Tensor, ids: Tensor, count: int) -> Dims:
    dims.merge(data.dims[: ids.rank], ids.dims)
    return (*dims.sizes([count]), *data.dims[ids.rank :])


def _sorted_shape(data: Tensor, ids: Tensor, count: int = UNKNOWN) -> Dims:
    dims.merge(data.dims[:1], ids.dims_of_rank(1, "segment_ids"))
    return (*dims.sizes([count]), *data.dims[1:])


def count_segments(ids: Array) -> int:
    """How many segments sorted ids call for."""
    if ids.size and (ids.item(0) < 0 or np.count_nonzero(ids[1:] < ids[:-1])):
        raise InvalidArgumentError("segment ids must be sorted, and not negative")
    return int(ids.item(-1)) + 1 if ids.size else 0


host("_SegmentCount(segment_ids: Tindices) -> count: int64", rule=lambda ids: ())(count_segments)


def _filled(data: Array, ids: Array, count: int, value: Any) -> Array:
    result = np.empty((count, *data.shape[ids.ndim :]), data.dtype)
    result[...] = value
    return result


def reduce_runs(ufunc: np.ufunc, data: Array, ids: Array, count: int | None, empty: Any) -> Array:
    """Reduces each run of equal ids. Without a `count`, the last id ends the result.

    `empty` is the result where there is no run, and must be the ufunc's identity if that has one.
    """
    needed = count_segments(ids)
    if count is not None and count < needed:
        check_indices(ids[-1:], count)
    result = _filled(data, ids, needed if count is None else count, empty)
    if not data.size:
        return result
    if ufunc.identity is not None and data.size > len(data):
        combine_rows(ufunc, result, ids, data)
        return result
    is_start = np.empty(len(ids), bool)
    is_start[0] = True
    np.not_equal(ids[1:], ids[:-1], is_start[1:])
    (starts,) = is_start.nonzero()
    # `reduceat` suits only vectors, since it walks down each column on its own.
    if data.size == len(data):
        reduced = ufunc.reduceat(data, starts, 0, data.dtype)
        # `reduceat` starts from the first element, but a segment's sum starts from 0.0, so it is never -0.0.
        result[ids[starts]] = reduced + 0 if ufunc is np.add else reduced
    else:
        result[ids[starts]] = data[starts]
        combine_rows(ufunc, result, ids, data)
    return result


def _segment_ops(name: str, ufunc: np.ufunc, allowed: frozenset[DType]) -> None:
    def neutral(data: Array) -> Any:
        if ufunc.identity is not None:
            return ufunc.identity
        dtype = dtypes.as_dtype(data.dtype)
        return dtype.min if ufunc is np.maximum else dtype.max

    def apply_reduction(reduce_data: Callable[[Array], Array], data: Array) -> Array:
        if ufunc.identity is None:
            return reduce_with_ordered_zeros(reduce_data, data)
        return reduce_data(upcast_array(data))

    def reduce_unsorted(data: Array, ids: Array, count: int) -> Array:
        result = _filled(data, ids, count, neutral(data))
        if not data.size:
            return result  # As in TensorFlow, the ids of empty rows are not looked at.
        if ids.item(ids.argmin()) < 0:
            data, ids = data[ids >= 0], ids[ids >= 0]
        check_indices(ids, count)
        combine_rows(ufunc, result, ids.ravel(), data)
        return result

    def unsorted(data: Array, ids: Array, count: int) -> Array:
        return apply_reduction(lambda x: reduce_unsorted(x, ids, count), data)

    counted = f"({_INPUTS}, num_segments: Tnumsegments) -> output: T"
    primitive(f"UnsortedSegment{name}{counted}", kernel=unsorted, by_value=["num_segments"], T=allowed)(_unsorted_shape)

    @host(f"Segment{name}V2{counted}", rule=_sorted_shape, by_value=["num_segments"], T=allowed)
    def _counted(data: Array, ids: Array, count: int) -> Array:
        return apply_reduction(lambda x: reduce_runs(ufunc, x, ids, count, neutral(x)), data)

    if name != "Sum":

        @host(f"Segment{name}({_INPUTS}) -> output: T", rule=_sorted_shape, T=allowed)
        def _sorted(data: Array, ids: Array) -> Array:
            return apply_reduction(lambda x: reduce_runs(ufunc, x, ids, None, ufunc.identity or 0), data)


_segment_ops("Sum", np.add, NUMBERS)
_segment_ops("Prod", np.multiply, NUMBERS)
_segment_ops("Max", np.maximum, REALS)
_segment_ops("Min", np.minimum, REALS)


@composite(f"SegmentSum({_INPUTS}) -> output: T", rule=_sorted_shape, T=NUMBERS)
def _segment_sum(data: Tensor, ids: Tensor) -> Tensor:
    return raw.UnsortedSegmentSum(data, ids, raw._SegmentCount(ids))


@composite(f"SegmentMean({_INPUTS}) -> output: T", rule=_sorted_shape, T=NUMBERS)
def _segment_mean(data: Tensor, ids: Tensor) -> Tensor:
    return raw._SegmentMean(data, ids, raw._SegmentCount(ids))


@composite(f"_SegmentMean({_INPUTS}, num_segments: int64) -> output: T", rule=_sorted_shape, by_value=["num_segments"])
def _counted_mean(data: Tensor, ids: Tensor, count: int) -> Tensor:
    # A narrow dtype could not hold a long run's length.
    wide = data.dtype if data.dtype.size >= 4 else dtypes.int32 if data.dtype.is_integer else dtypes.float32
    totals = raw.UnsortedSegmentSum(raw.Cast(data, DstT=wide), ids, count)
    lengths = raw.Cast(raw.Maximum(raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, count), 1), DstT=wide)
    return raw.Cast(raw.Div(totals, raw.Reshape(lengths, [count] + [1] * (data.rank - 1))), DstT=data.dtype)


def _bins(values: Array, size: int, weights: Array, rows: int) -> Array:
    """Counts the values of each of `rows` equal parts. Those from `size` on are left out."""
    if values.size and values.min() < 0:
        raise InvalidArgumentError("Input arr must be non-negative!")
    if weights.size and weights.shape != values.shape:
        raise InvalidArgumentError("weights must be empty or have the shape of the input")
    places = np.minimum(values, size).reshape(rows, values.size // max(rows, 1)) + np.arange(rows)[:, None] * (size + 1)
    if weights.size:
        totals: Array = np.zeros(rows * (size + 1), weights.dtype)
        np.add.at(totals, places.ravel(), weights.ravel())
    else:
        totals = np.bincount(places.ravel(), minlength=rows * (size + 1))
    return totals.reshape(rows, size + 1)[:, :size]


_WEIGHTS = INDICES | {dtypes.float32, dtypes.float64}


@host(
    "Bincount(arr: int32, size: int32, weights: T) -> bins: T",
    rule=lambda _, size, weights: dims.sizes([size]),
    by_value=["size"],
    T=_WEIGHTS,
)
def _bincount(values: Array, size: int, weights: Array) -> Array:
    return _bins(values, size, weights, 1)[0]


def _dense_bins_shape(values: Tensor, size: int, weights: Tensor) -> Dims:
    if values.rank > 2:
        raise InvalidArgumentError("the input must have rank 2 at most")
    return (*values.dims[:-1], *dims.sizes([size]))


@host(
    "DenseBincount(input: Tidx, size: Tidx, weights: T) -> output: T",
    rule=_dense_bins_shape,
    by_value=["size"],
    T=_WEIGHTS,
)
def _dense_bincount(values: Array, size: int, weights: Array, *, binary_output: bool = False) -> Array:
    bins = _bins(values, size, np.empty(0) if binary_output else weights, len(values) if values.ndim == 2 else 1)
    return (bins > 0 if binary_output else bins).reshape(*values.shape[:-1], size)


@host(
    "HistogramFixedWidth(values: T, value_range: T, nbins: int32) -> out: dtype",
    rule=lambda values, bounds, count: dims.sizes([count]),
    by_value=["nbins"],
    T=_WEIGHTS,
    dtype=INDICES,
)
def _histogram(values: Array, bounds: Array, count: int, *, dtype: DType = dtypes.int32) -> Array:
    low, high = bounds.tolist()
    if not (low < high and count > 0) or np.isnan(values).any():
        raise InvalidArgumentError("value_range must be increasing, nbins positive, and no value NaN")
    places = np.clip((values.ravel().astype(np.float64) - low) / ((high - low) / count), 0, count - 1)
    return np.bincount(places.astype(np.intp), minlength=count)


def _scan_shape(x: Tensor, axis: int) -> Dims:
    if dims.known(axis):
        dims.axis_index(axis, x.rank)
    return x.dims


def _scan(name: str, ufunc: np.ufunc, allowed: frozenset[DType]) -> None:
    @host(f"{name}(x: T, axis: Tidx) -> out: T", rule=_scan_shape, by_value=["axis"], T=allowed)
    def _kernel(x: Array, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Array:
        x = upcast_array(x)
        result = np.empty(x.shape, x.dtype)
        source, target = (a.swapaxes(0, axis)[:: -1 if reverse else 1] for a in (x, result))
        if exclusive:
            target[:1] = ufunc.identity
            source, target = source[:-1], target[1:]
        if source.size and abs(target.strides[0]) >= 1024:
            # `accumulate` would walk down each column on its own, missing the cache at every step.
            target[0] = source[0]
            for previous, row, total in zip(target, source[1:], target[1:], strict=False):
                ufunc(previous, row, out=total)
        else:
            ufunc.accumulate(source, 0, x.dtype, target)
        if ufunc is np.add and (x.dtype.kind == "c" or (x.dtype.kind == "f" and _floats.has_zeros(target[:1]))):
            result += 0  # A running sum starts from 0.0, so it is never -0.0.
        return result


_scan("Cumsum", np.add, NUMBERS)
_scan("Cumprod", np.multiply, NUMBERS)
_scan("CumulativeLogsumexp", np.logaddexp, FLOATS)


@composite(
    "EuclideanNorm(input: T, reduction_indices: Tidx) -> output: T",
    rule=reduced_shape,
    by_value=["reduction_indices"],
    T=NUMBERS,
)
def _euclidean_norm(x: Tensor, axes: int | list[int], *, keep_dims: bool = False) -> Tensor:
    terms = upcast(x)
    total = raw.Sum(terms * raw.Conj(terms), axes, keep_dims=keep_dims)
    if x.dtype in INEXACT:
        return downcast(raw.Sqrt(total), x.dtype)
    return raw.Cast(raw.Sqrt(raw.Cast(total, DstT=dtypes.float64)), DstT=x.dtype)
