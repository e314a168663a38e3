"""Nodes that tinflow cannot run. They import all the same, since most runs do not need them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from tinflow_env.errors import NotFoundError, OpError
from tinflow_runtime.core import DType, Function, Op, Operation, Spec
from tinflow_runtime.core.function import get_callees
from tinflow_runtime.formats import limits


class OpaqueOp(Op):
    """Stands for the op of one such node, outside the op table. `reason` says why, unless the op is just unknown."""

    def __init__(
        self, name: str, outputs: tuple[DType, ...], stored: Mapping[str, Any], reason: OpError | None = None
    ) -> None:
        self.name, self.reason, self._outputs = name, reason, outputs
        self.stored = {key: value.SerializeToString() for key, value in stored.items()}
        self.kernel = self._refuse
        self.body = self.rule = self.value = None
        self.stateful = False
        self._declaration = "Opaque(inputs: *Tin) -> outputs: *Tout", None, (), {}
        self.prepare()

    def output_dtypes(self, args: tuple[Any, ...], attrs: dict[str, Any]) -> tuple[DType, ...]:
        return self._outputs

    def plan(self, args: tuple[Any, ...], attrs: dict[str, Any]) -> NoReturn:
        self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        if self.reason is None:
            raise NotFoundError(f"tinflow does not support the op {self.name}")
        raise type(self.reason)(self.reason.message)


def _walk(function: Function, seen: set[Function], into_branches: bool) -> Iterator[Operation]:
    seen.add(function)
    for node in function.nodes:
        yield node
        if into_branches or not node.type.endswith(("If", "Case")):
            for callee in get_callees(node.attrs):
                if callee not in seen:
                    yield from _walk(callee, seen, into_branches)


def walk(function: Function) -> Iterator[Operation]:
    """The nodes of a function and of all that it may call."""
    return _walk(function, set(), into_branches=True)


def unsupported_ops(*functions: Function) -> list[str]:
    """The ops that the functions may reach and tinflow cannot run, with the reason for any that is not just unknown."""
    ops = [node.definition for each in functions for node in walk(each) if isinstance(node.definition, OpaqueOp)]
    return sorted({op.name if op.reason is None else f"{op.name} ({op.reason.message})" for op in ops})


def check_runnable(what: str, *functions: Function) -> None:
    """Refuses functions that are sure to reach a node that cannot run. One in a branch fails only if it is taken."""
    blocked = []
    for node in (node for each in functions for node in _walk(each, set(), into_branches=False)):
        if isinstance(node.definition, OpaqueOp):
            blocked.append(node.definition.reason)
        for output in node.outputs:
            _check_size(output.spec, node.name)
    if None in blocked:
        raise NotFoundError(f"{what} needs ops that tinflow does not support: {', '.join(unsupported_ops(*functions))}")
    for reason in filter(None, blocked):
        raise type(reason)(f"{what} cannot run: {reason.message}")


def _check_size(spec: Spec, name: str) -> None:
    size = math.prod(spec.dims or ()) * spec.dtype.size
    if isinstance(size, int) and size > limits.TENSOR_BYTES:
        limits.check(size, "TENSOR_BYTES", f"node {name!r} asks for {{}} bytes")
