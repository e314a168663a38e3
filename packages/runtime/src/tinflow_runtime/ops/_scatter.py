# cython: cdivision=True, infer_types=True
"""Combining rows into those of a target, at which `ufunc.at` is slow unless they are scalars. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import int32_t
from cython.cimports.tinflow_runtime.core._ufunc import UFunc
from cython.cimports.tinflow_runtime.ops._arrays import Integers, dense, integers

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)
Narrow = cython.typedef(cython.pointer(int32_t))
Summable = cython.fused_type(cython.p_float, cython.p_double, Narrow)

_LONG_ROW = cython.declare(Size, 256)
# Where the loop for each ufunc and type number is in the ufunc's table, or -1.
_positions = cython.declare(dict, {})


@cython.cfunc
def _position(ufunc: Any, dtype: Any) -> Size:
    key = ufunc, dtype
    if key not in _positions:
        types = f"{dtype.char * 2}->{dtype.char}"
        usable = isinstance(ufunc, np.ufunc) and not ufunc.signature and dtype.isbuiltin == 1 and not dtype.hasobject
        _positions[key] = ufunc.types.index(types) if usable and types in ufunc.types else -1
    return _positions[key]


@cython.cfunc
@cython.exceptval(check=False)
def _add(target: Summable, rows: Integers, updates: Summable, count: Size, width: Size) -> cython.void:
    index: Size
    column: Size
    for index in range(count):
        out, given = target + rows[index] * width, updates + index * width
        for column in range(width):
            out[column] += given[column]


def combine(ufunc: Any, target: cnp.ndarray, rows: Any, updates: Any) -> None:
    """Does `target[rows[i]] = ufunc(target[rows[i]], updates[i])` for each i in turn, on a contiguous matrix."""
    if not cnp.PyArray_ISCARRAY(target) or cnp.PyArray_NDIM(target) != 2:
        raise ValueError("the target must be a contiguous matrix")
    kind, position = cnp.PyArray_TYPE(target), _position(ufunc, cython.cast(object, target).dtype)
    table = cython.cast(cython.pointer(UFunc), cython.cast(cython.p_void, ufunc))
    if position < 0 or table.functions == cython.NULL or table.functions[position] == cython.NULL:
        ufunc.at(target, rows, updates)
        return
    places, x = dense(rows, cnp.NPY_INT64), dense(updates, kind)
    count, width, size = cnp.PyArray_SIZE(places), cnp.PyArray_DIM(target, 1), cnp.PyArray_ITEMSIZE(target)
    if cnp.PyArray_SIZE(x) != count * width:
        raise ValueError("there must be a row of updates for each index")
    listed, out, given = integers(places), cnp.PyArray_BYTES(target), cnp.PyArray_BYTES(x)
    index: Size
    for index in range(count):
        if not 0 <= listed[index] < cnp.PyArray_DIM(target, 0):
            raise IndexError(f"the index {listed[index]} is not in [0, {cnp.PyArray_DIM(target, 0)})")
    # The ufunc's own loop has wider vectors, but takes longer to start than a short row does to add.
    is_short_sum: cython.bint = ufunc is np.add and width < _LONG_ROW
    if is_short_sum and kind == cnp.NPY_FLOAT32:
        _add(cython.cast(cython.p_float, out), listed, cython.cast(cython.p_float, given), count, width)
    elif is_short_sum and kind == cnp.NPY_FLOAT64:
        _add(cython.cast(cython.p_double, out), listed, cython.cast(cython.p_double, given), count, width)
    elif is_short_sum and kind == cnp.NPY_INT32:
        _add(cython.cast(Narrow, out), listed, cython.cast(Narrow, given), count, width)
    else:
        steps, pointers = cython.declare(cnp.npy_intp[3], [size, size, size]), cython.declare(cython.p_char[3])
        data: cython.p_void = table.data[position] if table.data != cython.NULL else cython.NULL
        for index in range(count):
            pointers[0] = pointers[2] = out + listed[index] * width * size
            pointers[1] = given + index * width * size
            table.functions[position](pointers, cython.address(width), steps, data)
