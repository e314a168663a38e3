"""What a plan depends on, written as words to look it up by: dtypes, shapes and plain values. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.cpython.long import PyLong_AsLongLongAndOverflow
from cython.cimports.cpython.unicode import PyUnicode_AsUTF8AndSize
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.tinflow_runtime.core._keys import WORDS, Key
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor

from tinflow_runtime.core.dims import UNKNOWN
from tinflow_runtime.core.dtypes import DType

cnp.import_array()

_DTYPE = cython.declare(object, DType)
_UNKNOWN = cython.declare(object, UNKNOWN)
_LONGEST = cython.declare(cython.Py_ssize_t, 64)
# The low three bits of an item's first word. They are 0 in the address of an object that lives for ever.
_TENSOR = cython.declare(int64_t, 1)
_INT = cython.declare(int64_t, 2)
_FLOAT = cython.declare(int64_t, 3)
_TEXT = cython.declare(int64_t, 4)
_SEQUENCE = cython.declare(int64_t, 5)
_GAP = cython.declare(int64_t, 6)


def out_of_scope(tensor: Any) -> TypeError:
    """The error for a graph's tensor that is given to an eager op."""
    return TypeError(
        f"{tensor!r} is out of scope: it belongs to a graph, and was used outside it. "
        "Return it from the tf.function that made it, or run it in a Session."
    )


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _add_word(key: cython.pointer(Key), word: int64_t) -> cython.void:
    if key.used < WORDS:
        key.words[key.used] = word
        key.used += 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _add_bytes(key: cython.pointer(Key), data: cython.p_void, size: cython.Py_ssize_t) -> cython.void:
    end: cython.Py_ssize_t = key.used + ((size + 7) >> 3)
    if size and end < WORDS:
        key.words[end - 1] = 0
        memcpy(key.words + key.used, data, size)
    key.used = min(end, WORDS)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _add_tensor(key: cython.pointer(Key), tensor: EagerTensor, by_value: cython.bint) -> cython.void:
    rank: cython.int = cnp.PyArray_NDIM(tensor.array)
    axis: cython.int
    _add_word(key, _TENSOR | tensor._code << 3 | rank << 16)
    for axis in range(rank):
        _add_word(key, cnp.PyArray_DIM(tensor.array, axis))
    if by_value:
        _add_elements(key, tensor.array)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _add_elements(key: cython.pointer(Key), array: cnp.ndarray) -> cython.void:
    if cnp.PyArray_TYPE(array) == cnp.NPY_OBJECT or not cnp.PyArray_ISCARRAY_RO(array):
        key.used = WORDS
    else:
        _add_bytes(key, cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))


@cython.cfunc
@cython.exceptval(-1, check=False)
def add_tensors(key: cython.pointer(Key), arg: Any, by_value: cython.bint) -> cython.int:
    """Adds an input of an op: a tensor, or a tuple of them."""
    if type(arg) is EagerTensor:
        _add_tensor(key, cython.cast(EagerTensor, arg), by_value)
    elif type(arg) is tuple:
        _add_word(key, _SEQUENCE | len(cython.cast(tuple, arg)) << 3)
        for item in cython.cast(tuple, arg):
            add_tensors(key, item, by_value)
    elif isinstance(arg, EagerTensor):
        key.used = WORDS  # Its value is not at hand.
    else:
        raise out_of_scope(arg)
    return 0


@cython.cfunc
@cython.exceptval(-1, check=False)
def add_value(key: cython.pointer(Key), value: Any, by_value: cython.bint, tensors: list) -> cython.int:
    """Adds plain data. If there is a list for them, that may hold `tensors`, which join it unless taken by value."""
    if value is False or value is True or value is None or value is _UNKNOWN or type(value) is _DTYPE:
        _add_word(key, cython.cast(cython.Py_ssize_t, cython.cast(cython.p_void, value)))
    elif type(value) is EagerTensor and tensors is not None:
        _add_tensor(key, cython.cast(EagerTensor, value), by_value)
        if not by_value:
            tensors.append(value)
    elif type(value) is int:
        overflow: cython.int = 0
        _add_word(key, _INT)
        _add_word(key, PyLong_AsLongLongAndOverflow(value, cython.address(overflow)))
        key.has_gaps |= overflow != 0
    elif type(value) is float:
        number: cython.double = value
        _add_word(key, _FLOAT)
        _add_bytes(key, cython.address(number), 8)
    elif (type(value) is tuple or type(value) is list) and len(value) <= _LONGEST:
        _add_word(key, _SEQUENCE | len(value) << 3)
        for item in value:
            add_value(key, item, by_value, tensors)
    elif type(value) is dict and tensors is not None:  # All of an op's attrs, whose names go without saying.
        for item in cython.cast(dict, value).values():
            add_value(key, item, False, None)
    elif type(value) is str and len(value) <= _LONGEST and value.isascii():
        size: cython.Py_ssize_t = 0
        text = cython.cast(cython.p_void, PyUnicode_AsUTF8AndSize(value, cython.address(size)))
        _add_word(key, _TEXT | size << 3)
        _add_bytes(key, text, size)
    else:
        _add_word(key, _GAP)
        key.has_gaps = True
    return 0


@cython.cfunc
def finish(key: cython.pointer(Key)) -> bytes:
    """The words, or None if there were too many or a value was not at hand."""
    if key.used >= WORDS:
        return None
    return PyBytes_FromStringAndSize(cython.cast(cython.p_char, key.words), key.used * 8)


def describe_call(args: tuple, by_value: tuple, attrs: dict) -> bytes | None:
    """All that a shape rule can know of a call on tensors of any kind; None if that is not plain data."""
    key = cython.declare(Key)
    key.used = key.has_gaps = 0
    index: cython.Py_ssize_t
    if len(args) != len(by_value):
        return None
    for index in range(len(args)):
        _add_specs(cython.address(key), args[index], by_value[index])
    for value in attrs.values():
        add_value(cython.address(key), value, False, None)
    return None if key.has_gaps else finish(cython.address(key))


@cython.cfunc
@cython.exceptval(-1, check=False)
def _add_specs(key: cython.pointer(Key), arg: Any, by_value: cython.bint) -> cython.int:
    if type(arg) is tuple:
        _add_word(key, _SEQUENCE | len(cython.cast(tuple, arg)) << 3)
        for item in cython.cast(tuple, arg):
            _add_specs(key, item, by_value)
        return 0
    spec = arg.spec
    value = spec.value
    while spec is not None:  # Through the contents of a handle.
        add_value(key, spec.dtype, False, None)
        add_value(key, spec.dims, False, None)
        spec = spec.contents
    # Some rules are more exact if they know a scalar or a shape, without needing to.
    is_told: cython.bint = value is not None and (by_value or value.size <= _LONGEST)
    _add_word(key, _TENSOR | is_told << 3)
    if is_told:
        _add_elements(key, value)
    return 0
