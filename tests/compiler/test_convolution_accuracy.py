"""A 3x3 convolution and its gradients take no rounding error from a value whose weight is zero or negligible."""

import numpy as np
import pytest

import tinflow as tf
from tests.compiler.support import Compiled, each_target, numpy_kernels
from tinflow_runtime.compiler.winograd import MAX_CANCELLATION, MAX_TAP_RATIO
from tinflow_runtime.core import raw

CHANNELS, EPSILON = 32, 2.0**-24
IMAGE_SHAPE, FILTER_SHAPE = (2, 16, 16, CHANNELS), (3, 3, CHANNELS, CHANNELS)
ATTRS = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def draw_normal(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def scale_filters(index, factor):
    filters = draw_normal(FILTER_SHAPE, 1)
    filters[index] *= np.float32(factor)
    return filters


def create_identity(noise=0.0):
    filters = noise * draw_normal(FILTER_SHAPE, 1)
    filters[1, 1] = np.eye(CHANNELS)
    return filters


FILTERS = {
    "identity": create_identity(),
    "nearly identity": create_identity(1e-6),
    "causal": scale_filters(np.s_[:, 2], 0),
    "small taps": scale_filters(np.s_[:, ::2], 1e-4),
    "small taps of one input": scale_filters(np.s_[:, ::2, 5], 1e-4),
    "small taps of one output": scale_filters(np.s_[:, ::2, :, 5], 1e-4),
    "one zero window column": scale_filters(np.s_[:, ::2, 5, 5], 0),
    "one negligible window column": scale_filters(np.s_[:, ::2, 5, 5], 1e-12),
    "pruned": scale_filters(np.s_[:], draw_normal(FILTER_SHAPE, 2) > 0),
}


def create_masked_image(channels=np.s_[:]):
    image = np.maximum(draw_normal(IMAGE_SHAPE), 0)
    image[:, :, 7:12, channels] = -1e9
    return image


def convolve(image, filters):
    return raw.Conv2D(image, filters, **ATTRS)


def compute_input_gradient(upstream, filters):
    return raw.Conv2DBackpropInput(IMAGE_SHAPE, filters, upstream, **ATTRS)


def compute_filter_gradient(image, upstream):
    return raw.Conv2DBackpropFilter(image, FILTER_SHAPE, upstream, **ATTRS)


def assert_accurate(actual, function, *operands, factor=32):
    """Asserts that each error is within `factor` roundings of the sum of its terms' magnitudes."""
    with numpy_kernels():
        exact = function(*(x.astype(np.float64) for x in operands)).numpy()
        magnitudes = function(*(np.abs(x).astype(np.float64) for x in operands)).numpy()
    assert (np.abs(actual - exact) <= factor * EPSILON * magnitudes).all()


@pytest.mark.parametrize("masked_channels", [np.s_[:], 5])
@pytest.mark.parametrize("function", [convolve, compute_input_gradient])
@pytest.mark.parametrize("filter_name", FILTERS)
def test_a_mask_does_not_leak_through_a_negligible_weight(filter_name, function, masked_channels):
    operands = create_masked_image(masked_channels), FILTERS[filter_name]
    assert_accurate(function(*operands).numpy(), function, *operands)


@each_target
def test_the_method_follows_a_variable(target):
    image, balanced = create_masked_image(), draw_normal(FILTER_SHAPE, 1)
    filters = tf.Variable(balanced)
    compiled = Compiled(lambda image: [convolve(image, filters)], image, target=target)
    (first,) = compiled(image)
    assert_accurate(first, convolve, image, balanced)
    filters.assign(create_identity())
    np.testing.assert_array_equal(compiled(image)[0], image)
    filters.assign(balanced)
    np.testing.assert_array_equal(compiled(image)[0], first)


def test_the_method_follows_a_filter_that_changes_in_a_loop():
    image, filters = create_masked_image(), tf.Variable(draw_normal(FILTER_SHAPE, 1))

    @tf.function
    def convolve_twice(image):
        output = image
        for _ in tf.range(2):
            output = convolve(image, filters)
            filters.assign(create_identity())
        return output

    np.testing.assert_array_equal(convolve_twice(image), image)


def test_the_least_balanced_filter_that_is_transformed_keeps_to_the_stated_factor():
    filters = np.sign(draw_normal(FILTER_SHAPE, 1)) * (1 + np.abs(draw_normal(FILTER_SHAPE, 2)) / 100)
    filters[:, ::2] /= 0.9 * MAX_TAP_RATIO
    image = create_masked_image()
    assert_accurate(convolve(image, filters).numpy(), convolve, image, filters, factor=MAX_TAP_RATIO)


@each_target
@pytest.mark.parametrize("function", [convolve, compute_input_gradient])
@pytest.mark.parametrize("weight", [1e-2, 1e-4, 1e-5, 1e-6, 3e-7])
def test_one_huge_value_with_one_small_weight_keeps_to_the_stated_factor(weight, function, target):
    image, filters = np.maximum(draw_normal(IMAGE_SHAPE), 0), draw_normal(FILTER_SHAPE, 1)
    image[:, 2::5, 2::5, 5] = -1e9
    filters[[0, 1, 2], [1, 2, 2], 5, 5] = weight
    (actual,) = Compiled(lambda *both: [function(*both)], image, filters, target=target)(image, filters)
    assert_accurate(actual, function, image, filters, factor=2 * MAX_CANCELLATION)


def test_a_mask_does_not_leak_into_a_filter_gradient_where_the_upstream_gradient_is_zero():
    image, upstream = create_masked_image(), draw_normal(IMAGE_SHAPE, 3)
    upstream[:, :, 7:13] = 0
    assert_accurate(compute_filter_gradient(image, upstream).numpy(), compute_filter_gradient, image, upstream)
