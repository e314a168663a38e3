"""The gradient of `While`: a second loop, which plays the body's tape back once for each iteration, last first.

The forward loop counts its iterations, and pushes each residual on a list. What is the same in every iteration is not
pushed: the invariants, the values of the variables that the loop only reads, and whatever is computed from those.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from tinflow_gradients.calculus import dense, zeros_like
from tinflow_gradients.control import flow
from tinflow_gradients.control.passes import Backward, Forward, best_spec, gradient_spec
from tinflow_gradients.control.picks import Pick, Picks
from tinflow_gradients.recorders import recorded_by, run_unrecorded, seen_only_by, tell
from tinflow_gradients.registry import joint_rule
from tinflow_gradients.sources import spread
from tinflow_runtime.core import Function, FunctionGraph, Op, Spec, SymbolicTensor, Tensor, convert, dtypes, raw
from tinflow_runtime.ops.lists import encode_shape

_COUNTER = Spec(dtypes.int32, ())


def loop(
    op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: Any, watched: tuple[bool, ...]
) -> tuple[Tensor, ...]:
    """Executes a loop so that the recorders can differentiate it."""
    cond, body = attrs["cond"], attrs["body"]
    graph = _Body(cond, body, args[0], watched)
    with seen_only_by():
        extras = [convert(0), *[_empty_list(residual.spec) for residual in graph.pushed]]
    initial = (*args[0], *graph.values, *extras)
    step = graph.finish(graph.results)
    attrs = attrs | {"cond": _with_inputs(cond, step.inputs), "body": step}
    final = run_unrecorded(op, (initial,), attrs, name)
    # An invariant comes out as the very tensor that went in, so its gradient need not go through the loop.
    changed = tuple(compress(final, graph.carried))
    tell(op, (initial,), attrs, changed, joint_rule(graph.pull_back, ("args", "out", "wanted"), zeros=False))
    return tuple([new if carried else old for old, new, carried in zip(args[0], final, graph.carried, strict=False)])


def _list_spec(element: Spec) -> Spec:
    return Spec(dtypes.variant, (), element.without_value())


def _empty_list(element: Spec) -> Tensor:
    return raw.EmptyTensorList(encode_shape(element.dims), -1, element_dtype=element.dtype)


def _with_inputs(cond: Function, inputs: Sequence[Tensor]) -> Function:
    """The condition of a loop that has gained more variables."""
    graph = FunctionGraph(f"{cond.name}_forward")
    parameters = [graph.parameter(tensor.spec) for tensor in inputs]
    with graph.as_default():
        return graph.finish(cond.replay(parameters[: len(cond.inputs)]))


class _Body(Forward):
    """The forward body. Its variables are the original ones, `values`, the counter and a list for each of `pushed`."""

    def __init__(self, cond: Function, body: Function, args: Sequence[Tensor], watched: Sequence[bool]) -> None:
        super().__init__(f"{body.name}_forward")
        invariant, active = flow.invariants(body), flow.influenced(body, watched)
        state = [
            self.input(best_spec(before, arg) if same else before.spec.generalize(after.spec), flag)
            for before, after, arg, same, flag in zip(body.inputs, body.outputs, args, invariant, active, strict=True)
        ]
        self._frozen: dict[Tensor, Tensor] = {}
        self.values = self._read_ahead(cond, body, args, invariant, active)
        self.carried = [not same for same in invariant] + [False] * len(self.values)
        self.fixed.update(x for x, carried in zip(self.parameters, self.carried, strict=True) if not carried)
        self.picks = Picks(self.fixed.copy())

        results = self.play(body, state)
        self.results = [
            new if carried else old for old, new, carried in zip(state, results, self.carried, strict=False)
        ]
        self.results += self._frozen.values()
        changed = list(compress(self.results, self.carried))
        self.pushed = self.residuals(changed, self._shapes_needed())
        with self.as_default(), recorded_by(self):
            self.results.append(self.input(_COUNTER) + 1)
            for residual in self.pushed:
                self.results.append(raw.TensorListPushBack(self.input(_list_spec(residual.spec), True), residual))
        self.carried += [True] * (1 + len(self.pushed))

    def _read_ahead(
        self, cond: Function, body: Function, args: Sequence[Tensor], invariant: list[bool], active: list[bool]
    ) -> list[Tensor]:
        """Reads, before the loop, the variables that it does not write. Their values become invariants."""
        handles = [place for place, arg in enumerate(args) if arg.dtype is dtypes.resource]
        safe = {place for place in handles if invariant[place] and all(flow.only_reads(f, place) for f in (cond, body))}
        written = {args[place].uid for place in handles if place not in safe}
        values = []
        for place in sorted(safe):
            contents = args[place].spec.contents
            if contents is not None and args[place].uid not in written:
                values.append(raw.ReadVariableOp(args[place], dtype=contents.dtype))
                self._frozen[self.parameters[place]] = self.input(contents.without_value(), active[place])
        return values

    def _shapes_needed(self) -> list[Tensor]:
        """The variables that an iteration may leave without a gradient, and whose zeros have no static shape."""
        return [
            before
            for before, after in compress(zip(self.parameters, self.results, strict=True), self.carried)
            if self.follows(before)
            and (before.dtype is dtypes.variant or not before.spec.is_concrete)
            and before.uid not in self.recording.reached([after])
        ]

    def add(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: str | None) -> tuple[Tensor, ...]:
        if op is raw.ReadVariableOp and args[0] in self._frozen:
            return (self._frozen[args[0]],)
        if op is raw.ResourceGather and args[0] in self._frozen:
            return (raw.GatherV2(self._frozen[args[0]], args[1], attrs["batch_dims"], batch_dims=attrs["batch_dims"]),)
        return super().add(op, args, attrs, name)

    def record(
        self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], outputs: tuple[Tensor, ...], rule: Any = None
    ) -> None:
        super().record(op, args, attrs, outputs, rule or self.picks.rule_for(op, args, attrs))

    def pull_back(self, g: list[Any], args: Any, out: tuple[Tensor, ...], wanted: list[bool]) -> list[Any]:
        """Adds the backward loop."""
        initial, upstream, final = args[0], spread(g, self.carried), spread(out, self.carried)
        moving, reached = self._moving([each is not None for each in upstream])
        summed = [
            want and not carried and x.uid in reached
            for x, carried, want in zip(self.parameters, self.carried, wanted, strict=True)
        ]
        if not any(summed) and not any(compress(wanted, moving)):
            return [None] * len(wanted)
        trips, *lists = out[len(out) - len(self.pushed) - 1 :]
        if lists:
            trips = raw.TensorListLength(lists[0])  # The same number, but one that the compiler can read off a shape.

        step = _BackwardBody(self, moving, summed)
        places = [place for place, flag in enumerate(step.kept) if flag]
        starts = [
            zeros_like(initial[place]) if summed[place]
            else zeros_like(final[place]) if upstream[place] is None
            else upstream[place]
            for place in places
        ]  # fmt: skip
        logs = [_empty_list(logged.spec) for pick in step.picks for logged in (pick.indices, pick.gradient)]
        constants = [x for x, carried in zip(initial, self.carried, strict=True) if not carried]
        op = raw.While if step.function.stateful else raw.StatelessWhile
        _, _, *ends = op([0, trips, *starts, *lists, *constants, *logs], cond=step.condition(), body=step.function)

        gradients = spread(ends, step.kept)
        logs = ends[len(ends) - len(logs) :]
        for pick, indices, values in zip(step.picks, logs[::2], logs[1::2], strict=True):
            place = next(place for place, x in enumerate(self.parameters) if x is pick.source)
            part = pick.total(initial[place], indices, values)
            gradients[place] = part if gradients[place] is None else gradients[place] + part
        return gradients

    def _moving(self, present: list[bool]) -> tuple[list[bool], set[int]]:
        """Which variables have a gradient in some iteration, and the tensors that those gradients reach."""
        moving = [flag and self.follows(x) for flag, x in zip(present, self.parameters, strict=True)]
        while True:
            reached = self.recording.reached(list(compress(self.results, moving)))
            wider = [
                flag or (carried and x.uid in reached)
                for flag, carried, x in zip(moving, self.carried, self.parameters, strict=True)
            ]
            if wider == moving:
                return moving, reached
            moving = wider


class _BackwardBody(Backward):
    """One step back. Its variables are a counter and its limit, a gradient for each forward variable that is `kept`,
    the lists of residuals, the forward invariants, and two lists for each of `picks`."""

    def __init__(self, forward: _Body, moving: list[bool], summed: list[bool]) -> None:
        super().__init__(forward)
        counter, trips = self.parameter(_COUNTER, "loop_counter"), self.parameter(_COUNTER, "maximum_iterations")
        chosen = [a or b for a, b in zip(moving, summed, strict=True)]
        sources = list(compress(forward.parameters, chosen))
        incoming = [self.placeholder(gradient_spec(source)) for source in sources]
        lists = [self.placeholder(_list_spec(residual.spec)) for residual in forward.pushed]
        constants = [x for x, carried in zip(forward.parameters, forward.carried, strict=True) if not carried]
        self.given.update({x: self.placeholder(x.spec.without_value()) for x in constants})
        with self.as_default():
            iteration = trips - counter - 1
            for residual, values in zip(forward.pushed, lists, strict=True):
                shape = encode_shape(residual.known_dims)
                self.given[residual] = raw.TensorListGetItem(values, iteration, shape, element_dtype=residual.dtype)

            # An invariant is its own result, so its running total is a seed like the others.
            with forward.picks.collected() as self.picks:
                found = self.gradients(zip(compress(forward.results, chosen), incoming, strict=True), sources)
            outgoing = [self._complete(*row) for row in zip(found, sources, incoming, strict=True)]
            # A total to which only picks contribute need not be carried.
            alive = [m or new is not old for m, new, old in zip(compress(moving, chosen), found, incoming, strict=True)]
            self.kept = [bool(flag) for flag in spread(alive, chosen)]
            unchanged = [*lists, *[self.given[x] for x in constants]]
            self.parameters += [*compress(incoming, alive), *unchanged]
            logs = [
                raw.TensorListPushBack(self.parameter(_list_spec(logged.spec)), logged)
                for pick in self.picks
                for logged in (pick.indices, pick.gradient)
            ]
            self.function = self.finish([counter + 1, trips, *compress(outgoing, alive), *unchanged, *logs])

    picks: list[Pick]

    def _complete(self, gradient: Any, source: Tensor, incoming: SymbolicTensor) -> Tensor:
        if gradient is None:
            gradient = zeros_like(source if source in self.given else incoming)
        gradient = self.adopt(dense(gradient))
        gradient.set_shape(incoming.shape)
        return gradient

    def condition(self) -> Function:
        graph = FunctionGraph(f"{self.name}_cond")
        counter, trips, *_ = [graph.parameter(tensor.spec) for tensor in self.parameters]
        with graph.as_default():
            return graph.finish([counter < trips])
