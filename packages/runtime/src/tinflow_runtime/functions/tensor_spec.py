"""`tf.TensorSpec`."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.core import DType, Spec, TensorShape, dtypes


class TensorSpec:
    """Describes the tensors of one dtype and of a shape that may be partly unknown."""

    __slots__ = ("dtype", "name", "shape")

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self.shape = TensorShape(shape)
        self.dtype: DType = dtypes.as_dtype(dtype)
        self.name = name

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> TensorSpec:
        """The spec of `tensor`, named after its node if it has one."""
        return cls(tensor.shape, tensor.dtype, name or getattr(getattr(tensor, "op", None), "name", None))

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> TensorSpec:
        """A copy of `spec`, under another name if one is given."""
        return cls(spec.shape, spec.dtype, name or spec.name)

    @property
    def spec(self) -> Spec:
        """The form that graphs use."""
        return Spec(self.dtype, self.shape.as_dims())

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        """Whether some tensor fits both this spec and the other's dtype and shape."""
        return self.dtype == spec_or_tensor.dtype and self.shape.is_compatible_with(spec_or_tensor.shape)

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every tensor that fits this spec fits `other`."""
        return isinstance(other, TensorSpec) and self.dtype is other.dtype and self.shape.is_subtype_of(other.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorSpec, (self.shape, self.dtype, self.name)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype!r}, name={self.name!r})"
