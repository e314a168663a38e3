"""The trackable of a lookup table."""

from __future__ import annotations

from copy import copy
from typing import Any

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Tensor, wrap
from tinflow_runtime.core.tracking import AutoTrackable
from tinflow_runtime.ops.tables import Table

#: The name of TensorFlow's saveable object for a table, and what it appends to that for the two tensors.
TABLE, TABLE_SUFFIXES = "table", ("-keys", "-values")
TABLE_TENSOR_NAMES = tuple(TABLE + suffix for suffix in TABLE_SUFFIXES)


class Resource(AutoTrackable):
    """An object of a loaded model that stands for a resource. A checkpoint holds the entries of a mutable table."""

    resource_handle: Any = None

    def _has_tensors(self) -> bool:
        table = None if self.resource_handle is None else self.resource_handle.array[()]
        return isinstance(table, Table) and table.mutable

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        table = self.resource_handle.array[()]
        tensors = map(wrap, table.export(), (table.key_dtype, table.value_dtype))
        return dict(zip(TABLE_TENSOR_NAMES, tensors, strict=True))

    def _check_restored_tensors(self, restored_tensors: dict[str, Tensor]) -> None:
        try:
            _fill_table(copy(self.resource_handle.array[()]), restored_tensors)
        except (InvalidArgumentError, ValueError) as error:
            raise ValueError(f"the saved entries are incompatible with the table: {error}") from None

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> None:
        _fill_table(self.resource_handle.array[()], restored_tensors)


def _fill_table(table: Table, tensors: dict[str, Any]) -> None:
    names = sorted(name for name in tensors if name.endswith(TABLE_SUFFIXES))
    if len(names) != len(TABLE_SUFFIXES):
        raise ValueError(f"expected keys and values, but found the tensors {sorted(tensors)}")
    table.fill(*(tensors[name].array for name in names))
