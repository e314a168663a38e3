"""TensorFlow's names for tinflow: `import tinflow as tf`."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow import debugging as debugging
from tinflow import dtypes as dtypes
from tinflow import errors as errors
from tinflow import linalg as linalg
from tinflow import math as math
from tinflow import nest as nest
from tinflow import random as random
from tinflow import raw_ops as raw_ops
from tinflow import version as version
from tinflow._namespace import get_logger as get_logger
from tinflow.debugging import Assert as Assert
from tinflow.debugging import assert_equal as assert_equal
from tinflow.debugging import assert_greater as assert_greater
from tinflow.debugging import assert_less as assert_less
from tinflow.debugging import assert_rank as assert_rank
from tinflow.dtypes import DType as DType
from tinflow.dtypes import as_dtype as as_dtype
from tinflow.dtypes import bfloat16 as bfloat16
from tinflow.dtypes import bool as bool
from tinflow.dtypes import complex64 as complex64
from tinflow.dtypes import complex128 as complex128
from tinflow.dtypes import double as double
from tinflow.dtypes import float16 as float16
from tinflow.dtypes import float32 as float32
from tinflow.dtypes import float64 as float64
from tinflow.dtypes import half as half
from tinflow.dtypes import int8 as int8
from tinflow.dtypes import int16 as int16
from tinflow.dtypes import int32 as int32
from tinflow.dtypes import int64 as int64
from tinflow.dtypes import resource as resource
from tinflow.dtypes import string as string
from tinflow.dtypes import uint8 as uint8
from tinflow.dtypes import uint16 as uint16
from tinflow.dtypes import uint32 as uint32
from tinflow.dtypes import uint64 as uint64
from tinflow.dtypes import variant as variant
from tinflow.linalg import eig as eig
from tinflow.linalg import eigvals as eigvals
from tinflow.linalg import matmul as matmul
from tinflow.linalg import norm as norm
from tinflow.math import abs as abs
from tinflow.math import acos as acos
from tinflow.math import acosh as acosh
from tinflow.math import add as add
from tinflow.math import add_n as add_n
from tinflow.math import argmax as argmax
from tinflow.math import argmin as argmin
from tinflow.math import asin as asin
from tinflow.math import asinh as asinh
from tinflow.math import atan as atan
from tinflow.math import atan2 as atan2
from tinflow.math import atanh as atanh
from tinflow.math import cos as cos
from tinflow.math import cosh as cosh
from tinflow.math import cumsum as cumsum
from tinflow.math import divide as divide
from tinflow.math import equal as equal
from tinflow.math import exp as exp
from tinflow.math import floor as floor
from tinflow.math import greater as greater
from tinflow.math import greater_equal as greater_equal
from tinflow.math import less as less
from tinflow.math import less_equal as less_equal
from tinflow.math import logical_and as logical_and
from tinflow.math import logical_not as logical_not
from tinflow.math import logical_or as logical_or
from tinflow.math import maximum as maximum
from tinflow.math import minimum as minimum
from tinflow.math import multiply as multiply
from tinflow.math import negative as negative
from tinflow.math import not_equal as not_equal
from tinflow.math import pow as pow
from tinflow.math import realdiv as realdiv
from tinflow.math import reduce_all as reduce_all
from tinflow.math import reduce_any as reduce_any
from tinflow.math import reduce_logsumexp as reduce_logsumexp
from tinflow.math import reduce_max as reduce_max
from tinflow.math import reduce_mean as reduce_mean
from tinflow.math import reduce_min as reduce_min
from tinflow.math import reduce_prod as reduce_prod
from tinflow.math import reduce_sum as reduce_sum
from tinflow.math import round as round
from tinflow.math import scalar_mul as scalar_mul
from tinflow.math import sigmoid as sigmoid
from tinflow.math import sign as sign
from tinflow.math import sin as sin
from tinflow.math import sinh as sinh
from tinflow.math import sqrt as sqrt
from tinflow.math import square as square
from tinflow.math import subtract as subtract
from tinflow.math import tan as tan
from tinflow.math import tanh as tanh
from tinflow.math import truediv as truediv
from tinflow.math import truncatediv as truncatediv
from tinflow.math import truncatemod as truncatemod
from tinflow_gradients import GradientTape as GradientTape
from tinflow_gradients import RegisterGradient as RegisterGradient
from tinflow_gradients import UnconnectedGradients as UnconnectedGradients
from tinflow_gradients import custom_gradient as custom_gradient
from tinflow_gradients import grad_pass_through as grad_pass_through
from tinflow_gradients import gradients as gradients
from tinflow_gradients import no_gradient as no_gradient
from tinflow_gradients import recompute_grad as recompute_grad
from tinflow_gradients import stop_gradient as stop_gradient
from tinflow_gradients.callbacks import py_function as py_function
from tinflow_runtime.api.clipping import clip_by_global_norm as clip_by_global_norm
from tinflow_runtime.api.clipping import clip_by_norm as clip_by_norm
from tinflow_runtime.api.clipping import clip_by_value as clip_by_value
from tinflow_runtime.api.conversion import *
from tinflow_runtime.api.creation import *
from tinflow_runtime.api.indexing import *
from tinflow_runtime.api.initializers import *
from tinflow_runtime.api.layout import *
from tinflow_runtime.api.products import *
from tinflow_runtime.api.scopes import *
from tinflow_runtime.api.sorting import argsort as argsort
from tinflow_runtime.api.sorting import histogram_fixed_width as histogram_fixed_width
from tinflow_runtime.api.sorting import searchsorted as searchsorted
from tinflow_runtime.api.sorting import sort as sort
from tinflow_runtime.api.sorting import unique as unique
from tinflow_runtime.api.sorting import unique_with_counts as unique_with_counts
from tinflow_runtime.api.streams import print as print
from tinflow_runtime.api.streams import timestamp as timestamp
from tinflow_runtime.core import Graph as Graph
from tinflow_runtime.core import IndexedSlices as IndexedSlices
from tinflow_runtime.core import Operation as Operation
from tinflow_runtime.core import Tensor as Tensor
from tinflow_runtime.core import TensorShape as TensorShape
from tinflow_runtime.core import Variable as Variable
from tinflow_runtime.core.scopes import executing_eagerly as executing_eagerly
from tinflow_runtime.core.variable import VariableAggregation as VariableAggregation
from tinflow_runtime.core.variable import VariableSynchronization as VariableSynchronization
from tinflow_runtime.execution.callbacks import numpy_function as numpy_function
from tinflow_runtime.execution.context import device as device
from tinflow_runtime.execution.names import DeviceSpec as DeviceSpec
from tinflow_runtime.functions import Module as Module
from tinflow_runtime.functions import TensorArray as TensorArray
from tinflow_runtime.functions import TensorSpec as TensorSpec
from tinflow_runtime.functions import case as case
from tinflow_runtime.functions import cond as cond
from tinflow_runtime.functions import foldl as foldl
from tinflow_runtime.functions import foldr as foldr
from tinflow_runtime.functions import function as function
from tinflow_runtime.functions import init_scope as init_scope
from tinflow_runtime.functions import inside_function as inside_function
from tinflow_runtime.functions import map_fn as map_fn
from tinflow_runtime.functions import scan as scan
from tinflow_runtime.functions import switch_case as switch_case
from tinflow_runtime.functions import vectorized_map as vectorized_map
from tinflow_runtime.functions import while_loop as while_loop
from tinflow_runtime.version import __version__ as __version__

#: In an index, adds an axis of size 1.
newaxis = None

# Hidden from type checkers, which would otherwise accept any name.
if TYPE_CHECKING:
    from tinflow import autodiff as autodiff
    from tinflow import autograph as autograph
    from tinflow import bitwise as bitwise
    from tinflow import compat as compat
    from tinflow import config as config
    from tinflow import experimental as experimental
    from tinflow import graph_util as graph_util
    from tinflow import image as image
    from tinflow import io as io
    from tinflow import nn as nn
    from tinflow import optimizers as optimizers
    from tinflow import runtime as runtime
    from tinflow import saved_model as saved_model
    from tinflow import signal as signal
    from tinflow import test as test
    from tinflow import train as train
else:
    # Few programs use many of these, so each is imported on first use.
    _LAZY = [
        "autodiff", "autograph", "bitwise", "compat", "config", "experimental", "graph_util", "image", "io",
        "nn", "optimizers", "runtime", "saved_model", "signal", "test", "train",
    ]  # fmt: skip
    __getattr__ = _namespace.fallback(globals(), **{name: f"tinflow.{name}" for name in _LAZY})
