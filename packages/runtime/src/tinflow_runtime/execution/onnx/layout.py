"""Shapes, and the ops that make or rearrange elements, in ONNX."""

from __future__ import annotations

import math
from typing import Any

from tinflow_runtime.core import Dims, DType, Spec, Tensor, convert, dims, dtypes, raw
from tinflow_runtime.execution.onnx.carriers import narrow, widen
from tinflow_runtime.execution.onnx.tracer import OnnxTracer, Value, items_of, known, lowering, sizes_of

_FLOAT32_FRACTION = float(1 << 23)


def _vector(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else raw.Reshape(x, [-1])


def _axis(tensor: Tensor) -> int:
    axis = known(tensor)
    return axis[0] if isinstance(axis, list) else axis


lowering("Shape")(lambda g, x, *, out_type: g.cast(g.node("Shape", x), out_type))
lowering("Size")(lambda g, x, *, out_type: g.cast(g.node("Size", x), out_type))
lowering("Rank")(lambda g, x: raw.Size(raw.Shape(x)))
lowering("Reshape")(lambda g, x, shape: g.node("Reshape", x, g.int64(_vector(shape)), allowzero=1))
lowering("ExpandDims")(lambda g, x, axis: g.node("Unsqueeze", x, [_axis(axis)]))
lowering("Squeeze")(lambda g, x, *, squeeze_dims: g.node("Squeeze", x, list(squeeze_dims) or None))
lowering("BroadcastTo")(lambda g, x, shape: g.node("Expand", x, g.int64(shape)))
lowering("Fill")(lambda g, shape, value: raw.BroadcastTo(value, _vector(shape)))
lowering("ZerosLike")(lambda g, x: raw.Fill(raw.Shape(x), raw.Cast(0, DstT=x.dtype)))
lowering("OnesLike")(lambda g, x: raw.Fill(raw.Shape(x), raw.Cast(1, DstT=x.dtype)))
lowering("Tile")(lambda g, x, multiples: g.node("Tile", x, g.int64(multiples)) if x.ndim != 0 else x)
lowering("ConcatV2")(lambda g, values, axis: g.node("Concat", *values, axis=_axis(axis)))


@lowering("Range")
def _lower_range(g: OnnxTracer, start: Tensor, limit: Tensor, delta: Tensor) -> Any:
    if start.dtype.is_integer:
        return g.node("Range", start, limit, delta)
    # ONNX adds `delta` repeatedly, which accumulates rounding errors.
    count = raw.Cast(raw.Ceil(abs((limit - start) / delta)), DstT=dtypes.int64)
    return start + raw.Cast(raw.Range(0, count, 1), DstT=start.dtype) * delta


@lowering("Transpose")
def _transpose(g: OnnxTracer, x: Tensor, perm: Tensor) -> Any:
    order = known(perm)
    order = [axis % len(order) for axis in order]
    return x if order == sorted(order) else g.node("Transpose", x, perm=order)


@lowering("BroadcastGradientArgs")
def _stretched_axes(g: OnnxTracer, x: Tensor, y: Tensor) -> list[Tensor]:
    rank = raw.Maximum(raw.Size(x), raw.Size(y))
    padded = [raw.PadV2(shape, [[rank - raw.Size(shape), 0]], 1) for shape in (x, y)]
    differ = raw.NotEqual(raw.Size(x), raw.Size(y)) | raw.Any(raw.NotEqual(*padded), 0)
    return [raw.Cast(raw.Where(raw.Equal(shape, 1) & differ)[:, 0], DstT=x.dtype) for shape in padded]


@lowering("Split")
def _split(g: OnnxTracer, axis: Tensor, x: Tensor, *, num_split: int) -> list[str]:
    return g.node_with(num_split, "Split", x, axis=_axis(axis), num_outputs=num_split)


@lowering("SplitV")
def _split_v(g: OnnxTracer, x: Tensor, lengths: Tensor, axis: Tensor, *, num_split: int) -> list[str]:
    rest = raw.Cast(sizes_of(x)[_axis(axis)], DstT=lengths.dtype) - raw.Sum(raw.Maximum(lengths, 0), 0)
    return g.node_with(num_split, "Split", x, g.int64(raw.SelectV2(lengths < 0, rest, lengths)), axis=_axis(axis))


def _pads(g: OnnxTracer, paddings: Tensor) -> str:
    return g.int64(raw.Reshape(raw.Transpose(paddings, [1, 0]), [-1]))


@lowering("PadV2")
def _lower_pad(g: OnnxTracer, x: Tensor, paddings: Tensor, value: Tensor) -> str:
    return narrow(g, g.node("Pad", widen(g, x), _pads(g, paddings), widen(g, value)), x.dtype)


@lowering("MirrorPad")
def _mirror_pad(g: OnnxTracer, x: Tensor, paddings: Tensor, *, mode: str) -> Any:
    if mode == "REFLECT":
        return narrow(g, g.node("Pad", widen(g, x), _pads(g, paddings), mode="reflect"), x.dtype)
    for axis, (before, after) in enumerate(known(paddings)):
        mirrored, lead = raw.ReverseV2(x, [axis]), (slice(None),) * axis
        head = [mirrored[(*lead, slice(-before, None))]] if before else []
        tail = [mirrored[(*lead, slice(after))]] if after else []
        x = raw.ConcatV2([*head, x, *tail], axis) if head or tail else x
    return x


@lowering("SpaceToBatchND")
def _space_to_batch(g: OnnxTracer, x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    block = known(block_shape)
    count = len(block)
    x = raw.Pad(x, raw.Pad(paddings, [[1, x.rank - 1 - count], [0, 0]]))
    batch, *sizes = sizes_of(x)
    grid, rest = [size // n for size, n in zip(sizes, block, strict=False)], sizes[count:]
    x = raw.Reshape(x, [batch, *(n for pair in zip(grid, block, strict=True) for n in pair), *rest])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, x.rank)]
    return raw.Reshape(raw.Transpose(x, order), [batch * math.prod(block), *grid, *rest])


@lowering("BatchToSpaceND")
def _batch_to_space(g: OnnxTracer, x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    block, (total, *sizes) = known(block_shape), sizes_of(x)
    count, batch = len(block), total // math.prod(block)
    x = raw.Reshape(x, [*block, batch, *sizes])
    x = raw.Transpose(x, [count, *(a for i in range(count) for a in (count + 1 + i, i)), *range(2 * count + 1, x.rank)])
    space = [size * n for size, n in zip(sizes, block, strict=False)]
    margins = [items_of(raw.Cast(crops, DstT=dtypes.int32)[axis]) for axis in range(count)]
    kept = [slice(before, size - after) for size, (before, after) in zip(space, margins, strict=True)]
    return raw.Reshape(x, [batch, *space, *sizes[count:]])[(slice(None), *kept)]


@lowering("_Windows")
def _windows(g: OnnxTracer, x: Tensor, *, size: Dims, strides: Dims, dilations: Dims) -> Tensor:
    rank, extents = len(size), sizes_of(x)
    for axis in reversed(range(rank)):
        end = raw.Maximum(extents[axis + 1] - (size[axis] - 1) * dilations[axis], 0)
        taps = convert([tap * dilations[axis] for tap in range(size[axis])])
        x = raw.GatherV2(x, raw.Range(0, end, strides[axis])[:, None] + taps, axis + 1)
    return raw.Transpose(x, [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1])


def _random(g: OnnxTracer, op_type: str, shape: Tensor) -> Tensor:
    sizes = None if shape.ndim is None or not dims.known(*shape.dims) else (dims.UNKNOWN,) * shape.dims[0]
    return Value(g.node(op_type, raw.Fill(shape, 0.0)), Spec(dtypes.float32, sizes))


@lowering("RandomUniform")
def _uniform(g: OnnxTracer, shape: Tensor, *, dtype: DType) -> Any:
    if dtype.size < 4:
        return NotImplemented
    # Dropout computes floor(keep + u), which relies on TensorFlow's 23 bits: with 24, 1 + u can round to 2.
    steps = raw.Minimum(raw.Floor(_random(g, "RandomUniformLike", shape) * _FLOAT32_FRACTION), _FLOAT32_FRACTION - 1)
    return raw.Cast(steps / _FLOAT32_FRACTION, DstT=dtype)


lowering("RandomStandardNormal")(lambda g, shape, *, dtype: raw.Cast(_random(g, "RandomNormalLike", shape), DstT=dtype))
