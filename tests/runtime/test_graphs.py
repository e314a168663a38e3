"""Building graphs, and what is known of their tensors."""

import pytest

import tinflow as tf


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


def placeholder(*shape):
    return tf.compat.v1.placeholder(tf.float32, shape)


def test_names_are_scoped_and_unique_in_any_casing(graph):
    with tf.name_scope("layer"):
        names = [tf.constant(1, name=name).op.name for name in ("w", "W", "w")]
    assert names == ["layer/w", "layer/W_1", "layer/w_2"]


def test_a_failed_op_adds_no_node(graph):
    x = placeholder(2, 3)
    with pytest.raises(ValueError, match="size-incompatible"):
        tf.matmul(x, x)
    assert graph.get_operations() == [x.op]


def test_partly_known_shapes_flow_through_tf_shape(graph):
    x = placeholder(None, 4, 6)
    size = tf.shape(x)
    assert tf.reshape(x, [size[0], size[1] * size[2] // 2, 2]).shape == [None, 12, 2]
    assert tf.get_static_value(size) is None
    assert tf.get_static_value(size, partial=True).tolist() == [None, 4, 6]


def test_nothing_is_concluded_from_an_unknown_size(graph):
    batch = tf.shape(placeholder(None, 4))[0]
    for result in (
        tf.equal(batch, 3),
        tf.not_equal(batch, 3),
        batch > 0,
        tf.maximum(batch, 1),
        tf.cast(batch, tf.bool),
    ):
        assert tf.get_static_value(result) is None


def test_the_rank_outlives_unknown_axes(graph):
    x, axes = placeholder(2, 3), tf.compat.v1.placeholder(tf.int32, [None])
    assert tf.transpose(x, axes).shape == tf.reduce_sum(x, axes, keepdims=True).shape == [None, None]
    assert tf.reverse(x, axes).shape == [2, 3]


def test_set_shape_merges(graph):
    x = placeholder(2, None)
    x.set_shape([None, 3])
    assert x.shape == [2, 3]
    with pytest.raises(ValueError, match="not compatible"):
        x.set_shape([2, 4])


def test_control_dependencies_run_an_assertion(graph):
    x = placeholder()
    with tf.control_dependencies([tf.debugging.assert_positive(x, "x is a size")]):
        y = tf.identity(x)
    with tf.compat.v1.Session() as session:
        assert session.run(y, {x: 2}) == 2
        with pytest.raises(tf.errors.InvalidArgumentError, match="x is a size"):
            session.run(y, {x: -2})


def test_a_symbolic_tensor_has_no_value(graph):
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
        bool(placeholder())
