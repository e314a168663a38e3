"""`tf.debugging`: assertions and checks."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_gradients import disable_check_numerics as disable_check_numerics
from tinflow_gradients import enable_check_numerics as enable_check_numerics
from tinflow_runtime.api.debugging import *
from tinflow_runtime.core.tracebacks import disable_traceback_filtering as disable_traceback_filtering
from tinflow_runtime.core.tracebacks import enable_traceback_filtering as enable_traceback_filtering
from tinflow_runtime.core.tracebacks import is_traceback_filtering_enabled as is_traceback_filtering_enabled
from tinflow_runtime.execution.config import get_log_device_placement as get_log_device_placement
from tinflow_runtime.execution.config import set_log_device_placement as set_log_device_placement

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
