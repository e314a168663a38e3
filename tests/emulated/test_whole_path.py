"""Compiled kernels, gradients and models in a few seconds. The release gate runs these on each emulated CPU."""

import numpy as np
import pytest

import tinflow as tf
from tests.compiler.support import check
from tests.models.test_published import CASES, Case

pytestmark = pytest.mark.emulated


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


# No extent is a multiple of a vector's width, so that the kernels' remainders run too.
KERNELS = {
    "chain": (lambda x, y: [tf.tanh(x) * tf.exp(y) + tf.floor(x)], [normal(7, 37), normal(37)]),
    "reduction": (lambda x: [tf.nn.softmax(x), tf.reduce_max(x, 0)], [normal(9, 53)]),
    "product": (lambda x, w: [tf.nn.relu(tf.matmul(x, w) + 1)], [normal(131, 67), normal(67, 149)]),
    "convolution": (lambda x, w: [tf.nn.conv2d(x, w, 2, "SAME")], [normal(2, 11, 11, 3), normal(3, 3, 3, 19)]),
    "integers": (lambda x: [tf.cast(x * 1000, tf.int32) * 3 + 5], [normal(45)]),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_compiled_kernel_agrees_with_numpy(name):
    body, arrays = KERNELS[name]
    assert check(body, *arrays, rtol=1e-4, atol=1e-4).kernels


def test_a_compiled_gradient():
    x, w = normal(13, 5), normal(5, 3)

    @tf.function
    def gradient(x, w):
        with tf.GradientTape() as tape:
            tape.watch(w)
            loss = tf.reduce_sum(tf.tanh(tf.matmul(x, w)))
        return tape.gradient(loss, w)

    expected = x.T @ (1 - np.tanh(x @ w) ** 2)
    np.testing.assert_allclose(gradient(tf.constant(x), tf.constant(w)), expected, rtol=1e-4, atol=1e-5)


class Line(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(np.zeros((4, 1), np.float32))

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def __call__(self, x):
        return tf.matmul(x, self.weights)

    @tf.function
    def fit(self, x, y):
        for _ in tf.range(200):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(self(x) - y))
            self.weights.assign_sub(0.2 * tape.gradient(loss, self.weights))


def test_a_model_is_trained_saved_and_loaded(tmp_path):
    x, weights, model = normal(50, 4), normal(4, 1), Line()
    model.fit(tf.constant(x), tf.constant(x @ weights))
    tf.saved_model.save(model, tmp_path)
    unseen = normal(3, 4)
    np.testing.assert_allclose(tf.saved_model.load(tmp_path)(unseen), unseen @ weights, atol=1e-4)


@pytest.mark.parametrize("name", ["dl4j_lenet", "serving_half_plus_two_tf2"])
def test_a_published_model(name):
    folders = {folder.name: folder for folder in CASES}
    if name not in folders:
        pytest.skip("TINFLOW_MODELS does not have it")
    case = Case(folders[name])
    case.check(case.load())
