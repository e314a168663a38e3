"""TensorFlow reads the models that tinflow replaced or saved again, and tinflow reads its unusual ones."""

import os
from unittest import mock

import numpy as np
import pytest
import tensorflow
from numpy.testing import assert_allclose

import tinflow
from tinflow_runtime.formats.files import read_model

v1 = tensorflow.compat.v1


class MaskedTensor(tensorflow.experimental.ExtensionType):
    __name__ = "tests.MaskedTensor"
    values: tensorflow.Tensor
    mask: tensorflow.Tensor


class Marker(tensorflow.experimental.ExtensionType):
    __name__ = "tests.Marker"
    label: str


def test_tensorflow_sees_one_version_at_each_step_of_a_save(tmp_path):
    def build_model(version):
        model = tinflow.Module()
        model.variable = tinflow.Variable(version)
        model.constant = tinflow.function(lambda: tinflow.constant(version), input_signature=[])
        return model

    def replace_and_load(*args, replace=os.replace):
        replace(*args)
        model = tensorflow.saved_model.load(tmp_path)
        versions.append((int(model.variable), int(model.constant())))

    versions = []
    tinflow.saved_model.save(build_model(1), tmp_path)
    with mock.patch("os.replace", replace_and_load):
        tinflow.saved_model.save(build_model(2), tmp_path)
    assert set(versions) == {(1, 1), (2, 2)}


def test_composite_types_survive_generations(tmp_path):
    model = tensorflow.Module()
    model.f = tensorflow.function(
        lambda x: (MaskedTensor(x.values, x.values > 1), Marker("a"), x * 2),
        input_signature=[tensorflow.SparseTensorSpec([None], tensorflow.float32)],
    )
    tensorflow.saved_model.save(model, tmp_path, signatures={})
    x = tensorflow.sparse.from_dense([1.0, 0.0, 2.0])
    for _ in range(3):
        loaded = tinflow.saved_model.load(tmp_path)
        (_, mask), marker, doubled = loaded.f(tuple(part.numpy() for part in (x.indices, x.values, x.dense_shape)))
        assert (mask.numpy().tolist(), marker, doubled.values.numpy().tolist()) == ([False, True], (), [2, 4])
        tinflow.saved_model.save(loaded, tmp_path)
    masked, marker, doubled = tensorflow.saved_model.load(tmp_path).f(x)
    assert (masked.mask.numpy().tolist(), marker.label) == ([False, True], "a")
    assert tensorflow.sparse.to_dense(doubled).numpy().tolist() == [2, 0, 4]


def test_trace_that_takes_one_variable_twice_does_not_break_the_others(tmp_path):
    model = tensorflow.Module()
    model.v, model.multiply = tensorflow.Variable(3.0), tensorflow.function(lambda x, y: x * y)
    model.multiply(model.v, model.v)
    model.multiply(model.v, 2)
    tensorflow.saved_model.save(model, tmp_path)
    loaded = tinflow.saved_model.load(tmp_path)
    assert loaded.multiply(loaded.v, 2) == 6
    with pytest.raises(ValueError, match="earlier argument again"):
        loaded.multiply(loaded.v, loaded.v)


@pytest.mark.parametrize("use_resource", [False, True])
def test_partitioned_variables_without_a_saver(tmp_path, use_resource):
    with tensorflow.Graph().as_default(), v1.Session() as session:
        x = v1.sparse_placeholder(tensorflow.float32, [None, 5])
        initializer, partitioner = v1.random_normal_initializer(seed=0), v1.fixed_size_partitioner(3)
        w = v1.get_variable("w", [5, 2], initializer=initializer, partitioner=partitioner, use_resource=use_resource)
        y = tensorflow.sparse.to_dense(x) @ tensorflow.convert_to_tensor(w)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path), {"x": x}, {"y": y})
    message = read_model(f"{tmp_path}/saved_model.pb")
    message.meta_graphs[0].ClearField("saver_def")
    tinflow.io.write_graph(message, tmp_path, "saved_model.pb", as_text=False)
    feeds = {"x_indices": np.int64([[0, 4], [1, 1]]), "x_values": np.float32([1, 2]), "x_dense_shape": np.int64([2, 5])}

    def run_signature(tf):
        model = tf.saved_model.load(tmp_path)
        return model.signatures["serving_default"](**{name: tf.constant(value) for name, value in feeds.items()})["y"]

    assert_allclose(run_signature(tinflow), run_signature(tensorflow), rtol=1e-6)
