cimport numpy as cnp

cdef class Operand:
    cdef object __weakref__
    cdef public object dtype

cdef class Tensor(Operand):
    cdef public object history, assigner
    cdef object _uid

    cdef identity(self)

cdef class EagerTensor(Tensor):
    cdef readonly cnp.ndarray array
    cdef public object placement
    cdef int _code

    cpdef EagerTensor twin(self)
    cdef tuple sizes(self)
    cdef cnp.ndarray dense(self)

cdef EagerTensor adopt(cnp.ndarray array, object dtype, int code)
cpdef EagerTensor wrap(value, dtype)
