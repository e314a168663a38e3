"""bfloat16 constants in exported models, which decide the lowest version of onnx that the extra allows."""

import pytest

import tinflow as tf

onnx = pytest.importorskip("onnx")


def test_bfloat16_constant_is_exported():
    gather = tf.function(lambda index: tf.cast(tf.gather(tf.constant([1.5, -3.0], tf.bfloat16), index), tf.float32))
    model = tf.runtime.to_onnx(gather.get_concrete_function(tf.TensorSpec([None], tf.int32)))
    (table,) = [tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.BFLOAT16]
    assert onnx.numpy_helper.to_array(table).astype(float).tolist() == [1.5, -3.0]
