"""Variables are changed in place, which must not show: not after an error, nor among threads, signals and forks."""

import os
import signal
import threading
import time

import numpy as np
import pytest

import tinflow as tf
from tests.compiler.support import Compiled
from tinflow_runtime.core import raw
from tinflow_runtime.ops import scatter


def finishes(*jobs):
    threads = [threading.Thread(target=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(20)
    return not any(thread.is_alive() for thread in threads)


def count_for_ever(counter):
    def body(go):
        counter.assign_add(1)
        return (go,)

    return tf.function(lambda go: tf.while_loop(lambda go: go, body, (go,)))


def asserted(v, indices):
    new = v + 1
    tf.debugging.Assert(tf.reduce_all(indices >= 0), ["negative"])
    v.assign(new)


def gathered(v, indices):
    v.assign_add(tf.gather(tf.ones([3, 64]), indices))


def normalized(v, indices):
    v.assign_add(tf.nn.softmax(tf.gather(tf.ones([3, 64]), indices)))


def looped(v, indices):
    def step(i, x):
        return i + 1, x + tf.gather([1.0, 2.0], indices[0] * i)

    v.assign(tf.while_loop(lambda i, _: i < 3, step, (0, v + 1))[1])


@pytest.mark.parametrize("update", [asserted, gathered, normalized, looped])
def test_an_error_before_an_assignment_leaves_the_variable_alone(update):
    v, indices = tf.Variable(np.zeros((2048, 64), np.float32)), np.full(2048, -1, np.int32)
    with pytest.raises(tf.errors.InvalidArgumentError):
        Compiled(lambda indices: update(v, indices) or [], indices)(indices)
    assert not v.numpy().any()


def test_a_report_after_an_assignment_costs_no_copy():
    v = tf.Variable(np.zeros(100, np.float32))

    def step(x):
        v.assign_add(x)
        tf.debugging.Assert(x[0] > 0, ["negative"])
        return []

    compiled = Compiled(step, np.ones(100, np.float32))
    compiled(np.ones(100, np.float32))
    assert "move" not in compiled.steps


def test_a_variable_may_be_read_through_one_argument_and_written_through_another():
    v = tf.Variable(np.ones(8, np.float32))

    def body(a, b):
        raw.AssignVariableOp(b, raw.ReadVariableOp(a, dtype=tf.float32) * 3)
        return []

    step = Compiled(body, v.handle, v.handle)
    assert finishes(lambda: [step(v.handle, v.handle) for _ in range(2)])
    assert set(v.numpy()) == {9}


def test_threads_that_each_read_what_the_other_writes_do_not_deadlock():
    a, b = (tf.Variable(np.ones(300_000, np.float32)) for _ in range(2))
    steps = [Compiled(lambda x=x, y=y: (x.assign(tf.sin(x + y)), [])[1]) for x, y in ((a, b), (b, a))]
    assert finishes(*(lambda step=step: [step() for _ in range(200)] for step in steps))


def test_a_signal_handler_can_read_a_variable_and_stop_the_loop_that_writes_it():
    counter, seen = tf.Variable(0, dtype=tf.int64), []
    count = count_for_ever(counter)
    count(tf.constant(False))

    def handler(*_):
        seen.append(int(counter))
        with pytest.raises(tf.errors.FailedPreconditionError, match="interrupted"):
            count(tf.constant(False))
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            count(tf.constant(True))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert int(counter) == seen[0] > 0


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_a_thread_of_its_parent():
    v = tf.Variable(np.ones(100_000, np.float32))

    def spin(count):
        return tf.while_loop(lambda i: i < count, lambda i: (v.assign(tf.sin(v)), (i + 1,))[1], (0,))

    compiled = Compiled(spin, np.int32(0))
    compiled(np.int32(0))
    thread = threading.Thread(target=compiled, args=[np.int32(2000)])
    thread.start()
    while v.cell.writer is None and thread.is_alive():
        time.sleep(0.001)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(int(compiled(np.int32(1))[0] != 1))
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_weights_packed_during_a_scatter_are_not_taken_for_current(monkeypatch):
    w, x = tf.Variable(np.ones((40, 40), np.float32)), tf.ones([8, 40])
    product = tf.function(lambda x: x @ (w + w))
    product(x)
    reader, combine_rows = threading.Thread(target=product, args=[x]), scatter.combine_rows

    def in_two_halves(ufunc, target, rows, updates):
        combine_rows(ufunc, target, rows[:20], updates[:20])
        reader.start()
        reader.join(0.2)
        combine_rows(ufunc, target, rows[20:], updates[20:])

    monkeypatch.setattr(scatter, "combine_rows", in_two_halves)
    w.scatter_add(tf.IndexedSlices(tf.ones([40, 40]), tf.range(40)))
    reader.join()
    np.testing.assert_array_equal(product(x), np.full((8, 40), 160))
