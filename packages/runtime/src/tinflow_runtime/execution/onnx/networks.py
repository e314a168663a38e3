"""Convolution, pooling, resizing and normalisation in ONNX, which puts channels first."""

from __future__ import annotations

import math
from typing import Any

from tinflow_runtime.core import UNKNOWN, Dims, NotKnown, Spec, Tensor, convert, dims, dtypes, raw
from tinflow_runtime.execution.onnx.tracer import OnnxTracer, Value, items_of, lowering, sizes_of
from tinflow_runtime.ops.precision import downcast, upcast
from tinflow_runtime.ops.windows import Geometry


def _enter(x: Tensor, rank: int, data_format: str) -> Tensor:
    return x if data_format.startswith("NC") else raw.Transpose(x, [0, rank + 1, *range(1, rank + 1)])


def _leave(g: OnnxTracer, name: str, rank: int, data_format: str) -> str:
    return name if data_format.startswith("NC") else g.node("Transpose", name, perm=[0, *range(2, rank + 2), 1])


def _has_kernel(x: Tensor) -> bool:
    """Runtimes have these ops for few dtypes, whereas a composite's body works for all."""
    return x.dtype in (dtypes.float32, dtypes.float16)


def _geometry(x: Tensor, size: Dims, attrs: dict[str, Any]) -> Geometry:
    shape = x.dims_of_rank(len(attrs["strides"]), "the input")
    return Geometry(shape, size, **{key: value for key, value in attrs.items() if key != "ksize"})


def _window_attrs(geometry: Geometry, padding: str) -> dict[str, Any]:
    attrs: dict[str, Any] = {"kernel_shape": [int(size) for size in geometry.size], "strides": list(geometry.strides)}
    if max(geometry.dilations) > 1:
        attrs["dilations"] = list(geometry.dilations)
    if padding != "SAME" or dims.known(*geometry.image):
        pairs = geometry.paddings
    elif all(1 in pair for pair in zip(geometry.strides, geometry.spans, strict=True)):
        pairs = [((span - 1) // 2, span // 2) for span in geometry.spans]
    elif "dilations" in attrs or any(k < s for k, s in zip(geometry.size, geometry.strides, strict=True)):
        raise NotKnown("runtimes do not agree on this padding")
    else:
        return {**attrs, "auto_pad": "SAME_UPPER"}
    return {**attrs, "pads": [pair[side] for side in (0, 1) for pair in pairs]}


def _outputs_first(filters: Tensor, rank: int) -> Tensor:
    return raw.Transpose(filters, [rank + 1, rank, *range(rank)])


@lowering("Conv2D Conv3D")
def _convolution(g: OnnxTracer, x: Tensor, filters: Tensor, **attrs: Any) -> Any:
    if not _has_kernel(x):
        return NotImplemented
    rank, layout = filters.rank - 2, attrs["data_format"]
    geometry = _geometry(x, filters.dims[:rank], attrs)
    groups = geometry.channels // filters.dims[-2] if dims.known(geometry.channels) else 1
    inputs = _enter(x, rank, layout), _outputs_first(filters, rank)
    return _leave(
        g, g.node("Conv", *inputs, group=int(groups), **_window_attrs(geometry, attrs["padding"])), rank, layout
    )


@lowering("DepthwiseConv2dNative")
def _depthwise(g: OnnxTracer, x: Tensor, filters: Tensor, **attrs: Any) -> Any:
    if not _has_kernel(x):
        return NotImplemented
    height, width, channels, multiplier = map(int, filters.dims)
    # Reshaping to the size that it has tells the convolution how many groups there are.
    axis = 1 if attrs["data_format"] == "NCHW" else 3
    if not dims.known(x.dims[axis]):
        x = raw.Reshape(x, list(dims.replace(tuple(sizes_of(x)), axis, channels)))
    return raw.Conv2D(x, raw.Reshape(filters, [height, width, 1, channels * multiplier]), **attrs)


@lowering("Conv2DBackpropInput Conv3DBackpropInputV2")
def _transposed_convolution(g: OnnxTracer, sizes: Tensor, filters: Tensor, y: Tensor, **attrs: Any) -> Any:
    rank, layout = filters.rank - 2, attrs["data_format"]
    geometry = Geometry((UNKNOWN,) * (rank + 2), filters.dims[:rank], **attrs)
    image = items_of(raw.Cast(sizes, DstT=dtypes.int32))
    if len(image) > rank:
        _, *image, channels = geometry.channels_last(image)
    else:
        channels = filters.dims[-2]
    if not _has_kernel(y):
        return NotImplemented
    y = _enter(y, rank, layout)
    full = g.node(
        "ConvTranspose",
        y,
        _outputs_first(filters, rank),
        group=channels // filters.dims[-2] if type(channels) is int else 1,
        strides=list(geometry.strides),
        dilations=list(geometry.dilations),
    )
    # That is every pixel which a window reaches. The padding is cut off it, and pixels that none reaches are added.
    reached = [(n - 1) * s + k for n, s, k in zip(sizes_of(y)[2:], geometry.strides, geometry.spans, strict=True)]
    if attrs["padding"] == "SAME":
        starts = [raw.Maximum(end - size, 0) // 2 for end, size in zip(reached, image, strict=True)]
    else:
        starts = [convert(before) for before, _ in geometry.paddings]
    stops = [start + size for start, size in zip(starts, image, strict=True)]
    added = [raw.Maximum(stop - end, 0) for stop, end in zip(stops, reached, strict=True)]
    padded = g.node("Pad", full, g.int64([0] * (rank + 4) + added))
    return _leave(g, g.node("Slice", padded, g.int64(starts), g.int64(stops), list(range(2, rank + 2))), rank, layout)


def _pooling(names: str, op_type: str) -> None:
    @lowering(names)
    def _pool(g: OnnxTracer, x: Tensor, **attrs: Any) -> Any:
        if not _has_kernel(x):
            return NotImplemented
        geometry, layout = _geometry(x, attrs["ksize"], attrs), attrs["data_format"]
        window_attrs = _window_attrs(geometry, attrs["padding"])

        def pool_windows(node_type: str, image: Tensor) -> Tensor:
            pooled = g.node(node_type, _enter(image, geometry.rank, layout), **window_attrs)
            return Value(_leave(g, pooled, geometry.rank, layout), Spec(image.dtype, None))

        if op_type != "MaxPool":
            return pool_windows(op_type, x)
        # onnxruntime drops a NaN. It also gives the lowest finite number for -inf, which the doubling turns back.
        maxima, has_nan = 2 * pool_windows(op_type, upcast(x) * 0.5), raw.IsNan(pool_windows("AveragePool", abs(x)))
        return downcast(raw.SelectV2(has_nan, math.nan, maxima), x.dtype)


_pooling("MaxPool MaxPool3D", "MaxPool")
_pooling("AvgPool AvgPool3D", "AveragePool")


def _blocks(name: str) -> None:
    @lowering(name)
    def _move(g: OnnxTracer, x: Tensor, *, block_size: int, data_format: str) -> Any:
        if not _has_kernel(x):
            return NotImplemented
        return _leave(g, g.node(name, _enter(x, 2, data_format), blocksize=block_size), 2, data_format)


_blocks("DepthToSpace")
_blocks("SpaceToDepth")


def _locate_pixels(x: Tensor, axis: int, size: Any, align_corners: bool, half_pixel: bool) -> tuple[Tensor, Tensor]:
    """Returns the center of each output pixel in the input, and the input's last index.

    ONNX's Resize is not used: it rounds coordinates differently, and lets a NaN in through a tap of weight zero.
    """
    before, after = (raw.Cast(extent, DstT=dtypes.float32) for extent in (sizes_of(x)[axis], size))
    ratio = raw.SelectV2((after > 1) & align_corners, (before - 1) / raw.Maximum(after - 1, 1), before / after)
    return (raw.Cast(raw.Range(0, size, 1), DstT=dtypes.float32) + 0.5 * half_pixel) * ratio, before - 1


def _gather_pixels(x: Tensor, axis: int, coordinates: Tensor, last_index: Tensor) -> Tensor:
    return raw.GatherV2(x, raw.Cast(raw.Minimum(raw.Maximum(coordinates, 0), last_index), DstT=dtypes.int32), axis)


@lowering("ResizeBilinear")
def _bilinear(g: OnnxTracer, x: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    x = raw.Cast(x, DstT=dtypes.float32)
    for axis, new in zip((2, 1), items_of(size)[::-1], strict=True):
        centers, last_index = _locate_pixels(x, axis, new, align_corners, half_pixel_centers)
        sources = centers - 0.5 * half_pixel_centers
        lower, upper = (_gather_pixels(x, axis, round_to(sources), last_index) for round_to in (raw.Floor, raw.Ceil))
        fraction = raw.Reshape(sources - raw.Floor(sources), [-1] + [1] * (3 - axis))
        x = lower + (upper - lower) * fraction
    return x


@lowering("ResizeNearestNeighbor")
def _nearest(g: OnnxTracer, x: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    for axis, new in enumerate(items_of(size), 1):
        centers, last_index = _locate_pixels(x, axis, new, align_corners, half_pixel_centers)
        x = _gather_pixels(x, axis, raw.Floor(centers + 0.5 * align_corners), last_index)
    return x


@lowering("LRN")
def _local_response(g: OnnxTracer, x: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Any:
    if not _has_kernel(x):
        return NotImplemented
    size = 2 * depth_radius + 1
    normalized = g.node(
        "LRN", _enter(x, 2, ""), size=size, bias=float(bias), alpha=float(alpha * size), beta=float(beta)
    )
    return _leave(g, normalized, 2, "")


@lowering("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(g: OnnxTracer, x: Tensor, scale: Tensor, offset: Tensor, *moving: Tensor, **attrs: Any) -> Any:
    """Only for training on a batch of unknown size, which is how Keras writes layer normalisation."""
    if not attrs["is_training"] or x.spec.is_concrete:
        return NotImplemented
    channel = 1 if attrs["data_format"].startswith("NC") else x.rank - 1
    others, wide = [axis for axis in range(x.rank) if axis != channel], raw.Cast(x, DstT=scale.dtype)
    centre = raw.Mean(wide, others, keep_dims=True)
    mean, variance = raw.Reshape(centre, [-1]), raw.Mean(raw.Square(wide - centre), others)
    y, *_ = raw.FusedBatchNormV3(x, scale, offset, mean, variance, **{**attrs, "is_training": False})
    samples = raw.Cast(raw.Size(x) // sizes_of(x)[channel], DstT=scale.dtype)
    updated = [mean, variance * (samples / raw.Maximum(samples - 1, 1))]
    if (factor := attrs["exponential_avg_factor"]) != 1:
        updated = [old * (1 - factor) + new * factor for old, new in zip(moving, updated, strict=True)]
    return [y, *updated, mean, variance, convert(0, scale.dtype)]
