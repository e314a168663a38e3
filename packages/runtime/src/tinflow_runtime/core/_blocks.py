"""The memory of all but the smallest arrays. Compiled by Cython.

It starts on a cache line, so that no vector straddles two. And since fresh memory costs a page fault for every few
kilobytes, freed blocks are kept for reuse, up to a limit.
"""

from __future__ import annotations

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdlib import free
from cython.cimports.posix.mman import MADV_HUGEPAGE, madvise
from cython.cimports.tinflow_runtime.core._blocks import aligned_alloc

from tinflow_env.errors import ResourceExhaustedError

cnp.import_array()

_HUGE_PAGE = cython.declare(cython.size_t, 2 << 20)
_SMALLEST_BLOCK = cython.declare(cython.size_t, 1024)
_MOST_SPARE_BYTES = cython.declare(cython.size_t, 512 << 20)
_MOST_SPARE = cython.declare(cython.int, 128)
_spare = cython.declare(cython.p_void[128])
_spare_sizes = cython.declare(cython.size_t[128])
_spare_count = cython.declare(cython.int, 0)
_spare_bytes = cython.declare(cython.size_t, 0)


@cython.cfunc
def _take_spare(index: cython.int) -> cython.p_void:
    global _spare_count, _spare_bytes
    address: cython.p_void = _spare[index]
    _spare_bytes -= _spare_sizes[index]
    _spare_count -= 1
    while index < _spare_count:
        _spare[index], _spare_sizes[index] = _spare[index + 1], _spare_sizes[index + 1]
        index += 1
    return address


@cython.final
@cython.cclass
class Block:
    """Memory that starts on a cache line, and is kept for reuse when it is dropped."""

    def __dealloc__(self) -> None:
        global _spare_count, _spare_bytes
        if self.address == cython.NULL or self.size > _MOST_SPARE_BYTES:
            free(self.address)
            return
        while _spare_count == _MOST_SPARE or _spare_bytes + self.size > _MOST_SPARE_BYTES:
            free(_take_spare(0))
        _spare[_spare_count], _spare_sizes[_spare_count] = self.address, self.size
        _spare_count += 1
        _spare_bytes += self.size


@cython.cfunc
def new_block(size: cython.size_t) -> Block:
    """At least `size` bytes."""
    block: Block = Block.__new__(Block)
    # Four sizes to each doubling, so that similar requests meet.
    granule: cython.size_t = _SMALLEST_BLOCK
    while granule * 8 < size:
        granule *= 2
    block.size = max(size + granule - 1, granule) // granule * granule
    index: cython.int
    for index in range(_spare_count - 1, -1, -1):
        if _spare_sizes[index] == block.size:
            block.address = _take_spare(index)
            return block
    alignment: cython.size_t = _HUGE_PAGE if block.size >= _HUGE_PAGE else 64
    block.address = aligned_alloc(alignment, (block.size + alignment - 1) // alignment * alignment)
    if block.address == cython.NULL:
        raise ResourceExhaustedError(f"cannot allocate {size:,} bytes")
    if alignment == _HUGE_PAGE:
        madvise(block.address, block.size, MADV_HUGEPAGE)
    return block


@cython.cfunc
def new_array(
    rank: cython.int, dims: cython.pointer(cnp.npy_intp), kind: cython.int, nbytes: cython.size_t
) -> cnp.ndarray:
    """`np.empty`, for NumPy's number of a dtype."""
    if nbytes <= _SMALLEST_BLOCK:
        return cnp.PyArray_EMPTY(rank, dims, kind, 0)
    block = new_block(nbytes)
    array: cnp.ndarray = cnp.PyArray_SimpleNewFromData(rank, dims, kind, block.address)
    cnp.set_array_base(array, block)
    return array


@cython.cfunc
def copy(array: cnp.ndarray) -> cnp.ndarray:
    """The same elements in a new, C-contiguous array."""
    if cnp.PyArray_NBYTES(array) <= _SMALLEST_BLOCK or cnp.PyArray_TYPE(array) == cnp.NPY_OBJECT:
        return cnp.PyArray_NewCopy(array, cnp.NPY_CORDER)
    result = new_array(
        cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), cnp.PyArray_TYPE(array), cnp.PyArray_NBYTES(array)
    )
    cnp.PyArray_CopyInto(result, array)
    return result


@cython.ccall
@cython.exceptval(check=False)
def is_whole(array: cnp.ndarray) -> cython.bint:
    """Whether an array is C-contiguous, writable and no view, so that all who can see its elements refer to it."""
    base = cython.cast(cython.p_void, cnp.PyArray_BASE(array))
    owns = (
        cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA)
        if base == cython.NULL
        else type(cython.cast(object, base)) is Block
    )
    return owns and cnp.PyArray_ISCARRAY(array)
