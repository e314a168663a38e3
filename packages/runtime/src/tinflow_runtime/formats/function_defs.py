"""A FunctionDef as a function that a context can run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tinflow_runtime.core import Function, Spec
from tinflow_runtime.formats.builder import build_function
from tinflow_runtime.formats.importer import GRAPH_VERSION
from tinflow_runtime.formats.library import Library
from tinflow_runtime.formats.tensors import read_dtype


def function_from_def(function_def: Any, callees: Iterable[Any] = ()) -> Function:
    """Builds a function, for inputs of any shape, from its FunctionDef and those of the functions that it calls."""
    library = Library({each.signature.name: each for each in (*callees, function_def)}, GRAPH_VERSION, "")
    body = library.body(function_def.signature.name)
    library.extent(body)
    specs = [Spec(read_dtype(argument.type), None) for argument in function_def.signature.input_arg]
    function = build_function(library, body, specs, ())
    function.name = function_def.signature.name
    return function
