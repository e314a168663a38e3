"""What TensorFlow reads from a JPEG file that has no end marker."""

from __future__ import annotations

import math

import numpy as np

from tinflow_runtime.core import Array
from tinflow_runtime.ops.codecs import jpeg_header
from tinflow_runtime.ops.codecs._jpeg_scan import ScanReader
from tinflow_runtime.ops.codecs.jpeg_header import END_OF_IMAGE, JpegHeader

_MAX_REWIND_COUNT = 1024
_MAX_BLOCKS_PER_MCU = 10
_INVALID_CODE = 17 << 8


def is_truncated(header: JpegHeader) -> bool:
    """Whether no end marker follows the header."""
    return header.contents.rfind(END_OF_IMAGE, header.scan_offset) < 0


def _build_lookup_table(definition: bytes) -> Array:
    """Returns a table for `ScanReader`, from the 16 code counts and the symbols of a Huffman table."""
    lengths = np.arange(1, 17).repeat(list(definition[:16].ljust(16, b"\0")))
    entries = lengths << 8 | np.frombuffer(definition[16:], np.uint8)
    table = np.full(1 << 16, _INVALID_CODE, np.uint16)
    valid_entries = entries.repeat(1 << (16 - lengths))
    table[: len(valid_entries)] = valid_entries
    return table


def _build_block_tables(header: JpegHeader) -> Array | None:
    """Returns the DC and AC tables of each block of an MCU, or None unless the file has one sequential scan."""
    scan, definitions = header.segments[-1][1], {}
    if header.frame_marker not in jpeg_header.SEQUENTIAL_HUFFMAN or len(scan) != 4 + 2 * len(header.components):
        return None
    for payload in header.get_payloads(jpeg_header.HUFFMAN_TABLES):
        while payload:
            end = 17 + min(sum(payload[1:17]), 256)
            definitions[payload[0]], payload = payload[1:end], payload[end:]
    keys = [
        (selector >> 4, 0x10 | selector & 15)
        for component, selector in zip(header.components, scan[2::2], strict=False)
        for _ in range(component.vertical * component.horizontal)
    ]
    if len(keys) > _MAX_BLOCKS_PER_MCU or not all(key in definitions for pair in keys for key in pair):
        return None
    return np.array([[_build_lookup_table(definitions[key]) for key in pair] for pair in keys])


def _skip_scan(header: JpegHeader, tables: Array, rewinds: Array) -> tuple[ScanReader, int]:
    """Returns the reader after the scan, and the number of complete rows of MCUs."""
    row_count = math.ceil(header.height / (8 * header.max_vertical))
    column_count = math.ceil(header.width / (8 * header.max_horizontal))
    restart_interval = int.from_bytes([b"", *header.get_payloads(jpeg_header.RESTART_INTERVAL)][-1][:2])
    reader = ScanReader(header.contents, header.scan_offset, rewinds)
    return reader, reader.skip_mcus(tables, row_count * column_count, restart_interval) // column_count


def recover_contents(header: JpegHeader) -> bytes:
    """Returns the complete file that `try_recover_truncated` decodes: the data, its repeated tail and an end marker."""
    tails = []
    if (tables := _build_block_tables(header)) is not None:
        reader, _ = _skip_scan(header, tables, rewinds := np.empty(_MAX_REWIND_COUNT, np.longlong))
        tails = [header.contents[offset:] for offset in rewinds[: reader.rewind_count]]
    return b"".join([header.contents, *tails, END_OF_IMAGE])


def count_readable_rows(header: JpegHeader) -> tuple[int, bool]:
    """Returns how many pixel rows have complete data, and whether TensorFlow can stop there without an error."""
    if (tables := _build_block_tables(header)) is None:
        return 0, False
    reader, mcu_row_count = _skip_scan(header, tables, np.empty(0, np.longlong))
    row_count = 8 * header.max_vertical * mcu_row_count
    return row_count, reader.can_rewind if row_count < header.height else header.contents.endswith(b"\xff")
