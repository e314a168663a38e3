"""Reading images at coordinates that are themselves tensors: crops of boxes, and projective transforms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Dims, DType, Tensor, composite, convert, dims, raw
from tinflow_runtime.core.dtypes import FLOATS, REALS, float32, int32, int64


def _pixel_numbers(shape: Dims, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Positions among all pixels of a batch. The rows and columns are whole numbers of any dtype."""
    dtype = int32 if dims.known(*shape[:3]) and math.prod(shape[:3]) < 1 << 31 else int64
    images, rows, columns = (raw.Cast(index, DstT=dtype) for index in (images, rows, columns))
    return (images * shape[1] + rows) * shape[2] + columns


def _read(x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    count = math.prod(x.dims[:3])
    pixels = raw.Reshape(x, [count if dims.known(count) else -1, x.dims[3]])
    return raw.Cast(raw.GatherV2(pixels, _pixel_numbers(x.dims, images, rows, columns), 0), DstT=float32)


def _nearest(coordinate: Tensor) -> Tensor:
    """Rounds halves away from zero."""
    size = raw.Abs(coordinate)
    whole = raw.Floor(size)
    return raw.Sign(coordinate) * (whole + raw.Cast(size - whole >= 0.5, DstT=float32))


class _Axis:
    """The samples of each box along one axis of the image, as `[boxes, rows, 1]` or `[boxes, 1, columns]`."""

    def __init__(self, boxes: Tensor, axis: int, extent: int, count: int) -> None:
        first, last = boxes[:, axis, None, None], boxes[:, axis + 2, None, None]
        steps = np.arange(count, dtype=np.float32).reshape((-1, 1) if axis == 0 else (1, -1))
        if count > 1:
            where = first * (extent - 1) + (last - first) * (extent - 1) / (count - 1) * steps
        else:
            where = (first + last) * 0.5 * (extent - 1)
        share = steps / (count - 1) if count > 1 else steps + 0.5
        #: How far each sample moves with the box's first edge, and with its last.
        self.slopes = (1 - share) * (extent - 1), share * (extent - 1)
        self.inside = (where >= 0) & (where <= extent - 1)
        self.where = raw.SelectV2(self.inside, where, 0)
        self.neighbours = raw.Floor(self.where), raw.Ceil(self.where)
        self.fraction = (self.where - self.neighbours[0])[..., None]


class _Crops:
    """Where the pixels of some crops come from."""

    def __init__(self, shape: Dims, boxes: Tensor, box_indices: Tensor, size: Any) -> None:
        self.rows, self.columns = (_Axis(boxes, axis, shape[axis + 1], size[axis]) for axis in (0, 1))
        # Clamped to just outside the batch, an index that is wrong stays wrong when it is multiplied.
        self.images = raw.Minimum(raw.Maximum(box_indices, -1), shape[0])[:, None, None]
        self.inside = (self.rows.inside & self.columns.inside)[..., None]

    def corners(self, x: Tensor) -> list[Tensor]:
        """The pixels to the top left, top right, bottom left and bottom right of each sample."""
        return [
            _read(x, self.images, row, column) for row in self.rows.neighbours for column in self.columns.neighbours
        ]


def _crops_shape(x: Tensor, boxes: Tensor, box_indices: Tensor, size: Any, *, method: str) -> Dims:
    if method not in ("bilinear", "nearest"):
        raise InvalidArgumentError(f"method must be 'bilinear' or 'nearest', but is {method!r}")
    _, *image, channels = x.dims_of_rank(4, "the image")
    dims.same_size(len(dims.sizes(size)), 2, "the length of crop_size and 2")
    if any(dims.known(extent) and not extent for extent in (*image, *size)):
        raise InvalidArgumentError(f"cannot crop {size} from {image}: both must have pixels")
    count, _ = dims.merge(boxes.known_dims, (*box_indices.dims_of_rank(1, "the box indices"), 4))
    return (count, *size, channels)


@composite(
    "CropAndResize(image: T, boxes: float32, box_ind: int32, crop_size: int32) -> crops: float32",
    rule=_crops_shape,
    by_value=["crop_size"],
    T=REALS,
)
def _crop_and_resize(
    x: Tensor, boxes: Tensor, box_indices: Tensor, size: list[int], *,
    method: str = "bilinear", extrapolation_value: float = 0.0,
) -> Tensor:  # fmt: skip
    crops = _Crops(x.dims, boxes, box_indices, size)
    if method == "nearest":
        values = _read(x, crops.images, _nearest(crops.rows.where), _nearest(crops.columns.where))
    else:
        top_left, top_right, bottom_left, bottom_right = crops.corners(x)
        top = top_left + (top_right - top_left) * crops.columns.fraction
        bottom = bottom_left + (bottom_right - bottom_left) * crops.columns.fraction
        values = top + (bottom - top) * crops.rows.fraction
    return raw.SelectV2(crops.inside, values, extrapolation_value)


@composite(
    "CropAndResizeGradImage(grads: float32, boxes: float32, box_ind: int32, image_size: int32) -> output: T",
    rule=lambda g, boxes, box_indices, shape: dims.sizes(shape),
    by_value=["image_size"],
    T=FLOATS,
)
def _crop_grad_image(
    g: Tensor, boxes: Tensor, box_indices: Tensor, shape: Dims, *, T: DType, method: str = "bilinear"
) -> Tensor:
    crops = _Crops(shape, boxes, box_indices, g.dims[1:3])
    g = raw.SelectV2(crops.inside, g, 0)

    def taps(axis: _Axis) -> list[tuple[Tensor, Any]]:
        if method == "nearest":
            return [(_nearest(axis.where), 1.0)]
        return list(zip(axis.neighbours, (1 - axis.fraction, axis.fraction), strict=True))

    pixels, shares = [], []
    for row, row_weight in taps(crops.rows):
        for column, column_weight in taps(crops.columns):
            pixels.append(_pixel_numbers(shape, crops.images, row, column))
            shares.append(g * row_weight * column_weight)
    total = raw.UnsortedSegmentSum(raw.Pack(shares), raw.Pack(pixels), math.prod(shape[:3]))
    return raw.Cast(raw.Reshape(total, shape), DstT=T)


@composite(
    "CropAndResizeGradBoxes(grads: float32, image: T, boxes: float32, box_ind: int32) -> output: float32",
    rule=lambda g, x, boxes, box_indices: boxes.known_dims,
    T=REALS,
)
def _crop_grad_boxes(g: Tensor, x: Tensor, boxes: Tensor, box_indices: Tensor, *, method: str = "bilinear") -> Tensor:
    crops = _Crops(x.dims, boxes, box_indices, g.dims[1:3])
    top_left, top_right, bottom_left, bottom_right = crops.corners(x)
    down, across = crops.rows.fraction, crops.columns.fraction
    by_row = (bottom_left - top_left) * (1 - across) + (bottom_right - top_right) * across
    by_column = (top_right - top_left) * (1 - down) + (bottom_right - bottom_left) * down
    moves = [raw.Sum(raw.SelectV2(crops.inside, g * change, 0), 3) for change in (by_row, by_column)]
    axes = list(zip(moves, (crops.rows, crops.columns), strict=True))
    return raw.Pack([raw.Sum(move * axis.slopes[edge], [1, 2]) for edge in (0, 1) for move, axis in axes], axis=1)


def _folded(where: Tensor, extent: int, fill_mode: str) -> Tensor:
    """Maps coordinates outside the image into it, as the fill mode says."""
    if fill_mode == "CONSTANT":
        return where
    if fill_mode == "REFLECT":
        below = raw.SelectV2(where < -2 * extent, where % (-2 * extent), where)
        below = raw.SelectV2(below < -extent, below + 2 * extent, -below - 1)
        above = where % (2 * extent)
        above = raw.SelectV2(above >= extent, 2 * extent - 1 - above, above)
        where = raw.SelectV2(where < 0, below, above)
    elif fill_mode == "WRAP" and extent > 1:
        period = extent - 1
        below = where + (raw.Floor(-where / period) + 1) * extent
        where = raw.SelectV2(where < 0, below, where - raw.SelectV2(where > period, where // period * extent, 0))
    return raw.Minimum(raw.Maximum(where, 0), extent - 1)


def _transformed_shape(x: Tensor, transforms: Tensor, size: Any, *_: Any, interpolation: str, fill_mode: str) -> Dims:
    if interpolation not in ("NEAREST", "BILINEAR") or fill_mode not in ("CONSTANT", "REFLECT", "WRAP", "NEAREST"):
        raise InvalidArgumentError(f"there is no interpolation {interpolation!r} with the fill mode {fill_mode!r}")
    batch, _height, _width, channels = x.dims_of_rank(4, "the images")
    dims.broadcast(dims.merge(transforms.known_dims, (dims.UNKNOWN, 8))[:1], (batch,))
    dims.same_size(len(dims.sizes(size)), 2, "the length of output_shape and 2")
    return (batch, *size, channels)


_TRANSFORM = "(images: dtype, transforms: float32, output_shape: int32{}) -> transformed_images: dtype"
_TRANSFORMING: dict[str, Any] = {"rule": _transformed_shape, "by_value": ["output_shape"], "dtype": REALS}


@composite("ImageProjectiveTransformV3" + _TRANSFORM.format(", fill_value: float32"), **_TRANSFORMING)
def _transform(
    x: Tensor, transforms: Tensor, size: list[int], fill: Tensor, *, interpolation: str, fill_mode: str = "CONSTANT"
) -> Tensor:
    height, width = map(int, x.dims[1:3])  # The batch size need not be known, even to a gradient.
    t = raw.Unpack(transforms[:, :, None, None], num=8, axis=1)
    down = convert(np.arange(size[0], dtype=np.float32)[:, None])
    across = convert(np.arange(size[1], dtype=np.float32))
    depth = t[6] * across + t[7] * down + 1
    columns = _folded((t[0] * across + t[1] * down + t[2]) / depth, width, fill_mode)
    rows = _folded((t[3] * across + t[4] * down + t[5]) / depth, height, fill_mode)
    images = raw.Range(0, raw.Shape(x)[0], 1)[:, None, None]

    def read(row: Tensor, column: Tensor) -> Tensor:
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        pixels = _read(x, images, raw.SelectV2(inside, row, 0), raw.SelectV2(inside, column, 0))
        return raw.SelectV2(inside[..., None], pixels, fill)

    if interpolation == "NEAREST":
        values = read(_nearest(rows), _nearest(columns))
    else:
        top, left = raw.Floor(rows), raw.Floor(columns)
        upper, lower = (
            (left + 1 - columns)[..., None] * read(row, left) + (columns - left)[..., None] * read(row, left + 1)
            for row in (top, top + 1)
        )
        values = (top + 1 - rows)[..., None] * upper + (rows - top)[..., None] * lower
    return raw.Cast(raw.SelectV2(raw.Equal(depth, 0)[..., None], fill, values), DstT=x.dtype)


@composite("ImageProjectiveTransformV2" + _TRANSFORM.format(""), **_TRANSFORMING)
def _transform_v2(
    x: Tensor, transforms: Tensor, size: list[int], *, interpolation: str, fill_mode: str = "CONSTANT"
) -> Tensor:
    return raw.ImageProjectiveTransformV3(x, transforms, size, 0.0, interpolation=interpolation, fill_mode=fill_mode)
