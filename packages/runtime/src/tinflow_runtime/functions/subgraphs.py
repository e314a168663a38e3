"""The graphs into which Python functions, branches and loop bodies are traced."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from tinflow_runtime.core import (
    Function,
    FunctionGraph,
    Operation,
    SymbolicTensor,
    Tensor,
    convert,
    raw,
)
from tinflow_runtime.core.graph import default_graph
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.functions import nest


def node_name(text: str) -> str:
    """Makes a valid name for a node or a function from any text."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_") or "unnamed"


def init_scope() -> tracing:
    """A `with` block whose ops run at once, even while a function is being traced, and unseen by any tape."""
    graph = default_graph()
    while isinstance(graph, FunctionGraph):
        graph = graph.outer
    return tracing(graph)


def inside_function() -> bool:
    """Whether a function is being traced."""
    return isinstance(default_graph(), FunctionGraph)


class Subgraph(FunctionGraph):
    """A function's graph that can share its captures with its siblings."""

    def results(self, structure: Any, what: str) -> tuple[list[Tensor | None], nest.Layout]:
        """Splits what a Python function returned into tensors of this graph, all distinct, and Nones."""
        leaves, layout = nest.split(structure, expand_composites=True)
        results: list[Tensor | None] = []
        seen: set[Tensor] = set()
        for leaf in leaves:
            if leaf is None or isinstance(leaf, Operation):
                results.append(None)
                continue
            try:
                tensor = convert(leaf)
            except (TypeError, ValueError):
                raise TypeError(
                    f"{what} must return tensors, None, values that convert to tensors, or nests of those, "
                    f"but returned {leaf!r}"
                ) from None
            tensor = self.adopt(tensor)
            # Recorders tell tensors apart by identity, so a result must not be an input or another result.
            if tensor in seen or tensor.op.definition is raw.Placeholder:
                tensor = raw.Identity(tensor)
            seen.add(tensor)
            results.append(tensor)
        return results, layout

    def finish_sharing(self, outputs: Iterable[Tensor], captures: Sequence[Tensor]) -> Function:
        """Like `finish`, but the function takes exactly `captures`, of which it need not use all."""
        for tensor in captures:
            self.adopt(tensor)
        self._captures = {tensor.uid: self._captures[tensor.uid] for tensor in captures}
        return self.finish(outputs)


def all_captures(graphs: Iterable[FunctionGraph]) -> list[Tensor]:
    """What any of the graphs has captured, each tensor once."""
    return list({tensor.uid: tensor for graph in graphs for tensor in graph.captures}.values())


class CallGraph(Subgraph):
    """The graph of a `tf.function`, which answers for the variables that are created while it is traced."""

    def __init__(self, name: str, may_create_variables: bool) -> None:
        super().__init__(name)
        self.may_create_variables = may_create_variables
        self.created_variables = False
        #: The inputs and outputs of the finished function.
        self.inputs: list[SymbolicTensor] = []
        self.outputs: list[SymbolicTensor] = []
        #: The arguments of the call being traced, by parameter. A variable's initial value may depend on them.
        self.arguments: dict[SymbolicTensor, Tensor] = {}

    def admit_variable(self) -> None:
        if not self.may_create_variables:
            raise ValueError(
                f"tf.function only supports singleton tf.Variables created on the first call, but {self.name} creates "
                "one on a later call too. Create it outside the function, or only if it does not exist yet."
            )
        self.created_variables = True

    def outside(self, tensor: SymbolicTensor) -> Tensor | None:
        return self.arguments.get(tensor) if tensor in self.arguments else super().outside(tensor)
