"""Which device an op runs on, and whether its inputs may come from another."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tinflow_env.errors import InvalidArgumentError, NotFoundError
from tinflow_runtime.core import Op, dtypes
from tinflow_runtime.core.signature import flatten
from tinflow_runtime.execution.custom import CustomDevice, CustomTensor
from tinflow_runtime.execution.devices import Device, Kernel, find_kernel
from tinflow_runtime.execution.names import ANYWHERE, LOCALHOST, DeviceSpec, as_spec

if TYPE_CHECKING:
    from tinflow_runtime.execution.context import Context

POLICIES = ("silent", "warn", "explicit", "silent_for_int32")


def checked_policy(policy: str) -> str:
    """Returns `policy` if it is one."""
    if policy not in POLICIES:
        raise ValueError(f"The device policy must be one of {POLICIES}, but is {policy!r}")
    return policy


def requested_custom_device(context: Context, request: DeviceSpec) -> CustomDevice | None:
    """The custom device that a request names."""
    if not context.custom_devices:
        return None
    return context.custom_devices.get(LOCALHOST.make_merged_spec(request).to_string())


def choose_custom_device(context: Context, op: Op, args: tuple[Any, ...], request: DeviceSpec) -> CustomDevice | None:
    """The custom device on which an op runs, or None if it is bound for a physical one."""
    inputs = flatten(args)
    owners = {tensor.custom_device for tensor in inputs if isinstance(tensor, CustomTensor)}
    if len(owners) > 1:
        raise InvalidArgumentError(f"{op.name} has inputs on several custom devices: {sorted(d.name for d in owners)}")
    owner = owners.pop() if owners else None
    if owner is not None and owner.shall_pin(op, args):
        return owner
    if resources := [tensor for tensor in inputs if tensor.dtype is dtypes.resource]:
        return owner if any(isinstance(tensor, CustomTensor) for tensor in resources) else None
    return owner if request == ANYWHERE else requested_custom_device(context, request)


def matching_devices(context: Context, request: DeviceSpec) -> list[Device]:
    """The physical devices that may serve a request, best first. Soft placement gives up the index, then the type."""
    steps = [request]
    if context.soft_placement:
        steps += [request.replace(device_index=None), request.replace(device_type=None, device_index=None)]
    found = [device for step in steps for device in context.devices if step.matches(device.spec)]
    if not found:
        raise InvalidArgumentError(
            f"There is no device {request.to_string()!r}; the devices are {[d.name for d in context.devices]}"
        )
    return list(dict.fromkeys(found))


def choose_kernel(
    context: Context, op: Op, inputs: Sequence[Any], types: Mapping[str, Any], request: DeviceSpec
) -> tuple[Device, Kernel]:
    """The physical device on which an op runs, and its kernel."""
    home = next((tensor.device for tensor in inputs if tensor.dtype is dtypes.resource), None)
    if home is not None:
        request = as_spec(home)
    for device in context.candidates(request):
        if kernel := find_kernel(op, types, device.spec.device_type):
            return device, kernel
    described = {name: value.name for name, value in types.items() if isinstance(value, dtypes.DType)}
    if any(find_kernel(op, types, device.spec.device_type) for device in context.devices):
        raise InvalidArgumentError(
            f"{request.to_string()} has no kernel for {op.name} with {described}, and soft placement is off"
        )
    raise NotFoundError(f"No device has a kernel for {op.name} with {described}")


def check_copies(op: Op, inputs: Sequence[Any], device: Device, policy: str) -> None:
    """Applies the placement policy to each input that is on another device. `Identity` is the explicit copy."""
    if policy == "silent" or op.name in ("Identity", "IdentityN"):
        return
    for position, tensor in enumerate(inputs):
        if tensor.device == device.name or tensor.dtype is dtypes.resource:
            continue
        problem = f"input #{position} of {op.name} is on {tensor.device}, but the op runs on {device.name}"
        if policy == "warn":
            print(f"Copying a tensor: {problem}", file=sys.stderr)
        elif policy == "explicit" or tensor.dtype is not dtypes.int32:
            raise InvalidArgumentError(
                f"Tensors on conflicting devices: {problem}. Copy it with tf.identity in that device's scope, "
                "or set the device policy to 'silent'."
            )
