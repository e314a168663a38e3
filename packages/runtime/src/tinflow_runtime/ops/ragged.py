"""Ops on ragged tensors, each of which is given as flat values and, per ragged axis, how they divide into rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, dims, dtypes, host
from tinflow_runtime.core.dtypes import INDICES, REALS
from tinflow_runtime.ops import _rows
from tinflow_runtime.ops.indexing import check_indices
from tinflow_runtime.ops.sparse import count_in_rows, fill_empty_rows
from tinflow_runtime.ops.strings import row_splits


def _nested_lengths(nested: Sequence[Array], values: Array) -> list[Array]:
    """The lengths of the rows along each ragged axis, outermost first, after checking their splits."""
    counts = [*(max(splits.size - 1, 0) for splits in nested[1:]), len(values)]
    return [_rows.row_lengths(splits, count, False) for splits, count in zip(nested, counts, strict=False)]


def _nested_splits(count: int, partitions: Sequence[Array], kinds: Sequence[str]) -> list[Array]:
    """Row splits for each axis within `count` rows, from partitions that may be either those or row ids."""
    nested = []
    for partition, kind in zip(partitions, kinds, strict=True):
        if kind == "VALUE_ROWIDS" and partition.ndim == 1 and not (partition[1:] < partition[:-1]).any():
            check_indices(partition, count)
            partition = partition.searchsorted(np.arange(count + 1))
        elif kind != "ROW_SPLITS":
            raise InvalidArgumentError(f"a partition must be ROW_SPLITS or VALUE_ROWIDS, in order; one is {kind}")
        nested.append(partition)
        count = partition.item(-1) if partition.size else 0
    return nested


def _padded_shape(shape: Any, values: Tensor, *_: Any, row_partition_types: tuple[str, ...]) -> Dims:
    rank = 1 + sum(kind != "FIRST_DIM_SIZE" for kind in row_partition_types)
    bounds = (*[UNKNOWN] * rank, *values.dims[1:])
    if not isinstance(shape, list):
        return bounds
    return dims.merge(dims.from_partial(shape), bounds)


@host(
    "RaggedTensorToTensor(shape: Tshape, values: T, default_value: T,"
    " row_partition_tensors: num_row_partition_tensors*Tindex) -> result: T",
    rule=_padded_shape,
    by_value=["shape"],
    Tindex=INDICES,
)
def _to_tensor(
    shape: Any, values: Array, default: Array, partitions: list[Array], *, row_partition_types: tuple[str, ...]
) -> Array:
    counted = row_partition_types[0] == "FIRST_DIM_SIZE"
    count = partitions[0].item() if counted else max(partitions[0].size - 1, 0)
    nested = _nested_splits(count, partitions[counted:], row_partition_types[counted:])
    levels = _nested_lengths(nested, values)
    bounds = [count, *(lengths.item(lengths.argmax()) if lengths.size else 0 for lengths in levels), *values.shape[1:]]
    if isinstance(shape, list):
        bounds = [bound if size < 0 else size for size, bound in zip(shape, bounds, strict=True)]
    # Axis by axis, these are the runs of items that are kept, and where each goes among the result's.
    origins, destinations, kept = [0], [0], [min(count, bounds[0])]
    for splits, lengths, bound in zip(nested, levels, bounds[1:], strict=False):
        rows, destinations = _rows.ranges(origins, kept), _rows.ranges(destinations, kept) * bound
        origins, kept = splits[rows], np.minimum(lengths[rows], bound)
    result, outer = np.full(bounds, default), len(nested) + 1
    _rows.copy_runs(result.reshape(math.prod(bounds[:outer]), *bounds[outer:]), destinations, values, origins, kept)
    return result


def _sparse_shapes(splits: tuple[Tensor, ...], values: Tensor) -> list[Dims]:
    count, rank = math.prod(values.dims), len(splits) + values.rank
    return [(count, rank), (count,), (rank,)]


@host(
    "RaggedTensorToSparse(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T)"
    " -> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    rule=_sparse_shapes,
    Tsplits=INDICES,
)
def _to_sparse(splits: list[Array], values: Array) -> tuple[Array, Array, list[int]]:
    indices, shape = None, [splits[0].size - 1]
    for lengths in _nested_lengths(splits, values):
        indices, longest = _rows.places(lengths, indices)
        shape.append(longest)
    for axis in range(1, values.ndim):
        indices, _ = _rows.places(np.full(math.prod(values.shape[:axis]), values.shape[axis]), indices)
    assert indices is not None
    dims.same_size(len(indices), values.size, "the number of values and the last row split")
    return indices, values.ravel(), [*shape, *values.shape[1:]]


@host(
    "RaggedGather(params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, indices: Tindices)"
    " -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues",
    rule=lambda _, values, i, *, OUTPUT_RAGGED_RANK: [(UNKNOWN,)] * OUTPUT_RAGGED_RANK + [(UNKNOWN, *values.dims[1:])],
    Tsplits=INDICES,
)
def _gather(nested: list[Array], values: Array, indices: Array, *, OUTPUT_RAGGED_RANK: int) -> list[Array]:
    dims.same_size(OUTPUT_RAGGED_RANK, len(nested) + indices.ndim - 1, "OUTPUT_RAGGED_RANK and what the inputs imply")
    result, levels, rows = _uniform_splits(indices.shape), _nested_lengths(nested, values), indices.ravel()
    for depth, (splits, lengths) in enumerate(zip(nested, levels, strict=True), 1):
        check_indices(rows, lengths.size)
        origins, kept = splits.take(rows), lengths.take(rows)
        result.append(_rows.row_splits(kept))
        if depth < len(nested):
            rows = _rows.ranges(origins, kept)
    gathered = np.empty((result[-1].item(-1), *values.shape[1:]), values.dtype)
    _rows.copy_runs(gathered, result[-1][:-1], values, origins, kept)
    return [*result, gathered]


def _range_shapes(*bounds: Tensor) -> list[Dims]:
    (count,) = dims.merge(dims.broadcast((1,), *(bound.dims for bound in bounds)), (UNKNOWN,))
    return [(count + 1,), (UNKNOWN,)]


@host(
    "RaggedRange(starts: T, limits: T, deltas: T) -> rt_nested_splits: Tsplits, rt_dense_values: T",
    rule=_range_shapes,
    T=REALS,
    Tsplits=INDICES,
)
def _range(*bounds: Array, Tsplits: DType = dtypes.int64) -> tuple[Array, Array]:
    starts, limits, steps = map(np.ravel, bounds)
    if np.count_nonzero(steps) < steps.size:
        raise InvalidArgumentError("no delta may be 0")
    is_integer = steps.dtype.kind in "iu"
    lengths = np.maximum(-((starts - limits) // steps) if is_integer else np.ceil((limits - starts) / steps), 0)
    if is_integer and steps.tolist() == [1]:
        return row_splits(lengths), _rows.ranges(starts, lengths)
    starts, steps = (np.broadcast_to(x, lengths.shape).repeat(lengths.astype(np.int64)) for x in (starts, steps))
    return row_splits(lengths), starts + _rows.ranges(0, lengths) * steps


@host(
    "RaggedBincount(splits: int64, values: Tidx, size: Tidx, weights: T) -> output: T",
    rule=lambda splits, values, size, _: dims.sizes([splits.dims_of_rank(1, "the splits")[0] - 1, size]),
    by_value=["size"],
    T=REALS,
)
def _bincount(splits: Array, values: Array, size: int, weights: Array, *, binary_output: bool = False) -> Array:
    rows = np.arange(splits.size - 1).repeat(_rows.row_lengths(splits, values.size, False))
    return count_in_rows(rows, splits.size - 1, values.ravel(), size, weights.ravel(), binary_output)


@host(
    "RaggedFillEmptyRows(value_rowids: int64, values: T, nrows: int64, default_value: T)"
    " -> output_value_rowids: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    rule=lambda rows, values, *_: [(UNKNOWN,)] * 3 + [dims.merge(rows.dims_of_rank(1, "the rows"), values.known_dims)],
)
def _fill_empty_rows(rows: Array, values: Array, count: Array, default: Array) -> tuple[Array, ...]:
    indices, *others = fill_empty_rows(rows[:, None], values, int(count), default)
    return indices[:, 0], *others


class _Packed:
    """A ragged tensor as one element of a variant tensor, which is how `tf.map_fn` passes rows around."""

    def __init__(self, splits: list[Array], values: Array) -> None:
        self.splits, self.values = splits, values

    def row(self, number: int) -> _Packed:
        """One row, which has a ragged axis fewer."""
        (start, end), splits = self.splits[0][number : number + 2], []
        for level in self.splits[1:]:
            splits.append(level[start : end + 1] - level[start])
            start, end = level[start], level[end]
        return _Packed(splits, self.values[start:end])


def _variant_shape(splits: tuple[Tensor, ...], values: Tensor, *, batched_input: bool) -> Dims:
    return () if not batched_input else (splits[0].dims[0] - 1,) if splits else values.dims[:1]


@host(
    "RaggedTensorToVariant(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: Tvalues) -> encoded_ragged: variant",
    rule=_variant_shape,
    Tsplits=INDICES,
)
def _to_variant(splits: list[Array], values: Array, *, batched_input: bool) -> Any:
    _nested_lengths(splits, values)
    whole = _Packed(splits, values)
    if not batched_input:
        return whole
    rows = map(whole.row, range(splits[0].size - 1)) if splits else (_Packed([], row) for row in values)
    return np.fromiter(rows, object)


def _uniform_splits(shape: Dims) -> list[Array]:
    """The row splits of all but the first axis of a dense shape."""
    return [np.arange(math.prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]


@host(
    "RaggedTensorFromVariant(encoded_ragged: variant)"
    " -> output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues",
    rule=lambda _, *, output_ragged_rank: [*[(UNKNOWN,)] * output_ragged_rank, None],
    Tsplits=INDICES,
)
def _from_variant(
    encoded: Any, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: DType, Tsplits: DType = dtypes.int64
) -> list[Array]:
    encoded = np.asarray(encoded, object)
    parts, depth = encoded.ravel().tolist(), output_ragged_rank - encoded.ndim
    if not all(isinstance(p, _Packed) and len(p.splits) == depth and p.values.dtype == Tvalues.numpy for p in parts):
        raise InvalidArgumentError(f"each element must be a {Tvalues.name} tensor with {depth} ragged axes")
    if not encoded.ndim:
        return [*parts[0].splits, parts[0].values]
    outer = row_splits(part.splits[0].size - 1 if depth else len(part.values) for part in parts)
    inner = [row_splits(chain.from_iterable(np.diff(p.splits[level]) for p in parts)) for level in range(depth)]
    values = np.concatenate([part.values for part in parts]) if parts else np.empty(0, Tvalues.numpy)
    return [*_uniform_splits(encoded.shape), outer, *inner, values]
