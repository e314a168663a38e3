"""The slow path of `execute`: place an op, check its inputs' devices, and hand it to an executor."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tinflow_env.errors import InvalidArgumentError, OpError
from tinflow_runtime.core import EagerTensor, Function, Op, Spec, Tensor, dtypes, raw
from tinflow_runtime.core._keys import out_of_scope
from tinflow_runtime.core._tensors import DEFAULT_DEVICE
from tinflow_runtime.core.function import get_callees
from tinflow_runtime.core.inference import Abstract
from tinflow_runtime.core.signature import flatten, map_args
from tinflow_runtime.execution import placement
from tinflow_runtime.execution.cancellation import CancellationManager
from tinflow_runtime.execution.custom import CustomDevice, CustomTensor
from tinflow_runtime.execution.devices import Device, Kernel
from tinflow_runtime.execution.executors import AsyncExecutor, Executor
from tinflow_runtime.execution.handles import Handle, PendingTensor, PinnedResource, on_host
from tinflow_runtime.execution.names import ANYWHERE, DeviceSpec

if TYPE_CHECKING:
    from tinflow_runtime.execution.context import Context


class _Running(threading.local):
    """What a kernel or a custom device can learn about the op that this thread is running."""

    device: Device | CustomDevice | None = None
    request: DeviceSpec = ANYWHERE
    cancellation: CancellationManager | None = None


running = _Running()


class Dispatcher(NamedTuple):
    """One thread's settings. As `State.dispatcher`, it receives the thread's eager ops, literals and new variables."""

    context: Context
    executor: Executor
    policy: str
    request: DeviceSpec = ANYWHERE
    cancellation: CancellationManager | None = None
    #: Is told the name of the device chosen for each op.
    on_placed: Callable[[str], None] | None = None

    def __call__(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> tuple[Tensor, ...]:
        for tensor in flatten(args):
            if not isinstance(tensor, EagerTensor):
                raise out_of_scope(tensor)
            if isinstance(tensor, PendingTensor):
                tensor.job.check()
        try:
            output_dtypes = op.output_dtypes(args, attrs)
        except OpError as error:
            raise op.failure(error, map_args(_described, args)) from None

        if custom := placement.choose_custom_device(self.context, op, args, self.request):
            self._announce(op, custom)
            with self._running_on(custom):
                return tuple(custom.execute(op, args, attrs))

        args = map_args(lambda x: x.resolve() if isinstance(x, CustomTensor) else x, args)
        inputs = flatten(args)
        device, kernel = placement.choose_kernel(
            self.context, op, inputs, {**attrs, **op.signature.bind(args)}, self.request
        )
        self._announce(op, device)
        placement.check_copies(op, inputs, device, self.policy)
        if not isinstance(self.executor, AsyncExecutor):
            return tuple(map(self._pinned, self._compute(device, kernel, args, attrs)))
        specs = _promised(op, args, attrs) or [Spec(dtype, None) for dtype in output_dtypes]
        work = partial(self._compute, device, kernel, args, attrs)
        job = self.executor.submit(work, self.cancellation, _writes_files(op, attrs))
        return tuple(PendingTensor(self.context, job, *item, device.name) for item in enumerate(specs))

    def constant(self, tensor: EagerTensor) -> Tensor:
        """Puts a literal on the device in scope."""
        if custom := placement.requested_custom_device(self.context, self.request):
            with self._running_on(custom):
                result = custom.constant(tensor)
            result.known = tensor.spec
            return result
        return self.context.candidates(self.request)[0].hold(tensor)

    def variable(self, plain: EagerTensor, value: EagerTensor) -> Tensor:
        """Puts a new variable on the device in scope, gives it its first value, and returns its handle there."""
        if custom := placement.requested_custom_device(self.context, self.request):
            with self._running_on(custom):
                handle: Tensor = custom.variable(plain)
                value = value if isinstance(value, CustomTensor) else custom.constant(value)
            assert isinstance(handle, CustomTensor)
            handle.known = plain.spec
        else:
            handle = self._pinned(self.context.candidates(self.request)[0].hold(plain))
        self._replace(executor=Executor(), policy="silent")(raw.AssignVariableOp.prepare(), (handle, value), {})
        return handle

    def _compute(
        self, device: Device, kernel: Kernel, args: tuple[Any, ...], attrs: dict[str, Any]
    ) -> list[EagerTensor]:
        args = map_args(lambda x: x.resolve(self.cancellation) if isinstance(x, Handle) else x, args)
        with self._running_on(device):
            return [device.hold(output, kernel.on_host) for output in kernel.compute(args, attrs)]

    def _pinned(self, tensor: EagerTensor) -> EagerTensor:
        draws_ops = tensor.dtype is dtypes.resource and tensor.device != DEFAULT_DEVICE
        return PinnedResource(self.context, tensor) if draws_ops else tensor

    @contextmanager
    def _running_on(self, device: Device | CustomDevice) -> Iterator[None]:
        outer = running.device, running.request, running.cancellation
        cancellation = self.cancellation or running.cancellation
        if cancellation is not None:
            cancellation.check()
        running.device, running.request, running.cancellation = device, self.request, cancellation
        try:
            with on_host():
                yield
        finally:
            running.device, running.request, running.cancellation = outer

    def _announce(self, op: Op, device: Device | CustomDevice) -> None:
        if self.on_placed is not None:
            self.on_placed(device.name)
        if self.context.log_placement:
            print(f"Executing op {op.name} in device {device.name}", file=sys.stderr)


def _described(tensor: Any) -> Tensor:
    """What is known of a tensor without waiting for it."""
    if not isinstance(tensor, PendingTensor):
        return tensor
    return tensor.resolve() if tensor.job.done else Abstract(tensor.promised)


_FILE_WRITERS = ("PrintV2", "SaveV2", "WriteFile")
_writes_files_by_function: weakref.WeakKeyDictionary[Function, bool] = weakref.WeakKeyDictionary()


def _writes_files(op: Op, attrs: dict[str, Any]) -> bool:
    return op.name in _FILE_WRITERS or any(map(_function_writes_files, get_callees(attrs)))


def _function_writes_files(function: Function) -> bool:
    if function not in _writes_files_by_function:
        _writes_files_by_function[function] = any(_writes_files(node.definition, node.attrs) for node in function.nodes)
    return _writes_files_by_function[function]


def _promised(op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> list[Spec] | None:
    try:
        return op.infer(map_args(_described, args), attrs)
    except InvalidArgumentError:
        return None  # As in TensorFlow, shapes that do not fit are the kernel's failure, and poison the executor.
