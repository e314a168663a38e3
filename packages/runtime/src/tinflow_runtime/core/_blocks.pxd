cimport cython
cimport numpy as cnp

cdef extern from "<stdlib.h>" nogil:
    void* aligned_alloc(size_t, size_t)

@cython.final
cdef class Block:
    cdef void* address
    cdef size_t size

cdef Block new_block(size_t size)
cdef cnp.ndarray new_array(int rank, cnp.npy_intp* dims, int kind, size_t nbytes)
cdef cnp.ndarray copy(cnp.ndarray array)
cpdef bint is_whole(cnp.ndarray array) noexcept
