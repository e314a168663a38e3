"""`exp`, `log` and their relatives, from arithmetic on whole vectors. Each is good to a few units in the last place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tinflow_runtime.compiler.cpu import avx512
from tinflow_runtime.compiler.cpu.approximation import (
    LN2,
    PI,
    erf_exponent,
    exp_remainder,
    exp_slope,
    parts,
    piecewise,
    rational,
    scaled_erfc,
)
from tinflow_runtime.compiler.cpu.operands import Value
from tinflow_runtime.core import dtypes

# Up to here a multiple of pi can be subtracted exactly, in three parts.
_LARGEST_ANGLE = 2.0**20


def _single(x: Value) -> bool:
    return x.dtype is dtypes.float32


def _polynomial(x: Value, coefficients: Sequence[Any], fetch: Callable[[Any], Value] | None = None) -> Value:
    """Horner's rule, with the constant term first. Each coefficient is fetched just before it is needed."""
    fetch = fetch or x.like
    result = fetch(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.times_plus(x, fetch(coefficient))
    return result


def _quotient(x: Value, fit: tuple[list[float], list[float]]) -> Value:
    return _polynomial(x, fit[0]) / _polynomial(x, fit[1])


class _Whole(NamedTuple):
    """A whole number, as a float and in the low bits of an integer."""

    real: Value
    bits: Value

    @property
    def integer(self) -> Value:
        return self.bits - _magic(self.real).bits


def _magic(x: Value) -> Value:
    """Adding this leaves no room for a fraction, and puts the integer in the low bits."""
    return x.like(1.5 * 2.0 ** np.finfo(x.dtype.numpy).nmant)


def _nearest(x: Value, scale: float, shift: float = 0.0) -> _Whole:
    """The whole number nearest to `x * scale + shift`."""
    rounded = x.times_plus(scale, shift) + _magic(x) if shift else x.times_plus(scale, _magic(x))
    return _Whole(rounded - _magic(x), rounded.bits)


def _power_of_two(exponent: Value, like: Value) -> Value:
    info = np.finfo(like.dtype.numpy)
    return ((exponent + (info.maxexp - 1)) << info.nmant).convert("bitcast", like.dtype)


def _scaled(x: Value, exponent: _Whole) -> Value:
    """`x * 2**exponent`, where the power itself may be out of range."""
    if x.code.target.name == "avx512":
        return avx512.scale(x, exponent.real)
    half = exponent.integer >> 1
    return x * _power_of_two(half, x) * _power_of_two(exponent.integer - half, x)


def _reduced(x: Value) -> tuple[Value, _Whole]:
    """Returns a small `r`, and `n`, such that `exp(x)` is `exp(r) * 2**n`."""
    exponent = _nearest(x, 1 / math.log(2))
    for part in parts(LN2, 12 if _single(x) else 32, 2):
        x = exponent.real.times_plus(-part, x)
    return x, exponent


def _small_exp(x: Value) -> Value:
    return _polynomial(x, [1, *rational(exp_slope, -0.35, 0.35, (5 if _single(x) else 10, 0))[0]])


def _has_tables(x: Value) -> bool:
    return _single(x) and x.code.target.name == "avx512"


def _from_tables(x: Value, function: Callable[[float], float], spacing: float, degree: int) -> Value:
    """A function of `|x|`, by a polynomial around the nearest multiple of `spacing`. It is level beyond the last.

    The spacing must have few digits, so that the distance from a multiple is exact.
    """
    size = x.call("fabs").at_most(spacing * (avx512.TABLE_SIZE - 1))
    multiple = _nearest(size, 1 / spacing)
    tables = piecewise(function, spacing, avx512.TABLE_SIZE, degree)
    return _polynomial(multiple.real.times_plus(-spacing, size), tables, partial(avx512.look_up, multiple.bits))


def _largest_exponent(x: Value) -> float:
    return math.log(2) * (np.finfo(x.dtype.numpy).maxexp + 0.25)


def exp(x: Value) -> Value:
    """`e ** x`."""
    # Underflow is decided apart, because some CPUs take a slow path for it, and attention masks are full of it.
    vanishes = x < math.log(np.finfo(x.dtype.numpy).smallest_subnormal) - 0.7
    x = x.at_most(_largest_exponent(x))
    # With masks, the lanes that vanish are not even scaled.
    rest, exponent = _reduced(x if x.code.target.name == "avx512" else vanishes.select(0, x))
    return vanishes.select(0, _scaled(_small_exp(rest), exponent))


def _expm1_in_range(x: Value) -> Value:
    rest, exponent = _reduced(x)
    remainder, _ = rational(exp_remainder, -0.35, 0.35, (4 if _single(x) else 10, 0))
    half = _power_of_two(exponent.integer - 1, x)
    return _polynomial(rest, remainder).times_plus(rest * rest, rest).times_plus(half, half - 0.5) * 2


def expm1(x: Value) -> Value:
    """`e ** x - 1`."""
    return (x.call("fabs") < 1e-20).select(x, _expm1_in_range(x.at_least(-50).at_most(_largest_exponent(x))))


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    if _has_tables(x):
        return _from_tables(x, math.tanh, 39 / 64, 8).call("copysign", x)
    grown = _expm1_in_range(x.call("fabs").at_most(20) * 2)
    return (grown / (grown + 2)).call("copysign", x)


def log(x: Value) -> Value:
    """The natural logarithm."""
    info = np.finfo(x.dtype.numpy)
    tiny = x < float(info.smallest_normal)
    bits = tiny.select(x * 2.0**info.nmant, x).bits
    exponent = (bits - x.like(math.sqrt(0.5)).bits) >> info.nmant
    mantissa = (bits - (exponent << info.nmant)).convert("bitcast", x.dtype)
    power = exponent.convert("trunc", dtypes.int32).convert("sitofp", x.dtype) - tiny.select(x.like(info.nmant), 0)
    # With f = m - 1 and s = f / (m + 1), log(m) = 2 atanh(s) = f - s (f - 2 s² / 3 - 2 s⁴ / 5 ...).
    s = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(s * s, [-2 / k for k in range(3, 11 if _single(x) else 23, 2)])
    result = (-s).times_plus(series.times_plus(s * s, mantissa - 1), mantissa - 1)
    for part in reversed(parts(LN2, 12 if _single(x) else 32, 2)):
        result = power.times_plus(part, result)
    result = (x < math.inf).select(result, x)
    return (x < 0).select(math.nan, x.compare("eq", 0).select(-math.inf, result))


def log1p(x: Value) -> Value:
    """`log(1 + x)`."""
    rounded = x + 1
    # The quotient makes up for what rounding `1 + x` lost.
    corrected = log(rounded) * (x / (rounded - 1))
    return (rounded.compare("eq", 1) | x.compare("eq", math.inf)).select(x, corrected)


def erf(x: Value) -> Value:
    """The error function."""
    if not _single(x):
        taylor = [2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(14)]
        large = (1 - erfc(x.call("fabs"))).call("copysign", x)
        return (x.call("fabs") < 0.6).select(x * _polynomial(x * x, taylor), large)
    if _has_tables(x):
        return _from_tables(x, math.erf, 17 / 64, 6).call("copysign", x)
    size = x.call("fabs").at_most(4)
    return _expm1_in_range(-size * _quotient(size, rational(erf_exponent, 0, 4, (4, 3), knee=3))).call("copysign", x)


def _square_excess(x: Value, square: Value) -> Value:
    """By how much the rounded square of `x` exceeds the true one."""
    if x.code.target.fused:
        return x.times_plus(-x, square)
    head = (x.bits & -(1 << (12 if _single(x) else 27))).convert("bitcast", x.dtype)
    return square - head * head - (x + head) * (x - head)


def _tail(size: Value) -> Value:
    vanishing, degree = (10.5, 4) if _single(size) else (27.5, 10)
    size = size.at_most(vanishing)
    square = size * size
    rest, exponent = _reduced(-square)
    factor = _quotient(size, rational(scaled_erfc, 0, vanishing, (degree, degree + 1), knee=degree / 2))
    return _scaled(_small_exp(rest + _square_excess(size, square)) * factor, exponent)


def erfc(x: Value) -> Value:
    """`1 - erf(x)`."""
    if not _has_tables(x):
        tail = _tail(x.call("fabs"))
        return (x < 0).select(2 - tail, tail)
    spacing = 67 / 256
    tail, is_far = _from_tables(x, math.erfc, spacing, 8), x > spacing * (avx512.TABLE_SIZE - 1)
    near = (x < 0).select(2 - tail, tail)
    return x.code.when(is_far.fold("or"), lambda: [is_far.select(_tail(x), near)], [near], rare=True)[0]


def _sine(x: Value, name: str, shift: float) -> Value:
    """`sin(x + shift * pi)`."""
    angle = x.convert("fpext", dtypes.float64)
    multiple, turns = _nearest(angle, 1 / math.pi, shift)
    for part in parts(PI, 32, 3):
        angle = (multiple - shift).times_plus(-part, angle)
    angle = (angle.bits ^ (turns << 63)).convert("bitcast", dtypes.float64).convert("fptrunc", x.dtype)
    taylor = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7 if _single(x) else 12)]
    result = angle * _polynomial(angle * angle, taylor)
    huge = x.call("fabs") > _LARGEST_ANGLE
    return x.code.when(huge.fold("or"), lambda: [huge.select(x.call(name), result)], [result], rare=True)[0]


def sin(x: Value) -> Value:
    """The sine."""
    return _sine(x, "sin", 0)


def cos(x: Value) -> Value:
    """The cosine."""
    return _sine(x, "cos", 0.5)
