"""`tf.compat.v1.Session`, and the default graph that goes with it."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any, Self

import numpy as np

from tinflow_runtime.core import (
    Function,
    Graph,
    Operand,
    Operation,
    Spec,
    SymbolicTensor,
    Tensor,
    TensorShape,
    dims,
    dtypes,
    wrap,
)
from tinflow_runtime.core._blocks import is_whole
from tinflow_runtime.core.function import bind_streams
from tinflow_runtime.core.graph import default_graph
from tinflow_runtime.core.literals import to_array
from tinflow_runtime.formats.nodes import get_graph_name
from tinflow_runtime.formats.opaque import check_runnable
from tinflow_runtime.formats.resources import Resources, makes_resource
from tinflow_runtime.formats.v1.conditionals import live_output
from tinflow_runtime.functions import nest

_ELEMENTS = (str, SymbolicTensor, Operation)
_CACHED_RUNS = 256


@cache
def _global_graph() -> Graph:
    return Graph()


def get_default_graph() -> Graph:
    """The graph of the innermost `as_default` block, or else the one that the whole process shares."""
    return default_graph() or _global_graph()


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SymbolicTensor:
    """Adds a tensor to the default graph that each run has to feed."""
    graph = default_graph()
    if graph is None:
        raise RuntimeError("A placeholder needs a graph: make it inside `with tf.Graph().as_default():`")
    return graph.placeholder(Spec(dtypes.as_dtype(dtype), TensorShape(shape).as_dims()), name)


class _Feed:
    """Checks the values that are fed for one tensor."""

    __slots__ = ("accepted", "dims", "dtype", "tensor")

    def __init__(self, tensor: SymbolicTensor) -> None:
        self.tensor, self.dtype, self.dims = tensor, tensor.dtype, tensor.known_dims
        self.accepted: tuple[int, ...] | None = None
        if self.dims and not tensor.op.type.startswith("Placeholder"):
            # The batch size here comes from what the feed cuts off, so it binds no one.
            self.dims = (dims.UNKNOWN, *self.dims[1:])

    def convert(self, value: Any, copy: bool) -> Tensor:
        if type(value) is not np.ndarray or value.dtype != self.dtype.numpy or self.dtype.kind == "S":
            if isinstance(value, Operand) and not hasattr(value, "numpy"):
                raise TypeError(f"A feed must be a value, but {self.tensor.name!r} is fed with {value!r}")
            value = np.asarray(value, object if self.dtype.kind == "S" else self.dtype.numpy, order="C")
            value = to_array(value, self.dtype)[0] if self.dtype.kind == "S" else value
        if copy or not value.flags.carray:
            value = value.copy()
        if value.shape != self.accepted:
            if not TensorShape(self.dims).is_compatible_with(value.shape):
                raise ValueError(
                    f"Cannot feed value of shape {value.shape} for Tensor {self.tensor.name}, "
                    f"which has shape {self.tensor.shape}"
                )
            self.accepted = value.shape
        return wrap(value, self.dtype)


class Run:
    """One set of feeds and fetches. `function` takes the feeds, then the `handles` of the resources that it uses."""

    def __init__(self, feeds: list[SymbolicTensor], fetches: list[Any], resources: Resources) -> None:
        outputs = [fetch for fetch in fetches if not isinstance(fetch, Operation)]
        effects = [fetch for fetch in fetches if isinstance(fetch, Operation)]
        self.function = Function("run", feeds, outputs, effects)
        sources = [node for node in self.function.nodes if not node.args and makes_resource(node.definition)]
        self.handles = tuple(resources.handle(node.definition, node.attrs, node.name) for node in sources)
        if sources:
            inputs = [*feeds, *(node.outputs[0] for node in sources)]
            self.function = Function("run", inputs, outputs, effects, len(sources))
        self.function = bind_streams(self.function, resources.streams, restartable=False)
        self._feeds = [_Feed(tensor) for tensor in feeds]
        self._gaps = [position for position, fetch in enumerate(fetches) if isinstance(fetch, Operation)]

    def __call__(self, values: Any) -> list[Any]:
        # A variable or table could keep an array that the caller goes on to change.
        copy = bool(self.handles)
        args = [feed.convert(value, copy) for feed, value in zip(self._feeds, values, strict=True)]
        results: list[Any] = [tensor.array for tensor in self.function.run((*args, *self.handles))]  # type: ignore[attr-defined]
        for position in range(len(results)):
            # An array that has only this list and `getrefcount` as holders can be given away as it is.
            if results[position].ndim == 0:
                results[position] = results[position][()]
            elif not is_whole(results[position]) or sys.getrefcount(results[position]) > 2:
                results[position] = results[position].copy()
        for position in self._gaps:
            results.insert(position, None)
        return results


class Session:
    """Runs parts of a graph, and holds the values of its variables and tables. In a `with` block, that graph is the
    default one. `target` and `config` are accepted and have no effect.
    """

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        if graph is not None and not isinstance(graph, Graph):
            raise TypeError(f"graph must be a tf.Graph, but is a {type(graph).__name__}")
        self.graph = graph or get_default_graph()
        self._resources: Resources | None = Resources()
        self._runs: dict[tuple[Any, ...], Run] = {}

    @property
    def graph_def(self) -> Any:
        """The graph as a GraphDef."""
        return self.graph.as_graph_def()

    def run(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        """Computes `fetches`: tensors, operations or their names, nested in any way, as the result will be.

        Only what they need runs, and nothing behind a tensor of `feed_dict`. An operation's result is None.
        """
        feeds = feed_dict or {}
        if isinstance(fetches, _ELEMENTS):
            return self.prepare((fetches,), tuple(feeds))(feeds.values())[0]
        kind = type(fetches)
        if kind in (dict, list, tuple):
            flat = tuple(fetches.values() if kind is dict else fetches)
            if all([isinstance(fetch, _ELEMENTS) for fetch in flat]):  # noqa: C419 - quicker than a generator
                results = self.prepare(flat, tuple(feeds))(feeds.values())
                return dict(zip(fetches, results, strict=True)) if kind is dict else kind(results)
        flat = tuple(nest.flatten(fetches, expand_composites=True))
        for fetch in flat:
            if not isinstance(fetch, _ELEMENTS):
                raise TypeError(f"A fetch must be a graph's tensor or operation, or its name, but is {fetch!r}")
        return nest.pack_sequence_as(fetches, self.prepare(flat, tuple(feeds))(feeds.values()), expand_composites=True)

    def prepare(self, fetches: tuple[Any, ...], feeds: tuple[Any, ...]) -> Run:
        """What runs these flat fetches from these feeds."""
        run = self._runs.get((fetches, feeds))
        if run is None:
            if self._resources is None:
                raise RuntimeError("Attempted to use a closed Session.")
            run = Run([self._fed(key) for key in feeds], [self._fetched(key) for key in fetches], self._resources)
            check_runnable("the graph", run.function)
            if len(self._runs) >= _CACHED_RUNS:
                self._runs.clear()
            self._runs[fetches, feeds] = run
        return run

    def _element(self, key: Any) -> Any:
        if not isinstance(key, _ELEMENTS):
            raise TypeError(f"{key!r} is neither a graph's tensor or operation, nor the name of one")
        if isinstance(key, str):
            try:
                return self.graph.get_tensor_by_name(key) if ":" in key else self.graph.get_operation_by_name(key)
            except KeyError as error:
                raise ValueError(error.args[0]) from None
        if key.graph is not self.graph:
            raise ValueError(f"{key!r} is not an element of this session's graph")
        return key

    def _fed(self, key: Any) -> SymbolicTensor:
        element = self._element(key)
        if isinstance(element, Operation):
            raise TypeError(f"{element.name!r} is an operation; feed one of its tensors, such as '{element.name}:0'")
        return element

    def _fetched(self, key: Any) -> Any:
        element = self._element(key)
        if isinstance(element, SymbolicTensor):
            checked = self.graph.nodes.get(get_graph_name(live_output(element.op.name, element.value_index)))
            return checked.outputs[0] if checked else element
        return element

    def close(self) -> None:
        """Frees the variables, tables and compiled plans. Closing twice is harmless."""
        self._resources = None
        self._runs.clear()

    def __enter__(self) -> Self:
        self._scope = self.graph.as_default()
        self._scope.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._scope.__exit__()
        self.close()
