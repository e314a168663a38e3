"""The diagonals and bands of matrices.

Diagonal k lies k places above the main one. Several are stored as rows, the highest first, padded to one length;
`align` says at which end those above and those below the main diagonal lie.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, Tensor, composite, dims, dtypes, host, raw


def matrix_dims(x: Tensor) -> tuple[Dims, int, int]:
    """The batch shape, the number of rows and the number of columns."""
    if x.rank < 2:
        raise InvalidArgumentError("the input must have rank 2 or more")
    return x.dims[:-2], x.dims[-2], x.dims[-1]


def _band(k: Any) -> tuple[int, int]:
    listed = k if isinstance(k, list) else [k]
    if len(listed) not in (1, 2) or listed[0] > listed[-1]:
        raise InvalidArgumentError(f"k must be one diagonal, or the lowest and the highest, but is {k}")
    return listed[0], listed[-1]


def _band_shape(rows: int, columns: int, k: Any) -> Dims:
    low, high = _band(k)
    length = UNKNOWN
    if dims.known(rows, columns):
        if any(index and not -rows < index < columns for index in (low, high)):
            raise InvalidArgumentError(f"a matrix of {rows} by {columns} has no diagonal {k}")
        length = min(rows + min(high, 0), columns - max(low, 0))
    return (length,) if low == high else (high - low + 1, length)


def _places(rows: int, columns: int, k: Any, align: str) -> tuple[Array, Array, Array]:
    """Which places of the stored band hold an element, and the row and column of each such element."""
    if align not in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
        raise InvalidArgumentError(f"align must be LEFT or RIGHT, twice, as in RIGHT_LEFT; not {align!r}")
    (low, high), shape = _band(k), _band_shape(rows, columns, k)
    index = np.arange(high, low - 1, -1)[:, None]
    top, left = np.maximum(-index, 0), np.maximum(index, 0)
    length = np.minimum(rows - top, columns - left)
    right = np.where(index >= 0, align.startswith("RIGHT"), align.endswith("RIGHT"))
    step = np.arange(shape[-1]) - right * (shape[-1] - length)
    used = (step >= 0) & (step < length)
    return used.reshape(shape), (top + step)[used], (left + step)[used]


def _part_shape(x: Tensor, k: Any, padding: Tensor) -> Dims:
    batch, rows, columns = matrix_dims(x)
    return (*batch, *_band_shape(rows, columns, k))


@host("MatrixDiagPartV3(input: T, k: int32, padding_value: T) -> diagonal: T", rule=_part_shape, by_value=["k"])
def _diag_part(x: Array, k: Any, padding: Array, *, align: str = "RIGHT_LEFT") -> Array:
    if isinstance(k, int):
        return x.diagonal(k, -2, -1).copy()
    used, rows, columns = _places(x.shape[-2], x.shape[-1], k, align)
    result = np.full(x.shape[:-2] + used.shape, padding, x.dtype)
    result[..., used] = x[..., rows, columns]
    return result


def _set_shape(x: Tensor, diagonal: Tensor, k: Any) -> Dims:
    batch, rows, columns = matrix_dims(x)
    merged = dims.merge(diagonal.known_dims, (*batch, *_band_shape(rows, columns, k)))
    return (*merged[: len(batch)], rows, columns)


def _write_band(x: Array, diagonal: Array, k: Any, align: str) -> Array:
    used, rows, columns = _places(x.shape[-2], x.shape[-1], k, align)
    x[..., rows, columns] = diagonal[..., used]
    return x


@host("MatrixSetDiagV3(input: T, diagonal: T, k: int32) -> output: T", rule=_set_shape, by_value=["k"])
def _set_diag(x: Array, diagonal: Array, k: Any, *, align: str = "RIGHT_LEFT") -> Array:
    return _write_band(x.copy(), diagonal, k, align)


def _enclosing_shape(shape: Dims, k: Any, rows: int, columns: int) -> Dims:
    low, high = _band(k)
    stored = 1 if low == high else 2
    if len(shape) < stored:
        raise InvalidArgumentError(f"the diagonals must have rank {stored} or more")
    if stored == 2:
        dims.same_size(shape[-2], high - low + 1, "the number of diagonals and the width of the band")
    least_rows, least_columns = shape[-1] - min(high, 0), shape[-1] + max(low, 0)
    if not dims.known(least_rows, rows, columns):
        return (*shape[:-stored], *dims.from_partial([rows, columns]))
    if rows == columns == -1:
        rows = columns = max(least_rows, least_columns)
    else:
        rows, columns = least_rows if rows == -1 else rows, least_columns if columns == -1 else columns
    if min(rows - least_rows, columns - least_columns) != 0:
        raise InvalidArgumentError(f"diagonals of length {shape[-1]} do not fit a matrix of {rows} by {columns}")
    return (*shape[:-stored], rows, columns)


@host(
    "MatrixDiagV3(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> output: T",
    rule=lambda diagonal, k, rows, columns, _: _enclosing_shape(diagonal.dims, k, rows, columns),
    by_value=["k", "num_rows", "num_cols"],
)
def _diag(diagonal: Array, k: Any, rows: int, columns: int, padding: Array, *, align: str = "RIGHT_LEFT") -> Array:
    result = np.full(_enclosing_shape(diagonal.shape, k, rows, columns), padding, diagonal.dtype)
    return _write_band(result, diagonal, k, align) if result.size else result


@composite("MatrixDiagPartV2(input: T, k: int32, padding_value: T) -> diagonal: T")
def _diag_part_v2(*inputs: Tensor) -> Tensor:
    return raw.MatrixDiagPartV3(*inputs, align="LEFT_LEFT")


@composite("MatrixSetDiagV2(input: T, diagonal: T, k: int32) -> output: T")
def _set_diag_v2(*inputs: Tensor) -> Tensor:
    return raw.MatrixSetDiagV3(*inputs, align="LEFT_LEFT")


@composite("MatrixDiagV2(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> output: T")
def _diag_v2(*inputs: Tensor) -> Tensor:
    return raw.MatrixDiagV3(*inputs, align="LEFT_LEFT")


@composite("MatrixDiagPart(input: T) -> diagonal: T")
def _diag_part_v1(x: Tensor) -> Tensor:
    return raw.MatrixDiagPartV3(x, 0, x.dtype.zero)


@composite("MatrixSetDiag(input: T, diagonal: T) -> output: T")
def _set_diag_v1(x: Tensor, diagonal: Tensor) -> Tensor:
    return raw.MatrixSetDiagV3(x, diagonal, 0)


@composite("MatrixDiag(diagonal: T) -> output: T")
def _diag_v1(diagonal: Tensor) -> Tensor:
    return raw.MatrixDiagV3(diagonal, 0, -1, -1, diagonal.dtype.zero)


@composite("Diag(diagonal: T) -> output: T", rule=lambda x: x.dims * 2, T=dtypes.NUMBERS)
def _tensor_diag(x: Tensor) -> Tensor:
    return raw.Reshape(raw.MatrixDiag(raw.Reshape(x, [-1])), raw.Tile(raw.Shape(x), [2]))


def _half_shape(x: Tensor) -> Dims:
    return dims.merge(x.dims[: x.rank // 2], x.dims[x.rank // 2 :])


@composite("DiagPart(input: T) -> diagonal: T", rule=_half_shape, T=dtypes.NUMBERS)
def _tensor_diag_part(x: Tensor) -> Tensor:
    shape = _half_shape(x)
    return raw.Reshape(raw.MatrixDiagPart(raw.Reshape(x, [int(math.prod(shape))] * 2)), shape)


@composite(
    "MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> band: T",
    rule=lambda x, *_: (*matrix_dims(x)[0], *x.dims[-2:]),
    by_value=["num_lower", "num_upper"],
    Tindex=dtypes.INDICES,
)
def _band_part(x: Tensor, lower: int, upper: int) -> Tensor:
    _, rows, columns = matrix_dims(x)
    if lower > rows or upper > columns:
        raise InvalidArgumentError(f"a matrix of {rows} by {columns} has no band from {-lower} to {upper}")
    index = raw.Range(0, int(columns), 1) - raw.ExpandDims(raw.Range(0, int(rows), 1), 1)
    inside = (index >= -(rows if lower < 0 else lower)) & (index <= (columns if upper < 0 else upper))
    return raw.SelectV2(inside, x, x.dtype.zero)
