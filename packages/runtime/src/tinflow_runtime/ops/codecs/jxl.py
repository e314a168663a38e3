"""JPEG XL files, through libjxl."""

from __future__ import annotations

import numpy as np

from tinflow_runtime.core import Array
from tinflow_runtime.ops.codecs.common import (
    JXL_CODESTREAM_SIGNATURE,
    check_channels,
    check_size,
    import_codec,
    translate_errors,
)

_MAX_HEADER_BYTES = 64
_ASPECT_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def _read_codestream_prefix(contents: bytes) -> bytes:
    """Returns the start of the codestream, which a container may split among several boxes."""
    if contents.startswith(JXL_CODESTREAM_SIGNATURE):
        return contents[:_MAX_HEADER_BYTES]
    prefix, offset = b"", 0
    while offset < len(contents) and len(prefix) < _MAX_HEADER_BYTES:
        size, box_type = int.from_bytes(contents[offset : offset + 4]), contents[offset + 4 : offset + 8]
        start = offset + 8
        if size == 1:
            size, start = int.from_bytes(contents[start : start + 8]), start + 8
        offset = offset + size if size else len(contents)
        if box_type in (b"jxlc", b"jxlp"):
            start += 4 * (box_type == b"jxlp")
            prefix += contents[start : min(offset, start + _MAX_HEADER_BYTES)]
    return prefix


class _HeaderReader:
    """Reads the fields at the start of a codestream, which imagecodecs does not report."""

    def __init__(self, contents: bytes) -> None:
        self._bits = int.from_bytes(_read_codestream_prefix(contents)[len(JXL_CODESTREAM_SIGNATURE) :], "little")

    def _read_bits(self, count: int) -> int:
        self._bits, value = divmod(self._bits, 1 << count)
        return value

    def _read_varint(self, *bit_counts: int) -> int:
        return self._read_bits(bit_counts[self._read_bits(2)])

    def read_size(self) -> tuple[int, int]:
        """Returns the height and width in a SizeHeader."""

        def read_dimension() -> int:
            return 8 * (1 + self._read_bits(5)) if is_small else 1 + self._read_varint(9, 13, 18, 30)

        is_small = self._read_bits(1)
        height = read_dimension()
        if ratio_code := self._read_bits(3):
            numerator, denominator = _ASPECT_RATIOS[ratio_code - 1]
            return height, height * numerator // denominator
        return height, read_dimension()

    def _skip_extra_fields(self) -> None:
        self._read_bits(3)  # The orientation.
        if self._read_bits(1):  # The intrinsic size.
            self.read_size()
        if self._read_bits(1):  # The size of the preview.
            bit_counts = (0, 0, 5, 9) if self._read_bits(1) else (6, 8, 10, 12)
            self._read_varint(*bit_counts)
            if not self._read_bits(3):
                self._read_varint(*bit_counts)
        if self._read_bits(1):  # The tick rate, loop count and time code flag of an animation.
            for bit_counts in ((0, 0, 10, 30), (0, 0, 8, 10), (0, 3, 16, 32)):
                self._read_varint(*bit_counts)
            self._read_bits(1)

    def read_max_sample(self) -> int:
        """Returns the value of white, from the ImageMetadata that follows the size."""
        if self._read_bits(1):
            return 255
        if self._read_bits(1):
            self._skip_extra_fields()
        if self._read_bits(1):
            return 1
        selector = self._read_bits(2)
        return (1 << (8 + 2 * selector if selector < 3 else 1 + self._read_bits(6))) - 1


def _build_dither(height: int, width: int) -> Array:
    """Returns the dither that TensorFlow's libjxl adds before it rounds to 8 bits: half of an 8x8 Bayer matrix."""
    order = np.zeros((1, 1), np.float32)
    for _ in range(3):
        order = np.block([[4 * order, 4 * order + 2], [4 * order + 3, 4 * order + 1]])
    return ((order + 0.5) / 64 - 0.5)[np.arange(height)[:, None] % 8, np.arange(width) % 4, None]


def decode_jxl(contents: bytes, channels: int) -> Array:
    """Returns the first frame as uint8 pixels of shape `[height, width, channels]`."""
    header = _HeaderReader(contents)
    check_size(*header.read_size())
    with translate_errors("JPEG XL"):
        pixels = np.atleast_3d(import_codec("imagecodecs").jpegxl_decode(contents, 0))
    check_channels(channels, pixels.shape[2:], "this JPEG XL file")
    if (max_sample := header.read_max_sample()) == 255:
        return pixels
    scaled = pixels.astype(np.float32) * np.float32(1 / max_sample) * 255 + _build_dither(*pixels.shape[:2])
    return np.rint(np.fmin(np.fmax(scaled, 0), 255)).astype(np.uint8)
