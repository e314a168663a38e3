"""`tf.gradients` by sources from outside the graph of its targets: variables, eager tensors, enclosing graphs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinflow as tf
from tests.formats.graphs import GraphText


@tf.custom_gradient
def double_gradient(x):
    return tf.identity(x), lambda upstream: 2 * upstream


def scale_with_custom_gradient(v):
    @tf.custom_gradient
    def scale(x):
        return x * v, lambda upstream, variables: (None, [5 * upstream])

    return scale(tf.ones([3]))


# Each maps the variable [1, 2, 3] to a target, and has the expected gradient.
CASES = {
    "itself": (lambda v: v, [1, 1, 1]),
    "two_reads": (lambda v: v * v, [2, 4, 6]),
    "gather": (lambda v: tf.gather(v, [2, 0, 2]) * tf.gather(v, 1), [2, 7, 4]),
    "gather_nd": (lambda v: tf.gather_nd(v, [[1], [1]]), [0, 2, 0]),
    "slice": (lambda v: v[1:] * v[0], [5, 1, 1]),
    "function": (lambda v: tf.function(lambda: v * v)() * v, [3, 12, 27]),
    "branch": (lambda v: tf.cond(v[0] > 0, lambda: v * v, lambda: -v) + v, [3, 5, 7]),
    "loop": (lambda v: tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * v), [0, v * 1])[1], [3, 12, 27]),
    "gather_in_loop": (lambda v: tf.map_fn(lambda i: tf.gather(v, i), tf.constant([0, 0, 2]), tf.float32), [2, 0, 1]),
    "custom_gradient": (lambda v: double_gradient(v * 1), [2, 2, 2]),
    "custom_variable_gradient": (scale_with_custom_gradient, [5, 5, 5]),
    "recomputed": (lambda v: tf.recompute_grad(lambda x: x * v)(v * 1), [2, 4, 6]),
    "second_order": (lambda v: tf.gradients(v**3, v)[0], [6, 12, 18]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_variable_of_a_graph_has_a_gradient(name):
    function, expected = CASES[name]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        variable = tf.Variable([1.0, 2.0, 3.0])
        (gradient,) = tf.gradients(function(variable), [variable])
        assert_allclose(session.run(tf.convert_to_tensor(gradient)), expected)


@pytest.mark.parametrize(
    ("operands", "expected"),
    [(["v", "v"], [2, 4]), (["v", "v", "^barrier"], [2, 4]), (["early", "late"], [2, 4]), (["assign", "late"], [1, 2])],
)
def test_a_reference_variable_has_the_gradient_of_all_its_reads(operands, expected):
    text = GraphText()
    text.add("v", "VariableV2", dtype=tf.float32, shape=tf.TensorShape([2]))
    text.add("assign", "Assign", "v", text.const("value", [1.0, 2.0]))
    text.add("early", "Identity", "v")
    text.add("late", "Identity", "v", "^" + text.add("barrier", "NoOp"))
    text.add("y", "Mul", *operands)
    with text.session() as session:
        session.run("assign")
        y, variable = map(session.graph.get_tensor_by_name, ["y:0", "v:0"])
        assert_allclose(session.run(tf.gradients(y, variable)), [expected])


def test_a_session_fetches_indexed_slices():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        variable = tf.Variable([1.0, 2.0, 3.0])
        (slices,) = session.run(tf.gradients(tf.gather(variable, [2, 0]) ** 2, variable))
    assert [slices.values.tolist(), slices.indices.tolist(), slices.dense_shape.tolist()] == [[6, 2], [2, 0], [3]]


def test_eager_sources_are_told_apart_from_their_copies():
    x, variable, unused = tf.constant(3.0), tf.Variable(2.0, trainable=False), tf.Variable([1.0, 1.0])
    stopped = tf.stop_gradient(x)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        y = x * variable * x + stopped * variable
        assert tf.gradients(y, unused) == [None]
        gradients = session.run(tf.gradients(y, [x, variable, unused], unconnected_gradients="zero"))
    assert_allclose(np.hstack(gradients), [12, 12, 0, 0])


def test_gradients_inside_a_branch_reach_the_enclosing_function():
    variable = tf.Variable(2.0)

    @tf.function
    def differentiate(x):
        hidden = tf.cond(x > 0, lambda: x * x * variable, lambda: x)
        return tf.cond(x > 0, lambda: tf.gradients(hidden * x, [x, variable]), lambda: [x, x])

    assert_allclose(differentiate(tf.constant(3.0)), [54, 27])


def test_a_source_from_an_unrelated_graph_is_an_error():
    with tf.Graph().as_default():
        x = tf.constant(1.0)
    with tf.Graph().as_default(), pytest.raises(ValueError, match="same graph"):
        tf.gradients(tf.constant(1.0), x)


def test_a_self_referring_custom_gradient_is_exact_or_an_error():
    @tf.custom_gradient
    def grow(x):
        return tf.exp(x), lambda upstream: upstream * 2 * grow(x)

    @tf.function
    def differentiate(x, order):
        y = grow(x)
        for _ in range(order):
            (y,) = tf.gradients(y, x)
        return y

    assert float(differentiate(tf.constant(0.0), 4)) == 16
    with pytest.raises(LookupError, match="only 4 orders deep"):
        differentiate(tf.constant(0.0), 5)
