"""Training resumes from the other library's checkpoint as it continues in the library that wrote it."""

import numpy as np
import pytest
import tensorflow
from numpy.testing import assert_allclose

import tinflow

OPTIONS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "clipnorm": 1.0}),
    ("Adam", {}),
    ("Adam", {"amsgrad": True, "beta_2": 0.5, "global_clipnorm": 1.0}),
    ("AdamW", {"clipvalue": 0.5}),
    ("AdamW", {"amsgrad": True, "beta_2": 0.5}),
]


def create_model(tf):
    model = tf.Module()
    model.layers = [tf.Module(), tf.Module()]
    for index, layer in enumerate(model.layers):
        layer.kernel, layer.bias = tf.Variable([index + 1.0, -2.0]), tf.Variable(index + 0.5)
    return model


def create_optimizer(tf, name, options, has_schedule):
    if not has_schedule:
        return getattr(tf.optimizers, name)(0.1, **options)
    if tf is tensorflow:
        return getattr(tf.optimizers, name)(tf.optimizers.schedules.InverseTimeDecay(0.1, 1, 1.0), **options)
    return getattr(tf.optimizers, name)(lambda step: 0.1 / (1 + tf.cast(step, tf.float32)), **options)


def train(tf, variables, optimizer, step_count=3):
    for _ in range(step_count):
        optimizer.apply_gradients([(tf.sin(variable * 3), variable) for variable in variables])


def assert_same_values(variables, expected_variables):
    for variable, expected in zip(variables, expected_variables, strict=True):
        assert_allclose(variable.numpy(), expected.numpy(), rtol=3e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore:(There are no gradients|Gradients do not exist)")
@pytest.mark.parametrize(("writer", "reader"), [(tensorflow, tinflow), (tinflow, tensorflow)], ids=["import", "export"])
@pytest.mark.parametrize(("name", "options"), OPTIONS)
@pytest.mark.parametrize("has_schedule", [False, True])
@pytest.mark.parametrize("is_built", [False, True])
def test_training_resumes(tmp_path, writer, reader, name, options, has_schedule, is_built):
    source, source_optimizer = create_model(writer), create_optimizer(writer, name, options, has_schedule)
    first, *others = source.trainable_variables
    source_optimizer.apply_gradients([(None, first), *((variable * 1, variable) for variable in others)])
    train(writer, source.trainable_variables, source_optimizer)
    if not has_schedule:
        source_optimizer.learning_rate = 0.05
    prefix = writer.train.Checkpoint(model=source, optimizer=source_optimizer).write(str(tmp_path / "c"))

    model, optimizer = create_model(reader), create_optimizer(reader, name, options, has_schedule)
    variables = list(model.trainable_variables[:: -1 if reader is tinflow else 1])  # Keras matches slots by order.
    if is_built:
        optimizer.build(variables)
    status = reader.train.Checkpoint(model=model, optimizer=optimizer).read(prefix)
    train(reader, variables, optimizer)
    status.assert_consumed()
    train(writer, source.trainable_variables, source_optimizer)
    assert int(optimizer.iterations.numpy()) == 7
    assert_same_values(model.trainable_variables, source.trainable_variables)


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_checkpoints_have_same_keys(tmp_path, name, options):
    listings = []
    for tf in (tensorflow, tinflow):
        weights, optimizer = [tf.Variable(1.0), tf.Variable([1.0, 2.0])], create_optimizer(tf, name, options, False)
        optimizer.build(weights)
        prefix = tf.train.Checkpoint(first=weights[0], optimizer=optimizer).write(str(tmp_path / tf.__name__))
        listings.append(tinflow.train.list_variables(prefix))
    assert listings[0] == listings[1]


def create_legacy_optimizer(name):
    from tensorflow.python.keras.optimizer_v2 import adam, gradient_descent

    return {
        "keras_sgd": lambda: gradient_descent.SGD(0.1, 0.9),
        "keras_adam": lambda: adam.Adam(0.1, amsgrad=True),
        "v1_momentum": lambda: tensorflow.compat.v1.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
        "v1_adam": lambda: tensorflow.compat.v1.train.AdamOptimizer(0.1, epsilon=1e-7),
    }[name]()


def write_trained_checkpoint(optimizer, prefix):
    model = create_model(tensorflow)
    train(tensorflow, model.trainable_variables, optimizer)
    return model, tensorflow.train.Checkpoint(model=model, optimizer=optimizer).write(str(prefix))


@pytest.mark.parametrize(
    ("legacy_name", "name", "options"),
    [
        ("keras_sgd", "SGD", {"momentum": 0.9}),
        ("keras_adam", "Adam", {"amsgrad": True}),
        ("v1_momentum", "SGD", {"momentum": 0.9, "nesterov": True}),
        ("v1_adam", "Adam", {}),
    ],
)
@pytest.mark.parametrize("is_built", [False, True])
def test_slot_variables_of_legacy_optimizers_resume(tmp_path, legacy_name, name, options, is_built):
    source, prefix = write_trained_checkpoint(legacy := create_legacy_optimizer(legacy_name), tmp_path / "c")
    model, optimizer = create_model(tinflow), create_optimizer(tinflow, name, options, False)
    if is_built:
        optimizer.build(model.trainable_variables[::-1])
    tinflow.train.Checkpoint(model=model, optimizer=optimizer).read(prefix).assert_consumed()
    train(tinflow, model.trainable_variables, optimizer)
    train(tensorflow, source.trainable_variables, legacy)
    assert_same_values(model.trainable_variables, source.trainable_variables)


@pytest.mark.parametrize(
    ("create_source", "cause"),
    [
        (lambda: tensorflow.optimizers.SGD(momentum=0.5, use_ema=True), "_model_variables_moving_average"),
        (lambda: tensorflow.optimizers.SGD(momentum=0.5, gradient_accumulation_steps=2), "_accumulated_gradients"),
        (lambda: tensorflow.optimizers.Adagrad(), "_accumulators"),
        (lambda: create_legacy_optimizer("keras_sgd"), "momentum=0.9, but the optimizer has momentum=0.5"),
    ],
)
def test_state_without_counterpart_raises(tmp_path, create_source, cause):
    prefix = write_trained_checkpoint(create_source(), tmp_path / "c")[1]
    with pytest.raises(ValueError, match=cause):
        tinflow.train.Checkpoint(model=create_model(tinflow), optimizer=tinflow.optimizers.SGD(momentum=0.5)).read(
            prefix
        )


def test_tensorflow_loads_model_with_optimizer(tmp_path):
    model = create_model(tinflow)
    variables, model.optimizer = model.trainable_variables, tinflow.optimizers.Adam()
    train(tinflow, variables, model.optimizer)
    tinflow.saved_model.save(model, tmp_path)
    loaded = tensorflow.saved_model.load(str(tmp_path)).optimizer
    assert int(loaded._iterations) == 3
    assert_same_values(loaded._velocities, [velocity for _, velocity in model.optimizer.slots])
    assert np.any(loaded._velocities[0].numpy())
