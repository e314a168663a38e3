cimport cython

from tinflow_runtime.core._kernels cimport Plan

cdef class Recipe(Plan):
    cdef object _op
    cdef list _steps
    cdef tuple _results
    cdef bint _takes_lists

    cdef tuple run(self, tuple args)
    cdef void _follow(self, list values)

@cython.final
cdef class Replayed:
    cdef readonly object function
    cdef unsigned long long _by_value
    cdef dict _recipes

    cdef call(self, first, list others)
    cdef replay(self, first, list others)
