"""Executors, which decide when a job runs: at the call, or in order on a thread of their own."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

from tinflow_env.errors import AbortedError, CancelledError, FailedPreconditionError, InvalidArgumentError
from tinflow_runtime.execution.cancellation import CancellationManager, wait_until

#: A worker ends after this long without work, so an executor that is dropped needs no closing.
_IDLE_SECONDS = 0.5
#: How long the interpreter's exit waits for running kernels, whose libraries are about to be unloaded.
_EXIT_SECONDS = 2.0


class Executor:
    """Runs each op at the call, where it also raises. It keeps no error."""

    is_async = False

    def wait(self) -> None:
        """Returns when every op enqueued so far has finished. Raises the error that poisons the executor, if any."""

    def clear_error(self) -> None:
        """Lets new ops run again after a failure. The handles that it poisoned keep raising."""


class Job:
    """Work in an executor's queue, and later its outcome."""

    __slots__ = ("_executor", "done", "error", "value", "work")

    def __init__(self, executor: AsyncExecutor, work: Callable[[], Any]) -> None:
        self._executor, self.work = executor, work
        self.done = False
        self.value: Any = None
        self.error: BaseException | None = None

    def result(self, cancellation: CancellationManager | None = None) -> Any:
        """Waits for the work, and returns its value or raises its error."""
        if not self.done:
            self._executor._wait_until(lambda: self.done, cancellation)
        self.check()
        return self.value

    def check(self) -> None:
        """Raises the error if the work is known to have failed."""
        if self.error is not None:
            self._executor._report(self.error)

    def _finish(self, value: Any, error: BaseException | None) -> None:
        self.value, self.error, self.done = value, error, True
        del self.work  # It holds the inputs, and through them every earlier job.


class AsyncExecutor(Executor):
    """Runs ops strictly in order on its own thread, while the caller goes on with pending handles.

    With an `in_flight_limit` above 0, enqueueing blocks while that many ops are unfinished. An op that fails poisons
    the executor: all queued ops take its error, and so does every new op and wait until `clear_error`.
    """

    is_async = True

    def __init__(self, in_flight_limit: int = 0) -> None:
        if in_flight_limit < 0:
            raise InvalidArgumentError(f"in_flight_limit must be 0 (no limit) or more, but is {in_flight_limit}")
        self.in_flight_limit = in_flight_limit
        self._changed = threading.Condition()
        #: The unfinished jobs, of which the first is running.
        self._queue: deque[Job] = deque()
        self._worker: threading.Thread | None = None
        self._error: BaseException | None = None
        #: The last job that writes files, until it has succeeded or its error has been cleared.
        self._last_write: Job | None = None
        _executors.add(self)

    @property
    def in_flight(self) -> int:
        """How many ops are unfinished."""
        return len(self._queue)

    def submit(
        self, work: Callable[[], Any], cancellation: CancellationManager | None = None, writes_files: bool = False
    ) -> Job:
        """Enqueues any function. `cancellation` ends the wait for room in the queue.

        If `writes_files`, the interpreter's exit waits for the job instead of dropping it.
        """
        job = Job(self, work)
        with self._changed:
            if self.in_flight_limit:
                self._wait_until(lambda: len(self._queue) < self.in_flight_limit, cancellation)
            self._check()
            if self._worker is None:
                worker = threading.Thread(target=self._serve, name="tinflow-executor", daemon=True)
                worker.start()
                self._worker = worker
            self._queue.append(job)
            if writes_files:
                self._last_write = job
            self._changed.notify_all()
        return job

    def wait(self) -> None:
        with self._changed:
            self._check()
            last = self._queue[-1] if self._queue else None
        # A failure reaches every job behind it, so the last job's outcome is that of them all.
        if last is not None:
            last.result()

    def clear_error(self) -> None:
        with self._changed:
            if self._error is not None:
                self._error = self._last_write = None
            _unreported.discard(self)

    def _finish_file_writes(self) -> None:
        """Waits for the last job that writes files, and prints its error if no caller has received that."""
        if (job := self._last_write) is not None:
            self._wait_until(lambda: job.done, None)
            if job.error is not None and self in _unreported:
                print(f"A queued op could not write its file at exit: {job.error}", file=sys.stderr)

    def _check(self) -> None:
        if self._error is not None:
            self._report(self._error)

    def _report(self, error: BaseException) -> NoReturn:
        if error is self._error:
            _unreported.discard(self)
        raise error.with_traceback(None)

    def _wait_until(self, ready: Callable[[], bool], cancellation: CancellationManager | None) -> None:
        with self._changed:
            if threading.current_thread() is self._worker and not ready():
                raise FailedPreconditionError("An op waits for its own executor, which would never end")
            wait_until(self._changed, ready, cancellation)

    def _serve(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            if not self._changed.wait_for(lambda: self._queue, _IDLE_SECONDS):
                self._worker = None
                return False
            job = self._queue[0]
        try:
            value = job.work()
        except BaseException as error:
            with self._changed:
                self._error = error
                _unreported.add(self)
                self._fail_queued(error)
        else:
            with self._changed:
                self._queue.popleft()._finish(value, None)
                if job is self._last_write:
                    self._last_write = None
                self._changed.notify_all()
        return True

    def _fail_queued(self, error: BaseException, spare: int = 0) -> None:
        while len(self._queue) > spare:
            self._queue.pop()._finish(None, error)
        self._changed.notify_all()


_executors: weakref.WeakSet[AsyncExecutor] = weakref.WeakSet()
#: Keeps a failed executor alive, and so among those that its context waits for, until someone has seen the error.
_unreported: set[AsyncExecutor] = set()


@atexit.register
def _stop_at_exit() -> None:
    executors = list(_executors)
    for executor in executors:
        executor._finish_file_writes()
    deadline = time.monotonic() + _EXIT_SECONDS
    for executor in executors:
        with executor._changed:
            executor._fail_queued(CancelledError("The interpreter is exiting"), spare=1)
    for executor in executors:
        with executor._changed:
            while executor._queue and executor._changed.wait(deadline - time.monotonic()):
                pass


def _restart_in_child() -> None:
    # The workers are gone, and a lock may have gone with one. Running the queues again would repeat their effects.
    for executor in list(_executors):
        executor._changed, executor._worker = threading.Condition(), None
        with executor._changed:
            executor._fail_queued(AbortedError("The op was unfinished at the fork, and runs only in the parent"))


os.register_at_fork(after_in_child=_restart_in_child)
