"""The event loop on which the fsspec clients run their requests.

fsspec's own loop stops in an `atexit` callback, which is too early for the writers that are open at exit.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tinflow_env import finalization
from tinflow_env.threads import Thread

T = TypeVar("T")

# By process id. A forked child keeps its parent's loop, since freeing it would unregister the parent's sockets.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


class _Executor(ThreadPoolExecutor):
    """Runs its tasks on the calling thread once the main thread has ended, when the standard executor refuses them.

    The clients resolve host names in the loop's executor, so without this no request could be made at exit.
    """

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        try:
            return super().submit(function, *args, **kwargs)
        except RuntimeError:
            future: Future[T] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def get_loop() -> asyncio.AbstractEventLoop:
    """Returns this process's loop. The first call starts it on a daemon thread."""
    pid = os.getpid()
    if pid not in _loops:
        loop = asyncio.SelectorEventLoop()
        loop.set_default_executor(_Executor(thread_name_prefix="tinflow-io", initializer=finalization.mark_io_thread))
        loop.call_soon_threadsafe(finalization.mark_io_thread)
        Thread("tinflow-event-loop", loop.run_forever, daemon=True)
        if _loops.setdefault(pid, loop) is not loop:  # Another thread was first.
            loop.call_soon_threadsafe(loop.stop)
    return _loops[pid]
