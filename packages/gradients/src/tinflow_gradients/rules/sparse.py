"""Gradients of the ops on the values of sparse and ragged tensors."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tinflow_gradients.registry import derivative, gradient
from tinflow_gradients.shapes import cast, count, reshape, shape_of, size_of
from tinflow_runtime.core import Op, Tensor, dtypes, execute, raw
from tinflow_runtime.core._tape import outline
from tinflow_runtime.core.signature import flatten


def _numbered(x: Tensor, start: Any = 0) -> Tensor:
    """A tensor shaped like `x` that counts its elements."""
    return cast(raw.Reshape(raw.Range(0, count(x), 1) + start, shape_of(x)), dtypes.int64)


@gradient(
    "SparseToDense SparseReorder SparseSlice SparseFillEmptyRows RaggedFillEmptyRows RaggedTensorToTensor "
    "RaggedTensorToSparse RaggedGather SparseSplit"
)
def _moved(g: Any, op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> list[Any]:
    """These ops only move values. Running one on the values' numbers shows where each went."""
    numbered, starts, total = list(args), {}, 0
    for place, arg in enumerate(args):
        if isinstance(arg, Tensor) and arg.dtype.kind in "fc":
            numbered[place], starts[place], total = _numbered(arg, total), total, total + count(arg)
    outputs = zip([g] if op.single_output else g, execute(op, tuple(numbered), attrs), strict=True)
    parts = [raw.UnsortedSegmentSum(upstream, sources, total) for upstream, sources in outputs if upstream is not None]
    sums = reduce(raw.AddV2, parts)
    return flatten(
        [
            reshape(sums[starts[place] : starts[place] + count(arg)], outline(arg))
            if place in starts
            else (None,) * len(flatten([arg]))
            for place, arg in enumerate(args)
        ]
    )


@gradient("SparseAdd")
def _add(g: list[Tensor], a_indices: Tensor, b_indices: Tensor, out: tuple[Tensor, ...]) -> list[Tensor | None]:
    by_a, by_b = raw.SparseAddGrad(g[1], a_indices, b_indices, out[0])
    return [None, by_a, None, None, by_b, None, None]


def _values_at(indices: Tensor, own_indices: Tensor, values: Tensor) -> Tensor:
    return raw.SparseAddGrad(values, indices, indices[:0], own_indices)[0]


derivative(
    "SparseAddGrad",
    lambda g, a_indices, b_indices, sum_indices: (
        _values_at(sum_indices, a_indices, g[0]) + _values_at(sum_indices, b_indices, g[1])
    ),
)
derivative(
    "SparseSliceGrad",
    lambda g, input_indices, input_start, output_indices: _values_at(output_indices + input_start, input_indices, g),
)


def _softmax(g: Tensor, sp_indices: Tensor, out: Tensor) -> Tensor:
    _, rows = raw.UniqueV2(sp_indices[:, :-1], [0])
    return (g - raw.GatherV2(raw.UnsortedSegmentSum(g * out, rows, count(out)), rows, 0)) * out


derivative("SparseSoftmax", None, _softmax)


def _reduced(g: Tensor, input_indices: Tensor, input_shape: Tensor, reduction_axes: Tensor) -> Tensor:
    rank = count(input_shape)
    kept = raw.All(raw.NotEqual(raw.Range(0, rank, 1)[:, None], raw.Reshape(reduction_axes % rank, [-1])), 1)
    return raw.GatherNd(raw.Reshape(g, raw.SelectV2(kept, input_shape, 1)), raw.SelectV2(kept, input_indices, 0))


derivative("SparseReduceSum", None, _reduced)


def _segments(name: str) -> None:
    gather, scatter = getattr(raw, f"{name}WithNumSegments"), getattr(raw, f"{name}Grad")
    for op_types, adjoint in ((f"{name} {gather.name}", scatter), (scatter.name, gather)):
        derivative(op_types, _by_rows(adjoint))
    derivative(
        f"{name}GradV2",
        lambda g, x_like, indices, segment_ids, out: gather(
            g[0], raw.LowerBound(out[1][None], indices[None])[0], segment_ids, size_of(x_like, 0)
        ),
    )


def _by_rows(adjoint: Op) -> Any:
    return lambda g, x_like, indices, segment_ids: adjoint(g, indices, segment_ids, size_of(x_like, 0))


for _kind in ("Sum", "Mean", "SqrtN"):
    _segments(f"SparseSegment{_kind}")
