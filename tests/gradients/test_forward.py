"""The rules of `tf.autodiff.ForwardAccumulator`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinflow as tf
from tinflow.autodiff import ForwardAccumulator


def test_lookups():
    x, other, v = tf.constant([1.0, 2.0]), tf.constant(3.0), tf.Variable(2.0)
    with ForwardAccumulator(x, [1.0, -1.0]) as accumulator:
        y, apart, stopped = x * other + v, other * v, tf.stop_gradient(x)
    assert_array_equal(accumulator.jvp({"y": y})["y"], [3, -3])
    assert_array_equal(accumulator.jvp(x), [1, -1])
    assert accumulator.jvp([apart, v, stopped]) == [None] * 3
    assert_array_equal(accumulator.jvp(stopped, "zero"), [0, 0])


def test_a_broadcast_primal_gives_a_whole_tangent():
    v = tf.Variable(2.0)
    with ForwardAccumulator(v, 1.0) as accumulator:
        y = tf.zeros([2, 3]) + v
    assert_array_equal(accumulator.jvp(y), np.ones((2, 3), np.float32), strict=True)


def test_bad_primals():
    x = tf.constant([1.0, 2.0])
    for primals, tangents in (
        ([x, x], [x, x]),
        (x, tf.ones([2], tf.float64)),
        (x, tf.ones([3])),
        (x, 1.0),
        ([x], [x, x]),
    ):
        with pytest.raises(ValueError, match=r"primal|tangent"):
            ForwardAccumulator(primals, tangents)
    with ForwardAccumulator(x, x) as accumulator, pytest.raises(ValueError, match="already"), accumulator:
        pass


def test_only_outer_recorders_see_the_tangents():
    x = tf.constant(2.0)
    with (
        tf.GradientTape() as around,
        ForwardAccumulator(x, 1.0) as outer,
        ForwardAccumulator(x, 1.0) as inner,
        tf.GradientTape() as within,
    ):
        around.watch(x), within.watch(x)
        y = x**3
    assert float(outer.jvp(inner.jvp(y))) == 12
    assert inner.jvp(outer.jvp(y)) is None
    assert float(around.gradient(outer.jvp(inner.jvp(y)), x)) == 6
    assert within.gradient(inner.jvp(y), x) is None


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_hessian_vector_product(wrap):
    v = tf.Variable([1.0, 2.0])
    loss = wrap(lambda: tf.reduce_sum(tf.exp(tf.gather(v, [1, 1, 0]))))
    with ForwardAccumulator(v, tf.constant([1.0, 10.0])) as accumulator:
        with tf.GradientTape() as tape:
            y = loss()
        gradient = tf.convert_to_tensor(tape.gradient(y, v))
    assert_allclose(accumulator.jvp(gradient), [np.e, 20 * np.e**2], rtol=1e-6)


def test_a_missing_gradient_fails_at_once_and_leaves_the_accumulator_usable():
    x = tf.constant([1.0, 2.0])
    with ForwardAccumulator(x, x) as accumulator:
        with pytest.raises(LookupError, match="Unique"):
            tf.unique(x)
        y = -x
    assert_array_equal(accumulator.jvp(y), [-1, -2])
