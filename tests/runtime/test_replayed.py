"""A replayed function gives what calling it gives."""

import numpy as np
import pytest

import tinflow as tf
from tinflow_runtime.core._recipes import Replayed


@pytest.fixture
def calls():
    return []


@pytest.fixture
def blend(calls):
    @Replayed
    def blend(x, others, weight):
        calls.append(weight)
        mixed = x * weight + others[0] * others[1]
        return [mixed, None, x, mixed]

    return blend


@pytest.mark.parametrize("size", [3, 20_000, 50_000])
def test_the_python_runs_once_for_each_shape_and_plain_value(blend, calls, size):
    for value, weight in [(1, 2.0), (2, 2.0), (3, 0.0), (4, -0.0), (5, 2.0)]:
        x = tf.fill([size], float(value))
        mixed, nothing, same, again = blend(x, [x + 1, tf.constant(10.0)], weight)
        np.testing.assert_array_equal(mixed.numpy(), np.full(size, value * weight + 10 * value + 10))
        np.testing.assert_array_equal(again.numpy(), mixed.numpy())
        np.testing.assert_array_equal(same.numpy(), x.numpy())
        assert nothing is None
        assert len({mixed.uid, again.uid, same.uid, x.uid}) == 4
    assert list(map(repr, calls)) == ["2.0", "0.0", "-0.0"]


def test_a_tape_sees_the_ops(blend):
    x = tf.constant([1.0, 2.0])
    blend(x, [x, x], 3.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = blend(x, [x, x], 3.0)[0]
    assert tape.gradient(y, x).numpy().tolist() == [5, 7]


def test_a_function_that_looks_at_values_is_called():
    scaled = Replayed(lambda x, factor: x * float(factor))
    assert [float(scaled(tf.constant(2.0), tf.constant(factor))) for factor in (3.0, 4.0)] == [6, 8]


def test_each_value_of_a_by_value_input_has_its_own_recipe():
    total = Replayed(lambda x, axis: tf.reduce_sum(x, int(axis)), by_value=[1])
    x = tf.constant([[1.0, 2.0], [3.0, 4.0]])
    assert [total(x, tf.constant(axis)).numpy().tolist() for axis in (0, 1, 0)] == [[4, 6], [3, 7], [4, 6]]


def test_an_error_is_raised_on_every_call(blend):
    for _ in range(2):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Incompatible shapes"):
            blend(tf.ones([2]), [tf.ones([3]), tf.ones([3])], 1.0)


def test_a_tape_inside_minds_stop_gradient():
    @Replayed
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x * tf.stop_gradient(x)
        return tape.gradient(y, x)

    assert [float(slope(tf.constant(x))) for x in (3.0, 5.0)] == [3, 5]
