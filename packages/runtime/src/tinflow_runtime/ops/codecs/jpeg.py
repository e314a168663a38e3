"""JPEG files, through libjpeg-turbo."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tinflow_env.errors import InvalidArgumentError, UnimplementedError
from tinflow_runtime.core import Array
from tinflow_runtime.ops.codecs import _jpeg_pixels, jpeg_truncation
from tinflow_runtime.ops.codecs.common import check_channels, check_size, import_codec, translate_errors
from tinflow_runtime.ops.codecs.jpeg_header import END_OF_IMAGE, JpegHeader

_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_LUMA_WEIGHTS = np.array([[19595], [38470], [7471]], np.int32)


class JpegOptions(NamedTuple):
    """The attrs of `DecodeJpeg`, and the `crop_window` of `DecodeAndCropJpeg`."""

    ratio: int = 1
    fancy_upscaling: bool = True
    try_recover_truncated: bool = False
    acceptable_fraction: float = 1.0
    dct_method: str = ""
    crop_window: list[int] | None = None


def _get_interpolation(header: JpegHeader, ratio: int, width: int) -> list[tuple[bool, bool]]:
    """Returns whether fancy upsampling interpolates each component vertically and horizontally.

    `width` is the width in pixels that libjpeg decodes, after scaling by `ratio`.
    """
    interpolation = []
    for component in header.components:
        factors = header.max_vertical / component.vertical, header.max_horizontal / component.horizontal
        # When it scales an image down, libjpeg first enlarges the inverse DCT of subsampled components.
        for _ in range(ratio.bit_length() - 1):
            if factors[0] % 2 == factors[1] % 2 == 0:
                factors = factors[0] / 2, factors[1] / 2
        is_interpolated = ratio < 8 and (factors == (2, 1) or (factors in ((1, 2), (2, 2)) and width > 4))
        interpolation.append((is_interpolated and factors[0] == 2, is_interpolated and factors[1] == 2))
    return interpolation


def _convert_cmyk_to_rgb(pixels: Array, is_inverted: bool) -> Array:
    """TensorFlow's conversion. Adobe's files store each ink inverted."""
    inverted = pixels if is_inverted else ~pixels
    black = inverted[..., 3].astype(np.uint16)
    return np.stack([(inverted[..., index] * black // 255).astype(np.uint8) for index in range(3)], axis=2)


class _Decoder:
    """Decodes one window of a file to gray, RGB or CMYK pixels."""

    def __init__(self, header: JpegHeader, options: JpegOptions, channel_count: int) -> None:
        self.header, self.ratio, self.channel_count = header, options.ratio, channel_count
        self.is_fast_dct = options.dct_method != "INTEGER_ACCURATE"
        self.is_fancy = options.fancy_upscaling
        self.height, self.width = math.ceil(header.height / self.ratio), math.ceil(header.width / self.ratio)
        top, left, height, width = window = options.crop_window or [0, 0, self.height, self.width]
        if min(top, left) < 0 or min(height, width) <= 0 or top + height > self.height or left + width > self.width:
            raise InvalidArgumentError(
                f"crop_window={window} is empty or not inside an image of height {self.height} and width {self.width}"
            )
        self.rows, self.columns = range(top, top + height), range(left, left + width)
        # libjpeg crops from the start of an MCU, and upsamples as if the image had only those columns.
        self.first_column = left - left % (8 * header.max_horizontal // self.ratio)
        is_narrow = self.columns.stop - self.first_column <= 2
        self.interpolation = _get_interpolation(header, self.ratio, self.width)
        if not self.is_fancy or (is_narrow and any(axes[1] for axes in self.interpolation)):
            self.is_fancy, self.interpolation = False, [(False, False)] * len(self.interpolation)

    @property
    def used_interpolation(self) -> list[tuple[bool, bool]]:
        """The items of `interpolation` for the components that the output depends on."""
        return self.interpolation[: 1 if self.channel_count == 1 and self.header.is_ycc else None]

    def decode_window(self) -> Array:
        try:
            import_codec("simplejpeg").decode_jpeg_header(self.header.contents, strict=False)
        except (KeyError, ValueError):
            return self._decode_nonstandard_sampling()
        if self._has_interpolated_edge():
            return self._reconstruct_window(self._run_turbojpeg(is_fancy=False, convert_colors=False))
        return np.ascontiguousarray(self._crop(self._run_turbojpeg(self.is_fancy, convert_colors=True)))

    def _crop(self, pixels: Array) -> Array:
        return pixels[self.rows.start : self.rows.stop, self.columns.start : self.columns.stop]

    def _has_interpolated_edge(self) -> bool:
        """Whether the whole image would interpolate a column of the window from a sample that libjpeg crops off."""
        start, stop = self.columns.start, self.columns.stop
        is_at_edge = 0 < start == self.first_column or (stop < self.width and stop % 2 == 0)
        return is_at_edge and any(is_horizontal for _, is_horizontal in self.used_interpolation)

    def _reconstruct_window(self, components: Array) -> Array:
        """Returns the window's pixels, from the unconverted components of the image with replicated samples."""
        components = np.ascontiguousarray(components)
        window, corner = self._crop(components).copy(), (self.rows.start, self.columns.start)
        for index, axes in enumerate(self.used_interpolation):
            if any(axes):
                _jpeg_pixels.interpolate_component(components, window, index, *corner, self.first_column, *axes)
        if self.channel_count == window.shape[2]:
            if self.header.is_ycc:
                _jpeg_pixels.convert_ycc(window.reshape(-1, window.shape[2]))
            return window
        has_luma = self.header.is_ycc or window.shape[2] == 1
        gray = window[..., :1] if has_luma else (window @ _LUMA_WEIGHTS + 32768) >> 16
        return gray.astype(np.uint8).repeat(self.channel_count, axis=2)

    def _run_turbojpeg(self, is_fancy: bool, convert_colors: bool) -> Array:
        """Decodes from the top of the image to at least one row of MCUs below the window."""
        header, ratio = self.header, self.ratio
        height, width = min(header.height, self.rows.stop * ratio + 16 * header.max_vertical), header.width
        if ratio > 1 and max(height, width) < 8:
            # TurboJPEG infers the ratio from the output size, which is ambiguous unless a side has a whole block.
            height, width = (height, 8) if any(axes[0] for axes in self.interpolation) else (8, width)
        pixels = import_codec("simplejpeg").decode_jpeg(
            header.rebuild_file(height, width, convert_colors),
            _COLOR_SPACES[self.channel_count if convert_colors else len(header.components)],
            fastdct=self.is_fast_dct,
            fastupsample=not is_fancy,
            min_height=math.ceil(height / ratio),
            min_width=math.ceil(width / ratio),
            strict=False,
        )
        return pixels[: self.height, : self.width]

    def _decode_nonstandard_sampling(self) -> Array:
        """TurboJPEG accepts only the named chroma subsamplings, so Pillow decodes the planes of the others.

        Pillow's draft mode has the fast DCT and replicates samples. Its normal mode has the accurate DCT and
        interpolates them.
        """
        header = self.header
        if not self.is_fast_dct:
            applied = _get_interpolation(header, self.ratio, self.width)
            if applied != self.interpolation or self._has_interpolated_edge():
                raise UnimplementedError(
                    "dct_method='INTEGER_ACCURATE' needs fancy_upscaling=True and a window of full width for the "
                    f"nonstandard sampling factors {[component[1:] for component in header.components]}"
                )
            self.interpolation = [(False, False)] * len(applied)
        mode = {1: "L", 3: "RGB", 4: "CMYK"}[len(header.components)]
        arguments = mode, mode, self.ratio, self.is_fast_dct
        image = import_codec("PIL.Image").frombytes(mode, (self.width, self.height), header.contents, "jpeg", arguments)
        return self._reconstruct_window(np.atleast_3d(np.asarray(image)))


def _count_output_rows(header: JpegHeader, decoder: _Decoder, acceptable_fraction: float) -> int:
    """Returns how many rows of the window TensorFlow decodes from a truncated file that it does not recover."""
    source_row_count, can_stop = jpeg_truncation.count_readable_rows(header)
    row_count, rows = source_row_count // decoder.ratio, decoder.rows
    if source_row_count < header.height and any(is_vertical for is_vertical, _ in decoder.used_interpolation):
        row_count -= header.max_vertical
    row_count = min(max(row_count - rows.start, 0), len(rows))
    is_above_truncation = row_count == len(rows) and rows.stop < decoder.height
    if not is_above_truncation and (not can_stop or np.float32(row_count / len(rows)) < min(acceptable_fraction, 1)):
        raise InvalidArgumentError(
            f"the JPEG data is truncated: {row_count} of {len(rows)} rows can be read, with {acceptable_fraction=}. "
            "try_recover_truncated=True fills in the others"
        )
    return row_count


def decode_jpeg(contents: bytes, channels: int, **attrs: Any) -> Array:
    """Returns uint8 pixels of shape `[height, width, channels]`. `attrs` are fields of `JpegOptions`."""
    header, options = JpegHeader(contents), JpegOptions(**attrs)
    component_count = len(header.components)
    if component_count not in _COLOR_SPACES:
        raise InvalidArgumentError(f"a JPEG file must have 1, 3 or 4 components, got {component_count}")
    check_channels(channels, *(((3,), "a CMYK JPEG") if component_count == 4 else ((1, 3), "JPEG")))
    check_size(header.height, header.width)
    decoder = _Decoder(header, options, 4 if component_count == 4 else channels or component_count)
    row_count = len(decoder.rows)
    with translate_errors("JPEG"):
        if jpeg_truncation.is_truncated(header):
            if options.try_recover_truncated:
                header.contents = jpeg_truncation.recover_contents(header)
            else:
                row_count = _count_output_rows(header, decoder, options.acceptable_fraction)
                header.contents += END_OF_IMAGE
        pixels = decoder.decode_window()
    if component_count == 4:
        pixels = _convert_cmyk_to_rgb(pixels, is_inverted=header.adobe_transform is not None)
    pixels[row_count:] = 0
    return pixels
