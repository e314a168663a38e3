"""Convolution and pooling. These functions turn the many ways to give strides and padding into the ops' attrs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinflow_runtime.api.conversion import DTypeLike, TensorLike
from tinflow_runtime.api.sizes import join, sizes
from tinflow_runtime.core import Dims, Tensor, Variable, convert, dtypes, raw

__all__ = [
    "atrous_conv2d", "avg_pool", "avg_pool1d", "avg_pool2d", "avg_pool3d", "conv1d", "conv1d_transpose", "conv2d",
    "conv2d_transpose", "conv3d", "conv3d_transpose", "conv_transpose", "convolution", "depthwise_conv2d", "dilation2d",
    "erosion2d", "max_pool", "max_pool1d", "max_pool2d", "max_pool3d", "max_pool_with_argmax", "separable_conv2d",
]  # fmt: skip

# The ops' data formats, with channels last and first, by number of spatial axes. A line is run as a flat image.
_FORMATS = {1: ("NHWC", "NCHW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


class _Layout:
    """The axes of one call: `rank` spatial ones, and channels either first or last."""

    __slots__ = ("first", "rank")

    def __init__(self, rank: int, data_format: str | None) -> None:
        if rank not in _FORMATS:
            raise ValueError(f"The input must have 1, 2 or 3 spatial axes, besides batch and channels, not {rank}")
        if data_format not in (None, *_FORMATS[rank], *(("NWC", "NCW") if rank == 1 else ())):
            raise ValueError(f"{data_format!r} is not a data format for {rank} spatial axes")
        self.rank, self.first = rank, data_format is not None and data_format[1] == "C"

    def per_axis(self, value: Any, what: str) -> Dims:
        """A number for every axis of the op, from one for all spatial axes, one for each, or one for every axis."""
        given = value if isinstance(value, list | tuple) else np.ravel(1 if value is None else value)
        numbers = list(map(int, given))
        if len(numbers) != self.rank + 2:
            if len(numbers) not in (1, self.rank):
                raise ValueError(f"{what} must have 1, {self.rank} or {self.rank + 2} numbers, but is {value}")
            spatial = numbers * (self.rank // len(numbers))
            numbers = [1, 1, *spatial] if self.first else [1, *spatial, 1]
        if self.rank == 1:
            numbers.insert(1 + self.first, 1)
        return tuple(numbers)

    def attrs(self, strides: Any, padding: Any) -> dict[str, Any]:
        """The attrs that all of these ops have."""
        attrs = {"strides": self.per_axis(strides, "strides"), "data_format": _FORMATS[self.rank][self.first]}
        if isinstance(padding, str):
            if padding == "EXPLICIT":
                raise ValueError("To pad explicitly, pass the amounts as the padding: a pair for each axis")
            return {**attrs, "padding": padding}
        pairs = [tuple(map(int, pair)) for pair in padding]
        if len(pairs) != self.rank + 2 or any(len(pair) != 2 for pair in pairs):
            raise ValueError(f"Explicit padding must be {self.rank + 2} pairs, but is {padding}")
        if self.rank == 1:
            pairs.insert(1 + self.first, (0, 0))
        return {**attrs, "padding": "EXPLICIT", "explicit_paddings": sum(pairs, ())}

    def run(self, op: Any, x: TensorLike, *others: TensorLike, **attrs: Any) -> Tensor:
        """Calls an op on images or volumes, given lines or any number of batch axes."""
        x = convert(x, next((other.dtype for other in others if isinstance(other, Tensor | Variable)), None))
        if x.ndim is not None and x.ndim > self.rank + 2:
            shape, inner = sizes(x), -self.rank - 1
            y = self.run(op, raw.Reshape(x, [-1, *shape[inner:]]), *others, **attrs)
            return raw.Reshape(y, shape[:inner] + sizes(y)[1:])
        if self.rank > 1:
            return op(x, *others, **attrs)
        filters = [raw.ExpandDims(convert(other, x.dtype), 0) for other in others]
        return raw.Squeeze(op(raw.ExpandDims(x, 1 + self.first), *filters, **attrs), squeeze_dims=(1 + self.first,))


def _spatial_rank(*tensors: Tensor, data_format: str | None) -> int:
    for tensor in tensors:
        if tensor.ndim is not None:
            return tensor.ndim - 2
    if data_format is None:
        raise ValueError("The rank of the input must be known, or the data_format given")
    return len(data_format) - 2


def _convolve(
    layout: _Layout, x: TensorLike, filters: TensorLike, strides: Any, padding: Any, dilations: Any, name: str | None
) -> Tensor:
    attrs = layout.attrs(strides, padding)
    op = raw.Conv3D if layout.rank == 3 else raw.Conv2D
    return layout.run(op, x, filters, dilations=layout.per_axis(dilations, "dilations"), name=name, **attrs)


def conv1d(
    input: TensorLike, filters: TensorLike, stride: Any, padding: Any,
    data_format: str = "NWC", dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates sequences with filters of shape `[width, in_channels, out_channels]`."""
    return _convolve(_Layout(1, data_format), input, filters, stride, padding, dilations, name)


def conv2d(
    input: TensorLike, filters: TensorLike, strides: Any, padding: Any,
    data_format: str = "NHWC", dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates images with filters of shape `[height, width, in_channels, out_channels]`.

    `padding` is "SAME", "VALID" or a pair for each axis. Filters with fewer channels than the input work on groups.
    """
    return _convolve(_Layout(2, data_format), input, filters, strides, padding, dilations, name)


def conv3d(
    input: TensorLike, filters: TensorLike, strides: Any, padding: Any,
    data_format: str = "NDHWC", dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates volumes with filters of shape `[depth, height, width, in_channels, out_channels]`."""
    return _convolve(_Layout(3, data_format), input, filters, strides, padding, dilations, name)


def convolution(
    input: TensorLike, filters: TensorLike, strides: Any = None, padding: Any = "VALID",
    data_format: str | None = None, dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """`conv1d`, `conv2d` or `conv3d`, as the rank of the filters says."""
    input = convert(input)
    filters = convert(filters, input.dtype)
    layout = _Layout(_spatial_rank(filters, input, data_format=data_format), data_format)
    return _convolve(layout, input, filters, strides, padding, dilations, name)


def atrous_conv2d(value: TensorLike, filters: TensorLike, rate: int, padding: str, name: str | None = None) -> Tensor:
    """`conv2d` with filters dilated by `rate`."""
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


def depthwise_conv2d(
    input: TensorLike, filter: TensorLike, strides: Any, padding: Any,
    data_format: str | None = None, dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """Correlates each channel with filters of its own, of shape `[height, width, in_channels, multiplier]`."""
    layout = _Layout(2, data_format)
    attrs = layout.attrs(strides, padding)
    return raw.DepthwiseConv2dNative(
        input, filter, dilations=layout.per_axis(dilations, "dilations"), name=name, **attrs
    )


def separable_conv2d(
    input: TensorLike, depthwise_filter: TensorLike, pointwise_filter: TensorLike, strides: Any, padding: Any,
    data_format: str | None = None, dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """`depthwise_conv2d`, then a 1x1 convolution that mixes the channels."""
    spread = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return conv2d(spread, pointwise_filter, 1, "VALID", data_format or "NHWC", name=name)


def _transposed(
    layout: _Layout, x: TensorLike, filters: TensorLike, shape: Any, strides: Any, padding: Any, dilations: Any,
    name: str | None,
) -> Tensor:  # fmt: skip
    op = raw.Conv3DBackpropInputV2 if layout.rank == 3 else raw.Conv2DBackpropInput
    shape = convert(shape, dtypes.int32)
    if layout.rank == 1:
        shape = join(shape[: 1 + layout.first], [1], shape[1 + layout.first :])

    def by_input(x: Tensor, filters: Tensor, **attrs: Any) -> Tensor:
        return op(shape, filters, x, **attrs)

    attrs = layout.attrs(strides, padding)
    return layout.run(by_input, x, filters, dilations=layout.per_axis(dilations, "dilations"), name=name, **attrs)


def conv1d_transpose(
    input: TensorLike, filters: TensorLike, output_shape: Any, strides: Any, padding: Any = "SAME",
    data_format: str = "NWC", dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The transpose of `conv1d`, for filters of shape `[width, out_channels, in_channels]`."""
    return _transposed(_Layout(1, data_format), input, filters, output_shape, strides, padding, dilations, name)


def conv2d_transpose(
    input: TensorLike, filters: TensorLike, output_shape: Any, strides: Any, padding: Any = "SAME",
    data_format: str = "NHWC", dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The transpose of `conv2d`, for filters of shape `[height, width, out_channels, in_channels]`."""
    return _transposed(_Layout(2, data_format), input, filters, output_shape, strides, padding, dilations, name)


def conv3d_transpose(
    input: TensorLike, filters: TensorLike, output_shape: Any, strides: Any, padding: Any = "SAME",
    data_format: str = "NDHWC", dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The transpose of `conv3d`, for filters of shape `[depth, height, width, out_channels, in_channels]`."""
    return _transposed(_Layout(3, data_format), input, filters, output_shape, strides, padding, dilations, name)


def conv_transpose(
    input: TensorLike, filters: TensorLike, output_shape: Any, strides: Any, padding: Any = "SAME",
    data_format: str | None = None, dilations: Any = None, name: str | None = None,
) -> Tensor:  # fmt: skip
    """The transpose of `convolution`."""
    output_shape = convert(output_shape, dtypes.int32)
    layout = _Layout(len(output_shape) - 2, data_format)
    return _transposed(layout, input, filters, output_shape, strides, padding, dilations, name)


def _pool(
    kind: str, rank: int | None, x: TensorLike, ksize: Any, strides: Any, padding: Any, data_format: str | None,
    name: str | None,
) -> Tensor:  # fmt: skip
    # TensorFlow's op for images takes Python and NumPy values as float32.
    x = convert(x, dtypes.float32 if kind == "MaxPool" and rank == 2 else None)
    layout = _Layout(rank or _spatial_rank(x, data_format=data_format), data_format)
    op = getattr(raw, kind + "3D" if layout.rank == 3 else kind)
    return layout.run(op, x, ksize=layout.per_axis(ksize, "ksize"), name=name, **layout.attrs(strides, padding))


def max_pool(
    input: TensorLike, ksize: Any, strides: Any, padding: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """The maximum of each window, over 1, 2 or 3 spatial axes."""
    return _pool("MaxPool", None, input, ksize, strides, padding, data_format, name)


def max_pool1d(
    input: TensorLike, ksize: Any, strides: Any, padding: Any, data_format: str = "NWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of a sequence."""
    return _pool("MaxPool", 1, input, ksize, strides, padding, data_format, name)


def max_pool2d(
    input: TensorLike, ksize: Any, strides: Any, padding: Any, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of an image. `padding` is "SAME", "VALID" or a pair for each axis."""
    return _pool("MaxPool", 2, input, ksize, strides, padding, data_format, name)


def max_pool3d(
    input: TensorLike, ksize: Any, strides: Any, padding: str, data_format: str = "NDHWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of a volume."""
    return _pool("MaxPool", 3, input, ksize, strides, padding, data_format, name)


def avg_pool(
    input: TensorLike, ksize: Any, strides: Any, padding: str, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """The mean of each window, over 1, 2 or 3 spatial axes. Padding does not count towards a mean."""
    return _pool("AvgPool", None, input, ksize, strides, padding, data_format, name)


def avg_pool1d(
    input: TensorLike, ksize: Any, strides: Any, padding: str, data_format: str = "NWC", name: str | None = None
) -> Tensor:
    """The mean of each window of a sequence."""
    return _pool("AvgPool", 1, input, ksize, strides, padding, data_format, name)


def avg_pool2d(
    input: TensorLike, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """The mean of each window of an image. Padding does not count towards a mean."""
    return _pool("AvgPool", 2, input, ksize, strides, padding, data_format, name)


def avg_pool3d(
    input: TensorLike, ksize: Any, strides: Any, padding: str, data_format: str = "NDHWC", name: str | None = None
) -> Tensor:
    """The mean of each window of a volume."""
    return _pool("AvgPool", 3, input, ksize, strides, padding, data_format, name)


def _channels_last(data_format: str) -> _Layout:
    if data_format != "NHWC":
        raise ValueError(f"The only data format of this function is 'NHWC', not {data_format!r}")
    return _Layout(2, data_format)


def max_pool_with_argmax(
    input: TensorLike, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC",
    output_dtype: DTypeLike = dtypes.int64, include_batch_in_index: bool = False, name: str | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """`max_pool2d`, and the position of each maximum in its flattened image, or in the flattened batch."""
    layout = _channels_last(data_format)
    return raw.MaxPoolWithArgmax(
        input, ksize=layout.per_axis(ksize, "ksize"), strides=layout.per_axis(strides, "strides"), padding=padding,
        Targmax=dtypes.as_dtype(output_dtype), include_batch_in_index=include_batch_in_index, name=name,
    )  # fmt: skip


def dilation2d(
    input: TensorLike, filters: TensorLike, strides: Any, padding: str, data_format: str, dilations: Any,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Greyscale dilation: the maximum of each window plus the filters, of shape `[height, width, channels]`."""
    layout = _channels_last(data_format)
    strides, rates = layout.per_axis(strides, "strides"), layout.per_axis(dilations, "dilations")
    return raw.Dilation2D(input, filters, strides=strides, rates=rates, padding=padding, name=name)


def erosion2d(
    value: TensorLike, filters: TensorLike, strides: Any, padding: str, data_format: str, dilations: Any,
    name: str | None = None,
) -> Tensor:  # fmt: skip
    """Greyscale erosion: the minimum of each window less the reflected filters."""
    dilated = dilation2d(raw.Neg(value), raw.ReverseV2(filters, [0, 1]), strides, padding, data_format, dilations)
    return raw.Neg(dilated, name=name)
