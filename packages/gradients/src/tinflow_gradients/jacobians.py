"""Jacobians, as one backward pass for each element of the target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinflow_gradients.calculus import dense
from tinflow_gradients.shapes import count, joined, reshape, shape_of, size_of, sizes_of, value_dtype
from tinflow_gradients.sources import spread
from tinflow_runtime.core import Tensor, convert, raw
from tinflow_runtime.core._tape import Recording, outline
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.functions import map_fn, vectorized_map


def jacobian(recording: Recording, y: Tensor, xs: Sequence[Tensor], zeros: bool, vectorize: bool) -> list[Any]:
    """The Jacobian of `y` by each of `xs`; None or zeros for one that it does not depend on."""
    size = count(y)
    rows = _rows(recording, y, xs, size, lambda unit: reshape(unit, outline(y)), vectorize)
    return [_shaped(row, joined(shape_of(y), shape_of(x)), x, zeros) for row, x in zip(rows, xs, strict=True)]


def batch_jacobian(recording: Recording, y: Tensor, x: Tensor, zeros: bool, vectorize: bool) -> Any:
    """The Jacobian of each `y[i]` by `x[i]`. A pass serves the whole batch, as the rows do not mix."""
    batch, size = size_of(y, 0), count(y, 1)
    (rows,) = _rows(
        recording, y, [x], size, lambda unit: reshape(raw.BroadcastTo(unit, [batch, size]), outline(y)), vectorize
    )
    if rows is not None:
        rows = raw.Transpose(raw.Reshape(rows, [size, batch, count(x, 1)]), [1, 0, 2])
    return _shaped(rows, joined(shape_of(y), sizes_of(x, 1)), x, zeros)


def _shaped(rows: Tensor | None, shape: Any, x: Tensor, zeros: bool) -> Tensor | None:
    if rows is None:
        return raw.Fill(shape, convert(0, value_dtype(x))) if zeros else None
    return raw.Reshape(rows, shape)


def _rows(
    recording: Recording, y: Tensor, xs: Sequence[Tensor], size: Any, seed: Callable[[Tensor], Tensor], vectorize: bool
) -> list[Any]:
    """The gradients of `xs`, stacked over the seeds that `seed` makes of the unit vectors of this size."""
    if y.dtype.kind not in "fc":
        return [None] * len(xs)
    connected: list[bool] = []

    def row(index: Tensor) -> list[Tensor]:
        unit = raw.Cast(raw.Equal(raw.Range(0, size, 1), index), DstT=y.dtype)
        gradients = recording.backward([y], [seed(unit)], [x.uid for x in xs], False)
        connected[:] = [gradient is not None for gradient in gradients]
        return [dense(gradient) for gradient in gradients if gradient is not None]

    if executing_eagerly() and not vectorize and size:
        stacks = [raw.Pack(column) for column in zip(*[row(convert(index)) for index in range(size)], strict=True)]
    elif vectorize or executing_eagerly():
        stacks = vectorized_map(row, raw.Range(0, size, 1), warn=False)
    else:
        types = [gradient.dtype for gradient in row(convert(0))]
        stacks = map_fn(row, raw.Range(0, size, 1), fn_output_signature=types) if types else []
    return spread(stacks, connected)
