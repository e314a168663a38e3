"""`tf.IndexedSlices`."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.core._conversion import convert
from tinflow_runtime.core._dispatch import raw
from tinflow_runtime.core._tensors import Tensor
from tinflow_runtime.core.dims import UNKNOWN
from tinflow_runtime.core.dtypes import DType
from tinflow_runtime.core.tensor_shape import TensorShape


class IndexedSlices:
    """Some rows of a tensor whose other rows are zero: `dense[indices[i]] += values[i]`.

    It is what the gradient of `tf.gather` looks like. Used as a tensor it becomes dense, which needs `dense_shape`.
    """

    __slots__ = ("__weakref__", "dense_shape", "indices", "values")

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values, self.indices, self.dense_shape = values, indices, dense_shape

    @property
    def dtype(self) -> DType:
        """The dtype of the values."""
        return convert(self.values).dtype

    @property
    def shape(self) -> TensorShape:
        """The static shape of the dense tensor."""
        if self.dense_shape is None:
            return TensorShape(None)
        spec = convert(self.dense_shape).spec
        if spec.value is not None:
            return TensorShape(spec.value.tolist())
        return TensorShape([UNKNOWN] * spec.dims[0] if spec.dims and spec.is_concrete else None)

    @property
    def device(self) -> str:
        """Where the values are."""
        return self.values.device

    def _as_tensor(self) -> Tensor:
        if self.dense_shape is None:
            raise ValueError("IndexedSlices without a dense_shape cannot be made dense")
        return raw.UnsortedSegmentSum(self.values, self.indices, self.dense_shape[0])

    # These two let `tf.nest`, and so functions, branches and loops, take it apart.
    def _decompose(self) -> tuple[None, list[Any]]:
        return None, [self.values, self.indices, self.dense_shape]

    @classmethod
    def _compose(cls, _: None, components: list[Any]) -> IndexedSlices:
        return cls(*components)

    def __neg__(self) -> IndexedSlices:
        return IndexedSlices(-self.values, self.indices, self.dense_shape)

    def __repr__(self) -> str:
        return f"IndexedSlices(indices={self.indices}, values={self.values}, dense_shape={self.dense_shape})"
