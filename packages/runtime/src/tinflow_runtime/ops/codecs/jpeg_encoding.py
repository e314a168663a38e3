"""Writing JPEG files, through Pillow's libjpeg-turbo."""

from __future__ import annotations

import io
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Array
from tinflow_runtime.ops.codecs.common import import_codec

_MAX_SIDE = 65_500
_MAX_BUFFER_SIZE = (1 << 31) - 1
_DENSITY_UNITS = {"in": 1, "cm": 2}
#: The unit and the two densities in the JFIF segment, which starts every file that libjpeg writes.
_DENSITY, _DENSITY_OFFSET = struct.Struct(">B2H"), 13
_buffer_size_lock = threading.Lock()


@contextmanager
def _enlarge_buffer(size: int) -> Iterator[None]:
    """Raises Pillow's buffer size, which is a global. Its own estimate is too small for a noisy image."""
    image_file = import_codec("PIL.ImageFile")
    with _buffer_size_lock:
        previous_size = image_file.MAXBLOCK
        image_file.MAXBLOCK = min(previous_size + size, _MAX_BUFFER_SIZE)
        try:
            yield
        finally:
            image_file.MAXBLOCK = previous_size


def encode_jpeg(
    pixels: Array, quality: int, *, progressive: bool = False, optimize_size: bool = False,
    chroma_downsampling: bool = True, density_unit: str = "in", x_density: int = 300, y_density: int = 300,
    xmp_metadata: bytes = b"",
) -> bytes:  # fmt: skip
    """Encodes uint8 pixels of shape `[height, width, 1 or 3]`. The options are attrs of `EncodeJpeg`."""
    height, width, channels = pixels.shape
    if max(height, width) > _MAX_SIDE:
        raise InvalidArgumentError(f"a JPEG file has at most {_MAX_SIDE} rows and columns, got {height=}, {width=}")
    if not 0 <= quality <= 100:
        raise InvalidArgumentError(f"quality must be from 0 to 100, got {quality}")
    if density_unit not in _DENSITY_UNITS:
        raise InvalidArgumentError(f"density_unit must be one of {list(_DENSITY_UNITS)}, got {density_unit!r}")
    if not (0 <= x_density < 1 << 16 and 0 <= y_density < 1 << 16):
        raise InvalidArgumentError(f"densities must be from 0 to 65535, got {x_density=}, {y_density=}")

    image = import_codec("PIL.Image").frombytes("L" if channels == 1 else "RGB", (width, height), pixels.tobytes())
    subsampling = "4:2:0" if chroma_downsampling and channels == 3 else "4:4:4"
    # With optimized Huffman tables, the whole file must fit in one buffer. Blocks are padded to 16 pixels.
    max_file_size = 4 * (height + 16) * (width + 16) * channels + len(xmp_metadata)
    with _enlarge_buffer(max_file_size) if progressive or optimize_size else nullcontext():
        image.save(
            file := io.BytesIO(), "JPEG", quality=quality, progressive=progressive, optimize=optimize_size,
            subsampling=subsampling, xmp=xmp_metadata,
        )  # fmt: skip
    file.seek(_DENSITY_OFFSET)
    file.write(_DENSITY.pack(_DENSITY_UNITS[density_unit], x_density, y_density))
    return file.getvalue()
