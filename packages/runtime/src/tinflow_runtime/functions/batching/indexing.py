"""Batching rules for slices, gathers and scatters."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.api.sizes import sizes
from tinflow_runtime.core import Tensor, dtypes, raw
from tinflow_runtime.functions.batching.lanes import (
    Lanes,
    Site,
    Unbatchable,
    moved,
    prefixed,
    rule,
    shifted,
)


def _after_whole_axis(site: Site, *bounds: Lanes) -> tuple[list[Any], dict[str, int]]:
    """The inputs and masks of a strided slice, with a `:` put in front."""
    masks = {name: mask << 1 | (name in ("begin_mask", "end_mask")) for name, mask in site.attrs.items()}
    return [prefixed([head], bound.shared) for head, bound in zip((0, 0, 1), bounds, strict=True)], masks


def _picked_positions(site: Site, begin: Lanes, strides: Lanes, shape: Any) -> Any:
    """For an index such as `x[i, j]` whose numbers differ between lanes, those as the indices of a GatherNd."""
    count = site.attrs["shrink_axis_mask"].bit_length()
    whole = site.attrs["begin_mask"] & site.attrs["end_mask"]
    rest = range(count, len(steps := strides.constant))
    if site.attrs["shrink_axis_mask"] != (1 << count) - 1 or not all(whole >> i & 1 and steps[i] == 1 for i in rest):
        raise Unbatchable("the bounds of a slice differ between the rows")
    positions = site.batch.stacked(begin)[:, :count]
    return raw.SelectV2(positions < 0, positions + raw.Cast(shape[:count], DstT=positions.dtype), positions)


@rule("StridedSlice")
def _strided_slice(site: Site, x: Lanes, begin: Lanes, end: Lanes, strides: Lanes) -> Any:
    if begin.batched or end.batched:
        positions = _picked_positions(site, begin, strides, raw.Shape(x.tensor)[int(x.batched) :])
        return _gather_nd(site, x, Lanes(positions, True))
    bounds, masks = _after_whole_axis(site, begin, end, strides)
    return site(x.tensor, *bounds, **masks)


@rule("StridedSliceGrad")
def _strided_slice_grad(site: Site, shape: Lanes, begin: Lanes, end: Lanes, strides: Lanes, g: Lanes) -> Any:
    whole = prefixed([site.count], shape.shared)
    if begin.batched or end.batched:
        positions = _picked_positions(site, begin, strides, shape.shared)
        return raw.ScatterNd(_with_lane(site, positions), site.batch.stacked(g), whole)
    bounds, masks = _after_whole_axis(site, begin, end, strides)
    return site(whole, *bounds, g.tensor, **masks)


@rule("Slice")
def _slice(site: Site, x: Lanes, begin: Lanes, size: Lanes) -> Any:
    return site(x.tensor, prefixed([0], begin.shared), prefixed([-1], size.shared))


@rule("GatherV2")
def _gather(site: Site, x: Lanes, indices: Lanes, axis: Lanes) -> Any:
    batch_dims = site.attrs["batch_dims"]
    if not batch_dims and not indices.batched:
        return site(x.tensor, indices.tensor, shifted(axis.shared))
    if not batch_dims and not x.batched:
        return moved(site(x.tensor, indices.tensor, axis.shared), axis.constant % x.rank, 0)
    operands = site.operands([0, 1])[:2]
    return site(*operands, shifted(axis.shared), batch_dims=shifted(batch_dims))


def _lane_numbers(site: Site, like: Tensor) -> Any:
    """0, 1, 2... along the first axis, ready to broadcast against `like`."""
    numbers = raw.Cast(raw.Range(0, site.count, 1), DstT=like.dtype)
    return raw.Reshape(numbers, [site.count] + [1] * (like.rank - 1))


def _with_lane(site: Site, indices: Tensor) -> Any:
    """Batched index vectors, each with the number of its lane in front."""
    numbers = raw.BroadcastTo(_lane_numbers(site, indices), [*sizes(indices)[:-1], 1])
    return raw.ConcatV2([numbers, indices], -1)


@rule("GatherNd")
def _gather_nd(site: Site, x: Lanes, indices: Lanes) -> Any:
    return raw.GatherNd(x.tensor, _with_lane(site, site.batch.stacked(indices)) if x.batched else indices.tensor)


@rule("ScatterNd")
def _scatter_nd(site: Site, *_: Any) -> Any:
    indices, updates, shape = site.operands([0, 1])
    return site(_with_lane(site, indices), updates, prefixed([site.count], shape))


@rule("TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate")
def _tensor_scatter(site: Site, *_: Any) -> Any:
    x, indices, updates = site.operands([0, 1, 2])
    return site(x, _with_lane(site, indices), updates)


@rule("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum")
def _segments(site: Site, *_: Any) -> Any:
    data, ids, count = site.operands([0, 1])
    each = raw.Cast(count, DstT=ids.dtype)
    total = each * raw.Cast(site.count, DstT=ids.dtype)
    # An id out of range must stay so, not land in the next lane.
    spread = raw.SelectV2(ids < 0, ids, raw.SelectV2(ids < each, ids + _lane_numbers(site, ids) * each, total))
    result = site(data, spread, total)
    return raw.Reshape(result, [site.count, raw.Cast(count, DstT=dtypes.int32), *sizes(result)[1:]])
