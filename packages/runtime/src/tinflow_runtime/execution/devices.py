"""Physical devices, and the registry of the kernels that each type of device has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tinflow_env.errors import NotFoundError
from tinflow_runtime.core import DType, EagerTensor, Op, raw, wrap
from tinflow_runtime.core._dispatch import run_eagerly
from tinflow_runtime.core._tensors import DEFAULT_DEVICE
from tinflow_runtime.execution.names import LOCALHOST

#: Takes an op's arguments and attrs, and returns its flat outputs.
Compute: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Iterable[Any]]


class Device:
    """A physical device: one that runs registered kernels on memory which the host can address."""

    def __init__(self, device_type: str = "CPU", index: int = 0) -> None:
        self.spec = LOCALHOST.replace(device_type=device_type, device_index=index)
        self.name = self.spec.to_string()
        self._placement = None if self.name == DEFAULT_DEVICE else Placement(self, self.name)

    def hold(self, tensor: EagerTensor, on_host: bool = False) -> EagerTensor:
        """A new handle to the tensor's buffer, which says that it was made here."""
        result = wrap(tensor.array, tensor.dtype)
        result.placement = Placement(self, DEFAULT_DEVICE) if on_host else self._placement
        return result

    def layout(self, tensor: EagerTensor) -> tuple[int, ...]:
        """The tensor's dimensions as this device stores them, slowest first."""
        return tensor.dims

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Placement(str):
    """The name of the device that made a tensor. `backing` names the one that has its memory."""

    device: Device
    backing: str

    def __new__(cls, device: Device, backing: str) -> Placement:
        self = super().__new__(cls, device.name)
        self.device, self.backing = device, backing
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class Kernel(NamedTuple):
    """What runs an op on one type of device, for the dtypes `allowed` for each type attr."""

    compute: Compute
    allowed: Mapping[str, Any]
    on_host: bool = False


_kernels: dict[tuple[str, str], list[Kernel]] = {}


def register_kernel(
    op_name: str, device_type: str, *, on_host: bool = False, **allowed: Iterable[DType]
) -> Callable[[Compute], Compute]:
    """Decorates `compute(args, attrs)`, which returns the output tensors of an op on a type of device.

    Other keywords restrict type attrs, as in `T=[tf.float32]`. With `on_host`, the outputs stay in host memory.
    """
    op = getattr(raw, op_name)

    def register(compute: Compute) -> Compute:
        kernel = Kernel(compute, {name: frozenset(types) for name, types in allowed.items()}, on_host)
        _kernels.setdefault((op.name, device_type), []).insert(0, kernel)
        return compute

    return register


def find_kernel(op: Op, types: Mapping[str, Any], device_type: str) -> Kernel | None:
    """The kernel for an op with these type attrs. The CPU has one for all that the op table defines."""
    candidates = _kernels.get((op.name, device_type), [])
    if device_type == "CPU" and (op.kernel or op.body):
        candidates = [*candidates, Kernel(partial(run_eagerly, op), op.signature.allowed)]
    for kernel in candidates:
        given = [(value, kernel.allowed[name]) for name, value in types.items() if name in kernel.allowed]
        if all(value in allowed for value, allowed in given if isinstance(value, DType)):
            return kernel
    return None


def check_can_run(op_name: str, types: Mapping[str, DType], device_type: str) -> None:
    """Raises `NotFoundError` unless that type of device has a kernel for the op with these type attrs.

    It asks only the registry: nothing runs, and no such device need exist.
    """
    if find_kernel(getattr(raw, op_name), types, device_type) is None:
        raise NotFoundError(f"{op_name} has no {device_type} kernel for {dict(types)}")
