"""Ops that rearrange elements without looking at them."""

from __future__ import annotations

import math
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, Tensor, composite, dims, primitive, raw
from tinflow_runtime.core.literals import box
from tinflow_runtime.ops.elementwise import first_rank, first_shape


def _scalar(value: Any) -> int:
    """An axis, which TensorFlow also takes as a vector of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


@primitive(
    "Reshape(tensor: T, shape: Tshape) -> output: T", kernel=lambda x, shape: x.reshape(shape), by_value=["shape"]
)
def _reshape(x: Tensor, shape: Any) -> Dims:
    shape = shape if isinstance(shape, list) else [shape]
    free = [axis for axis, size in enumerate(shape) if dims.known(size) and size == -1]
    if len(free) > 1:
        raise InvalidArgumentError(f"only one size may be -1, but the shape is {shape}")
    given = math.prod(dims.sizes([size for axis, size in enumerate(shape) if axis not in free]))
    total = UNKNOWN if x.ndim is None else math.prod(x.dims)
    if not dims.known(total, given):
        return dims.from_partial(shape)
    if (not given or total % given) if free else total != given:
        raise InvalidArgumentError(f"cannot reshape {total} values to the shape {shape}")
    return dims.replace(tuple(shape), free[0], total // given) if free else tuple(shape)


@primitive(
    "ExpandDims(input: T, dim: Tdim) -> output: T",
    kernel=lambda x, axis: x.reshape(_expanded(x.shape, axis)) if type(x) is np.ndarray else box(x)[None],  # A handle.
    fallback=lambda x, _: None if x.ndim is None else (UNKNOWN,) * (x.ndim + 1),
    by_value=["dim"],
)
def _expand_dims(x: Tensor, axis: Any) -> Dims:
    return _expanded(x.dims, axis)


def _expanded(shape: Dims, axis: Any) -> Dims:
    axis = dims.axis_index(_scalar(axis), len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


@primitive(
    "Squeeze(input: T) -> output: T", kernel=lambda x, *, squeeze_dims: x.reshape(_squeezed(x.shape, squeeze_dims))
)
def _squeeze(x: Tensor, *, squeeze_dims: Dims = ()) -> Dims:
    return _squeezed(x.dims, squeeze_dims)


def _squeezed(shape: Dims, axes: Dims) -> Dims:
    dropped = {dims.axis_index(axis, len(shape)) for axis in axes} or {a for a, size in enumerate(shape) if size == 1}
    for axis in dropped:
        if dims.known(shape[axis]) and shape[axis] != 1:
            raise InvalidArgumentError(f"cannot squeeze axis {axis}, whose size is {shape[axis]}")
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


@primitive(
    "Transpose(x: T, perm: Tperm) -> y: T",
    kernel=lambda x, perm: x.transpose(perm),
    fallback=first_rank,
    by_value=["perm"],
)
def _transpose(x: Tensor, perm: list[int]) -> Dims:
    shape = x.dims_of_rank(len(perm), f"a tensor permuted by {perm}")
    return (
        tuple(shape[axis] for axis in dims.axis_indices(perm, len(perm)))
        if dims.known(*perm)
        else (UNKNOWN,) * len(perm)
    )


def _broadcast_kernel(x: Array, shape: list[int]) -> Array:
    result = np.empty(shape, x.dtype)
    result[...] = x
    return result


@primitive("BroadcastTo(input: T, shape: Tidx) -> output: T", kernel=_broadcast_kernel, by_value=["shape"])
def _broadcast_to(x: Tensor, shape: list[int]) -> Dims:
    target = dims.sizes(shape)
    return target if x.ndim is None else dims.merge(target, dims.broadcast(x.dims, target))


@primitive(
    "ReverseV2(tensor: T, axis: Tidx) -> output: T",
    kernel=lambda x, axes: np.flip(x, tuple(axes)),
    fallback=first_shape,
    by_value=["axis"],
)
def _reverse(x: Tensor, axes: list[int]) -> Dims:
    if dims.known(*axes):
        dims.axis_indices(axes, x.rank)
    return x.dims


@primitive(
    "ConcatV2(values: N*T, axis: Tidx) -> output: T",
    kernel=lambda xs, axis: np.concatenate(xs, _scalar(axis)),
    fallback=lambda values, _: first_rank(values[0]),
    by_value=["axis"],
)
def _concat(values: tuple[Tensor, ...], axis: Any) -> Dims:
    rank = next((x.ndim for x in values if x.ndim is not None), None) or values[0].rank
    shapes = [x.dims_of_rank(rank, "every input") for x in values]
    axis = dims.axis_index(_scalar(axis), rank)
    others = reduce(dims.merge, [dims.replace(shape, axis, UNKNOWN) for shape in shapes])
    return dims.replace(others, axis, sum(shape[axis] for shape in shapes))


@composite("Concat(concat_dim: int32, values: N*T) -> output: T")
def _concat_v1(axis: Tensor, values: tuple[Tensor, ...]) -> Tensor:
    return raw.ConcatV2(values, axis)


@composite("Pack(values: N*T) -> output: T", rule=lambda values, *, axis: _packed(values, axis))
def _pack(values: tuple[Tensor, ...], *, axis: int = 0) -> Tensor:
    return raw.ConcatV2([raw.ExpandDims(x, axis) for x in values], axis)


def _packed(values: tuple[Tensor, ...], axis: int) -> Dims | None:
    shape = reduce(dims.merge, [x.known_dims for x in values])
    return None if shape is None else dims.replace(_expanded(shape, axis), axis % (len(shape) + 1), len(values))


@composite("Unpack(value: T) -> output: num*T")
def _unpack(x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    axis = dims.axis_index(axis, x.rank)
    dims.same_size(x.dims[axis], num, f"the size of axis {axis} and num")
    return [x[(slice(None),) * axis + (index,)] for index in range(num)]


def _pieces(x: Tensor, axis: int, lengths: list[int]) -> list[Tensor]:
    ends = list(accumulate(map(int, lengths)))
    return [x[(slice(None),) * axis + (slice(end - length, end),)] for end, length in zip(ends, lengths, strict=True)]


def _split_shapes(axis: Any, x: Tensor, *, num_split: int) -> list[Dims]:
    axis = dims.axis_index(_scalar(axis), x.rank)
    if num_split < 1 or (dims.known(x.dims[axis]) and x.dims[axis] % num_split):
        raise InvalidArgumentError(f"the size {x.dims[axis]} of axis {axis} does not split evenly in {num_split}")
    return [dims.replace(x.dims, axis, x.dims[axis] // num_split)] * num_split


@composite(
    "Split(split_dim: int32, value: T) -> output: num_split*T",
    rule=_split_shapes,
    fallback=lambda _, x: first_rank(x),
    by_value=["split_dim"],
)
def _split(axis: Any, x: Tensor, *, num_split: int) -> list[Tensor]:
    axis = _scalar(axis) % x.rank
    return _pieces(x, axis, [x.dims[axis] // num_split] * num_split)


def _split_v_shapes(x: Tensor, lengths: list[int], axis: Any, *, num_split: int) -> list[Dims]:
    axis = 0 if x.rank == 1 and axis is UNKNOWN else dims.axis_index(_scalar(axis), x.rank)
    dims.same_size(len(lengths), num_split, "the number of sizes and num_split")
    given = sum(length for length in lengths if not dims.known(length) or length != -1)
    filled = dims.sizes([x.dims[axis] - given if dims.known(length) and length == -1 else length for length in lengths])
    dims.same_size(sum(filled), x.dims[axis], f"the sum of the sizes and the size of axis {axis}")
    return [dims.replace(x.dims, axis, length) for length in filled]


@composite(
    "SplitV(value: T, size_splits: Tlen, split_dim: int32) -> output: num_split*T",
    rule=_split_v_shapes,
    fallback=first_rank,
    by_value=["size_splits", "split_dim"],
)
def _split_v(x: Tensor, lengths: list[int], axis: Any, *, num_split: int) -> list[Tensor]:
    axis = _scalar(axis) % x.rank
    return _pieces(x, axis, [shape[axis] for shape in _split_v_shapes(x, lengths, axis, num_split=num_split)])


def padded_shape(x: Tensor, paddings: list[list[int]], *_: Any) -> Dims:
    """The shape rule of a padding op."""
    shape = x.dims_of_rank(len(paddings), f"a tensor padded by {paddings}")
    return tuple(size + before + after for size, (before, after) in zip(shape, map(dims.sizes, paddings), strict=True))


def _pad_kernel(x: Array, paddings: list[list[int]], value: Array) -> Array:
    result = np.full([size + sum(pair) for size, pair in zip(x.shape, paddings, strict=True)], value, x.dtype)
    result[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, paddings, strict=True))] = x
    return result


@primitive(
    "PadV2(input: T, paddings: Tpaddings, constant_values: T) -> output: T",
    kernel=_pad_kernel,
    fallback=first_rank,
    by_value=["paddings"],
)
def _pad_v2(x: Tensor, paddings: list[list[int]], value: Tensor) -> Dims:
    value.dims_of_rank(0, "constant_values")
    return padded_shape(x, paddings)


@composite("Pad(input: T, paddings: Tpaddings) -> output: T")
def _pad(x: Tensor, paddings: Tensor) -> Tensor:
    return raw.PadV2(x, paddings, b"" if x.dtype.kind == "S" else np.zeros((), x.dtype.numpy))


def _tiled_shape(x: Tensor, multiples: list[int]) -> Dims:
    shape = x.dims_of_rank(len(multiples), f"a tensor tiled by {multiples}")
    return tuple(size * times for size, times in zip(shape, dims.sizes(multiples), strict=True))


@composite(
    "Tile(input: T, multiples: Tmultiples) -> output: T", rule=_tiled_shape, fallback=first_rank, by_value=["multiples"]
)
def _tile(x: Tensor, multiples: list[int]) -> Tensor:
    spaced = raw.Reshape(x, [n for size in x.dims for n in (1, size)])
    copies = raw.BroadcastTo(spaced, [n for pair in zip(multiples, x.dims, strict=True) for n in pair])
    return raw.Reshape(copies, _tiled_shape(x, multiples))
