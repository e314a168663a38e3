cimport numpy as cnp
from libc.stdint cimport uint64_t

from tinflow_runtime.core._tensors cimport EagerTensor, Operand, Tensor

cdef class WriteLock:
    cdef list _written, _read, _outer_locks, _gates
    cdef object publish
    cdef uint64_t _thread
    cdef bint is_in_place, is_superseded

    cdef bint is_owned(self) noexcept
    cdef void wait(self)
    cdef void acquire(self)
    cdef void release(self)

cdef class Storage:
    cdef object __weakref__
    cdef public cnp.ndarray array
    cdef public object dtype, owner
    cdef readonly WriteLock writer
    cdef public long long version

    cpdef cnp.ndarray get_array(self)
    cpdef cnp.ndarray get_unshared_array(self)

cdef class Mutable(Operand):
    cdef tuple _handles
    cdef dict _read_attrs

    cdef Tensor read(self)
    cdef Tensor _checked(self, value)

cdef Storage storage_of(EagerTensor handle)
