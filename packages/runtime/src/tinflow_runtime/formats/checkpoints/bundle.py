"""Named tensors on disk: `PREFIX.index` says where each one lies in the shards `PREFIX.data-00000-of-0000N`."""

from __future__ import annotations

import math
import os
import re
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tinflow_env import gfile, paths
from tinflow_env.errors import DataLossError, InvalidArgumentError, NotFoundError, UnimplementedError
from tinflow_env.files import open_random_access
from tinflow_env.handles import RandomAccessFile
from tinflow_runtime import protos
from tinflow_runtime.core import Array, Dims, DType, Tensor, TensorShape, dtypes, host
from tinflow_runtime.formats import tensors
from tinflow_runtime.formats.checkpoints.table import checksum, read_table, write_table
from tinflow_runtime.formats.files import blaming, read_bytes, refuse_other_formats

# An old graph has a restore op for each variable, and each op opens the checkpoint.
_parsed_index = lru_cache(1)(read_table)
_thread_state = threading.local()
# Each can hold a file descriptor.
_MAX_OPEN_SHARDS = 128


def _shard(prefix: str, number: int, count: int) -> str:
    return f"{prefix}.data-{number:05}-of-{count:05}"


class CheckpointReader:
    """Reads a checkpoint's tensors by name, verifying their checksums."""

    def __init__(self, prefix: paths.PathLike) -> None:
        self.prefix = paths.as_text(prefix)
        self._index = f"{self.prefix}.index"
        if not gfile.exists(self._index):
            raise NotFoundError(
                f"there is no checkpoint at {self.prefix}: {self._index} does not exist. "
                "A checkpoint is named by what its files' names have in common, without .index or .data."
            )
        data = read_bytes(self._index)
        with blaming(self._index):
            self._entries = _parsed_index(data)
            header = protos.BundleHeaderProto.FromString(self._entries[b""])
        if header.endianness:
            raise UnimplementedError(f"{self._index} was written on a big-endian machine")
        self.shards: int = header.num_shards
        self._remote_shards: dict[str, RandomAccessFile] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_remote_shards": {}}

    def _open_shard(self, path: str) -> AbstractContextManager[RandomAccessFile]:
        """A remote shard stays open as long as the reader lives, since opening it can download all of it."""
        if paths.parse_uri(path)[0] in ("", "file"):
            return open_random_access(path)
        if (file := self._remote_shards.get(path)) is None:
            if len(self._remote_shards) >= _MAX_OPEN_SHARDS:
                self._remote_shards = {}  # Each file is closed when its last user drops it.
            file = self._remote_shards[path] = open_random_access(path)
        return nullcontext(file)

    def _get_shard_size(self, path: str) -> int:
        with self._open_shard(path) as file:
            return file.size()

    def names(self) -> list[str]:
        """The names of the tensors, sorted."""
        return [key.decode(errors="surrogateescape") for key in sorted(self._entries) if key[:1] not in b"\0"]

    def has_tensor(self, name: str) -> bool:
        """Whether the checkpoint holds a tensor of this name."""
        return bool(name) and name.encode(errors="surrogateescape") in self._entries

    def _entry(self, name: str) -> Any:
        if not self.has_tensor(name):
            raise NotFoundError(f"Key {name} not found in checkpoint {self.prefix}")
        with blaming(self._index):
            return protos.BundleEntryProto.FromString(self._entries[name.encode(errors="surrogateescape")])

    def get_checksum(self, name: str) -> int:
        """Returns the checksum that the index records for a tensor's data."""
        return self._entry(name).crc32c

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """The shape of each tensor."""
        return {name: [dim.size for dim in self._entry(name).shape.dim] for name in self.names()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """The dtype of each tensor."""
        return {name: tensors.read_dtype(self._entry(name).dtype) for name in self.names()}

    def get_tensor(self, name: str) -> Any:
        """The tensor of this name, as an array or a NumPy scalar."""
        array = self.read(name)
        return array if array.ndim else array[()]

    def read(self, name: str) -> Array:
        """The tensor of this name, as a new array. One that was saved in slices is put together."""
        entry = self._entry(name)
        return self._assemble(name, entry) if entry.slices else self._read_stored(name, entry)

    def _assemble(self, name: str, entry: Any) -> Array:
        dtype = tensors.read_dtype(entry.dtype)
        with blaming(self._index):
            shape = tensors.stored_dims(entry.shape, dtype)
            regions = [_region(part, shape) for part in entry.slices]
            stored = [protos.BundleEntryProto.FromString(self._entries[_slice_key(name, s)]) for s in entry.slices]
        shards = {_shard(self.prefix, part.shard_id, self.shards) for part in stored}
        available = sum(map(self._get_shard_size, shards))
        with blaming(self._index):
            if not sum(math.prod(_sizes(region)) for region in regions) == math.prod(shape) <= available:
                raise InvalidArgumentError(f"the slices of {name!r} are not as large as the whole")
            whole, filled = np.empty(shape, dtype.numpy), np.zeros(shape, bool)
            for region, part in zip(regions, stored, strict=True):
                value = self._read_stored(name, part)
                if value.shape != _sizes(region) or part.dtype != entry.dtype or filled[region].any():
                    raise InvalidArgumentError(f"a slice of {name!r} does not fit in the whole")
                whole[region], filled[region] = value[()], True
        return whole

    def _read_stored(self, name: str, entry: Any) -> Array:
        dtype = tensors.read_dtype(entry.dtype)
        if dtype.kind == "O":
            raise UnimplementedError(f"{name!r} in {self.prefix} is a {dtype.name} tensor, which tinflow cannot read")
        path = _shard(self.prefix, entry.shard_id, self.shards)
        with self._open_shard(path) as file:
            try:
                with blaming(path):
                    return _read_tensor(file, name, entry, dtype)
            except DataLossError:
                # Valid tensor data can start with any bytes, so the magic numbers are consulted only after a failure.
                if file.size() < 1024:
                    refuse_other_formats(file.pread(0, 1024), path)
                raise


def _read_tensor(file: RandomAccessFile, name: str, entry: Any, dtype: DType) -> Array:
    shape = tensors.stored_dims(entry.shape, dtype)
    if not 0 <= entry.offset <= entry.offset + entry.size <= file.size():
        raise InvalidArgumentError(f"it ends before the end of the tensor {name!r}")
    data = np.empty(entry.size, np.uint8)
    file.pread_into(entry.offset, data.data)
    if dtype is dtypes.string:
        array, covered = _decode_strings(data.tobytes(), math.prod(shape))
    else:
        array, covered = tensors.from_bytes(data, dtype), [data]
    if checksum(*covered) != entry.crc32c:
        raise InvalidArgumentError(f"the tensor {name!r} does not match its checksum")
    return array.reshape(shape)


@contextmanager
def share_readers() -> Iterator[None]:
    """A `with` block in which all RestoreV2 ops of one checkpoint use the same reader."""
    _thread_state.open_reader = cache(CheckpointReader)
    try:
        yield
    finally:
        _thread_state.open_reader = CheckpointReader


def _region(message: Any, shape: Dims) -> tuple[slice, ...]:
    region = tuple(
        slice(extent.start, extent.start + extent.length if extent.HasField("length") else size)
        for extent, size in zip(message.extent, shape, strict=True)
    )
    if not all(0 <= part.start <= part.stop <= size for part, size in zip(region, shape, strict=True)):
        raise InvalidArgumentError("a slice lies outside its tensor")
    return region


def _sizes(region: Sequence[slice]) -> Dims:
    return tuple(part.stop - part.start for part in region)


def _slice_key(name: str, message: Any) -> bytes:
    """The key of one slice of a tensor, in an encoding that sorts as the name and numbers do."""
    text = re.sub(b"[\0\xff]", lambda m: m[0] + bytes([m[0][0] ^ 255]), name.encode(errors="surrogateescape"))
    key = b"\0" + text + b"\0\1" + (bytes([1, len(message.extent)]) if message.extent else b"\0")
    for extent in message.extent:
        for number in (extent.start, extent.length if extent.HasField("length") else -1):
            # As many leading bits are flipped as the number takes bytes.
            size = max(number, ~number).bit_length() // 7 + 1
            key += (number % 256**size ^ (2**size - 1) << 7 * size).to_bytes(size, "big")
    return key


def _length_words(lengths: Sequence[int]) -> bytes:
    return b"".join(length.to_bytes(4 if length < 1 << 32 else 10, "little")[:8] for length in lengths)


def _decode_strings(data: bytes, count: int) -> tuple[Array, list[Any]]:
    """Strings are stored as their lengths, a checksum of those, and their bytes. Also returns what is checksummed."""
    lengths, position = tensors.read_varints(data, 0, count)
    return tensors.split_strings(data, position + 4, lengths), [_length_words(lengths), data[position:]]


def _encode(array: Array) -> tuple[Any, int]:
    """The bytes of a tensor, and their checksum."""
    if array.dtype.kind != "O":
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return data.data, checksum(data)
    lengths = [len(item) for item in array.flat]
    words = _length_words(lengths)
    rest = struct.pack("<I", checksum(words)) + b"".join(array.flat)
    return b"".join(map(tensors.varint, lengths)) + rest, checksum(words, rest)


def write_bundle(prefix: str, arrays: Mapping[str, Array]) -> None:
    """Writes a checkpoint. At every moment the index names either all of the old tensors or all of the new ones."""
    if folder := paths.dirname(prefix):
        gfile.makedirs(folder)
    old = list_shards(prefix)
    # A shard's name includes the count of shards. So the data of a checkpoint that replaces another is first written
    # under a count that the old index does not use, and gets its usual name once the new index is in place.
    count = next(count for count in range(1, len(old) + 2) if _shard(prefix, 0, count) not in old)
    entries = {}
    with gfile.atomic_write(_shard(prefix, 0, count)) as file:
        offset = 0
        for name in sorted(arrays):
            data, crc = _encode(arrays[name])
            file.write(data)
            dtype = dtypes.as_dtype(arrays[name].dtype).as_datatype_enum
            entry = protos.BundleEntryProto(dtype=dtype, offset=offset, size=len(data), crc32c=crc)
            tensors.write_shape(TensorShape(arrays[name].shape), entry.shape)
            entries[name.encode(errors="surrogateescape")] = entry.SerializeToString()
            offset += len(data)
    _write_index(prefix, entries, count)
    for path in old:
        gfile.remove(path)
    if count > 1:
        _duplicate(_shard(prefix, 0, count), _shard(prefix, 0, 1))
        _write_index(prefix, entries, 1)
        gfile.remove(_shard(prefix, 0, count))


def _write_index(prefix: str, entries: dict[bytes, bytes], shards: int) -> None:
    header = protos.BundleHeaderProto(num_shards=shards, version={"producer": 1})
    with gfile.atomic_write(f"{prefix}.index") as file:
        file.write(write_table({b"": header.SerializeToString(), **entries}))


def _duplicate(source: str, target: str) -> None:
    if not paths.parse_uri(source)[0]:
        with suppress(OSError):  # Not every disk has hard links.
            return os.link(source, target)
    return gfile.copy(source, target)


def list_shards(prefix: str) -> list[str]:
    """Returns the paths of the data files that have this prefix."""
    folder, name = paths.split(prefix)
    pattern = re.compile(re.escape(name) + r"\.data-\d{5}-of-\d{5}")
    return [prefix + child[len(name) :] for child in gfile.listdir(folder or ".") if pattern.fullmatch(child)]


def delete_bundle(prefix: str) -> None:
    """Deletes a checkpoint's files, the index first, so that what is left is never taken for a checkpoint."""
    for path in (f"{prefix}.index", *list_shards(prefix)):
        with suppress(NotFoundError):
            gfile.remove(path)


def _restored_shapes(prefix: Tensor, names: Tensor, slices: Tensor, *, dtypes: tuple[DType, ...]) -> list[None]:
    return [None] * len(dtypes)


@host(
    "RestoreV2(prefix: string, tensor_names: string, shape_and_slices: string) -> tensors: *dtypes",
    rule=_restored_shapes,
    stateful=True,
)
def _restore(prefix: Array, names: Array, slices: Array, *, dtypes: tuple[DType, ...]) -> list[Array]:
    reader = getattr(_thread_state, "open_reader", CheckpointReader)(prefix.item())
    results, whole, last = [], np.empty(0), None
    for name, part, dtype in zip(names.flat, slices.flat, dtypes, strict=True):
        if name != last:
            whole, last = reader.read(name.decode(errors="surrogateescape")), name
        if whole.dtype != dtype.numpy:
            raise InvalidArgumentError(f"{name!r} is {whole.dtype} in {reader.prefix}, not {dtype.name}")
        results.append(whole[_parse_slice(part.decode(), whole.shape)].copy() if part else whole)
    return results


def _parse_slice(text: str, shape: Dims) -> tuple[slice, ...]:
    """Reads `10 4 0,5:-`: the whole shape, then for each axis a start and a length, or `-` for all of it."""
    *sizes, extents = text.split()
    if tuple(map(int, sizes)) != shape:
        raise InvalidArgumentError(f"the slice {text!r} is not of a tensor of shape {list(shape)}")
    spans = [
        (0, size) if span == "-" else map(int, span.split(","))
        for span, size in zip(extents.split(":"), shape, strict=True)
    ]
    return tuple(slice(start, start + length) for start, length in spans)


@host("SaveV2(prefix: string, tensor_names: string, shape_and_slices: string, tensors: *dtypes)", stateful=True)
def _save(prefix: Array, names: Array, slices: Array, values: list[Array]) -> None:
    if any(slices.flat):
        raise UnimplementedError("tinflow does not save slices of tensors")
    keys = [name.decode(errors="surrogateescape") for name in names.flat]
    write_bundle(paths.as_text(prefix.item()), dict(zip(keys, values, strict=True)))
