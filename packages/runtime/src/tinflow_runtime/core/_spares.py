"""Small arrays that tensors have left behind, kept for later results of the same shape. Compiled by Cython.

Making and destroying an array costs as much as a small op's arithmetic, and a program keeps meeting the same shapes.
"""

from __future__ import annotations

import cython
from cython.cimports import numpy as cnp
from cython.cimports.cpython.ref import Py_DECREF, Py_INCREF
from cython.cimports.libc.string import memcmp
from cython.cimports.tinflow_runtime.core._spares import Fields

cnp.import_array()

_MOST_BYTES = cython.declare(cnp.npy_intp, 4096)
_LAST_SHELF = cython.declare(cython.size_t, 63)
_DEPTH = cython.declare(cython.int, 8)

# Each shelf holds a reference to `count` arrays, which all have one dtype and shape.
Shelf = cython.struct(count=cython.int, arrays=cython.p_void[8])
_shelves = cython.declare(Shelf[64])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _shelf_for(rank: cython.int, dims: cython.pointer(cnp.npy_intp), kind: cython.int) -> cython.pointer(Shelf):
    mix: cython.size_t = kind
    axis: cython.int
    for axis in range(rank):
        mix = mix * 37 + dims[axis] + (dims[axis] >> 4)
    return _shelves + (mix & _LAST_SHELF)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _holds(
    shelf: cython.pointer(Shelf), rank: cython.int, dims: cython.pointer(cnp.npy_intp), kind: cython.int
) -> cython.bint:
    return (
        shelf.count > 0
        and cnp.PyArray_TYPE(cython.cast(cnp.ndarray, shelf.arrays[0])) == kind
        and cnp.PyArray_NDIM(cython.cast(cnp.ndarray, shelf.arrays[0])) == rank
        and not (rank and memcmp(cnp.PyArray_DIMS(cython.cast(cnp.ndarray, shelf.arrays[0])), dims, rank * 8))
    )


@cython.cfunc
def blank(rank: cython.int, dims: cython.pointer(cnp.npy_intp), kind: cython.int) -> cnp.ndarray:
    """`np.empty`, for NumPy's number of a dtype."""
    shelf = _shelf_for(rank, dims, kind)
    if not _holds(shelf, rank, dims, kind):
        return cnp.PyArray_EMPTY(rank, dims, kind, 0)
    shelf.count -= 1
    array = cython.cast(cnp.ndarray, shelf.arrays[shelf.count])
    Py_DECREF(array)
    return array


@cython.cfunc
@cython.exceptval(check=False)
def offer(array: cnp.ndarray) -> cython.void:
    """Takes an array that its one holder is about to drop, if it is small and like those that `blank` makes."""
    rank, dims, kind = cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), cnp.PyArray_TYPE(array)
    is_plain: cython.bint = cnp.PyArray_ISCARRAY(array) and cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA)
    if not is_plain or kind > cnp.NPY_DOUBLE or not 0 < cnp.PyArray_NBYTES(array) <= _MOST_BYTES:
        return
    if not _has_usual_strides(array):
        return
    if cython.cast(cython.pointer(Fields), cython.cast(cython.p_void, array)).weakreflist:
        return
    shelf = _shelf_for(rank, dims, kind)
    if not _holds(shelf, rank, dims, kind):
        while shelf.count:
            shelf.count -= 1
            Py_DECREF(cython.cast(object, shelf.arrays[shelf.count]))
    if shelf.count < _DEPTH:
        Py_INCREF(array)
        shelf.arrays[shelf.count] = cython.cast(cython.p_void, array)
        shelf.count += 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _has_usual_strides(array: cnp.ndarray) -> cython.bint:
    """An axis of size 1 may have any stride, by which NumPy would choose between loops that round differently."""
    stride: cnp.npy_intp = cnp.PyArray_ITEMSIZE(array)
    axis: cython.int
    for axis in range(cnp.PyArray_NDIM(array) - 1, -1, -1):
        if cnp.PyArray_STRIDE(array, axis) != stride:
            return False
        stride *= cnp.PyArray_DIM(array, axis)
    return True
