"""Python and NumPy values as tensors. Compiled by Cython; `literals` has the rules for the less common ones."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.cpython.long import PyLong_AsLongLongAndOverflow
from cython.cimports.libc.stdint import int32_t
from cython.cimports.tinflow_runtime.core._blocks import copy
from cython.cimports.tinflow_runtime.core._dispatch import current, ops
from cython.cimports.tinflow_runtime.core._spares import blank
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, Operand, Tensor, adopt
from cython.cimports.tinflow_runtime.core._variables import Mutable

from tinflow_runtime.core import dtypes
from tinflow_runtime.core.literals import to_array
from tinflow_runtime.core.tracebacks import trimmed

cnp.import_array()

_FLOAT32 = cython.declare(object, dtypes.float32)
_FLOAT64 = cython.declare(object, dtypes.float64)
_INT32 = cython.declare(object, dtypes.int32)
_INT64 = cython.declare(object, dtypes.int64)
_NDARRAY = cython.declare(object, np.ndarray)
_DTYPE_OF = cython.declare(dict, {t.numpy: t for t in (dtypes.NUMBERS | dtypes.BOOL) - {dtypes.bfloat16}})


@cython.ccall
def convert(value: Any, dtype: Any = None) -> Tensor:
    """Returns `value` as a tensor. `dtype` guides Python and NumPy values; tensors and variables keep theirs."""
    if type(value) is EagerTensor:
        return cython.cast(Tensor, value)
    if type(value) is not float and isinstance(value, Operand):
        if isinstance(value, Mutable):
            return cython.cast(Mutable, value).read()
        return value if isinstance(value, Tensor) else value._as_tensor()
    tensor: Tensor = _from_number(value, dtype)
    if tensor is None:
        if hasattr(value, "_as_tensor"):
            return value._as_tensor()
        if isinstance(value, (list, tuple)) and (inner := _first_operand(value)) is not None:
            return ops["Pack"]([convert(item, inner.dtype) for item in value])
        try:
            array, dtype = to_array(value, dtype)
        except Exception as error:
            raise trimmed(error)  # noqa: B904
        tensor = adopt(array, dtype, dtype.as_datatype_enum)
    state = current()
    if state.tracer is not None:
        return state.tracer.constant(tensor)
    return tensor if state.dispatcher is None else state.dispatcher.constant(tensor)


@cython.cfunc
def _first_operand(items: Any) -> Any:
    for item in items:
        found = _first_operand(item) if isinstance(item, (list, tuple)) else item
        if isinstance(found, Operand):
            return found
    return None


@cython.cfunc
def _from_number(value: Any, dtype: Any) -> EagerTensor:
    """The quick way for the commonest literals: a number, a plain array, a list or table of small ints. Else None."""
    array: cnp.ndarray
    kind = type(value)
    if kind is _NDARRAY:
        found = _DTYPE_OF.get(value.dtype)
        if found is not None and (dtype is None or dtype is found):
            return adopt(copy(value), found, found.as_datatype_enum)
    elif kind is float or (kind is int and (dtype is _FLOAT32 or dtype is _FLOAT64)):
        if dtype is None or dtype is _FLOAT32:
            array = blank(0, cython.NULL, cnp.NPY_FLOAT32)
            cython.cast(cython.p_float, cnp.PyArray_DATA(array))[0] = cython.cast(cython.double, value)
            return adopt(array, _FLOAT32, 1)
        if dtype is _FLOAT64:
            array = blank(0, cython.NULL, cnp.NPY_FLOAT64)
            cython.cast(cython.p_double, cnp.PyArray_DATA(array))[0] = value
            return adopt(array, _FLOAT64, 2)
    elif kind is int and dtype is _INT64 and -(1 << 63) <= value < 1 << 63:
        array = blank(0, cython.NULL, cnp.NPY_INT64)
        cython.cast(cython.p_longlong, cnp.PyArray_DATA(array))[0] = value
        return adopt(array, _INT64, 9)
    elif (dtype is None or dtype is _INT32) and (kind is int or ((kind is list or kind is tuple) and value)):
        dims = cython.declare(cnp.npy_intp[2])
        rank: cython.int = 0
        rows: Any = ((value,),)
        if kind is not int:
            rank = 2 if type(value[0]) is list or type(value[0]) is tuple else 1
            dims[0], dims[1] = len(value), len(value[0]) if rank == 2 else 0
            rows = value if rank == 2 else (value,)
        array = blank(rank, dims, cnp.NPY_INT32)
        data = cython.cast(cython.pointer(int32_t), cnp.PyArray_DATA(array))
        length: cnp.npy_intp = dims[rank - 1] if rank else 1
        for row in rows:
            if not _copy_ints(row, data, length):
                return None
            data += length
        return adopt(array, _INT32, 3)
    return None


@cython.cfunc
def _copy_ints(items: Any, data: cython.pointer(int32_t), length: cython.Py_ssize_t) -> cython.bint:
    """Whether the items are `length` ints, at least one, that all fit."""
    if not (type(items) is list or type(items) is tuple) or not 0 < len(items) == length:
        return False
    overflow: cython.int = 0
    for item in items:
        if type(item) is not int:
            return False
        number: cython.longlong = PyLong_AsLongLongAndOverflow(item, cython.address(overflow))
        data[0] = cython.cast(int32_t, number)
        if overflow or data[0] != number:
            return False
        data += 1
    return True


@cython.cfunc
def convert_pair(x: Any, y: Any) -> tuple:
    """Converts two operands; a Python value takes the other's dtype."""
    if type(x) is EagerTensor and type(y) is EagerTensor:
        return x, y
    if type(x) is EagerTensor or isinstance(x, Operand) or not isinstance(y, Operand):
        first = convert(x)
        return first, convert(y, first.dtype)
    second = convert(y)
    return convert(x, second.dtype), second
