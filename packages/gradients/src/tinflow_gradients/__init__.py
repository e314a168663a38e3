"""Automatic differentiation and optimizers for tinflow."""

import tinflow_runtime.startup  # noqa: F401 (it checks the CPU, and so must come before NumPy)

# isort: split
from tinflow_gradients.checker import compute_gradient, numerical_gradient
from tinflow_gradients.custom import custom_gradient, grad_pass_through, stop_gradient
from tinflow_gradients.forward import ForwardAccumulator
from tinflow_gradients.graphs import gradients
from tinflow_gradients.numerics import disable_check_numerics, enable_check_numerics
from tinflow_gradients.recompute import recompute_grad
from tinflow_gradients.registry import (
    ForwardOp,
    NoGradientError,
    RegisterGradient,
    Registry,
    default_registry,
    no_gradient,
)
from tinflow_gradients.sources import UnconnectedGradients
from tinflow_gradients.tape import GradientTape

__all__ = [
    "ForwardAccumulator", "ForwardOp", "GradientTape", "NoGradientError", "RegisterGradient", "Registry",
    "UnconnectedGradients", "compute_gradient", "custom_gradient", "default_registry", "disable_check_numerics",
    "enable_check_numerics", "grad_pass_through", "gradients", "no_gradient", "numerical_gradient", "recompute_grad",
    "stop_gradient",
]  # fmt: skip
