"""Ops that make tensors from nothing or from shapes, and those that pass tensors on unchanged."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import (
    UNKNOWN,
    Array,
    Dims,
    DType,
    Op,
    Spec,
    Tensor,
    TensorShape,
    composite,
    convert,
    dims,
    dtypes,
    primitive,
    raw,
)
from tinflow_runtime.core.function import CustomGradient
from tinflow_runtime.ops.elementwise import first_shape

#: The names of the ops that return their input. They differ in how they are differentiated.
PASS_THROUGH = frozenset(
    {"Identity", "StopGradient", "PreventGradient", "Snapshot", "PlaceholderWithDefault", "IdentityN"}
)

_ANY_SHAPE = TensorShape(None)


@primitive("Const() -> output: dtype", kernel=lambda *, value: value)
def _const(*, value: Array, dtype: DType) -> Spec:
    return Spec(dtype, value.shape, value=value)


def _unfed(*, dtype: DType, shape: TensorShape) -> None:
    raise InvalidArgumentError(f"You must feed a value for this placeholder, of dtype {dtype.name} and shape {shape}")


@primitive("Placeholder() -> output: dtype", kernel=_unfed)
def _placeholder(*, dtype: DType, shape: TensorShape = _ANY_SHAPE) -> Dims | None:
    return shape.as_dims()


# Its default is not its value, since it may be fed.
@primitive("PlaceholderWithDefault(input: dtype) -> output: dtype", kernel=lambda x: x, value=lambda x: None)
def _placeholder_with_default(x: Tensor, *, shape: TensorShape) -> Dims | None:
    return shape.as_dims()


for _name in ("Identity", "StopGradient", "PreventGradient", "Snapshot"):
    Op(f"{_name}(input: T) -> output: T", None, kernel=lambda x: x, rule=lambda x: x.spec.without_value())


# `gradient` is not an attr in TensorFlow, whose files name the function in `_gradient_op_type`.
@primitive("IdentityN(input: *T) -> output: *T", kernel=lambda xs: xs)
def _identity_n(xs: tuple[Tensor, ...], *, gradient: CustomGradient | None = None) -> list[Spec]:
    return [x.spec.without_value() for x in xs]


Op("NoOp()", None, kernel=lambda: None)


@composite(
    "Shape(input: T) -> output: out_type",
    rule=lambda x: (UNKNOWN if x.ndim is None else x.ndim,),
    value=lambda x: np.array(x.dims, object),
    out_type=dtypes.INDICES,
)
def _shape(x: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    if out_type is dtypes.int32 and max(x.dims, default=0) >= 1 << 31:
        raise InvalidArgumentError("a size does not fit in int32; pass out_type=tf.int64")
    return convert(x.dims, out_type)


@composite("ShapeN(input: N*T) -> output: N*out_type")
def _shape_n(inputs: tuple[Tensor, ...], *, out_type: DType = dtypes.int32) -> list[Tensor]:
    return [raw.Shape(x, out_type=out_type) for x in inputs]


@composite(
    "Size(input: T) -> output: out_type", rule=lambda x: (), value=lambda x: math.prod(x.dims), out_type=dtypes.INDICES
)
def _size(x: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    if out_type is dtypes.int32 and math.prod(x.dims) >= 1 << 31:
        raise InvalidArgumentError("the size does not fit in int32; pass out_type=tf.int64")
    return convert(math.prod(x.dims), out_type)


@composite("Rank(input: T) -> output: int32", rule=lambda x: (), value=lambda x: x.rank)
def _rank(x: Tensor) -> Tensor:
    return convert(x.rank)


def _fill_shape(shape: Any, value: Tensor) -> Dims:
    value.dims_of_rank(0, "the value")
    return dims.sizes([shape] if isinstance(shape, int) else shape)


@composite("Fill(dims: index_type, value: T) -> output: T", rule=_fill_shape, by_value=["dims"])
def _fill(shape: Any, value: Tensor) -> Tensor:
    return raw.BroadcastTo(value, _fill_shape(shape, value))


@composite("ZerosLike(x: T) -> y: T", rule=lambda x: x.spec.without_value())
def _zeros_like(x: Tensor) -> Tensor:
    if x.dtype is dtypes.variant:
        return raw._ZerosLikeList(x)
    return raw.BroadcastTo(convert(b"" if x.dtype is dtypes.string else np.zeros((), x.dtype.numpy)), x.dims)


@composite("OnesLike(x: T) -> y: T", rule=first_shape, T=dtypes.NUMBERS | dtypes.BOOL)
def _ones_like(x: Tensor) -> Tensor:
    return raw.BroadcastTo(convert(np.ones((), x.dtype.numpy)), x.dims)


def _range_shape(start: Any, limit: Any, delta: Any) -> Dims:
    if any(isinstance(bound, list) for bound in (start, limit, delta)):
        raise InvalidArgumentError("start, limit and delta must be scalars")
    if not dims.known(start, limit, delta):
        return (UNKNOWN,)
    if delta == 0 or (limit < start if delta > 0 else limit > start):
        raise InvalidArgumentError(f"steps of {delta} do not lead from {start} to {limit}")
    if isinstance(delta, int):
        return (-((start - limit) // delta),)
    with np.errstate(all="ignore"):
        return (math.ceil((limit - start) / delta),)


def _range(start: Any, limit: Any, delta: Any) -> Array:
    positions = np.arange(*_range_shape(start, limit, delta))
    return start + (positions if isinstance(delta, int) else positions.astype(delta.dtype)) * delta


class _Range(Op):
    """Floating bounds keep their dtype, because the number of elements depends on how that rounds."""

    def operands(self, args: tuple[Any, ...], partly_known: bool = False) -> list[Any]:
        scalar = args[0].dtype.numpy.type
        return [scalar(x) if isinstance(x, float) else x for x in super().operands(args, partly_known)]


_Range(
    "Range(start: Tidx, limit: Tidx, delta: Tidx) -> output: Tidx",
    None,
    kernel=_range,
    rule=_range_shape,
    by_value=["start", "limit", "delta"],
    Tidx=dtypes.REALS,
)
