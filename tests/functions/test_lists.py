"""Tensor lists and `tf.TensorArray`."""

import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinflow as tf
from tinflow_runtime.core import Spec, raw
from tinflow_runtime.core.tensor_list import TensorList

FLOATS = {"element_dtype": tf.float32}


def values(items):
    return [None if item is None else float(item) for item in items.items()]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("spr"), st.integers(0, 999), st.integers(0, 5)), max_size=150))
def test_every_version_keeps_its_value(edits):
    versions = [(TensorList.from_dense(np.array([7, 8], np.float32), tf.float32), [7.0, 8.0])]
    for serial, (edit, age, position) in enumerate(edits):
        items, model = versions[-1 - age % len(versions)]
        item = np.array(serial, np.float32)
        if edit == "s" and position < len(model):
            versions.append((items.set(position, item), [*model[:position], serial, *model[position + 1 :]]))
        elif edit == "p":
            versions.append((items.push(item), [*model, serial]))
        else:
            versions.append((items.resize(position), (model + [None] * position)[:position]))
    for items, model in versions + versions[::-1]:
        assert (len(items), values(items)) == (len(model), model)
        assert items.dense().tolist() == [value or 0 for value in model]


def test_an_old_version_does_not_keep_all_later_elements():
    items = first = TensorList(Spec(tf.float32, ()), [None])
    written = []
    for _ in range(1000):
        items = items.set(0, item := np.zeros((), np.float32))
        written.append(weakref.ref(item))
    gc.collect()
    assert sum(reference() is not None for reference in written) < 200
    assert values(first) == [None]


def test_dense_storage_is_shared():
    rows = np.zeros((3, 2), np.float32)
    items = TensorList.from_dense(rows, tf.float32)
    assert items.dense() is rows
    assert np.shares_memory(items.resize(2).dense(), rows)
    ragged = TensorList(Spec(tf.float32, None), [rows, rows[0]])
    assert [x.dense() for x in (ragged, TensorList(Spec(tf.float32, None), [None]))] == [None, None]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_lists_add_and_nest(wrap):
    def f(x):
        sparse = raw.TensorListSetItem(raw.TensorListReserve(-1, 2, **FLOATS), 1, x[0])
        whole = raw.TensorListFromTensor(x, [2])
        outer = raw.TensorListPushBack(raw.EmptyTensorList([], -1, element_dtype=tf.variant), whole)
        _, inner = raw.TensorListPopBack(raw.AddN([outer, raw.ZerosLike(outer), outer]), [], element_dtype=tf.variant)
        return raw.TensorListStack(raw.AddN([sparse, inner]), -1, **FLOATS)

    assert wrap(f)(tf.constant([[1.0, 2.0], [3.0, 4.0]])).numpy().tolist() == [[2, 4], [7, 10]]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda empty: raw.TensorListPopBack(empty, -1, **FLOATS), "empty list"),
        (lambda empty: raw.TensorListGetItem(empty, -1, -1, **FLOATS), "element -1"),
        (lambda empty: raw.TensorListPushBack(empty, [1]), "holds float32"),
        (lambda empty: raw.TensorListPushBack(empty, 1.0), "not compatible"),
        (lambda empty: raw.TensorListPushBack(raw.TensorListPushBack(empty, [1.0]), [1.0]), "full"),
        (lambda empty: raw.TensorListStack(raw.TensorListResize(empty, 1), -1, **FLOATS), "never set"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        misuse(raw.EmptyTensorList([-1], 1, **FLOATS))


def test_an_eager_array_changes_in_place_and_checks_its_bounds():
    array = tf.TensorArray(tf.string, 2)
    array.write(0, "a")
    assert array.stack().numpy().tolist() == [b"a", b""]
    with pytest.raises(tf.errors.OutOfRangeError, match="Index 2"):
        array.write(2, "b")
    with pytest.raises(ValueError, match="Inconsistent shapes"):
        array.write(1, ["b"])


def test_the_shape_written_in_a_loop_is_known_after_it():
    f = tf.function(lambda x: tf.map_fn(lambda row: row[:2], x))
    assert f.get_concrete_function(tf.TensorSpec([None, 3])).output_shapes == [None, 2]
    assert f.get_concrete_function(tf.TensorSpec([4, 3])).output_shapes == [4, 2]
    assert f(tf.zeros([0, 3])).shape == (0, 2)
