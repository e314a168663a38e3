"""Gradients of the list ops. None keeps the list itself, which in a loop would mean keeping every version of it."""

from __future__ import annotations

from typing import Any

from tinflow_gradients.calculus import ListItem, zeros
from tinflow_gradients.registry import derivative, gradient
from tinflow_gradients.shapes import Like, joined, reshape, shape_of, size_of, sizes_of
from tinflow_runtime.core import DType, Tensor, convert, dtypes, raw


def _hint(shape: Any) -> Tensor:
    """An `element_shape` input. It is what lets an element that was never set be read as zeros."""
    return convert(shape, dtypes.int32)


@gradient("TensorListPushBack")
def _push_back(g: Tensor, tensor_like: Like, tensor_dtype: DType) -> tuple[Tensor, ...]:
    return raw.TensorListPopBack(g, _hint(shape_of(tensor_like)), element_dtype=tensor_dtype)


derivative("TensorListPopBack", lambda g, element_dtype: _pushed(*g))


def _pushed(rest: Tensor, last: Tensor | None) -> Tensor | None:
    return None if last is None else raw.TensorListPushBack(rest, last)


derivative("TensorListGetItem", lambda g, x_length, index, element_shape: ListItem(g, index, x_length, element_shape))


@gradient("TensorListSetItem")
def _set_item(
    g: Tensor, x_length: Tensor, index: Tensor, item_like: Like, item_dtype: DType, resize_if_index_out_of_bounds: bool
) -> list[Any]:
    # Reading before writing lets the write happen in place.
    by_item = raw.TensorListGetItem(g, index, _hint(shape_of(item_like)), element_dtype=item_dtype)
    g = raw.TensorListSetItem(g, index, zeros(item_like, item_dtype))
    return [raw.TensorListResize(g, x_length) if resize_if_index_out_of_bounds else g, None, by_item]


derivative("TensorListResize", lambda g, x_length: raw.TensorListResize(g, x_length))
derivative("TensorListStack", lambda g: raw.TensorListFromTensor(g, _hint(sizes_of(g, 1))))
derivative(
    "TensorListFromTensor",
    lambda g, x_like, x_dtype: reshape(
        raw.TensorListStack(g, _hint(sizes_of(x_like, 1)), element_dtype=x_dtype), x_like
    ),
)


def _ungather(g: Tensor, x_length: Tensor, indices: Tensor, element_shape: Tensor) -> Tensor:
    """An index may be repeated, and elements that were not gathered may have other shapes."""
    sums = raw.GatherV2(raw.UnsortedSegmentSum(g, indices, x_length), indices, 0)
    return raw.TensorListScatterV2(sums, indices, element_shape, x_length)


def _unscatter(g: Tensor, tensor_like: Like, tensor_dtype: DType, indices: Tensor) -> Tensor:
    """Of the rows that went to one index, only the last counts."""
    rows = raw.TensorListGather(g, indices, _hint(sizes_of(tensor_like, 1)), element_dtype=tensor_dtype)
    order = raw.Range(0, size_of(indices, 0), 1)
    last = raw.GatherV2(raw.UnsortedSegmentMax(order, indices, raw.TensorListLength(g)), indices, 0)
    return reshape(raw.Select(raw.Equal(order, last), rows, raw.ZerosLike(rows)), tensor_like)


def _without_rows(g: Tensor, x_length: Tensor, tensor_like: Like, tensor_dtype: DType, indices: Tensor) -> Tensor:
    cleared = raw.TensorListScatterIntoExistingList(g, zeros(tensor_like, tensor_dtype), indices)
    return raw.TensorListResize(cleared, x_length)


derivative("TensorListGather", _ungather)
derivative("TensorListScatter TensorListScatterV2", _unscatter)
derivative("TensorListScatterIntoExistingList", _without_rows, _unscatter)
derivative(
    "TensorListConcat TensorListConcatV2",
    lambda g, out: raw.TensorListSplit(g[0], _hint(joined([-1], sizes_of(g[0], 1))), out[1]),
    zeros=False,
)


def _unsplit(g: Tensor, x_like: Like, x_dtype: DType, lengths: Tensor) -> Tensor:
    shape = _hint(joined([-1], sizes_of(x_like, 1)))
    return reshape(raw.TensorListConcatV2(g, shape, lengths, element_dtype=x_dtype)[0], x_like)


derivative("TensorListSplit", _unsplit)
