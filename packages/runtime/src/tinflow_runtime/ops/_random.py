# cython: cdivision=True, infer_types=True
"""Philox's rounds, and the draws that read its words one after another. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import M_PI, cos, cosf, fabs, log, logf, sin, sinf, sqrt, sqrtf
from cython.cimports.libc.stdint import INT32_MAX, int64_t, uint32_t, uint64_t
from cython.cimports.tinflow_runtime.ops._arrays import dense, integers, vector

from tinflow_runtime.core import raw

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)
Lanes = cython.fused_type(object, uint64_t)
Words = cython.typedef(cython.pointer(uint32_t))
Block = cython.fused_type(list, Words)
Reals = cython.fused_type(cython.p_float, cython.p_double)

_RESERVED = cython.declare(Size, 256)
_UNIFORM = cython.declare(cython.int, 0)
_TRUNCATED = cython.declare(cython.int, 2)
#: TensorFlow sets this many words aside for each output, since some distributions reject samples.
RESERVED = _RESERVED
UNIFORM, NORMAL, TRUNCATED = _UNIFORM, 1, _TRUNCATED

_FACTORS = cython.declare(uint64_t[2], [0xD2511F53, 0xCD9E8D57])
_STEPS = cython.declare(uint64_t[2], [0x9E3779B9, 0xBB67AE85])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _upper(x: Lanes) -> Lanes:
    if Lanes is object:
        return raw.RightShift(x, 32)
    else:  # noqa: RET505
        return x >> 32


@cython.cfunc
@cython.inline
def _rounds(low: Lanes, high: Lanes, key: Lanes, block: Block) -> cython.int:
    """Puts the four words of a counter in `block`. The operands are uint64: machine words, or tensors of them."""
    mask: Lanes = 0xFFFFFFFF
    x0: Lanes = low & mask
    x1: Lanes = _upper[Lanes](low)
    x2: Lanes = high & mask
    x3: Lanes = _upper[Lanes](high)
    key0: Lanes = key & mask
    key1: Lanes = _upper[Lanes](key)
    for _ in range(10):
        p0: Lanes = x0 * _FACTORS[0]
        p1: Lanes = x2 * _FACTORS[1]
        x0, x1, x2, x3 = (_upper[Lanes](p1) ^ x1 ^ key0) & mask, p1, (_upper[Lanes](p0) ^ x3 ^ key1) & mask, p0
        key0, key1 = key0 + _STEPS[0], key1 + _STEPS[1]
    block[0], block[1], block[2], block[3] = x0, x1 & mask, x2, x3 & mask
    return 0


def rounds(low: Any, high: Any, key: Any) -> list:
    """The four words of each counter in some uint64 tensors, in the low halves of four more."""
    block = [None] * 4
    _rounds[object, list](low, high, key, block)
    return block


@cython.final
@cython.cclass
class Source:
    """The words from a key and a counter on."""

    key: uint64_t
    low: uint64_t
    high: uint64_t
    block: uint32_t[4]
    #: How many words lie between the counter and the next to be read.
    position: uint64_t

    def __init__(self, key: Any, counter: Any) -> None:
        keys, counters = dense(key, cnp.NPY_UINT64), dense(counter, cnp.NPY_UINT64)
        if cnp.PyArray_SIZE(keys) != 1 or cnp.PyArray_SIZE(counters) < 2:
            raise ValueError("Philox needs a key of one word and a counter of two")
        self.key, self.low, self.high = integers(keys)[0], integers(counters)[0], integers(counters)[1]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def generate(self, offset: uint64_t, block: Words) -> cython.void:
        low: uint64_t = self.low + offset
        high: uint64_t = self.high + (low < self.low)
        _rounds[uint64_t, Words](low, high, self.key, block)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def word(self) -> uint32_t:
        if not self.position % 4:
            self.generate(self.position // 4, self.block)
        self.position += 1
        return self.block[(self.position - 1) % 4]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def unit(self, bits: cython.int) -> cython.double:
        """A multiple of 2 ** -bits in [0, 1)."""
        word: uint64_t = self.word()
        if bits > 32:
            word = word << 32 | self.word()
        span: int64_t = cython.cast(int64_t, 1) << bits
        return cython.cast(int64_t, word & span - 1) / cython.cast(cython.double, span)

    def blocks(self, count: Size, step: uint64_t = 1) -> Any:
        """The blocks that lie `step` apart, as `[count, 4]`."""
        result: cnp.ndarray = cnp.PyArray_EMPTY(2, [count, 4], cnp.NPY_UINT32, 0)
        index: Size
        for index in range(count):
            self.generate(index * step, cython.cast(Words, cnp.PyArray_DATA(result)) + 4 * index)
        return result

    def reals(self, distribution: cython.int, count: Size, bits: cython.uchar) -> Any:
        """A vector of numbers for a dtype with so many bits of mantissa: float64 for 52, and otherwise float32."""
        result = vector(count, cnp.NPY_FLOAT64 if bits == 52 else cnp.NPY_FLOAT32)
        self.fill(result, distribution, bits, False)
        return result

    def redrawn(self, normals: Any) -> Any:
        """Truncated normal numbers, given the normal ones from the first block of each group's stretch."""
        wide: cython.bint = normals.itemsize == 8
        result = dense(normals.copy(), cnp.NPY_FLOAT64 if wide else cnp.NPY_FLOAT32)
        self.fill(result, TRUNCATED, 52 if wide else 23, True)
        return result

    @cython.cfunc
    def fill(self, x: cnp.ndarray, distribution: cython.int, bits: cython.int, begun: cython.bint) -> cython.void:
        out, count = cnp.PyArray_DATA(x), cnp.PyArray_SIZE(x)
        if bits == 52:
            _fill(self, cython.cast(cython.p_double, out), count, distribution, bits, begun)
        else:
            _fill(self, cython.cast(cython.p_float, out), count, distribution, min(bits, 23), begun)


@cython.cfunc
@cython.exceptval(check=False)
def _fill(
    source: Source, out: Reals, count: Size, distribution: cython.int, bits: cython.int, begun: cython.bint
) -> cython.void:
    index: Size
    if distribution == _UNIFORM:
        for index in range(count):
            out[index] = source.unit(bits)
        return
    # A group is a block's worth of outputs. Truncated, they are the first samples within two deviations from the
    # group's own stretch of words.
    group: Size = 16 // cython.sizeof(out[0])
    pair = cython.declare(cython.double[2])
    start: Size = 0
    while start < count:
        end: Size = min(start + group, count)
        done: Size = start
        if distribution == _TRUNCATED:
            source.position = start * _RESERVED
        if begun:
            for index in range(start, end):
                out[done] = out[index]
                done += fabs(out[index]) < 2
            # A last, short group lacks some of its block's samples.
            source.position, done = (source.position + 4, done) if end - start == group else (source.position, start)
        while done < end:
            _box_muller(source, bits == 52, pair)
            for index in range(2):
                if done < end and (distribution != _TRUNCATED or fabs(pair[index]) < 2):
                    out[done] = pair[index]
                    done += 1
        start = end


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _box_muller(source: Source, wide: cython.bint, pair: cython.p_double) -> cython.void:
    """Turns two uniform numbers into two normal ones, in double or single precision."""
    first: cython.double = max(source.unit(52 if wide else 23), 1e-7)
    angle: cython.double = 2 * M_PI * source.unit(52 if wide else 23)
    if wide:
        radius: cython.double = sqrt(-2 * log(first))
        pair[0], pair[1] = sin(angle) * radius, cos(angle) * radius
    else:
        narrow: cython.float = sqrtf(-2 * logf(first))
        pair[0], pair[1] = sinf(angle) * narrow, cosf(angle) * narrow


def permutation(drawn: Any) -> Any:
    """The order after a Fisher-Yates shuffle, in which each position in turn swaps with the one that its word picks."""
    x = dense(drawn, cnp.NPY_UINT32)
    size: Size = cnp.PyArray_SIZE(x)
    if size > INT32_MAX:
        raise ValueError(f"at most {INT32_MAX} slices can be shuffled")
    result = vector(size, cnp.NPY_INT32)
    words, order = cython.cast(Words, cnp.PyArray_DATA(x)), cython.cast(Words, cnp.PyArray_DATA(result))
    position: Size
    for position in range(size):
        order[position] = position
    for position in range(size):
        partner: Size = position + words[position] % cython.cast(uint32_t, size - position)
        order[position], order[partner] = order[partner], order[position]
    return result
