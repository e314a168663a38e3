"""Running a node in a wider dtype, where runtimes have no kernel for that of its inputs."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.core import DType, Tensor, dtypes
from tinflow_runtime.execution.onnx.tracer import OnnxTracer


def get_carrier(dtype: DType) -> DType:
    """A dtype that holds every value of this one, and that runtimes have kernels for."""
    if dtype is dtypes.bfloat16:
        return dtypes.float32
    if dtype is dtypes.uint32:
        return dtypes.int64
    return dtypes.int32 if dtype.kind in "biu" and dtype.size < 4 else dtype


def widen(g: OnnxTracer, x: Tensor) -> str:
    """Returns the name of `x` in its carrier dtype."""
    return g.cast(x, get_carrier(x.dtype))


def narrow(g: OnnxTracer, name: str, dtype: DType) -> str:
    """Reverses `widen`."""
    return name if get_carrier(dtype) is dtype else g.cast(name, dtype)


def apply_node(g: OnnxTracer, op_type: str, *inputs: Tensor, **attrs: Any) -> str:
    """Adds a node whose inputs and output have one dtype."""
    return narrow(g, g.node(op_type, *[widen(g, x) for x in inputs], **attrs), inputs[0].dtype)
