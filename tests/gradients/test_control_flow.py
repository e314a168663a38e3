"""Gradients through calls, branches and loops."""

import numpy as np
import pytest

import tinflow as tf
from tests.gradients.probes import Probe, inner, op_types
from tinflow_runtime.core import raw

rng = np.random.default_rng(0)


def branching(x, w):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.sin(x @ w) * x, lambda: tf.exp(x))


def other_branch(x, w):
    return branching(-x, w)


def switching(x, w):
    index = tf.cast(tf.reduce_sum(x) > 0, tf.int32) * 2
    return tf.switch_case(index, [lambda: x, lambda: tf.ones_like(x), lambda: tf.tanh(x @ w) * tf.reduce_sum(w)])


def data_dependent(x, w):
    return tf.while_loop(lambda h: tf.reduce_sum(h * h) < 40, lambda h: h * 1.3 + tf.tanh(h @ w) / 10, [x])[0]


def no_iterations(x, w):
    return tf.while_loop(lambda h: tf.reduce_sum(h * h) < 0, lambda h: tf.tanh(h @ w) + x[0], [x])[0]


def swapping(x, w):
    """The gradient of one variable only reaches another after an iteration, and a third is overwritten."""

    def body(i, a, b, c):
        return i + 1, tf.sin(b), a @ w, tf.cos(a)

    _, a, _, c = tf.while_loop(lambda i, *_: i < 3, body, [0, x, tf.ones_like(x), x])
    return a, c


def nested(x, w):
    def outer(i, h):
        inner = tf.while_loop(lambda j, _: j <= i, lambda j, h: (j + 1, tf.tanh(h @ w) + x), [0, h])[1]
        return i + 1, tf.cond(i % 2 == 0, lambda: inner * h, lambda: tf.sin(inner))

    return tf.while_loop(lambda i, _: i < 3, outer, [0, x])[1]


def loop_in_branch(x, w):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: data_dependent(x, w), lambda: no_iterations(x, w))


def picking(x, w):
    def body(t, h):
        columns = tf.reduce_sum(tf.gather(w, [t, 0], axis=1) * w[:, :2], 1)
        return t + 1, tf.tanh(h * x[t - 1] + x[:, t][0] * w[t] + columns)

    return tf.while_loop(lambda t, _: t < 3, body, [0, w[0]])[1]


def growing(x, w):
    def body(i, h):
        return i + 1, tf.concat([h, tf.tanh(h @ w)[-1:]], 0)

    return tf.while_loop(lambda i, _: i < 2, body, [0, x], [tf.TensorShape([]), tf.TensorShape([None, None])])[1]


def scanning(x, w):
    return tf.scan(lambda h, row: tf.tanh(tf.linalg.matvec(w, h) + row), x, w[0])


def mapping(x, w):
    return tf.map_fn(lambda row: tf.foldl(lambda total, y: tf.sin(total * y), row) * w[0], x)


def array_read_back(x, w):
    def body(i, array):
        return i + 1, array.write(i, tf.sin(array.read(i - 1) @ w) + array.read(0))

    array = tf.TensorArray(x.dtype, 0, dynamic_size=True, clear_after_read=False).write(0, x)
    return tf.while_loop(lambda i, _: i < 4, body, [1, array])[1].stack()


def calling(x, w):
    layer = tf.function(lambda h: tf.tanh(h @ w))
    return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, layer(h)), [0, layer(x)])[1]


def python_function(x, w):
    y = tf.py_function(lambda x, w: tf.sin(x @ w), [x, w], tf.float64)
    return tf.ensure_shape(y, x.shape)


def repeated_results(x, w):
    y = tf.exp(x)
    return x, y, y, w


PROGRAMS = [
    branching, other_branch, switching, data_dependent, no_iterations, swapping, nested, loop_in_branch, picking,
    growing, scanning, mapping, array_read_back, calling, python_function, repeated_results,
]  # fmt: skip
INPUTS = rng.uniform(0.1, 1, (2, 3)), rng.normal(size=(3, 3)) / 2


@pytest.mark.parametrize("program", PROGRAMS)
def test_inside_a_function(program):
    probe = Probe(program, INPUTS)
    traced = tf.function(probe.derivatives, autograph=False).get_concrete_function(*probe.tensors())
    assert not [name for name in op_types(traced.function) if name.startswith("_")]
    probe.check(traced(*probe.tensors()))


@pytest.mark.parametrize("program", PROGRAMS)
def test_around_a_function_of_unknown_sizes(program):
    probe = Probe(program, INPUTS)
    probe.function = tf.function(program, input_signature=probe.unknown_sizes())
    found = probe.derivatives(*probe.tensors())
    probe.function = program
    probe.check(found)


@pytest.mark.parametrize("program", [branching, nested, scanning, calling])
def test_tf_gradients_twice(program):
    probe = Probe(program, INPUTS)

    @tf.function(autograph=False)
    def derivatives(*xs):
        first = inner(tf.gradients(probe.value(xs), xs), probe.direction)
        second = inner(tf.gradients(first, xs), probe.second)
        return tf.stack([first, first, second, second])

    probe.check(derivatives(*probe.tensors()))


def recurrent(w, table, steps, counter=None):
    h = tf.ones([1, 3], tf.float64)
    for t in tf.range(steps):
        h = tf.tanh(h @ w + tf.gather(table, t % 2))
        if t == 1:
            h *= w[0]
        if counter is not None:
            counter.assign(counter * 0.5)
            h *= counter
    return tf.reduce_sum(h)


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("around", [False, True])
def test_variables_in_a_loop(writes, around):
    def gradients(forward):
        variables = [tf.Variable(INPUTS[1]), tf.Variable(INPUTS[0]), tf.Variable(np.float64(3))]
        return lambda: taped(forward, variables)

    def taped(forward, variables):
        with tf.GradientTape() as tape:
            loss = forward(*variables[:2], tf.constant(4), variables[2] if writes else None)
        found = tape.gradient(loss, variables, unconnected_gradients="zero")
        return [*map(tf.convert_to_tensor, found), variables[2].read_value()]

    found = gradients(tf.function(recurrent))() if around else tf.function(gradients(recurrent))()
    for actual, expected in zip(found, gradients(recurrent)(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_a_loop_pushes_only_what_changes():
    w = tf.Variable(np.eye(3, dtype=np.float32))

    @tf.function
    def gradient(h, u):
        with tf.GradientTape() as tape:
            for _ in tf.range(5):
                h = tf.tanh(h @ w @ tf.transpose(u))
        return tape.gradient(h, w)

    nodes = gradient.get_concrete_function(tf.ones([2, 3]), tf.eye(3)).function.nodes
    forward = next(node for node in nodes if node.type.endswith("While")).attrs["body"]
    assert [node.inputs[1].shape for node in forward.nodes if node.type == "TensorListPushBack"] == [(2, 3)] * 2


def test_known_shapes_need_no_shape_arithmetic():
    @tf.function
    def gradient(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = tf.reduce_mean(tf.concat([tf.nn.relu(x @ w + w[0]), tf.tile(x, [2, 1])], 0), 1)
        return tape.gradient(y, [x, w])

    types = op_types(gradient.get_concrete_function(*INPUTS).function)
    assert types.isdisjoint({"Shape", "Size", "Rank", "BroadcastGradientArgs", "Transpose", "Range"})


def test_unknown_rank():
    @tf.function(input_signature=[tf.TensorSpec(None, tf.float64)] * 2)
    def derivatives(x, w):
        return probe.derivatives(x, w)

    def program(x, w):
        y = tf.concat([x * w[0], tf.gather(w, [2, 2], axis=-2)], 0)
        return tf.reduce_max(y, [-1]), tf.reduce_mean(tf.transpose(y), 0), tf.reduce_prod(y), tf.tile(y, [1, 2])

    probe = Probe(program, INPUTS)
    probe.check(derivatives(*probe.tensors()))


@pytest.mark.parametrize("through", ["tape", "tf.gradients"])
def test_the_backward_pass_sees_the_forward_random_numbers(through):
    calls = tf.Variable(0)

    @tf.function
    def noisy(x):
        calls.assign_add(1)
        return x * tf.random.uniform([50])

    x = tf.ones([50])
    if through == "tape":
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = noisy(x)
        gradient = tape.gradient(y, x)
    else:
        y, (gradient,) = tf.function(lambda x: (y := noisy(x), tf.gradients(y, x)), autograph=False)(x)
    np.testing.assert_array_equal(gradient, y)
    assert calls.numpy() == 1


def test_a_call_keeps_slices_and_none():
    table, unused = tf.Variable(np.ones((5, 2), np.float32)), tf.Variable(1.0)
    lookup = tf.function(lambda ids: tf.gather(table, ids) * tf.stop_gradient(unused))
    with tf.GradientTape() as tape:
        y = lookup(tf.constant([3, 3]))
    by_table, by_unused = tape.gradient(y, [table, unused])
    assert isinstance(by_table, tf.IndexedSlices) and by_table.indices.numpy().tolist() == [3, 3]
    assert by_unused is None


def test_a_session_graph():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None])
        a = x * 3
        y = tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, h * a), [0, x])[1]
        found = [*tf.gradients(y, [x, a]), *tf.gradients(y, x, stop_gradients=a), *tf.gradients(y, x, 2 * x)]
        assert tf.gradients(a, [y]) == [None]
    np.testing.assert_allclose(tf.compat.v1.Session(graph=graph).run(found, {x: [2]}), [[108], [24], [36], [432]])


def test_tf_gradients_needs_a_graph():
    with pytest.raises(RuntimeError, match="GradientTape"):
        tf.gradients(tf.constant(1.0), tf.constant(1.0))


def test_gathering_from_a_variable_by_coordinates():
    v = tf.Variable(np.ones((2, 2)))
    with tf.GradientTape() as tape:
        y = raw.ResourceGatherNd(v.handle, [[1, 0], [1, 0]], dtype=v.dtype)
    np.testing.assert_array_equal(tape.gradient(y, v), [[0, 0], [2, 0]])
