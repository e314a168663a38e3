"""The ops that decode and encode image files. Their libraries are in the `images` extra."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, dims, dtypes, host
from tinflow_runtime.ops.codecs.common import check_channels, detect_format
from tinflow_runtime.ops.strings import as_bytes

# As in TensorFlow, the op for one format also decodes most of the others.
_UNIVERSAL_FORMATS = ("WebP", "JPEG XL")
_INTERCHANGEABLE_FORMATS = ("JPEG", "PNG", "GIF", *_UNIVERSAL_FORMATS)
_UINT8 = frozenset({dtypes.uint8})


def _decode(
    contents: Array,
    channels: int,
    formats: Collection[str],
    dtype: DType = dtypes.uint8,
    all_frames: bool = True,
    **jpeg_attrs: Any,
) -> Array:
    """Returns pixels of shape `[height, width, channels]`, after an axis of frames for GIF and WebP."""
    from tinflow_runtime.ops.codecs import bmp, gif, jpeg, jxl, png, webp

    data = contents.item()
    check_channels(channels, (1, 3, 4), "any image")
    match format_name := detect_format(data):
        case _ if format_name not in formats:
            raise InvalidArgumentError(
                f"contents must be an image in one of the formats {list(formats)}, got {format_name or data[:16]!r}"
            )
        case "JPEG":
            pixels = jpeg.decode_jpeg(data, channels, **jpeg_attrs)
        case "PNG":
            pixels = png.decode_png(data, channels, is_16_bit=dtype is not dtypes.uint8)
        case "GIF":
            pixels = gif.decode_gif(data, channels, all_frames)
        case "BMP":
            pixels = bmp.decode_bmp(data, channels)
        case _ if dtype is not dtypes.uint8:
            raise InvalidArgumentError(f"dtype must be uint8 for {format_name}, got {dtype.name}")
        case "WebP":
            pixels = webp.decode_webp(data, channels, all_frames)
        case _:
            pixels = jxl.decode_jxl(data, channels)
    if dtype.is_floating:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels if pixels.dtype == dtype.numpy else pixels * np.uint16(256)


def _get_single_frame(pixels: Array) -> Array:
    if pixels.ndim == 4 and len(pixels) != 1:
        raise InvalidArgumentError(f"the image has {len(pixels)} frames; use DecodeGif or DecodeImage")
    return pixels.reshape(pixels.shape[-3:])


def _decode_still_image(contents: Array, channels: int, **options: Any) -> Array:
    """Like `_decode`, without the axis of frames for GIF. TensorFlow keeps that axis for WebP."""
    pixels = _decode(contents, channels, _INTERCHANGEABLE_FORMATS, **options)
    return pixels if detect_format(contents.item()) == "WebP" else _get_single_frame(pixels)


def _image_shape(contents: Tensor, *, channels: int) -> Dims:
    contents.dims_of_rank(0, "the contents")
    return UNKNOWN, UNKNOWN, channels or UNKNOWN


def _infer_animation_shape(contents: Tensor, *, channels: int) -> Dims:
    return UNKNOWN, *_image_shape(contents, channels=channels)


def _infer_window_shape(contents: Tensor, window: list[int], *, channels: int) -> Dims:
    if np.shape(window) != (4,):
        raise InvalidArgumentError(f"crop_window must be [y, x, height, width], got {window}")
    return *dims.sizes(window[2:]), _image_shape(contents, channels=channels)[2]


def _check_jpeg_attrs(ratio: int, dct_method: str) -> None:
    if ratio not in (1, 2, 4, 8):
        raise InvalidArgumentError(f"ratio must be 1, 2, 4 or 8, got {ratio}")
    if dct_method not in (methods := ("", "INTEGER_FAST", "INTEGER_ACCURATE")):
        raise InvalidArgumentError(f"dct_method must be one of {methods}, got {dct_method!r}")


@host("DecodeJpeg(contents: string) -> image: uint8", rule=_image_shape)
def _jpeg(
    contents: Array, *, channels: int = 0, ratio: int = 1, fancy_upscaling: bool = True,
    try_recover_truncated: bool = False, acceptable_fraction: float = 1.0, dct_method: str = "",
) -> Array:  # fmt: skip
    _check_jpeg_attrs(ratio, dct_method)
    return _decode_still_image(
        contents, channels, ratio=ratio, fancy_upscaling=fancy_upscaling, try_recover_truncated=try_recover_truncated,
        acceptable_fraction=acceptable_fraction, dct_method=dct_method,
    )  # fmt: skip


@host(
    "DecodeAndCropJpeg(contents: string, crop_window: int32) -> image: uint8",
    rule=_infer_window_shape,
    by_value=["crop_window"],
)
def _cropped_jpeg(
    contents: Array, window: list[int], *, channels: int = 0, ratio: int = 1, fancy_upscaling: bool = True,
    try_recover_truncated: bool = False, acceptable_fraction: float = 1.0, dct_method: str = "",
) -> Array:  # fmt: skip
    _check_jpeg_attrs(ratio, dct_method)
    return _decode(
        contents, channels, ["JPEG"], crop_window=window, ratio=ratio, fancy_upscaling=fancy_upscaling,
        try_recover_truncated=try_recover_truncated, acceptable_fraction=acceptable_fraction, dct_method=dct_method,
    )  # fmt: skip


@host("ExtractJpegShape(contents: string) -> image_shape: output_type", rule=lambda _: (3,), output_type=dtypes.INDICES)
def _jpeg_shape(contents: Array, *, output_type: DType = dtypes.int32) -> Dims:
    from tinflow_runtime.ops.codecs.jpeg_header import JpegHeader

    header = JpegHeader(contents.item())
    return header.height, header.width, len(header.components)


@host("DecodePng(contents: string) -> image: dtype", rule=_image_shape, dtype=_UINT8 | {dtypes.uint16})
def _png(contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Array:
    return _decode_still_image(contents, channels, dtype=dtype)


@host("DecodeBmp(contents: string) -> image: uint8", rule=_image_shape)
def _bmp(contents: Array, *, channels: int = 0) -> Array:
    return _decode(contents, channels, ["BMP", *_UNIVERSAL_FORMATS])


@host("DecodeGif(contents: string) -> image: uint8", rule=lambda x: _infer_animation_shape(x, channels=3))
def _gif(contents: Array) -> Array:
    pixels = _decode(contents, 3, _INTERCHANGEABLE_FORMATS)
    return pixels[None] if detect_format(contents.item()) in ("JPEG", "PNG") else pixels


@host("DecodeWebP(contents: string) -> image: dtype", rule=_infer_animation_shape, dtype=_UINT8)
def _decode_webp(contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Array:
    return _decode(contents, channels, ["JPEG", "PNG", *_UNIVERSAL_FORMATS])


@host("DecodeJxl(contents: string) -> image: dtype", rule=_image_shape, dtype=_UINT8)
def _decode_jxl(contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Array:
    return _decode(contents, channels, ["JPEG", "PNG", *_UNIVERSAL_FORMATS])


@host(
    "DecodeImage(contents: string) -> image: dtype",
    rule=lambda x, *, channels, expand_animations: None if expand_animations else _image_shape(x, channels=channels),
    dtype=_UINT8 | {dtypes.uint16, dtypes.float32},
)
def _image(contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8, expand_animations: bool = True) -> Array:
    pixels = _decode(contents, channels, ["BMP", *_INTERCHANGEABLE_FORMATS], dtype, expand_animations)
    return pixels if expand_animations else _get_single_frame(pixels)


def _check_encodable(pixels: Array, channel_counts: Collection[int], format_name: str) -> None:
    if not pixels.size or pixels.shape[2] not in channel_counts:
        raise InvalidArgumentError(f"a {format_name} file cannot hold an image of shape {list(pixels.shape)}")


def _one_file(image: Tensor, *_: Tensor) -> Dims:
    return image.dims_of_rank(3, "the image")[:0]


@host(
    "EncodePng(image: T) -> contents: string",
    rule=lambda x: x.dims[:-3] if x.rank > 3 else _one_file(x),
    T=_UINT8 | {dtypes.uint16},
)
def _to_png(images: Array, *, compression: int = -1) -> Array:
    from tinflow_runtime.ops.codecs.png import encode_png

    if not -1 <= compression <= 9:
        raise InvalidArgumentError(f"compression must be from -1 to 9, got {compression}")
    files = np.empty(images.shape[:-3], object)
    for index in np.ndindex(files.shape):
        _check_encodable(images[index], (1, 2, 3, 4), "PNG")
        files[index] = encode_png(images[index], compression)
    return files


def _encode_jpeg(pixels: Array, quality: int, **options: Any) -> bytes:
    from tinflow_runtime.ops.codecs.jpeg_encoding import encode_jpeg

    _check_encodable(pixels, (1, 3), "JPEG")
    return encode_jpeg(pixels, quality, **options)


@host("EncodeJpeg(image: uint8) -> contents: string", rule=_one_file)
def _to_jpeg(
    image: Array, *, format: str = "", quality: int = 95, progressive: bool = False, optimize_size: bool = False,
    chroma_downsampling: bool = True, density_unit: str = "in", x_density: int = 300, y_density: int = 300,
    xmp_metadata: str = "",
) -> bytes:  # fmt: skip
    channel_counts = {"": image.shape[2], "grayscale": 1, "rgb": 3}
    if format not in channel_counts:
        raise InvalidArgumentError(f"format must be one of {list(channel_counts)}, got {format!r}")
    if image.shape[2] != channel_counts[format]:
        raise InvalidArgumentError(f"an image with {image.shape[2]} channels is not {format}")
    return _encode_jpeg(
        image, quality, progressive=progressive, optimize_size=optimize_size, chroma_downsampling=chroma_downsampling,
        density_unit=density_unit, x_density=x_density, y_density=y_density, xmp_metadata=as_bytes(xmp_metadata),
    )  # fmt: skip


@host("EncodeJpegVariableQuality(images: uint8, quality: int32) -> contents: string", rule=_one_file)
def _to_jpeg_of_quality(image: Array, quality: Array) -> bytes:
    return _encode_jpeg(image, quality.item())
