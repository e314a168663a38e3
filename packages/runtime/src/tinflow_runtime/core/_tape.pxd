cimport cython

from tinflow_runtime.core._recipes cimport Replayed

@cython.final
cdef class Formula:
    cdef object function
    cdef Replayed replayed
    cdef int count
    cdef int[12] kinds, places
    cdef tuple names
    cdef Py_ssize_t out_position, wanted_position

    cdef list keep(self, op, tuple args, dict attrs, tuple outputs, bint single)
    cdef apply(self, list kept, upstream, lease, wanted, bint single)

@cython.final
cdef class Rule:
    cdef readonly tuple partials
    cdef readonly Formula joint
    cdef bint single, broadcasts, sparse, zeros, insistent

@cython.final
cdef class Entry:
    cdef readonly object op, origin
    cdef readonly list edges
    cdef readonly bint live
    cdef Py_ssize_t arity
    cdef bint keeps_outputs
    cdef Rule rule
    cdef object serial, keys
    cdef list kept, blanks

    cdef void release(self)

@cython.final
cdef class Edge:
    cdef readonly object key, dtype
    cdef readonly Entry producer
    cdef readonly bint open
    cdef readonly Py_ssize_t position
    cdef object lease, like
    cdef Formula formula
    cdef list kept
