"""How many threads share a compiled step."""

from __future__ import annotations

import os
from functools import cache

from tinflow_runtime.compiler import _steps

_requested = 0
_hint = 0

os.register_at_fork(after_in_child=_steps.reset)


@cache
def _default() -> int:
    from tinflow_env.cpu import usable_cores

    return int(os.environ.get("TINFLOW_THREADS") or 0) or usable_cores()


def count() -> int:
    """The number that was set, or else the environment variable TINFLOW_THREADS, or else that of the usable cores."""
    return _requested or _default()


def set_count(threads: int) -> None:
    """Sets the number; 0 restores the default. An existing plan may use no more than it was made for."""
    global _requested
    if threads < 0:
        raise ValueError(f"the number of threads must not be negative, but is {threads}")
    _requested = threads
    if _hint:
        _steps.configure(count(), _hint)


def start(hint: int) -> None:
    """Lets steps run in parallel. `hint` is the address of the function that a spinning thread calls."""
    global _hint
    if not _hint:
        _hint = hint
        _steps.configure(count(), hint)
