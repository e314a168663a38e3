"""Between encoded strings and Unicode code points."""

from __future__ import annotations

import codecs
import math
from functools import cache
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, dtypes, host
from tinflow_runtime.core.dtypes import INDICES
from tinflow_runtime.ops import _rows
from tinflow_runtime.ops.elementwise import first_shape
from tinflow_runtime.ops.strings import row_splits, split_rows

_SURROGATES = 0xD800
_REPLACEMENT = 0xFFFD
_OUTPUT_ENCODINGS = ("UTF-8", "UTF-16-BE", "UTF-32-BE")


@cache
def _marking() -> str:
    """An error handler that decodes n bad bytes as the nth surrogate, which no good bytes decode to."""

    def mark(error: Any) -> tuple[str, int]:
        return chr(_SURROGATES + error.end - error.start), error.end

    codecs.register_error("tinflow.mark", mark)
    return "tinflow.mark"


def _is_surrogate(points: Array) -> Array:
    return points >> 11 == _SURROGATES >> 11


def _repaired(bad: Array, errors: str, replacement: int, splits: Array, points: Array, *others: Array) -> list[Array]:
    """Row splits, code points and further values for each of those, with the bad points replaced or dropped."""
    if errors not in ("replace", "ignore", "strict"):
        raise InvalidArgumentError(f"errors must be 'replace', 'ignore' or 'strict', but is {errors!r}")
    if errors == "ignore":
        return [splits - np.flatnonzero(bad).searchsorted(splits), *(x[~bad] for x in (points, *others))]
    return [splits, np.where(bad, replacement, points), *others]


def _decoded(
    x: Array, encoding: str, errors: str, replacement: int, controls: bool, offsets: bool = False
) -> list[Array]:
    """Row splits, the code points of all strings and, if asked, the byte of its string at which each starts."""
    marking = _marking()
    texts = [data.decode(encoding, marking) for data in x.ravel().tolist()]
    splits = row_splits(map(len, texts))
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.int32)
    malformed = _is_surrogate(points)
    if errors == "strict" and malformed.any():
        culprit = x.item(splits.searchsorted(malformed.argmax(), "right") - 1)
        raise InvalidArgumentError(f"the string {culprit[:100]!r} is not valid {encoding}")
    bad = malformed | (points < 0x20) if controls else malformed
    if not offsets:
        return _repaired(bad, errors, replacement, splits, points)
    distinct, inverse = np.unique(points, return_inverse=True)
    widths = [p - _SURROGATES if _is_surrogate(p) else len(chr(p).encode(encoding)) for p in distinct.tolist()]
    starts = row_splits(np.array(widths, np.int64)[inverse])
    return _repaired(
        bad, errors, replacement, splits, points, starts[:-1] - starts[splits[:-1]].repeat(np.diff(splits))
    )


def _encoded(splits: Array, points: Array, encoding: str) -> Array:
    if encoding not in _OUTPUT_ENCODINGS:
        raise InvalidArgumentError(f"output_encoding must be one of {_OUTPUT_ENCODINGS}, but is {encoding!r}")
    text = points.astype(np.int32).tobytes().decode("utf-32-le")
    return _rows.objects([row.encode(encoding) for row in split_rows(text, splits)])


def _decoder(name: str, offsets: bool) -> None:
    def shapes(x: Tensor) -> list[Dims]:
        return [(math.prod(x.dims) + 1,), *[(UNKNOWN,)] * (1 + offsets)]

    outputs = "row_splits: Tsplits, char_values: int32" + ", char_to_byte_starts: int64" * offsets

    @host(f"{name}(input: string) -> {outputs}", rule=shapes, Tsplits=INDICES)
    def _kernel(
        x: Array, *, input_encoding: str, errors: str = "replace", replacement_char: int = _REPLACEMENT,
        replace_control_characters: bool = False, Tsplits: DType = dtypes.int64,
    ) -> list[Array]:  # fmt: skip
        return _decoded(x, input_encoding, errors, replacement_char, replace_control_characters, offsets)


_decoder("UnicodeDecode", offsets=False)
_decoder("UnicodeDecodeWithOffsets", offsets=True)


@host(
    "UnicodeEncode(input_values: int32, input_splits: Tsplits) -> output: string",
    rule=lambda points, splits: (splits.dims_of_rank(len(points.dims_of_rank(1, "the values")), "the splits")[0] - 1,),
    Tsplits=INDICES,
)
def _encode(
    points: Array, splits: Array, *, output_encoding: str, errors: str = "replace", replacement_char: int = _REPLACEMENT
) -> Array:
    _rows.row_lengths(splits, points.size)
    bad = (points < 0) | (points > 0x10FFFF) | _is_surrogate(points)
    if errors == "strict" and bad.any():
        raise InvalidArgumentError(f"{points[bad][0]} is not a Unicode character")
    splits, points = _repaired(bad, errors, replacement_char, splits, points)
    return _encoded(splits, points, output_encoding)


@host("UnicodeTranscode(input: string) -> output: string", rule=first_shape)
def _transcode(
    x: Array, *, input_encoding: str, output_encoding: str, errors: str = "replace",
    replacement_char: int = _REPLACEMENT, replace_control_characters: bool = False,
) -> Array:  # fmt: skip
    splits, points = _decoded(x, input_encoding, errors, replacement_char, replace_control_characters)
    return _encoded(splits, points, output_encoding).reshape(x.shape)
