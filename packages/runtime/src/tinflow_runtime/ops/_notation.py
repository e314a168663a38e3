# cython: cdivision=True, infer_types=True
"""Reading and writing numerals, CSV and base64. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.math import fabs, rint, signbit
from cython.cimports.libc.stdint import int64_t, uint32_t
from cython.cimports.tinflow_runtime.ops._arrays import Bytes, dense, integers, item, like, put, read, text

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)

# A double holds an integer of this many digits exactly, and any power of ten up to that. So their quotient is the
# nearest double to the numeral (Clinger, 1990).
_EXACT_DIGITS = cython.declare(Size, 15)
_QUOTE = cython.declare(cython.uchar, ord('"'))
_ALPHABET = cython.declare(Bytes, b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_")
# No sextet has this bit, which the table below sets for a byte that is not in the alphabet.
_NOT_BASE64 = cython.declare(cython.uchar, 64)
_SEXTETS = cython.declare(cython.uchar[256], [_ALPHABET[:64].find(byte) & 127 for byte in range(256)])


@cython.cfunc
@cython.exceptval(check=False)
def _short_numeral(data: Bytes, size: Size, fractions: cython.bint, value: cython.p_double) -> cython.bint:
    """Reads a few digits, perhaps with a minus sign and a point. Returns False for anything else."""
    negative: cython.bint = data[0] == ord("-")
    digits: int64_t = 0
    scale: int64_t = 0
    index: Size
    if not 0 < size - negative <= _EXACT_DIGITS:
        return False
    for index in range(negative, size):
        if ord("0") <= data[index] <= ord("9"):
            digits, scale = digits * 10 + data[index] - ord("0"), scale * 10
        elif data[index] == ord(".") and fractions and not scale and index > negative:
            scale = 1
        else:
            return False
    value[0] = cython.cast(cython.double, digits) / scale if scale else digits
    value[0] *= -1 if negative else 1
    return True


def numbers(strings: Any, dtype: Any, parse: Any) -> Any:
    """Reads each string as a number. `parse(string, dtype)` takes all but the short numerals that are in range."""
    x, data, value = dense(strings, cnp.NPY_OBJECT), cython.declare(Bytes), cython.declare(cython.double)
    floating: cython.bint = dtype.is_floating
    low: cython.double = dtype.min
    high: cython.double = dtype.max
    result = like(x, cnp.NPY_FLOAT64 if floating else cnp.NPY_INT64 if low else cnp.NPY_UINT64)
    index: Size
    for index in range(cnp.PyArray_SIZE(x)):
        size: Size = read(x, index, cython.address(data))
        if not (_short_numeral(data, size, floating, cython.address(value)) and low <= value <= high):
            cnp.PyArray_SETITEM(result, cnp.PyArray_BYTES(result) + 8 * index, parse(item(x, index), dtype))
        elif floating:
            cython.cast(cython.p_double, cnp.PyArray_DATA(result))[index] = value
        else:
            integers(result)[index] = cython.cast(int64_t, value)
    return cython.cast(object, result).astype(dtype.numpy, copy=False)


def decimals(floats: Any) -> Any:
    """Writes each float32 with six digits after the point."""
    x, room = dense(floats, cnp.NPY_FLOAT32), cython.declare(cython.uchar[32])
    result = like(x, cnp.NPY_OBJECT)
    index: Size
    for index in range(cnp.PyArray_SIZE(x)):
        value: cython.double = cython.cast(cython.p_float, cnp.PyArray_DATA(x))[index]
        if not fabs(value) < 1e12:
            put(result, index, b"%f" % value)
            continue
        # The product is exact, so this rounds as printf does.
        digits: int64_t = cython.cast(int64_t, rint(fabs(value) * 1e6))
        start: Size = 32
        while digits or start > 24:
            start -= 1
            if start == 25:
                room[start] = ord(".")
            else:
                room[start], digits = ord("0") + digits % 10, digits // 10
        room[start - 1] = ord("-")
        start -= signbit(value) != 0
        put(result, index, text(room + start, 32 - start))
    return result


@cython.cfunc
@cython.exceptval(check=False)
def _field_end(data: Bytes, size: Size, position: Size, delimiter: cython.uchar, quoting: cython.bint) -> Size:
    """Where the field that starts at `position` ends, or -1 if it has a stray quote or line break."""
    if quoting and data[position] == _QUOTE:
        position += 1
        while position < size and (data[position] != _QUOTE or data[position + 1] == _QUOTE):
            position += 1 + (data[position] == _QUOTE)
        position += 1
        return position if position == size or (position < size and data[position] == delimiter) else -1
    while position < size and data[position] != delimiter:
        if (quoting and data[position] == _QUOTE) or data[position] == ord("\n") or data[position] == ord("\r"):
            return -1
        position += 1
    return position


def fields(records: Any, delimiter: cython.uchar, quoting: cython.bint, count: Size, chosen: Any, absent: bytes) -> Any:
    """Splits lines of CSV into `count` fields: all, or else those at the `chosen` columns, which are in order.

    Returns the fields and whether each is empty or `absent`, as `[count, records]`.
    """
    x, columns, data = dense(records, cnp.NPY_OBJECT), dense(chosen, cnp.NPY_INT64), cython.declare(Bytes)
    total: Size = cnp.PyArray_SIZE(x)
    wanted: Size = cnp.PyArray_SIZE(columns)
    result: cnp.ndarray = cnp.PyArray_EMPTY(2, [count, total], cnp.NPY_OBJECT, 0)
    missing = like(result, cnp.NPY_BOOL)
    absent_size: Size = len(absent)
    index: Size
    for index in range(total):
        size: Size = read(x, index, cython.address(data))
        start: Size = 0
        column: Size = 0
        found: Size = 0
        while size and start <= size and not (wanted and found == wanted):
            end: Size = _field_end(data, size, start, delimiter, quoting)
            if end < 0:
                raise ValueError(
                    f"field {column} of the record {item(x, index)[:100]!r} has a stray quote or line break"
                )
            if not wanted or integers(columns)[found] == column:
                if found < count:
                    if quoting and data[start] == _QUOTE:
                        field = text(data + start + 1, end - start - 2).replace(b'""', b'"')
                    else:
                        field = text(data + start, end - start)
                    length: Size = len(field)
                    put(result, found * total + index, field)
                    is_missing: cython.bint = not length or (length == absent_size and field == absent)
                    cnp.PyArray_BYTES(missing)[found * total + index] = is_missing
                found += 1
            start, column = end + 1, column + 1
        if found != count:
            raise ValueError(f"record {index} has {found} fields, but {count} are expected")
    return result, missing


def to_base64(strings: Any, pad: cython.bint) -> Any:
    """Encodes each string in web-safe base64."""
    x, data = dense(strings, cnp.NPY_OBJECT), cython.declare(Bytes)
    result = like(x, cnp.NPY_OBJECT)
    index: Size
    group: Size
    place: Size
    for index in range(cnp.PyArray_SIZE(x)):
        size: Size = read(x, index, cython.address(data))
        letters: Size = (4 * size + 2) // 3
        length: Size = (size + 2) // 3 * 4 if pad else letters
        encoded = text(cython.NULL, length)
        out: Bytes = encoded
        for group in range(size // 3):
            bits: uint32_t = data[3 * group] << 16 | data[3 * group + 1] << 8 | data[3 * group + 2]
            out[4 * group], out[4 * group + 1] = _ALPHABET[bits >> 18], _ALPHABET[bits >> 12 & 63]
            out[4 * group + 2], out[4 * group + 3] = _ALPHABET[bits >> 6 & 63], _ALPHABET[bits & 63]
        bits = data[size - size % 3] << 16 | data[size - (size % 3 == 2)] << 8
        for place in range(size // 3 * 4, length):
            out[place] = _ALPHABET[bits >> 18 - 6 * (place % 4) & 63] if place < letters else ord("=")
        put(result, index, encoded)
    return result


def from_base64(strings: Any) -> Any:
    """Decodes each string from web-safe base64, which may be padded."""
    x, data = dense(strings, cnp.NPY_OBJECT), cython.declare(Bytes)
    result = like(x, cnp.NPY_OBJECT)
    index: Size
    place: Size
    for index in range(cnp.PyArray_SIZE(x)):
        size: Size = read(x, index, cython.address(data))
        while size % 4 in (0, 3) and size and data[size - 1] == ord("="):
            size -= 1
        decoded = text(cython.NULL, size * 3 // 4)
        out: Bytes = decoded
        seen: cython.uchar = 0
        bits: uint32_t = 0
        for place in range(size):
            seen |= _SEXTETS[data[place]]
            bits = bits << 6 | _SEXTETS[data[place]]
            if place & 3:
                out[0] = bits >> 6 - 2 * (place & 3)
                out += 1
        if seen & _NOT_BASE64 or size % 4 == 1:
            raise ValueError(f"{item(x, index)[:100]!r} is not web-safe base64, which has - and _ in place of + and /")
        put(result, index, decoded)
    return result
