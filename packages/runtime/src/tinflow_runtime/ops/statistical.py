"""The gamma family, the inverse error functions, and the modified Bessel functions of the first kind.

All work in double precision. Most are arithmetic on other ops, so that large tensors go through one compiled loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

import numpy as np

from tinflow_runtime.core import Array, Op, Tensor, dtypes, raw
from tinflow_runtime.core.dtypes import FLOATS, float64
from tinflow_runtime.ops.elementwise import ELEMENTWISE, broadcast_shape, elementwise, in_double
from tinflow_runtime.ops.threads import in_parts

_WIDE = frozenset({dtypes.float32, float64})
# The Bernoulli numbers B(2), B(4)..., and how far an argument is shifted up for their series to reach double precision.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_SHIFT = 10
_CORRECTIONS = np.array([b / math.factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1)])
# Where the two polynomials behind the inverse error function meet, and where the second ends, in -log(1 - x²).
_TAIL, _FARTHEST = 9, 700


def _define(signature: str, formula: Callable[..., Tensor], kernel: Any = None, allowed: Any = FLOATS) -> None:
    """Defines an elementwise op by a formula over float64 tensors, and perhaps a kernel that starts sooner."""

    def body(*inputs: Tensor) -> Tensor:
        return raw.Cast(formula(*[raw.Cast(x, DstT=float64) for x in inputs]), DstT=inputs[0].dtype)

    ELEMENTWISE.add(Op(signature, None, body=body, kernel=kernel, rule=broadcast_shape, T=allowed).name)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Horner's rule, with the constant term first."""
    result: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = x * result + coefficient
    return result


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == np.floor(x))


def _shifted(x: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Whether a positive `x` is too small for a series; `x`, moved up if so; and products of pairs of the steps."""
    near, base = x < _SHIFT, x * (x + (_SHIFT - 1))
    pairs = [base, *(base + k * (_SHIFT - 1 - k) for k in range(1, _SHIFT // 2))]
    return near, raw.SelectV2(near, x + _SHIFT, x), pairs


def _lgamma(x: Tensor) -> Tensor:
    negative = x < 0
    near, far, pairs = _shifted(raw.SelectV2(negative, 1 - x, x))
    inverse = 1 / far
    series = _polynomial(inverse * inverse, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    stirling = (far - 0.5) * (raw.Log(far) - 1) + (math.log(math.tau) - 1) / 2 + series * inverse
    result = stirling - raw.Log(raw.SelectV2(near, reduce(raw.Mul, pairs), 1))
    fraction = x - raw.Rint(x)
    reflected = math.log(math.pi) - raw.Log(abs(raw.Sin(fraction * math.pi))) - result
    result = raw.SelectV2(negative, raw.SelectV2(raw.Equal(x, raw.Rint(x)), math.inf, reflected), result)
    return raw.SelectV2(raw.Equal(x, 1) | raw.Equal(x, 2), 0, result)


def _lgamma_kernel(x: Array) -> Array:
    try:
        return in_double(math.lgamma)(x)
    except (ValueError, OverflowError):
        # It raises where the result is infinite, unless the argument is.
        x = x.astype(np.float64)
        return in_double(math.lgamma)(np.where(_is_pole(x) | (x > 2.5e305), np.inf, x))


def _digamma(x: Tensor) -> Tensor:
    negative = x < 0
    positive = raw.SelectV2(negative, 1 - x, x)
    near, far, pairs = _shifted(positive)
    inverse = 1 / far
    series = _polynomial(inverse * inverse, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    steps = (2 * positive + (_SHIFT - 1)) * reduce(raw.AddV2, [1 / pair for pair in pairs])
    result = raw.Log(far) - inverse * (0.5 + inverse * series) - raw.SelectV2(near, steps, 0)
    angle = (x - raw.Rint(x)) * math.pi
    result = raw.SelectV2(negative, result - math.pi * raw.Cos(angle) / raw.Sin(angle), result)
    return raw.SelectV2((x <= 0) & raw.Equal(angle, 0), math.nan, result)


def _zeta_of_positive(s: Array, q: Array) -> Array:
    """The first terms of the sum, and Euler and Maclaurin's formula for the rest."""
    # One array serves for the terms of both, since fresh memory of this size costs more than the arithmetic.
    far, terms = q + _SHIFT, q + np.arange(_SHIFT + 1.0)[:, None]
    np.power(terms, -s, terms)
    total, last = terms[:-1].sum(0), terms[-1]
    # Each correction is the one before times (s + 2k - 1)(s + 2k) / far², apart from its coefficient.
    rows = np.add(s, np.arange(-0.5, 2 * len(_BERNOULLI) - 1, 2)[:, None], terms[: len(_BERNOULLI)])
    rows *= rows
    rows -= 0.25
    rows *= far**-2
    rows[0] = last * s / far
    for before, row in pairwise(rows):
        row *= before
    return np.where(last > 0, total + last * (far / (s - 1) + 0.5) + np.einsum("k,kn", _CORRECTIONS, rows), total)


def _zeta(s: Array, q: Array) -> Array:
    s, q = np.broadcast_arrays(s, q) if s.shape != q.shape else (s, q)
    orders, shifts = s.astype(np.float64).ravel(), q.astype(np.float64).ravel()
    # The time is understated to get longer parts: with short calls, the threads would mostly wait for the GIL.
    parts = in_parts(lambda part: _zeta_of_vectors(orders[part], shifts[part]), s.size, 15 * s.size)
    return np.concatenate(parts).reshape(s.shape)


def _zeta_of_vectors(s: Array, q: Array) -> Array:
    result = _zeta_of_positive(s, q)
    if (q <= 0).any():
        fraction = q - np.floor(q)
        below_zero = (-1.0) ** s * (_zeta_of_positive(s, 1 - fraction) - _zeta_of_positive(s, 1 - q))
        result = np.where(q <= 0, below_zero + _zeta_of_positive(s, fraction), result)
        result = np.where(_is_pole(q), np.where(s % 2 == 0, np.inf, np.nan), result)
    return np.where(s == 1, np.inf, np.where(s < 1, np.nan, result))


def _polygamma(order: Tensor, x: Tensor) -> Tensor:
    higher = (-1.0) ** (order + 1) * raw.Exp(raw.Lgamma(order + 1)) * raw.Zeta(order + 1, x)
    return raw.SelectV2(raw.Equal(order, 0), raw.Digamma(x), raw.SelectV2(order < 0, math.nan, higher))


def _ndtri_kernel(p: Array) -> Array:
    from statistics import NormalDist

    p = p.astype(np.float64)
    inside = (p > 0) & (p < 1)
    quantiles = in_double(NormalDist().inv_cdf)(np.where(inside, p, 0.5))
    return np.where(inside, quantiles, np.where(p * (1 - p) == 0, np.copysign(np.inf, p - 0.5), np.nan))


def _erfinv_kernel(x: Array) -> Array:
    size = np.abs(x.astype(np.float64))
    y = _ndtri_kernel(np.asarray((1 - size) / 2)) / -math.sqrt(2)
    # Subtracting from 1 lost the digits of a small argument; a step of Newton's method brings them back.
    refined = y - (in_double(math.erf)(np.asarray(y)) - size) * np.exp(y * y) * (math.sqrt(math.pi) / 2)
    return np.copysign(np.where(size < 0.5, refined, y), x)


@cache
def _quotient_fits() -> tuple[list[float], list[float]]:
    """Polynomials on [-1, 1] for erfinv(x) / x: in w = -log(1 - x²) up to the tail, then, over √w, in log w."""

    def quotient(w: Array) -> Array:
        x = np.sqrt(-np.expm1(-w))
        by_tail = _ndtri_kernel(np.exp(-w) / (2 + 2 * x)) / -math.sqrt(2)
        return np.where(w < 1, _erfinv_kernel(np.minimum(x, 0.9)), by_tail) / x

    def tail(t: Array) -> Array:
        w = _TAIL * (_FARTHEST / _TAIL) ** ((t + 1) / 2)
        return quotient(w) / np.sqrt(w)

    def fit(function: Callable[[Array], Array], degree: int) -> list[float]:
        chebyshev: Any = np.polynomial.chebyshev
        points = chebyshev.chebpts1(4 * degree)
        return list(map(float, chebyshev.cheb2poly(chebyshev.chebfit(points, function(points), degree))))

    return fit(lambda t: quotient((t + 1) * _TAIL / 2), 28), fit(tail, 40)


def _quotient(rest: Tensor) -> Tensor:
    """erfinv(x) / x, given 1 - x²."""
    w, (centre, tail) = -raw.Log(rest), _quotient_fits()
    far = _polynomial(raw.Log(w / _TAIL) * (2 / math.log(_FARTHEST / _TAIL)) - 1, tail) * raw.Sqrt(w)
    result = raw.SelectV2(w < _TAIL, _polynomial(w * (2 / _TAIL) - 1, centre), far)
    return raw.SelectV2(raw.Equal(rest, 0), math.inf, result)


def _scaled_bessel(order: int, x: Tensor) -> Tensor:
    """I(order, x) / exp(|x|): by its power series up to 20, and from there by its expansion about infinity."""
    size = abs(x)
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    near = _polynomial(size * size / 4, terms) * (size / 2 if order else 1) * raw.Exp(-size)
    terms = list(accumulate((((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 25)), mul, initial=1.0))
    result = raw.SelectV2(size < 20, near, _polynomial(1 / size, terms) * raw.Rsqrt(math.tau * size))
    return result * raw.Sign(x) if order else result


for _order in (0, 1):
    _define(f"BesselI{_order}e(x: T) -> y: T", partial(_scaled_bessel, _order))
    _define(f"BesselI{_order}(x: T) -> y: T", lambda x, order=_order: _scaled_bessel(order, x) * raw.Exp(abs(x)))
_define("Lgamma(x: T) -> y: T", _lgamma, _lgamma_kernel)
_define("Digamma(x: T) -> y: T", _digamma)
_define("Polygamma(a: T, x: T) -> z: T", _polygamma, allowed=_WIDE)
elementwise("Zeta(x: T, q: T) -> z: T", _zeta, T=_WIDE)
_define("Ndtri(x: T) -> y: T", lambda p: math.sqrt(2) * (2 * p - 1) * _quotient(4 * p * (1 - p)), _ndtri_kernel)
_define("Erfinv(x: T) -> y: T", lambda x: x * _quotient((1 - x) * (1 + x)), _erfinv_kernel)
