"""What a tape holds, and for how long."""

import gc
import sys
import weakref

import numpy as np
import pytest

import tinflow as tf


def storage(tensor):
    return weakref.ref(tensor.array)


@pytest.fixture(autouse=True)
def without_the_collector():
    """Memory must come back by reference counts alone."""
    gc.disable()
    yield
    gc.enable()


def test_an_entry_holds_only_what_its_gradient_needs():
    x = tf.ones([3])
    with tf.GradientTape() as tape:
        tape.watch(x)
        added, scaled, squared = x + 1, x + 2, x + 3
        y = (added + 1) + scaled * 2 + tf.square(squared)
    arrays = [storage(tensor) for tensor in (added, scaled, squared)]
    del added, scaled, squared
    assert [array() is not None for array in arrays] == [False, False, True]
    tape.gradient(y, x)
    assert arrays[2]() is None


def test_dead_branches_go_while_recording():
    x = tf.ones([3])
    with tf.GradientTape(), tf.GradientTape() as tape:
        tape.watch(x)
        first = tf.exp(x)
        array, last = storage(first), tf.tanh(tf.sin(first))
        del first
        assert array() is not None
        del last
        assert array() is None
        y = x * 2
    assert tape.gradient(y, x) is not None


def test_the_backward_pass_frees_as_it_goes_and_on_an_error():
    x, seen = tf.ones([3]), []

    @tf.custom_gradient
    def spy(x):
        def fail(_):
            seen.extend(array() is not None for array in arrays)
            raise ZeroDivisionError

        return x, fail

    with tf.GradientTape() as tape:
        tape.watch(x)
        early, aside = tf.exp(x), tf.sin(x + 1)
        late = tf.exp(spy(early + 1))
        y = late + 1
    arrays = [storage(early), storage(late)]
    del early, late
    with pytest.raises(ZeroDivisionError):
        tape.gradient(y, x)
    assert seen == [True, False]
    assert arrays[0]() is None and aside is not None


@pytest.mark.parametrize("end", ["reset", "delete"])
def test_a_persistent_tape_holds_on_until_it_ends(end):
    x = tf.ones([3])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        middle = tf.exp(x)
        array, y = storage(middle), middle + 1
    del middle
    tape.gradient(y, x)
    assert array() is not None
    if end == "reset":
        tape.reset()
    else:
        del tape
    assert array() is None


def test_a_tangent_goes_with_its_tensor():
    x = tf.ones([3])
    with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
        y = tf.exp(x)
        array = storage(accumulator.jvp(y))
        del y
        assert array() is None


def chain(length):
    x = tf.constant(1.0, tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x
        for _ in range(length // 2):
            y = y * 1.00001 + x
    return tape, y, x


def test_a_chain_of_100000_ops():
    tape, y, x = chain(100_000)
    np.testing.assert_allclose(tape.gradient(y, x), y, rtol=1e-9)
    # Dropping a chain unused must not recurse either, whether the tape goes first or the result.
    tape, y, x = chain(100_000)
    del y
    assert "not computed" in tape.explain(x + 1, x)


def test_the_work_is_linear_when_every_tensor_is_used_twice():
    """A walk that followed each path would take 2 ** 1000 steps."""
    x = y = tf.constant(1.0, tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(x)
        for _ in range(1000):
            y = y + y
    assert float(tape.gradient(y, x)) == 2.0**1000


def growth(step, warm_up, count):
    """How many more memory blocks there are after `count` steps."""
    for _ in range(warm_up):
        step()
    gc.collect()
    before = sys.getallocatedblocks()
    for _ in range(count):
        step()
    gc.collect()
    return sys.getallocatedblocks() - before


@pytest.mark.parametrize("mode", ["eager", "compiled", "tape around a call"])
def test_memory_is_flat_over_10000_training_steps(mode):
    w, x, optimizer = tf.Variable(tf.ones([3, 2])), tf.ones([4, 3]), tf.optimizers.SGD(1e-3, momentum=0.5)

    def loss():
        return tf.reduce_mean(tf.tanh(x @ w))

    forward = tf.function(loss) if mode == "tape around a call" else loss

    def step():
        with tf.GradientTape() as tape:
            value = forward()
        optimizer.apply_gradients([(tape.gradient(value, w), w)])

    assert growth(tf.function(step) if mode == "compiled" else step, 100, 10_000) < 200


def test_memory_is_flat_over_1000_functions():
    w = tf.Variable(tf.ones([2]))

    def step():
        with tf.GradientTape() as tape:
            y = tf.function(lambda: w * w, autograph=False)()
        tape.gradient(y, w)

    assert growth(step, 50, 1000) < 500
