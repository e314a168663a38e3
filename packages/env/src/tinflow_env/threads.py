"""Named threads that hand their outcome to whoever joins them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from tinflow_env.errors import DeadlineExceededError, ResourceExhaustedError

T = TypeVar("T")


class Thread(Generic[T]):
    """Starts `function` on a new thread. A daemon thread does not keep the process alive."""

    _result: T
    _error: BaseException | None = None

    def __init__(self, name: str, function: Callable[[], T], *, daemon: bool = False) -> None:
        self.name = name
        self._thread = threading.Thread(target=self._run, args=(function,), name=name, daemon=daemon)
        try:
            self._thread.start()
        except RuntimeError as error:
            raise ResourceExhaustedError(f"cannot start the thread {name!r}: {error}") from None

    def _run(self, function: Callable[[], T]) -> None:
        try:
            self._result = function()
        except BaseException as error:
            self._error = error

    def join(self, timeout: float | None = None) -> T:
        """Waits for the function, then returns its result or raises its exception."""
        self._thread.join(timeout)
        if self._thread.is_alive():
            raise DeadlineExceededError(f"the thread {self.name!r} is still running after {timeout} s")
        if self._error is not None:
            raise self._error
        return self._result
