"""Custom devices: Python objects that take over the ops placed on them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tinflow_env.errors import FailedPreconditionError, UnimplementedError
from tinflow_runtime.core import Dims, DType, EagerTensor, Op, Spec, Tensor, TensorShape
from tinflow_runtime.execution.cancellation import CancellationManager
from tinflow_runtime.execution.handles import Handle, on_host

if TYPE_CHECKING:
    from tinflow_runtime.execution.context import Context


class CustomDevice:
    """A device that is implemented in Python. Subclass it, and give it to `Context.register_device`.

    Its methods are called outside the caller's device scope and tapes, so the ops that they use run on the host.
    """

    #: The full name, from registration on.
    name = ""
    _context: weakref.ref[Context] | None = None

    @property
    def context(self) -> Context:
        """The context that owns this device."""
        context = None if self._context is None else self._context()
        if context is None:
            raise FailedPreconditionError(f"This {type(self).__name__} is not registered in a living context")
        return context

    def copy_to_device(self, tensor: EagerTensor) -> CustomTensor:
        """Brings an ordinary tensor here."""
        raise NotImplementedError

    def copy_from_device(self, tensor: CustomTensor) -> EagerTensor:
        """Returns the value of one of this device's tensors as an ordinary one."""
        raise NotImplementedError

    def execute(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> Sequence[Tensor]:
        """Runs an op, and returns its flat outputs. `args` has a tensor for each input, or a tuple for a list."""
        raise NotImplementedError

    def delete(self) -> None:
        """Frees the device. Its context calls this exactly once."""

    def pack(self, tensors: Sequence[Any]) -> CustomTensor:
        """Makes one tensor of several, for a device that stands for several."""
        raise UnimplementedError(f"{self.name} does not pack tensors")

    def shall_pin(self, op: Op, args: tuple[Any, ...]) -> bool:
        """Whether an op that has an input on this device must run here, whatever was requested."""
        return False

    def constant(self, tensor: EagerTensor) -> CustomTensor:
        """Brings here a literal that was written in this device's scope."""
        return self.copy_to_device(tensor)

    def variable(self, handle: EagerTensor) -> CustomTensor:
        """Brings here the handle of a new variable, which has no value yet."""
        return self.copy_to_device(handle)


class CustomTensor(Handle):
    """A tensor on a custom device, which alone knows what `value` is.

    `shape` may be a function, which is called when the shape is first needed. `deallocate` receives `value` when the
    tensor is freed. `summarize` turns it into the text that is printed.
    """

    #: What is known beyond the dtype and shape: a literal's value, or what a variable's handle refers to.
    known: Spec | None = None

    def __init__(
        self,
        device: CustomDevice,
        value: Any,
        dtype: DType,
        shape: Any,
        deallocate: Callable[[Any], object] | None = None,
        summarize: Callable[[Any], str] | None = None,
    ) -> None:
        self.context, self.custom_device, self.placement = device.context, device, device.name
        self.value, self.dtype, self._shape, self._summarize = value, dtype, shape, summarize
        if deallocate is not None:
            weakref.finalize(self, _deallocate, deallocate, value, self.context)

    def resolve(self, cancellation: CancellationManager | None = None) -> EagerTensor:
        with on_host():
            return self.custom_device.copy_from_device(self)

    @property
    def known_dims(self) -> Dims | None:
        if callable(self._shape):
            self._shape = self._shape()
        return TensorShape(self._shape).as_dims()

    @property
    def spec(self) -> Spec:
        return self.known or Spec(self.dtype, self.known_dims)

    def __repr__(self) -> str:
        summary = self._summarize(self.value) if self._summarize else self.numpy()
        try:
            shape = self.shape
        except UnimplementedError:
            shape = TensorShape(None)
        return f"<tf.Tensor: shape={shape}, dtype={self.dtype.name}, value={summary}, device={self.device!r}>"

    __str__ = __repr__


def _deallocate(deallocate: Callable[[Any], object], value: Any, context: Context) -> None:
    """Holds the context, so that a device is never deleted before the last of its tensors."""
    deallocate(value)
