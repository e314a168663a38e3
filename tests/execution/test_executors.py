import gc
import pickle
import random
import threading
import tracemalloc

import numpy as np
import pytest

import tinflow as tf
from tinflow import runtime
from tinflow_env.threads import Thread
from tinflow_runtime.core import raw

from .conftest import CPU0, CPU1, PATIENCE, Gate, failing_op, run_script

IA, Cancelled = tf.errors.InvalidArgumentError, tf.errors.CancelledError


@pytest.fixture
def executor(context):
    with runtime.executor_scope(runtime.AsyncExecutor()) as made:
        yield made


def still_blocked(thread):
    with pytest.raises(tf.errors.DeadlineExceededError):
        thread.join(0.05)


def test_a_pending_handle_answers_what_is_known_at_dispatch(executor, gate):
    unknown = gate([1.0, 2.0])
    product = tf.ones([2, 3]) @ tf.ones([3, 4])
    copy = runtime.copy_to_device(product, "cpu:1")
    assert (unknown.dtype, unknown.device, copy.shape, copy.device) == (tf.float32, CPU0, (2, 4), CPU1)
    readers = [Thread("reader", read) for read in (lambda: unknown.shape, lambda: runtime.memory_size(copy))]
    for reader in readers:
        still_blocked(reader)
    gate.open()
    assert [reader.join(PATIENCE) for reader in readers] == [(2,), 32]
    assert (float(product[0, 0]), copy.backing_device) == (3, CPU1)


def test_ops_run_in_order_with_variables_tapes_and_functions(executor):
    variable, double = tf.Variable(1.0), tf.function(lambda x: x * 2)
    for step in range(20):
        variable.assign(double(variable + step) % 1000)
    expected = 1
    for step in range(20):
        expected = (expected + step) * 2 % 1000
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.exp(double(variable) * 0) * variable * tf.ones([3]))
    assert (variable.numpy(), tape.gradient(loss, variable).numpy()) == (expected, 1)


def restored(path):
    checkpoint = tf.train.Checkpoint(v=tf.Variable(0.0))
    checkpoint.read(path)
    return checkpoint.v.numpy()


def reloaded(variable, folder):
    module = tf.Module()
    module.v = variable
    tf.saved_model.save(module, folder)
    return tf.saved_model.load(folder).v.numpy()


@pytest.mark.parametrize(
    "read",
    [
        lambda variable, _: variable.numpy(),
        lambda variable, _: float(variable),
        lambda variable, _: pickle.loads(pickle.dumps(variable)).numpy(),
        lambda variable, path: restored(tf.train.Checkpoint(v=variable).write(path)),
        reloaded,
    ],
)
def test_every_way_to_read_a_variable_sees_the_queued_updates(executor, gate, tmp_path, read):
    variable = tf.Variable(1.0)
    gate()
    variable.assign(2.0)
    threading.Timer(0.3, gate.open).start()
    assert read(variable, str(tmp_path / "saved")) == 2


def test_executors_run_in_parallel_and_handles_cross(executor, gate):
    blocked = gate(2.0)
    with runtime.executor_scope(runtime.AsyncExecutor()):
        assert tf.add(1, 2).numpy() == 3
        crossed = blocked * 3
    on_the_default_path = Thread("sync", lambda: (crossed + 1, tf.function(lambda x: -x)(crossed)))
    still_blocked(on_the_default_path)
    gate.open()
    assert [x.numpy() for x in on_the_default_path.join(PATIENCE)] == [7, -6]


def test_a_sync_executor_raises_at_the_call_and_keeps_no_error(context):
    with pytest.raises(IA):
        failing_op()
    context.wait()
    assert tf.add(1, 2).numpy() == 3


def test_errors_found_at_dispatch_raise_at_the_call(executor):
    with pytest.raises(IA, match="never promoted"):
        raw.AddV2(tf.constant(1), tf.constant(1.0))
    with pytest.raises(IA, match="no attr"):
        raw.Neg(1, nonsense=1)
    x = tf.constant(1)
    with pytest.raises(IA, match="no device"), tf.device("/job:worker"):
        raw.Neg(x)
    executor.wait()


def test_a_failure_poisons_until_it_is_cleared(executor, context, gate):
    early = tf.add(1, 2)
    gate()
    bad, unrelated = tf.ones([2, 3]) @ tf.ones([2, 3]), tf.add(3, 4)
    gate.open()
    poisoned = [bad.numpy, unrelated.numpy, lambda: unrelated.shape]
    for action in [*poisoned, executor.wait, executor.wait, context.wait, lambda: tf.add(1, 1)]:
        with pytest.raises(IA, match="MatMul"):
            action()
    assert (early.numpy(), bad.dtype, bad.device) == (3, tf.float32, CPU0)
    tf.experimental.async_clear_error()
    for action in [*poisoned, lambda: -unrelated]:
        with pytest.raises(IA, match="MatMul"):
            action()
    assert (early + 1).numpy() == 4
    context.wait()


def test_the_limit_blocks_the_producer(context, gate):
    executor = runtime.AsyncExecutor(in_flight_limit=2)

    def produce():
        with runtime.executor_scope(executor):
            return tf.add(2, 2)

    with runtime.executor_scope(executor):
        gate()
    produce()
    producer = Thread("producer", produce)
    still_blocked(producer)
    assert executor.in_flight == 2
    gate.open()
    assert producer.join(PATIENCE).numpy() == 4


def test_memory_stays_flat_under_a_fast_producer(context):
    megabyte, weights = np.ones((512, 512), np.float32), tf.ones([512, 128])

    def peak(steps):
        total = tf.zeros([])
        tracemalloc.reset_peak()
        with runtime.executor_scope(runtime.AsyncExecutor(in_flight_limit=4)) as executor:
            for _ in range(steps):
                total = total + tf.reduce_max(tf.constant(megabyte) @ weights)
                assert executor.in_flight <= 4
        assert total.numpy() == 512 * steps
        return tracemalloc.get_traced_memory()[1]

    peak(2)
    tracemalloc.start()
    try:
        assert peak(200) < 8 * megabyte.nbytes
    finally:
        tracemalloc.stop()


def test_a_wait_covers_only_what_came_before(executor, gate):
    gate()
    waiter = Thread("waiter", executor.wait)
    still_blocked(waiter)
    later = Gate()
    later()
    gate.open()
    waiter.join(PATIENCE)
    assert executor.in_flight == 1
    later.open()


def test_readers_of_a_dropped_executor_do_not_hang(context, gate):
    with runtime.executor_scope(runtime.AsyncExecutor()):
        result = gate() + 1
    gc.collect()
    gate.open()
    assert result.numpy() == 2


def test_an_op_cannot_wait_for_its_own_executor(executor):
    with pytest.raises(tf.errors.UnknownError, match="its own executor"):
        tf.py_function(executor.wait, [], [])
        executor.wait()


def test_async_scope_waits_only_on_a_normal_exit(gate):
    tf.config.experimental.set_synchronous_execution(False)
    try:
        with pytest.raises(KeyError), tf.experimental.async_scope():
            gate()
            raise KeyError
        gate.open()
        with pytest.raises(IA), tf.experimental.async_scope():
            failing_op()
        with pytest.raises(IA):
            tf.test.experimental.sync_devices()
        tf.experimental.async_clear_error()
        failing_op()
    finally:
        with pytest.raises(IA):
            tf.config.experimental.set_synchronous_execution(True)
    tf.test.experimental.sync_devices()


def test_the_error_of_a_dropped_executor_reaches_the_contexts_wait(context):
    with runtime.executor_scope(runtime.AsyncExecutor()):
        failing_op()
    for thread in threading.enumerate():
        if thread.name == "tinflow-executor":
            thread.join(PATIENCE)
    gc.collect()
    with pytest.raises(IA):
        context.wait()


def test_cancelling_runs_each_callback_once_and_reaches_children():
    manager, calls = runtime.CancellationManager(), []
    grandchild = runtime.CancellationManager(runtime.CancellationManager(manager))
    kept, withdrawn = manager.new_token(), manager.new_token()
    assert manager.register(kept, lambda: calls.append("kept"))
    assert manager.register(withdrawn, lambda: calls.append("withdrawn"))
    assert manager.deregister(withdrawn)
    gc.collect()
    manager.cancel()
    manager.cancel()
    assert not manager.register(manager.new_token(), lambda: calls.append("late"))
    assert not manager.deregister(kept)
    assert calls == ["kept"]
    assert grandchild.is_cancelled
    assert runtime.CancellationManager(manager).is_cancelled


def test_deregister_waits_for_the_callbacks_and_try_deregister_does_not():
    manager, started, finish = runtime.CancellationManager(), threading.Event(), threading.Event()
    token = manager.new_token()
    manager.register(token, lambda: (manager.deregister(token), started.set(), finish.wait(PATIENCE)))
    canceller = Thread("canceller", manager.cancel)
    assert started.wait(PATIENCE)
    assert not manager.try_deregister(token)
    waiter = Thread("waiter", lambda: manager.deregister(token))
    still_blocked(waiter)
    finish.set()
    assert waiter.join(PATIENCE) is False
    canceller.join(PATIENCE)


@tf.function
def lonely_collective(x, key=70):
    keys = {"group_size": 2, "group_key": key, "instance_key": 0, "subdiv_offsets": ()}
    return raw.CollectiveReduce(x, merge_op="Add", final_op="Id", **keys)


@pytest.mark.parametrize("blocker", ["collective", "input", "limit"])
def test_a_blocked_op_is_cancelled(context, gate, blocker):
    manager, full = runtime.CancellationManager(), runtime.AsyncExecutor(in_flight_limit=1)
    with runtime.executor_scope(full):
        pending = gate()

    def blocked():
        with runtime.cancellation_scope(manager):
            if blocker == "limit":
                with runtime.executor_scope(full):
                    return tf.add(1, 2)
            return lonely_collective(tf.constant(1.0)) if blocker == "collective" else -pending

    thread = Thread("blocked", blocked)
    still_blocked(thread)
    manager.cancel()
    with pytest.raises(Cancelled):
        thread.join(PATIENCE)


def test_an_op_that_has_not_started_is_cancelled(executor, gate):
    manager, variable = runtime.CancellationManager(), tf.Variable(1.0)
    gate()
    with runtime.cancellation_scope(manager):
        variable.assign(2.0)
    manager.cancel()
    gate.open()
    with pytest.raises(Cancelled):
        executor.wait()
    executor.clear_error()
    assert variable.numpy() == 1


def test_eight_threads_with_failures_and_cancellation_lose_no_error():
    context, shared = runtime.Context(2), [runtime.AsyncExecutor(limit) for limit in (0, 1, 4)]
    exchange = [tf.constant(0.0)]

    def work(seed):
        rng, own, results = random.Random(seed), runtime.AsyncExecutor(4), []
        with context:
            for step in range(120):
                executor, manager = rng.choice([own, *shared]), runtime.CancellationManager()
                kind = rng.choices(["good", "borrowed", "failing", "blocked"], [10, 4, 1, 1])[0]
                if kind == "blocked":
                    threading.Timer(0.002, manager.cancel).start()
                try:
                    with runtime.executor_scope(executor), runtime.cancellation_scope(manager):
                        if kind == "failing":
                            result = failing_op()
                        elif kind == "blocked":
                            result = lonely_collective(tf.constant(1.0), 100 + seed)
                        else:
                            result = exchange[0] = (exchange[0] if kind == "borrowed" else tf.ones([])) * 0 + step
                    results.append((kind, step, result))
                    if kind == "blocked":
                        result.numpy()  # So that the next one cannot meet it.
                except (IA, Cancelled):
                    executor.clear_error()
        outcomes = []
        for kind, step, result in results:
            try:
                assert result.numpy() == step
                outcomes.append((kind, "value"))
            except (IA, Cancelled):
                outcomes.append((kind, "error"))
        return outcomes

    for seed in range(8):
        lonely_collective.get_concrete_function(tf.TensorSpec([]), 100 + seed)
    threads = [Thread("stress", lambda seed=seed: work(seed), daemon=True) for seed in range(8)]
    seen = {outcome for thread in threads for outcome in thread.join(PATIENCE)}
    assert seen >= {("good", "value"), ("failing", "error"), ("blocked", "error")}
    assert not seen & {("failing", "value"), ("blocked", "value")}


def test_a_forked_child_computes_and_the_interpreter_exits_with_work_queued():
    result = run_script("""
import os, threading
replicas = runtime.replicas(2)
def both():
    with replicas.scope():
        return [int(x) for x in replicas.unpack(replicas.sum([replicas.pack([1, 2])])[0])]
both()
tf.config.experimental.set_synchronous_execution(False)
ready = tf.add(1, 2)
int(ready)
started = threading.Event()
tf.py_function(lambda: (started.set(), threading.Event().wait()), [], [])
queued = [ready + step for step in range(1000)]
started.wait()
if not os.fork():
    try:
        queued[0].numpy()
    except tf.errors.AbortedError:
        print(int(ready * 2), both(), flush=True)
    os._exit(0)
os.wait()
""")
    assert (result.returncode, result.stdout) == (0, "6 [3, 3]\n"), result.stderr
