"""`tf.image`: operations on images and boxes."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.api.image import *

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
