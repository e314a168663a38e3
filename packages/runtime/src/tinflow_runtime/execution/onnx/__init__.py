"""The ONNX engine: a function is replayed under a tracer that writes ONNX nodes.

The `onnx` package is imported only when a model is assembled.
"""

from tinflow_runtime.execution.onnx import arithmetic, checks, indexing, layout, networks, reductions  # noqa: F401
from tinflow_runtime.execution.onnx.model import OnnxContext, OnnxFunction, to_onnx

__all__ = ["OnnxContext", "OnnxFunction", "to_onnx"]
