"""Resizing, cropping and flipping images, and choosing among detected boxes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tinflow_runtime.api.conversion import DTypeLike, TensorLike, cast, saturate_cast
from tinflow_runtime.api.sizes import known, size_of
from tinflow_runtime.core import Tensor, convert, dtypes, raw
from tinflow_runtime.core.dtypes import float32

__all__ = [
    "ResizeMethod", "central_crop", "combined_non_max_suppression", "convert_image_dtype", "crop_and_resize",
    "extract_patches", "flip_left_right", "flip_up_down", "grayscale_to_rgb", "non_max_suppression",
    "non_max_suppression_overlaps", "non_max_suppression_with_scores", "per_image_standardization", "resize",
    "rgb_to_grayscale",
]  # fmt: skip


class ResizeMethod:
    """The names of the methods of `resize`."""

    AREA = "area"
    BICUBIC = "bicubic"
    BILINEAR = "bilinear"
    GAUSSIAN = "gaussian"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    MITCHELLCUBIC = "mitchellcubic"
    NEAREST_NEIGHBOR = "nearest"


_SAMPLING_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"} | {
    name: name for name in ("gaussian", "lanczos1", "lanczos3", "lanczos5", "mitchellcubic", "box", "triangle")
}


def _image(value: TensorLike) -> Tensor:
    image = convert(value)
    if image.ndim is not None and image.ndim < 3:
        raise ValueError(f"An image has the axes height, width and channels, but this has the shape {image.shape}")
    return image


def _as_batch(images: TensorLike, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function of a batch of images to a batch or to a single image."""
    images = convert(images)
    if images.ndim not in (3, 4):
        raise ValueError(f"The images must be known to have rank 3 or 4, but have the shape {images.shape}")
    return function(images) if images.ndim == 4 else raw.Squeeze(function(raw.ExpandDims(images, 0)), squeeze_dims=(0,))


def _extent(images: Tensor) -> Tensor:
    return cast([size_of(images, -3), size_of(images, -2)], float32)


def resize(
    images: TensorLike,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resizes an image, or a batch of them, to `size`: a height and a width.

    The result is float32, except that "nearest" keeps the dtype. With `preserve_aspect_ratio` it is the largest
    that fits in `size`. `antialias` widens the sampling kernel when shrinking.
    """
    if method not in ("nearest", "area", *_SAMPLING_KERNELS):
        raise ValueError(f"There is no resize method {method!r}; see tf.image.ResizeMethod")
    try:
        wanted = convert(size, dtypes.int32)
    except TypeError:
        wanted = convert(size)
    if wanted.dtype is not dtypes.int32 or not wanted.shape.is_compatible_with([2]):
        raise ValueError(f"The size must be two int32 numbers, a height and a width, but is {size}")

    def run(batch: Tensor) -> Tensor:
        size = wanted
        if preserve_aspect_ratio:
            factor = raw.Min(cast(size, float32) / _extent(batch), 0)
            size = cast(raw.Rint(_extent(batch) * factor), dtypes.int32)
        if method == "area":
            return raw.ResizeArea(batch, size, name=name)
        if method == "nearest":
            return raw.ResizeNearestNeighbor(batch, size, half_pixel_centers=True, name=name)
        if method in ("bilinear", "bicubic") and not antialias:
            op = raw.ResizeBilinear if method == "bilinear" else raw.ResizeBicubic
            return op(batch, size, half_pixel_centers=True, name=name)
        scale, kernel = cast(size, float32) / _extent(batch), _SAMPLING_KERNELS[method]
        return raw.ScaleAndTranslate(batch, size, scale, [0.0, 0.0], kernel_type=kernel, antialias=antialias, name=name)

    return _as_batch(images, run)


def crop_and_resize(
    image: TensorLike,
    boxes: TensorLike,
    box_indices: TensorLike,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """Samples each box from the image of the batch that `box_indices` names.

    A box is `[top, left, bottom, right]`, where 0 is the first pixel and 1 the last.
    """
    fill = float(extrapolation_value)
    return raw.CropAndResize(image, boxes, box_indices, crop_size, method=method, extrapolation_value=fill, name=name)


def central_crop(image: TensorLike, central_fraction: float) -> Tensor:
    """Keeps the middle `central_fraction` of the height and of the width."""
    if not 0 < central_fraction <= 1:
        raise ValueError(f"central_fraction must be in (0, 1], but is {central_fraction}")

    def middle(size: Any) -> slice:
        exact = cast(size, dtypes.float64)
        margin = known(cast((exact - exact * central_fraction) / 2, dtypes.int32))
        return slice(margin, size - margin)

    return _as_batch(image, lambda batch: batch[:, middle(size_of(batch, 1)), middle(size_of(batch, 2))])


def flip_left_right(image: TensorLike) -> Tensor:
    """Reverses the width axis."""
    return raw.ReverseV2(_image(image), [-2])


def flip_up_down(image: TensorLike) -> Tensor:
    """Reverses the height axis."""
    return raw.ReverseV2(_image(image), [-3])


def extract_patches(
    images: TensorLike, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Tensor:
    """Flattens each window of the images into the channels of one pixel."""
    return raw.ExtractImagePatches(images, ksizes=sizes, strides=strides, rates=rates, padding=padding, name=name)


def per_image_standardization(image: TensorLike) -> Tensor:
    """Gives each image a mean of 0 and a variance of 1. A flat image becomes zeros."""
    image, axes = cast(_image(image), float32), [-3, -2, -1]
    centred = image - raw.Mean(image, axes, keep_dims=True)
    count = cast(math.prod(size_of(image, axis) for axis in axes), float32)
    return centred / raw.Maximum(raw.Sqrt(raw.Mean(raw.Square(centred), axes, keep_dims=True)), raw.Rsqrt(count))


def convert_image_dtype(image: TensorLike, dtype: DTypeLike, saturate: bool = False, name: str | None = None) -> Tensor:
    """Casts an image and rescales it: white is 1 in floats, and the largest value in integers."""
    image, dtype = convert(image), dtypes.as_dtype(dtype)
    source, narrow = image.dtype, saturate_cast if saturate else cast
    if dtype not in dtypes.REALS:
        raise AttributeError(f"An image must be of floats or integers, not {dtype.name}")
    if source is dtype or (source.is_floating and dtype.is_floating):
        return cast(image, dtype, name)
    if dtype.is_floating:
        return raw.Mul(cast(image, dtype), 1 / source.max, name=name)
    if source.is_floating:
        return narrow(image * (dtype.max + 0.5), dtype, name)
    if source.max > dtype.max:
        return narrow(image // ((source.max + 1) // (dtype.max + 1)), dtype, name)
    return raw.Mul(narrow(image, dtype), (dtype.max + 1) // (source.max + 1), name=name)


def rgb_to_grayscale(images: TensorLike, name: str | None = None) -> Tensor:
    """Replaces three colour channels by one of brightness."""
    images = convert(images)
    weighted = convert_image_dtype(images, float32) * [0.2989, 0.5870, 0.1140]
    return convert_image_dtype(raw.Sum(weighted, -1, keep_dims=True), images.dtype, name=name)


def grayscale_to_rgb(images: TensorLike, name: str | None = None) -> Tensor:
    """Repeats a single channel three times."""
    images = convert(images)
    if images.shape[-1] not in (1, None):
        raise ValueError(f"A greyscale image has one channel, but this has the shape {images.shape}")
    return raw.ConcatV2([raw.ExpandDims(raw.Squeeze(images, squeeze_dims=(-1,)), -1)] * 3, -1, name=name)


def non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: Any,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = -math.inf,
    name: str | None = None,
) -> Tensor:
    """Returns the numbers of the best boxes, leaving out those that a better one overlaps by over `iou_threshold`."""
    boxes = convert(boxes, float32)
    return raw.NonMaxSuppressionV3(
        boxes, scores, max_output_size, convert(iou_threshold, float32), convert(score_threshold, float32), name=name
    )


def non_max_suppression_with_scores(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: Any,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = -math.inf,
    soft_nms_sigma: TensorLike = 0.0,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`non_max_suppression` and the boxes' scores. With `soft_nms_sigma`, overlap lowers a score instead."""
    return raw.NonMaxSuppressionV5(
        convert(boxes, float32), scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma, name=name
    )[:2]


def non_max_suppression_overlaps(
    overlaps: TensorLike,
    scores: TensorLike,
    max_output_size: Any,
    overlap_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = -math.inf,
    name: str | None = None,
) -> Tensor:
    """`non_max_suppression`, given the overlap of each pair of boxes."""
    return raw.NonMaxSuppressionWithOverlaps(
        overlaps, scores, max_output_size, overlap_threshold, score_threshold, name=name
    )


def combined_non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: TensorLike = 0.5,
    score_threshold: TensorLike = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`non_max_suppression` for each image and class. Returns padded boxes, scores and classes, and their counts."""
    return raw.CombinedNonMaxSuppression(
        boxes, scores, max_output_size_per_class, max_total_size, iou_threshold, score_threshold,
        pad_per_class=pad_per_class, clip_boxes=clip_boxes, name=name,
    )  # fmt: skip
