"""Ops that order, search and compare the elements of a tensor."""

from __future__ import annotations

import math

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, composite, dims, dtypes, host, raw
from tinflow_runtime.core.dtypes import INDICES, REALS
from tinflow_runtime.ops import _hashes, _rows
from tinflow_runtime.ops.elementwise import first_shape

# Below this many elements, the fewest NumPy calls win.
_FEW = 256


def _descending_keys(x: Array) -> Array:
    """Integers, at least 32 bits wide, that increase as `x` decreases."""
    if x.dtype.kind in "iub":
        return ~x.astype(np.int32) if x.itemsize < 4 else ~x
    wide = x.itemsize == 8
    # Subtracting from zero also merges -0 with 0. The bits of negative floats count backward.
    bits: Array = np.subtract(0, x, dtype=x.dtype if wide else np.float32).view(np.int64 if wide else np.int32)
    return bits ^ ((bits >> (8 * bits.itemsize - 1)) & np.iinfo(bits.dtype).max)


def _first_in_order(keys: Array, k: int) -> Array:
    """The positions of the `k` smallest integers along the last axis, in order; ties keep theirs.

    NumPy has SIMD code to sort and select integers, but not to do it stably. So each key carries its position in
    its low bits, and where those bits are needed for the key itself, the rare rows that this misorders are redone.
    """
    size = keys.shape[-1]
    if keys.size < _FEW:
        return keys.argsort(-1, kind="stable")[..., :k]
    shift = size.bit_length()
    low = keys.min()
    dropped = max((int(keys.max()) - int(low)).bit_length() + shift - 64, 0)
    packed = (keys - low).view(f"u{keys.itemsize}").astype(np.uint64, order="C", copy=False)
    if dropped:
        packed >>= np.uint64(dropped)
    packed <<= np.uint64(shift)
    packed |= np.arange(size, dtype=np.uint64)
    if 2 * k < size and not dropped:
        packed.partition(k, -1)
        packed = packed[..., :k].copy()
    packed.sort(-1)
    packed &= np.uint64((1 << shift) - 1)
    order = packed.view(np.int64)
    if dropped:
        ordered = _take(keys, order)
        if (wrong := (ordered[..., 1:] < ordered[..., :-1]).any(-1)).any():
            order[wrong] = _take(order[wrong], ordered[wrong].argsort(-1, kind="stable"))
    return order[..., :k]


def _take(x: Array, positions: Array) -> Array:
    """`np.take_along_axis` on the last axis, as one flat gather."""
    if x.ndim == 1:
        return x.take(positions)
    starts = np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1) * x.shape[-1]
    return x.take(positions + starts)


def _largest(x: Array, k: int) -> Array:
    """The positions of the `k` largest elements along the last axis, largest first."""
    size, groups = x.shape[-1], max(8 * k, 128)
    if k and x.size and size >= 8 * groups:
        # One pass finds the maxima of some groups. Nothing below the k-th of those can be among the k largest.
        rows = x.reshape(-1, size)
        peaks = rows[:, : size - size % groups].reshape(len(rows), -1, groups).max(1)
        candidates = np.flatnonzero(rows >= np.partition(peaks, -k)[:, -k, None])
        if len(candidates) <= peaks.size and (peaks == peaks).all():
            owners = candidates // size
            ranked = candidates[np.lexsort((_descending_keys(rows.take(candidates)), owners))]
            return ranked[owners.searchsorted(np.arange(len(rows))).reshape(*x.shape[:-1], 1) + np.arange(k)] % size
    return _first_in_order(_descending_keys(x), k)


def _top_k_shapes(x: Tensor, k: int) -> list[Dims]:
    if not x.rank or (dims.known(k, x.dims[-1]) and k > x.dims[-1]):
        raise InvalidArgumentError(f"the input must have at least k = {k} columns")
    return [(*x.dims[:-1], *dims.sizes([k]))] * 2


@host(
    "TopKV2(input: T, k: Tk) -> values: T, indices: index_type",
    rule=_top_k_shapes,
    by_value=["k"],
    T=REALS,
    Tk=INDICES | {dtypes.int16},
    index_type=INDICES | {dtypes.int16},
)
def _top_k(x: Array, k: int, *, sorted: bool = True, index_type: DType = dtypes.int32) -> tuple[Array, Array]:
    order = x.argmax(-1, keepdims=True) if k == 1 else _largest(x, k)
    return _take(x, order), order


@composite("TopK(input: T) -> values: T, indices: int32")
def _top_k_v1(x: Tensor, *, k: int, sorted: bool = True) -> tuple[Tensor, Tensor]:
    return raw.TopKV2(x, k)


@host(
    "NthElement(input: T, n: int32) -> values: T",
    rule=lambda x, n: _top_k_shapes(x, dims.sizes([n])[0] + 1)[0][:-1],
    by_value=["n"],
    T=REALS,
)
def _nth_element(x: Array, n: int, *, reverse: bool = False) -> Array:
    n = x.shape[-1] - 1 - n if reverse else n
    return np.partition(x, n)[..., n].copy()


def _groups(x: Array) -> tuple[Array, Array]:
    """For a vector: where each distinct value first occurs, and for each element the number of its value."""
    if x.dtype == object or x.dtype.kind == "c" or x.size < _FEW:
        leaders = _hashes.first_equals(x)
    elif x.dtype.kind in "iu" and x.itemsize >= 4 and (span := int(x.max()) - int(low := x.min())) < 4 * x.size:
        offsets, table = (x - low).astype(np.intp), np.full(span + 1, x.size)
        np.minimum.at(table, offsets, np.arange(x.size))
        leaders = table.take(offsets)
    else:
        order = _first_in_order(_descending_keys(x), x.size)
        ordered = x.take(order)
        starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
        leaders = np.empty(x.size, np.intp)
        leaders[order] = order.take(starts).repeat(np.diff(starts, append=x.size))
    first = np.flatnonzero(leaders == np.arange(x.size))
    numbers = np.empty(x.size, np.intp)
    numbers[first] = np.arange(first.size)
    return first, numbers.take(leaders)


def _unique_shapes(x: Tensor, axes: list[int]) -> list[Dims]:
    if len(axes) > 1:
        raise InvalidArgumentError(f"there can be one axis at most, not {axes}")
    shape = x.dims if axes else x.dims_of_rank(1, "the input")
    axis = dims.axis_index(axes[0], len(shape)) if axes else 0
    return [dims.replace(shape, axis, UNKNOWN), (shape[axis],), (UNKNOWN,)]


def _unique(x: Array, axes: list[int], counted: bool) -> tuple[Array, ...]:
    axis = axes[0] if axes else 0
    items = x
    if x.ndim > 1:
        rows = np.moveaxis(x, axis, 0).reshape(x.shape[axis], x.size // max(x.shape[axis], 1))
        items = np.fromiter(map(tuple, rows.tolist()), object, len(rows))
    first, numbers = _groups(items)
    return (x.take(first, axis), numbers, np.bincount(numbers)) if counted else (x.take(first, axis), numbers)


def _unique_ops(name: str, outputs: str) -> None:
    count = len(outputs.split(","))

    @host(f"{name}(x: T) -> {outputs}", rule=lambda x: _unique_shapes(x, [])[:count], out_idx=INDICES)
    def _of_vector(x: Array, *, out_idx: DType = dtypes.int32) -> tuple[Array, ...]:
        return _unique(x, [], count == 3)

    @host(
        f"{name}V2(x: T, axis: Taxis) -> {outputs}",
        rule=lambda x, axes: _unique_shapes(x, axes)[:count],
        by_value=["axis"],
        out_idx=INDICES,
    )
    def _along_axis(x: Array, axes: list[int], *, out_idx: DType = dtypes.int32) -> tuple[Array, ...]:
        return _unique(x, axes, count == 3)


_unique_ops("Unique", "y: T, idx: out_idx")
_unique_ops("UniqueWithCounts", "y: T, idx: out_idx, count: out_idx")


def _list_diff_shapes(x: Tensor, y: Tensor) -> list[Dims]:
    x.dims_of_rank(1, "x")
    y.dims_of_rank(1, "y")
    return [(UNKNOWN,)] * 2


@host("ListDiff(x: T, y: T) -> out: T, idx: out_idx", rule=_list_diff_shapes, out_idx=INDICES)
def _list_diff(x: Array, y: Array, *, out_idx: DType = dtypes.int32) -> tuple[Array, Array]:
    first, numbers = _groups(np.concatenate([y, x]))
    kept = np.flatnonzero(first[numbers[len(y) :]] >= len(y))
    return x[kept], kept


@host("InvertPermutation(x: T) -> y: T", rule=lambda x: x.dims_of_rank(1, "a permutation"), checked=["x"], T=INDICES)
def _invert_permutation(x: Array) -> Array:
    inverse = np.full(len(x), -1, x.dtype)
    if x.size and x.min() >= 0 and x.max() < len(x):
        inverse[x] = np.arange(len(x))
    if (inverse < 0).any():
        raise InvalidArgumentError(f"the input is not a permutation of the numbers below {len(x)}")
    return inverse


def _bound_shape(rows: Tensor, values: Tensor) -> Dims:
    (count, _), (other, width) = rows.dims_of_rank(2, "sorted_inputs"), values.dims_of_rank(2, "values")
    return dims.same_size(count, other, "the numbers of rows"), width


def _bound(name: str, after: bool) -> None:
    @host(f"{name}(sorted_inputs: T, values: T) -> output: out_type", rule=_bound_shape, T=REALS, out_type=INDICES)
    def _kernel(rows: Array, values: Array, *, out_type: DType = dtypes.int32) -> Array:
        return _rows.bounds(rows, values, after)


_bound("LowerBound", after=False)
_bound("UpperBound", after=True)


@host("Bucketize(input: T) -> output: int32", rule=first_shape, T=INDICES | {dtypes.float32, dtypes.float64})
def _bucketize(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    edges = np.array(boundaries, np.float32)
    if (edges[1:] < edges[:-1]).any():
        raise InvalidArgumentError("the boundaries must be sorted")
    return _rows.bounds(edges[None], x.reshape(1, -1), True).reshape(x.shape)
