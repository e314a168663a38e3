"""`tf.gradients`: differentiating a graph that has been built already."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from tinflow_gradients import calculus
from tinflow_gradients.recorders import recorded_by
from tinflow_gradients.registry import default_registry
from tinflow_gradients.sources import seeds_for, tracked, wants_zeros
from tinflow_runtime.core import EagerTensor, Graph, Operation, Tensor, convert, execute, raw
from tinflow_runtime.core._tape import Recording
from tinflow_runtime.core.function import has_effect, must_run
from tinflow_runtime.core.graph import default_graph


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = "none",
) -> list[Any]:
    """Adds the gradient of the sum of `ys` by each of `xs` to their graph, and returns the list of them.

    `grad_ys` weights the `ys`, and `stop_gradients` are treated as constants. Outside a graph use `tf.GradientTape`.
    """
    zeros = wants_zeros(unconnected_gradients)
    ys, xs = _listed(ys), _listed(xs)
    graph = next((y.graph for y in ys if hasattr(y, "graph") and hasattr(y, "op")), None) or default_graph()
    if graph is None:
        raise RuntimeError(
            "tf.gradients is not supported when eager execution is enabled. Use tf.GradientTape instead."
        )
    default_registry.load()
    recording = Recording(default_registry.rules, calculus, False)
    with nullcontext() if graph is default_graph() else graph.as_default(), graph.name_scope(name):
        targets = [graph.adopt(convert(y)) for y in ys]
        sources = [_check_visible(graph, tracked(x, "source")) for x in xs]
        stops = {_check_visible(graph, tracked(x, "tensor to stop at")).uid for x in _listed(stop_gradients)}
        # A reference variable can be read through its handle at several points. Its assignments have no gradient.
        handles = graph.reference_handles
        watched = [handles.get(source.uid, source) for source in sources]
        stops |= {handle.uid for handle in handles.values()}
        try:
            for source in watched:
                recording.watch(source)
            for node in _ancestors(targets):
                _record(recording, node, stops)
            seeds = seeds_for(targets, None if grad_ys is None else _listed(grad_ys))
            found = recording.backward(targets, seeds, [source.uid for source in watched], True)
        finally:
            recording.table.clear()
        return [calculus.zeros_like(x) if g is None and zeros else g for x, g in zip(sources, found, strict=True)]


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _list_enclosing_graphs(graph: Any) -> list[Graph]:
    """Returns `graph`, followed by the graphs around it if it is a function, branch or loop body."""
    return [] if graph is None else [graph, *_list_enclosing_graphs(getattr(graph, "outer", None))]


def _check_visible(graph: Graph, tensor: Any) -> Tensor:
    """Returns `tensor`, or raises as an op would if it belongs to an unrelated graph."""
    is_visible = isinstance(tensor, EagerTensor) or tensor.graph in _list_enclosing_graphs(graph)
    return tensor if is_visible else graph.adopt(tensor)


def _get_inputs(node: Operation) -> list[Any]:
    """Returns a node's inputs. That of a constant or a capture is the outside tensor for which it stands, if any."""
    return node.inputs or [node.graph.imported[output] for output in node.outputs if output in node.graph.imported]


def _ancestors(targets: list[Any]) -> list[Operation]:
    found, pending = set(), [target.op for target in targets]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [tensor.op for tensor in _get_inputs(node) if not isinstance(tensor, EagerTensor)]
    return sorted(found, key=lambda node: (len(_list_enclosing_graphs(node.graph)), node.position))


def _record(recording: Recording, node: Operation, stops: set[int]) -> None:
    """Notes a node as if the tape had seen it being made."""
    inputs = tuple(_get_inputs(node))
    if not any(map(recording.follows, inputs)):
        return
    # A source may be computed from another one, and the gradient goes on past it.
    for output in node.outputs:
        recording.table.pop(output.uid, None)
    if not node.args:
        recording.record(raw.Identity, inputs, raw.Identity.prepare().defaults, node.outputs)
    elif node.definition.when_recorded is None:
        recording.record(node.definition, node.args, node.attrs, node.outputs)
    else:
        outputs = _redone(recording, node)
        recording.record(raw.IdentityN, (outputs,), raw.IdentityN.prepare().defaults, node.outputs)
    for output in node.outputs:
        if output.uid in stops:
            recording.table[output.uid] = None


def _redone(recording: Recording, node: Operation) -> tuple[Tensor, ...]:
    """Adds a call, branch or loop again, this time keeping its residuals, and returns the new outputs."""
    graph = node.graph
    before = list(graph.nodes.values())
    with graph.as_default(), recorded_by(recording), graph.control_dependencies(node.control_inputs):
        outputs = execute(node.definition, node.args, node.attrs)
    if must_run(node):
        # Both would run, repeat the effects and draw other random numbers. So the copy takes the node's place.
        added = list(graph.nodes.values())[len(before) :]
        successor = Operation(graph, node.name, raw.IdentityN, (outputs,), raw.IdentityN.prepare().defaults, [])
        successor.outputs, successor.control_inputs = node.outputs, tuple(filter(has_effect, added))
        for output in node.outputs:
            output.op = successor
        place = before.index(node)
        order = [*before[:place], *added, successor, *before[place + 1 :]]
        graph.nodes = {each.name: each for each in order}
        for position, each in enumerate(order):
            each.position = position
            each.control_inputs = tuple([successor if other is node else other for other in each.control_inputs])
    return outputs
