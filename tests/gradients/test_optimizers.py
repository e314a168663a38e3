"""The optimizers against their formulas. The parity tests compare them with Keras."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinflow as tf

GRADIENTS = np.random.default_rng(0).normal(size=(5, 3, 2))


def momentum(nesterov):
    w, velocity = np.ones((3, 2)), 0
    for g in GRADIENTS:
        velocity = 0.9 * velocity - 0.125 * g
        w += 0.9 * velocity - 0.125 * g if nesterov else velocity
    return w


def adam(decay=0.0, amsgrad=False):
    w, m, v, peak = np.ones((3, 2)), 0, 0, 0
    for t, g in enumerate(GRADIENTS, 1):
        m, v = 0.9 * m + 0.1 * g, 0.5 * v + 0.5 * g * g
        peak = np.maximum(peak, v) if amsgrad else v
        w = w * (1 - 0.125 * decay) - 0.125 * np.sqrt(1 - 0.5**t) / (1 - 0.9**t) * m / (np.sqrt(peak) + 1e-7)
    return w


EXPECTED = [
    ("SGD", {}, 1 - 0.125 * GRADIENTS.sum(0)),
    ("SGD", {"clipvalue": 0.5}, 1 - 0.125 * GRADIENTS.clip(-0.5, 0.5).sum(0)),
    ("SGD", {"clipnorm": 1.0}, 1 - 0.125 * sum(g / max(1, np.linalg.norm(g)) for g in GRADIENTS)),
    ("SGD", {"momentum": 0.9}, momentum(False)),
    ("SGD", {"momentum": 0.9, "nesterov": True}, momentum(True)),
    ("Adam", {"beta_2": 0.5}, adam()),
    ("Adam", {"beta_2": 0.5, "amsgrad": True}, adam(amsgrad=True)),
    ("AdamW", {"beta_2": 0.5, "weight_decay": 0.1}, adam(0.1)),
]


@pytest.mark.parametrize("mode", ["eager", "compiled", "sparse"])
@pytest.mark.parametrize(("name", "options", "expected"), EXPECTED)
def test_updates(name, options, expected, mode):
    w, optimizer = tf.Variable(np.ones((3, 2))), getattr(tf.optimizers, name)(0.125, **options)

    def step(g):
        if mode == "sparse":
            g = tf.IndexedSlices(tf.gather(g, [2, 0, 1, 2]) * [[0.25], [1], [1], [0.75]], [2, 0, 1, 2], [3, 2])
        optimizer.apply_gradients([(g, w)])

    run = tf.function(step) if mode == "compiled" else step
    for g in GRADIENTS:
        run(tf.constant(g))
    assert_allclose(w.numpy(), expected, rtol=1e-6)
    assert optimizer.iterations.numpy() == len(GRADIENTS)


def test_the_rate_can_change_after_tracing_or_follow_a_schedule():
    w, fixed = tf.Variable(0.0), tf.optimizers.SGD(1.0)
    scheduled = tf.optimizers.SGD(lambda step: tf.cast(step, tf.float32) * 100)
    step = tf.function(lambda: [optimizer.apply([tf.constant(-1.0)], [w]) for optimizer in (fixed, scheduled)])
    step()
    fixed.learning_rate = 10.0
    step()
    assert w.numpy() == 111


def test_global_clipping_and_sparing_from_decay():
    a, b = tf.Variable(8.0, name="kernel"), tf.Variable(8.0, name="bias")
    optimizer = tf.optimizers.SGD(1.0, weight_decay=0.5, global_clipnorm=5.0)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    optimizer.apply([6.0, 8.0], [a, b])
    assert (a.numpy(), b.numpy()) == (1, 4)


def test_a_constraint_is_applied_after_the_update():
    w = tf.Variable([1.0, 1.0], constraint=tf.nn.relu)
    tf.optimizers.SGD(1.0).apply([[3.0, -3.0]], [w])
    assert_array_equal(w, [0, 4])


def test_bad_gradients_change_nothing():
    a, b, optimizer = tf.Variable([1.0, 1.0]), tf.Variable([1.0, 1.0], name="b"), tf.optimizers.Adam()
    with pytest.raises(ValueError, match="gradient of b:0"):
        optimizer.apply([tf.ones([2]), tf.ones([])], [a, b])
    with pytest.raises(ValueError, match="No gradients"):
        optimizer.apply([None], [a])
    assert_array_equal(a, [1, 1])
    assert optimizer.iterations.numpy() == 0
    with pytest.warns(UserWarning, match="b:0"):
        optimizer.apply([tf.ones([2]), None], [a, b])


def test_training_resumes_from_a_checkpoint(tmp_path):
    def make():
        w, optimizer = tf.Variable(np.ones((3, 2))), tf.optimizers.Adam(0.125, beta_2=0.5)
        return w, optimizer, tf.train.Checkpoint(w=w, optimizer=optimizer)

    w, optimizer, checkpoint = make()
    for g in GRADIENTS[:2]:
        optimizer.apply([g], [w])
    path = checkpoint.save(str(tmp_path / "state"))
    w, optimizer, checkpoint = make()
    checkpoint.restore(path)
    for g in GRADIENTS[2:]:
        optimizer.apply([g], [w])
    assert_allclose(w.numpy(), adam(), rtol=1e-6)
