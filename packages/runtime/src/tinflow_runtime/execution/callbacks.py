"""Python functions as ops, and who keeps them alive."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tinflow_env import errors
from tinflow_runtime.core import Array, DType, EagerTensor, Op, Tensor, convert, dtypes, host, raw, wrap
from tinflow_runtime.core._dispatch import get_interceptor
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.execution.handles import on_host

_STATUS_OF: dict[Any, type[errors.OpError]] = {
    (ValueError, TypeError): errors.InvalidArgumentError,
    StopIteration: errors.OutOfRangeError,
    MemoryError: errors.ResourceExhaustedError,
    NotImplementedError: errors.UnimplementedError,
    Exception: errors.UnknownError,
}


class Callback:
    """What an op calls back. A subclass overrides `__call__`, and may override `release`."""

    def __call__(self, inputs: list[Array], output_dtypes: tuple[DType, ...]) -> Sequence[EagerTensor]:
        """Computes the outputs. The arrays are the callback's own, to keep or to change."""
        raise NotImplementedError

    def release(self) -> None:
        """Is called exactly once, when the holder lets go."""


class CallbackHolder:
    """Owns at most one callback, and releases it when that is replaced or cleared, or when the holder is freed."""

    def __init__(self, callback: Callback | None = None) -> None:
        self.callback: Callback | None = None
        # Random, so that no token from a file can name a callback of this process.
        self._name = f"pyfunc_{os.urandom(12).hex()}"
        _holders[self._name] = self
        self.set(callback)

    def set(self, callback: Callback | None) -> None:
        """Takes over `callback`."""
        previous, self.callback = self.callback, callback
        if previous is not None and previous is not callback:
            previous.release()

    def clear(self) -> None:
        """Releases the callback."""
        self.set(None)

    __del__ = clear

    def __call__(self, inputs: list[Array], output_dtypes: tuple[DType, ...]) -> Sequence[EagerTensor]:
        if self.callback is None:
            raise errors.FailedPreconditionError("The holder has no callback")
        return self.callback(inputs, output_dtypes)

    @property
    def token(self) -> Token:
        """The `token` attr of an op that calls this holder."""
        token = Token(self._name)
        token.holder = self
        return token


class Token(str):
    """Names a holder and keeps it alive, so that a node owns its callback. Only the name is ever serialized."""

    holder: CallbackHolder


_holders: weakref.WeakValueDictionary[str, CallbackHolder] = weakref.WeakValueDictionary()


def holder_of(token: str) -> CallbackHolder:
    """The holder that a token names."""
    holder = _holders.get(token)
    if holder is None:
        raise errors.InvalidArgumentError(
            f"callback {token!r} is not found: a graph that calls Python runs only in the process that built it, "
            "and only while the original graph is alive"
        )
    return holder


def _call_back(inputs: list[Any], token: str, output_dtypes: tuple[DType, ...]) -> list[Array]:
    holder = holder_of(token)
    try:
        with on_host():
            # A compiled function reuses its buffers, so the callback gets copies.
            results = holder([np.array(value) for value in inputs], output_dtypes)
            return [tensor.array for tensor in _checked(results, output_dtypes)]
    except Exception as error:
        import traceback

        status = next(status for kinds, status in _STATUS_OF.items() if isinstance(error, kinds))
        if isinstance(error, _BadResult):
            raise errors.InvalidArgumentError(str(error)) from None
        trace = "".join(traceback.format_exception(error))
        raise status(f"{type(error).__name__}: {error}\n{trace}") from None


class _BadResult(errors.InvalidArgumentError):
    """The callback returned something other than what was declared."""


def _checked(results: Sequence[Any], output_dtypes: tuple[DType, ...]) -> Sequence[Any]:
    if len(results) != len(output_dtypes):
        raise _BadResult(f"the callback returned {len(results)} values, but Tout declares {len(output_dtypes)}")
    for position, (tensor, dtype) in enumerate(zip(results, output_dtypes, strict=True)):
        if tensor.dtype is not dtype:
            raise _BadResult(f"the callback's result {position} is {tensor.dtype.name}, but Tout declares {dtype.name}")
    return results


@host("EagerPyFunc(input: *Tin) -> output: *Tout", stateful=True)
def _eager_py_func(inputs: list[Any], *, token: str, Tout: tuple[DType, ...], is_async: bool = False) -> list[Array]:
    return _call_back(inputs, token, Tout)


def _py_func(inputs: list[Any], *, token: str, Tout: tuple[DType, ...]) -> list[Array]:
    return _call_back(inputs, token, Tout)


host("PyFunc(input: *Tin) -> output: *Tout", stateful=True)(_py_func)
host("PyFuncStateless(input: *Tin) -> output: *Tout")(_py_func)


class TensorCallback(Callback):
    """Calls a function on eager tensors, and converts its results to the declared dtypes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, inputs: list[Array], output_dtypes: tuple[DType, ...]) -> Sequence[EagerTensor]:
        return self.apply([wrap(array, dtypes.as_dtype(array.dtype)) for array in inputs], output_dtypes)

    def apply(self, inputs: list[EagerTensor], output_dtypes: tuple[DType, ...]) -> list[Any]:
        """Calls the function."""
        return _tensors(self.function(*inputs), output_dtypes, convert)


class ArrayCallback(Callback):
    """Calls a function on arrays. A NumPy result must have the declared dtype; a Python value is given it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, inputs: list[Array], output_dtypes: tuple[DType, ...]) -> Sequence[EagerTensor]:
        return _tensors(self.function(*[array[()] for array in inputs]), output_dtypes, _keeping_dtype)


def _keeping_dtype(value: Any, dtype: DType | None) -> Tensor:
    try:
        return convert(value, None if hasattr(value, "dtype") else dtype)
    except TypeError as error:
        raise _BadResult(f"the callback's result does not fit Tout: {error}") from None


def _tensors(result: Any, output_dtypes: tuple[DType, ...], converter: Callable[..., Tensor]) -> list[Any]:
    if not output_dtypes or result is None:
        return []
    values = result if isinstance(result, list | tuple) else [result]
    if len(output_dtypes) == 1 and len(values) != 1 and not isinstance(result, tuple):
        values = [result]
    declared = iter(output_dtypes)
    return [converter(value, next(declared, None)) for value in values]


def call_op(op: Op, callback: Callback, inp: Iterable[Any], Tout: Any, name: str | None = None) -> Any:
    """Executes a callback op. Returns a list of tensors if `Tout` is a list, and else the one tensor."""
    outputs = op([convert(value) for value in inp], token=CallbackHolder(callback).token, Tout=_dtypes(Tout), name=name)
    return list(outputs) if isinstance(Tout, list | tuple) else outputs[0]


def _dtypes(Tout: Any) -> tuple[DType, ...]:
    listed = Tout if isinstance(Tout, list | tuple) else [Tout]
    return tuple(
        dtypes.as_dtype(item.dtype if hasattr(item, "shape") and not callable(item) else item) for item in listed
    )


def call_or_decorate(call: Callable[[Any, Any], Any], func: Any, inp: Any, Tout: Any) -> Any:
    """Does `call(func, inp)`; without `inp` returns a function that will, and without `func` a decorator."""
    if Tout is None:
        raise TypeError("Missing required argument 'Tout', the dtypes of the results")
    if func is None:
        return lambda function: call_or_decorate(call, function, inp, Tout)
    if not callable(func):
        raise ValueError(f"func must be callable, but is {func!r}")
    return functools.wraps(func)(lambda *args: call(func, args)) if inp is None else call(func, inp)


def numpy_function(
    func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: str | None = None
) -> Any:
    """Calls `func` on the values of `inp` as NumPy arrays, also from inside a `tf.function`. It has no gradient.

    `Tout` gives the dtype of each result; their static shapes are unknown. A call that is not `stateful` may be
    dropped or merged with an equal one. `@tf.numpy_function(Tout=...)` works as a decorator.
    """

    def call(function: Any, inputs: Any) -> Any:
        if not executing_eagerly():
            return call_op(raw.PyFunc if stateful else raw.PyFuncStateless, ArrayCallback(function), inputs, Tout, name)
        declared = _dtypes(Tout)
        if stateful and get_interceptor() is not None:  # `recompute_grad` replays only the results of ops.
            results = call_op(raw.PyFunc, ArrayCallback(function), inputs, declared, name)
        else:  # Without an op, an exception arrives as it was raised.
            arrays = [np.array(convert(value)) for value in inputs]
            results = list(_checked(_tensors(function(*arrays), declared, _keeping_dtype), declared))
        return results[0] if len(results) == 1 else results or None

    return call_or_decorate(call, func, inp, Tout)
