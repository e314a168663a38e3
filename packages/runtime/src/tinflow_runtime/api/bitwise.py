"""`tf.bitwise`: operations on the bits of integers."""

from __future__ import annotations

from tinflow_runtime.api.conversion import TensorLike
from tinflow_runtime.core import Tensor, raw

__all__ = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]


def bitwise_and(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x & y`."""
    return raw.BitwiseAnd(x, y, name=name)


def bitwise_or(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x | y`."""
    return raw.BitwiseOr(x, y, name=name)


def bitwise_xor(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x ^ y`."""
    return raw.BitwiseXor(x, y, name=name)


def left_shift(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x << y`, with `y` clamped to the width of the dtype."""
    return raw.LeftShift(x, y, name=name)


def right_shift(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x >> y`, with `y` clamped to the width of the dtype. Signed integers keep their sign."""
    return raw.RightShift(x, y, name=name)


def invert(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `~x`."""
    return raw.Invert(x, name=name)
