"""Shapes for gradient rules: Python numbers wherever they are known, and ops only where they are not."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from tinflow_runtime.core import UNKNOWN, Dims, DType, EagerTensor, NotKnown, Tensor, convert, dtypes, raw, static_value
from tinflow_runtime.core._recipes import is_writing
from tinflow_runtime.core.dims import known

#: What a tape keeps of a tensor whose shape alone matters: its dims if they are all known, else the tensor.
Like: TypeAlias = "Dims | Tensor"


def constant(tensor: Tensor) -> Any:
    """The value as Python numbers and lists, or None if it is only known when the graph runs."""
    value = tensor.array if type(tensor) is EagerTensor else static_value(tensor)
    if value is None and is_writing():
        raise NotKnown  # Rather than go the long way round, the formula will run on each call and see the value.
    return None if value is None else value.tolist()


def integers(tensor: Tensor) -> Any:
    """An index or a vector of them: Python's if they are known, else an int32 tensor."""
    value = constant(tensor)
    return cast(tensor, dtypes.int32) if value is None else value


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` in this dtype."""
    return x if x.dtype is dtype else raw.Cast(x, DstT=dtype)


def dims_of(like: Like) -> Dims | None:
    """The static shape; for a variable's handle, that of its value."""
    if isinstance(like, tuple):
        return like
    if like.dtype is not dtypes.resource:
        return like.known_dims
    contents = like.spec.contents
    return None if contents is None else contents.dims


def shape_of(like: Like) -> Any:
    """The shape, as a tuple if it is known and else as an int32 vector."""
    if isinstance(like, tuple):
        return like
    dims = dims_of(like)
    if dims is not None and known(*dims):
        return dims
    return raw.Shape(raw.ReadVariableOp(like, dtype=value_dtype(like)) if like.dtype is dtypes.resource else like)


def value_dtype(tensor: Tensor) -> DType:
    """The dtype of a tensor's gradient: for a variable's handle, that of its value."""
    contents = tensor.spec.contents if tensor.dtype is dtypes.resource else None
    return contents.dtype if contents else tensor.dtype


def rank_of(like: Like) -> Any:
    """The rank, as an int or a tensor."""
    dims = dims_of(like)
    return raw.Size(shape_of(like)) if dims is None else len(dims)


def size_of(like: Like, axis: Any) -> Any:
    """The size of one axis, as an int or a tensor."""
    dims = dims_of(like)
    if dims is not None and isinstance(axis, int) and dims[axis] is not UNKNOWN:
        return dims[axis]
    return convert(shape_of(like), dtypes.int32)[axis]


def sizes_of(like: Like, start: Any = None, stop: Any = None) -> Any:
    """`shape[start:stop]`, as a tuple or a vector."""
    dims = dims_of(like)
    static = dims is not None and not isinstance(start, Tensor) and not isinstance(stop, Tensor)
    if static and known(*(part := dims[start:stop])):  # type: ignore[index]
        return part
    return convert(shape_of(like), dtypes.int32)[start:stop]


def count(like: Like, start: Any = None, stop: Any = None) -> Any:
    """The product of `shape[start:stop]`, as an int or a tensor."""
    sizes = sizes_of(like, start, stop)
    return math.prod(sizes) if isinstance(sizes, tuple) else raw.Prod(sizes, 0)


def joined(*parts: Any) -> Any:
    """Concatenates tuples, lists and int32 vectors into one shape."""
    if any(isinstance(part, Tensor) for part in parts):
        return raw.ConcatV2([convert(part, dtypes.int32) for part in parts], 0)
    return [size for part in parts for size in part]


def as_number(size: Any, dtype: DType) -> Any:
    """A size, fit for arithmetic with tensors of this dtype."""
    return cast(size, dtype) if isinstance(size, Tensor) else size


def reshape(g: Tensor, like: Like) -> Tensor:
    """`g` in the shape of `like`."""
    return g if fits(g, like) else raw.Reshape(g, shape_of(like))


def broadcast(g: Tensor, like: Like) -> Tensor:
    """`g` broadcast to the shape of `like`."""
    return g if fits(g, like) else raw.BroadcastTo(g, shape_of(like))


def fits(g: Tensor, like: Like) -> bool:
    """Whether `g` is certain to have the shape of `like`."""
    dims = g.known_dims
    if not isinstance(like, tuple) or dims is None:
        return False
    return (type(g) is EagerTensor or known(*dims)) and dims == like


def unbroadcast(g: Tensor, like: Like) -> Tensor:
    """Sums `g` over the axes along which a tensor shaped like `like` was broadcast."""
    dims = g.known_dims
    if not isinstance(like, tuple) or dims is None:
        shape = shape_of(like)
        return raw.Reshape(raw.Sum(g, raw.BroadcastGradientArgs(shape, shape_of(g))[0]), shape)
    added = len(dims) - len(like)
    axes = list(range(added))
    axes += [axis for axis, size in enumerate(like, added) if size == 1 and not _is_one(dims[axis])]
    return reshape(raw.Sum(g, axes, keep_dims=not added) if axes else g, like)


def _is_one(size: int) -> bool:
    return size is not UNKNOWN and size == 1


def reduced_axes(axes: Tensor, like: Like) -> Any:
    """The axes of a reduction, counted from the front: a list if that is known, else an int32 vector."""
    value, dims = constant(axes), dims_of(like)
    if value is None or dims is None:
        return raw.Reshape(cast(axes, dtypes.int32), [-1]) % rank_of(like)
    return [axis % len(dims) for axis in (value if isinstance(value, list) else [value])]


def is_reduced(axes: Tensor, like: Like) -> Tensor:
    """For each axis, whether it is among `axes`."""
    positions = raw.ExpandDims(raw.Range(0, rank_of(like), 1), 1)
    return raw.Any(raw.Equal(positions, convert(reduced_axes(axes, like), dtypes.int32)), 1)


def with_kept_axes(y: Tensor, like: Like, axes: Tensor, keep_dims: bool) -> Tensor:
    """The result of a reduction, or its gradient, shaped so that it broadcasts against the input."""
    if keep_dims or y.ndim == 0:
        return y
    listed = reduced_axes(axes, like)
    if not isinstance(listed, list):
        return raw.Reshape(y, raw.SelectV2(is_reduced(axes, like), 1, convert(shape_of(like), dtypes.int32)))
    if isinstance(like, tuple):
        return raw.Reshape(y, [1 if axis in listed else size for axis, size in enumerate(like)])
    for axis in sorted(listed):
        y = raw.ExpandDims(y, axis)
    return y


def inverse_permutation(perm: Any) -> Any:
    """The permutation that undoes a list or a vector of axes."""
    if isinstance(perm, Tensor):
        return raw.InvertPermutation(perm % raw.Size(perm))
    return sorted(range(len(perm)), key=lambda position: perm[position] % len(perm))
