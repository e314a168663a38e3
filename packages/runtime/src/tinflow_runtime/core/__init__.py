"""Tensors, the op table, `execute` and graphs: what every other part of the runtime builds on."""

from tinflow_runtime.core._conversion import convert
from tinflow_runtime.core._dispatch import current, execute, raw
from tinflow_runtime.core._tensors import EagerTensor, Operand, Tensor, wrap
from tinflow_runtime.core.dims import UNKNOWN, Dims, NotKnown
from tinflow_runtime.core.dtypes import DType
from tinflow_runtime.core.function import Function, FunctionGraph, trace
from tinflow_runtime.core.graph import Graph, Operation, SymbolicTensor
from tinflow_runtime.core.indexed_slices import IndexedSlices
from tinflow_runtime.core.inference import static_value
from tinflow_runtime.core.literals import Array
from tinflow_runtime.core.optable import OPS, Op, composite, host, primitive
from tinflow_runtime.core.spec import Spec
from tinflow_runtime.core.tensor_shape import TensorShape
from tinflow_runtime.core.variable import Variable

__all__ = [
    "OPS", "UNKNOWN", "Array", "DType", "Dims", "EagerTensor", "Function", "FunctionGraph", "Graph", "IndexedSlices",
    "NotKnown", "Op", "Operand", "Operation", "Spec", "SymbolicTensor", "Tensor", "TensorShape", "Variable",
    "composite", "convert", "current", "execute", "host", "primitive", "raw", "static_value", "trace", "wrap",
]  # fmt: skip
