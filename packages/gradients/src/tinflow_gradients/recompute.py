"""`tf.recompute_grad`.

Only pure ops are run twice. A stateful op runs once, and the recomputation gets the results of that run. So random
numbers and the values of variables are the same both times, and no update is repeated.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial, wraps
from itertools import compress
from typing import Any

from tinflow_gradients.recorders import followed, run_unrecorded, seen_only_by, tell
from tinflow_gradients.registry import default_registry, joint_rule
from tinflow_gradients.sources import spread
from tinflow_gradients.tape import GradientTape
from tinflow_runtime.core import Function, Op, Tensor, convert, current, dtypes, execute, raw, trace
from tinflow_runtime.core._dispatch import Interceptor, get_interceptor
from tinflow_runtime.core._tape import TRAINABLE, Rule
from tinflow_runtime.core.function import get_callees
from tinflow_runtime.core.graph import default_graph
from tinflow_runtime.core.signature import flatten, map_args
from tinflow_runtime.core.tracebacks import is_internal
from tinflow_runtime.functions import nest
from tinflow_runtime.functions.autograph import converted
from tinflow_runtime.ops.random import STREAM_OPS

#: For each kind of stateful op and line of the user's code, what its executions returned, in order. The first run may
#: also create variables and draw their initial values, so an index into all executions would not identify one.
_Results = dict[tuple[Hashable, str], list[Any]]

# The kinds of executions that the recomputation must match one to one.
_DRAW, _RANDOM_CALL = "random op", "function with random ops"


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `f` such that tapes do not keep its intermediate tensors, but compute them again for its gradient.

    The recomputation sees the same random numbers and values of variables, and repeats no stateful op.
    """

    @wraps(f)
    def recomputing(*args: Any, **kwargs: Any) -> Any:
        call = partial(_call_function, f, *nest.split((args, kwargs)))
        if (graph := default_graph()) is not None:
            with graph.recomputing():
                result = call()
            # The results are stored, so that the recomputation of a later block starts from them.
            return _map_tensors(lambda tensors: raw.IdentityN(tensors), result)
        return call() if all(recorder.paused for recorder in current().recorders) else _call_eagerly(call)

    return recomputing


def _call_function(f: Callable[..., Any], leaves: list[Any], layout: nest.Layout) -> Any:
    args, kwargs = layout.pack(leaves)
    return converted(f)(*args, **kwargs)


def _find_call_site() -> str:
    """Returns the innermost `file:line` of the user's code within the recomputed function."""
    frame: Any = sys._getframe(1)
    while is_internal(frame) and frame.f_code is not _call_function.__code__:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _map_tensors(transform: Callable[[tuple[Tensor, ...]], Sequence[Tensor]], structure: Any) -> Any:
    """Returns `structure` with its leaves, other than None, converted to tensors and replaced by `transform`."""
    leaves, layout = nest.split(structure, expand_composites=True)
    tensors = tuple([convert(leaf) for leaf in leaves if leaf is not None])
    return layout.pack(spread(transform(tensors) if tensors else (), [leaf is not None for leaf in leaves]))


def _copy_tensors(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Returns tensors with the same values that no recorder knows."""
    return run_unrecorded(raw.IdentityN, (tensors,), raw.IdentityN.prepare().defaults) if tensors else ()


def _call_eagerly(call: Callable[[], Any]) -> Any:
    default_registry.load()
    recorders = current().recorders
    first_run = _FirstRun(recorders)
    with seen_only_by(first_run, *[recorder for recorder in recorders if recorder.paused]):
        result = _map_tensors(raw.IdentityN, call())
    sources = tuple(first_run.sources.values())
    rule = joint_rule(partial(_differentiate, call, first_run.results), ("args", "wanted"), zeros=False)
    return _map_tensors(lambda outputs: tell(raw.IdentityN, (sources,), raw.IdentityN.defaults, outputs, rule), result)


def _differentiate(
    call: Callable[[], Any], results: _Results, upstream: list[Any], args: tuple[Any, ...], wanted: list[bool]
) -> list[Any]:
    second_run, sources = _SecondRun(results), list(compress(args[0], wanted))
    with seen_only_by(second_run, *current().recorders), GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        outputs = [convert(leaf) for leaf in nest.flatten(call(), expand_composites=True) if leaf is not None]
    second_run.check_complete()
    has_gradient = [gradient is not None for gradient in upstream]
    gradients = tape.gradient(list(compress(outputs, has_gradient)), sources, list(compress(upstream, has_gradient)))
    return spread(gradients, wanted)


class _Run(Interceptor):
    """One run of a recomputed function. It gets the results of the stateful ops from `get_result`."""

    def get_result(self, kind: Hashable, compute: Callable[[], Any]) -> Any:
        """Returns the result of the next execution of this `kind`. `compute` does that execution."""
        raise NotImplementedError

    def intercept(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: Any) -> tuple[Tensor, ...] | None:
        if not op.stateful:
            return None
        if op in STREAM_OPS:
            return tell(op, args, attrs, (self._draw(op, args, attrs),))
        if callees := get_callees(attrs):
            return self._call(op, args, attrs, callees) if any(callee.stateful for callee in callees) else None
        kind = op, *[tensor.uid for tensor in flatten(args) if tensor.dtype is dtypes.resource]
        # The attrs of a `py_function` own the callback that has run, and so its tape.
        executed_attrs, outputs = self.get_result(kind, lambda: (attrs, run_unrecorded(op, args, attrs, name)))
        return tell(op, args, executed_attrs, _copy_tensors(outputs))

    def _draw(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> Tensor:
        """Executes a random op such that only its key and counter are stored."""
        with seen_only_by():
            source = self.get_result(_DRAW, partial(raw._ReserveRandom, args, op=op, attrs=attrs))
            return STREAM_OPS[op].draw(source, *args, **attrs)

    def _call(
        self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], callees: list[Function]
    ) -> tuple[Tensor, ...]:
        """Executes a call, branch or loop such that its compiled backward pass does the recomputation."""
        from tinflow_gradients.control import calls

        inputs, call_op = tuple(flatten(args)), raw.StatefulPartitionedCall.prepare()

        def execute_op(*parameters: Tensor) -> tuple[Tensor, ...]:
            remaining = iter(parameters)
            return execute(op, map_args(lambda _: next(remaining), args), attrs)

        def run_forward_pass() -> tuple[dict[str, Any], Rule, tuple[Tensor, ...], int]:
            function = attrs.get("f") or trace(execute_op, [tensor.spec for tensor in inputs], op.name)[0]
            watched = tuple([tensor.dtype in TRAINABLE for tensor in inputs])
            passes = calls.get_passes(function, inputs, watched, recomputes=True)
            return passes.attrs, passes.rule, run_unrecorded(call_op, (inputs,), passes.attrs), len(function.outputs)

        kind = _RANDOM_CALL if any(callee.has_random_ops for callee in callees) else attrs.get("f", op)
        call_attrs, rule, outputs, result_count = self.get_result(kind, run_forward_pass)
        return tell(call_op, (inputs,), call_attrs, _copy_tensors(outputs), rule)[:result_count]


class _FirstRun(_Run):
    """Stores the `results` of the stateful ops, and finds the `sources`: the inputs that `outer_recorders` follow."""

    def __init__(self, outer_recorders: tuple[Any, ...]) -> None:
        self._outer_run: _Run | None = get_interceptor()
        self.is_replaying = self._outer_run is not None and self._outer_run.is_replaying
        self._outer_recorders = outer_recorders
        self.results: _Results = {}
        self.sources: dict[int, Tensor] = {}

    def get_result(self, kind: Hashable, compute: Callable[[], Any]) -> Any:
        result = compute() if self._outer_run is None else self._outer_run.get_result(kind, compute)
        self.results.setdefault((kind, _find_call_site()), []).append(result)
        return result

    def record(self, op: Op, args: tuple[Any, ...], attrs: Any, outputs: tuple[Tensor, ...], rule: Any = None) -> None:
        inputs = flatten(args) if outputs else []
        with seen_only_by(*self._outer_recorders):
            self.sources.update({tensor.uid: tensor for tensor in compress(inputs, followed(inputs))})


class _SecondRun(_Run):
    """Returns the `results` of the first run in place of executing the stateful ops."""

    is_replaying = True

    def __init__(self, results: _Results) -> None:
        self._results = results
        self._counts: dict[Any, int] = defaultdict(int)

    def get_result(self, kind: Hashable, compute: Callable[[], Any]) -> Any:
        key = kind, _find_call_site()
        index = self._counts[key]
        self._counts[key] += 1
        if index < len(results := self._results.get(key, [])):
            return results[index]
        self._check_count(key)
        return compute()

    def check_complete(self) -> None:
        """Raises ValueError if a line has drawn fewer random numbers than in the first run, and so maybe other ones."""
        for key in self._counts:
            self._check_count(key)

    def _check_count(self, key: Any) -> None:
        (kind, line), expected_count = key, len(self._results.get(key, []))
        if kind in (_DRAW, _RANDOM_CALL) and self._counts[key] != expected_count:
            raise ValueError(
                f"recompute_grad cannot replay the {kind} at {line}: it ran {expected_count} times in the forward "
                f"pass, but {self._counts[key]} times in the recomputation. The function must do the same in both runs."
            )
