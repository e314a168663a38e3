"""Tensors of a given shape or pattern. `layout`, which is for distributed tensors, must be None."""

from __future__ import annotations

import builtins
from typing import Any

from tinflow_runtime.api.conversion import DTypeLike, TensorLike, cast, convert_to_tensor
from tinflow_runtime.api.sizes import join, known, larger, ones_after, rank_of, shape_of
from tinflow_runtime.core import Operand, Tensor, convert, dtypes, raw
from tinflow_runtime.core.dtypes import as_dtype

__all__ = [
    "eye", "fill", "linspace", "meshgrid", "one_hot", "ones", "ones_like", "range", "sequence_mask", "zeros",
    "zeros_like",
]  # fmt: skip

_RANGE_DTYPES = (dtypes.int32, dtypes.int64, dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)


def _refuse_layout(layout: Any) -> None:
    if layout is not None:
        raise NotImplementedError("tinflow has no distributed tensors, so `layout` must be None")


def fill(dims: Any, value: TensorLike, name: str | None = None, layout: Any = None) -> Tensor:
    """Returns a tensor of the shape `dims` with the scalar `value` everywhere."""
    _refuse_layout(layout)
    return raw.Fill(dims, value, name=name)


def zeros(shape: Any, dtype: DTypeLike = dtypes.float32, name: str | None = None, layout: Any = None) -> Tensor:
    """Returns a tensor of zeros, False or empty strings."""
    dtype = as_dtype(dtype)
    return fill(shape, convert(dtype.zero, dtype), name, layout)


def ones(shape: Any, dtype: DTypeLike = dtypes.float32, name: str | None = None, layout: Any = None) -> Tensor:
    """Returns a tensor of ones, or of True."""
    dtype = as_dtype(dtype)
    return fill(shape, convert(True if dtype is dtypes.bool else 1, dtype), name, layout)


def zeros_like(input: TensorLike, dtype: DTypeLike = None, name: str | None = None, layout: Any = None) -> Tensor:
    """Returns zeros of the shape of `input`, and of its dtype unless another is given."""
    x = convert(input)
    if dtype is None and layout is None:
        return raw.ZerosLike(x, name=name)
    return zeros(shape_of(x), x.dtype if dtype is None else dtype, name, layout)


def ones_like(input: TensorLike, dtype: DTypeLike = None, name: str | None = None, layout: Any = None) -> Tensor:
    """Returns ones of the shape of `input`, and of its dtype unless another is given."""
    x = convert(input)
    return ones(shape_of(x), x.dtype if dtype is None else dtype, name, layout)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Returns an identity matrix, or a batch of them."""
    if isinstance(num_rows, float) or isinstance(num_columns, float):
        raise TypeError("num_rows and num_columns must be integers")
    rows = known(num_rows)
    columns = rows if num_columns is None else known(num_columns)
    matrix = cast(raw.Equal(raw.ExpandDims(raw.Range(0, rows, 1), 1), raw.Range(0, columns, 1)), dtype, name)
    return matrix if batch_shape is None else raw.BroadcastTo(matrix, join(known(batch_shape), [rows, columns]))


def range(
    start: TensorLike,
    limit: TensorLike = None,
    delta: TensorLike = 1,
    dtype: DTypeLike = None,
    name: str | None = "range",
) -> Tensor:
    """Returns the numbers from `start` up to but not including `limit`; one argument alone is the limit."""
    if limit is None:
        start, limit = 0, start
    dtype = dtype if dtype is None else as_dtype(dtype)
    bounds = [convert(bound, dtype) for bound in (start, limit, delta)]
    if dtype is None:
        if any(bound.dtype not in _RANGE_DTYPES for bound in bounds):
            raise TypeError(f"Without a dtype, range takes only {list(_RANGE_DTYPES)}")
        dtype = max([bound.dtype for bound in bounds], key=_RANGE_DTYPES.index)
        if dtype is dtypes.float64:
            bounds = [convert(bound, dtype) for bound in (start, limit, delta)]  # Python floats were rounded above.
    return raw.Range(*[cast(bound, dtype) for bound in bounds], name=name)


def linspace(start: TensorLike, stop: TensorLike, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """Returns `num` evenly spaced values from `start` to `stop`, both included, along a new `axis`."""
    start = convert(start)
    stop = convert_to_tensor(stop, start.dtype)
    if start.dtype.is_integer:
        start, stop = start / 1, stop / 1
    count = known(num)
    steps = larger(count - 1, 1)
    span = raw.ExpandDims(stop - start, axis)
    start, stop = (raw.ExpandDims(raw.BroadcastTo(end, shape_of(stop - start)), axis) for end in (start, stop))
    rank = rank_of(span)
    positions = raw.Reshape(raw.Range(0, count, 1), join([count], ones_after(rank - 1 - known(axis) % rank)))
    inner = start + span / cast(steps, span.dtype) * cast(positions, span.dtype)
    # The ends are given exactly, whatever the rounding of the steps.
    return raw.SelectV2(
        raw.Equal(positions, 0), start, raw.SelectV2(raw.Equal(positions, steps), stop, inner), name=name
    )


def one_hot(
    indices: TensorLike,
    depth: Any,
    on_value: TensorLike = None,
    off_value: TensorLike = None,
    axis: int | None = None,
    dtype: DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """Adds an axis of size `depth` that has `on_value` (1) at each index and `off_value` (0) elsewhere."""
    hint = dtype if dtype is None else as_dtype(dtype)
    given = [convert_to_tensor(value, dtype_hint=hint) for value in (on_value, off_value) if value is not None]
    dtype = hint or (given[0].dtype if given else dtypes.float32)
    if any(value.dtype is not dtype for value in given):
        raise TypeError(f"on_value and off_value must be {dtype.name}, but are {[value.dtype.name for value in given]}")
    on = convert(True if dtype is dtypes.bool else 1, dtype) if on_value is None else given[0]
    off = convert(dtype.zero, dtype) if off_value is None else given[-1]
    return raw.OneHot(indices, depth, on, off, axis=-1 if axis is None else axis, name=name)


def meshgrid(*args: TensorLike, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """Broadcasts N vectors to N grids of rank N. With `"xy"` indexing, unlike `"ij"`, the first two axes swap."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    vectors = [raw.Reshape(arg, [-1]) for arg in args]
    axes = list(builtins.range(len(args)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = join(*[shape_of(vectors[axis]) for axis in axes])
    return [
        raw.BroadcastTo(raw.Reshape(vector, [-1] + [1] * (len(args) - 1 - axis)), shape, name=name)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


def sequence_mask(
    lengths: TensorLike, maxlen: Any = None, dtype: DTypeLike = dtypes.bool, name: str | None = None
) -> Tensor:
    """Adds a last axis of size `maxlen` (the greatest length) whose first `lengths` places are true."""
    lengths = convert(lengths)
    if maxlen is None:
        maxlen = raw.Maximum(raw.Max(raw.Reshape(lengths, [-1]), 0), 0)
    maxlen = maxlen if isinstance(maxlen, Operand) else convert(maxlen)
    if maxlen.shape.rank:
        raise ValueError(f"maxlen must be a scalar, but has the shape {maxlen.shape}")
    return cast(raw.Range(0, maxlen, 1) < cast(raw.ExpandDims(lengths, -1), maxlen.dtype), dtype, name)
