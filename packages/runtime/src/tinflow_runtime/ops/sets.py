"""Comparing the rows of tensors, as sets or as sequences. A row is all that lies along the last axis."""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, Tensor, dtypes, host
from tinflow_runtime.ops.indexing import check_indices

_MEMBERS = dtypes.INTEGERS | {dtypes.string}
_OPERATIONS = {"a-b": operator.sub, "b-a": lambda a, b: b - a, "intersection": operator.and_, "union": operator.or_}
_Rows = tuple[dict[Dims, list[Any]], Dims]


def _sparse_rows(indices: Array, values: Array, shape: Array) -> _Rows:
    """The rows that are not empty by their place, and the shape that they are arranged in."""
    if shape.size < 2 or indices.shape != values.shape + shape.shape:
        raise InvalidArgumentError("a sparse tensor must have a rank of at least 2, and an index for each value")
    for column, size in zip(indices.T[:-1], shape.tolist(), strict=False):
        check_indices(column, size)
    rows = defaultdict(list)
    for place, value in zip(indices[:, :-1].tolist(), values.tolist(), strict=True):
        rows[tuple(place)].append(value)
    return rows, tuple(shape[:-1].tolist())


def _dense_rows(x: Array) -> _Rows:
    if x.ndim < 2:
        raise InvalidArgumentError("a tensor of sets must have a rank of at least 2")
    return {place: x[place].tolist() for place in np.ndindex(x.shape[:-1])}, x.shape[:-1]


def _combine(first: _Rows, second: _Rows, operation: str) -> tuple[Array, list[Any], list[int]]:
    (a, shape), (b, other) = first, second
    if shape != other:
        raise InvalidArgumentError(f"the sets are arranged in different shapes, {list(shape)} and {list(other)}")
    if operation not in _OPERATIONS:
        raise InvalidArgumentError(f"set_operation must be one of {list(_OPERATIONS)}, not {operation!r}")
    combine: Any = _OPERATIONS[operation]
    rows = {place: sorted(combine(set(a.get(place, ())), set(b.get(place, ())))) for place in sorted({*a, *b})}
    indices = np.array([(*place, i) for place, row in rows.items() for i in range(len(row))], np.int64)
    values = [value for row in rows.values() for value in row]
    return indices.reshape(-1, len(shape) + 1), values, [*shape, max(map(len, rows.values()), default=0)]


def _result_shapes(*inputs: Tensor) -> list[Dims]:
    # The first set is dense unless both are sparse.
    ranks = [
        inputs[0].ndim if len(inputs) < 6 else inputs[2].dims[0],
        inputs[1].ndim if len(inputs) == 2 else inputs[-1].dims[0],
    ]
    rank = next((rank for rank in ranks if isinstance(rank, int)), UNKNOWN)
    return [(UNKNOWN, rank), (UNKNOWN,), (rank,)]


def _sparse(name: str) -> str:
    return f"{name}_indices: int64, {name}_values: T, {name}_shape: int64"


for _kinds, _inputs in {
    "DenseToDense": "set1: T, set2: T",
    "DenseToSparse": f"set1: T, {_sparse('set2')}",
    "SparseToSparse": f"{_sparse('set1')}, {_sparse('set2')}",
}.items():

    @host(f"{_kinds}SetOperation({_inputs}) -> {_sparse('result')}", rule=_result_shapes, T=_MEMBERS)
    def _set_operation(*inputs: Array, set_operation: str) -> tuple[Array, list[Any], list[int]]:
        first = _dense_rows(inputs[0]) if len(inputs) < 6 else _sparse_rows(*inputs[:3])
        second = _dense_rows(inputs[1]) if len(inputs) == 2 else _sparse_rows(*inputs[-3:])
        return _combine(first, second, set_operation)


@host(f"SetSize({_sparse('set')}) -> size: int32", T=_MEMBERS)
def _size(indices: Array, values: Array, shape: Array) -> Array:
    rows, arrangement = _sparse_rows(indices, values, shape)
    sizes = np.zeros(arrangement, np.int32)
    for place, row in rows.items():
        sizes[place] = len(set(row))
    return sizes


def _levenshtein(first: list[Any], second: list[Any]) -> int:
    shorter, longer = sorted((first, second), key=len)
    items, steps = np.array(longer, object), np.arange(len(longer) + 1)
    costs = steps
    for item in shorter:
        direct = np.append(costs[0] + 1, np.minimum(costs[1:] + 1, costs[:-1] + (items != np.array(item, object))))
        costs = np.minimum.accumulate(direct - steps) + steps  # Each insertion costs 1.
    return int(costs[-1])


def _distances_shape(*inputs: Any) -> Dims:
    return tuple(map(max, inputs[2][:-1], inputs[5][:-1]))


@host(
    f"EditDistance({_sparse('hypothesis')}, {_sparse('truth')}) -> output: float32",
    rule=_distances_shape,
    by_value=["hypothesis_shape", "truth_shape"],
)
def _edit_distance(*inputs: Any, normalize: bool = True) -> Array:
    (guesses, shape), (truths, other) = (_sparse_rows(*map(np.asarray, part)) for part in (inputs[:3], inputs[3:]))
    distances = np.zeros(np.max([shape, other], 0), np.float32)
    for place in {*guesses, *truths}:
        guess, truth = guesses.get(place, []), truths.get(place, [])
        distances[place] = np.float32(_levenshtein(guess, truth)) / (len(truth) if normalize else 1)
    return distances
