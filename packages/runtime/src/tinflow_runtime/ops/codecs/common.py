"""What the image formats share: their signatures, optional libraries, size limits and channel conversion."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError, UnimplementedError
from tinflow_runtime.core import Array

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
JXL_CODESTREAM_SIGNATURE = b"\xff\x0a"
_SIGNATURES: dict[str, bytes | tuple[bytes, ...]] = {
    "JPEG": b"\xff\xd8\xff",
    "PNG": PNG_SIGNATURE,
    "GIF": b"GIF8",
    "BMP": b"BM",
    "JPEG XL": (JXL_CODESTREAM_SIGNATURE, b"\0\0\0\x0cJXL \r\n\x87\n"),
}

#: Pixels in one image or frame. This is TensorFlow's limit for a color JPEG.
MAX_PIXEL_COUNT = (1 << 29) // 3
#: Pixels in all frames of an animation.
MAX_ANIMATION_PIXEL_COUNT = 1 << 31


def detect_format(contents: bytes) -> str | None:
    """Returns the name of the format whose signature starts `contents`."""
    if contents.startswith(b"RIFF") and contents.startswith(b"WEBP", 8):
        return "WebP"
    return next((name for name, signature in _SIGNATURES.items() if contents.startswith(signature)), None)


def import_codec(module_name: str) -> Any:
    """Imports a library of the `images` extra."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        raise UnimplementedError(f"image files need {module_name}: pip install 'tinflow[images]'") from None


@contextmanager
def translate_errors(format_name: str) -> Iterator[None]:
    """Raises `InvalidArgumentError` for the exceptions with which the codec libraries reject a file."""
    try:
        yield
    except (EOFError, OSError, RuntimeError, SyntaxError, ValueError) as error:
        raise InvalidArgumentError(f"invalid {format_name} data: {error}") from None


def check_size(height: int, width: int, frame_count: int = 1) -> None:
    """Rejects the size in a file's header if it is empty or above the limits, before any pixels are allocated."""
    if min(height, width, frame_count) <= 0:
        raise InvalidArgumentError(f"the image is empty: {height=}, {width=}, {frame_count=}")
    if height * width > MAX_PIXEL_COUNT or frame_count * height * width > MAX_ANIMATION_PIXEL_COUNT:
        raise InvalidArgumentError(
            f"an image with {height=}, {width=}, {frame_count=} exceeds {__name__}.MAX_PIXEL_COUNT "
            f"({MAX_PIXEL_COUNT:,}) or MAX_ANIMATION_PIXEL_COUNT ({MAX_ANIMATION_PIXEL_COUNT:,})"
        )


def check_channels(channels: int, supported: Collection[int], subject: str) -> None:
    """Rejects a `channels` attr that is neither 0 nor in `supported`."""
    if channels and channels not in supported:
        raise InvalidArgumentError(f"channels must be one of {[0, *supported]} for {subject}, got {channels}")


def expand_channels(color: Array, alpha: Array | int, channels: int) -> Array:
    """Returns `channels` channels from 1 or 3 of `color`. An even count ends with `alpha`."""
    if color.shape[2] == channels and color.flags.c_contiguous:
        return color
    pixels = np.empty((*color.shape[:2], channels), color.dtype)
    # NumPy copies whole planes several times faster than it copies runs of three samples.
    for index in range(3 if channels >= 3 else 1):
        pixels[..., index] = color[..., index % color.shape[2]]
    if channels % 2 == 0:
        pixels[..., -1] = alpha
    return pixels
