"""`tf.math`: arithmetic, reductions and segments."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.api.elementwise import *
from tinflow_runtime.api.nn import in_top_k as in_top_k
from tinflow_runtime.api.nn import log_softmax as log_softmax
from tinflow_runtime.api.nn import softmax as softmax
from tinflow_runtime.api.nn import softsign as softsign
from tinflow_runtime.api.reductions import *
from tinflow_runtime.api.segments import *
from tinflow_runtime.api.sorting import bincount as bincount
from tinflow_runtime.api.sorting import confusion_matrix as confusion_matrix
from tinflow_runtime.api.sorting import invert_permutation as invert_permutation
from tinflow_runtime.api.sorting import is_non_decreasing as is_non_decreasing
from tinflow_runtime.api.sorting import is_strictly_increasing as is_strictly_increasing
from tinflow_runtime.api.sorting import top_k as top_k

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
