"""The program that wrote data/format_v1, when it was run as a script with a release of that format."""

import pickle
from collections import OrderedDict, namedtuple
from pathlib import Path

import tinflow as tf

DIRECTORY = Path(__file__).parent / "data" / "format_v1"
SAVED_STEP_COUNT = 3
OPTIMIZERS = {
    "sgd": lambda: tf.optimizers.SGD(0.1, momentum=0.9),
    "adam": lambda: tf.optimizers.AdamW(0.1, amsgrad=True),
}
Pair = namedtuple("Pair", "first second")


class SlottedLayer(tf.Module):
    __slots__ = ("weight",)


def create_model():
    model = tf.Module()
    model.blocks = [[tf.Variable([1.0, 2.0])], OrderedDict(bias=tf.Variable([3.0, 4.0]))]
    model.pair = Pair(tf.Variable(5.0), tf.Variable([6.0, 7.0]))
    model.layer = SlottedLayer()
    model.layer.weight = tf.Variable(8.0)
    return model


def list_weights(model):
    return [model.blocks[0][0], model.blocks[1]["bias"], *model.pair, model.layer.weight]


def train(weights, optimizer, step_count):
    """The last weight never has a gradient, so format version 1 has no slots for it."""
    for _ in range(step_count):
        optimizer.apply([*(tf.sin(weight) for weight in weights[:-1]), None], weights)


def write_files():
    for name, create_optimizer in OPTIMIZERS.items():
        model, optimizer = create_model(), create_optimizer()
        train(list_weights(model), optimizer, SAVED_STEP_COUNT)
        tf.train.Checkpoint(model=model, optimizer=optimizer).write(DIRECTORY / name)
    (DIRECTORY / "adam.pickle").write_bytes(pickle.dumps((list_weights(model), optimizer), protocol=4))
    model.optimizer = optimizer
    model.scale = tf.function(lambda x: x * model.pair.second, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(model, DIRECTORY / "saved_model")


if __name__ == "__main__":
    write_files()
