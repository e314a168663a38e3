"""The op table. An op is defined once, by one of three decorators, under TensorFlow's name for it.

- `primitive` decorates a shape rule and is given a NumPy kernel. The compiler may also know how to lower it.
- `host` decorates a NumPy kernel, and may be given a shape rule.
- `composite` decorates a body written in other ops, and may be given a shape rule.

The decorated function's keyword-only parameters are the op's attrs. A kernel or rule that is passed in receives
those of them that it names. Inputs listed in `by_value` arrive as Python numbers and lists in all three. A rule
returns each output's dims (in a list, if the op does not have exactly one), or a whole `Spec`.
Other keywords restrict type variables, as in `T=FLOATS`. Names that start with `_` are not TensorFlow's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from tinflow_env.errors import InvalidArgumentError, OpError, ResourceExhaustedError, UnknownError
from tinflow_runtime.core import dtypes, engine
from tinflow_runtime.core._conversion import convert
from tinflow_runtime.core._dispatch import Dispatchable, current, raw
from tinflow_runtime.core._kernels import KernelCall, Plan
from tinflow_runtime.core._keys import describe_call
from tinflow_runtime.core._loops import LARGE, Loops
from tinflow_runtime.core._tensors import Operand, Tensor
from tinflow_runtime.core.dims import UNKNOWN, NotKnown
from tinflow_runtime.core.dtypes import DType
from tinflow_runtime.core.signature import Parameter, Signature, flatten
from tinflow_runtime.core.spec import Spec
from tinflow_runtime.core.tensor_shape import TensorShape

#: Every op by name.
OPS: Mapping[str, Op] = vars(raw)
#: Stands for the default of an attr that has none.
REQUIRED: Any = object()

_PLAIN_ATTRS = (bool, int, float, str, bytes, DType, TensorShape, type(None))
# TensorFlow's names for the inputs that must lie within an axis or a range.
_INDEX_INPUTS = frozenset({
    "a_indices", "arr", "begin", "box_ind", "index", "indices", "labels", "labels_indices", "partitions", "segment_ids",
    "seq_lengths", "sp_indices", "sparse_indices",
})  # fmt: skip
_VARIADIC_KEYWORDS = 0x08
_INFERENCES_KEPT = 1024


class Op(Dispatchable):
    """One entry of the table. Calling it executes it: `raw.Sum(x, [0], keep_dims=True)`.

    A `stateful` op has an effect, or may give another result each time, so it is never dropped, merged or moved.
    `checked` names the inputs of which the op refuses some values; by default, those that hold indices.
    `value` gives the output's value from what is known of the inputs, for an op that does not read theirs.
    `fallback` is a shape rule over the bare tensors, for when too little is known of them for the `rule`.
    """

    #: A ufunc that does what the op does wherever the inputs broadcast.
    ufunc: np.ufunc | None = None
    _checked_inputs: Collection[str] = ()

    def __init__(
        self,
        text: str,
        definition: Callable[..., Any] | None,
        *,
        kernel: Callable[..., Any] | None = None,
        body: Callable[..., Any] | None = None,
        rule: Callable[..., Any] | None = None,
        value: Callable[..., Any] | None = None,
        fallback: Callable[..., Any] | None = None,
        by_value: Iterable[str] = (),
        stateful: bool = False,
        checked: Collection[str] = _INDEX_INPUTS,
        **allowed: frozenset[DType],
    ) -> None:
        self.name = text.partition("(")[0]
        self.kernel, self.body, self.rule, self.value, self.stateful = kernel, body, rule, value, stateful
        self.fallback, self._checked_inputs = fallback, checked
        self.ufunc = kernel if isinstance(kernel, np.ufunc) else None
        #: Given the operands of an eager call, may return a quicker kernel, or a `Plan`, for calls like it.
        self.shortcut: Callable[..., Any] | None = None
        self._declaration = text, definition, tuple(by_value), allowed
        if self.name in OPS:
            raise ValueError(f"op {self.name} is defined twice")
        setattr(raw, self.name, self)

    def prepare(self) -> Op:
        """Reads the declaration. That waits for first use, so that importing hundreds of ops stays cheap."""
        if self.ready:
            return self
        text, definition, by_value, allowed = self._declaration
        self._signature = signature = Signature(text, allowed)
        defaults = getattr(definition, "__kwdefaults__", None) or {}
        self.defaults = {name: defaults.get(name, REQUIRED) for name in _keywords(definition)}
        self.by_value = tuple(parameter.name in by_value for parameter in signature.inputs)
        self.input_types = tuple(None if p.is_list else p.dtype or sys.intern(p.variable) for p in signature.inputs)
        self.lists_stand_alone = not any(p.is_list and p.variable in self.input_types for p in signature.inputs)
        self.single_output = len(signature.outputs) == 1 and not signature.outputs[0].is_list
        self.plans = {}
        self._inferred: dict[bytes | None, list[Spec]] = {}
        if self.ufunc is not None:
            first = signature.inputs[0]
            takes = {first.dtype} if first.dtype else signature.allowed.get(first.variable, dtypes.REALS)
            self.loops = Loops(self.ufunc, takes, signature.outputs[0].dtype is dtypes.bool)
        self.ready = True
        return self

    @property
    def signature(self) -> Signature:
        """The op's inputs and outputs."""
        return self.prepare()._signature

    def annotation(self, attr: str) -> str:
        """How the definition declares an attr's type, or else the type of its default."""
        declared = getattr(self._declaration[1], "__annotations__", {}).get(attr)
        return str(declared or type(self.prepare().defaults.get(attr)).__name__)

    def checks_values(self, args: tuple[Any, ...]) -> bool:
        """Returns whether a call checks values that its shape rule has not seen, and so must run even if unused."""
        return any(
            not (by_value and _is_static(tensor.spec) and all(x.spec.is_concrete for x in flatten(args)))
            for parameter, arg, by_value in zip(self.signature.inputs, args, self.by_value, strict=True)
            if parameter.name in self._checked_inputs
            for tensor in flatten([arg])
        )

    def convert_args(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Makes tensors of all arguments. A Python value takes the dtype of a tensor with the same type variable."""
        inputs = self.signature.inputs
        if len(args) != len(inputs):
            raise TypeError(f"{self.name} takes the inputs {[p.name for p in inputs]}, but was given {len(args)}")
        groups = [list(arg) if p.is_list else [arg] for p, arg in zip(inputs, args, strict=True)]
        types: dict[str, DType] = {}
        for parameter, group in zip(inputs, groups, strict=True):
            for item in group:
                if isinstance(item, Operand):
                    types.setdefault(parameter.variable, item.dtype)
        converted = [tuple([self._convert(p, item, types) for item in g]) for p, g in zip(inputs, groups, strict=True)]
        return tuple([group if p.is_list else group[0] for p, group in zip(inputs, converted, strict=True)])

    def _convert(self, parameter: Parameter, value: Any, types: dict[str, DType]) -> Tensor:
        if parameter.dtype or parameter.is_mixed:
            return convert(value, parameter.dtype)
        dtype = types.get(parameter.variable)
        # Left alone, an empty list would become float32.
        if (
            dtype is None
            and not hasattr(value, "dtype")
            and self._signature.allowed.get(parameter.variable) == dtypes.INDICES
            and _is_empty(value)
        ):
            dtype = dtypes.int32
        tensor = convert(value, dtype)
        types.setdefault(parameter.variable, tensor.dtype)
        return tensor

    def output_dtypes(self, args: tuple[Any, ...], attrs: dict[str, Any]) -> tuple[DType, ...]:
        """Checks the attrs' names and the inputs' dtypes, and returns the dtypes of the outputs."""
        for name, value in attrs.items():
            if name not in self.defaults:
                raise InvalidArgumentError(f"there is no attr {name!r}; the attrs are {list(self.defaults)}")
            if value is REQUIRED:
                raise InvalidArgumentError(f"the attr {name!r} is missing")
        return self._signature.output_dtypes({**attrs, **self._signature.bind(args)})

    def infer(self, args: tuple[Any, ...], attrs: dict[str, Any]) -> list[Spec]:
        """Checks a call against the signature and the shape rule, and returns what they say of each output."""
        key = describe_call(args, self.by_value, attrs)
        if (specs := self._inferred.get(key)) is None:
            specs = self._infer(args, attrs)
            if len(self._inferred) >= _INFERENCES_KEPT:
                self._inferred.clear()
            if key is not None:
                self._inferred[key] = specs
        return specs.copy()

    def _infer(self, args: tuple[Any, ...], attrs: dict[str, Any], types: tuple[DType, ...] = ()) -> list[Spec]:
        try:
            types = types or self.output_dtypes(args, attrs)
            try:
                shapes = self.rule and self.bound(self.rule, attrs)(*self.operands(args, partly_known=True))
            except NotKnown:
                rough = self.fallback and self.bound(self.fallback, attrs)(*args)
                shapes = rough if self.single_output else [rough] * len(types)
        except (OpError, ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            raise self.failure(error, args) from None
        shapes = [shapes] * len(types) if self.single_output or shapes is None else shapes
        return [s if isinstance(s, Spec) else Spec(dtype, s) for dtype, s in zip(types, shapes, strict=True)]

    def operands(self, args: tuple[Any, ...], partly_known: bool = False) -> list[Any]:
        """Returns `args` with Python values in place of the by-value inputs, or raises `NotKnown`."""
        if True not in self.by_value:
            return list(args)
        return [
            _python_value(arg, partly_known) if by_value else arg
            for arg, by_value in zip(args, self.by_value, strict=True)
        ]

    def bound(self, function: Callable[..., Any], attrs: dict[str, Any]) -> Callable[..., Any]:
        """Returns `function` with those attrs filled in that it names."""
        if not attrs or (code := getattr(function, "__code__", None)) is None:
            return function
        wanted = attrs if code.co_flags & _VARIADIC_KEYWORDS else {name: attrs[name] for name in _keywords(function)}
        return partial(function, **wanted) if wanted else function

    def expand(self, args: tuple[Any, ...], attrs: dict[str, Any]) -> tuple[Tensor, ...]:
        """Executes a composite's body, in sight of the active recorders."""
        assert self.body is not None
        result = self.body(*self.operands(args), **attrs)
        return (result,) if self.single_output else tuple(result or ())

    def plan(self, args: tuple[Any, ...], attrs: dict[str, Any]) -> tuple[engine.Runner, bool]:
        """Checks an eager call. Returns what runs it, and whether calls of the same shapes and attrs may reuse that."""
        # A subclass that has attributes may own something, which the cache must not keep alive.
        items = flatten(list(attrs.values()))
        reusable = all(isinstance(item, _PLAIN_ATTRS) and not hasattr(item, "__dict__") for item in items)
        runner, is_pure = None, False
        try:
            types = self.output_dtypes(args, attrs)
        except OpError as error:
            # Only a graph reports a wrong dtype differently from a wrong shape.
            raise self.failure(InvalidArgumentError(error.message), args) from None
        # What a handle refers to is not part of a plan's key, so such a kernel checks its own inputs.
        if reusable and all(tensor.dtype.kind != "O" for tensor in flatten(args)):
            outputs = self._infer(args, attrs, types)
            is_pure = not self.stateful
            runner = engine.active.op_runner(self, args, attrs, outputs) if is_pure else None
        if runner is not None:
            return runner, reusable
        quick = self.shortcut and self.shortcut(*self.operands(args), **attrs)
        if quick and not isinstance(quick, Plan):
            return self.kernel_call(args, attrs, types, quick), reusable
        general = self.kernel_call(args, attrs, types) if self.kernel else partial(self._expand_unrecorded, attrs=attrs)
        if quick:
            quick.otherwise = general
        elif self.kernel is None and is_pure and all(x.array.size < LARGE for x in flatten(args)):
            from tinflow_runtime.core import _recipes  # It traces, and so builds on this module.

            quick = _recipes.write(self, args, attrs)
        return quick or general, reusable

    def kernel_call(
        self, args: tuple[Any, ...], attrs: dict[str, Any], types: tuple[DType, ...], kernel: Any = None
    ) -> KernelCall:
        """Binds the NumPy kernel to the attrs and by-value inputs of a checked call."""
        values = (value if wanted else None for value, wanted in zip(self.operands(args), self.by_value, strict=True))
        return KernelCall(self, kernel or self.bound(cast(Any, self.kernel), attrs), tuple(values), types)

    def _expand_unrecorded(self, args: tuple[Any, ...], attrs: dict[str, Any]) -> tuple[Tensor, ...]:
        state = current()
        recorders, state.recorders = state.recorders, ()
        try:
            return self.expand(args, attrs)
        except InvalidArgumentError as error:
            raise self.failure(error, args) from None
        finally:
            state.recorders = recorders

    def failure(self, error: Exception, args: tuple[Any, ...]) -> Exception:
        """Restates an error from this op's rule, kernel or body so that it names the op and its inputs."""
        if isinstance(error, OpError):
            if error.op is not None:
                return error
            kind = type(error)
        elif isinstance(error, MemoryError) or "too big" in str(error):
            kind = ResourceExhaustedError
        else:
            kind = (
                InvalidArgumentError
                if isinstance(error, ValueError | TypeError | LookupError | ArithmeticError)
                else UnknownError
            )
        inputs = ", ".join(repr(tensor.spec) for tensor in flatten(args)[:8])
        return kind(f"{self.name}({inputs}): {error}")

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def _keywords(function: Any) -> tuple[str, ...]:
    code = getattr(function, "__code__", None)
    return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount] if code else ()


def _is_empty(value: Any) -> bool:
    return isinstance(value, list | tuple | range | TensorShape) and all(map(_is_empty, value))


def _is_static(spec: Spec) -> bool:
    """Returns whether all of a tensor's elements are known."""
    return spec.value is not None and spec.value.dtype == spec.dtype.numpy


def _python_value(tensor: Any, partly_known: bool) -> Any:
    if type(tensor) is tuple:
        return [_python_value(item, partly_known) for item in tensor]
    spec = tensor.spec
    if spec.value is not None and (partly_known or _is_static(spec)):
        return spec.value.tolist()
    if partly_known and spec.is_concrete and np.prod(spec.dims) <= 1024:
        return np.full(spec.dims, UNKNOWN, object).tolist()
    raise NotKnown(f"the value of {tensor!r} is needed, but is only known when the graph runs")


def primitive(text: str, *, kernel: Callable[..., Any], **options: Any) -> Callable[[Callable[..., Any]], Op]:
    """Defines an op by its shape rule."""
    return lambda rule: Op(text, rule, kernel=kernel, rule=rule, **options)


def host(text: str, **options: Any) -> Callable[[Callable[..., Any]], Op]:
    """Defines an op by its NumPy kernel. Without a `rule`, the shapes of its outputs are unknown until it has run."""
    return lambda kernel: Op(text, kernel, kernel=kernel, **options)


def composite(text: str, **options: Any) -> Callable[[Callable[..., Any]], Op]:
    """Defines an op by other ops.

    The body always runs with every shape known, except to find static shapes (if there is no `rule`) and to be
    differentiated (if there is no gradient rule). There it may raise `NotKnown`.
    """
    return lambda body: Op(text, body, body=body, **options)
