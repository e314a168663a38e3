"""Which random ops share a sequence, how the global seed governs traces, and when streams are freed."""

import gc
from functools import partial

import numpy as np
import pytest

import tinflow as tf
from tests.runtime import random_programs
from tinflow_runtime.core._random_streams import Stream

# The results of TensorFlow 2.21, by program and op seed.
EXPECTED = {
    ("call_two_ops", 3): [127, 127, 494, 494],
    ("call_two_ops", None): [32, 450, 503, 190],
    ("call_two_functions", 3): [127, 127, 494, 494],
    ("call_two_functions", None): [32, 32, 503, 503],
    ("call_nested_function", 3): [127, 127, 127, 494, 494, 494, 127, 626, 626, 626, 494],
    ("call_nested_function", None): [32, 32, 32, 503, 503, 503, 32, 326, 326, 326, 503],
    ("call_two_traces", 3): [127, 127, 494, 494],
    ("call_two_traces", None): [32, 32, 503, 503],
    ("call_with_two_shapes", 3): [127, 494, 626],
    ("call_with_two_shapes", None): [32, 503, 326],
    ("run_loop", 3): [626, 626, 626, 626, 398, 398, 398, 398],
    ("run_loop", None): [326, 861, 326, 326, 763, 455, 763, 763],
    ("run_branches", 3): [127, 127, 127, 494, 127, 494, 626, 494, 626],
    ("run_branches", None): [32, 32, 450, 503, 32, 190, 326, 503, 861],
    ("call_under_tape", 3): [127, 127, 494, 494],
    ("call_under_tape", None): [32, 32, 503, 503],
    ("run_sessions", 3): [172, 991, 172, 172, 991, 142],
    ("run_sessions", None): [721, 639, 321, 721, 855, 36],
    ("initialize_variables", 3): [127, 127],
    ("initialize_variables", None): [32, 450],
    ("set_seed_while_tracing", 3): [127, 793, 494, 248, 127],
    ("set_seed_while_tracing", None): [32, 728, 503, 658, 362],
}
DRAWS = {
    "uniform": lambda seed: tf.random.uniform([16], seed=seed),
    "integers": lambda seed: tf.random.uniform([16], 0, 1000, tf.int64, seed=seed),
    "normal": lambda seed: tf.random.normal([16], seed=seed),
    "truncated_normal": lambda seed: tf.random.truncated_normal([16], seed=seed),
    "shuffle": lambda seed: tf.random.shuffle(tf.range(16), seed=seed),
    "categorical": lambda seed: tf.random.categorical(tf.zeros([1, 50]), 16, seed=seed),
    "dropout": lambda seed: tf.nn.dropout(tf.ones([64]), 0.5, seed=seed),
}


@pytest.fixture(autouse=True)
def _clear_global_seed():
    yield
    tf.random.set_seed(None)


def draw_integer(seed=None):
    return tf.random.uniform([], 0, 1000, tf.int32, seed=seed)


def count_streams():
    gc.collect()
    return sum(type(item) is Stream for item in gc.get_objects())


@pytest.mark.parametrize(("name", "op_seed"), EXPECTED)
def test_sequences_equal_tensorflows(name, op_seed):
    results = random_programs.run_program(tf, getattr(random_programs, name), partial(draw_integer, op_seed))
    assert results == EXPECTED[name, op_seed]


@pytest.mark.parametrize("name", DRAWS)
def test_ops_with_equal_seeds_stay_aligned(name):
    function = tf.function(lambda: tf.stack([DRAWS[name](3), DRAWS[name](3)]))
    first, second = function().numpy(), function().numpy()
    np.testing.assert_array_equal([first[0], second[0]], [first[1], second[1]])
    assert (first != second).any()


def test_raw_ops_keep_their_seeds_under_any_global_seed():
    def draw():
        return tf.raw_ops.RandomUniformInt(shape=[], minval=0, maxval=1000, seed=1, seed2=3)

    function = tf.function(lambda: tf.stack([draw(), draw()]))
    for global_seed in (5, None):
        tf.random.set_seed(global_seed)
        np.testing.assert_array_equal([function(), function()], [[127, 127], [494, 494]])


def test_vectorized_ops_with_equal_seeds_stay_aligned():
    first, second = tf.vectorized_map(lambda _: (draw_integer(3), draw_integer(3)), tf.range(8))
    np.testing.assert_array_equal(first, second)
    assert np.unique(first).size > 1


def test_vectorized_ops_without_op_seeds_are_independent():
    def draw():
        return tf.random.uniform([1], dtype=tf.float64)

    def draw_rows():
        return tf.vectorized_map(lambda _: draw()[0], tf.range(3))

    tf.random.set_seed(1)
    function = tf.function(lambda: tf.concat([draw(), draw_rows(), draw_rows(), draw()], 0))
    assert np.unique([function(), function()]).size == 16


def test_a_loop_that_python_runs_continues_the_sequence():
    @tf.function
    def collect_numbers():
        numbers = tf.zeros([0], tf.int32)
        for _ in tf.range(2):
            tf.autograph.experimental.set_loop_options(shape_invariants=[(numbers, tf.TensorShape([None]))])
            numbers = tf.concat([numbers, [draw_integer(3), draw_integer(3)]], 0)
        return numbers

    tf.random.set_seed(1)
    np.testing.assert_array_equal([collect_numbers(), collect_numbers()], [[127, 127, 494, 494], [626, 626, 215, 215]])


def test_each_loaded_model_has_its_own_sequences(tmp_path):
    tf.random.set_seed(1)
    module = tf.Module()
    module.draw = tf.function(lambda _: tf.stack([draw_integer(3), draw_integer(3)]), [tf.TensorSpec([None])])
    tf.saved_model.save(module, tmp_path)
    first, second = tf.saved_model.load(tmp_path), tf.saved_model.load(tmp_path)
    results = [first.draw([1.0]), first.draw([1.0, 2.0]), second.draw([1.0])]
    np.testing.assert_array_equal(results, [[127, 127], [494, 494], [127, 127]])


def test_initial_values_share_the_draws_that_they_depend_on():
    draw, variables = tf.function(lambda: tf.random.uniform([4], dtype=tf.float64)), []

    @tf.function
    def create_variables():
        if not variables:
            direct, called = tf.random.normal([4], dtype=tf.float64), draw()
            variables.extend(map(tf.Variable, [direct, called, draw(), direct, -called]))

    create_variables()
    values = np.array([variable.numpy() for variable in variables])
    np.testing.assert_array_equal(values[3:], [values[0], -values[1]])
    assert np.unique(values[:3]).size == 12


def test_unseeded_call_sites_are_independent():
    inner = tf.function(lambda: tf.random.uniform([4], dtype=tf.float64))
    assert np.unique([*tf.function(lambda: [inner(), inner()])(), inner()]).size == 12


@pytest.mark.parametrize("trace_seed", [None, 5, 6])
@pytest.mark.parametrize("op_seed", [None, 3])
@pytest.mark.parametrize("name", DRAWS)
def test_set_seed_governs_an_existing_trace(name, op_seed, trace_seed):
    def make_function():
        draw = partial(DRAWS[name], op_seed)
        inner = tf.function(lambda: draw())
        return tf.function(lambda: [draw(), inner(), tf.cond(draw_integer() < 1000, draw, draw), draw()])

    def run_with_seed(function, seed):
        tf.random.set_seed(seed)
        return np.array([function(), function()])

    existing = make_function()
    run_with_seed(existing, trace_seed)
    expected = run_with_seed(make_function(), 6)
    np.testing.assert_array_equal(run_with_seed(existing, 6), expected)
    assert (run_with_seed(existing, 7) != expected).any()


def test_set_seed_governs_an_existing_trace_under_a_tape():
    weight = tf.Variable(1.0)
    function = tf.function(lambda: weight * tf.cast(draw_integer(), tf.float32))
    gradients = []
    for seed in (None, 1, 1):
        tf.random.set_seed(seed)
        with tf.GradientTape() as tape:
            output = function()
        gradients.append(float(tape.gradient(output, weight)))
    assert gradients[1:] == [32, 32]


def test_clearing_the_global_seed_makes_a_trace_unrepeatable():
    tf.random.set_seed(1)
    function = tf.function(lambda: tf.random.uniform([4], dtype=tf.float64))
    results = [function()]
    for _ in range(2):
        tf.random.set_seed(None)
        results.append(function())
    assert np.unique(results).size == 12


def test_noise_in_a_custom_gradient_differs_from_that_of_the_forward_pass():
    @tf.custom_gradient
    def add_noise(x):
        return x + tf.random.normal([4]), lambda upstream: upstream * tf.random.normal([4])

    @tf.function
    def differentiate(x, y):
        outputs = [add_noise(x), add_noise(y)]
        return outputs + tf.gradients(outputs, [x, y])

    tf.random.set_seed(1)
    assert np.unique(differentiate(tf.zeros([4]), tf.zeros([4]))).size == 16


def test_streams_are_freed_with_their_owners():
    baseline = count_streams()
    weight = tf.Variable(1.0)
    function = tf.function(lambda: weight * tf.random.uniform([], seed=1))
    function()
    with tf.GradientTape():
        function()
    with tf.Graph().as_default() as graph:
        noise = tf.random.uniform([], seed=1)
    session = tf.compat.v1.Session(graph=graph)
    session.run(noise)
    tf.random.uniform([], seed=2)
    assert count_streams() == baseline + 3
    session.close()
    del function
    gc.collect()  # The passes under the tape are released when the function is collected.
    assert count_streams() == baseline


def test_set_seed_writes_no_stream():
    function = tf.function(lambda: draw_integer(3))
    function()
    (stream,) = function.get_concrete_function().function.run.streams
    version = stream._cell.version
    tf.random.set_seed(1)
    assert stream._cell.version == version
    assert int(function()) == 127
