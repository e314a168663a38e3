"""Python and NumPy values as arrays, under TensorFlow's dtype rules."""

from __future__ import annotations

import reprlib
from typing import Any, TypeAlias

import numpy as np

from tinflow_runtime.core import dtypes
from tinflow_runtime.core.dtypes import DType

Array: TypeAlias = np.ndarray[Any, Any]

# The kinds of dtype that a Python value of each kind may be given.
_ACCEPTED = {"b": "biuf", "i": "iufc", "u": "iufc", "f": "fc", "c": "c"}
_SEQUENCES = (list, tuple)


def to_array(value: Any, dtype: DType | None = None) -> tuple[Array, DType]:
    """Returns a new array holding `value`, and its DType."""
    from_numpy = isinstance(value, np.ndarray | np.generic)
    first = value if from_numpy else _first_leaf(value)
    if isinstance(first, str | bytes) or (from_numpy and value.dtype.kind in "SUOT" and _is_text(value)):
        if dtype not in (None, dtypes.string):
            raise TypeError(f"Cannot convert {reprlib.repr(value)} to a tensor of dtype {dtype.name}")
        return _encoded(value), dtypes.string
    array = _numbers(value, dtype)
    kind = dtypes.as_dtype(array.dtype).kind
    if dtype is None:
        dtype = _natural_dtype(array, typed=hasattr(first, "dtype") or hasattr(first, "__array__"))
    elif array.size and dtype.kind not in ("biufc" if from_numpy else _ACCEPTED[kind]):
        raise TypeError(f"Cannot convert {reprlib.repr(value)} to a tensor of dtype {dtype.name}")
    with np.errstate(all="ignore"):
        return array.astype(dtype.numpy, order="C", copy=not isinstance(value, _SEQUENCES)), dtype


def box(item: object) -> Array:
    """Returns the scalar array of a resource or variant tensor."""
    array = np.empty((), object)
    array[()] = item
    return array


def _first_leaf(value: Any) -> Any:
    while isinstance(value, _SEQUENCES) and value:
        value = value[0]
    return value.flat[0] if isinstance(value, np.ndarray) and value.size else value


def _is_text(array: Any) -> bool:
    return array.dtype.kind != "O" or not array.size or isinstance(array.flat[0], str | bytes)


def _encoded(value: Any) -> Array:
    array = np.array(value, dtype=object, order="C")
    flat = array.reshape(-1)
    for index, item in enumerate(flat):
        if isinstance(item, _SEQUENCES):
            raise ValueError("Can't convert non-rectangular Python sequence to Tensor.")
        if not isinstance(item, str | bytes):
            raise ValueError(f"Can't convert a sequence that mixes strings with {item!r} to Tensor.")
        flat[index] = item.encode() if isinstance(item, str) else bytes(item)
    return array


def _numbers(value: Any, dtype: DType | None) -> Array:
    try:
        array = np.asarray(value)
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise ValueError("Can't convert non-rectangular Python sequence to Tensor.") from None
    if array.dtype == object and dtype in dtypes.INEXACT and all(type(item) in (int, float) for item in array.flat):
        return array.astype(np.float64)  # NumPy has no integer dtype for a Python int of more than 64 bits.
    if array.dtype.kind in "SUOTMm":
        raise ValueError(f"Attempt to convert a value ({reprlib.repr(value)}) with an unsupported type to a Tensor.")
    return array


def _natural_dtype(array: Array, typed: bool) -> DType:
    """Python's floats become float32, and its ints int32 where they fit."""
    if not typed and array.dtype == np.float64:
        return dtypes.float32
    if not typed and array.dtype == np.int64 and np.array_equal(array, array.astype(np.int32)):
        return dtypes.int32
    return dtypes.as_dtype(array.dtype)
