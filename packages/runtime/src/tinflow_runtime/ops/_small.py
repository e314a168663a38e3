# cython: cdivision=True
"""Plans for ops on small tensors, where starting a NumPy call takes longer than the work. Compiled by Cython.

`shortcuts` says which calls they serve. They trust it: their inputs have the dtypes and shapes that they were made for.
"""

from __future__ import annotations

import math
from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import NAN, erf, erfc
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.string import memcmp, memcpy, memset
from cython.cimports.tinflow_runtime.core._kernels import Plan
from cython.cimports.tinflow_runtime.core._loops import Loops
from cython.cimports.tinflow_runtime.core._spares import blank
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, adopt
from cython.cimports.tinflow_runtime.ops._floats import depends_on_zero_order

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)
Reals = cython.fused_type(cython.p_float, cython.p_double)
Narrow = cython.typedef(cython.p_int)
Wide = cython.typedef(cython.p_longlong)
Words = cython.fused_type(Narrow, Wide)

#: As in NumPy.
MOST_AXES = 64

_WIDE_ROW = cython.declare(Size, 8)


@cython.cfunc
@cython.inline
def _dense(tensor: EagerTensor) -> cnp.ndarray:
    return tensor.dense()


@cython.cclass
class _Shaped(Plan):
    """A plan with one output, of these dims and this dtype."""

    dims: cnp.npy_intp[64]
    rank: cython.int
    dtype: Any
    code: cython.int
    kind: cython.int

    def __init__(self, dims: tuple, dtype: Any) -> None:
        self.rank, self.dtype, self.code, self.kind = len(dims), dtype, dtype.as_datatype_enum, dtype.numpy.num
        for axis, size in enumerate(dims[:MOST_AXES]):
            self.dims[axis] = size

    @cython.cfunc
    def output(self) -> EagerTensor:
        return adopt(blank(self.rank, self.dims, self.kind), self.dtype, self.code)


@cython.final
@cython.cclass
class Reshaping(_Shaped):
    """The first input with other dims."""

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        x: EagerTensor = args[0]
        if cnp.PyArray_NDIM(x.array) == self.rank and not memcmp(cnp.PyArray_DIMS(x.array), self.dims, self.rank * 8):
            return (adopt(x.array, self.dtype, self.code),)
        dims = cython.declare(cnp.PyArray_Dims)
        dims.ptr, dims.len = self.dims, self.rank
        return (adopt(cnp.PyArray_Newshape(x.array, cython.address(dims), cnp.NPY_CORDER), self.dtype, self.code),)


@cython.cclass
class _AlongAxes(_Shaped):
    """A plan that sees its input as `outer` blocks of `length` rows of `inner` elements."""

    outer: Size
    length: Size
    inner: Size

    def __init__(self, dims: tuple, dtype: Any, input_dims: tuple, start: int, stop: int) -> None:
        _Shaped.__init__(self, dims, dtype)
        self.outer, self.length, self.inner = map(
            math.prod, (input_dims[:start], input_dims[start:stop], input_dims[stop:])
        )


@cython.cclass
class Reduction(_AlongAxes):
    """The sum of floats over the axes from `start` to `stop`; with a `sign`, their maximum (1) or minimum (-1)."""

    sign: cython.int

    def __init__(self, dims: tuple, dtype: Any, input_dims: tuple, start: int, stop: int, sign: int) -> None:
        _AlongAxes.__init__(self, dims, dtype, input_dims, start, stop)
        self.sign = sign

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        x, result = _dense(args[0]), self.output()
        source, target = cnp.PyArray_DATA(x), cnp.PyArray_DATA(result.array)
        if self.kind == cnp.NPY_FLOAT32:
            _reduce(self, cython.cast(cython.p_float, source), cython.cast(cython.p_float, target))
        else:
            _reduce(self, cython.cast(cython.p_double, source), cython.cast(cython.p_double, target))
        return self.otherwise(args) if self.sign and depends_on_zero_order(result.array, x) else (result,)


@cython.cfunc
@cython.exceptval(check=False)
def _reduce(plan: Reduction, x: Reals, out: Reals) -> cython.void:
    block: Size
    column: Size
    for block in range(plan.outer):
        if not plan.sign and plan.inner >= _WIDE_ROW:
            _sum_rows(x + block * plan.length * plan.inner, plan.length, plan.inner, out + block * plan.inner)
            continue
        if not plan.sign and plan.inner == 1:
            out[block] = _sum(x + block * plan.length, plan.length, 1)  # Inlined with this step, it vectorises.
            continue
        for column in range(plan.inner):
            first = x + block * plan.length * plan.inner + column
            if plan.sign:
                out[block * plan.inner + column] = _extremum(first, plan.length, plan.inner, plan.sign)
            else:
                out[block * plan.inner + column] = _sum(first, plan.length, plan.inner)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _sum(x: Reals, count: Size, step: Size) -> cython.double:
    # Four totals, each taking a pair at a time, so that no addition waits for the one before it.
    totals = cython.declare(cython.double[4], [0.0, 0.0, 0.0, 0.0])
    index: Size
    for index in range(0, count - 7, 8):
        at = x + index * step
        totals[0] += cython.cast(cython.double, at[0]) + at[4 * step]
        totals[1] += cython.cast(cython.double, at[step]) + at[5 * step]
        totals[2] += cython.cast(cython.double, at[2 * step]) + at[6 * step]
        totals[3] += cython.cast(cython.double, at[3 * step]) + at[7 * step]
    rest: cython.double = 0
    for index in range(count - count % 8, count):
        rest += x[index * step]
    return (totals[0] + totals[2]) + (totals[1] + totals[3]) + rest


@cython.cfunc
@cython.exceptval(check=False)
def _sum_rows(x: Reals, count: Size, width: Size, out: Reals) -> cython.void:
    """Adds whole rows, a strip of columns at a time, which vectorises."""
    totals = cython.declare(cython.double[256])
    start: Size
    row: Size
    column: Size
    for start in range(0, width, 256):
        strip: Size = min(256, width - start)
        memset(totals, 0, strip * cython.sizeof(cython.double))
        for row in range(count):
            for column in range(strip):
                totals[column] += x[row * width + start + column]
        for column in range(strip):
            out[start + column] = totals[column]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _extremum(x: Reals, count: Size, step: Size, sign: cython.double) -> cython.double:
    best: cython.double = sign * x[0]
    index: Size
    for index in range(1, count):
        value: cython.double = sign * x[index * step]
        if value != value:
            return NAN
        best = max(best, value)
    return sign * best


@cython.final
@cython.cclass
class Fold(_AlongAxes):
    """Extrema by a ufunc's own loop, which vectorises along rows that are long enough to be worth a call."""

    loops: Loops

    def __init__(self, dims: tuple, dtype: Any, input_dims: tuple, start: int, stop: int, loops: Loops) -> None:
        _AlongAxes.__init__(self, dims, dtype, input_dims, start, stop)
        self.loops = loops

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        loop = self.loops._functions[self.code]
        x, result = _dense(args[0]), self.output()
        item: Size = cnp.PyArray_ITEMSIZE(x)
        row: Size = self.inner * item
        # With steps of 0 for its first operand and its result, a loop reduces the second.
        count: cnp.npy_intp = self.length - 1 if self.inner == 1 else self.inner
        steps = cython.declare(cnp.npy_intp[3], [item * (self.inner > 1), item, item * (self.inner > 1)])
        pointers = cython.declare(cython.p_char[3])
        block: Size
        turn: Size
        for block in range(self.outer):
            out, first = cnp.PyArray_BYTES(result.array) + block * row, cnp.PyArray_BYTES(x) + block * self.length * row
            memcpy(out, first, row)
            for turn in range(1, min(self.length, 2) if self.inner == 1 else self.length):
                pointers[0], pointers[1], pointers[2] = out, first + turn * row, out
                loop(pointers, cython.address(count), steps, self.loops._data[self.code])
        return self.otherwise(args) if depends_on_zero_order(result.array, x) else (result,)


@cython.final
@cython.cclass
class RunningSum(_AlongAxes):
    """The cumulative sum of floats along the axis `start`."""

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        x, result = _dense(args[0]), self.output()
        source, target = cnp.PyArray_DATA(x), cnp.PyArray_DATA(result.array)
        if self.kind == cnp.NPY_FLOAT32:
            _accumulate(self, cython.cast(cython.p_float, source), cython.cast(cython.p_float, target))
        else:
            _accumulate(self, cython.cast(cython.p_double, source), cython.cast(cython.p_double, target))
        return (result,)


@cython.cfunc
@cython.exceptval(check=False)
def _accumulate(plan: RunningSum, x: Reals, out: Reals) -> cython.void:
    size: Size = plan.length * plan.inner
    block: Size
    index: Size
    for block in range(plan.outer):
        for index in range(block * size, block * size + plan.inner):
            out[index] = x[index] + 0  # The sum starts from 0.0, so it is never -0.0.
        if plan.inner == 1:
            total = out[block * size]
            for index in range(block * size + 1, (block + 1) * size):
                total += x[index]
                out[index] = total
        else:
            for index in range(block * size + plan.inner, (block + 1) * size):
                out[index] = out[index - plan.inner] + x[index]


@cython.final
@cython.cclass
class ErrorFunction(_Shaped):
    """`erf` of floats, or its `complement`, by the C library as in the kernel, but without a Python call for each."""

    complement: cython.bint

    def __init__(self, dims: tuple, dtype: Any, complement: bool) -> None:
        _Shaped.__init__(self, dims, dtype)
        self.complement = complement

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        x, result = _dense(args[0]), self.output()
        source, target = cnp.PyArray_DATA(x), cnp.PyArray_DATA(result.array)
        size: Size = cnp.PyArray_SIZE(x)
        if self.kind == cnp.NPY_FLOAT32:
            _erf(cython.cast(cython.p_float, source), cython.cast(cython.p_float, target), size, self.complement)
        else:
            _erf(cython.cast(cython.p_double, source), cython.cast(cython.p_double, target), size, self.complement)
        return (result,)


@cython.cfunc
@cython.exceptval(check=False)
def _erf(x: Reals, out: Reals, size: Size, complement: cython.bint) -> cython.void:
    index: Size
    for index in range(size):
        out[index] = erfc(x[index]) if complement else erf(x[index])


@cython.final
@cython.cclass
class Gathering(_AlongAxes):
    """Rows along the axis `start`, by integer indices. Each of the `batches` has indices of its own."""

    batches: Size

    def __init__(self, dims: tuple, dtype: Any, input_dims: tuple, start: int, batches: int) -> None:
        _AlongAxes.__init__(self, dims, dtype, input_dims, start, start + 1)
        self.batches = batches

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        x, indices, result = _dense(args[0]), _dense(args[1]), self.output()
        narrow: cython.bint = cnp.PyArray_ITEMSIZE(indices) == 4
        row: Size = self.inner * cnp.PyArray_ITEMSIZE(x)
        count: Size = cnp.PyArray_SIZE(indices) // self.batches
        blocks_per_batch: Size = self.outer // self.batches
        listed, out = cnp.PyArray_DATA(indices), cnp.PyArray_BYTES(result.array)
        block: Size
        place: Size
        index: int64_t
        for block in range(self.outer):
            first: cython.Py_ssize_t = block // blocks_per_batch * count
            for place in range(first, first + count):
                if narrow:
                    index = cython.cast(cython.pointer(int32_t), listed)[place]
                else:
                    index = cython.cast(cython.pointer(int64_t), listed)[place]
                if not 0 <= index < self.length:
                    return self.otherwise(args)
                memcpy(out, cnp.PyArray_BYTES(x) + (block * self.length + index) * row, row)
                out += row
        return (result,)


@cython.final
@cython.cclass
class Selection(_Shaped):
    """`where` for elements of 4 or 8 bytes. The condition has the result's size, and so has a choice unless it is 1."""

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        condition, x, y, result = _dense(args[0]), _dense(args[1]), _dense(args[2]), self.output()
        out, first, second = cnp.PyArray_DATA(result.array), cnp.PyArray_DATA(x), cnp.PyArray_DATA(y)
        whole: cython.int = (cnp.PyArray_SIZE(x) > 1) + 2 * (cnp.PyArray_SIZE(y) > 1)
        if cnp.PyArray_ITEMSIZE(x) == 4:
            _select(cython.cast(Narrow, out), condition, cython.cast(Narrow, first), cython.cast(Narrow, second), whole)
        else:
            _select(cython.cast(Wide, out), condition, cython.cast(Wide, first), cython.cast(Wide, second), whole)
        return (result,)


@cython.cfunc
@cython.exceptval(check=False)
def _select(out: Words, condition: cnp.ndarray, x: Words, y: Words, whole: cython.int) -> cython.void:
    """`whole` has a bit for each choice that is not a single element. Each case gets a loop with fixed steps."""
    flags = cnp.PyArray_BYTES(condition)
    count: Size = cnp.PyArray_SIZE(condition)
    if whole == 0:
        _blend(out, flags, count, x, 0, y, 0)
    elif whole == 1:
        _blend(out, flags, count, x, 1, y, 0)
    elif whole == 2:
        _blend(out, flags, count, x, 0, y, 1)
    else:
        _blend(out, flags, count, x, 1, y, 1)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _blend(
    out: Words, flags: cython.p_char, count: Size, x: Words, x_step: Size, y: Words, y_step: Size
) -> cython.void:
    # Branches would be mispredicted half of the time. With masks the loop vectorises.
    index: Size
    for index in range(count):
        mask: cython.int = -cython.cast(cython.int, flags[index] != 0)
        out[index] = x[index * x_step] & mask | y[index * y_step] & ~mask


@cython.final
@cython.cclass
class Copying(_Shaped):
    """The input at `position`, broadcast and cast."""

    position: Size

    def __init__(self, dims: tuple, dtype: Any, position: int) -> None:
        _Shaped.__init__(self, dims, dtype)
        self.position = position

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        x: EagerTensor = args[self.position]
        result = self.output()
        cnp.PyArray_CopyInto(result.array, x.array)
        return (result,)


@cython.final
@cython.cclass
class Product(_Shaped):
    """A matrix product, by the loop inside `np.matmul`, which hands it to BLAS."""

    loops: Loops
    transpose_a: cython.bint
    transpose_b: cython.bint

    def __init__(self, dims: tuple, dtype: Any, loops: Loops, transpose_a: Any, transpose_b: Any) -> None:
        _Shaped.__init__(self, dims, dtype)
        self.loops, self.transpose_a, self.transpose_b = loops, transpose_a, transpose_b

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        loop = self.loops._functions[self.code]
        a, b, result = _matrix(args[0]), _matrix(args[1]), self.output()
        pointers = cython.declare(
            cython.p_char[3], [cnp.PyArray_BYTES(a), cnp.PyArray_BYTES(b), cnp.PyArray_BYTES(result.array)]
        )
        # A generalised ufunc is told first of its outer loop, which has one turn here, and then of its core axes.
        sizes = cython.declare(
            cnp.npy_intp[4], [1, self.dims[0], cnp.PyArray_DIM(a, not self.transpose_a), self.dims[1]]
        )
        steps = cython.declare(cnp.npy_intp[9])
        steps[0] = steps[1] = steps[2] = 0
        axis: cython.int
        for axis in range(2):
            steps[3 + axis] = cnp.PyArray_STRIDE(a, axis != self.transpose_a)
            steps[5 + axis] = cnp.PyArray_STRIDE(b, axis != self.transpose_b)
            steps[7 + axis] = cnp.PyArray_STRIDE(result.array, axis)
        loop(pointers, sizes, steps, self.loops._data[self.code])
        return (result,)


@cython.cfunc
def _matrix(tensor: EagerTensor) -> cnp.ndarray:
    return tensor.array if cnp.PyArray_ISFARRAY_RO(tensor.array) else _dense(tensor)
