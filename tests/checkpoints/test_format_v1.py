"""Files of format version 1 restore whole."""

import pickle

import pytest
from numpy.testing import assert_allclose

import tinflow as tf
from tests.checkpoints.format_v1 import DIRECTORY, OPTIMIZERS, SAVED_STEP_COUNT, create_model, list_weights, train

pytestmark = pytest.mark.filterwarnings("ignore:There are no gradients")


def assert_resumes(weights, optimizer, name):
    expected = list_weights(create_model())
    train(expected, OPTIMIZERS[name](), SAVED_STEP_COUNT + 2)
    train(weights, optimizer, 2)
    assert int(optimizer.iterations) == SAVED_STEP_COUNT + 2
    for weight, expected_weight in zip(weights, expected, strict=True):
        assert_allclose(weight, expected_weight, rtol=1e-6)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("mode", ["unbuilt", "built", "saved_again"])
def test_checkpoint_resumes(tmp_path, name, mode):
    model, optimizer, prefix = create_model(), OPTIMIZERS[name](), DIRECTORY / name
    if mode == "built":
        optimizer.build(list_weights(model)[:-1])
    if mode == "saved_again":
        intermediate = tf.train.Checkpoint(model=create_model(), optimizer=OPTIMIZERS[name]())
        intermediate.read(prefix)
        prefix = intermediate.write(tmp_path / "again")
    model.layer.weight.assign(0.0)
    status = tf.train.Checkpoint(model=model, optimizer=optimizer).read(prefix)
    assert_resumes(list_weights(model), optimizer, name)
    status.assert_consumed()


def test_ambiguous_subset_raises_until_optimizer_is_built():
    model, optimizer = create_model(), OPTIMIZERS["sgd"]()
    tf.train.Checkpoint(model=model, optimizer=optimizer).read(DIRECTORY / "sgd")
    with pytest.raises(ValueError, match=r"Cannot tell which.*optimizer\.build"):
        optimizer.apply([tf.ones([2])], [model.pair.second])
    optimizer.build(list_weights(model)[:-1])
    assert_resumes(list_weights(model), optimizer, "sgd")


def test_pickled_optimizer_resumes():
    assert_resumes(*pickle.loads((DIRECTORY / "adam.pickle").read_bytes()), "adam")


def test_saved_model_loads_and_restores():
    model, optimizer = create_model(), OPTIMIZERS["adam"]()
    model.optimizer = optimizer
    tf.train.Checkpoint(model).restore(DIRECTORY / "saved_model").assert_consumed()
    loaded = tf.saved_model.load(DIRECTORY / "saved_model")
    assert_allclose(loaded.scale([1.0, 2.0]), model.pair.second * [1, 2])
    assert int(loaded.optimizer.iterations) == SAVED_STEP_COUNT
    assert len(tf.nest.flatten(loaded.optimizer.slots)) == 4 * 3
    tf.train.Checkpoint(model=loaded, optimizer=loaded.optimizer).read(DIRECTORY / "adam").assert_consumed()
    assert_resumes(list_weights(model), optimizer, "adam")
