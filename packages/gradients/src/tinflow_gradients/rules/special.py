"""Gradients of the rarer elementwise functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from tinflow_gradients.calculus import conj
from tinflow_gradients.registry import derivative, unchanged
from tinflow_gradients.shapes import cast
from tinflow_runtime.core import Tensor, dtypes, raw

derivative("Tan", lambda g, out: g * conj(1 + raw.Square(out)))
derivative("Asin", lambda g, x: g / conj(raw.Sqrt((1 - x) * (1 + x))))
derivative("Acos", lambda g, x: -g / conj(raw.Sqrt((1 - x) * (1 + x))))
derivative("Atan", lambda g, x: g / conj(1 + raw.Square(x)))
derivative("Sinh", lambda g, x: g * conj(raw.Cosh(x)))
derivative("Cosh", lambda g, x: g * conj(raw.Sinh(x)))
derivative("Asinh", lambda g, out: g / conj(raw.Cosh(out)))
derivative("Acosh", lambda g, out: g / conj(raw.Sinh(out)))
derivative("Atanh", lambda g, x: g / conj((1 - x) * (1 + x)))
derivative(
    "Atan2",
    lambda g, y, x: g * x / (raw.Square(x) + raw.Square(y)),
    lambda g, y, x: -g * y / (raw.Square(x) + raw.Square(y)),
    broadcasts=True,
)
derivative("NextAfter", unchanged, lambda g: raw.ZerosLike(g), broadcasts=True)

derivative("Lgamma", lambda g, x: g * raw.Digamma(x))
derivative(
    "Digamma", lambda g, x: g * cast(raw.Polygamma(1, x if x.dtype.size > 2 else cast(x, dtypes.float32)), g.dtype)
)
derivative("Polygamma", None, lambda g, a, x: g * raw.Polygamma(a + 1, x), broadcasts=True)
derivative("Zeta", None, lambda g, x, q: -g * x * raw.Zeta(x + 1, q), broadcasts=True)
derivative("Ndtri", lambda g, out: g * (math.sqrt(2 * math.pi) * raw.Exp(raw.Square(out) / 2)))
derivative("Erfinv", lambda g, out: g * (math.sqrt(math.pi) / 2 * raw.Exp(raw.Square(out))))


def _over(y: Tensor, x: Tensor) -> Tensor:
    """A Bessel function of order 1 divided by its argument, which tends to a half at 0."""
    return raw.SelectV2(raw.Equal(x, 0), 0.5, raw.DivNoNan(y, x))


derivative("BesselI0", lambda g, x: g * raw.BesselI1(x))
derivative("BesselI1", lambda g, x, out: g * (raw.BesselI0(x) - _over(out, x)))
derivative("BesselI0e", lambda g, x, out: g * (raw.BesselI1e(x) - raw.Sign(x) * out))
derivative("BesselI1e", lambda g, x, out: g * (raw.BesselI0e(x) - raw.Sign(x) * out - _over(out, x)))

derivative(
    "Complex",
    lambda g: raw.Real(g, Tout=g.dtype.real_dtype),
    lambda g: raw.Imag(g, Tout=g.dtype.real_dtype),
    broadcasts=True,
)
derivative("Real", lambda g, x_dtype: cast(g, x_dtype))
derivative("Imag", lambda g, x_dtype: raw.Complex(0, g, Tout=x_dtype))
derivative("Angle", lambda g, x: raw.DivNoNan(raw.Complex(0, g, Tout=x.dtype), conj(x)))


def _by_factor(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """The gradient by x of `x * function(y)`, which is defined as 0 at x = 0 even where the function is not finite."""

    def formula(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
        undefined = raw.Equal(x, 0) & ~raw.IsFinite(abs(function(y)))
        return g * conj(raw.SelectV2(undefined, 0, function(raw.SelectV2(undefined, 1, y))))

    return formula


derivative("Xlogy", _by_factor(raw.Log), lambda g, x, y: g * conj(raw.Xdivy(x, y)), broadcasts=True)
derivative("Xlog1py", _by_factor(raw.Log1p), lambda g, x, y: g * conj(raw.Xdivy(x, 1 + y)), broadcasts=True)
derivative("Xdivy", _by_factor(raw.Reciprocal), lambda g, y, out: -g * conj(raw.Xdivy(out, y)), broadcasts=True)
