"""Arithmetic on shapes that are given as tensors, as the gradients in TensorFlow's graphs do it."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import (
    UNKNOWN,
    Array,
    Dims,
    DType,
    Tensor,
    TensorShape,
    composite,
    convert,
    dims,
    dtypes,
    host,
    raw,
)
from tinflow_runtime.core.dtypes import FLOATS, INDICES


def _broadcast_rank(x: Tensor, y: Tensor) -> Dims:
    ranks = (*x.dims_of_rank(1, "a shape"), *y.dims_of_rank(1, "a shape"))
    return (max(ranks) if dims.known(*ranks) else UNKNOWN,)


@host("BroadcastArgs(s0: T, s1: T) -> r0: T", rule=_broadcast_rank, T=INDICES)
def _broadcast_args(x: Array, y: Array) -> Array:
    return np.array(dims.broadcast(x.tolist(), y.tolist()), x.dtype)


def _stretched_axes(x: list[int], y: list[int]) -> list[list[int]]:
    """The axes over which the gradient of each operand is summed."""
    rank = len(dims.broadcast(dims.sizes(x), dims.sizes(y)))
    padded = [[1] * (rank - len(shape)) + shape for shape in (x, y)]
    return [[axis for axis, size in enumerate(shape) if size == 1 and x != y] for shape in padded]


def _stretched_counts(x: list[int], y: list[int]) -> list[Dims]:
    return [(len(axes),) for axes in _stretched_axes(x, y)] if dims.known(*x, *y) else [(UNKNOWN,)] * 2


host("BroadcastGradientArgs(s0: T, s1: T) -> r0: T, r1: T", rule=_stretched_counts, by_value=["s0", "s1"], T=INDICES)(
    _stretched_axes
)


@host(
    "ConcatOffset(concat_dim: int32, shape: N*shape_type) -> offset: N*shape_type",
    rule=lambda _, shapes: [shape.dims_of_rank(1, "a shape") for shape in shapes],
    by_value=["concat_dim"],
)
def _concat_offset(axis: int, shapes: list[Array]) -> list[Array]:
    on_axis = np.arange(len(shapes[0])) == dims.axis_index(axis, len(shapes[0]))
    return [np.where(on_axis, start, 0) for start in accumulate([shape[axis] for shape in shapes[:-1]], initial=0)]


@host(
    "UnravelIndex(indices: Tidx, dims: Tidx) -> output: Tidx",
    rule=lambda indices, shape: (*shape.dims_of_rank(1, "dims"), *indices.dims),
)
def _unravel_index(indices: Array, shape: Array) -> Any:
    return np.unravel_index(indices, shape.tolist())


@composite(
    "EnsureShape(input: T) -> output: T",
    rule=lambda x, *, shape: dims.merge(x.known_dims, shape.as_dims()),
    checked=["input"],
)
def _ensure_shape(x: Tensor, *, shape: TensorShape) -> Tensor:
    dims.merge(x.known_dims, shape.as_dims())
    return raw.Identity(x)


@composite("Empty(shape: int32) -> output: dtype")
def _empty(shape: Tensor, *, dtype: DType, init: bool = False) -> Tensor:
    return raw.Fill(shape, convert(dtype.zero, dtype))


@composite(
    "LinSpace(start: T, stop: T, num: Tidx) -> output: T",
    rule=lambda start, stop, count: dims.sizes([count]),
    by_value=["num"],
    T=FLOATS,
)
def _lin_space(start: Tensor, stop: Tensor, count: int) -> Tensor:
    if count < 1:
        raise InvalidArgumentError(f"num must be positive, not {count}")
    steps, positions = max(count - 1, 1), raw.Range(0, count, 1)
    inner = start + (stop - start) / steps * raw.Cast(positions, DstT=start.dtype)
    return raw.SelectV2(raw.Equal(positions, steps), stop, inner)


@composite("AccumulateNV2(inputs: N*T) -> sum: T", T=dtypes.NUMBERS)
def _accumulate_n(inputs: tuple[Tensor, ...], *, shape: TensorShape) -> Tensor:
    return raw.EnsureShape(raw.AddN(inputs), shape=shape)


def _alias_of_identity(x: Tensor) -> Tensor:
    return raw.Identity(x)


composite("DeepCopy(x: T) -> y: T")(_alias_of_identity)
for _name in ("GuaranteeConst", "DebugGradientIdentity"):
    composite(f"{_name}(input: T) -> output: T")(_alias_of_identity)
