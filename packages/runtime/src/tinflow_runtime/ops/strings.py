"""Ops on byte strings. A string tensor's array holds `bytes` objects."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import dropwhile, pairwise
from operator import not_
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, dims, dtypes, host
from tinflow_runtime.core.dtypes import BOOL, INDICES, NUMBERS, STRING
from tinflow_runtime.ops import _notation, _rows, _strings
from tinflow_runtime.ops.elementwise import first_shape
from tinflow_runtime.ops.reductions import reduced_shape

# A pattern that is one class of characters, perhaps followed by a plus sign.
_ONE_CLASS = rb"(?:\[(?:\[:\^?\w+:\]|\\.|[^]\\])++\]|\\[pP](?:\w|\{\^?\w+\})|\\[dDsSwW\W]|[^\\])(\+?)"


def each(function: Callable[[Any], Any], x: Array, dtype: Any = object) -> Array:
    """Applies a function to every element."""
    return np.fromiter(map(function, x.ravel().tolist()), dtype, x.size).reshape(x.shape)


def as_bytes(attr: str | bytes) -> bytes:
    """The bytes of a string attr."""
    return attr if isinstance(attr, bytes) else attr.encode(errors="surrogateescape")


def row_splits(lengths: Iterable[int]) -> Array:
    """Where each row begins in the concatenation of all, followed by where the last ends."""
    return _rows.row_splits(lengths if isinstance(lengths, np.ndarray) else np.fromiter(lengths, np.int64))


def split_rows(values: Sequence[Any] | Array, splits: Array) -> list[Any]:
    """Cuts `values` at row splits, after checking those."""
    _rows.row_lengths(splits, len(values))
    return [values[start:end] for start, end in pairwise(splits.tolist())]


def sparse_matrix(values: Any, lengths: Any) -> tuple[Array, Any, list[int]]:
    """The indices, values and shape of the sparse matrix whose rows begin with so many of the values each."""
    indices, longest = _rows.places(lengths)
    return indices, values, [len(lengths), longest]


def sparse_rows(rows: Iterable[Sequence[Any]]) -> tuple[Array, Array, list[int]]:
    """The `sparse_matrix` whose rows begin with these. Its values are objects."""
    items, lengths = _rows.flattened(rows)
    return sparse_matrix(_rows.objects(items), lengths)


#: What is known of the outputs of `sparse_rows`.
SPARSE_MATRIX: list[Dims] = [(UNKNOWN, 2), (UNKNOWN,), (2,)]


def _case(name: str, upper: bool) -> None:
    @host(f"{name}(input: string) -> output: string", rule=first_shape)
    def _kernel(x: Array, *, encoding: str = "") -> Array:
        if encoding not in ("", "utf-8"):
            raise InvalidArgumentError(f"the encoding must be 'utf-8' or empty, but is {encoding!r}")
        return _strings.recased(x, upper, bool(encoding))


_case("StringLower", upper=False)
_case("StringUpper", upper=True)


@host("StringStrip(input: string) -> output: string", rule=first_shape)
def _strip(x: Array) -> Array:
    return each(bytes.strip, x)


def _counts_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise InvalidArgumentError(f"the unit must be 'BYTE' or 'UTF8_CHAR', but is {unit!r}")
    return unit != "BYTE"


@host("StringLength(input: string) -> output: int32", rule=first_shape)
def _length(x: Array, *, unit: str = "BYTE") -> Array:
    return _strings.lengths(x, _counts_characters(unit))


@host(
    "Substr(input: string, pos: T, len: T) -> output: string",
    rule=lambda x, start, length: dims.broadcast(x.dims, dims.merge(start.dims, length.dims)),
    T=INDICES,
)
def _substring(x: Array, starts: Array, lengths: Array, *, unit: str = "BYTE") -> Any:
    if starts.ndim:
        x, starts, lengths = np.broadcast_arrays(x, starts, lengths)
    return _strings.substrings(x, starts, lengths, _counts_characters(unit))


def _joined_shape(inputs: tuple[Tensor, ...]) -> Dims:
    shape = None
    for x in inputs:
        shape = dims.merge(shape, x.dims) if x.dims else shape
    return shape or ()


@host("StringJoin(inputs: N*string) -> output: string", rule=_joined_shape)
def _join(inputs: list[Array], *, separator: str = "") -> Array:
    return _join_rows(np.stack(np.broadcast_arrays(*inputs), -1), 1, separator)


def _join_rows(x: Array, axes: int, separator: str) -> Array:
    """Joins along the last few axes."""
    kept = x.shape[: x.ndim - axes]
    rows = x.reshape(math.prod(kept), math.prod(x.shape[x.ndim - axes :]))
    return _strings.joined(rows, as_bytes(separator)).reshape(kept)


@host(
    "ReduceJoin(inputs: string, reduction_indices: int32) -> output: string",
    rule=reduced_shape,
    by_value=["reduction_indices"],
)
def _reduce_join(x: Array, axes: Any, *, keep_dims: bool = False, separator: str = "") -> Array:
    # The axis named first is joined first, so it varies fastest.
    reduced = dims.axis_indices(axes, x.ndim)[::-1]
    joined = _join_rows(np.moveaxis(x, reduced, range(x.ndim - len(reduced), x.ndim)), len(reduced), separator)
    return np.expand_dims(joined, reduced) if keep_dims else joined


@host(
    "UnsortedSegmentJoin(inputs: string, segment_ids: Tindices, num_segments: Tnumsegments) -> output: string",
    rule=lambda x, ids, count: (*dims.sizes([count]), *x.dims[len(dims.merge(ids.dims, x.dims[: ids.rank])) :]),
    by_value=["num_segments"],
)
def _segment_join(x: Array, ids: Array, count: int, *, separator: str = "") -> Array:
    if ids.size and not 0 <= ids.min() <= ids.max() < count:
        raise InvalidArgumentError(f"the segment ids must be in [0, {count})")
    inner, join = x.shape[ids.ndim :], as_bytes(separator).join
    rows = x.reshape(ids.size, math.prod(inner))[np.argsort(ids.ravel(), kind="stable")]
    segments = split_rows(rows, row_splits(np.bincount(ids.ravel(), minlength=count)))
    # No separator is put before the first string that is not empty.
    joined = [join(dropwhile(not_, texts)) for segment in segments for texts in segment.T.tolist()]
    return np.array(joined, object).reshape(count, *inner)


def _split_shapes(x: Tensor, separator: Tensor) -> list[Dims]:
    x.dims_of_rank(1, "the input")
    separator.dims_of_rank(0, "the separator")
    return SPARSE_MATRIX


_TOKENS = "indices: int64, values: string, shape: int64"


@host(f"StringSplit(input: string, delimiter: string) -> {_TOKENS}", rule=_split_shapes)
def _split(x: Array, delimiters: Array, *, skip_empty: bool = True) -> tuple[Any, ...]:
    chosen = delimiters.item()
    if not chosen:
        return sparse_matrix(_single_bytes().take(np.frombuffer(b"".join(x.tolist()), np.uint8)), _strings.lengths(x))
    found, counts = _strings.tokens(x, chosen, skip_empty)
    return sparse_matrix(_rows.objects(found), counts)


@cache
def _single_bytes() -> Array:
    return _rows.objects([bytes([byte]) for byte in range(256)])


@host(f"StringSplitV2(input: string, sep: string) -> {_TOKENS}", rule=_split_shapes)
def _split_v2(x: Array, separator: Array, *, maxsplit: int = -1) -> tuple[Any, ...]:
    chosen = separator.item() or None
    rows: Iterable[list[bytes]] = (text.split(chosen, maxsplit) if maxsplit else [text] for text in x.tolist())
    if not chosen and maxsplit > 0:
        # Unlike Python, TensorFlow gives what follows the last split even if that is nothing.
        rows = ([*row, b""] if len(row) == maxsplit else row for row in rows)
    return sparse_rows(rows)


@host(
    "StringNGrams(data: string, data_splits: Tsplits) -> ngrams: string, ngrams_splits: Tsplits",
    rule=lambda x, splits: [(UNKNOWN,) * len(x.dims_of_rank(1, "the data")), splits.dims_of_rank(1, "the splits")],
    Tsplits=INDICES,
)
def _ngrams(
    x: Array, splits: Array, *,
    separator: str, ngram_widths: Dims, left_pad: str, right_pad: str, pad_width: int, preserve_short_sequences: bool,
) -> tuple[Array, Array]:  # fmt: skip
    if min(ngram_widths, default=1) < 1:
        raise InvalidArgumentError(f"ngram_widths must be positive, but are {list(ngram_widths)}")
    _rows.row_lengths(splits, x.size)
    grams = _strings.Grams(x, _rows.objects([as_bytes(mark) for mark in (separator, left_pad, right_pad)]))
    found, found_splits = grams.of_rows(splits, ngram_widths, pad_width, preserve_short_sequences)
    return _rows.objects(found), found_splits


@host("AsString(input: T) -> output: string", rule=first_shape, T=NUMBERS | BOOL | STRING)
def _as_string(
    x: Array, *, precision: int = -1, scientific: bool = False, shortest: bool = False, width: int = -1, fill: str = ""
) -> Array:
    kind = dtypes.as_dtype(x.dtype).kind
    if (kind not in "fc" and (scientific or shortest or precision >= 0)) or (scientific and shortest):
        raise InvalidArgumentError("precision, and one of scientific and shortest, are for floats alone")
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise InvalidArgumentError(f"fill must be one of the flags ' +-0#', but is {fill!r}")
    if kind == "b":
        return each(lambda value: b"true" if value else b"false", x)
    letter = {"S": "s", "i": "d", "u": "d"}.get(kind, "g" if shortest else "e" if scientific else "f")
    form = f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{letter}".encode()
    if kind == "c":
        return each(lambda value: b"(%s,%s)" % (form % value.real, form % value.imag), x)
    if kind == "f" and form == b"%f" and x.itemsize <= 4:
        return _notation.decimals(x)
    return each(form.__mod__, x.astype(np.float64) if kind == "f" else x)


def parse_number(text: bytes, dtype: DType) -> float:
    """Reads a number of this dtype, which may have spaces around it."""
    try:
        if b"_" not in text:
            if dtype.is_floating:
                return float.fromhex(text.decode()) if b"0x" in text.lower() else float(text)
            if dtype.min <= (number := int(text)) <= dtype.max:
                return number
    except (ValueError, OverflowError):
        pass
    raise InvalidArgumentError(f"{text[:100]!r} is not a number of dtype {dtype.name}")


@host(
    "StringToNumber(string_tensor: string) -> output: out_type",
    rule=first_shape,
    out_type=INDICES | {dtypes.float32, dtypes.float64, dtypes.uint32, dtypes.uint64},
)
def _to_number(x: Array, *, out_type: DType = dtypes.float32) -> Array:
    return _notation.numbers(x, out_type, parse_number)


@lru_cache(256)
def _regex(pattern: bytes) -> tuple[_strings.Regex, int]:
    """Compiles a pattern with RE2, whose syntax the ops have and whose time is linear in the text. Counts groups."""
    # The package's own wrapper of this module takes twice as long as a match.
    from re2._re2 import RE2

    options = RE2.Options()
    options.log_errors = False
    compiled = RE2(pattern, options)
    if not compiled.ok():
        raise InvalidArgumentError(f"{pattern!r} is not a valid regular expression: {compiled.error()!r}")
    match, whole, one_class = compiled.Match, RE2.Anchor.ANCHOR_BOTH, re.fullmatch(_ONE_CLASS, pattern)
    members = bytes(not match(whole, bytes([byte]), 0, 1)[0][0] for byte in range(128 if one_class else 0))
    # What only looks like a class, such as ^, matches no character.
    table = members if any(members) else b"", bool(one_class and one_class[1])
    return _strings.Regex(match, RE2.Anchor.UNANCHORED, whole, *table), compiled.NumberOfCapturingGroups()


@host("StaticRegexReplace(input: string) -> output: string", rule=first_shape)
def _replace(x: Array, *, pattern: str, rewrite: str, replace_global: bool = True) -> Array:
    return _replaced(x, as_bytes(pattern), as_bytes(rewrite), replace_global)


@host("RegexReplace(input: string, pattern: string, rewrite: string) -> output: string", rule=first_shape)
def _replace_v2(x: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True) -> Array:
    return _replaced(x, pattern.item(), rewrite.item(), replace_global)


def _replaced(x: Array, pattern: bytes, rewrite: bytes, everywhere: bool) -> Array:
    regex, groups = _regex(pattern)
    # Literal text alternates with the character after each backslash: a group's number, or another backslash.
    parts = re.split(rb"\\([0-9\\])", rewrite)
    template = [int(part) if index % 2 and part != b"\\" else part for index, part in enumerate(parts) if part]
    if any(isinstance(part, int) and part > groups for part in template):
        raise InvalidArgumentError(f"the rewrite {rewrite!r} names a group that {pattern!r} does not have")
    return regex.replaced(x, template, everywhere)


@host("StaticRegexFullMatch(input: string) -> output: bool", rule=first_shape)
def _full_match(x: Array, *, pattern: str) -> Array:
    return _regex(as_bytes(pattern))[0].matches(x)


@host("RegexFullMatch(input: string, pattern: string) -> output: bool", rule=first_shape)
def _full_match_v2(x: Array, pattern: Array) -> Array:
    return _regex(pattern.item())[0].matches(x)


@host("EncodeBase64(input: string) -> output: string", rule=first_shape)
def _encode_base64(x: Array, *, pad: bool = False) -> Array:
    return _notation.to_base64(x, pad)


@host("DecodeBase64(input: string) -> output: string", rule=first_shape)
def _decode_base64(x: Array) -> Array:
    return _notation.from_base64(x)


def _reinterpreted(x: Array, length: int, exactly: bool, dtype: DType, little_endian: bool) -> Array:
    if length % dtype.size:
        raise InvalidArgumentError(f"the length must be a multiple of {dtype.size} for {dtype.name}, but is {length}")
    values = _strings.concatenated(x, length, exactly).view(dtype.numpy).reshape(*x.shape, length // dtype.size)
    return values if little_endian else values.byteswap()


@host("DecodeRaw(bytes: string) -> output: out_type", rule=lambda x: (*x.dims, UNKNOWN), out_type=NUMBERS | BOOL)
def _decode_raw(x: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    return _reinterpreted(x, len(x.item(0)) if x.size else 0, True, out_type, little_endian)


@host(
    "DecodePaddedRaw(input_bytes: string, fixed_length: int32) -> output: out_type",
    rule=lambda x, length, *, out_type: (*x.dims, *dims.sizes([length // out_type.size])),
    by_value=["fixed_length"],
    out_type=NUMBERS,
)
def _decode_padded_raw(x: Array, length: int, *, out_type: DType, little_endian: bool = True) -> Array:
    return _reinterpreted(x, length, False, out_type, little_endian)
