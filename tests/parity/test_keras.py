"""Models exported by Keras 3 give TensorFlow's outputs."""

import numpy as np
import pytest
import tensorflow

import tinflow
from benchmarks import keras_models

from .keras_layers import LAYERS, keras


def outputs(tf, model, x):
    signature = model.signatures["serving_default"]
    (name,) = signature.structured_input_signature[1]
    return {key: value.numpy() for key, value in signature(**{name: tf.constant(x)}).items()}


def compare(folder, batches, tolerance):
    """Returns TensorFlow's last outputs, after checking that tinflow's are within `tolerance` of their range."""
    ours, theirs = (tf.saved_model.load(str(folder)) for tf in (tinflow, tensorflow))
    for x in batches:
        actual, expected = outputs(tinflow, ours, x), outputs(tensorflow, theirs, x)
        assert actual.keys() == expected.keys()
        for key, value in expected.items():
            if value.dtype.kind == "f":
                error = tolerance * np.abs(value).max()
                np.testing.assert_allclose(actual[key], value, 0, error, err_msg=key, strict=True)
            else:
                np.testing.assert_array_equal(actual[key], value, key, strict=True)
    return expected


@pytest.mark.parametrize("name", keras_models.SHAPES)
def test_large_model(name, tmp_path):
    keras_models.export(name, tmp_path)
    batches = [keras_models.example(name, batch, seed=batch) for batch in (1, 2, 5)]
    if name == "recurrent":
        batches.insert(0, batches[1][:, :7])
    (last,) = compare(tmp_path, batches, 5e-4).values()
    # Outputs that hardly depended on the inputs would agree whatever the layers did.
    assert np.ptp(last, axis=0).max() > 0.02 * np.abs(last).max()


@pytest.mark.parametrize("name", ["ConvNeXtTiny", "MobileNetV3Small"])
def test_application(name, tmp_path):
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, include_top=False, input_shape=(None, None, 3))
    images = keras_models.example("efficientnet_b0", 4)
    keras_models.calibrate(model, images)
    model.export(str(tmp_path), verbose=False)
    compare(tmp_path, [images[:1, :64, :64], images[:2, :97, :75]], 5e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, tmp_path):
    keras.utils.set_random_seed(0)
    model, x = LAYERS[name]()
    model.export(str(tmp_path), verbose=False)
    compare(tmp_path, [x[:1], x], 1e-4)
