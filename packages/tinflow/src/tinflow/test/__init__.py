"""`tf.test`: helpers for tests."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow.test import experimental as experimental
from tinflow_gradients import compute_gradient as compute_gradient

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
