"""The atomic builder of a graph's nodes."""

from __future__ import annotations

from typing import Any, Self

from tinflow_env.errors import FailedPreconditionError, InvalidArgumentError
from tinflow_runtime.core import Graph, Operation, SymbolicTensor, Tensor
from tinflow_runtime.execution.description import Description
from tinflow_runtime.execution.library import FunctionLibrary
from tinflow_runtime.execution.names import as_spec


def functions_of(graph: Graph) -> FunctionLibrary:
    """The functions that a `NodeBuilder` can use as ops in this graph."""
    return vars(graph).setdefault("_callable_functions", FunctionLibrary())


class NodeBuilder(Description):
    """Describes one node, named exactly `name`. The graph's name, device and control scopes do not apply."""

    def __init__(self, graph: Graph, op_type: str, name: str) -> None:
        super().__init__(functions_of(graph))
        self._start(op_type)
        self.graph, self.name, self.device = graph, name, ""
        self.control_inputs: list[Operation] = []

    def _check_open(self) -> None:
        if self._target is None:
            raise FailedPreconditionError(f"The description of {self.name!r} is spent: it can be finished only once")

    def _tensor(self, value: Any) -> Tensor:
        if not isinstance(value, SymbolicTensor) or value.graph is not self.graph:
            raise InvalidArgumentError(f"{value!r} is not a tensor of the graph that {self.name!r} is for")
        return value

    def set_device(self, device: Any) -> Self:
        """Replaces the requested device."""
        self._check_open()
        self.device = as_spec(device).to_string()
        return self

    def add_control_input(self, node: Operation) -> Self:
        """Makes the node run after another."""
        self._check_open()
        if not isinstance(node, Operation) or node.graph is not self.graph:
            raise InvalidArgumentError(f"{node!r} is not a node of the graph that {self.name!r} is for")
        self.control_inputs.append(node)
        return self

    def finish(self) -> Operation:
        """Adds the node, or raises and leaves the graph untouched. Either way the description is spent."""
        try:
            node = self.graph.create_node(*self._call(), f"{self.name}/")
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"Cannot add the node {self.name!r}: {error}") from None
        except RuntimeError as error:
            raise FailedPreconditionError(str(error)) from None
        finally:
            self._target = None
        node.device, node.control_inputs = self.device, tuple(dict.fromkeys(self.control_inputs))
        return node
