"""An op's shortcut gives what its definition gives."""

import numpy as np
import pytest

import tinflow as tf
from tinflow_runtime.core import OPS


def updated(method, x):
    return getattr(tf.Variable(x), method)(x[::-1]).read_value()


def reductions(reduce, x):
    cubes = tf.reshape(x, [2, 3, 2]), tf.transpose(x[None]), tf.tile(x[None], [9, 1, 70]), x[None, :0]
    return [reduce(cube, axes, axes == 1) for cube in cubes for axes in (0, 1, -1, [2, 1], [0, 2], [], None)]


PROGRAMS = {
    "StridedSlice": lambda x: [x[1], x[::-1, None, 1:], x[..., 0], x[0, 0]],
    "Pack": lambda x: [tf.stack([x, x + x], axis) for axis in (0, 1, -1)],
    "Unpack": lambda x: tf.unstack(x, axis=-1) + tf.unstack(x[0]),
    "Split": lambda x: tf.split(x, 2, -1),
    "SplitV": lambda x: tf.split(x, [1, 0, -1], 1),
    "Fill": lambda x: [tf.fill([2, 1], x[0, 0]), tf.fill([], x[0, 0])],
    "BroadcastTo": lambda x: [tf.broadcast_to(x[:, :1], [2, 3, 5]), tf.broadcast_to(x[0, 0], [0])],
    "Identity": lambda x: [tf.identity(x[::-1])],
    "StopGradient": lambda x: [tf.stop_gradient(tf.transpose(x))],
    "ZerosLike": lambda x: [tf.zeros_like(x)],
    "Shape": lambda x: [tf.shape(x), tf.shape(x[0, 0], tf.int64)],
    "Cast": lambda x: [tf.cast(x, tf.float16), tf.cast(x, tf.bool), tf.cast(tf.transpose(x > 0), tf.float32)],
    "MatMul": lambda x: [
        tf.matmul(tf.transpose(a) if flip_a else a, tf.transpose(b) if flip_b else b, flip_a, flip_b)
        for a, b in [(x, tf.transpose(x)), (x[:, :1], x[:1]), (x[:1, ::-1], tf.transpose(x)[:, :2]), (x[:, :3], x)]
        for flip_a in (False, True)
        for flip_b in (False, True)
    ],
    "Sum": lambda x: reductions(tf.reduce_sum, x),
    "Max": lambda x: reductions(tf.reduce_max, x),
    "Min": lambda x: reductions(tf.reduce_min, x),
    "Reshape": lambda x: [tf.reshape(tf.transpose(x), [2, -1]), tf.reshape(x[:1, :1], []), tf.reshape(x[:0], [2, 0])],
    "ExpandDims": lambda x: [tf.expand_dims(x[::-1], axis) for axis in (0, 1, -1)],
    "Squeeze": lambda x: [tf.squeeze(x[:1, None]), tf.squeeze(x[:1, None], 1)],
    "SelectV2": lambda x: [tf.where(x > 0, y, z) for y in (x[::-1], x[0, 0]) for z in (-x, x[:1, :1], x[0])],
    "GatherV2": lambda x: [
        tf.gather(x, 2),
        tf.gather(x[::-1], np.int64([[3, 0]]), axis=-1),
        tf.gather(x, [3, 0, 1], batch_dims=1),
        tf.gather(tf.reshape(x, [2, 2, 3]), [[2, 0], [1, 1]], axis=2, batch_dims=1),
    ],
    "Cumsum": lambda x: [tf.cumsum(x, axis) for axis in (0, -1)] + [tf.cumsum(tf.reshape(x, [2, 3, 2])[::-1], 1)],
    "Erf": lambda x: [tf.math.erf(tf.transpose(x) / 1)],
    "Erfc": lambda x: [tf.math.erfc(x / 1)],
    "Softmax": lambda x: [tf.nn.softmax(y / 1) for y in (x, tf.transpose(x)[None], x[0, :1], x[:0], x[:, ::-1])],
    "SparseSoftmaxCrossEntropyWithLogits": lambda x: [
        output
        for y, labels in [(x, np.int32([3, 1, 0])), (tf.transpose(x), np.int64([0, 2, 1, 1]))]
        for output in tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=y / 1, labels=tf.constant(labels)[::-1])
    ],
    "Pow": lambda x: [x**2, x**3, x[0, 0] ** 2, x ** tf.fill([1, 1, 1], tf.cast(2, x.dtype))],
    "ReadVariableOp": lambda x: [tf.Variable(x).read_value()],
    "AssignVariableOp": lambda x: [updated("assign", x)],
    "SegmentSum": lambda x: [tf.math.segment_sum(tf.transpose(x), [0, 2, 2, 2])],
    "SegmentMean": lambda x: [tf.math.segment_mean(part, [0, 2, 2, 2]) for part in (tf.transpose(x), x[0])],
    "ArgMax": lambda x: [tf.argmax(x, 1), tf.argmax(x, 0, tf.int32)],
    "ArgMin": lambda x: [tf.argmin(x, 1), tf.argmin(x, -2)],
    "AssignAddVariableOp": lambda x: [updated("assign_add", x)],
    "AssignSubVariableOp": lambda x: [updated("assign_sub", x)],
    "ResourceGather": lambda x: [tf.gather(tf.Variable(x), rows) for rows in (1, [[2, 0]])],
}
FLOATS = [[1.5, -2, 0, 300], [np.nan, 4, np.inf, 4], [-np.inf, 0.25, -0.0, 7]]
WHOLE = np.arange(12).reshape(3, 4) % 5 - 2


@pytest.mark.parametrize("x", [np.float32(FLOATS), np.float64(FLOATS), np.float32(WHOLE) / 4, WHOLE])
@pytest.mark.parametrize("name", [name for name, op in OPS.items() if getattr(op, "shortcut", None) or op.attempt])
def test_shortcut(name, x, monkeypatch):
    op = OPS[name].prepare()
    quick = PROGRAMS[name](tf.constant(x))
    monkeypatch.setattr(op, "shortcut", None)
    monkeypatch.setattr(op, "attempt", None)
    monkeypatch.setattr(op, "plans", {})
    for ours, defined in zip(quick, PROGRAMS[name](tf.constant(x)), strict=True):
        np.testing.assert_allclose(ours.numpy(), defined.numpy(), rtol=1e-6, strict=True)
        is_zero = defined.numpy() == 0
        np.testing.assert_array_equal(np.signbit(ours.numpy()[is_zero]), np.signbit(defined.numpy()[is_zero]))


def test_inner_loops_broadcast_any_strides_as_numpy_does():
    rng = np.random.default_rng(0)

    def operand(shape):
        sizes = [size if rng.random() < 0.6 else 1 for size in shape[rng.integers(len(shape) + 1) :]]
        x = tf.constant(rng.integers(4, size=[2 * size for size in sizes]), tf.float32)
        ways = [(slice(size), slice(None, None, 2), slice(None, None, -2))[rng.integers(3)] for size in sizes]
        return x[tuple(ways)] if rng.random() < 0.5 else tf.constant(x.numpy()[tuple(ways)])

    for _ in range(300):
        shape = rng.integers(1, 4, rng.integers(6)).tolist()
        x, y = operand(shape), operand(shape)
        np.testing.assert_array_equal((x - y).numpy(), x.numpy() - y.numpy(), strict=True)
        np.testing.assert_array_equal((x == y).numpy(), x.numpy() == y.numpy(), strict=True)
        np.testing.assert_array_equal((-x).numpy(), -x.numpy(), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("size", [1, 7, 1024, 2500])
def test_extrema_with_a_scalar_on_either_side(dtype, size):
    x, limit = np.random.default_rng(0).integers(-9, 9, size).astype(dtype), dtype(2)
    np.testing.assert_array_equal(tf.maximum(x, limit).numpy(), np.maximum(x, limit), strict=True)
    np.testing.assert_array_equal(tf.minimum(limit, x).numpy(), np.minimum(x, limit), strict=True)


@pytest.mark.parametrize("rows", [[[1, 2], [3, 4]], [(1,), [2]], [[1], [1 << 40]], [[1, 2.5], [3, 4]], [[], []]])
def test_a_table_of_numbers_converts_as_an_array_would(rows):
    np.testing.assert_array_equal(tf.constant(rows).numpy(), np.array(rows))


def test_an_update_in_place_spares_what_was_read_before():
    v = tf.Variable([1.0, 2.0])
    for step in range(3):
        value, view = v.read_value(), np.asarray(v)[:1]
        v.assign_add([1.0, 1.0]).assign_add([1.0, 1.0])
        assert (value.numpy().tolist(), view.tolist()) == ([1 + 2 * step, 2 + 2 * step], [1 + 2 * step])


def test_an_array_serves_again_only_when_nothing_can_see_it():
    x = tf.constant([1.0, 2.0])
    views = [np.asarray(x * factor) for factor in range(20)]
    parts = [(x * factor)[1:] for factor in range(20)]
    assert [view[0] for view in views] == [*range(20)]
    assert [float(part) for part in parts] == [*range(0, 40, 2)]


@pytest.mark.parametrize("index", [-1, 3, np.int64(1 << 32)])
def test_a_planned_gather_still_checks_its_indices(index):
    x = tf.constant([1.0, 2.0, 3.0])
    assert tf.gather(x, index * 0).numpy() == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not in"):
        tf.gather(x, index)


def test_a_recipe_gives_new_tensors_for_constant_results():
    x = tf.constant([2.0, 3.0])
    first, second = tf.ones_like(x), tf.ones_like(x)
    assert first is not second
    assert second.numpy().tolist() == [1, 1]


def test_an_error_in_a_recipe_names_the_composite():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"SparseSoftmaxCrossEntropyWithLogits.* 5 is not in"):
        tf.nn.sparse_softmax_cross_entropy_with_logits([5], [[1.0, 2.0]])
