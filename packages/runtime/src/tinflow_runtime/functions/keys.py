"""How the arguments that are neither tensors nor plain nests enter the key of a trace."""

from __future__ import annotations

import struct
import weakref
from typing import Any

from tinflow_runtime.core import Operand, Tensor, convert, dims
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.functions.tensor_spec import TensorSpec


class Identity:
    """Stands for one object in a key, without keeping it alive if that can be helped."""

    __slots__ = ("_address", "get")

    def __init__(self, target: Any) -> None:
        self._address = id(target)
        try:
            self.get: Any = weakref.ref(target)
        except TypeError:
            self.get = lambda: target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self._address == other._address and self.get() is other.get()

    def __hash__(self) -> int:
        return self._address


def as_argument(value: Any) -> Tensor | TensorSpec | None:
    """The tensor that a leaf of the arguments is passed as, or None if the trace is specialised to the leaf."""
    if isinstance(value, Tensor | TensorSpec):
        return value
    if isinstance(value, Operand | str | bytes | type) or not hasattr(value, "__array__"):
        return None
    with tracing(None):
        return convert(value)


def constant_key(value: Any) -> Any:
    """Compares by value what has a hashable one, and all else by identity."""
    if isinstance(value, float | complex):
        return struct.pack("dd", value.real, value.imag)
    if isinstance(value, set):
        return frozenset(value)
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__ and value is not None:
        return Identity(value)
    try:
        hash(value)
    except TypeError:
        return Identity(value)
    return value


def shape_key(tensor: Tensor | TensorSpec) -> Any:
    """The shape of an argument, with that of its contents if it is a handle."""
    if isinstance(tensor, Tensor) and tensor.dtype.kind != "O":
        return None if tensor.known_dims is None else dims.to_partial(tensor.known_dims)  # A pending `spec` would wait.
    spec = tensor.spec
    shape = None if spec.dims is None else dims.to_partial(spec.dims)
    if contents := spec.contents:
        return shape, contents.dtype, None if contents.dims is None else dims.to_partial(contents.dims)
    return shape
