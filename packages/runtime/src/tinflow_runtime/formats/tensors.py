"""Dtypes, shapes and tensors, to and from their messages."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError, UnimplementedError
from tinflow_runtime import protos
from tinflow_runtime.core import Array, Dims, DType, TensorShape, dims, dtypes
from tinflow_runtime.formats import limits

_MAX_RANK = 64  # NumPy's.
_SMALL = 4096

# The repeated field that holds a dtype's values, and the NumPy type in which it spells them.
_FIELDS: dict[DType, tuple[str, Any]] = {
    dtypes.float32: ("float_val", np.float32),
    dtypes.float64: ("double_val", np.float64),
    dtypes.float16: ("half_val", np.uint16),
    dtypes.bfloat16: ("half_val", np.uint16),
    dtypes.complex64: ("scomplex_val", np.float32),
    dtypes.complex128: ("dcomplex_val", np.float64),
    dtypes.int64: ("int64_val", np.int64),
    dtypes.uint32: ("uint32_val", np.uint32),
    dtypes.uint64: ("uint64_val", np.uint64),
    dtypes.bool: ("bool_val", np.bool_),
    **{d: ("int_val", d.numpy) for d in (dtypes.int8, dtypes.int16, dtypes.int32, dtypes.uint8, dtypes.uint16)},
}


def read_dtype(number: int) -> DType:
    """The dtype that a file calls `number`."""
    try:
        return dtypes.as_dtype(number)
    except TypeError:
        known = protos.pool().FindEnumTypeByName("tensorflow.DataType").values_by_number.get(number)
        raise UnimplementedError(f"the dtype {known.name if known else number} is not supported") from None


def read_shape(message: Any) -> TensorShape:
    """The shape in a TensorShapeProto."""
    return TensorShape(None if message.unknown_rank else dims.from_partial([dim.size for dim in message.dim]))


def write_shape(shape: TensorShape, message: Any) -> None:
    """Fills a TensorShapeProto."""
    message.SetInParent()
    message.unknown_rank = shape.rank is None
    for size in shape.dims or ():
        message.dim.add(size=-1 if size is None else size)


def stored_dims(message: Any, dtype: DType) -> Dims:
    """The shape of a stored tensor, which must be fully known and of a size that we can hold."""
    sizes = tuple([dim.size for dim in message.dim])
    if min(sizes, default=0) < 0:
        raise InvalidArgumentError(f"{list(sizes[:_MAX_RANK])} is not the shape of a tensor")
    if len(sizes) > _MAX_RANK:
        raise UnimplementedError(f"a tensor has rank {len(sizes)}, and tinflow supports up to {_MAX_RANK}")
    limits.check(math.prod(filter(None, sizes)) * dtype.size, "TENSOR_BYTES", "a tensor asks for {} bytes")
    return sizes


def from_bytes(data: Any, dtype: DType) -> Array:
    """A flat view of numbers as they lie in memory."""
    # Compiled code counts on a bool being 0 or 1.
    return np.frombuffer(data, np.uint8) != 0 if dtype is dtypes.bool else np.frombuffer(data, dtype.numpy)


class TensorReader:
    """Reads the TensorProtos of one file, and keeps count of how far their abbreviations have been expanded."""

    def __init__(self) -> None:
        self._expanded = 0

    def read(self, message: Any) -> Array:
        """The value, as an array that must not be written to."""
        dtype = read_dtype(message.dtype)
        if dtype.kind == "O":
            raise UnimplementedError(f"constants of dtype {dtype.name} are not supported")
        shape = stored_dims(message.tensor_shape, dtype)
        size = math.prod(shape)
        limits.check(size * dtype.size, "CONSTANT_BYTES", "a constant asks for {} bytes")
        if content := message.tensor_content:
            if dtype is dtypes.string:
                return _packed_strings(content, size).reshape(shape)
            if len(content) != size * dtype.size:
                raise InvalidArgumentError(f"a {dtype.name} tensor of shape {list(shape)} has {len(content)} bytes")
            return from_bytes(content, dtype).reshape(shape)
        values = _listed_values(message, dtype)
        if len(values) >= size:
            return values[:size].reshape(shape)
        if not len(values):
            values = np.full(1, b"" if dtype is dtypes.string else 0, dtype.numpy)
        if len(values) == 1 and size > _SMALL:
            return np.broadcast_to(values.reshape(()), shape)
        self._expanded += size * dtype.size
        limits.check(self._expanded, "EXPANSION_BYTES", "abbreviated constants expand to {} bytes")
        return np.concatenate([values, np.repeat(values[-1:], size - len(values))]).reshape(shape)


def _listed_values(message: Any, dtype: DType) -> Array:
    if dtype is dtypes.string:
        return np.array(list(message.string_val), object)
    field, spelling = _FIELDS[dtype]
    values = np.array(getattr(message, field)[:], np.int32 if field in ("int_val", "half_val") else spelling)
    values = values.astype(spelling, copy=False)
    return (values[: len(values) // 2 * 2] if dtype.is_complex else values).view(dtype.numpy)


def _packed_strings(content: bytes, count: int) -> Array:
    lengths, position = read_varints(content, 0, count)
    return split_strings(content, position, lengths)


def read_varints(data: Any, position: int, count: int) -> tuple[list[int], int]:
    """Reads `count` base-128 numbers. Returns them and the position that follows."""
    numbers = []
    try:
        for _ in range(count):
            number = shift = 0
            while (byte := data[position]) > 127 and shift < 63:
                number |= (byte & 127) << shift
                position, shift = position + 1, shift + 7
            numbers.append(number | byte << shift)
            position += 1
    except IndexError:
        raise InvalidArgumentError("the data ends in the middle of a number") from None
    return numbers, position


def varint(number: int) -> bytes:
    """Writes a base-128 number."""
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def split_strings(data: bytes, position: int, lengths: list[int]) -> Array:
    """Cuts the rest of `data` into strings of the given lengths."""
    if position + sum(lengths) != len(data):
        raise InvalidArgumentError("the lengths of a tensor's strings do not add up to its size")
    strings = np.empty(len(lengths), object)
    for index, length in enumerate(lengths):
        strings[index] = data[position : position + length]
        position += length
    return strings


def write_tensor(array: Array, message: Any, abbreviate: bool = True) -> None:
    """Fills a TensorProto."""
    dtype = dtypes.as_dtype(array.dtype)
    message.dtype = dtype.as_datatype_enum
    write_shape(TensorShape(array.shape), message.tensor_shape)
    if dtype is dtypes.string:
        message.string_val.extend(array.flat)
    elif abbreviate and (array.size == 1 or (array.size and not any(array.strides))):
        field, spelling = _FIELDS[dtype]
        getattr(message, field).extend(array.flat[:1].view(spelling).tolist())
    else:
        message.tensor_content = array.tobytes()
