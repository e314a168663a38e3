"""Reductions and running totals along axes.

`axis` is an int or a list of them, and None for all axes. With `keepdims` a reduced axis stays, with size 1.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from tinflow_runtime.api.conversion import DTypeLike, TensorLike, cast
from tinflow_runtime.api.elementwise import conj, real
from tinflow_runtime.core import Tensor, convert, dtypes, raw
from tinflow_runtime.ops.precision import downcast, upcast

__all__ = [
    "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "cumulative_logsumexp", "l2_normalize", "reduce_all",
    "reduce_any", "reduce_euclidean_norm", "reduce_logsumexp", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod",
    "reduce_std", "reduce_sum", "reduce_variance", "zero_fraction",
]  # fmt: skip


@cache
def _all_axes(rank: int) -> tuple[int, ...]:
    return tuple(range(rank))


def _reduce(op: Any, x: TensorLike, axis: Any, keepdims: Any, name: str | None) -> Tensor:
    if axis is None:
        x = convert(x)
        rank = x.ndim
        axis = raw.Range(0, raw.Rank(x), 1) if rank is None else _all_axes(rank)
    return op(x, axis, keep_dims=True, name=name) if keepdims else op(x, axis, name=name)


def reduce_sum(input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Returns the sum along `axis`, or of all elements."""
    return _reduce(raw.Sum, input_tensor, axis, keepdims, name)


def reduce_mean(input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Returns the mean along `axis`, or of all elements. The mean of integers is truncated."""
    return _reduce(raw.Mean, input_tensor, axis, keepdims, name)


def reduce_prod(input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Returns the product along `axis`, or of all elements."""
    return _reduce(raw.Prod, input_tensor, axis, keepdims, name)


def reduce_max(input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Returns the largest element along `axis`, or of all."""
    return _reduce(raw.Max, input_tensor, axis, keepdims, name)


def reduce_min(input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Returns the smallest element along `axis`, or of all."""
    return _reduce(raw.Min, input_tensor, axis, keepdims, name)


def reduce_all(input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Returns whether every boolean along `axis`, or in the tensor, is true."""
    return _reduce(raw.All, input_tensor, axis, keepdims, name)


def reduce_any(input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Returns whether any boolean along `axis`, or in the tensor, is true."""
    return _reduce(raw.Any, input_tensor, axis, keepdims, name)


def reduce_euclidean_norm(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Returns the root of the sum of squared magnitudes along `axis`, or of all elements."""
    return _reduce(raw.EuclideanNorm, input_tensor, axis, keepdims, name)


def reduce_logsumexp(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Returns `log(reduce_sum(exp(input_tensor)))` without overflow."""
    original = convert(input_tensor)
    x = upcast(original)
    peak = reduce_max(x, axis, keepdims=True)
    # The shift cancels out of the result, so it carries no gradient. An infinite one would make NaN.
    shift = raw.StopGradient(raw.SelectV2(raw.IsFinite(peak), peak, 0))
    total = raw.Log(reduce_sum(raw.Exp(x - shift), axis, keepdims))
    return downcast(raw.AddV2(total, shift if keepdims else reduce_max(shift, axis), name=name), original.dtype)


def reduce_variance(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Returns the mean squared distance from the mean, along `axis` or of all elements."""
    original = convert(input_tensor)
    x = upcast(original)
    deviation = x - reduce_mean(x, axis, keepdims=True)
    if x.dtype.is_integer:
        raise TypeError(f"The variance needs floats or complex numbers, not {x.dtype.name}")
    squares = real(conj(deviation) * deviation) if x.dtype.is_complex else raw.Square(deviation)
    return downcast(reduce_mean(squares, axis, keepdims, name), original.dtype)


def reduce_std(input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """Returns the square root of `reduce_variance`."""
    x = convert(input_tensor)
    return downcast(raw.Sqrt(reduce_variance(upcast(x), axis, keepdims), name=name), x.dtype)


def count_nonzero(
    input: TensorLike,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: DTypeLike = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    """Counts the elements that are not zero, false or the empty string."""
    x = convert(input)
    present = x if x.dtype.is_bool else raw.NotEqual(x, x.dtype.zero)
    return cast(reduce_sum(cast(present, dtypes.int64), axis, bool(keepdims)), dtype, name)


def zero_fraction(value: TensorLike, name: str | None = None) -> Tensor:
    """Returns the share of the elements that are zero, as float32."""
    x = convert(value)
    return reduce_mean(cast(raw.Equal(x, x.dtype.zero), dtypes.float32), name=name)


def argmax(
    input: TensorLike, axis: Any = None, output_type: DTypeLike = dtypes.int64, name: str | None = None
) -> Tensor:
    """Returns the position of the first largest element along `axis`, which is 0 if not given."""
    return raw.ArgMax(input, 0 if axis is None else axis, output_type=dtypes.as_dtype(output_type), name=name)


def argmin(
    input: TensorLike, axis: Any = None, output_type: DTypeLike = dtypes.int64, name: str | None = None
) -> Tensor:
    """Returns the position of the first smallest element along `axis`, which is 0 if not given."""
    return raw.ArgMin(input, 0 if axis is None else axis, output_type=dtypes.as_dtype(output_type), name=name)


def cumsum(
    x: TensorLike, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Returns the running sum along `axis`. With `exclusive` each element is left out of its own."""
    return raw.Cumsum(x, axis, exclusive=exclusive, reverse=reverse, name=name)


def cumprod(
    x: TensorLike, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Returns the running product along `axis`. With `exclusive` each element is left out of its own."""
    return raw.Cumprod(x, axis, exclusive=exclusive, reverse=reverse, name=name)


def cumulative_logsumexp(
    x: TensorLike, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Returns the running `reduce_logsumexp` along `axis`. With `exclusive` each element is left out of its own."""
    return raw.CumulativeLogsumexp(x, axis, exclusive=exclusive, reverse=reverse, name=name)


def l2_normalize(
    x: TensorLike, axis: Any = None, epsilon: float = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    """Scales `x` to length 1 along `axis`; a squared length below `epsilon` counts as that. `dim` is `axis`."""
    original = convert(x)
    x = upcast(original)
    squares = real(conj(x) * x) if x.dtype.is_complex else raw.Square(x)
    total = reduce_sum(squares, axis if dim is None else dim, keepdims=True)
    minimum = upcast(convert(epsilon, total.dtype))
    return downcast(raw.Mul(x, cast(raw.Rsqrt(raw.Maximum(total, minimum)), x.dtype), name=name), original.dtype)
