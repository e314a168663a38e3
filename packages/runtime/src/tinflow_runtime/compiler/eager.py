"""Compiles one large eager op."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.compiler.ir import reachable
from tinflow_runtime.compiler.runners import bind
from tinflow_runtime.compiler.specialize import Specializer
from tinflow_runtime.compiler.target import Target
from tinflow_runtime.core import NotKnown, Op, Tensor
from tinflow_runtime.core.engine import Runner
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.core.signature import flatten


def compile_op(op: Op, args: tuple[Any, ...], attrs: dict[str, Any], target: Target) -> Runner | None:
    """Returns the plan for an op on inputs like `args`, or None if NumPy would do the work anyway."""
    context = Specializer(target)
    positions = iter(range(len(flatten(args))))

    def stand_in(tensor: Tensor, by_value: bool) -> Tensor:
        position = next(positions)
        return tensor if by_value else context.input(tensor, position, stable=False)

    inputs = tuple(
        tuple(stand_in(item, by_value) for item in arg) if type(arg) is tuple else stand_in(arg, by_value)
        for arg, by_value in zip(args, op.by_value, strict=True)
    )
    try:
        with tracing(context):
            results = context.add(op, inputs, attrs, None)
        nodes = reachable(map(context.node, results))
    except NotKnown:
        return None
    if all(node.kind in ("input", "constant", "host", "result") for node in nodes):
        return None
    runner = bind(context, results, len(flatten(args)))
    return (lambda args: runner(tuple(flatten(args)))) if any(type(arg) is tuple for arg in args) else runner
