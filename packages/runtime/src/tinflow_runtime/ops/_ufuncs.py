# cython: cdivision=True, infer_types=True
"""Variants of the NumPy ufuncs whose results at special values depend on the CPU or on strides. Compiled by Cython.

`maximum` and `minimum` return their first operand when the operands are equal, as 0.0 and -0.0 are. `power` follows
C's `pow` also for the scalar exponent 0.5, where NumPy computes a square root.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import INFINITY, sqrt, sqrtf
from cython.cimports.libc.stdlib import malloc
from cython.cimports.libc.string import memcpy
from cython.cimports.tinflow_runtime.core._ufunc import InnerLoop, UFunc

cnp.import_array()
cnp.import_umath()

Size = cython.typedef(cnp.npy_intp)
Float = cython.fused_type(cython.float, cython.double)

#: The `data` argument of a replacement loop: its dtype's type number, and the ufunc and index of the original loop.
LoopInfo = cython.struct(type_number=cython.int, original=cython.pointer(UFunc), index=cython.int)

_MAXIMUM = cython.declare(object, np.maximum)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _select_strided(
    x: cython.pointer(Float),
    x_step: Size,
    y: cython.pointer(Float),
    y_step: Size,
    out: cython.pointer(Float),
    out_step: Size,
    count: Size,
    is_maximum: cython.bint,
) -> cython.void:
    index: Size
    if is_maximum:
        for index in range(count):
            first, second = x[index * x_step], y[index * y_step]
            out[index * out_step] = second if (second > first) | (second != second) else first
    else:
        for index in range(count):
            first, second = x[index * x_step], y[index * y_step]
            out[index * out_step] = second if (second < first) | (second != second) else first


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _clamp_values(
    x: cython.pointer(Float), limit: Float, out: cython.pointer(Float), count: Size, is_maximum: cython.bint
) -> cython.void:
    """Needs one instruction per vector, as `limit` is not NaN. Taking both halves at once halves the loop overhead."""
    half = count // 2
    index: Size
    if is_maximum:
        for index in range(half):
            low, high = x[index], x[half + index]
            out[index], out[half + index] = limit if limit > low else low, limit if limit > high else high
    else:
        for index in range(half):
            low, high = x[index], x[half + index]
            out[index], out[half + index] = limit if limit < low else low, limit if limit < high else high
    _select_strided(x + 2 * half, 1, cython.address(limit), 0, out + 2 * half, 1, count % 2, is_maximum)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _select_extrema(
    operands: cython.pointer(cython.pointer(Float)), count: Size, steps: cython.pointer(Size), is_maximum: cython.bint
) -> cython.void:
    """The calls with constant steps are inlined and vectorized."""
    x, y, out = operands[0], operands[1], operands[2]
    size: Size = cython.sizeof(x[0])
    limit: Float
    if steps[0] == size and steps[1] == size and steps[2] == size:
        _select_strided(x, 1, y, 1, out, 1, count, is_maximum)
    elif steps[0] == size and steps[1] == 0 and steps[2] == size and y[0] == y[0]:
        _clamp_values(x, y[0], out, count, is_maximum)
    elif steps[0] == 0 and steps[1] == size and steps[2] == size:
        limit = x[0]
        _select_strided(cython.address(limit), 0, y, 1, out, 1, count, is_maximum)
    else:
        _select_strided(x, steps[0] // size, y, steps[1] // size, out, steps[2] // size, count, is_maximum)


@cython.cfunc
@cython.exceptval(check=False)
def _run_extremum(
    pointers: cython.pp_char, count: cython.pointer(Size), steps: cython.pointer(Size), data: cython.p_void
) -> cython.void:
    info = cython.cast(cython.pointer(LoopInfo), data)
    is_maximum: cython.bint = cython.cast(cython.p_void, info.original) == cython.cast(cython.p_void, _MAXIMUM)
    if info.type_number == cnp.NPY_FLOAT32:
        _select_extrema(cython.cast(cython.pp_float, pointers), count[0], steps, is_maximum)
    else:
        _select_extrema(cython.cast(cython.pp_double, pointers), count[0], steps, is_maximum)


@cython.cfunc
@cython.exceptval(check=False)
def _try_square_roots(
    operands: cython.pointer(cython.pointer(Float)), count: Size, steps: cython.pointer(Size)
) -> cython.bint:
    """Computes the powers and returns True if the exponent is the scalar 0.5."""
    x, y, out = operands[0], operands[1], operands[2]
    if steps[1] != 0 or y[0] != 0.5:
        return False
    size: Size = cython.sizeof(x[0])
    x_step, out_step = steps[0] // size, steps[2] // size
    index: Size
    for index in range(count):
        # The square roots of -inf and -0.0 are NaN and -0.0, but their powers are inf and 0.0.
        base: Float = INFINITY if x[index * x_step] == -INFINITY else x[index * x_step] + 0
        if Float is cython.float:
            out[index * out_step] = sqrtf(base)
        else:
            out[index * out_step] = sqrt(base)
    return True


@cython.cfunc
@cython.exceptval(check=False)
def _run_power(
    pointers: cython.pp_char, count: cython.pointer(Size), steps: cython.pointer(Size), data: cython.p_void
) -> cython.void:
    info = cython.cast(cython.pointer(LoopInfo), data)
    is_done: cython.bint
    if info.type_number == cnp.NPY_FLOAT32:
        is_done = _try_square_roots(cython.cast(cython.pp_float, pointers), count[0], steps)
    else:
        is_done = _try_square_roots(cython.cast(cython.pp_double, pointers), count[0], steps)
    if not is_done:
        info.original.functions[info.index](pointers, count, steps, info.original.data[info.index])


@cython.cfunc
def _derive_ufunc(ufunc: Any, loop: InnerLoop) -> Any:
    """Returns a copy of the binary `ufunc` that runs `loop` for float32 and float64."""
    original = cython.cast(cython.pointer(UFunc), cython.cast(cython.p_void, ufunc))
    count: cython.int = ufunc.ntypes
    # A ufunc does not copy its tables, so they are never freed.
    functions = cython.cast(cython.pointer(InnerLoop), malloc(count * cython.sizeof(InnerLoop)))
    data = cython.cast(cython.pp_void, malloc(count * cython.sizeof(cython.p_void)))
    infos = cython.cast(cython.pointer(LoopInfo), malloc(count * cython.sizeof(LoopInfo)))
    if not (functions and data and infos):
        raise MemoryError
    memcpy(functions, original.functions, count * cython.sizeof(InnerLoop))
    memcpy(data, original.data, count * cython.sizeof(cython.p_void))
    types = cython.cast(cython.p_char, original.types)
    index: cython.int
    for index in range(count):
        if types[3 * index] in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
            infos[index] = LoopInfo(type_number=types[3 * index], original=original, index=index)
            functions[index], data[index] = loop, infos + index
    loops = cython.cast(cython.pointer(cnp.PyUFuncGenericFunction), functions)
    name = cython.cast(cython.p_char, original.name)
    return cnp.PyUFunc_FromFuncAndData(loops, data, types, count, 2, 1, cnp.PyUFunc_None, name, cython.NULL, 0)


maximum = _derive_ufunc(np.maximum, cython.cast(InnerLoop, _run_extremum))
minimum = _derive_ufunc(np.minimum, cython.cast(InnerLoop, _run_extremum))
power = _derive_ufunc(np.power, cython.cast(InnerLoop, _run_power))
