# cython: cdivision=True, infer_types=True
"""Loops over the strings of an array: measuring, cutting, joining and searching them. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.cpython.mem import PyMem_Free, PyMem_Realloc
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.tinflow_runtime.ops._arrays import Bytes, dense, integers, item, like, put, read, text, vector

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)


@cython.final
@cython.cclass
class _Builder:
    """A string under construction."""

    data: Bytes
    size: Size
    room: Size

    def __dealloc__(self) -> None:
        PyMem_Free(self.data)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def add(self, data: Bytes, size: Size) -> cython.int:
        if self.size + size >= self.room:
            grown = PyMem_Realloc(self.data, 2 * (self.size + size) + 64)
            if grown == cython.NULL:
                raise MemoryError
            self.data, self.room = cython.cast(Bytes, grown), 2 * (self.size + size) + 64
        memcpy(self.data + self.size, data, size)
        self.size += size
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def add_item(self, x: cnp.ndarray, index: Size) -> cython.int:
        data = cython.declare(Bytes)
        size: Size = read(x, index, cython.address(data))
        return self.add(data, size)

    @cython.cfunc
    def finish(self) -> Any:
        """Returns the string, and begins another."""
        size, self.size = self.size, 0
        return text(self.data, size)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _continues(byte: cython.uchar) -> cython.bint:
    """Whether a byte of UTF-8 belongs to the character before it."""
    return byte & 0xC0 == 0x80


@cython.cfunc
@cython.exceptval(check=False)
def _characters(data: Bytes, size: Size) -> Size:
    count: Size = size
    index: Size
    for index in range(size):
        count -= _continues(data[index])
    return count


@cython.cfunc
@cython.exceptval(check=False)
def _skip(data: Bytes, size: Size, position: Size, characters: Size) -> Size:
    """Where the character starts that follows so many from `position` on, or else `size`."""
    while position < size and (characters or _continues(data[position])):
        characters -= not _continues(data[position])
        position += 1
    return position


def lengths(strings: Any, characters: cython.bint = False) -> Any:
    """The number of bytes or characters in each string."""
    x = dense(strings, cnp.NPY_OBJECT)
    result = like(x, cnp.NPY_INT32)
    out, data = cython.cast(cython.pointer(int32_t), cnp.PyArray_DATA(result)), cython.declare(Bytes)
    index: Size
    for index in range(cnp.PyArray_SIZE(x)):
        size: Size = read(x, index, cython.address(data) if characters else cython.NULL)
        out[index] = _characters(data, size) if characters else size
    return result


def substrings(strings: Any, positions: Any, sizes: Any, characters: cython.bint) -> Any:
    """Cuts each string, at one position and size for all or at one for each."""
    x, starts, counts = dense(strings, cnp.NPY_OBJECT), dense(positions, cnp.NPY_INT64), dense(sizes, cnp.NPY_INT64)
    if cnp.PyArray_SIZE(starts) != cnp.PyArray_SIZE(counts) or cnp.PyArray_SIZE(starts) not in (1, cnp.PyArray_SIZE(x)):
        raise ValueError("there must be one position and length, or one of each for each string")
    step: Size = cnp.PyArray_SIZE(starts) != 1
    result, data = like(x, cnp.NPY_OBJECT), cython.declare(Bytes)
    index: Size
    for index in range(cnp.PyArray_SIZE(x)):
        size: Size = read(x, index, cython.address(data))
        units: Size = _characters(data, size) if characters else size
        start: int64_t = integers(starts)[index * step]
        count: int64_t = integers(counts)[index * step]
        if not -units <= start <= units:
            raise ValueError(f"pos {start} is out of range for a string of length {units}")
        start += units if start < 0 else 0
        count = units - start if count < 0 else min(count, units - start)
        if characters:
            start = _skip(data, size, 0, start)
            count = _skip(data, size, start, count) - start
        put(result, index, text(data + start, count))
    return result


def tokens(strings: Any, delimiters: bytes, skip_empty: cython.bint) -> tuple:
    """Cuts each string at any of some bytes. Returns a list of all pieces, and how many each string has."""
    x, data, cuts = dense(strings, cnp.NPY_OBJECT), cython.declare(Bytes), cython.declare(cython.char[256])
    memset(cuts, 0, 256)
    byte: cython.uchar
    for byte in delimiters:
        cuts[byte] = True
    found, counts = [], like(x, cnp.NPY_INT64)
    index: Size
    end: Size
    for index in range(cnp.PyArray_SIZE(x)):
        size: Size = read(x, index, cython.address(data))
        start: Size = 0
        integers(counts)[index] = 0
        for end in range(size + 1 if size else 0):
            if end == size or cuts[data[end]]:
                if end > start or not skip_empty:
                    found.append(text(data + start, end - start))
                    integers(counts)[index] += 1
                start = end + 1
    return found, counts


def concatenated(strings: Any, length: Size, exactly: cython.bint) -> Any:
    """The bytes of all strings in one vector. Each has this length `exactly`, or else is cut or padded with zeros."""
    x, data = dense(strings, cnp.NPY_OBJECT), cython.declare(Bytes)
    result = vector(cython.cast(object, length) * cnp.PyArray_SIZE(x), cnp.NPY_UINT8)
    index: Size
    for index in range(cnp.PyArray_SIZE(x)):
        size: Size = read(x, index, cython.address(data))
        if exactly and size != length:
            raise ValueError(f"the strings must have one length, but have {length} and {size}")
        memcpy(cnp.PyArray_BYTES(result) + index * length, data, min(size, length))
        if size < length:
            memset(cnp.PyArray_BYTES(result) + index * length + size, 0, length - size)
    return result


def joined(matrix: Any, separator: bytes) -> Any:
    """Joins the strings of each row."""
    x, builder = dense(matrix, cnp.NPY_OBJECT), _Builder()
    rows: Size
    width: Size
    rows, width = cython.cast(object, x).shape
    gap: Bytes = separator
    gap_size: Size = len(separator)
    result = vector(rows, cnp.NPY_OBJECT)
    row: Size
    column: Size
    for row in range(rows):
        for column in range(width):
            if column and gap_size:
                builder.add(gap, gap_size)
            builder.add_item(x, row * width + column)
        put(result, row, builder.finish())
    return result


@cython.final
@cython.cclass
class Grams:
    """Joins runs of consecutive tokens, which may reach past either end of their row into padding."""

    tokens: cnp.ndarray
    #: The separator, the left pad and the right pad.
    marks: cnp.ndarray
    builder: _Builder
    found: list

    def __init__(self, tokens: Any, marks: Any) -> None:
        self.tokens, self.marks = dense(tokens, cnp.NPY_OBJECT), dense(marks.reshape(3), cnp.NPY_OBJECT)
        self.builder, self.found = _Builder(), []

    @cython.cfunc
    def add(self, start: Size, stop: Size, width: Size, margin: Size) -> cython.int:
        """Appends every run of `width` in a row that is padded by `margin`."""
        first: Size
        place: Size
        for first in range(start - margin, stop + margin - width + 1):
            for place in range(first, first + width):
                if place > first:
                    self.builder.add_item(self.marks, 0)
                if start <= place < stop:
                    self.builder.add_item(self.tokens, place)
                else:
                    self.builder.add_item(self.marks, 1 + (place >= stop))
            self.found.append(self.builder.finish())
        return 0

    def of_rows(self, row_splits: Any, widths: tuple, pad_width: cython.int, keep_short: cython.bint) -> tuple:
        """The n-grams of each row, as a list, and their row splits."""
        splits = dense(row_splits, cnp.NPY_INT64)
        result = cnp.PyArray_ZEROS(1, [cnp.PyArray_SIZE(splits)], cnp.NPY_INT64, 0)
        row: Size
        width: cython.int
        for row in range(cnp.PyArray_SIZE(splits) - 1 if cnp.PyArray_SIZE(self.tokens) else 0):
            start, stop = integers(splits)[row], integers(splits)[row + 1]
            if not 0 <= start <= stop <= cnp.PyArray_SIZE(self.tokens):
                raise ValueError("the row splits are out of order or out of range")
            for width in widths:
                self.add(start, stop, width, width - 1 if pad_width < 0 else min(pad_width, width - 1))
            if keep_short and start < stop and len(self.found) == integers(result)[row]:
                margin: Size = max(pad_width, 0)
                self.add(start, stop, stop - start + 2 * margin, margin)
            integers(result)[row + 1] = len(self.found)
        return self.found, result


@cython.final
@cython.cclass
class Regex:
    """Applies an RE2 pattern.

    `match(anchor, text, start, stop)` gives the span of each group, which is (-1, -1) for one that took no part. A call
    of it takes as long as looking at hundreds of bytes, so a pattern that is one class of characters, or a `run` of
    them, comes with its `members`: a flag for each ASCII character.
    """

    match: Any
    anywhere: Any
    whole: Any
    members: bytes
    run: cython.bint

    def __init__(self, match: Any, anywhere: Any, whole: Any, members: bytes, run: bool) -> None:
        self.match, self.anywhere, self.whole, self.members, self.run = match, anywhere, whole, members, run

    def matches(self, strings: Any) -> Any:
        """Whether the pattern matches all of each string."""
        x = dense(strings, cnp.NPY_OBJECT)
        result = like(x, cnp.NPY_BOOL)
        index: Size
        for index in range(cnp.PyArray_SIZE(x)):
            string = item(x, index)
            cnp.PyArray_BYTES(result)[index] = not self.match(self.whole, string, 0, len(string))[0][0]
        return result

    def replaced(self, strings: Any, template: list, everywhere: cython.bint) -> Any:
        """Replaces matches by a template of strings and the numbers of groups."""
        x, builder, data = dense(strings, cnp.NPY_OBJECT), _Builder(), cython.declare(Bytes)
        result = like(x, cnp.NPY_OBJECT)
        members: Bytes = self.members
        has_table: cython.bint = len(self.members) == 128
        index: Size
        start: Size
        end: Size
        for index in range(cnp.PyArray_SIZE(x)):
            string, size = item(x, index), read(x, index, cython.address(data))
            by_table: cython.bint = has_table and _is_ascii(data, size)
            position: Size = 0
            done: Size = 0
            is_first: cython.bint = True
            while position <= size and (everywhere or is_first):
                if by_table:
                    spans, start = None, position
                    while start < size and not members[data[start]]:
                        start += 1
                    end = start + 1
                    while self.run and end < size and members[data[end]]:
                        end += 1
                else:
                    spans = self.match(self.anywhere, string, position, size)
                    start, end = spans[0]
                if not position <= start <= end <= size:
                    break
                position = end + (start == end)
                # RE2 has no empty match right after another match, or inside a character.
                if start == end and ((start == done and not is_first) or _continues(data[start])):
                    continue
                builder.add(data + done, start - done)
                done, is_first = end, False
                for part in template:
                    if type(part) is int:
                        part = string[slice(*spans[part])] if part else string[start:end]
                    builder.add(part, len(part))
            if not is_first:
                builder.add(data + done, size - done)
            put(result, index, string if is_first else builder.finish())
        return result


@cython.cfunc
@cython.exceptval(check=False)
def _is_ascii(data: Bytes, size: Size) -> cython.bint:
    seen: cython.uchar = 0
    index: Size
    for index in range(size):
        seen |= data[index]
    return seen < 128


def recased(strings: Any, upper: cython.bint, unicode: cython.bint) -> Any:
    """Each string in upper or lower case. Without `unicode`, only ASCII letters change."""
    x, data = dense(strings, cnp.NPY_OBJECT), cython.declare(Bytes)
    result = like(x, cnp.NPY_OBJECT)
    first: cython.uchar = ord("a") if upper else ord("A")
    change = str.upper if upper else str.lower
    index: Size
    place: Size
    for index in range(cnp.PyArray_SIZE(x)):
        size: Size = read(x, index, cython.address(data))
        if unicode and not _is_ascii(data, size):
            decoded: str = cython.cast(cython.p_char, data)[:size].decode("utf-8", "replace")
            decoded = change(decoded)
            changed = decoded.encode("utf-8")
        else:
            changed = text(cython.NULL, size)
            out: Bytes = changed
            for place in range(size):
                out[place] = data[place] ^ 32 * (cython.cast(cython.uchar, data[place] - first) < 26)
        put(result, index, changed)
    return result
