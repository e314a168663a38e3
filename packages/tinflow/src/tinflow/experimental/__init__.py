"""`tf.experimental`: asynchronous execution and DLPack."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow.experimental import dlpack as dlpack
from tinflow_runtime.execution.config import async_clear_error as async_clear_error
from tinflow_runtime.execution.config import async_scope as async_scope

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
