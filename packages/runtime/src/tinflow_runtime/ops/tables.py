"""Lookup tables. A handle is a scalar resource tensor that refers to a `Table`."""

from __future__ import annotations

import math
import os
from itertools import accumulate, count, repeat
from typing import Any

import numpy as np

from tinflow_env.errors import FailedPreconditionError, InvalidArgumentError, OutOfRangeError, UnimplementedError
from tinflow_runtime.core import Array, Dims, DType, NotKnown, Tensor, TensorShape, dtypes, host
from tinflow_runtime.ops import _hashes
from tinflow_runtime.ops.strings import as_bytes, parse_number

_SCALAR = TensorShape([])
# The columns of a text file that are not fields.
_LINE_NUMBER, _WHOLE_LINE = -1, -2


class Table:
    """A map from scalar keys to values of one shape. Unless it is `mutable`, it is filled once.

    A dense table is exported and filled as TensorFlow's array of buckets, in which two `reserved` keys mark the empty
    and the deleted ones.
    """

    def __init__(self, key: DType, value: DType, shape: TensorShape = _SCALAR, mutable: bool = True) -> None:
        self.key_dtype, self.value_dtype, self.value_shape = key, value, tuple(shape.as_list())
        self.mutable = self.ready = mutable
        self.entries: dict[Any, Any] = {}
        self.reserved: list[Any] = []

    def reserve(self, empty: Array, deleted: Array) -> Table:
        """Makes this a dense table."""
        if empty.ndim or deleted.ndim:
            raise UnimplementedError("the keys of a dense table must be scalars")
        if empty == deleted:
            raise InvalidArgumentError("the empty key and the deleted key must differ")
        self.reserved = self._keys(empty) + self._keys(deleted)
        return self

    def _keys(self, keys: Array) -> list[Any]:
        if keys.dtype != self.key_dtype.numpy:
            raise InvalidArgumentError(f"the table's keys are {self.key_dtype.name}")
        return keys.ravel().tolist()

    def _values(self, values: Array, shape: Dims) -> list[Any]:
        """An entry for each position of `shape`."""
        if values.dtype != self.value_dtype.numpy or values.shape != shape + self.value_shape:
            raise InvalidArgumentError(f"the values must be {self.value_dtype.name}{list(shape + self.value_shape)}")
        return values.reshape(math.prod(shape), *self.value_shape).tolist()

    def find(self, keys: Array, default: Array) -> Array:
        """The value of each key. The default is one value, or one for each key."""
        if not self.ready:
            raise FailedPreconditionError("the table is used before it has been filled; run its initializer first")
        shared = default.shape == self.value_shape
        defaults = repeat(*self._values(default, ())) if shared else self._values(default, keys.shape)
        found = list(map(self.entries.get, self._keys(keys), defaults))
        return np.array(found, self.value_dtype.numpy).reshape(keys.shape + self.value_shape)

    def _check_mutable(self) -> None:
        if not self.mutable:
            raise UnimplementedError("this table cannot be changed once it has been filled")

    def insert(self, keys: Array, values: Array) -> None:
        """Adds entries, or replaces them."""
        self._check_mutable()
        listed = self._keys(keys)
        if any(key in listed for key in self.reserved):
            raise InvalidArgumentError(f"the keys {self.reserved} mark unused buckets, and cannot be inserted")
        self.entries.update(zip(listed, self._values(values, keys.shape), strict=True))

    def remove(self, keys: Array) -> None:
        """Drops the entries of those keys that have one."""
        self._check_mutable()
        for key in self._keys(keys):
            self.entries.pop(key, None)

    def fill(self, keys: Array, values: Array) -> None:
        """Replaces all entries."""
        if self.reserved:
            used = ~np.isin(keys.ravel(), np.array(self.reserved, keys.dtype))
            keys, values = keys.ravel()[used], values.reshape(keys.size, *self.value_shape)[used]
        pairs = list(zip(self._keys(keys), self._values(values, keys.shape), strict=True))
        entries = dict(pairs)
        if not self.mutable:
            if self.ready and len(self.entries) != len(entries):
                raise FailedPreconditionError("the table was already filled with different data")
            for key, value in pairs if len(pairs) != len(entries) else ():
                if entries[key] != value:
                    raise FailedPreconditionError(f"the key {key!r} has two values, {value!r} and {entries[key]!r}")
        self.entries, self.ready = entries, True

    def export(self) -> tuple[Array, Array]:
        """All keys, and their values."""
        entries = self.entries.copy()
        values = np.array(list(entries.values()), self.value_dtype.numpy).reshape(len(entries), *self.value_shape)
        keys = np.array(list(entries), self.key_dtype.numpy)
        return self._in_buckets(keys, values) if self.reserved else (keys, values)

    def _in_buckets(self, keys: Array, values: Array) -> tuple[Array, Array]:
        """TensorFlow takes the buckets as they are, so each key must lie where its search will look."""
        size, width = max(4, 2 << len(keys).bit_length()), math.prod(self.value_shape)
        places: dict[int, None] = {}
        for start in (_hashes.hashed(keys, _hashes.MURMUR) if keys.dtype == object else keys).tolist():
            probes = accumulate(count(1), initial=start)
            places[next(probe % size for probe in probes if probe % size not in places)] = None
        all_keys = np.full((size, 1), np.array(self.reserved[0], keys.dtype))
        all_values = np.full((size, width), np.array(self.value_dtype.zero, values.dtype))
        all_keys[list(places), 0], all_values[list(places)] = keys, values.reshape(len(keys), width)
        return all_keys, all_values


_MAKING: dict[str, Any] = {"rule": lambda *_: (), "stateful": True}


def _maker(name: str, mutable: bool) -> None:
    @host(f"{name}V2() -> table_handle: resource", **_MAKING)
    def _named(
        *, key_dtype: DType, value_dtype: DType, container: str = "", shared_name: str = "",
        use_node_name_sharing: bool = False,
    ) -> Table:  # fmt: skip
        return Table(key_dtype, value_dtype, mutable=mutable)

    @host(f"Anonymous{name}() -> table_handle: resource", **_MAKING)
    def _anonymous(*, key_dtype: DType, value_dtype: DType) -> Table:
        return Table(key_dtype, value_dtype, mutable=mutable)


_maker("HashTable", mutable=False)
_maker("MutableHashTable", mutable=True)


@host("MutableHashTableOfTensorsV2() -> table_handle: resource", **_MAKING)
def _of_tensors(
    *, key_dtype: DType, value_dtype: DType, value_shape: TensorShape = _SCALAR, container: str = "",
    shared_name: str = "", use_node_name_sharing: bool = False,
) -> Table:  # fmt: skip
    return Table(key_dtype, value_dtype, value_shape)


@host("AnonymousMutableHashTableOfTensors() -> table_handle: resource", **_MAKING)
def _anonymous_of_tensors(*, key_dtype: DType, value_dtype: DType, value_shape: TensorShape = _SCALAR) -> Table:
    return Table(key_dtype, value_dtype, value_shape)


_RESERVED = "empty_key: key_dtype, deleted_key: key_dtype"
_KEYS = dtypes.INDICES | {dtypes.string}


@host(f"MutableDenseHashTableV2({_RESERVED}) -> table_handle: resource", key_dtype=_KEYS, **_MAKING)
def _dense(
    empty: Array, deleted: Array, *, value_dtype: DType, value_shape: TensorShape = _SCALAR, container: str = "",
    shared_name: str = "", use_node_name_sharing: bool = False, initial_num_buckets: int = 131072,
    max_load_factor: float = 0.8,
) -> Table:  # fmt: skip
    return Table(dtypes.as_dtype(empty.dtype), value_dtype, value_shape).reserve(empty, deleted)


@host(f"AnonymousMutableDenseHashTable({_RESERVED}) -> table_handle: resource", key_dtype=_KEYS, **_MAKING)
def _anonymous_dense(
    empty: Array, deleted: Array, *, value_dtype: DType, value_shape: TensorShape = _SCALAR,
    initial_num_buckets: int = 131072, max_load_factor: float = 0.8,
) -> Table:  # fmt: skip
    return Table(dtypes.as_dtype(empty.dtype), value_dtype, value_shape).reserve(empty, deleted)


host(f"_ReserveKeys(table_handle: resource, {_RESERVED}) -> output: resource", **_MAKING)(Table.reserve)


def _found_shape(table: Tensor, keys: Tensor, default: Tensor) -> Dims:
    if default.rank:
        raise NotKnown("the shape of a value is known only to the table")
    return keys.dims


def _no_outputs(*_: Any) -> None:
    return None


_ENTRIES = "(table_handle: resource, keys: Tin, values: Tout)"
host(
    "LookupTableFindV2(table_handle: resource, keys: Tin, default_value: Tout) -> values: Tout",
    rule=_found_shape,
    stateful=True,
)(Table.find)
host("LookupTableInsertV2" + _ENTRIES, rule=_no_outputs, stateful=True)(Table.insert)
host("LookupTableImportV2" + _ENTRIES, rule=_no_outputs, stateful=True)(Table.fill)
host("InitializeTableV2(table_handle: resource, keys: Tkey, values: Tval)", rule=_no_outputs, stateful=True)(Table.fill)
host("LookupTableRemoveV2(table_handle: resource, keys: Tin)", rule=_no_outputs, stateful=True)(Table.remove)


@host("LookupTableSizeV2(table_handle: resource) -> size: int64", rule=lambda _: (), stateful=True)
def _size(table: Table) -> int:
    return len(table.entries)


@host(
    "LookupTableExportV2(table_handle: resource) -> keys: Tkeys, values: Tvalues",
    stateful=True,
)
def _export(table: Table, *, Tkeys: DType, Tvalues: DType) -> tuple[Array, Array]:
    if Tkeys is not table.key_dtype or Tvalues is not table.value_dtype:
        raise InvalidArgumentError(f"the table maps {table.key_dtype.name} to {table.value_dtype.name}")
    return table.export()


@host("InitializeTableFromTextFileV2(table_handle: resource, filename: string)", rule=_no_outputs, stateful=True)
def _fill_from_file(
    table: Table, path: Array, *,
    key_index: int, value_index: int, vocab_size: int = -1, delimiter: str = "\t", offset: int = 0,
) -> None:  # fmt: skip
    name, separator = os.fsdecode(path.item()), as_bytes(delimiter)
    if len(separator) != 1:
        raise InvalidArgumentError(f"delimiter must be one byte, got {delimiter!r}")
    if min(key_index, value_index) < _WHOLE_LINE or vocab_size < -1:
        raise InvalidArgumentError(
            f"key_index={key_index} and value_index={value_index} must be >= -2, and vocab_size={vocab_size} >= -1"
        )
    lines = _read_vocabulary_lines(name, vocab_size)

    def read_column(index: int, dtype: DType) -> Array:
        if index == _LINE_NUMBER:
            if dtype is not dtypes.int64:
                raise InvalidArgumentError(f"a column of line numbers must have dtype int64, got {dtype.name}")
            return np.arange(offset, offset + len(lines), dtype=np.int64)
        rows = [[line] if index == _WHOLE_LINE else line.split(separator)[index:] for line in lines]
        if not all(rows):
            raise InvalidArgumentError(f"line {rows.index([]) + 1} of {name} has no column {index}")
        if dtype is dtypes.string:
            return np.array([row[0] for row in rows], object)
        numbers = np.empty(len(rows), dtype.numpy)
        for row_index, row in enumerate(rows):
            try:
                numbers[row_index] = parse_number(row[0], dtype)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"line {row_index + 1} of {name}: {error.message}") from None
        return numbers + np.int32(offset) if dtype is dtypes.int32 else numbers  # TensorFlow offsets no other dtype.

    table.fill(read_column(key_index, table.key_dtype), read_column(value_index, table.value_dtype))


def _read_vocabulary_lines(path: str, vocab_size: int) -> list[bytes]:
    """Returns the first `vocab_size` lines, or all if that is -1. A line ends in LF or CRLF; any other CR is data."""
    from tinflow_env.gfile import GFile

    with GFile(path, "rb") as file:
        data = file.read()
    if b"\n" not in data and data.endswith(b"\r") and b"\r" in data.rstrip(b"\r"):
        raise InvalidArgumentError(f"the lines of {path} end in a carriage return alone; save it with LF or CRLF")
    lines = [line.removesuffix(b"\r") for line in data.split(b"\n")]
    while lines and not lines[-1]:
        lines.pop()
    if len(lines) < vocab_size:
        raise InvalidArgumentError(f"{path} has {len(lines)} lines, fewer than the vocab_size of {vocab_size}")
    if not lines or not vocab_size:
        error_type = InvalidArgumentError if vocab_size and b"\n" in data else OutOfRangeError  # As in TensorFlow.
        raise error_type(f"the vocabulary in {path} is empty" + ("" if vocab_size else ", because vocab_size is 0"))
    lines = lines[:vocab_size] if vocab_size > 0 else lines
    if not all(lines):
        raise InvalidArgumentError(f"line {lines.index(b'') + 1} of {path} is empty")
    return lines
