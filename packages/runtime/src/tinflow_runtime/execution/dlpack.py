"""`tf.experimental.dlpack`: sharing memory with other array libraries."""

from __future__ import annotations

from typing import Any

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import EagerTensor, Tensor, capsules, wrap


def to_dlpack(tf_tensor: Tensor) -> Any:
    """A capsule of the tensor's memory, or of a copy if that is not 64-byte aligned. Consumers must not write to it."""
    if not isinstance(tf_tensor, EagerTensor):
        raise InvalidArgumentError(f"to_dlpack takes an eager tensor, not {type(tf_tensor).__name__}")
    return tf_tensor.__dlpack__()


def from_dlpack(dlcapsule: Any) -> Tensor:
    """Consumes a capsule. The tensor shares its memory, so a later write by the producer shows in it."""
    if type(dlcapsule).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack takes a capsule, such as x.__dlpack__() gives, not {type(dlcapsule).__name__}")
    return wrap(*capsules.consume(dlcapsule))
