"""Gradients of resizing, cropping and taking patches."""

from __future__ import annotations

import math
from typing import Any

from tinflow_gradients.calculus import zeros
from tinflow_gradients.registry import derivative, gradient
from tinflow_gradients.rules.indexing import ungather
from tinflow_gradients.shapes import Like, cast, count, joined, reshape, shape_of, size_of, sizes_of
from tinflow_runtime.core import Dims, Tensor, raw
from tinflow_runtime.core._tape import outline


def _interpolation(forward: str) -> None:
    resize, restore = getattr(raw, forward), getattr(raw, f"{forward}Grad")
    derivative(forward, lambda g, x, attrs: restore(g, x, **attrs))
    derivative(restore.name, lambda g, x_like, attrs: resize(g, sizes_of(x_like, 1, 3), **attrs))


_interpolation("ResizeBilinear")
_interpolation("ResizeBicubic")
derivative(
    "ResizeNearestNeighbor", lambda g, x_like, attrs: raw.ResizeNearestNeighborGrad(g, sizes_of(x_like, 1, 3), **attrs)
)
derivative(
    "ResizeNearestNeighborGrad", lambda g, x_like, attrs: raw.ResizeNearestNeighbor(g, sizes_of(x_like, 1, 3), **attrs)
)
derivative(
    "ScaleAndTranslate",
    lambda g, x, scale, translation, attrs: cast(
        raw.ScaleAndTranslateGrad(g, cast(x, g.dtype), scale, translation, **attrs), x.dtype
    ),
)
derivative(
    "ScaleAndTranslateGrad",
    lambda g, x_like, scale, translation, attrs: cast(
        raw.ScaleAndTranslate(g, sizes_of(x_like, 1, 3), scale, translation, **attrs), g.dtype
    ),
)


def _by_boxes(g: Tensor, image: Tensor, boxes: Tensor, box_ind: Tensor, method: str) -> Tensor:
    return raw.CropAndResizeGradBoxes(g, image, boxes, box_ind) if method == "bilinear" else raw.ZerosLike(boxes)


derivative(
    "CropAndResize",
    lambda g, x_like, x_dtype, boxes, box_ind, method: raw.CropAndResizeGradImage(
        g, boxes, box_ind, shape_of(x_like), T=x_dtype, method=method
    ),
    _by_boxes,
)
derivative(
    "CropAndResizeGradImage",
    lambda g, x_like, boxes, box_ind, method: raw.CropAndResize(
        g, boxes, box_ind, sizes_of(x_like, 1, 3), method=method
    ),
    lambda g, grads, boxes, box_ind, method: _by_boxes(grads, g, boxes, box_ind, method),
)


def _sources(x_like: Like, op: Any, attrs: dict[str, Any]) -> Tensor:
    """For each pixel of each patch, its number in the image; -1 in the padding."""
    numbers = raw.Reshape(raw.Range(1, count(x_like, 1, -1) + 1, 1), joined([1], sizes_of(x_like, 1, -1), [1]))
    return op(numbers, **attrs) - 1


def _unpatch(g: Tensor, x_like: Like, op: Any, attrs: dict[str, Any]) -> Tensor:
    pixels = [size_of(x_like, 0), count(x_like, 1, -1), size_of(x_like, -1)]
    like = tuple(pixels) if isinstance(x_like, tuple) else raw.Fill(pixels, False)
    return reshape(ungather(g, like, _sources(x_like, op, attrs), 1), x_like)


derivative("ExtractImagePatches ExtractVolumePatches", _unpatch)


@gradient("Dilation2D")
def _dilation(g: Tensor, x: Tensor, filter: Tensor, attrs: dict[str, Any]) -> list[Tensor]:
    window: Dims = filter.dims_of_rank(3, "the filter")[:2]
    taps, patching = int(math.prod(window)), attrs | {"ksizes": (1, *window, 1)}
    patches = raw.Reshape(raw.ExtractImagePatches(x, **patching), joined(sizes_of(g, 0, 3), [taps, size_of(g, 3)]))
    inside = _sources(outline(x), raw.ExtractImagePatches, patching)[..., None] >= 0
    winners = raw.ArgMax(raw.SelectV2(inside, patches + raw.Reshape(filter, [taps, -1]), -math.inf), 3)
    by_tap = raw.SelectV2(raw.OneHot(winners, taps, True, False, axis=3), raw.ExpandDims(g, 3), 0)
    by_filter = reshape(raw.Sum(by_tap, [0, 1, 2]), outline(filter))
    return [_unpatch(by_tap, outline(x), raw.ExtractImagePatches, patching), by_filter]


def _at_argmax(g: Tensor, argmax: Tensor, include_batch_in_index: bool) -> Tensor:
    if include_batch_in_index:
        return raw.GatherV2(raw.Reshape(g, [-1]), argmax, 0)
    return raw.GatherV2(raw.Reshape(g, [size_of(g, 0), count(g, 1)]), argmax, 1, batch_dims=1)


derivative(
    "MaxPoolWithArgmax",
    lambda g, x, out, ksize, strides, padding, include_batch_in_index: raw.MaxPoolGradWithArgmax(
        x, g[0], out[1], ksize=ksize, strides=strides, padding=padding, include_batch_in_index=include_batch_in_index
    ),
    zeros=False,
)
derivative("MaxPoolGradWithArgmax", lambda g, x_like: zeros(x_like, g.dtype), _at_argmax)
