"""`tf.function`, control flow, and the nests and specs that describe their arguments."""

from tinflow_runtime.functions import nest
from tinflow_runtime.functions._calls import functions_run_eagerly, run_functions_eagerly
from tinflow_runtime.functions.batching import vectorized_map
from tinflow_runtime.functions.branches import case, cond, switch_case
from tinflow_runtime.functions.concrete import ConcreteFunction
from tinflow_runtime.functions.loops import while_loop
from tinflow_runtime.functions.module import Module
from tinflow_runtime.functions.polymorphic import PolymorphicFunction, function
from tinflow_runtime.functions.scans import foldl, foldr, map_fn, scan
from tinflow_runtime.functions.subgraphs import init_scope, inside_function
from tinflow_runtime.functions.tensor_array import TensorArray
from tinflow_runtime.functions.tensor_spec import TensorSpec
from tinflow_runtime.functions.traces import RetracingWarning

__all__ = [
    "ConcreteFunction", "Module", "PolymorphicFunction", "RetracingWarning", "TensorArray", "TensorSpec", "case",
    "cond", "foldl", "foldr", "function", "functions_run_eagerly", "init_scope", "inside_function", "map_fn", "nest",
    "run_functions_eagerly", "scan", "switch_case", "vectorized_map", "while_loop",
]  # fmt: skip
