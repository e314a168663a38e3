"""Functions: the part of a graph that leads from some tensors to others. All graph execution goes through one."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from tinflow_env.errors import OpError
from tinflow_runtime.core import capsules, engine
from tinflow_runtime.core._conversion import convert
from tinflow_runtime.core._dispatch import current, execute, raw
from tinflow_runtime.core._random_streams import Stream, SynchronizingRunner
from tinflow_runtime.core._tensors import EagerTensor, Tensor, wrap
from tinflow_runtime.core.collector import uncollected
from tinflow_runtime.core.graph import Graph, Operation, SymbolicTensor, default_graph
from tinflow_runtime.core.inference import static_value
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.core.signature import flatten, map_args
from tinflow_runtime.core.spec import Spec

_serial = itertools.count()
_NO_SCOPE = nullcontext()


class Function:
    """The nodes that `outputs` and `effects` need, given `inputs`, in the order of their graph.

    Any tensor can be an input, which cuts off all that lies behind it. The last `stable_inputs` of them are expected
    to be the same from call to call, as captured tensors are, which makes it worth keeping what is derived from them.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[SymbolicTensor],
        outputs: Sequence[SymbolicTensor],
        effects: Iterable[Operation] = (),
        stable_inputs: int = 0,
    ) -> None:
        self.name, self.inputs, self.outputs = name, tuple(inputs), tuple(outputs)
        self.effects = tuple(effects)
        self.stable_inputs = stable_inputs
        self.nodes = _needed(self.inputs, self.outputs, self.effects)
        self.stateful = any(map(has_effect, self.nodes))
        self.output_dtypes = tuple(tensor.dtype for tensor in self.outputs)

    @cached_property
    def checks_values(self) -> bool:
        """Whether a call can fail because of an invalid index, label or divisor."""
        return any(map(_checks_values, self.nodes))

    def __call__(self, *args: Any) -> tuple[Tensor, ...]:
        """Executes the function as one op, which is what tracers and recorders see."""
        op = raw.StatefulPartitionedCall if self.stateful else raw.PartitionedCall
        return op(args, f=self, Tout=self.output_dtypes)

    def apply(self, args: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Does the function's work: compiled if ops are being run, node by node if they are being traced."""
        return self.run(tuple(args)) if current().tracer is None else self.replay(args)

    @cached_property
    def run(self) -> engine.Runner:
        """Computes the outputs from a tuple of eager tensors, out of sight of any tracer or recorder."""
        with uncollected():
            streams: dict[Hashable, Stream] = {}
            function = bind_streams(self, streams)
            runner = engine.active.function_runner(function) or function._interpret
            return SynchronizingRunner(runner, list(streams.values())) if streams else runner

    @cached_property
    def has_random_ops(self) -> bool:
        """Whether a node of this function, or of one that it calls, draws from a random stream."""
        return self.stateful and any(
            "stream" in node.attrs or any(callee.has_random_ops for callee in get_callees(node.attrs))
            for node in self.nodes
        )

    def _interpret(self, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        with tracing(None):
            return self.replay(args)

    def replay(self, args: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Executes the nodes one by one, in sight of the active tracer and recorders."""
        fed = dict(zip(self.inputs, args, strict=True))
        values, graph = fed.copy(), default_graph()
        for node, dying in zip(self.nodes, self._last_uses, strict=True):
            try:
                with graph.recomputing() if graph and node.is_recomputed else _NO_SCOPE:
                    results = execute(node.definition, map_args(values.__getitem__, node.args), node.attrs)
            except OpError as error:
                raise node.blame(error) from None
            for output, result in zip(node.outputs, results, strict=True):
                values[output] = fed.get(output, result)
                if type(result) is SymbolicTensor and result.op.definition is node.definition:
                    result.op.origin = node.origin
            for tensor in dying:
                del values[tensor]
        return tuple([values[tensor] for tensor in self.outputs])

    @cached_property
    def _last_uses(self) -> list[list[SymbolicTensor]]:
        last = {tensor: index for index, node in enumerate(self.nodes) for tensor in (*node.outputs, *node.inputs)}
        for tensor in self.outputs:
            last.pop(tensor, None)
        dying: list[list[SymbolicTensor]] = [[] for _ in self.nodes]
        for tensor, index in last.items():
            dying[index].append(tensor)
        return dying

    def __repr__(self) -> str:
        return f"<function {self.name} {[x.spec for x in self.inputs]} -> {[y.spec for y in self.outputs]}>"


class CustomGradient:
    """The `gradient` attr of an `IdentityN` node: a function that replaces the node's own gradient.

    The function takes an upstream gradient for each output at a position in `upstream`, and then all of the node's
    inputs, which is how it gets what it needs from the forward pass. It returns a gradient for each input at a position
    in `targets`; that of a variable's handle is shaped like the variable. The other inputs get none. If the gradient
    could not be traced, `function` is None and differentiating the node raises `error`.
    """

    def __init__(
        self, function: Function | None, upstream: Iterable[int], targets: Iterable[int], error: Exception | None = None
    ) -> None:
        self.function, self.upstream, self.targets, self.error = function, tuple(upstream), tuple(targets), error


def get_callees(attrs: dict[str, Any]) -> list[Function]:
    """Returns the functions among an op's attrs."""
    return [item for item in flatten(list(attrs.values())) if isinstance(item, Function)] if attrs else []


def has_effect(node: Operation) -> bool:
    """Whether a node is stateful, itself or through the functions that it calls."""
    callees = get_callees(node.attrs)
    return any(function.stateful for function in callees) if callees else node.definition.stateful


def _checks_values(node: Operation) -> bool:
    callees = get_callees(node.attrs)
    return any(function.checks_values for function in callees) if callees else node.definition.checks_values(node.args)


def must_run(node: Operation) -> bool:
    """Returns whether a traced node runs even if its outputs are unused: it has an effect, or it checks values."""
    return has_effect(node) or _checks_values(node)


def bind_streams(
    function: Function, streams: dict[Hashable, Stream], restartable: bool = True, call_path: tuple[Any, ...] = ()
) -> Function:
    """Returns a copy of `function` in which each random node has a `Stream` attr, a separate one for each call site.

    A node keeps a stream that it has already. The streams are stored in `streams`, and reused from there.
    """
    if not function.has_random_ops:
        return function

    def bind_node(node: Operation) -> Operation:
        path = (*call_path, node)
        if "stream" in node.attrs:
            stream = streams.get(path) or node.attrs["stream"] or (node.attrs["seed"], node.attrs["seed2"])
            stream = stream if isinstance(stream, Stream) else Stream(stream, restartable)
            attrs = node.attrs | {"stream": streams.setdefault(path, stream)}
        elif callees := get_callees(node.attrs):
            # One function can be several branches of a node, so the path includes its index.
            indices = iter(range(len(callees)))

            def bind_callee(item: Any) -> Any:
                is_callee = isinstance(item, Function)
                return bind_streams(item, streams, restartable, (*path, next(indices))) if is_callee else item

            attrs = dict(zip(node.attrs, map_args(bind_callee, list(node.attrs.values())), strict=True))
        else:
            return node
        bound_node = copy.copy(node)
        bound_node.attrs = attrs
        return bound_node

    bound_function = copy.copy(function)
    vars(bound_function).pop("run", None)
    bound_function.nodes = list(map(bind_node, function.nodes))
    return bound_function


def _needed(
    inputs: Sequence[SymbolicTensor], outputs: Sequence[SymbolicTensor], effects: Sequence[Operation]
) -> list[Operation]:
    fed = set(inputs)
    # As in TensorFlow, waiting for a node whose outputs are all fed does not run it.
    replaced = {tensor.op for tensor in fed if fed.issuperset(tensor.op.outputs)}
    pending = [*effects, *(tensor.op for tensor in outputs if tensor not in fed)]
    needed: set[Operation] = set()
    while pending:
        node = pending.pop()
        if node not in needed and node not in replaced:
            needed.add(node)
            pending += node.control_inputs
            pending += [tensor.op for tensor in node.inputs if tensor not in fed]
    return sorted(needed, key=lambda node: node.position)


class FunctionGraph(Graph):
    """The graph of a function being traced. An outside tensor that it uses is captured: it becomes an input."""

    building_function = True

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.outer = default_graph()
        self.seed = self.outer.seed if self.outer else None
        self.parameters: list[SymbolicTensor] = []
        self._captures: dict[int, tuple[Tensor, SymbolicTensor]] = {}

    def parameter(self, spec: Spec, name: str | None = None) -> SymbolicTensor:
        """Adds an input."""
        self.parameters.append(self.placeholder(spec.without_value(), name))
        return self.parameters[-1]

    def adopt(self, tensor: Tensor) -> Any:
        if getattr(tensor, "graph", None) is self:
            return tensor
        if tensor.uid not in self._captures:
            if not isinstance(tensor, EagerTensor) and not self._is_inside(getattr(tensor, "graph", None)):
                raise TypeError(
                    f"{tensor!r} is out of scope in {self.name}: it was made in another function, branch or loop "
                    "body. Return it from there to use it here."
                )
            can_change = tensor.dtype.kind == "O" or (
                isinstance(tensor, EagerTensor) and capsules.is_imported(tensor.array)
            )
            spec = tensor.spec.without_value() if can_change else tensor.spec
            capture = self.placeholder(spec, "capture")
            self._captures[tensor.uid], self.imported[capture] = (tensor, capture), tensor
        return self._captures[tensor.uid][1]

    def _is_inside(self, graph: Graph | None) -> bool:
        outer = self.outer
        while outer is not None and outer is not graph:
            outer = getattr(outer, "outer", None)
        return outer is not None

    @property
    def captures(self) -> list[Tensor]:
        """The outside tensors to pass after the parameters."""
        return [outside for outside, _ in self._captures.values()]

    def outside(self, placeholder: SymbolicTensor) -> Tensor | None:
        """The tensor that one of this graph's inputs stands for, if that is known."""
        return self.imported.get(placeholder)

    def admit_variable(self) -> None:
        """Is told that a variable is being created, and raises if that is not allowed here."""
        if isinstance(self.outer, FunctionGraph):
            self.outer.admit_variable()

    def finish(self, outputs: Iterable[Tensor]) -> Function:
        """Returns the function from the parameters and captures to `outputs`. It has every node that `must_run`."""
        results = [self.adopt(tensor) for tensor in outputs]
        inputs = self.parameters + [inside for _, inside in self._captures.values()]
        effects = [node for node in self.nodes.values() if must_run(node)]
        return Function(f"{self.name}_{next(_serial)}", inputs, results, effects, len(self._captures))


def trace(body: Callable[..., Iterable[Any]], specs: Iterable[Spec], name: str) -> tuple[Function, list[Tensor]]:
    """Traces a Python function from flat tensors to flat tensors. Returns it, and the tensors that it captured."""
    graph = FunctionGraph(name)
    with graph.as_default():
        outputs = [convert(result) for result in body(*[graph.parameter(spec) for spec in specs])]
    return graph.finish(outputs), graph.captures


def lift(tensor: Any) -> Any:
    """Computes a tensor of a function being traced right now, as the initial value of a variable must be."""
    if not isinstance(tensor, SymbolicTensor):
        return tensor
    sources: dict[SymbolicTensor, Tensor] = {}
    pending, seen = [tensor], set()
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        if (value := static_value(item)) is not None:
            sources[item] = wrap(value, item.dtype)
        elif item.op.definition is not raw.Placeholder:
            pending += item.op.inputs
        elif isinstance(item.graph, FunctionGraph) and (outside := item.graph.outside(item)) is not None:
            sources[item] = lift(outside)
        else:
            raise ValueError(f"A variable's initial value depends on {item!r}, which has no value while tracing")
    streams: dict[Hashable, Stream] = {}
    initializer = bind_streams(Function("initializer", list(sources), [tensor]), streams)
    # Variables whose initial values depend on one random op get the same draw.
    for path, stream in streams.items():
        stream.set_state(tensor.graph.initializer_states.setdefault(path, stream.get_state()))
    with tracing(None):
        return initializer.replay(list(sources.values()))[0]
