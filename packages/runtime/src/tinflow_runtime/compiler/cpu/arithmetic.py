"""The elementwise ops, on vectors. Each gives what its NumPy kernel gives, NaNs, signed zeros and overflow included."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from tinflow_runtime.compiler.cpu import transcendental
from tinflow_runtime.compiler.cpu.operands import Value
from tinflow_runtime.core import DType, dtypes
from tinflow_runtime.ops.casts import get_intermediate_dtype


def _convert_to_integer(x: Value, dtype: DType) -> Value:
    """Converts floats as `ops.casts` defines. A conversion that is out of range is poison, and is never selected."""
    intermediate = get_intermediate_dtype(dtype)
    limit = -float(intermediate.min)
    result = (
        (x.call("fabs") < limit).select(x.convert("fptosi", intermediate), intermediate.min).convert("trunc", dtype)
    )
    if dtype is dtypes.uint64:
        return (x.compare("ge", limit) & (x < 2 * limit)).select(x.convert("fptoui", dtype), result)
    return result


def cast(x: Value, dtype: DType) -> Value:
    """Converts each element."""
    source = x.dtype
    if dtype.is_bool:
        return x.compare("ne", 0)
    if dtype.is_floating and source.is_floating:
        return x.convert("fpext" if dtype.size > source.size else "fptrunc", dtype)
    if dtype.is_floating:
        return x.convert("sitofp" if source.kind == "i" else "uitofp", dtype)
    if source.is_floating:
        return _convert_to_integer(x, dtype)
    return x.convert("trunc" if dtype.size < source.size else "sext" if source.kind == "i" else "zext", dtype)


def _extreme(bound: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """A maximum or minimum that propagates NaN, and is `x` if the operands are equal."""
    if x.known:  # The order of the operands matters only if both can be zero.
        x, y = y, x
    if not x.dtype.is_floating or (y.known is not None and not math.isnan(y.known)):
        return bound(x, y)
    return y.compare("ne", y).select(y, bound(x, y))


def _emit_commutative_maximum(x: Value, y: Value) -> Value:
    """IEEE 754's `maximum`, which propagates NaN and orders -0.0 below 0.0."""
    if x.known or not x.dtype.is_floating:
        return _extreme(Value.at_least, x, y)
    if x.code.target.name == "neon":
        return x.call("maximum", y)
    # LLVM's expansion for x86 is longer. The negations between consecutive maxima cancel.
    return -_emit_commutative_minimum(-x, -y)


def _emit_commutative_minimum(x: Value, y: Value) -> Value:
    """IEEE 754's `minimum`, which propagates NaN and orders -0.0 below 0.0."""
    if x.known or not x.dtype.is_floating:
        return _extreme(Value.at_most, x, y)
    if x.code.target.name == "neon":
        return x.call("minimum", y)
    # The two orders differ only for zeros and NaNs, and a bitwise OR keeps both the sign of -0.0 and a NaN.
    return (x.at_most(y).bits | y.at_most(x).bits).convert("bitcast", x.dtype)


def _absolute(x: Value) -> Value:
    return x.call("fabs") if x.dtype.is_floating else x if x.dtype.is_unsigned else (x < 0).select(-x, x)


def _sign(x: Value) -> Value:
    return (x > 0).select(1, (x < 0).select(-1, x + 0))


def _remainder(x: Value, y: Value) -> Value:
    # The lowest integer divided by -1 would trap.
    return x % (y.compare("eq", -1).select(1, y) if x.dtype.kind == "i" else y)


def _rounds_up(remainder: Value, y: Value) -> Value:
    return remainder.compare("ne", 0) & ((remainder < 0) ^ (y < 0))


def _floor_divide(x: Value, y: Value) -> Value:
    if x.dtype.kind != "i":
        return (x / y).call("floor") if x.dtype.is_floating else x / y
    negates = y.compare("eq", -1)
    quotient = x / negates.select(1, y)
    return negates.select(-x, _rounds_up(_remainder(x, y), y).select(quotient - 1, quotient))


def _floor_modulo(x: Value, y: Value) -> Value:
    remainder = _remainder(x, y)
    return _rounds_up(remainder, y).select(remainder + y, remainder)


def _shift(direction: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    return direction(x, y.at_least(0).at_most(8 * x.dtype.size - 1))


def _comparison(relation: str) -> Callable[[Value, Value], Value]:
    return lambda x, y: x.compare(relation, y)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "Neg": operator.neg,
    "Abs": _absolute,
    "Sign": _sign,
    "Square": lambda x: x * x,
    "Sqrt": lambda x: x.call("sqrt"),
    "Floor": lambda x: x.call("floor"),
    "Ceil": lambda x: x.call("ceil"),
    "Rint": lambda x: x.call("roundeven"),
    "Exp": transcendental.exp,
    "Expm1": transcendental.expm1,
    "Log": transcendental.log,
    "Log1p": transcendental.log1p,
    "Sin": transcendental.sin,
    "Cos": transcendental.cos,
    "Tanh": transcendental.tanh,
    "Erf": transcendental.erf,
    "Erfc": transcendental.erfc,
    "IsNan": lambda x: x.compare("ne", x),
    "IsInf": lambda x: x.call("fabs").compare("eq", math.inf),
    "IsFinite": lambda x: x.call("fabs") < math.inf,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "RealDiv": operator.truediv,
    "FloorDiv": _floor_divide,
    "FloorMod": _floor_modulo,
    "TruncateMod": _remainder,
    "Pow": lambda x, y: x.call("pow", y),
    "Maximum": partial(_extreme, Value.at_least),
    "Minimum": partial(_extreme, Value.at_most),
    "CommutativeMaximum": _emit_commutative_maximum,
    "CommutativeMinimum": _emit_commutative_minimum,
    "Invert": operator.invert,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "LeftShift": partial(_shift, operator.lshift),
    "RightShift": partial(_shift, operator.rshift),
    "Less": _comparison("lt"),
    "LessEqual": _comparison("le"),
    "Greater": _comparison("gt"),
    "GreaterEqual": _comparison("ge"),
    "Equal": _comparison("eq"),
    "NotEqual": _comparison("ne"),
    "LogicalNot": operator.invert,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "SelectV2": Value.select,
}
