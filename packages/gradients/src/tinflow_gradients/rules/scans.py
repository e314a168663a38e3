"""Gradients of running totals and of reductions by segment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinflow_gradients.calculus import conj
from tinflow_gradients.registry import derivative
from tinflow_gradients.rules.elementwise import only
from tinflow_gradients.rules.indexing import from_segments, per_row
from tinflow_gradients.shapes import cast, count, integers, rank_of, reshape, size_of
from tinflow_runtime.core import Tensor, TensorShape, raw
from tinflow_runtime.core._tape import outline
from tinflow_runtime.functions import while_loop
from tinflow_runtime.ops.precision import downcast, upcast

derivative("Cumsum", lambda g, axis, exclusive, reverse: raw.Cumsum(g, axis, exclusive=exclusive, reverse=not reverse))


def _ahead(x: Tensor, distance: Any) -> Tensor:
    """For each place along axis 1 the element that lies `distance` further on, or zero."""
    size = size_of(x, 1)
    return raw.GatherV2(raw.Pad(x, [[0, 0], [0, 1], [0, 0]]), raw.Minimum(raw.Range(0, size, 1) + distance, size), 1)


def _scan_by_doubling(step: Callable[..., tuple[Any, ...]], size: Any, *tensors: Tensor) -> Sequence[Tensor]:
    """Iterates `step`, which takes a distance and the tensors and doubles the distance, from 1 until that is `size`."""
    state: Any = (1, *tensors)
    if isinstance(size, Tensor):
        shapes = [TensorShape([]), *[TensorShape([None] * tensor.rank) for tensor in tensors]]
        return while_loop(lambda distance, *_: distance < size, step, state, shapes)[1:]
    while state[0] < size:
        state = step(*state)
    return state[1:]


def _recurrence(factors: Tensor, terms: Tensor) -> Tensor:
    """Solves `r[i] = terms[i] + factors[i] * r[i + 1]` along axis 1, by doubling the distance that is covered.

    It only multiplies and adds, so unlike a quotient of running products it is exact at zeros, to any order.
    """

    def double(distance: Any, factors: Tensor, terms: Tensor) -> tuple[Any, Tensor, Tensor]:
        return 2 * distance, factors * _ahead(factors, distance), terms + factors * _ahead(terms, distance)

    return _scan_by_doubling(double, size_of(terms, 1), factors, terms)[1]


def _forward_scan(formula: Any) -> Any:
    """Extends the gradient of an inclusive, forward scan along axis 1 of 3 to any other."""

    def general(g: Tensor, x: Tensor, axis: Tensor, exclusive: bool, reverse: bool) -> Tensor:
        along = integers(axis) % rank_of(x)
        shape = [count(x, 0, along), size_of(x, along), count(x, along + 1)]
        g3, x3 = (raw.ReverseV2(raw.Reshape(each, shape), [1] if reverse else []) for each in (g, x))
        result = formula(_ahead(g3, 1) if exclusive else g3, x3)
        return reshape(raw.ReverseV2(result, [1] if reverse else []), outline(x))

    return general


def _cumprod(g: Tensor, x: Tensor) -> Tensor:
    return raw.Cumprod(conj(x), 1, exclusive=True) * _recurrence(_ahead(conj(x), 1), g)


def _cumulative_logsumexp(g: Tensor, x: Tensor) -> Tensor:
    totals = raw.Maximum(raw.CumulativeLogsumexp(x, 1), x.dtype.min)
    following = raw.ConcatV2([totals[:, 1:], totals[:, -1:]], 1)
    return raw.Exp(x - totals) * _recurrence(raw.Exp(totals - following), g)


derivative("Cumprod", _forward_scan(_cumprod))
derivative("CumulativeLogsumexp", _forward_scan(_cumulative_logsumexp))


def _totals(values: Tensor, segment_ids: Tensor, g: Tensor) -> Tensor:
    return raw.UnsortedSegmentSum(values, segment_ids, size_of(g, 0))


def _segment_mean(g: Tensor, segment_ids: Tensor) -> Tensor:
    sizes = raw.Maximum(_totals(raw.OnesLike(segment_ids), segment_ids, g), 1)
    upstream = upcast(g)
    return from_segments(downcast(upstream / per_row(cast(sizes, upstream.dtype), g), g.dtype), segment_ids)


def _segment_extremum(g: Tensor, data: Tensor, segment_ids: Tensor, out: Tensor) -> Tensor:
    winners = raw.Equal(data, from_segments(out, segment_ids))
    upstream = upcast(g)
    shares = downcast(raw.DivNoNan(upstream, _totals(cast(winners, upstream.dtype), segment_ids, g)), g.dtype)
    return only(winners, from_segments(shares, segment_ids))


def _compute_cofactors(data: Tensor, segment_ids: Tensor) -> Tensor:
    """For each element the product of the others in its segment.

    It only multiplies, so all of its derivatives are exact at zeros.
    """
    row_count = count(segment_ids)
    sorted_ids, order = raw.TopKV2(raw.Reshape(segment_ids, [-1]), row_count)
    rows = raw.GatherV2(raw.Reshape(data, [row_count, count(data, rank_of(segment_ids))]), order, 0)

    def shift_within_segments(values: Tensor, distance: Any) -> Tensor:
        indices = raw.Range(0, row_count, 1) + distance
        clipped = raw.Minimum(raw.Maximum(indices, 0), row_count - 1)
        is_inside = raw.Equal(indices, clipped) & raw.Equal(raw.GatherV2(sorted_ids, clipped, 0), sorted_ids)
        return raw.SelectV2(is_inside[:, None], raw.GatherV2(values, clipped, 0), 1)

    def double(distance: Any, before: Tensor, after: Tensor) -> tuple[Any, Tensor, Tensor]:
        before, after = (
            before * shift_within_segments(before, -distance),
            after * shift_within_segments(after, distance),
        )
        return 2 * distance, before, after

    before, after = _scan_by_doubling(
        double, row_count, shift_within_segments(rows, -1), shift_within_segments(rows, 1)
    )
    cofactors = reshape(raw.GatherV2(before * after, raw.InvertPermutation(order), 0), outline(data))
    return only(per_row(segment_ids >= 0, cofactors), cofactors)


def _segment_product(g: Tensor, data: Tensor, segment_ids: Tensor) -> Tensor:
    return from_segments(g, segment_ids) * _compute_cofactors(conj(data), segment_ids)


derivative("SegmentSum SegmentSumV2", from_segments)
derivative("SegmentMean", _segment_mean)
derivative("UnsortedSegmentMax SegmentMax SegmentMaxV2 UnsortedSegmentMin SegmentMin SegmentMinV2", _segment_extremum)
derivative("UnsortedSegmentProd SegmentProd SegmentProdV2", _segment_product)
