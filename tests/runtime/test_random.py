"""Random numbers: known bits, distributions, seeds and streams."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinflow as tf
from tinflow_runtime.core import _random_streams, raw
from tinflow_runtime.ops import philox


@pytest.fixture(autouse=True)
def _unseeded():
    yield
    tf.random.set_seed(None)


def test_known_answer():
    # From the test vectors of Random123, whose counter and key are the digits of pi.
    key = np.array([0x299F31D0_A4093822], np.uint64)
    counter = np.array([0x85A308D3_243F6A88, 0x03707344_13198A2E], np.uint64)
    assert philox.blocks(key, counter, 1).tolist() == [[0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]]


@pytest.mark.parametrize("count", [0, 1, 128, 129, 9000])
@pytest.mark.parametrize("low", [7, 2**64 - 3])
def test_compiled_blocks_equal_the_kernel(count, low):
    key, counter = np.array([2**63 + 5], np.uint64), np.array([low, 9], np.uint64)
    body = tf.function(lambda key, counter: raw._Philox.body(key, counter, count), autograph=False)
    np.testing.assert_array_equal(body(tf.constant(key), tf.constant(counter)), philox.blocks(key, counter, count))


def test_tensorflow_bits():
    np.testing.assert_array_equal(tf.random.stateless_uniform([2], [1, 2]), np.float32([0.8440604, 0.19204533]))
    tf.random.set_seed(1234)
    assert [tf.random.uniform([]).numpy() for _ in range(2)] == [np.float32(0.5380393), np.float32(0.3253647)]


@pytest.mark.parametrize(
    ("draw", "mean", "deviation", "limit"),
    [
        (tf.random.uniform, 0.5, 12**-0.5, 1),
        (tf.random.normal, 0, 1, 6),
        (tf.random.truncated_normal, 0, 0.8796, 2),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_moments(draw, mean, deviation, limit, dtype):
    x = draw([20001], dtype=dtype, seed=1).numpy()
    np.testing.assert_allclose([x.mean(), x.std()], [mean, deviation], atol=0.03)
    assert np.abs(x).max() < limit


def test_a_function_draws_anew_until_it_is_reseeded():
    tf.random.set_seed(3)
    draw = tf.function(lambda: tf.stack([tf.random.uniform([8]), tf.random.uniform([8])]))
    first, second = draw().numpy(), draw().numpy()
    assert len({*first.flat, *second.flat}) == 32
    tf.random.set_seed(3)
    np.testing.assert_array_equal(draw(), first)


def test_a_compiled_loop_draws_anew_on_each_turn():
    rows = tf.function(lambda: tf.map_fn(lambda _: tf.random.uniform([2], dtype=tf.float64), tf.zeros([9], tf.float64)))
    assert np.unique(rows()).size == 18


@pytest.mark.parametrize("compiled", [False, True])
def test_threads_never_get_the_same_numbers(compiled):
    def draw():
        return tf.random.uniform([2000], dtype=tf.float64)

    function = tf.function(draw) if compiled else draw
    with ThreadPoolExecutor(4) as pool:
        firsts = list(pool.map(lambda _: float(function()[0]), range(400)))
    assert len(set(firsts)) == 400


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_a_forked_child_gets_its_own_numbers(wrap):
    draw = wrap(lambda: tf.random.uniform([4]))
    draw()
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.write(writing, draw().numpy().tobytes())
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        theirs = pipe.read()
    os.waitpid(child, 0)
    assert len(theirs) == 16
    assert theirs != draw().numpy().tobytes()


def test_a_callback_can_draw_inside_a_function_that_draws():
    @tf.function
    def draw():
        first = tf.random.uniform([2], seed=1)
        return first, tf.py_function(lambda _: tf.random.uniform([2], seed=1), [first], tf.float32)

    # Each op starts its own sequence, as in TensorFlow.
    np.testing.assert_array_equal(draw(), np.float32([[0.2390374, 0.92039955]] * 2))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("draw", [tf.random.stateless_uniform, tf.random.stateless_normal])
def test_compiled_draws_equal_eager_ones(draw, dtype):
    seed, tolerance = tf.constant([7, -1]), 8 * np.finfo(dtype).eps
    compiled = tf.function(lambda seed: draw([3, 67], seed, dtype=dtype))(seed)
    np.testing.assert_allclose(compiled, draw([3, 67], seed, dtype=dtype), tolerance, tolerance, strict=True)


def test_a_global_seed_keeps_no_stream_per_call():
    tf.random.set_seed(1)
    for _ in range(5):
        tf.random.normal([2])
    assert not _random_streams._process.eager_offsets


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_empty_integer_range(wrap):
    with pytest.raises(tf.errors.InvalidArgumentError):
        wrap(lambda high: tf.random.uniform([2], 5, high, tf.int32))(tf.constant(3))


def test_dropout_keeps_the_mean_and_masks_the_gradient():
    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.dropout(x, 0.25, seed=1)
        return y, tape.gradient(y, x)

    y, gradient = step(tf.ones([100, 100]))
    np.testing.assert_array_equal(y, gradient)
    np.testing.assert_allclose([np.mean(y), np.mean(y.numpy() == 0)], [1, 0.25], atol=0.02)
