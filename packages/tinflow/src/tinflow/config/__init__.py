"""`tf.config`: devices, threads and how functions run."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow.config import experimental as experimental
from tinflow.config import threading as threading
from tinflow_runtime.execution.config import LogicalDevice as LogicalDevice
from tinflow_runtime.execution.config import LogicalDeviceConfiguration as LogicalDeviceConfiguration
from tinflow_runtime.execution.config import PhysicalDevice as PhysicalDevice
from tinflow_runtime.execution.config import get_logical_device_configuration as get_logical_device_configuration
from tinflow_runtime.execution.config import get_soft_device_placement as get_soft_device_placement
from tinflow_runtime.execution.config import get_visible_devices as get_visible_devices
from tinflow_runtime.execution.config import list_logical_devices as list_logical_devices
from tinflow_runtime.execution.config import list_physical_devices as list_physical_devices
from tinflow_runtime.execution.config import set_logical_device_configuration as set_logical_device_configuration
from tinflow_runtime.execution.config import set_soft_device_placement as set_soft_device_placement
from tinflow_runtime.execution.config import set_visible_devices as set_visible_devices
from tinflow_runtime.functions._calls import functions_run_eagerly as functions_run_eagerly
from tinflow_runtime.functions._calls import run_functions_eagerly as run_functions_eagerly

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
