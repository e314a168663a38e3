# The part of NumPy's ufunc object that holds its typed inner loops.
from numpy cimport npy_intp

cdef extern from "numpy/ufuncobject.h":
    ctypedef void (*InnerLoop "PyUFuncGenericFunction")(char**, const npy_intp*, const npy_intp*, void*) noexcept

    ctypedef struct UFunc "PyUFuncObject":
        InnerLoop* functions
        void** data
        const char* types
        const char* name
