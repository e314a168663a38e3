"""A traced program gives what Python gives when it runs the same code eagerly."""

import functools

import numpy as np
import pytest

import tinflow as tf
from tests.functions.programs import CALLS, plain


def assert_same(actual, expected):
    tf.nest.assert_same_structure(actual, expected)
    for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        if a is not None or b is not None:
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("sizes_known", [True, False], ids=["known", "unknown"])
@pytest.mark.parametrize(("program", "args"), [pytest.param(p, args, id=p.__name__) for p, args, _ in CALLS])
def test_traced_equals_eager(program, args, sizes_known):
    args = [tf.constant(arg) for arg in args]
    signature = None if sizes_known else [tf.TensorSpec([None, *x.shape[1:]][: x.ndim], x.dtype) for x in args]
    traced = tf.function(functools.partial(program, tf), signature)
    assert_same(plain(tf, traced(*args)), plain(tf, program(tf, *args)))
