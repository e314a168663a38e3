"""This thread's stack of tapes and accumulators, outermost first.

Besides `record`, which here can be given a rule to use, each has `paused` and `follows(tensor)`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tinflow_gradients import numerics
from tinflow_runtime.core import Op, Tensor, current, execute
from tinflow_runtime.core._tape import Rule


class recorded_by:
    """A `with` block whose ops are told to `recorder`, after those that are active already."""

    __slots__ = ("_recorder",)

    def __init__(self, recorder: Any) -> None:
        self._recorder = recorder

    def __enter__(self) -> None:
        current().add(self._recorder)

    def __exit__(self, *_: object) -> None:
        current().remove(self._recorder)


class seen_only_by:
    """A `with` block whose ops are told to these recorders alone."""

    __slots__ = ("_outer", "_recorders")

    def __init__(self, *recorders: Any) -> None:
        self._recorders = recorders

    def __enter__(self) -> None:
        state = current()
        self._outer, state.recorders = state.recorders, self._recorders

    def __exit__(self, *_: object) -> None:
        current().recorders = self._outer


def followed(tensors: Iterable[Tensor]) -> tuple[bool, ...]:
    """For each tensor, whether any recorder differentiates by it."""
    recorders = [recorder for recorder in current().recorders if not recorder.paused]
    # Every recorder is asked, because asking about a variable is what makes a tape watch it.
    return tuple([True in [recorder.follows(tensor) for recorder in recorders] for tensor in tensors])


def run_unrecorded(op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: Any = None) -> tuple[Tensor, ...]:
    """Executes an op that calls functions, out of every recorder's sight."""
    if current().tracer is None and numerics.enabled():
        attrs = numerics.with_checks(attrs)
    with seen_only_by():
        return execute(op, args, attrs, name)


def tell(
    op: Op, args: tuple[Any, ...], attrs: dict[str, Any], outputs: tuple[Tensor, ...], rule: Rule | None = None
) -> tuple[Tensor, ...]:
    """Has the recorders note an op, to be differentiated by `rule` if there is one. Returns the outputs."""
    for recorder in current().recorders:
        recorder.record(op, args, attrs, outputs, rule)
    return outputs
