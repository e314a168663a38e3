"""`tf.config` and its relatives: the settings of the default context, and of this thread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tinflow_runtime.core import OPS
from tinflow_runtime.execution import placement
from tinflow_runtime.execution.context import default_context, settings, update
from tinflow_runtime.execution.executors import AsyncExecutor, Executor


class PhysicalDevice(NamedTuple):
    """A device of the machine."""

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """A device on which ops can be placed."""

    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    """One of the logical devices into which a physical one is split. On a CPU no field may be set."""

    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")


class _Requested:
    """What the user has asked for, which the getters report."""

    split: list[LogicalDeviceConfiguration] | None = None
    intra_op_threads = 0
    inter_op_threads = 0


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The machine's devices: its one CPU."""
    return [_CPU] if device_type in (None, "CPU") else []


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The physical devices in use."""
    return list_physical_devices(device_type)


def set_visible_devices(devices: PhysicalDevice | Sequence[PhysicalDevice], device_type: str | None = None) -> None:
    """Hides the other devices of a type. The CPU is always in use, so this only checks its arguments."""
    for device in [devices] if isinstance(devices, PhysicalDevice) else devices:
        _check_known(device)


def _check_known(device: PhysicalDevice) -> None:
    if device != _CPU:
        raise ValueError(f"Unrecognized device {device!r}; take one from tf.config.list_physical_devices()")


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices on which ops can be placed. From now on they cannot be changed."""
    context = default_context()
    context.devices_are_fixed = True
    specs = [device.spec.replace(job=None, replica=None, task=None) for device in context.devices]
    return [LogicalDevice(s.to_string(), s.device_type) for s in specs if device_type in (None, s.device_type)]


def get_logical_device_configuration(device: PhysicalDevice) -> list[LogicalDeviceConfiguration] | None:
    """How a physical device has been split, or None."""
    _check_known(device)
    return _Requested.split


def set_logical_device_configuration(
    device: PhysicalDevice, logical_devices: Sequence[LogicalDeviceConfiguration]
) -> None:
    """Splits the CPU into one logical device per configuration. This must come before the first op."""
    _check_known(device)
    split = list(logical_devices)
    if not split or any(configuration != LogicalDeviceConfiguration() for configuration in split):
        raise ValueError("A CPU is split by one or more LogicalDeviceConfiguration(), with no limit or priority")
    if split != _Requested.split:
        # An op is prepared on first use, which tells this without any cost to the default path.
        if default_context().devices_are_fixed or any(op.ready for op in list(OPS.values())):
            raise RuntimeError("Logical devices cannot be changed after their first use; split the CPU at the start")
        default_context().set_devices(len(split))
        _Requested.split = split


def get_soft_device_placement() -> bool:
    """Whether an op falls back to another device when the requested one is absent or has no kernel for it."""
    return default_context().soft_placement


def set_soft_device_placement(enabled: bool) -> None:
    """Turns the fallback to another device on or off."""
    default_context().soft_placement = bool(enabled)


def get_log_device_placement() -> bool:
    """Whether placements are logged."""
    return default_context().log_placement


def set_log_device_placement(enabled: bool) -> None:
    """Logs to standard error where each eager op runs, for this thread and for any inside a device scope."""
    default_context().log_placement = bool(enabled)
    update()


def get_device_policy() -> str:
    """This thread's placement policy."""
    return settings().policy


def set_device_policy(device_policy: str | None) -> None:
    """Sets what this thread does about an input on another device: silent, warn, explicit or silent_for_int32."""
    update(policy=placement.checked_policy("silent" if device_policy is None else device_policy))


def get_synchronous_execution() -> bool:
    """Whether this thread's ops finish before they return."""
    return not settings().executor.is_async


def set_synchronous_execution(enable: bool | None) -> None:
    """With False, this thread's ops return pending tensors at once. Turning that off waits, and raises their error."""
    synchronous, (context, executor, *_) = enable is None or bool(enable), settings()
    if synchronous == executor.is_async:
        if not synchronous:
            update(executor=AsyncExecutor())
        else:
            update(executor=Executor() if context.executor.is_async else context.executor)
        try:
            executor.wait()
        finally:
            executor.clear_error()


@contextmanager
def async_scope() -> Iterator[None]:
    """A `with` block that waits for all pending ops when it ends without an exception."""
    yield
    sync_devices()


def async_clear_error() -> None:
    """Lets ops run again after an asynchronous one has failed."""
    settings().context.clear_errors()


def sync_devices() -> None:
    """Waits for all pending ops, and raises the error of one that failed."""
    settings().context.wait()


def get_intra_op_parallelism_threads() -> int:
    """The number of threads that was set for working inside an op; 0 leaves it to tinflow."""
    return _Requested.intra_op_threads


def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """Sets the number of threads that work inside an op; 0 restores the default. It can be changed at any time."""
    from tinflow_runtime import compiler

    if num_threads < 0:
        raise ValueError(f"The number of threads must be 0 or more, but is {num_threads}")
    compiler.set_threads(num_threads)
    _Requested.intra_op_threads = num_threads


def get_inter_op_parallelism_threads() -> int:
    """The number that was set, which has no effect."""
    return _Requested.inter_op_threads


def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """Has no effect: the ops of one call run one after another, each on all threads."""
    _Requested.inter_op_threads = num_threads
