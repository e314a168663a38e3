import copy
import pickle

import numpy as np
import pytest

import tinflow as tf

UPDATES = {
    "assign_add": lambda v: v.assign_add([10.0, 0, 0]),
    "slice": lambda v: v[0].assign(11.0),
    "rows": lambda v: v.scatter_add(tf.IndexedSlices([4.0, 6], [0, 0])),
    "coordinates": lambda v: v.scatter_nd_update([[0]], [11.0]),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_an_update_leaves_earlier_values_alone(update, compiled):
    initial = tf.constant([1.0, 2, 3])
    v = tf.Variable(initial)

    def step():
        whole, part = v.read_value(), v[:2]
        update(v)
        return whole, part, v.read_value()

    for _ in range(2):
        whole, part, after = (tf.function(step) if compiled else step)()
        assert [x.numpy().tolist() for x in (initial, whole, part)] == [[1, 2, 3], [1, 2, 3], [1, 2]]
        assert after.numpy().tolist() == v.numpy().tolist() == [11, 2, 3]
        v[0].assign(1.0)


def test_scatter_does_not_copy_an_unshared_value():
    v = tf.Variable(tf.zeros([100, 4]))
    addresses = set()
    for row in range(3):
        v.scatter_update(tf.IndexedSlices(tf.ones([1, 4]), [row]))
        addresses.add(v.cell.array.ctypes.data)
    assert len(addresses) == 1
    assert v.numpy().sum() == 12


def test_a_refused_update_changes_nothing():
    v = tf.Variable([1.0, 2])
    with pytest.raises(tf.errors.InvalidArgumentError):
        v.scatter_add(tf.IndexedSlices([1.0, 1], [0, 2]))
    with pytest.raises(tf.errors.InvalidArgumentError):
        v.scatter_nd_add([[0], [-1]], [1.0, 1])
    with pytest.raises(ValueError, match="not compatible"):
        v.assign([1.0])
    with pytest.raises(RuntimeError, match="assign_add"):
        v += 1
    assert v.numpy().tolist() == [1, 2]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_a_copy_is_independent(duplicate):
    v = tf.Variable([1, 2], trainable=False, name="counts", shape=[None])
    other, same = duplicate([v, v])
    other[0].assign(5)
    assert other is same
    assert (other.name, other.trainable, other.shape) == ("counts:0", False, [None])
    assert (v.numpy().tolist(), other.numpy().tolist()) == ([1, 2], [5, 2])


def test_python_conversions():
    v = tf.Variable(2)
    assert (int(v), float(v), bool(v), "abc"[v], f"{v:03d}", np.asarray(v).dtype) == (
        2,
        2.0,
        True,
        "c",
        "002",
        np.int32,
    )


def test_creation_from_an_argument_of_a_function():
    made = []

    @tf.function
    def accumulate(x):
        if not made:
            made.append(tf.Variable(2 * x))
        return made[0].assign_add(x)

    assert [accumulate(tf.constant(x)).numpy() for x in (1.0, 5.0)] == [3, 8]


def test_the_shape_of_a_variable_by_its_handle():
    variable = tf.Variable([1.0], shape=[None])

    def shape():
        tf.raw_ops.DisableCopyOnRead(resource=variable.handle)
        return tf.raw_ops.VariableShape(input=variable.handle)

    traced = tf.function(shape)
    for size in (1, 3):
        variable.assign(tf.ones([size]))
        assert shape().numpy().tolist() == traced().numpy().tolist() == [size]
