"""Layers and image ops against their definitions, in the layouts that TensorFlow's CPU kernels lack too."""

import numpy as np
import pytest

import tinflow as tf
from tinflow import raw_ops

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_convolution_is_a_sum_over_shifts():
    x, w = floats(2, 7, 6, 3), floats(3, 2, 3, 4)
    expected = sum(x[:, i : i + 5 : 2, j : j + 5] @ w[i, j] for i in range(3) for j in range(2))
    close(tf.nn.conv2d(x, w, [2, 1], "VALID"), expected)


def test_plain_values_take_the_dtype_that_the_call_implies():
    images = np.ones((1, 2, 2, 1))
    assert tf.nn.conv2d(images, tf.Variable(floats(1, 1, 1, 1)), 1, "SAME").dtype is tf.float32
    assert tf.nn.max_pool2d(images, 2, 2, "SAME").dtype is tf.float32
    assert tf.image.non_max_suppression([[0, 0, 1, 1]] * 2, [0.5, 0.6], 5).numpy().tolist() == [1]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", ["convolution", "max_pool", "avg_pool"])
def test_channels_first(name, rank):
    x, axes = floats(2, *[5] * rank, 3), "DHW"[-rank:]
    window = floats(*[2] * rank, 3, 4) if name == "convolution" else 3
    first = getattr(tf.nn, name)(np.moveaxis(x, -1, 1), window, 2, "SAME", f"NC{axes}")
    close(np.moveaxis(first, 1, -1), getattr(tf.nn, name)(x, window, 2, "SAME", f"N{axes}C"))


@pytest.mark.parametrize("function", [tf.nn.depth_to_space, tf.nn.space_to_depth])
def test_blocks_with_channels_first(function):
    x = floats(2, 4, 6, 8)
    close(np.moveaxis(function(np.moveaxis(x, -1, 1), 2, "NCHW"), 1, -1), function(x, 2))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("strides", "dilations"), [(2, 1), (1, 2), (3, 2)])
def test_transposed_convolution_is_the_adjoint(strides, dilations, padding):
    x, w = floats(2, 8, 9, 3), floats(3, 2, 3, 4)
    y = tf.nn.conv2d(x, w, strides, padding, dilations=dilations)
    g = floats(*y.shape)
    close(np.vdot(x, tf.nn.conv2d_transpose(g, w, x.shape, strides, padding, dilations=dilations)), np.vdot(y, g))


@pytest.mark.parametrize("name", ["ResizeBilinear", "ResizeBicubic"])
@pytest.mark.parametrize("attrs", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_resize_gradient_is_the_adjoint(name, attrs):
    x, g = floats(1, 3, 11, 2), floats(1, 8, 4, 2)
    y = getattr(raw_ops, name)(images=x, size=[8, 4], **attrs)
    close(np.vdot(x, getattr(raw_ops, name + "Grad")(grads=g, original_image=x, **attrs)), np.vdot(y, g))


def test_resize_coordinates():
    ramp = np.float32([0, 4]).reshape(1, 1, 2, 1)
    close(np.ravel(tf.image.resize(ramp, [1, 4])), [0, 1, 3, 4])
    close(np.ravel(raw_ops.ResizeBilinear(images=ramp, size=[1, 4])), [0, 2, 4, 4])


@pytest.mark.parametrize("method", ["area", "lanczos3", "bicubic"])
def test_a_nan_stays_near_its_pixel(method):
    x = np.ones((40, 40, 1), np.float32)
    x[0, 0] = np.nan
    close(tf.image.resize(x, [27, 27], method)[8:, 8:], 1)


def test_crop_of_the_whole_image_and_of_none():
    x = floats(2, 4, 5, 3)
    crops = tf.image.crop_and_resize(x, [[0, 0, 1, 1], [2, 2, 3, np.nan]], [1, 0], [4, 5], extrapolation_value=7)
    close(crops, [x[1], np.full_like(x[0], 7)])
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.image.crop_and_resize(x, [[0.0, 0, 1, 1]], [2**30], [2, 2])


def test_suppression_across_blocks():
    # Each box overlaps only its neighbours, so every other one survives.
    left = np.arange(300, dtype=np.float32)
    boxes = np.stack([0 * left, left, 0 * left + 1, left + 2], 1)
    assert tf.image.non_max_suppression(boxes, -left, 1000, 0.3).numpy().tolist() == list(range(0, 300, 2))


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(training):
    x, (scale, offset, mean), variance = floats(2, 3, 4, 2, 2), floats(3, 3), floats(3) ** 2
    y = raw_ops.FusedBatchNormV3(
        x=x, scale=scale, offset=offset, mean=mean, variance=variance, data_format="NCDHW", is_training=training
    )[0]
    x = np.moveaxis(x, 1, -1)
    if training:
        mean, variance = x.mean((0, 1, 2, 3)), x.var((0, 1, 2, 3))
    close(np.moveaxis(y, 1, -1), (x - mean) / np.sqrt(variance + 1e-4) * scale + offset)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_cross_entropy_of_extreme_logits_and_of_a_bad_label(wrap):
    loss = wrap(tf.nn.sparse_softmax_cross_entropy_with_logits)
    logits = tf.constant([[1000.0, 0.0, -np.inf]] * 2)
    close(loss(tf.constant([0, 1]), logits), [0, 1000])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"3 is not in \[0, 3\)"):
        loss(tf.constant([0, 3]), logits)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tf.nn.conv2d(x, x, [1, 1, 1], "SAME"), "strides must have 1, 2 or 4"),
        (lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME", "NWC"), "not a data format"),
        (lambda x: tf.nn.dropout(x, 1.0), r"range \[0, 1\)"),
        (lambda x: tf.image.resize(x, [2.5, 2.5]), "two int32 numbers"),
        (lambda x: tf.image.resize(x, [2, 2], "cubic"), "no resize method"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(floats(1, 2, 2, 2))
