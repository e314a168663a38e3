"""Tensors, conversion and dispatch, against NumPy."""

import sys
import threading
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tinflow as tf


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1, tf.int32), (2**40, tf.int64), (1.5, tf.float32), ([1, 2.5], tf.float32), (True, tf.bool), ("a", tf.string),
        (1j, tf.complex128), ([], tf.float32), (np.zeros(2), tf.float64), (np.int8(1), tf.int8),
    ],
)  # fmt: skip
def test_dtype_of_a_literal(value, dtype):
    assert tf.constant(value).dtype is dtype


def test_a_tensor_shares_no_memory_with_its_source_or_its_value():
    source = np.arange(4.0)
    x = tf.constant(source)
    source[0] = x.numpy()[1] = 9
    assert x.numpy().tolist() == [0, 1, 2, 3]


def test_dtypes_are_never_promoted():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"tf\.cast"):
        tf.constant(1) * tf.constant(1.0)
    with pytest.raises(TypeError):
        tf.constant(1) * 0.5
    assert (np.ones(2) * tf.ones([2], tf.float16)).dtype is tf.float16


@given(hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3), st.sampled_from("fdil"), st.booleans())
def test_broadcasting(shapes, letter, transposed):
    a, b = (np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(letter) for shape in shapes.input_shapes)
    x = tf.transpose(tf.constant(a.T)) if transposed else tf.constant(a)
    np.testing.assert_array_equal((x - b).numpy(), a - b, strict=True)
    np.testing.assert_array_equal((x < b).numpy(), a < b, strict=True)


@given(st.data(), hnp.array_shapes(min_dims=0, max_side=4))
def test_indexing(data, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    index = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    np.testing.assert_array_equal(tf.constant(array)[index].numpy(), array[index], strict=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_wide_bounds_of_slices(compiled):
    def parts(x, two):
        return x[: sys.maxsize], x[-(2**70) : two], x[tf.constant(1) : two], x[tf.cast(two, tf.int16)]

    results = (tf.function(parts) if compiled else parts)(tf.range(3), tf.constant(2, tf.int64))
    assert [part.numpy().tolist() for part in results] == [[0, 1, 2], [0, 1], [1], 2]
    assert tf.slice(tf.range(3), [1], [tf.constant(2, tf.int64)]).numpy().tolist() == [1, 2]


def test_values_are_checked_on_every_call_of_a_memoised_plan():
    x = tf.range(3)
    assert tf.gather(x, [2]).numpy() == [2]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"3 is not in \[0, 3\)"):
        tf.gather(x, [3])
    assert (x // 1).numpy().tolist() == [0, 1, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match="division by zero"):
        x // 0


def test_kernels_neither_warn_nor_obey_numpys_error_state():
    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        assert np.isinf((tf.ones([2]) / 0).numpy()).all()
        assert np.isnan(tf.math.log(-1.0).numpy())
        assert np.geterr()["divide"] == "raise"


def test_a_tensor_too_large_to_allocate():
    with pytest.raises(tf.errors.ResourceExhaustedError):
        tf.ones([2**30, 2**30])


def test_a_graph_belongs_to_its_thread():
    seen = []
    with tf.Graph().as_default():
        thread = threading.Thread(target=lambda: seen.append(tf.executing_eagerly()))
        thread.start()
        thread.join()
        seen.append(tf.executing_eagerly())
    assert seen == [True, False]


@pytest.mark.parametrize(("name", "advice"), [("keras", "tf.Module"), ("data", "NumPy"), ("nonesuch", "dir")])
def test_a_missing_name_says_what_to_use(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(tf, name)


def test_raw_ops():
    assert tf.raw_ops.Sum(input=[[1, 2]], axis=1, keep_dims=True).numpy() == [[3]]
    assert tf.raw_ops.Cast(x=[1.5], DstT="int8").dtype is tf.int8
    assert tf.raw_ops.Unique(x=[4, 4]).idx.numpy().tolist() == [0, 0]
    assert [part.shape for part in tf.raw_ops.Split(axis=0, value=tf.range(4), num_split=2)] == [[2], [2]]
    with pytest.raises(TypeError, match="keepdims"):
        tf.raw_ops.Sum(input=[1], axis=0, keepdims=True)
    assert "MatMul" in dir(tf.raw_ops)
    assert not hasattr(tf.raw_ops, "NoSuchOp")
