"""What a loaded model is made of. A function is converted when it is first used, since most never are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

from tinflow_env.errors import InvalidArgumentError, UnimplementedError
from tinflow_runtime.core import Function, Spec, Tensor, Variable, dtypes
from tinflow_runtime.core.collector import uncollected
from tinflow_runtime.core.tracking import CHECKPOINT, SAVED_MODEL, AutoTrackable, Trackable
from tinflow_runtime.formats.builder import build_function
from tinflow_runtime.formats.checkpoints.resource import Resource
from tinflow_runtime.formats.files import blaming
from tinflow_runtime.formats.library import Library
from tinflow_runtime.formats.nodes import Body
from tinflow_runtime.formats.opaque import check_runnable
from tinflow_runtime.formats.saved_model.structures import read_structure
from tinflow_runtime.functions import ConcreteFunction, TensorSpec, nest
from tinflow_runtime.functions._calls import MISSING, Parameters, describe
from tinflow_runtime.functions.concrete import same_tensors

Signature = tuple[tuple[Any, ...], dict[str, Any]]


class LoadedObject(AutoTrackable):
    """An object of a loaded model. Its attributes are the variables, functions and objects that were saved in it."""

    def __repr__(self) -> str:
        return f"<loaded object with {', '.join(name for name in vars(self) if not name.startswith('_'))}>"


class CallableObject(LoadedObject):
    """One whose `__call__` was saved."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class LoadedResource(LoadedObject, Resource):
    """One that was saved as a resource."""


class LoadedTuple(list[Any]):
    """A saved tuple. The fields of a named one are its attributes."""


class UnsupportedObject(Trackable):
    """Stands for a variable, constant or resource that tinflow cannot load. Using or saving it raises the reason."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __repr__(self) -> str:
        return f"<unsupported object: {self._reason}>"

    def raise_error(self) -> NoReturn:
        """Raises UnimplementedError."""
        raise UnimplementedError(self._reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.raise_error()

    _as_tensor = raise_error

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> NoReturn:
        self.raise_error()  # A save that left the object out would lose its value.


class Asset(Trackable):
    """A file that came with the model. `asset_path` is a string tensor."""

    def __init__(self, asset_path: Tensor) -> None:
        self.asset_path = asset_path

    def _as_tensor(self) -> Tensor:
        return self.asset_path


class LoadedFunction(ConcreteFunction):
    """A function of a loaded model, with one signature.

    `prerequisites` are functions that had to run at load and could not, so that this one cannot either.
    """

    #: The SavedConcreteFunction message, if the function is from a TF2 model and the file records its signature.
    saved_trace: Any = None

    def __init__(
        self,
        library: Library,
        path: str,
        body: Body,
        captures: Sequence[Tensor],
        signature: Signature,
        outputs: Any,
        names: Sequence[str] = (),
        prerequisites: Sequence[Function] = (),
    ) -> None:
        self._source = library, path, body, captures, signature, outputs, names, prerequisites
        self.prerequisites, self._path, self._checked = prerequisites, path, False
        with blaming(path), uncollected():
            handles = list(library.extent(body).handles.values())
            given = [leaf.spec for leaf in nest.flatten(signature) if isinstance(leaf, TensorSpec)]
            specs: list[Spec] = [*given, *(tensor.spec.without_value() for tensor in captures)]
            function = build_function(library, body, specs, handles, len(captures))
            outputs = nest.map_structure(lambda leaf: leaf if isinstance(leaf, TensorSpec) else None, outputs)
            if sum(leaf is not None for leaf in nest.flatten(outputs)) != len(function.outputs):
                raise InvalidArgumentError(f"{body.name} does not have the results that its signature lists")
        super().__init__(function, [*captures, *handles], signature, outputs, names)

    def check(self) -> None:
        """Raises if the function cannot run, listing all the ops that it lacks."""
        check_runnable(self._path, self.function, *self.prerequisites)
        self._checked = True

    def flat_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        # A function that was traced for variables takes their handles.
        if any(spec.dtype is dtypes.resource for spec in self.input_specs):
            args, kwargs = nest.map_structure(lambda x: x.handle if isinstance(x, Variable) else x, (args, kwargs))
        return super().flat_arguments(args, kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._checked:
            self.check()
        try:
            return ConcreteFunction.__call__(self, *args, **kwargs)
        except TypeError as mismatch:
            # The shapes in a signature are often narrower than what the ops take, and TensorFlow lets the ops decide.
            if self._any_shape is self or not _fits(self._any_shape, args, kwargs):
                raise
            try:
                return self._any_shape(*args, **kwargs)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"{mismatch}, and then: {error.message}") from None

    @cached_property
    def _any_shape(self) -> LoadedFunction:
        library, path, body, captures, signature, *rest = self._source
        wider = nest.map_structure(
            lambda x: TensorSpec(None, x.dtype, x.name) if isinstance(x, TensorSpec) else x, signature
        )
        if all(spec.shape.rank is None for spec in self.input_specs):
            return self
        return LoadedFunction(library, path, body, captures, wider, *rest)  # type: ignore[arg-type]


def _fits(function: ConcreteFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        function.flat_arguments(args, kwargs)
    except TypeError:
        return False
    return True


class LazyFunction:
    """Stands for a function with one signature, and converts it when it is first called or looked at."""

    def __init__(self, make: Callable[[], LoadedFunction]) -> None:
        self._make = make

    @cached_property
    def concrete(self) -> LoadedFunction:
        """The function itself."""
        return self._make()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.concrete(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.concrete, name)


class Signatures(Trackable, Mapping[str, LoadedFunction]):
    """A model's signatures by key."""

    def __init__(self) -> None:
        self.lazy: dict[str, Any] = {}

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[Any, Any]:
        return dict(self.lazy) if save_type == SAVED_MODEL else {}

    def __getitem__(self, key: str) -> LoadedFunction:
        if key not in self.lazy:
            raise KeyError(f"the model has no signature {key!r}; it has {sorted(self.lazy)}")
        return self.lazy[key].concrete

    def __contains__(self, key: object) -> bool:
        return key in self.lazy

    def __iter__(self) -> Iterator[str]:
        return iter(self.lazy)

    def __len__(self) -> int:
        return len(self.lazy)

    def __repr__(self) -> str:
        return f"<signatures {list(self.lazy)}>"


def read_parameters(function_spec: Any) -> Parameters:
    """The Python parameters in a FunctionSpec, without `self`."""
    spec = read_structure(function_spec.fullargspec)
    names = tuple(getattr(spec, "args", None) or ())[int(function_spec.is_method) :]
    defaults = (MISSING,) * len(names) + tuple(getattr(spec, "defaults", None) or ())
    return Parameters(names, defaults[len(defaults) - len(names) :], getattr(spec, "kwonlydefaults", None) or {})


class RestoredFunction:
    """A saved `tf.function`. It has the traces that were saved, and cannot make new ones."""

    def __init__(
        self, name: str, path: str, function_spec: Any, traces: Sequence[tuple[Callable[[], Signature], LazyFunction]]
    ) -> None:
        self.name, self._path, self.function_spec, self._traces = name, path, function_spec, traces
        self._recent: dict[Any, LoadedFunction] = {}

    @cached_property
    def parameters(self) -> Parameters:
        """The parameters of the Python function that was saved."""
        with blaming(self._path):
            return read_parameters(self.function_spec)

    @property
    def input_signature(self) -> Any:
        """The `input_signature` that the function was declared with, if any."""
        with blaming(self._path):
            return read_structure(self.function_spec.input_signature)

    @property
    def concrete_functions(self) -> list[LoadedFunction]:
        """The saved traces."""
        return [trace.concrete for _, trace in self._traces]

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> LoadedFunction:
        """The saved trace that takes these arguments, in which a `TensorSpec` may stand for a tensor."""
        if not args and not kwargs and (len(self._traces) == 1 or self.input_signature is not None):
            return self._traces[0][1].concrete
        return self._choose(*self.parameters.bind(args, kwargs))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self.parameters.bind(args, kwargs)
        given = describe(args, kwargs)
        if (function := self._recent.get(given.key())) is not None:
            return function.call_flat(given.tensors, given.symbolic)
        function = self._choose(args, kwargs)
        function.check()
        tensors = function.flat_arguments(args, kwargs)
        if same_tensors(tensors, given.tensors) and len(self._recent) < 1024:
            self._recent[given.key()] = function
        return function.call_flat(tensors)

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LoadedFunction:
        signatures = [signature() for signature, _ in self._traces]
        # A trace for these very Python values goes before one to which they would have to be converted.
        for converting in (False, True):
            for signature, (_, trace) in zip(signatures, self._traces, strict=True):
                if _may_take(signature, (args, kwargs), converting) and _fits(trace.concrete, args, kwargs):
                    return trace.concrete
        shown = nest.map_structure(
            lambda x: TensorSpec(x.shape, x.dtype) if isinstance(x, Tensor) else x, (args, kwargs)
        )
        options = "".join(f"\n  {signature}" for signature in signatures) or " none"
        raise ValueError(
            f"Could not find matching concrete function to call: {self.name} was given the arguments and keywords "
            f"{shown}, and was saved for these:{options}"
        )


def _may_take(signature: Signature, call: Signature, converting: bool) -> bool:
    """A first look at a trace that spares converting it."""
    traced, layout = nest.split(signature)
    try:
        values = nest.flatten_up_to(layout, call)
    except ValueError:
        return False
    return all(
        (converting or hasattr(value, "dtype"))
        if isinstance(leaf, TensorSpec)
        else describe((value,), {}).key() == describe((leaf,), {}).key()
        for leaf, value in zip(traced, values, strict=True)
    )
