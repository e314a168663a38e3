# cython: cdivision=True, infer_types=True
"""Loops over rows: of unequal length, of the indices of sparse tensors, and sorted ones. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import INT64_MAX, int32_t, int64_t, uint64_t
from cython.cimports.libc.string import memmove
from cython.cimports.tinflow_runtime.ops._arrays import Integers, dense, integers, item, like, put, vector

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)
Narrow = cython.typedef(cython.pointer(int32_t))
Unsigned = cython.typedef(cython.pointer(uint64_t))
Ordered = cython.fused_type(cython.p_float, cython.p_double, Narrow, Integers, Unsigned)


def objects(items: list) -> Any:
    """A vector of these objects. NumPy would first look inside each for further axes."""
    result = vector(len(items), cnp.NPY_OBJECT)
    index: Size
    for index in range(cnp.PyArray_SIZE(result)):
        put(result, index, items[index])
    return result


@cython.ccall
def row_splits(lengths: Any) -> cnp.ndarray:
    """Where each row begins in the concatenation of all, followed by where the last ends."""
    x = dense(lengths, cnp.NPY_INT64)
    result = vector(cnp.PyArray_SIZE(x) + 1, cnp.NPY_INT64)
    ends, given = integers(result), integers(x)
    ends[0] = 0
    row: Size
    for row in range(cnp.PyArray_SIZE(x)):
        if not 0 <= given[row] <= INT64_MAX - ends[row]:
            raise ValueError(f"a row cannot have the length {given[row]}")
        ends[row + 1] = ends[row] + given[row]
    return result


def row_lengths(splits: Any, count: int64_t, exactly: cython.bint = True) -> Any:
    """The length of each row, after checking that the splits end at `count` values, or unless `exactly`, before."""
    x = dense(splits, cnp.NPY_INT64)
    rows: Size = cnp.PyArray_SIZE(x) - 1
    ends, result = integers(x), vector(max(rows, 0), cnp.NPY_INT64)
    valid: cython.bint = cnp.PyArray_NDIM(x) == 1 and (not exactly if rows < 0 else not ends[0])
    row: Size
    for row in range(rows):
        valid &= ends[row] <= ends[row + 1] <= count
        integers(result)[row] = ends[row + 1] - ends[row]
    if not valid or (exactly and ends[rows] != count):
        raise ValueError(f"row splits must be a vector that rises from 0 to {'' if exactly else 'at most '}{count}")
    return result


def ranges(starts: Any, lengths: Any) -> Any:
    """The integers from each start on, for its length, in one vector. There may be one start for all."""
    firsts, splits = dense(starts, cnp.NPY_INT64), row_splits(lengths)
    rows: Size = cnp.PyArray_SIZE(splits) - 1
    if cnp.PyArray_SIZE(firsts) not in (1, rows):
        raise ValueError("each range must have a start and a length")
    result = vector(integers(splits)[rows], cnp.NPY_INT64)
    out, ends, step = integers(result), integers(splits), cnp.PyArray_SIZE(firsts) > 1
    row: Size
    place: int64_t
    for row in range(rows):
        shift: int64_t = integers(firsts)[row * step] - ends[row]
        for place in range(ends[row], ends[row + 1]):
            out[place] = place + shift
    return result


def places(lengths: Any, outer: Any = None) -> tuple:
    """The indices of the items of some rows, and the greatest length. `outer` has those of the rows themselves."""
    splits = row_splits(lengths)
    ends = integers(splits)
    rows: Size = cnp.PyArray_SIZE(splits) - 1
    prefixes = dense(np.arange(rows)[:, None] if outer is None else outer, cnp.NPY_INT64)
    if cnp.PyArray_NDIM(prefixes) != 2 or cnp.PyArray_DIM(prefixes, 0) < rows:
        raise ValueError("there are more rows than the axis before has items")
    rank: Size = cnp.PyArray_DIM(prefixes, 1)
    result: cnp.ndarray = cnp.PyArray_EMPTY(2, [ends[rows], rank + 1], cnp.NPY_INT64, 0)
    longest: int64_t = 0
    row: Size
    axis: Size
    place: int64_t
    for row in range(rows):
        out, length = integers(result) + ends[row] * (rank + 1), ends[row + 1] - ends[row]
        longest = max(longest, length)
        for axis in range(rank):
            index: int64_t = integers(prefixes)[row * rank + axis]
            for place in range(length):
                out[place * (rank + 1) + axis] = index
        for place in range(length):
            out[place * (rank + 1) + rank] = place
    return result, longest


def flattened(rows: Any) -> tuple:
    """The items of all rows in one list, and the length of each row. Each row is freed before the next is made."""
    items, lengths = [], []
    for row in rows:
        items += row
        lengths.append(len(row))
    return items, lengths


def copy_runs(target: cnp.ndarray, destinations: Any, source: Any, origins: Any, lengths: Any) -> None:
    """Copies runs of slices along the first axis, each from its origin in `source` to its destination in `target`."""
    if not cnp.PyArray_ISCARRAY(target):
        raise ValueError("the target must be a contiguous array")
    x = dense(source, cnp.PyArray_TYPE(target))
    tos, froms, counts = (
        dense(destinations, cnp.NPY_INT64),
        dense(origins, cnp.NPY_INT64),
        dense(lengths, cnp.NPY_INT64),
    )
    inner = cython.cast(object, x).shape[1:]
    if not (cnp.PyArray_NDIM(x) and cnp.PyArray_EquivArrTypes(x, target)):
        raise ValueError("the values must have an axis to copy along, and the dtype of the target")
    if not cnp.PyArray_NDIM(target) or cython.cast(object, target).shape[1:] != inner:
        raise ValueError(f"the shape must end in that of a value, {list(inner)}")
    if not cnp.PyArray_SIZE(tos) == cnp.PyArray_SIZE(froms) == cnp.PyArray_SIZE(counts):
        raise ValueError("each run must have an origin, a destination and a length")
    width: Size = cnp.PyArray_SIZE(x) // max(cnp.PyArray_DIM(x, 0), 1)
    step: Size = width * cnp.PyArray_ITEMSIZE(x)
    run: Size
    index: Size
    for run in range(cnp.PyArray_SIZE(counts)):
        to, origin, count = integers(tos)[run], integers(froms)[run], integers(counts)[run]
        if count < 0 or not (
            0 <= to <= cnp.PyArray_DIM(target, 0) - count and 0 <= origin <= cnp.PyArray_DIM(x, 0) - count
        ):
            raise ValueError("a row reaches past the end of the values")
        if cnp.PyArray_TYPE(x) == cnp.NPY_OBJECT:
            for index in range(count * width):
                put(target, to * width + index, item(x, origin * width + index))
        else:
            memmove(cnp.PyArray_BYTES(target) + to * step, cnp.PyArray_BYTES(x) + origin * step, count * step)


def positions(indices: Any, shape: Any, ordered: cython.bint = False) -> Any:
    """Where each entry of a sparse tensor lies in the flattened tensor. If `ordered`, the positions must rise."""
    x, sizes = dense(indices, cnp.NPY_INT64), dense(shape, cnp.NPY_INT64)
    rank: Size = cnp.PyArray_SIZE(sizes)
    if cnp.PyArray_NDIM(x) != 2 or cnp.PyArray_DIM(x, 1) != rank:
        raise ValueError(f"the indices must be a matrix with a column for each of the {rank} axes")
    result = vector(cnp.PyArray_DIM(x, 0), cnp.NPY_INT64)
    given, bounds, out = integers(x), integers(sizes), integers(result)
    previous: int64_t = -1
    entry: Size
    axis: Size
    for entry in range(cnp.PyArray_DIM(x, 0)):
        position: int64_t = 0
        for axis in range(rank):
            index: int64_t = given[entry * rank + axis]
            if not 0 <= index < bounds[axis]:
                raise ValueError(f"indices[{entry}, {axis}] = {index} is not in [0, {bounds[axis]})")
            position = position * bounds[axis] + index
        if ordered and position <= previous:
            raise ValueError("the indices are repeated or out of order; sort them with SparseReorder")
        out[entry] = previous = position
    return result


@cython.ccall
def row_order(indices: Any) -> cnp.ndarray:
    """The stable order that sorts the rows of a matrix."""
    x = dense(indices, cnp.NPY_INT64)
    count: Size
    rank: Size
    count, rank = cython.cast(object, x).shape
    # NumPy sorts plain integers many times faster than rows, so a row and its number become one if their bits fit.
    result = cnp.PyArray_ZEROS(1, [count], cnp.NPY_INT64, 0)
    given, keys = integers(x), integers(result)
    shift: cython.int = _bits(count)
    room: cython.int = 63 - shift
    row: Size
    axis: Size
    for axis in range(rank):
        seen: uint64_t = 0
        for row in range(count):
            seen |= given[row * rank + axis]
        width: cython.int = _bits(seen)
        room -= width
        if room < 0:
            return dense(np.lexsort(cython.cast(object, x).T[::-1]), cnp.NPY_INT64)
        for row in range(count):
            keys[row] = keys[row] << width | given[row * rank + axis]
    is_sorted: cython.bint = True
    for row in range(count):
        keys[row] = keys[row] << shift | row
        is_sorted &= not row or keys[row - 1] < keys[row]
    if not is_sorted:
        result.sort()
    for row in range(count):
        keys[row] &= (cython.cast(int64_t, 1) << shift) - 1
    return result


@cython.cfunc
def _bits(number: uint64_t) -> cython.int:
    return cython.cast(object, number).bit_length()


def row_ranks(indices: Any) -> Any:
    """For each row of a matrix, how many distinct rows sort before it."""
    x = dense(indices, cnp.NPY_INT64)
    sorting = row_order(x)
    result = like(sorting, cnp.NPY_INT64)
    order, given, rank = integers(sorting), integers(x), cnp.PyArray_DIM(x, 1)
    number: int64_t = 0
    place: Size
    axis: Size
    for place in range(cnp.PyArray_SIZE(sorting)):
        differs: cython.bint = False
        for axis in range(rank if place else 0):
            differs |= given[order[place] * rank + axis] != given[order[place - 1] * rank + axis]
        number += differs
        integers(result)[order[place]] = number
    return result


@cython.cfunc
@cython.exceptval(check=False)
def _search(
    rows: Ordered, values: Ordered, out: Integers, count: Size, size: Size, width: Size, after: cython.bint
) -> cython.void:
    # Several searches advance together and without branches, so that their loads overlap.
    row: Size
    start: Size
    place: Size
    for row in range(count):
        ordered = rows + row * size
        for start in range(row * width, (row + 1) * width, 32):
            stop: Size = min(start + 32, (row + 1) * width)
            left: Size = size
            while left:
                step: Size = max(left // 2, 1)
                if after:
                    for place in range(start, stop):
                        out[place] += step * (not values[place] < ordered[out[place] + step - 1])
                else:
                    for place in range(start, stop):
                        out[place] += step * (ordered[out[place] + step - 1] < values[place])
                left -= step


@cython.cfunc
def _no_places(rows: cnp.ndarray, values: cnp.ndarray) -> cnp.ndarray:
    """The zeros from which `_search` starts."""
    if not cnp.PyArray_NDIM(rows) == cnp.PyArray_NDIM(values) == 2 or len(rows) != len(values):
        raise ValueError("the inputs must be matrices with the same number of rows")
    return cnp.PyArray_ZEROS(2, cnp.PyArray_DIMS(values), cnp.NPY_INT64, 0)


def bounds(matrix: Any, wanted: Any, after: cython.bint) -> Any:
    """Where each wanted value would go in the same row of a sorted matrix: before its equals, or `after` them."""
    dtype = np.promote_types(matrix.dtype, wanted.dtype)
    kind: cython.int = cnp.NPY_FLOAT32 if dtype.itemsize < 4 else cnp.NPY_INT64 if dtype == np.uint32 else dtype.num
    x, y = dense(matrix, kind), dense(wanted, kind)
    result = _no_places(x, y)
    a, b, out = cnp.PyArray_DATA(x), cnp.PyArray_DATA(y), integers(result)
    count, size, width = cnp.PyArray_DIM(x, 0), cnp.PyArray_DIM(x, 1), cnp.PyArray_DIM(y, 1)
    if kind == cnp.NPY_FLOAT32:
        _search(cython.cast(cython.p_float, a), cython.cast(cython.p_float, b), out, count, size, width, after)
    elif kind == cnp.NPY_FLOAT64:
        _search(cython.cast(cython.p_double, a), cython.cast(cython.p_double, b), out, count, size, width, after)
    elif kind == cnp.NPY_INT32:
        _search(cython.cast(Narrow, a), cython.cast(Narrow, b), out, count, size, width, after)
    elif cnp.PyArray_ISSIGNED(x):
        _search(cython.cast(Integers, a), cython.cast(Integers, b), out, count, size, width, after)
    elif cnp.PyArray_ISUNSIGNED(x):
        _search(cython.cast(Unsigned, a), cython.cast(Unsigned, b), out, count, size, width, after)
    else:
        raise TypeError(f"{dtype} has no order")
    return result


def sampled(weights: Any, units: Any) -> Any:
    """For each number in [0, 1), the column at which the same row of weights adds up to more than that share."""
    x, shares = dense(weights, cnp.NPY_FLOAT64), dense(units, cnp.NPY_FLOAT64)
    result = _no_places(x, shares)
    size, width = cnp.PyArray_DIM(x, 1), cnp.PyArray_DIM(shares, 1)
    scratch = vector(size + width, cnp.NPY_FLOAT64)
    totals = cython.cast(cython.p_double, cnp.PyArray_DATA(scratch))
    row: Size
    index: Size
    for row in range(cnp.PyArray_DIM(x, 0)):
        total: cython.double = 0
        for index in range(size):
            total += cython.cast(cython.p_double, cnp.PyArray_DATA(x))[row * size + index]
            totals[index] = total
        for index in range(width):
            totals[size + index] = total * cython.cast(cython.p_double, cnp.PyArray_DATA(shares))[row * width + index]
        _search(totals, totals + size, integers(result) + row * width, 1, size, width, True)
    return result
