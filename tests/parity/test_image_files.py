"""The image decoders give TensorFlow's pixels bit for bit, and reject the same calls."""

import numpy as np
import pytest
import tensorflow

import tinflow
from tests.runtime import image_corpus
from tests.runtime.test_image_files import EXPECTED_CHECKSUMS, encode_animation

GENERATORS = {**image_corpus.GENERATORS, "lossy": image_corpus.generate_lossy_calls}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("corpus_name", GENERATORS)
def test_decoded_pixels_are_equal(corpus_name, seed):
    for index, (op_name, contents, attrs) in enumerate(GENERATORS[corpus_name](np.random.default_rng(seed))):
        expected, actual = (image_corpus.run_call(tf, op_name, contents, attrs) for tf in (tensorflow, tinflow))
        np.testing.assert_array_equal(actual, expected, f"call {index}: {op_name} with {attrs}", strict=True)


def test_expected_checksums_are_tensorflows():
    assert {name: image_corpus.compute_checksum(tensorflow, name) for name in EXPECTED_CHECKSUMS} == EXPECTED_CHECKSUMS


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_tensorflow_decodes_encoded_png(dtype, channels):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (3, 4, channels), dtype)
    contents = tinflow.raw_ops.EncodePng(image=pixels).numpy()
    np.testing.assert_array_equal(tensorflow.raw_ops.DecodePng(contents=contents, dtype=dtype), pixels)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "attrs", [{}, {"quality": 0}, {"progressive": True}, {"density_unit": "cm", "x_density": 7}, {"xmp_metadata": "a"}]
)
def test_encoded_jpeg_bytes_are_equal(attrs, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (19, 23, channels), np.uint8)
    expected, actual = (tf.raw_ops.EncodeJpeg(image=pixels, **attrs).numpy() for tf in (tensorflow, tinflow))
    assert actual == expected


def test_truncated_gif_has_the_same_frames():
    contents = encode_animation("GIF")
    for size in range(len(contents), 0, -37):
        expected, actual = (image_corpus.run_call(tf, "DecodeGif", contents[:size], {}) for tf in (tensorflow, tinflow))
        np.testing.assert_array_equal(actual, expected, f"{size=}", strict=True)
