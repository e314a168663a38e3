"""`tf.while_loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinflow_runtime.core import Function, Spec, Tensor, TensorShape, convert, dtypes, raw
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.functions import nest
from tinflow_runtime.functions.branches import as_condition
from tinflow_runtime.functions.subgraphs import Subgraph, all_captures
from tinflow_runtime.functions.tensor_spec import TensorSpec

_COUNTER = Spec(dtypes.int32, ())


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replaces `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` is true, and returns the last ones.

    In a graph a variable keeps its shape, unless `shape_invariants` gives a wider one for it. Iterations run in order.
    """
    if not callable(cond) or not callable(body):
        raise TypeError(f"cond and body must be callable, but are {cond!r} and {body!r}")
    if parallel_iterations < 1:
        raise TypeError(f"parallel_iterations must be positive, but is {parallel_iterations}")
    if not isinstance(loop_vars, list | tuple):
        raise TypeError(f"loop_vars must be a list or a tuple, but is {loop_vars!r}")
    if not loop_vars:
        raise ValueError("loop_vars must not be empty")

    def step(*values: Any) -> Any:
        result = body(*values)
        return result if isinstance(result, list | tuple) else (result,)

    if executing_eagerly():
        result = _run(cond, step, loop_vars, maximum_iterations)
    else:
        invariants = None if shape_invariants is None else invariant_shapes(loop_vars, shape_invariants)
        result = trace_loop(cond, step, loop_vars, invariants, maximum_iterations, name or "while")
    return result if back_prop else nest.map_structure(raw.StopGradient, result, expand_composites=True)


def _run(cond: Callable[..., Any], step: Callable[..., Any], state: Any, limit: Any) -> Any:
    layout = nest.split(list(state))[1]
    remaining = -1 if limit is None else max(int(limit), 0)
    while remaining and cond(*state):
        state = step(*state)
        layout.require_same(nest.split(list(state))[1], check_types=False)
        remaining -= 1
    return nest.map_structure(lambda x: None if x is None else convert(x), state, expand_composites=True)


def invariant_shapes(loop_vars: Any, shapes: Any) -> list[TensorShape | None]:
    """Reads `shape_invariants` into one item per tensor; None stands for the tensor's shape on entry."""
    leaves, layout = nest.split(loop_vars)
    flat: list[TensorShape | None] = []
    for leaf, shape in zip(leaves, nest.flatten_up_to(layout, shapes), strict=True):
        if shape is None or nest.is_nested(leaf, expand_composites=True):
            flat += [None] * len(nest.flatten(leaf, expand_composites=True))
        else:
            flat.append(shape.shape if isinstance(shape, TensorSpec) else TensorShape(shape))
    return flat


def trace_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    invariants: Sequence[TensorShape | None] | None = None,
    maximum_iterations: Any = None,
    name: str = "while",
    labels: Sequence[str] | None = None,
) -> Any:
    """Adds a While, and returns its results. `labels` name the items of `loop_vars` in errors.

    As in TensorFlow, whose gradient relies on it, the node's inputs are a counter, the limit on it (or -1), the
    variables, and then the captures of both functions, which the body passes on unchanged.
    """
    leaves, layout = nest.split(loop_vars, expand_composites=True)
    paths = layout.paths()
    labels = labels or [f"loop_vars[{index}]" for index in range(len(loop_vars))]
    tops = [label for label, child in zip(labels, layout.children, strict=True) for _ in range(child.size)]
    names = [top + "".join(f"[{step!r}]" for step in path[1:]) for top, path in zip(tops, paths, strict=True)]
    initial = [None if leaf is None else convert(leaf) for leaf in leaves]
    specs = list(map(_entry_spec, initial, invariants or [None] * len(initial), names))
    limit = convert(-1 if maximum_iterations is None else maximum_iterations)
    limit = limit if limit.dtype is dtypes.int32 else raw.Cast(limit, DstT=dtypes.int32)

    # A result whose shape is merely less well known than on entry widens the variable, and the body is traced again.
    while True:
        body_graph = Subgraph("while_body")
        with body_graph.as_default():
            counter, bound, state = _parameters(body_graph, specs, layout)
            results, result_layout = nest.split(list(body(*state)), expand_composites=True)
            layout.require_same(result_layout, check_types=False)
            updated = [_result(body_graph, *row) for row in zip(results, specs, names, strict=True)]
            outputs = [counter + 1, bound, *_present(updated)]
        wider = [spec and spec.generalize(result.spec) for spec, result in zip(specs, updated, strict=True)]
        if list(map(_outline, wider)) == list(map(_outline, specs)):
            break
        specs = wider

    cond_graph = Subgraph("while_cond")
    with cond_graph.as_default():
        counter, bound, state = _parameters(cond_graph, specs, layout)
        proceed = cond_graph.adopt(as_condition(cond(*state)))
        if maximum_iterations is not None:
            proceed &= counter < bound
    captures = all_captures([cond_graph, body_graph])
    test = cond_graph.finish_sharing([proceed], captures)
    step: Function = body_graph.finish_sharing([*outputs, *captures], captures)
    op = raw.While if test.stateful or step.stateful else raw.StatelessWhile
    final = iter(op([0, limit, *_present(initial), *captures], cond=test, body=step, name=name)[2:])
    return nest.joined([layout, result_layout]).pack([spec and next(final) for spec in specs])


def _present(tensors: Sequence[Tensor | None]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]


def _outline(spec: Spec | None) -> Any:
    return spec and (TensorShape(spec.dims), _outline(spec.contents))


def _parameters(graph: Subgraph, specs: Sequence[Spec | None], layout: nest.Layout) -> tuple[Tensor, Tensor, Any]:
    counter, bound = graph.parameter(_COUNTER, "loop_counter"), graph.parameter(_COUNTER, "maximum_iterations")
    return counter, bound, layout.pack([spec and graph.parameter(spec) for spec in specs])


def _entry_spec(tensor: Tensor | None, invariant: TensorShape | None, name: str) -> Spec | None:
    if tensor is None or invariant is None:
        return None if tensor is None else tensor.spec.without_value()
    if not tensor.shape.is_compatible_with(invariant):
        raise ValueError(f"The shape invariant {invariant} of {name} does not fit its initial shape {tensor.shape}")
    return Spec(tensor.dtype, tensor.shape.most_specific_compatible_shape(invariant).as_dims(), tensor.spec.contents)


def _result(graph: Subgraph, value: Any, spec: Spec | None, name: str) -> Any:
    if spec is None or value is None:
        if spec is not None or value is not None:
            raise ValueError(f"{name} is None {'before' if spec is None else 'after'} an iteration of the loop only")
        return None
    try:
        tensor = graph.adopt(convert(value, spec.dtype))
    except TypeError:
        tensor = graph.adopt(convert(value))
    if tensor.dtype is not spec.dtype:
        raise TypeError(
            f"{name} has dtype {spec.dtype.name} before the loop, but dtype {tensor.dtype.name} after one iteration"
        )
    if not tensor.shape.is_compatible_with(spec.dims):
        raise ValueError(
            f"{name} has shape {TensorShape(spec.dims)} before the loop, but shape {tensor.shape} after one iteration. "
            "To let it vary, give a less specific shape in shape_invariants (for a Python loop, through "
            "tf.autograph.experimental.set_loop_options)."
        )
    return tensor
