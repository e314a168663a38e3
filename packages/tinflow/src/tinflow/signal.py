"""`tf.signal`: Fourier transforms, windows and spectrograms."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.api.signal import *

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
