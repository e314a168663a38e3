"""The constants of the transcendental functions, computed in more digits than a float has."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import cache

# Not the thread's own context, which belongs to the user.
_PRECISE = Context(prec=80)
LN2 = Decimal(2).ln(_PRECISE)
PI = Decimal("3.14159265358979323846264338327950288419716939937510")


def parts(constant: Decimal, bits: int, count: int) -> list[float]:
    """A constant as a sum in which all terms but the last are short, so that their small multiples are exact."""
    terms: list[float] = []
    for _ in range(count - 1):
        mantissa, exponent = math.frexp(float(constant))
        terms.append(math.ldexp(round(math.ldexp(mantissa, bits)), exponent - bits))
        constant = _PRECISE.subtract(constant, Decimal.from_float(terms[-1]))
    return [*terms, float(constant)]


@cache
def rational(
    function: Callable[[Decimal], Decimal], low: float, high: float, degrees: tuple[int, int], knee: float = math.inf
) -> tuple[list[float], list[float]]:
    """A numerator and a denominator, constant terms first, whose quotient is close to the best fit of a function.

    They meet the function at the Chebyshev points of an interval. For a function that flattens beyond some `knee`,
    those are taken in `x / (1 + x / knee)`.
    """
    above, below = degrees
    count = above + below + 1
    low, high = (end / (1 + end / knee) for end in (low, high))
    nodes = [(high + low + (high - low) * math.cos(math.pi * (k + 0.5) / count)) / 2 for k in range(count)]
    with localcontext(_PRECISE):
        points = [(x, function(x)) for x in (Decimal(node / (1 - node / knee)) for node in nodes)]
        rows = [[*(x**k for k in range(above + 1)), *(-y * x**k for k in range(1, below + 1)), y] for x, y in points]
        for column in range(count):
            rows[column:] = sorted(rows[column:], key=lambda row: -abs(row[column]))
            pivot = [entry / rows[column][column] for entry in rows[column]]
            rows = [[entry - row[column] * own for entry, own in zip(row, pivot, strict=True)] for row in rows]
            rows[column] = pivot
    solution = [float(row[-1]) for row in rows]
    return solution[: above + 1], [1.0, *solution[above + 1 :]]


@cache
def piecewise(function: Callable[[float], float], spacing: float, count: int, degree: int) -> list[list[float]]:
    """Polynomials for the stretches around `count` multiples of `spacing`, good to float32's precision.

    Each is exact at its multiple, and is in terms of the distance from it. There is a list for each power.
    """

    def around(centre: float) -> list[float]:
        def slope(distance: Decimal) -> Decimal:
            step = max(distance, Decimal("1e-6"), key=abs)
            return (Decimal(function(centre + float(step))) - Decimal(function(centre))) / step

        return [function(centre), *rational.__wrapped__(slope, -spacing / 2, spacing / 2, (degree - 1, 0))[0]]

    return [list(power) for power in zip(*(around(spacing * k) for k in range(count)), strict=True)]


def exp_slope(x: Decimal) -> Decimal:
    """`(exp(x) - 1) / x`."""
    return 1 + x * exp_remainder(x)


def exp_remainder(x: Decimal) -> Decimal:
    """What follows the linear term of `exp`, over `x²`."""
    return sum((x**k / math.factorial(k + 2) for k in range(40)), Decimal(0))


def scaled_erfc(x: Decimal) -> Decimal:
    """`erfc(x) * exp(x²)`, by a series for small arguments and a continued fraction for others."""
    if x < 3:
        term = total = 2 * x / PI.sqrt()
        for k in range(3, 300, 2):
            term *= 2 * x * x / k
            total += term
        return (x * x).exp() - total
    fraction = x
    for k in range(400, 0, -1):
        fraction = x + k / (2 * fraction)
    return 1 / (fraction * PI.sqrt())


def erf_exponent(x: Decimal) -> Decimal:
    """The `q` for which `erf(x)` is `1 - exp(-x q)`."""
    return x - scaled_erfc(x).ln() / x
