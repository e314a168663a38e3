"""Keras 3 models with seeded weights, exported as SavedModels. Needs TensorFlow, and no download.

python benchmarks/keras_models.py FOLDER [NAME ...]
"""

import sys
from pathlib import Path

import numpy as np

VOCABULARY = 8000
#: The shape of one example, for each model.
SHAPES = {
    "resnet50": (224, 224, 3),
    "mobilenet_v2": (224, 224, 3),
    "efficientnet_b0": (224, 224, 3),
    "recurrent": (100, 64),
    "transformer": (128,),
}


def example(name, batch, seed=0):
    """A batch of inputs for the model."""
    rng, shape = np.random.default_rng(seed), (batch, *SHAPES[name])
    if name == "transformer":
        return rng.integers(VOCABULARY, size=shape, dtype=np.int32)
    if name == "recurrent":
        return rng.standard_normal(shape, np.float32)
    # Coarse blocks under the noise make images differ in what pooling keeps of them.
    blocks = rng.random((batch, 7, 7, 3), np.float32).repeat(32, 1).repeat(32, 2)
    images = 0.7 * blocks + 0.3 * rng.random(shape, np.float32)
    return images * 255 if name == "efficientnet_b0" else images * 2 - 1


def _recurrent(keras):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((None, SHAPES["recurrent"][1])),
            layers.LSTM(256, return_sequences=True),
            layers.Bidirectional(layers.GRU(128, return_sequences=True)),
            layers.LSTM(128),
            layers.Dense(10),
        ]
    )


def _transformer(keras, width=256, heads=4, blocks=4):
    layers = keras.layers
    tokens = keras.Input(SHAPES["transformer"], dtype="int32")
    positions = np.random.default_rng(0).normal(0, 0.05, (*SHAPES["transformer"], width)).astype(np.float32)
    x = layers.Embedding(VOCABULARY, width)(tokens) + positions
    for _ in range(blocks):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(heads, width // heads)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(x)))
    return keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def calibrate(model, inputs):
    """Sets each batch norm's statistics to those of `inputs`. Otherwise a deep model's outputs all but vanish."""
    import keras

    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        model(inputs, training=True)


def build(name):
    """The Keras model, the same on every call."""
    import keras

    keras.utils.set_random_seed(0)
    applications = keras.applications
    classifiers = {
        "resnet50": applications.ResNet50,
        "mobilenet_v2": applications.MobileNetV2,
        "efficientnet_b0": applications.EfficientNetB0,
    }
    if name not in classifiers:
        return {"recurrent": _recurrent, "transformer": _transformer}[name](keras)
    model = classifiers[name](weights=None)
    calibrate(model, example(name, 4, seed=1))
    return model


def export(name, folder):
    """Writes the model to `folder`. Its endpoint is `serve`, which is also the signature `serving_default`."""
    build(name).export(str(folder), verbose=False)


if __name__ == "__main__":
    for name in sys.argv[2:] or SHAPES:
        export(name, Path(sys.argv[1], name))
