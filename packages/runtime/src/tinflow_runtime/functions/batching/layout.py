"""Batching rules for the ops that rearrange elements or describe shapes."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.core import TensorShape, raw
from tinflow_runtime.functions.batching.lanes import Lanes, Site, prefixed, rule, shifted


@rule("Shape")
def _shape(site: Site, x: Lanes) -> Any:
    return Lanes(site(x.tensor)[1:], False)


@rule("Size")
def _size(site: Site, x: Lanes) -> Any:
    return Lanes(raw.Prod(raw.Shape(x.tensor, **site.attrs)[1:], 0), False)


@rule("Rank")
def _rank(site: Site, x: Lanes) -> Any:
    return Lanes(site(x.tensor) - 1, False)


@rule("ZerosLike")
def _zeros_like(site: Site, x: Lanes) -> Any:
    if x.tensor.dtype.kind in "SO":
        return site(x.tensor)
    return Lanes(raw.Fill(raw.Shape(x.tensor)[1:], raw.Cast(0, DstT=x.tensor.dtype)), False)


@rule("EnsureShape")
def _ensure_shape(site: Site, x: Lanes) -> Any:
    return site(x.tensor, shape=TensorShape([None]) + site.attrs["shape"])


@rule("Reshape")
def _reshape(site: Site, x: Lanes, shape: Lanes) -> Any:
    sizes, known = shape.shared, site.specs[0]
    # Known sizes are better than a -1, which has no answer when there are no lanes.
    if known.is_concrete:
        return site(x.tensor, [site.count, *(known.dims or ())])
    return site(x.tensor, prefixed([site.count], sizes if sizes.rank else sizes[None]))


@rule("Squeeze")
def _squeeze(site: Site, x: Lanes) -> Any:
    axes = site.attrs["squeeze_dims"] or [axis for axis, size in enumerate(x.tensor.dims[1:]) if size == 1]
    return site(x.tensor, squeeze_dims=tuple(map(shifted, axes))) if axes else x


@rule("Transpose ConjugateTranspose")
def _transpose(site: Site, x: Lanes, perm: Lanes) -> Any:
    return site(x.tensor, prefixed([0], shifted(perm.shared)))


@rule("BroadcastTo Fill")
def _broadcast(site: Site, *args: Lanes) -> Any:
    x, shape = reversed(args) if site.op is raw.Fill else args
    return raw.BroadcastTo(x.aligned(int(shape.shared.dims[0])), prefixed([site.count], shape.shared))


@rule("Tile")
def _tile(site: Site, x: Lanes, multiples: Lanes) -> Any:
    return site(x.tensor, prefixed([1], multiples.shared))


@rule("MirrorPad MirrorPadGrad Pad PadV2")
def _pad(site: Site, *_: Any) -> Any:
    x, paddings, *value = site.operands([0])
    return site(x, prefixed([[0, 0]], paddings), *value)


@rule("OneHot Pack Unpack")
def _axis_attr(site: Site, *_: Any) -> Any:
    return site(*site.operands([0]), axis=shifted(site.attrs["axis"]))


@rule("Split")
def _split(site: Site, axis: Lanes, x: Lanes) -> Any:
    return site(shifted(axis.shared), x.tensor)


@rule("ReverseSequence")
def _reverse_sequence(site: Site, x: Lanes, lengths: Lanes) -> Any:
    axes = {name: shifted(site.attrs[name]) for name in ("seq_dim", "batch_dim")}
    return site(x.tensor, lengths.shared, **axes)
