"""Picking elements by position or by a condition, and putting them in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tinflow_runtime.api.conversion import TensorLike, cast, is_tensor
from tinflow_runtime.api.sizes import checked_axis, join, known, shape_of, sizes
from tinflow_runtime.core import Tensor, Variable, convert, raw

__all__ = [
    "boolean_mask", "dynamic_partition", "dynamic_stitch", "gather", "gather_nd", "scatter_nd", "slice",
    "strided_slice", "tensor_scatter_nd_add", "tensor_scatter_nd_max", "tensor_scatter_nd_min", "tensor_scatter_nd_sub",
    "tensor_scatter_nd_update", "unravel_index", "where",
]  # fmt: skip


def _packed(value: Any) -> Any:
    """Makes a tensor of a list that holds one, so that the op's other lists take its dtype."""
    return convert(value) if isinstance(value, (list, tuple)) and any(map(is_tensor, value)) else value


def slice(input_: TensorLike, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """Returns the block of the shape `size` that starts at `begin`. A size of -1 reaches to the end."""
    return raw.Slice(input_, _packed(begin), _packed(size), name=name)


def strided_slice(
    input_: TensorLike,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    """What `input_[...]` runs. Bit i of each mask says that index i is `:end`, `begin:`, `...`, None or an int."""
    return raw.StridedSlice(
        input_,
        begin,
        end,
        raw.OnesLike(begin) if strides is None else strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
        name=name,
    )


def gather(
    params: TensorLike,
    indices: TensorLike,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """Picks slices along `axis`, matching up the first `batch_dims` axes. Indices are always checked."""
    if batch_dims:
        return raw.GatherV2(params, indices, batch_dims if axis is None else axis, batch_dims=batch_dims, name=name)
    if isinstance(params, Variable) and (axis is None or (type(axis) is int and axis == 0)):
        return raw.ResourceGather(params.handle, indices, dtype=params.dtype, name=name)
    return raw.GatherV2(params, indices, 0 if axis is None else axis, name=name)


def gather_nd(
    params: TensorLike, indices: TensorLike, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Tensor:
    """Picks the slices whose leading coordinates lie along the last axis of `indices`.

    An index out of range is an error, or gives zeros if `bad_indices_policy` is `"IGNORE"`.
    """
    batch_dims = known(batch_dims)
    if batch_dims:
        params, indices = convert(params), convert(indices)
        if not 0 < batch_dims < min(params.rank, indices.rank):
            raise ValueError(f"batch_dims ({batch_dims}) must be at least 0, and less than the ranks of both inputs")
        batch = params.shape[:batch_dims].merge_with(indices.shape[:batch_dims])
        if not indices.shape[:batch_dims].is_subtype_of(batch):
            indices = raw.EnsureShape(indices, shape=batch + indices.shape[batch_dims:])
        outer = sizes(indices)[:-1]
        coordinates = [
            raw.BroadcastTo(raw.Reshape(raw.Range(0, size, 1), [size] + [1] * (len(outer) - axis)), [*outer, 1])
            for axis, size in enumerate(outer[:batch_dims])
        ]
        indices = raw.ConcatV2([*[cast(grid, indices.dtype) for grid in coordinates], indices], -1)
    return raw.GatherNd(params, indices, bad_indices_policy=bad_indices_policy, name=name)


def boolean_mask(tensor: TensorLike, mask: TensorLike, axis: Any = None, name: str | None = "boolean_mask") -> Tensor:
    """Keeps the slices where `mask` is true. The axes that the mask covers, from `axis` (0) on, become one."""
    x, mask = convert(tensor), convert(mask)
    if not mask.ndim:
        raise ValueError(f"The mask must have a known rank of at least 1, but has the shape {mask.shape}")
    first = 0 if axis is None else known(axis) if x.ndim is None else checked_axis(axis, x.ndim)
    last = first + mask.ndim
    x.shape[first:last].assert_is_compatible_with(mask.shape)
    if mask.ndim > 1:
        shape = shape_of(x) if x.ndim is None else sizes(x)
        x = raw.Reshape(x, join(shape[:first], [math.prod(sizes(mask))], shape[last:]))
        mask = raw.Reshape(mask, [-1])
    return raw.GatherV2(x, raw.Squeeze(raw.Where(mask), squeeze_dims=(1,)), first, name=name)


def where(condition: TensorLike, x: TensorLike = None, y: TensorLike = None, name: str | None = None) -> Tensor:
    """Picks `x` where the condition holds and `y` elsewhere. Given neither, lists the coordinates where it holds."""
    if x is not None and y is not None:
        return raw.SelectV2(condition, x, y, name=name)
    if x is not None or y is not None:
        raise ValueError("x and y must be given together, or not at all")
    return raw.Where(condition, name=name)


def scatter_nd(
    indices: TensorLike, updates: TensorLike, shape: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """Adds `updates` into zeros of `shape`, at coordinates given as for `gather_nd`."""
    return raw.ScatterNd(indices, updates, _packed(shape), bad_indices_policy=bad_indices_policy, name=name)


def tensor_scatter_nd_update(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, name: str | None = None
) -> Tensor:
    """Returns `tensor` with the slices at `indices` replaced. Of repeated indices the last one wins."""
    return raw.TensorScatterUpdate(tensor, indices, updates, name=name)


def tensor_scatter_nd_add(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """Returns `tensor` with `updates` added to the slices at `indices`."""
    return raw.TensorScatterAdd(tensor, indices, updates, bad_indices_policy=bad_indices_policy, name=name)


def tensor_scatter_nd_sub(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """Returns `tensor` with `updates` subtracted from the slices at `indices`."""
    return raw.TensorScatterSub(tensor, indices, updates, bad_indices_policy=bad_indices_policy, name=name)


def tensor_scatter_nd_max(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """Returns `tensor` with the larger of each update and its old value in the slices at `indices`."""
    return raw.TensorScatterMax(tensor, indices, updates, bad_indices_policy=bad_indices_policy, name=name)


def tensor_scatter_nd_min(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """Returns `tensor` with the smaller of each update and its old value in the slices at `indices`."""
    return raw.TensorScatterMin(tensor, indices, updates, bad_indices_policy=bad_indices_policy, name=name)


def dynamic_partition(
    data: TensorLike, partitions: TensorLike, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    """Deals the slices of `data` out to the tensors that `partitions` names, keeping their order."""
    return list(raw.DynamicPartition(data, partitions, num_partitions=num_partitions, name=name))


def dynamic_stitch(indices: Sequence[TensorLike], data: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """Merges tensors into one, with `merged[indices[m][i]] = data[m][i]`. Of repeated indices the last one wins."""
    return raw.DynamicStitch(indices, data, name=name)


def unravel_index(indices: TensorLike, dims: TensorLike, name: str | None = None) -> Tensor:
    """Turns positions in a flattened tensor of the shape `dims` into coordinates, one row for each axis."""
    return raw.UnravelIndex(indices, dims, name=name)
