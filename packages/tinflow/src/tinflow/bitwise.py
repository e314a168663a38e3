"""`tf.bitwise`: operations on the bits of integers."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.api.bitwise import *

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
