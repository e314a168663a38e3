"""Turns a pass's expressions into the body of a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tinflow_runtime.compiler.ir import Node
from tinflow_runtime.compiler.kernels import (
    Access,
    Arguments,
    Body,
    Instruction,
    Output,
    Reduction,
)
from tinflow_runtime.compiler.layout import Layout, loop_extents
from tinflow_runtime.compiler.passes import Expression, Pass

# Knowing their constant operand makes these cheaper. Other constants are parameters, so that kernels can be shared.
_FIXED_OPERANDS = frozenset({"Maximum", "Minimum", "FloorDiv", "FloorMod", "TruncateMod", "LeftShift", "RightShift"})


class Place(NamedTuple):
    """A load or store before its strides are abstracted. Inside a reduction, `layout` also runs along `axes`."""

    buffer: Node | None
    layout: Layout
    axes: tuple[int, ...]


class Values:
    """A pass's expressions as a numbered list, each distinct value once."""

    def __init__(self, step: Pass, extents: list[int]) -> None:
        self.extents, self.rank = extents, len(extents)
        self.list: list[Instruction] = []
        #: The axes of the reduction inside which each value is computed.
        self.scopes: list[tuple[int, ...]] = []
        self._step = step
        self._numbers: dict[Any, int] = {}
        self.stores = [
            (
                Place(s.buffer, s.layout, ()),
                self._number(s.value, ()),
                self._number(s.shift, ()) if s.shift else None,
                s.adds,
            )
            for s in step.stores
        ]

    def _number(self, expression: Expression, scope: tuple[int, ...]) -> int:
        if expression not in self._numbers:
            self._numbers[expression] = self._add(expression, scope)
        return self._numbers[expression]

    def _add(self, expression: Expression, scope: tuple[int, ...]) -> int:
        op, attr, inside = expression.op, expression.attr, scope
        if op == "load" and not scope and not expression.args and attr in self._step.computed:
            return self._number(self._step.computed[attr], scope)
        if op in ("load", "iota"):
            attr = Place(attr[0], attr[1], scope)
        elif op == "reduce":
            extents = loop_extents(attr[1], attr[2])
            inside = tuple(range(len(self.extents), len(self.extents) + len(extents)))
            self.extents += extents
            attr = Reduction(attr[0], inside, (), False)
        instruction = Instruction(
            op, expression.dtype, tuple([self._number(arg, inside) for arg in expression.args]), attr
        )
        if (instruction, scope) not in self._numbers:
            self._numbers[instruction, scope] = len(self.list)
            self.list.append(instruction)
            self.scopes.append(scope)
        return self._numbers[instruction, scope]

    def body(
        self, arguments: Arguments, access: Callable[[Place], Access], reduction: Callable[[Reduction], Reduction]
    ) -> Body:
        """The body of a kernel, with all that may differ between its uses moved to `arguments`."""
        fixed = {arg for value in self.list if value.op in _FIXED_OPERANDS for arg in value.args}
        values = []
        for number, value in enumerate(self.list):
            attr = value.attr
            if isinstance(attr, Place):
                attr = access(attr)
            elif value.op == "reduce":
                attr = reduction(attr)
            elif value.op == "Check":
                attr = arguments.check(attr)
            elif value.op == "literal" and number not in fixed and any(attr):
                attr = arguments.add(int.from_bytes(attr, "little", signed=True))
            values.append(value._replace(attr=attr))
        return Body(tuple(values), tuple(Output(access(store[0]), *store[1:]) for store in self.stores))
