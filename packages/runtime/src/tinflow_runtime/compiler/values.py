"""The tensors that ops see while they are being compiled. A tensor whose value is known is simply an eager one."""

from __future__ import annotations

import numpy as np

from tinflow_runtime.compiler.ir import Node
from tinflow_runtime.compiler.layout import contiguous
from tinflow_runtime.core import UNKNOWN, Array, Dims, NotKnown, Spec, Tensor, dtypes
from tinflow_runtime.core.cell import Cell

_INDEX_VECTOR_LIMIT = 16


class Dynamic(NotKnown):
    """An op cannot be part of a plan, and has to be run from Python between two plans."""


class Value(Tensor):
    """A node, seen as an array of some shape."""

    __slots__ = ("known_dims", "node")

    def __init__(self, node: Node, dims: Dims) -> None:
        self.node, self.known_dims, self.dtype = node, dims, node.dtype  # type: ignore[misc]

    @property
    def spec(self) -> Spec:
        return Spec(self.dtype, self.known_dims, value=self._partial_value())

    def _partial_value(self) -> Array | None:
        """The constant entries of an index such as `[0, i]`, from which a shape may follow."""
        node = self.node
        if node.kind != "assemble" or node.dtype not in dtypes.INDICES or node.size > _INDEX_VECTOR_LIMIT:
            return None
        value = np.full(node.size, UNKNOWN, object)
        for piece, place in zip(node.inputs, node.attr, strict=True):
            if piece.kind == "literal" and place == contiguous(piece.size, place.offset):
                value[place.offset : place.offset + piece.size] = int(piece.scalar)
        return value.reshape(self.known_dims)

    def __bool__(self) -> bool:
        raise Dynamic

    def __repr__(self) -> str:
        return f"<{self.node} as {self.known_dims}>"


class Handle(Tensor):
    """A variable's handle. `initial` is the variable's value when the plan starts."""

    __slots__ = ("initial", "name")
    known_dims = ()

    def __init__(self, cell: Cell, initial: Value) -> None:
        self.name, self.initial, self.dtype = cell.name, initial, dtypes.resource

    @property
    def spec(self) -> Spec:
        return Spec(self.dtype, (), self.initial.spec)

    __hash__ = object.__hash__


class Opaque(Tensor):
    """An input that a plan can only pass on: strings, a table, a variable that has no value yet."""

    __slots__ = ("known_dims", "source")

    def __init__(self, tensor: Tensor, source: object) -> None:
        self.known_dims, self.dtype, self.source = tensor.known_dims, tensor.dtype, source  # type: ignore[misc]

    @property
    def spec(self) -> Spec:
        return Spec(self.dtype, self.known_dims)
