"""Elementwise ops in ONNX.

An op has a node of its own only where onnxruntime's kernel gives tinflow's result for all inputs. `Sigmoid`, `Elu` and
`Selu` are expanded, because those kernels round small results to zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tinflow_runtime.core import Array, DType, Spec, Tensor, convert, dtypes, raw, static_value
from tinflow_runtime.execution.onnx.carriers import apply_node, get_carrier, narrow, widen
from tinflow_runtime.execution.onnx.tracer import OnnxTracer, Value, lowering
from tinflow_runtime.ops.casts import count_truncated_bits, get_intermediate_dtype
from tinflow_runtime.ops.precision import downcast, upcast

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Erf Exp Floor Log Mul Neg "
    "Reciprocal Sin Sinh Softmax Sqrt Sub Tan Tanh"
)
_ARITHMETIC = {name: name for name in _SAME_NAME.split()} | {
    "AddV2": "Add", "RealDiv": "Div", "Rint": "Round", "Invert": "BitwiseNot",
}  # fmt: skip
_PREDICATES = {
    "Less": "Less", "LessEqual": "LessOrEqual", "Greater": "Greater", "GreaterEqual": "GreaterOrEqual",
    "IsNan": "IsNaN", "IsInf": "IsInf",
}  # fmt: skip
_LOGIC = {"LogicalAnd": "And", "LogicalOr": "Or", "LogicalNot": "Not"}
#: `erfc` is a normal float64 up to the first, and zero from the second.
_ERFC_MAX_NORMAL, _ERFC_UNDERFLOW = 26, 28


def _define(name: str, op_type: str) -> None:
    if name in _ARITHMETIC:
        lowering(name)(lambda g, *inputs: apply_node(g, op_type, *inputs))
    else:
        lowering(name)(lambda g, *inputs: g.node(op_type, *[x if name in _LOGIC else widen(g, x) for x in inputs]))


for _item in (_ARITHMETIC | _PREDICATES | _LOGIC).items():
    _define(*_item)

lowering("Square")(lambda g, x: x * x)
lowering("IsFinite")(lambda g, x: ~(raw.IsNan(x) | raw.IsInf(x)))
lowering("Relu")(lambda g, x: apply_node(g, "Relu", x) if x.dtype.is_floating else NotImplemented)


def _define_activation(name: str) -> None:
    @lowering(name)
    def _lower_activation(g: OnnxTracer, x: Tensor, **attrs: float) -> Any:
        if x.dtype is dtypes.float64:
            return NotImplemented
        return apply_node(g, name, x, **{key: float(value) for key, value in attrs.items()})


for _name in ("LeakyRelu", "LogSoftmax", "Softplus", "Softsign"):
    _define_activation(_name)


def _may_contain(x: Tensor, predicate: Callable[[Array], Array]) -> bool:
    """Whether `x` is computed at run time, or has an element that satisfies `predicate`."""
    return isinstance(x, Value) or bool(predicate(np.asarray(static_value(x))).any())


@lowering("Cast")
def _lower_cast(g: OnnxTracer, x: Tensor, *, DstT: DType, Truncate: bool) -> Any:
    if Truncate and count_truncated_bits(x.dtype, DstT):
        return NotImplemented
    if x.dtype is DstT:
        return x
    if not (x.dtype.is_floating and DstT.is_integer):
        return g.node("Cast", x, to=DstT)
    # ONNX leaves a float that is out of range undefined.
    x, intermediate = upcast(x), get_intermediate_dtype(DstT)
    limit = -float(intermediate.min)
    if DstT is dtypes.uint64:
        x = raw.SelectV2((x >= limit) & (x < 2 * limit), x - 2 * limit, x)
    integers = g.cast(g.node("Where", abs(x) < limit, x, convert(-limit, x.dtype)), intermediate)
    # The mask keeps onnxruntime from merging this cast and the next into one that does not wrap.
    masked = g.node("BitwiseAnd", integers, convert(-1, intermediate))
    return masked if intermediate is DstT else g.cast(masked, DstT)


@lowering("Equal")
def _equal(g: OnnxTracer, x: Tensor, y: Tensor) -> str:
    return g.node("Equal", widen(g, x), widen(g, y))


lowering("NotEqual")(lambda g, x, y: ~raw.Equal(x, y))


@lowering("Relu6")
def _relu6(g: OnnxTracer, x: Tensor) -> Any:
    if x.dtype is not dtypes.float32:
        return NotImplemented
    return g.node("Clip", x, *(raw.Cast(bound, DstT=x.dtype) for bound in (0, 6)))


@lowering("SelectV2")
def _select(g: OnnxTracer, condition: Tensor, t: Tensor, e: Tensor) -> Any:
    if t.dtype is dtypes.uint64:
        return raw.Cast(raw.SelectV2(condition, *(raw.Cast(x, DstT=dtypes.int64) for x in (t, e))), DstT=t.dtype)

    def is_negative_zero(x: Array) -> Array:
        return (x == 0) & np.signbit(x)

    # onnxruntime loses the sign of a zero in the first branch. It would also undo a swap of the branches by `Not`.
    if not t.dtype.is_floating or not _may_contain(t, is_negative_zero):
        return narrow(g, g.node("Where", condition, widen(g, t), widen(g, e)), t.dtype)
    inverse = Value(g.node("Xor", condition, convert(True)), Spec(dtypes.bool, condition.known_dims))
    if not _may_contain(e, is_negative_zero):
        return raw.SelectV2(inverse, e, t)
    return raw.SelectV2(inverse, 1, t) * raw.SelectV2(condition, 1, e)


def _define_extremum(name: str, op_type: str, is_better: Callable[[Tensor, Tensor], Tensor]) -> None:
    @lowering(name)
    def _lower_extremum(g: OnnxTracer, x: Tensor, y: Tensor) -> Any:
        # Some versions of onnxruntime compare only the low halves of int64, and its choice between zeros varies.
        if x.dtype.is_integer and get_carrier(x.dtype).size == 8:
            return raw.SelectV2(is_better(y, x), y, x)
        if x.dtype.is_floating and all(_may_contain(operand, lambda array: array == 0) for operand in (x, y)):
            return raw.SelectV2(is_better(y, x) | raw.IsNan(y), y, x)
        return apply_node(g, op_type, x, y)


_define_extremum("Maximum", "Max", raw.Greater)
_define_extremum("Minimum", "Min", raw.Less)


@lowering("Sign")
def _lower_sign(g: OnnxTracer, x: Tensor) -> Tensor:
    sign = raw.Cast(x > 0, DstT=x.dtype) - raw.Cast(x < 0, DstT=x.dtype)
    return raw.SelectV2(raw.IsNan(x), math.nan, sign) if x.dtype.is_floating else sign


@lowering("Pow")
def _lower_pow(g: OnnxTracer, x: Tensor, y: Tensor) -> Any:
    if not x.dtype.is_integer:
        return apply_node(g, "Pow", x, y)
    g.add_check(y >= 0, "an integer power needs an exponent of 0 or more")
    # Repeated squaring, because onnxruntime raises integers to a power in float64.
    max_exponent = y.dtype.max if isinstance(y, Value) else int(np.max(static_value(y), initial=1))
    result = convert(1, x.dtype)
    for bit in range(max_exponent.bit_length()):
        result, x = result * raw.SelectV2(raw.Equal(raw.BitwiseAnd(y, 1 << bit), 0), 1, x), x * x
    return result


@lowering("Expm1")
def _expm1(g: OnnxTracer, x: Tensor) -> Tensor:
    half = raw.Tanh(x * 0.5)
    return raw.SelectV2(abs(x) < 0.5, 2 * half / (1 - half), raw.Exp(x) - 1)


@lowering("Log1p")
def _log1p(g: OnnxTracer, x: Tensor) -> Tensor:
    # The quotient undoes the rounding of the sum.
    total = 1 + x
    corrected = raw.SelectV2(raw.Equal(total, 1), x, raw.Log(total) * (x / (total - 1)))
    return raw.SelectV2(abs(x) < 0.5, corrected, raw.Log(total))


@cache
def _fit_scaled_erfc(degree: int) -> list[float]:
    """Returns the coefficients of `erfc(x) * exp(x**2) * (x + 2)` in `(x - 2) / (x + 2)`, highest power first."""
    from numpy.polynomial import Chebyshev, Polynomial

    def evaluate(points: Array) -> Array:
        return np.array([math.erfc(x) * math.exp(x * x) * (x + 2) for x in 2 * (1 + points) / (1 - points)])

    domain = -1, (_ERFC_MAX_NORMAL - 2) / (_ERFC_MAX_NORMAL + 2)
    return Chebyshev.interpolate(evaluate, degree, domain).convert(kind=Polynomial).coef[::-1].tolist()


@lowering("Erfc")
def _lower_erfc(g: OnnxTracer, x: Tensor) -> Tensor:
    # ONNX has only `Erf`, and `1 - erf(x)` has no correct digits for large x.
    magnitude = raw.Minimum(abs(upcast(x)), _ERFC_UNDERFLOW)
    polynomial, *coefficients = _fit_scaled_erfc(24 if x.dtype is dtypes.float64 else 9)
    point = (magnitude - 2) / (denominator := magnitude + 2)
    for coefficient in coefficients:
        polynomial = polynomial * point + coefficient
    tail = raw.Exp(-magnitude * magnitude) * (polynomial / denominator)
    return downcast(abs(2 * raw.Cast(x < 0, DstT=tail.dtype) - tail), x.dtype)


def _has_sign_bit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


@lowering("Atan2")
def _atan2(g: OnnxTracer, y: Tensor, x: Tensor) -> Tensor:
    dtype, y, x = y.dtype, upcast(y), upcast(x)
    # The quotient of two zeros or two infinities would be NaN.
    slope = raw.SelectV2(raw.Equal(abs(y), abs(x)), raw.Cast(raw.NotEqual(y, 0), DstT=y.dtype), abs(y / x))
    angle = raw.SelectV2(_has_sign_bit(x), math.pi - (acute := raw.Atan(slope)), acute)
    return downcast(angle * raw.SelectV2(_has_sign_bit(y), -1, convert(1, y.dtype)), dtype)


def _avoid_division_overflow(y: Tensor) -> Tensor:
    """Replaces -1 by 1 in an integer divisor. Dividing the minimum by -1 would crash onnxruntime."""
    return raw.SelectV2(raw.Equal(y, -1), 1, y) if y.dtype.kind == "i" else y


@lowering("Div TruncateDiv")
def _lower_divide(g: OnnxTracer, x: Tensor, y: Tensor) -> Any:
    if not x.dtype.is_integer:
        return NotImplemented
    if y.dtype.kind == "i" and _may_contain(y, lambda y: y == -1):
        x, y = raw.SelectV2(raw.Equal(y, -1), -x, x), _avoid_division_overflow(y)
    return apply_node(g, "Div", x, y)


lowering("TruncateMod")(
    lambda g, x, y: apply_node(g, "Mod", x, y, fmod=1) if x.dtype.is_floating else x - raw.Div(x, y) * y
)


@lowering("FloorMod")
def _floor_mod(g: OnnxTracer, x: Tensor, y: Tensor) -> Any:
    if x.dtype.is_integer:
        return apply_node(g, "Mod", x, _avoid_division_overflow(y))
    remainder = raw.TruncateMod(x, y)
    return raw.SelectV2(raw.NotEqual(remainder, 0) & raw.NotEqual(remainder < 0, y < 0), remainder + y, remainder)


@lowering("FloorDiv")
def _floor_divide(g: OnnxTracer, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_floating:
        return downcast(raw.Floor(upcast(downcast(upcast(x) / upcast(y), x.dtype))), x.dtype)
    quotient = raw.Div(x, y)
    return quotient - raw.Cast(raw.NotEqual(quotient * y, x) & raw.NotEqual(x < 0, y < 0), DstT=x.dtype)
