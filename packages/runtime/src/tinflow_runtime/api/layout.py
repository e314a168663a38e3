"""Asking for a tensor's shape, and rearranging its elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.api.conversion import DTypeLike, TensorLike
from tinflow_runtime.api.sizes import checked_axis, known, size_of, sizes
from tinflow_runtime.core import UNKNOWN, IndexedSlices, Tensor, TensorShape, convert, dims, dtypes, raw

__all__ = [
    "batch_to_space", "broadcast_dynamic_shape", "broadcast_static_shape", "broadcast_to", "concat", "ensure_shape",
    "expand_dims", "identity", "identity_n", "pad", "rank", "repeat", "reshape", "reverse", "reverse_sequence", "roll",
    "shape", "shape_n", "size", "space_to_batch", "space_to_batch_nd", "split", "squeeze", "stack", "tile", "transpose",
    "unstack",
]  # fmt: skip


def shape(input: TensorLike, out_type: DTypeLike = None, name: str | None = None) -> Tensor:
    """Returns the shape as a vector (of int32 by default), which unlike `x.shape` is complete when the graph runs."""
    if out_type is None:
        return raw.Shape(input, name=name)
    return raw.Shape(input, out_type=dtypes.as_dtype(out_type), name=name)


def shape_n(input: Sequence[TensorLike], out_type: DTypeLike = dtypes.int32, name: str | None = None) -> list[Tensor]:
    """Returns the shape of each tensor of a list."""
    return list(raw.ShapeN(input, out_type=dtypes.as_dtype(out_type), name=name))


def size(input: TensorLike, out_type: DTypeLike = None, name: str | None = None) -> Tensor:
    """Returns the number of elements, as int32 by default."""
    return raw.Size(input, out_type=dtypes.int32 if out_type is None else dtypes.as_dtype(out_type), name=name)


def rank(input: TensorLike, name: str | None = None) -> Tensor:
    """Returns the number of axes."""
    return raw.Rank(input, name=name)


def identity(input: TensorLike, name: str | None = None) -> Any:
    """Returns a tensor with the same value; for a variable, the value that it has now."""
    if isinstance(input, IndexedSlices):
        return IndexedSlices(raw.Identity(input.values, name=name), input.indices, input.dense_shape)
    return raw.Identity(input, name=name)


def identity_n(input: Sequence[TensorLike], name: str | None = None) -> list[Tensor]:
    """`identity` for a list of tensors of any dtypes, as one op."""
    return list(raw.IdentityN(input, name=name))


def ensure_shape(x: TensorLike, shape: Any, name: str | None = None) -> Tensor:
    """Returns `x` with `shape` added to its static shape, and checks that when the graph runs."""
    return raw.EnsureShape(x, shape=TensorShape(shape), name=name)


def reshape(tensor: TensorLike, shape: Any, name: str | None = None) -> Tensor:
    """Returns the same elements in another shape, in which one size may be -1 to take up the rest."""
    return raw.Reshape(tensor, shape, name=name)


def transpose(a: TensorLike, perm: Any = None, conjugate: bool = False, name: str | None = "transpose") -> Tensor:
    """Permutes the axes, so that axis i of the result is axis `perm[i]`. By default it reverses them."""
    a = convert(a)
    if perm is None:
        perm = raw.Range(raw.Rank(a) - 1, -1, -1) if a.ndim is None else [*range(a.ndim - 1, -1, -1)]
    return (raw.ConjugateTranspose if conjugate and a.dtype.is_complex else raw.Transpose)(a, perm, name=name)


def expand_dims(input: TensorLike, axis: Any, name: str | None = None) -> Tensor:
    """Inserts an axis of size 1."""
    return raw.ExpandDims(input, axis, name=name)


def squeeze(input: TensorLike, axis: Any = None, name: str | None = None) -> Tensor:
    """Removes the given axes of size 1, or all of them."""
    axes = () if axis is None else known(axis)
    return raw.Squeeze(input, squeeze_dims=(axes,) if isinstance(axes, int) else axes, name=name)


def broadcast_to(input: TensorLike, shape: Any, name: str | None = None) -> Tensor:
    """Repeats `input` along its axes of size 1, and along new leading axes, to fill `shape`."""
    return raw.BroadcastTo(input, shape, name=name)


def broadcast_dynamic_shape(shape_x: TensorLike, shape_y: TensorLike) -> Tensor:
    """Returns the shape to which two shapes, given as vectors, broadcast."""
    return raw.BroadcastArgs(shape_x, shape_y)


def broadcast_static_shape(shape_x: TensorShape, shape_y: TensorShape) -> TensorShape:
    """Returns the static shape to which two static shapes broadcast."""
    x, y = TensorShape(shape_x).as_dims(), TensorShape(shape_y).as_dims()
    try:
        return TensorShape(None if x is None or y is None else dims.broadcast(x, y))
    except InvalidArgumentError as error:
        raise ValueError(error.message) from None


def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    """Joins a list of tensors along an axis that they already have."""
    if not isinstance(values, (list, tuple)):
        values = [values]
    return raw.Identity(values[0], name=name) if len(values) == 1 else raw.ConcatV2(values, axis, name=name)


def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    """Joins a list of tensors of one shape along a new axis."""
    if axis == 0:
        packed = isinstance(values, (list, tuple)) and values and isinstance(values[0], Tensor)
        return raw.Pack(values, name=name) if packed else convert(values)
    items = raw.Pack.convert_args([values])[0]
    if items and items[0].ndim is not None:
        checked_axis(axis, items[0].ndim + 1)
    return raw.Pack(items, axis=axis, name=name)


def unstack(value: TensorLike, num: int | None = None, axis: int = 0, name: str | None = "unstack") -> list[Tensor]:
    """Returns the slices along `axis`. `num` gives their number where the static shape does not."""
    value = convert(value)
    if num is None:
        num = UNKNOWN if value.ndim is None else value.dims[checked_axis(axis, value.ndim)]
        if num is UNKNOWN:
            raise ValueError(f"Cannot infer `num` from the shape {value.shape}")
    return list(raw.Unpack(value, num=num, axis=axis, name=name))


def split(
    value: TensorLike, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str | None = "split"
) -> list[Tensor]:
    """Cuts `value` along `axis` into a number of equal pieces, or into given sizes, of which one may be -1."""
    if isinstance(num_or_size_splits, (int, Integral)):
        return list(raw.Split(axis, value, num_split=int(num_or_size_splits), name=name))
    lengths = convert(num_or_size_splits)
    if lengths.ndim == 0:
        raise ValueError("The number of pieces must be a Python int, not a tensor")
    if num is None and (lengths.ndim is None or (num := lengths.dims[0]) is UNKNOWN):
        raise ValueError(f"Cannot infer `num` from the shape {lengths.shape} of the sizes")
    return list(raw.SplitV(value, lengths, axis, num_split=num, name=name))


def tile(input: TensorLike, multiples: Any, name: str | None = None) -> Tensor:
    """Repeats the whole tensor `multiples[i]` times along each axis i."""
    return raw.Tile(input, multiples, name=name)


def repeat(input: TensorLike, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Repeats each slice along `axis` (of the flattened tensor, if None) a number of times, or each its own number."""
    x = convert(input)
    if axis is None or x.ndim == 0:
        x, axis = raw.Reshape(x, [-1]), 0
    axis, repeats = axis if x.ndim is None else checked_axis(axis, x.ndim), known(repeats)
    length = UNKNOWN if x.ndim is None else x.dims[axis]
    counts = convert(repeats, dtypes.int32)
    if counts.rank > 1:
        raise ValueError(f"repeats must be a scalar or a vector, but has the shape {counts.shape}")
    single = counts.spec.is_concrete and math.prod(counts.dims) == 1
    if single and x.ndim is not None:
        times, shape = known(raw.Reshape(counts, [])), sizes(x)
        copies = raw.BroadcastTo(raw.ExpandDims(x, axis + 1), [*shape[: axis + 1], times, *shape[axis + 1 :]])
        return raw.Reshape(copies, [*shape[:axis], shape[axis] * times, *shape[axis + 1 :]], name=name)
    if not single and dims.known(length, *counts.dims) and length != counts.dims[0]:
        raise ValueError(f"There are {counts.dims[0]} repeats for the {length} slices along axis {axis}")
    if isinstance(repeats, list) and dims.known(length):
        picks = np.repeat(np.arange(len(repeats), dtype=np.int32), repeats)
    else:
        counts = raw.BroadcastTo(counts, [size_of(x, axis)])
        picks = raw.UpperBound(raw.Cumsum(counts, 0)[None], raw.Range(0, raw.Sum(counts, 0), 1)[None])[0]
    return raw.GatherV2(x, picks, axis, name=name)


def pad(
    tensor: TensorLike, paddings: Any, mode: str = "CONSTANT", constant_values: TensorLike = 0, name: str | None = None
) -> Tensor:
    """Adds `paddings[i] = [before, after]` elements to each axis i: constant, or mirrored (REFLECT or SYMMETRIC)."""
    mode = mode.upper()
    if mode in ("REFLECT", "SYMMETRIC"):
        return raw.MirrorPad(tensor, paddings, mode=mode, name=name)
    if mode != "CONSTANT":
        raise ValueError(f"mode must be CONSTANT, REFLECT or SYMMETRIC, not {mode!r}")
    if isinstance(constant_values, (int, float)) and constant_values == 0:
        return raw.Pad(tensor, paddings, name=name)
    return raw.PadV2(convert(tensor), paddings, constant_values, name=name)


def reverse(tensor: TensorLike, axis: Any, name: str | None = None) -> Tensor:
    """Reverses the order along each of a list of axes."""
    return raw.ReverseV2(tensor, axis, name=name)


def reverse_sequence(
    input: TensorLike,
    seq_lengths: TensorLike,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Reverses the first `seq_lengths[i]` elements along `seq_axis`, for each i along `batch_axis` (0)."""
    if seq_axis is None:
        raise TypeError("reverse_sequence needs a seq_axis")
    return raw.ReverseSequence(input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis or 0, name=name)


def roll(input: TensorLike, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """Moves the elements `shift` places along `axis`; those that leave at one end enter at the other."""
    return raw.Roll(input, shift, axis, name=name)


def space_to_batch_nd(input: TensorLike, block_shape: Any, paddings: Any, name: str | None = None) -> Tensor:
    """Pads the axes after the first, and moves each position within a block of them to the batch axis."""
    return raw.SpaceToBatchND(input, block_shape, paddings, name=name)


space_to_batch = space_to_batch_nd


def batch_to_space(input: TensorLike, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    """Undoes `space_to_batch_nd`. An int for `block_shape` is a square block."""
    return raw.BatchToSpaceND(
        input, [block_shape] * 2 if isinstance(block_shape, int) else block_shape, crops, name=name
    )
