"""What batching rules are written in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinflow_runtime.api.sizes import size_of
from tinflow_runtime.core import Op, Spec, Tensor, convert, dtypes, raw, static_value
from tinflow_runtime.core.signature import flatten
from tinflow_runtime.functions.rows import common_length


class Unbatchable(Exception):
    """A rule does not cover this use of its op."""


class Lanes:
    """What a tensor of the row function is across all lanes.

    If `batched`, `tensor` has one more axis in front; for a list, each of its elements has. Else all lanes share it.
    """

    __slots__ = ("batched", "tensor")

    def __init__(self, tensor: Any, batched: bool) -> None:
        self.tensor, self.batched = tensor, batched

    @property
    def rank(self) -> int:
        """The rank in one lane."""
        return self.tensor.rank - self.batched

    @property
    def shared(self) -> Any:
        """The tensor, for an input that the rule needs to be the same in all lanes."""
        if self.batched:
            raise Unbatchable("an input differs between the rows")
        return self.tensor

    @property
    def constant(self) -> Any:
        """The Python value of a shared input."""
        if (value := static_value(self.shared)) is None:
            raise Unbatchable("an input is not a constant")
        return value.tolist()

    def aligned(self, rank: int) -> Any:
        """The tensor, such that it broadcasts against a batched one whose lanes have this rank."""
        tensor = self.tensor
        for _ in range(rank - self.rank if self.batched else 0):
            tensor = raw.ExpandDims(tensor, 1)
        return tensor


class Batch(NamedTuple):
    """How many lanes there are (an int, or a tensor), and whether they may be gone through in a loop."""

    count: Any
    may_loop: bool = True

    def stacked(self, value: Lanes) -> Any:
        """The batched form of `value`, made by repeating it if it is shared."""
        tensor = value.tensor
        if value.batched:
            return tensor
        if tensor.dtype.kind != "O":
            return raw.BroadcastTo(tensor, prefixed([self.count], raw.Shape(tensor)))
        return self._stacked_list(tensor)

    def _stacked_list(self, handle: Any) -> Any:
        contents, node = handle.spec.contents, getattr(handle, "op", None)
        if handle.dtype is not dtypes.variant or contents is None or contents.dtype.kind == "O":
            raise Unbatchable("a handle differs between the rows")
        if node is not None and node.type in ("EmptyTensorList", "TensorListReserve"):
            shape, length = node.inputs
            return node.definition(self.element_shape(shape), length, **node.attrs)
        if not contents.is_concrete:
            raise Unbatchable("a list's elements have an unknown shape")
        rows = raw.ExpandDims(raw.TensorListStack(handle, list(contents.dims), element_dtype=contents.dtype), 1)
        shape = convert([self.count, *contents.dims])
        return raw.TensorListFromTensor(raw.BroadcastTo(rows, prefixed([size_of(rows, 0)], shape)), shape)

    def element_shape(self, shape: Tensor) -> Any:
        """The `element_shape` input of a batched list, given that in one lane."""
        return prefixed([self.count], shape) if shape.rank else shape


class Site:
    """One op to be batched. `args` has `Lanes` in place of tensors, and `specs` describes one lane's outputs."""

    def __init__(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], specs: list[Spec], batch: Batch) -> None:
        self.op, self.args, self.attrs, self.specs, self.batch = op, args, attrs, specs, batch
        self.count = batch.count
        self.inputs: list[Lanes] = flatten(args)

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        """Executes the same op on other inputs, and with some attrs changed."""
        return self.op(*args, **{**self.attrs, **attrs})

    def operands(self, data: Iterable[int]) -> list[Any]:
        """The arguments, with those at the positions in `data` stacked. The others must be shared."""
        return [
            (list(map(self.batch.stacked, arg)) if type(arg) is tuple else self.batch.stacked(arg))
            if position in data
            else arg.shared
            for position, arg in enumerate(self.args)
        ]


#: By op name. A rule takes the `Site` and then its `args`, and returns one output or several; a bare tensor is batched.
RULES: dict[str, Callable[..., Any]] = {}


def rule(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a rule for the ops whose names `names` lists."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def lane_count(values: Sequence[Lanes]) -> Any:
    """The number of lanes, as the batched tensors among `values` show it."""
    return common_length([value.tensor for value in values if value.batched and value.tensor.dtype.kind != "O"])


def prefixed(head: list[Any], vector: Any) -> Any:
    """The index tensor `vector` with the items of `head` in front."""
    vector = convert(vector)
    value = static_value(vector)
    if any(isinstance(item, Tensor) for item in head):
        return raw.ConcatV2([raw.Cast(convert(head), DstT=vector.dtype), vector], 0)
    return raw.ConcatV2([head, vector], 0) if value is None else np.array([*head, *value.tolist()], value.dtype)


def shifted(axes: Any) -> Any:
    """The axes of a batched tensor that are these in one lane."""
    if isinstance(axes, int):
        return axes + (axes >= 0)
    value = static_value(axes)
    return axes + raw.Cast(axes >= 0, DstT=axes.dtype) if value is None else np.asarray(value + (value >= 0))


def moved(tensor: Tensor, source: int, target: int) -> Any:
    """The tensor with one axis moved to another place."""
    order = list(range(tensor.rank))
    order.insert(target % tensor.rank, order.pop(source))
    return tensor if order == sorted(order) else raw.Transpose(tensor, order)
