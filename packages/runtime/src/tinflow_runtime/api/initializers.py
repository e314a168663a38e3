"""Objects that make a variable's first value when called with a shape: `tf.Variable(initializer([3, 4]))`."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.api import random
from tinflow_runtime.api.conversion import DTypeLike, TensorLike, constant
from tinflow_runtime.api.creation import ones, zeros
from tinflow_runtime.core import Tensor, dtypes

__all__ = [
    "constant_initializer", "ones_initializer", "random_normal_initializer", "random_uniform_initializer",
    "zeros_initializer",
]  # fmt: skip


class zeros_initializer:
    """Makes zeros."""

    def __call__(self, shape: Any, dtype: DTypeLike = dtypes.float32) -> Tensor:
        return zeros(shape, dtype)


class ones_initializer:
    """Makes ones."""

    def __call__(self, shape: Any, dtype: DTypeLike = dtypes.float32) -> Tensor:
        return ones(shape, dtype)


class constant_initializer:
    """Repeats a scalar, or reshapes an array."""

    def __init__(self, value: TensorLike = 0) -> None:
        self.value = value

    def __call__(self, shape: Any, dtype: DTypeLike = None) -> Tensor:
        return constant(self.value, dtype, shape)


class random_normal_initializer:
    """Draws from a normal distribution."""

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def __call__(self, shape: Any, dtype: DTypeLike = dtypes.float32) -> Tensor:
        if self.seed:
            return random.stateless_normal(shape, [self.seed, 0], self.mean, self.stddev, dtype)
        return random.normal(shape, self.mean, self.stddev, dtype)


class random_uniform_initializer:
    """Draws uniformly from `minval` up to `maxval`."""

    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None) -> None:
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def __call__(self, shape: Any, dtype: DTypeLike = dtypes.float32) -> Tensor:
        if self.seed:
            return random.stateless_uniform(shape, [self.seed, 0], self.minval, self.maxval, dtype)
        return random.uniform(shape, self.minval, self.maxval, dtype)
