"""What the variables of converted code hold when they have no value, and what stands in for it in a graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinflow_runtime.core import Operand, Tensor, convert, dims, dtypes, raw
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.functions import nest
from tinflow_runtime.ops.lists import encode_shape


class Undefined:
    """The value of a variable that has not been assigned; `reason` is set if it was, but only on some paths."""

    def __init__(self, name: str, reason: str = "") -> None:
        self.name, self.reason = name, reason


class UndefinedReturnValue:
    """The result of a function that has not returned yet."""


def is_missing(value: Any) -> bool:
    """Whether `value` is one of the two above."""
    return isinstance(value, Undefined | UndefinedReturnValue)


def is_staged(value: Any) -> bool:
    """Whether control flow that depends on `value` belongs in the graph."""
    return isinstance(value, Operand) and not executing_eagerly()


def stand_in(like: Any) -> Any:
    """Zeros nested and shaped as `like` is, for a path on which the variable is never read."""
    return nest.map_structure(_zeros, like, expand_composites=True)


def _zeros(like: Any) -> Any:
    if not isinstance(like, Operand):
        return like
    tensor: Any = like
    contents = tensor.spec.contents if isinstance(like, Tensor) else None
    if tensor.dtype is dtypes.variant and contents:
        return raw.TensorListReserve(encode_shape(contents.dims), 0, element_dtype=contents.dtype)
    zero = convert(b"" if tensor.dtype is dtypes.string else np.zeros((), tensor.dtype.numpy))
    return raw.BroadcastTo(zero, [size if dims.known(size) else 0 for size in tensor.known_dims or ()])
