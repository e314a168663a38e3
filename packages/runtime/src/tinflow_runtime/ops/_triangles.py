# cython: cdivision=True, infer_types=True
"""Small triangular systems, for which NumPy has no call, and small Cholesky factors. Compiled by Cython."""

from __future__ import annotations

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import NAN, sqrt

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)
Number = cython.fused_type(cython.float, cython.double, cython.floatcomplex, cython.doublecomplex)
Real = cython.fused_type(cython.float, cython.double)

# So many columns of the solution stay in the first-level cache together.
_STRIP = cython.declare(Size, 256)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _eliminate(
    factors: cython.pointer(Number), across: Size, x: cython.pointer(Number), step: Size, row: Size, width: Size
) -> cython.void:
    """Subtracts from a row of `x` each earlier one times its factor. `across` and `step` are the strides."""
    known: Size
    column: Size
    out = x + row * step
    # Four rows at a time, so that `out` is loaded and stored less often.
    for known in range(0, row - 3, 4):
        p, f = x + known * step, factors + known * across
        q, r, s = p + step, p + 2 * step, p + 3 * step
        fp, fq, fr, fs = f[0], f[across], f[2 * across], f[3 * across]
        for column in range(width):
            out[column] = out[column] - ((fp * p[column] + fq * q[column]) + (fr * r[column] + fs * s[column]))
    for known in range(row - row % 4, row):
        p, fp = x + known * step, factors[known * across]
        for column in range(width):
            out[column] = out[column] - fp * p[column]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _solve(
    a: cython.pointer(Number), down: Size, across: Size, x: cython.pointer(Number), step: Size, size: Size, width: Size
) -> cython.void:
    """Forward substitution. `down`, `across` and `step` are the strides of `a` and of the rows of `x`."""
    row: Size
    column: Size
    for row in range(size):
        _eliminate(a + row * down, across, x, step, row, width)
        out, pivot = x + row * step, a[row * (down + across)]
        for column in range(width):
            out[column] = out[column] / pivot


@cython.cfunc
@cython.exceptval(check=False)
def _solve_all(a: cython.pointer(Number), matrices: cnp.ndarray, x: cnp.ndarray, lower: cython.bint) -> cython.void:
    size, width, element = cnp.PyArray_DIM(x, 1), cnp.PyArray_DIM(x, 2), cnp.PyArray_ITEMSIZE(x)
    down, across = cnp.PyArray_STRIDE(matrices, 1) // element, cnp.PyArray_STRIDE(matrices, 2) // element
    step: Size = cnp.PyArray_STRIDE(x, 1) // element
    out: cython.pointer(Number) = cython.cast(cython.typeof(a), cnp.PyArray_DATA(x))
    if not lower:
        # Read backward along both axes, an upper triangle is a lower one.
        a, out = a + (size - 1) * (down + across), out + (size - 1) * step
        down, across, step = -down, -across, -step
    start: Size
    for _ in range(cnp.PyArray_DIM(x, 0)):
        start = 0
        while start < width:
            _solve(a, down, across, out + start, step, size, min(_STRIP, width - start))
            start += _STRIP
        a += cnp.PyArray_STRIDE(matrices, 0) // element
        out += cnp.PyArray_STRIDE(x, 0) // element


@cython.cfunc
@cython.exceptval(check=False)
def _is_batch(x: cnp.ndarray) -> cython.bint:
    """Whether an array is matrices whose strides are whole elements."""
    if cnp.PyArray_NDIM(x) != 3 or not cnp.PyArray_ISBEHAVED_RO(x):
        return False
    return not (cnp.PyArray_STRIDE(x, 0) | cnp.PyArray_STRIDE(x, 1) | cnp.PyArray_STRIDE(x, 2)) % cnp.PyArray_ITEMSIZE(
        x
    )


def substitute(matrices: cnp.ndarray, x: cnp.ndarray, lower: cython.bint) -> None:
    """Replaces a batch of right-hand sides, whose rows are contiguous, by the solutions."""
    if not (
        _is_batch(matrices)
        and _is_batch(x)
        and cnp.PyArray_ISWRITEABLE(x)
        and cnp.PyArray_TYPE(matrices) == cnp.PyArray_TYPE(x)
        and cnp.PyArray_DIM(matrices, 0) == cnp.PyArray_DIM(x, 0)
        and cnp.PyArray_DIM(matrices, 1) == cnp.PyArray_DIM(matrices, 2) == cnp.PyArray_DIM(x, 1)
        and (cnp.PyArray_DIM(x, 2) == 1 or cnp.PyArray_STRIDE(x, 2) == cnp.PyArray_ITEMSIZE(x))
    ):
        raise ValueError("the matrices do not fit the right-hand sides")
    a, kind = cnp.PyArray_DATA(matrices), cnp.PyArray_TYPE(x)
    if kind == cnp.NPY_FLOAT32:
        _solve_all(cython.cast(cython.p_float, a), matrices, x, lower)
    elif kind == cnp.NPY_FLOAT64:
        _solve_all(cython.cast(cython.p_double, a), matrices, x, lower)
    elif kind == cnp.NPY_COMPLEX64:
        _solve_all(cython.cast(cython.pointer(cython.floatcomplex), a), matrices, x, lower)
    elif kind == cnp.NPY_COMPLEX128:
        _solve_all(cython.cast(cython.pointer(cython.doublecomplex), a), matrices, x, lower)
    else:
        raise TypeError("the matrices must be of floats or complex numbers")


@cython.cfunc
@cython.exceptval(check=False)
def _factor(u: cython.pointer(Real), size: Size) -> cython.bint:
    """Turns a symmetric matrix's upper triangle into its factor, and says whether it is positive definite."""
    row: Size
    column: Size
    for row in range(size):
        _eliminate(u + row, size, u + row, size, row, size - row)
        out = u + row * size
        if not out[row] > 0:
            return False
        pivot: Real = sqrt(out[row])
        for column in range(row, size):
            out[column] = out[column] / pivot
    return True


@cython.cfunc
@cython.exceptval(check=False)
def _factor_all(a: cython.pointer(Real), count: Size, size: Size) -> cython.void:
    row: Size
    column: Size
    for _ in range(count):
        is_definite: cython.bint = _factor(a, size)
        for row in range(size):
            for column in range(row + 1):
                entry: Real = a[column * size + row] if is_definite else NAN
                a[column * size + row] = 0
                a[row * size + column] = entry
        a += size * size


def cholesky(matrices: cnp.ndarray) -> cnp.ndarray:
    """The lower factors of a batch of real matrices, from their lower triangles. It is NaN where there is none."""
    result: cnp.ndarray = matrices.mT.copy()
    if not _is_batch(result) or cnp.PyArray_DIM(result, 1) != cnp.PyArray_DIM(result, 2):
        raise ValueError("the matrices must be square")
    a, count, size = cnp.PyArray_DATA(result), cnp.PyArray_DIM(result, 0), cnp.PyArray_DIM(result, 1)
    if cnp.PyArray_TYPE(result) == cnp.NPY_FLOAT32:
        _factor_all(cython.cast(cython.p_float, a), count, size)
    elif cnp.PyArray_TYPE(result) == cnp.NPY_FLOAT64:
        _factor_all(cython.cast(cython.p_double, a), count, size)
    else:
        raise TypeError("the matrices must be of floats")
    return result
