"""Lists of tensors. A handle is a scalar variant tensor that holds a `TensorList`.

An `element_shape` input is a vector with -1 for an unknown size, or the scalar -1 for an unknown rank.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Spec, Tensor, TensorShape, dims, dtypes, host, tensor_list
from tinflow_runtime.core.dtypes import INDICES
from tinflow_runtime.core.literals import box
from tinflow_runtime.core.tensor_list import TensorList

_ANY_SHAPE = TensorShape(None)


def encode_shape(shape: Dims | None) -> Any:
    """The value of an `element_shape` input."""
    return np.array(-1 if shape is None else [size if dims.known(size) else -1 for size in shape], np.int32)


def decode_shape(shape: Array) -> Dims | None:
    if shape.ndim > 1 or (not shape.ndim and shape != -1):
        raise InvalidArgumentError(f"element_shape must be a vector or -1, but is {shape}")
    return dims.from_partial(shape.tolist()) if shape.ndim else None


def _static_shape(shape: Tensor) -> Dims | None:
    if shape.ndim != 1 or not dims.known(*shape.dims):
        return None
    return (UNKNOWN,) * shape.dims[0] if shape.spec.value is None else decode_shape(shape.spec.value)


def _handle(dtype: DType, shape: Dims | None) -> Spec:
    return Spec(dtypes.variant, (), Spec(dtype, shape))


def _same_list(handle: Tensor, *_: Any) -> Spec:
    return Spec(dtypes.variant, handle.known_dims, handle.spec.contents)


def _element(handle: Tensor, shape: Dims | None, dtype: DType) -> Spec:
    """What is known of an element that is asked to have this shape and dtype."""
    contents = handle.spec.contents
    if contents is None:
        return Spec(dtype, shape)
    if contents.dtype is not dtype:
        raise InvalidArgumentError(f"the list holds {contents.dtype.name}, not {dtype.name}")
    return Spec(dtype, dims.merge(contents.dims, shape), contents.contents)


def _rows(count: Any, element: Spec) -> Dims | None:
    return None if element.dims is None else (count, *element.dims)


def _list(handle: Any, dtype: DType | None = None) -> TensorList:
    if not isinstance(handle, TensorList):
        raise InvalidArgumentError(f"the input is not a list, but {handle!r}")
    if dtype is not None and dtype is not handle.spec.dtype:
        raise InvalidArgumentError(f"the list holds {handle.spec.dtype.name}, not {dtype.name}")
    return handle


def _array(value: Any) -> Array:
    """Kernels are given the object behind a scalar handle, but lists hold arrays."""
    return value if isinstance(value, np.ndarray) else box(value)


def _dtype_of(array: Array) -> DType:
    if array.dtype != object or not array.size or isinstance(array.flat[0], bytes):
        return dtypes.as_dtype(array.dtype)
    return dtypes.variant


def _new_list(shape: Tensor, _: Tensor, *, element_dtype: DType) -> Spec:
    return _handle(element_dtype, _static_shape(shape))


@host(
    "EmptyTensorList(element_shape: shape_type, max_num_elements: int32) -> handle: variant",
    rule=_new_list,
    shape_type=INDICES,
)
def _empty(shape: Array, limit: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(Spec(element_dtype, decode_shape(shape)), limit=int(limit))


@host(
    "TensorListReserve(element_shape: shape_type, num_elements: int32) -> handle: variant",
    rule=_new_list,
    shape_type=INDICES,
)
def _reserve(shape: Array, length: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(Spec(element_dtype, decode_shape(shape)), [None] * dims.sizes([int(length)])[0])


def _from_rows(tensor: Tensor, shape: Tensor) -> Spec:
    if tensor.ndim == 0:
        raise InvalidArgumentError("the tensor must have rank 1 or more")
    dims.merge(_static_shape(shape), tensor.known_dims and tensor.dims[1:])
    return _handle(tensor.dtype, _static_shape(shape))


@host(
    "TensorListFromTensor(tensor: element_dtype, element_shape: shape_type) -> output_handle: variant",
    rule=_from_rows,
    shape_type=INDICES,
)
def _from_tensor(tensor: Array, shape: Array) -> TensorList:
    dims.merge(decode_shape(shape), tensor.shape[1:])
    return TensorList.from_dense(tensor, _dtype_of(tensor), decode_shape(shape))


@host("TensorListLength(input_handle: variant) -> length: int32", rule=lambda _: ())
def _length(handle: Any) -> int:
    return len(_list(handle))


def _shape_of_shape(handle: Tensor) -> Dims | None:
    contents = handle.spec.contents
    return None if contents is None or contents.dims is None else (len(contents.dims),)


@host(
    "TensorListElementShape(input_handle: variant) -> element_shape: shape_type",
    rule=_shape_of_shape,
    shape_type=INDICES,
)
def _element_shape(handle: Any, *, shape_type: DType) -> Array:
    return encode_shape(_list(handle).spec.dims)


def _with_item(handle: Tensor, *others: Tensor) -> Spec:
    _element(handle, others[-1].known_dims, others[-1].dtype)
    return _same_list(handle)


@host("TensorListPushBack(input_handle: variant, tensor: element_dtype) -> output_handle: variant", rule=_with_item)
def _push_back(handle: Any, item: Any) -> TensorList:
    return _list(handle).push(_array(item))


@host(
    "TensorListPushBackBatch(input_handles: variant, tensor: element_dtype) -> output_handles: variant", rule=_same_list
)
def _push_back_batch(handles: Array, rows: Array) -> Array:
    dims.merge(handles.shape, rows.shape[:1])
    result = np.empty(handles.shape, object)
    for index, handle in enumerate(handles):
        result[index] = _list(handle).push(rows[index, ...])
    return result


def _read(items: TensorList, index: int, shape: Array) -> Array:
    item = items.get(index)
    return items.blank(decode_shape(shape)) if item is None else item


@host(
    "TensorListPopBack(input_handle: variant, element_shape: int32) -> output_handle: variant, tensor: element_dtype",
    rule=lambda handle, shape, *, element_dtype: [
        _same_list(handle),
        _element(handle, _static_shape(shape), element_dtype),
    ],
)
def _pop_back(handle: Any, shape: Array, *, element_dtype: DType) -> tuple[TensorList, Array]:
    items = _list(handle, element_dtype)
    if not items:
        raise InvalidArgumentError("Trying to pop from an empty list")
    last = _read(items, len(items) - 1, shape)
    return items.resize(len(items) - 1), last


@host(
    "TensorListGetItem(input_handle: variant, index: int32, element_shape: Tshape) -> item: element_dtype",
    rule=lambda handle, _, shape, *, element_dtype: _element(handle, _static_shape(shape), element_dtype),
)
def _get_item(handle: Any, index: Array, shape: Array, *, element_dtype: DType) -> Array:
    return _read(_list(handle, element_dtype), index.item(), shape)


@host(
    "TensorListSetItem(input_handle: variant, index: int32, item: element_dtype) -> output_handle: variant",
    rule=_with_item,
)
def _set_item(handle: Any, index: Array, item: Any, *, resize_if_index_out_of_bounds: bool = False) -> TensorList:
    items, position = _list(handle), index.item()
    if resize_if_index_out_of_bounds and position >= len(items):
        return (items if position == len(items) else items.resize(position)).push(_array(item))
    return items.set(position, _array(item))


@host("TensorListResize(input_handle: variant, size: int32) -> output_handle: variant", rule=_same_list)
def _resize(handle: Any, length: Array) -> TensorList:
    return _list(handle).resize(int(length))


def _stacked(handle: Tensor, shape: Tensor, *, element_dtype: DType, num_elements: int) -> Dims | None:
    return _rows(UNKNOWN if num_elements < 0 else num_elements, _element(handle, _static_shape(shape), element_dtype))


@host("TensorListStack(input_handle: variant, element_shape: int32) -> tensor: element_dtype", rule=_stacked)
def _stack(handle: Any, shape: Array, *, element_dtype: DType, num_elements: int = -1) -> Array:
    items = _list(handle, element_dtype)
    if num_elements not in (-1, len(items)):
        raise InvalidArgumentError(f"expected a list with {num_elements} elements, but it has {len(items)}")
    return items.stack(decode_shape(shape))


def _gathered(handle: Tensor, indices: Tensor, shape: Tensor, *, element_dtype: DType) -> Dims | None:
    return _rows(indices.dims_of_rank(1, "indices")[0], _element(handle, _static_shape(shape), element_dtype))


@host(
    "TensorListGather(input_handle: variant, indices: int32, element_shape: int32) -> values: element_dtype",
    rule=_gathered,
)
def _gather(handle: Any, indices: Array, shape: Array, *, element_dtype: DType) -> Array:
    return _list(handle, element_dtype).stack(decode_shape(shape), indices.ravel().tolist())


@host(
    "TensorListScatterIntoExistingList(input_handle: variant, tensor: element_dtype, indices: int32)"
    " -> output_handle: variant",
    rule=_same_list,
)
def _scatter_into(handle: Any, rows: Array, indices: Array) -> TensorList:
    if indices.ndim != 1 or rows.shape[:1] != indices.shape:
        raise InvalidArgumentError(f"expected one row per index, but the shapes are {rows.shape} and {indices.shape}")
    items = _list(handle)
    items = items.resize(max(len(items), int(indices.max(initial=-1)) + 1))
    for row, index in enumerate(indices.tolist()):
        items = items.set(index, rows[row, ...])
    return items


def _scattered(rows: Array, indices: Array, shape: Array, length: int) -> TensorList:
    if length != -1 and indices.max(initial=-1) >= length:
        raise InvalidArgumentError(f"cannot scatter to index {indices.max()} of a list with {length} elements")
    return _scatter_into.kernel(TensorList(Spec(_dtype_of(rows), decode_shape(shape)), [None] * length), rows, indices)  # type: ignore[misc]


@host(
    "TensorListScatter(tensor: element_dtype, indices: int32, element_shape: shape_type) -> output_handle: variant",
    rule=lambda tensor, _, shape: _from_rows(tensor, shape),
    shape_type=INDICES,
)
def _scatter(rows: Array, indices: Array, shape: Array) -> TensorList:
    return _scattered(rows, indices, shape, -1)


@host(
    "TensorListScatterV2(tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32)"
    " -> output_handle: variant",
    rule=lambda tensor, _, shape, __: _from_rows(tensor, shape),
    shape_type=INDICES,
)
def _scatter_v2(rows: Array, indices: Array, shape: Array, length: Array) -> TensorList:
    return _scattered(rows, indices, shape, int(length))


def _any_length(shape: Dims | None) -> Any:
    if shape is not None and not shape:
        raise InvalidArgumentError("the elements must have rank 1 or more")
    return shape and (UNKNOWN, *shape[1:])


def _concatenated(handle: Tensor, shape: Dims | None, dtype: DType) -> list[Dims | None]:
    return [_any_length(_element(handle, _any_length(shape), dtype).dims), (UNKNOWN,)]


def _concatenate(items: TensorList, shape: Dims | None, leading: list[int]) -> tuple[Array, list[int]]:
    pieces = items.items()
    tail = _any_length(dims.merge(items.spec.dims, shape))
    for piece in pieces:
        tail = tail if piece is None else dims.merge(tail, _any_length(piece.shape))
    if tail is None or not dims.known(*tail[1:]):
        raise InvalidArgumentError(f"cannot concatenate elements never set whose shape is {dims.describe(tail)}")
    declared = dims.merge(dims.merge(items.spec.dims, shape), tail)
    filled = [
        items.blank((leading[index], *tail[1:]) if index < len(leading) else declared) if piece is None else piece
        for index, piece in enumerate(pieces)
    ]
    return np.concatenate([np.empty((0, *tail[1:]), items.spec.dtype.numpy), *filled]), list(map(len, filled))


@host(
    "TensorListConcat(input_handle: variant) -> tensor: element_dtype, lengths: int64",
    rule=lambda handle, *, element_dtype, element_shape: _concatenated(handle, element_shape.as_dims(), element_dtype),
)
def _concat(handle: Any, *, element_dtype: DType, element_shape: TensorShape = _ANY_SHAPE) -> tuple[Array, list[int]]:
    return _concatenate(_list(handle, element_dtype), element_shape.as_dims(), [])


@host(
    "TensorListConcatV2(input_handle: variant, element_shape: shape_type, leading_dims: int64)"
    " -> tensor: element_dtype, lengths: int64",
    rule=lambda handle, shape, _, *, element_dtype: _concatenated(handle, _static_shape(shape), element_dtype),
    shape_type=INDICES,
)
def _concat_v2(handle: Any, shape: Array, leading: Array, *, element_dtype: DType) -> tuple[Array, list[int]]:
    return _concatenate(_list(handle, element_dtype), decode_shape(shape), leading.tolist())


@host(
    "TensorListSplit(tensor: element_dtype, element_shape: shape_type, lengths: int64) -> output_handle: variant",
    rule=lambda tensor, shape, _: _handle(tensor.dtype, _any_length(_static_shape(shape))),
    shape_type=INDICES,
)
def _split(tensor: Array, shape: Array, lengths: Array) -> TensorList:
    dims.same_size(sum(dims.sizes(lengths.tolist())), len(tensor), "the sum of the lengths and the first size")
    declared = _any_length(decode_shape(shape))
    dims.merge(declared, tensor.shape)
    return TensorList(Spec(_dtype_of(tensor), declared), np.split(tensor, np.cumsum(lengths))[:-1])


def _either_list(a: Tensor, b: Tensor) -> Spec:
    return a.spec.generalize(b.spec)


@host("TensorListConcatLists(input_a: variant, input_b: variant) -> output: variant", rule=_either_list)
def _concat_lists(a: Any, b: Any, *, element_dtype: DType) -> Array:
    def join(first: Any, second: Any) -> TensorList:
        spec = _list(first, element_dtype).spec.generalize(_list(second, element_dtype).spec)
        return TensorList(spec, first.items() + second.items())

    dims.merge(_array(a).shape, _array(b).shape)
    return tensor_list.each(join, _array(a), _array(b))


@host("_ZerosLikeList(x: variant) -> y: variant", rule=_same_list)
def _zeros_like(x: Any) -> Array:
    return tensor_list.zeros_like(_array(x))


@host("_AddLists(x: variant, y: variant) -> z: variant", rule=_either_list)
def _add(x: Any, y: Any) -> Array:
    return tensor_list.add(_array(x), _array(y))
