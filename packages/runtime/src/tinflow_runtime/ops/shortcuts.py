"""Quicker ways to run the commonest eager ops, whose body or kernel would repeat the same work on every call.

A shortcut is asked once for each plan. It gets the operands of a checked call, of which it may use only shapes,
dtypes and by-value inputs, and returns a kernel, a native plan, or None to decline. The op's own definition says what
is right. A composite seldom needs a shortcut, as its recipe replays the ops of its body natively. An op's `attempt`
and `loops` come before any plan, and so check for themselves that a call is one of theirs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from tinflow_runtime.core import OPS, Array, DType, Tensor, dims, dtypes, slices
from tinflow_runtime.core._loops import LARGE, Loops
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.ops import (  # noqa: F401
    _attempts,
    _small,
    _softmax,
    _ufuncs,
    activations,
    casts,
    elementwise,
    indexing,
    layout,
    matmul,
    nonlinear,
    rearranging,
    reductions,
    sources,
    state,
)
from tinflow_runtime.ops.indexing import check_indices
from tinflow_runtime.ops.segments import reduce_runs

Kernel: TypeAlias = Callable[..., Any] | None

_WIDE = (dtypes.float32, dtypes.float64)
_LONG_ROW = 48
_PRODUCTS = Loops(np.matmul, set(_WIDE))
# NumPy's own loops have a vectorized case for reductions. They are indexed by `_small.Reduction.sign`.
_EXTREMA = {1: Loops(np.maximum, set(_WIDE)), -1: Loops(np.minimum, set(_WIDE))}

OPS["Equal"].ufunc, OPS["NotEqual"].ufunc, OPS["Sign"].ufunc = np.equal, np.not_equal, np.sign
OPS["Pow"].loops, OPS["Pow"].attempt = Loops(_ufuncs.power, dtypes.FLOATS), _attempts.Squaring()


def _shortcut(*names: str) -> Callable[[Callable[..., Kernel]], Callable[..., Kernel]]:
    def register(planner: Callable[..., Kernel]) -> Callable[..., Kernel]:
        for name in names:
            OPS[name].shortcut = planner
        return planner

    return register


def _outputs(name: str, *operands: Any, **attrs: Any) -> Any:
    """What the op's shape rule says."""
    op = OPS[name]
    assert op.rule is not None
    return op.bound(op.rule, attrs)(*operands)


def _are_small(*shapes: Any) -> bool:
    """Whether a native plan should serve these. Those have no care for empty tensors, and keep the GIL."""
    return all(0 < math.prod(shape) < LARGE for shape in shapes)


def _reshaping(name: str, x: Tensor, *operands: Any, **attrs: Any) -> Kernel:
    if x.dtype.kind == "O" or 0 in x.dims:
        return None
    shape = _outputs(name, x, *operands, **attrs)
    return _small.Reshaping(shape, x.dtype) if len(shape) <= _small.MOST_AXES else None


for _name in ("Reshape", "ExpandDims", "Squeeze"):
    _shortcut(_name)(partial(_reshaping, _name))


@_shortcut("Identity", "StopGradient")
def _identity(x: Tensor) -> Kernel:
    return None if x.dtype.kind == "O" else _small.Reshaping(x.dims, x.dtype)


@_shortcut("StridedSlice")
def _strided_slice(x: Tensor, begin: list[int], end: list[int], strides: list[int], **masks: int) -> Kernel:
    index = (*slices.decode(x.rank, begin, end, strides, **masks), ...)
    return lambda x, begin, end, strides: x[index]


@_shortcut("Pack")
def _pack(values: tuple[Tensor, ...], *, axis: int) -> Kernel:
    if values[0].dtype.kind in "SO":
        return None
    if axis == 0:
        return np.array
    shape = _outputs("ExpandDims", values[0], axis)
    return lambda values: np.concatenate([x.reshape(shape) for x in values], axis)


def _parts(x: Tensor, axis: int, items: Any) -> list[tuple[Any, ...]]:
    return [(*[slice(None)] * dims.axis_index(axis, x.rank), item, ...) for item in items]


@_shortcut("Unpack")
def _unpack(x: Tensor, *, num: int, axis: int) -> Kernel:
    if not -x.rank <= axis < x.rank or x.dims[axis] != num:
        return None
    parts = _parts(x, axis, range(num))
    return lambda x: [x[part] for part in parts]


def _pieces(x: Tensor, axis: Any, shapes: list[Any]) -> list[tuple[Any, ...]]:
    (axis,) = np.ravel(axis).tolist()
    return _parts(x, axis, [slice(*ends) for ends in pairwise(accumulate((s[axis] for s in shapes), initial=0))])


@_shortcut("Split")
def _split(axis: Any, x: Tensor, *, num_split: int) -> Kernel:
    parts = _pieces(x, axis, _outputs("Split", axis, x, num_split=num_split))
    return lambda axis, x: [x[part] for part in parts]


@_shortcut("SplitV")
def _split_v(x: Tensor, lengths: list[int], axis: Any, *, num_split: int) -> Kernel:
    parts = _pieces(x, axis, _outputs("SplitV", x, lengths, axis, num_split=num_split))
    return lambda x, lengths, axis: [x[part] for part in parts]


def _spreading(name: str, position: int, *operands: Any) -> Kernel:
    dtype = operands[position].dtype
    if dtype.kind == "O":
        return None
    shape = _outputs(name, *operands)
    is_small = len(shape) <= _small.MOST_AXES and math.prod(shape) < LARGE
    return _small.Copying(shape, dtype, position) if is_small else None


_shortcut("BroadcastTo")(partial(_spreading, "BroadcastTo", 0))
_shortcut("Fill")(partial(_spreading, "Fill", 1))


@_shortcut("ZerosLike")
def _zeros_like(x: Tensor) -> Kernel:
    return None if x.dtype.kind in "SO" else lambda x: np.zeros(x.shape, x.dtype)


@_shortcut("Shape")
def _shape(x: Tensor, *, out_type: DType) -> Kernel:
    if x.dtype.kind == "O" or max(x.dims, default=0) >= 1 << 31:
        return None
    shape = np.array(x.dims, out_type.numpy)
    return lambda x: shape


@_shortcut("Cast")
def _cast(x: Tensor, *, DstT: DType, Truncate: bool) -> Kernel:
    if x.dtype.kind in "biu" and DstT in _WIDE:  # These casts never warn.
        return _small.Copying(x.dims, DstT, 0)
    if x.dtype.is_floating and DstT.is_integer:
        return casts.create_integer_converter(x.dtype, DstT)
    target = DstT.numpy
    return (lambda x: x.astype(target)) if x.dtype.kind in "biuf" and DstT is not x.dtype and not Truncate else None


@_shortcut("MatMul")
def _matmul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Kernel:
    shape = _outputs("MatMul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    fits = _PRODUCTS.takes(a.dtype) and _are_small(a.dims, b.dims, shape)
    return _small.Product(shape, a.dtype, _PRODUCTS, transpose_a, transpose_b) if fits else None


def _reducing(sign: int, x: Tensor, axes: Any, *, keep_dims: bool) -> Kernel:
    axes = sorted(dims.axis_indices(axes, x.rank))
    if x.dtype not in _WIDE or not _are_small(x.dims) or not axes or axes != [*range(axes[0], axes[-1] + 1)]:
        return None
    start, stop = axes[0], axes[-1] + 1
    along = reductions.reduced_shape(x, axes, keep_dims=keep_dims), x.dtype, x.dims, start, stop
    inner = math.prod(x.dims[stop:])
    if math.prod(x.dims[start:stop]) == 1:
        return _small.Reshaping(*along[:2])
    if sign and _EXTREMA[sign].takes(x.dtype) and (math.prod(x.dims[start:]) if inner == 1 else inner) >= _LONG_ROW:
        return _small.Fold(*along, _EXTREMA[sign])
    return _small.Reduction(*along, sign)


for _name, _sign in (("Sum", 0), ("Max", 1), ("Min", -1)):
    _shortcut(_name)(partial(_reducing, _sign))


@_shortcut("Cumsum")
def _cumsum(x: Tensor, axis: Any, *, exclusive: bool, reverse: bool) -> Kernel:
    # No compiled kernel takes over from this plan, so it serves larger tensors than the others.
    if x.dtype not in _WIDE or exclusive or reverse or not 0 < math.prod(x.dims) < 32 * LARGE:
        return None
    start = dims.axis_index(axis, x.rank)
    return _small.RunningSum(x.dims, x.dtype, x.dims, start, start + 1)


def _error_function(complement: bool, x: Tensor) -> Kernel:
    return _small.ErrorFunction(x.dims, x.dtype, complement) if x.dtype in _WIDE and _are_small(x.dims) else None


_shortcut("Erf")(partial(_error_function, False))
_shortcut("Erfc")(partial(_error_function, True))


def _by_rows(plan: type, logits: Tensor, *_: Tensor) -> Kernel:
    exp, width = OPS["Exp"].prepare().loops, logits.dims[-1]
    fits = logits.dtype is dtypes.float32 and exp.takes(logits.dtype) and logits.rank <= 8 and width < _LONG_ROW
    # The recipe has three passes, and is fused once those add up to a large op.
    return plan(exp, math.prod(logits.dims[:-1]), width) if fits and _are_small((3, *logits.dims)) else None


_shortcut("Softmax")(partial(_by_rows, _softmax.Softmax))
_shortcut("SparseSoftmaxCrossEntropyWithLogits")(partial(_by_rows, _softmax.SparseCrossEntropy))


@_shortcut("SelectV2")
def _select(condition: Tensor, x: Tensor, y: Tensor) -> Kernel:
    shape = elementwise.broadcast_shape(condition, x, y)
    size = math.prod(shape)
    fits = math.prod(condition.dims) == size and {math.prod(x.dims), math.prod(y.dims)} <= {1, size}
    is_word = x.dtype.kind in "iufc" and x.dtype.size in (4, 8)
    return _small.Selection(shape, x.dtype) if fits and is_word and _are_small(shape) else None


@_shortcut("GatherV2")
def _gather(x: Tensor, indices: Tensor, axis: Any, *, batch_dims: int) -> Kernel:
    if x.dtype.kind in "SO" or indices.dtype not in dtypes.INDICES or batch_dims < 0:
        return None
    shape = _outputs("GatherV2", x, indices, axis, batch_dims=batch_dims)
    if len(shape) > _small.MOST_AXES:
        return None
    start, batches = dims.axis_index(axis, x.rank), math.prod(x.dims[:batch_dims])
    return _small.Gathering(shape, x.dtype, x.dims, start, batches) if _are_small(x.dims, shape) else None


@_shortcut("SegmentSum")
def _segment_sum(data: Tensor, ids: Tensor) -> Kernel:
    return (lambda x, ids: reduce_runs(np.add, x, ids, None, 0)) if math.prod(data.dims) < LARGE else None


@_shortcut("SegmentMean")
def _segment_mean(data: Tensor, ids: Tensor) -> Kernel:
    def kernel(x: Array, ids: Array) -> Array:
        totals, lengths = reduce_runs(np.add, x, ids, None, 0).T, np.maximum(np.bincount(ids), 1)
        # For int32 too the quotient is near enough to be truncated.
        return (totals / (lengths.astype(x.dtype) if x.dtype.kind == "f" else lengths)).T

    return kernel if data.dtype in (*_WIDE, dtypes.int32) and math.prod(data.dims) < LARGE else None


def _arg_extremum(method: Callable[..., Array], better: np.ufunc, worst: float) -> Callable[..., Kernel]:
    def plan(x: Tensor, axis: int, *, output_type: DType) -> Kernel:
        if x.dtype in _WIDE:
            return lambda x, axis: method(better(x, worst), axis)  # NumPy would pick a NaN.
        return None if x.dtype.is_floating else method

    return plan


_shortcut("ArgMax")(_arg_extremum(np.ndarray.argmax, np.fmax, -math.inf))
_shortcut("ArgMin")(_arg_extremum(np.ndarray.argmin, np.fmin, math.inf))


OPS["ReadVariableOp"].attempt = _attempts.Reading()
OPS["AssignVariableOp"].attempt = _attempts.Update()
OPS["AssignAddVariableOp"].attempt = _attempts.Update(Loops(np.add, dtypes.REALS))
OPS["AssignSubVariableOp"].attempt = _attempts.Update(Loops(np.subtract, dtypes.REALS))


@_shortcut("ResourceGather")
def _resource_gather(handle: Tensor, indices: Tensor, *, dtype: DType, batch_dims: int) -> Kernel:
    def kernel(cell: Cell, indices: Array) -> Array:
        if cell.spec.dtype is not dtype:
            raise ValueError(f"variable {cell.name!r} is {cell.spec.dtype.name}, not {dtype.name}")
        value = cell.read()
        check_indices(indices, len(value))
        return value.take(indices, 0)

    return None if batch_dims or dtype.kind in "SO" else kernel
