"""Converts one Python function, and remembers the result for as long as its code lives."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from tinflow_runtime.core.graph import OperatorNotAllowedInGraphError
from tinflow_runtime.functions.autograph import operators, rewrites, source

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# For each code object: its converted form if it has one, and what was left unconverted and why.
_results: weakref.WeakKeyDictionary[CodeType, tuple[CodeType | None, str]] = weakref.WeakKeyDictionary()


def convert_function(function: FunctionType) -> Callable[..., Any]:
    """Returns a function that shares the globals, closure and defaults of `function`, but runs the converted code."""
    original = function.__code__
    if source.OPERATORS in original.co_freevars or original.co_flags & _SUSPENDS:
        return function
    if original not in _results:
        _results[original] = _convert_code(function)
    code, shortfall = _results[original]
    if code is not None:
        cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
        cells[source.OPERATORS] = CellType(operators)
        closure = tuple(cells[name] for name in code.co_freevars)
        result = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
        result.__kwdefaults__ = function.__kwdefaults__
        function = result
    return _explaining(function, shortfall) if shortfall else function


def _convert_code(function: FunctionType) -> tuple[CodeType | None, str]:
    definition = source.definition_of(function)
    if definition is None:
        return None, "its source is not available, or has been edited since it was imported"
    shortfall = ""
    if rewrites.may_branch_on_tensors(definition):
        from tinflow_runtime.functions.autograph.statements import convert_statements

        try:
            return _finish(convert_statements(definition), function), ""
        except Exception as error:  # Most functions run well without; those that do not will give this reason.
            shortfall = f"{type(error).__name__}: {error}"
            definition = source.definition_of(function)
    return _finish(definition, function), shortfall


def _finish(definition: Any, function: FunctionType) -> CodeType:
    return source.compiled(rewrites.convert_expressions(definition), function.__code__)


def _explaining(function: FunctionType, shortfall: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except OperatorNotAllowedInGraphError as error:
            error.add_note(f"The Python control flow of {function.__qualname__} was not converted: {shortfall}")
            raise

    return call
