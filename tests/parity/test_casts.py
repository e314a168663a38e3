"""`Cast` gives TensorFlow's results with `Truncate`, and for floats that are out of an integer dtype's range."""

import math
import platform

import numpy as np
import pytest
import tensorflow

import tinflow

INEXACT = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


def cast(tf, x, destination, truncate=False):
    return tf.raw_ops.Cast(x=tf.constant(x), DstT=tf.as_dtype(destination), Truncate=truncate).numpy()


@pytest.mark.parametrize("destination", INEXACT)
@pytest.mark.parametrize("source", [*INEXACT, "int32", "int64"])
def test_truncate(source, destination):
    generator = np.random.default_rng(0)
    x = generator.normal(size=500) * np.exp2(generator.uniform(-26, 14, 500))
    x = (x + 1j * x[::-1] if "complex" in source else x).astype(tinflow.as_dtype(source).numpy)
    # TensorFlow clears the wrong bits for float64 to complex64, and turns 1.999 into 0.5.
    reference = "float32" if (source, destination) == ("float64", "complex64") else destination
    expected = cast(tensorflow, x, reference, True)
    np.testing.assert_array_equal(cast(tinflow, x, destination, True).astype(complex), expected.astype(complex))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="TensorFlow's results depend on the CPU")
@pytest.mark.parametrize("destination", INTEGERS)
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_out_of_range_scalars(source, destination):
    for value in [math.nan, math.inf, -math.inf, -1.5, 300, -300, 7e4, 3e9, -3e9, 5e9, 1e19, -1e19, 1e30]:
        x = np.array(value, source)
        assert cast(tinflow, x, destination) == cast(tensorflow, x, destination), value
