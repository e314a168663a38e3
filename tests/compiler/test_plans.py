"""What plans promise besides their results: fusion, updates in place, reuse, and errors."""

import os
import signal
import threading
import time

import numpy as np
import pytest

import tinflow as tf
from tests.compiler.support import Compiled, check
from tinflow_runtime import compiler
from tinflow_runtime.compiler import program
from tinflow_runtime.compiler.cpu import jit
from tinflow_runtime.core import UNKNOWN, Spec, raw

generator = np.random.default_rng(0)


def normal(*shape):
    return generator.normal(size=shape).astype(np.float32)


def test_an_elementwise_chain_and_its_reduction_are_one_kernel():
    compiled = check(lambda x: [raw.Sum(raw.Tanh(x * 2 + 1) * x, 1)], normal(9, 70), rtol=1e-5)
    assert len(compiled.kernels) == 1


def test_a_product_takes_its_bias_and_activation_as_an_epilogue():
    w, b = normal(40, 300), normal(300)
    compiled = check(lambda x: [raw.Relu(x @ w + b)], normal(50, 40), rtol=1e-4, atol=1e-4)
    assert [step.split()[0] for step in compiled.steps] == ["product"]


def test_an_optimizer_update_is_one_kernel_in_place():
    w, m, v = (tf.Variable(normal(3000)) for _ in range(3))

    def step(g):
        m.assign(0.9 * m + 0.1 * g)
        v.assign(0.99 * v + 0.01 * g * g)
        w.assign_sub(0.01 * m / (tf.sqrt(tf.abs(v)) + 1e-7))
        return []

    g = normal(3000)
    compiled = Compiled(step, g)
    compiled(g)
    address = w.cell.array.ctypes.data
    compiled(g)
    assert len(compiled.steps) == 1
    assert w.cell.array.ctypes.data == address


def test_a_tensor_read_from_a_variable_keeps_its_value():
    v = tf.Variable(np.zeros(5000, np.float32))
    compiled = Compiled(lambda: [v.read_value(), v.assign_add(tf.ones(5000)).read_value()])
    compiled()
    held, view = v.read_value(), v[10:20]
    before, after = compiled()
    assert (held.numpy()[0], view.numpy()[0], before[0], after[0], v.numpy()[0]) == (1, 1, 1, 2, 2)


def test_variables_can_be_swapped():
    a, b = tf.Variable([1.0, 2.0]), tf.Variable([3.0, 4.0])

    def swap():
        old = a.read_value()
        a.assign(b)
        b.assign(old[::-1])
        return []

    Compiled(swap)()
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([3, 4], [2, 1])


def test_packed_weights_follow_the_variable():
    w, x = tf.Variable(normal(100, 200)), normal(64, 100)
    forward, double = Compiled(lambda x: [x @ w], x), Compiled(lambda: [w.assign(w * 2).read_value()])
    for change in (lambda: None, double, double, lambda: w.assign(normal(100, 200))):
        change()
        np.testing.assert_allclose(forward(x)[0], x @ w.numpy(), atol=1e-3)
    assert len(forward.kernels) == 1


def test_threads_lose_no_update_of_a_variable():
    v = tf.Variable(np.zeros(200_000, np.float32))
    compiled = Compiled(lambda: (v.assign_add(tf.ones(200_000)), [])[1])
    workers = [threading.Thread(target=lambda: [compiled() for _ in range(100)]) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert set(v.numpy()) == {400}


def test_a_new_batch_or_image_size_reuses_the_kernels(monkeypatch):
    filters = normal(3, 3, 16, 32)
    body = lambda x: [raw.Relu(raw.Conv2D(x, filters, strides=[1, 1, 1, 1], padding="VALID"))]  # noqa: E731
    compiled = Compiled(body, specs=[Spec(tf.float32, (UNKNOWN, UNKNOWN, UNKNOWN, 16))])
    compiled(normal(1, 21, 23, 16))
    monkeypatch.setattr(jit, "source", lambda *_: pytest.fail("compiled a new kernel"))
    monkeypatch.setattr(jit.disk_cache, "get", lambda _: None)
    assert compiled(normal(5, 33, 27, 16))[0].shape == (5, 31, 25, 32)


def test_results_do_not_depend_on_the_number_of_threads():
    x, w = normal(700, 900), normal(900, 333)
    compiled = Compiled(lambda x, w: [raw.Softmax(x @ w), raw.Sum(x, 0), raw.Sum(x, [0, 1])], x, w)
    runs = []
    for threads in (1, 2, 5, 0):
        compiler.set_threads(threads)
        runs.append(b"".join(result.tobytes() for result in compiled(x, w)))
    assert len(set(runs)) == 1


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_computes():
    x = normal(1000, 1000)
    compiled = Compiled(lambda x: [x * 2], x)
    compiled(x)
    if (child := os.fork()) == 0:
        os._exit(int(not np.array_equal(compiled(x)[0], x * 2)))
    assert os.waitpid(child, 0)[1] == 0


def test_an_index_out_of_range_names_the_index_and_the_line():
    table, indices = normal(5, 3), np.array([0, 4, -2], np.int32)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"index -2 is not in \[0, 5\).*test_plans.py"):
        Compiled(lambda i: [tf.gather(table, i)], indices)(indices)


def test_a_wrong_shape_is_an_error_that_leaves_the_function_whole():
    compiled = Compiled(lambda a, b: [(a @ b) * 2], specs=[Spec(tf.float32, (UNKNOWN, UNKNOWN))] * 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"MatMul.*3 and 4"):
        compiled(normal(2, 3), normal(4, 5))
    compiled(normal(8, 3), normal(3, 5))
    assert compiled.is_native


def test_ops_without_a_lowering_run_inside_the_plan():
    compiled = check(lambda x: [raw.Cumsum(x * 2, 0) + 1, tf.cast(x, tf.float16) + 1], normal(4, 3), rtol=1e-3)
    assert not compiled.program.eager_ops()


def test_a_tensor_too_large_to_allocate_is_an_error():
    x = normal(1)
    for size in (1 << 21, 1 << 30):
        with pytest.raises(tf.errors.ResourceExhaustedError):
            Compiled(lambda x, size=size: [tf.broadcast_to(x, [size, size]) + x], x)(x)


def test_more_elements_than_an_int32_can_count():
    rows = (1 << 21) + 3
    body = lambda x: [tf.broadcast_to(x, [rows, 1024]) + tf.cast(tf.range(rows)[:, None] % 5, tf.uint8)]  # noqa: E731
    x = np.arange(1024).astype(np.uint8)
    (result,) = Compiled(body, x).program((tf.constant(x),))
    np.testing.assert_array_equal(result[-1], x + (rows - 1) % 5)


def test_a_long_run_of_views_that_do_not_compose():
    def shuffle(x):
        for _ in range(600):
            x = tf.reshape(tf.transpose(x), [6, 35])
        return [x]

    check(shuffle, normal(6, 35))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fork_waits_for_a_plan_that_another_thread_is_making(monkeypatch):
    x, entered, bind = normal(3), threading.Event(), program.bind
    compiled = Compiled(lambda x: [x * 2], x)
    monkeypatch.setattr(program, "bind", lambda *args: (entered.set(), time.sleep(0.1), bind(*args))[-1])
    thread = threading.Thread(target=compiled, args=[x])
    thread.start()
    entered.wait()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(int(not np.array_equal(compiled(x)[0], x * 2)))
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_segment_ids_are_checked_although_the_result_is_empty():
    x, ids = normal(1, 5), np.zeros(1, np.int32)
    with pytest.raises(tf.errors.InvalidArgumentError):
        Compiled(lambda x, ids: [tf.math.unsorted_segment_sum(x, ids, 0)], x, ids)(x, ids)


def test_a_segment_sum_into_one_row_loses_nothing_between_threads():
    arrays = np.ones(300_000, np.float32), np.int32(1)
    compiled = Compiled(lambda x, i: [tf.math.unsorted_segment_sum(x, tf.fill([300_000], i), 2)], *arrays)
    assert [compiled(*arrays)[0][1] for _ in range(10)] == [300_000] * 10


def test_sequences_of_any_length_share_their_kernels(monkeypatch):
    kernels, compile_kernel = set(), jit.compile_kernel
    monkeypatch.setattr(
        jit, "compile_kernel", lambda kernel, target: kernels.add(kernel) or compile_kernel(kernel, target)
    )
    compiled = Compiled(lambda x: [raw.Softmax(x * 2)], specs=[Spec(tf.float32, (UNKNOWN, UNKNOWN))])
    for length in range(70, 170):
        compiled(normal(9, length))
    assert len(kernels) == len(compiled.kernels) // 100


def test_plans_share_the_packed_weights_that_they_have_in_common():
    first, second = tf.Variable(normal(300, 200)), tf.Variable(normal(200, 1000))
    body = lambda x: [tf.reduce_sum(tf.reshape(x @ first, [-1, 20, 200]), 1) @ second]  # noqa: E731
    compiled = Compiled(body, specs=[Spec(tf.float32, (UNKNOWN, 300))])
    for rows in (20, 800, 20, 800):
        first.assign(first * 0.5)
        x = normal(rows, 300)
        np.testing.assert_allclose(compiled(x)[0], body(tf.constant(x))[0], atol=0.05)
    (shared,), (again, own) = (plan.preludes for plan in compiled.program.plans())
    assert again is shared
    assert set(own.digests).isdisjoint(shared.digests)


def test_packed_weights_are_not_shared_with_a_plan_for_a_variable_of_another_shape():
    fixed, growing = tf.Variable(normal(300, 200)), tf.Variable(normal(300, 100), shape=[300, None])
    compiled = Compiled(lambda x: [x @ fixed, x @ growing], x := normal(40, 300))
    compiled(x)
    growing.assign(normal(300, 150))
    for got, weights in zip(compiled(x), (fixed, growing), strict=True):
        np.testing.assert_allclose(got, x @ weights.numpy(), atol=1e-3)
