"""The rewriting of `if`, `while` and `for` statements, by malt's passes.

They turn `break`, `continue` and early `return` into flags, make each block a function, and work out which variables
it must carry in and out.
"""

from __future__ import annotations

import ast
import importlib.util  # noqa: F401  (malt uses it without importing it)
from typing import Any

from malt.converters import break_statements, continue_statements, control_flow, functions, return_statements, variables
from malt.core import converter
from malt.impl.api import PyToPy
from malt.pyct import anno, naming, transformer

from tinflow_runtime.functions.autograph.rewrites import make_super_explicit
from tinflow_runtime.functions.autograph.simplify import Simplify

_PASSES = (functions, break_statements, continue_statements, return_statements, control_flow, variables)


def convert_statements(definition: ast.FunctionDef) -> ast.FunctionDef:
    """Returns the definition with its control-flow statements as calls of the operators, on the same lines."""
    if any(isinstance(node, ast.TryStar) for node in ast.walk(definition)):
        raise NotImplementedError("it has an except* clause")
    simplify = Simplify()
    tree = ast.fix_missing_locations(simplify.visit(make_super_explicit(definition)))
    for node in ast.walk(tree):
        if node._attributes:
            anno.setanno(node, anno.Basic.ORIGIN, _position(node))
    names = {node.id: None for node in ast.walk(tree) if isinstance(node, ast.Name)}
    options = converter.ConversionOptions(recursive=True, optional_features=None)
    entity = transformer.EntityInfo(tree.name, "", "<converted>", (), {})
    context = transformer.Context(entity, naming.Namer(names), converter.ProgramContext(options))
    tree = PyToPy().initial_analysis(tree, context)
    for step in _PASSES:
        tree = step.transform(tree, context)
    return _restored(tree, _position(definition), simplify.hidden)


def _position(node: Any) -> tuple[int, ...]:
    """A block counts as its first line, or a traceback would show the call that replaces it at its last."""
    if isinstance(node, ast.stmt) and hasattr(node, "body"):
        return node.lineno, node.col_offset, node.lineno, node.col_offset
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _restored(node: Any, position: tuple[int, ...], hidden: dict[str, ast.stmt]) -> Any:
    """Makes malt's output, which is only meant to be printed, fit for `compile`, with each node where it came from."""
    if isinstance(node, list | tuple):
        return [_restored(item, position, hidden) for item in node]
    if not isinstance(node, ast.AST):
        return node
    match node:
        case ast.FunctionDef(returns=ast.Constant(str(label))) if label in hidden:
            return hidden[label]
    position = anno.getanno(node, anno.Basic.ORIGIN, position)
    fields = {name: _restored(getattr(node, name, None), position, hidden) for name in type(node)._fields}
    if "ctx" in fields:
        fields["ctx"] = fields["ctx"] or ast.Load()
    if "type_params" in fields:
        fields["type_params"] = fields["type_params"] or []
    return type(node)(**fields, **dict(zip(node._attributes, position, strict=False)))
