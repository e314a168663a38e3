"""Padding by reflection, rolling, and moving blocks between space and batch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Array, Dims, Tensor, composite, dims, dtypes, host, raw
from tinflow_runtime.ops.elementwise import first_rank, first_shape
from tinflow_runtime.ops.indexing import check_indices, pad_or_crop
from tinflow_runtime.ops.layout import padded_shape

Pairs = list[list[int]]


def _span(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return x[(slice(None),) * axis + (slice(start, stop),)]


def _mirror_offset(shape: Dims, paddings: Pairs, mode: str) -> int:
    """Checks a mirroring, and returns how many elements at the edge it leaves out."""
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise InvalidArgumentError(f"mode must be REFLECT or SYMMETRIC, not {mode!r}")
    offset = int(mode == "REFLECT")
    for size, pair in zip(shape, paddings, strict=True):
        if any(pair) and max(pair) > size - offset:
            raise InvalidArgumentError(f"in {mode} mode an axis of size {size} cannot be padded by {pair}")
    return offset


@composite(
    "MirrorPad(input: T, paddings: Tpaddings) -> output: T",
    rule=padded_shape,
    fallback=first_rank,
    by_value=["paddings"],
)
def _mirror_pad(x: Tensor, paddings: Pairs, *, mode: str) -> Tensor:
    offset = _mirror_offset(x.dims, paddings, mode)
    x = raw.Identity(x)
    for axis, (before, after) in enumerate(paddings):
        if before or after:
            end = x.dims[axis] - offset
            head, tail = _span(x, axis, offset, offset + before), _span(x, axis, end - after, end)
            x = raw.ConcatV2([raw.ReverseV2(head, [axis]), x, raw.ReverseV2(tail, [axis])], axis)
    return x


def _unpadded_shape(g: Tensor, paddings: Pairs) -> Dims:
    shape = g.dims_of_rank(len(paddings), f"a tensor padded by {paddings}")
    return dims.sizes([size - sum(dims.sizes(pair)) for size, pair in zip(shape, paddings, strict=True)])


@composite("MirrorPadGrad(input: T, paddings: Tpaddings) -> output: T", rule=_unpadded_shape, by_value=["paddings"])
def _mirror_pad_grad(g: Tensor, paddings: Pairs, *, mode: str) -> Tensor:
    shape = _unpadded_shape(g, paddings)
    offset = _mirror_offset(shape, paddings, mode)
    g = raw.Identity(g)
    for axis, (size, (before, after)) in enumerate(zip(shape, paddings, strict=True)):
        total = _span(g, axis, before, before + size)
        for start, length, place in ((0, before, offset), (before + size, after, size - offset - after)):
            if length:
                amounts = [(place, size - place - length) if other == axis else (0, 0) for other in range(g.rank)]
                total += pad_or_crop(raw.ReverseV2(_span(g, axis, start, start + length), [axis]), amounts)
        g = total
    return g


@composite(
    "Roll(input: T, shift: Tshift, axis: Taxis) -> output: T",
    rule=first_shape,
    fallback=first_shape,
    by_value=["shift", "axis"],
    Tshift=dtypes.INDICES,
)
def _roll(x: Tensor, shifts: Any, axes: Any) -> Tensor:
    if np.shape(shifts) != np.shape(axes) or np.ndim(axes) > 1:
        raise InvalidArgumentError("shift and axis must be scalars, or vectors of one length")
    x = raw.Identity(x)
    for shift, axis in zip(np.ravel(shifts).tolist(), np.ravel(axes).tolist(), strict=True):
        axis = dims.axis_index(axis, x.rank)
        size = x.dims[axis]
        if cut := size and -shift % size:
            x = raw.ConcatV2([_span(x, axis, cut, size), _span(x, axis, 0, cut)], axis)
    return x


@composite("Reverse(tensor: T, dims: bool) -> output: T", rule=first_shape, by_value=["dims"])
def _reverse(x: Tensor, flags: list[bool]) -> Tensor:
    x.dims_of_rank(len(flags), f"a tensor reversed by {flags}")
    return raw.ReverseV2(x, [axis for axis, flag in enumerate(flags) if flag])


def _reversed_sequences_shape(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Dims:
    if min(seq_dim, batch_dim) < 0:
        raise InvalidArgumentError("seq_dim and batch_dim must not be negative")
    dims.axis_indices([seq_dim, batch_dim], x.rank)
    (count,) = dims.merge((x.dims[batch_dim],), lengths.known_dims)
    return dims.replace(x.dims, batch_dim, count)


@host("ReverseSequence(input: T, seq_lengths: Tlen) -> output: T", rule=_reversed_sequences_shape)
def _reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int = 0) -> Array:
    check_indices(lengths, x.shape[seq_dim] + 1)
    steps, ends = np.arange(x.shape[seq_dim]), lengths[:, None]
    sequences = np.moveaxis(x, (batch_dim, seq_dim), (0, 1))
    result = sequences[np.arange(len(lengths))[:, None], np.where(steps < ends, ends - 1 - steps, steps)]
    return np.moveaxis(result, (0, 1), (batch_dim, seq_dim))


@composite("ConjugateTranspose(x: T, perm: Tperm) -> y: T")
def _conjugate_transpose(x: Tensor, perm: Tensor) -> Tensor:
    return raw.Transpose(raw.Conj(x) if x.dtype.is_complex else x, perm)


def _spatial(x: Tensor, block: list[int], amounts: Pairs) -> tuple[Dims, Dims]:
    """Checks a block shape. Returns the sizes that it applies to, and those after them."""
    if x.rank <= len(block) or len(amounts) != len(block):
        raise InvalidArgumentError(f"the block shape {block} does not fit the input and {amounts}")
    if any(dims.known(size) and size < 1 for size in block):
        raise InvalidArgumentError(f"the block shape {block} must be positive")
    return x.dims[1 : 1 + len(block)], x.dims[1 + len(block) :]


def _exactly(size: int, divisor: int) -> int:
    if dims.known(size, divisor) and size % divisor:
        raise InvalidArgumentError(f"the size {size} is not a multiple of the block's {divisor}")
    return size // divisor


def _batched_shape(x: Tensor, block: list[int], paddings: Pairs) -> Dims:
    space, rest = _spatial(x, block, paddings)
    grid = [_exactly(size + sum(dims.sizes(pair)), n) for size, pair, n in zip(space, paddings, block, strict=True)]
    return (x.dims[0] * math.prod(block), *grid, *rest)


@composite(
    "SpaceToBatchND(input: T, block_shape: Tblock_shape, paddings: Tpaddings) -> output: T",
    rule=_batched_shape,
    fallback=first_rank,
    by_value=["block_shape", "paddings"],
)
def _space_to_batch(x: Tensor, block: list[int], paddings: Pairs) -> Tensor:
    shape, count = _batched_shape(x, block, paddings), len(block)
    rest = shape[1 + count :]
    x = pad_or_crop(x, [(0, 0), *((before, after) for before, after in paddings), *[(0, 0)] * len(rest)], x.dtype.zero)
    x = raw.Reshape(x, [x.dims[0], *(n for pair in zip(shape[1:], block, strict=False) for n in pair), math.prod(rest)])
    return raw.Reshape(raw.Transpose(x, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]), shape)


def _spaced_shape(x: Tensor, block: list[int], crops: Pairs) -> Dims:
    grid, rest = _spatial(x, block, crops)
    space = dims.sizes([size * n - sum(dims.sizes(pair)) for size, pair, n in zip(grid, crops, block, strict=True)])
    return (_exactly(x.dims[0], math.prod(block)), *space, *rest)


@composite(
    "BatchToSpaceND(input: T, block_shape: Tblock_shape, crops: Tcrops) -> output: T",
    rule=_spaced_shape,
    fallback=first_rank,
    by_value=["block_shape", "crops"],
)
def _batch_to_space(x: Tensor, block: list[int], crops: Pairs) -> Tensor:
    (grid, rest), count = _spatial(x, block, crops), len(block)
    batch = x.dims[0] // math.prod(block)
    x = raw.Reshape(x, [*block, batch, *grid, math.prod(rest)])
    x = raw.Transpose(x, [count, *(axis for i in range(count) for axis in (count + 1 + i, i)), 2 * count + 1])
    x = raw.Reshape(x, [batch, *(size * n for size, n in zip(grid, block, strict=True)), *rest])
    return pad_or_crop(x, [(0, 0), *((-before, -after) for before, after in crops)])


@composite("SpaceToBatch(input: T, paddings: Tpaddings) -> output: T")
def _space_to_batch_2d(x: Tensor, paddings: Tensor, *, block_size: int) -> Tensor:
    return raw.SpaceToBatchND(x, [block_size] * 2, paddings)


@composite("BatchToSpace(input: T, crops: Tidx) -> output: T")
def _batch_to_space_2d(x: Tensor, crops: Tensor, *, block_size: int) -> Tensor:
    return raw.BatchToSpaceND(x, [block_size] * 2, crops)


def _one_hot_shape(indices: Tensor, depth: int, on: Tensor, off: Tensor, *, axis: int) -> Dims:
    on.dims_of_rank(0, "on_value")
    off.dims_of_rank(0, "off_value")
    if not -1 <= axis <= indices.rank:
        raise InvalidArgumentError(f"axis must be -1 or in [0, {indices.rank}], not {axis}")
    axis %= indices.rank + 1
    return (*indices.dims[:axis], *dims.sizes([depth]), *indices.dims[axis:])


@composite(
    "OneHot(indices: TI, depth: int32, on_value: T, off_value: T) -> output: T",
    rule=_one_hot_shape,
    by_value=["depth"],
    TI=dtypes.INDICES | {dtypes.uint8, dtypes.int8},
)
def _one_hot(indices: Tensor, depth: int, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    classes = raw.Reshape(raw.Range(0, depth, 1), [depth] + [1] * (0 if axis == -1 else indices.rank - axis))
    wide = dtypes.int64 if indices.dtype is dtypes.int64 else dtypes.int32
    return raw.SelectV2(
        raw.Equal(raw.Cast(raw.ExpandDims(indices, axis), DstT=wide), raw.Cast(classes, DstT=wide)), on, off
    )
