"""Devices, asynchronous execution, callbacks and DLPack behave as in TensorFlow."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow

import tinflow

from .execution_program import outcome


def assert_agree(compute):
    assert outcome(lambda: compute(tinflow)) == outcome(lambda: compute(tensorflow))


def test_devices_policies_and_asynchronous_execution():
    """These settings last for a process, so each library gets its own."""
    program = Path(__file__).with_name("execution_program.py")
    ours, theirs = (
        subprocess.run([sys.executable, program, name], stdout=subprocess.PIPE, text=True, check=True).stdout
        for name in ("tinflow", "tensorflow")
    )
    assert ours.splitlines() == theirs.splitlines()


NAMES = [
    "", "CPU", "cpu:1", "/cpu:1", "/gpu", "/device:GPU:*", "/job:a/replica:1/task:2/device:cpu:0", "/job:*", "job:a",
    "/device:FOO:0", "FOO:0", "/device:CPU", "/cpu:0/gpu:1", "/device:*:1", "/device:CPU:x", "/task:x", "/job", "TPU:0",
    "//cpu:0/",
]  # fmt: skip


@pytest.mark.parametrize("name", NAMES)
def test_device_spec(name):
    def compute(tf):
        spec, base = tf.DeviceSpec.from_string(name), tf.DeviceSpec("b", task=3, device_type="gpu", device_index=2)
        merged = base.make_merged_spec(spec)
        return repr(spec), spec.to_string(), merged.to_string(), merged == base, spec.replace(task=1).to_string()

    assert_agree(compute)


def test_device_scopes_in_a_graph():
    def compute(tf):
        with tf.Graph().as_default(), tf.device("/job:a/cpu:1"):
            with tf.device("/task:3/device:GPU:*"):
                merged = tf.constant(1)
            with tf.device(None):
                return merged.device, tf.constant(1).device

    assert_agree(compute)


def raising(error):
    def callback(x):
        raise error

    return callback


CALLBACKS = {
    "one": (lambda x: x * 2, "float32"),
    "several": (lambda x: (x, np.int64(3), "text"), ["float32", "int64", "string"]),
    "a list of one": (lambda x: [x], ["float32"]),
    **{
        error.__name__: (raising(error), "float32")
        for error in (ValueError, TypeError, MemoryError, NotImplementedError, KeyError)
    },
}


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("kind", ["py_function", "numpy_function"])
@pytest.mark.parametrize("name", CALLBACKS)
def test_callbacks(name, kind, traced):
    callback, names = CALLBACKS[name]

    def compute(tf):
        shapes = []

        def body(x):
            result = getattr(tf, kind)(callback, [x], tf.nest.map_structure(tf.as_dtype, names))
            shapes.extend(y.shape.rank for y in tf.nest.flatten(result))
            return result

        return (tf.function(body, autograph=False) if traced else body)(tf.constant([1.0, 2.0])), shapes

    assert_agree(compute)


@pytest.mark.parametrize("kind", ["py_function", "numpy_function"])
@pytest.mark.parametrize("callback", [raising(StopIteration), lambda x: None, lambda x: "text"])
def test_traced_callbacks_that_fail(kind, callback):
    assert_agree(lambda tf: tf.function(lambda: getattr(tf, kind)(callback, [1.0], tf.float32), autograph=False)())


@pytest.mark.parametrize("traced", [False, True])
def test_the_gradient_of_py_function(traced):
    def compute(tf):
        @tf.py_function(Tout=[tf.float32, tf.float32])
        def callback(x, y, unused):
            return x * x * y, y

        def body(*inputs):
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                result = callback(*inputs)[0]
            return tape.gradient(result, inputs[:2])

        return (tf.function(body) if traced else body)(tf.constant([1.0, 2.0]), tf.constant(3.0), tf.constant(4.0))

    assert_agree(compute)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "bfloat16", "float32", "complex128"])
@pytest.mark.parametrize(("producer", "consumer"), [(tinflow, tensorflow), (tensorflow, tinflow)])
def test_dlpack_between_the_two(dtype, producer, consumer):
    # TensorFlow insists on aligned memory when it reads a tensor, which an array that it allocated has.
    source = tensorflow.cast([[1, 0, 2], [3, 4, 0]], dtype)
    x = producer.experimental.dlpack.from_dlpack(tensorflow.experimental.dlpack.to_dlpack(source))
    y = consumer.experimental.dlpack.from_dlpack(producer.experimental.dlpack.to_dlpack(x))
    assert outcome(lambda: y) == outcome(lambda: source)


def test_dlpack_refusals():
    def twice(tf):
        capsule = tf.experimental.dlpack.to_dlpack(tf.ones([2]))
        return [tf.experimental.dlpack.from_dlpack(capsule) for _ in range(2)]

    assert_agree(twice)
    assert_agree(lambda tf: tf.experimental.dlpack.from_dlpack(np.ones((2, 3)).T.__dlpack__()))
    assert_agree(lambda tf: tf.experimental.dlpack.to_dlpack(tf.Variable(1.0)))
    assert_agree(lambda tf: (tf.ones([2]).__dlpack_device__(), np.from_dlpack(tf.ones([2])).flags.writeable))
