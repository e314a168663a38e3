"""Exported models reject the inputs that the function's checks reject."""

import numpy as np
import pytest

import tinflow as tf
from tinflow import runtime

from .test_onnx import onnx, run

pytestmark = pytest.mark.filterwarnings("error")


def export(function, shape=(None,)):
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape, name="x"))
    return runtime.to_onnx(concrete)


def assert_positive(x):
    tf.debugging.assert_greater(x, 0.0, message="x must be positive")
    return x


def assert_in_guard(x):
    """The form in which TensorFlow traces an assertion."""
    is_positive = tf.reduce_all(x > 0)

    def fail():
        tf.raw_ops.Assert(condition=False, data=["x must be positive", x])
        return tf.identity(is_positive)

    tf.cond(is_positive, lambda: tf.identity(is_positive), fail)
    return x


@pytest.mark.parametrize(
    ("check", "invalid", "message"),
    [
        (assert_positive, [1, -1], "x must be positive"),
        (tf.function(assert_positive), [1, -1], "x must be positive"),
        (assert_in_guard, [1, -1], "x must be positive"),
        (lambda x: tf.debugging.check_numerics(x, "the loss"), [1, np.inf], "the loss"),
        (lambda x: tf.ensure_shape(x, [2]), [1, 2, 3], "does not have shape"),
        (lambda x: tf.pow(2, tf.cast(x, tf.int32)), [1, -1], "exponent"),
    ],
)
def test_a_failed_check_is_an_error_for_every_output(check, invalid, message):
    def function(x):
        return check(x), tf.reduce_sum(x), x[:0], tf.constant("label")

    model, valid, invalid = export(function), np.float32([1, 2]), np.float32(invalid)
    onnx.checker.check_model(model, full_check=True)
    assert [y.tolist() for y in run(model, {"x": valid})] == [
        check(tf.constant(valid)).numpy().tolist(),
        3,
        [],
        "label",
    ]
    for output in model.graph.output:
        with pytest.raises(Exception, match=message):
            run(model, {"x": invalid}, [output.name])


def test_equal_messages_give_distinct_node_names():
    model = export(lambda x: assert_positive(assert_positive(x) - 1))
    assert run(model, {"x": np.float32([2])})[0].tolist() == [1]
    with pytest.raises(Exception, match="x must be positive"):
        run(model, {"x": np.float32([1])})


def test_a_check_that_always_fails_stops_the_export():
    variable = tf.Variable(-1.0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="x must be positive"):
        export(lambda x: x + assert_positive(variable))


@pytest.mark.parametrize(
    ("check", "op_name"),
    [
        (lambda x: assert_positive(tf.linalg.inv(x)), "MatrixInverse"),
        (lambda x: tf.while_loop(lambda y: y[0, 0] < 9, lambda y: [assert_positive(y) + 1], [x]), "While"),
    ],
)
def test_a_check_that_does_not_convert_is_named_in_a_warning(check, op_name):
    with pytest.warns(UserWarning, match=f"omits the checks that need {op_name}"):
        model = export(lambda x: (check(x), -x)[1], (1, 1))
    assert run(model, {"x": np.float32([[2]])})[0].tolist() == [[-2]]
