"""What is known about a tensor before it has a value."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinflow_runtime.core import dims as dimension
from tinflow_runtime.core.dims import Dims
from tinflow_runtime.core.dtypes import DType


class Spec:
    """A tensor's dtype and its shape, which is None if even the rank is unknown.

    `contents` describes what a handle refers to: a variable's value or a list's elements. `value` is the tensor's
    value where that is known. For a small integer tensor it may be an object array with `UNKNOWN` in places.
    """

    __slots__ = ("contents", "dims", "dtype", "value")

    def __init__(
        self, dtype: DType, dims: Dims | None, contents: Spec | None = None, value: np.ndarray[Any, Any] | None = None
    ) -> None:
        self.dtype = dtype
        self.dims = dims
        self.contents = contents
        self.value = value

    @property
    def is_concrete(self) -> bool:
        """Whether the shape is fully known."""
        return self.dims is not None and dimension.known(*self.dims)

    def without_value(self) -> Spec:
        """The spec of any tensor of this dtype and shape."""
        return Spec(self.dtype, self.dims, self.contents)

    def generalize(self, other: Spec) -> Spec:
        """The most specific spec that describes both."""
        contents = self.contents and other.contents and self.contents.generalize(other.contents)
        return Spec(self.dtype, dimension.generalize(self.dims, other.dims), contents)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{dimension.describe(self.dims)}"
