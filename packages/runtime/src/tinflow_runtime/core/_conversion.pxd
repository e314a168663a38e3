from tinflow_runtime.core._tensors cimport Tensor

cpdef Tensor convert(value, dtype=*)
cdef tuple convert_pair(x, y)
