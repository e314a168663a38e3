"""The sorted table of byte strings, in LevelDB's layout, that is a checkpoint's index.

table:  data blocks, metaindex block, index block, footer
block:  entries, the offsets of those that share no prefix, their count; then a compression byte and a checksum
entry:  bytes shared with the last key, bytes not shared, length of the value; the rest of the key; the value
footer: the offset and size of the metaindex and of the index, padding, a magic number
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.formats import limits
from tinflow_runtime.formats.tensors import read_varints, varint

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER = 48
_TRAILER = 5
_PLAIN, _SNAPPY = 0, 1
_BLOCK_BYTES = 256 << 10


def checksum(*parts: Any) -> int:
    """The CRC32C of the parts, masked so that it can itself be part of checksummed data."""
    import google_crc32c

    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Every key with its value, after verifying each block."""
    if len(data) < _FOOTER or not data.endswith(_MAGIC):
        raise InvalidArgumentError("it does not end as a checkpoint's index does")
    reader = _Blocks(data)
    entries: dict[bytes, bytes] = {}
    end = 0
    for _, handle in reader.entries(*read_varints(data, len(data) - _FOOTER, 4)[0][2:]):
        offset, size = read_varints(handle, 0, 2)[0]
        if offset < end:
            raise InvalidArgumentError("its blocks overlap")
        end = offset + size + _TRAILER
        entries.update(reader.entries(offset, size))
    return entries


class _Blocks:
    def __init__(self, data: bytes) -> None:
        self._data, self._expanded = data, 0

    def _expand(self, size: int) -> None:
        self._expanded += size
        limits.check(self._expanded, "EXPANSION_BYTES", "a checkpoint's index expands to {} bytes")

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size + _TRAILER > len(self._data):
            raise InvalidArgumentError("a block lies past its end")
        block = self._data[offset : offset + size]
        compression, expected = struct.unpack_from("<BI", self._data, offset + size)
        if checksum(block, bytes([compression])) != expected:
            raise InvalidArgumentError(f"the block at byte {offset} does not match its checksum")
        if compression == _PLAIN:
            return block
        if compression != _SNAPPY:
            raise InvalidArgumentError(f"a block has the unknown compression {compression}")
        import cramjam

        self._expand(read_varints(block, 0, 1)[0][0])
        try:
            return bytes(cramjam.snappy.decompress_raw(block))
        except cramjam.DecompressionError as error:
            raise InvalidArgumentError(str(error)) from None

    def entries(self, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
        block = self._read(offset, size)
        end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
        position, key = 0, b""
        while position < end:
            (shared, unshared, length), start = read_varints(block, position, 3)
            position = start + unshared + length
            if shared > len(key):
                break
            self._expand(shared)
            key = key[:shared] + block[start : start + unshared]
            yield key, block[start + unshared : position]
        else:
            if position == end:
                return
        raise InvalidArgumentError(f"the block at byte {offset} has a malformed entry")


def write_table(entries: Mapping[bytes, bytes]) -> bytes:
    """The table of these keys and values."""
    data = bytearray()
    index, pending, size = [], [], 0
    for count, key in enumerate(sorted(entries), 1):
        pending.append((key, entries[key]))
        size += len(key) + len(entries[key])
        if size >= _BLOCK_BYTES or count == len(entries):
            index.append((key, _append_block(data, pending)))
            pending, size = [], 0
    handles = _append_block(data, []) + _append_block(data, index)
    return bytes(data + handles.ljust(_FOOTER - len(_MAGIC), b"\0") + _MAGIC)


def _append_block(data: bytearray, entries: list[tuple[bytes, bytes]]) -> bytes:
    """Returns the block's offset and size. No key shares a prefix, so a search can start at any."""
    block, starts = bytearray(), []
    for key, value in entries:
        starts.append(len(block))
        block += varint(0) + varint(len(key)) + varint(len(value)) + key + value
    starts = starts or [0]
    block += struct.pack(f"<{len(starts) + 1}I", *starts, len(starts))
    handle = varint(len(data)) + varint(len(block))
    block.append(_PLAIN)
    data += block + struct.pack("<I", checksum(bytes(block)))
    return handle
