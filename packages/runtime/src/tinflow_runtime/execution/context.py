"""Contexts, and the `with` blocks that change one thread's settings."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

from tinflow_env.errors import AlreadyExistsError, InvalidArgumentError
from tinflow_runtime.core import OPS, EagerTensor, Tensor, convert, current, raw
from tinflow_runtime.core._random_streams import restart_streams
from tinflow_runtime.core.graph import default_graph
from tinflow_runtime.execution import placement
from tinflow_runtime.execution.cancellation import CancellationManager
from tinflow_runtime.execution.custom import CustomDevice, CustomTensor
from tinflow_runtime.execution.devices import Device
from tinflow_runtime.execution.dispatcher import Dispatcher
from tinflow_runtime.execution.executors import Executor
from tinflow_runtime.execution.handles import on_host
from tinflow_runtime.execution.library import FunctionLibrary
from tinflow_runtime.execution.names import ANYWHERE, DeviceSpec, as_spec
from tinflow_runtime.execution.op_builder import OpBuilder


class Context:
    """Owns devices, functions and a default executor. Inside `with context:` this thread's eager ops run in it.

    `devices` is a number of CPUs, or `Device` objects. `executor` is sync unless an `AsyncExecutor` is given.
    `policy` governs an input on another device than its op: silent, warn, explicit or silent_for_int32.
    `threads` is the number of threads inside an op; there is one pool per process, which entering resizes.
    """

    def __init__(
        self,
        devices: int | Iterable[Device] = 1,
        *,
        executor: Executor | None = None,
        policy: str = "silent",
        soft_placement: bool = True,
        threads: int | None = None,
    ) -> None:
        self._candidates: dict[tuple[DeviceSpec, bool], list[Device]] = {}
        self.set_devices(devices)
        self.executor = executor or Executor()
        self.policy = placement.checked_policy(policy)
        self.soft_placement = soft_placement
        self.threads = threads
        self.log_placement = False
        #: Whether the devices have been listed, after which `tf.config` does not change them.
        self.devices_are_fixed = False
        self.functions = FunctionLibrary()
        self.custom_devices: dict[str, CustomDevice] = {}
        self._executors = weakref.WeakSet([self.executor])
        self._lock = threading.Lock()
        self._entered = threading.local()
        weakref.finalize(self, _delete_all, self.custom_devices)

    def set_devices(self, devices: int | Iterable[Device]) -> None:
        """Replaces the physical devices. An accelerator is preferred to a CPU, and a low index to a high one."""
        listed = [Device("CPU", index) for index in range(devices)] if isinstance(devices, int) else list(devices)
        names = [device.name for device in listed]
        if Device().name not in names or len(set(names)) < len(names):
            raise InvalidArgumentError(f"A context needs CPU:0 and distinct devices, but was given {names}")
        self.devices = sorted(listed, key=lambda d: (d.spec.device_type == "CPU", d.spec.device_index))
        self._candidates.clear()

    def candidates(self, request: DeviceSpec) -> list[Device]:
        """The physical devices that may serve a request, best first."""
        key = request, self.soft_placement
        if key not in self._candidates:
            self._candidates[key] = placement.matching_devices(self, request)
        return self._candidates[key]

    def register_device(self, name: str, device: CustomDevice) -> None:
        """Adds a custom device under a full name. The context owns it from now on: it is deleted if this fails."""
        if device._context is not None:
            raise AlreadyExistsError(f"This device is already registered, as {device.name}")
        try:
            with self._lock:
                device.name, device._context = self._free_name(name), weakref.ref(self)
                self.custom_devices[device.name] = device
        except BaseException:
            device.delete()
            raise

    def _free_name(self, name: str) -> str:
        try:
            spec = as_spec(name)
        except ValueError as error:
            raise InvalidArgumentError(str(error)) from None
        if not spec.is_full:
            raise InvalidArgumentError(f"{name!r} is not a full name like /job:localhost/replica:0/task:0/device:X:0")
        if spec.to_string() in (*self.custom_devices, *(device.name for device in self.devices)):
            raise AlreadyExistsError(f"There already is a device named {name}")
        return spec.to_string()

    def dispatcher(self) -> Dispatcher:
        """This thread's settings if it is in this context, and otherwise the context's own."""
        active = current().dispatcher
        return active if active is not None and active.context is self else self._defaults()

    def _defaults(self) -> Dispatcher:
        return Dispatcher(self, self.executor, self.policy)

    def operation(self, name: str | None = None, device: Any = None) -> OpBuilder:
        """A reusable builder for eager calls of an op, or of a function in `functions`."""
        return OpBuilder(self, name, device)

    def add_parameter(self, *_: Any) -> NoReturn:
        """Refuses: only a tracing context has parameters."""
        raise InvalidArgumentError("An eager context has no parameters; create_function gives a tracing context")

    def finalize(self, *_: Any) -> NoReturn:
        """Refuses: only a tracing context becomes a function."""
        raise InvalidArgumentError("An eager context cannot be finalized; create_function gives a tracing context")

    def wait(self) -> None:
        """Waits for all executors that were used in this context, and then raises the first of their errors."""
        errors = []
        for executor in self._known_executors():
            try:
                executor.wait()
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def clear_errors(self) -> None:
        """Clears the error of each of its executors."""
        for executor in self._known_executors():
            executor.clear_error()

    def _known_executors(self) -> list[Executor]:
        with self._lock:
            return list(self._executors)

    def clear_caches(self) -> None:
        """Drops what eager ops keep from call to call, in all contexts. Seeded random ops start over."""
        for op in list(OPS.values()):
            if op.ready:
                op.plans.clear()
        restart_streams()

    def __enter__(self) -> Context:
        threads = None
        if self.threads is not None:
            from tinflow_runtime import compiler

            threads = compiler.threads()
            compiler.set_threads(self.threads)
        vars(self._entered).setdefault("outer", []).append((current().dispatcher, threads))
        _install(self.dispatcher())
        return self

    def __exit__(self, *_: object) -> None:
        current().dispatcher, threads = self._entered.outer.pop()
        if threads is not None:
            from tinflow_runtime import compiler

            compiler.set_threads(threads)


def _delete_all(devices: dict[str, CustomDevice]) -> None:
    while devices:
        devices.popitem()[1].delete()


_default = Context()


def default_context() -> Context:
    """The context of threads that have entered none, on which `tf.config` acts."""
    return _default


def settings() -> Dispatcher:
    """This thread's context, executor, policy, requested device and cancellation manager."""
    return current().dispatcher or _default._defaults()


def _install(dispatcher: Dispatcher) -> None:
    # With nothing out of the ordinary, the thread is back on the default path.
    ordinary = dispatcher == _default._defaults() and not _default.log_placement
    current().dispatcher = None if ordinary else dispatcher


def update(**fields: Any) -> None:
    """Changes this thread's settings."""
    dispatcher = settings()._replace(**fields)
    if "executor" in fields:
        with dispatcher.context._lock:
            dispatcher.context._executors.add(dispatcher.executor)
    _install(dispatcher)


@contextmanager
def _override(field: str, value: Any) -> Iterator[Any]:
    outer = getattr(settings(), field)
    update(**{field: value})
    try:
        yield value
    finally:
        update(**{field: outer})


def executor_scope(executor: Executor) -> AbstractContextManager[Executor]:
    """A `with` block whose ops go to `executor`. Leaving it does not wait for them."""
    return _override("executor", executor)


def policy_scope(policy: str) -> AbstractContextManager[str]:
    """A `with` block that has its own placement policy."""
    return _override("policy", placement.checked_policy(policy))


def cancellation_scope(manager: CancellationManager) -> AbstractContextManager[CancellationManager]:
    """A `with` block whose ops end with `CancelledError`, if waiting or not yet started, once `manager` cancels."""
    return _override("cancellation", manager)


class device:
    """A `with` block whose ops are placed on the named device.

    The name may be partial. It is merged field by field into that of the enclosing block, and None clears that.
    """

    def __init__(self, device_name: Any) -> None:
        if callable(device_name):
            raise RuntimeError("tf.device takes a device's name, not a function")
        self._spec = None if device_name is None else as_spec(device_name)
        self._entered = threading.local()

    def _within(self, outer: DeviceSpec) -> DeviceSpec:
        return ANYWHERE if self._spec is None else outer.make_merged_spec(self._spec)

    def __enter__(self) -> None:
        graph = default_graph()
        if graph is None:
            scope = _override("request", self._within(settings().request))
        else:
            scope = graph._scope("device", self._within(as_spec(graph.scopes.device)).to_string())
        scope.__enter__()
        vars(self._entered).setdefault("scopes", []).append(scope)

    def __exit__(self, *_: object) -> None:
        self._entered.scopes.pop().__exit__(None, None, None)


def copy_to_device(tensor: Any, name: Any) -> Tensor:
    """A new handle to the tensor's value on a physical or custom device. Between CPUs it shares the buffer."""
    request = as_spec(name)
    custom = placement.requested_custom_device(settings().context, request)
    if custom is None:
        with _override("request", ANYWHERE):
            source = convert(tensor)
        with _override("request", request):
            return raw.Identity(source.resolve() if isinstance(source, CustomTensor) else source)
    with on_host():
        source = convert(tensor)
        assert isinstance(source, EagerTensor)
        if isinstance(source, CustomTensor):
            return source if source.custom_device is custom else custom.copy_to_device(source.resolve())
        return custom.copy_to_device(source)
