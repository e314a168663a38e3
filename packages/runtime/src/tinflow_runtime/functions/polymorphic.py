"""`tf.function`."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, overload

from tinflow_runtime.core import EagerTensor
from tinflow_runtime.core.tracebacks import user_facing
from tinflow_runtime.functions import nest
from tinflow_runtime.functions._calls import MISSING, Arguments, Caller, Parameters, describe
from tinflow_runtime.functions.autograph import converted
from tinflow_runtime.functions.concrete import ConcreteFunction, fit, same_tensors
from tinflow_runtime.functions.tensor_spec import TensorSpec
from tinflow_runtime.functions.traces import Traces


class PolymorphicFunction(Caller):
    """A Python function that is traced into a graph for each kind of call, and then runs as that graph.

    As a method, it has separate traces for each instance, which go when the instance does.
    """

    _table: Traces

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Sequence[Any] | None = None,
        autograph: bool = True,
        reduce_retracing: bool = False,
    ) -> None:
        if not callable(python_function):
            raise TypeError(f"tf.function needs something to call, but was given {python_function!r}")
        if input_signature is not None and not (
            isinstance(input_signature, list | tuple)
            and all(isinstance(leaf, TensorSpec) for leaf in nest.flatten(input_signature, expand_composites=True))
        ):
            raise TypeError(f"input_signature must be a list of (nests of) TensorSpecs, but is {input_signature!r}")
        update_wrapper(self, python_function, updated=())
        self.name = self.__name__ = getattr(python_function, "__name__", type(python_function).__name__)
        self.input_signature = None if input_signature is None else tuple(input_signature)
        self._function, self._autograph, self._reduce_retracing = python_function, autograph, reduce_retracing
        self._table = Traces(self.name, _parameters(python_function), reduce_retracing)
        self._method_tables = {}

    @property
    def python_function(self) -> Callable[..., Any]:
        """The function as it was written."""
        return self._function if self._instance is None else MethodType(self._function, self._instance)

    @property
    def parameters(self) -> Parameters:
        """The Python function's parameters."""
        return self._table.parameters

    @user_facing
    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Returns the trace for these arguments, in which a `TensorSpec` may stand for a tensor."""
        if self.input_signature is not None and not args and not kwargs:
            args = self.input_signature
        args, kwargs = self._table.parameters.bind(args, kwargs)
        return self._resolve(args, kwargs, describe(args, kwargs), exact=True)[0]

    def concrete_functions(self) -> list[ConcreteFunction]:
        """The traces made so far."""
        return [trace for family in list(self._table.families.values()) for trace in family.values()]

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        """The signature of each trace, as text."""
        return "\n\n".join(trace.pretty_printed_signature() for trace in self.concrete_functions())

    def experimental_get_tracing_count(self) -> int:
        """How many times the Python function has been traced."""
        return self._table.count

    @user_facing
    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any], arguments: Arguments) -> Any:
        if any(isinstance(tensor, TensorSpec) for tensor in arguments.tensors):
            raise TypeError(f"{self.name} was called with a TensorSpec, which only get_concrete_function takes")
        trace, tensors = self._resolve(args, kwargs, arguments, exact=False)
        if same_tensors(tensors, arguments.tensors):
            self._table.remember(arguments, trace)
        return trace.call_flat(tensors, any(type(tensor) is not EagerTensor for tensor in tensors))

    def _resolve(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], arguments: Arguments, exact: bool
    ) -> tuple[ConcreteFunction, list[Any]]:
        """Returns the trace for a bound call, and the tensors to pass to it."""
        tensors = arguments.tensors
        if (signature := self.input_signature) is not None:
            specs, layout = nest.split(signature, expand_composites=True)
            try:
                values = nest.flatten_up_to(layout, args[: len(signature)])
            except ValueError as error:
                raise TypeError(f"The arguments of {self.name} do not fit its input_signature: {error}") from None
            rest = args[len(signature) :]
            tensors = [fit(value, spec, self.name) for value, spec in zip(values, specs, strict=True)]
            tensors += describe(rest, kwargs).tensors
            args = (*signature, *rest)
            arguments = describe(args, kwargs)
        return self._table.get(self._body, (args, kwargs), arguments, tensors, exact), tensors

    def _body(self, /, *args: Any, **kwargs: Any) -> Any:
        return (converted(self.python_function) if self._autograph else self.python_function)(*args, **kwargs)

    def _table_for(self, instance: Any) -> Traces:
        table = Traces(self.name, _parameters(MethodType(self._function, instance)), self._reduce_retracing)
        try:
            table.owner = weakref.ref(instance, partial(self._method_tables.pop, id(instance)))
        except TypeError:
            table.owner = instance  # Kept alive, so that no other object takes its address.
        return self._method_tables.setdefault(id(instance), table)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PolymorphicFunction) and self._table is other._table

    def __hash__(self) -> int:
        return id(self._table)

    def __reduce__(self) -> tuple[Any, ...]:
        return PolymorphicFunction, (
            self.python_function,
            self.input_signature,
            self._autograph,
            self._reduce_retracing,
        )

    def __repr__(self) -> str:
        return f"<tf.function {self.name}>"


def _listed_parameters(function: Callable[..., Any], follow_wrapped: bool) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):
        return []


def _parameters(function: Callable[..., Any]) -> Parameters:
    listed = _listed_parameters(function, follow_wrapped=False)
    if all(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in listed):
        # A decorator that passes on anything. It may supply arguments itself, so the defaults are not for us to fill.
        listed = [p.replace(default=p.empty) for p in _listed_parameters(function, follow_wrapped=True)]
    positional = [p for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return Parameters(
        tuple(p.name for p in positional),
        tuple(MISSING if p.default is p.empty else p.default for p in positional),
        {p.name: p.default for p in listed if p.kind is p.KEYWORD_ONLY and p.default is not p.empty},
    )


@overload
def function(func: Callable[..., Any], *args: Any, **options: Any) -> PolymorphicFunction: ...
@overload
def function(func: None = None, *args: Any, **options: Any) -> Callable[[Callable[..., Any]], PolymorphicFunction]: ...
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: Any = None,
) -> Any:
    """Compiles a Python function, by tracing it once for each combination of dtypes, shapes and Python values.

    With an `input_signature` there is one trace, for those specs. `reduce_retracing` makes sizes unknown once they
    have been seen to vary. `autograph` lets `if`, `while` and `for` work on tensors. Every function is compiled, so
    `jit_compile` and the experimental hints change nothing.
    """
    decorate = partial(
        PolymorphicFunction,
        input_signature=input_signature,
        autograph=autograph,
        reduce_retracing=reduce_retracing or bool(experimental_relax_shapes),
    )
    return decorate if func is None else decorate(func)
