"""Eager calls that no plan serves well, as they turn on a value or on what a handle refers to. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.cpython.ref import PyObject, _Py_REFCNT
from cython.cimports.tinflow_runtime.core._blocks import is_whole
from cython.cimports.tinflow_runtime.core._dispatch import ops, run_eagerly
from cython.cimports.tinflow_runtime.core._kernels import Attempt
from cython.cimports.tinflow_runtime.core._loops import Loops
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, adopt
from cython.cimports.tinflow_runtime.core._variables import Storage, storage_of

cnp.import_array()

_NO_ATTRS = cython.declare(dict, {})


@cython.final
@cython.cclass
class Squaring(Attempt):
    """`x ** 2` for floats. A plan cannot see the exponent, and would take the long way of any power."""

    @cython.cfunc
    def run(self, args: tuple, attrs: dict) -> tuple:
        if type(args[0]) is not EagerTensor or type(args[1]) is not EagerTensor or attrs:
            return None
        x: EagerTensor = args[0]
        y: EagerTensor = args[1]
        if x.dtype is not y.dtype or cnp.PyArray_NDIM(y.array) or not cnp.PyArray_ISFLOAT(y.array):
            return None
        is_two: cython.bint = cnp.PyArray_GETITEM(y.array, cnp.PyArray_DATA(y.array)) == 2
        return run_eagerly(ops["Square"].prepare(), (x,), _NO_ATTRS) if is_two else None


@cython.cfunc
def _idle(handle: Any, dtype: Any) -> Storage:
    """The storage behind a handle, if it has a value of this dtype at hand. Else None."""
    storage: Storage = storage_of(cython.cast(EagerTensor, handle)) if type(handle) is EagerTensor else None
    if storage is None or storage.writer is not None or storage.dtype is not dtype or storage.array is None:
        return None
    return storage


@cython.final
@cython.cclass
class Reading(Attempt):
    """The value of a variable."""

    #: The dtype of the last call, and its number.
    dtype: Any
    code: cython.int

    @cython.cfunc
    def run(self, args: tuple, attrs: dict) -> tuple:
        storage: Storage = _idle(args[0], attrs.get("dtype")) if len(attrs) == 1 else None
        if storage is None:
            return None
        if storage.dtype is not self.dtype:
            self.dtype, self.code = storage.dtype, storage.dtype.as_datatype_enum
        return (adopt(storage.array, self.dtype, self.code),)


@cython.final
@cython.cclass
class Update(Attempt):
    """Replaces a variable's value by one of the same shape: the second input, or a ufunc of the two."""

    loops: Loops

    def __init__(self, loops: Loops = None) -> None:
        self.loops = loops

    @cython.cfunc
    def run(self, args: tuple, attrs: dict) -> tuple:
        if type(args[1]) is not EagerTensor or attrs:
            return None
        value: EagerTensor = args[1]
        storage = _idle(args[0], value.dtype)
        if storage is None or not cnp.PyArray_SAMESHAPE(storage.array, value.array):
            return None
        # Nothing from here on lets another thread run, so the update is atomic.
        array: cnp.ndarray = value.array
        if self.loops is not None:
            is_unseen: cython.bint = _Py_REFCNT(cython.cast(cython.pointer(PyObject), storage.array)) == 1
            in_place: cython.bint = is_unseen and is_whole(storage.array)
            array = self.loops.apply(storage.array, value.array, value._code, 2, in_place)
            if array is None:
                return None
        storage.array = array
        storage.version += 1
        return ()
