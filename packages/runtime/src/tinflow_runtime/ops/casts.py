"""Conversions between dtypes.

C leaves the conversion of an out-of-range float to an integer undefined, and CPUs differ. Here the float is truncated
to the dtype that `get_intermediate_dtype` returns, or replaced by that dtype's minimum if it is NaN or does not fit.
That integer then wraps around. This is the result of TensorFlow's scalar code on x86-64.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tinflow_env.errors import UnimplementedError
from tinflow_runtime.core import Array, Dims, DType, Tensor, dims, dtypes, primitive
from tinflow_runtime.core.dtypes import NUMBERS
from tinflow_runtime.ops import _floats
from tinflow_runtime.ops.precision import HALF_PRECISION

MANTISSA_BITS = {dtypes.bfloat16: 7, dtypes.float16: 10, dtypes.float32: 23, dtypes.float64: 52}


def get_intermediate_dtype(destination: DType) -> DType:
    """Returns the signed dtype through which a float is converted to the integer dtype `destination`.

    uint64 also keeps the values in `[2**63, 2**64)`, which int64 cannot represent.
    """
    return dtypes.int64 if destination.size == 8 or destination is dtypes.uint32 else dtypes.int32


def count_truncated_bits(source: DType, destination: DType) -> int:
    """Returns how many low mantissa bits a `Cast` with `Truncate=True` clears before it converts."""
    if not {source, destination} <= dtypes.INEXACT:
        return 0
    if destination is dtypes.bfloat16 and source is not dtypes.float32:
        return 0  # TensorFlow rounds these regardless of `Truncate`.
    return max(MANTISSA_BITS[source.real_dtype] - MANTISSA_BITS[destination.real_dtype], 0)


def _clear_low_bits(x: Array, bit_count: int) -> Array:
    parts = np.ascontiguousarray(x).view(x.real.dtype)
    cleared = (parts.view(f"i{parts.itemsize}") & -(1 << bit_count)).view(parts.dtype)
    # A NaN whose payload is entirely in the low bits would become infinite.
    return np.where(np.isnan(parts), parts, cleared).view(x.dtype).reshape(x.shape)


def create_integer_converter(source: DType, destination: DType) -> Callable[[Array], Array]:
    """Returns the kernel that casts from the float dtype `source` to the integer dtype `destination`."""
    arguments = destination.numpy, get_intermediate_dtype(destination).size
    if source in HALF_PRECISION:
        return lambda x: _floats.convert_to_integers(x.astype(np.float32), *arguments)
    return lambda x: _floats.convert_to_integers(x, *arguments)


def _cast_array(x: Array, *, DstT: DType, Truncate: bool = False) -> Array:
    if x.dtype == object:
        return x if DstT in dtypes.INDICES else x.astype(DstT.numpy, copy=False)  # A partly known shape stays as it is.
    source = dtypes.as_dtype(x.dtype)
    if Truncate and (bit_count := count_truncated_bits(source, DstT)):
        x = _clear_low_bits(x, bit_count)
    if source.is_complex and DstT in dtypes.REALS:
        x = x.real
    if source in dtypes.INEXACT and DstT.is_integer:
        return create_integer_converter(source.real_dtype, DstT)(x)
    return x.astype(DstT.numpy, copy=False)


# The compiler's constant folding passes `DstT` alone.
@primitive("Cast(x: SrcT) -> y: DstT", kernel=lambda x, **attrs: _cast_array(x, **attrs))
def _cast(x: Tensor, *, DstT: DType, Truncate: bool = False) -> Dims | None:
    if DstT is not x.dtype and {x.dtype.kind, DstT.kind} & {"S", "O"}:
        raise UnimplementedError(f"cannot cast {x.dtype.name} to {DstT.name}")
    return x.known_dims


def _bitcast_kernel(x: Array, *, type: DType) -> Array:
    shape = (
        (*x.shape, x.itemsize // type.size) if x.itemsize > type.size else x.shape[: x.ndim - (x.itemsize < type.size)]
    )
    return np.ascontiguousarray(x).reshape(-1).view(type.numpy).reshape(shape)


@primitive("Bitcast(input: T) -> output: type", kernel=_bitcast_kernel, T=NUMBERS, type=NUMBERS)
def _bitcast(x: Tensor, *, type: DType) -> Dims:
    if x.dtype.size >= type.size:
        return x.dims if x.dtype.size == type.size else (*x.dims, x.dtype.size // type.size)
    dims.same_size(x.dims[-1] if x.dims else 1, type.size // x.dtype.size, "the last size and the ratio of the widths")
    return x.dims[:-1]
