"""Detects, from a finalizer, that an exception is the reason why an object was abandoned."""

from __future__ import annotations

import dis
import re
import sys
from types import FrameType

# The instructions that end a handler and release its exception: those of `except`, of a `with` statement that
# suppresses the exception, and of `except ... as name`. `*` marks the instruction that is executing.
_HANDLER_EXIT = re.compile(r"POP_EXCEPT( POP_TOP)*\*|POP_EXCEPT LOAD_CONST STORE_\w+\* DELETE_")


def is_releasing_exception(frame: FrameType | None) -> bool:
    """Returns whether `frame` is leaving an exception handler.

    The variables of the frames that an exception unwound live in its traceback, and are finalized at that point. By
    then `sys.exception()` has been reset, so the current instruction is the only evidence.
    """
    if frame is None:
        return False
    names = (
        f"{instruction.opname}*" if instruction.offset == frame.f_lasti else instruction.opname
        for instruction in dis.get_instructions(frame.f_code)
        if instruction.opname != "EXTENDED_ARG"
    )
    return _HANDLER_EXIT.search(" ".join(names)) is not None


def has_uncaught_exception() -> bool:
    """Returns whether an exception ended the program. Interactive shells and pytest also set `sys.last_traceback`."""
    traceback = getattr(sys, "last_traceback", None)
    return traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1")
