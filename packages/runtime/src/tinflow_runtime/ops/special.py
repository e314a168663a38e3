"""The rarer elementwise functions: trigonometry, and the parts of complex numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Array, Dims, DType, Tensor, composite, dims, dtypes, primitive, raw
from tinflow_runtime.core.dtypes import COMPLEX, FLOATS, INEXACT, INTEGERS, NUMBERS, REALS
from tinflow_runtime.ops.elementwise import ELEMENTWISE, broadcast_shape, elementwise, first_shape

_WIDE = frozenset({dtypes.float32, dtypes.float64})

for _name, _ufunc in {
    "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh,
    "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh,
}.items():  # fmt: skip
    elementwise(f"{_name}(x: T) -> y: T", _ufunc, T=INEXACT)
elementwise("Atan2(y: T, x: T) -> z: T", np.arctan2, T=FLOATS)
elementwise("NextAfter(x1: T, x2: T) -> output: T", np.nextafter, T=_WIDE)
elementwise("PopulationCount(x: T) -> y: uint8", lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")), T=INTEGERS)


def _check_parts(whole: DType, part: DType) -> None:
    if whole.real_dtype is not part:
        raise InvalidArgumentError(f"the parts of {whole.name} are {whole.real_dtype.name}, not {part.name}")


def _complex_kernel(real: Array, imag: Array, *, Tout: DType) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), Tout.numpy)
    result.real, result.imag = real, imag
    return result


@primitive("Complex(real: T, imag: T) -> out: Tout", kernel=_complex_kernel, T=_WIDE, Tout=COMPLEX)
def _complex(real: Tensor, imag: Tensor, *, Tout: DType = dtypes.complex64) -> Dims:
    _check_parts(Tout, real.dtype)
    return broadcast_shape(real, imag)


def _part(name: str, kernel: Callable[[Array], Any]) -> None:
    @primitive(f"{name}(input: T) -> output: Tout", kernel=kernel, T=COMPLEX, Tout=_WIDE)
    def _rule(x: Tensor, *, Tout: DType = dtypes.float32) -> Dims | None:
        _check_parts(x.dtype, Tout)
        return x.known_dims


_part("Real", lambda x: x.real.copy())
_part("Imag", lambda x: x.imag.copy())
_part("Angle", lambda x: np.angle(x))
ELEMENTWISE.update(("Complex", "Real", "Imag", "Angle"))


@composite("Inv(x: T) -> y: T", T=INEXACT)
def _inv(x: Tensor) -> Tensor:
    return raw.Reciprocal(x)


@composite("Mod(x: T, y: T) -> z: T", checked=["y"], T=REALS)
def _mod(x: Tensor, y: Tensor) -> Tensor:
    return raw.TruncateMod(x, y)


@composite("Xlogy(x: T, y: T) -> z: T", T=INEXACT)
def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    return raw.MulNoNan(raw.Log(y), x)


@composite("Xlog1py(x: T, y: T) -> z: T", T=INEXACT)
def _xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return raw.MulNoNan(raw.Log1p(y), x)


@composite("Xdivy(x: T, y: T) -> z: T", T=INEXACT)
def _xdivy(x: Tensor, y: Tensor) -> Tensor:
    return raw.SelectV2(raw.Equal(x, 0), 0, x / y)


@composite("ApproximateEqual(x: T, y: T) -> z: bool", T=NUMBERS)
def _approximate_equal(x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    dims.merge(x.known_dims, y.known_dims)
    return abs(x - y) < tolerance


@composite("ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> output: T", rule=first_shape, T=REALS)
def _clip_by_value(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    for bound in (low, high):
        if bound.ndim:
            dims.merge(bound.dims, x.known_dims)
    return raw.Maximum(raw.Minimum(x, high), low)


def _chain_rule(name: str, slope: Callable[[Tensor], Tensor]) -> None:
    """Defines the op by which TensorFlow's graphs take a gradient `dy` back through a function, given its result."""

    @composite(
        f"{name}Grad(y: T, dy: T) -> z: T", rule=lambda y, dy: dims.merge(y.known_dims, dy.known_dims), T=INEXACT
    )
    def _body(y: Tensor, dy: Tensor) -> Tensor:
        factor = slope(raw.Conj(y) if y.dtype.is_complex and name not in ("Tanh", "Sigmoid") else y)
        return raw.MulNoNan(factor, dy) if name in ("Sqrt", "Rsqrt") else dy * factor


_chain_rule("Tanh", lambda y: 1 - y * y)
_chain_rule("Sigmoid", lambda y: y * (1 - y))
_chain_rule("Sqrt", lambda y: 0.5 / y)
_chain_rule("Rsqrt", lambda y: -0.5 * y * y * y)
_chain_rule("Reciprocal", lambda y: -y * y)
_chain_rule("Inv", lambda y: -y * y)
