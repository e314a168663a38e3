"""Resizing images, and its derivatives.

Every method is separable: along one axis, each output pixel is a weighted sum of a few input pixels, its taps.
The taps depend only on the sizes, so a resize is a gather with constant indices, and so is its transpose.
Coordinates are computed in float32, since which pixel is nearest depends on how they round.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Array, Dims, Tensor, composite, convert, dims, raw
from tinflow_runtime.core.dtypes import FLOATS, REALS, float32

#: The indices and weights of each output pixel, both as `[pixels, taps]`.
Taps: TypeAlias = tuple[Array, Array]

_CUBIC_STEPS = 1024


def _ratio(old: int, new: int, align_corners: bool) -> np.float32:
    return np.float32(old - 1) / np.float32(new - 1) if align_corners and new > 1 else np.float32(old) / np.float32(new)


def _sources(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Where each output pixel lies in the input."""
    offset = 0.5 if half_pixel_centers else 0.0
    return (np.arange(new, dtype=np.float32) + offset) * _ratio(old, new, align_corners) - offset


def _inside(indices: Array, size: int) -> Array:
    return np.clip(indices, 0, size - 1).astype(np.int32)


def _normalized(weights: Array) -> Array:
    total = weights.sum(1, keepdims=True)
    return weights / np.where(np.abs(total) < 1e-35, 1, total)


def _nearest_taps(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    centres = (np.arange(new, dtype=np.float32) + 0.5 * half_pixel_centers) * _ratio(old, new, align_corners)
    return _inside(np.floor(centres.astype(np.float64) + 0.5 * align_corners), old)[:, None], np.ones((new, 1))


def _linear_taps(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    sources = _sources(old, new, align_corners, half_pixel_centers)
    fraction = sources - np.floor(sources)
    return _inside(np.stack([np.floor(sources), np.ceil(sources)], 1), old), np.stack([1 - fraction, fraction], 1)


def _cubic(x: Array, a: float = -0.5) -> Array:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return np.where(x <= 1, near, np.where(x < 2, far, 0))


def _cubic_taps(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    sources = _sources(old, new, align_corners, half_pixel_centers)[:, None]
    # TensorFlow reads its weights from a table, which rounds the fraction.
    fraction = np.rint((sources - np.floor(sources)) * _CUBIC_STEPS) / _CUBIC_STEPS
    offsets = np.arange(-1, 3)
    indices, distances = np.floor(sources) + offsets, np.abs(offsets - fraction)
    if not half_pixel_centers:
        return _inside(indices, old), _cubic(distances, -0.75)
    return _inside(indices, old), _normalized(_cubic(distances) * ((indices >= 0) & (indices < old)))


def _area_taps(old: int, new: int, align_corners: bool) -> Taps:
    ratio = _ratio(old, new, align_corners)
    edges = (np.arange(new + 1, dtype=np.float32) * ratio)[:, None]
    indices = np.floor(edges[:-1]) + np.arange(math.ceil(ratio) + 1)
    overlap = np.maximum(np.minimum(indices + 1, edges[1:]) - np.maximum(indices, edges[:-1]), 0)
    return _inside(indices, old), overlap / ratio if ratio else overlap


def _lanczos(radius: int) -> tuple[float, Callable[[Array], Array]]:
    return radius, lambda x: np.where(x > radius, 0, np.sinc(x) * np.sinc(x / radius))


def _mitchell(x: Array) -> Array:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, near, np.where(x < 2, far, 0))


# The radius of each sampling kernel, and its weight at a distance.
_KERNELS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": (1.5, lambda x: np.where(x < 1.5, np.exp(-2 * x * x), 0)),
    "box": (1, lambda x: (x < 0.5) + 0.5 * (x == 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, _cubic),
    "mitchellcubic": (2, _mitchell),
}


def _kernel_taps(old: int, new: int, scale: float, translation: float, kernel_type: str, antialias: bool) -> Taps:
    if kernel_type.lower() not in _KERNELS:
        raise InvalidArgumentError(f"kernel_type must be one of {list(_KERNELS)}, but is {kernel_type!r}")
    if not scale > 0:
        raise InvalidArgumentError(f"the scale must be positive, but is {scale}")
    radius, kernel = _KERNELS[kernel_type.lower()]
    step = np.float32(1 / scale)
    width = max(step, np.float32(1)) if antialias else np.float32(1)
    centres = ((np.arange(new, dtype=np.float32) + 0.5) * step - step * np.float32(translation))[:, None]
    first = np.clip(np.ceil(centres - radius * width - 0.5), 0, old - 1)
    indices = first + np.arange(min(math.ceil(2 * radius * width) + 1, old), dtype=np.float32)
    used = (indices < old) & (centres >= 0) & (centres <= old)
    return _inside(indices, old), _normalized(kernel(np.abs((indices + 0.5 - centres) * (1 / width))) * used)


def _transposed(taps: Taps, size: int) -> Taps:
    """For each of `size` input pixels, the output pixels that it feeds."""
    outputs, slots = np.nonzero(taps[1])
    order = np.argsort(taps[0][outputs, slots], kind="stable")
    outputs, slots = outputs[order], slots[order]
    inputs = taps[0][outputs, slots]
    position = np.arange(inputs.size) - np.searchsorted(inputs, inputs)
    shape = size, position.max(initial=0) + 1
    indices, weights = np.zeros(shape, np.int32), np.zeros(shape)
    indices[inputs, position], weights[inputs, position] = outputs, taps[1][outputs, slots]
    return indices, weights


def _resample(x: Tensor, axis: int, taps: Taps) -> Tensor:
    weights = taps[1].reshape(*taps[1].shape, *[1] * (3 - axis))
    terms = raw.GatherV2(x, taps[0], axis) * convert(weights, x.dtype)
    # A tap that only fills the table must not carry a NaN across the image.
    return raw.Sum(terms if weights.all() else raw.SelectV2(weights != 0, terms, 0), axis + 1)


def _blend(x: Tensor, axis: int, taps: Taps) -> Tensor:
    """`_resample` for two taps, in the form that keeps a flat image exactly flat."""
    low, high = (raw.GatherV2(x, taps[0][:, side], axis) for side in (0, 1))
    return low + (high - low) * convert(taps[1][:, 1].reshape(-1, *[1] * (3 - axis)), x.dtype)


def _pick(x: Tensor, axis: int, taps: Taps) -> Tensor:
    return raw.GatherV2(x, taps[0][:, 0], axis)


def _resized(x: Tensor, size: list[int], taps: Callable[[int, int], Taps], apply: Any = _resample) -> Tensor:
    for axis in (2, 1):
        x = apply(x, axis, taps(x.dims[axis], size[axis - 1]))
    return x


def _restored(g: Tensor, size: Any, taps: Callable[[int, int], Taps]) -> Tensor:
    """The transpose of resizing from `size`."""
    return _resized(g, size, lambda new, old: _transposed(taps(old, new), old))


def _as_float(x: Tensor) -> Tensor:
    return x if x.dtype is float32 else raw.Cast(x, DstT=float32)


def _resized_shape(x: Tensor, size: Any, *_: Any, **attrs: Any) -> Dims:
    batch, *image, channels = x.dims_of_rank(4, "the images")
    if attrs.get("align_corners") and attrs.get("half_pixel_centers"):
        raise InvalidArgumentError("align_corners and half_pixel_centers cannot both be set")
    dims.same_size(len(dims.sizes(size)), 2, "the length of the size and 2")
    if any(dims.known(extent) and not extent for extent in (*image, *size)):
        raise InvalidArgumentError(f"cannot resize from {image} to {size}: both must have pixels")
    return (batch, *size, channels)


def _original_shape(g: Tensor, x: Tensor, *_: Any) -> Dims:
    g.dims_of_rank(4, "the gradient")
    return x.dims_of_rank(4, "the original image")


_SIZED: dict[str, Any] = {"rule": _resized_shape, "by_value": ["size", "scale", "translation"], "T": REALS}


def _interpolation(name: str, taps: Callable[..., Taps], apply: Callable[..., Tensor]) -> None:
    @composite(f"{name}(images: T, size: int32) -> resized_images: float32", **_SIZED)
    def _forward(
        x: Tensor, size: list[int], *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Tensor:
        return _resized(_as_float(x), size, lambda old, new: taps(old, new, align_corners, half_pixel_centers), apply)

    @composite(f"{name}Grad(grads: float32, original_image: T) -> output: T", rule=_original_shape, T=FLOATS)
    def _backward(g: Tensor, x: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
        restored = _restored(g, x.dims[1:3], lambda old, new: taps(old, new, align_corners, half_pixel_centers))
        return raw.Cast(restored, DstT=x.dtype)


_interpolation("ResizeBilinear", _linear_taps, _blend)
_interpolation("ResizeBicubic", _cubic_taps, _resample)


@composite("ResizeNearestNeighbor(images: T, size: int32) -> resized_images: T", **_SIZED)
def _nearest(x: Tensor, size: list[int], *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    return _resized(x, size, lambda old, new: _nearest_taps(old, new, align_corners, half_pixel_centers), _pick)


@composite("ResizeNearestNeighborGrad(grads: T, size: int32) -> output: T", **_SIZED)
def _nearest_grad(
    g: Tensor, size: list[int], *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    return _restored(g, size, lambda old, new: _nearest_taps(old, new, align_corners, half_pixel_centers))


@composite("ResizeArea(images: T, size: int32) -> resized_images: float32", **_SIZED)
def _area(x: Tensor, size: list[int], *, align_corners: bool = False) -> Tensor:
    return _resized(_as_float(x), size, partial(_area_taps, align_corners=align_corners))


@composite(
    "ScaleAndTranslate(images: T, size: int32, scale: float32, translation: float32) -> resized_images: float32",
    **_SIZED,
)
def _scale_and_translate(
    x: Tensor, size: list[int], scale: list[float], translation: list[float], *,
    kernel_type: str = "lanczos3", antialias: bool = True,
) -> Tensor:  # fmt: skip
    x = _as_float(x)
    for axis, (new, factor, shift) in enumerate(zip(size, scale, translation, strict=True), 1):
        x = _resample(x, axis, _kernel_taps(x.dims[axis], new, factor, shift, kernel_type, antialias))
    return x


@composite(
    "ScaleAndTranslateGrad(grads: T, original_image: T, scale: float32, translation: float32) -> output: T",
    **{**_SIZED, "rule": _original_shape, "T": FLOATS},
)
def _scale_and_translate_grad(
    g: Tensor, x: Tensor, scale: list[float], translation: list[float], *,
    kernel_type: str = "lanczos3", antialias: bool = True,
) -> Tensor:  # fmt: skip
    for axis, (factor, shift) in enumerate(zip(scale, translation, strict=True), 1):
        taps = _kernel_taps(x.dims[axis], g.dims[axis], factor, shift, kernel_type, antialias)
        g = _resample(g, axis, _transposed(taps, x.dims[axis]))
    return g
