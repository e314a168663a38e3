"""Winograd's convolution is chosen from strides alone, so it must be right for any view that has those strides."""

import pytest

import tinflow as tf
from tests.compiler.support import check
from tests.compiler.test_products import draw_balanced_filters, whole

IMAGE, FILTERS = (4, 13, 14, 64), (3, 3, 64, 64)


def valid(x, filters):
    return tf.nn.conv2d(x, filters, 1, "VALID")


CASES = {
    "cropped": (lambda x, w: valid(x[1:, 1:, 2:-1], w), IMAGE, FILTERS),
    "upside down": (lambda x, w: valid(x[:, ::-1], w[::-1]), IMAGE, FILTERS),
    "every other row": (lambda x, w: valid(x[:, ::2], w), (4, 27, 14, 64), FILTERS),
    "one row repeated": (lambda x, w: valid(tf.broadcast_to(x, IMAGE), w), (4, 1, 14, 64), FILTERS),
    "images interleaved": (lambda x, w: valid(tf.transpose(x, [1, 0, 2, 3]), w), (14, 5, 14, 64), FILTERS),
    "pairs of pixels": (lambda x, w: tf.nn.conv2d(x, w, [1, 2], "VALID"), (4, 14, 28, 32), (3, 6, 32, 64)),
    "flat volume": (lambda x, w: tf.nn.conv3d(x, w, [1] * 5, "SAME"), (2, 14, 14, 1, 64), (3, 3, 1, 64, 64)),
}


@pytest.mark.parametrize("draw_filters", [draw_balanced_filters, whole])
@pytest.mark.parametrize("name", CASES)
def test_a_convolution_of_a_view_and_its_gradients(name, draw_filters):
    convolve, image_shape, filter_shape = CASES[name]

    def body(*operands):
        with tf.GradientTape() as tape:
            tape.watch(operands)
            y = convolve(*operands)
        return [y, *tape.gradient(y, operands, output_gradients=tf.sign(y))]

    compiled = check(body, whole(*image_shape), draw_filters(*filter_shape))
    batches = [int(step.split()[1].split("x")[0]) for step in compiled.kernels if step.startswith("product")]
    assert any(batch % 16 == 0 for batch in batches), "no product is over Winograd's 16 points"
