"""Sharing a host op's work among threads, where that work is NumPy calls that release the GIL."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from tinflow_runtime.core import engine
from tinflow_runtime.core._kernels import quietly

Result = TypeVar("Result")

# A part takes about this many nanoseconds, which is several times what waking a thread does.
_PART = 200_000
_MOST_PARTS = 64


@cache
def _executor() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_PARTS, "tinflow")


os.register_at_fork(after_in_child=_executor.cache_clear)


def in_parts(function: Callable[[slice], Result], count: int, nanoseconds: float) -> list[Result]:
    """Calls `function` on consecutive parts of `range(count)`, given a rough time for the whole.

    The parts do not depend on the number of threads, and so neither do the results.
    """
    parts = min(count, int(nanoseconds / _PART), _MOST_PARTS)
    if parts < 2:
        return [function(slice(count))]
    parts = 1 << parts.bit_length() - 1  # So that the usual numbers of threads get equal shares.
    waiting, results = iter(range(parts)), {}

    def work() -> None:
        for part in waiting:
            results[part] = function(slice(count * part // parts, count * (part + 1) // parts))

    helpers = []
    try:
        # The executor takes no work once the interpreter is exiting.
        with suppress(RuntimeError):
            for _ in range(min(parts, engine.active.threads()) - 1):
                helpers.append(_executor().submit(quietly, work))
        work()
    finally:
        list(waiting)  # After an error or Ctrl-C, no further part begins.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results[part] for part in range(parts)]
