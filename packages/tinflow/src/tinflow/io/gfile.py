"""`tf.io.gfile`: files at local paths and at URIs."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_env.gfile import *

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
