"""`Truncate`, and casts of Python values."""

import math

import numpy as np
import pytest

import tinflow as tf

each_mode = pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "compiled"])
BELOW_TWO = 2 - 2.0**-30


@each_mode
@pytest.mark.parametrize(
    ("source", "destination", "mantissa_bits"),
    [
        (tf.float32, tf.bfloat16, 7), (tf.float32, tf.float16, 10), (tf.float64, tf.float16, 10),
        (tf.float64, tf.float32, 23), (tf.float64, tf.complex64, 23), (tf.complex64, tf.float16, 10),
        (tf.complex128, tf.float16, 10), (tf.complex128, tf.float32, 23), (tf.complex128, tf.complex64, 23),
    ],
)  # fmt: skip
def test_truncate_rounds_toward_zero(source, destination, mantissa_bits, wrap):
    largest = float(np.nextafter(source.real_dtype.as_numpy_dtype(2), 0))
    x = tf.constant([largest, -largest, math.inf, math.nan], source)
    cast = wrap(lambda x, truncate: tf.raw_ops.Cast(x=x, DstT=destination, Truncate=truncate))
    truncated = 2 - 2.0**-mantissa_bits
    np.testing.assert_array_equal(cast(x, True).numpy().astype(complex), [truncated, -truncated, math.inf, math.nan])
    np.testing.assert_array_equal(cast(x, False).numpy().astype(complex), [2, -2, math.inf, math.nan])


@each_mode
def test_truncate_applies_to_imaginary_parts_and_keeps_every_nan(wrap):
    cast = wrap(lambda x, dtype: tf.raw_ops.Cast(x=x, DstT=dtype, Truncate=True))
    assert complex(cast(tf.constant(BELOW_TWO * 1j), tf.complex64).numpy()) == (2 - 2.0**-23) * 1j
    low_payload_nan = np.array([0x7FF0_0000_0000_0001]).view(np.float64)
    assert np.isnan(cast(tf.constant(low_payload_nan), tf.float32).numpy()).all()


def test_truncate_survives_a_saved_model(tmp_path):
    module = tf.Module()
    signature = [tf.TensorSpec([], tf.float64)]
    module.cast = tf.function(lambda x: tf.raw_ops.Cast(x=x, DstT=tf.float32, Truncate=True), input_signature=signature)
    tf.saved_model.save(module, str(tmp_path))
    assert float(tf.saved_model.load(str(tmp_path)).cast(tf.constant(BELOW_TWO, tf.float64))) == 2 - 2.0**-23


@each_mode
@pytest.mark.parametrize("cast", [tf.cast, tf.saturate_cast])
@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (0.3, tf.float64, 0.3),
        (1e300, tf.float64, 1e300),
        ([[1, 0.3], (True, 1e-60)], tf.float64, [[1, 0.3], [1, 1e-60]]),
        ([np.float32(1), 0.3], tf.float64, [1, 0.3]),
        (0.3, tf.complex128, 0.3),
        ([0.3, 0.1j], tf.complex128, [0.3, 0.1j]),
        (0.3 + 1j, tf.float64, 0.3),
        (2**24 + 1, tf.float64, 2**24 + 1),
        (2**62 + 2**38 + 1, tf.float32, 2**62 + 2**39),
        (2**70, tf.float32, 2**70),
        ([-1, 2**63 + 2**11, 10**30], tf.float64, [-1, 2**63 + 2**11, 1e30]),
        (2**64 - 1, tf.uint64, 2**64 - 1),
        (2.0**24 + 1, tf.int32, 2**24 + 1),
        ([2.0**40 + 1], tf.int64, [2**40 + 1]),
        (1 + 2**-11 + 2**-40, tf.float16, 1 + 2**-10),
        (1e-60, tf.bool, True),
        ([], tf.float64, []),
    ],
)
def test_python_values_are_not_rounded_to_float32(value, dtype, expected, cast, wrap):
    result = wrap(lambda: cast(value, dtype))()
    assert (result.dtype, result.numpy().tolist()) == (dtype, expected)


@each_mode
def test_python_floats_beside_tensors_are_not_rounded(wrap):
    cast = wrap(lambda x: tf.cast([[x, 0.3], [0.1, 2]], tf.float64))
    assert cast(tf.constant(1.0)).numpy().tolist() == [[1, 0.3], [0.1, 2]]


def test_a_cast_of_a_python_value_keeps_its_name():
    with tf.Graph().as_default():
        assert tf.cast(0.3, tf.float64, name="rate").name == "rate:0"


def test_saturate_cast_clamps_python_values_before_rounding():
    assert tf.saturate_cast([1e300, -1e300], tf.float32).numpy().tolist() == [tf.float32.max, tf.float32.min]
    assert tf.saturate_cast([1e300, 2.0**31 - 1], tf.int32).numpy().tolist() == [2**31 - 1] * 2


def test_functions_keep_the_precision_of_python_arguments():
    one = tf.constant([1.0], tf.float64)
    assert tf.range(0.3, one[0], 0.1).numpy()[0] == 0.3
    assert tf.math.confusion_matrix([0], [0], weights=[0.3], dtype=tf.float64).numpy().item() == 0.3
    assert tf.nn.silu(one, beta=0.3).numpy().item() == pytest.approx(1 / (1 + math.exp(-0.3)), rel=1e-14)
    assert tf.nn.batch_normalization(one, 0.3, 1.0, 0.0, None, 0.0).numpy().item() == 1 - 0.3
    loss = tf.nn.softmax_cross_entropy_with_logits([[0.3, 0.0]], tf.zeros([1, 2], tf.float64))
    assert loss.numpy().item() == pytest.approx(0.3 * math.log(2), rel=1e-14)
    assert tf.constant([2**70], tf.float64).numpy().item() == 2**70
