"""Pooling and its derivatives, as reductions over windows."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from tinflow_runtime.core import Dims, Tensor, composite, convert, dims, raw
from tinflow_runtime.core.dtypes import FLOATS, REALS
from tinflow_runtime.ops.elementwise import first_shape
from tinflow_runtime.ops.precision import downcast, upcast
from tinflow_runtime.ops.reductions import identity_element
from tinflow_runtime.ops.windows import Geometry


def _geometry(shape: Dims, ksize: Dims, **attrs: Any) -> Geometry:
    return Geometry(shape, ksize, **attrs)


def _tap_numbers(geometry: Geometry) -> Tensor:
    return convert(np.arange(math.prod(geometry.size), dtype=np.int32).reshape(*geometry.size, 1))


def _per_window(geometry: Geometry, x: Tensor) -> Tensor:
    return raw.Reshape(x, [*x.dims[:-1], *[1] * geometry.rank, x.dims[-1]])


def _winners(geometry: Geometry, x: Tensor, pooled: Tensor) -> Tensor:
    """The number of the first tap of each window that holds its maximum."""
    windows = geometry.windows(geometry.enter(x), identity_element("Max", x.dtype))
    hits = raw.Equal(windows, _per_window(geometry, geometry.enter_gradient(pooled, geometry.channels)))
    return raw.Min(raw.SelectV2(hits, _tap_numbers(geometry), math.prod(geometry.size)), geometry.window_axes)


def _max_pool(geometry: Geometry, x: Tensor) -> Tensor:
    return raw.Max(geometry.windows(geometry.enter(x), identity_element("Max", x.dtype)), geometry.window_axes)


def _max_pool_grad(geometry: Geometry, x: Tensor, pooled: Tensor, g: Tensor) -> Tensor:
    def combine(taps: Tensor, winners: Tensor, g: Tensor) -> Tensor:
        won = raw.Equal(geometry.per_phase(winners), taps)
        return raw.Sum(raw.SelectV2(won, geometry.per_phase(g), 0), geometry.window_axes)

    g = geometry.enter_gradient(g, geometry.channels)
    return geometry.spread(combine, _tap_numbers(geometry), _winners(geometry, x, pooled), g, fill=-1)


def _max_pool_grad_grad(geometry: Geometry, x: Tensor, pooled: Tensor, g: Tensor) -> Tensor:
    won = raw.Equal(_per_window(geometry, _winners(geometry, x, pooled)), _tap_numbers(geometry))
    return raw.Sum(raw.SelectV2(won, geometry.windows(geometry.enter(g)), 0), geometry.window_axes)


def _pixels_per_window(geometry: Geometry) -> Any:
    """Padding does not count towards an average."""
    if not any(map(any, geometry.paddings)):
        return math.prod(geometry.size)
    counts = []
    for axis, (before, _) in enumerate(geometry.paddings):
        starts = np.arange(geometry.positions[axis]) * geometry.strides[axis] - before
        counts.append(np.minimum(starts + geometry.size[axis], geometry.image[axis]) - np.maximum(starts, 0))
    return reduce(np.multiply.outer, counts)[..., None]


def _avg_pool(geometry: Geometry, x: Tensor) -> Tensor:
    totals = raw.Sum(geometry.windows(geometry.enter(upcast(x))), geometry.window_axes)
    if math.prod(geometry.size) == 1:
        totals += 0  # As in TensorFlow, the sum starts from 0.0, so it is never -0.0.
    return downcast(totals / _pixels_per_window(geometry), x.dtype)


def _avg_pool_grad(geometry: Geometry, _: list[int], g: Tensor) -> Tensor:
    def combine(taps: Tensor, share: Tensor) -> Tensor:
        return raw.Sum(raw.SelectV2(taps, geometry.per_phase(share), 0), geometry.window_axes)

    share = geometry.enter_gradient(upcast(g), geometry.channels) / _pixels_per_window(geometry)
    return downcast(geometry.spread(combine, convert(np.ones((*geometry.size, 1), bool)), share, fill=False), g.dtype)


def _define(signature: str, rank: int, function: Any, explicit: bool = False, **options: Any) -> None:
    """Defines a pooling op whose first input is the image, or the image's shape."""

    def run(args: tuple[Any, ...], **attrs: Any) -> Tensor:
        geometry = _geometry(tuple(args[0]) if isinstance(args[0], list) else args[0].dims, **attrs)
        return geometry.leave(function(geometry, *args))

    default_format = "NHWC" if rank == 2 else "NDHWC"

    def body(*args: Any, ksize: Dims, strides: Dims, padding: str, data_format: str = default_format) -> Tensor:
        return run(args, ksize=ksize, strides=strides, padding=padding, data_format=data_format)

    def padded_body(
        *args: Any,
        ksize: Dims,
        strides: Dims,
        padding: str,
        explicit_paddings: Dims = (),
        data_format: str = default_format,
    ) -> Tensor:
        return run(
            args,
            ksize=ksize,
            strides=strides,
            padding=padding,
            data_format=data_format,
            explicit_paddings=explicit_paddings,
        )

    def pooled_shape(x: Tensor, *_: Tensor, **attrs: Any) -> Dims:
        geometry = _geometry(x.dims_of_rank(rank + 2, "the input"), **attrs)
        return geometry.output_shape(geometry.channels)

    composite(signature, **{"rule": pooled_shape, **options})(padded_body if explicit else body)


_GRAD = "(orig_input: {0}, orig_output: {0}, grad: T) -> output: T"
for _suffix, _rank in (("", 2), ("3D", 3)):
    _define(f"MaxPool{_suffix}(input: T) -> output: T", _rank, _max_pool, _rank == 2, T=REALS)
    _define(
        f"MaxPool{_suffix}Grad" + _GRAD.format("T" if _rank == 2 else "TInput"),
        _rank,
        _max_pool_grad,
        _rank == 2,
        rule=first_shape,
        T=REALS,
    )
    _define(f"MaxPool{_suffix}GradGrad" + _GRAD.format("T"), _rank, _max_pool_grad_grad, T=REALS)
    _define(f"AvgPool{_suffix}({'value' if _rank == 2 else 'input'}: T) -> output: T", _rank, _avg_pool, T=FLOATS)
    _define(
        f"AvgPool{_suffix}Grad(orig_input_shape: int32, grad: T) -> output: T", _rank, _avg_pool_grad,
        rule=lambda shape, g: dims.sizes(shape), by_value=["orig_input_shape"], T=FLOATS,
    )  # fmt: skip
