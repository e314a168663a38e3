"""Graphs of ops, built by tracing or by import."""

from __future__ import annotations

import importlib
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from tinflow_env.errors import InvalidArgumentError, OpError
from tinflow_runtime.core import inference
from tinflow_runtime.core._dispatch import current, raw
from tinflow_runtime.core._tensors import EagerTensor, Tensor
from tinflow_runtime.core.dims import Dims
from tinflow_runtime.core.optable import Op
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.core.signature import DTypeError, flatten, map_args
from tinflow_runtime.core.spec import Spec
from tinflow_runtime.core.tensor_shape import TensorShape
from tinflow_runtime.core.tracebacks import is_internal

_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")


class OperatorNotAllowedInGraphError(TypeError):
    """Python asked a graph's tensor for a value, which it does not have yet."""


class SymbolicTensor(Tensor):
    """One output of a node."""

    __slots__ = ("op", "spec", "value_index")
    spec: Spec

    def __init__(self, op: Operation, value_index: int, spec: Spec) -> None:
        self.op, self.value_index, self.spec, self.dtype = op, value_index, spec, spec.dtype

    @property
    def known_dims(self) -> Dims | None:
        return self.spec.dims

    @property
    def name(self) -> str:
        """The node's name and the output's position, as in `add:0`."""
        return f"{self.op.name}:{self.value_index}"

    @property
    def graph(self) -> Graph:
        """The graph that holds this tensor."""
        return self.op.graph

    @property
    def device(self) -> str:
        """The device requested for the node."""
        return self.op.device

    def consumers(self) -> list[Operation]:
        """The nodes that take this tensor."""
        return [node for node in self.graph.nodes.values() if any(x is self for x in node.inputs)]

    def set_shape(self, shape: Any) -> None:
        """Adds to what is known of the shape; raises ValueError on a conflict."""
        self.spec = Spec(self.dtype, self.shape.merge_with(shape).as_dims(), self.spec.contents, self.spec.value)

    # Outside functions tensors are keys of feed dictionaries, and compare by identity.
    def __eq__(self, other: Any) -> Any:
        return super().__eq__(other) if self.graph.building_function else self is other

    def __ne__(self, other: Any) -> Any:
        return super().__ne__(other) if self.graph.building_function else self is not other

    __hash__ = object.__hash__

    def _no_value(self, *_: object, **__: object) -> NoReturn:
        raise OperatorNotAllowedInGraphError(
            f"{self!r} is symbolic: it has no value until its graph runs, so Python and NumPy cannot use it as one. "
            "Use tf ops on it, such as tf.cond or tf.where."
        )

    __bool__ = __array__ = __int__ = __float__ = _no_value

    def __repr__(self) -> str:
        return f"<tf.Tensor {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


class Operation:
    """A node: an op of the table with its arguments and attrs. `origin` is where the user's code made it."""

    __slots__ = (
        "args",
        "attrs",
        "control_inputs",
        "definition",
        "device",
        "graph",
        "is_recomputed",
        "name",
        "origin",
        "outputs",
        "position",
    )

    def __init__(
        self, graph: Graph, name: str, definition: Op, args: tuple[Any, ...], attrs: dict[str, Any], specs: list[Spec]
    ) -> None:
        self.graph, self.name, self.definition, self.args, self.attrs = graph, name, definition, args, attrs
        self.outputs = tuple([SymbolicTensor(self, index, spec) for index, spec in enumerate(specs)])
        self.control_inputs: tuple[Operation, ...] = ()
        self.device = ""
        self.is_recomputed = graph.scopes.is_recomputed
        self.position = len(graph.nodes)
        self.origin: str | None = None

    @property
    def type(self) -> str:
        """The op's name."""
        return self.definition.name

    @property
    def inputs(self) -> list[SymbolicTensor]:
        """The input tensors, as one flat list."""
        return flatten(self.args)

    def get_attr(self, name: str) -> Any:
        """The value of an attr, including the type and length attrs that follow from the inputs."""
        attrs = {**self.attrs, **self.definition.signature.bind(self.args)}
        if name not in attrs:
            raise ValueError(f"Operation {self.name!r} has no attr named {name!r}")
        return attrs[name]

    def blame(self, error: OpError) -> OpError:
        """Restates an error from running this node so that it says which node, and where that was traced."""
        if error.op is not None:
            return error
        where = f" at {self.origin}" if self.origin else ""
        return type(error)(None, self, f"{error.message} [node {self.name!r}{where}]")

    def __repr__(self) -> str:
        return f"<tf.Operation {self.name!r} type={self.type}>"


class _Scopes(threading.local):
    prefix = ""
    device = ""
    is_recomputed = False
    control_inputs: tuple[Operation, ...] = ()


class Graph:
    """Nodes in the order of their creation, so each comes after its inputs."""

    building_function = False

    def __init__(self) -> None:
        self.nodes: dict[str, Operation] = {}
        #: The FunctionDefs that were imported or added, by name.
        self.library: dict[str, Any] = {}
        #: For each constant or capture that stands for a tensor from outside this graph, that tensor.
        self.imported: dict[Tensor, Tensor] = {}
        #: The handle behind each imported reference to a TensorFlow 1 variable, by the `uid` of the reference.
        self.reference_handles: dict[int, Tensor] = {}
        self.finalized = False
        #: If set, it replaces the global seed for the random ops that are added from then on.
        self.seed: int | None = None
        #: The op seed of the next random op that is given none.
        self.next_op_seed = 0
        #: The state from which each random op has drawn for the initial value of a variable.
        self.initializer_states: dict[Any, Any] = {}
        self.scopes = _Scopes()
        self._uses_of_name: dict[str, int] = {}

    def as_default(self) -> tracing:
        """A `with` block in which ops are added to this graph."""
        return tracing(self)

    def add(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: str | None) -> tuple[Tensor, ...]:
        """Takes an op from `execute`."""
        node = self.create_node(op, map_args(self.adopt, args), attrs, name)
        node.origin = user_line()
        return node.outputs

    def create_node(
        self,
        op: Op,
        args: tuple[Any, ...],
        attrs: dict[str, Any],
        name: str | None = None,
        specs: list[Spec] | None = None,
    ) -> Operation:
        """Adds a node over this graph's own tensors, or raises and leaves the graph as it was.

        A name that ends in `/` is used exactly. `specs` stands in for shape inference.
        """
        if self.finalized:
            raise RuntimeError("Graph is finalized and cannot be modified.")
        name = name or op.name.lstrip("_")
        exact = name.endswith("/")
        if not _NAME.fullmatch(name if exact else self.scopes.prefix + name):
            raise ValueError(f"{name!r} is not a valid node name")
        if exact and name[:-1] in self.nodes:
            raise ValueError(f"Duplicate node name in graph: {name[:-1]!r}")
        try:
            specs = inference.output_specs(op.prepare(), args, attrs) if specs is None else specs
        except InvalidArgumentError as error:
            raise (TypeError if isinstance(error, DTypeError) else ValueError)(error.message) from None
        name = name[:-1] if exact else self.unique_name(name)
        self._uses_of_name.setdefault(name.lower(), 1)
        node = self.nodes[name] = Operation(self, name, op, args, attrs, specs)
        node.control_inputs, node.device = self.scopes.control_inputs, self.scopes.device
        return node

    def constant(self, tensor: EagerTensor, name: str | None = None) -> Tensor:
        """Adds a node that holds the tensor's value."""
        attrs = {"value": tensor.array, "dtype": tensor.dtype}
        return self.create_node(raw.Const, (), attrs, name, [tensor.spec]).outputs[0]

    def placeholder(self, spec: Spec, name: str | None = None) -> SymbolicTensor:
        """Adds a node that stands for an input."""
        attrs = {"dtype": spec.dtype, "shape": TensorShape(spec.dims)}
        node = self.create_node(raw.Placeholder, (), attrs, name, [spec])
        node.control_inputs = ()
        return node.outputs[0]

    def adopt(self, tensor: Tensor) -> Tensor:
        """Returns this graph's own tensor for one that is used in it."""
        if isinstance(tensor, EagerTensor):
            constant: Any = self.constant(tensor)
            self.imported[constant] = tensor
            return constant
        if getattr(tensor, "graph", None) is not self:
            raise ValueError(f"{tensor!r} must be from the same graph as the op that uses it")
        return tensor

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """Returns `name` under the current scope, with `_1`, `_2`... appended if it is taken in any casing."""
        unique = name = self.scopes.prefix + name
        uses = self._uses_of_name.get(name.lower(), 0)
        while unique.lower() in self._uses_of_name:
            unique = f"{name}_{uses}"
            uses += 1
        if mark_as_used:
            self._uses_of_name[name.lower()] = uses
            self._uses_of_name[unique.lower()] = 1
        return unique

    @contextmanager
    def _scope(self, field: str, value: Any) -> Iterator[Any]:
        outer = getattr(self.scopes, field)
        setattr(self.scopes, field, value)
        try:
            yield value
        finally:
            setattr(self.scopes, field, outer)

    def name_scope(self, name: str | None) -> Any:
        """A `with` block that prefixes node names. A name that ends in `/` is used exactly; None clears the prefix."""
        return self._scope(
            "prefix", name if name and name.endswith("/") else f"{self.unique_name(name)}/" if name else ""
        )

    def control_dependencies(self, control_inputs: Iterable[Any] | None) -> Any:
        """A `with` block whose nodes run only after the given ones. None clears the outer blocks' list."""
        if control_inputs is None:
            return self._scope("control_inputs", ())
        nodes = [item if isinstance(item, Operation) else getattr(item, "op", None) for item in control_inputs]
        own = [node for node in nodes if node is not None and node.graph is self]
        return self._scope("control_inputs", tuple(dict.fromkeys([*self.scopes.control_inputs, *own])))

    def recomputing(self) -> Any:
        """A `with` block whose nodes a separate backward pass runs again, instead of storing their outputs."""
        return self._scope("is_recomputed", True)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A `with` block whose nodes and functions are taken out again if it raises."""
        count, library, uses_of_name = len(self.nodes), dict(self.library), dict(self._uses_of_name)
        try:
            yield
        except BaseException:
            while len(self.nodes) > count:
                self.nodes.popitem()
            self.library, self._uses_of_name = library, uses_of_name
            raise

    def as_graph_def(self, from_version: int | None = None, add_shapes: bool = False) -> Any:
        """The graph as a GraphDef; with `add_shapes`, each node records the static shapes of its outputs."""
        # The file formats build on graphs, so they are looked up only now.
        return importlib.import_module("tinflow_runtime.formats.exporter").as_graph_def(self, add_shapes)

    def finalize(self) -> None:
        """Makes the graph read-only."""
        self.finalized = True

    def get_operations(self) -> list[Operation]:
        """The nodes, in order of creation."""
        return list(self.nodes.values())

    def get_operation_by_name(self, name: str) -> Operation:
        """The node of this name."""
        if ":" in name:
            raise ValueError(f"{name!r} names a tensor, not an operation")
        if name not in self.nodes:
            raise KeyError(f"The graph has no operation named {name!r}")
        return self.nodes[name]

    def get_tensor_by_name(self, name: str) -> SymbolicTensor:
        """The tensor of this name, such as `add:0`."""
        node, colon, index = name.rpartition(":")
        if not colon or not index.isdigit():
            raise ValueError(f"{name!r} is not a tensor's name, which has the form 'operation:index'")
        outputs = self.get_operation_by_name(node).outputs
        if int(index) >= len(outputs):
            raise KeyError(f"The graph has no tensor named {name!r}: that operation has {len(outputs)} outputs")
        return outputs[int(index)]


def default_graph() -> Graph | None:
    """The graph to which this thread is adding ops, if any."""
    tracer = current().tracer
    return tracer if isinstance(tracer, Graph) else None


def user_line() -> str | None:
    """The innermost `file:line` on the stack that is not tinflow's."""
    frame: Any = sys._getframe(1)
    while frame and is_internal(frame):
        frame = frame.f_back
    return frame and f"{frame.f_code.co_filename}:{frame.f_lineno}"
