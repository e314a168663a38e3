"""GIF files. Pillow decompresses each frame, and the frames are composited here by TensorFlow's rules."""

from __future__ import annotations

import io
import struct
from typing import NamedTuple

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Array
from tinflow_runtime.ops.codecs.common import check_channels, check_size, import_codec, translate_errors

_IMAGE, _EXTENSION, _GRAPHIC_CONTROL = b",", b"!", b"\xf9"
_HAS_PALETTE, _IS_INTERLACED = 0x80, 0x40


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    palette: bytes
    transparent_index: int | None
    code_size: int
    sub_blocks: bytes


class _Reader(io.BytesIO):
    def read_exactly(self, size: int) -> bytes:
        if len(data := self.read(size)) < size:
            raise EOFError("the file is truncated")
        return data

    def read_palette(self, flags: int) -> bytes:
        return self.read_exactly(6 << (flags & 7)) if flags & _HAS_PALETTE else b""

    def read_sub_blocks(self) -> bytes:
        """Returns the sub-blocks up to the empty one that ends them, each with its length byte."""
        blocks = [self.read_exactly(1)]
        while size := blocks[-1][-1]:
            blocks.append(self.read_exactly(size + 1))
        return b"".join(blocks)


def _read_frame(reader: _Reader, global_palette: bytes, transparent_index: int | None) -> _Frame:
    left, top, width, height, flags = struct.unpack("<4HB", reader.read_exactly(9))
    palette = reader.read_palette(flags) or global_palette
    data = reader.read_exactly(1)[0], reader.read_sub_blocks()
    return _Frame(left, top, width, height, bool(flags & _IS_INTERLACED), palette, transparent_index, *data)


def _read_frames(contents: bytes) -> list[_Frame]:
    """Returns the complete frames. As in TensorFlow, truncation is an error only if there is none."""
    reader = _Reader(contents)
    global_palette = reader.read_palette(reader.read_exactly(13)[10])
    frames, control = list[_Frame](), None
    try:
        while (introducer := reader.read(1)) in (_IMAGE, _EXTENSION):
            if introducer == _IMAGE:
                frames.append(_read_frame(reader, global_palette, control[4] if control and control[1] & 1 else None))
                control = None
            else:
                label, blocks = reader.read_exactly(1), reader.read_sub_blocks()
                if control is None and label == _GRAPHIC_CONTROL and blocks[0] == 4:
                    control = blocks
    except EOFError:
        if not frames:
            raise
    return frames


def _decompress_indices(frame: _Frame) -> Array:
    arguments = frame.code_size, frame.is_interlaced
    image = import_codec("PIL.Image").frombytes("L", (frame.width, frame.height), frame.sub_blocks, "gif", arguments)
    return np.asarray(image)


def _draw_frame(frame: _Frame, canvas: Array) -> None:
    """Draws on a canvas that has the red, green and blue bytes of each pixel in one uint32."""
    region = canvas[frame.top : frame.top + frame.height, frame.left : frame.left + frame.width]
    indices = _decompress_indices(frame)[: region.shape[0], : region.shape[1]]
    palette = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3)
    is_opaque = True if frame.transparent_index is None else indices != frame.transparent_index
    if len(palette) < 256 and np.any((indices >= len(palette)) & is_opaque):
        raise InvalidArgumentError(f"a GIF frame has a color index outside its palette of {len(palette)} colors")
    colors = np.zeros((256, 4), np.uint8)
    colors[: len(palette), :3] = palette
    np.copyto(region, colors.view(np.uint32).take(indices), where=is_opaque)


def decode_gif(contents: bytes, channels: int, all_frames: bool) -> Array:
    """Returns uint8 pixels of shape `[frames, height, width, 3]`.

    As in TensorFlow, the canvas is as large as the largest frame and starts black, and disposal methods are ignored.
    """
    check_channels(channels, (3,), "GIF")
    with translate_errors("GIF"):
        frames = _read_frames(contents)
        if not frames or not all(frame.palette for frame in frames):
            raise ValueError("the file has no frame, or a frame has no palette")
        height, width = max(frame.height for frame in frames), max(frame.width for frame in frames)
        frames = frames if all_frames else frames[:1]
        check_size(height, width, len(frames))
        pixels, canvas = np.empty((len(frames), height, width, 3), np.uint8), np.zeros((height, width, 4), np.uint8)
        for index, frame in enumerate(frames):
            _draw_frame(frame, canvas.view(np.uint32)[..., 0])
            for channel in range(3):
                pixels[index, ..., channel] = canvas[..., channel]
    return pixels
