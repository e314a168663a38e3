"""The sparse optimizer ops give TensorFlow's results for repeated indices."""

import numpy as np
import pytest
import tensorflow

import tinflow
from tests.runtime.test_sparse_updates import SPARSE_OPS, make_arguments


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize(("shape", "dtype"), [((4,), np.float64), ((4, 3), np.float64), ((4, 3), np.float32)])
@pytest.mark.parametrize("name", SPARSE_OPS)
def test_repeated_indices(name, shape, dtype, flag):
    def apply_update(tf):
        variables, arguments = make_arguments(tf, name, shape, dtype, flag)
        gradient = np.random.default_rng(1).normal(size=(6, *shape[1:])).astype(dtype)
        getattr(tf.raw_ops, name)(grad=gradient, indices=[3, 1, 3, 3, 0, 1], **arguments)
        return [variable.numpy() for variable in variables]

    tolerance = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(apply_update(tinflow), apply_update(tensorflow), tolerance, tolerance)
