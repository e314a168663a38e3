"""The functions of `tf.math` that compute each element on its own. Their inputs broadcast, and share one dtype."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from tinflow_runtime.api.conversion import TensorLike
from tinflow_runtime.core import IndexedSlices, Tensor, convert, raw
from tinflow_runtime.core._tensors import true_divide

__all__ = [
    "abs", "acos", "acosh", "add", "add_n", "angle", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "conj", "cos",
    "cosh", "digamma", "divide", "divide_no_nan", "equal", "erf", "erfc", "erfinv", "exp", "expm1", "floor", "floordiv",
    "floormod", "greater", "greater_equal", "imag", "is_finite", "is_inf", "is_nan", "lbeta", "less", "less_equal",
    "lgamma", "log", "log1p", "log_sigmoid", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum",
    "minimum", "mod", "multiply", "multiply_no_nan", "ndtri", "negative", "nextafter", "not_equal", "polygamma",
    "polyval", "pow", "real", "realdiv", "reciprocal", "reciprocal_no_nan", "rint", "round", "rsqrt", "scalar_mul",
    "sigmoid", "sign", "sin", "sinh", "softplus", "sqrt", "square", "squared_difference", "subtract", "tan", "tanh",
    "truediv", "truncatediv", "truncatemod", "xdivy", "xlog1py", "xlogy", "zeta",
]  # fmt: skip


def add(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x + y`, which joins strings."""
    return raw.AddV2(x, y, name=name)


def subtract(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x - y`."""
    return raw.Sub(x, y, name=name)


def multiply(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x * y`."""
    return raw.Mul(x, y, name=name)


def multiply_no_nan(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x * y`, or 0 where `y` is 0, even if `x` is infinite or NaN."""
    return raw.MulNoNan(x, y, name=name)


def divide_no_nan(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x / y`, or 0 where `y` is 0."""
    return raw.DivNoNan(x, y, name=name)


def realdiv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x / y` for floats and complex numbers."""
    return raw.RealDiv(x, y, name=name)


def floordiv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x // y`, rounded toward minus infinity."""
    return raw.FloorDiv(x, y, name=name)


def floormod(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x % y`, which has the sign of `y`."""
    return raw.FloorMod(x, y, name=name)


def truncatediv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x / y`, rounded toward zero."""
    return raw.TruncateDiv(x, y, name=name)


def truncatemod(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns the remainder of `truncatediv`, which has the sign of `x`."""
    return raw.TruncateMod(x, y, name=name)


def pow(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x ** y`."""
    return raw.Pow(x, y, name=name)


def squared_difference(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns the squared magnitude of `x - y`."""
    return raw.SquaredDifference(x, y, name=name)


def maximum(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns the larger of `x` and `y`, or NaN if either is."""
    return raw.Maximum(x, y, name=name)


def minimum(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns the smaller of `x` and `y`, or NaN if either is."""
    return raw.Minimum(x, y, name=name)


def xlogy(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x * log(y)`, or 0 where `x` is 0."""
    return raw.Xlogy(x, y, name=name)


def xlog1py(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x * log1p(y)`, or 0 where `x` is 0."""
    return raw.Xlog1py(x, y, name=name)


def xdivy(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x / y`, or 0 where `x` is 0."""
    return raw.Xdivy(x, y, name=name)


def equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x == y`."""
    return raw.Equal(x, y, name=name)


def not_equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x != y`."""
    return raw.NotEqual(x, y, name=name)


def less(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x < y`."""
    return raw.Less(x, y, name=name)


def less_equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x <= y`."""
    return raw.LessEqual(x, y, name=name)


def greater(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x > y`."""
    return raw.Greater(x, y, name=name)


def greater_equal(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x >= y`."""
    return raw.GreaterEqual(x, y, name=name)


def logical_and(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x & y` for booleans."""
    return raw.LogicalAnd(x, y, name=name)


def logical_or(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x | y` for booleans."""
    return raw.LogicalOr(x, y, name=name)


def atan2(y: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the angle of the point `(x, y)`, in [-pi, pi]."""
    return raw.Atan2(y, x, name=name)


def nextafter(x1: TensorLike, x2: TensorLike, name: str | None = None) -> Tensor:
    """Returns the float next to `x1` in the direction of `x2`."""
    return raw.NextAfter(x1, x2, name=name)


def polygamma(a: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the `a`-th derivative of `digamma` at `x`."""
    return raw.Polygamma(a, x, name=name)


def zeta(x: TensorLike, q: TensorLike, name: str | None = None) -> Tensor:
    """Returns the Hurwitz zeta function: the sum of `(q + n) ** -x` over n = 0, 1, 2..."""
    return raw.Zeta(x, q, name=name)


def negative(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `-x`."""
    return raw.Neg(x, name=name)


def reciprocal(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `1 / x`."""
    return raw.Reciprocal(x, name=name)


def sign(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns -1, 0 or 1 by the sign of `x`, and `x / abs(x)` for complex numbers."""
    return raw.Sign(x, name=name)


def square(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x * x`."""
    return raw.Square(x, name=name)


def sqrt(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the square root."""
    return raw.Sqrt(x, name=name)


def rsqrt(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `1 / sqrt(x)`."""
    return raw.Rsqrt(x, name=name)


def exp(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns e to the power of `x`."""
    return raw.Exp(x, name=name)


def expm1(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `exp(x) - 1`, accurately for small `x`."""
    return raw.Expm1(x, name=name)


def log(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the natural logarithm."""
    return raw.Log(x, name=name)


def log1p(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `log(1 + x)`, accurately for small `x`."""
    return raw.Log1p(x, name=name)


def sin(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the sine of an angle in radians."""
    return raw.Sin(x, name=name)


def cos(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the cosine of an angle in radians."""
    return raw.Cos(x, name=name)


def tan(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the tangent of an angle in radians."""
    return raw.Tan(x, name=name)


def asin(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the inverse sine, in [-pi/2, pi/2]."""
    return raw.Asin(x, name=name)


def acos(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the inverse cosine, in [0, pi]."""
    return raw.Acos(x, name=name)


def atan(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the inverse tangent, in [-pi/2, pi/2]."""
    return raw.Atan(x, name=name)


def sinh(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the hyperbolic sine."""
    return raw.Sinh(x, name=name)


def cosh(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the hyperbolic cosine."""
    return raw.Cosh(x, name=name)


def tanh(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the hyperbolic tangent."""
    return raw.Tanh(x, name=name)


def asinh(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the inverse hyperbolic sine."""
    return raw.Asinh(x, name=name)


def acosh(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the inverse hyperbolic cosine."""
    return raw.Acosh(x, name=name)


def atanh(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the inverse hyperbolic tangent."""
    return raw.Atanh(x, name=name)


def erf(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the Gauss error function."""
    return raw.Erf(x, name=name)


def erfc(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `1 - erf(x)`, accurately for large `x`."""
    return raw.Erfc(x, name=name)


def erfinv(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the inverse of `erf`."""
    return raw.Erfinv(x, name=name)


def ndtri(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the quantile of the standard normal distribution at the probability `x`."""
    return raw.Ndtri(x, name=name)


def lgamma(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the logarithm of the magnitude of the gamma function."""
    return raw.Lgamma(x, name=name)


def digamma(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the derivative of `lgamma`."""
    return raw.Digamma(x, name=name)


def sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `1 / (1 + exp(-x))`."""
    return raw.Sigmoid(x, name=name)


def floor(x: TensorLike, name: str | None = None) -> Tensor:
    """Rounds toward minus infinity."""
    return raw.Floor(x, name=name)


def ceil(x: TensorLike, name: str | None = None) -> Tensor:
    """Rounds toward plus infinity."""
    return raw.Ceil(x, name=name)


def round(x: TensorLike, name: str | None = None) -> Tensor:
    """Rounds to the nearest whole number, and halves to the even one."""
    return raw.Round(x, name=name)


def rint(x: TensorLike, name: str | None = None) -> Tensor:
    """Rounds floats to the nearest whole number, and halves to the even one."""
    return raw.Rint(x, name=name)


def is_nan(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns which elements are NaN."""
    return raw.IsNan(x, name=name)


def is_inf(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns which elements are infinite."""
    return raw.IsInf(x, name=name)


def is_finite(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns which elements are neither infinite nor NaN."""
    return raw.IsFinite(x, name=name)


def logical_not(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `~x` for booleans."""
    return raw.LogicalNot(x, name=name)


def softplus(features: TensorLike, name: str | None = None) -> Tensor:
    """Returns `log(1 + exp(features))` without overflow."""
    return raw.Softplus(features, name=name)


def divide(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Returns `x / y`. Integers of up to 16 bits give float32, and wider ones float64."""
    return true_divide(x, y, name)


truediv = divide
mod = floormod


def abs(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the magnitude, which is real for complex numbers."""
    x = convert(x)
    return raw.ComplexAbs(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.kind == "c" else raw.Abs(x, name=name)


def add_n(inputs: Iterable[TensorLike], name: str | None = None) -> Tensor:
    """Returns the sum of a list of tensors of one shape."""
    terms = list(inputs)
    if not terms:
        raise ValueError("add_n needs a list of at least one tensor")
    return raw.AddN(terms, name=name)


def scalar_mul(scalar: TensorLike, x: TensorLike, name: str | None = None) -> Any:
    """Multiplies a tensor or `IndexedSlices` by a scalar."""
    if isinstance(x, IndexedSlices):
        return IndexedSlices(scalar_mul(scalar, x.values, name), x.indices, x.dense_shape)
    x = convert(x)
    scalar = convert(scalar, x.dtype)
    if scalar.ndim != 0:
        raise ValueError(f"scalar_mul needs a scalar, but was given the shape {scalar.shape}")
    return raw.Mul(scalar, x, name=name)


def reciprocal_no_nan(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `1 / x`, or 0 where `x` is 0."""
    return raw.DivNoNan(1, convert(x), name=name)


def log_sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns `log(sigmoid(x))` without overflow."""
    return raw.Neg(raw.Softplus(raw.Neg(x)), name=name)


def lbeta(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the logarithm of the multivariate beta function of the last axis."""
    x = convert(x)
    return raw.Sub(raw.Sum(raw.Lgamma(x), -1), raw.Lgamma(raw.Sum(x, -1)), name=name)


def polyval(coeffs: list[TensorLike], x: TensorLike, name: str | None = None) -> Tensor:
    """Evaluates a polynomial whose coefficients are listed from the highest power down."""
    if not isinstance(coeffs, list):
        raise ValueError(f"coeffs must be a list, not {type(coeffs).__name__}")
    x = convert(x)
    result = convert(coeffs[0], x.dtype) if coeffs else raw.ZerosLike(x)
    for coefficient in coeffs[1:]:
        result = result * x + coefficient
    return result


def logical_xor(x: TensorLike, y: TensorLike, name: str | None = "LogicalXor") -> Tensor:
    """Returns `x ^ y` for booleans."""
    return raw.LogicalAnd(raw.LogicalOr(x, y), raw.LogicalNot(raw.LogicalAnd(x, y)), name=name)


def real(input: TensorLike, name: str | None = None) -> Tensor:
    """Returns the real part."""
    x = convert(input)
    return raw.Real(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else x


def imag(input: TensorLike, name: str | None = None) -> Tensor:
    """Returns the imaginary part, which is zero for a real tensor."""
    x = convert(input)
    return raw.Imag(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else raw.ZerosLike(x, name=name)


def angle(input: TensorLike, name: str | None = None) -> Tensor:
    """Returns the argument of a complex number, and 0 or pi for a real one."""
    x = convert(input)
    if x.dtype.is_complex:
        return raw.Angle(x, Tout=x.dtype.real_dtype, name=name)
    return raw.SelectV2(x < 0, math.pi, raw.ZerosLike(x), name=name)


def conj(x: TensorLike, name: str | None = None) -> Tensor:
    """Returns the complex conjugate; a real tensor is returned as it is."""
    x = convert(x)
    if not x.dtype.is_numeric:
        raise TypeError(f"conj needs numbers, not {x.dtype.name}")
    return raw.Conj(x, name=name) if x.dtype.is_complex else x
