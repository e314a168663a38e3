"""Eager tensors whose value is not at hand, and what can be asked about any tensor's memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Dims, EagerTensor, Op, Spec, Tensor, current
from tinflow_runtime.execution.cancellation import CancellationManager
from tinflow_runtime.execution.executors import Job

if TYPE_CHECKING:
    from tinflow_runtime.execution.context import Context


@contextmanager
def on_host() -> Iterator[None]:
    """A `with` block whose ops take the default path, out of sight of every scope, tape and trace around it."""
    state = current()
    outer = state.dispatcher, state.tracer, state.recorders
    state.dispatcher, state.tracer, state.recorders = None, None, ()
    try:
        yield
    finally:
        state.dispatcher, state.tracer, state.recorders = outer


def _of_value(name: str) -> Any:
    return lambda self, *args, **options: getattr(self.resolve(), name)(*args, **options)


class Handle(EagerTensor):
    """An eager tensor that stands for another. Any op that is given one leaves the default path."""

    context: Context

    def resolve(self, cancellation: CancellationManager | None = None) -> EagerTensor:
        """The plain tensor, for which this may wait or copy."""
        raise NotImplementedError

    def dispatch(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> tuple[Tensor, ...]:
        """Takes an op that was given this handle on a thread with no dispatcher."""
        return self.context.dispatcher()(op, args, attrs)

    def twin(self) -> EagerTensor:
        return self

    array: Any = property(lambda self: self.resolve().array)
    spec: Any = property(lambda self: self.resolve().spec)
    numpy, __array__, compact = map(_of_value, ("numpy", "__array__", "compact"))
    __bool__, __int__, __index__ = map(_of_value, ("__bool__", "__int__", "__index__"))
    __float__, __complex__, __reduce__ = map(_of_value, ("__float__", "__complex__", "__reduce__"))


class PendingTensor(Handle):
    """An output of an op in an async executor. `promised` is what was known of it at dispatch."""

    def __init__(self, context: Context, job: Job, index: int, promised: Spec, placement: str) -> None:
        self.context, self.job, self._index, self.promised = context, job, index, promised
        self.dtype, self.placement = promised.dtype, placement

    def resolve(self, cancellation: CancellationManager | None = None) -> EagerTensor:
        return self.job.result(cancellation)[self._index]

    @property
    def known_dims(self) -> Dims | None:
        self.job.check()
        return self.promised.dims if self.promised.is_concrete else self.resolve().known_dims

    @property
    def backing_device(self) -> str:
        return self.resolve().backing_device


class PinnedResource(Handle):
    """The handle of a resource on a device other than the default one, which must draw ops to that device."""

    def __init__(self, context: Context, tensor: EagerTensor) -> None:
        self.context, self._tensor = context, tensor
        self.dtype, self.placement = tensor.dtype, tensor.placement

    def resolve(self, cancellation: CancellationManager | None = None) -> EagerTensor:
        return self._tensor

    @property
    def known_dims(self) -> Dims | None:
        return self._tensor.known_dims


class DebugInfo(NamedTuple):
    """How a tensor lies on its device: the dimensions, slowest first, which may be padded or permuted."""

    dims: tuple[int, ...]

    @property
    def rank(self) -> int:
        """The number of dimensions on the device."""
        return len(self.dims)


def _physical(tensor: Tensor) -> EagerTensor:
    if isinstance(tensor, PendingTensor | PinnedResource):
        return tensor.resolve()
    if type(tensor) is not EagerTensor:
        raise InvalidArgumentError(f"Only an eager tensor on a physical device has memory to ask about, not {tensor!r}")
    return tensor


def memory_size(tensor: Tensor) -> int:
    """The size in bytes of a tensor's buffer. Waits for a pending tensor."""
    plain = _physical(tensor)
    return plain.array.nbytes + (sum(map(len, plain.array.flat)) if plain.dtype.kind == "S" else 0)


def device_pointer(tensor: Tensor) -> int:
    """The address of a tensor's elements in row-major order, valid as long as the tensor lives. Do not write there."""
    plain = _physical(tensor)
    if plain.dtype.kind in "SO":
        raise InvalidArgumentError(f"A {plain.dtype.name} tensor is not plain data, so it has no device pointer")
    return plain.compact().ctypes.data


def debug_info(tensor: Tensor) -> DebugInfo:
    """A snapshot of a tensor's layout on its device."""
    plain = _physical(tensor)
    return DebugInfo(plain.dims if plain.placement is None else plain.placement.device.layout(plain))
