"""Cancelling work, and waits that give up when it is cancelled."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable

from tinflow_env.errors import CancelledError


class CancellationManager:
    """Calls the registered callbacks, once, when it or its `parent` is cancelled."""

    def __init__(self, parent: CancellationManager | None = None) -> None:
        self._lock = threading.Lock()
        self._tokens = itertools.count()
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._children: weakref.WeakSet[CancellationManager] = weakref.WeakSet()
        self._canceller: int | None = None
        self._finished = threading.Event()
        # Keeps the link from a grandparent alive.
        self._parent = parent
        if parent is not None:
            with parent._lock:
                parent._children.add(self)
            if parent.is_cancelled:
                self.cancel()

    @property
    def is_cancelled(self) -> bool:
        """Whether cancelling has begun."""
        return self._canceller is not None

    def check(self) -> None:
        """Raises `CancelledError` if cancelling has begun."""
        if self._canceller is not None:
            raise CancelledError("The operation was cancelled")

    def new_token(self) -> int:
        """A token under which one callback can be registered."""
        return next(self._tokens)

    def register(self, token: int, callback: Callable[[], object]) -> bool:
        """Has `callback` called on cancellation. Returns False, and never calls it, if that has already begun."""
        with self._lock:
            if not self.is_cancelled:
                self._callbacks[token] = callback
            return not self.is_cancelled

    def try_deregister(self, token: int) -> bool:
        """Withdraws a callback without waiting. Returns whether it will never run."""
        with self._lock:
            self._callbacks.pop(token, None)
            return not self.is_cancelled

    def deregister(self, token: int) -> bool:
        """Like `try_deregister`, but if the callbacks are being run, waits until they are done."""
        if self.try_deregister(token):
            return True
        if self._canceller != threading.get_ident():
            self._finished.wait()
        return False

    def cancel(self) -> None:
        """Runs the callbacks and cancels the children. If some raise, the rest still run and the first is raised."""
        with self._lock:
            if self.is_cancelled:
                return
            self._canceller = threading.get_ident()
            callbacks = [*self._callbacks.values(), *(child.cancel for child in self._children)]
            self._callbacks.clear()
        errors = []
        for callback in callbacks:
            try:
                callback()
            except BaseException as error:
                errors.append(error)
        self._finished.set()
        if errors:
            raise errors[0]


def wait_until(
    condition: threading.Condition,
    ready: Callable[[], object],
    cancellation: CancellationManager | None,
    timeout: float | None = None,
) -> bool:
    """`condition.wait_for(ready, timeout)`, except that cancelling ends it with `CancelledError`."""
    if cancellation is None or ready():
        return bool(condition.wait_for(ready, timeout))

    def wake() -> None:
        with condition:
            condition.notify_all()

    token = cancellation.new_token()
    cancellation.register(token, wake)
    try:
        condition.wait_for(lambda: ready() or cancellation.is_cancelled, timeout)
    finally:
        # Not `deregister`, which would wait for `wake`, which waits for the lock held here.
        cancellation.try_deregister(token)
    if ready():
        return True
    cancellation.check()
    return False
