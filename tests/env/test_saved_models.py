"""Saving a SavedModel over another on an object store."""

import pytest

import tinflow as tf
from tinflow_env import gfile


@pytest.mark.parametrize("location", ["s3", "gs"], indirect=True)
def test_model_is_replaced_and_other_objects_are_kept(location):
    directory, model = f"{location.root}/model", tf.Module()
    for size in (1, 2):
        model.variable = tf.Variable([size] * size)
        tf.saved_model.save(model, directory)
        assert tf.saved_model.load(directory).variable.numpy().tolist() == [size] * size
        tf.io.write_file(f"{directory}/variables/note{size}", "text")
    assert [name.rstrip("/") for name in gfile.listdir(directory)] == ["assets", "saved_model.pb", "variables"]
    assert gfile.listdir(f"{directory}/variables") == [
        "note1",
        "note2",
        "variables.data-00000-of-00001",
        "variables.index",
    ]
