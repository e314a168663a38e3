"""A small writer of one function in LLVM IR. Only numbers and our own names reach the text."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tinflow_runtime.compiler.cpu.operands import INVARIANT, Operand, Pointer, Value, type_name
from tinflow_runtime.compiler.target import Target
from tinflow_runtime.core import DType, dtypes

_COUNTS = "%begin", "%end", "%chain", "%bundle", "%thread"
_ADDRESSING = "getelementptr", "inttoptr", "add i64", "mul i64"
_NAMES = re.compile(r"%v\d+")


def _phi(a: Value, from_a: str, b: Value, from_b: str) -> str:
    return f"phi {a.type} [{a.name}, %{from_a}], [{b.name}, %{from_b}]"


class _Scope:
    """The body of the function, of a loop or of a branch, as far as it has been written. `block` is its last."""

    def __init__(self, label: str) -> None:
        self.lines, self.label, self.block = [f"{label}:"], label, label
        self.available: dict[str, str] = {}


class Code:
    """One function, `kernel(slots, parameters, begin, end, *place)`.

    No optimiser sees it. Instead a pure instruction is not repeated, and 64-bit sums and products, of which
    addresses are made, go in the outermost scope that defines all the names in their text.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        #: `place` has a count for each part of a `Slide`.
        self.begin, self.end, *self.place = (Value(self, dtypes.int64, 0, name) for name in _COUNTS)
        self._scopes = [_Scope("entry")]
        self._depths: dict[str, int] = {}
        self._declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    def text(self) -> str:
        """The finished module."""
        width = 8 * self.target.vector_bytes
        return "\n".join([
            *(f"declare {declaration}" for declaration in self._declarations),
            f"define void @kernel(ptr %slots, ptr %parameters, {', '.join(f'i64 {name}' for name in _COUNTS)})",
            f'  nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}" {{',
            *self._scopes[0].lines, "ret void", "}", "",
        ])  # fmt: skip

    def emit(self, line: str) -> None:
        """Appends an instruction that has no result."""
        self._scopes[-1].lines.append(line)

    def declare(self, declaration: str) -> None:
        """Declares a function that is called."""
        self._declarations[declaration] = None

    def assign(self, instruction: str, shared: bool = True, early: bool = False) -> str:
        """Appends an instruction, and returns the name of its result. An `early` one may run even if not reached."""
        for scope in self._scopes if shared else ():
            if instruction in scope.available:
                return scope.available[instruction]
        depth = len(self._scopes) - 1
        if early or instruction.startswith(_ADDRESSING):
            depth = min(depth, max([self._depths[name] for name in _NAMES.findall(instruction)], default=0))
        name = self._scopes[depth].available[instruction] = self._name(depth)
        self._scopes[depth].lines.append(f"{name} = {instruction}")
        return name

    def _name(self, depth: int) -> str:
        name = f"%v{next(self._numbers)}"
        self._depths[name] = depth
        return name

    def value(self, dtype: DType, lanes: int, instruction: str, shared: bool = True) -> Value:
        """`assign` for a result of the given type."""
        return Value(self, dtype, lanes, self.assign(instruction, shared))

    def call(self, function: str, dtype: DType, lanes: int, operands: Sequence[Value]) -> Value:
        """Calls a function without effects."""
        self.declare(f"{type_name(dtype, lanes)} @{function}({', '.join(x.type for x in operands)})")
        return self.value(dtype, lanes, f"call {type_name(dtype, lanes)} @{function}({', '.join(map(str, operands))})")

    def constant(self, number: Any, dtype: DType = dtypes.int64, lanes: int = 0) -> Value:
        """A number in every lane."""
        if dtype.is_floating:
            number = float(dtype.numpy.type(number))
            text = "0x" + struct.pack(">d", number).hex()
        else:
            number = int(number)
            text = ("true" if number else "false") if dtype.is_bool else str(number)
        return Value(self, dtype, lanes, f"splat ({type_name(dtype)} {text})" if lanes else text, number)

    def listed(self, numbers: Sequence[Any], dtype: DType) -> Value:
        """A constant vector."""
        return Value(self, dtype, len(numbers), f"<{', '.join(str(self.constant(x, dtype)) for x in numbers)}>")

    def vector(self, scalars: Sequence[Value]) -> Value:
        """A vector with these lanes."""
        result = Value(self, scalars[0].dtype, len(scalars), "poison")
        for lane, scalar in enumerate(scalars):
            result = self.value(result.dtype, result.lanes, f"insertelement {result}, {scalar}, i32 {lane}")
        return result

    def entry(self, table: str, index: Value | int) -> Value:
        """One integer of a table that never changes.

        The load is hoisted to where the index is computed, even out of a branch, so the index must always be valid.
        """
        address = Pointer(self, dtypes.int64, table) + index
        return Value(self, dtypes.int64, 0, self.assign(f"load i64, ptr {address.name}{INVARIANT}", early=True))

    def parameter(self, position: int) -> Value:
        """One of the integers that the plan supplies."""
        return self.entry("%parameters", position)

    def pointer(self, address: Value, dtype: DType) -> Pointer:
        """An integer as an address."""
        return Pointer(self, dtype, self.assign(f"inttoptr {address} to ptr"))

    def slot(self, number: Value | int) -> Value:
        """One of the addresses that the call supplies."""
        return self.entry("%slots", number)

    def stack(self, dtype: DType, count: int) -> Pointer:
        """Scratch memory. It must be asked for before any loop."""
        return Pointer(self, dtype, self.assign(f"alloca [{count} x {type_name(dtype)}], align 64", shared=False))

    @contextmanager
    def _nested(self) -> Iterator[_Scope]:
        self._scopes.append(_Scope(f"b{next(self._numbers)}"))
        yield self._scopes[-1]
        self._scopes.pop()

    def _continue_after(self, lines: list[str], label: str) -> None:
        self._scopes[-1].lines += [*lines, f"{label}:"]
        self._scopes[-1].block = label

    def choose(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None],
        rare: bool = False,
    ) -> list[Value]:
        """Runs one of two bodies, depending on a scalar, and returns its results."""
        with self._nested() as first:
            chosen = then() or ()
        with self._nested() as second:
            others = otherwise() or ()
        after, weights = f"{first.label}.end", ', !prof !{!"branch_weights", i32 1, i32 2000}' * rare
        self.emit(f"br {condition}, label %{first.label}, label %{second.label}{weights}")
        self._continue_after([*first.lines, f"br label %{after}", *second.lines, f"br label %{after}"], after)
        return [
            self.value(a.dtype, a.lanes, _phi(a, first.block, b, second.block), shared=False)
            for a, b in zip(chosen, others, strict=True)
        ]

    def when(
        self,
        condition: Value,
        body: Callable[[], Sequence[Value] | None],
        otherwise: Sequence[Value] = (),
        rare: bool = False,
    ) -> list[Value]:
        """Runs `body` if a scalar is true. Returns its results, or else `otherwise`."""
        return self.choose(condition, body, lambda: otherwise, rare)

    def repeat(self, body: Callable[..., tuple[Value, Sequence[Value]]], state: Sequence[Value]) -> list[Value]:
        """Runs `body` at least once. It returns whether to go on, and the next state; the last state is returned."""
        current = [Value(self, x.dtype, x.lanes, self._name(len(self._scopes))) for x in state]
        with self._nested() as loop:
            again, results = body(*current)
        loop.lines[1:1] = [
            f"{x.name} = {_phi(a, self._scopes[-1].block, b, loop.block)}"
            for x, a, b in zip(current, state, results, strict=True)
        ]
        enter, after = f"label %{loop.label}", f"{loop.label}.end"
        self._continue_after([f"br {enter}", *loop.lines, f"br {again}, {enter}, label %{after}"], after)
        return list(results)

    def loop(
        self,
        start: Operand,
        stop: Operand,
        step: Operand,
        body: Callable[..., Sequence[Value] | None],
        state: Sequence[Value] = (),
        nonempty: bool = False,
    ) -> list[Value]:
        """Calls `body(index, *state)` for each index in a range. It returns the next state; the last is returned."""
        first = self.begin.like(start)

        def iteration(index: Value, *current: Value) -> tuple[Value, Sequence[Value]]:
            results = body(index, *current) or ()
            return index + step < stop, [index + step, *results]

        def run() -> list[Value]:
            return self.repeat(iteration, [first, *state])[1:]

        return run() if nonempty else self.when(first < stop, run, state)
