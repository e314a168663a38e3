"""`with` blocks that name and order the nodes of a graph. Run eagerly, they change nothing."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tinflow_runtime.core import current, raw
from tinflow_runtime.core.graph import default_graph
from tinflow_runtime.core.scopes import eager_names

__all__ = ["control_dependencies", "get_current_name_scope", "group", "name_scope", "no_op"]


class name_scope:
    """A `with` block that prefixes the names of the nodes and variables made in it with `name/`."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError(f"The name of a scope must be a string, not {name!r}")
        self.name = name
        self._open: list[AbstractContextManager[str]] = []

    def __enter__(self) -> str:
        graph = default_graph()
        self._open.append(graph.name_scope(self.name) if graph else eager_names.scope(self.name))
        return self._open[-1].__enter__()

    def __exit__(self, *error: Any) -> None:
        self._open.pop().__exit__(*error)


def get_current_name_scope() -> str:
    """The prefix that the open `name_scope` blocks give, without its last slash."""
    graph = default_graph()
    return (graph.scopes if graph else eager_names).prefix.rstrip("/")


def control_dependencies(control_inputs: Iterable[Any] | None) -> AbstractContextManager[Any]:
    """A `with` block whose ops run after the given ones. Eager ops, and a function's effects, are in order anyway."""
    graph = default_graph()
    return graph.control_dependencies(control_inputs) if graph else nullcontext()


def last_node() -> Any:
    """What a function whose op has no output returns: its node in a graph, to be run or waited for, or else None."""
    graph = current().tracer and default_graph()
    return next(reversed(graph.nodes.values())) if graph else None


def no_op(name: str | None = None) -> Any:
    """Does nothing. In a graph it is a node that others can wait for."""
    raw.NoOp(name=name)
    return last_node()


def group(*inputs: Any, name: str | None = None) -> Any:
    """Returns a node that has run once all of `inputs`, which may be lists, have."""
    with control_dependencies(
        [item for part in inputs for item in (part if isinstance(part, (list, tuple)) else [part])]
    ):
        return no_op(name or "group_deps")
