"""What can be told about a loop's variables from its body alone."""

from __future__ import annotations

from collections.abc import Sequence

from tinflow_runtime.core import Function, SymbolicTensor, dtypes, raw
from tinflow_runtime.core._tape import TRAINABLE
from tinflow_runtime.core.function import get_callees

_READS = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp"})


def invariants(body: Function) -> list[bool]:
    """For each loop variable, whether the body passes it on unchanged."""
    return [_origin(result) is parameter for parameter, result in zip(body.inputs, body.outputs, strict=True)]


def _origin(tensor: SymbolicTensor) -> SymbolicTensor:
    while tensor.op.definition is raw.Identity:
        tensor = tensor.op.inputs[0]
    return tensor


def influenced(body: Function, watched: Sequence[bool]) -> list[bool]:
    """For each loop variable, whether after some number of iterations it may depend on a watched one."""
    flags = list(watched)
    while True:
        active = {parameter for parameter, flag in zip(body.inputs, flags, strict=True) if flag}
        for node in body.nodes:
            if node.definition is not raw.StopGradient and not active.isdisjoint(node.inputs):
                active.update(output for output in node.outputs if output.dtype in TRAINABLE)
        wider = [flag or result in active for flag, result in zip(flags, body.outputs, strict=True)]
        if wider == flags:
            return flags
        flags = wider


def only_reads(function: Function, position: int) -> bool:
    """Whether the function, and all that it calls, leaves the variable behind this input as it is."""
    handles = {function.inputs[position]}
    for node in function.nodes:
        inputs = node.inputs
        places = [place - len(inputs) for place, tensor in enumerate(inputs) if tensor in handles]
        if not places or node.type in _READS:
            continue
        called = get_callees(node.attrs)
        if not called and node.type not in ("Identity", "IdentityN"):
            return False
        if not all(only_reads(callee, place) for callee in called for place in places):
            return False
        handles.update(output for output in node.outputs if output.dtype is dtypes.resource)
    return True
