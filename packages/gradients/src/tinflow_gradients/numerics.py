"""`tf.debugging.enable_check_numerics`: finding the op that first makes a NaN or an infinity."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from tinflow_runtime.core import Function, FunctionGraph, Graph, Op, Operation, Tensor, current, execute, raw
from tinflow_runtime.core.graph import default_graph, user_line
from tinflow_runtime.core.signature import map_args

#: These make no numbers, but pass on what they were given. Calls, branches and loops are checked inside.
_UNCHECKED = frozenset({"Const", "Placeholder", "Identity", "IdentityN", "CheckNumerics", "CheckNumericsV2"})


class _Context(threading.local):
    #: While a backward function runs eagerly: the forward op and its origin.
    origin: str | None = None


_context = _Context()
_checked: WeakKeyDictionary[Function, Function] = WeakKeyDictionary()


class _Checker:
    """A recorder that checks each eager op. It is the outermost, so it also sees the work of all the others."""

    paused = True  # It differentiates nothing.

    def record(self, op: Op, args: Any, attrs: Any, outputs: tuple[Tensor, ...], rule: Any = None) -> None:
        if current().tracer is None:
            _check(op, outputs, locate())


_CHECKER = _Checker()


def enable_check_numerics(stack_height_limit: int = 30, path_length_limit: int = 50) -> None:
    """Makes this thread raise InvalidArgumentError at the first op whose result has a NaN or an infinity.

    The error names the op and the line that called it, also inside a `tf.function`. In a backward pass it names the
    forward op and its line. This slows everything down, so it is for debugging.
    """
    importlib.import_module("tinflow_gradients.control")  # It is what has recorders see into functions.
    if not enabled():
        current().recorders = (_CHECKER, *current().recorders)


def disable_check_numerics() -> None:
    """Undoes `enable_check_numerics`."""
    if enabled():
        current().recorders = current().recorders[1:]


def enabled() -> bool:
    """Whether this thread's eager ops are being checked."""
    recorders = current().recorders
    return bool(recorders) and recorders[0] is _CHECKER


def locate() -> str | None:
    """The origin of the eager op that is running."""
    return _context.origin or user_line()


@contextmanager
def attributed_to(entry: Any) -> Iterator[None]:
    """A `with` block whose ops belong to the gradient of a tape's entry, and so to the line that made that."""
    if entry.op.when_recorded is not None or entry.op is raw.IdentityN:
        # The ops of a function or of a custom gradient have lines of their own.
        yield
        return
    forward = entry.origin.origin if isinstance(entry.origin, Operation) else entry.origin
    outer, graph = _context.origin, default_graph()
    # Inside a composite's gradient, it is the composite that the user knows.
    _context.origin = origin = outer or f"{forward or 'an unknown line'}, in the gradient of {entry.op.name}"
    count = len(graph.nodes) if graph else 0
    try:
        yield
    finally:
        _context.origin = outer
        if graph is not None:
            _attribute(graph, count, origin)


def _attribute(graph: Graph, count: int, origin: str) -> None:
    for node in islice(reversed(graph.nodes.values()), len(graph.nodes) - count):
        node.origin = origin


def _check(op: Op, outputs: tuple[Tensor, ...], origin: str | None) -> None:
    if op.name in _UNCHECKED or op.when_recorded is not None:
        return
    state = current()
    recorders, state.recorders = state.recorders, ()
    try:
        for index, output in enumerate(outputs):
            if output.dtype.kind in "fc":
                message = f"Output {index} of {op.name} at {origin or 'an unknown line'} is not finite"
                raw.CheckNumerics(abs(output) if output.dtype.is_complex else output, message=message)
    finally:
        state.recorders = recorders


def with_checks(attrs: dict[str, Any]) -> dict[str, Any]:
    """An op's attrs, with each function replaced by a copy that checks every node."""
    return dict(zip(attrs, map_args(_checking, list(attrs.values())), strict=True))


def _checking(function: Any) -> Any:
    if not isinstance(function, Function):
        return function
    if function not in _checked:
        graph = FunctionGraph(f"{function.name}_checked")
        values: dict[Tensor, Tensor] = {tensor: graph.parameter(tensor.spec) for tensor in function.inputs}
        with graph.as_default():
            for node in function.nodes:
                outputs = execute(node.definition, map_args(values.get, node.args), with_checks(node.attrs))
                _check(node.definition, outputs, node.origin or f"node {node.name!r}")
                for original, output in zip(node.outputs, outputs, strict=True):
                    values.setdefault(original, output)
        _checked[function] = graph.finish([values[tensor] for tensor in function.outputs])
    return _checked[function]
