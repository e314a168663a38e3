"""Rows that a loop's body picks from an invariant, such as `inputs[t]` or an embedding.

Adding each row's gradient to a total of the invariant's size would make the loop quadratic. So the backward loop only
logs the rows and their indices, and one scatter after it adds them all.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from tinflow_gradients.calculus import dense
from tinflow_gradients.registry import joint_rule
from tinflow_gradients.rules.indexing import ungather
from tinflow_gradients.shapes import cast, constant, joined, size_of, sizes_of
from tinflow_runtime.core import NotKnown, Op, Tensor, convert, dims, dtypes, raw, slices
from tinflow_runtime.core._tape import Rule, outline


class Pick(NamedTuple):
    """The gradient of `gather(source, indices, axis)` in one iteration."""

    source: Tensor
    axis: int
    indices: Tensor
    gradient: Tensor

    def total(self, source: Tensor, indices: Tensor, gradients: Tensor) -> Tensor:
        """The gradient of `source`, given the lists that logged every iteration."""
        like, axis = outline(source), self.axis
        shape = joined(sizes_of(like, 0, axis), self.indices.dims, sizes_of(like, axis + 1))
        rows = raw.TensorListStack(gradients, convert(shape, dtypes.int32), element_dtype=source.dtype)
        ids = raw.TensorListStack(indices, convert(self.indices.dims, dtypes.int32), element_dtype=dtypes.int32)
        if axis:
            rows = raw.Transpose(rows, [*range(1, axis + 1), 0, *range(axis + 1, self.source.rank + self.indices.rank)])
        return dense(ungather(rows, like, ids, axis))


class Picks:
    """Recognises the ops that pick from one of `invariants`, and collects their gradients."""

    def __init__(self, invariants: set[Tensor]) -> None:
        self._invariants = invariants
        self._found: list[Pick] = []

    def rule_for(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> Rule | None:
        """The rule that collects this op's gradient, or None if it is not a pick."""
        if op not in (raw.GatherV2, raw.StridedSlice) or args[0] not in self._invariants or args[0].ndim is None:
            return None
        if op is raw.GatherV2:
            axis = constant(args[2])
            if axis is None or attrs["batch_dims"] or not args[1].spec.is_concrete:
                return None
            return joint_rule(partial(self._gathered, axis % args[0].rank), ("args",))
        axis = _sole_index(op, args, attrs)
        return None if axis is None else joint_rule(partial(self._sliced, axis), ("args", "attrs"))

    def _gathered(self, axis: int, g: list[Tensor], args: tuple[Tensor, ...]) -> list[None]:
        self._found.append(Pick(args[0], axis, cast(args[1], dtypes.int32), g[0]))
        return [None] * len(args)

    def _sliced(self, axis: int, g: list[Tensor], args: tuple[Tensor, ...], attrs: dict[str, Any]) -> list[None]:
        index = cast(args[1][attrs["shrink_axis_mask"].bit_length() - 1], dtypes.int32)
        return self._gathered(axis, g, (args[0], index % size_of(args[0], axis), *args[2:]))

    @contextmanager
    def collected(self) -> Iterator[list[Pick]]:
        """A `with` block that gives the picks which a backward pass in it comes across."""
        self._found = []
        yield self._found


def _sole_index(op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> int | None:
    """The axis of a slice such as `x[:, i]`, which takes one position of one axis and the whole of the others."""
    try:
        index = slices.decode(args[0].rank, *op.operands(args, partly_known=True)[1:], **attrs)
    except NotKnown:
        return None
    narrowed = [axis for axis, item in enumerate(index) if not _is_whole(item)]
    if len(narrowed) != 1 or attrs["shrink_axis_mask"].bit_count() != 1 or attrs["new_axis_mask"]:
        return None
    return narrowed[0]


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and dims.known(item.start, item.stop, item.step) and item == slice(None, None, 1)
