"""Ops that pick elements by position."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import (
    UNKNOWN,
    Array,
    Dims,
    Tensor,
    composite,
    convert,
    dims,
    dtypes,
    host,
    primitive,
    raw,
    slices,
)
from tinflow_runtime.ops.elementwise import first_rank


def check_indices(indices: Array, size: int) -> None:
    """Raises unless every index is in `[0, size)`; NumPy would count a negative one from the end."""
    # `argmin` starts several times sooner than `min`.
    if indices.size and (indices.item(indices.argmin()) < 0 or indices.item(indices.argmax()) >= size):
        where = np.unravel_index(np.argmax((indices < 0) | (indices >= size)), indices.shape)
        raise InvalidArgumentError(f"indices{list(map(int, where)) or ''} = {indices[where]} is not in [0, {size})")


def _sliced_size(size: int, item: slice) -> int:
    if not dims.known(item.start, item.stop, item.step):
        return UNKNOWN
    if item.start in (None, 0 if item.step == 1 else None) and item.stop is None and abs(item.step) == 1:
        return size
    return len(range(size)[item]) if dims.known(size) else UNKNOWN


def _strided_slice_kernel(x: Array, begin: list[int], end: list[int], strides: list[int], **masks: int) -> Array:
    return x[(*slices.decode(x.ndim, begin, end, strides, **masks), ...)]


@primitive(
    "StridedSlice(input: T, begin: Index, end: Index, strides: Index) -> output: T",
    kernel=_strided_slice_kernel,
    by_value=["begin", "end", "strides"],
)
def _strided_slice(
    x: Tensor, begin: list[int], end: list[int], strides: list[int], *,
    begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> Dims:  # fmt: skip
    index = slices.decode(
        x.rank, begin, end, strides, begin_mask=begin_mask, end_mask=end_mask, ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask, shrink_axis_mask=shrink_axis_mask,
    )  # fmt: skip
    sizes, shape = enumerate(x.dims), []
    for item in index:
        if item is None:
            shape.append(1)
            continue
        axis, size = next(sizes)
        if isinstance(item, slice):
            shape.append(_sliced_size(size, item))
        elif dims.known(item, size) and not -size <= item < size:
            raise InvalidArgumentError(f"slice index {item} of dimension {axis} out of bounds")
    return tuple(shape)


@composite(
    "StridedSliceGrad(shape: Index, begin: Index, end: Index, strides: Index, dy: T) -> output: T",
    rule=lambda shape, *_: dims.sizes(shape),
    by_value=["shape", "begin", "end", "strides"],
)
def _strided_slice_grad(
    shape: list[int], begin: list[int], end: list[int], strides: list[int], dy: Tensor, *,
    begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> Tensor:  # fmt: skip
    index = slices.decode(
        len(shape), begin, end, strides, begin_mask=begin_mask, end_mask=end_mask, ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask, shrink_axis_mask=shrink_axis_mask,
    )  # fmt: skip
    items = [item if isinstance(item, slice) else slice(item, item + 1 or None) for item in index if item is not None]
    picks = [range(size)[item] for size, item in zip(shape, items, strict=True)]
    dy = raw.Reshape(dy, [len(pick) for pick in picks])
    if not math.prod(dy.dims):
        return raw.Fill(shape, convert(0, dy.dtype))
    dy = raw.ReverseV2(dy, [axis for axis, pick in enumerate(picks) if pick.step < 0])
    dy = dilate(dy, [abs(pick.step) for pick in picks])
    ends = [sorted((pick[0], pick[-1])) for pick in picks]
    return pad_or_crop(dy, [(first, size - 1 - last) for size, (first, last) in zip(shape, ends, strict=True)])


def pad_or_crop(x: Tensor, amounts: list[tuple[int, int]], value: Any = 0) -> Tensor:
    """Adds `value` before and after each axis, or removes elements where an amount is negative."""
    if any(amount > 0 for pair in amounts for amount in pair):
        x = raw.PadV2(x, [[max(before, 0), max(after, 0)] for before, after in amounts], value)
    if any(amount < 0 for pair in amounts for amount in pair):
        x = x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in amounts)]
    return x


def dilate(x: Tensor, rates: list[int], value: Any = 0) -> Tensor:
    """Puts `rate - 1` copies of `value` between neighbours along each axis."""
    if all(rate == 1 for rate in rates):
        return x
    spaced = raw.Reshape(x, [n for size in x.dims for n in (size, 1)])
    padded = pad_or_crop(spaced, [pair for rate in rates for pair in ((0, 0), (0, rate - 1))], value)
    merged = raw.Reshape(padded, [size * rate for size, rate in zip(x.dims, rates, strict=True)])
    return pad_or_crop(merged, [(0, 1 - rate) for rate in rates])


def _slice_shape(x: Tensor, begin: list[int], size: list[int]) -> Dims:
    shape = []
    for extent, start, length in zip(x.dims_of_rank(len(begin), "the input"), dims.sizes(begin), size, strict=True):
        length = extent - start if dims.known(length) and length == -1 else length
        if dims.known(extent, start, length) and not 0 <= length <= extent - start:
            raise InvalidArgumentError(f"begin {begin} and size {size} reach outside the input")
        shape.append(length)
    return dims.sizes(shape)


def _slice_kernel(x: Array, begin: list[int], size: list[int]) -> Array:
    index = [slice(start, None if length == -1 else start + length) for start, length in zip(begin, size, strict=True)]
    return x[(*index, ...)]


primitive(
    "Slice(input: T, begin: Index, size: Index) -> output: T",
    kernel=_slice_kernel,
    fallback=first_rank,
    by_value=["begin", "size"],
    checked=["begin", "size"],
)(_slice_shape)


def _gather_kernel(x: Array, indices: Array, axis: int, *, batch_dims: int) -> Array:
    axis %= x.ndim
    check_indices(indices, x.shape[axis])
    batch_dims += indices.ndim if batch_dims < 0 else 0
    if not batch_dims:
        return x.take(indices, axis) if indices.ndim else x[(slice(None),) * axis + (int(indices), ...)]
    batch, picked = indices.shape[:batch_dims], indices.shape[batch_dims:]
    flat = indices.reshape(*batch, *[1] * (axis - batch_dims), math.prod(picked), *[1] * (x.ndim - axis - 1))
    return np.take_along_axis(x, flat.astype(np.intp), axis).reshape(dims.replace(x.shape, axis, *picked))


@primitive(
    "GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> output: Tparams",
    kernel=_gather_kernel,
    by_value=["axis"],
    Tindices=dtypes.INDICES | {dtypes.int16},
)
def _gather(x: Tensor, indices: Tensor, axis: int, *, batch_dims: int = 0) -> Dims:
    axis = dims.axis_index(axis, x.rank)
    batch_dims += indices.rank if batch_dims < 0 else 0
    if not 0 <= batch_dims <= min(axis, indices.rank):
        raise InvalidArgumentError(f"batch_dims ({batch_dims}) must be at most the axis ({axis}) and the indices' rank")
    batch = dims.merge(x.dims[:batch_dims], indices.dims[:batch_dims])
    return (*batch, *x.dims[batch_dims:axis], *indices.dims[batch_dims:], *x.dims[axis + 1 :])


@composite("Gather(params: Tparams, indices: Tindices) -> output: Tparams")
def _gather_v1(x: Tensor, indices: Tensor) -> Tensor:
    return raw.GatherV2(x, indices, 0)


def ignores_bad_indices(policy: str) -> bool:
    """Reads the attr `bad_indices_policy`."""
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise InvalidArgumentError(f"bad_indices_policy must be '', 'DEFAULT', 'ERROR' or 'IGNORE', not {policy!r}")
    return policy == "IGNORE"


def within(indices: Array, shape: Dims) -> Any:
    """Which of the coordinates along the last axis of `indices` lie inside `shape`."""
    return ((indices >= 0) & (indices < shape[: indices.shape[-1]])).all(-1)


def _gather_nd_kernel(x: Array, indices: Array, *, bad_indices_policy: str) -> Array:
    if ignores_bad_indices(bad_indices_policy):
        good = within(indices, x.shape)
        result = np.full(good.shape + x.shape[indices.shape[-1] :], dtypes.as_dtype(x.dtype).zero, x.dtype)
        result[good] = _gather_nd_kernel(x, indices[good], bad_indices_policy="")
        return result
    columns: tuple[Any, ...] = tuple(indices[..., axis] for axis in range(indices.shape[-1]))
    for column, size in zip(columns, x.shape, strict=False):
        check_indices(column, size)
    return x[(*columns, ...)] if columns else np.broadcast_to(x, indices.shape[:-1] + x.shape)


@primitive("GatherNd(params: Tparams, indices: Tindices) -> output: Tparams", kernel=_gather_nd_kernel)
def _gather_nd(x: Tensor, indices: Tensor, *, bad_indices_policy: str = "") -> Dims:
    if not indices.rank or indices.dims[-1] > x.rank:
        raise InvalidArgumentError("the last size of the indices must be at most the rank of the params")
    return (*indices.dims[:-1], *x.dims[indices.dims[-1] :])


@host(
    "Where(input: T) -> index: int64",
    rule=lambda x: (UNKNOWN, UNKNOWN if x.ndim is None else x.ndim),
    T=dtypes.NUMBERS | dtypes.BOOL,
)
def _where(x: Array) -> Array:
    return np.argwhere(x)
