"""The gradient of a function call. Outside a trace both passes are compiled functions, kept as long as the callee."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from tinflow_gradients.calculus import dense
from tinflow_gradients.control.passes import Split
from tinflow_gradients.recorders import run_unrecorded, tell
from tinflow_gradients.registry import joint_rule
from tinflow_gradients.sources import spread
from tinflow_runtime.core import Function, IndexedSlices, Op, Tensor, convert, current
from tinflow_runtime.core.function import bind_streams


class _Call:
    """A function's two passes for one choice of watched inputs."""

    def __init__(self, function: Function, args: Sequence[Tensor], watched: tuple[bool, ...], recomputes: bool) -> None:
        self._split = split = Split(function, args, watched, recomputes)
        self._outputs = [*split.results, *split.residuals]
        forward = split.graph.finish(self._outputs)
        forward.stable_inputs = function.stable_inputs
        self.attrs = {"Tout": forward.output_dtypes, "f": forward}
        self.rule = joint_rule(self._pull_back, ("args", "out", "wanted"), zeros=False)
        self._backward: dict[tuple[Any, ...], tuple[Function, list[int]]] = {}

    def _pull_back(self, g: list[Any], args: Any, out: tuple[Tensor, ...], wanted: list[bool]) -> list[Any]:
        key = tuple([each is not None for each in g]), tuple(wanted)
        if key not in self._backward:
            self._backward[key] = self._trace_backward(*key)
        function, counts = self._backward[key]
        parts = iter(function(*[each for each in g if each is not None], *args[0], *out))
        gradients = [
            None if not count else next(parts) if count == 1 else IndexedSlices(next(parts), next(parts), next(parts))
            for count in counts
        ]
        return spread(gradients, wanted)

    def _trace_backward(self, present: tuple[bool, ...], wanted: tuple[bool, ...]) -> tuple[Function, list[int]]:
        """Returns the function, and how many of its outputs make up each gradient."""
        graph, gradients = self._split.backward(self._outputs, present, wanted)
        with graph.as_default():
            parts = [[convert(part) for part in _parts(gradient)] for gradient in gradients]
        return graph.finish([part for group in parts for part in group]), list(map(len, parts))


def _parts(gradient: Any) -> list[Any]:
    if isinstance(gradient, IndexedSlices):
        return [gradient.values, gradient.indices, gradient.dense_shape]
    return [] if gradient is None else [dense(gradient)]


#: For each function: its copy with the random streams that all of its forward passes share, and those passes.
_calls: WeakKeyDictionary[Function, tuple[Function | None, dict[Any, _Call]]] = WeakKeyDictionary()


def get_passes(
    function: Function, args: Sequence[Tensor], watched: tuple[bool, ...], recomputes: bool = False
) -> _Call:
    """Returns the passes for an eager call. A backward pass that `recomputes` needs only the results of effects."""
    if function not in _calls:
        # The value must not refer to its weak key.
        _calls.setdefault(function, (bind_streams(function, {}) if function.has_random_ops else None, {}))
    bound_function, known = _calls[function]
    kinds = tuple([_kind(tensor) for tensor, spec in zip(args, function.inputs, strict=True) if _vague(spec)])
    if (key := (watched, kinds, recomputes)) not in known:
        known[key] = _Call(bound_function or function, args, watched, recomputes)
    return known[key]


def call(
    op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: Any, watched: tuple[bool, ...]
) -> tuple[Tensor, ...]:
    """Executes a call so that the recorders can differentiate it."""
    function: Function = attrs["f"]
    if current().tracer is not None:
        results = function.replay(args[0])
        for result, original in zip(results, function.outputs, strict=True):
            result.set_shape(original.shape)
        return results
    passes = get_passes(function, args[0], watched)
    outputs = run_unrecorded(op, args, passes.attrs, name)
    return tell(op, args, passes.attrs, outputs, passes.rule)[: len(function.outputs)]


def _vague(parameter: Any) -> bool:
    """Whether the passes take what they know of this input from the argument."""
    spec = parameter.spec
    return spec.dims is None or (spec.contents is None and spec.dtype.kind == "O")


def _kind(argument: Tensor) -> Any:
    return argument.ndim, repr(argument.spec.contents)
