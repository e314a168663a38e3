"""Saves a lookup table with what it holds now, however it was filled."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.core import Spec, Tensor, TensorShape, convert, dtypes, raw, trace
from tinflow_runtime.core.tracking import CHECKPOINT
from tinflow_runtime.formats.checkpoints.resource import TABLE_SUFFIXES, Resource
from tinflow_runtime.functions import ConcreteFunction, TensorSpec

_HANDLE, _SCALAR = Spec(dtypes.resource, ()), TensorSpec((), dtypes.int32)


class SavedTable(Resource):
    """A resource as TensorFlow saves one: with a function that makes it and a function that fills it.

    A table that can change is filled from the model's checkpoint instead.
    """

    def __init__(self, handle: Any) -> None:
        self.resource_handle, self._table = handle, handle.array[()]
        #: What else the table's object holds, such as its vocabulary file.
        self.held: dict[str, Any] = {}

        def fill(target: Tensor) -> list[Tensor]:
            if self._table.ready and not self._table.mutable:
                raw.LookupTableImportV2(target, *map(convert, self._table.export()))
            return [convert(1)]

        self._create = ConcreteFunction(trace(lambda: [self.create()], [], "create_table")[0], [], ((), {}), _SCALAR)
        self.fill = ConcreteFunction(trace(fill, [_HANDLE], "fill_table")[0], [handle], ((), {}), _SCALAR)

    def create(self) -> Tensor:
        """Adds the op that makes an empty table."""
        # TensorFlow shares tables by this name across a process, so no other table anywhere may have it.
        import uuid

        table, shape = self._table, TensorShape(self._table.value_shape)
        attrs = {"value_dtype": table.value_dtype, "shared_name": f"table_{uuid.uuid4().hex}"}
        if table.reserved:
            keys = [convert(key, table.key_dtype) for key in table.reserved]
            return raw.MutableDenseHashTableV2(*keys, value_shape=shape, **attrs)
        if shape.rank:
            return raw.MutableHashTableOfTensorsV2(key_dtype=table.key_dtype, value_shape=shape, **attrs)
        return (raw.MutableHashTableV2 if table.mutable else raw.HashTableV2)(key_dtype=table.key_dtype, **attrs)

    def export(self, handle: Tensor) -> tuple[Tensor, ...]:
        """Adds the op that gives the keys and the values."""
        return raw.LookupTableExportV2(handle, Tkeys=self._table.key_dtype, Tvalues=self._table.value_dtype)

    def checkpointing(self) -> tuple[ConcreteFunction, ConcreteFunction]:
        """The functions with which TensorFlow saves the table in a checkpoint, and restores it."""
        text = TensorSpec((), dtypes.string, "checkpoint_key")
        parts = [TensorSpec(None, self._table.key_dtype, "keys"), TensorSpec(None, self._table.value_dtype, "values")]

        def save(key: Tensor, handle: Tensor) -> list[Tensor]:
            named = zip(TABLE_SUFFIXES, self.export(handle), strict=True)
            return [x for suffix, part in named for x in (raw.StringJoin([key, suffix]), convert(""), part)]

        def restore(keys: Tensor, values: Tensor, handle: Tensor) -> list[Tensor]:
            raw.LookupTableImportV2(handle, keys, values)
            return [convert(1)]

        saving = trace(save, [text.spec, _HANDLE], "save_table")[0]
        restoring = trace(restore, [*(part.spec for part in parts), _HANDLE], "restore_table")[0]
        saved = [{"name": text, "slice_spec": text, "tensor": part} for part in parts]
        return (
            ConcreteFunction(saving, [self.resource_handle], ((text,), {}), saved),
            ConcreteFunction(restoring, [self.resource_handle], ((parts,), {}), _SCALAR),
        )

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[str, Any]:
        return {**self.held, "_create_resource": self._create, "_initialize": self.fill}
