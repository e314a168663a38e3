"""PNG files. libpng decodes the stored samples, which are then converted as TensorFlow has libpng convert them."""

from __future__ import annotations

import logging
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tinflow_runtime.core import Array
from tinflow_runtime.ops.codecs import png_gray
from tinflow_runtime.ops.codecs.common import PNG_SIGNATURE, check_size, expand_channels, import_codec, translate_errors

_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGB_ALPHA = 0, 2, 3, 4, 6
_CHANNEL_COUNTS = {_GRAY: 1, _RGB: 3, _PALETTE: 3, _GRAY_ALPHA: 2, _RGB_ALPHA: 4}
_HEADER = struct.Struct(">2I2B3s")
_CHUNK_PREFIX = struct.Struct(">I4s")

# libpng warns about the order of imagecodecs' calls for every interlaced file, and decodes it correctly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())


class _Chunk(NamedTuple):
    name: bytes
    #: The whole chunk, with its length, name and checksum.
    encoded: memoryview

    @property
    def data(self) -> bytes:
        return bytes(self.encoded[_CHUNK_PREFIX.size : -4])

    @property
    def is_critical(self) -> bool:
        return self.name[:1].isupper()

    @property
    def is_intact(self) -> bool:
        return zlib.crc32(self.encoded[4:-4]) == int.from_bytes(self.encoded[-4:])


def _read_chunks(contents: bytes) -> Iterator[_Chunk]:
    """Yields the chunks up to and including IEND."""
    view, offset, name = memoryview(contents), len(PNG_SIGNATURE), b""
    while name != b"IEND":
        size, name = _CHUNK_PREFIX.unpack(contents[offset : offset + _CHUNK_PREFIX.size].ljust(_CHUNK_PREFIX.size))
        end = offset + _CHUNK_PREFIX.size + size + 4
        if end > len(contents):
            raise ValueError(f"the file is truncated after {len(contents)} bytes")
        yield _Chunk(name, view[offset:end])
        offset = end


def _decode_samples(chunks: list[_Chunk]) -> Array:
    """Returns 8-bit or 16-bit samples, with the palette applied and with tRNS as an alpha channel."""
    # Other chunks are left out, so that libpng does not inflate text or profiles of any size.
    file = b"".join([PNG_SIGNATURE, *(chunk.encoded for chunk in chunks if chunk.is_critical or chunk.name == b"tRNS")])
    return np.atleast_3d(import_codec("imagecodecs").png_decode(file))


def _get_color_metadata(chunks: list[_Chunk]) -> Iterator[tuple[bytes, bytes]]:
    """Yields the name and data of the intact chunks that precede the palette and the pixels."""
    for chunk in chunks:
        if chunk.name in (b"PLTE", b"IDAT"):
            return
        if chunk.is_intact:
            yield chunk.name, chunk.data


def decode_png(contents: bytes, channels: int, is_16_bit: bool) -> Array:
    """Returns uint8 or uint16 pixels of shape `[height, width, channels]`."""
    with translate_errors("PNG"):
        chunks = list(_read_chunks(contents))
        if chunks[0].name != b"IHDR" or len(chunks[0].data) != _HEADER.size or not chunks[-1].is_intact:
            raise ValueError("the IHDR or IEND chunk is corrupt")
        width, height, bit_depth, color_type, _ = _HEADER.unpack(chunks[0].data)
        check_size(height, width)
        samples = _decode_samples(chunks)

    stored_channels = samples.shape[2]
    channels = channels or (stored_channels if color_type == _PALETTE else _CHANNEL_COUNTS[color_type])
    if channels != stored_channels:
        color = samples[..., : 3 if stored_channels >= 3 else 1]
        if channels == 1 and stored_channels >= 3:
            color = png_gray.convert_to_gray(color, _get_color_metadata(chunks), is_16_bit)
        # TensorFlow does not scale an added alpha channel: with 1-bit samples it is 1.
        alpha = samples[..., -1] if stored_channels % 2 == 0 else (1 << bit_depth) - 1
        samples = expand_channels(color, alpha, channels)
    if is_16_bit == (bit_depth == 16):
        return np.ascontiguousarray(samples)
    return samples * np.uint16(257) if is_16_bit else (samples >> 8).astype(np.uint8)


def encode_png(pixels: Array, compression: int) -> bytes:
    """Encodes uint8 or uint16 pixels of shape `[height, width, channels]`, at a zlib level from -1 to 9."""
    # The buffer that imagecodecs would allocate has no room for the filter byte of each row of a narrow image.
    max_file_size = (pixels.nbytes + len(pixels)) * 5 // 4 + 1024
    return import_codec("imagecodecs").png_encode(np.ascontiguousarray(pixels), compression, out=max_file_size)
