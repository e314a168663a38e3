"""The reusable builder of eager ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from tinflow_runtime.core import Op, Tensor, current, execute
from tinflow_runtime.execution.description import Description
from tinflow_runtime.execution.names import ANYWHERE, as_spec

if TYPE_CHECKING:
    from tinflow_runtime.execution.context import Context


class OpBuilder(Description):
    """Builds and runs one eager op after another; `Context.operation` makes one.

    Its device replaces the thread's device scope. The thread's executor, policy and tapes apply as to any op.
    """

    def __init__(self, context: Context, name: str | None = None, device: Any = None) -> None:
        super().__init__(context.functions)
        self.context = context
        self._given_device: Any = None
        self._request = ANYWHERE
        #: The requested device in canonical form, and after `execute` the full name of the chosen one.
        self.device = ""
        if name is not None:
            self.reset(name, device)

    def reset(self, name: str, device: Any = None) -> Self:
        """Starts on an op or function of this name, with no inputs or attrs."""
        self._start(name)
        return self.set_device(device)

    def set_device(self, device: Any) -> Self:
        """Replaces the requested device."""
        if device != self._given_device:
            self._request, self._given_device = as_spec(device), device
        self.device = self._request.to_string()
        return self

    def execute(self) -> tuple[Tensor, ...]:
        """Runs the op, and returns its flat outputs."""
        return self.execute_call(*self._call())

    def execute_call(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> tuple[Tensor, ...]:
        """Runs on this builder's device a call that is already complete, such as a custom device receives."""
        state = current()
        outer = state.dispatcher, state.tracer
        dispatcher = self.context.dispatcher()._replace(request=self._request)
        state.dispatcher, state.tracer = dispatcher._replace(on_placed=self._placed), None
        try:
            return execute(op, args, attrs)
        finally:
            state.dispatcher, state.tracer = outer

    def _placed(self, device: str) -> None:
        self.device = device
