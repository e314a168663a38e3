"""Convolutions and their derivatives, as products over windows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Dims, Tensor, composite, dims, raw
from tinflow_runtime.core.dtypes import REALS
from tinflow_runtime.ops.precision import downcast, upcast
from tinflow_runtime.ops.windows import Geometry


def _groups(channels: int, filter_shape: Dims) -> int:
    inputs, outputs = filter_shape[-2:]
    if dims.known(channels, inputs, outputs) and (
        not inputs or not channels or channels % inputs or outputs % (channels // inputs)
    ):
        raise InvalidArgumentError(
            f"the input has {channels} channels, which a filter from {inputs} to {outputs} channels does not fit"
        )
    return channels // inputs


def _by_group(x: Tensor, leading: int, groups: int) -> Tensor:
    """`[*rows, *depth, groups * n]`, with `leading` axes of rows, as `[groups, rows, depth * n]`."""
    split = raw.Reshape(x, [*x.dims[:-1], groups, x.dims[-1] // groups])
    moved = raw.Transpose(split, [x.rank - 1, *range(x.rank - 1), x.rank])
    return raw.Reshape(moved, [groups, math.prod(x.dims[:leading]), math.prod(x.dims[leading:]) // groups])


def _ungroup(x: Tensor, shape: list[int]) -> Tensor:
    return raw.Reshape(raw.Transpose(x, [1, 0, 2]), shape)


class _Dense:
    """Every output channel of a group sees every input channel of that group."""

    @staticmethod
    def output_channels(channels: int, filter_shape: Dims) -> int:
        _groups(channels, filter_shape)
        return filter_shape[-1]

    @staticmethod
    def forward(geometry: Geometry, x: Tensor, filters: Tensor) -> Tensor:
        groups = _groups(geometry.channels, filters.dims)
        patches = _by_group(geometry.windows(x), 1 + geometry.rank, groups)
        product = raw.BatchMatMulV2(patches, _by_group(filters, filters.rank - 1, groups))
        return _ungroup(product, [geometry.batch, *geometry.positions, filters.dims[-1]])

    @staticmethod
    def by_filter(geometry: Geometry, x: Tensor, filter_shape: Dims, g: Tensor) -> Tensor:
        groups = _groups(geometry.channels, filter_shape)
        patches = _by_group(geometry.windows(x), 1 + geometry.rank, groups)
        product = raw.BatchMatMulV2(patches, _by_group(g, g.rank - 1, groups), adj_x=True)
        return _ungroup(product, list(filter_shape))

    @staticmethod
    def by_input(geometry: Geometry, filters: Tensor, g: Tensor) -> Tensor:
        rank, groups = geometry.rank, _groups(geometry.channels, filters.dims)
        inputs, outputs, phases = filters.dims[-2], filters.dims[-1] // groups, math.prod(geometry.strides)

        def combine(taps: Tensor, view: Tensor) -> Tensor:
            covering = math.prod(taps.dims[:rank])
            weights = raw.Transpose(raw.Reshape(taps, [covering, phases, inputs, groups, outputs]), [3, 0, 4, 1, 2])
            product = _by_group(view, 1 + rank, groups) @ raw.Reshape(
                weights, [groups, covering * outputs, phases * inputs]
            )
            product = raw.Transpose(raw.Reshape(product, [groups, product.dims[1], phases, inputs]), [1, 2, 0, 3])
            return raw.Reshape(product, [*view.dims[: 1 + rank], *geometry.strides, geometry.channels])

        return geometry.spread(combine, filters, g)


class _Depthwise:
    """Each input channel makes output channels of its own."""

    @staticmethod
    def output_channels(channels: int, filter_shape: Dims) -> int:
        return dims.same_size(channels, filter_shape[-2], "the channels of the input and the filter") * filter_shape[-1]

    @staticmethod
    def forward(geometry: Geometry, x: Tensor, filters: Tensor) -> Tensor:
        total = downcast(
            raw.Sum(geometry.windows(upcast(x))[..., None] * upcast(filters), geometry.window_axes), x.dtype
        )
        return raw.Reshape(total, [*total.dims[:-2], math.prod(total.dims[-2:])])

    @staticmethod
    def by_filter(geometry: Geometry, x: Tensor, filter_shape: Dims, g: Tensor) -> Tensor:
        g = raw.Reshape(g, [*g.dims[:-1], *[1] * geometry.rank, *filter_shape[-2:]])
        return downcast(
            raw.Sum(geometry.windows(upcast(x))[..., None] * upcast(g), list(range(1 + geometry.rank))), x.dtype
        )

    @staticmethod
    def by_input(geometry: Geometry, filters: Tensor, g: Tensor) -> Tensor:
        def combine(taps: Tensor, view: Tensor) -> Tensor:
            view = geometry.per_phase(view)
            return raw.Sum(raw.Reshape(view, [*view.dims[:-1], *filters.dims[-2:]]) * taps, [*geometry.window_axes, -1])

        return downcast(geometry.spread(combine, upcast(filters), upcast(g)), g.dtype)


def _define(kind: Any, rank: int, forward: str, by_input: str, by_filter: str, sizes_type: str = "int32") -> None:
    """Defines a convolution over `rank` spatial axes, and its two derivatives."""

    def declare(signature: str, **options: Any) -> Callable[[Callable[..., Tensor]], None]:
        def decorate(function: Callable[..., Tensor]) -> None:
            def planar(
                *args: Any,
                strides: Dims,
                padding: str,
                explicit_paddings: Dims = (),
                data_format: str = "NHWC",
                dilations: Dims = (1, 1, 1, 1),
            ) -> Tensor:
                return function(
                    *args,
                    strides=strides,
                    padding=padding,
                    explicit_paddings=explicit_paddings,
                    data_format=data_format,
                    dilations=dilations,
                )

            def spatial(
                *args: Any, strides: Dims, padding: str, data_format: str = "NDHWC", dilations: Dims = (1, 1, 1, 1, 1)
            ) -> Tensor:
                return function(*args, strides=strides, padding=padding, data_format=data_format, dilations=dilations)

            composite(signature, T=REALS, **options)(planar if rank == 2 else spatial)

        return decorate

    def output_shape(x: Tensor, filters: Tensor, **attrs: Any) -> Dims:
        filter_shape = filters.dims_of_rank(rank + 2, "the filter")
        geometry = Geometry(x.dims_of_rank(rank + 2, "the input"), filter_shape[:rank], **attrs)
        return geometry.output_shape(kind.output_channels(geometry.channels, filter_shape))

    def input_shape(sizes: list[int], filters: Tensor, g: Tensor, **attrs: Any) -> Dims:
        if len(sizes) == rank:  # The spatial sizes alone.
            ends = g.dims_of_rank(rank + 2, "the gradient")[0], UNKNOWN if filters.ndim is None else filters.dims[-2]
            sizes = [*ends, *sizes] if attrs["data_format"].startswith("NC") else [ends[0], *sizes, ends[1]]
        dims.same_size(len(sizes), rank + 2, "the number of input sizes and the rank")
        return dims.sizes(sizes)

    @declare(f"{forward}(input: T, filter: T) -> output: T", rule=output_shape)
    def _forward(x: Tensor, filters: Tensor, **attrs: Any) -> Tensor:
        geometry = Geometry(x.dims, filters.dims[:rank], **attrs)
        return geometry.leave(kind.forward(geometry, geometry.enter(x), filters))

    @declare(
        f"{by_input}(input_sizes: {sizes_type}, filter: T, out_backprop: T) -> output: T",
        rule=input_shape,
        by_value=["input_sizes"],
    )
    def _by_input(sizes: list[int], filters: Tensor, g: Tensor, **attrs: Any) -> Tensor:
        geometry = Geometry(input_shape(sizes, filters, g, **attrs), filters.dims[:rank], **attrs)
        g = geometry.enter_gradient(g, kind.output_channels(geometry.channels, filters.dims))
        return geometry.leave(kind.by_input(geometry, filters, g))

    @declare(
        f"{by_filter}(input: T, filter_sizes: int32, out_backprop: T) -> output: T",
        rule=lambda x, sizes, g: dims.sizes(sizes),
        by_value=["filter_sizes"],
    )
    def _by_filter(x: Tensor, sizes: list[int], g: Tensor, **attrs: Any) -> Tensor:
        geometry = Geometry(x.dims, tuple(sizes[:rank]), **attrs)
        g = geometry.enter_gradient(g, kind.output_channels(geometry.channels, tuple(sizes)))
        return kind.by_filter(geometry, geometry.enter(x), tuple(sizes), g)


_define(_Dense, 2, "Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter")
_define(_Dense, 3, "Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2", "Tshape")
_define(
    _Depthwise, 2, "DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter"
)
