"""The tracer that turns ops into ONNX nodes, and the table of how each op is turned."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import (
    OPS,
    Array,
    DType,
    EagerTensor,
    NotKnown,
    Op,
    Spec,
    Tensor,
    dims,
    dtypes,
    execute,
    raw,
    static_value,
    wrap,
)
from tinflow_runtime.core.function import get_callees
from tinflow_runtime.core.inference import Abstract, output_specs
from tinflow_runtime.core.signature import flatten
from tinflow_runtime.execution.handles import on_host
from tinflow_runtime.ops.sources import PASS_THROUGH

_F = TypeVar("_F", bound=Callable[..., Any])
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
#: ONNX cannot print, and the results do not depend on it.
_DROPPED = ("NoOp", "PrintV2")
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")
#: A constant result of up to this many elements is stored even if its inputs are smaller.
_SMALL = 1024
NOT_KNOWN = " (needs sizes or values that are not known)"

_lowerings: dict[str, Callable[..., Any]] = {}
_ops_accepting_strings: set[str] = set()


def lowering(op_names: str, accepts_strings: bool = False) -> Callable[[_F], _F]:
    """Decorates `function(tracer, *inputs, **attrs)`, which stands for the named ops and gets the attrs it names.

    It may add ONNX nodes with `tracer.node` and use other ops. It returns a name or a tensor for each output, or
    `NotImplemented` to leave a composite to its body. Unless `accepts_strings`, it is called only for real numbers.
    """

    def register(function: _F) -> _F:
        _lowerings.update(dict.fromkeys(op_names.split(), function))
        if accepts_strings:
            _ops_accepting_strings.update(op_names.split())
        return function

    return register


class Value(Abstract):
    """A tensor of the ONNX graph."""

    __slots__ = ("name",)

    def __init__(self, name: str, spec: Spec) -> None:
        super().__init__(spec)
        self.name = name


class Node(NamedTuple):
    """An ONNX node, or with a `problem` the place of an op that has none."""

    op_type: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]
    problem: str | None = None
    name: str | None = None


class OnnxTracer:
    """Computes what depends only on constants and variables, lowers what ONNX has, and expands the other composites.

    An op that is none of those does not stop the trace, so that all such ops can be reported together.
    """

    def __init__(self, prefix: str) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        #: The problems of ops with effects, which count whether or not an output depends on them.
        self.effects: list[str] = []
        #: The nodes that fail if a check does. Each gives an int64 zero otherwise.
        self.checks: list[Node] = []
        self._skip_condition: Tensor | None = None
        self._names = (f"{prefix}{number}" for number in itertools.count())
        self._constant_names: dict[Hashable, str] = {}
        self._within: list[str] = []

    def constant(self, tensor: EagerTensor) -> Tensor:
        return tensor

    def add(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: str | None) -> tuple[Tensor, ...]:
        if op.name in _DROPPED:
            return ()
        if op.name in PASS_THROUGH:
            return tuple(flatten(args))
        if op.name in _CALLS:
            return op.expand(args, attrs)
        inputs, specs = flatten(args), output_specs(op, args, attrs)
        if all(isinstance(x, EagerTensor) for x in inputs) and _worth_folding(op, inputs, specs):
            with on_host():
                return execute(op, args, attrs)
        if not op.stateful and all(static_value(Abstract(spec)) is not None for spec in specs):
            return tuple(wrap(spec.value, spec.dtype) for spec in specs)

        self._within.append(op.name)
        try:
            results = self._lower(op, args, attrs, {x.dtype for x in inputs} | {spec.dtype for spec in specs})
        except ValueError as error:
            # A body that meets an unknown size fails in converting it, if not in asking about it.
            if not isinstance(error, NotKnown) and all(x.spec.is_concrete for x in inputs):
                raise
            results = NOT_KNOWN
        finally:
            self._within.pop()
        if isinstance(results, str):
            return self._unsupported(op, inputs, attrs, specs, results)
        return tuple(map(_refined, results, specs))

    def _lower(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], types: set[DType]) -> list[Any] | str:
        """Returns the outputs, or why there are none."""
        if op.name in _lowerings:
            foreign = sorted(dtype.name for dtype in types if dtype.kind in "cSO")
            if foreign and op.name not in _ops_accepting_strings:
                return f" ({', '.join(foreign)})" if op.body is None or op.stateful else list(op.expand(args, attrs))
            result = op.bound(_lowerings[op.name], attrs)(self, *args)
            if result is not NotImplemented:
                return [result] if op.single_output else list(result)
        if op.body is None:
            return " (in this form)" if op.name in _lowerings else ""
        if op.name.endswith(("If", "Case", "While")) and not isinstance(args[0], EagerTensor):
            return " (control flow)"
        return list(op.expand(args, attrs))

    def _unsupported(
        self, op: Op, inputs: list[Tensor], attrs: dict[str, Any], specs: list[Spec], reason: str
    ) -> tuple[Tensor, ...]:
        # The user knows the op of the model, not the ones that it is made of.
        outer = [name for name in self._within if not name.endswith(("If", "Case"))]
        problem = outer[0] + (reason or f" (needs {op.name})") if outer else op.name + reason
        names = [next(self._names) for _ in specs]
        self.nodes.append(Node(op.name, [x.name for x in inputs if isinstance(x, Value)], names, {}, problem))
        if _writes(op, attrs, specs):
            self.effects.append(problem)
        elif _has_check(op, attrs):
            self.checks.append(self.nodes[-1])
        return tuple(map(Value, names, specs))

    def add_check(self, condition: Tensor, message: str) -> None:
        """Makes the model fail unless all of `condition` is true. Runtimes report `message` as the node's name."""
        holds = raw.All(raw.Reshape(condition, [-1]), 0) if condition.ndim != 0 else condition
        if self._skip_condition is not None:
            holds = raw.LogicalOr(holds, self._skip_condition)
        if isinstance(holds, Value):
            inputs, output = [self.name_of([0]), self.cast(~holds, dtypes.int64)], next(self._names)
            self.checks.append(Node("Gather", inputs, [output], {}, name=f"{message} ({output})"))
            self.nodes.append(self.checks[-1])
        elif not known(holds):
            raise InvalidArgumentError(f"The exported model would fail for every input: {message}")

    @contextmanager
    def skip_checks_if(self, condition: Tensor) -> Iterator[None]:
        """Checks that are added in this scope, which does not nest, pass if the scalar `condition` is true."""
        self._skip_condition = condition
        try:
            yield
        finally:
            self._skip_condition = None

    def node(self, op_type: str, *inputs: Any, **attrs: Any) -> str:
        """Adds a node with one output. See `node_with` for the inputs."""
        return self.node_with(1, op_type, *inputs, **attrs)[0]

    def node_with(self, count: int, op_type: str, *inputs: Any, **attrs: Any) -> list[str]:
        """Adds a node with `count` outputs. An input is a name, a tensor, None, or Python ints that become int64."""
        outputs = [next(self._names) for _ in range(count)]
        self.nodes.append(Node(op_type, [self.name_of(value) for value in inputs], outputs, attrs))
        return outputs

    def name_of(self, value: Any) -> str:
        """The name of anything that can be an input. Equal small constants are stored once."""
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, Value):
            return value.name
        array = value.array if isinstance(value, EagerTensor) else np.array(value, np.int64)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= _SMALL else id(array)
        if key not in self._constant_names:
            self._constant_names[key] = name = next(self._names)
            self.constants[name] = array
        return self._constant_names[key]

    def cast(self, value: Any, dtype: DType) -> str:
        """The name of `value` in another dtype."""
        if isinstance(value, Tensor):
            return self.name_of(value if value.dtype is dtype else raw.Cast(value, DstT=dtype))
        return self.node("Cast", value, to=dtype)

    def int64(self, values: Any) -> str:
        """The name of a tensor, or of a list of ints and scalar tensors, as the int64 that ONNX indexes with."""
        if isinstance(values, list | tuple):
            if not any(isinstance(item, Tensor) for item in values):
                return self.name_of(values)
            values = raw.Pack([raw.Cast(x, DstT=dtypes.int64) if isinstance(x, Tensor) else x for x in values])
        return self.cast(values, dtypes.int64)


def needed(nodes: list[Node], outputs: Iterable[str]) -> list[Node]:
    """The nodes on which the named outputs depend."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def _writes(op: Op, attrs: dict[str, Any], outputs: Sized) -> bool:
    """Whether an op is there for its effect, or calls a function with one that is."""
    if called := get_callees(attrs):
        return any(_writes(node.definition, node.attrs, node.outputs) for item in called for node in item.nodes)
    return op.stateful and not outputs and op.name not in _DROPPED + _CHECKS


def _has_check(op: Op, attrs: dict[str, Any]) -> bool:
    """Whether an op is a check, or calls a function that has one."""
    return op.name in _CHECKS or any(
        _has_check(node.definition, node.attrs) for callee in get_callees(attrs) for node in callee.nodes
    )


def _worth_folding(op: Op, inputs: list[Tensor], specs: list[Spec]) -> bool:
    if OPS.get(op.name) is not op or (op.stateful and op.name != "ReadVariableOp"):
        return False
    if op.name not in _lowerings or not all(spec.is_concrete for spec in specs):
        return True
    given = sum(math.prod(x.dims) for x in inputs)
    return sum(math.prod(spec.dims or ()) for spec in specs) <= max(given, _SMALL)


def _refined(result: Any, spec: Spec) -> Tensor:
    if isinstance(result, str):
        return Value(result, spec)
    if isinstance(result, EagerTensor):
        return result
    value = spec.value if result.spec.value is None else result.spec.value
    return Value(result.name, Spec(spec.dtype, dims.merge(spec.dims, result.known_dims), spec.contents, value))


def known(tensor: Tensor) -> Any:
    """The Python value of a tensor that ONNX takes as an attribute."""
    if (value := static_value(tensor)) is None:
        raise NotKnown("the value is needed")
    return value.tolist()


def sizes_of(x: Tensor) -> list[Any]:
    """Each size of a tensor: an int where it is known, and else a scalar tensor."""
    return [size if dims.known(size) else raw.Shape(x)[axis] for axis, size in enumerate(x.dims)]


def items_of(vector: Tensor) -> list[Any]:
    """Each element of an integer vector: an int where it is known, and else a scalar tensor."""
    items = [vector[position] for position in range(vector.dims[0])]
    return [known(item) if isinstance(item, EagerTensor) else item for item in items]
