"""Native branches and loops. They need each result to keep one shape; otherwise Python runs them, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tinflow_env.errors import OpError
from tinflow_runtime.compiler.ir import Block, Loop, Node, Region
from tinflow_runtime.compiler.lists import ListValue, parts, rebuild
from tinflow_runtime.compiler.values import Dynamic, Handle, Value
from tinflow_runtime.core import Dims, DType, EagerTensor, Function, SymbolicTensor, Tensor, convert, dtypes, raw
from tinflow_runtime.ops.control import truth
from tinflow_runtime.ops.sources import PASS_THROUGH

if TYPE_CHECKING:
    from tinflow_runtime.compiler.specialize import Specializer

Tensors = Sequence[Tensor]
#: One iteration: from a state to whether to go on, followed by the next state.
_Step = Callable[[Tensors], Tensors]

# A loop's lists get room for its most iterations only if that wastes no more than this, should it stop early.
_MOST_RESERVED_BYTES = 256 << 20


def _predicate(tensor: Tensor) -> Tensor:
    if isinstance(tensor, EagerTensor) or tensor.dims:
        return convert(truth(tensor) if isinstance(tensor, EagerTensor) else math.prod(tensor.dims) > 0)
    return tensor if tensor.dtype.is_bool else raw.NotEqual(tensor, 0)


def _longer(a: Tensor, b: Tensor) -> Tensor:
    """Of two values with one form, the one that `rebuild` can use for either."""
    return b if isinstance(a, ListValue) and isinstance(b, ListValue) and b.bound > a.bound else a


def _forms(values: Iterable[Tensor]) -> list[tuple[DType, Dims]]:
    return [(part.dtype, part.dims) for part in parts(values)]


def _choose(context: Specializer, predicate: Tensor, *arms: Callable[[], Tensors]) -> Tensors:
    """The results of the first arm if the predicate holds, else those of the second."""
    if isinstance(predicate, EagerTensor):
        return arms[0 if predicate else 1]()
    build, before, traced = context.build, context.variables, []
    for arm in arms:
        context.variables = before.copy()
        with build.nested(conditional=True) as region:
            try:
                traced.append((region, list(arm()), context.variables))
            except OpError:
                raise Dynamic from None  # It is an error only if that arm is taken.
    context.variables = before
    written = list({h: None for _, _, after in traced for h, value in after.items() if value is not before.get(h)})
    columns = [results + [after.get(handle, handle.initial) for handle in written] for _, results, after in traced]
    differing = [index for index, (a, b) in enumerate(zip(*columns, strict=True)) if a is not b]
    chosen = [[column[index] for index in differing] for column in columns]
    if _forms(chosen[0]) != _forms(chosen[1]):
        raise Dynamic

    blocks = tuple(
        Block(region, tuple(build.dense(context.node(part)) for part in parts(values)))
        for (region, _, _), values in zip(traced, chosen, strict=True)
    )
    node = build.pinned("branch", dtypes.bool, 0, [build.dense(context.node(predicate))], blocks)
    if any(block.region.effects for block in blocks):
        build.region.effects.append(node)
    merged_parts = (context.result(node, index, *form) for index, form in enumerate(_forms(chosen[0])))
    merged = columns[0]
    for index, value in zip(differing, rebuild(map(_longer, *chosen), merged_parts), strict=True):
        merged[index] = value
    count = len(merged) - len(written)
    context.variables = before | dict(zip(written, merged[count:], strict=True))
    return merged[:count]


def _if(context: Specializer, cond: Tensor, args: Tensors, *, then_branch: Function, else_branch: Function) -> Tensors:
    return _choose(context, _predicate(cond), partial(then_branch.replay, args), partial(else_branch.replay, args))


def _case(context: Specializer, index: Tensor, args: Tensors, *, branches: tuple[Function, ...]) -> Tensors:
    def among(first: int, last: int) -> Tensors:
        if first == last:
            return branches[first].replay(args)
        middle = (first + last) // 2
        return _choose(
            context, (index >= 0) & (index <= middle), lambda: among(first, middle), lambda: among(middle + 1, last)
        )

    return among(0, len(branches) - 1)


def _source(tensor: SymbolicTensor) -> SymbolicTensor:
    while tensor.op.type in PASS_THROUGH:
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


def _step(parameter: Node, result: Node) -> int | None:
    """By how much each iteration changes an integer, if that is constant."""
    step = 0
    while parameter.dtype.is_integer and result.kind in ("AddV2", "Sub") and result.inputs[1].kind == "literal":
        step += int(result.inputs[1].scalar) * (1 if result.kind == "AddV2" else -1)
        result = result.inputs[0]
    return step if result is parameter and parameter.size == 1 and parameter.dtype.is_integer else None


def _trips(condition: Node, counters: dict[Node, tuple[int, int]]) -> tuple[float, bool]:
    """The most iterations that a condition on counters allows once a loop starts, and whether exactly that many."""
    if condition.kind == "LogicalAnd":
        (a, a_exact), (b, b_exact) = (_trips(side, counters) for side in condition.inputs)
        return min(a, b), a_exact and b_exact
    sign = {"Less": 1, "LessEqual": 1, "Greater": -1, "GreaterEqual": -1}.get(condition.kind)
    if sign and condition.inputs[0] in counters and condition.inputs[1].kind == "literal":
        start, step = counters[condition.inputs[0]]
        distance = sign * (int(condition.inputs[1].scalar) - start) + condition.kind.endswith("Equal")
        # The first iteration does not depend on this test, and a counter that wraps around may pass it again.
        trips, dtype = max(1, -(-distance // (abs(step) or 1))), condition.inputs[0].dtype
        if sign * step > 0 and dtype.min <= start + trips * step <= dtype.max:
            return trips, True
    return math.inf, False


class _Iteration(NamedTuple):
    """One trace of a loop's body, whose `entry_state` is the `state` node of the safepoint at its start.

    `before` and `after` are whether to go on, the carried values, then the written variables.
    """

    region: Region
    entry_state: Node | None
    before: list[Tensor]
    after: list[Tensor]
    newly_written: list[Handle]


class _While:
    """Traces a loop's body until its state is settled: which variables it writes, and how much room its lists need."""

    def __init__(self, context: Specializer, state: Tensors, changing: list[int], step: _Step, budgeted: bool) -> None:
        self.context, self.step, self.budgeted = context, step, budgeted
        self.state, self.carried = list(state), changing
        self.written: list[Handle] = []
        # For each list that grows, the most elements that it has when an iteration starts.
        self.bounds: dict[int, int] = {}

    def run(self, go: Tensor) -> Tensors:
        context, build = self.context, self.context.build
        while True:
            initial = [go, *(self.state[index] for index in self.carried), *map(context.read, self.written)]
            iteration = self._trace(initial)
            counters = self._counters(initial, iteration)
            trips, exact = _trips(context.node(iteration.after[0]), counters)
            if not self._revise(iteration, trips, exact or self.budgeted):
                break
        forms = _forms(iteration.after)
        if forms != _forms(iteration.before):
            raise Dynamic
        parameters, nodes = (
            [context.node(part) for part in parts(state)] for state in (iteration.before, iteration.after)
        )
        # Results are written back one after another, so none may be read from another parameter.
        results = [
            build.copy(x) if x.kind == "parameter" and x is not own else build.dense(x)
            for x, own in zip(nodes, parameters, strict=True)
        ]
        loop = Loop(tuple(parameters), Block(iteration.region, tuple(results)))
        node = build.pinned("loop", dtypes.bool, 0, [build.dense(context.node(part)) for part in parts(initial)], loop)
        node.state = iteration.entry_state
        if iteration.region.effects:
            build.region.effects.append(node)

        outcome: list[Tensor] = [context.result(node, index, *form) for index, form in enumerate(forms)]
        for index, result in enumerate(nodes):
            if exact and isinstance(go, EagerTensor) and result in counters:
                start, step = counters[result]
                if result.dtype.min <= (end := start + int(trips) * step) <= result.dtype.max:
                    outcome[index] = raw.Reshape(convert(end, result.dtype), forms[index][1])
        final = iter(rebuild(map(_longer, iteration.before, iteration.after), iter(outcome))[1:])
        for index in self.carried:
            self.state[index] = next(final)
        context.variables.update(zip(self.written, final, strict=True))
        return self.state

    def _trace(self, initial: list[Tensor]) -> _Iteration:
        context, state, outside = self.context, self.state.copy(), self.context.variables
        with context.build.nested() as region:
            parameters = (
                Value(context.build.pinned("parameter", context.node(x).dtype, math.prod(x.dims)), x.dims)
                for x in parts(initial)
            )
            before = rebuild(initial, parameters)
            for index, value in zip(self.carried, before[1:], strict=False):
                state[index] = value
                if isinstance(value, ListValue):
                    value.bound = self.bounds.get(index, value.bound)
            variables = outside | dict(zip(self.written, before[1 + len(self.carried) :], strict=True))
            context.variables = variables.copy()
            entry_state = context.build.capture_state()
            go, *state = self.step(state)
        after = [go, *(state[index] for index in self.carried), *map(context.read, self.written)]
        changed, known, context.variables = context.variables, set(self.written), outside
        newly_written = [h for h in changed if changed[h] is not variables.get(h) and h not in known]
        return _Iteration(region, entry_state, before, after, newly_written)

    def _counters(self, initial: list[Tensor], iteration: _Iteration) -> dict[Node, tuple[int, int]]:
        """The start and step of each integer that changes steadily from a known value, by its node after a step."""
        counters = {}
        for values in zip(initial, iteration.before, iteration.after, strict=True):
            start, parameter, result = (self.context.node(getattr(value, "length", value)) for value in values)
            if start.kind == "literal" and (step := _step(parameter, result)) is not None:
                counters[result] = int(start.scalar), step
        return counters

    def _revise(self, iteration: _Iteration, trips: float, reserves: bool) -> bool:
        """Adjusts the initial state to what one iteration did with it. Says whether anything changed."""
        self.written += iteration.newly_written
        revised = bool(iteration.newly_written)
        for index, before, after in zip(self.carried, iteration.before[1:], iteration.after[1:], strict=False):
            items = self.state[index]
            if not (isinstance(items, ListValue) and isinstance(before, ListValue) and isinstance(after, ListValue)):
                continue
            growth, capacity = after.bound - before.bound, 0
            if after.rows is None or ((index in self.bounds or growth <= 0) and before.rows is not None):
                continue
            if growth > 0:
                waste = growth * trips * math.prod(after.rows.dims[1:]) * after.rows.dtype.size
                if trips == math.inf or (not reserves and waste > _MOST_RESERVED_BYTES):
                    raise Dynamic
                capacity = items.bound + growth * max(int(trips), 1)
                self.bounds[index] = capacity - growth
            self.state[index] = items.with_room(after.rows.dims[1:], max(capacity, 1))
            revised = True
        return revised


def carried(body: Function) -> list[int]:
    """The positions in a loop's state that its body does not simply hand on."""
    return [index for index, (x, y) in enumerate(zip(body.inputs, body.outputs, strict=True)) if _source(y) is not x]


def _tested(cond: Function, state: Tensors) -> Tensors:
    return _predicate(cond.replay(state)[0]), *state


def _while(context: Specializer, state: Tensors, *, cond: Function, body: Function) -> Tensors:
    go = _tested(cond, state)[0]
    if isinstance(go, EagerTensor) and not go:
        return state
    loop = _While(context, state, carried(body), lambda state: _tested(cond, body.replay(state)), budgeted=False)
    return loop.run(go)


def bounded_loop(context: Specializer, state: Tensors, cond: Function, body: Function, budget: int) -> Tensors:
    """At most `budget` iterations of a loop. Returns the state, followed by whether the loop would go on."""

    def step(extended: Tensors) -> Tensors:
        *state, _, count = extended
        go, *state = _tested(cond, body.replay(state))
        return go & (count + 1 < budget), *state, go, count + 1

    go = _tested(cond, state)[0]
    if isinstance(go, EagerTensor) and not go:
        return *state, go
    changing = [*carried(body), len(state), len(state) + 1]
    return _While(context, [*state, go, convert(0)], changing, step, budgeted=True).run(go)[:-1]


LOWERINGS: dict[str, Callable[..., Tensors]] = {
    prefix + name: lowering
    for prefix in ("", "Stateless")
    for name, lowering in (("If", _if), ("Case", _case), ("While", _while))
}
