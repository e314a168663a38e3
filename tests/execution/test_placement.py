import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest

import tinflow as tf
from tinflow import runtime
from tinflow_env.threads import Thread
from tinflow_runtime.core import Op, current, raw, wrap

from .conftest import CPU0, CPU1, PREFIX, run_script

IA, NF = tf.errors.InvalidArgumentError, tf.errors.NotFoundError


def on(name, make=lambda: tf.add(1.0, 2.0)):
    with tf.device(name):
        return make()


@pytest.mark.parametrize(
    ("text", "canonical"),
    [("CPU", "/device:CPU:*"), ("cpu:1", "/device:CPU:1"), ("/cpu:1", "/device:CPU:1"), (CPU0, CPU0), ("", ""),
     ("/task:*/device:GPU:*", "/device:GPU:*"), ("/task:2/job:a", "/job:a/task:2")],
)  # fmt: skip
def test_names_are_made_canonical(text, canonical):
    assert tf.DeviceSpec.from_string(text).to_string() == canonical


@pytest.mark.parametrize("name", ["FOO:0", "/device:CPU", "/cpu:0/gpu:1", "/task:x", "/job", "cpu:-1", 3])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(ValueError, match="device"):
        tf.device(name)


def test_scopes_merge_and_none_clears(context):
    with tf.device("cpu:1"):
        assert on("/job:localhost").device == on("CPU").device == CPU1
        assert on("cpu:0").device == on(None).device == CPU0
        assert tf.constant(1).device == CPU1
    with tf.Graph().as_default(), tf.device("/job:a/cpu:1"):
        assert on("/task:3/device:GPU:*").device == "/job:a/task:3/device:GPU:1"
        assert on(None).device == ""


def test_the_default_path_has_no_dispatcher():
    with tf.device("cpu:0"):
        assert current().dispatcher is not None
        with tf.device(None):
            assert current().dispatcher is None
    tf.config.experimental.set_device_policy("warn")
    tf.config.experimental.set_device_policy(None)
    assert current().dispatcher is None


def test_a_resource_draws_its_ops_and_an_ordinary_input_does_not():
    with runtime.Context(2):
        variable, x = on("cpu:1", lambda: tf.Variable(1.0)), on("cpu:1")
        assert on("cpu:0", lambda: raw.ReadVariableOp(variable.handle, dtype=tf.float32)).device == CPU1
        assert (x + x).device == CPU0
    assert raw.ReadVariableOp(variable.handle, dtype=tf.float32).device == CPU1
    with tf.GradientTape() as tape:
        y = tf.function(lambda: variable * variable * x)()
    assert tape.gradient(y, variable).numpy() == 6


def test_soft_placement(context):
    assert on("gpu:0").device == on("cpu:7").device == CPU0
    with pytest.raises(IA, match="no device"):
        on("/job:worker")
    context.soft_placement = False
    for name in ("gpu:0", "cpu:7", "/job:worker"):
        with pytest.raises(IA, match="no device"):
            on(name)


def test_placements_are_logged(capsys):
    tf.debugging.set_log_device_placement(True)
    try:
        tf.add(1, 2)
    finally:
        tf.debugging.set_log_device_placement(False)
    assert capsys.readouterr().err == f"Executing op AddV2 in device {CPU0}\n"


@pytest.mark.parametrize("soft", [True, False])
def test_policies(context, capsys, soft):
    context.soft_placement = soft
    floats, ints = on("cpu:1"), on("cpu:1", lambda: tf.add(1, 2))
    assert (-floats).numpy() == -3
    assert not capsys.readouterr().err
    with runtime.policy_scope("warn"):
        assert (-floats).numpy() == -3
    assert CPU1 in capsys.readouterr().err
    with runtime.policy_scope("explicit"):
        assert (-tf.identity(floats)).numpy() == -3
        with pytest.raises(IA, match="conflicting devices"):
            _ = -ints
    with runtime.policy_scope("silent_for_int32"):
        assert (-ints).numpy() == -3
        with pytest.raises(IA, match="conflicting devices"):
            _ = -floats
    with pytest.raises(ValueError, match="silent_for_int32"):
        runtime.policy_scope("loud")


def test_settings_belong_to_a_thread(context):
    def look():
        with context:
            experimental = tf.config.experimental
            return tf.add(1, 2).device, experimental.get_device_policy(), experimental.get_synchronous_execution()

    with tf.device("cpu:1"), runtime.policy_scope("warn"), runtime.executor_scope(runtime.AsyncExecutor()):
        assert look() == (CPU1, "warn", False)
        assert Thread("other", look).join() == (CPU0, "silent", True)


def test_contexts_coexist_and_outlive_their_ops_and_handles():
    context = runtime.Context(3, executor=runtime.AsyncExecutor(), policy="warn")
    with context:
        pending = on("cpu:2")
        with runtime.Context(2):
            assert on("cpu:2").device == CPU0
    builder, alive = context.operation("Neg"), weakref.ref(context)
    assert pending.numpy() == 3
    del context, builder
    gc.collect()
    assert alive() is not None
    del pending
    gc.collect()
    assert alive() is None
    with pytest.raises(IA, match="CPU:0"):
        runtime.Context(0)


def test_thread_counts():
    from tinflow_runtime import compiler

    default, threading = compiler.threads(), tf.config.threading
    threading.set_intra_op_parallelism_threads(3)
    try:
        with runtime.Context(threads=1):
            assert compiler.threads() == 1
        assert compiler.threads() == threading.get_intra_op_parallelism_threads() == 3
    finally:
        threading.set_intra_op_parallelism_threads(0)
    assert compiler.threads() == default


def test_the_cpu_is_split_before_first_use():
    result = run_script("""
cpu, = tf.config.list_physical_devices()
split = lambda n: tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * n)
split(3)
split(2)
with tf.device("cpu:1"):
    print(tf.add(1, 2).device)
split(2)
try:
    split(3)
except RuntimeError:
    print([device.name for device in tf.config.list_logical_devices()])
""")
    assert result.stdout == f"{CPU1}\n['/device:CPU:0', '/device:CPU:1']\n", result.stderr


class Padded(runtime.Device):
    def layout(self, tensor):
        return tuple(-(-size // 8) * 8 for size in tensor.dims)


@runtime.register_kernel("Neg", "NPU", T=[tf.float32])
def _negate(args, attrs):
    return [wrap(-args[0].array, tf.float32)]


@runtime.register_kernel("Shape", "NPU", on_host=True)
def _shape(args, attrs):
    return [wrap(args[0].dims, attrs["out_type"])]


def test_an_op_takes_the_best_device_that_has_a_kernel():
    npu = f"{PREFIX}NPU:0"
    with runtime.Context([runtime.Device("CPU"), Padded("NPU")]) as context:
        x = raw.Neg([[1.0, 2.0, 3.0]])
        assert (x.device, x.backing_device, x.shape) == (npu, npu, (1, 3))
        assert (runtime.debug_info(x).rank, runtime.debug_info(x).dims) == (2, (8, 8))
        assert (raw.Shape(x).device, raw.Shape(x).backing_device) == (npu, CPU0)
        assert raw.Neg(1).device == on(npu, lambda: raw.Neg(1)).device == CPU0
        context.soft_placement = False
        with pytest.raises(IA, match="no kernel"):
            on(npu, lambda: raw.Neg(1))


def test_an_allowed_dtype_without_a_kernel_is_not_found():
    Op("OnlyOnNpu(x: T) -> y: T", None)
    runtime.register_kernel("OnlyOnNpu", "NPU", T=[tf.float32])(_negate)
    try:
        with runtime.Context([runtime.Device("CPU"), runtime.Device("NPU")]):
            assert raw.OnlyOnNpu(1.0).numpy() == -1
            with pytest.raises(NF, match="int32"):
                raw.OnlyOnNpu(1)
    finally:
        del raw.OnlyOnNpu


def test_the_can_run_check_asks_only_the_registry():
    runtime.check_can_run("Neg", {"T": tf.float32}, "NPU")
    runtime.check_can_run("MatMul", {"T": tf.float32}, "CPU")
    for name, dtype, kind in [("Neg", tf.int32, "NPU"), ("MatMul", tf.string, "CPU"), ("Nope", tf.int32, "CPU")]:
        with pytest.raises(NF):
            runtime.check_can_run(name, {"T": dtype}, kind)


def test_memory_queries_and_copies(context):
    x = tf.transpose(tf.constant([[1, 2, 3], [4, 5, 6]]))
    assert (runtime.memory_size(x), runtime.debug_info(x).dims) == (24, (3, 2))
    pointer = runtime.device_pointer(x)
    assert (ctypes.c_int32 * 6).from_address(pointer)[:] == [1, 4, 2, 5, 3, 6]
    same, moved = runtime.copy_to_device(x, CPU0), runtime.copy_to_device(x, "cpu:1")
    assert same is not x
    assert runtime.device_pointer(same) == runtime.device_pointer(x) == pointer
    assert (moved.device, moved.backing_device, runtime.debug_info(moved).dims) == (CPU1, CPU1, (3, 2))
    x.numpy()[0] = 9
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(moved))[0], [1, 4])
    with pytest.raises(IA, match="plain data"):
        runtime.device_pointer(tf.constant("a"))


def test_clearing_the_caches_restarts_seeded_random_ops(context):
    def draw():
        return raw.RandomUniform([4], dtype=tf.float32, seed=1, seed2=2).numpy().tolist()

    context.clear_caches()
    first = draw()
    assert draw() != first
    context.clear_caches()
    assert draw() == first
