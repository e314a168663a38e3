"""Reductions over axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, composite, dims, dtypes, primitive, raw
from tinflow_runtime.core.dtypes import BOOL, INTEGERS, NUMBERS, REALS
from tinflow_runtime.ops import _floats
from tinflow_runtime.ops.elementwise import first_rank
from tinflow_runtime.ops.precision import downcast, upcast, upcast_array


def reduced_shape(x: Tensor, axes: int | list[int], *, keep_dims: bool = False) -> Dims:
    """The shape rule of a reduction."""
    listed = axes if isinstance(axes, list) else [axes]
    if not dims.known(*listed):
        return (UNKNOWN,) * (x.rank if keep_dims else x.rank - len(listed))
    reduced = dims.axis_indices(listed, x.rank)
    return tuple(1 if axis in reduced else size for axis, size in enumerate(x.dims) if keep_dims or axis not in reduced)


def kept_rank(x: Tensor, axes: Tensor, *, keep_dims: bool) -> Dims | None:
    """The shape of a reduction over an unknown number of axes."""
    return first_rank(x) if keep_dims else None


def identity_element(name: str, dtype: DType) -> Any:
    """What the reduction of this name gives for no elements."""
    if name == "Max":
        return -math.inf if dtype.is_floating else dtype.min
    if name == "Min":
        return math.inf if dtype.is_floating else dtype.max
    return {"Sum": 0, "Prod": 1, "All": True, "Any": False}[name]


def _accumulator(x: Array) -> Any:
    """Floats are summed in double precision, because NumPy sums an outer axis one row after another."""
    kind = "O" if x.dtype == object else dtypes.as_dtype(x.dtype).kind
    return {"f": np.float64, "c": np.complex128}.get(kind, x.dtype)


def reduce_with_ordered_zeros(reduce_extrema: Callable[[Array], Array], x: Array) -> Array:
    """Returns `reduce_extrema(x)`, an array of maxima or minima, with -0.0 ordered below 0.0.

    NumPy's choice between the two depends on the CPU and on the order of the elements.
    """
    result = reduce_extrema(x)
    if x.dtype.kind in "iuO" or not _floats.depends_on_zero_order(result, x):
        return result
    # The extremum of the bit patterns, read as signed integers, has the correct sign.
    is_negative = reduce_extrema(x.view(f"i{x.itemsize}")) < 0
    return np.where(result == 0, np.where(is_negative, -0.0, 0.0).astype(x.dtype), result)


def _reduction(name: str, ufunc: Any, type_name: str, **allowed: frozenset[DType]) -> None:
    def kernel(x: Array, axes: int | list[int], *, keep_dims: bool) -> Array:
        axis = tuple(axes) if isinstance(axes, list) else (axes,)
        if name == "Sum":
            total = ufunc.reduce(x, axis, _accumulator(x), None, keep_dims)
            # NumPy adds even a single term to 0.0, which loses the sign of -0.0.
            return x.reshape(total.shape) if x.dtype != object and total.size == x.size else total
        if not x.size:
            return ufunc.reduce(x, axis, x.dtype, None, keep_dims, identity_element(name, dtypes.as_dtype(x.dtype)))
        if name in ("Max", "Min"):
            return reduce_with_ordered_zeros(lambda x: ufunc.reduce(x, axis, None, None, keep_dims), x)
        x = upcast_array(x)
        return ufunc.reduce(x, axis, x.dtype, None, keep_dims)

    signature = f"{name}(input: {type_name}, reduction_indices: Tidx) -> output: {type_name}"
    primitive(signature, kernel=kernel, fallback=kept_rank, by_value=["reduction_indices"], **allowed)(reduced_shape)


_reduction("Sum", np.add, "T", T=NUMBERS)
_reduction("Prod", np.multiply, "T", T=NUMBERS)
_reduction("Max", np.maximum, "T", T=REALS)
_reduction("Min", np.minimum, "T", T=REALS)
_reduction("All", np.logical_and, "bool")
_reduction("Any", np.logical_or, "bool")


@composite(
    "Mean(input: T, reduction_indices: Tidx) -> output: T",
    rule=reduced_shape,
    fallback=kept_rank,
    by_value=["reduction_indices"],
    T=NUMBERS,
)
def _mean(x: Tensor, axes: int | list[int], *, keep_dims: bool = False) -> Tensor:
    count = int(math.prod(x.dims[axis] for axis in dims.axis_indices(axes, x.rank)))
    if x.dtype.is_integer:
        total = raw.Sum(raw.Cast(x, DstT=dtypes.int64), axes, keep_dims=keep_dims)
        return raw.Cast(raw.Div(total, max(count, 1)), DstT=x.dtype)
    total = raw.Sum(upcast(x), axes, keep_dims=keep_dims)
    return downcast(total / (max(count, 1) if x.dtype.is_complex else count), x.dtype)


def _arg_shape(x: Tensor, axis: int) -> Dims:
    if isinstance(axis, list):
        raise InvalidArgumentError(f"the axis must be a scalar, but is {axis}")
    if dims.known(axis) and dims.known(size := x.dims[dims.axis_index(axis, x.rank)]) and size == 0:
        raise InvalidArgumentError(f"Reduction axis {axis} is empty")
    return reduced_shape(x, axis)


def _arg_extremum(name: str, extremum: Callable[..., Tensor], worst: float) -> None:
    signature = f"{name}(input: T, dimension: Tidx) -> output: output_type"

    @composite(signature, rule=_arg_shape, by_value=["dimension"], T=REALS | BOOL, output_type=INTEGERS)
    def _body(x: Tensor, axis: int, *, output_type: DType = dtypes.int64) -> Tensor:
        if x.dtype.is_floating:
            x = raw.SelectV2(raw.IsNan(x), worst, x)  # TensorFlow never picks a NaN over a number.
        elif x.dtype.is_bool:
            x = raw.Cast(x, DstT=dtypes.uint8)
        size = x.dims[axis]
        positions = raw.Reshape(raw.Range(0, size, 1), [size] + [1] * (x.rank - 1 - axis % x.rank))
        hits = raw.SelectV2(raw.Equal(x, extremum(x, axis, keep_dims=True)), positions, size)
        return raw.Cast(raw.Min(hits, axis), DstT=output_type)


_arg_extremum("ArgMax", raw.Max, -math.inf)
_arg_extremum("ArgMin", raw.Min, math.inf)
