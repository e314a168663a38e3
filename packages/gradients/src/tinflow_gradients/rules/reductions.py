"""Gradients of reductions."""

from __future__ import annotations

import math

from tinflow_gradients.calculus import conj, real_part
from tinflow_gradients.registry import derivative
from tinflow_gradients.shapes import (
    Like,
    as_number,
    broadcast,
    cast,
    count,
    inverse_permutation,
    is_reduced,
    joined,
    rank_of,
    reduced_axes,
    reshape,
    shape_of,
    with_kept_axes,
)
from tinflow_runtime.core import Tensor, convert, dtypes, raw
from tinflow_runtime.core._tape import outline
from tinflow_runtime.ops.precision import downcast, upcast


def _sum(g: Tensor, x_like: Like, y: Tensor, keep_dims: bool) -> Tensor:
    return broadcast(with_kept_axes(g, x_like, y, keep_dims), x_like)


def _mean(g: Tensor, x_like: Like, y: Tensor, keep_dims: bool) -> Tensor:
    if isinstance(x_like, tuple) and g.ndim == 0:
        terms = math.prod(x_like)
    elif isinstance(axes := reduced_axes(y, x_like), list) and isinstance(x_like, tuple):
        terms = math.prod([x_like[axis] for axis in axes])
    else:
        terms = raw.Prod(raw.GatherV2(convert(shape_of(x_like), dtypes.int32), convert(axes, dtypes.int32), 0), 0)
    # A count above 65,504 is infinite in half precision.
    wide = upcast(g)
    return _sum(cast(wide / as_number(terms, wide.dtype), g.dtype), x_like, y, keep_dims)


def _extremum(g: Tensor, x: Tensor, y: Tensor, out: Tensor, keep_dims: bool) -> Tensor:
    like = outline(x)
    upstream = upcast(with_kept_axes(g, like, y, keep_dims))
    winners = cast(raw.Equal(x, with_kept_axes(out, like, y, keep_dims)), upstream.dtype)
    return downcast(winners * (upstream / raw.Sum(winners, y, keep_dims=True)), g.dtype)


def _product(g: Tensor, x: Tensor, y: Tensor, keep_dims: bool) -> Tensor:
    """Multiplies the elements before by those after each one. Without a division it is exact at zeros, at any order."""
    like = outline(x)
    axes = reduced_axes(y, like)
    if isinstance(axes, list):
        others = [axis for axis in range(x.rank) if axis not in axes]
        perm, split = others + axes, len(others)
    else:
        others = raw.Reshape(cast(raw.Where(~is_reduced(y, like)), dtypes.int32), [-1])
        perm, split = joined(others, axes), rank_of(x) - raw.Size(axes)
    moved = raw.Transpose(upcast(x), perm)
    rows = raw.Reshape(moved, [count(moved, 0, split), count(moved, split)])
    rest = raw.Cumprod(rows, 1, exclusive=True) * raw.Cumprod(rows, 1, exclusive=True, reverse=True)
    rest = raw.Transpose(reshape(rest, outline(moved)), inverse_permutation(perm))
    return downcast(upcast(with_kept_axes(g, like, y, keep_dims)) * conj(reshape(rest, like)), g.dtype)


def _norm(g: Tensor, x: Tensor, y: Tensor, out: Tensor, keep_dims: bool) -> Tensor:
    return x * with_kept_axes(raw.DivNoNan(real_part(g), out), outline(x), y, keep_dims)


derivative("Sum", _sum)
derivative("Mean", _mean)
derivative("Max Min", _extremum)
derivative("Prod", _product)
derivative("EuclideanNorm", _norm)
