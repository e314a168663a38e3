"""Closing writers from finalizers and at interpreter exit, when closing means an upload.

The cycle collector runs a finalizer on any thread, at any allocation. That thread may hold a lock that the upload
needs, or be the thread that runs the client's requests. So the upload gets a thread of its own.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import functools
import gc
import os
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from tinflow_env import unwinding

# After this many seconds a collection goes on, so that its thread can release any lock that an upload is blocked on.
_COLLECTION_TIMEOUT = 30.0


class Writer(Protocol):
    """An open file whose data is stored only when it is closed."""

    def _mark_inherited(self) -> None: ...

    def _finalize_at_exit(self, *, has_failed: bool) -> None: ...


class _ThreadState(threading.local):
    is_io_thread = False
    is_closing = False


_thread_state = _ThreadState()
# Each value is the writer's buffer. This reference keeps the collector from finalizing, and so flushing, it first.
_open_writers: weakref.WeakKeyDictionary[Writer, object] = weakref.WeakKeyDictionary()
# One lock for each background close, held until that close has ended.
_pending_closes: set[_thread.LockType] = set()


def track_writer(writer: Writer, buffer: object) -> None:
    """Registers `writer` to be notified of a fork and of interpreter exit."""
    _open_writers[writer] = buffer


def untrack_writer(writer: Writer) -> None:
    """Undoes `track_writer`, if it was called."""
    _open_writers.pop(writer, None)


def is_being_collected(writer: Writer) -> bool:
    """Returns whether the cycle collector is finalizing a tracked `writer`. Only it clears weak references first."""
    return writer not in _open_writers


def mark_io_thread() -> None:
    """Records that requests depend on the calling thread, so that it must never wait for one."""
    _thread_state.is_io_thread = True


def is_io_thread() -> bool:
    """Returns whether the calling thread has called `mark_io_thread`."""
    return _thread_state.is_io_thread


def close_in_background(close: Callable[[], None], *, is_collecting: bool) -> None:
    """Runs `close` on a new thread, and waits for it if that is safe. `close` reports its own errors."""
    lock = _thread.allocate_lock()

    def run_close() -> None:
        was_closing, _thread_state.is_closing = _thread_state.is_closing, True
        try:
            close()
        finally:
            _thread_state.is_closing = was_closing
            _pending_closes.discard(lock)
            lock.release()

    lock.acquire()
    _pending_closes.add(lock)
    try:
        # `threading.Thread.start` takes locks of its module, which the interrupted code may hold.
        _thread.start_new_thread(run_close, ())
    except RuntimeError:  # Python 3.12.0 to 3.12.2 start no thread once the main thread has ended.
        run_close()
    if not is_io_thread() and lock.acquire(timeout=_COLLECTION_TIMEOUT if is_collecting else -1):
        lock.release()


def wait_for_pending_closes() -> None:
    """Blocks until the background closes have ended, so that the caller's next request sees their files."""
    if _pending_closes and not (_thread_state.is_closing or is_io_thread()):
        for lock in list(_pending_closes):
            with lock:
                pass


def close_wrappers(file: object) -> None:
    """Closes the objects around `file`, outermost first, as their finalizers would later in the interpreter's exit.

    A wrapper such as `io.TextIOWrapper`, `gzip.GzipFile` or `zipfile.ZipFile` holds data that `file` has yet to get.
    """
    for wrapper in _index_wrappers().get(id(file), []):
        if not _is_part_of(wrapper, file):  # The internal buffer of a `gzip.GzipFile` also refers to it.
            close_wrappers(wrapper)
            wrapper.close()


def _is_part_of(part: object, whole: object) -> bool:
    """Returns whether a chain of wrappers leads from `whole` to `part`."""
    owner_ids: set[int] = set()
    pending_ids = [id(part)]
    while pending_ids:
        new_ids = set(map(id, _index_wrappers().get(pending_ids.pop(), []))) - owner_ids
        owner_ids |= new_ids
        pending_ids += new_ids
    return id(whole) in owner_ids


@functools.cache
def _index_wrappers() -> dict[int, list[Any]]:
    """Returns the objects that have a finalizer and `close`, by the id of each of their attributes' values."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__") and hasattr(kind, "close")}
    kinds -= {types.GeneratorType, types.CoroutineType}
    wrappers: dict[int, list[Any]] = {}
    for wrapper in (each for each in objects if type(each) in kinds):
        for value_id in set(map(id, [*gc.get_referents(wrapper), *getattr(wrapper, "__dict__", {}).values()])):
            wrappers.setdefault(value_id, []).append(wrapper)
    return wrappers


def _list_open_writers() -> list[Writer]:
    # `keyrefs` copies atomically, whereas iteration fails if another thread opens a file.
    return [writer for reference in _open_writers.keyrefs() if (writer := reference()) is not None]


class _ExitHook:
    """Finalizes the open writers after the last `atexit` callback, since any callback may still write to them.

    `atexit` releases its callbacks once all have run. That is the last point at which the clients' threads still run.
    """

    def __init__(self) -> None:
        self._is_exiting = False

    def __call__(self) -> None:
        self._is_exiting = True

    def __del__(self) -> None:
        if not self._is_exiting:  # `multiprocessing` clears the callbacks in a forked child.
            return
        with contextlib.ExitStack() as stack:  # One failure does not stop the other writers.
            stack.callback(wait_for_pending_closes)
            for writer in reversed(_list_open_writers()):
                stack.callback(writer._finalize_at_exit, has_failed=unwinding.has_uncaught_exception())


def _reset_after_fork() -> None:
    _pending_closes.clear()
    _thread_state.is_io_thread = False
    for writer in _list_open_writers():
        writer._mark_inherited()


atexit.register(_ExitHook())
os.register_at_fork(after_in_child=_reset_after_fork)
