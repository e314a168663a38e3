"""Products and convolutions at the sizes where the compiler changes its method."""

import numpy as np
import pytest

import tinflow as tf
from tests.compiler.support import Compiled, check, each_target, numpy_kernels
from tinflow_runtime.core import raw

generator = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    """Small integers, whose sums and products are exact in any order."""
    return generator.integers(-3, 4, shape).astype(dtype)


def draw_balanced_filters(*shape):
    """Small integers other than 0, for which Winograd's method is used."""
    return generator.choice([-3, -2, -1, 1, 2, 3], shape).astype(np.float32)


def convolution_and_gradients(padding):
    def body(x, filters):
        attrs = {"strides": [1, 1, 1, 1], "padding": padding}
        y = raw.Conv2D(x, filters, **attrs)
        g = tf.sign(y)
        return [
            y,
            raw.Conv2DBackpropInput(list(x.shape), filters, g, **attrs),
            raw.Conv2DBackpropFilter(x, list(filters.shape), g, **attrs),
        ]

    return body


@each_target
@pytest.mark.parametrize(("columns", "depth"), [(1, 160), (2, 72), (3, 256), (8, 50), (12, 108), (19, 256), (40, 2100)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_narrow_products(target, dtype, columns, depth):
    w, bias = whole(depth, columns, dtype=dtype), whole(columns, dtype=dtype)
    check(lambda x: [x @ w + bias], whole(103, depth, dtype=dtype), target=target)


@pytest.mark.parametrize("rows", range(17, 26))
def test_every_number_of_rows_left_over_from_the_tiles(rows):
    check(lambda x, w: [x @ w], whole(rows, 200), whole(200, 70))


def test_matrices_that_repeat_along_the_batch():
    check(lambda x, w: [x @ w], whole(3, 4, 40, 100), whole(4, 100, 150))


@each_target
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("image", "outputs"), [((1, 16, 16, 32), 48), ((3, 13, 17, 67), 65), ((2, 6, 101, 48), 96)])
def test_winograd_convolution_and_its_gradients(target, padding, image, outputs):
    arrays = whole(*image), draw_balanced_filters(3, 3, image[-1], outputs)
    compiled = check(convolution_and_gradients(padding), *arrays, target=target)
    products = [step.split() for step in compiled.kernels if step.startswith("product")]
    assert {"Conv2D", "Conv2DBackpropInput"} <= {op for _, sizes, op in products if int(sizes.split("x")[0]) % 16 == 0}


def test_winograd_convolution_rounds_no_worse_than_the_direct_sum():
    x, filters = generator.normal(size=(1, 20, 20, 128)), generator.normal(size=(3, 3, 128, 64))
    single = x.astype(np.float32), filters.astype(np.float32)
    with numpy_kernels():
        exact, direct = (
            tf.nn.conv2d(*(a.astype(t) for a in single), 1, "SAME").numpy() for t in (np.float64, np.float32)
        )
    (ours,) = Compiled(lambda *both: [tf.nn.conv2d(*both, 1, "SAME")], *single)(*single)
    assert np.std(ours - exact) < 1.5 * np.std(direct - exact)


@pytest.mark.parametrize(("channels", "outputs"), [(64, 64), (16, 8)])
def test_a_nan_reaches_only_the_windows_that_hold_it(channels, outputs):
    x = whole(1, 21, 20, channels)
    x[0, 5, 6, 3] = x[0, 12, 19, 0] = x[0, 20, 0, 1] = np.nan
    filters = draw_balanced_filters(3, 3, channels, outputs)
    check(lambda x: [tf.nn.conv2d(x, filters, 1, "SAME")], x)


@each_target
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(40, 17, 500), (211, 259, 129), (30, 1030, 77), (500, 64, 200)])
def test_a_right_operand_that_the_kernel_packs(target, flipped, dtype, rows, depth, columns):
    arrays = whole(2, rows, depth, dtype=dtype), whole(2, *(depth, columns)[:: -1 if flipped else 1], dtype=dtype)
    check(lambda a, b: [tf.matmul(a, b, transpose_b=flipped)], *arrays, target=target)


@each_target
@pytest.mark.parametrize("side", [16, 15])
def test_winograd_convolution_keeps_infinities_and_does_not_overflow_early(target, side):
    x, filters = whole(1, side, side, 64), np.abs(whole(3, 3, 64, 64)) + 1
    x[0, 5, 5, 0], x[0, 11, 2, 7] = np.inf, -np.inf
    check(convolution_and_gradients("SAME"), x, filters, target=target)
    huge, tiny = np.full_like(x, 2.0**126), filters * np.float32(2.0**-20)
    check(lambda *both: [tf.nn.conv2d(*both, 1, "SAME")], huge, tiny, target=target)


def test_a_prime_number_of_tiles_is_still_taken_in_blocks():
    x = whole(1, 142, 142, 32)
    compiled = Compiled(
        lambda x, g: [raw.Conv2DBackpropFilter(x, [3, 3, 32, 32], g, strides=[1] * 4, padding="SAME")], x, x
    )
    compiled(x, x)
    assert next(iter(compiled.program.plans())).arena_bytes < 4 * x.nbytes


@pytest.mark.emulated
def test_each_method_on_the_widest_target():
    """A few cases that are quick enough for the emulated CPUs, which alone run the code for NEON."""
    check(convolution_and_gradients("SAME"), whole(4, 8, 8, 32), draw_balanced_filters(3, 3, 32, 32))
    check(convolution_and_gradients("SAME"), whole(4, 8, 8, 32), whole(3, 3, 32, 32))
    narrow = whole(160, 3)
    check(lambda x: [x @ narrow], whole(23, 160))
    check(lambda a, b, c: [a @ b, tf.matmul(a, c, transpose_b=True)], whole(41, 130), whole(130, 77), whole(77, 130))


@each_target
@pytest.mark.parametrize(("channels", "outputs"), [(128, 200), (130, 67)])
def test_a_filter_gradient_in_shallow_blocks(target, channels, outputs):
    def compute_gradient(image, upstream):
        return [raw.Conv2DBackpropFilter(image, [3, 3, channels, outputs], upstream, strides=[1] * 4, padding="SAME")]

    check(compute_gradient, whole(3, 19, 21, channels), whole(3, 19, 21, outputs), target=target)
