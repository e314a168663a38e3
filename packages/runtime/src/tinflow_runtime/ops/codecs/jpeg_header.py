"""The marker segments of a JPEG file, up to its first scan."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from tinflow_env.errors import InvalidArgumentError

START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
HUFFMAN_TABLES, START_OF_SCAN, RESTART_INTERVAL = 0xC4, 0xDA, 0xDD
#: The frame markers of sequential files with Huffman coding.
SEQUENTIAL_HUFFMAN = (0xC0, 0xC1)
_FRAME_MARKERS = (*SEQUENTIAL_HUFFMAN, 0xC2, 0xC9, 0xCA)
_JFIF, _ADOBE = 0xE0, 0xEE
# A marker that has a length. As in libjpeg, any other bytes before it are skipped.
_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd7\xff])(..)", re.DOTALL)
_FRAME = struct.Struct(">B2HB")


class Component(NamedTuple):
    """A component's identifier and sampling factors."""

    identifier: int
    vertical: int
    horizontal: int


class JpegHeader:
    """The parsed header of `contents`."""

    def __init__(self, contents: bytes) -> None:
        if not contents.startswith(START_OF_IMAGE):
            raise InvalidArgumentError(f"a JPEG file starts with {START_OF_IMAGE!r}, got {contents[:2]!r}")
        self.contents = contents
        #: The marker and payload of each segment. The last is the header of the first scan.
        self.segments: list[tuple[int, bytes]] = []
        #: Where the entropy-coded data of the first scan starts.
        self.scan_offset = len(START_OF_IMAGE)
        while not self.segments or self.segments[-1][0] != START_OF_SCAN:
            match = _MARKER.search(contents, self.scan_offset)
            if match is None or (end := match.start(2) + max(2, int.from_bytes(match[2]))) > len(contents):
                raise InvalidArgumentError(f"invalid JPEG data: the header is truncated after {len(contents)} bytes")
            self.segments.append((match[1][0], contents[match.end() : end]))
            self.scan_offset = end

        self.frame_marker, frame = next((item for item in self.segments if item[0] in _FRAME_MARKERS), (0, b""))
        precision, self.height, self.width, count = _FRAME.unpack_from(frame.ljust(_FRAME.size, b"\0"))
        if precision != 8 or not count or len(frame) != _FRAME.size + 3 * count:
            raise InvalidArgumentError("invalid JPEG data: there is no valid header of a lossy frame of 8-bit samples")
        self.components = [Component(frame[i], frame[i + 1] & 15, frame[i + 1] >> 4) for i in range(6, len(frame), 3)]
        if not all(1 <= factor <= 4 for component in self.components for factor in component[1:]):
            raise InvalidArgumentError(f"invalid JPEG data: sampling factors must be 1 to 4, got {self.components}")
        if count == 1:
            self.components = [self.components[0]._replace(vertical=1, horizontal=1)]
        #: The size of a minimum coded unit (MCU) in blocks of 8x8 pixels.
        self.max_vertical = max(component.vertical for component in self.components)
        self.max_horizontal = max(component.horizontal for component in self.components)

    def get_payloads(self, marker: int) -> list[bytes]:
        """Returns the payloads of the segments with this marker."""
        return [payload for other, payload in self.segments if other == marker]

    @property
    def adobe_transform(self) -> int | None:
        """The color transform that Adobe's segment names, if there is one."""
        payloads = [data for data in self.get_payloads(_ADOBE) if data.startswith(b"Adobe") and len(data) >= 12]
        return payloads[-1][11] if payloads else None

    @property
    def is_ycc(self) -> bool:
        """Whether the first three components are YCbCr, by libjpeg's rules."""
        if len(self.components) != 3:
            return len(self.components) == 4 and bool(self.adobe_transform)
        if any(data.startswith(b"JFIF\0") and len(data) >= 14 for data in self.get_payloads(_JFIF)):
            return True
        if self.adobe_transform is not None:
            return self.adobe_transform != 0
        return bytes(component.identifier for component in self.components) != b"RGB"

    def rebuild_file(self, height: int, width: int, convert_colors: bool = True) -> bytes:
        """Returns the file with another size, and optionally marked as needing no color conversion."""
        if (height, width) == (self.height, self.width) and convert_colors:
            return self.contents
        segments = self.segments
        if not convert_colors:
            segments = [(_ADOBE, b"Adobe" + bytes(7)), *(item for item in segments if item[0] not in (_JFIF, _ADOBE))]
        parts: list[bytes | memoryview] = [START_OF_IMAGE]
        for marker, payload in segments:
            parts.append(struct.pack(">2BH", 0xFF, marker, len(payload) + 2))
            is_frame = marker == self.frame_marker
            parts.append(payload[:1] + struct.pack(">2H", height, width) + payload[5:] if is_frame else payload)
        return b"".join([*parts, memoryview(self.contents)[self.scan_offset :]])
