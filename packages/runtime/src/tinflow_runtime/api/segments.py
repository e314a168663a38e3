"""Reductions over the rows of `data` that share an id in `segment_ids`.

The `segment_*` functions need sorted ids, and have a row for each id up to the last. The `unsorted_segment_*` ones
take ids of any order and rank, drop the rows whose id is negative, and have `num_segments` rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinflow_runtime.api.conversion import TensorLike
from tinflow_runtime.api.creation import ones
from tinflow_runtime.api.sizes import join, ones_after, rank_of, shape_of
from tinflow_runtime.core import Tensor, convert, raw
from tinflow_runtime.ops.precision import downcast, upcast

__all__ = [
    "segment_max", "segment_mean", "segment_min", "segment_prod", "segment_sum", "unsorted_segment_max",
    "unsorted_segment_mean", "unsorted_segment_min", "unsorted_segment_prod", "unsorted_segment_sqrt_n",
    "unsorted_segment_sum",
]  # fmt: skip


def segment_sum(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Returns the sum of each run of equal ids, and 0 for an id that is absent."""
    return raw.SegmentSum(data, segment_ids, name=name)


def unsorted_segment_sum(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """Returns the sum of the rows with each id, and 0 for an id that is absent."""
    return raw.UnsortedSegmentSum(data, segment_ids, num_segments, name=name)


def segment_prod(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Returns the product of each run of equal ids, and 1 for an id that is absent."""
    return raw.SegmentProd(data, segment_ids, name=name)


def unsorted_segment_prod(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """Returns the product of the rows with each id, and 1 for an id that is absent."""
    return raw.UnsortedSegmentProd(data, segment_ids, num_segments, name=name)


def segment_max(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Returns the maximum of each run of equal ids, and 0 for an id that is absent."""
    return raw.SegmentMax(data, segment_ids, name=name)


def unsorted_segment_max(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """Returns the maximum of the rows with each id, and the lowest finite value for an id that is absent."""
    return raw.UnsortedSegmentMax(data, segment_ids, num_segments, name=name)


def segment_min(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Returns the minimum of each run of equal ids, and 0 for an id that is absent."""
    return raw.SegmentMin(data, segment_ids, name=name)


def unsorted_segment_min(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """Returns the minimum of the rows with each id, and the highest finite value for an id that is absent."""
    return raw.UnsortedSegmentMin(data, segment_ids, num_segments, name=name)


def segment_mean(data: TensorLike, segment_ids: TensorLike, name: str | None = None) -> Tensor:
    """Returns the mean of each run of equal ids, and 0 for an id that is absent."""
    return raw.SegmentMean(data, segment_ids, name=name)


def _divide_sums(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, compute_divisors: Callable[[Tensor], Tensor]
) -> Tensor:
    """Divides each segment's sum by `compute_divisors` of its number of rows."""
    data, ids = convert(data), convert(segment_ids)
    sums = raw.UnsortedSegmentSum(upcast(data), ids, num_segments)
    counts = raw.Maximum(raw.UnsortedSegmentSum(ones(shape_of(ids), sums.dtype), ids, num_segments), 1)
    counts = raw.Reshape(counts, join([-1], ones_after(rank_of(sums) - 1)))
    return downcast(sums / compute_divisors(counts), data.dtype)


def unsorted_segment_mean(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """Returns the mean of the rows with each id, and 0 for an id that is absent."""
    return _divide_sums(data, segment_ids, num_segments, lambda counts: counts)


def unsorted_segment_sqrt_n(
    data: TensorLike, segment_ids: TensorLike, num_segments: Any, name: str | None = None
) -> Tensor:
    """Returns the sum of the rows with each id, divided by the square root of their number."""
    return _divide_sums(data, segment_ids, num_segments, raw.Sqrt)
