"""Gradients of elementwise arithmetic. For complex numbers each is `g` times the conjugate of the derivative."""

from __future__ import annotations

import math
from typing import NoReturn

from tinflow_gradients.calculus import conj, real_part
from tinflow_gradients.registry import NoGradientError, derivative, gradient, unchanged
from tinflow_gradients.shapes import cast, constant
from tinflow_runtime.core import Tensor, raw

derivative("Print", unchanged)
derivative("EnsureShape Identity Snapshot PlaceholderWithDefault ReadVariableOp", unchanged, sparse=True)


@gradient("PreventGradient", insistent=True)
def _prevented(_: Tensor, attrs: dict[str, str]) -> NoReturn:
    raise NoGradientError(f"The gradient is explicitly disabled by PreventGradient. {attrs.get('message', '')}".strip())


derivative(
    "CheckNumerics CheckNumericsV2", lambda g, op, message: op(g, message=f"The gradient is not finite at: {message}")
)


@gradient("AddN AccumulateNV2", sparse=True)
def _add_n(g: Tensor, wanted: list[bool]) -> list[Tensor]:
    return [g] * len(wanted)


derivative("AddV2 Add", unchanged, unchanged, broadcasts=True)
derivative("Sub", unchanged, lambda g: -g, broadcasts=True)
derivative("Mul", lambda g, y: g * conj(y), lambda g, x: g * conj(x), broadcasts=True)
derivative("RealDiv Div", lambda g, y: g / conj(y), lambda g, y, out: -g * conj(out / y), broadcasts=True)
derivative(
    "DivNoNan",
    lambda g, y: raw.DivNoNan(g, conj(y)),
    lambda g, y, out: raw.DivNoNan(-g * conj(out), conj(y)),
    broadcasts=True,
)
derivative("MulNoNan", lambda g, y: raw.MulNoNan(g, conj(y)), lambda g, x: raw.MulNoNan(conj(x), g), broadcasts=True)
derivative("FloorMod", unchanged, lambda g, x, y: -g * (x // y), broadcasts=True)
derivative("TruncateMod Mod", unchanged, lambda g, x, y: -g * raw.TruncateDiv(x, y), broadcasts=True)


derivative(
    "SquaredDifference",
    lambda g, x, y: real_part(g) * (2 * (x - y)),
    lambda g, x, y: real_part(g) * (2 * (y - x)),
    broadcasts=True,
)


def only(condition: Tensor, g: Tensor) -> Tensor:
    """`g` where the condition holds, and zero elsewhere."""
    return raw.SelectV2(condition, g, 0)


def unless(condition: Tensor, g: Tensor) -> Tensor:
    """Zero where the condition holds, and `g` elsewhere."""
    return raw.SelectV2(condition, 0, g)


derivative("Maximum", lambda g, x, y: only(x >= y, g), lambda g, x, y: unless(x >= y, g), broadcasts=True)
derivative("Minimum", lambda g, x, y: only(x <= y, g), lambda g, x, y: unless(x <= y, g), broadcasts=True)
derivative("SelectV2", None, lambda g, x: only(x, g), lambda g, x: unless(x, g), broadcasts=True)
derivative(
    "Select", None, lambda g, x: raw.Select(x, g, raw.ZerosLike(g)), lambda g, x: raw.Select(x, raw.ZerosLike(g), g)
)


def _pow_by_base(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    exponent = y - 1
    if y.ndim != 0 or not constant(y):
        # 0 ** 0 is flat, but 0 * 0 ** -1 is NaN.
        exponent = unless(raw.Equal(x, 0) & raw.Equal(y, 0), exponent)
    return g * conj(y * x**exponent)


def _pow_by_exponent(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    has_log = raw.NotEqual(x, 0) if x.dtype.is_complex else x > 0
    return g * conj(only(has_log, out) * raw.Log(raw.SelectV2(has_log, x, 1)))


derivative("Pow", _pow_by_base, _pow_by_exponent, broadcasts=True)

derivative("Neg", lambda g: -g)
derivative("Conj", lambda g: conj(g))
derivative("Cast", lambda g, x_dtype: cast(g, x_dtype))
derivative("Sign", lambda g: raw.ZerosLike(g))
derivative("Abs", lambda g, x: g * raw.Sign(x))
derivative("ComplexAbs", lambda g, x, out: cast(g, x.dtype) * raw.DivNoNan(x, cast(out, x.dtype)))
derivative("Square", lambda g, x: g * conj(x + x))
derivative("Reciprocal Inv", lambda g, out: -g * conj(raw.Square(out)))
# With these two ops a zero gradient stays zero where the slope is infinite.
derivative("Sqrt", lambda g, out: raw.SqrtGrad(out, g))
derivative("Rsqrt", lambda g, out: raw.RsqrtGrad(out, g))
derivative("Exp", lambda g, out: g * conj(out))
derivative("Expm1", lambda g, x: g * conj(raw.Exp(x)))
derivative("Log", lambda g, x: g / conj(x))
derivative("Log1p", lambda g, x: g / conj(1 + x))
derivative("Sin", lambda g, x: g * conj(raw.Cos(x)))
derivative("Cos", lambda g, x: -g * conj(raw.Sin(x)))
derivative("Tanh", lambda g, out: g * conj(1 - raw.Square(out)))
derivative("Sigmoid", lambda g, out: g * conj(out * (1 - out)))
derivative("Erf", lambda g, x: g * (2 / math.sqrt(math.pi) * raw.Exp(-raw.Square(x))))
derivative("Erfc", lambda g, x: g * (-2 / math.sqrt(math.pi) * raw.Exp(-raw.Square(x))))
