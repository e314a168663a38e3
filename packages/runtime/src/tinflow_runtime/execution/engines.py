"""Tracing contexts, and the registry of the engines that make them.

Code written against `context.operation()`, or against plain tf functions inside `with context:`, runs on an eager
`Context` and is traced by a `TracingContext`. On either, a gradient tape records it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias

from tinflow_env.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError, UnimplementedError
from tinflow_runtime.core import (
    EagerTensor,
    Function,
    FunctionGraph,
    Spec,
    SymbolicTensor,
    Tensor,
    TensorShape,
    current,
    execute,
)
from tinflow_runtime.core.dtypes import as_dtype
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.execution.description import Description
from tinflow_runtime.execution.library import FunctionLibrary


class TracingContext:
    """Collects ops into a function. This is the `graphdef` engine; another overrides `build`."""

    def __init__(self, name: str) -> None:
        self.graph = FunctionGraph(name)
        self.functions = FunctionLibrary()
        self._scopes: list[tracing] = []

    def add_parameter(self, dtype: Any, shape: Any = None, name: str | None = None) -> SymbolicTensor:
        """Adds the function's next input, whose shape may be partly or wholly unknown."""
        self._check_unfinished()
        return self.graph.parameter(Spec(as_dtype(dtype), TensorShape(shape).as_dims()), name)

    def operation(self, op_type: str | None = None) -> TracingOp:
        """A builder for one node. Given an op type, it is already reset to that and named after it."""
        self._check_unfinished()
        builder = TracingOp(self)
        return builder if op_type is None else builder.reset(op_type).set_name(op_type.lstrip("_"))

    def finalize(self, outputs: Iterable[Tensor]) -> Function:
        """Consumes the context, and returns the function from its parameters to `outputs`."""
        self._check_unfinished()
        results = list(outputs)
        if any(isinstance(tensor, EagerTensor) for tensor in results):
            raise UnimplementedError("A traced function cannot return an eager tensor")
        function = self.graph.finish(results)
        if self.graph.captures:
            raise InvalidArgumentError(f"{self.graph.name} uses eager tensors or variables; make them parameters")
        self.graph.finalize()
        function.name = self.graph.name
        return self.build(function)

    def build(self, function: Function) -> Function:
        """Turns the finished trace into this engine's kind of function."""
        return function

    def _check_unfinished(self) -> None:
        if self.graph.finalized:
            raise FailedPreconditionError(f"The tracing context {self.graph.name!r} has been finalized")

    def __enter__(self) -> Self:
        self._check_unfinished()
        self._scopes.append(self.graph.as_default())
        self._scopes[-1].__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._scopes.pop().__exit__()


class TracingOp(Description):
    """Builds one node, in this order: `reset`, `set_name`, attrs and inputs, `execute`."""

    def __init__(self, context: TracingContext) -> None:
        super().__init__(context.functions)
        self.context = context
        self._name: str | None = None
        self._spent = False

    def reset(self, op_type: str) -> Self:
        """Chooses the op."""
        if self._name is not None:
            raise FailedPreconditionError("A tracing op is single-use, and cannot be reset once it is named")
        self._start(op_type)
        return self

    def set_name(self, name: str) -> Self:
        """Names the node; a suffix is added if that name is taken."""
        if self._target is None or self._name is not None:
            raise FailedPreconditionError("A tracing op is named once, after reset")
        self._name = name
        return self

    def _check_open(self) -> None:
        if self._name is None or self._spent:
            raise FailedPreconditionError("A tracing op takes attrs and inputs after set_name, and executes once")

    def _tensor(self, value: Any) -> Tensor:
        if not isinstance(value, SymbolicTensor) or value.graph is not self.context.graph:
            raise InvalidArgumentError(f"A tracing op takes only its own context's tensors, not {value!r}")
        return value

    def execute(self) -> tuple[Tensor, ...]:
        """Adds the node, and returns its flat outputs."""
        if self._name is None:
            raise InvalidArgumentError("A tracing op must be named before it is executed")
        self.context._check_unfinished()
        call, self._spent = self._call(), True
        state = current()
        outer, state.tracer = state.tracer, self.context.graph
        try:
            return execute(*call, self._name)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(str(error)) from None
        finally:
            state.tracer = outer


#: Makes a tracing context for a function of the given name.
Factory: TypeAlias = Callable[[str], TracingContext]


class EngineRegistry:
    """Tracing engines by name."""

    def __init__(self) -> None:
        self._factories: dict[str, Factory] = {}
        self._default: Factory | None = None

    def register(self, name: str, factory: Factory) -> None:
        """Adds an engine. Registering the same factory again does nothing."""
        if self._factories.setdefault(name, factory) is not factory:
            raise AlreadyExistsError(f"Another tracing engine is already registered as {name!r}")

    def select(self, name: str) -> None:
        """Makes an engine the default."""
        self._default = self._find(name)

    def create_function(self, name: str, engine: str | None = None) -> TracingContext:
        """A context in which to trace a function of this name, from the named engine or the default one."""
        factory = self._default if engine is None else self._find(engine)
        if factory is None:
            raise FailedPreconditionError("No tracing engine is the default; select one")
        return factory(name)

    def _find(self, name: str) -> Factory:
        if name not in self._factories:
            known = ", ".join(sorted(self._factories))
            raise InvalidArgumentError(f"No tracing engine is registered as {name!r} (available: {known})")
        return self._factories[name]


def _onnx(name: str) -> TracingContext:
    from tinflow_runtime.execution.onnx import OnnxContext

    return OnnxContext(name)


#: The process's registry.
engines = EngineRegistry()
engines.register("graphdef", TracingContext)
engines.register("onnx", _onnx)
engines.select("graphdef")
