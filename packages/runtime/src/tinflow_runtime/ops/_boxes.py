# cython: cdivision=True, infer_types=True
"""The greedy loop of non-maximum suppression. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import expf, fabsf
from cython.cimports.tinflow_runtime.ops._arrays import dense, integers, vector

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)
#: A box that waits, whose score takes account of the first `seen` selected ones.
Candidate = cython.struct(score=cython.double, box=Size, seen=Size)
Heap = cython.typedef(cython.pointer(Candidate))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _shared(a: cython.p_float, b: cython.p_float) -> cython.float:
    """How far two boxes overlap along an axis. Either corner may come first."""
    return min(max(a[0], a[2]), max(b[0], b[2])) - max(min(a[0], a[2]), min(b[0], b[2]))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _intersection_over_union(a: cython.p_float, b: cython.p_float) -> cython.float:
    height, width = _shared(a, b), _shared(a + 1, b + 1)
    if not min(height, width) > 0:
        return 0
    areas: cython.float = fabsf((a[2] - a[0]) * (a[3] - a[1])) + fabsf((b[2] - b[0]) * (b[3] - b[1]))
    return height * width / (areas - height * width)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_better(a: Candidate, b: Candidate) -> cython.bint:
    return a.score > b.score or (a.score == b.score and a.box < b.box)


@cython.cfunc
@cython.exceptval(check=False)
def _sink(heap: Heap, size: Size, place: Size) -> cython.void:
    moved: Candidate = heap[place]
    child: Size
    while (child := 2 * place + 1) < size:
        child += child + 1 < size and _is_better(heap[child + 1], heap[child])
        if not _is_better(heap[child], moved):
            break
        heap[place], place = heap[child], child
    heap[place] = moved


def select(
    table: Any, of_boxes: cython.bint, scores: Any, limit: Size, threshold: cython.float, floor: cython.double,
    sigma: cython.float = 0,
) -> tuple:  # fmt: skip
    """The boxes, best first, that no better selected one overlaps by more than `threshold`, and their scores.

    `table` has the corners of the boxes, or else the overlap of each pair. With a `sigma`, a selected box lowers the
    scores of those that it overlaps instead (Bodla et al., 2017).
    """
    x, given = dense(table, cnp.NPY_FLOAT32), dense(scores, cnp.NPY_FLOAT64)
    count: Size = cnp.PyArray_SIZE(given)
    if cython.cast(object, x).shape != (count, 4 if of_boxes else count):
        raise ValueError("there must be a score for each box")
    if limit < 0:
        raise ValueError(f"max_output_size must not be negative, but is {limit}")
    limit = min(limit, count)
    storage = vector(count * cython.sizeof(Candidate), cnp.NPY_UINT8)
    selected, kept = vector(limit, cnp.NPY_INT64), vector(limit, cnp.NPY_FLOAT64)
    heap, rows = cython.cast(Heap, cnp.PyArray_DATA(storage)), cython.cast(cython.p_float, cnp.PyArray_DATA(x))
    size: Size = 0
    found: Size = 0
    index: Size
    for index in range(count):
        heap[size] = Candidate(score=cython.cast(cython.p_double, cnp.PyArray_DATA(given))[index], box=index, seen=0)
        size += heap[size].score > floor
    for index in reversed(range(size // 2)):
        _sink(heap, size, index)
    while size and found < limit:
        best: Candidate = heap[0]
        alive: cython.bint = True
        # A box most likely overlaps those whose scores are nearest its own.
        for index in reversed(range(best.seen, found)):
            other: Size = integers(selected)[index]
            overlap: cython.float = (
                _intersection_over_union(rows + 4 * best.box, rows + 4 * other)
                if of_boxes
                else rows[best.box * count + other]
            )
            if sigma > 0 and overlap:
                best.score = cython.cast(cython.float, best.score * expf(-0.5 / sigma * overlap * overlap))
            alive = best.score > floor if sigma > 0 else not overlap > threshold
            if not alive:
                break
        if alive and best.score != heap[0].score:
            heap[0].score, heap[0].seen = best.score, found
        else:
            if alive:
                integers(selected)[found] = best.box
                cython.cast(cython.p_double, cnp.PyArray_DATA(kept))[found] = best.score
                found += 1
            size -= 1
            heap[0] = heap[size]
        _sink(heap, size, 0)
    return cython.cast(object, selected)[:found], cython.cast(object, kept)[:found]
