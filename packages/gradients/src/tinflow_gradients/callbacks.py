"""`tf.py_function`: a Python function as one op, differentiated by a tape that runs inside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinflow_gradients import calculus
from tinflow_gradients.recorders import recorded_by, seen_only_by
from tinflow_gradients.registry import NoGradientError, default_registry, derivative, gradient
from tinflow_runtime.core import DType, EagerTensor, Op, Tensor, convert, current, dtypes, raw
from tinflow_runtime.core._dispatch import Interceptor
from tinflow_runtime.core._tape import Recording
from tinflow_runtime.core.function import get_callees
from tinflow_runtime.execution.callbacks import TensorCallback, call_op, call_or_decorate, holder_of
from tinflow_runtime.ops.random import STREAM_OPS


def py_function(func: Any = None, inp: Any = None, Tout: Any = None, name: str | None = None) -> Any:
    """Calls `func` on `inp` as eager tensors, also from inside a `tf.function`. It is differentiable in `inp`.

    `Tout` gives the dtype of each result; their static shapes are unknown. `@tf.py_function(Tout=...)` works as a
    decorator.
    """
    return call_or_decorate(
        lambda function, inputs: call_op(raw.EagerPyFunc, _Forward(function), inputs, Tout, name), func, inp, Tout
    )


class _TapedCall:
    """One call of a callback, with its tape."""

    def __init__(self, run: Callable[[], Sequence[Tensor]], inputs: Sequence[Any]) -> None:
        default_registry.load()
        self.inputs, self.recording = inputs, Recording(default_registry.rules, calculus, False)
        for tensor in inputs:
            if tensor.dtype in dtypes.INEXACT:
                self.recording.watch(tensor)
        with recorded_by(self.recording):
            self.outputs = list(run())

    def __del__(self) -> None:
        # Tensors that outlive the tape refer to its table.
        self.recording.table.clear()

    def had(self, inputs: Sequence[EagerTensor]) -> bool:
        return all(_contents(a) == _contents(b) for a, b in zip(self.inputs, inputs, strict=True))

    def pull_back(self, upstream: dict[int, Tensor], wanted: Sequence[int]) -> list[Tensor]:
        targets, sources = [self.outputs[index] for index in upstream], [self.inputs[index] for index in wanted]
        found = self.recording.backward(targets, list(upstream.values()), [x.uid for x in sources], False)
        return [raw.ZerosLike(x) if g is None else convert(g) for x, g in zip(sources, found, strict=True)]


def _contents(tensor: EagerTensor) -> tuple[Any, ...]:
    return tensor.dims, tensor.array.tolist() if tensor.array.dtype == object else tensor.array.tobytes()


class _Forward(TensorCallback):
    """Keeps the tape of its latest call, so that the backward pass need not repeat the function's effects."""

    latest: _TapedCall | None = None

    def apply(self, inputs: list[EagerTensor], output_dtypes: tuple[DType, ...]) -> list[Any]:
        self.latest = call = _TapedCall(lambda: TensorCallback.apply(self, inputs, output_dtypes), inputs)
        return call.outputs


class _RandomOpGuard(Interceptor):
    """Rejects random ops in a callback that is run again for its gradient, as they would draw other numbers."""

    def intercept(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: Any) -> None:
        if op in STREAM_OPS or any(callee.has_random_ops for callee in get_callees(attrs)):
            raise NoGradientError(
                f"A py_function with random ops ({op.name}) has only a first derivative, and only for its latest call. "
                "Draw the random numbers outside of it, and pass them as inputs."
            )


class _Backward(TensorCallback):
    """Takes a callback's inputs and then the `reached` outputs' gradients, and returns the `wanted` gradients."""

    def __init__(
        self, forward: TensorCallback, output_dtypes: tuple[DType, ...], reached: list[int], wanted: list[int]
    ) -> None:
        self.forward, self.reached, self.wanted = forward, reached, wanted

        # A higher derivative differentiates this, so it must not start from a kept tape.
        def function(*args: Any) -> list[Tensor]:
            inputs = list(args[: -len(reached)])
            with seen_only_by(_RandomOpGuard(), *current().recorders):
                call = _TapedCall(lambda: TensorCallback.apply(forward, inputs, output_dtypes), inputs)
            return call.pull_back(dict(zip(reached, args[len(inputs) :], strict=True)), wanted)

        super().__init__(function)

    def apply(self, inputs: list[EagerTensor], output_dtypes: tuple[DType, ...]) -> list[Any]:
        latest, count = getattr(self.forward, "latest", None), len(inputs) - len(self.reached)
        if latest is None or not latest.had(inputs[:count]):
            return super().apply(inputs, output_dtypes)
        return latest.pull_back(dict(zip(self.reached, inputs[count:], strict=True)), self.wanted)


@gradient("EagerPyFunc", zeros=False)
def _py_function(g: list[Any], args: Any, token: str, Tout: tuple[DType, ...], wanted: list[bool]) -> list[Any]:
    (inputs,), forward = args, holder_of(token).callback
    reached = [index for index, upstream in enumerate(g) if upstream is not None]
    positions = [index for index, x in enumerate(inputs) if wanted[index] and x.dtype in dtypes.INEXACT]
    gradients: list[Any] = [None] * len(inputs)
    if isinstance(forward, TensorCallback):
        backward, operands = _Backward(forward, Tout, reached, positions), [*inputs, *(g[index] for index in reached)]
        results = call_op(raw.EagerPyFunc, backward, operands, [inputs[index].dtype for index in positions])
        for index, result in zip(positions, results, strict=True):
            if result.ndim is None:
                result.set_shape(inputs[index].shape)
            gradients[index] = result
    return gradients


derivative("PyFunc PyFuncStateless")
