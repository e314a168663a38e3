"""Ops on sparse tensors, each of which is given as indices `[n, rank]`, values `[n]` and a shape `[rank]`."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, composite, dims, dtypes, host, raw
from tinflow_runtime.core.dtypes import FLOATS, NUMBERS, REALS
from tinflow_runtime.ops import _rows
from tinflow_runtime.ops.indexing import check_indices
from tinflow_runtime.ops.precision import downcast, upcast
from tinflow_runtime.ops.segments import count_segments

_RESULT = "output_indices: int64, output_values: T, output_shape: int64"


def _count_and_rank(indices: Tensor, values: Tensor, shape: Tensor) -> Dims:
    """Checks that the parts of a sparse tensor agree."""
    return dims.merge(indices.known_dims, values.dims_of_rank(1, "the values") + shape.dims_of_rank(1, "the shape"))


def _resized(indices: Tensor, values: Tensor, shape: Tensor, *_: Any) -> list[Dims]:
    """The shape rule of an op that gives a sparse tensor of the same rank with other entries."""
    rank = _count_and_rank(indices, values, shape)[1]
    return [(UNKNOWN, rank), (UNKNOWN,), (rank,)]


def _dense_shape(indices: Tensor, shape: list[int], values: Tensor, default: Tensor) -> Dims:
    default.dims_of_rank(0, "the default value")
    return dims.sizes(shape)


@host(
    "SparseToDense(sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T) -> dense: T",
    rule=_dense_shape,
    by_value=["output_shape"],
)
def _to_dense(indices: Array, shape: list[int], values: Array, default: Array, *, validate_indices: bool = True) -> Any:
    positions = _rows.positions(indices if indices.ndim == 2 else indices.reshape(-1, 1), shape, validate_indices)
    result = np.full(math.prod(shape), default)
    result[positions] = values
    return result.reshape(shape)


def _reshaped_shapes(indices: Tensor, shape: Tensor, new_shape: Tensor) -> list[Dims]:
    count, _ = dims.merge(indices.known_dims, (UNKNOWN, *shape.dims_of_rank(1, "the shape")))
    return [(count, *new_shape.dims_of_rank(1, "the new shape")), new_shape.dims_of_rank(1, "the new shape")]


@host(
    "SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64)"
    " -> output_indices: int64, output_shape: int64",
    rule=_reshaped_shapes,
)
def _reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, list[int]]:
    wanted, total = new_shape.tolist(), math.prod(shape.tolist())
    given = math.prod(size for size in wanted if size != -1)
    sizes = [total // given if size == -1 and given else size for size in wanted]
    if wanted.count(-1) > 1 or min(sizes, default=0) < 0 or math.prod(sizes) != total:
        raise InvalidArgumentError(f"cannot reshape a sparse tensor from {shape.tolist()} to {wanted}")
    positions, result = _rows.positions(indices, shape), np.empty((len(indices), len(sizes)), np.int64)
    for axis in reversed(range(len(sizes))):
        positions, result[:, axis] = np.divmod(positions, sizes[axis])
    return result, sizes


@host(
    "_SparseOrder(indices: int64) -> order: int64",
    rule=lambda indices: indices.dims_of_rank(2, "the indices")[:1],
)
def _sparse_order(indices: Array) -> Array:
    return _rows.row_order(indices)


@composite(
    "SparseReorder(input_indices: int64, input_values: T, input_shape: int64)"
    " -> output_indices: int64, output_values: T",
    rule=lambda *parts: [_count_and_rank(*parts), _count_and_rank(*parts)[:1]],
)
def _reorder(indices: Tensor, values: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    order = raw._SparseOrder(indices)
    return raw.GatherV2(indices, order, 0), raw.GatherV2(values, order, 0)


def fill_empty_rows(indices: Array, values: Array, count: int, default: Array) -> tuple[Array, Array, Array, Array]:
    """Gives each empty row one entry. Returns indices, values, which rows were empty, and where the entries went."""
    rows, order = indices[:, 0].copy(), None
    check_indices(rows, count)
    if np.count_nonzero(rows[1:] < rows[:-1]):
        order = rows.argsort(kind="stable")
        rows, indices, values = rows.take(order), indices.take(order, 0), values.take(order)
    origins = rows.searchsorted(np.arange(count + 1))
    lengths = origins[1:] - origins[:-1]
    empty = lengths == 0
    splits = _rows.row_splits(lengths + empty)
    filled_indices, filled = np.zeros((splits[-1], indices.shape[1]), np.int64), np.full(splits[-1], default)
    filled_indices[splits[:-1], 0] = np.arange(count)
    for target, source in ((filled_indices, indices), (filled, values)):
        _rows.copy_runs(target, splits[:-1], source, origins[:-1], lengths)
    places = _rows.ranges(splits[:-1], lengths)
    if order is not None:
        places[order] = places.copy()
    return filled_indices, filled, empty, places


def _filled_shapes(indices: Tensor, values: Tensor, shape: Tensor, default: Tensor) -> list[Dims]:
    default.dims_of_rank(0, "the default value")
    count, rank = _count_and_rank(indices, values, shape)
    return [(UNKNOWN, rank), (UNKNOWN,), (UNKNOWN,), (count,)]


@host(
    "SparseFillEmptyRows(indices: int64, values: T, dense_shape: int64, default_value: T)"
    " -> output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    rule=_filled_shapes,
)
def _fill_empty_rows(indices: Array, values: Array, shape: Array, default: Array) -> tuple[Array, ...]:
    return fill_empty_rows(indices, values, int(shape[0]), default)


def _fill_empty_rows_grad(places: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    given = raw.GatherV2(g, places, 0)
    return given, raw.Sum(g - raw.UnsortedSegmentSum(given, places, raw.Size(g)), 0)


for _kind in ("Sparse", "Ragged"):
    composite(f"{_kind}FillEmptyRowsGrad(reverse_index_map: int64, grad_values: T) -> d_values: T, d_default_value: T")(
        _fill_empty_rows_grad
    )


def _joined_shapes(*parts: tuple[Tensor, ...]) -> list[Dims]:
    counts, ranks = zip(*map(_count_and_rank, *parts), strict=True)
    (rank,) = reduce(dims.merge, zip(ranks, strict=True))
    return [(sum(counts), rank), (sum(counts),), (rank,)]


@host(
    f"SparseConcat(indices: N*int64, values: N*T, shapes: N*int64) -> {_RESULT}",
    rule=_joined_shapes,
)
def _concat(indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int) -> tuple[Array, ...]:
    sizes = np.stack(shapes)
    along = np.arange(sizes.shape[1]) == dims.axis_index(concat_dim, sizes.shape[1])
    if (sizes != sizes[0])[:, ~along].any():
        raise InvalidArgumentError(f"the shapes {sizes.tolist()} may differ only along axis {concat_dim}")
    starts = (sizes.cumsum(0) - sizes) * along
    joined = np.concatenate([part + start for part, start in zip(indices, starts, strict=True)])
    order = _rows.row_order(joined)
    return joined.take(order, 0), np.concatenate(values)[order], starts[-1] + sizes[-1]


def _sliced(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> tuple[Array, ...]:
    if not start.shape == size.shape == shape.shape:
        raise InvalidArgumentError("start and size must have a number for each axis")
    kept = ((indices >= start) & (indices - start < size)).all(1)
    return indices[kept] - start, values[kept], np.minimum(size, shape - start).clip(0)


host(f"SparseSlice(indices: int64, values: T, shape: int64, start: int64, size: int64) -> {_RESULT}", rule=_resized)(
    _sliced
)


@host(
    "SparseAdd(a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64,"
    " thresh: Treal) -> sum_indices: int64, sum_values: T, sum_shape: int64",
    rule=_resized,
    T=NUMBERS,
)
def _add(*inputs: Array) -> tuple[Array, ...]:
    a_indices, a_values, shape, b_indices, b_values, b_shape, threshold = inputs
    dims.merge(tuple(shape), tuple(b_shape))
    indices, values = np.concatenate([a_indices, b_indices]), np.concatenate([a_values, b_values])
    places = _rows.row_ranks(indices)
    counts = np.bincount(places)
    totals, sources = np.zeros(len(counts), values.dtype), np.empty(len(counts), np.int64)
    np.add.at(totals, places, values)
    sources[places] = np.arange(len(places))
    kept = (counts == 1) | (np.abs(totals) >= threshold)
    return indices.take(sources[kept], 0), totals[kept], shape


@host(
    "_SparsePlaces(indices: int64, among: int64) -> places: int64",
    rule=lambda indices, _: indices.dims_of_rank(2, "the indices")[:1],
)
def _places(indices: Array, among: Array) -> Array:
    """Which row of `among` equals each row of `indices`, or -1 if none does."""
    numbers = _rows.row_ranks(np.vstack([among, indices]))
    places = np.full(len(numbers), -1)
    places[numbers[: len(among)]] = np.arange(len(among))
    return places[numbers[len(among) :]]


def _values_at(indices: Tensor, own_indices: Tensor, values: Tensor) -> Tensor:
    """A sparse tensor's values at some indices, with zeros where it has none."""
    return raw.UnsortedSegmentSum(values, raw._SparsePlaces(own_indices, indices), raw.Shape(indices)[0])


@composite(
    "SparseAddGrad(backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64)"
    " -> a_val_grad: T, b_val_grad: T",
    T=NUMBERS,
)
def _add_grad(g: Tensor, a_indices: Tensor, b_indices: Tensor, sum_indices: Tensor) -> list[Tensor]:
    return [_values_at(indices, sum_indices, g) for indices in (a_indices, b_indices)]


@composite(
    "SparseSliceGrad(backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64)"
    " -> val_grad: T",
    T=NUMBERS,
)
def _slice_grad(g: Tensor, indices: Tensor, start: Tensor, output_indices: Tensor) -> Tensor:
    return _values_at(indices, output_indices + start, g)


@composite("SparseTensorDenseAdd(a_indices: Tindices, a_values: T, a_shape: Tindices, b: T) -> output: T", T=NUMBERS)
def _add_dense(indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
    _count_and_rank(indices, values, shape)
    return raw.TensorScatterAdd(dense, indices, values)


def _with_dense(name: str, op: str) -> None:
    @composite(
        f"SparseDenseCwise{name}(sp_indices: int64, sp_values: T, sp_shape: int64, dense: T) -> output: T",
        rule=lambda indices, values, shape, _: _count_and_rank(indices, values, shape)[:1],
        T=NUMBERS,
    )
    def _body(indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
        # An axis along which the dense tensor broadcasts is read at 0.
        moves = raw.Cast(raw.NotEqual(raw.Shape(dense), 1), DstT=dtypes.int64)
        picked = raw.GatherNd(dense, indices[:, -dense.rank :] * moves) if dense.rank else dense
        return getattr(raw, op)(values, picked)


_with_dense("Add", "AddV2")
_with_dense("Mul", "Mul")
_with_dense("Div", "Div")


def _product_shape(indices: Tensor, values: Tensor, shape: Any, b: Tensor, *, adjoint_a: bool, adjoint_b: bool) -> Dims:
    dims.merge(indices.known_dims, (*values.dims_of_rank(1, "the values"), 2))
    dims.same_size(len(sizes := dims.sizes(shape)), 2, "the rank of a and 2")
    return sizes[adjoint_a], b.dims_of_rank(2, "b")[not adjoint_b]


@composite(
    "SparseTensorDenseMatMul(a_indices: Tindices, a_values: T, a_shape: int64, b: T) -> product: T",
    rule=_product_shape,
    fallback=lambda indices, values, _, b, **attrs: _product_shape(indices, values, [UNKNOWN] * 2, b, **attrs),
    by_value=["a_shape"],
    T=NUMBERS,
)
def _matmul(
    indices: Tensor, values: Tensor, shape: list[int], b: Tensor, *, adjoint_a: bool = False, adjoint_b: bool = False
) -> Tensor:
    row, column = (1, 0) if adjoint_a else (0, 1)
    b = raw.Conj(raw.Transpose(b, [1, 0])) if adjoint_b else b
    terms = upcast(raw.GatherV2(b, indices[:, column], 0)) * upcast(raw.Conj(values) if adjoint_a else values)[:, None]
    return downcast(raw.UnsortedSegmentSum(terms, indices[:, row], shape[row]), b.dtype)


def _reduced_shape(indices: Tensor, values: Tensor, shape: list[int], axes: Any, *, keep_dims: bool) -> Dims:
    reduced = {dims.axis_index(axis, len(shape)) for axis in np.ravel(axes).tolist()}
    return tuple(1 if axis in reduced else size for axis, size in enumerate(shape) if keep_dims or axis not in reduced)


def _reduction(name: str, allowed: frozenset[DType]) -> None:
    inputs = "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32"

    @composite(
        f"SparseReduce{name}({inputs}) -> output: T",
        rule=_reduced_shape,
        by_value=["input_shape", "reduction_axes"],
        T=allowed,
    )
    def _body(indices: Tensor, values: Tensor, shape: list[int], axes: Any, *, keep_dims: bool = False) -> Tensor:
        kept = _reduced_shape(indices, values, shape, axes, keep_dims=True)
        steps = [math.prod(kept[axis + 1 :]) * (size > 1) for axis, size in enumerate(kept)]
        groups = raw.Sum(indices * steps, 1), math.prod(kept)
        result = getattr(raw, f"UnsortedSegment{name}")(values, *groups)
        if name == "Max":
            result = raw.SelectV2(raw.UnsortedSegmentSum(raw.OnesLike(groups[0]), *groups) > 0, result, 0)
        return raw.Reshape(result, _reduced_shape(indices, values, shape, axes, keep_dims=keep_dims))


_reduction("Sum", NUMBERS)
_reduction("Max", REALS)


def count_in_rows(rows: Array, count: int, values: Array, size: int, weights: Array, binary: bool) -> Array:
    """How often, or with what weight, each of `count` rows holds each value below `size`."""
    if values.size and values.min() < 0:
        raise InvalidArgumentError("the values to count must not be negative")
    check_indices(rows, count)
    kept, bins = values < size, np.zeros((count, size), weights.dtype)
    if binary:
        bins[rows[kept], values[kept]] = 1
    else:
        np.add.at(bins, (rows[kept], values[kept]), weights[kept] if weights.size else 1)
    return bins


@host(
    "SparseBincount(indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T) -> output: T",
    rule=lambda indices, values, shape, size, _: dims.sizes([*shape[: len(shape) > 1], size]),
    by_value=["dense_shape", "size"],
    T=REALS,
)
def _bincount(
    indices: Array, values: Array, shape: list[int], size: int, weights: Array, *, binary_output: bool = False
) -> Array:
    if len(shape) == 1:
        return count_in_rows(np.zeros_like(values), 1, values, size, weights, binary_output)[0]
    return count_in_rows(indices[:, 0], shape[0], values, size, weights, binary_output)


@host("_SegmentSizes(segment_ids: Tsegmentids) -> sizes: int64", rule=lambda ids: ids.dims_of_rank(1, "segment_ids"))
def _segment_sizes(ids: Array) -> Array:
    """The size of the segment that each element is in."""
    count_segments(ids)
    edges = np.concatenate([[0], (ids[1:] != ids[:-1]).nonzero()[0] + 1, [ids.size]])
    sizes = edges[1:] - edges[:-1]
    return sizes.repeat(sizes)


def _segment_reduction(name: str, divisor: Any) -> None:
    """Defines the ops that gather rows and reduce them by segment, as embedding lookups do."""

    def sum_rows(data: Tensor, sources: Tensor, targets: Tensor, ids: Tensor, count: Any) -> Tensor:
        """Adds row `sources[i]` of `data`, scaled for the segment `ids[i]`, to row `targets[i]` of the result."""
        rows = upcast(raw.GatherV2(data, sources, 0))
        if divisor is not None:
            sizes = raw.Cast(raw._SegmentSizes(ids), DstT=rows.dtype)
            rows = rows / raw.Reshape(divisor(sizes), [-1] + [1] * (rows.rank - 1))
        return downcast(raw.UnsortedSegmentSum(rows, targets, count), data.dtype)

    def shape(data: Tensor, indices: Tensor, ids: Tensor, count: int = UNKNOWN) -> Dims:
        dims.merge(indices.dims_of_rank(1, "the indices"), ids.known_dims)
        return (*dims.sizes([count]), *data.dims[1:])

    op, inputs = f"SparseSegment{name}", "indices: Tidx, segment_ids: Tsegmentids"
    options: dict[str, Any] = {"rule": shape, "by_value": ["num_segments", "output_dim0"]}
    options["T"] = FLOATS if divisor else REALS

    @composite(f"{op}(data: T, {inputs}) -> output: T", **options)
    def _reduce(data: Tensor, indices: Tensor, ids: Tensor, *, sparse_gradient: bool = False) -> Tensor:
        return _counted(data, indices, ids, raw._SegmentCount(ids))

    @composite(f"{op}WithNumSegments(data: T, {inputs}, num_segments: Tnumsegments) -> output: T", **options)
    def _counted(data: Tensor, indices: Tensor, ids: Tensor, count: int, *, sparse_gradient: bool = False) -> Tensor:
        return sum_rows(data, indices, ids, ids, count)

    @composite(f"{op}Grad(grad: T, {inputs}, output_dim0: int32) -> output: T", **options)
    def _grad(g: Tensor, indices: Tensor, ids: Tensor, count: int) -> Tensor:
        return sum_rows(g, ids, indices, ids, count)

    @composite(
        f"{op}GradV2(grad: T, {inputs}, dense_output_dim0: int32) -> output: T, sorted_unique_indices: Tidx",
        rule=lambda g, indices, ids, _: [shape(g, indices, ids), (UNKNOWN,)],
        T=options["T"],
    )
    def _sparse_grad(g: Tensor, indices: Tensor, ids: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        used, rows = raw._SortedUnique(indices)
        return sum_rows(g, ids, rows, ids, raw.Size(used)), used


host("_SortedUnique(x: T) -> y: T, idx: int64", rule=lambda x: [(UNKNOWN,), x.dims], T=dtypes.INDICES)(
    lambda x: np.unique(x, return_inverse=True)
)
_segment_reduction("Sum", None)
_segment_reduction("Mean", lambda sizes: sizes)
_segment_reduction("SqrtN", raw.Sqrt)


@host(
    "SparseSplit(split_dim: int64, indices: int64, values: T, shape: int64)"
    " -> output_indices: num_split*int64, output_values: num_split*T, output_shape: num_split*int64",
    rule=lambda _, *parts, num_split: [shape for shape in _resized(*parts) for _ in range(num_split)],
)
def _split(axis: Array, indices: Array, values: Array, shape: Array, *, num_split: int) -> list[Array]:
    along = np.arange(len(shape)) == dims.axis_index(int(axis), len(shape))
    size, longer = divmod(shape[along].item(), num_split)
    if not size:
        raise InvalidArgumentError(f"an axis of size {longer} cannot be split in {num_split}")
    pieces = [
        _sliced(
            indices, values, shape, along * (i * size + min(i, longer)), np.where(along, size + (i < longer), shape)
        )
        for i in range(num_split)
    ]
    return [piece[part] for part in range(3) for piece in pieces]


@host("_SparseRows(indices: int64) -> rows: int64", rule=lambda indices: indices.dims_of_rank(2, "the indices")[:1])
def _sparse_rows(indices: Array) -> Array:
    """Numbers the entries so that those that differ only in their last index are equal."""
    return _rows.row_ranks(indices[:, :-1])


@composite(
    "SparseSoftmax(sp_indices: int64, sp_values: T, sp_shape: int64) -> output: T",
    rule=lambda *parts: _count_and_rank(*parts)[:1],
    T=FLOATS,
)
def _softmax(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    rows, count, logits = raw._SparseRows(indices), raw.Size(values), upcast(values)
    weights = raw.Exp(logits - raw.GatherV2(raw.UnsortedSegmentMax(raw.StopGradient(logits), rows, count), rows, 0))
    return downcast(weights / raw.GatherV2(raw.UnsortedSegmentSum(weights, rows, count), rows, 0), values.dtype)
