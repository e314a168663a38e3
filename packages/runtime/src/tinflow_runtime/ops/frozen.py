"""Ops that TensorFlow's tools for freezing and optimising graphs put in."""

from __future__ import annotations

from tinflow_runtime.core import Dims, Tensor, composite, convert, raw
from tinflow_runtime.core.dtypes import FLOATS


@composite("FusedPadConv2D(input: T, paddings: int32, filter: T) -> output: T", T=FLOATS)
def _pad_conv(x: Tensor, paddings: Tensor, filter: Tensor, *, mode: str, strides: Dims, padding: str) -> Tensor:
    return raw.Conv2D(raw.MirrorPad(x, paddings, mode=mode), filter, strides=strides, padding=padding)


@composite("FusedResizeAndPadConv2D(input: T, size: int32, paddings: int32, filter: T) -> output: T", T=FLOATS)
def _resize_pad_conv(
    x: Tensor, size: Tensor, paddings: Tensor, filter: Tensor, *,
    mode: str, strides: Dims, padding: str, resize_align_corners: bool = False,
) -> Tensor:  # fmt: skip
    resized = raw.Cast(raw.ResizeBilinear(x, size, align_corners=resize_align_corners), DstT=x.dtype)
    return raw.FusedPadConv2D(resized, paddings, filter, mode=mode, strides=strides, padding=padding)


@composite("ToBool(input: T) -> output: bool", rule=lambda _: ())
def _to_bool(x: Tensor) -> Tensor:
    """The condition of an If or a While that was rewritten with switches."""
    return convert(0 not in x.dims) if x.rank else raw.NotEqual(x, convert(x.dtype.zero, x.dtype))
