"""Static shapes, and the values of the small tensors that decide shapes, for a node being added to a graph."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError, OpError
from tinflow_runtime.core import dtypes
from tinflow_runtime.core._kernels import quietly
from tinflow_runtime.core._tensors import EagerTensor, Tensor
from tinflow_runtime.core.dims import UNKNOWN, Dims, NotKnown, known
from tinflow_runtime.core.optable import Op
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.core.signature import flatten, map_args
from tinflow_runtime.core.spec import Spec

_SMALL = 64


class Abstract(Tensor):
    """A tensor that is nothing but what is known about it."""

    __slots__ = ("spec",)
    spec: Spec

    def __init__(self, spec: Spec) -> None:
        self.spec, self.dtype = spec, spec.dtype

    @property
    def known_dims(self) -> Dims | None:
        return self.spec.dims

    def __bool__(self) -> bool:
        raise NotKnown("a value is needed that is only known when the graph runs")

    def __repr__(self) -> str:
        return repr(self.spec)


class _Probe:
    """A tracer that only infers."""

    def add(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: str | None) -> tuple[Tensor, ...]:
        return tuple([Abstract(spec) for spec in output_specs(op, args, attrs)])

    def constant(self, tensor: EagerTensor) -> Tensor:
        return tensor


def output_specs(op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> list[Spec]:
    """Checks a call, and returns all that is known of its outputs without running it."""
    specs = op.infer(args, attrs)
    if op.body is not None and op.value is None and (op.rule is None or _may_fold(op, args, specs)):
        try:
            with tracing(_Probe()):
                return [output.spec for output in op.expand(args, attrs)]
        except NotKnown:
            return specs
        except InvalidArgumentError as error:
            raise op.failure(error, args) from None
    if op.value is not None or _may_fold(op, args, specs):
        try:
            values = quietly(_evaluate, op, args, attrs)
            return [_with_value(spec, value) for spec, value in zip(specs, values, strict=True)]
        except (OpError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError):
            pass  # Either too little is known, or it is an error for when the node runs, which it may never do.
    return specs


def _may_fold(op: Op, args: tuple[Any, ...], specs: list[Spec]) -> bool:
    if op.stateful or not args or not all(_is_small(spec) for spec in specs):
        return False
    inputs = [tensor.spec for tensor in flatten(args)]
    partly = all(spec.dtype in dtypes.INDICES for spec in (*inputs, *specs))
    if not all(map(_is_small, inputs)):
        return False
    if partly:
        return any(spec.value is not None for spec in inputs)
    return all(static_value(tensor) is not None for tensor in flatten(args))


def _is_small(spec: Spec) -> bool:
    return spec.is_concrete and spec.dtype.kind in "biuf" and math.prod(spec.dims or ()) <= _SMALL


def _evaluate(op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    if op.value is not None:
        return [op.bound(op.value, attrs)(*args)]
    assert op.kernel is not None
    arrays = map_args(_partial_array, args)
    operands = [
        value if wanted else array for value, array, wanted in zip(op.operands(args), arrays, op.by_value, strict=True)
    ]
    result = op.bound(op.kernel, attrs)(*operands)
    return [result] if op.single_output else result


def _partial_array(tensor: Tensor) -> Any:
    return np.full(tensor.dims, UNKNOWN, object) if tensor.spec.value is None else tensor.spec.value


def _with_value(spec: Spec, value: Any) -> Spec:
    if value is None:
        return spec
    array = np.asarray(value)
    if array.dtype != object or known(*array.flat):
        array = array.astype(spec.dtype.numpy)
    elif spec.dtype not in dtypes.INDICES:
        return spec
    return Spec(spec.dtype, array.shape, value=array)


def static_value(tensor: Tensor) -> Any:
    """The tensor's value as an array if it is fully known without running a graph, else None."""
    value = tensor.spec.value
    return value if value is not None and value.dtype == tensor.dtype.numpy else None
