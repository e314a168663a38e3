"""Accumulation of float16 and bfloat16 values in float32, with one rounding at the end."""

from __future__ import annotations

import numpy as np

from tinflow_runtime.core import Array, DType, Tensor, dtypes, raw

HALF_PRECISION = frozenset({dtypes.float16, dtypes.bfloat16})


def upcast(x: Tensor) -> Tensor:
    """Returns a 16-bit float tensor as float32, and any other tensor unchanged."""
    return raw.Cast(x, DstT=dtypes.float32) if x.dtype in HALF_PRECISION else x


def downcast(x: Tensor, dtype: DType) -> Tensor:
    """Rounds `x` to `dtype` if that is a 16-bit float, which reverses `upcast`. Otherwise returns `x` unchanged."""
    return raw.Cast(x, DstT=dtype) if dtype in HALF_PRECISION else x


def upcast_array(x: Array) -> Array:
    """`upcast` for a kernel's input. A kernel's result is rounded to the op's output dtype by its caller."""
    return x.astype(np.float32) if x.itemsize == 2 and x.dtype.kind not in "iu" else x
