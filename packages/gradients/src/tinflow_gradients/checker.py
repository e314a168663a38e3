"""Checking gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinflow_gradients.tape import GradientTape
from tinflow_runtime.core import Array, Tensor, convert
from tinflow_runtime.functions import function


def compute_gradient(
    f: Callable[..., Any], x: Sequence[Any], delta: float | None = None
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """Returns the Jacobians of `f` by each of its arguments `x`: first by backpropagation, then by central differences.

    Each has the shape `(output size, input size)`, in which a complex number counts as two reals.
    """
    if not isinstance(x, list | tuple):
        raise ValueError(f"x must be a list or a tuple of the arguments of f, but is {type(x).__name__}")
    inputs = [convert(value) for value in x]
    for tensor in inputs:
        if tensor.dtype.kind not in "fc":
            raise TypeError(f"Every argument must be floating-point or complex, but one is {tensor.dtype.name}")
    step = 1 / 1024 if delta is None else delta
    theoretical = tuple(_backpropagated(f, inputs, index) for index in range(len(inputs)))
    return theoretical, tuple(_differences(f, inputs, index, lambda _: step) for index in range(len(inputs)))


def numerical_gradient(model: Callable[..., Any], inputs: Sequence[Any], index: int, traced: bool = False) -> Tensor:
    """The gradient of the sum of the model's output by one input, from central differences.

    The step is `1e-4 * abs(x)` for each element, or 1e-4 at zero, which needs float64. With `traced`, the model runs
    as a `tf.function`.
    """
    tensors = [convert(value) for value in inputs]
    if not 0 <= index < len(tensors) or not tensors[index].dtype.is_floating:
        raise ValueError(f"index must pick a floating-point one of the {len(tensors)} inputs, but is {index}")
    jacobian = _differences(function(model) if traced else model, tensors, index, lambda x: 1e-4 * (abs(x) or 1))
    return convert(jacobian.sum(0).reshape(tensors[index].dims), tensors[index].dtype)


def _reals(value: Any) -> Array:
    """A copy of the value as a flat vector of real numbers."""
    tensor = convert(value)
    return np.array(tensor).reshape(-1).view(tensor.dtype.real_dtype.numpy)


def _from_reals(reals: Array, like: Tensor) -> Tensor:
    return convert(reals.view(like.dtype.numpy).reshape(like.dims))


def _backpropagated(f: Callable[..., Any], inputs: list[Tensor], index: int) -> Array:
    x = _from_reals(_reals(inputs[index]), inputs[index])
    with GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = convert(f(*inputs[:index], x, *inputs[index + 1 :]))
    seed = np.zeros_like(_reals(y))
    jacobian = np.zeros((seed.size, _reals(x).size), x.dtype.real_dtype.numpy)
    for row in range(seed.size):
        seed[row] = 1
        jacobian[row] = _reals(tape.gradient(y, x, _from_reals(seed, y), "zero"))
        seed[row] = 0
    return jacobian


def _differences(f: Callable[..., Any], inputs: list[Tensor], index: int, step: Callable[[Any], Any]) -> Array:
    reals = _reals(inputs[index])

    def at(column: int, value: Any) -> Array:
        moved = reals.copy()
        moved[column] = value
        return _reals(f(*inputs[:index], _from_reals(moved, inputs[index]), *inputs[index + 1 :]))

    jacobian = np.zeros((_reals(f(*inputs)).size, reals.size), reals.dtype)
    for column, value in enumerate(reals):
        jacobian[:, column] = (at(column, value + step(value)) - at(column, value - step(value))) / (2 * step(value))
    return jacobian
