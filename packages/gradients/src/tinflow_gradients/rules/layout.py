"""Gradients of the ops that rearrange elements: each puts them back."""

from __future__ import annotations

from typing import Any

from tinflow_gradients.registry import derivative, gradient, unchanged
from tinflow_gradients.shapes import (
    Like,
    integers,
    inverse_permutation,
    rank_of,
    reshape,
    shape_of,
    size_of,
    unbroadcast,
)
from tinflow_runtime.core import Tensor, convert, dtypes, raw

derivative("Reshape ExpandDims Squeeze", lambda g, x_like: reshape(g, x_like))
derivative("Transpose", lambda g, perm: raw.Transpose(g, inverse_permutation(integers(perm))))
derivative("BroadcastTo", unchanged, broadcasts=True)
derivative("Fill", None, lambda g: raw.Sum(g, raw.Range(0, rank_of(g), 1) if g.ndim is None else list(range(g.rank))))
derivative("ReverseV2", lambda g, axis: raw.ReverseV2(g, axis))
derivative("Unpack", lambda g, axis: raw.Pack(g, axis=axis))
derivative("Split", None, lambda g, split_dim: raw.ConcatV2(g, split_dim))
derivative("SplitV", lambda g, split_dim: raw.ConcatV2(g, split_dim))


@gradient("Pack")
def _pack(g: Tensor, axis: int, wanted: list[bool]) -> tuple[Tensor, ...]:
    return raw.Unpack(g, num=len(wanted), axis=axis)


def _pieces(g: Tensor, likes: tuple[Like, ...], axis_tensor: Tensor) -> list[Tensor]:
    axis = integers(axis_tensor if axis_tensor.ndim == 0 else raw.Reshape(axis_tensor, []))
    return list(raw.SplitV(g, [size_of(like, axis) for like in likes], axis, num_split=len(likes)))


@gradient("ConcatV2")
def _concat(g: Tensor, values_like: tuple[Like, ...], axis: Tensor) -> list[Any]:
    return [*_pieces(g, values_like, axis), None]


@gradient("Concat")
def _concat_v1(g: Tensor, values_like: tuple[Like, ...], concat_dim: Tensor) -> list[Any]:
    return [None, *_pieces(g, values_like, concat_dim)]


def _unpad(g: Tensor, x_like: Like, paddings: Tensor) -> Tensor:
    pairs = integers(paddings)
    before = pairs[:, 0] if isinstance(pairs, Tensor) else [pair[0] for pair in pairs]
    return raw.Slice(g, before, shape_of(x_like))


def _pad_value(g: Tensor, x_like: Like, paddings: Tensor) -> Tensor:
    border = raw.PadV2(raw.Fill(shape_of(x_like), False), paddings, True)
    return unbroadcast(raw.SelectV2(border, g, 0), ())


derivative("Pad", _unpad)
derivative("PadV2", _unpad, None, _pad_value)


def interleaved(first: Any, second: Any) -> Any:
    """`[first[0], second[0], first[1], ...]`, of two sequences or int32 vectors."""
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return raw.Reshape(raw.Pack([convert(first, dtypes.int32), convert(second, dtypes.int32)], axis=1), [-1])
    return [size for pair in zip(first, second, strict=True) for size in pair]


def _untile(g: Tensor, x_like: Like, multiples: Tensor) -> Tensor:
    rank = rank_of(x_like)
    copies = raw.Range(0, 2 * rank, 2) if isinstance(rank, Tensor) else list(range(0, 2 * rank, 2))
    return raw.Sum(raw.Reshape(g, interleaved(integers(multiples), shape_of(x_like))), copies)


derivative("Tile", _untile)
derivative("Roll", lambda g, shift, axis: raw.Roll(g, -shift, axis))
derivative("Reverse", lambda g, y: raw.Reverse(g, y))
derivative("ReverseSequence", lambda g, seq_lengths, attrs: raw.ReverseSequence(g, seq_lengths, **attrs))
derivative("ConjugateTranspose", lambda g, perm: raw.ConjugateTranspose(g, inverse_permutation(integers(perm))))


def _adjoint(op_type: str, other: str) -> None:
    """Defines the gradient of an op by another that takes the same further inputs and attrs."""
    op = getattr(raw, other)
    formulas: list[Any] = [
        lambda g, attrs: op(g, **attrs),
        lambda g, y, attrs: op(g, y, **attrs),
        lambda g, args: op(g, *args[1:]),
    ]
    derivative(op_type, formulas[len(op.signature.inputs) - 1])


for _pair in (
    ("MirrorPad", "MirrorPadGrad"),
    ("SpaceToDepth", "DepthToSpace"),
    ("SpaceToBatch", "BatchToSpace"),
    ("SpaceToBatchND", "BatchToSpaceND"),
):
    _adjoint(*_pair)
    _adjoint(*reversed(_pair))
