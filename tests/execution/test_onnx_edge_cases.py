"""Exported models give tinflow's results for special values, empty tensors and out-of-range bounds."""

import itertools

import numpy as np
import pytest

import tinflow as tf
from tinflow import runtime

from .test_onnx import run

R = tf.raw_ops
FLOATS = ["float16", "float32", "float64"]
#: onnxruntime refuses a model if it lacks a kernel, as it does for some ops in float64 and uint64.
FLOATS_WITH_ALL_KERNELS = ["float16", "float32"]
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
#: Relative errors. Infinities, NaNs and the signs of zeros must be equal.
TOLERANCES = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-12}


def get_special_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        info = np.finfo(dtype)
        magnitudes = [0, 1e-30, 1e-10, 1e-4, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 4, 9, 20, 50, 80, 300, 1e4, info.max, np.inf]
        return np.array([*magnitudes, *np.negative(magnitudes), np.nan]).astype(dtype)
    info = np.iinfo(dtype)
    magnitudes = [0, 1, 2, 3, 7, 100, 2**24 + 1, 2**31 + 5, 2**32, 2**32 + 3, 2**53 + 1, info.max - 1, info.max]
    values = {sign * value for value in magnitudes for sign in (1, -1)} | {info.min}
    return np.array(sorted(value for value in values if info.min <= value <= info.max), dtype)


def get_special_pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(*[get_special_values(dtype)] * 2)]


def get_special_rows(dtype):
    """Every special value at each end of a row, beside random special or ordinary values."""
    rng, values = np.random.default_rng(0), get_special_values(dtype)
    if dtype in FLOATS:
        values = values[~(np.abs(values) > 50) | np.isinf(values)]
        values = values[(np.abs(values) >= 0.5) | (values == 0) | np.isnan(values)]
    rows = rng.integers(0, 3, (3, len(values), 19)).astype(dtype)
    rows[0, :, 0] = rows[1, :, -1] = values
    rows[2, :, ::6] = rng.choice(values, (len(values), 4))
    return np.concatenate([*rows, values[:, None].repeat(19, 1)])


def export(function, arguments, is_dynamic=True):
    specs = [tf.TensorSpec([None] * x.ndim if is_dynamic else x.shape, x.dtype) for x in arguments]
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return runtime.to_onnx(concrete, input_names=[f"x{index}" for index in range(len(arguments))])


def assert_same_results(function, *arguments, is_dynamic=True, signed_zeros=True, absolute=0):
    results = run(export(function, arguments, is_dynamic), {f"x{index}": x for index, x in enumerate(arguments)})
    expected_results = tf.nest.flatten(function(*map(tf.constant, arguments)))
    for index, (actual, tensor) in enumerate(zip(results, expected_results, strict=True)):
        expected = np.asarray(tensor.numpy())
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"output {index}"
        is_equal = actual == expected
        if expected.dtype.kind == "f":
            tolerance, tiny = TOLERANCES[expected.dtype.name], np.finfo(expected.dtype).tiny
            with np.errstate(all="ignore"):
                is_equal = np.isclose(actual, expected, tolerance, max(tiny, absolute * tolerance), equal_nan=True)
            if signed_zeros:
                is_equal &= (expected != 0) | (np.signbit(actual) == np.signbit(expected))
        indices = np.argwhere(~np.asarray(is_equal))[:3].tolist()
        differences = [(i, actual[tuple(i)].item(), expected[tuple(i)].item()) for i in indices]
        assert not differences, f"output {index} differs (index, actual, expected): {differences}"


def list_cases(*groups):
    return [(name, dtype) for names, dtypes in groups for name in names.split() for dtype in dtypes]


@pytest.mark.parametrize(("name", "dtype"), list_cases(
    ("Ceil Cos Elu Erfc Exp Expm1 Floor IsFinite IsInf IsNan LeakyRelu Log Log1p Reciprocal Rint Round Rsqrt Selu "
     "Sigmoid Sin Softplus Softsign Sqrt Tanh", FLOATS),
    ("Acos Acosh Asin Asinh Atan Atanh Cosh Erf Sinh Tan", FLOATS_WITH_ALL_KERNELS),
    ("Abs Neg Relu Relu6 Sign Square", [*FLOATS, "int8", "int32", "int64"]),
    ("Invert", INTEGERS),
))  # fmt: skip
def test_unary_op(name, dtype):
    keyword = "features" if name.lower().endswith(("elu", "elu6", "softplus", "softsign")) else "x"
    assert_same_results(lambda x: getattr(R, name)(**{keyword: x}), get_special_values(dtype))


@pytest.mark.parametrize(("name", "dtype"), list_cases(
    ("add subtract multiply maximum minimum less less_equal greater greater_equal equal not_equal floordiv floormod",
     FLOATS + INTEGERS),
    ("truncatediv truncatemod pow squared_difference", [*FLOATS, "int32", "int64"]),
    ("divide divide_no_nan multiply_no_nan xlogy xdivy", FLOATS),
    ("atan2", FLOATS_WITH_ALL_KERNELS),
))  # fmt: skip
def test_binary_op(name, dtype):
    x, y = get_special_pairs(dtype)
    if dtype in INTEGERS and name.endswith(("div", "mod", "pow")):
        is_valid = y >= 0 if name == "pow" else y != 0
        x, y = x[is_valid], y[is_valid]
    assert_same_results(getattr(tf.math, name), x, y)


@pytest.mark.parametrize("dtype", ["bool", *FLOATS, *INTEGERS])
def test_select(dtype):
    x, y = get_special_pairs(dtype)
    assert_same_results(tf.where, np.arange(len(x)) % 2 == 0, x, y)


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(["bool", *FLOATS, *INTEGERS], 2)))
def test_cast(source, target):
    assert_same_results(lambda x: R.Cast(x=x, DstT=target), get_special_values(source))


@pytest.mark.parametrize("source", ["float32", "float64", "int32", "uint32", "int64"])
def test_consecutive_casts_are_not_merged(source):
    def cast_twice(x):
        pairs = itertools.permutations(["bool", *FLOATS, *INTEGERS], 2)
        # Each chain has a source node of its own, so that the runtime is free to optimize it.
        return [tf.cast(tf.cast(x[: 99 + index], first), second) for index, (first, second) in enumerate(pairs)]

    assert_same_results(cast_twice, get_special_values(source))


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "maximum", "minimum", "floordiv", "floormod", "pow"])
def test_binary_op_with_a_constant(name, dtype):
    divides_integers = name.startswith("floor") and dtype != "float32"
    constants = [1, 2, 3] + [0] * (not divides_integers) + [-1] * (name != "pow" or dtype == "float32")

    def apply_all(x):
        return [getattr(tf.math, name)(x, tf.constant(constant, dtype)) * 3 for constant in constants]

    assert_same_results(apply_all, get_special_values(dtype), signed_zeros=name != "add")


def test_truncating_cast_is_refused():
    with pytest.raises(tf.errors.UnimplementedError, match="Cast"):
        export(lambda x: R.Cast(x=x, DstT=tf.float16, Truncate=True), [np.ones(1, np.float32)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erfc_keeps_its_relative_accuracy(dtype):
    assert_same_results(tf.math.erfc, np.linspace(-6, 30, 2000, dtype=dtype))


@pytest.mark.parametrize(
    "function",
    [tf.gather, lambda x, i: tf.gather_nd(x, i[:, None]), lambda x, i: tf.tensor_scatter_nd_add(x, i[:, None], x[:1])],
)
@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_that_tinflow_refuses_is_an_error(function, index):
    x, indices = np.ones(3, np.float32), np.array([index])
    model = export(function, [x, indices])
    with pytest.raises(Exception, match=r"(?i)invalid ind|out of data bounds"):
        run(model, {"x0": x, "x1": indices})


ROW_FUNCTIONS = {
    **{name: getattr(tf, name) for name in ["reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_mean"]},
    **{name: getattr(tf, name) for name in ["argmax", "argmin", "cumsum", "reduce_logsumexp"]},
    "softmax": tf.nn.softmax,
    "log_softmax": tf.nn.log_softmax,
    "top_k": lambda x, axis: tf.math.top_k(x, 3),
    "sort": lambda x, axis: tf.sort(tf.where(x == x, x, 0), axis),  # The position of a NaN is unspecified.
    "matmul": lambda x, axis: tf.matmul(x, tf.ones_like(x), transpose_a=axis == 0, transpose_b=axis == 1),
    "einsum": lambda x, axis: tf.einsum("ab,cb->ac" if axis else "ab,ac->bc", x, tf.ones_like(x)),
    "segment_sum": lambda x, axis: tf.math.unsorted_segment_sum(x, tf.range(tf.shape(x)[0]) % 3 - 1, 2),
    "scatter_max": lambda x, axis: tf.tensor_scatter_nd_max(x, tf.range(tf.shape(x)[0])[::-1, None], x),
    "scatter_min": lambda x, axis: tf.tensor_scatter_nd_min(x, tf.range(tf.shape(x)[0])[::-1, None], x),
    "scatter_sub": lambda x, axis: tf.tensor_scatter_nd_sub(x, tf.range(tf.shape(x)[0])[::-1, None], x),
    "where": lambda x, axis: tf.where(x),
    "pad": lambda x, axis: tf.pad(x, [[1, 0], [0, 2]], constant_values=x[0, 0]),
    "max_pool": lambda x, axis: tf.nn.max_pool2d(x[None, ..., None], 2, 2, "SAME" if axis else "VALID"),
    "avg_pool": lambda x, axis: tf.nn.avg_pool2d(x[None, ..., None], 2, 2, "SAME" if axis else "VALID"),
    "conv": lambda x, axis: tf.nn.conv2d(x[None, ..., None], tf.ones([2, 2, 1, 1], x.dtype), 1, "SAME"),
    "bilinear": lambda x, axis: R.ResizeBilinear(images=x[None, ..., None], size=[9, 38], half_pixel_centers=axis == 1),
}


@pytest.mark.parametrize(("name", "dtype"), list_cases(
    ("reduce_sum reduce_prod reduce_max reduce_min reduce_mean argmax argmin segment_sum scatter_max scatter_min "
     "scatter_sub where pad", FLOATS + INTEGERS),
    ("cumsum top_k sort", [*FLOATS, "uint8", "int32", "uint32", "int64"]),
    ("matmul einsum", [*FLOATS, "int32", "int64"]),
    ("softmax log_softmax reduce_logsumexp bilinear", FLOATS),
    ("max_pool avg_pool conv", FLOATS_WITH_ALL_KERNELS),
))  # fmt: skip
def test_op_along_an_axis(name, dtype):
    rows = get_special_rows(dtype)
    for axis, x in ((1, rows), (0, rows.T.copy())):
        assert_same_results(lambda x, axis=axis: ROW_FUNCTIONS[name](x, axis), x, signed_zeros=False, absolute=1)


EMPTY_FUNCTIONS = {
    **{
        f"{name} {axis}": lambda x, name=name, axis=axis: getattr(tf, name)(x, axis)
        for name in ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_mean")
        for axis in (None, 0, -1, ())
    },
    "any": lambda x: [tf.reduce_any(x > 0, -1), tf.reduce_all(x > 0), tf.where(x > 0)],
    "argmax": lambda x: tf.argmax(tf.pad(x, [[0, 0], [1, 0]]), -1),
    "top_k": lambda x: tf.math.top_k(tf.pad(x, [[0, 0], [1, 0]]), 1),
    "softmax": lambda x: [f(tf.cast(x, tf.float32)) for f in (tf.nn.softmax, tf.nn.log_softmax)],
    "cumsum": lambda x: [tf.cumsum(x, axis, exclusive=True) for axis in (0, -1)],
    "matmul": lambda x: [tf.matmul(x, x, transpose_a=True), tf.matmul(x, x, transpose_b=True)],
    "batch matmul": lambda x: tf.matmul(x[..., None], x[:, None]),
    "einsum": lambda x: [tf.einsum("ab,ac->bc", x, x), tf.einsum("ab->b", x)],
    "joining": lambda x: [tf.concat([x, x], -1), tf.stack([x, x]), tf.tile(x, [2, 0]), tf.tile(x, [2, 3])],
    "splitting": lambda x: [*tf.split(x, 2, 1), *tf.split(x, [0, -1], -1)],
    "layout": lambda x: [tf.reverse(x, [0, 1]), tf.transpose(x), tf.reshape(x, [-1, 2]), tf.reshape(x, [0, 5])],
    "padding": lambda x: [tf.pad(x, [[1, 0], [0, 2]], constant_values=3), tf.pad(x, [[0, 0], [0, 0]], "REFLECT")],
    "broadcasting": lambda x: [tf.broadcast_to(x, [2, *tf.unstack(tf.shape(x))]), x + tf.reduce_sum(x)],
    "gathering": lambda x: [tf.gather(x, tf.range(0), axis=1), tf.gather_nd(x, tf.zeros([0, 1], tf.int32)), x[x > 0]],
    "scattering": lambda x: [
        tf.math.unsorted_segment_sum(x, tf.zeros(tf.shape(x)[:1], tf.int32), 2),
        tf.tensor_scatter_nd_add(x, tf.zeros([0, 1], tf.int32), x[:0]),
    ],
}  # fmt: skip


@pytest.mark.parametrize("dtype", ["float32", "int16", "int64"])
@pytest.mark.parametrize("name", EMPTY_FUNCTIONS)
def test_empty_tensor(name, dtype):
    for shape, is_dynamic in itertools.product([(0, 4), (3, 0), (0, 0)], (True, False)):
        assert_same_results(EMPTY_FUNCTIONS[name], np.zeros(shape, dtype), is_dynamic=is_dynamic)


BOUNDS = [None, 0, 2, 5, 9, -1, -5, -6, -10, 2**31 - 1, -(2**31)]


@pytest.mark.parametrize("is_dynamic", [True, False])
@pytest.mark.parametrize("size", [0, 1, 5])
@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_constant_slice_bounds(step, size, is_dynamic):
    def slice_all(x):
        return [x[start:stop:step] for start, stop in itertools.product(BOUNDS, BOUNDS)]

    assert_same_results(slice_all, np.arange(size), is_dynamic=is_dynamic)


@pytest.mark.parametrize("step", [1, -1, -2])
def test_computed_slice_bounds(step):
    def slice_all(x, bounds):
        starts = [None, *tf.unstack(bounds, len(BOUNDS) - 1)]
        return [x[start:stop:step] for start, stop in itertools.product(starts, starts)]

    assert_same_results(slice_all, np.arange(5), np.array(BOUNDS[1:]))


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [((5, 0, -2), "int32"), ((0, 0, 1), "int32"), ((2**53 + 1, 2**53 + 4, 1), "int64"), ((0, 1, 0.1), "float32"),
     ((0, 9000, 0.1), "float32"), ((0.1, 0.4, 0.1), "float64"), ((0, 2.1, 0.3), "float32")],
)  # fmt: skip
def test_range(bounds, dtype):
    assert_same_results(lambda x: tf.range(x[0], x[1], x[2]), np.array(bounds, dtype))


def test_max_pool_keeps_the_lowest_finite_number_apart_from_negative_infinity():
    rows = np.stack(get_special_pairs("float32"), 1)
    assert_same_results(lambda x: tf.nn.max_pool2d(x[None, ..., None], [1, 2], 1, "VALID"), rows, signed_zeros=False)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 4)])
def test_windows_over_small_images(size):
    def apply_windows(x):
        x = tf.ensure_shape(x, [None, None, None, 2])
        return [
            *(pool(x, window, stride, "SAME") for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
              for window, stride in [(1, 2), (2, 2), (3, 2), (4, 3), (4, 1)]),
            tf.nn.conv2d(x, tf.ones([4, 3, 2, 1]), 2, "SAME"),
            *(resize(images=x, size=target, **options) for resize in (R.ResizeBilinear, R.ResizeNearestNeighbor)
              for target in ([1, 1], [3, 7])
              for options in ({}, {"align_corners": True}, {"half_pixel_centers": True})),
        ]  # fmt: skip

    for batch in (2, 0):
        x = np.random.default_rng(0).normal(size=(batch, *size, 2)).astype(np.float32)
        assert_same_results(apply_windows, x, absolute=1)
