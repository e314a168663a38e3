# cython: cdivision=True
"""Plans for the softmax and its loss on a few short rows, whose recipes would be long. Compiled by Cython."""

from __future__ import annotations

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import log
from cython.cimports.tinflow_runtime.core._kernels import Plan
from cython.cimports.tinflow_runtime.core._loops import Loops
from cython.cimports.tinflow_runtime.core._spares import blank
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, adopt

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)


@cython.cclass
class Softmax(Plan):
    """The softmax of float32 logits along their last axis. `exp` has the loops of that function."""

    exp: Loops
    rows: Size
    width: Size

    def __init__(self, exp: Loops, rows: int, width: int) -> None:
        self.exp, self.rows, self.width = exp, rows, width

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        logits: EagerTensor = args[0]
        weights = self.shifted(logits)
        self.exp.apply(weights, weights, logits._code, 1, True)
        row: Size
        for row in range(self.rows):
            _normalise(_floats(weights) + row * self.width, self.width)
        return (adopt(weights, logits.dtype, logits._code),)

    @cython.cfunc
    def shifted(self, logits: EagerTensor) -> cnp.ndarray:
        """The logits less each row's maximum, in a new array."""
        source = logits.dense()
        result = blank(cnp.PyArray_NDIM(source), cnp.PyArray_DIMS(source), cnp.NPY_FLOAT32)
        x, out = _floats(source), _floats(result)
        index: Size
        for _ in range(self.rows):
            peak: cython.float = x[0]  # It may pass over a NaN, which still spreads by way of the row's sum.
            for index in range(1, self.width):
                peak = max(peak, x[index])
            for index in range(self.width):
                out[index] = x[index] - peak
            x, out = x + self.width, out + self.width
        return result


@cython.final
@cython.cclass
class SparseCrossEntropy(Softmax):
    """Each row's loss for its label, and the gradient of that by the logits."""

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        logits: EagerTensor = args[0]
        labels = cython.cast(EagerTensor, args[1]).dense()
        weights = self.shifted(logits)
        result = blank(1, cnp.PyArray_DIMS(weights), cnp.NPY_FLOAT32)
        table, losses = _floats(weights), _floats(result)
        row: Size
        for row in range(self.rows):
            if not 0 <= _label(labels, row) < self.width:
                return self.otherwise(args)
            losses[row] = table[row * self.width + _label(labels, row)]
        self.exp.apply(weights, weights, logits._code, 1, True)
        for row in range(self.rows):
            losses[row] = log(_normalise(table + row * self.width, self.width)) - losses[row]
            table[row * self.width + _label(labels, row)] -= 1
        return adopt(result, logits.dtype, logits._code), adopt(weights, logits.dtype, logits._code)


@cython.cfunc
@cython.exceptval(check=False)
def _normalise(weights: cython.p_float, count: Size) -> cython.float:
    """Divides the weights by their sum, and returns that."""
    total: cython.double = 0
    index: Size
    for index in range(count):
        total += weights[index]
    divisor: cython.float = total
    for index in range(count):
        weights[index] /= divisor
    return divisor


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _floats(array: cnp.ndarray) -> cython.p_float:
    return cython.cast(cython.p_float, cnp.PyArray_DATA(array))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _label(labels: cnp.ndarray, row: Size) -> cython.longlong:
    if cnp.PyArray_ITEMSIZE(labels) == 4:
        return cython.cast(cython.p_int, cnp.PyArray_DATA(labels))[row]
    return cython.cast(cython.p_longlong, cnp.PyArray_DATA(labels))[row]
