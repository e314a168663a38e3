from libc.stdint cimport int64_t

cdef enum:
    WORDS = 256

ctypedef struct Key:
    Py_ssize_t used
    # Whether there was a value for which the words only have a placeholder.
    bint has_gaps
    int64_t[WORDS] words

cdef int add_tensors(Key* key, arg, bint by_value) except -1
cdef int add_value(Key* key, value, bint by_value, list tensors) except -1
cdef bytes finish(Key* key)
