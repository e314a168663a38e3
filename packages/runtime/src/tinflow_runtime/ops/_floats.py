# cython: infer_types=True
"""Loops over floats for which NumPy needs several passes, or has CPU-dependent results. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from cython.cimports.tinflow_runtime.core._spares import blank

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)
Float = cython.fused_type(cython.float, cython.double)
Unsigned = cython.fused_type(uint8_t, uint16_t, uint32_t, uint64_t)

# With a constant in its place, the C compiler turns a selection into a branch and does not vectorize the loop.
_INT32_MIN = cython.declare(cython.float, -(2.0**31))


@cython.cfunc
@cython.inline
def _as_contiguous(x: Any) -> cnp.ndarray:
    return x if cnp.PyArray_CheckExact(x) and cnp.PyArray_ISCARRAY_RO(x) else np.array(x, order="C")


@cython.cfunc
@cython.exceptval(check=False)
def _has_masked_bits(bits: cython.pointer(Unsigned), count: Size, mask: uint64_t, pattern: uint64_t) -> cython.bint:
    own_mask: Unsigned = mask
    own_pattern: Unsigned = pattern
    has_match: Unsigned = 0
    index: Size
    for index in range(count):
        has_match |= bits[index] & own_mask == own_pattern
    return has_match != 0


@cython.cfunc
def _has_zero_bits(values: Any, negative_only: cython.bint) -> cython.bint:
    x = _as_contiguous(values)
    data, item_size, count = cnp.PyArray_DATA(x), cnp.PyArray_ITEMSIZE(x), cnp.PyArray_SIZE(x)
    sign_bit: uint64_t = cython.cast(uint64_t, 1) << 8 * item_size - 1
    pattern: uint64_t = sign_bit if negative_only else 0
    mask: uint64_t = pattern | sign_bit - 1
    if item_size == 2:
        return _has_masked_bits(cython.cast(cython.pointer(uint16_t), data), count, mask, pattern)
    if item_size == 4:
        return _has_masked_bits(cython.cast(cython.pointer(uint32_t), data), count, mask, pattern)
    return _has_masked_bits(cython.cast(cython.pointer(uint64_t), data), count, mask, pattern)


def has_zeros(x: Any) -> bool:
    """Returns whether the float array `x` contains 0.0 or -0.0."""
    return _has_zero_bits(x, False)


@cython.ccall
def depends_on_zero_order(extrema: Any, x: Any) -> cython.bint:
    """Returns whether the `extrema` of the float array `x` may have involved a tie between 0.0 and -0.0."""
    return _has_zero_bits(extrema, False) and _has_zero_bits(x, True)


def convert_to_integers(values: Any, dtype: cnp.dtype, intermediate_size: Size) -> cnp.ndarray:
    """Casts float32 or float64 `values` as `casts` defines, through a signed integer of `intermediate_size` bytes."""
    x = _as_contiguous(values)
    result = blank(cnp.PyArray_NDIM(x), cnp.PyArray_DIMS(x), dtype.type_num)
    if cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT32:
        _convert_floats(cython.cast(cython.p_float, cnp.PyArray_DATA(x)), result, intermediate_size)
    else:
        _convert_floats(cython.cast(cython.p_double, cnp.PyArray_DATA(x)), result, intermediate_size)
    return result


@cython.cfunc
@cython.exceptval(check=False)
def _convert_floats(x: cython.pointer(Float), result: cnp.ndarray, intermediate_size: Size) -> cython.void:
    out, item_size, count = cnp.PyArray_DATA(result), cnp.PyArray_ITEMSIZE(result), cnp.PyArray_SIZE(result)
    if item_size == 1:
        _convert_through_int32(x, cython.cast(cython.pointer(uint8_t), out), count)
    elif item_size == 2:
        _convert_through_int32(x, cython.cast(cython.pointer(uint16_t), out), count)
    elif intermediate_size == 4:
        _convert_through_int32(x, cython.cast(cython.pointer(uint32_t), out), count)
    elif item_size == 4:
        _convert_through_int64(x, cython.cast(cython.pointer(uint32_t), out), count, False)
    else:
        _convert_through_int64(x, cython.cast(cython.pointer(uint64_t), out), count, cnp.PyArray_ISUNSIGNED(result))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _convert_through_int32(x: cython.pointer(Float), out: cython.pointer(Unsigned), count: Size) -> cython.void:
    lowest: Float = _INT32_MIN
    index: Size
    for index in range(count):
        out[index] = cython.cast(int32_t, x[index] if abs(x[index]) < -lowest else lowest)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _convert_through_int64(
    x: cython.pointer(Float), out: cython.pointer(Unsigned), count: Size, is_uint64: cython.bint
) -> cython.void:
    limit: Float = 2.0**63
    index: Size
    for index in range(count):
        if abs(x[index]) < limit:
            out[index] = cython.cast(int64_t, x[index])
        elif is_uint64 and 0 < x[index] < 2 * limit:
            out[index] = cython.cast(uint64_t, x[index])
        else:
            out[index] = cython.cast(int64_t, -limit)
