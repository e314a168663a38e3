"""Restates the syntax that malt's passes do not understand in terms that they do."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from typing import Any

from malt.lang import directives
from malt.pyct import anno

from tinflow_runtime.functions.autograph.source import OPERATORS, template

_OPTIONS = ("parallel_iterations", "swap_memory", "maximum_iterations", "shape_invariants")


def _own_nodes(statements: list[ast.stmt], stop: Any) -> Iterator[ast.AST]:
    """The nodes of some statements, without what lies inside those of the kinds in `stop`."""
    pending: list[ast.AST] = list(statements)
    while pending:
        yield (node := pending.pop())
        pending += getattr(node, "orelse", []) if isinstance(node, stop) else ast.iter_child_nodes(node)


def _falls_through(statements: list[ast.stmt]) -> bool:
    match statements[-1:]:
        case [ast.Return() | ast.Raise()]:
            return False
        case [ast.If(body=body, orelse=orelse)]:
            return _falls_through(body) or _falls_through(orelse)
        case [ast.With(body=body)]:
            return _falls_through(body)
        case [ast.Try(body=body, handlers=handlers, orelse=orelse)]:
            return any(map(_falls_through, [body + orelse, *[handler.body for handler in handlers]]))
        case [ast.While(test=ast.Constant(value=value), body=body)] if value:
            return any(isinstance(node, ast.Break) for node in _own_nodes(body, ast.For | ast.While))
    return True


class Simplify(ast.NodeTransformer):
    """`hidden` keeps the nested functions that malt must not see, each by the annotation of the stub in its place."""

    def __init__(self) -> None:
        self._serial = itertools.count()
        self.hidden: dict[str, ast.stmt] = {}

    def _hide(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.stmt:
        """Returns a stub that reads every name that the function does, which is what the passes need to know."""
        names = sorted({item.id for item in ast.walk(node) if isinstance(item, ast.Name)})
        label = f"hidden {next(self._serial)}"
        self.hidden[label] = node
        return template(f"def {node.name}() -> {label!r}: [{', '.join(names)}]")

    visit_AsyncFunctionDef = _hide

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        if node.name:
            node.body.insert(0, template(f"{node.name} = {OPERATORS}.exception()"))
            node.name = None
        return node

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        subject, pending, attempt, found = (
            f"{role}_{next(self._serial)}_" for role in ("subject", "pending", "case", "found")
        )
        statements = [ast.Assign([ast.Name(subject, ast.Store())], node.subject), template(f"{pending} = True")]
        for case in node.cases:
            bound = [getattr(item, "name", None) or getattr(item, "rest", None) for item in ast.walk(case.pattern)]
            names = f"[{', '.join(sorted(set(filter(None, bound))))}]"
            matcher: Any = template(f"def {attempt}():\n match {subject}:\n  case _: return {names}")
            matcher.body[0].cases[0].pattern = case.pattern
            test: Any = template(f"if ({found} := {attempt}() if {pending} else None) is not None: {names} = {found}")
            test.body.append(ast.If(case.guard or ast.Constant(True), [template(f"{pending} = False"), *case.body], []))
            statements += [self._hide(matcher), test]
        return [ast.copy_location(statement, node) for statement in statements]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        nodes = list(_own_nodes(node.body, ast.FunctionDef | ast.Lambda))
        if any(isinstance(item, ast.Yield | ast.YieldFrom) for item in nodes):
            return self._hide(node)
        self.generic_visit(node)
        # Written out, so that a branch that returns nothing is noticed next to one that returns a tensor.
        if _falls_through(node.body) and any(isinstance(item, ast.Return) for item in nodes):
            node.body.append(template("return None"))
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [self.visit(item) if isinstance(item, ast.FunctionDef) else item for item in node.body]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        # An annotated name cannot be nonlocal.
        return ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)

    def visit_While(self, node: ast.While) -> Any:
        statements = self.visit_For(node)
        if any(isinstance(item, ast.NamedExpr) for item in ast.walk(node.test)):
            node.body.insert(0, ast.copy_location(ast.If(node.test, [ast.Pass()], [ast.Break()]), node))
            node.test = ast.Constant(True)
        return statements

    def visit_For(self, node: ast.For | ast.While) -> list[ast.stmt]:
        self.generic_visit(node)
        match node.body[0]:
            case ast.Expr(ast.Call(ast.Attribute(attr="set_loop_options") | ast.Name("set_loop_options")) as call):
                options = dict(zip(_OPTIONS, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
                anno.setanno(node, anno.Basic.DIRECTIVES, {directives.set_loop_options: options})
                node.body[0] = ast.Pass()
        if not node.orelse:
            return [node]
        flag = f"unbroken_{next(self._serial)}_"
        for parent in [node, *_own_nodes(node.body, ast.For | ast.While)]:
            inner_loop = parent is not node and isinstance(parent, ast.For | ast.While)
            for field in (
                ("orelse",) if inner_loop else ("body",) if parent is node else ("body", "orelse", "finalbody")
            ):
                block = getattr(parent, field, None)
                if isinstance(block, list) and block and isinstance(block[-1], ast.Break):
                    block.insert(-1, template(f"{flag} = False"))
        otherwise, node.orelse = ast.If(ast.Name(flag, ast.Load()), node.orelse, []), []
        return [template(f"{flag} = True"), node, ast.copy_location(otherwise, node)]
