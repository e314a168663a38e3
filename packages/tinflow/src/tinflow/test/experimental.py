"""`tf.test.experimental`: waiting for pending ops."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.execution.config import sync_devices as sync_devices

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
