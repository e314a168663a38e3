"""Kernels that take a few rows, or one image, through several passes in turn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinflow as tf
from tests.compiler.support import Compiled, check
from tinflow_runtime import compiler
from tinflow_runtime.compiler.cpu import jit
from tinflow_runtime.core import UNKNOWN, Spec

generator = np.random.default_rng(0)


def weights(*shape):
    return (generator.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def dense(window, outputs, stride=1):
    def build(channels):
        filters, bias = weights(window, window, channels, outputs), weights(outputs)
        return lambda x: tf.tanh(tf.nn.conv2d(x, filters, stride, "SAME") + bias), outputs

    return build


def depthwise(channels):
    filters = weights(3, 3, channels, 1)
    return lambda x: x + tf.nn.depthwise_conv2d(x, filters, [1, 1, 1, 1], "SAME"), channels


def same_channels(layer):
    return lambda channels: (layer, channels)


LAYERS = {
    "3x3": dense(3, 32),
    "strided": dense(3, 24, 2),
    "1x1": dense(1, 48),
    "depthwise": depthwise,
    "pool": same_channels(lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME")),
    "softmax": same_channels(lambda x: 9 * tf.nn.softmax(x)),
    "excite": same_channels(lambda x: x * tf.sigmoid(tf.reduce_mean(x, [1, 2], keepdims=True))),
    "across images": same_channels(lambda x: x - tf.reduce_mean(x, 0)),
    "next image": same_channels(lambda x: x + tf.roll(x, 1, 0)),
    "reversed": same_channels(lambda x: x + x[::-1]),
}


def network(names, channels, kept=()):
    layers = []
    for name in names:
        layer, channels = LAYERS[name](channels)
        layers.append(layer)

    def body(x):
        results = [x := layer(x) for layer in layers]
        return [x, *(results[index] for index in kept)]

    return body


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(sorted(LAYERS)), min_size=3, max_size=7),
    st.sampled_from([1, 4, 9, 24]),
    st.tuples(st.integers(6, 20), st.integers(6, 20)),
    st.sets(st.integers(0, 2)),
)
def test_random_networks(names, batch, image, kept):
    x = generator.normal(size=(batch, *image, 32)).astype(np.float32)
    check(network(names, 32, sorted(kept)), x, rtol=1e-4, atol=1e-4)


def test_a_large_batch_goes_through_image_by_image():
    x = generator.normal(size=(64, 24, 24, 32)).astype(np.float32)
    compiler.set_threads(2)
    try:
        compiled = check(network(["3x3", "1x1", "depthwise", "1x1", "pool"], 32), x, rtol=1e-4, atol=1e-4)
    finally:
        compiler.set_threads(0)
    assert "bundle" in compiled.steps
    assert next(iter(compiled.program.plans())).arena_bytes < x.nbytes // 2


def test_a_batch_of_one_leaves_the_kernels_for_larger_ones(monkeypatch):
    body = network(["3x3", "1x1", "depthwise", "pool"], 32)
    compiled = Compiled(body, specs=[Spec(tf.float32, (UNKNOWN, 20, 20, 32))])
    compiled(np.ones((1, 20, 20, 32), np.float32))
    monkeypatch.setattr(jit, "source", lambda *_: pytest.fail("compiled a new kernel"))
    monkeypatch.setattr(jit.disk_cache, "get", lambda _: None)
    assert compiled(np.ones((3, 20, 20, 32), np.float32))[0].shape == (3, 20, 20, 48)


def test_the_first_of_two_failed_checks_is_reported():
    table, ids = np.arange(3200, dtype=np.int32).reshape(50, 64) // 64, np.ones(4096, np.int32)
    ids[7] = 99
    compiled = Compiled(lambda ids: [rows := tf.gather(table, ids), 1000 // tf.reduce_max(rows, 1)], ids)
    with pytest.raises(tf.errors.InvalidArgumentError, match="index 99"):
        compiled(ids)
