"""Arithmetic on gradients, which can be tensors, indexed slices or lists."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tinflow_gradients import shapes
from tinflow_gradients.numerics import attributed_to as attributed_to
from tinflow_gradients.shapes import Like, broadcast, cast, shape_of, value_dtype
from tinflow_runtime.core import DType, IndexedSlices, Tensor, convert, dtypes, raw
from tinflow_runtime.core._recipes import Replayed
from tinflow_runtime.core._tape import outline

unbroadcast = Replayed(shapes.unbroadcast)


def conj(x: Tensor) -> Tensor:
    """The complex conjugate; for real numbers no op at all."""
    return raw.Conj(x) if x.dtype.kind == "c" else x


def real_part(x: Tensor) -> Tensor:
    """The real part in the same dtype. It is what counts of the gradient of a result that is complex by dtype only."""
    return (x + raw.Conj(x)) / 2 if x.dtype.kind == "c" else x


def dense(gradient: Any) -> Tensor:
    """The gradient as a tensor. Repeated rows of indexed slices add up."""
    return convert(gradient)


class ListItem:
    """The gradient of a list of which one element was read. Adding it to a list's gradient takes constant time.

    A list's gradient is a list of the same length, in which an element that is not set counts as zeros.
    """

    def __init__(self, value: Tensor, index: Tensor, length: Tensor, element_shape: Tensor) -> None:
        self.value, self.index, self.length, self.element_shape = value, index, length, element_shape

    def added_to(self, gradient: Tensor) -> Tensor:
        """The sum with a whole list's gradient."""
        shape = convert(shape_of(self.value), dtypes.int32)
        earlier = raw.TensorListGetItem(gradient, self.index, shape, element_dtype=self.value.dtype)
        return raw.TensorListSetItem(gradient, self.index, total([earlier, self.value]))

    def _as_tensor(self) -> Tensor:
        blank = raw.TensorListReserve(self.element_shape, self.length, element_dtype=self.value.dtype)
        return raw.TensorListSetItem(blank, self.index, self.value)


def total(gradients: list[Any]) -> Any:
    """The sum, which is indexed slices only if every term is."""
    if len(gradients) == 1:
        return gradients[0]
    if items := [gradient for gradient in gradients if isinstance(gradient, ListItem)]:
        lists = [gradient for gradient in gradients if not isinstance(gradient, ListItem)] or [dense(items.pop())]
        return reduce(lambda result, item: item.added_to(result), items, total(lists))
    slices = [gradient for gradient in gradients if isinstance(gradient, IndexedSlices)]
    terms = [gradient for gradient in gradients if not isinstance(gradient, IndexedSlices)]
    if slices:
        merged = slices[0] if len(slices) == 1 else _concatenated(slices)
        if not terms:
            return merged
        terms.append(dense(merged))
    terms = [convert(term) for term in terms]
    return raw.AddN(terms) if terms[0].dtype is dtypes.variant else reduce(raw.AddV2, terms)


def _concatenated(slices: list[IndexedSlices]) -> IndexedSlices:
    indices = [convert(part.indices) for part in slices]
    if len({part.dtype for part in indices}) > 1:
        indices = [cast(part, dtypes.int64) for part in indices]
    values = raw.ConcatV2([part.values for part in slices], 0)
    return IndexedSlices(values, raw.ConcatV2(indices, 0), slices[0].dense_shape)


def zeros(like: Like, dtype: DType) -> Tensor:
    """The zero gradient of a tensor of this outline and dtype."""
    if isinstance(like, tuple):
        return broadcast(convert(0, dtype), like)
    if dtype is dtypes.resource:
        return raw.Fill(shape_of(like), convert(0, value_dtype(like)))
    return raw.ZerosLike(like)


def zeros_like(tensor: Tensor) -> Tensor:
    """The zero gradient of a tensor, a list or a variable's handle."""
    return zeros(outline(tensor), tensor.dtype) if tensor.dtype.kind != "S" else raw.ZerosLike(tensor)


def ones_like(tensor: Tensor) -> Tensor:
    """The default seed of a target."""
    return raw.OnesLike(tensor) if tensor.ndim != 0 else convert(1, tensor.dtype)
