"""WebP files, through libwebp."""

from __future__ import annotations

import io

import numpy as np

from tinflow_runtime.core import Array
from tinflow_runtime.ops.codecs.common import check_channels, check_size, import_codec, translate_errors

_IS_ANIMATED, _HAS_ALPHA = 0x02, 0x10
_FLAGS_OFFSET = 20


def _read_size(contents: bytes) -> tuple[int, int]:
    """Returns the height and width in the first chunk, which is of the extended, lossless or lossy kind."""
    offset, field_bits, stride_bits, bias = {b"VP8X": (24, 24, 24, 1), b"VP8L": (21, 14, 14, 1)}.get(
        contents[12:16], (26, 14, 16, 0)
    )
    fields, mask = int.from_bytes(contents[offset : offset + 6], "little"), (1 << field_bits) - 1
    return (fields >> stride_bits & mask) + bias, (fields & mask) + bias


def _decode_animation(contents: bytes, all_frames: bool) -> Array:
    # Without the alpha flag, Pillow discards the alpha of pixels that no frame covers.
    flagged = bytearray(contents)
    flagged[_FLAGS_OFFSET] |= _HAS_ALPHA
    with import_codec("PIL.WebPImagePlugin").WebPImageFile(io.BytesIO(flagged)) as image:
        frame_count = image.n_frames if all_frames else 1
        check_size(image.height, image.width, frame_count)
        pixels = np.empty((frame_count, image.height, image.width, 4), np.uint8)
        for index in range(frame_count):
            image.seek(index)
            pixels[index] = np.asarray(image.convert("RGBA"))
    return pixels


def decode_webp(contents: bytes, channels: int, all_frames: bool) -> Array:
    """Returns uint8 pixels of shape `[frames, height, width, channels]`. An animation always has four channels."""
    check_size(*_read_size(contents))
    flags = int.from_bytes(contents[_FLAGS_OFFSET : _FLAGS_OFFSET + 1]) if contents[12:16] == b"VP8X" else 0
    with translate_errors("WebP"):
        if flags & _IS_ANIMATED:
            pixels = _decode_animation(contents, all_frames)
        else:
            pixels = import_codec("imagecodecs").webp_decode(contents)[None]
    check_channels(channels, pixels.shape[3:], "this WebP file")
    return pixels
