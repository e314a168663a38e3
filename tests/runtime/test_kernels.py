"""The host kernels that switch method with the size of their input, against NumPy on both sides of each switch."""

import math

import numpy as np
import pytest

import tinflow as tf

RNG = np.random.default_rng(0)


def awkward(dtype, shape):
    """Values with ties, close neighbours and the extremes of the dtype."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        pool = [0.0, -0.0, np.inf, -np.inf, 1, 1 + np.finfo(dtype).eps, -1, *RNG.normal(size=40)]
    else:
        pool = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1, *range(40)]
    return RNG.choice(np.array(pool, dtype), shape)


DTYPES = ["float16", "float32", "float64", "int8", "int32", "int64", "uint32", "uint64"]


@pytest.mark.parametrize("shape", [(7,), (1000,), (5, 300)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_sorting_is_stable(dtype, shape):
    x = awkward(dtype, shape)
    np.testing.assert_array_equal(tf.argsort(x), np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(tf.sort(x, 0), np.sort(x, 0))
    descending = shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    for k in (0, 1, 3):
        np.testing.assert_array_equal(tf.math.top_k(x, k).indices, descending[..., :k])


@pytest.mark.parametrize("spread", [3, 500, 10**6])
def test_top_k_of_long_rows(spread):
    x = RNG.integers(0, spread, (2, 3, 1100))
    np.testing.assert_array_equal(tf.math.top_k(x, 9).indices, np.argsort(-x, kind="stable")[..., :9])


@pytest.mark.parametrize("x", [*(awkward(dtype, 1000) for dtype in DTYPES), RNG.integers(-9, 9, 500), np.arange(5)])
def test_unique(x):
    values, places, counts = map(np.asarray, tf.unique_with_counts(x))
    assert values.tolist() == list(dict.fromkeys(x.tolist()))
    np.testing.assert_array_equal(values[places], x)
    np.testing.assert_array_equal(counts, np.bincount(places))


@pytest.mark.parametrize(("rows", "width"), [(50, 0), (50, 1), (9000, 3), (20, 500)])
@pytest.mark.parametrize(("name", "ufunc"), [("add", np.add), ("max", np.maximum)])
def test_scatter(name, ufunc, rows, width):
    target, updates = RNG.integers(-9, 9, (7, width)), RNG.integers(-9, 9, (rows, width))
    indices = RNG.integers(0, 7, rows)
    result = getattr(tf, f"tensor_scatter_nd_{name}")(target, indices[:, None], updates)
    ufunc.at(target, indices, updates)
    np.testing.assert_array_equal(result, target)


@pytest.mark.parametrize("width", [1, 3, 200])
def test_segments(width):
    data, ids = RNG.integers(-9, 9, (60, width)), np.sort(RNG.choice([0, 1, 3, 6], 60))
    expected = [data[ids == i].sum(0) for i in range(7)]
    np.testing.assert_array_equal(tf.math.segment_sum(data, ids), expected)
    np.testing.assert_array_equal(tf.math.unsorted_segment_sum(data, ids - 1, 6), expected[1:])
    np.testing.assert_array_equal(tf.math.segment_max(data, ids)[2:4], [np.zeros(width), data[ids == 3].max(0)])


@pytest.mark.parametrize("shape", [(6, 3), (6, 400)])
def test_cumsum(shape):
    x = RNG.integers(0, 9, shape)
    np.testing.assert_array_equal(tf.cumsum(x, exclusive=True, reverse=True), x[::-1].cumsum(0)[::-1] - x)


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(rows, side):
    ordered, values = np.sort(RNG.integers(0, 9, (rows, 11))), RNG.integers(-1, 10, (rows, 5))
    expected = [row.searchsorted(wanted, side) for row, wanted in zip(ordered, values, strict=True)]
    np.testing.assert_array_equal(tf.searchsorted(ordered, values, side), expected)


@pytest.mark.parametrize(("size", "batch"), [(3, 2), (5, 40), (100, 2)])
@pytest.mark.parametrize("lower", [True, False])
def test_triangular_solve_reads_one_triangle(size, batch, lower):
    keep = np.tril if lower else np.triu
    matrix, rhs = RNG.normal(size=(size, size)) + size * np.eye(size), RNG.normal(size=(batch, size, 3))
    x = tf.linalg.triangular_solve(np.where(keep(np.ones_like(matrix)), matrix, np.nan), rhs, lower)
    np.testing.assert_allclose(keep(matrix) @ x.numpy(), rhs, atol=1e-12)


@pytest.mark.parametrize(
    "equation", ["ab,bc->ac", "ba,cb", "aab,bc->ca", "...b,bc->...c", "ab,bc,cd,da", "abc,abd->adc", "a,b->ba", "abc->"]
)
def test_einsum(equation):
    terms = equation.replace("...", "xy").partition("->")[0].split(",")
    arrays = [RNG.integers(-3, 4, [2 + ord(label) % 4 for label in term]) for term in terms]
    np.testing.assert_array_equal(tf.einsum(equation, *arrays), np.einsum(equation, *arrays))


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "compiled"])
def test_gather_nd_can_ignore_bad_indices(wrap):
    pick = wrap(lambda x, indices: tf.gather_nd(x, indices, bad_indices_policy="IGNORE"))
    assert pick(tf.constant([4, 5]), tf.constant([[1], [2], [-1]])).numpy().tolist() == [5, 0, 0]


def test_special_functions_at_known_points():
    def double(*values):
        return tf.constant(values, tf.float64)

    np.testing.assert_allclose(tf.math.digamma(double(1, -0.5)), [-np.euler_gamma, 2 - np.euler_gamma - math.log(4)])
    np.testing.assert_allclose(tf.math.polygamma(1, double(1, -0.5)), [math.pi**2 / 6, math.pi**2 / 2 + 4])
    np.testing.assert_allclose(tf.math.erfinv(double(1e-20, math.erf(2))), [1e-20 * math.sqrt(math.pi) / 2, 2])
    assert tf.math.lgamma(double(1, 0, -3)).numpy().tolist() == [0, math.inf, math.inf]


def test_print_keeps_the_users_text(capsys):
    tf.function(lambda x: tf.print("<|>0<|> %s {}", {"x": x}, summarize=1))(tf.range(5.0) / 2)
    assert capsys.readouterr().err == "<|>0<|> %s {} {'x': [0 ... 2]}\n"


@pytest.mark.parametrize("decorate", [lambda f: f, tf.function])
def test_a_range_is_counted_in_its_own_dtype(decorate):
    # The bounds are the same numbers, and their quotient is just over 10.
    bounds = [np.float32(x) for x in (0, 0.1, 0.01)]
    sizes = [len(decorate(tf.range)(*(tf.constant(x, dtype) for x in bounds))) for dtype in (tf.float32, tf.float64)]
    assert sizes == [10, 11]
    assert len(decorate(tf.range)(*(tf.constant(x, tf.float16) for x in (0, 1, 0.1)))) == 10
