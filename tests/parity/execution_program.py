"""Prints what the library named on the command line does under each process-wide setting."""

import importlib
import sys
import threading


def outcome(compute):
    """A result as plain data, or the status or class of its error."""

    def plain(value):
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            return [plain(item) for item in value]
        if hasattr(value, "numpy"):
            array = value.numpy()
            return value.dtype.name, array.tolist() if hasattr(array, "tolist") else array
        return value

    try:
        return plain(compute())
    except Exception as error:
        return f"raises {getattr(error, 'error_code', type(error).__name__)}"


def main(tf):
    config, experimental = tf.config, tf.config.experimental

    def show(*computations):
        for compute in computations:
            print(compute.__code__.co_firstlineno, outcome(compute))

    def on(name, make=lambda: tf.add(1.0, 2.0)):
        with tf.device(name):
            return make()

    def split(count, **options):
        config.set_logical_device_configuration(cpu, [config.LogicalDeviceConfiguration(**options)] * count)

    (cpu,) = config.list_physical_devices("CPU")
    config.threading.set_intra_op_parallelism_threads(1)
    show(
        lambda: (cpu, config.list_physical_devices("GPU"), config.get_logical_device_configuration(cpu)),
        lambda: config.threading.get_intra_op_parallelism_threads(),
        lambda: split(1, memory_limit=5),
        lambda: split(2),
        lambda: (config.list_logical_devices(), config.get_logical_device_configuration(cpu)),
        lambda: split(2),
        lambda: split(3),
    )

    for soft in (True, False):
        config.set_soft_device_placement(soft)
        for name in ("CPU", "cpu:1", "/cpu:7", "/gpu:0", "/device:*:1", "/job:localhost", "/job:a", "/task:3", "X:0"):
            show(lambda name=name: (soft, name, on(name).device))  # noqa: B023
    config.set_soft_device_placement(True)

    variable, floats, ints = on("cpu:1", lambda: tf.Variable(1.0)), on("cpu:1"), on("cpu:1", lambda: tf.add(1, 2))
    show(
        lambda: [on("cpu:1", lambda name=name: on(name)).device for name in ("/job:localhost", "cpu:0", None)],
        lambda: (variable.device, floats.device, floats.backing_device, (floats + floats).device),
        lambda: on("cpu:0", lambda: tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=tf.float32)).device,
        lambda: on("cpu:1", lambda: (tf.constant(5.0).device, tf.function(lambda x: x + 1)(floats).device)),
    )
    for policy in ("silent", "warn", "explicit", "silent_for_int32", "loud", None):
        show(
            lambda policy=policy: (experimental.set_device_policy(policy), experimental.get_device_policy()),
            lambda: tf.negative(floats),
            lambda: tf.negative(ints),
            lambda: tf.identity(floats).device,
        )

    experimental.set_synchronous_execution(False)
    release, early, matrix = threading.Event(), tf.add(1, 2), tf.ones([2, 3])
    tf.py_function(lambda: release.wait() and None, [], [])
    bad, unrelated = tf.raw_ops.MatMul(a=matrix, b=matrix), tf.negative(early)
    release.set()
    show(
        lambda: experimental.get_synchronous_execution(),
        lambda: bad.numpy(),
        lambda: unrelated.numpy(),
        lambda: (early, bad.dtype.name, bad.device),
        lambda: tf.negative(early),
        lambda: tf.experimental.async_clear_error(),
        lambda: tf.negative(early),
        lambda: bad.numpy(),
        lambda: tf.raw_ops.AddV2(x=early, y=matrix),
    )

    def failing_scope():
        with tf.experimental.async_scope():
            tf.raw_ops.MatMul(a=matrix, b=matrix)

    show(
        failing_scope, lambda: tf.experimental.async_clear_error(), lambda: experimental.set_synchronous_execution(True)
    )


if __name__ == "__main__":
    main(importlib.import_module(sys.argv[1]))
