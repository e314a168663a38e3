"""Updates of a variable from several threads are atomic, and the native thread pool survives contention."""

import contextlib
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinflow as tf
from tests.compiler.support import Compiled
from tinflow_runtime import compiler

THREAD_COUNT, UPDATE_COUNT = 4, 25


@contextlib.contextmanager
def switch_threads_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def run_concurrently(functions, repeat_count):
    with switch_threads_often(), ThreadPoolExecutor(len(functions)) as executor:
        return list(executor.map(lambda function: [function() for _ in range(repeat_count)], functions))


#: Each adds 1 to every element.
UPDATES = {
    "assign_add": lambda variable, ones: variable.assign_add(ones),
    "assign_sub": lambda variable, ones: variable.assign_sub(-ones),
    "scatter_add": lambda variable, ones: variable.scatter_add(tf.IndexedSlices(ones, [0, 1])),
    "apply_gradient_descent": lambda variable, ones: tf.raw_ops.ResourceApplyGradientDescent(
        var=variable.handle, alpha=-ones[0, 0], delta=ones
    ),
}


@pytest.mark.parametrize("dtype", [tf.float32, tf.float16, tf.complex64])
@pytest.mark.parametrize("width", [1, 100_000])
@pytest.mark.parametrize("name", UPDATES)
def test_no_update_is_lost(name, width, dtype):
    variable, ones = tf.Variable(tf.zeros([2, width], dtype)), tf.ones([2, width], dtype)
    compiled = tf.function(lambda: (variable.assign_add(ones), ())[1]).get_concrete_function()
    run_concurrently([compiled, *[lambda: UPDATES[name](variable, ones)] * (THREAD_COUNT - 1)], UPDATE_COUNT)
    assert (variable.numpy() == THREAD_COUNT * UPDATE_COUNT).all()


def test_threads_reserve_distinct_ranges_of_a_generator():
    state, delta = tf.Variable([0, 0, 7], dtype=tf.int64), tf.constant(1, tf.uint64)

    def reserve_range():
        return int(tf.raw_ops.RngReadAndSkip(resource=state.handle, alg=1, delta=delta)[0])

    counters = run_concurrently([reserve_range] * THREAD_COUNT, UPDATE_COUNT)
    assert len(np.unique(counters)) == THREAD_COUNT * UPDATE_COUNT


def test_a_reader_never_sees_part_of_an_update():
    variable, ones = tf.Variable(tf.zeros([2, 100_000])), tf.ones([2, 100_000])
    compiled = tf.function(lambda: (variable.assign_add(ones), ())[1]).get_concrete_function()
    writers = [compiled, *(lambda update=update: update(variable, ones) for update in UPDATES.values())]
    *_, values = run_concurrently([*writers, variable.read_value], UPDATE_COUNT)
    assert all(np.ptp(value) == 0 for value in values)


@pytest.fixture
def restore_thread_count():
    yield
    compiler.set_threads(0)


@pytest.mark.usefixtures("restore_thread_count")
@pytest.mark.parametrize("thread_count", [2, 3, 8])
def test_the_pool_runs_each_unit_once_under_contention(thread_count):
    """Callers compete for the pool, with steps short enough to race its handshake and pauses that let it sleep."""
    compiler.set_threads(thread_count)

    def create_caller(seed):
        shape = [(130, 257), (67, 1031), (2051, 40)][seed]
        counts, delays = tf.Variable(np.zeros(shape, np.int32)), random.Random(seed)

        def count_up(iteration_count):
            # A unit that is skipped, repeated or run late changes a count, or the sum that follows it.
            def run_iteration(i, total):
                counts.assign(counts * 3 % 1009 + 1)
                return i + 1, total + tf.reduce_sum(counts, 0)

            return tf.while_loop(lambda i, _: i < iteration_count, run_iteration, (0, tf.zeros(shape[1], tf.int32)))

        compiled = Compiled(count_up, 0)
        compiled(0)
        assert any(plan.table[:, 6].max() > 1 for plan in compiled.program.plans()), "no step is shared by threads"

        def call():
            time.sleep(delays.choice([0, 0, 0.001]))
            iteration_count, count, expected_total = delays.randint(1, 40), int(counts[0, 0]), 0
            for _ in range(iteration_count):
                count = count * 3 % 1009 + 1
                expected_total += count * shape[0]
            assert (compiled(iteration_count)[1] == expected_total).all()
            assert (counts.numpy() == count).all()

        return call

    callers = [create_caller(seed) for seed in range(3)]
    run_concurrently(callers[:1], 100)
    run_concurrently(callers, 100)
