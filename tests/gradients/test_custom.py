"""`tf.custom_gradient` and its relatives, in every way that a function can be run."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinflow as tf


def slope(function, *xs, sources=None):
    with tf.GradientTape() as tape:
        tape.watch(xs)
        y = function(*xs)
    return tape.gradient(y, sources or (xs if len(xs) > 1 else xs[0]))


def in_a_loop(function):
    def looped(*xs):
        return tf.map_fn(lambda _: function(*xs), tf.zeros([1]))[0]

    return looped


@pytest.fixture(params=["eager", "around a call", "inside a function", "in a loop", "called inside a function"])
def differentiate(request):
    return {
        "eager": slope,
        "around a call": lambda f, *xs, **k: slope(tf.function(f), *xs, **k),
        "inside a function": lambda f, *xs, **k: tf.function(lambda *xs: slope(f, *xs, **k))(*xs),
        "in a loop": lambda f, *xs, **k: slope(tf.function(in_a_loop(f)), *xs, **k),
        "called inside a function": lambda f, *xs, **k: tf.function(lambda *xs: slope(tf.function(f), *xs, **k))(*xs),
    }[request.param]


@tf.custom_gradient
def log1pexp(x):
    e = tf.exp(x)
    return tf.math.log(1 + e), lambda g: g * (1 - 1 / (1 + e))


def test_it_replaces_the_body(differentiate):
    assert float(differentiate(log1pexp, tf.constant(100.0))) == 1


def test_higher_orders_differentiate_grad_fn(differentiate):
    assert_allclose(slope(lambda x: differentiate(log1pexp, x), tf.constant(0.0)), 0.25)


def test_grad_fn_may_use_its_own_function(differentiate):
    @tf.custom_gradient
    def growing(x):
        return tf.stop_gradient(tf.exp(x)), lambda g: g * 2 * growing(x)

    assert_allclose(slope(lambda x: slope(lambda x: differentiate(growing, x), x), tf.constant(0.0)), 8)


def test_several_inputs_and_outputs(differentiate):
    @tf.custom_gradient
    def pair(a, rest, label):
        return {"p": a * rest[0], "q": a + 1}, lambda p, q: (p * 10 + q, [None], None)

    by_a, by_b = differentiate(lambda a, b: pair(a, [b], "text")["p"], tf.constant(1.0), tf.constant(2.0))
    assert float(by_a) == 10 and (by_b is None or float(by_b) == 0)


def test_variables(differentiate):
    w, frozen = tf.Variable(3.0), tf.Variable(2.0, trainable=False)

    class Layer:
        @tf.custom_gradient
        def __call__(self, x):
            def grad(g, variables):
                assert len(variables) == 1 and variables[0] is w
                return g, [g * x * w]

            return x * w * frozen, grad

    layer = Layer()
    assert float(differentiate(lambda x: layer(x), tf.constant(5.0), sources=[w])[0]) == 15
    with pytest.raises(TypeError, match="variables"):
        differentiate(tf.custom_gradient(lambda x: (x * w, lambda g: g)), tf.constant(1.0))


@pytest.mark.parametrize(
    ("grad_fn", "message"), [(lambda g: (g, g), "return 1 gradients"), (tf.reduce_sum, r"shape \(2,\)")]
)
def test_a_wrong_count_or_shape_fails_the_backward_pass_only(differentiate, grad_fn, message):
    function = tf.custom_gradient(lambda x: (x * 2, grad_fn))
    assert_array_equal(tf.function(function)(tf.ones([2])), [2, 2])
    with pytest.raises(ValueError, match=message):
        differentiate(function, tf.ones([2]))


@pytest.mark.parametrize(("wrap", "body"), [(lambda f: f, lambda x: tf.unique(x).y), (tf.function, tf.exp)])
def test_forward_mode_uses_grad_fn(wrap, body):
    function = wrap(tf.custom_gradient(lambda x: (body(x), lambda g: g * 7)))
    x = tf.constant([1.0, 2.0])
    with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
        y = function(x)
    assert_array_equal(accumulator.jvp(y), [7, 14])


def test_recompute_grad(differentiate):
    w = tf.Variable([1.0, 2.0])

    def block(a, b, scale):
        return tf.reduce_sum(tf.sin(a * w) * b) * scale

    def gradients(block):
        by_w = differentiate(lambda x: block(x, x, scale=2), x, sources=[w])[0]
        return by_w, slope(lambda x: differentiate(lambda x: block(x, x, scale=2), x), x)

    x = tf.constant([0.3, 0.4])
    assert_allclose(gradients(tf.recompute_grad(block)), gradients(block), rtol=1e-5)


def test_recompute_grad_keeps_no_intermediates():
    arrays = []

    @tf.recompute_grad
    def block(x):
        middle = tf.exp(x)
        arrays.append(weakref.ref(middle.array))
        return middle * middle

    x = tf.zeros([2])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = block(x)
    assert arrays[0]() is None
    assert_array_equal(tape.gradient(y, x), [2, 2])


def test_grad_pass_through(differentiate):
    store = tf.Variable(0.0)
    assert float(differentiate(lambda x: tf.grad_pass_through(tf.round)(x) * 3, tf.constant(1.2))) == 3
    assert float(differentiate(lambda x: tf.grad_pass_through(store.assign)(x * x), tf.constant(4.0))) == 8
    assert store.numpy() == np.float32(16)
