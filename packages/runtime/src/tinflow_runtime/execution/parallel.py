"""The parallel device, which runs each op on several devices at once."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

from tinflow_env.errors import CancelledError, InternalError, InvalidArgumentError, UnimplementedError
from tinflow_runtime.core import Dims, EagerTensor, Op, Tensor, convert, dims, dtypes, wrap
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.core.signature import flatten, map_args
from tinflow_runtime.execution import placement
from tinflow_runtime.execution.cancellation import CancellationManager
from tinflow_runtime.execution.context import Context, settings
from tinflow_runtime.execution.context import device as device_scope
from tinflow_runtime.execution.custom import CustomDevice, CustomTensor
from tinflow_runtime.execution.devices import Device
from tinflow_runtime.execution.dispatcher import Dispatcher, running
from tinflow_runtime.execution.executors import AsyncExecutor, Executor
from tinflow_runtime.execution.handles import on_host
from tinflow_runtime.execution.names import LOCALHOST, DeviceSpec, as_spec

_serial = itertools.count()
_INLINE = Executor()


class ParallelDevice(CustomDevice):
    """A device whose tensors hold one value per component. Use it as `with tf.device(parallel.name):`.

    It registers itself in `context`, by default this thread's.
    """

    def __init__(self, components: Iterable[Any], context: Context | None = None, name: str | None = None) -> None:
        context = context or settings().context
        self._devices = [_only_device(context, as_spec(component)) for component in components]
        if not self._devices or len(set(self._devices)) < len(self._devices):
            raise InvalidArgumentError("A parallel device needs one or more components, all different")
        #: The full names of the component devices.
        self.components = tuple(device.name for device in self._devices)
        self._executors = [AsyncExecutor() for _ in self._devices]
        self._enqueueing = threading.Lock()
        context.register_device(name or f"{LOCALHOST.to_string()}/device:PARALLEL:{next(_serial)}", self)

    def pack(self, tensors: Sequence[Any]) -> CustomTensor:
        """Makes a parallel tensor of one ordinary tensor per component."""
        with on_host():
            parts = [convert(tensor) for tensor in tensors]
        if len(parts) != len(self._devices):
            raise InvalidArgumentError(f"{self.name} packs {len(self._devices)} tensors, but was given {len(parts)}")
        if any(isinstance(part, CustomTensor) or not isinstance(part, EagerTensor) for part in parts):
            raise InvalidArgumentError("Only ordinary eager tensors can be packed")
        if len({part.dtype for part in parts}) > 1:
            raise InvalidArgumentError(f"The components must have one dtype, not {[part.dtype for part in parts]}")
        return self._joined([device.hold(part) for device, part in zip(self._devices, parts, strict=True)])

    def unpack(self, tensor: Any) -> list[Tensor]:
        """The components of a parallel tensor, or the current values of a variable on this device."""
        if hasattr(tensor, "read_value"):
            with self.context, device_scope(self.name):
                tensor = tensor.read_value()
        if getattr(tensor, "custom_device", None) is not self:
            raise InvalidArgumentError(f"Only a tensor on {self.name} can be unpacked, not {tensor!r}")
        return list(tensor.value)

    @property
    def device_ids(self) -> CustomTensor:
        """Each component's position, as an int32 scalar."""
        return self.pack(range(len(self._devices)))

    def constant(self, tensor: EagerTensor) -> CustomTensor:
        return self._joined([device.hold(tensor) for device in self._devices])

    def variable(self, handle: EagerTensor) -> CustomTensor:
        first = handle.array[()]
        cells = [first, *(Cell(first.spec, first.name) for _ in self._devices[1:])]
        return self.pack([wrap(cell, dtypes.resource) for cell in cells])

    def copy_to_device(self, tensor: EagerTensor) -> CustomTensor:
        raise InvalidArgumentError(f"An ordinary tensor is not copied to {self.name}: pack it first")

    def copy_from_device(self, tensor: CustomTensor) -> EagerTensor:
        raise UnimplementedError(f"A tensor on {self.name} has a value per component: unpack it first")

    def execute(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> Sequence[Tensor]:
        inputs = flatten(args)
        requested = placement.requested_custom_device(self.context, running.request) is self
        if not requested and not any(tensor.dtype is dtypes.resource for tensor in inputs):
            raise InternalError(f"{op.name} has a parallel input, so it must be placed on {self.name} explicitly")
        for position, tensor in enumerate(inputs):
            if not isinstance(tensor, CustomTensor):
                raise InvalidArgumentError(f"Input #{position} of {op.name} is not on {self.name}: pack it first")

        cancellation = CancellationManager(running.cancellation)
        work = partial(self._run_component, self.context, cancellation, op, args, attrs)
        try:
            # Ops that met the components in different orders could wait for each other in collectives.
            with self._enqueueing:
                jobs = [executor.submit(partial(work, index)) for index, executor in enumerate(self._executors)]
            outcomes = [job.result() for job in jobs]
        except BaseException:
            cancellation.cancel()
            raise
        if failures := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
            raise next((error for error in failures if not isinstance(error, CancelledError)), failures[0])
        return [self._joined(parts) for parts in zip(*outcomes, strict=True)]

    def _run_component(
        self, context: Context, cancellation: CancellationManager, op: Op, args: Any, attrs: Any, index: int
    ) -> tuple[Tensor, ...] | BaseException:
        """Returns an error rather than raising it, which would poison the component's executor."""
        try:
            dispatcher = Dispatcher(context, _INLINE, "silent", self._devices[index].spec, cancellation)
            return dispatcher(op, map_args(lambda tensor: tensor.value[index], args), attrs)
        except BaseException as error:
            cancellation.cancel()
            return error

    def _joined(self, parts: Sequence[Tensor]) -> CustomTensor:
        return CustomTensor(self, tuple(parts), parts[0].dtype, partial(_common_shape, parts), summarize=_summary)


def _only_device(context: Context, request: DeviceSpec) -> Device:
    found = [device for device in context.devices if request.matches(device.spec)]
    if not found:
        raise InvalidArgumentError(
            f"There is no device {request.to_string()!r}. Make more with tf.config.set_logical_device_configuration, "
            "or use a Context that has them."
        )
    return found[0]


def _common_shape(parts: Sequence[Tensor]) -> Dims:
    shape = reduce(dims.generalize, [part.known_dims for part in parts])
    if shape is None:
        raise UnimplementedError("The components have different ranks, so the parallel tensor has no shape")
    return shape


def _summary(parts: Sequence[EagerTensor]) -> str:
    entries = [f"{part.device.rpartition('device:')[2]!r}: {part.numpy()}" for part in parts]
    return "{" + ", ".join(entries) + "}"
