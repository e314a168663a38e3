"""Sorting, searching and counting."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.api.conversion import DTypeLike, TensorLike, cast
from tinflow_runtime.api.creation import ones_like
from tinflow_runtime.api.raw_ops import named_outputs
from tinflow_runtime.api.reductions import reduce_all, reduce_max
from tinflow_runtime.api.sizes import checked_axis, known, rank_of, shape_of, size_of
from tinflow_runtime.core import Tensor, convert, dtypes, raw
from tinflow_runtime.core.dtypes import as_dtype

__all__ = [
    "argsort", "bincount", "confusion_matrix", "histogram_fixed_width", "invert_permutation", "is_non_decreasing",
    "is_strictly_increasing", "searchsorted", "sort", "top_k", "unique", "unique_with_counts",
]  # fmt: skip


def top_k(
    input: TensorLike, k: Any = 1, sorted: bool = True, index_type: DTypeLike = dtypes.int32, name: str | None = None
) -> Any:
    """Returns the `k` largest `values` along the last axis, in order, and their `indices`. Ties keep their order."""
    return named_outputs(raw.TopKV2, input, k, sorted=sorted, index_type=as_dtype(index_type), name=name)


def _sorted(values: TensorLike, axis: Any, direction: str, output: int, name: str | None) -> Tensor:
    """The sorted values (output 0) or their positions (1). Files have no op for sorting, so this is `TopKV2`."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction must be 'ASCENDING' or 'DESCENDING', not {direction!r}")
    x = convert(values)
    if known(axis) not in (-1, x.ndim and x.ndim - 1):
        last = rank_of(x) - 1
        axis = axis % (last + 1) if x.ndim is None else checked_axis(axis, x.ndim)
        swap = raw.TensorScatterUpdate(raw.Range(0, last + 1, 1), [[axis], [last]], [last, axis])
        return raw.Transpose(_sorted(raw.Transpose(x, swap), -1, direction, output, None), swap, name=name)
    if direction == "DESCENDING":
        return raw.TopKV2(x, size_of(x, -1), name=name)[output]
    # Inverting the bits reverses the order of all integers, where negation would overflow.
    flip = raw.Invert if x.dtype.is_integer else raw.Neg
    result = raw.TopKV2(flip(x), size_of(x, -1), name=name)[output]
    return result if output else flip(result)


def sort(values: TensorLike, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    """Sorts along an axis, `"ASCENDING"` or `"DESCENDING"`."""
    return _sorted(values, axis, direction, 0, name)


def argsort(
    values: TensorLike, axis: Any = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Tensor:
    """Returns the int32 positions that would sort along an axis. Equal elements always keep their order."""
    return _sorted(values, axis, direction, 1, name)


def searchsorted(
    sorted_sequence: TensorLike,
    values: TensorLike,
    side: str = "left",
    out_type: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Returns where each value would go in the sorted last axis: to the `"left"` or `"right"` of its equals."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    op = raw.LowerBound if side == "left" else raw.UpperBound
    rows, wanted = convert(sorted_sequence), convert(values)
    found = op(*[raw.Reshape(x, [-1, size_of(x, -1)]) for x in (rows, wanted)], out_type=as_dtype(out_type))
    return raw.Reshape(found, shape_of(wanted), name=name)


def unique(x: TensorLike, out_idx: DTypeLike = dtypes.int32, name: str | None = None) -> Any:
    """Returns a vector's distinct values `y`, in order of first occurrence, and each element's place `idx` in them."""
    return named_outputs(raw.Unique, x, out_idx=as_dtype(out_idx), name=name)


def unique_with_counts(x: TensorLike, out_idx: DTypeLike = dtypes.int32, name: str | None = None) -> Any:
    """`unique`, with the `count` of each distinct value."""
    return named_outputs(raw.UniqueWithCounts, x, out_idx=as_dtype(out_idx), name=name)


def invert_permutation(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the permutation `y` with `y[x[i]] = i`."""
    return raw.InvertPermutation(x, name=name)


def is_non_decreasing(x: TensorLike, name: str | None = None) -> Tensor:
    """Whether no element of the flattened tensor is less than the one before."""
    flat = raw.Reshape(x, [-1])
    return reduce_all(flat[:-1] <= flat[1:], name=name)


def is_strictly_increasing(x: TensorLike, name: str | None = None) -> Tensor:
    """Whether each element of the flattened tensor is greater than the one before."""
    flat = raw.Reshape(x, [-1])
    return reduce_all(flat[:-1] < flat[1:], name=name)


def bincount(
    arr: TensorLike,
    weights: TensorLike = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """Counts each non-negative integer, or sums its weights: over the whole tensor, or for each row if `axis` is -1."""
    if axis not in (None, 0, -1):
        raise ValueError(f"axis must be None, 0 or -1, not {axis}")
    if weights is not None and binary_output:
        raise ValueError("weights and binary_output cannot be used together")
    values = convert(arr)
    values = values if values.dtype.is_integer else cast(values, dtypes.int32)
    size = raw.Maximum(reduce_max(values), -1) + 1
    if minlength is not None:
        size = raw.Maximum(size, cast(minlength, size.dtype))
    if maxlength is not None:
        size = raw.Minimum(size, cast(maxlength, size.dtype))
    weights = convert([], as_dtype(dtype)) if weights is None else convert(weights)
    if not axis:
        values, weights = raw.Reshape(values, [-1]), raw.Reshape(weights, [-1])
    return raw.DenseBincount(values, size, weights, binary_output=binary_output, name=name)


def histogram_fixed_width(
    values: TensorLike,
    value_range: TensorLike,
    nbins: Any = 100,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Counts the values in equal bins across `value_range`. Those outside it go to the first and last bin."""
    return raw.HistogramFixedWidth(values, value_range, nbins, dtype=as_dtype(dtype), name=name)


def confusion_matrix(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: Any = None,
    weights: TensorLike = None,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Counts each pair of a label (the row) and a prediction (the column)."""
    pairs = raw.Pack([raw.Reshape(cast(x, dtypes.int64), [-1]) for x in (labels, predictions)], axis=1)
    size = reduce_max(pairs) + 1 if num_classes is None else cast(num_classes, dtypes.int64)
    counts = ones_like(pairs[:, 0], dtype) if weights is None else cast(weights, dtype)
    return raw.ScatterNd(pairs, counts, [size, size], name=name)
