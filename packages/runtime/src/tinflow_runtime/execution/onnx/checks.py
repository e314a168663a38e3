"""Assertions and numeric checks in ONNX.

ONNX has no op that fails on request. A check is a `Gather` whose index is out of range if the condition is false, and
every output depends on it.
"""

from __future__ import annotations

from typing import Any

from tinflow_runtime.core import Function, Tensor, TensorShape, dims, dtypes, raw, static_value
from tinflow_runtime.execution.onnx.tracer import OnnxTracer, Value, lowering

#: The ops of the branches with which TensorFlow guards an assertion. None can fail, except for the assertion itself.
_GUARD_OPS = frozenset({"Assert", "Const", "Identity", "NoOp"})


@lowering("Assert", accepts_strings=True)
def _lower_assert(g: OnnxTracer, condition: Tensor, data: tuple[Tensor, ...]) -> tuple[()]:
    texts = [static_value(x) for x in data if x.dtype is dtypes.string and x.ndim == 0]
    message = " ".join(text.item().decode(errors="backslashreplace") for text in texts if text is not None)
    g.add_check(condition, f"assertion failed: {message}")
    return ()


@lowering("If StatelessIf", accepts_strings=True)
def _lower_guarded_assertions(
    g: OnnxTracer, condition: Tensor, inputs: tuple[Tensor, ...], *, then_branch: Function, else_branch: Function
) -> Any:
    op_types = {node.type for node in (*then_branch.nodes, *else_branch.nodes)}
    is_guard = "Assert" in op_types and op_types <= _GUARD_OPS
    flags = condition, *then_branch.outputs, *else_branch.outputs
    if not (is_guard and isinstance(condition, Value) and all(x.dtype is dtypes.bool and x.ndim == 0 for x in flags)):
        return NotImplemented
    with g.skip_checks_if(~condition):
        then_results = then_branch.replay(inputs)
    with g.skip_checks_if(condition):
        else_results = else_branch.replay(inputs)
    return [raw.SelectV2(condition, *results) for results in zip(then_results, else_results, strict=True)]


@lowering("CheckNumerics")
def _lower_check_numerics(g: OnnxTracer, x: Tensor, *, message: str) -> Tensor:
    g.add_check(raw.IsFinite(x), f"{message}: the tensor has Inf or NaN values")
    return x


@lowering("EnsureShape")
def _lower_ensure_shape(g: OnnxTracer, x: Tensor, *, shape: TensorShape) -> Tensor:
    expected_sizes = shape.as_dims()
    if expected_sizes is None:
        return x
    message = f"the tensor does not have shape {shape}"
    if x.ndim is None:
        g.add_check(raw.Equal(raw.Rank(x), len(expected_sizes)), message)
    for axis, size in enumerate(expected_sizes):
        if dims.known(size) and (x.ndim is None or not dims.known(x.dims[axis])):
            g.add_check(raw.Equal(raw.Shape(x)[axis], size), message)
    return x
