"""Reductions, scans and products in ONNX.

onnxruntime reduces integers in float64, compares int64 values by their low halves in some versions, and lets a NaN
disappear from a maximum. The lowerings avoid those kernels or correct their results.
"""

from __future__ import annotations

import math
from typing import Any

from tinflow_runtime.core import DType, Spec, Tensor, convert, dims, dtypes, raw
from tinflow_runtime.execution.onnx.carriers import apply_node, get_carrier, narrow, widen
from tinflow_runtime.execution.onnx.tracer import OnnxTracer, Value, known, lowering
from tinflow_runtime.ops.precision import downcast, upcast
from tinflow_runtime.ops.reductions import identity_element

#: float64 adds up to 2**31 integers of this many bits exactly.
_LIMB_BITS = 22
_MAX_SIZE_BITS = 32


def _reduce(g: OnnxTracer, op_type: str, x: Tensor, axes: Tensor, keep_dims: bool) -> Tensor:
    listed = raw.Reshape(axes, [-1])
    if x.ndim:
        listed %= x.ndim  # onnxruntime ignores a negative axis of an empty tensor.
    reduced = g.node(op_type, widen(g, x), g.int64(listed), keepdims=int(keep_dims), noop_with_empty_axes=1)
    return Value(narrow(g, reduced, x.dtype), Spec(x.dtype, None))


def _split_low_bits(x: Tensor, bit_count: int) -> tuple[Tensor, Tensor]:
    """Returns `divmod(x, 2**bit_count)` of an int64 tensor."""
    low = raw.BitwiseAnd(x, (1 << bit_count) - 1)
    return raw.Div(x - low, 1 << bit_count), low


@lowering("Sum")
def _lower_sum(g: OnnxTracer, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    if not x.dtype.is_integer:
        return _reduce(g, "ReduceSum", x, axes, keep_dims)
    high, low_limbs = raw.Cast(x, DstT=dtypes.int64), []
    for _ in range(8 * x.dtype.size // _LIMB_BITS):
        high, low = _split_low_bits(high, _LIMB_BITS)
        low_limbs.append(low)
    total = _reduce(g, "ReduceSum", high, axes, keep_dims)
    for low in reversed(low_limbs):
        total = total * (1 << _LIMB_BITS) + _reduce(g, "ReduceSum", low, axes, keep_dims)
    return raw.Cast(total, DstT=x.dtype)


@lowering("Prod")
def _lower_prod(g: OnnxTracer, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    if not x.dtype.is_integer:
        return _reduce(g, "ReduceProd", x, axes, keep_dims)
    listed, product = list(dims.axis_indices(known(axes), x.rank)), raw.Cast(x, DstT=dtypes.int64)
    for axis in listed:
        size, leading = x.dims[axis], (slice(None),) * axis
        paddings = [[0, int(other == axis)] for other in range(x.rank)]
        product = raw.PadV2(product, paddings, 1)
        # Each round multiplies neighbors, which halves the size.
        for _ in range(size.bit_length() if dims.known(size) else _MAX_SIZE_BITS):
            padded = raw.PadV2(product, paddings, 1)
            product = padded[(*leading, slice(None, -1, 2))] * padded[(*leading, slice(1, None, 2))]
    squeezed = (
        product if keep_dims or not listed else Value(g.node("Squeeze", product, listed), Spec(product.dtype, None))
    )
    return raw.Cast(squeezed, DstT=x.dtype)


@lowering("Mean")
def _lower_mean(g: OnnxTracer, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    if x.dtype.is_integer:
        total = raw.Sum(raw.Cast(x, DstT=dtypes.int64), axes, keep_dims=keep_dims)
        input_size, output_size = (raw.Maximum(raw.Size(y, out_type=dtypes.int64), 1) for y in (x, total))
        return raw.Cast(raw.Div(total, raw.Maximum(raw.Div(input_size, output_size), 1)), DstT=x.dtype)
    mean, is_empty = _reduce(g, "ReduceMean", x, axes, keep_dims), raw.Equal(raw.Size(x, out_type=dtypes.int64), 0)
    if x.spec.is_concrete and not known(is_empty):
        return mean
    return mean * raw.SelectV2(is_empty, math.nan, convert(1, x.dtype))


def _reduce_wide_extremum(g: OnnxTracer, name: str, x: Tensor, axes: Tensor, keep_dims: bool) -> Tensor:
    """Finds the extremum of the high halves, and then that of the low halves which belong to it."""
    # Subtracting the minimum of int64 from that of the dtype gives an offset that preserves the order.
    offset = dtypes.int64.min if x.dtype.kind == "u" else 0
    high, low = _split_low_bits(raw.Cast(x, DstT=dtypes.int64) + offset, 32)
    high, low = (raw.Cast(half, DstT=dtypes.int32) for half in (high, low + dtypes.int32.min))
    is_candidate = raw.Equal(high, _reduce(g, f"Reduce{name}", high, axes, keep_dims=True))
    halves = high, raw.SelectV2(is_candidate, low, identity_element(name, dtypes.int32))
    high, low = (raw.Cast(_reduce(g, f"Reduce{name}", y, axes, keep_dims), DstT=dtypes.int64) for y in halves)
    return raw.Cast(high * (1 << 32) + (low - dtypes.int32.min) - offset, DstT=x.dtype)


def _define_extremum(name: str) -> None:
    @lowering(name)
    def _lower_extremum(g: OnnxTracer, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
        if x.dtype.is_floating:
            has_nan = raw.Any(raw.IsNan(x), axes, keep_dims=keep_dims)
            return downcast(
                raw.SelectV2(has_nan, math.nan, _reduce(g, f"Reduce{name}", upcast(x), axes, keep_dims)), x.dtype
            )
        if get_carrier(x.dtype).size == 8:
            return _reduce_wide_extremum(g, name, x, axes, keep_dims)
        # The extremum of no elements is the limit of int32, which a narrower dtype would wrap.
        result = _reduce(g, f"Reduce{name}", raw.Cast(x, DstT=dtypes.int32), axes, keep_dims)
        return raw.Cast(raw.Minimum(raw.Maximum(result, x.dtype.min), x.dtype.max), DstT=x.dtype)

    @lowering(f"Arg{name}")
    def _lower_index(g: OnnxTracer, x: Tensor, axis: Tensor, *, output_type: DType) -> str:
        if x.dtype.is_floating:
            x = raw.SelectV2(raw.IsNan(x), identity_element(name, x.dtype), x)
        elif get_carrier(x.dtype).size == 8:
            is_extremum = raw.Equal(x, getattr(raw, name)(x, axis, keep_dims=True))
            x = is_extremum if name == "Max" else ~is_extremum
        index = g.node(f"Arg{name}", widen(g, x), axis=known(axis) % x.rank if x.ndim else known(axis), keepdims=0)
        return index if output_type is dtypes.int64 else g.cast(index, output_type)


_define_extremum("Max")
_define_extremum("Min")


@lowering("Any")
def _any(g: OnnxTracer, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    return _reduce(g, "ReduceSum", raw.Cast(x, DstT=dtypes.float32), axes, keep_dims) > 0


lowering("All")(lambda g, x, axes, *, keep_dims: ~raw.Any(~x, axes, keep_dims=keep_dims))


@lowering("Cumsum")
def _cumsum(g: OnnxTracer, x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> str:
    return narrow(g, g.node("CumSum", widen(g, x), axis, exclusive=int(exclusive), reverse=int(reverse)), x.dtype)


@lowering("TopKV2")
def _top_k(g: OnnxTracer, x: Tensor, k: Tensor, **attrs: Any) -> list[str]:
    keys = x
    if x.dtype.is_floating:
        # A NaN among the keys would also misorder the numbers. tinflow ranks it last, or first if k is 1.
        keys = raw.SelectV2(raw.IsNan(x), raw.SelectV2(raw.Equal(k, 1), math.inf, convert(-math.inf, x.dtype)), x)
    _, indices = g.node_with(2, "TopK", widen(g, keys), g.int64([k]))
    return [g.node("GatherElements", x, indices, axis=-1), g.cast(indices, attrs.get("index_type", dtypes.int32))]


def _product(g: OnnxTracer, a: Tensor, b: Tensor, *swaps: bool) -> str:
    sides = [
        raw.Transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if swap else x
        for x, swap in zip((a, b), swaps, strict=True)
    ]
    return apply_node(g, "MatMul", *sides)


lowering("MatMul")(lambda g, a, b, *, transpose_a, transpose_b: _product(g, a, b, transpose_a, transpose_b))
lowering("BatchMatMulV2")(lambda g, x, y, *, adj_x, adj_y: _product(g, x, y, adj_x, adj_y))


@lowering("Einsum")
def _einsum(g: OnnxTracer, inputs: tuple[Tensor, ...], *, equation: str) -> Any:
    # Runtimes are quicker at the matrix products of the body, which needs known sizes.
    return (
        NotImplemented
        if all(x.spec.is_concrete for x in inputs)
        else apply_node(g, "Einsum", *inputs, equation=equation)
    )
