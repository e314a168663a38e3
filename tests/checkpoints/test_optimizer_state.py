"""Slots follow their variable when no checkpoint path identifies it. test_random_programs.py covers the paths."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinflow as tf


def create_weights(names=(None, None, None)):
    return [tf.Variable([index + 1.0, 0.5], name=name) for index, name in enumerate(names)]


def create_optimizer():
    return tf.optimizers.AdamW(0.1, weight_decay=0.5)


def train(weights, optimizer, step_count=2):
    for _ in range(step_count):
        optimizer.apply([tf.sin(weight * 3) for weight in weights], weights)


def create_trained_state(names=(None, None, None)):
    weights, optimizer = create_weights(names), create_optimizer()
    train(weights, optimizer)
    return weights, optimizer


@pytest.mark.parametrize("indices", [[0, 1, 2], [2, 0, 1], [1]])
@pytest.mark.parametrize("files", ["one", "two"])
def test_separately_restored_weights_are_recognized(tmp_path, indices, files):
    expected, source = create_trained_state()
    prefixes = [tf.train.Checkpoint(weights=expected, optimizer=source).write(tmp_path / "both")] * 2
    if files == "two":
        prefixes[1] = tf.train.Checkpoint(optimizer=source).write(tmp_path / "optimizer")
    weights, optimizer = create_weights(), create_optimizer()
    tf.train.Checkpoint(weights=weights).read(prefixes[0])
    tf.train.Checkpoint(optimizer=optimizer).read(prefixes[1])
    for each, each_optimizer in ((expected, source), (weights, optimizer)):
        train([each[index] for index in indices], each_optimizer)
        train(each, each_optimizer)
    assert_array_equal(weights, expected)


@pytest.mark.parametrize(("names", "indices"), [((None, None, None), [0, 1, 2]), ("abc", [2, 0, 1])])
@pytest.mark.parametrize("is_built", [False, True])
def test_optimizer_checkpoint_restores_slots_by_name_or_order(tmp_path, names, indices, is_built):
    expected, source = create_trained_state(names)
    weights, optimizer = create_weights(names), create_optimizer()
    if is_built:
        optimizer.build([weights[index] for index in indices])
    status = tf.train.Checkpoint(optimizer).read(tf.train.Checkpoint(source).write(tmp_path / "c"))
    optimizer.build([weights[index] for index in indices])
    status.assert_consumed()
    # As in Keras, only an optimizer that was built before the restore also restores its variables.
    assert_array_equal(weights, expected if is_built else create_weights())
    for weight, value in zip(weights, expected, strict=True):
        weight.assign(value)
    train(expected, source)
    train(weights, optimizer)
    assert_array_equal(weights, expected)


def list_momentums(optimizer):
    return [momentum.numpy().tolist() for momentum, _ in optimizer.slots]


@pytest.mark.parametrize("order", [1, -1], ids=["weights_first", "optimizer_first"])
def test_slots_follow_path_across_separate_restores(tmp_path, order):
    expected, source = create_trained_state()
    expected.append(tf.Variable([0.0, 0.0]))
    for weight in expected:
        weight.assign([1, 1])
    prefix = tf.train.Checkpoint(weights=expected, optimizer=source).write(tmp_path / "c")
    weights, optimizer = [*create_weights(), tf.Variable([0.0, 0.0])], create_optimizer()
    for checkpoint in (tf.train.Checkpoint(weights=weights), tf.train.Checkpoint(optimizer=optimizer))[::order]:
        checkpoint.read(prefix)
    for weight in weights[::-1]:
        weight.assign_add([1, 1])
        optimizer.build([weight])
    assert list_momentums(optimizer) == [[0, 0], *list_momentums(source)[::-1]]


@pytest.mark.parametrize("identifier", ["value", "name"])
def test_order_matches_only_unidentified_variables(tmp_path, identifier):
    names = ("a", "b", None) if identifier == "name" else (None,) * 3
    expected, source = create_trained_state(names)
    weights, optimizer = create_weights(names), create_optimizer()
    if identifier == "value":
        tf.train.Checkpoint(weights=weights).read(tf.train.Checkpoint(weights=expected[:2]).write(tmp_path / "weights"))
    else:
        weights[2] = tf.Variable([0.0, 0.0], name="renamed")
    tf.train.Checkpoint(optimizer=optimizer).read(tf.train.Checkpoint(optimizer=source).write(tmp_path / "c"))
    optimizer.build(weights[::-1])
    assert list_momentums(optimizer) == list_momentums(source)[::-1]


@pytest.mark.parametrize("names", ["abc", (None,) * 3])
def test_equal_values_do_not_identify_a_variable(names):
    expected, source = create_trained_state(names)
    for weight in expected:
        weight.assign([1, 1])
    weights, optimizer = copy.deepcopy(expected), copy.deepcopy(source)
    if names[0] is None:
        with pytest.raises(ValueError, match="3 variables were saved with that value"):
            optimizer.build(weights[2:])
    else:
        optimizer.build(weights[::-1])
        assert list_momentums(optimizer) == list_momentums(source)[::-1]


def test_slots_survive_a_save_before_the_first_step(tmp_path):
    expected, source = create_trained_state()
    prefix = tf.train.Checkpoint(weights=expected, optimizer=source).write(tmp_path / "c")
    checkpoint = tf.train.Checkpoint(weights=create_weights(), optimizer=create_optimizer())
    tf.train.Checkpoint(weights=checkpoint.weights).read(prefix)
    tf.train.Checkpoint(optimizer=checkpoint.optimizer).read(prefix)
    for name in ("first", "second"):
        prefix = checkpoint.write(tmp_path / name)
        checkpoint = tf.train.Checkpoint(weights=create_weights(), optimizer=create_optimizer())
        checkpoint.read(prefix).assert_consumed()
    train(expected, source)
    train(checkpoint.weights[::-1], checkpoint.optimizer)
    assert_array_equal(checkpoint.weights, expected)


def test_slots_of_separately_restored_submodel_survive_a_save(tmp_path):
    def create_checkpoint(weights, optimizer):
        return tf.train.Checkpoint(body=weights[:2], head=weights[2], optimizer=optimizer)

    expected, source = create_trained_state()
    prefix = create_checkpoint(expected, source).write(tmp_path / "first")
    weights, optimizer = create_weights(), create_optimizer()
    tf.train.Checkpoint(body=weights[:2], optimizer=optimizer).read(prefix)
    tf.train.Checkpoint(head=weights[2]).read(prefix)
    prefix = create_checkpoint(weights, optimizer).write(tmp_path / "second")
    weights, optimizer = create_weights(), create_optimizer()
    create_checkpoint(weights, optimizer).read(prefix).assert_consumed()
    train(expected, source)
    train(weights, optimizer)
    assert_array_equal(weights, expected)


def test_unidentifiable_variables_raise(tmp_path):
    prefix = tf.train.Checkpoint(optimizer=create_trained_state()[1]).write(tmp_path / "c")
    for weights in (create_weights()[:2], [tf.Variable(1.0)]):
        optimizer = create_optimizer()
        tf.train.Checkpoint(optimizer=optimizer).read(prefix)
        with pytest.raises(ValueError, match=r"Cannot tell which.*3 in all"):
            train(weights, optimizer)
        assert int(optimizer.iterations) == 2


def test_new_variable_does_not_inherit_slots_of_removed_one(tmp_path):
    (body, head, _), source = create_trained_state()
    prefix = tf.train.Checkpoint(model={"body": body, "head": head, "other": _}, optimizer=source).write(tmp_path / "c")
    model, optimizer = dict(zip(["body", "new_head"], create_weights(), strict=False)), create_optimizer()
    tf.train.Checkpoint(model=model, optimizer=optimizer).read(prefix)
    optimizer.build(model.values())
    assert_array_equal(model["new_head"], [2, 0.5])
    assert_array_equal(optimizer.slots, [source.slots[0], np.zeros((2, 2))])


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (tf.optimizers.Adam, tf.optimizers.SGD),
        (tf.optimizers.Adam, lambda: tf.optimizers.SGD(momentum=0.9)),
        (tf.optimizers.Adam, lambda: tf.optimizers.Adam(amsgrad=True)),
        (lambda: tf.optimizers.Adam(amsgrad=True), tf.optimizers.Adam),
    ],
)
def test_state_of_another_optimizer_raises_and_changes_nothing(tmp_path, source, target):
    train(weights := create_weights(), optimizer := source())
    prefix = tf.train.Checkpoint(weights=weights, optimizer=optimizer).write(tmp_path / "c")
    checkpoint = tf.train.Checkpoint(weights=create_weights(), optimizer=target())
    with pytest.raises(ValueError, match=r"Cannot restore (SGD|Adam) from .*slots"):
        checkpoint.read(prefix)
    assert_array_equal(checkpoint.weights, create_weights())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_separately_copied_optimizer_resumes(duplicate):
    expected, source = create_weights(), create_optimizer()
    source.exclude_from_weight_decay(expected[:1])
    train(expected, source)
    weights, optimizer = duplicate(expected), duplicate(source)
    train(expected[::-1], source)
    train(weights[::-1], optimizer)
    assert_array_equal(weights, expected)
    assert len(optimizer.variables) == len(source.variables) == 2 + 2 * 3


def test_model_variables_keep_their_own_keys(tmp_path):
    weights, optimizer = create_trained_state()
    prefix = tf.train.Checkpoint(z=[[[[weights]]]], optimizer=optimizer).write(tmp_path / "c")
    assert_array_equal(tf.train.load_variable(prefix, "z/0/0/0/0/1/.ATTRIBUTES/VARIABLE_VALUE"), weights[1])


@pytest.mark.parametrize("option", ["clipnorm", "global_clipnorm", "clipvalue"])
@pytest.mark.parametrize("decorate", [lambda f: f, tf.function], ids=["eager", "compiled"])
def test_clipping_keeps_sparse_gradient_sparse(option, decorate):
    table, optimizer = tf.Variable(tf.zeros([500_000, 2])), tf.optimizers.SGD(1.0, **{option: 1.0})
    gradient = tf.IndexedSlices(tf.constant([[1.0, 0], [0, 4], [2, 0]]), tf.constant([7, 9, 7]), tf.shape(table))
    step = decorate(lambda gradient: optimizer.apply([gradient], [table]))
    step(gradient)
    tracemalloc.start()
    step(gradient)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 500_000
    step(tf.IndexedSlices(gradient.values, gradient.indices))  # Without a dense_shape, it cannot be made dense.
    expected = [[-3, 0], [0, -3]] if option == "clipvalue" else [[-1.8, 0], [0, -2.4]]
    assert_allclose(table.numpy()[[7, 9]], expected, rtol=1e-6)
    assert np.count_nonzero(table) == 2
