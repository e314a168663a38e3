"""Sizes as Python ints where they are known and as tensors where they are not, for functions that compute on both."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.core import UNKNOWN, Operand, Tensor, convert, dtypes, raw, static_value


def sizes(x: Tensor) -> list[Any]:
    """Each size of a tensor of known rank, as an int or an int32 scalar."""
    dims = x.dims
    if all(size is not UNKNOWN for size in dims):
        return list(dims)
    shape = raw.Shape(x)
    return [shape[axis] if size is UNKNOWN else size for axis, size in enumerate(dims)]


def size_of(x: Tensor, axis: Any) -> Any:
    """One size of a tensor of any rank, as an int or an int32 scalar."""
    dims = x.known_dims
    if dims is None or isinstance(axis, Operand):
        return raw.Shape(x)[axis]
    size = dims[checked_axis(axis, len(dims))]
    return raw.Shape(x)[axis] if size is UNKNOWN else size


def shape_of(x: Tensor) -> Any:
    """The shape of a tensor of any rank, as a list of ints or an int32 vector."""
    return list(x.dims) if x.spec.is_concrete else raw.Shape(x)


def rank_of(x: Tensor) -> Any:
    """The rank, as an int or an int32 scalar."""
    return raw.Rank(x) if x.ndim is None else x.ndim


def join(*parts: Any) -> Any:
    """Concatenates pieces of a shape, each a list of sizes or an int32 vector."""
    if all(isinstance(part, list) for part in parts):
        return [size for part in parts for size in part]
    return raw.ConcatV2([convert(part, dtypes.int32) for part in parts], 0)


def ones_after(count: Any) -> Any:
    """The sizes of `count` axes that broadcast."""
    return [1] * count if isinstance(count, int) else raw.Fill([count], 1)


def known(value: Any) -> Any:
    """An int or a list of ints as Python values if they are known before the graph runs, else as an int32 tensor."""
    if type(value) is int:
        return value
    tensor = convert(value, dtypes.int32)
    array = static_value(tensor)
    if array is not None:
        return array.tolist()
    return tensor if tensor.dtype is dtypes.int32 else raw.Cast(tensor, DstT=dtypes.int32)


def larger(a: Any, b: Any) -> Any:
    """The larger of two sizes."""
    return raw.Maximum(a, b) if isinstance(a, Operand) or isinstance(b, Operand) else max(a, b)


def checked_axis(axis: Any, rank: int) -> int:
    """Counts an axis from the front, for the functions that report a bad one as ValueError."""
    axis = known(axis)
    if not isinstance(axis, int):
        raise ValueError(f"The axis must be an integer that is known before the graph runs, but is {axis!r}")
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
