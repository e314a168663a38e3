"""What an op remembers of its shape rule serves only calls that the rule could not tell apart."""

import gc

import pytest

import tinflow as tf
from tinflow_runtime.core.collector import uncollected


def test_unknown_sizes_values_and_attrs_all_count():
    with tf.Graph().as_default():
        known, batched, blank = (tf.compat.v1.placeholder(tf.float32, s) for s in ([4, 6], [None, 6], None))
        for _ in range(2):
            assert [tf.exp(x).shape for x in (known, batched, blank)] == [[4, 6], [None, 6], tf.TensorShape(None)]
            assert [tf.reduce_sum(known, axis).shape for axis in (0, 1)] == [[6], [4]]
            assert tf.reduce_sum(known, 0, keepdims=True).shape == [1, 6]
            assert [tf.reshape(batched, [tf.shape(batched)[0], n, -1]).shape[1] for n in (2, 3)] == [2, 3]


def test_the_contents_of_a_handle_count():
    variables = tf.Variable([1.0]), tf.Variable([1.0, 2.0])
    read = tf.function(lambda: [variable.read_value() for variable in variables]).get_concrete_function()
    assert [output.shape for output in read.outputs] == [[1], [2]]


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was_found(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(KeyError), uncollected():
            assert not gc.isenabled()
            raise KeyError
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
