"""Functions by name, as a context or a graph holds them."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import OPS, Function, raw, trace
from tinflow_runtime.core.function import CustomGradient


class FunctionLibrary(Mapping[str, Function]):
    """Functions that run as ops of their names. Each stays until it has been removed as often as it was added."""

    def __init__(self) -> None:
        self._functions: dict[str, Function] = {}
        self._callable: dict[str, Function] = {}
        self._additions: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._gradients: dict[str, Function] = {}

    def add(self, function: Function, gradient: Function | None = None) -> None:
        """Adds a function, and what maps its inputs and upstream gradients to the gradients of its inputs."""
        name = function.name
        if name in OPS:
            raise InvalidArgumentError(f"A function cannot be named {name!r}, which is an op")
        with self._lock:
            if not same_definition(self._functions.get(name, function), function):
                raise InvalidArgumentError(f"A different function named {name!r} has already been added")
            if gradient is not None and not same_definition(self._gradients.get(name, gradient), gradient):
                raise InvalidArgumentError(f"{name!r} already has the gradient function {self._gradients[name].name!r}")
            if gradient is not None:
                self._callable[name], self._gradients[name] = _with_gradient(function, gradient), gradient
            self._callable.setdefault(name, self._functions.setdefault(name, function))
            self._additions[name] += 1

    def remove(self, name: str) -> None:
        """Undoes one addition. Calls that are under way or queued keep the function."""
        with self._lock:
            if name not in self._functions:
                raise InvalidArgumentError(f"There is no function named {name!r} to remove")
            self._additions[name] -= 1
            if not self._additions[name]:
                del self._functions[name], self._callable[name], self._additions[name]
                self._gradients.pop(name, None)

    def __getitem__(self, name: str) -> Function:
        return self._callable[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)


def _with_gradient(function: Function, gradient: Function) -> Function:
    """The same function, for which tapes use `gradient`."""
    given, results = [x.spec for x in function.inputs], [y.spec for y in function.outputs]
    takes, gives = [x.dtype for x in gradient.inputs], list(gradient.output_dtypes)
    if (takes, gives) != ([x.dtype for x in given + results], [x.dtype for x in given]):
        raise InvalidArgumentError(f"{gradient!r} must take the inputs and output gradients of {function!r}")
    count = len(results)
    backward, _ = trace(lambda *xs: gradient(*xs[2 * count :], *xs[:count]), results * 2 + given, gradient.name)
    custom = CustomGradient(backward, range(count), range(count, count + len(given)))
    return trace(lambda *xs: raw.IdentityN([*function(*xs), *xs], gradient=custom)[:count], given, function.name)[0]


def same_definition(a: Function, b: Function) -> bool:
    """Whether two functions have the same signature and the same nodes, whatever those are named."""
    return a is b or _definition(a) == _definition(b)


def _definition(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()
    if isinstance(value, tuple):
        return [_definition(item) for item in value]
    if not isinstance(value, Function):
        return value
    items = dict.fromkeys([*value.inputs, *value.nodes, *(tensor for node in value.nodes for tensor in node.outputs)])
    number = {item: index for index, item in enumerate(items)}
    nodes = [
        (
            node.type,
            [number.get(item) for item in (*node.inputs, *node.control_inputs)],
            {name: _definition(attr) for name, attr in node.attrs.items()},
        )
        for node in value.nodes
    ]
    return value.name, [(x.dtype, x.shape) for x in value.inputs], nodes, [number[y] for y in value.outputs]
