cdef class Plan:
    cdef public object otherwise

    cdef tuple run(self, tuple args)

cdef class Attempt:
    cdef tuple run(self, tuple args, dict attrs)

cdef class KernelCall(Plan):
    cdef object op, kernel
    cdef tuple operands, dtypes
    # For a single numeric output: its dtype, that dtype's number, and NumPy's.
    cdef object _dtype
    cdef int _code, _type
    cdef bint _stateful

    cdef _operand(self, tuple args, Py_ssize_t index)
    cdef tuple run(self, tuple args)
