import io
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinflow as tf
from tinflow import raw_ops
from tinflow_runtime.ops.codecs import common

Image = pytest.importorskip("PIL.Image")
imagecodecs = pytest.importorskip("imagecodecs")
pytest.importorskip("simplejpeg")

from . import image_corpus  # noqa: E402

#: Computed with TensorFlow 2.21. tests/parity/test_image_files.py checks them, and shows which call differs.
EXPECTED_CHECKSUMS = {
    "jpeg": 0x55806E3F,
    "jpeg_sampling": 0xDA8EE3A6,
    "truncated_jpeg": 0x07F58D9C,
    "png": 0x76F9B645,
    "png_gamma": 0xDD4BA042,
    "gif": 0xB5C880F9,
    "bmp": 0xC8329D78,
    "webp": 0x5778F5CF,
    "jxl": 0x86D7D5C4,
    "mixed": 0x3CCCF290,
}
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


def encode_all_formats():
    files = [image_corpus.encode_with_pillow(PIXELS, name) for name in ("JPEG", "PNG", "GIF", "BMP", "WEBP")]
    return [
        *files,
        image_corpus.encode_with_pillow(PIXELS, "JPEG", progressive=True),
        image_corpus.encode_with_pillow(PIXELS, "WEBP", lossless=True),
        encode_animation("WEBP"),
        *(imagecodecs.jpegxl_encode(PIXELS, usecontainer=container) for container in (False, True)),
    ]


def encode_animation(file_format):
    frames = [Image.fromarray(PIXELS), Image.fromarray(~PIXELS)]
    frames[0].save(file := io.BytesIO(), file_format, save_all=True, append_images=frames[1:], lossless=True)
    return file.getvalue()


@pytest.mark.parametrize("corpus_name", image_corpus.GENERATORS)
def test_decoded_pixels_are_tensorflows(corpus_name, caplog):
    assert image_corpus.compute_checksum(tf, corpus_name) == EXPECTED_CHECKSUMS[corpus_name]
    assert not caplog.records


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("size", [(1, 1), (3, 4)])
def test_16_bit_png_round_trip(channels, size):
    images = np.random.default_rng(0).integers(0, 1 << 16, (2, *size, channels), np.uint16)
    for contents, expected in zip(raw_ops.EncodePng(image=images, compression=9).numpy(), images, strict=True):
        np.testing.assert_array_equal(raw_ops.DecodePng(contents=contents, dtype=tf.uint16), expected, strict=True)


def test_opaque_webp_animation_has_four_channels():
    expected = np.pad([PIXELS, ~PIXELS], [(0, 0)] * 3 + [(0, 1)], constant_values=255)
    np.testing.assert_array_equal(raw_ops.DecodeWebP(contents=encode_animation("WEBP")), expected, strict=True)


def test_truncated_progressive_jpeg_keeps_its_complete_scans():
    contents = image_corpus.encode_with_pillow(PIXELS, "JPEG", progressive=True)
    truncated = contents[: contents.rindex(b"\xff\xc4")]
    expected = raw_ops.DecodeJpeg(contents=truncated + b"\xff\xd9")
    np.testing.assert_array_equal(raw_ops.DecodeJpeg(contents=truncated, try_recover_truncated=True), expected)
    with pytest.raises(tf.errors.InvalidArgumentError, match="truncated"):
        raw_ops.DecodeJpeg(contents=truncated, acceptable_fraction=0.0)


def test_inexact_combination_of_jpeg_options_is_refused():
    contents, _ = image_corpus.generate_jpeg_with_sampling(np.random.default_rng(0), "222111")
    with pytest.raises(tf.errors.UnimplementedError, match="sampling factors"):
        raw_ops.DecodeJpeg(contents=contents, dct_method="INTEGER_ACCURATE", fancy_upscaling=False)


def test_compiled_function_decodes_like_eager_execution():
    def decode(contents):
        return raw_ops.DecodeJpeg(contents=contents, channels=3)[..., 1] // 2

    for contents in encode_all_formats()[:3] + encode_all_formats()[4:5]:
        np.testing.assert_array_equal(tf.function(decode)(tf.constant(contents)), decode(contents), strict=True)


def test_pixel_limits_apply_to_every_format(monkeypatch):
    for contents in encode_all_formats():
        monkeypatch.setattr(common, "MAX_PIXEL_COUNT", 24 * 40)
        assert raw_ops.DecodeImage(contents=contents, expand_animations=False).shape[:2] == (24, 40)
        monkeypatch.setattr(common, "MAX_PIXEL_COUNT", 24 * 40 - 1)
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"height=24, width=40.*MAX_PIXEL_COUNT"):
            raw_ops.DecodeImage(contents=contents)


@pytest.mark.parametrize("file_format", ["GIF", "WEBP"])
def test_animation_limit_counts_all_frames(monkeypatch, file_format):
    monkeypatch.setattr(common, "MAX_ANIMATION_PIXEL_COUNT", 2 * 24 * 40 - 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="frame_count=2"):
        raw_ops.DecodeImage(contents=encode_animation(file_format))


def test_default_limit_rejects_a_large_header():
    contents = image_corpus.encode_with_pillow(PIXELS, "JPEG").replace(struct.pack(">2H", 24, 40), b"\x40\0\x40\0", 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="MAX_PIXEL_COUNT"):
        raw_ops.DecodeJpeg(contents=contents)


def test_corrupt_files_decode_or_raise_invalid_argument(monkeypatch):
    monkeypatch.setattr(common, "MAX_PIXEL_COUNT", 1 << 16)
    rng, outcomes = np.random.default_rng(0), set()
    for contents in encode_all_formats() * 60:
        corrupt = np.frombuffer(contents, np.uint8).copy()
        corrupt[rng.integers(4, min(len(corrupt), image_corpus.choose(rng, 40, 700)), 2)] = rng.integers(0, 256, 2)
        corrupt = corrupt[: image_corpus.choose(rng, None, rng.integers(len(corrupt)))].tobytes()
        outcomes.add(image_corpus.run_call(tf, "DecodeImage", corrupt, {}) is None)
        outcomes.add(image_corpus.run_call(tf, "DecodeJpeg", corrupt, {"try_recover_truncated": True}) is None)
    assert outcomes == {False, True}


def test_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    with pytest.raises(tf.errors.UnimplementedError, match=r"simplejpeg.*tinflow\[images\]"):
        raw_ops.DecodeJpeg(contents=image_corpus.encode_with_pillow(PIXELS, "JPEG"))


@pytest.mark.parametrize("contents", encode_all_formats(), ids=lambda contents: common.detect_format(contents))
def test_only_bmp_decodes_without_the_extra(monkeypatch, contents):
    for name in ("imagecodecs", "simplejpeg", "PIL.Image", "PIL.WebPImagePlugin"):
        monkeypatch.setitem(sys.modules, name, None)
    if common.detect_format(contents) == "BMP":
        np.testing.assert_array_equal(raw_ops.DecodeImage(contents=contents), PIXELS)
    else:
        with pytest.raises(tf.errors.UnimplementedError, match=r"tinflow\[images\]"):
            raw_ops.DecodeImage(contents=contents)


def test_threads_share_a_compiled_decoder():
    files = encode_all_formats() * 4
    decode = tf.function(lambda contents: raw_ops.DecodeImage(contents=contents))
    with ThreadPoolExecutor(4) as pool:
        for contents, actual in zip(files, pool.map(decode, map(tf.constant, files)), strict=True):
            np.testing.assert_array_equal(actual, raw_ops.DecodeImage(contents=contents), strict=True)


def test_truncated_gif_keeps_its_complete_frames():
    contents = encode_animation("GIF")
    expected = raw_ops.DecodeGif(contents=contents)[:1]
    np.testing.assert_array_equal(raw_ops.DecodeGif(contents=contents[:-20]), expected, strict=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="truncated"):
        raw_ops.DecodeGif(contents=contents[:1000])


@pytest.mark.parametrize("option", ["progressive", "optimize_size"])
@pytest.mark.parametrize("quality", [94, 100])
def test_noise_encodes_with_optimized_huffman_tables(option, quality):
    attrs = {"image": np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8), "quality": quality}
    block_size = pytest.importorskip("PIL.ImageFile").MAXBLOCK
    files = [raw_ops.EncodeJpeg(**attrs, chroma_downsampling=False, **{option: value}) for value in (False, True)]
    np.testing.assert_array_equal(*[raw_ops.DecodeJpeg(contents=contents) for contents in files])
    assert block_size == sys.modules["PIL.ImageFile"].MAXBLOCK


@pytest.mark.parametrize("compression", [-1, 0, 1])
@pytest.mark.parametrize("shape", [(1, 1, 1), (5000, 1, 1), (5000, 2, 3), (1, 5000, 4)])
def test_narrow_png_round_trip(shape, compression):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    contents = raw_ops.EncodePng(image=pixels, compression=compression)
    assert contents.numpy().endswith(b"IEND\xaeB`\x82")
    np.testing.assert_array_equal(raw_ops.DecodePng(contents=contents), pixels, strict=True)


def test_jpeg_density_keeps_its_unit():
    contents = raw_ops.EncodeJpeg(image=PIXELS, density_unit="cm", x_density=7, y_density=9).numpy()
    info = Image.open(io.BytesIO(contents)).info
    assert (info["jfif_unit"], info["jfif_density"]) == (2, (7, 9))


@pytest.mark.parametrize(
    ("name", "value"), [("quality", -1), ("quality", 101), ("format", "bgr"), ("density_unit", "m"), ("x_density", -1)]
)
def test_invalid_jpeg_attr_is_named(name, value):
    with pytest.raises(tf.errors.InvalidArgumentError, match=name):
        raw_ops.EncodeJpeg(image=PIXELS, **{name: value})


def test_jpeg_size_limit_is_named():
    with pytest.raises(tf.errors.InvalidArgumentError, match="width=65501"):
        raw_ops.EncodeJpeg(image=np.zeros((1, 65_501, 1), np.uint8))
