"""Runs a function as a series of plans, with Python in between only where it must be.

A function's calls are inlined into one list of instructions. A *stretch* of that list becomes a plan for each
combination of shapes that reaches it. An instruction that no plan can hold (its output's shape depends on data, say)
is run eagerly between two stretches, and so what follows it is simply keyed by the shapes that came out.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tinflow_env.errors import OpError, ResourceExhaustedError
from tinflow_runtime.compiler._plans import decides_shapes, signature
from tinflow_runtime.compiler.instalments import Instalments
from tinflow_runtime.compiler.plan import Plan
from tinflow_runtime.compiler.preludes import Preludes
from tinflow_runtime.compiler.runners import bind, keep
from tinflow_runtime.compiler.specialize import Specializer
from tinflow_runtime.compiler.target import Target
from tinflow_runtime.core import Function, NotKnown, Operation, Tensor, dtypes, execute, static_value, wrap
from tinflow_runtime.core.collector import uncollected
from tinflow_runtime.core.engine import Runner
from tinflow_runtime.core.function import get_callees, has_effect
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.core.signature import flatten, map_args
from tinflow_runtime.ops.sources import PASS_THROUGH

_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank"})
_OBSERVERS = frozenset({"Assert", "ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"})

# A fork waits for it, as the child would inherit a lock that nobody releases. Planning holds the GIL anyway.
_planning = threading.RLock()
os.register_at_fork(before=_planning.acquire, after_in_parent=_planning.release, after_in_child=_planning.release)


class _Instruction(NamedTuple):
    """A node, with the numbers of the slots that hold its arguments and receive its outputs."""

    node: Operation
    args: tuple[Any, ...]
    outputs: tuple[int, ...]

    def run(self, slots: dict[int, Any], loop: Instalments | None = None) -> None:
        args = map_args(slots.__getitem__, self.args)
        try:
            if loop:
                state, finished = loop.advance(args[0])
                args = (state,)
            results = args[0] if loop and finished else execute(self.node.definition, args, self.node.attrs)
        except OpError as error:
            raise self.node.blame(error) from None
        slots.update(zip(self.outputs, results, strict=True))


def _does(node: Operation, test: Callable[[Operation], bool]) -> bool:
    """Whether a test holds for a node or, if it calls functions, for any node of those."""
    called = get_callees(node.attrs)
    return any(_does(inner, test) for function in called for inner in function.nodes) if called else test(node)


def _changes_state(node: Operation) -> bool:
    return node.definition.stateful and node.type not in _OBSERVERS


def _changes_variable(node: Operation) -> bool:
    return _changes_state(node) and any(x.dtype is dtypes.resource for x in node.inputs)


class Program:
    """A compiled function. Slots are numbered from its inputs on."""

    def __init__(self, function: Function, target: Target) -> None:
        self.target = target
        self.instructions: list[_Instruction] = []
        self.constants: dict[int, Tensor] = {}
        #: The slots whose values follow from shapes alone.
        self.from_shapes: set[int] = set()
        self._slots = self.arity = len(function.inputs)
        captured = range(self.arity - function.stable_inputs, self.arity)
        args = []
        for slot, tensor in enumerate(function.inputs):
            value = static_value(tensor) if slot in captured and tensor.dtype.kind in "biu" else None
            args.append(slot if value is None else self._constant(wrap(value, tensor.dtype)))
        self.results = self._inline(function, args)

        written = {
            slot for step in self.instructions if _does(step.node, _changes_variable) for slot in flatten(step.args)
        }
        handles = {slot for slot, tensor in enumerate(function.inputs) if tensor.dtype is dtypes.resource}
        #: The inputs that are expected to keep their values from call to call.
        self.stable = (set(captured) | handles) - written
        self.last_use = {slot: index for index, step in enumerate(self.instructions) for slot in flatten(step.args)}
        self.last_use.update(dict.fromkeys(self.results, len(self.instructions)))
        self._stretches: dict[int, _Stretch | None] = {0: _Stretch(self, 0, len(self.instructions))}
        self._whole = self._stretches[0]
        self._loops: dict[int, Instalments] = {}

    def _new_slots(self, count: int) -> tuple[int, ...]:
        self._slots += count
        return tuple(range(self._slots - count, self._slots))

    def _constant(self, tensor: Tensor) -> int:
        (slot,) = self._new_slots(1)
        self.constants[slot] = tensor
        return slot

    def _inline(self, function: Function, args: Sequence[int]) -> list[int]:
        slots = dict(zip(function.inputs, args, strict=True))
        for node in function.nodes:
            operands = map_args(slots.__getitem__, node.args)
            if node.type in PASS_THROUGH or node.type == "NoOp":
                outputs: Sequence[int] = flatten(operands)
            elif node.type == "Const":
                outputs = [self._constant(wrap(node.attrs["value"], node.attrs["dtype"]))]
            elif node.type in _CALLS:
                outputs = self._inline(node.attrs["f"], operands[0])
            else:
                outputs = self._new_slots(len(node.outputs))
                self.instructions.append(_Instruction(node, operands, outputs))
                known = (slot in self.from_shapes or slot in self.constants for slot in flatten(operands))
                if node.type in _SHAPE_OPS or (not has_effect(node) and all(known)):
                    self.from_shapes.update(outputs)
            for tensor, slot in zip(node.outputs, outputs, strict=True):
                slots.setdefault(tensor, slot)
        return [slots[tensor] for tensor in function.outputs]

    def __call__(self, args: tuple[Any, ...]) -> tuple[Tensor, ...]:
        whole = self._whole
        if whole is not None and (runner := whole.plans.get(signature(args, ()))) is not None:
            return runner(args)
        with tracing(None):
            return self._run_stretches(args)

    def _run_stretches(self, args: tuple[Any, ...]) -> tuple[Tensor, ...]:
        slots: dict[int, Any] = self.constants | dict(enumerate(args))
        position = 0
        while position < len(self.instructions):
            stretch = self._stretches[position]
            if stretch is None:
                position = self._interpret(position, position + 1, slots)
                continue
            inputs = tuple([slots[slot] for slot in stretch.reads])
            key = signature(inputs, stretch.by_value)
            runner = stretch.plans.get(key)
            if runner is None:
                try:
                    runner = self._compile(stretch, inputs, key)
                except ResourceExhaustedError:
                    raise
                except OpError:
                    # Running the ops one by one raises the error in its place, after the effects that precede it.
                    position = self._interpret(position, stretch.end, slots)
                    continue
            if runner is not None:
                slots.update(zip(stretch.writes, runner(inputs), strict=True))
                for slot in stretch.spent:
                    del slots[slot]
                position = stretch.end
        # Each result is a tensor of its own, as recorders tell tensors apart by identity.
        return tuple([wrap(slots[slot].array, slots[slot].dtype) for slot in self.results])

    def _interpret(self, start: int, end: int, slots: dict[int, Any]) -> int:
        for index in range(start, end):
            self.instructions[index].run(slots, self._loops.get(index))
            for slot in flatten(self.instructions[index].args):
                if self.last_use[slot] == index:
                    slots.pop(slot, None)
        return end

    def _compile(self, stretch: _Stretch, inputs: tuple[Any, ...], key: bytes) -> Runner | None:
        """Makes the stretch's plan for these inputs, or else splits the stretch and returns None."""
        with _planning, uncollected():
            if self._stretches[stretch.start] is not stretch:
                return None
            outcome = stretch.plans.get(key) or stretch.specialize(inputs)
            if not isinstance(outcome, int):
                return keep(stretch.plans, key, outcome)
            if outcome + 1 < stretch.end:
                self._stretches[outcome + 1] = _Stretch(self, outcome + 1, stretch.end)
            self._stretches[outcome] = self._whole = None
            if self.instructions[outcome].node.type.endswith("While"):
                self._loops[outcome] = self._instalments(self.instructions[outcome])
            if outcome > stretch.start:
                self._stretches[stretch.start] = _Stretch(self, stretch.start, outcome)
            return None

    def _instalments(self, loop: _Instruction) -> Instalments:
        fixed = self.from_shapes | self.constants.keys(), self.stable | self.constants.keys()
        known, stable = ({position for position, slot in enumerate(loop.args[0]) if slot in some} for some in fixed)
        return Instalments(loop.node, self.target, known, stable, repeatable=not _does(loop.node, _changes_state))

    def plans(self) -> Iterable[Plan]:
        """Every plan made so far, in the order of the stretches."""
        owners = [stretch or self._loops.get(index) for index, stretch in sorted(self._stretches.items())]
        return [getattr(runner, "plan", runner) for owner in owners if owner for runner in owner.plans.values()]

    def eager_ops(self) -> list[str]:
        """The ops that are run between plans."""
        return [self.instructions[index].node.type for index, stretch in sorted(self._stretches.items()) if not stretch]


class _Stretch:
    """Consecutive instructions, with their plans. These take the slots in `reads`, and fill those in `writes`."""

    def __init__(self, program: Program, start: int, end: int) -> None:
        self.program, self.start, self.end = weakref.proxy(program), start, end
        self.plans: dict[bytes, Runner] = {}
        self.preludes = Preludes()
        steps = program.instructions[start:end]
        made = {slot for step in steps for slot in step.outputs}
        if (start, end) == (0, len(program.instructions)):
            self.reads, self.writes, self.spent = list(range(program.arity)), program.results, []
        else:
            used = {slot for step in steps for slot in flatten(step.args)}
            self.reads = sorted(used - made - program.constants.keys())
            self.writes = sorted(slot for slot in made if program.last_use.get(slot, 0) >= end)
            self.spent = [slot for slot in self.reads if program.last_use[slot] < end]
        self.by_value = tuple(position for position, slot in enumerate(self.reads) if slot in program.from_shapes)

    def specialize(self, inputs: tuple[Any, ...]) -> Runner | int:
        """Returns what runs the stretch for inputs like these, or the position of an instruction that is in the way."""
        program, context = self.program, Specializer(self.program.target)
        slots: dict[int, Any] = program.constants.copy()
        for position, (slot, tensor) in enumerate(zip(self.reads, inputs, strict=True)):
            is_known = slot in program.from_shapes and decides_shapes(tensor)
            slots[slot] = tensor if is_known else context.input(tensor, position, stable=slot in program.stable)
        with tracing(context):
            for index in range(self.start, self.end):
                context.build.origin = program.instructions[index].node
                try:
                    program.instructions[index].run(slots)
                except NotKnown:
                    return index
        return bind(context, [slots[slot] for slot in self.writes], len(inputs), self.preludes)
