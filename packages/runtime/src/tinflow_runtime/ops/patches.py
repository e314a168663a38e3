"""Ops on blocks of pixels: moving them into channels, morphology, and the variants of max pooling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Dims, DType, Tensor, composite, convert, dims, dtypes, raw
from tinflow_runtime.core.dtypes import INDICES, REALS
from tinflow_runtime.ops.elementwise import first_shape
from tinflow_runtime.ops.reductions import identity_element
from tinflow_runtime.ops.windows import Geometry


def _image_sizes(x: Tensor, block_size: int, data_format: str) -> Dims:
    """Batch, height, width and channels."""
    if block_size < 2 or data_format not in ("NHWC", "NCHW"):
        raise InvalidArgumentError(f"block_size must be 2 or more in NHWC or NCHW, not {block_size} in {data_format}")
    shape = x.dims_of_rank(4, "the input")
    return tuple(shape[data_format.index(axis)] for axis in "NHWC")


def _in_format(data_format: str, *sizes: int) -> Dims:
    return tuple(sizes["NHWC".index(axis)] for axis in data_format)


def _divided(size: int, by: int, what: str) -> int:
    if dims.known(size) and size % by:
        raise InvalidArgumentError(f"the {what} ({size}) must be divisible by {by}")
    return size // by


def _spread_shape(x: Tensor, *, block_size: int, data_format: str) -> Dims:
    batch, height, width, channels = _image_sizes(x, block_size, data_format)
    channels = _divided(channels, block_size**2, "number of channels")
    return _in_format(data_format, batch, height * block_size, width * block_size, channels)


@composite("DepthToSpace(input: T) -> output: T", rule=_spread_shape)
def _depth_to_space(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    batch, height, width, channels = _image_sizes(x, block_size, data_format)
    block = [block_size, block_size, channels // block_size**2]
    if data_format == "NHWC":
        moved = raw.Transpose(raw.Reshape(x, [batch, height, width, *block]), [0, 1, 3, 2, 4, 5])
    else:
        moved = raw.Transpose(raw.Reshape(x, [batch, *block, height, width]), [0, 3, 4, 1, 5, 2])
    return raw.Reshape(moved, _spread_shape(x, block_size=block_size, data_format=data_format))


def _folded_shape(x: Tensor, *, block_size: int, data_format: str) -> Dims:
    batch, height, width, channels = _image_sizes(x, block_size, data_format)
    rows, columns = _divided(height, block_size, "height"), _divided(width, block_size, "width")
    return _in_format(data_format, batch, rows, columns, channels * block_size**2)


@composite("SpaceToDepth(input: T) -> output: T", rule=_folded_shape)
def _space_to_depth(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    batch, height, width, channels = _image_sizes(x, block_size, data_format)
    image = [height // block_size, block_size, width // block_size, block_size]
    if data_format == "NHWC":
        moved = raw.Transpose(raw.Reshape(x, [batch, *image, channels]), [0, 1, 3, 2, 4, 5])
    else:
        moved = raw.Transpose(raw.Reshape(x, [batch, channels, *image]), [0, 3, 5, 1, 2, 4])
    return raw.Reshape(moved, _folded_shape(x, block_size=block_size, data_format=data_format))


def _patches_shape(x: Tensor, *, ksizes: Dims, strides: Dims, padding: str, rates: Dims = ()) -> Dims:
    geometry = Geometry(x.dims_of_rank(len(ksizes), "the input"), ksizes, strides, padding, "NHWC", rates)
    return geometry.output_shape(math.prod(geometry.size) * geometry.channels)


@composite("ExtractImagePatches(images: T) -> patches: T", rule=_patches_shape, T=dtypes.NUMBERS)
def _image_patches(x: Tensor, *, ksizes: Dims, strides: Dims, rates: Dims, padding: str) -> Tensor:
    windows = Geometry(x.dims, ksizes, strides, padding, "NHWC", rates).windows(x)
    return raw.Reshape(windows, _patches_shape(x, ksizes=ksizes, strides=strides, padding=padding, rates=rates))


@composite("ExtractVolumePatches(input: T) -> patches: T", rule=lambda x, **attrs: _patches_shape(x, **attrs), T=REALS)
def _volume_patches(x: Tensor, *, ksizes: Dims, strides: Dims, padding: str) -> Tensor:
    return raw.ExtractImagePatches(x, ksizes=ksizes, strides=strides, rates=(1,) * 5, padding=padding)


def _dilated_shape(x: Tensor, filters: Tensor, *, strides: Dims, rates: Dims, padding: str) -> Dims:
    *size, channels = filters.dims_of_rank(3, "the filter")
    geometry = Geometry(x.dims_of_rank(4, "the input"), tuple(size), strides, padding, "NHWC", rates)
    return geometry.output_shape(dims.same_size(channels, geometry.channels, "the channels of the filter and input"))


@composite("Dilation2D(input: T, filter: T) -> output: T", rule=_dilated_shape, T=REALS)
def _dilation(x: Tensor, filters: Tensor, *, strides: Dims, rates: Dims, padding: str) -> Tensor:
    geometry = Geometry(x.dims, filters.dims[:2], strides, padding, "NHWC", rates)
    real = geometry.windows(convert(np.ones((1, *geometry.image, 1), bool)), False)
    return raw.Max(raw.SelectV2(real, geometry.windows(x) + filters, x.dtype.min), geometry.window_axes)


def _with_tensor_window(name: str, inputs: str) -> None:
    """Defines the version of a pooling op that takes its window and strides as inputs."""

    def body(*args: Any, padding: str, data_format: str = "NHWC") -> Tensor:
        *tensors, ksize, strides = args
        return getattr(raw, name)(*tensors, ksize=ksize, strides=strides, padding=padding, data_format=data_format)

    signature = f"{name}V2({inputs}, ksize: int32, strides: int32) -> output: T"
    composite(signature, by_value=["ksize", "strides"], T=REALS)(body)


_with_tensor_window("MaxPool", "input: T")
_with_tensor_window("MaxPoolGrad", "orig_input: T, orig_output: T, grad: T")
_with_tensor_window("MaxPoolGradGrad", "orig_input: T, orig_output: T, grad: T")


def _argmax_shapes(x: Tensor, *, ksize: Dims, strides: Dims, padding: str) -> list[Dims]:
    geometry = Geometry(x.dims_of_rank(4, "the input"), ksize, strides, padding, "NHWC")
    return [geometry.output_shape(geometry.channels)] * 2


def _image_starts(x: Tensor, dtype: DType) -> Tensor:
    """The flat position at which each image of a batch begins."""
    return convert((np.arange(x.dims[0]) * math.prod(x.dims[1:])).reshape(-1, 1, 1, 1), dtype)


@composite("MaxPoolWithArgmax(input: T) -> output: T, argmax: Targmax", rule=_argmax_shapes, T=REALS, Targmax=INDICES)
def _max_pool_with_argmax(
    x: Tensor, *,
    ksize: Dims, strides: Dims, padding: str, Targmax: DType = dtypes.int64, include_batch_in_index: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    geometry, size = Geometry(x.dims, ksize, strides, padding, "NHWC"), math.prod(x.dims[1:])
    windows = geometry.windows(x, identity_element("Max", x.dtype))
    pooled = raw.Max(windows, geometry.window_axes)
    positions = geometry.windows(raw.Reshape(raw.Range(convert(0, Targmax), size, 1), [1, *x.dims[1:]]), size)
    beaten = windows < pooled[:, :, :, None, None]
    argmax = raw.Min(raw.SelectV2(beaten, size, positions), geometry.window_axes)
    return pooled, argmax + _image_starts(x, Targmax) if include_batch_in_index else argmax


@composite("MaxPoolGradWithArgmax(input: T, grad: T, argmax: Targmax) -> output: T", rule=first_shape, T=REALS)
def _max_pool_grad_with_argmax(
    x: Tensor, g: Tensor, argmax: Tensor, *,
    ksize: Dims, strides: Dims, padding: str, include_batch_in_index: bool = False,
) -> Tensor:  # fmt: skip
    positions = argmax if include_batch_in_index else argmax + _image_starts(x, argmax.dtype)
    return raw.Reshape(raw.UnsortedSegmentSum(g, positions, math.prod(x.dims)), x.dims)
