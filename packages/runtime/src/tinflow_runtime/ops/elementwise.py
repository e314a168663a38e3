"""The elementwise primitives, and the arithmetic that is composed of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import (
    UNKNOWN,
    Array,
    Dims,
    DType,
    Op,
    Spec,
    Tensor,
    composite,
    convert,
    dims,
    dtypes,
    primitive,
    raw,
)
from tinflow_runtime.core.dtypes import COMPLEX, FLOATS, INEXACT, INTEGERS, NUMBERS, REALS, STRING
from tinflow_runtime.ops import _floats, _ufuncs
from tinflow_runtime.ops.precision import downcast, upcast

#: The names of the primitives that broadcast their inputs and compute each element on its own.
ELEMENTWISE: set[str] = {"Cast", "Equal", "NotEqual"}


def broadcast_shape(*inputs: Tensor) -> Dims:
    """The shape rule of an op that broadcasts its inputs."""
    return dims.broadcast(*[x.dims for x in inputs])


def first_shape(x: Tensor, *_: Any) -> Dims | None:
    """The shape rule of an op whose output is shaped like its first input."""
    return x.known_dims


def first_rank(x: Tensor, *_: Any) -> Dims | None:
    """The shape rule of an op whose output has the rank of its first input."""
    return None if x.ndim is None else (UNKNOWN,) * x.ndim


def same_shape(*inputs: Tensor) -> Dims | None:
    """The shape rule of an op whose inputs and output all have one shape."""
    return reduce(dims.merge, [x.known_dims for x in inputs])


def elementwise(signature: str, kernel: Callable[..., Any], **options: Any) -> None:
    """Defines an elementwise primitive."""
    ELEMENTWISE.add(Op(signature, None, kernel=kernel, rule=broadcast_shape, **options).name)


def _unary(name: str, kernel: Callable[..., Any], allowed: frozenset[DType], result: str = "T") -> None:
    elementwise(f"{name}(x: T) -> y: {result}", kernel, T=allowed)


def _binary(
    name: str, kernel: Callable[..., Any], allowed: frozenset[DType], result: str = "T", **options: Any
) -> None:
    elementwise(f"{name}(x: T, y: T) -> z: {result}", kernel, T=allowed, **options)


def _dividing(ufunc: np.ufunc) -> Callable[[Array, Array], Array]:
    def kernel(x: Array, y: Array) -> Array:
        result = ufunc(x, y)
        if y.dtype.kind in "iu" and np.size(result) and not y.all():
            raise InvalidArgumentError("Integer division by zero")
        return result

    return kernel


def _floor_divide(x: Array, y: Array) -> Array:
    return _dividing(np.floor_divide)(x, y) if x.dtype.kind in "iuO" else np.floor(x / y)


def _sign(x: Array) -> Array:
    # Only the loop for bfloat16 returns -0.0 for -0.0.
    return np.sign(x) + 0 if x.itemsize == 2 else np.sign(x)


def _floor_modulo(x: Array, y: Array) -> Array:
    remainder = _dividing(np.remainder)(x, y)
    if x.dtype.kind in "iuO" or not _floats.has_zeros(remainder):
        return remainder
    # A zero has the sign of `x` in TensorFlow, and that of `y` in NumPy.
    return np.where(remainder == 0, np.copysign(remainder, x), remainder)


def in_double(function: Callable[[float], float]) -> Callable[[Array], Array]:
    """Makes a kernel of a function from `math` that NumPy lacks."""
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _shifting(ufunc: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda x, y: ufunc(x, np.clip(y, 0, 8 * x.itemsize - 1))


_unary("Neg", np.negative, NUMBERS)
_unary("Abs", np.absolute, REALS)
_unary("Sign", _sign, NUMBERS)
_unary("Square", np.square, NUMBERS)
_unary("Sqrt", np.sqrt, INEXACT)
_unary("Exp", np.exp, INEXACT)
_unary("Expm1", np.expm1, INEXACT)
_unary("Log", np.log, INEXACT)
_unary("Log1p", np.log1p, INEXACT)
_unary("Sin", np.sin, INEXACT)
_unary("Cos", np.cos, INEXACT)
_unary("Tanh", np.tanh, INEXACT)
_unary("Erf", in_double(math.erf), FLOATS)
_unary("Erfc", in_double(math.erfc), FLOATS)
_unary("Floor", np.floor, FLOATS)
_unary("Ceil", np.ceil, FLOATS)
_unary("Rint", np.rint, FLOATS)
_unary("Invert", np.invert, INTEGERS)
_unary("IsNan", np.isnan, FLOATS, "bool")
_unary("IsInf", np.isinf, FLOATS, "bool")
_unary("IsFinite", np.isfinite, FLOATS, "bool")

_binary("AddV2", np.add, NUMBERS | STRING)
_binary("Sub", np.subtract, NUMBERS)
_binary("Mul", np.multiply, NUMBERS)
_binary("RealDiv", np.true_divide, INEXACT)
_binary("FloorDiv", _floor_divide, REALS, checked=["y"])
_binary("FloorMod", _floor_modulo, REALS, checked=["y"])
_binary("TruncateMod", _dividing(np.fmod), REALS, checked=["y"])
# Not the bare ufunc, whose integer loops report a negative exponent in a way that only NumPy's own caller sees.
_binary("Pow", lambda x, y: _ufuncs.power(x, y), NUMBERS)
_binary("Maximum", _ufuncs.maximum, REALS)
_binary("Minimum", _ufuncs.minimum, REALS)
_binary("BitwiseAnd", np.bitwise_and, INTEGERS)
_binary("BitwiseOr", np.bitwise_or, INTEGERS)
_binary("BitwiseXor", np.bitwise_xor, INTEGERS)
_binary("LeftShift", _shifting(np.left_shift), INTEGERS)
_binary("RightShift", _shifting(np.right_shift), INTEGERS)
_binary("Less", np.less, REALS, "bool")
_binary("LessEqual", np.less_equal, REALS, "bool")
_binary("Greater", np.greater, REALS, "bool")
_binary("GreaterEqual", np.greater_equal, REALS, "bool")

elementwise("LogicalNot(x: bool) -> y: bool", np.logical_not)
elementwise("LogicalAnd(x: bool, y: bool) -> z: bool", np.logical_and)
elementwise("LogicalOr(x: bool, y: bool) -> z: bool", np.logical_or)
elementwise("SelectV2(condition: bool, t: T, e: T) -> output: T", np.where)


def _equality(name: str, ufunc: np.ufunc, if_incompatible: bool) -> None:
    def kernel(x: Array, y: Array) -> Any:
        try:
            return ufunc(x, y)
        except ValueError:
            return if_incompatible

    @primitive(f"{name}(x: T, y: T) -> z: bool", kernel=kernel)
    def _rule(x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Dims:
        try:
            return broadcast_shape(x, y)
        except InvalidArgumentError:
            if incompatible_shape_error:
                raise
            return ()


_equality("Equal", np.equal, False)
_equality("NotEqual", np.not_equal, True)


@primitive("ComplexAbs(x: T) -> y: Tout", kernel=lambda x: np.abs(x), T=COMPLEX)
def _complex_abs(x: Tensor, *, Tout: DType = dtypes.float32) -> Dims | None:
    return x.known_dims


@composite("Add(x: T, y: T) -> z: T", T=NUMBERS | STRING)
def _add(x: Tensor, y: Tensor) -> Tensor:
    return x + y


def _sum_spec(inputs: tuple[Tensor, ...]) -> Spec:
    contents = reduce(Spec.generalize, [x.spec for x in inputs]).contents
    return Spec(inputs[0].dtype, reduce(dims.merge, [x.known_dims for x in inputs]), contents)


@composite("AddN(inputs: N*T) -> sum: T", rule=_sum_spec)
def _add_n(inputs: tuple[Tensor, ...]) -> Tensor:
    dtype = inputs[0].dtype
    if len(inputs) == 1:
        return raw.Identity(inputs[0])
    return downcast(reduce(raw._AddLists if dtype is dtypes.variant else raw.AddV2, map(upcast, inputs)), dtype)


@composite("Reciprocal(x: T) -> y: T", T=INEXACT)
def _reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@composite("Rsqrt(x: T) -> y: T", T=INEXACT)
def _rsqrt(x: Tensor) -> Tensor:
    return 1 / raw.Sqrt(x)


@composite("Round(x: T) -> y: T", T=REALS)
def _round(x: Tensor) -> Tensor:
    return raw.Rint(x) if x.dtype.is_floating else raw.Identity(x)


@composite("SquaredDifference(x: T, y: T) -> z: T", T=NUMBERS)
def _squared_difference(x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return raw.Conj(difference) * difference if x.dtype.is_complex else raw.Square(difference)


@composite("TruncateDiv(x: T, y: T) -> z: T", checked=["y"], T=REALS)
def _truncate_div(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_integer:
        return (x - raw.TruncateMod(x, y)) // y
    quotient = x / y
    return raw.SelectV2(quotient < 0, raw.Ceil(quotient), raw.Floor(quotient))


@composite("Div(x: T, y: T) -> z: T", checked=["y"], T=NUMBERS)
def _div(x: Tensor, y: Tensor) -> Tensor:
    return raw.TruncateDiv(x, y) if x.dtype.is_integer else x / y


@composite("DivNoNan(x: T, y: T) -> z: T", T=INEXACT)
def _div_no_nan(x: Tensor, y: Tensor) -> Tensor:
    return raw.SelectV2(raw.Equal(y, 0), 0, x / y)


@composite("MulNoNan(x: T, y: T) -> z: T", T=INEXACT)
def _mul_no_nan(x: Tensor, y: Tensor) -> Tensor:
    return raw.SelectV2(raw.Equal(y, 0), 0, x * y)


@composite(
    "Select(condition: bool, t: T, e: T) -> output: T", rule=lambda _, t, e: dims.merge(t.known_dims, e.known_dims)
)
def _select(condition: Tensor, t: Tensor, e: Tensor) -> Tensor:
    # A vector picks whole rows here, where broadcasting would have it pick columns.
    if condition.rank == 1 and t.rank > 1:
        condition = raw.Reshape(condition, [-1] + [1] * (t.rank - 1))
    return raw.SelectV2(condition, t, e)


@composite("Conj(input: T) -> output: T", rule=first_shape, T=NUMBERS)
def _conj(x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return raw.Identity(x)
    parts = raw.Bitcast(x, type=x.dtype.real_dtype)
    return raw.Bitcast(parts * convert([1, -1], parts.dtype), type=x.dtype)
