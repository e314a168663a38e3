"""Every derivative of a segment product is exact at zeros."""

import numpy as np
import pytest

import tinflow as tf

X = np.array([[0.0, 2], [3, 0], [0, 0], [5, 1], [0, 4], [7, 0], [2, 3]])
WEIGHTS = np.array([[1.0, 2], [3, 4], [5, 6], [7, 8]])


def differentiate(function, order):
    if not order:
        return function

    def derivative(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = differentiate(function, order - 1)(x) * np.arange(1.0, 3.0)
        return tf.convert_to_tensor(tape.gradient(y, x))

    return derivative


@pytest.mark.parametrize(
    ("multiply", "ids"),
    [
        (lambda x, ids: tf.math.unsorted_segment_prod(x, ids, 4), [3, 0, 3, -1, 3, 0, 3]),
        (tf.math.segment_prod, [0, 0, 0, 0, 0, 1, 3]),
    ],
)
@pytest.mark.parametrize(("order", "signature"), [(2, None), (3, None), (2, [tf.TensorSpec([None, 2], tf.float64)])])
def test_higher_derivatives_equal_those_of_reduce_prod(multiply, ids, order, signature):
    def reference(x):
        return WEIGHTS * tf.stack(
            [tf.reduce_prod(tf.gather(x, np.flatnonzero(np.equal(ids, segment))), 0) for segment in range(4)]
        )

    function = differentiate(lambda x: WEIGHTS * multiply(x, ids), order)
    actual = (tf.function(function, signature) if signature else function)(tf.constant(X))
    expected = differentiate(reference, order)(tf.constant(X))
    assert np.any(expected)
    np.testing.assert_allclose(actual, expected)
