"""Lists of same-shaped numeric elements, as a dense buffer and a length.

Setting an element is an `update` of the whole buffer, which the memory plan does in place when nothing else
needs the old list. Anything irregular raises `Dynamic`, and is left to the ops' own kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.compiler.ir import NATIVE, Node
from tinflow_runtime.compiler.layout import contiguous
from tinflow_runtime.compiler.lowering import gather
from tinflow_runtime.compiler.values import Dynamic, Value
from tinflow_runtime.core import Array, Dims, DType, EagerTensor, Spec, Tensor, convert, dims, dtypes, raw
from tinflow_runtime.core.tensor_list import TensorList
from tinflow_runtime.ops.lists import decode_shape, encode_shape

if TYPE_CHECKING:
    from tinflow_runtime.compiler.specialize import Specializer


class ListValue(Tensor):
    """The first `length` of `rows`, which is None until the elements' shape is known. `length` is at most `bound`."""

    __slots__ = ("bound", "element", "length", "rows")
    known_dims = ()

    def __init__(self, element: Spec, rows: Tensor | None, length: Tensor, bound: int) -> None:
        if element.dtype not in NATIVE:
            raise Dynamic
        self.dtype, self.element, self.rows, self.length = dtypes.variant, element, rows, length
        self.bound = int(length) if isinstance(length, EagerTensor) else bound

    @property
    def spec(self) -> Spec:
        return Spec(self.dtype, (), self.element)

    def with_room(self, shape: Dims, capacity: int) -> ListValue:
        """This list in a buffer for at least `capacity` elements of the given shape. Unset elements are zeros."""
        rows, capacity = self.rows, max(capacity, self.bound)
        if rows is None:
            dims.merge(self.element.dims, shape)
            rows = raw.BroadcastTo(np.zeros((), self.element.dtype.numpy), (capacity, *shape))
        elif rows.dims[1:] != shape:
            raise Dynamic
        elif rows.dims[0] < capacity:
            rows = raw.Pad(rows, [(0, capacity - rows.dims[0]), *[(0, 0)] * len(shape)])
        return ListValue(self.element, rows, self.length, self.bound)


def parts(values: Iterable[Tensor]) -> list[Tensor]:
    """The numeric tensors that make up some values."""
    found: list[Tensor] = []
    for value in values:
        if isinstance(value, ListValue):
            found += [value.length] if value.rows is None else [value.length, value.rows]
        else:
            found.append(value)
    return found


def rebuild(like: Iterable[Tensor], supply: Iterator[Tensor]) -> list[Tensor]:
    """The inverse of `parts`."""
    values: list[Tensor] = []
    for value in like:
        first = next(supply)
        if isinstance(value, ListValue):
            first = ListValue(value.element, None if value.rows is None else next(supply), first, value.bound)
        values.append(first)
    return values


def to_host(element: Spec, rows: Array | None, length: int) -> TensorList:
    """The list that leaves a plan."""
    if rows is None:
        return TensorList(element, [None] * length)
    return TensorList.from_dense(rows[:length], element.dtype, element.dims)


def _known(tensor: Tensor) -> Array:
    if not isinstance(tensor, EagerTensor):
        raise Dynamic
    return tensor.array


def _open(handle: Tensor, dtype: DType | None = None) -> ListValue:
    if not isinstance(handle, ListValue) or dtype not in (None, handle.element.dtype):
        raise Dynamic
    return handle


def _readable(handle: Tensor, shape: Tensor, dtype: DType) -> tuple[ListValue, Tensor]:
    items = _open(handle, dtype)
    wanted = dims.merge(items.element.dims, decode_shape(shape.array) if isinstance(shape, EagerTensor) else None)
    if items.rows is None and wanted is not None and dims.known(*wanted):
        items = items.with_room(wanted, 0)
    if items.rows is None or not items.rows.dims[0]:
        raise Dynamic
    return items, items.rows


def _shifts(context: Specializer, items: ListValue, index: Tensor, width: int) -> Node:
    """The offset of one element, repeated for each of its `width` numbers."""
    build = context.build
    position, length = (build.cast(context.node(x), dtypes.int64) for x in (index, items.length))
    assert items.rows is not None
    # The length cannot exceed the buffer, but memory safety should not rest on that reasoning.
    limit = build.map("Minimum", build.cast(length, dtypes.uint64), len(items.rows))
    valid = build.map("Less", build.cast(position, dtypes.uint64), limit)
    checked = build.check(position, valid, 0, "Trying to access element {} of a list that has no such element")
    return build.repeat(build.map("Mul", checked, width), width)


def _get(context: Specializer, handle: Tensor, index: Tensor, shape: Tensor, *, element_dtype: DType) -> list[Tensor]:
    items, rows = _readable(handle, shape, element_dtype)
    width = math.prod(rows.dims[1:])
    return [
        Value(
            gather(context.build, context.node(rows), contiguous(width), _shifts(context, items, index, width)),
            rows.dims[1:],
        )
    ]


def _set(
    context: Specializer, handle: Tensor, index: Tensor, item: Tensor, *, resize_if_index_out_of_bounds: bool = False
) -> list[Tensor]:
    items = _open(handle, item.dtype)
    if resize_if_index_out_of_bounds:
        items = _grown(context, items, index)
    items = items.with_room(item.dims, 1)
    assert items.rows is not None
    base, values = context.node(items.rows), context.node(item)
    inputs = [base, values, _shifts(context, items, index, values.size)]
    node = context.build.node("update", item.dtype, base.size, inputs, (contiguous(values.size), False))
    return [ListValue(items.element, Value(node, items.rows.dims), items.length, items.bound)]


def _grown(context: Specializer, items: ListValue, index: Tensor) -> ListValue:
    """The list made long enough to have this index, on the guess that it grows by one element at most."""
    length, bound = raw.Maximum(items.length, index + 1), items.bound + 1
    if not isinstance(length, EagerTensor):
        if not context.may_fail:
            raise Dynamic
        length = raw.Minimum(length, bound)
    return ListValue(items.element, items.rows, length, bound)


def _push(context: Specializer, handle: Tensor, item: Tensor) -> list[Tensor]:
    items = _open(handle, item.dtype)
    longer = ListValue(
        items.element, items.with_room(item.dims, items.bound + 1).rows, items.length + 1, items.bound + 1
    )
    return _set(context, longer, items.length, item)


def _pop(context: Specializer, handle: Tensor, shape: Tensor, *, element_dtype: DType) -> list[Tensor]:
    items = _open(handle)
    shorter = ListValue(items.element, items.rows, items.length - 1, max(items.bound - 1, 0))
    return [shorter, *_get(context, items, shorter.length, shape, element_dtype=element_dtype)]


def _empty(context: Specializer, shape: Tensor, limit: Tensor, *, element_dtype: DType) -> list[Tensor]:
    if _known(limit) != -1:
        raise Dynamic
    return _reserve(context, shape, convert(0), element_dtype=element_dtype)


def _reserve(context: Specializer, shape: Tensor, length: Tensor, *, element_dtype: DType) -> list[Tensor]:
    dims.sizes([_known(length).tolist()])
    return [ListValue(Spec(element_dtype, decode_shape(_known(shape))), None, length, 0)]


def _from_tensor(context: Specializer, rows: Tensor, shape: Tensor) -> list[Tensor]:
    declared = decode_shape(_known(shape))
    if not rows.dims:
        raise InvalidArgumentError("the tensor must have rank 1 or more")
    dims.merge(declared, rows.dims[1:])
    return [ListValue(Spec(rows.dtype, declared), rows, convert(rows.dims[0]), 0)]


def _scatter_into(context: Specializer, handle: Tensor, rows: Tensor, indices: Tensor) -> list[Tensor]:
    """Only the case that `unstack` makes, in which every element is replaced in order."""
    items = _open(handle, rows.dtype)
    if _known(items.length) > len(rows) or not np.array_equal(_known(indices), np.arange(len(rows))):
        raise Dynamic
    return _from_tensor(context, rows, convert(encode_shape(items.element.dims)))


def _stack(
    context: Specializer, handle: Tensor, shape: Tensor, *, element_dtype: DType, num_elements: int
) -> list[Tensor]:
    items, rows = _readable(handle, shape, element_dtype)
    if num_elements not in (-1, _known(items.length)):
        raise Dynamic
    return [rows[: items.bound]]


def _gather(
    context: Specializer, handle: Tensor, indices: Tensor, shape: Tensor, *, element_dtype: DType
) -> list[Tensor]:
    (rows,) = _stack(context, handle, shape, element_dtype=element_dtype, num_elements=-1)
    in_order = isinstance(indices, EagerTensor) and np.array_equal(indices.array, np.arange(len(rows)))
    return [rows if in_order else raw.GatherV2(rows, indices, 0)]


def _element_shape(context: Specializer, handle: Tensor, *, shape_type: DType) -> list[Tensor]:
    return [convert(encode_shape(_open(handle).element.dims), shape_type)]


def _zeros_like(context: Specializer, handle: Tensor) -> list[Tensor]:
    items = _open(handle)
    return [
        ListValue(items.element, None if items.rows is None else raw.ZerosLike(items.rows), items.length, items.bound)
    ]


def _add(context: Specializer, first: Tensor, second: Tensor) -> list[Tensor]:
    a, b = _open(first), _open(second, _open(first).element.dtype)
    if a.length is not b.length and _known(a.length) != _known(b.length):
        raise Dynamic
    if a.rows is None or b.rows is None:
        return [b if a.rows is None else a]
    shape, capacity = a.rows.dims[1:], max(a.rows.dims[0], b.rows.dims[0])
    x, y = (items.with_room(shape, capacity).rows for items in (a, b))
    return [ListValue(a.element.generalize(b.element), raw.AddV2(x, y), a.length, a.bound)]


LOWERINGS: dict[str, Callable[..., Sequence[Any]]] = {
    "EmptyTensorList": _empty,
    "TensorListReserve": _reserve,
    "TensorListFromTensor": _from_tensor,
    "TensorListScatterIntoExistingList": _scatter_into,
    "TensorListLength": lambda context, handle: [_open(handle).length],
    "TensorListElementShape": _element_shape,
    "TensorListPushBack": _push,
    "TensorListPopBack": _pop,
    "TensorListGetItem": _get,
    "TensorListSetItem": _set,
    "TensorListStack": _stack,
    "TensorListGather": _gather,
    "_ZerosLikeList": _zeros_like,
    "_AddLists": _add,
}
