"""`tf.config.experimental`: the placement policy and asynchronous execution."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.execution.config import get_device_policy as get_device_policy
from tinflow_runtime.execution.config import get_synchronous_execution as get_synchronous_execution
from tinflow_runtime.execution.config import get_visible_devices as get_visible_devices
from tinflow_runtime.execution.config import list_logical_devices as list_logical_devices
from tinflow_runtime.execution.config import list_physical_devices as list_physical_devices
from tinflow_runtime.execution.config import set_device_policy as set_device_policy
from tinflow_runtime.execution.config import set_synchronous_execution as set_synchronous_execution
from tinflow_runtime.execution.config import set_visible_devices as set_visible_devices

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
