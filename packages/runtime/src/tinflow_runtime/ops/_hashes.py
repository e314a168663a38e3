# cython: cdivision=True, infer_types=True
"""The hash functions of strings, whose every bit trained weights depend on. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.tinflow_runtime.ops._arrays import Bytes, dense, integers, item, like, read, vector

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)
Words = cython.typedef(cython.pointer(uint64_t))

FARM, MURMUR, SIP = range(3)

_MURMUR = cython.declare(uint64_t, 0xC6A4A7935BD1E995)
_K0 = cython.declare(uint64_t, 0xC3A5C85C97CB3127)
_K1 = cython.declare(uint64_t, 0xB492B66FBE98F273)
_K2 = cython.declare(uint64_t, 0x9AE16A3B2F90404F)
_SIP_START = cython.declare(
    uint64_t[4], [0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573]
)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _word(data: Bytes, size: Size) -> uint64_t:
    """The little-endian number in up to 8 bytes."""
    word: uint64_t = 0
    if size >= 4:
        # A copy of constant size is one load.
        rest: uint64_t = 0
        memcpy(cython.address(word), data, 8 if size == 8 else 4)
        memcpy(cython.address(rest), data + size - 4, 4)
        return word if size == 8 else word | rest << 8 * (size - 4)
    while size:
        size -= 1
        word = word << 8 | data[size]
    return word


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _right(word: uint64_t, bits: cython.int) -> uint64_t:
    """Rotates a word."""
    return word >> bits | word << 64 - bits


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _mixed(word: uint64_t, factor: uint64_t) -> uint64_t:
    word *= factor
    return word ^ word >> 47


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _pair(first: uint64_t, second: uint64_t, factor: uint64_t) -> uint64_t:
    return _mixed(second ^ _mixed(first ^ second, factor), factor) * factor


@cython.cfunc
@cython.exceptval(check=False)
def _farm(data: Bytes, size: Size) -> uint64_t:
    """FarmHash's 64-bit fingerprint (Pike, 2014), which has a formula for each range of sizes."""
    factor: uint64_t = _K2 + 2 * size
    end: Bytes = data + size
    if size > 64:
        return _farm_long(data, size)
    if size > 16:
        a: uint64_t = _word(data, 8) * (_K2 if size > 32 else _K1)
        b, c = _word(data + 8, 8), _word(end - 8, 8) * factor
        y: uint64_t = _right(a + b, 43) + _right(c, 30) + _word(end - 16, 8) * _K2
        z: uint64_t = _pair(y, a + _right(b + _K2, 18) + c, factor)
        if size <= 32:
            return z
        e, f = _word(data + 16, 8) * factor, _word(data + 24, 8)
        g, h = (y + _word(end - 32, 8)) * factor, (z + _word(end - 24, 8)) * factor
        return _pair(_right(e + f, 43) + _right(g, 30) + h, e + _right(f + a, 18) + g, factor)
    if size >= 8:
        a, b = _word(data, 8) + _K2, _word(end - 8, 8)
        return _pair(_right(b, 37) * factor + a, (_right(a, 25) + b) * factor, factor)
    if size >= 4:
        return _pair(size + (_word(data, 4) << 3), _word(end - 4, 4), factor)
    if size:
        y, z = data[0] + (data[size >> 1] << 8), size + (data[size - 1] << 2)
        return _mixed(y * _K2 ^ z * _K0, 1) * _K2
    return _K2


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _absorb(data: Bytes, a: uint64_t, b: uint64_t, state: Words) -> cython.void:
    """Makes two words of 32 bytes and two seeds."""
    first, last = a + _word(data, 8), _word(data + 24, 8)
    a = first + _word(data + 8, 8) + _word(data + 16, 8)
    state[0], state[1] = a + last, _right(b + first + last, 21) + _right(a, 44) + first


@cython.cfunc
@cython.exceptval(check=False)
def _farm_long(data: Bytes, size: Size) -> uint64_t:
    v, w = cython.declare(uint64_t[2], [0, 0]), cython.declare(uint64_t[2], [0, 0])
    x: uint64_t = 81 * _K2 + _word(data, 8)
    y: uint64_t = 81 * _K1 + 113
    z: uint64_t = _mixed(y * _K2 + 113, 1) * _K2
    factor: uint64_t = _K1
    weight: uint64_t = 1
    start: Size
    for start in range(0, size, 64):
        block: Bytes = data + min(start, size - 64)
        # The last block overlaps the one before, and is mixed in a way of its own.
        if start + 64 >= size:
            factor, weight = _K1 + ((z & 0xFF) << 1), 9
            w[0] += (size - 1) & 63
            v[0] += w[0]
            w[0] += v[0]
        x = _right(x + y + v[0] + _word(block + 8, 8), 37) * factor ^ w[1] * weight
        y = _right(y + v[1] + _word(block + 48, 8), 42) * factor + v[0] * weight + _word(block + 40, 8)
        z = _right(z + w[0], 33) * factor
        _absorb(block, v[1] * factor, x + w[0], v)
        _absorb(block + 32, z + w[1], y + _word(block + 16, 8), w)
        x, z = z, x
    return _pair(_pair(v[0], w[0], factor) + _mixed(y, 1) * _K0 + z, _pair(v[1], w[1], factor) + x, factor)


@cython.cfunc
@cython.exceptval(check=False)
def _murmur(data: Bytes, size: Size) -> uint64_t:
    """MurmurHash64A with TensorFlow's seed."""
    state: uint64_t = 0xDECAFCAFFE
    state ^= size * _MURMUR
    start: Size
    for start in range(0, size - 7, 8):
        state = (state ^ _mixed(_word(data + start, 8), _MURMUR) * _MURMUR) * _MURMUR
    if size % 8:
        state = (state ^ _word(data + size - size % 8, size % 8)) * _MURMUR
    return _mixed(_mixed(state, 1), _MURMUR)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _sip_round(v: Words) -> cython.void:
    a, c = v[0] + v[1], v[2] + v[3]
    b, d = _right(v[1], 51) ^ a, _right(v[3], 48) ^ c
    a, c = _right(a, 32) + d, c + b
    v[0], v[1], v[2], v[3] = a, _right(b, 47) ^ c, _right(c, 32), _right(d, 43) ^ a


@cython.cfunc
@cython.exceptval(check=False)
def _sip(data: Bytes, size: Size, low: uint64_t, high: uint64_t) -> uint64_t:
    """SipHash-2-4 (Aumasson and Bernstein, 2012)."""
    v = cython.declare(
        uint64_t[4], [_SIP_START[0] ^ low, _SIP_START[1] ^ high, _SIP_START[2] ^ low, _SIP_START[3] ^ high]
    )
    start: Size
    for start in range(0, size + 1, 8):
        word: uint64_t = _word(data + start, min(size - start, 8))
        word |= cython.cast(uint64_t, size) << 56 if start + 8 > size else 0
        v[3] ^= word
        _sip_round(v)
        _sip_round(v)
        v[0] ^= word
    v[2] ^= 0xFF
    for start in range(4):  # noqa: B007
        _sip_round(v)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def hashed(strings: Any, function: cython.int, buckets: uint64_t = 0, low: uint64_t = 0, high: uint64_t = 0) -> Any:
    """The hash of each string, modulo `buckets` unless that is 0, as int64. `low` and `high` are SipHash's key."""
    x, data = dense(strings, cnp.NPY_OBJECT), cython.declare(Bytes)
    result = like(x, cnp.NPY_INT64)
    index: Size
    for index in range(cnp.PyArray_SIZE(x)):
        size: Size = read(x, index, cython.address(data))
        word = (
            _farm(data, size)
            if function == 0
            else _murmur(data, size)
            if function == 1
            else _sip(data, size, low, high)
        )
        integers(result)[index] = word % buckets if buckets else word
    return result


def chained(matrix: Any, key: uint64_t, buckets: uint64_t) -> Any:
    """One fingerprint for each row of them, modulo `buckets` or else the largest int64."""
    x = dense(matrix, cnp.NPY_INT64)
    rows: Size
    width: Size
    rows, width = cython.cast(object, x).shape
    result = vector(rows, cnp.NPY_INT64)
    row: Size
    column: Size
    for row in range(rows):
        state: uint64_t = key
        for column in range(width):
            state ^= _MURMUR ^ _mixed(integers(x)[row * width + column], _MURMUR) * _MURMUR
            state = _mixed(_mixed(state, _MURMUR), _MURMUR)
        integers(result)[row] = state % (buckets or ~cython.cast(uint64_t, 0) >> 1)
    return result


def first_equals(items: Any) -> Any:
    """For each element, as a Python object, the position of the first that equals it."""
    x = dense(items, cnp.NPY_OBJECT)
    result, hashes = like(x, cnp.NPY_INT64), like(x, cnp.NPY_INT64)
    # The table is at most half full, and holds positions counted from 1.
    bits: cython.int = cython.cast(object, cnp.PyArray_SIZE(x)).bit_length() + 1
    room: Size = cython.cast(Size, 1) << bits
    table: cnp.ndarray = cnp.PyArray_ZEROS(1, [room], cnp.NPY_INT64, 0)
    index: Size
    for index in range(cnp.PyArray_SIZE(x)):
        element = item(x, index)
        integers(hashes)[index] = code = hash(element)
        slot: Size = _pair(code, 0, _MURMUR) >> 64 - bits
        while (other := integers(table)[slot]) and (
            integers(hashes)[other - 1] != code or item(x, other - 1) != element
        ):
            slot = slot + 1 & room - 1
        integers(table)[slot] = other or index + 1
        integers(result)[index] = integers(table)[slot] - 1
    return result
