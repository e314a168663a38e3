"""`with` blocks that change what this thread does with an op."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from tinflow_runtime.core._dispatch import current
from tinflow_runtime.core._tensors import EagerTensor, Tensor


class Tracer(Protocol):
    """Takes ops in place of running them."""

    def add(self, op: Any, args: tuple[Any, ...], attrs: dict[str, Any], name: str | None) -> tuple[Tensor, ...]:
        """Returns the op's outputs."""

    def constant(self, tensor: EagerTensor) -> Tensor:
        """Returns what stands for a literal."""


class Recorder(Protocol):
    """Is told of each op after it has run or been traced. It sees a composite, never the ops of its body."""

    def record(self, op: Any, args: tuple[Any, ...], attrs: dict[str, Any], outputs: tuple[Tensor, ...]) -> None:
        """Takes note of one op."""


class tracing:
    """Sends ops to `tracer`, or runs them if it is None, out of sight of the recorders active until now."""

    __slots__ = ("_outer", "_tracer")

    def __init__(self, tracer: Tracer | None) -> None:
        self._tracer = tracer

    def __enter__(self) -> Any:
        state = current()
        self._outer = state.tracer, state.recorders
        state.tracer, state.recorders = self._tracer, ()
        return self._tracer

    def __exit__(self, *_: object) -> None:
        state = current()
        state.tracer, state.recorders = self._outer


def executing_eagerly() -> bool:
    """Whether ops run as they are called, rather than being added to a graph."""
    return current().tracer is None


class _EagerNames(threading.local):
    """The name scope outside any graph, where it shows only in the names of variables."""

    prefix = ""

    @contextmanager
    def scope(self, name: str) -> Iterator[str]:
        outer = self.prefix
        self.prefix = name if not name or name.endswith("/") else f"{outer}{name}/"
        try:
            yield self.prefix
        finally:
            self.prefix = outer


eager_names = _EagerNames()
