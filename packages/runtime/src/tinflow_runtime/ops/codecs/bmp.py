"""Uncompressed BMP files. As in TensorFlow, the color table and the channel masks are ignored."""

from __future__ import annotations

import struct

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Array
from tinflow_runtime.ops.codecs.common import check_channels, check_size, expand_channels

_HEADER = struct.Struct("<10xi4xii2xh2x")


def decode_bmp(contents: bytes, channels: int) -> Array:
    """Returns uint8 pixels of shape `[height, width, channels]`."""
    check_channels(channels, (3, 4), "BMP")
    if len(contents) < _HEADER.size:
        raise InvalidArgumentError(f"a BMP header has {_HEADER.size} bytes, got {len(contents)}")
    offset, width, signed_height, bits_per_pixel = _HEADER.unpack_from(contents)
    height, stored_channels = abs(signed_height), bits_per_pixel // 8
    if stored_channels not in (1, 3, 4):
        raise InvalidArgumentError(f"a BMP file must have 8, 24 or 32 bits per pixel, got {bits_per_pixel}")
    check_size(height, width)
    row_stride = (width * stored_channels + 3) // 4 * 4
    if offset < 0 or len(contents) != offset + height * row_stride:
        raise InvalidArgumentError(
            f"a BMP file with {height} rows of {row_stride} bytes at offset {offset} cannot have {len(contents)} bytes"
        )
    stored = np.ndarray((height, width, stored_channels), np.uint8, contents, offset, (row_stride, stored_channels, 1))
    if signed_height > 0:
        stored = stored[::-1]
    alpha = stored[..., 3] if stored_channels == 4 else 255
    return expand_channels(stored[..., 2::-1], alpha, channels or stored_channels)
