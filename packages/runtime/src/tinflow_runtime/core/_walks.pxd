cimport cython

from tinflow_runtime.core._tape cimport Edge, Entry, Rule

@cython.final
cdef class Walk:
    cdef object calculus
    cdef list order
    cdef set wanted
    cdef dict entries, leases, dense, waiting

    cdef int reach(self, dict table, list targets)
    cdef int admit(self, Entry entry, lease, list found)
    cdef bint includes(self, Entry entry)
    cdef bint needs(self, Edge edge)
    cdef int aim_at(self, set wanted)
    cdef int run(self, bint consume)
    cdef int add(self, key, gradient)
    cdef total(self, key)
    cdef arrived(self, key, Rule rule)
    cdef upstream(self, Entry entry)
    cdef int pull_back(self, Entry entry, lease)

cdef Walk walk_from(list targets, dict table, calculus)
