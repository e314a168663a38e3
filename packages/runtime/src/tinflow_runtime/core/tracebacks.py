"""Tracebacks that end at the user's line.

An error that reports a misuse loses tinflow's own frames on its way out. Any other is a fault of ours, and keeps
them. Native modules add no frames of their own.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, update_wrapper
from types import FrameType, FunctionType, TracebackType
from typing import Any, TypeVar

from tinflow_env.errors import OpError

_Error = TypeVar("_Error", bound=BaseException)
_Function = TypeVar("_Function", bound=Callable[..., Any])
_MISUSE = (OpError, ValueError, TypeError, RuntimeError)
_VARIADIC = 0x0C
_filtering = True

# A bare `raise` adds no entry for its own frame.
_WRAPPER = """
def wrapper({0}):
    try:
        return _wrapped({0})
    except Exception as _error:
        _trimmed(_error)
        raise
"""


def enable_traceback_filtering() -> None:
    """Leaves tinflow's own frames out of the tracebacks of errors, as is the default."""
    global _filtering
    _filtering = True


def disable_traceback_filtering() -> None:
    """Keeps tinflow's own Python frames in tracebacks."""
    global _filtering
    _filtering = False


def is_traceback_filtering_enabled() -> bool:
    """Whether tinflow's own frames are left out of tracebacks."""
    return _filtering


def is_internal(frame: FrameType) -> bool:
    """Whether a frame runs tinflow's own code."""
    return frame.f_globals.get("__name__", "").startswith(("tinflow.", "tinflow_"))


def user_stacklevel() -> int:
    """The `stacklevel` with which the caller's warning points at the user's line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and is_internal(frame):
        level, frame = level + 1, frame.f_back
    return level


def trimmed(error: _Error) -> _Error:
    """Removes tinflow's frames from the error's traceback, and keeps those of the user's callbacks."""
    if _filtering and isinstance(error, _MISUSE):
        entries: list[TracebackType] = []
        entry = error.__traceback__
        while entry is not None:
            entries += [] if is_internal(entry.tb_frame) else [entry]
            entry = entry.tb_next
        for kept in reversed(entries):
            kept.tb_next, entry = entry, kept
        error.__traceback__ = entry
    return error


@cache
def _template(count: int | None) -> Any:
    namespace: dict[str, Any] = {}
    exec(_WRAPPER.format("*args, **kwargs" if count is None else ", ".join(f"a{i}" for i in range(count))), namespace)
    return namespace["wrapper"].__code__


def user_facing(function: _Function) -> _Function:
    """Wraps a function so that its errors are `trimmed`.

    The wrapper has the function's own parameters, which costs a third of what passing on `*args, **kwargs` would.
    """
    code = function.__code__
    count = None if code.co_flags & _VARIADIC or code.co_kwonlyargcount else code.co_argcount
    template = _template(count)
    if count is not None:
        template = template.replace(co_varnames=(*code.co_varnames[:count], "_error"), co_name=code.co_name)
    scope = {"__name__": __name__, "_wrapped": function, "_trimmed": trimmed}
    wrapper = FunctionType(template, scope, function.__name__, None if count is None else function.__defaults__)
    return update_wrapper(wrapper, function)  # type: ignore[return-value]
