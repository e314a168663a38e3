"""`tf.random`: random tensors."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.api.random import *

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
