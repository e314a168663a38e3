"""From a function's code to its syntax tree, and back."""

from __future__ import annotations
import __future__

import ast
import copy
import linecache
import os
import sys
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType

from tinflow_runtime.functions.autograph import STARTED

_FUTURE_FLAGS = __future__.annotations.compiler_flag
Definition = ast.FunctionDef | ast.Lambda

#: The name under which rewritten code finds the operators. malt's templates use it.
OPERATORS = "ag__"


@lru_cache(8)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    """A file's functions by name and first line."""
    found: dict[tuple[str, int], list[Definition]] = {}
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            found.setdefault((node.name, min([node.lineno, *[x.lineno for x in node.decorator_list]])), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


def definition_of(function: FunctionType) -> ast.FunctionDef | None:
    """The function as a bare `def` with no decorators or defaults, or None if its source cannot be found."""
    code = function.__code__
    text = _source_text(function)
    candidates = [node for node in _definitions(text).get((code.co_name, code.co_firstlineno), []) if _fits(node, code)]
    if not candidates:
        return None
    # Outer lambdas come first, and span the code of the inner ones too.
    node = copy.deepcopy(candidates[-1])
    arguments = node.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for parameter in _parameters(node):
        parameter.annotation = None
    bare = template(f"def {OPERATORS}function(): pass")
    assert isinstance(bare, ast.FunctionDef)
    bare.args = arguments
    bare.body = [ast.copy_location(ast.Return(node.body), node.body)] if isinstance(node, ast.Lambda) else node.body
    return ast.copy_location(bare, node)


def _source_text(function: FunctionType) -> str:
    """The text of the file that defines the function, or none if that is no longer what Python compiled."""
    code = function.__code__
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        text, is_doubtful = sys.orig_argv[-len(sys.argv)], True
    else:
        linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        is_doubtful = os.path.isfile(code.co_filename) and os.path.getmtime(code.co_filename) > STARTED
    return "" if is_doubtful and code not in _code_objects(text, code.co_flags & _FUTURE_FLAGS) else text


@lru_cache(2)
def _code_objects(text: str, flags: int) -> list[CodeType]:
    try:
        found = [compile(text, "<source>", "exec", flags, dont_inherit=True)]
    except (SyntaxError, ValueError):
        return []
    for code in found:
        found += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return found


def _parameters(node: Definition) -> list[ast.arg]:
    args = node.args
    return [arg for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg) if arg]


def _fits(node: Definition, code: CodeType) -> bool:
    parameters = _parameters(node)
    if not all(map(str.endswith, code.co_varnames, [arg.arg for arg in parameters])):
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if None not in (a, b, c, d) and (c or d)]
    return all(start <= first and last <= end for first, last in spans)


def template(text: str) -> ast.stmt:
    """Parses one statement, and leaves its position to be filled in from its parent."""
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        for name in node._attributes:
            delattr(node, name)
    return statement


def compiled(definition: ast.FunctionDef, original: CodeType) -> CodeType:
    """Compiles a rewritten definition under the name, file and lines of the original, with the same free variables."""
    # A class of the original's name makes private attributes such as `self.__size` mean the same.
    scopes = original.co_qualname.split(".")
    classes = [name for name, inner in pairwise(scopes) if "<locals>" not in (name, inner)]
    free = ", ".join([OPERATORS, *original.co_freevars])
    outer: ast.stmt = template(f"def scope({free}): pass")
    outer.body = [definition]  # type: ignore[attr-defined]
    if classes and classes[-1].isidentifier():
        owner = template(f"class {classes[-1]}: pass")
        owner.body, outer = [outer], owner  # type: ignore[attr-defined]
    flags = original.co_flags & _FUTURE_FLAGS
    code = compile(ast.fix_missing_locations(ast.Module([outer], [])), original.co_filename, "exec", flags, True)
    for _ in range(3 if isinstance(outer, ast.ClassDef) else 2):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)
