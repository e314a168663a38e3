"""`tf.experimental.dlpack`: sharing memory with other array libraries."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.execution.dlpack import from_dlpack as from_dlpack
from tinflow_runtime.execution.dlpack import to_dlpack as to_dlpack

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
