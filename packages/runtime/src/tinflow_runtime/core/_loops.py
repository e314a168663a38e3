"""Elementwise ops on small tensors, straight through the typed loops inside NumPy's ufuncs. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.tinflow_runtime.core._spares import blank
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, adopt
from cython.cimports.tinflow_runtime.core._ufunc import InnerLoop, UFunc

from tinflow_runtime.core import dtypes

cnp.import_array()

#: From this many elements on, an eager op is offered to the compiler.
LARGE = 1 << 15

_LARGE = cython.declare(cython.Py_ssize_t, LARGE)
_BOOL = cython.declare(object, dtypes.bool)
_MOST_AXES = cython.declare(cython.int, 8)
_SHORT_RUN = cython.declare(cython.int, 48)

Size = cython.typedef(cnp.npy_intp)
Narrow = cython.typedef(cython.p_int)
Wide = cython.typedef(cython.p_longlong)
Words = cython.fused_type(Narrow, Wide)
Run = cython.struct(length=Size, position=Size, x_step=Size, y_step=Size)


@cython.final
@cython.cclass
class Loops:
    """A ufunc's loops, by the number of the dtype that they take."""

    def __init__(self, ufunc: Any, allowed: Any, gives_bool: cython.bint = False) -> None:
        table = cython.cast(cython.pointer(UFunc), cython.cast(cython.p_void, ufunc))
        self._gives_bool, self._slow_on_scalars = gives_bool, ufunc.__name__ in ("maximum", "minimum")
        for dtype in allowed & {dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.bool}:
            letter = dtype.numpy.char
            types = f"{letter * ufunc.nin}->{'?' if gives_bool else letter}"
            if types in ufunc.types and table.functions != cython.NULL:
                code: cython.int = dtype.as_datatype_enum
                position: cython.int = ufunc.types.index(types)
                self._functions[code] = table.functions[position]
                self._data[code] = table.data[position] if table.data != cython.NULL else cython.NULL

    def takes(self, dtype: Any) -> bool:
        """Whether there is a loop for this dtype."""
        return self._functions[dtype.as_datatype_enum] != cython.NULL

    @cython.cfunc
    def run(self, x: EagerTensor, y: EagerTensor, arity: cython.int) -> EagerTensor:
        """Applies the ufunc with broadcasting; a unary one is given `x` twice.

        Returns None if there is no loop for the operands, they do not fit together, or the result is empty or large.
        """
        result = self.apply(x.array, y.array, x._code, arity, False) if x._code == y._code else None
        if result is None:
            return None
        return adopt(result, _BOOL, 10) if self._gives_bool else adopt(result, x.dtype, x._code)

    @cython.cfunc
    def apply(
        self, x: cnp.ndarray, y: cnp.ndarray, code: cython.int, arity: cython.int, in_place: cython.bint
    ) -> cnp.ndarray:
        """`run` for arrays whose dtype has this number. Only a C-contiguous `x` like the result can be `in_place`."""
        loop = self._functions[code]
        rank: cython.int = max(cnp.PyArray_NDIM(x), cnp.PyArray_NDIM(y))
        if loop == cython.NULL or rank > _MOST_AXES:
            return None
        if not (cnp.PyArray_FLAGS(x) & cnp.PyArray_FLAGS(y) & cnp.NPY_ARRAY_ALIGNED):
            return None

        # Neighbouring axes that both operands cross at one pace are joined into a run. The innermost run comes first.
        dims = cython.declare(Size[8])
        runs = cython.declare(Run[8])
        runs[0] = Run(length=1, position=0, x_step=0, y_step=0)
        last: cython.int = 0
        total: Size = 1
        back: cython.int
        for back in range(1, rank + 1):
            along_x, along_y = _size(x, back), _size(y, back)
            size: Size = along_y if along_x == 1 else along_x
            if not 0 < size < _LARGE or (along_y != 1 and along_y != size) or total * size >= _LARGE:
                return None
            dims[rank - back] = size
            if size == 1:
                continue
            x_step, y_step = _step(x, back), _step(y, back)
            length: Size = runs[last].length
            if total > 1 and x_step == runs[last].x_step * length and y_step == runs[last].y_step * length:
                runs[last].length *= size
            else:
                last += total > 1
                runs[last] = Run(length=size, position=0, x_step=x_step, y_step=y_step)
            total *= size

        kind: cython.int = cnp.NPY_BOOL if self._gives_bool else cnp.PyArray_TYPE(x)
        result: cnp.ndarray = x if in_place else blank(rank, dims, kind)
        item: Size = cnp.PyArray_ITEMSIZE(result)
        rows = cython.declare(cython.p_char[3], [cnp.PyArray_BYTES(x), cnp.PyArray_BYTES(y), cnp.PyArray_BYTES(result)])
        if arity == 2 and item > 1 and not in_place and (_is_whole(x, total) or _is_whole(y, total)):
            smaller: cython.Py_ssize_t = _is_whole(x, total)
            if self._slow_on_scalars and cnp.PyArray_ISINTEGER(x) and not (last or (runs[0].x_step and runs[0].y_step)):
                _in_strips(loop, self._data[code], rows, smaller, total, item)
                return result
            if last and runs[0].length < _SHORT_RUN:
                # NumPy's loops start slowly, so the smaller operand is spread over the result for one long run.
                _cross(cython.cast(InnerLoop, _spread), cython.cast(cython.p_void, smaller), runs, last, rows, 2, item)
                rows[smaller], last = rows[2], 0
                runs[0] = Run(length=total, position=0, x_step=item, y_step=item)
        _cross(loop, self._data[code], runs, last, rows, arity, item)
        return result


@cython.cfunc
@cython.exceptval(check=False)
def _cross(
    loop: InnerLoop,
    data: cython.p_void,
    runs: cython.pointer(Run),
    last: cython.int,
    rows: cython.pp_char,
    arity: cython.int,
    item: Size,
) -> cython.void:
    """Calls a loop for each innermost run. `rows` has the addresses of both operands and of the dense result."""
    pointers = cython.declare(cython.p_char[3])
    steps = cython.declare(Size[3], [runs[0].x_step, runs[0].y_step, 0])
    steps[arity] = item
    x_row, y_row, out_row = rows[0], rows[1], rows[2]
    outer: cython.int
    while True:
        pointers[0], pointers[1] = x_row, y_row
        pointers[arity] = out_row
        loop(pointers, cython.address(runs[0].length), steps, data)
        out_row += runs[0].length * item
        for outer in range(1, last + 1):
            runs[outer].position += 1
            carries: cython.bint = runs[outer].position == runs[outer].length
            move: Size = 1 - runs[outer].length if carries else 1
            x_row += move * runs[outer].x_step
            y_row += move * runs[outer].y_step
            if not carries:
                break
            runs[outer].position = 0
        else:
            return


@cython.cfunc
@cython.exceptval(check=False)
def _in_strips(
    loop: InnerLoop, data: cython.p_void, rows: cython.pp_char, scalar: cython.int, total: Size, item: Size
) -> cython.void:
    """Calls a loop that would not vectorise with its operand number `scalar`, giving it a strip of copies instead."""
    strip = cython.declare(cython.longlong[1024])
    length: Size = min(total, 1024)
    pointers = cython.declare(cython.p_char[3], [rows[scalar], cython.NULL, cython.cast(cython.p_char, strip)])
    steps = cython.declare(Size[3], [0, item, item])
    _spread(pointers, cython.address(length), steps, cython.NULL)
    steps[0] = item
    start: Size
    for start in range(0, total, 1024):
        length = min(total - start, 1024)
        pointers[scalar] = cython.cast(cython.p_char, strip)
        pointers[1 - scalar], pointers[2] = rows[1 - scalar] + start * item, rows[2] + start * item
        loop(pointers, cython.address(length), steps, data)


@cython.cfunc
@cython.exceptval(check=False)
def _spread(
    pointers: cython.pp_char, length: cython.pointer(Size), steps: cython.pointer(Size), data: cython.p_void
) -> cython.void:
    """A binary loop whose result is its operand number `data`, for elements of 4 or 8 bytes."""
    which = cython.cast(cython.Py_ssize_t, data)
    if steps[2] == 4:
        _copy(cython.cast(Narrow, pointers[2]), cython.cast(Narrow, pointers[which]), steps[which] >> 2, length[0])
    else:
        _copy(cython.cast(Wide, pointers[2]), cython.cast(Wide, pointers[which]), steps[which] >> 3, length[0])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _copy(out: Words, source: Words, step: Size, length: Size) -> cython.void:
    index: Size
    if step:
        for index in range(length):
            out[index] = source[index * step]
    else:
        value = source[0]
        for index in range(length):
            out[index] = value


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_whole(array: cnp.ndarray, total: Size) -> cython.bint:
    """Whether an operand lies in memory as the result does."""
    return cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_SIZE(array) == total


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _size(array: cnp.ndarray, back: cython.int) -> Size:
    """The size of the axis that is `back` from the end, or 1 if the array has too few."""
    return cnp.PyArray_DIM(array, cnp.PyArray_NDIM(array) - back) if back <= cnp.PyArray_NDIM(array) else 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _step(array: cnp.ndarray, back: cython.int) -> Size:
    """The bytes between elements along that axis; 0 if it is broadcast."""
    return 0 if _size(array, back) == 1 else cnp.PyArray_STRIDE(array, cnp.PyArray_NDIM(array) - back)
