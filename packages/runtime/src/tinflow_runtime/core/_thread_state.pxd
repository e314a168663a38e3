from libc.stdint cimport uint64_t

cdef extern from "Python.h":
    ctypedef struct PyThreadState

    PyThreadState* PyThreadState_Get()
    uint64_t PyThreadState_GetID(PyThreadState*)
