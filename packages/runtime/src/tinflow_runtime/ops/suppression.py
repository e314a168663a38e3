"""Non-maximum suppression: keeping the best of boxes that overlap."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, Tensor, dims, host, static_value
from tinflow_runtime.core.dtypes import FLOATS
from tinflow_runtime.ops import _boxes


def _scored(
    boxes: Array, scores: Array, limit: Any, threshold: Any, floor: Any = -math.inf, sigma: Any = 0
) -> tuple[Array, ...]:
    """The selected boxes and their scores."""
    if sigma < 0:
        raise InvalidArgumentError(f"soft_nms_sigma must not be negative, but is {sigma}")
    if not 0 <= float(threshold) <= 1:
        raise InvalidArgumentError(f"iou_threshold must be in [0, 1], but is {threshold}")
    return _boxes.select(boxes, True, scores, int(limit), threshold, floor, sigma)


def _suppress(*inputs: Any) -> Array:
    return _scored(*inputs)[0]


def _selection_shape(boxes: Tensor, scores: Tensor, *scalars: Tensor, pad_to_max_output_size: bool = False) -> Dims:
    dims.merge(boxes.known_dims, (*scores.dims_of_rank(1, "the scores"), 4))
    for scalar in scalars:
        scalar.dims_of_rank(0, "the size and each threshold")
    limit = static_value(scalars[0]) if pad_to_max_output_size else None
    return (UNKNOWN if limit is None else int(limit),)


def _plain_shape(*inputs: Tensor) -> Dims:
    return _selection_shape(*inputs)


def _padded(values: Array, limit: Array, wanted: bool) -> Array:
    return np.pad(values, (0, int(limit) - values.size)) if wanted else values


_INPUTS = "boxes: T, scores: T, max_output_size: int32"
_THRESHOLDS = "iou_threshold: T_threshold, score_threshold: T_threshold"
_SELECTED = "selected_indices: int32"


@host(f"NonMaxSuppression({_INPUTS.replace(': T', ': float32')}) -> {_SELECTED}", rule=_plain_shape)
def _v1(boxes: Array, scores: Array, limit: Array, *, iou_threshold: float = 0.5) -> Array:
    return _suppress(boxes, scores, limit, iou_threshold)


host(f"NonMaxSuppressionV2({_INPUTS}, iou_threshold: T_threshold) -> {_SELECTED}", rule=_plain_shape, T=FLOATS)(
    _suppress
)
host(f"NonMaxSuppressionV3({_INPUTS}, {_THRESHOLDS}) -> {_SELECTED}", rule=_plain_shape, T=FLOATS)(_suppress)


@host(
    f"NonMaxSuppressionV4({_INPUTS}, {_THRESHOLDS}) -> {_SELECTED}, valid_outputs: int32",
    rule=lambda *inputs, **attrs: [_selection_shape(*inputs, **attrs), ()],
    T=FLOATS,
)
def _v4(*inputs: Array, pad_to_max_output_size: bool = False) -> tuple[Array, int]:
    selected = _suppress(*inputs)
    return _padded(selected, inputs[2], pad_to_max_output_size), selected.size


@host(
    f"NonMaxSuppressionV5({_INPUTS}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T)"
    f" -> {_SELECTED}, selected_scores: T, valid_outputs: int32",
    rule=lambda *inputs, **attrs: [_selection_shape(*inputs, **attrs)] * 2 + [()],
    T=FLOATS,
)
def _v5(*inputs: Array, pad_to_max_output_size: bool = False) -> tuple[Array | int, ...]:
    found = _scored(*inputs)
    return *(_padded(part, inputs[2], pad_to_max_output_size) for part in found), found[0].size


def _overlaps_shape(overlaps: Tensor, scores: Tensor, *_: Tensor) -> Dims:
    dims.merge(overlaps.known_dims, scores.dims_of_rank(1, "the scores") * 2)
    return (UNKNOWN,)


@host(
    "NonMaxSuppressionWithOverlaps(overlaps: float32, scores: float32, max_output_size: int32,"
    f" overlap_threshold: float32, score_threshold: float32) -> {_SELECTED}",
    rule=_overlaps_shape,
)
def _with_overlaps(overlaps: Array, scores: Array, limit: Array, threshold: Array, floor: Array) -> Array:
    return _boxes.select(overlaps, False, scores, int(limit), threshold, floor)[0]


def _combined_shapes(
    boxes: Tensor, scores: Tensor, per_class: int, total: int, *_: Tensor, pad_per_class: bool
) -> list[Dims]:
    batch, count, classes = scores.dims_of_rank(3, "the scores")
    batch, _count, variants, _corners = dims.merge(boxes.known_dims, (batch, count, UNKNOWN, 4))
    dims.broadcast((variants,), (classes,))
    size = (
        total if not pad_per_class else min(total, most) if dims.known(total, most := per_class * classes) else UNKNOWN
    )
    return [dims.sizes([batch, size, 4]), (batch, size), (batch, size), (batch,)]


@host(
    "CombinedNonMaxSuppression(boxes: float32, scores: float32, max_output_size_per_class: int32,"
    " max_total_size: int32, iou_threshold: float32, score_threshold: float32)"
    " -> nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
    rule=_combined_shapes,
    by_value=["max_output_size_per_class", "max_total_size"],
)
def _combined(
    boxes: Array, scores: Array, per_class: int, total: int, threshold: Array, floor: Array, *,
    pad_per_class: bool = False, clip_boxes: bool = True,
) -> tuple[Array, ...]:  # fmt: skip
    batch, _, classes = scores.shape
    size = min(total, per_class * classes) if pad_per_class else total
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    kept_boxes, (kept_scores, kept_classes) = np.zeros((batch, size, 4)), np.zeros((2, batch, size))
    counts = np.zeros(batch, np.int32)
    for image in range(batch if classes else 0):
        found = [
            _suppress(boxes[image, :, c], scores[image, :, c], per_class, threshold, floor) for c in range(classes)
        ]
        rows, labels = np.concatenate(found), np.repeat(np.arange(classes), [len(rows) for rows in found])
        best = np.argsort(-scores[image, rows, labels], kind="stable")[:size]
        where, counts[image] = (image, rows[best], labels[best]), best.size
        kept = image, slice(best.size)
        kept_boxes[kept], kept_scores[kept], kept_classes[kept] = boxes[where], scores[where], labels[best]
    return kept_boxes.clip(0, 1) if clip_boxes else kept_boxes, kept_scores, kept_classes, counts
