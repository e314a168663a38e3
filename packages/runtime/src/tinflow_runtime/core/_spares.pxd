cimport numpy as cnp

cdef extern from "numpy/ndarraytypes.h":
    ctypedef struct Fields "PyArrayObject_fields":
        void* weakreflist

cdef cnp.ndarray blank(int rank, cnp.npy_intp* dims, int kind)
cdef void offer(cnp.ndarray array) noexcept
