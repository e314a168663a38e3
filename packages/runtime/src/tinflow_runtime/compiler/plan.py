"""Assembles a plan: from nodes, through steps and storage, to the table that the step loop walks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError, OpError, ResourceExhaustedError
from tinflow_runtime.compiler import _steps, chains, loop_nests, pool, product_nests
from tinflow_runtime.compiler._plans import Form, Runnable, window
from tinflow_runtime.compiler.cpu import jit
from tinflow_runtime.compiler.fusion import Fusion
from tinflow_runtime.compiler.ir import FREE, Block, Node, Region, reachable
from tinflow_runtime.compiler.kernels import Arguments
from tinflow_runtime.compiler.layout import Modes
from tinflow_runtime.compiler.memory import Jump, Memory, get_safepoint
from tinflow_runtime.compiler.passes import Host, Move, Pass
from tinflow_runtime.compiler.preludes import Preludes, derived
from tinflow_runtime.compiler.specialize import Specializer
from tinflow_runtime.compiler.target import Target
from tinflow_runtime.compiler.values import Handle, Opaque
from tinflow_runtime.core import Array, Dims, EagerTensor, Tensor

_BRIEF_CYCLES = 20_000
_MOST_ELEMENTS = 1 << 46


class Plan(Runnable):
    """A region of nodes, ready to run.

    It fills a new array for each of `outputs`, and leaves each node of `updates` in the variable that it maps from.
    `position` finds an input's argument by the source that it was given. What follows from the `stable` region alone
    is left to `preludes`.
    """

    def __init__(
        self,
        target: Target,
        region: Region,
        outputs: Mapping[Node, Dims],
        updates: Mapping[Node, Node],
        position: Callable[[Any], int],
        stable: Region | None = None,
        preludes: Preludes | None = None,
    ) -> None:
        roots = (*outputs, *updates.values())
        self.preludes, known = (preludes or Preludes()).provide(
            derived([*roots, *region.effects], stable) if stable else [],
            position,
            lambda nodes: Plan(target, nodes[0].region, {node: (node.size,) for node in nodes}, {}, position),
        )
        nodes = reachable([*roots, *region.effects], known.__contains__)
        # A variable that ends with its initial value still changes if the plan stops in between.
        written = dict.fromkeys([*updates, *(x for node in nodes if node.kind == "state" for x in node.attr)])
        nodes = list(dict.fromkeys([*nodes, *written]))
        if any(node.size > _MOST_ELEMENTS for node in nodes):
            raise ResourceExhaustedError(f"cannot compute a tensor of {max(node.size for node in nodes):,} elements")
        inputs = [node for node in nodes if node.kind in ("input", "variable")]
        fresh = [Node("input", node.dtype, node.size, (), None, region) for node in outputs]
        first_derived = _steps.FIRST_FREE_SLOT + len(inputs)
        first_fresh = first_derived + sum(len(prelude.digests) for prelude in self.preludes)
        self._slots = {
            **{node: slot for slot, node in enumerate(inputs, _steps.FIRST_FREE_SLOT)},
            **{node: first_derived + number for node, number in known.items()},
            **{node: slot for slot, node in enumerate(fresh, first_fresh)},
        }
        self._constants = {
            node: np.require(node.attr, requirements=["C", "A"]) for node in nodes if node.kind == "constant"
        }
        self.sources = tuple(position(node.attr) for node in inputs)
        self.sizes = tuple(node.size for node in inputs)
        self.written = frozenset(position(node.attr) for node in written)
        self.fresh = tuple(Form(node.dtype, dims, node.nbytes) for node, dims in outputs.items())
        #: Where each output is among a call's arrays.
        self.indices = {
            node: self._slots[new] - _steps.FIRST_FREE_SLOT for node, new in zip(outputs, fresh, strict=True)
        }

        steps = Fusion(Block(region, roots), known.__contains__, roots[len(outputs) :]).steps
        steps += map(Move, updates.values(), updates)
        steps += map(Move, outputs, fresh)
        self._memory = Memory(steps, [*self._slots, *self._constants], written)
        self._assemble(target)

    def _locate(self, node: Node) -> tuple[int, int]:
        storage = self._memory.storage[node]
        if storage.owner is None:
            return _steps.ARENA_SLOT, storage.offset
        if storage.owner in self._constants:
            return _steps.ABSOLUTE_SLOT, self._constants[storage.owner].ctypes.data
        return self._slots[storage.owner], 0

    def _locate_state(self, state: Node | None) -> dict[int, tuple[int, int]]:
        """Maps the slot of each variable of a `state` node to the slot and offset of its value."""
        pairs = zip(state.attr, state.inputs, strict=True) if state else ()
        return {self._slots[variable]: self._locate(value) for variable, value in pairs}

    def _assemble(self, target: Target) -> None:
        memory = self._memory
        self._checks: list[Node] = []
        self._tables: dict[Modes, Array] = {}
        passes = {i: step for i, step in enumerate(memory.instructions) if isinstance(step, Pass) and step.stores}
        arguments = {i: Arguments(self._checks, self._tables) for i in passes}
        launches = {
            i: (product_nests if step.product else loop_nests).describe(step, target, arguments[i])
            for i, step in passes.items()
        }
        if self.written:
            # A chain runs to its end after a failed check, and might then put nonsense in a variable.
            launches |= {i: launches[i]._replace(in_order=False) for i, step in passes.items() if step.checks}
        sharing = chains.share_out(memory, {i: (step, launches[i]) for i, step in passes.items()})
        shares = [*sharing.chains.items(), *sharing.bundles.items()]
        self.arena_bytes = memory.allocate([range(i, i + share.length) for i, share in shares], sharing.scratch_bytes)

        self._functions = {i: jit.compile_kernel(launch.kernel, target) for i, launch in launches.items()}
        values = {i: arguments[i].resolve(self._locate, sharing.slides) for i in passes}
        self._parameters = np.array([value for some in values.values() for value in some], np.int64)
        address = self._parameters.ctypes.data
        runs: dict[int, list[tuple[int, ...]]] = defaultdict(list)
        for start, share in sharing.bundles.items():
            runs[start].append((_steps.BUNDLE, 0, 0, 0, *share._replace(length=share.length + 1)))
        for start, share in sharing.chains.items():
            for i in range(start, start + share.length):
                row = _steps.RUN, self._functions[i].address, address, launches[i].extent // share.groups
                runs[i].append(row + share if i == start else row)
                address += 8 * len(values[i])
        self._tabulate(runs)

        loops = any(isinstance(step, Jump) and step.loop for step in memory.instructions)
        self.brief = not loops and sum(launch.cycles for launch in launches.values()) < _BRIEF_CYCLES
        if any(share.most_threads > 1 for _, share in shares):
            pool.start(jit.spin_hint(target).address)

    def _tabulate(self, runs: Mapping[int, list[tuple[int, ...]]]) -> None:
        """Writes the table of steps, given the rows of each kernel by its position among the instructions."""
        memory = self._memory
        rows: list[tuple[int, ...]] = []
        numbers = []
        #: A description of each step, for people.
        self.steps: list[str] = []
        self._host_calls: dict[int, Host] = {}
        locate_state = cache(self._locate_state)
        self.check_states = tuple(locate_state(check.state) for check in self._checks)
        self.step_states = {}
        for i, step in enumerate(memory.instructions):
            numbers.append(len(rows))
            if not isinstance(step, Pass) and (safepoint := get_safepoint(step)):
                self.step_states[len(rows)] = locate_state(safepoint.state)
            if i in runs:
                rows += runs[i]
                self.steps += ["bundle"] * (len(runs[i]) - 1)
            elif isinstance(step, Move) and memory.storage[step.source] is not memory.storage[step.destination]:
                rows.append(
                    (_steps.MOVE, *self._locate(step.source), *self._locate(step.destination), step.source.nbytes)
                )
            elif isinstance(step, Jump):
                rows.append(
                    (_steps.JUMP_UNLESS, step.target, *self._locate(step.condition))
                    if step.condition
                    else (_steps.JUMP, step.target)
                )
            elif isinstance(step, Host):
                self._host_calls[len(rows)] = step
                rows.append((_steps.HOST,))
            else:
                continue
            self.steps.append(_label(step))
        numbers.append(len(rows))
        self.table = np.zeros((len(rows) + 1, _steps.STEP_WORDS), np.int64)
        for number, row in enumerate([*rows, (_steps.END,)]):
            self.table[number, : len(row)] = row
            if row[0] in (_steps.JUMP, _steps.JUMP_UNLESS):
                self.table[number, 1] = numbers[row[1]]

    def call_host(self, number: int, slots: int) -> None:
        """Runs a host step on the buffers of a call."""
        node, results = self._host_calls[number]
        try:
            arrays = node.attr.function([window(slots, *self._locate(x), x.dtype, x.size) for x in node.inputs])
        except OpError as error:
            raise (node.origin.blame(error) if node.origin else error) from None
        for index, result in results.items():
            buffer = window(slots, *self._locate(result), result.dtype, result.size)
            buffer.reshape(arrays[index].shape)[...] = arrays[index]

    def failed_check(self, number: int, value: int) -> OpError:
        """The error for a check that a kernel reported."""
        node = self._checks[number - 1]
        if node.origin is None:
            return InvalidArgumentError(node.attr.format(value))
        return node.origin.blame(InvalidArgumentError(f"{node.origin.type}: {node.attr.format(value)}"))


def _label(step: Pass | Move | Jump | Host) -> str:
    if isinstance(step, Host):
        return f"numpy {step.node.attr.name}"
    if not isinstance(step, Pass):
        return type(step).__name__.lower()
    kind = (
        "product {}x{}x{}x{}".format(*step.product.attr.sizes)
        if step.product
        else f"{'reduce' if step.reduces else 'loop'} {step.size}"
    )
    return f"{kind} {step.origin.origin.name}" if step.origin.origin else kind


def make_plan(
    context: Specializer, results: Sequence[Tensor], position: Callable[[Any], int], preludes: Preludes | None = None
) -> Plan:
    """Returns the plan that gives `results`, and that has the effects which `context` has seen."""
    build = context.build

    def own(node: Node) -> Node:
        # A variable's buffer may be overwritten before the plan ends.
        return (
            build.pinned("copy", node.dtype, node.size, [node])
            if node.kind == "variable" or node.kind in FREE
            else node
        )

    updates = {variable: own(value) for variable, value in context.get_assignments().items()}
    nodes = [None if isinstance(x, EagerTensor | Opaque | Handle) else own(context.node(x)) for x in results]
    outputs = {node: x.dims for node, x in zip(nodes, results, strict=True) if node and node.kind != "input"}
    plan = Plan(context.target, build.main, outputs, updates, position, build.stable, preludes)

    def result(tensor: Any, node: Node | None) -> tuple[Any, Dims | None]:
        if isinstance(tensor, EagerTensor):
            return tensor.array, None
        if node is None:
            return ~position(tensor.source if isinstance(tensor, Opaque) else tensor.initial.node.attr), None
        if node.kind == "input":
            return ~position(node.attr), tensor.dims
        return plan.indices[node], None if outputs[node] == tensor.dims else tensor.dims

    plan.results = tuple((*result(tensor, node), tensor.dtype) for tensor, node in zip(results, nodes, strict=True))
    return plan
