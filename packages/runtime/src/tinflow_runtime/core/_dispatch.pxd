cimport cython

from tinflow_runtime.core._kernels cimport Attempt
from tinflow_runtime.core._loops cimport Loops

cdef dict ops

@cython.final
cdef class State:
    cdef public object tracer, dispatcher
    cdef public tuple recorders

    cdef bint is_plain(self) noexcept
    cpdef add(self, recorder)
    cpdef remove(self, recorder)

cdef class Recorder:
    cdef int note(self, Dispatchable op, tuple args, dict attrs, tuple outputs, rule) except -1

cdef class Dispatchable:
    cdef public bint ready, single_output, lists_stand_alone
    cdef public dict defaults, plans
    cdef public tuple by_value, input_types
    cdef public object when_recorded
    cdef public Loops loops
    cdef public Attempt attempt

    cdef dict default_attrs(self)
    cdef dict _completed(self, dict attrs)
    cdef tuple _converted(self, tuple args)

cpdef State current()
cpdef tuple execute(Dispatchable op, tuple args, dict attrs, name=*)
cpdef tuple run_eagerly(Dispatchable op, tuple args, dict attrs)
cdef plan_for(Dispatchable op, tuple args, dict attrs)
cdef tuple run_plan(plan, tuple args)
