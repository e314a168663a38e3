"""Batch normalisation and local response normalisation, with their derivatives."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Dims, Tensor, composite, convert, dims, raw
from tinflow_runtime.core.dtypes import FLOATS
from tinflow_runtime.ops.elementwise import same_shape
from tinflow_runtime.ops.indexing import pad_or_crop
from tinflow_runtime.ops.precision import downcast, upcast


class _Channels:
    """The channel axis of a batch of images or volumes."""

    def __init__(self, x: Tensor, data_format: str) -> None:
        if x.rank not in (4, 5):
            raise InvalidArgumentError("the input must have rank 4 or 5")
        self.axis = 1 if data_format.startswith("NC") else x.rank - 1
        self.others = [axis for axis in range(x.rank) if axis != self.axis]
        self.count = x.dims[self.axis]
        self.samples = math.prod(x.dims[axis] for axis in self.others)

    def spread(self, vector: Tensor) -> Tensor:
        """Shapes a value per channel so that it broadcasts against the input."""
        return raw.Reshape(vector, [-1] + [1] * (len(self.others) - 1)) if self.axis == 1 else vector

    def vector_shape(self, *vectors: Tensor) -> Dims:
        """Checks that each vector has a value per channel."""
        return reduce(dims.merge, [vector.known_dims for vector in vectors], (self.count,))


def _cast_like(x: Tensor, other: Tensor) -> Tensor:
    return x if x.dtype is other.dtype else raw.Cast(x, DstT=other.dtype)


def _batch_norm(version: str, statistics: str, outputs: int) -> None:
    """Defines one version of the op. Reserve spaces 1 and 2 carry the mean and variance that were applied."""

    def shapes(
        x: Tensor, scale: Tensor, offset: Tensor, *moving: Tensor,
        data_format: str, is_training: bool, exponential_avg_factor: float,
    ) -> list[Dims]:  # fmt: skip
        used = () if is_training and exponential_avg_factor == 1 else moving
        channels = _Channels(x, data_format)
        vector = channels.vector_shape(scale, offset, *used)
        return [dims.replace(x.dims, channels.axis, *vector), *[vector] * 4, ()][:outputs]

    names = ("batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3")[: outputs - 1]
    inputs = ", ".join(f"{name}: {statistics}" for name in ("scale", "offset", "mean", "variance"))
    results = ", ".join(f"{name}: {statistics}" for name in names)

    @composite(f"FusedBatchNorm{version}(x: T, {inputs}) -> y: T, {results}", rule=shapes, T=FLOATS)
    def _body(
        x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, *,
        epsilon: float = 1e-4, exponential_avg_factor: float = 1.0, data_format: str = "NHWC", is_training: bool = True,
    ) -> list[Tensor]:  # fmt: skip
        channels, wide = _Channels(x, data_format), _cast_like(x, scale)
        if is_training:
            previous = mean, variance
            mean = raw.Mean(wide, channels.others)
            centred = wide - channels.spread(mean)
            variance = raw.Mean(raw.Square(centred), channels.others)
            y = centred * channels.spread(scale * raw.Rsqrt(variance + epsilon)) + channels.spread(offset)
            moving = [mean, variance * (max(channels.samples, 1) / max(channels.samples - 1, 1))]
            if (factor := exponential_avg_factor) != 1:
                moving = [old * (1 - factor) + new * factor for old, new in zip(previous, moving, strict=True)]
        else:
            # Both factors depend on the parameters alone, so the compiler folds them into a convolution.
            gain = scale * raw.Rsqrt(variance + epsilon)
            y = wide * channels.spread(gain) + channels.spread(offset - mean * gain)
            moving = [raw.Identity(mean), raw.Identity(variance)]
        saved = [raw.Identity(mean), raw.Identity(variance), convert(0, scale.dtype)]
        return [_cast_like(y, x), *moving, *saved][:outputs]


def _batch_norm_grad(version: str, statistics: str, spaces: int) -> None:
    def shapes(g: Tensor, x: Tensor, *vectors: Tensor, data_format: str) -> list[Dims]:
        channels = _Channels(x, data_format)
        vector = channels.vector_shape(*vectors[:3])
        return [dims.merge(g.known_dims, dims.replace(x.dims, channels.axis, *vector)), vector, vector, (0,), (0,)]

    saved = ", ".join(f"reserve_space_{number + 1}: {statistics}" for number in range(spaces))
    names = "scale_backprop", "offset_backprop", f"reserve_space_{spaces + 1}", f"reserve_space_{spaces + 2}"
    inputs = f"y_backprop: T, x: T, scale: {'float32' if version else 'T'}, {saved}"
    results = ", ".join(f"{name}: {statistics}" for name in names)

    @composite(f"FusedBatchNormGrad{version}({inputs}) -> x_backprop: T, {results}", rule=shapes, T=FLOATS)
    def _body(
        g: Tensor, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, *_: Tensor,
        epsilon: float = 1e-4, data_format: str = "NHWC", is_training: bool = True,
    ) -> list[Tensor]:  # fmt: skip
        channels, g = _Channels(x, data_format), _cast_like(g, scale)
        inverse = raw.Rsqrt(variance + epsilon)
        centred = _cast_like(x, scale) - channels.spread(mean)
        by_offset = raw.Sum(g, channels.others)
        by_scale = raw.Sum(g * centred, channels.others) * inverse
        if is_training:
            slope = channels.spread(by_scale * inverse / channels.samples)
            g = g - channels.spread(by_offset / channels.samples) - centred * slope
        unused = [convert([], scale.dtype) for _ in range(2)]
        return [_cast_like(g * channels.spread(scale * inverse), x), by_scale, by_offset, *unused]


for _version, _statistics in (("", "T"), ("V2", "U"), ("V3", "U")):
    _batch_norm(_version, _statistics, 6 if _version == "V3" else 5)
    _batch_norm_grad(_version, _statistics, 3 if _version == "V3" else 2)


@composite("BatchNormWithGlobalNormalization(t: T, m: T, v: T, beta: T, gamma: T) -> result: T", T=FLOATS)
def _global_normalization(
    x: Tensor, mean: Tensor, variance: Tensor, offset: Tensor, scale: Tensor, *,
    variance_epsilon: float, scale_after_normalization: bool,
) -> Tensor:  # fmt: skip
    gain = raw.Rsqrt(variance + variance_epsilon)
    gain = gain * scale if scale_after_normalization else gain
    return x * gain + (offset - mean * gain)


def _sum_of_neighbours(x: Tensor, radius: int) -> Tensor:
    """Each channel's sum with those up to `radius` away."""
    channels = x.dims[-1]
    radius = min(radius, max(channels - 1, 0))
    rows = raw.Reshape(x, [math.prod(x.dims[:-1]), channels, 1])
    padded = pad_or_crop(rows, [(0, 0), (radius, radius), (0, 0)])
    return raw.Reshape(raw.Sum(raw._Windows(padded, size=(2 * radius + 1,), strides=(1,), dilations=(1,)), 2), x.dims)


def _response_shape(x: Tensor, *_: Any, depth_radius: int) -> Dims | None:
    if depth_radius < 0:
        raise InvalidArgumentError(f"depth_radius must not be negative, but is {depth_radius}")
    return x.dims_of_rank(4, "the input")


@composite("LRN(input: T) -> output: T", rule=_response_shape, T=FLOATS)
def _lrn(x: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5) -> Tensor:
    values = upcast(x)
    return downcast(values * (_sum_of_neighbours(raw.Square(values), depth_radius) * alpha + bias) ** -beta, x.dtype)


@composite("LRNGrad(input_grads: T, input_image: T, output_image: T) -> output: T", rule=same_shape, T=FLOATS)
def _lrn_grad(
    g: Tensor, x: Tensor, y: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    dtype, (g, x, y) = x.dtype, map(upcast, (g, x, y))
    norm = _sum_of_neighbours(raw.Square(x), depth_radius) * alpha + bias
    return downcast(g * norm**-beta - x * _sum_of_neighbours(g * y / norm, depth_radius) * (2 * alpha * beta), dtype)
