"""Gradients of calls, branches and loops.

While recorders are active, such an op is replaced by one that also returns the residuals: the tensors from inside its
functions that the backward pass needs. The recorders are told of that op, residuals included, so they can differentiate
its backward pass in turn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinflow_gradients.control import branches, calls, loops
from tinflow_gradients.recorders import followed, run_unrecorded, tell
from tinflow_runtime.core import OPS, Op, Tensor

Handler = Callable[[Op, tuple[Any, ...], dict[str, Any], Any, tuple[bool, ...]], tuple[Tensor, ...]]


def _if_followed(handler: Handler) -> Callable[..., tuple[Tensor, ...]]:
    def when_recorded(op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: Any) -> tuple[Tensor, ...]:
        if any(watched := followed(args[-1])):
            return handler(op, args, attrs, name, watched)
        return tell(op, args, attrs, run_unrecorded(op, args, attrs, name))

    return when_recorded


for _names, _handler in (
    ("PartitionedCall StatefulPartitionedCall", calls.call),
    ("If StatelessIf Case StatelessCase", branches.branch),
    ("While StatelessWhile", loops.loop),
):
    for _name in _names.split():
        OPS[_name].when_recorded = _if_followed(_handler)
