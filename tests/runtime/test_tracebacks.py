import inspect
import pickle
import traceback

import pytest

import tinflow as tf

X = tf.ones([2, 3])


def frames_of(action):
    with pytest.raises((tf.errors.OpError, ValueError, TypeError)) as caught:
        action()
    return traceback.extract_tb(caught.value.__traceback__)


@pytest.mark.parametrize(
    "action",
    [
        lambda: tf.matmul(X, X),
        lambda: X + tf.ones([4]),
        lambda: X * tf.ones([], tf.int32),
        lambda: X[5],
        lambda: X["a"],
        lambda: X + "a",
        lambda: tf.constant([[1], [2, 3]]),
        lambda: tf.gather(X, [7]),
        lambda: tf.pad(X, [[0, 0], [0, 0]], "sideways"),
        lambda: tf.nn.softmax(tf.ones([], tf.int32)),
        lambda: tf.raw_ops.MatMul(a=X, b=X),
        lambda: tf.Variable(X).assign([1.0]),
        lambda: tf.function(lambda x: x @ x)(X),
        lambda: tf.function(lambda i: tf.gather(X, i))(tf.constant(7)),
    ],
)
def test_only_the_users_frames_are_shown(action):
    assert {frame.filename for frame in frames_of(action)} == {__file__}


def test_frames_of_callbacks_stay():
    def branch():
        return tf.reshape(X, [5])

    frames = frames_of(lambda: tf.cond(tf.constant(True), branch, branch))
    assert [frame.name for frame in frames] == ["frames_of", "<lambda>", "branch"]


def test_error_in_a_compiled_function_names_the_op_and_its_line():
    line = inspect.currentframe().f_lineno + 1
    pick = tf.function(lambda i: tf.gather(X, i))
    pick(tf.constant(1))
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"Gather.*test_tracebacks.py:{line}"):
        pick(tf.constant(7))


def test_filtering_can_be_turned_off():
    tf.debugging.disable_traceback_filtering()
    try:
        assert not tf.debugging.is_traceback_filtering_enabled()
        assert "tinflow_runtime" in frames_of(lambda: tf.matmul(X, X))[-1].filename
    finally:
        tf.debugging.enable_traceback_filtering()


def test_public_functions_keep_their_identity():
    assert tf.add is tf.math.add
    assert pickle.loads(pickle.dumps(tf.nn.relu)) is tf.nn.relu
    assert list(inspect.signature(tf.reshape).parameters) == ["tensor", "shape", "name"]
    assert tf.reshape(shape=[6], tensor=X).shape == [6]
