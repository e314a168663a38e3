# cython: cdivision=True, infer_types=True
"""Reading the features of serialized examples straight into arrays. Compiled by Cython.

Protobuf's library would make several Python objects for each feature, which takes ten times as long.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.tinflow_runtime.ops._arrays import Bytes, dense, integers, put, read, text, vector

cnp.import_array()

Size = cython.typedef(cython.Py_ssize_t)
Span = cython.struct(start=Bytes, end=Bytes)
Cursor = cython.typedef(cython.pointer(Span))

#: The fields of a `Feature`, from number 1 on.
KINDS = "bytes_list", "float_list", "int64_list"

# A tag is 8 times the number of a field, plus its wire type.
_VARINT = cython.declare(uint64_t, 0)
_FIXED64 = cython.declare(uint64_t, 1)
_SIZED = cython.declare(uint64_t, 2)
_FIXED32 = cython.declare(uint64_t, 5)
_MALFORMED = "Could not parse the input as Example messages"


@cython.cfunc
@cython.inline
def _varint(rest: Cursor) -> uint64_t:
    value: uint64_t = 0
    shift: cython.int = 0
    while rest.start < rest.end and shift < 64:
        byte: uint64_t = rest.start[0]
        rest.start += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value
        shift += 7
    raise ValueError(_MALFORMED)


@cython.cfunc
@cython.inline
def _field(rest: Cursor, body: Cursor) -> uint64_t:
    """Moves past the next field and points `body` at its contents. Returns its tag, or 0 at the end."""
    if rest.start == rest.end:
        return 0
    tag: uint64_t = _varint(rest)
    wire: uint64_t = tag & 7
    if tag < 8 or wire not in (_VARINT, _FIXED64, _SIZED, _FIXED32):
        raise ValueError(_MALFORMED)
    size: uint64_t = _varint(rest) if wire == _SIZED else 8 if wire == _FIXED64 else 4 if wire == _FIXED32 else 0
    if size > cython.cast(uint64_t, rest.end - rest.start):
        raise ValueError(_MALFORMED)
    body.start = rest.start
    rest.start += size
    if wire == _VARINT:
        _varint(rest)
    body.end = rest.start
    return tag


@cython.cfunc
@cython.exceptval(-2, check=False)
def _values(feature: Span, kind: uint64_t, out: cnp.ndarray | None, first: Size) -> Size:
    """Counts a feature's values, and unless `out` is None, writes them from `first` on. -1 if it has no list."""
    listed, body = cython.declare(Span), cython.declare(Span)
    count: Size = -1
    tag: uint64_t
    while tag := _field(cython.address(feature), cython.address(listed)):
        if tag & 7 != _SIZED or tag >> 3 > 3:
            continue
        if tag >> 3 != kind:
            raise TypeError(KINDS[(tag >> 3) - 1])
        count = max(count, 0)
        while tag := _field(cython.address(listed), cython.address(body)):
            size: Size = body.end - body.start
            if kind == 1 and tag == 8 + _SIZED:
                if out is not None:
                    put(out, first + count, text(body.start, size))
                count += 1
            elif kind == 2 and tag - 8 in (_SIZED, _FIXED32):
                if size % 4:
                    raise ValueError(_MALFORMED)
                if out is not None:
                    memcpy(cnp.PyArray_BYTES(out) + 4 * (first + count), body.start, size)
                count += size // 4
            elif kind == 3 and tag - 8 in (_SIZED, _VARINT):
                while body.start < body.end:
                    value: uint64_t = _varint(cython.address(body))
                    if out is not None:
                        integers(out)[first + count] = value
                    count += 1
    return count


@cython.final
@cython.cclass
class Features:
    """Where the features with some names lie in each `Example`, or in the context of each `SequenceExample`."""

    #: A copy, which keeps the strings alive that the spans point into.
    serialized: cnp.ndarray
    numbers: dict
    #: A `Span` for each name and example, which is empty if that lacks the feature.
    spans: cnp.ndarray

    def __init__(self, serialized: Any, names: Any) -> None:
        self.serialized = cnp.PyArray_NewCopy(dense(serialized, cnp.NPY_OBJECT), cnp.NPY_CORDER)
        self.numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        count: Size = cnp.PyArray_SIZE(self.serialized)
        self.spans = cnp.PyArray_ZEROS(3, [len(self.numbers), count, cython.sizeof(Span)], cnp.NPY_UINT8, 0)
        spans = cython.cast(Cursor, cnp.PyArray_DATA(self.spans))
        example, features, entry = cython.declare(Span), cython.declare(Span), cython.declare(Span)
        index: Size
        tag: uint64_t
        for index in range(count):
            size: Size = read(self.serialized, index, cython.address(example.start))
            example.end = example.start + size
            while tag := _field(cython.address(example), cython.address(features)):
                while tag == 8 + _SIZED and features.start < features.end:
                    if _field(cython.address(features), cython.address(entry)) == 8 + _SIZED:
                        self.note(entry, spans + index, count)

    @cython.cfunc
    def note(self, entry: Span, spans: Cursor, step: Size) -> cython.int:
        """Records an entry of the map from names to features, if its name is wanted. The last of a name counts."""
        name = feature = body = Span(start=entry.start, end=entry.start)
        tag: uint64_t
        while tag := _field(cython.address(entry), cython.address(body)):
            if tag == 8 + _SIZED:
                name = body
            elif tag == 16 + _SIZED:
                feature = body
        number: Size = self.numbers.get(text(name.start, name.end - name.start), -1)
        if number >= 0:
            spans[number * step] = feature
        return 0

    def column(self, name: bytes, kind: str) -> tuple:
        """The values of a feature in all examples, and how many each has: -1 if it lacks the feature.

        Raises TypeError, with the kind that was found, if that is another.
        """
        number: Size = self.numbers[name]
        count: Size = cnp.PyArray_SIZE(self.serialized)
        field: uint64_t = KINDS.index(kind) + 1
        spans, lengths = (
            cython.cast(Cursor, cnp.PyArray_DATA(self.spans)) + number * count,
            vector(count, cnp.NPY_INT64),
        )
        total: Size = 0
        index: Size
        for index in range(count):
            integers(lengths)[index] = _values(spans[index], field, None, 0)
            total += max(integers(lengths)[index], 0)
        values = vector(total, cnp.NPY_OBJECT if field == 1 else cnp.NPY_FLOAT32 if field == 2 else cnp.NPY_INT64)
        total = 0
        for index in range(count):
            total += max(_values(spans[index], field, values, total), 0)
        return values, lengths
