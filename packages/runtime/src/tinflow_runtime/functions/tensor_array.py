"""`tf.TensorArray`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from tinflow_env.errors import InvalidArgumentError, OutOfRangeError
from tinflow_runtime.core import DType, Tensor, TensorShape, convert, dtypes, raw, static_value
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.ops.lists import encode_shape


class _Static(NamedTuple):
    """What is known of an array while tracing. `size` is None unless it is fixed and known."""

    dtype: DType
    element_shape: TensorShape
    size: int | None
    dynamic_size: bool
    infer_shape: bool


class TensorArray:
    """A sequence of tensors that a loop can write to. Always use the array that a write returns.

    With `infer_shape` all elements have one shape. An element that was never written reads as zeros, and any element
    may be read more than once, whatever `clear_after_read` says.
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: None = None,
        flow: Tensor | None = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None or (size is None) == (flow is None):
            raise ValueError("A TensorArray needs either a size or a flow, and takes no handle")
        dtype, shape, length = dtypes.as_dtype(dtype), TensorShape(element_shape), None
        if flow is None:
            size = _index(size)
            flow = raw.TensorListReserve(encode_shape(shape.as_dims()), size, element_dtype=dtype, name=name)
            length = None if dynamic_size or (value := static_value(size)) is None else int(value)
        self.flow: Tensor = flow
        self._static = _Static(dtype, shape, length, bool(dynamic_size), infer_shape)

    dtype = property(lambda self: self._static.dtype)
    element_shape = property(lambda self: self._static.element_shape)
    dynamic_size = property(lambda self: self._static.dynamic_size)
    handle = None

    def size(self, name: str | None = None) -> Tensor:
        """The number of elements."""
        return raw.TensorListLength(self.flow, name=name) if self._static.size is None else convert(self._static.size)

    def read(self, index: Any, name: str | None = None) -> Tensor:
        """The element at `index`."""
        index = self._checked_index(index, may_grow=False)
        return raw.TensorListGetItem(self.flow, index, self._shape_input(), element_dtype=self.dtype, name=name)

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        """The array with `value` at `index`."""
        index, value = self._checked_index(index, self.dynamic_size), self._converted(value)
        flow = raw.TensorListSetItem(
            self.flow, index, value, resize_if_index_out_of_bounds=self.dynamic_size, name=name
        )
        return self._updated(flow, value.shape)

    def stack(self, name: str | None = None) -> Tensor:
        """The elements as the rows of one tensor."""
        shape = self._shape_input()
        if executing_eagerly() and not self.element_shape and not self.flow.array[()]:  # type: ignore[attr-defined]
            return convert([], self.dtype)
        count = -1 if self._static.size is None else self._static.size
        return raw.TensorListStack(self.flow, shape, element_dtype=self.dtype, num_elements=count, name=name)

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        """The array of the rows of `value`."""
        value = self._converted(value)
        declared = self._shape_input() if not self._static.infer_shape else encode_shape(value.shape[1:].as_dims())
        flow = raw.TensorListFromTensor(value, declared, name=name)
        return self._updated(flow, value.shape[1:], size=None if self.dynamic_size else value.shape[0])

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        """The elements at `indices` as the rows of one tensor."""
        return raw.TensorListGather(
            self.flow, _index(indices), self._shape_input(), element_dtype=self.dtype, name=name
        )

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        """The array with the rows of `value` at `indices`."""
        value = self._converted(value)
        indices = self._checked_index(indices, self.dynamic_size)
        return self._updated(
            raw.TensorListScatterIntoExistingList(self.flow, value, indices, name=name), value.shape[1:]
        )

    def concat(self, name: str | None = None) -> Tensor:
        """The elements joined along their first axis."""
        return raw.TensorListConcatV2(self.flow, self._shape_input(), [], element_dtype=self.dtype, name=name)[0]

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        """The array of the pieces of `value` that have these `lengths` along its first axis."""
        value, lengths = self._converted(value), _index(lengths, dtypes.int64)
        known = static_value(lengths)
        common = int(known[0]) if known is not None and len(set(known.tolist())) == 1 else None
        shape = TensorShape([common]) + value.shape[1:]
        flow = raw.TensorListSplit(value, self._shape_input(), lengths, name=name)
        return self._updated(flow, shape, size=None if self.dynamic_size else lengths.shape[0])

    def identity(self) -> TensorArray:
        """An array with the same elements."""
        return self._compose(self._static, [raw.Identity(self.flow)])

    def close(self, name: str | None = None) -> None:
        """Does nothing: the elements go when the last reference to them does."""

    def mark_used(self) -> None:
        """Does nothing: an unused result draws no warning."""

    def _shape_input(self) -> Any:
        return encode_shape(self.element_shape.as_dims())

    def _checked_index(self, index: Any, may_grow: bool) -> Tensor:
        index = _index(index)
        if executing_eagerly() and (values := index.array).size:
            length = len(self.flow.array[()])  # type: ignore[attr-defined]
            for value in (values.min(), values.max()) if values.ndim else (values.item(),):
                if value < 0 or (value >= length and not may_grow):
                    raise OutOfRangeError(f"Index {value} is outside a TensorArray of size {length}")
        return index

    def _converted(self, value: Any) -> Tensor:
        tensor = convert(value, self.dtype)
        if tensor.dtype is not self.dtype:
            message = f"The TensorArray has dtype {self.dtype.name}, but the value has dtype {tensor.dtype.name}"
            raise InvalidArgumentError(message) if executing_eagerly() else ValueError(message)
        return tensor

    def _updated(self, flow: Tensor, shape: TensorShape, **changes: Any) -> TensorArray:
        static = self._static._replace(**changes) if changes else self._static
        if shape != static.element_shape:
            if not shape.is_compatible_with(static.element_shape):
                raise ValueError(
                    f"Inconsistent shapes: the TensorArray has elements of shape {static.element_shape}, not {shape}; "
                    "pass infer_shape=False to let them differ"
                )
            if static.infer_shape:
                static = static._replace(element_shape=shape.merge_with(static.element_shape))
        if not executing_eagerly():
            return self._compose(static, [flow])
        # As in TensorFlow, an eager array changes in place.
        self.flow, self._static = flow, static
        return self

    def _decompose(self) -> tuple[_Static, list[Tensor]]:
        return self._static, [self.flow]

    @classmethod
    def _compose(cls, static: _Static, components: Sequence[Tensor]) -> TensorArray:
        array = cls.__new__(cls)
        array._static, (array.flow,) = static, components
        return array

    @staticmethod
    def _join(statics: Sequence[_Static]) -> _Static:
        first, shapes = statics[0], [static.element_shape for static in statics]
        # One way may not have written yet what another has.
        written = [shape for shape in shapes if shape.rank is not None] if first.infer_shape else shapes
        shape = reduce(TensorShape.most_specific_compatible_shape, written or shapes)
        return first._replace(element_shape=shape, size=first.size if len({s.size for s in statics}) == 1 else None)

    def __repr__(self) -> str:
        return f"<tf.TensorArray dtype={self.dtype.name} element_shape={self.element_shape}>"


def _index(value: Any, dtype: DType = dtypes.int32) -> Any:
    tensor = convert(value, dtype)
    return raw.Cast(tensor, DstT=dtype) if tensor.dtype is not dtype and tensor.dtype.is_integer else tensor
