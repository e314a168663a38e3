import gc
import weakref

import numpy as np
import pytest

import tinflow as tf
from tinflow import runtime
from tinflow_runtime.core import raw

errors = tf.errors
either = pytest.mark.parametrize("call", [tf.py_function, tf.numpy_function])
modes = pytest.mark.parametrize("mode", [lambda f: f, tf.function], ids=["eager", "function"])


class Counted(runtime.Callback):
    released = 0

    def __call__(self, inputs, output_dtypes):
        return [tf.constant(inputs[0] + 1)]

    def release(self):
        self.released += 1


def test_a_holder_releases_each_callback_exactly_once():
    first, second, third = Counted(), Counted(), Counted()
    holder = runtime.CallbackHolder(first)
    holder.set(first)
    assert raw.PyFunc([1], token=holder.token, Tout=[tf.int32])[0].numpy() == 2
    assert first.released == 0
    holder.set(second)
    holder.clear()
    holder.clear()
    holder.set(third)
    del holder
    assert (first.released, second.released, third.released) == (1, 1, 1)


@either
@modes
def test_a_callback_lives_as_long_as_what_calls_it(call, mode):
    references = []

    def body(x):
        def callback(value):
            return value * 2

        references.append(weakref.ref(callback))
        return call(callback, [x], tf.float32)

    function = mode(body)
    function(tf.constant(1.0))
    gc.collect()
    assert function(tf.constant(2.0)).numpy() == 4
    del function
    gc.collect()
    assert not any(reference() for reference in references)


def test_a_serialized_graph_holds_only_a_token():
    with tf.Graph().as_default() as graph:
        assert tf.numpy_function(lambda: 1.0, [], tf.float32, name="y").shape.rank is None
    with tf.Graph().as_default() as copy:
        tf.graph_util.import_graph_def(graph.as_graph_def(), name="")
    session = tf.compat.v1.Session(graph=copy)
    assert session.run("y:0") == 1
    del graph
    gc.collect()
    with pytest.raises(errors.InvalidArgumentError, match="process that built it"):
        session.run("y:0")


@modes
def test_what_each_kind_receives_is_its_own(mode):
    kept = []

    def spoil(array, text):
        kept.append(array.copy())
        array[:] = 0
        return array, text

    @mode
    def body(x):
        doubled = x * 2
        (same,) = tf.py_function(lambda t: kept.append(t) or t, [doubled], [tf.float32])
        return doubled, same, *tf.numpy_function(spoil, [doubled, "a"], [tf.float32, tf.string])

    results = [np.asarray(y).tolist() for y in body(tf.constant([1.0, 2.0]))]
    body(tf.constant([5.0, 5.0]))
    assert results == [[2, 4], [2, 4], [0, 0], b"a"]
    assert (kept[0].numpy().tolist(), type(kept[1])) == ([2, 4], np.ndarray)


@either
def test_callbacks_run_in_order_inside_a_compiled_loop(call):
    seen = []
    note = call(Tout=[])(lambda value: seen.append(int(value)))

    @tf.function
    def count(limit):
        for step in tf.range(limit):
            note(step)
            note(-step)

    count(tf.constant(3))
    assert seen == [0, 0, 1, -1, 2, -2]


@either
@modes
@pytest.mark.parametrize("result", [tf.constant(1, tf.int64), (), (1.0, 2.0), "text"])
def test_a_result_other_than_declared_is_invalid(call, mode, result):
    with pytest.raises(errors.InvalidArgumentError):
        mode(lambda: call(lambda: result, [], tf.float32))()


@either
@modes
@pytest.mark.parametrize(
    ("raised", "status"),
    [(ValueError, errors.InvalidArgumentError), (TypeError, errors.InvalidArgumentError),
     (StopIteration, errors.OutOfRangeError), (MemoryError, errors.ResourceExhaustedError),
     (NotImplementedError, errors.UnimplementedError), (KeyError, errors.UnknownError)],
)  # fmt: skip
def test_exceptions_become_statuses(call, mode, raised, status):
    def fail():
        raise raised("the cause")

    with pytest.raises(raised if call is tf.numpy_function and mode is not tf.function else status, match="the cause"):
        mode(lambda: call(fail, [], tf.float32))()


@modes
@pytest.mark.parametrize("tape_inside", [True, False])
def test_py_function_is_differentiated_without_being_called_again(mode, tape_inside):
    factors = iter([3.0, 100.0])

    def forward(x):
        return tf.py_function(lambda x, n: (x * x * next(factors), n, x), [x, 1], [tf.float32, tf.int32, tf.float32])[0]

    def gradient(x, forward):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = forward(x)
        return tape.gradient(y, x)

    x = tf.constant([1.0, 2.0])
    result = mode(lambda x: gradient(x, forward))(x) if tape_inside else gradient(x, mode(forward))
    assert result.numpy().tolist() == [6, 12]


@modes
def test_second_derivatives_and_loops(mode):
    @mode
    def derivatives(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = x
                for _ in tf.range(2):
                    y = tf.reshape(tf.py_function(tf.square, [y], tf.float32), [])
            first = inner.gradient(y, x)
        return first, outer.gradient(first, x)

    assert [float(d) for d in derivatives(tf.constant(2.0))] == [32, 48]


@modes
def test_numpy_function_has_no_gradient(mode):
    x = tf.constant(1.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = mode(lambda x: tf.numpy_function(np.exp, [x], tf.float32) + x)(x)
    assert tape.gradient(y, x).numpy() == 1
