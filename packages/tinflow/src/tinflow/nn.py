"""`tf.nn`: the building blocks of neural networks."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.api.convolution import *
from tinflow_runtime.api.elementwise import sigmoid as sigmoid
from tinflow_runtime.api.elementwise import softplus as softplus
from tinflow_runtime.api.elementwise import tanh as tanh
from tinflow_runtime.api.nn import *
from tinflow_runtime.api.reductions import l2_normalize as l2_normalize
from tinflow_runtime.api.reductions import zero_fraction as zero_fraction
from tinflow_runtime.api.sorting import top_k as top_k

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
