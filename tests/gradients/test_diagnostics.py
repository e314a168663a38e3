"""`tape.explain`, `enable_check_numerics` and the numeric checkers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinflow as tf


@pytest.mark.parametrize("after_the_gradient", [False, True])
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (
            lambda x: tf.cast(tf.cast(x * 2, tf.int32) + 1, tf.float32) * 2,
            "cut at Cast, whose result has the dtype int32",
        ),
        (lambda x: tf.argmax(x), "cut at ArgMax, whose result has the dtype int64"),
        (lambda x: tf.exp(tf.floor(x * 2)), "cut at Floor, which passes no gradient"),
        (lambda x: tf.stop_gradient(x) + 1, "cut at StopGradient"),
        (lambda x: tf.constant(x.numpy()) * 2, "not computed from anything watched"),
        (lambda x: tf.Variable(x) * 2, "no recorded op leads"),
        (tf.function(tf.round), "inside that function"),
    ],
)
def test_explain_names_the_cut(function, reason, after_the_gradient):
    x = tf.constant([1.5])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    if after_the_gradient:
        assert tape.gradient(y, x) is None
    assert reason in tape.explain(y, x)


def test_explain_describes_the_source():
    x, n = tf.constant(1.0), tf.constant(1)
    used, unused, frozen = tf.Variable(1.0), tf.Variable(1.0), tf.Variable(1.0, trainable=False)
    with tf.GradientTape() as tape:
        y = x * used * frozen
    reasons = (x, "tape.watch"), (n, "int32"), (unused, "not read"), (frozen, "not trainable"), (used, "is not None")
    for source, reason in reasons:
        assert reason in tape.explain(y, source)


@pytest.fixture
def checking():
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()


def logarithm(x):
    y = tf.math.log(x - 1)
    return y * 2


def root(x):
    y = tf.sqrt(x - 1)
    return y * 2


def looping(function):
    return tf.function(lambda x: tf.while_loop(lambda i, _: i < 1, lambda i, x: (i + 1, function(x)), [0, x])[1])


def line_of(function):
    return f"{__file__}:{function.__code__.co_firstlineno + 1}"


@pytest.mark.usefixtures("checking")
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function, looping])
def test_the_forward_op_and_line_are_named(wrap):
    assert float(wrap(logarithm)(tf.constant(2.0))) == 0
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"Log at {line_of(logarithm)} .*NaN"):
        wrap(logarithm)(tf.constant(0.0))


def slope(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


@pytest.mark.usefixtures("checking")
@pytest.mark.parametrize(
    "run",
    [
        lambda x: slope(root, x),
        lambda x: slope(tf.function(root), x),
        lambda x: slope(looping(root), x),
        tf.function(lambda x: slope(root, x)),
    ],
)
def test_the_backward_pass_names_the_forward_line(run):
    assert float(run(tf.constant(2.0))) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{line_of(root)}, in the gradient of Sqrt .*Inf"):
        run(tf.constant(1.0))


def test_checking_covers_earlier_traces_and_stops_before_the_damage():
    v = tf.Variable(1.0)
    update = tf.function(lambda x: v.assign(logarithm(x), read_value=False))
    update(tf.constant(2.0))
    tf.debugging.enable_check_numerics()
    try:
        with pytest.raises(tf.errors.InvalidArgumentError, match="Log"):
            update(tf.constant(0.0))
    finally:
        tf.debugging.disable_check_numerics()
    assert v.numpy() == 0
    update(tf.constant(0.0))
    assert np.isnan(v.numpy())


def test_compute_gradient():
    x, z = np.array([1.0, 2.0, 3.0]), np.array(1 + 2j)
    theoretical, numerical = tf.test.compute_gradient(lambda x, z: tf.cast(x[:2], z.dtype) * z, [x, z])
    assert_allclose(theoretical[0], [[1, 0, 0], [2, 0, 0], [0, 1, 0], [0, 2, 0]])
    assert_allclose(theoretical[1], [[1, 0], [0, 1], [2, 0], [0, 2]])
    for exact, estimate in zip(theoretical, numerical, strict=True):
        assert_allclose(estimate, exact, atol=1e-9)
    assert x.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="list or a tuple"):
        tf.test.compute_gradient(tf.square, x)


def test_compute_gradient_finds_a_wrong_gradient():
    wrong = tf.custom_gradient(lambda x: (x**3, lambda g: g))
    (theoretical,), (numerical,) = tf.test.compute_gradient(wrong, [np.array(1.0)], delta=0.5)
    assert (theoretical.item(), numerical.item()) == (1, 3.25)


@pytest.mark.parametrize("traced", [False, True])
def test_numerical_gradient(traced):
    inputs = [np.array(2.0), np.array([[0.0, 1000.0]])]
    found = tf.autodiff.numerical_gradient(lambda a, x: a * x**3, inputs, 1, traced)
    # A central difference of a cubic is off by exactly the square of its step.
    assert_allclose(found, [[2e-8, 2 * (3e6 + 1e-2)]], rtol=1e-10)
