cpdef bint depends_on_zero_order(extrema, x)
