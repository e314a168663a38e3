"""The rewriting of expressions, which needs no analysis of the function."""

from __future__ import annotations

import ast
from typing import Any

from tinflow_runtime.functions.autograph.source import OPERATORS, template

_PLAIN_CALLS = {"callable", "hasattr", "isinstance", "issubclass"}


def may_branch_on_tensors(definition: ast.FunctionDef) -> bool:
    """Whether any `if`, `while` or `for` statement could be given a tensor."""
    return any(
        not isinstance(node.iter, ast.List | ast.Tuple) if isinstance(node, ast.For) else not _is_plain(node.test)
        for node in ast.walk(definition)
        if isinstance(node, ast.If | ast.While | ast.For)
    )


def _is_plain(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ops=ops):
            return all(isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn) for op in ops)
        case ast.BoolOp(values=values):
            return all(map(_is_plain, values))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _is_plain(operand)
        case ast.Call(func=ast.Name(id=name)):
            return name in _PLAIN_CALLS
    return False


def convert_expressions(definition: ast.FunctionDef) -> ast.FunctionDef:
    """Sends calls, `and`, `or`, `not`, chained comparisons, conditional expressions and `assert` to the operators."""
    return _Expressions().visit(make_super_explicit(definition))


def make_super_explicit(definition: ast.FunctionDef) -> ast.FunctionDef:
    """Gives `super()` its arguments, which it would not find from inside the functions that conversion adds."""
    functions = [node for node in ast.walk(definition) if isinstance(node, ast.FunctionDef)]
    for function in reversed(functions):
        if first := [*function.args.posonlyargs, *function.args.args][:1]:
            for node in ast.walk(function):
                if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "super" and not node.args:
                    node.args = [ast.Name("__class__", ast.Load()), ast.Name(first[0].arg, ast.Load())]
    return definition


def _operator(name: str, origin: ast.AST, *args: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(OPERATORS, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(function, list(args), []), origin)


def _deferred(body: ast.expr, parameters: str = "") -> ast.Lambda:
    function: Any = template(f"lambda {parameters}: None").value  # type: ignore[attr-defined]
    function.body = body
    return function


def _can_defer(*expressions: ast.expr) -> bool:
    """Inside a lambda these would bind in, or suspend, the wrong function."""
    bound = ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await
    return not any(isinstance(node, bound) for expression in expressions for node in ast.walk(expression))


class _Expressions(ast.NodeTransformer):
    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        # A lambda does not see the names of a class body.
        node.body = [self.visit(item) if isinstance(item, ast.FunctionDef) else item for item in node.body]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Attribute) and getattr(node.func.value, "id", None) == OPERATORS):
            node.func = _operator("callee", node.func, node.func)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if not _can_defer(*node.values):
            return node
        result = node.values[-1]
        for value in reversed(node.values[:-1]):
            name = "and_" if isinstance(node.op, ast.And) else "or_"
            result = _operator(name, node, _deferred(value), _deferred(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _operator("not_", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 or not _can_defer(*node.comparators):
            return node
        links: list[ast.expr] = []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            compare = ast.Compare(ast.Name("left", ast.Load()), [op], [ast.Name("right", ast.Load())])
            links += [_deferred(compare, "left, right"), _deferred(operand)]
        return _operator("chain", node, node.left, *links)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if not _can_defer(node.body, node.orelse):
            return node
        return _operator("if_exp", node, node.test, _deferred(node.body), _deferred(node.orelse))

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        message = node.msg or ast.Constant(f"assertion on line {node.lineno}")
        if _can_defer(message):
            node.test = _operator("asserted", node, node.test, _deferred(message))
        return node
