# How the native kernels reach the elements of arrays. Only `dense` may be given an array that they did not make.
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t, uint8_t

ctypedef uint8_t* Bytes
ctypedef int64_t* Integers

# These take a borrowed pointer. Counting a reference would write to each string, which costs more than reading it.
cdef extern from "Python.h":
    bint PyBytes_CheckExact(PyObject*)
    Py_ssize_t Py_SIZE(PyObject*)
    char* PyBytes_AsString(PyObject*) except NULL


cdef inline cnp.ndarray dense(x, int kind):
    """`x` or a copy of it, of this type number, aligned and in row-major order."""
    return cnp.PyArray_FROM_OTF(x, kind, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)


cdef inline cnp.ndarray like(cnp.ndarray x, int kind):
    """A new array with the shape of `x`."""
    return cnp.PyArray_EMPTY(cnp.PyArray_NDIM(x), cnp.PyArray_DIMS(x), kind, 0)


cdef inline cnp.ndarray vector(cnp.npy_intp size, int kind):
    """A new vector."""
    return cnp.PyArray_EMPTY(1, &size, kind, 0)


cdef inline Integers integers(cnp.ndarray x) noexcept:
    """The elements of an int64 array."""
    return <Integers>cnp.PyArray_DATA(x)


cdef inline object item(cnp.ndarray x, Py_ssize_t index):
    """An element of an array of objects, in which NumPy lets a null pointer stand for None."""
    cdef PyObject* found = (<PyObject**>cnp.PyArray_DATA(x))[index]
    return <object>found if found else None


cdef inline void put(cnp.ndarray x, Py_ssize_t index, value) noexcept:
    """Replaces an element of an array of objects."""
    cdef PyObject** place = <PyObject**>cnp.PyArray_DATA(x) + index
    Py_INCREF(value)
    Py_XDECREF(place[0])
    place[0] = <PyObject*>value


cdef inline Py_ssize_t read(cnp.ndarray x, Py_ssize_t index, Bytes* data) except -1:
    """The length of a string of an array of objects. `data`, unless null, is pointed at its bytes, which a 0 follows."""
    cdef PyObject* found = (<PyObject**>cnp.PyArray_DATA(x))[index]
    if not found or not (PyBytes_CheckExact(found) or isinstance(<object>found, bytes)):
        raise TypeError("the array must hold bytes")
    if data:
        data[0] = <Bytes>PyBytes_AsString(found)
    return Py_SIZE(found)


cdef inline object text(Bytes data, Py_ssize_t size):
    """A new string. If `data` is null, it is yet to be filled."""
    return PyBytes_FromStringAndSize(<char*>data, size)
