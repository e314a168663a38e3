"""Hashing strings into buckets, and crossing features. Trained weights depend on every bit of these hashes."""

from __future__ import annotations

from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, dims, host
from tinflow_runtime.ops import _hashes, _rows, _strings
from tinflow_runtime.ops.elementwise import first_shape
from tinflow_runtime.ops.strings import SPARSE_MATRIX, each, sparse_matrix

#: The values of a feature, and how many each row has.
Column: TypeAlias = "tuple[Array, Array]"

_WORD = (1 << 64) - 1


def _buckets(function: int, x: Array, count: int, *key: int) -> Array:
    if count < 1:
        raise InvalidArgumentError(f"num_buckets must be positive, but is {count}")
    return _hashes.hashed(x, function, count, *key)


@host("StringToHashBucketFast(input: string) -> output: int64", rule=first_shape)
def _fast(x: Array, *, num_buckets: int) -> Array:
    return _buckets(_hashes.FARM, x, num_buckets)


@host("StringToHashBucket(string_tensor: string) -> output: int64", rule=first_shape)
def _legacy(x: Array, *, num_buckets: int) -> Array:
    return _buckets(_hashes.MURMUR, x, num_buckets)


@host("StringToHashBucketStrong(input: string) -> output: int64", rule=first_shape)
def _strong(x: Array, *, num_buckets: int, key: Dims) -> Array:
    if len(key) != 2:
        raise InvalidArgumentError(f"the key must be two integers, but is {list(key)}")
    return _buckets(_hashes.SIP, x, num_buckets, key[0] & _WORD, key[1] & _WORD)


def _fingerprint_shape(data: Tensor, method: Tensor) -> Dims:
    if not data.rank:
        raise InvalidArgumentError("the data must have rank 1 or more")
    return data.dims[0], 8


@host("Fingerprint(data: T, method: string) -> fingerprint: uint8", rule=_fingerprint_shape)
def _fingerprint(data: Array, method: Array) -> Array:
    if method.item() != b"farmhash64":
        raise InvalidArgumentError(f"the only method is 'farmhash64', not {method.item()!r}")
    rows = _hashes.hashed(data, _hashes.FARM) if data.dtype == object else data
    if data.dtype != object or data.size != len(data):
        rows = _hashes.hashed(_rows.objects([row.tobytes() for row in rows]), _hashes.FARM)
    return rows.reshape(-1, 1).view(np.uint8)


def _sparse_column(indices: Array, values: Array, shape: Array) -> Column:
    if indices.shape != (values.size, 2) or shape.shape != (2,) or (np.diff(indices[:, 0]) < 0).any():
        raise InvalidArgumentError("a sparse feature must be a matrix whose rows are in order")
    return values, _rows.row_lengths(np.searchsorted(indices[:, 0], np.arange(shape[0] + 1)), values.size)


def _dense_column(values: Array) -> Column:
    if values.ndim != 2:
        raise InvalidArgumentError("a dense feature must be a matrix")
    return values.ravel(), np.full(len(values), values.shape[1])


def _columns(indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array]) -> list[Column]:
    return [
        *(_sparse_column(*parts) for parts in zip(indices, values, shapes, strict=True)),
        *map(_dense_column, dense),
    ]


def _crossed(columns: list[Column]) -> tuple[Array, Array]:
    """Every way to take one value of a row from each column, as a matrix; and how many ways each row has."""
    if len(sizes := {len(lengths) for _, lengths in columns}) != 1:
        raise InvalidArgumentError(f"the features must have one batch size, but have {sorted(sizes)}")
    counts = np.prod([lengths for _, lengths in columns], 0, np.float64).clip(0, 2**62).astype(np.int64)
    rest, picked = _rows.ranges(0, counts), []
    for values, lengths in reversed(columns):
        rest, within = np.divmod(rest, lengths.repeat(counts))
        picked.append(values.take(_rows.row_splits(lengths)[:-1].repeat(counts) + within))
    return np.stack(picked[::-1], 1), counts


def _joined(columns: list[Column], separator: bytes = b"_X_") -> Column:
    crosses, counts = _crossed([(x if x.dtype == object else each(b"%d".__mod__, x), n) for x, n in columns])
    return _strings.joined(crosses, separator), counts


def _hashed(columns: list[Column], key: int, buckets: int) -> Column:
    crosses, counts = _crossed([(_hashes.hashed(x, _hashes.FARM) if x.dtype == object else x, n) for x, n in columns])
    return _hashes.chained(crosses, key & _WORD, buckets), counts


_FEATURES = "indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types"
_CROSSES = "output_indices: int64, output_values: {}, output_shape: int64"


@host(f"SparseCross({_FEATURES}) -> {_CROSSES.format('out_type')}", rule=lambda *_: SPARSE_MATRIX)
def _cross(
    *features: list[Array], hashed_output: bool, num_buckets: int, hash_key: int, out_type: DType, internal_type: DType
) -> tuple[Any, ...]:
    columns = _columns(*features)
    return sparse_matrix(*(_hashed(columns, hash_key, num_buckets) if hashed_output else _joined(columns)))


@host(f"SparseCrossV2({_FEATURES}, sep: string) -> {_CROSSES.format('string')}", rule=lambda *_: SPARSE_MATRIX)
def _cross_v2(*inputs: Any) -> tuple[Any, ...]:
    return sparse_matrix(*_joined(_columns(*inputs[:4]), inputs[4].item()))


def _ragged_shapes(values: Any, splits: tuple[Tensor, ...], *others: tuple[Tensor, ...]) -> list[Dims]:
    lengths = [(dense.dims_of_rank(2, "a dense feature")[0] + 1,) for dense in others[-1]]
    return [(UNKNOWN,), reduce(dims.merge, [*lengths, *(each.known_dims for each in splits)], (UNKNOWN,))]


@host(
    "RaggedCross(ragged_values: *ragged_values_types, ragged_row_splits: *ragged_splits_types,"
    " sparse_indices: Nsparse*int64, sparse_values: *sparse_values_types, sparse_shape: Nsparse*int64,"
    " dense_inputs: *dense_types) -> output_values: out_values_type, output_row_splits: out_row_splits_type",
    rule=_ragged_shapes,
)
def _ragged_cross(
    values: list[Array], splits: list[Array], *others: list[Array], input_order: str, hashed_output: bool,
    num_buckets: int, hash_key: int, out_values_type: DType, out_row_splits_type: DType,
) -> tuple[Array, Array]:  # fmt: skip
    sparse_then_dense, sparse = _columns(*others), len(others[0])
    waiting = {
        "R": [(flat, _rows.row_lengths(cuts, flat.size)) for flat, cuts in zip(values, splits, strict=True)],
        "S": sparse_then_dense[:sparse],
        "D": sparse_then_dense[sparse:],
    }
    columns = [waiting[kind].pop(0) for kind in input_order]
    crosses, counts = _hashed(columns, hash_key, num_buckets) if hashed_output else _joined(columns)
    return crosses, _rows.row_splits(counts)
