"""A function traced again under a tape, and the graphs in which that tape is played back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import compress
from typing import Any

from tinflow_gradients import calculus
from tinflow_gradients.recorders import recorded_by
from tinflow_gradients.registry import default_registry
from tinflow_runtime.core import (
    UNKNOWN,
    Function,
    FunctionGraph,
    Op,
    Spec,
    SymbolicTensor,
    Tensor,
    dtypes,
    raw,
)
from tinflow_runtime.core._tape import Recording
from tinflow_runtime.core.function import has_effect
from tinflow_runtime.core.signature import map_args
from tinflow_runtime.ops.lists import encode_shape


def gradient_spec(tensor: Tensor) -> Spec:
    """What the gradient of a tensor is like."""
    spec = tensor.spec
    return (spec.contents if spec.dtype is dtypes.resource and spec.contents else spec).without_value()


def best_spec(parameter: Tensor, argument: Tensor) -> Spec:
    """What a function may assume of an input. Imported ones often leave out ranks, and what handles refer to."""
    spec, given = parameter.spec, argument.spec
    if spec.dims is None and given.dims is not None:
        spec = Spec(spec.dtype, (UNKNOWN,) * len(given.dims), spec.contents)
    if spec.dtype is dtypes.resource and spec.contents is None:
        spec = Spec(spec.dtype, spec.dims, given.contents)
    return spec


class Forward(FunctionGraph):
    """A graph whose ops are recorded. It outlives its tracing, so that backward graphs can be made on demand.

    A tensor is `fixed` if the backward pass has it without being handed it: the parameters that are marked so,
    constants, and whatever can be computed again from those alone. The backward pass also computes the `recomputed`
    tensors again, from whatever they need.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.outer = None  # It captures nothing, and must not keep alive the graph that was being built.
        self.recording = Recording(default_registry.rules, calculus, False)
        self.fixed: set[Tensor] = set()
        self.recomputed: set[Tensor] = set()

    def input(self, spec: Spec, watched: bool = False) -> SymbolicTensor:
        """Adds a parameter, of which the value may be known."""
        self.parameters.append(tensor := self.placeholder(spec))
        if watched:
            self.recording.watch(tensor)
        return tensor

    def play(self, function: Function, inputs: Sequence[Tensor]) -> list[Any]:
        """Adds the function's nodes. Every result is a tensor of its own, so that each can have its own gradient."""
        with self.as_default(), recorded_by(self):
            results = [raw.Identity(result) for result in function.replay(inputs)]
        for result, original in zip(results, function.outputs, strict=True):
            result.set_shape(original.shape)
        return results

    paused = False

    def follows(self, tensor: Tensor) -> bool:
        return self.recording.follows(tensor)

    def record(
        self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], outputs: tuple[Tensor, ...], rule: Any = None
    ) -> None:
        self.recording.record(op, args, attrs, outputs, rule)

    def residuals(self, results: Sequence[Tensor], extra: Iterable[Tensor] = ()) -> list[Any]:
        """The tensors that the gradients of `results` need and that are not fixed, and those that theirs need."""
        for node in self.nodes.values():
            pure = node.definition is not raw.Placeholder and not has_effect(node) and not node.definition.when_recorded
            if pure and self.fixed.issuperset(node.inputs):
                self.fixed.update(node.outputs)
        self._find_recomputed()
        needed = dict.fromkeys(extra)
        while True:
            count = len(needed)
            pending = self.recording.saved([*results, *(tensor for tensor in needed if tensor not in self.recomputed)])
            for tensor in pending:
                if tensor not in needed and tensor in self.recomputed:
                    pending += tensor.op.inputs
                needed[tensor] = None
            if len(needed) == count:
                return [tensor for tensor in needed if tensor not in self.fixed and tensor not in self.recomputed]

    def _find_recomputed(self) -> None:
        # What follows from random numbers alone is stored, as a dropout mask is smaller than the numbers behind it.
        noise: set[Tensor] = set()
        for node in self.nodes.values():
            if not node.is_recomputed or node.definition is raw.Placeholder or self.fixed.issuperset(node.outputs):
                continue
            varying_inputs = [tensor for tensor in node.inputs if tensor not in self.fixed]
            if "stream" in node.attrs or (varying_inputs and noise.issuperset(varying_inputs)):
                noise.update(node.outputs)
            elif not has_effect(node):
                self.recomputed.update(node.outputs)


class Backward(FunctionGraph):
    """A graph in which a `Forward` graph's tensors can be used: those `given`, the fixed and the recomputed ones."""

    def __init__(self, forward: Forward) -> None:
        super().__init__(f"{forward.name}_gradient")
        self.outer = None
        self.forward = forward
        self.given: dict[Any, Any] = {}

    def adopt(self, tensor: Any) -> Any:
        if getattr(tensor, "graph", None) is not self.forward:
            return super().adopt(tensor)
        pending = [tensor]
        while pending:
            if pending[-1] in self.given:
                pending.pop()
            elif missing := [source for source in self._sources(pending[-1]) if source not in self.given]:
                pending += missing
            else:
                self._supply(pending.pop())
        return self.given[tensor]

    def _sources(self, tensor: SymbolicTensor) -> list[SymbolicTensor]:
        return tensor.op.inputs

    def _supply(self, tensor: SymbolicTensor) -> None:
        node = tensor.op
        is_computable = tensor in self.forward.fixed or tensor in self.forward.recomputed
        assert is_computable, f"{tensor!r} was not kept for the backward pass"
        specs = [output.spec for output in node.outputs]
        copy = self.create_node(node.definition, map_args(self.given.get, node.args), node.attrs, None, specs)
        for output, recomputed_output in zip(node.outputs, copy.outputs, strict=True):
            self.given.setdefault(output, recomputed_output)

    def receive(self, tensors: Iterable[Tensor]) -> None:
        """Adds a parameter that stands for each of these forward tensors."""
        for tensor in tensors:
            self.given.setdefault(tensor, self.parameter(tensor.spec))

    def gradients(self, seeds: Iterable[tuple[Tensor, Any]], sources: Sequence[Tensor]) -> list[Any]:
        """Adds the backward pass from pairs of a forward tensor and its gradient."""
        pairs = list(seeds)
        with self.as_default():
            return self.forward.recording.backward(
                [tensor for tensor, _ in pairs], [seed for _, seed in pairs], [source.uid for source in sources], False
            )


class Split:
    """A function that runs once, as a forward function that also returns its `residuals`, and backward functions.

    A backward function takes the gradients of some outputs, then all inputs and all outputs of the forward function.
    """

    def __init__(
        self, function: Function, args: Sequence[Tensor], watched: Sequence[bool], recomputes: bool = False
    ) -> None:
        self.graph = graph = Forward(f"{function.name}_forward")
        self.inputs = [
            graph.input(best_spec(*pair), w) for *pair, w in zip(function.inputs, args, watched, strict=True)
        ]
        with graph.recomputing() if recomputes else nullcontext():
            self.results = graph.play(function, self.inputs)
        # An output that is wanted again is a residual already.
        self._aliases = {result.op.inputs[0]: result for result in self.results}
        # Recomputing from the inputs would redo the whole function, so only what renames a handle is done again.
        graph.fixed.update(tensor for tensor in self.inputs if tensor.dtype is dtypes.resource)
        known = {*self.inputs, *self._aliases}
        needed = [tensor for tensor in graph.residuals(self.results) if tensor not in known]
        # Compiled code can take a tensor from outside, but not a list.
        with graph.as_default(), recorded_by(graph):
            self._stacks = {tensor: _stacked(tensor) for tensor in needed if _is_regular_list(tensor)}
        self.residuals = [self._stacks.get(tensor, tensor) for tensor in needed]

    def backward(
        self, outputs: Sequence[Any], present: Sequence[bool], wanted: Sequence[bool]
    ) -> tuple[Backward, list[Any]]:
        """Traces the gradient of each wanted input, given those of the forward function's `present` outputs."""
        graph = Backward(self.graph)
        seeds = [(output, graph.parameter(gradient_spec(output))) for output in compress(outputs, present)]
        graph.receive([*self.inputs, *outputs])
        for original, result in self._aliases.items():
            graph.given.setdefault(original, graph.given[result])
        with graph.as_default():
            for items, rows in self._stacks.items():
                graph.given[items] = raw.TensorListFromTensor(rows, encode_shape(rows.dims[1:]))
        return graph, graph.gradients(seeds, list(compress(self.inputs, wanted)))


def _is_regular_list(tensor: Tensor) -> bool:
    element = tensor.spec.contents
    return tensor.dtype is dtypes.variant and element is not None and element.is_concrete and element.dtype.is_numeric


def _stacked(items: Any) -> Tensor:
    element = items.spec.contents
    return raw.TensorListStack(items, encode_shape(element.dims), element_dtype=element.dtype)
