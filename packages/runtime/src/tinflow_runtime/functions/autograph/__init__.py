"""Python's `if`, `while`, `for`, `and`, `or`, `not` and `assert` on the tensors of a graph.

A function's source is rewritten so that each of those calls one of the `operators`, which does what Python would
unless it meets a tensor. Functions that it calls are rewritten in turn. The rewriting is imported when first needed.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from functools import partial, wraps
from types import FunctionType, MethodType
from typing import Any

from tinflow_runtime.core.scopes import executing_eagerly

#: A file that is newer than this may have been edited since Python read it.
STARTED = time.time()

_LIBRARIES = {"malt", "ml_dtypes", "numpy", "pandas", "scipy", "tinflow", "tqdm"}


def converted(function: Any) -> Any:
    """Returns what to call in place of `function`: while tracing, a version whose control flow takes tensors."""
    if executing_eagerly():
        return function
    kind = type(function)
    if kind is FunctionType:
        if not _is_users(function):
            return function
        from tinflow_runtime.functions.autograph.conversion import convert_function

        return convert_function(function)
    if kind is MethodType:
        return MethodType(converted(function.__func__), function.__self__)
    if kind is partial:
        return partial(converted(function.func), *function.args, **function.keywords)
    call = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
    return MethodType(converted(call), function) if type(call) is FunctionType else function


def _is_users(function: FunctionType) -> bool:
    # `functools.wraps` overwrites `__module__`, so ask the globals where the code comes from.
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package in _LIBRARIES or package.startswith("tinflow_"):
        return False
    in_python = function.__code__.co_filename.startswith(("<", os.path.dirname(os.__file__)))
    return not (in_python and package in sys.stdlib_module_names)


def do_not_convert(func: Callable[..., Any] | None = None) -> Any:
    """Decorates a function whose Python control flow, and that of the functions it calls, is to be left as it is."""
    if func is None:
        return do_not_convert

    @wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    return unconverted


def set_loop_options(
    parallel_iterations: int | None = None,
    swap_memory: bool | None = None,
    maximum_iterations: Any = None,
    shape_invariants: Any = None,
) -> None:
    """As the first statement of a loop on tensors, gives it the options of `tf.while_loop`.

    `shape_invariants` is a list of `(variable, shape)` pairs. The call is read from the source, and does nothing.
    """
