"""DLPack capsules to and from arrays. NumPy does the work, except for bfloat16, which travels through it as uint16."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import dtypes
from tinflow_runtime.core.dtypes import DType
from tinflow_runtime.core.literals import Array

#: DLPack's device type and number for host memory.
CPU = (1, 0)

#: TensorFlow aborts the process when a kernel reads an imported tensor with less alignment.
_ALIGNMENT = 64

# By capsule name, where the DLTensor begins in what the capsule points to; then where its type code lies in that.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_CODE_OFFSET = 20
_UINT16, _BFLOAT16 = [1, 16], [4, 16]


class _ImportedBuffer:
    """The base of every array that views imported memory."""

    def __init__(self, array: Array) -> None:
        self.__array_interface__, self._owner = array.__array_interface__, array


def is_imported(array: Array) -> bool:
    """Whether the array views memory that its DLPack producer can still write, so that nothing derived may be kept."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    return isinstance(base, _ImportedBuffer)


def _copy_aligned(array: Array) -> Array:
    buffer = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    result = np.ndarray(array.shape, array.dtype, buffer, -buffer.ctypes.data % _ALIGNMENT)
    result[...] = array
    return result


def export(
    array: Array, dtype: DType, *, max_version: tuple[int, int] | None = None, copy: bool | None = None, **options: Any
) -> Any:
    """A capsule of the array's memory, which says that it is read-only if the consumer's version can.

    An array that is not aligned is copied, unless the consumer passes `copy=False`.
    """
    if dtype.kind in "SO":
        raise InvalidArgumentError(f"DLPack has no type for {dtype.name}; it takes numbers and bool")
    view = array.view(np.uint16 if dtype is dtypes.bfloat16 else array.dtype)
    if copy or (copy is None and view.ctypes.data % _ALIGNMENT):
        view = _copy_aligned(view)
    if max_version is not None and max_version[0] >= 1:
        view.flags.writeable = bool(copy)
    elif not view.flags.writeable:
        # The older capsule has no such flag, so NumPy would refuse to make it.
        interface = {**view.__array_interface__, "data": (view.ctypes.data, False)}
        view = np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))
    capsule = view.__dlpack__(max_version=max_version, **options)
    if dtype is dtypes.bfloat16:
        _element_type(capsule)[:] = _BFLOAT16
    return capsule


def consume(capsule: Any) -> tuple[Array, DType]:
    """The array that shares a capsule's memory, and its dtype."""
    element_type = _element_type(capsule)
    is_bfloat16 = element_type[:] == _BFLOAT16
    if is_bfloat16:
        element_type[:] = _UINT16
    try:
        array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: CPU))
    except (BufferError, RuntimeError, ValueError) as error:
        raise InvalidArgumentError(f"Cannot import this DLPack tensor: {error}") from None
    finally:
        if is_bfloat16:
            element_type[:] = _BFLOAT16
    if not array.flags.c_contiguous:
        raise InvalidArgumentError(
            f"Only compact row-major DLPack tensors import, not shape {array.shape} with byte strides {array.strides}"
        )
    array.flags.writeable = False
    array = np.asarray(_ImportedBuffer(array))
    return (
        (array.view(dtypes.bfloat16.numpy), dtypes.bfloat16) if is_bfloat16 else (array, dtypes.as_dtype(array.dtype))
    )


def _element_type(capsule: Any) -> Any:
    """The type code and bit count of an unconsumed capsule, in place."""
    import ctypes

    arguments = ctypes.py_object, ctypes.c_char_p
    is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, *arguments)(("PyCapsule_IsValid", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)(("PyCapsule_GetPointer", ctypes.pythonapi))
    for name, offset in _TENSOR_OFFSETS.items():
        if is_valid(ctypes.py_object(capsule), name):
            return (ctypes.c_uint8 * 2).from_address(pointer(capsule, name) + offset + _CODE_OFFSET)
    raise InvalidArgumentError(f"Expected a capsule named 'dltensor', which can be consumed only once, not {capsule!r}")
