"""Going through tensors along their first axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinflow_runtime.api.sizes import size_of
from tinflow_runtime.core import Tensor, convert, raw
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.functions import nest
from tinflow_runtime.functions.tensor_array import TensorArray


def common_length(tensors: Sequence[Tensor]) -> Any:
    """The first size that the tensors share: an int if it is known, else a tensor."""
    if not tensors or any(tensor.ndim == 0 for tensor in tensors):
        raise ValueError("elems must be one or more tensors of rank 1 or more; a Python list counts as a nest")
    sizes = {tensor.shape[0] for tensor in tensors} - {None}
    if len(sizes) > 1:
        raise ValueError(f"The tensors of elems must agree in their first size, but have {sorted(sizes)}")
    return sizes.pop() if sizes else size_of(tensors[0], 0)


class Rows:
    """A nest of tensors, indexed by row.

    The tensors are split up front. Were they sliced instead, each row's gradient would be as large as the whole.
    """

    def __init__(self, elems: Any) -> None:
        leaves, self.layout = nest.split(elems)
        self.tensors = [convert(leaf) for leaf in leaves]
        self.count = common_length(self.tensors)
        if executing_eagerly():
            self._readers = [raw.Unpack(tensor, num=self.count).__getitem__ for tensor in self.tensors]
        else:
            self._readers = [TensorArray(tensor.dtype, self.count).unstack(tensor).read for tensor in self.tensors]

    def __getitem__(self, index: Any) -> Any:
        return self.layout.pack([read(index) for read in self._readers])
