"""Ops that put slices at given positions, in a new tensor or in a variable."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, composite, dims, dtypes, host, raw, slices
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.core.dtypes import BOOL, NUMBERS, REALS
from tinflow_runtime.ops import _scatter
from tinflow_runtime.ops.elementwise import first_shape
from tinflow_runtime.ops.indexing import check_indices, ignores_bad_indices, within
from tinflow_runtime.ops.precision import upcast_array

#: How each kind of scatter combines an old value with an update (None replaces it), and the dtypes that it takes.
_KINDS: dict[str, tuple[np.ufunc | None, dict[str, frozenset[DType]]]] = {
    "Update": (None, {}),
    "Add": (np.add, {"T": NUMBERS | BOOL}),
    "Sub": (np.subtract, {"T": NUMBERS}),
    "Min": (np.minimum, {"T": REALS}),
    "Max": (np.maximum, {"T": REALS}),
}


def combine_rows(ufunc: np.ufunc | None, target: Array, rows: Array, updates: Array) -> None:
    """Does `target[rows[i]] = ufunc(target[rows[i]], updates[i])` for each i in turn, on a C-contiguous target."""
    width = math.prod(target.shape[1:])
    target, updates = target.reshape(len(target), width), updates.reshape(len(rows), width)
    if ufunc is None:
        target[rows] = updates
    elif width == 1:
        ufunc.at(target[:, 0], rows, updates[:, 0])
    elif width:
        _scatter.combine(ufunc, target, rows, updates)


def _check_nd_shapes(target: Dims | None, indices: Dims | None, updates: Dims | None) -> None:
    if target is None or indices is None or (indices and indices[-1] is UNKNOWN):
        return
    if not target or not indices:
        raise InvalidArgumentError("the target and the indices must have rank 1 or more")
    outer, depth = (indices, 1) if len(indices) == 1 else (indices[:-1], indices[-1])
    if depth > len(target):
        raise InvalidArgumentError(f"indices with {depth} coordinates do not fit a target of rank {len(target)}")
    dims.merge(updates, (*outer, *target[depth:]))


def _nd_rows(shape: Dims, indices: Array, updates: Array, policy: str) -> tuple[Dims, Array, Array]:
    """Restates a scatter by coordinates as one by rows: the target's shape as rows, the rows, and their updates."""
    _check_nd_shapes(shape, indices.shape, updates.shape)
    depth = indices.shape[-1] if indices.ndim > 1 else 1
    indices = indices.reshape(math.prod(indices.shape[:-1]) if indices.ndim > 1 else len(indices), depth)
    if ignores_bad_indices(policy):
        good = within(indices, shape)
        indices, updates = indices[good], updates.reshape(len(good), *shape[depth:])[good]
    try:
        rows = (
            np.ravel_multi_index(tuple(indices.T), shape[:depth]) if indices.size else np.zeros(len(indices), np.intp)
        )
    except ValueError:
        bad = int(np.argmin(within(indices, shape)))
        raise InvalidArgumentError(f"indices[{bad}] = {indices[bad].tolist()} is not in {list(shape)}") from None
    return (math.prod(shape[:depth]), *shape[depth:]), rows, updates


def _scattered(ufunc: np.ufunc | None, target: Array, indices: Array, updates: Array, policy: str) -> Array:
    if ufunc is np.add or ufunc is np.subtract:
        target, updates = upcast_array(target), upcast_array(updates)
    shape, rows, updates = _nd_rows(target.shape, indices, updates, policy)
    combine_rows(ufunc, target.reshape(shape), rows, updates)
    return target


def _scatter_nd_shape(indices: Tensor, updates: Tensor, shape: list[int]) -> Dims:
    _check_nd_shapes(dims.sizes(shape), indices.known_dims, updates.known_dims)
    return tuple(shape)


@host(
    "ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> output: T",
    rule=_scatter_nd_shape,
    by_value=["shape"],
    T=NUMBERS | BOOL,
)
def _scatter_nd(indices: Array, updates: Array, shape: list[int], *, bad_indices_policy: str = "") -> Array:
    return _scattered(np.add, np.zeros(shape, updates.dtype), indices, updates, bad_indices_policy)


def _tensor_scatter_shape(x: Tensor, indices: Tensor, updates: Tensor) -> Dims | None:
    _check_nd_shapes(x.known_dims, indices.known_dims, updates.known_dims)
    return x.known_dims


def _shape_before(cell: Cell, updates: Array) -> Dims:
    """The shape of a variable that is about to take `updates`."""
    if updates.dtype != cell.spec.dtype.numpy:
        raise InvalidArgumentError(f"variable {cell.name!r} is {cell.spec.dtype.name}, not {updates.dtype}")
    return cell.read().shape


def _no_outputs(*_: Any) -> None:
    """The shape rule of an op that only has an effect."""


def _define_nd(kind: str, ufunc: np.ufunc | None, allowed: dict[str, frozenset[DType]]) -> None:
    inputs = "indices: Tindices, updates: T"

    @host(f"TensorScatter{kind}(tensor: T, {inputs}) -> output: T", rule=_tensor_scatter_shape, **allowed)
    def _tensor(x: Array, indices: Array, updates: Array, *, bad_indices_policy: str = "") -> Array:
        return _scattered(ufunc, x.copy(), indices, updates, bad_indices_policy)

    @host(f"ResourceScatterNd{kind}(ref: resource, {inputs})", rule=_no_outputs, stateful=True, **allowed)
    def _variable(cell: Cell, indices: Array, updates: Array, *, bad_indices_policy: str = "") -> None:
        shape, rows, updates = _nd_rows(_shape_before(cell, updates), indices, updates, bad_indices_policy)
        with cell.edit() as target:
            combine_rows(ufunc, target.reshape(shape), rows, updates)


def _define_by_rows(kind: str, ufunc: np.ufunc | None) -> None:
    signature = f"ResourceScatter{kind}(resource: resource, indices: Tindices, updates: dtype)"

    @host(signature, rule=_no_outputs, stateful=True)
    def _variable(cell: Cell, indices: Array, updates: Array) -> None:
        shape = _shape_before(cell, updates)
        check_indices(indices, shape[0])
        expected = indices.shape + shape[1:]
        if updates.ndim and updates.shape != expected:
            raise InvalidArgumentError(f"the updates must be a scalar or have the shape {list(expected)}")
        rows, updates = indices.ravel(), np.broadcast_to(updates, expected)
        if ufunc is np.true_divide and updates.dtype.kind in "iu":
            # Truncating quotients are those of the magnitudes, with the product of the signs.
            if not updates.all():
                raise InvalidArgumentError("updates must not contain 0")
            with cell.edit() as target:
                signs = np.sign(target, order="C")
                combine_rows(np.multiply, signs, rows, np.sign(updates))
                magnitudes = np.abs(target, order="C")
                combine_rows(np.floor_divide, magnitudes, rows, np.abs(updates))
                np.multiply(magnitudes, signs, out=target)
        else:
            with cell.edit() as target:
                combine_rows(ufunc, target, rows, updates)


for _kind, (_ufunc, _allowed) in _KINDS.items():
    _define_nd(_kind, _ufunc, _allowed)
    _define_by_rows(_kind, _ufunc)
_define_by_rows("Mul", np.multiply)
_define_by_rows("Div", np.true_divide)


@composite("ScatterNdNonAliasingAdd(input: T, indices: Tindices, updates: T) -> output: T")
def _non_aliasing_add(x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    return raw.TensorScatterAdd(x, indices, updates, bad_indices_policy=bad_indices_policy)


@composite("ResourceGatherNd(resource: resource, indices: Tindices) -> output: dtype", stateful=True)
def _resource_gather_nd(handle: Tensor, indices: Tensor, *, dtype: DType) -> Tensor:
    return raw.GatherNd(raw.ReadVariableOp(handle, dtype=dtype), indices)


_SLICE = "begin: Index, end: Index, strides: Index, value: T"


@host(f"TensorStridedSliceUpdate(input: T, {_SLICE}) -> output: T", rule=first_shape)
def _slice_update(
    x: Array, begin: Array, end: Array, strides: Array, value: Array, *,
    begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> Array:  # fmt: skip
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return _assign_slice(x.copy(), (begin, end, strides), masks, value)


@composite("XlaDynamicUpdateSlice(input: T, update: T, indices: Tindices) -> output: T", rule=first_shape)
def _dynamic_update(x: Tensor, update: Tensor, start: Tensor) -> Tensor:
    """What Keras's `slice_update` exports. A block that would stick out is moved back inside."""
    dims.merge(start.known_dims, (len(update.dims_of_rank(x.rank, "the update")),))
    whole, size = (raw.Shape(each, out_type=start.dtype) for each in (x, update))
    begin = raw.Maximum(raw.Minimum(start, whole - size), 0)
    return raw.TensorStridedSliceUpdate(x, begin, begin + size, raw.OnesLike(begin), update)


@host(f"ResourceStridedSliceAssign(ref: resource, {_SLICE})", rule=_no_outputs, stateful=True)
def _slice_assign(
    cell: Cell, begin: Array, end: Array, strides: Array, value: Array, *,
    begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> None:  # fmt: skip
    _shape_before(cell, value)
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    with cell.edit() as target:
        _assign_slice(target, (begin, end, strides), masks, value)


def _assign_slice(target: Array, bounds: tuple[Array, ...], masks: tuple[int, ...], value: Array) -> Array:
    named = dict(zip(slices.MASKS, masks, strict=True))
    begin, end, strides = (bound.tolist() for bound in bounds)
    target[(*slices.decode(target.ndim, begin, end, strides, **named), ...)] = value
    return target


def _partition_shapes(data: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Dims]:
    dims.merge(data.dims[: partitions.rank], partitions.dims)
    return [(UNKNOWN, *data.dims[partitions.rank :])] * num_partitions


@host("DynamicPartition(data: T, partitions: int32) -> outputs: num_partitions*T", rule=_partition_shapes)
def _dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    check_indices(partitions, num_partitions)
    rows = data.reshape(partitions.size, *data.shape[partitions.ndim :])
    # NumPy sorts narrow integers by radix, in linear time.
    order = partitions.ravel().astype(np.min_scalar_type(num_partitions)).argsort(kind="stable")
    return np.split(rows.take(order, 0), np.bincount(partitions.ravel(), minlength=num_partitions).cumsum()[:-1])


def _stitched_shape(indices: tuple[Tensor, ...], data: tuple[Tensor, ...]) -> Dims:
    for rows, x in zip(indices, data, strict=True):
        dims.merge(x.dims[: rows.rank], rows.dims)
    row = reduce(dims.merge, [x.dims[rows.rank :] for rows, x in zip(indices, data, strict=True)])
    return (UNKNOWN, *row)


def _stitch(indices: list[Array], data: list[Array]) -> Array:
    shape = (1 + max(int(rows.max(initial=-1)) for rows in indices), *data[0].shape[indices[0].ndim :])
    merged = np.full(shape, dtypes.as_dtype(data[0].dtype).zero, data[0].dtype)
    for rows, x in zip(indices, data, strict=True):
        check_indices(rows, len(merged))
        merged[rows, ...] = x
    return merged


for _kind in ("", "Parallel"):
    host(f"{_kind}DynamicStitch(indices: N*int32, data: N*T) -> merged: T", rule=_stitched_shape)(_stitch)
