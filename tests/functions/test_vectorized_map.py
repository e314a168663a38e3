"""`tf.vectorized_map` gives what a Python loop gives, without a loop, whichever inputs differ between the rows."""

import itertools

import numpy as np
import pytest

import tinflow as tf
from tinflow_runtime.core import OPS, raw
from tinflow_runtime.functions.batching import lanes

ROWS = 3
WINDOW = {"strides": [1, 2, 1, 1], "padding": "SAME"}
VOLUME = {"strides": [1, 1, 2, 1, 1], "padding": "VALID"}
POOL = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}


class Index(tuple):
    """The shape of an int32 input with values in [0, 2)."""


def recurrent(xs, w):
    return tf.scan(lambda h, x: tf.tanh(tf.linalg.matvec(w, h) + x), xs, tf.zeros([2]))


def counted_loop(x, y):
    return tf.while_loop(lambda i, a, b: i < 3, lambda i, a, b: (i + 1, b, a * 2 + y), (0, x, tf.ones([2])))


def array_round_trip(x, y):
    array = tf.TensorArray(tf.float32, 3).unstack(x).write(1, y)
    return array.stack(), array.gather([2, 1]), array.scatter([0], y[None]).read(0)


# name: (function, the shape of each input in one row)
CASES = {
    "broadcast": (lambda x, y: tf.maximum(x * y, y) - tf.math.xlogy(y, x * x), (2, 3), (3,)),
    "scalar": (lambda x, y: tf.where(x > 0, x, y), (), (2, 1)),
    "activations": (lambda x, y: raw.Softmax(raw.ReluGrad(x, y)) + tf.sigmoid(x) + tf.add_n([x, y]), (2, 3), (2, 3)),
    "bias": (lambda x, b: (raw.BiasAdd(x, b), raw.BiasAddGrad(x), raw.Select(b[:2] > 0, x, -x)), (2, 3), (3,)),
    "clip": (lambda x, b: raw.ClipByValue(x, -tf.abs(b), 0.5), (2, 3), ()),
    "reduce": (lambda x: (tf.reduce_sum(x), tf.reduce_mean(x, -1, True), tf.argmax(x, 0), tf.cumsum(x, 1)), (2, 3)),
    "shapes": (lambda x: (tf.shape(x), tf.size(x), tf.rank(x), tf.zeros_like(x), raw.ShapeN([x, x[0]])), (2, 3)),
    "reshape": (lambda x: (tf.reshape(x, [-1, 2]), tf.squeeze(x), tf.transpose(x), tf.expand_dims(x, 0)), (2, 1, 3)),
    "repeat": (lambda x, v: (tf.tile(x, [2, 1]), tf.broadcast_to(x, [2, 2, 3]), tf.fill([2], v)), (1, 3), ()),
    "join": (lambda x, y: (tf.concat([x, y], 0), tf.stack([x, y], -1), tf.unstack(x, axis=1)), (2, 3), (2, 3)),
    "split": (lambda x: (tf.split(x, 2, 0), tf.split(x, [1, 2], 1), tf.reverse(x, [0]), tf.roll(x, 1, 1)), (2, 3)),
    "pad": (lambda x: (tf.pad(x, [[1, 0], [0, 2]]), tf.pad(x, [[1, 0], [0, 2]], "REFLECT")), (2, 3)),
    "slice": (lambda x: (x[1], x[None, ..., ::-2], tf.slice(x, [0, 1], [-1, 2]), tf.ensure_shape(x, [2, 3])), (2, 3)),
    "index": (lambda x, i: (x[i], x[i - 1, i], x[i, :]), (2, 3), Index()),
    "unslice": (lambda g, i: raw.StridedSliceGrad([2, 3], [i], [i + 1], [1], g, shrink_axis_mask=1), (3,), Index()),
    "gather": (lambda x, i: (tf.gather(x, i), tf.gather(x, i, axis=-1), tf.gather_nd(x, i)), (2, 3), Index((2, 2))),
    "batch gather": (lambda x, i: (tf.gather(x, i, batch_dims=1), tf.one_hot(i, 2, axis=0)), (2, 3), Index((2, 4))),
    "scatter": (
        lambda x, i, u: (tf.scatter_nd(i, u, [2, 3]), tf.tensor_scatter_nd_add(x, i, u)),
        *((2, 3), Index((4, 1)), (4, 3)),
    ),
    "segments": (lambda x, i: tf.math.unsorted_segment_sum(x, i * 2 - 1, 3), (4, 2), Index((4,))),
    "matmul": (lambda a, b: (a @ b, tf.matmul(a, b, True, True)), (2, 3), (3, 2)),
    "complex matmul": (lambda a, b: tf.matmul(tf.complex(a, a), tf.complex(b, -b), True, True), (2, 3), (3, 2)),
    "batch matmul": (lambda a, b: (a @ b, tf.einsum("...ij,jk->k...i", a, b)), (4, 2, 3), (3, 2)),
    "linalg": (
        lambda a, b: (tf.linalg.solve(a + 4 * tf.eye(2), b), tf.linalg.det(a), tf.linalg.diag(b), raw.TopKV2(b, 1)),
        *((2, 2), (2, 3)),
    ),
    "pool": (
        lambda x, g: (raw.AvgPoolGrad([2, 4, 4, 2], g, **POOL), raw.MaxPoolGrad(x, raw.MaxPool(x, **POOL), g, **POOL)),
        *((2, 4, 4, 2), (2, 2, 2, 2)),
    ),
    "convolution": (
        lambda x, w, g: (
            raw.Conv2D(x, w, **WINDOW),
            raw.Conv2DBackpropInput([2, 4, 3, 4], w, g, **WINDOW),
            raw.Conv2DBackpropFilter(x, [3, 2, 2, 6], g, **WINDOW),
        ),
        *((2, 4, 3, 4), (3, 2, 2, 6), (2, 2, 3, 6)),
    ),
    "depthwise": (
        lambda x, w, g: (
            raw.DepthwiseConv2dNative(x, w, **WINDOW),
            raw.DepthwiseConv2dNativeBackpropInput([2, 4, 3, 2], w, g, **WINDOW),
            raw.DepthwiseConv2dNativeBackpropFilter(x, [3, 2, 2, 3], g, **WINDOW),
        ),
        *((2, 4, 3, 2), (3, 2, 2, 3), (2, 2, 3, 6)),
    ),
    "volume": (lambda x, w: raw.Conv3D(x, w, **VOLUME), (1, 3, 4, 3, 2), (2, 2, 2, 2, 3)),
    "call": (tf.function(lambda x, y: (x + y, y)), (2,), (2,)),
    "branch": (lambda x, y: tf.cond(tf.constant(True), lambda: (x, y), lambda: (y * 2, y)), (2,), (2,)),
    "switch": (lambda x, y: tf.switch_case(tf.constant(1), [lambda: x, lambda: y, lambda: x * y]), (2,), (2,)),
    "loop": (counted_loop, (2,), (2,)),
    "scan": (recurrent, (4, 2), (2, 2)),
    "array": (array_round_trip, (3, 2), (2,)),
}
LOOPED = {
    "own branch": (lambda x, i: tf.cond(i > 0, lambda: x[i - 1], lambda: tf.reduce_sum(x)), (1,), Index()),
    "own trip count": (
        lambda x, n: tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x), (0, x)),
        (),
        Index(),
    ),
    "own size": (lambda x: tf.reduce_sum(tf.boolean_mask(x, x > 0)), (5,)),
    "own window": (lambda x, i: tf.slice(x, [i], [2]), (4,), Index()),
    "own position": (lambda x, i: tf.TensorArray(tf.float32, 2).write(i, x).stack(), (2,), Index()),
}


def check(case, run):
    function, *shapes = case
    random = np.random.default_rng(0)
    inputs = [
        tf.constant(random.integers(0, 2, (ROWS, *s), np.int32))
        if isinstance(s, Index)
        else tf.constant(random.standard_normal((ROWS, *s), np.float32))
        for s in shapes
    ]
    for varying in list(itertools.product([False, True], repeat=len(inputs)))[1:]:
        elems = [x if varies else x[:1] for x, varies in zip(inputs, varying, strict=True)]
        rows = [function(*[x[row % len(x)] for x in elems]) for row in range(ROWS)]
        actual = tf.nest.flatten(run(lambda args: function(*args), elems))
        for result, column in zip(actual, zip(*map(tf.nest.flatten, rows), strict=True), strict=True):
            np.testing.assert_allclose(result, np.stack(column), rtol=1e-4, atol=1e-5, strict=True)


def with_unknown_count(function, elems, **options):
    specs = [tf.TensorSpec([1 if len(x) == 1 else None, *x.shape[1:]], x.dtype) for x in elems]
    return tf.function(lambda *args: tf.vectorized_map(function, list(args), **options), specs)(*elems)


@pytest.mark.parametrize("run", [tf.vectorized_map, with_unknown_count])
@pytest.mark.parametrize("name", CASES)
def test_rules(name, run):
    check(CASES[name], lambda function, elems: run(function, elems, fallback_to_while_loop=False))


@pytest.mark.parametrize("run", [tf.vectorized_map, with_unknown_count])
@pytest.mark.parametrize("name", LOOPED)
def test_fallback(name, run):
    check(LOOPED[name], run)


def test_a_refused_loop_names_the_op():
    with pytest.raises(ValueError, match="Cannot vectorize Where"):
        tf.vectorized_map(tf.where, tf.eye(3), fallback_to_while_loop=False)


def test_every_rule_is_for_an_op():
    tf.vectorized_map(tf.identity, tf.ones([2]))
    assert set(lanes.RULES) <= set(OPS)


def test_each_row_draws_its_own_numbers():
    draws = tf.vectorized_map(lambda _: tf.random.uniform([4]), tf.range(5), fallback_to_while_loop=False)
    assert len(np.unique(draws, axis=0)) == 5


def test_effects_happen_once_per_row_even_after_a_failed_attempt():
    count = tf.Variable(0)

    @tf.function
    def row(x):
        count.assign_add(1)
        return tf.size(tf.where(x))

    assert tf.vectorized_map(row, tf.constant([[1, 0], [1, 1], [0, 0]])).numpy().tolist() == [1, 2, 0]
    assert count.numpy() == 3


def test_variables_nests_and_no_rows():
    table = tf.Variable([[1.0, 2.0], [3.0, 4.0]])

    def row(item):
        return {"row": tf.reshape(tf.gather(table, item["i"]), [-1, 1]), "none": None, "shared": table}

    result = tf.vectorized_map(row, {"i": tf.constant([1, 0, 1])}, fallback_to_while_loop=False)
    assert result["row"].numpy()[..., 0].tolist() == [[3, 4], [1, 2], [3, 4]]
    assert (result["none"], result["shared"].shape) == (None, (3, 2, 2))
    assert tf.vectorized_map(row, {"i": tf.zeros([0], tf.int32)})["row"].shape == (0, 2, 1)


def test_an_id_out_of_range_does_not_reach_the_next_row():
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.vectorized_map(lambda i: tf.math.unsorted_segment_sum([1.0], i, 2), tf.constant([[2], [0]]))


def test_a_custom_gradient_survives():
    @tf.custom_gradient
    def product(x, w):
        return x * w, lambda g: (g * 7, g * x)

    x, w = tf.constant([1.0, 2.0]), tf.constant(3.0)
    with tf.GradientTape() as tape:
        tape.watch([x, w])
        y = tf.vectorized_map(lambda row: product(row, w), x, fallback_to_while_loop=False)
    assert [g.numpy().tolist() for g in tape.gradient(y, [x, w])] == [[7, 7], 3]


def test_the_gradient_of_a_loop_is_vectorised():
    def gradient(xs, w):
        with tf.GradientTape() as tape:
            tape.watch([xs, w])
            states = recurrent(xs, w)
        return tape.gradient(states, [xs, w])

    check((gradient, (3, 2), (2, 2)), lambda f, elems: tf.vectorized_map(f, elems, fallback_to_while_loop=False))
