cimport cython
cimport numpy as cnp

from tinflow_runtime.core._tensors cimport EagerTensor
from tinflow_runtime.core._ufunc cimport InnerLoop

@cython.final
cdef class Loops:
    cdef InnerLoop[24] _functions
    cdef void* _data[24]
    cdef bint _gives_bool, _slow_on_scalars

    cdef EagerTensor run(self, EagerTensor x, EagerTensor y, int arity)
    cdef cnp.ndarray apply(self, cnp.ndarray x, cnp.ndarray y, int code, int arity, bint in_place)
