"""One trace of a `tf.function`."""

from __future__ import annotations

import importlib
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

from tinflow_runtime.core import EagerTensor, Function, Graph, SymbolicTensor, Tensor, convert, dtypes
from tinflow_runtime.functions import keys, nest
from tinflow_runtime.functions._calls import MISSING, Parameters, Trace, describe
from tinflow_runtime.functions.tensor_spec import TensorSpec


class ConcreteFunction(Trace):
    """A graph function together with the structure of its arguments and results.

    `function` takes one input per `TensorSpec` in `signature`, an `(args, kwargs)` pair, and then the `captures`.
    It gives one output per leaf of `outputs` that is not None. `names` are those of the positional parameters.
    """

    def __init__(
        self,
        function: Function,
        captures: Sequence[Tensor],
        signature: tuple[tuple[Any, ...], dict[str, Any]],
        outputs: Any,
        names: Sequence[str] = (),
        graph: Graph | None = None,
    ) -> None:
        results, layout = nest.split(outputs, expand_composites=True)
        self._nest_results = _packer(layout, [result is not None for result in results])
        super().__init__(function, captures, None if layout.kind is None and function.outputs else self._nest_results)
        self.name = function.name
        self.graph = graph or next((tensor.graph for tensor in (*function.inputs, *function.outputs)), None)
        self.parameter_names = tuple(names[: len(signature[0])])
        leaves, self._layout = nest.split(signature, expand_composites=True)
        # The trace must not keep alive the objects whose end is to free it.
        self._leaves = [key if isinstance(key := keys.constant_key(x), keys.Identity) else x for x in leaves]
        self.input_specs: list[TensorSpec] = [leaf for leaf in leaves if isinstance(leaf, TensorSpec)]
        self._accepted: set[tuple[Any, ...]] = set()

    @property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The `(args, kwargs)` that were traced, with a `TensorSpec` for each tensor."""
        return self._layout.pack([x.get() if isinstance(x, keys.Identity) else x for x in self._leaves])

    @property
    def structured_outputs(self) -> Any:
        """The graph's output tensors, nested as the results are."""
        return self._nest_results(self.function.outputs)

    @property
    def output_shapes(self) -> Any:
        """The static shape of each result."""
        return nest.map_structure(lambda x: getattr(x, "shape", None), self.structured_outputs)

    @property
    def output_dtypes(self) -> Any:
        """The dtype of each result."""
        return nest.map_structure(lambda x: getattr(x, "dtype", None), self.structured_outputs)

    @property
    def inputs(self) -> list[SymbolicTensor]:
        """The graph's input tensors: the arguments, then the captures."""
        return list(self.function.inputs)

    @property
    def outputs(self) -> list[SymbolicTensor]:
        """The graph's output tensors."""
        return list(self.function.outputs)

    @property
    def captured_inputs(self) -> list[Tensor]:
        """The outside tensors that are passed after the arguments."""
        return list(self.captures)

    @property
    def function_def(self) -> Any:
        """The function as a FunctionDef."""
        # The file formats build on functions, so they are looked up only now.
        return importlib.import_module("tinflow_runtime.formats.exporter").as_function_def(self.function)

    @property
    def variables(self) -> tuple[Any, ...]:
        """The variables that the function uses."""
        cells = [x.spec.value[()] for x in self.captures if x.dtype is dtypes.resource and x.spec.value is not None]
        owners = [cell.owner() for cell in cells if getattr(cell, "owner", None)]
        return tuple(owner for owner in owners if owner is not None)

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        """The trainable ones among `variables`."""
        return tuple(variable for variable in self.variables if variable.trainable)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the arguments as they were traced, or just the tensors, by position or by their specs' names."""
        given = describe(args, kwargs)
        if given.key() in self._accepted:
            return self.call_flat(given.tensors, given.symbolic)
        tensors = self.flat_arguments(args, kwargs)
        if self._keeps_order(args, kwargs) and same_tensors(tensors, given.tensors) and len(self._accepted) < 1024:
            self._accepted.add(given.key())
        return self.call_flat(tensors, any(type(tensor) is not EagerTensor for tensor in tensors))

    def _keeps_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the order of the tensors is sure, even if this call happens to pass one tensor twice."""
        given = [id(leaf) for leaf in nest.flatten((args, kwargs), expand_composites=True)]
        return not kwargs or len(set(given)) == len(given)

    def flat_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        """Checks a call against the signature, and returns its tensors. Raises TypeError if it does not fit."""
        try:
            values = self._structured(args, kwargs)
        except TypeError:
            names = [spec.name for spec in self.input_specs[len(args) :]]
            if len(args) + len(kwargs) != len(self.input_specs) or set(names) != set(kwargs):
                raise
            values = [*args, *[kwargs[name] for name in names]]  # type: ignore[index]
        return [fit(value, spec, self.name) for value, spec in zip(values, self.input_specs, strict=True)]

    def _structured(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        traced_args, traced_kwargs = signature = self.structured_input_signature
        defaults = tuple(MISSING if _has_tensors(value) else value for value in traced_args)
        keyword_defaults = {name: value for name, value in traced_kwargs.items() if not _has_tensors(value)}
        bound = Parameters(self.parameter_names, defaults, keyword_defaults).bind(args, kwargs)
        try:
            values = nest.flatten_up_to(self._layout, bound)
        except ValueError as error:
            raise TypeError(f"The arguments do not fit {self.pretty_printed_signature()}: {error}") from None
        tensors = []
        for value, traced in zip(values, nest.flatten(signature, expand_composites=True), strict=True):
            if isinstance(traced, TensorSpec):
                tensors.append(value)
            elif describe((value,), {}).key() != describe((traced,), {}).key():
                raise TypeError(f"{self.name} was traced for the value {traced!r}, but was given {value!r}")
        return tensors

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        """The parameters and results, as text."""
        args, kwargs = self.structured_input_signature
        labels = [f"{name}=" for name in self.parameter_names] + [""] * len(args)
        parts = [f"{label}{value!r}" for label, value in zip(labels, args, strict=False)]
        parts += [f"{name}={value!r}" for name, value in kwargs.items()]
        results = nest.map_structure(
            lambda x: TensorSpec(x.shape, x.dtype) if isinstance(x, Tensor) else x, self.structured_outputs
        )
        return f"{self.name}({', '.join(parts)}) -> {results!r}"

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.pretty_printed_signature()}>"


def fit(value: Any, spec: TensorSpec, function_name: str) -> Any:
    """Returns `value` as a tensor that `spec` describes, or raises TypeError."""
    try:
        tensor = value if isinstance(value, TensorSpec) else convert(value, spec.dtype)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{function_name} takes {spec}, but was given {reprlib.repr(value)}: {error}") from None
    if not spec.is_compatible_with(tensor):
        raise TypeError(f"{function_name} takes {spec}, but was given a tensor of {tensor.spec}")
    return tensor


def same_tensors(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether checking a call's tensors left them as they were, so that the next such call can skip it."""
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))


def _has_tensors(structure: Any) -> bool:
    return any(isinstance(leaf, TensorSpec) for leaf in nest.flatten(structure, expand_composites=True))


def _packer(layout: nest.Layout, present: list[bool]) -> Callable[[Any], Any]:
    if all(present):
        is_flat = layout.kind in (tuple, list) and all(child.kind is None for child in layout.children)
        return layout.kind if is_flat else layout.pack
    if layout.kind is None:
        return lambda _: None

    def pack(outputs: Any) -> Any:
        remaining = iter(outputs)
        return layout.pack([next(remaining) if is_present else None for is_present in present])

    return pack
