"""Ops that take another path on large inputs, against their plain definitions."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from tests.compiler.support import Compiled, check, each_target
from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import dtypes, raw

RANDOM = np.random.default_rng(0)
SPECIAL = [0.0, -0.0, 1, 2, -1, -2, 0.5, 10, 1e-30, -1e-30, 1e30, -1e30, math.inf, -math.inf, math.nan]
POINTS = np.concatenate([SPECIAL, RANDOM.uniform(-30, 30, 300), np.exp(RANDOM.uniform(-60, 60, 200))])
PRECISIONS = pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-7), (np.float64, 5e-14)])


@each_target
@PRECISIONS
def test_compiled_lgamma_is_that_of_the_math_module(target, dtype, tolerance):
    assert check(lambda x: [raw.Lgamma(x)], POINTS.astype(dtype), target=target, rtol=tolerance, atol=5e-14).is_native


def test_digamma_has_its_known_values_and_poles():
    x = np.array([1, 0.5, -0.5, 11, 1e300, math.inf, 0, -3, -math.inf])
    half = -np.euler_gamma - 2 * math.log(2)
    eleven = sum(1 / k for k in range(1, 11)) - np.euler_gamma
    expected = [-np.euler_gamma, half, half + 2, eleven, math.log(1e300), math.inf, *[math.nan] * 3]
    for result in (raw.Digamma(x).numpy(), *Compiled(lambda x: [raw.Digamma(x)], x)(x)):
        np.testing.assert_allclose(result, expected, 1e-13)


@each_target
@PRECISIONS
def test_compiled_inverse_error_functions_keep_their_digits_in_the_tails(target, dtype, tolerance):
    small = np.exp(-np.geomspace(0.7, -math.log(np.finfo(dtype).tiny), 400))
    x = np.concatenate([SPECIAL, RANDOM.uniform(-1, 1, 300), small, 1 - small]).astype(dtype)
    assert check(lambda x: [raw.Erfinv(x), raw.Ndtri(x)], x, target=target, rtol=tolerance).is_native


def test_large_eager_ndtri_is_the_normal_quantile():
    p = RANDOM.random(5000)
    np.testing.assert_allclose(raw.Ndtri(p).numpy(), list(map(NormalDist().inv_cdf, p)), 1e-13)


@pytest.mark.parametrize("shape", [(9, 3), (40000,), (40000, 1), (60, 40, 30), (9000, 5)])
@pytest.mark.parametrize("dtype", [np.int32, np.float64])
@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min", "Prod"])
def test_sorted_segments_reduce_each_run(name, dtype, shape):
    data = RANDOM.choice([-1, 1] if name == "Prod" else range(-50, 50), shape).astype(dtype)
    ids = np.sort(RANDOM.integers(min(shape[0] // 3, 900), size=shape[0])) * 2
    expected = np.full((ids[-1] + 1, *shape[1:]), name == "Prod", dtype)
    for row in np.unique(ids):
        expected[row] = getattr(np, name.lower())(data[ids == row], 0)
    op = getattr(raw, f"Segment{name}")
    for result in (op(data, ids).numpy(), *Compiled(lambda *both: [op(*both)], data, ids)(data, ids)):
        np.testing.assert_allclose(result, expected, 1e-14, strict=True)
    with pytest.raises(InvalidArgumentError, match="sorted"):
        op(data, ids[::-1])


@pytest.mark.parametrize("size", [0, 1, 399, 400, 4096, 40001])
def test_a_shuffle_makes_the_swaps_of_fisher_and_yates(size):
    key, counter = np.array([7], np.uint64), np.array([1, 2], np.uint64)
    words = raw.StatelessRandomUniformFullIntV2([size], key, counter, 1, dtype=dtypes.uint32).numpy()
    expected = list(range(size))
    for position, word in enumerate(words.tolist()):
        partner = position + word % (size - position)
        expected[position], expected[partner] = expected[partner], expected[position]
    assert raw.StatelessShuffle(np.arange(size), key, counter, 1).numpy().tolist() == expected


@pytest.mark.parametrize("start", range(-4, 5))
@pytest.mark.parametrize("length", [-1, 0, 1, 2, 9])
def test_one_position_cuts_strings_as_one_for_each_does(start, length):
    texts = [b"abcd", b"abcdefg"]
    each = raw.Substr(texts, [start] * 2, [length] * 2)
    assert raw.Substr(texts, start, length).numpy().tolist() == each.numpy().tolist()
