"""Colour spaces and colour adjustments, as image augmentation uses them. Channels come last."""

from __future__ import annotations

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Dims, Tensor, composite, dims, raw
from tinflow_runtime.core.dtypes import FLOATS


def _colour_shape(images: Tensor, *_: Tensor) -> Dims:
    if not images.rank:
        raise InvalidArgumentError("the images must have a channel axis")
    return (*images.dims[:-1], dims.same_size(images.dims[-1], 3, "the number of channels and 3"))


@composite("RGBToHSV(images: T) -> output: T", rule=_colour_shape, T=FLOATS)
def _rgb_to_hsv(images: Tensor) -> Tensor:
    red, green, blue = raw.Unpack(images, num=3, axis=-1)
    value = raw.Max(images, -1)
    spread = value - raw.Min(images, -1)
    sixths = raw.SelectV2(raw.Equal(green, value), blue - red + 2 * spread, red - green + 4 * spread)
    hue = raw.DivNoNan(raw.SelectV2(raw.Equal(red, value), green - blue, sixths), 6 * spread)
    saturation = raw.SelectV2(value > 0, raw.DivNoNan(spread, value), 0)
    return raw.Pack([raw.SelectV2(hue < 0, hue + 1, hue), saturation, value], axis=-1)


@composite("HSVToRGB(images: T) -> output: T", rule=_colour_shape, T=FLOATS)
def _hsv_to_rgb(images: Tensor) -> Tensor:
    hue, saturation, value = raw.Split(-1, images, num_split=3)
    # Around the circle of six sixths, each channel of a pure colour is a clipped triangle.
    pure = raw.Abs(hue * 6 - [3, 2, 4]) * [1, -1, -1] + [-1, 2, 2]
    return (1 - saturation + saturation * raw.Minimum(raw.Maximum(pure, 0), 1)) * value


@composite("AdjustHue(images: T, delta: float32) -> output: T", rule=_colour_shape, T=FLOATS)
def _adjust_hue(images: Tensor, delta: Tensor) -> Tensor:
    # Turning the hue keeps the lowest channel, whatever its sign, so the colour is measured from there.
    floor = raw.Min(images, -1, keep_dims=True)
    hue, *others = raw.Unpack(raw.RGBToHSV(images - floor), num=3, axis=-1)
    return raw.HSVToRGB(raw.Pack([(hue + raw.Cast(delta, DstT=hue.dtype)) % 1, *others], axis=-1)) + floor


@composite("AdjustSaturation(images: T, scale: float32) -> output: T", rule=_colour_shape, T=FLOATS)
def _adjust_saturation(images: Tensor, scale: Tensor) -> Tensor:
    hue, saturation, value = raw.Unpack(raw.RGBToHSV(images), num=3, axis=-1)
    saturation = raw.Minimum(raw.Maximum(saturation * raw.Cast(scale, DstT=hue.dtype), 0), 1)
    return raw.HSVToRGB(raw.Pack([hue, saturation, value], axis=-1))


def _contrast_shape(images: Tensor, factor: Tensor) -> Dims:
    factor.dims_of_rank(0, "the factor")
    if images.rank < 3:
        raise InvalidArgumentError("the images must have rank 3 or more")
    return images.dims


@composite("AdjustContrastv2(images: T, contrast_factor: float32) -> output: T", rule=_contrast_shape, T=FLOATS)
def _adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    mean = raw.Mean(images, [-3, -2], keep_dims=True)
    return (images - mean) * raw.Cast(factor, DstT=images.dtype) + mean
