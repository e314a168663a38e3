"""`tf.custom_gradient`, and what is built on it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import update_wrapper, wraps
from itertools import compress
from typing import Any

from tinflow_gradients.calculus import dense
from tinflow_gradients.forward import lenient
from tinflow_gradients.recorders import recorded_by, run_unrecorded, tell
from tinflow_gradients.registry import NoGradientError, default_registry, joint_rule
from tinflow_gradients.sources import matching, spread, tracked
from tinflow_runtime.core import (
    EagerTensor,
    FunctionGraph,
    IndexedSlices,
    Tensor,
    Variable,
    convert,
    dtypes,
    raw,
)
from tinflow_runtime.core._tape import TRAINABLE
from tinflow_runtime.core.function import CustomGradient
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.core.signature import flatten
from tinflow_runtime.functions import TensorSpec, nest
from tinflow_runtime.functions.autograph import converted

#: A gradient function may use its own custom gradient, so tracing must stop somewhere: after this many orders.
DEEPEST = 4


class _Tracing(threading.local):
    depth = 0


_tracing = _Tracing()


class _VariableWatcher:
    """A recorder that lists the trainable variables which are read."""

    paused = True  # It differentiates nothing.

    def __init__(self) -> None:
        self.variables: dict[int, Variable] = {}

    def record(self, op: Any, args: tuple[Any, ...], attrs: Any, outputs: tuple[Tensor, ...], rule: Any = None) -> None:
        for tensor in flatten(args) if outputs else ():
            if tensor.dtype is dtypes.resource and isinstance(tensor, EagerTensor):
                owner = getattr(tensor.array[()], "owner", None)
                if (variable := owner and owner()) is not None and variable.trainable:
                    self.variables[tensor.uid] = variable


class _Decorated:
    """A function with a custom gradient. As a method, its `self` is not one of the inputs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self._function = function

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Decorated(self._function.__get__(instance, owner))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        default_registry.load()
        watcher = _VariableWatcher()
        with recorded_by(watcher), lenient():
            returned = converted(self._function)(*args, **kwargs)
        if not isinstance(returned, tuple | list) or len(returned) != 2 or not callable(returned[1]):
            raise TypeError(f"A function with a custom gradient must return (result, grad_fn), not {returned!r}")
        leaves, layout = nest.split(returned[0], expand_composites=True)
        results = [convert(leaf) for leaf in leaves if leaf is not None]
        for leaf in nest.flatten((args, kwargs)):
            if isinstance(leaf, Variable):
                watcher.variables.pop(leaf.handle.uid, None)
        gradient = _Gradient(returned[1], nest.flatten(args), list(watcher.variables.values()))
        outputs = (_attach_eagerly if executing_eagerly() else _attach_in_graph)(results, gradient)
        return layout.pack(spread(outputs, [leaf is not None for leaf in leaves]))


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorates a function that returns `(result, grad_fn)`, so that `grad_fn` is its gradient in every mode.

    `grad_fn` gets a gradient for each tensor of the result, and returns one, or None, for each leaf of the positional
    arguments. If the function reads trainable variables that are not arguments, it is given them as `variables=` and
    returns `(input_gradients, variable_gradients)`.
    """
    return custom_gradient if f is None else _Decorated(f)


class _Gradient:
    """A `grad_fn`, with the checks on what it returns. `inputs` are the tensors that it gives gradients to."""

    def __init__(self, grad_fn: Callable[..., Any], arguments: list[Any], variables: list[Variable]) -> None:
        if variables and not _takes_variables(grad_fn):
            raise TypeError(
                f"The function reads the variables {[variable.name for variable in variables]}, so its grad_fn must "
                "accept the keyword argument `variables` and return (input_gradients, variable_gradients)."
            )
        self._grad_fn, self._variables, self._count = grad_fn, variables, len(arguments)
        items = [*arguments, *variables]
        self._is_input = [isinstance(item, Tensor | Variable) and item.dtype in TRAINABLE for item in items]
        # Only what a gradient must fit is kept, so that a tape holds no input that `grad_fn` does not.
        self._fits = [TensorSpec(item.shape, item.dtype) for item in compress(items, self._is_input)]
        self.inputs = [tracked(item, "input") for item in compress(items, self._is_input)]

    def __call__(self, upstream: Sequence[Any]) -> list[Any]:
        if self._variables:
            returned = converted(self._grad_fn)(*upstream, variables=list(self._variables))
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise ValueError("Given variables, grad_fn must return (input_gradients, variable_gradients)")
            gradients = _counted(returned[0], self._count, "argument")
            gradients += _counted(returned[1], len(self._variables), "variable")
        else:
            gradients = _counted(converted(self._grad_fn)(*upstream), self._count, "argument")
        return [
            gradient if gradient is None or fit.dtype.kind == "O" else matching(gradient, fit, "A custom gradient")
            for gradient, fit in zip(compress(gradients, self._is_input), self._fits, strict=True)
        ]


def _takes_variables(grad_fn: Callable[..., Any]) -> bool:
    import inspect

    parameters = inspect.signature(grad_fn).parameters
    return "variables" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _counted(returned: Any, count: int, what: str) -> list[Any]:
    gradients = [] if returned is None and not count else nest.flatten(returned)
    if len(gradients) != count:
        raise ValueError(f"grad_fn must return {count} gradients, one for each {what}, but returned {len(gradients)}")
    return gradients


def _attach_eagerly(results: list[Tensor], gradient: _Gradient) -> Sequence[Tensor]:
    op = raw.IdentityN.prepare()
    outputs = run_unrecorded(op, (tuple(results),), op.defaults)
    inputs, gradient.inputs = tuple(gradient.inputs), []
    return tell(op, (inputs,), op.defaults, outputs, joint_rule(gradient))


def _attach_in_graph(results: list[Tensor], gradient: _Gradient) -> Sequence[Tensor]:
    """Traces the gradient now and makes it an attr, so that it goes wherever the graph goes."""
    upstream = [position for position, result in enumerate(results) if result.dtype in TRAINABLE]
    operands = [*results, *gradient.inputs]
    graph = FunctionGraph("custom_gradient")
    # Random ops in `grad_fn` must repeat neither the numbers of the forward pass nor those of another `grad_fn`.
    graph.next_op_seed = hash((graph.outer.next_op_seed, len(graph.outer.nodes))) if graph.outer else 0
    parameters = {position: graph.parameter(results[position].spec) for position in upstream}
    for operand in operands:
        graph.parameter(operand.spec)
    _tracing.depth += 1
    try:
        if _tracing.depth > DEEPEST:
            raise NoGradientError(f"In a graph, custom gradients can be nested only {DEEPEST} orders deep")
        with graph.as_default():
            found = gradient([parameters.get(position) for position in range(len(results))])
            targets = {position: dense(each) for position, each in enumerate(found, len(results)) if each is not None}
        attr = CustomGradient(graph.finish(targets.values()), upstream, targets)
        operands += graph.captures
    except Exception as error:
        # The forward pass must work even if its gradient does not.
        attr = CustomGradient(None, (), (), error)
    finally:
        _tracing.depth -= 1
    return raw.IdentityN(operands, gradient=attr)[: len(results)]


def stop_gradient(input: Any, name: str | None = None) -> Any:
    """Returns the value as a constant: no gradient passes through."""
    if isinstance(input, IndexedSlices):
        return IndexedSlices(raw.StopGradient(input.values, name=name), input.indices, input.dense_shape)
    return raw.StopGradient(input, name=name)


def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `f` with the gradient of the identity, as for a straight-through estimator."""

    def gradient(*upstream: Any, variables: Any = None) -> Any:
        return (upstream, [None] * len(variables)) if variables else upstream

    return _Decorated(wraps(f)(lambda *args, **kwargs: (converted(f)(*args, **kwargs), gradient)))
