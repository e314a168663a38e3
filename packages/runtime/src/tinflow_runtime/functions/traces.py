"""The traces of one `tf.function`: which of them serves a call, when a new one is made, and when one is freed."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tinflow_runtime.core import Spec, Tensor, TensorShape
from tinflow_runtime.core.tracebacks import user_stacklevel
from tinflow_runtime.functions import keys, nest
from tinflow_runtime.functions._calls import Arguments, Parameters, TraceTable
from tinflow_runtime.functions.concrete import ConcreteFunction
from tinflow_runtime.functions.subgraphs import CallGraph, node_name
from tinflow_runtime.functions.tensor_spec import TensorSpec

_RECENT_CALLS = 1024
# The warning comes when this many traces fall within that many calls.
_MANY_TRACES, _FEW_CALLS = 5, 10


class RetracingWarning(UserWarning):
    """A `tf.function` is traced again on most of its calls."""


class Traces(TraceTable):
    """Holds the traces by family: those that differ only in the shapes of their tensors."""

    def __init__(self, name: str, parameters: Parameters, reduce_retracing: bool) -> None:
        self.name, self.parameters, self.recent = name, parameters, {}
        self.reduce_retracing = reduce_retracing
        self.families: dict[tuple[Any, ...], dict[tuple[Any, ...], ConcreteFunction]] = {}
        self.count = 0
        #: For a method, what ties these traces to the life of its instance.
        self.owner: Any = None
        self._lock = threading.RLock()
        self._watchers: dict[tuple[Any, ...], list[Any]] = {}
        self._traced_at: deque[int] = deque(maxlen=_MANY_TRACES)
        self._last_types: dict[str, str] = {}
        self._warned = False

    def remember(self, arguments: Arguments, trace: ConcreteFunction) -> None:
        """Lets later calls with such arguments go straight to `trace`."""
        if len(self.recent) >= _RECENT_CALLS:
            self.recent.clear()
        self.recent[arguments.key()] = trace

    def get(
        self,
        body: Callable[..., Any],
        call: tuple[tuple[Any, ...], dict[str, Any]],
        arguments: Arguments,
        examples: Sequence[Any],
        exact: bool = False,
    ) -> ConcreteFunction:
        """Returns the most specific trace that takes `arguments` (if `exact`, no wider one), tracing if there is none.

        `body` is the function to trace. `examples` are the tensors of the call that asks for it.
        """
        words, shapes = tuple(arguments.words), tuple(arguments.shapes)
        with self._lock:
            family = self.families.get(words, {})
            if shapes in family:
                return family[shapes]
            specs = [tensor.spec.without_value() for tensor in arguments.tensors]
            if not exact and (wider := _most_specific(list(family.values()), specs)):
                return wider
            if self.reduce_retracing and not exact:
                for trace in family.values():
                    specs = [a.generalize(b.spec) for a, b in zip(specs, trace.function.inputs, strict=False)]
            trace = self._trace_settled(body, call, specs, examples)
            self._file(words, trace)
            return trace

    def _trace_settled(
        self, body: Callable[..., Any], call: tuple[Any, ...], specs: list[Spec], examples: Sequence[Any]
    ) -> ConcreteFunction:
        """Only the first trace may create variables; if it does, a second one shows what later calls do."""
        graph = CallGraph(node_name(self.name), may_create_variables=self.count == 0)
        trace = _trace(graph, body, call, specs, examples, self.parameters.names)
        self.count += 1
        if graph.created_variables:
            return self._trace_settled(body, call, specs, examples)
        self._note_retracing(trace)
        return trace

    def _file(self, words: tuple[Any, ...], trace: ConcreteFunction) -> None:
        parameters = trace.function.inputs[: len(trace.input_specs)]
        self.families.setdefault(words, {})[tuple(map(keys.shape_key, parameters))] = trace
        self.recent.clear()  # The new trace may suit some of those calls better.
        held = [word[1].get for word in words if type(word) is tuple and isinstance(word[1], keys.Identity)]
        forget = partial(_forget, weakref.ref(self), words)
        self._watchers[words] = [weakref.ref(get(), forget) for get in held if isinstance(get, weakref.ref)]

    def _note_retracing(self, trace: ConcreteFunction) -> None:
        args, kwargs = trace.structured_input_signature
        names = [*trace.parameter_names, *[f"args[{i}]" for i in range(len(args) - len(trace.parameter_names))]]
        types = {name: _type_text(value) for name, value in [*zip(names, args, strict=True), *kwargs.items()]}
        old, self._last_types = self._last_types, types
        self._traced_at.append(self.calls)
        if self._warned or len(set(self._traced_at)) < _MANY_TRACES or self.calls - self._traced_at[0] >= _FEW_CALLS:
            return
        self._warned = True
        changes = [
            f"{name!r} changed from {old.get(name, 'absent')} to {types.get(name, 'absent')}"
            for name in {**old, **types}
            if old.get(name) != types.get(name)
        ]
        warnings.warn(
            f"{self.name} was traced on {_MANY_TRACES} of its last {self.calls - self._traced_at[0] + 1} calls, which "
            f"is slow. This time {' and '.join(changes) or 'an argument was a new object'}. Pass tensors in place of "
            "Python numbers, and for shapes that vary set input_signature or reduce_retracing=True.",
            RetracingWarning,
            stacklevel=user_stacklevel(),
        )


def _forget(reference: weakref.ref[Traces], words: tuple[Any, ...], _: object) -> None:
    if (traces := reference()) is not None:
        traces.families.pop(words, None)
        traces._watchers.pop(words, None)
        traces.recent.clear()


def _type_text(value: Any) -> str:
    leaves, layout = nest.split(value, expand_composites=True)
    texts = [repr(x.spec) if isinstance(x, TensorSpec) else f"{type(x).__name__} {x!r:.60}" for x in leaves]
    return texts[0] if layout.kind is None else f"{layout} of {', '.join(texts)}"


def _covers(trace: ConcreteFunction, specs: Sequence[Spec]) -> bool:
    return all(_within(spec, parameter.spec) for spec, parameter in zip(specs, trace.function.inputs, strict=False))


def _within(spec: Spec, wider: Spec) -> bool:
    if wider.contents and not (spec.contents and _within(spec.contents, wider.contents)):
        return False
    return spec.dtype is wider.dtype and TensorShape(spec.dims).is_subtype_of(TensorShape(wider.dims))


def _most_specific(traces: list[ConcreteFunction], specs: list[Spec]) -> ConcreteFunction | None:
    best = None
    for trace in traces:
        if _covers(trace, specs) and (best is None or _covers(best, [spec.spec for spec in trace.input_specs])):
            best = trace
    return best


def _trace(
    graph: CallGraph,
    body: Callable[..., Any],
    call: tuple[Any, ...],
    specs: list[Spec],
    examples: Sequence[Any],
    names: Sequence[str],
) -> ConcreteFunction:
    leaves, layout = nest.split(call, expand_composites=True)
    inputs, signature = leaves.copy(), leaves.copy()
    positions = [index for index, leaf in enumerate(leaves) if keys.as_argument(leaf) is not None]
    paths = layout.paths()
    for index, spec, example in zip(positions, specs, examples, strict=True):
        is_keyword, slot, *_ = paths[index]
        label = slot if is_keyword else names[slot] if slot < len(names) else f"args_{slot - len(names)}"
        name = (leaves[index].name if isinstance(leaves[index], TensorSpec) else None) or label
        inputs[index] = parameter = graph.parameter(spec, node_name(name))
        signature[index] = TensorSpec(spec.dims, spec.dtype, parameter.op.name if name == label else name)
        if isinstance(example, Tensor):
            graph.arguments[parameter] = example
    args, kwargs = layout.pack(inputs)
    try:
        with graph.as_default():
            results, result_layout = graph.results(body(*args, **kwargs), graph.name)
    finally:
        graph.arguments.clear()
    function = graph.finish([result for result in results if result is not None])
    graph.inputs, graph.outputs = list(function.inputs), list(function.outputs)
    if not any(hasattr(tensor, "graph") for tensor in graph.captures):
        graph.outer = None  # The trace may outlive the graph in which it was first called.
    return ConcreteFunction(function, graph.captures, layout.pack(signature), result_layout.pack(results), names, graph)
