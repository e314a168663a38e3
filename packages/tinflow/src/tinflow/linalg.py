"""`tf.linalg`: products, decompositions and solvers."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.api.clipping import global_norm as global_norm
from tinflow_runtime.api.creation import eye as eye
from tinflow_runtime.api.linalg import *
from tinflow_runtime.api.products import *
from tinflow_runtime.api.reductions import l2_normalize as l2_normalize

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
