"""Small eager tensors, large eager tensors, compiled functions and the NumPy kernels agree on special values."""

import math

import numpy as np
import pytest

import tinflow as tf
from tests.compiler.support import Compiled, assert_identical, each_target, numpy_kernels
from tinflow_runtime.core import OPS, dtypes, raw
from tinflow_runtime.core._loops import LARGE

FLOATS = [tf.float32, tf.float64, tf.float16, tf.bfloat16]
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.name)

UNARY_OPS = """Neg Abs Sign Square Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Sin Cos Tan Tanh Sinh Cosh Asin Acos Atan
Asinh Acosh Atanh Erf Erfc Erfinv Ndtri Lgamma Digamma Floor Ceil Rint Round Sigmoid Relu Relu6 LeakyRelu Elu Selu
Softplus Softsign"""
BINARY_OPS = """AddV2 Sub Mul RealDiv FloorDiv FloorMod TruncateDiv TruncateMod Pow Maximum Minimum SquaredDifference
DivNoNan MulNoNan Xlogy Xlog1py Xdivy Atan2"""


def create_special_values(dtype):
    info = dtype._limits()
    magnitudes = [0.0, float(info.smallest_subnormal), float(info.smallest_normal), 0.5, 1, 2, 6, dtype.max, math.inf]
    return np.array([math.nan, *magnitudes, *[-value for value in magnitudes]], np.float64).astype(dtype.numpy)


def create_zero_rows(dtype, width, row_count=24):
    """Rows of signed zeros, in which some rows also have other values. All sums and products of them are exact."""
    generator = np.random.default_rng(width)
    palettes = [[0.0], [-0.0], [0.0, -0.0], [0.0, -0.0, -1], [0.0, -0.0, 1], [-0.0, -1], [0.0, 1], [1, -1]]
    palettes += [[-0.0] * width + [0.0], [0.0] * width + [-0.0], [0.0, -math.inf], [-0.0, 1, math.inf, -math.nan]]
    return np.array([generator.choice(palettes[i % len(palettes)], width) for i in range(row_count)], dtype.numpy)


def append_gradients(function):
    def compute(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = function(*inputs)
        gradients = tape.gradient(output, inputs, -tf.ones_like(output))
        return [output, *[tf.convert_to_tensor(gradient) for gradient in gradients if gradient is not None]]

    return compute


def run_eagerly(function, *arrays):
    return [result.numpy() for result in function(*map(tf.constant, arrays))]


def assert_modes_agree(function, *arrays, target, rtol=1e-5, atol=0):
    """`function` maps tensors to a list of tensors."""
    with numpy_kernels():
        expected = run_eagerly(function, *arrays)
    results = {
        "eager": run_eagerly(function, *arrays),
        "compiled": Compiled(function, *arrays, target=target)(*arrays),
        "folded": Compiled(lambda: function(*map(tf.constant, arrays)), target=target)(),
    }
    for mode, actual in results.items():
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            try:
                assert_identical(*pair, rtol, atol)
            except AssertionError as error:
                error.add_note(f"mode={mode}, output={index}")
                raise


@each_target
@each_float
@pytest.mark.parametrize("name", UNARY_OPS.split())
def test_unary_ops_and_gradients(name, dtype, target):
    x, atol = create_special_values(dtype), float(dtype._limits().smallest_subnormal)
    assert_modes_agree(append_gradients(OPS[name]), x, target=target, rtol=1e-4, atol=atol)


@each_target
@each_float
@pytest.mark.parametrize("name", BINARY_OPS.split())
def test_binary_ops_and_gradients(name, dtype, target):
    x, y = np.meshgrid(create_special_values(dtype), create_special_values(dtype))
    assert_modes_agree(append_gradients(OPS[name]), x, y, target=target)


@each_target
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("name", ["AddV2", "Sub", "Mul", "RealDiv", "FloorMod", "Pow", "Maximum", "Minimum"])
def test_a_constant_operand_gives_the_result_of_a_tensor_operand(name, dtype, target):
    op, x = OPS[name], create_special_values(dtype)
    constants = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, math.inf, math.nan]

    def apply_to_constants(x, convert=lambda constant: constant):
        return [op(*pair) for c in map(convert, constants) for pair in ((x, c), (c, x))]

    assert_modes_agree(apply_to_constants, x, target=target)
    expected = apply_to_constants(tf.constant(x), lambda constant: tf.constant(np.full_like(x, constant)))
    for actual, tensor in zip(run_eagerly(apply_to_constants, x), expected, strict=True):
        assert_identical(actual, tensor.numpy(), rtol=1e-6)


@each_float
@pytest.mark.parametrize("name", ["FloorMod", "Pow", "Maximum", "Minimum"])
def test_large_eager_ops_equal_small_ones(name, dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(create_special_values(dtype), create_special_values(dtype)))
    repeats = LARGE // x.size + 1
    expected = np.tile(OPS[name](x, y).numpy(), repeats)
    assert_identical(OPS[name](np.tile(x, repeats), np.tile(y, repeats)).numpy(), expected, rtol=1e-6)
    with numpy_kernels():
        assert_identical(OPS[name](np.tile(x, repeats), np.tile(y, repeats)).numpy(), expected, rtol=1e-6)


@each_float
@pytest.mark.parametrize("name", ["Maximum", "Minimum"])
@pytest.mark.parametrize("count", [2, 3, 64, 77])
def test_a_scalar_limit_equals_a_tensor_of_limits(count, name, dtype):
    limits = create_special_values(dtype)
    x = np.resize(limits, count)
    for limit in limits:
        assert_identical(OPS[name](x, np.array(limit)).numpy(), OPS[name](x, np.full_like(x, limit)).numpy())


def create_segment_ids(x):
    return np.arange(x.shape[0]) // 3 * 2


ROW_FUNCTIONS = {
    "clip_by_value": lambda x: tf.clip_by_value(x, -0.0, 1) * tf.clip_by_value(x, -1, 0),
    "clip_by_norm": lambda x: tf.clip_by_norm(x, 1, [1]),
    "softmax": tf.nn.softmax,
    "log_softmax": tf.nn.log_softmax,
    "cross_entropy": lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(np.zeros(x.shape[0], int), x),
    "add_n": lambda x: tf.add_n([x, x, x[::-1]]),
    "matmul": lambda x: x @ tf.ones([x.shape[1], 17], x.dtype),
    "matvec": lambda x: x @ tf.ones([x.shape[1], 1], x.dtype),
    "bias_add": lambda x: tf.nn.bias_add(x, x[1]),
    "max_pool": lambda x: tf.nn.max_pool2d(x[None, :, :, None], [1, 3], 1, "SAME"),
    "avg_pool": lambda x: tf.nn.avg_pool2d(x[None, :, :, None], [1, 2], 2, "SAME"),
    "segment_sum": lambda x: tf.math.segment_sum(x, create_segment_ids(x)),
    "segment_mean": lambda x: tf.math.segment_mean(x, create_segment_ids(x)),
    "segment_max": lambda x: tf.math.segment_max(x, create_segment_ids(x)),
    "unsorted_segment_sum": lambda x: tf.math.unsorted_segment_sum(x, np.arange(x.shape[0]) % 12, 13),
    "cumsum": lambda x: tf.cumsum(x, 1),
    "reduce_sum": lambda x: tf.reduce_sum(x, 1),
    "reduce_mean": lambda x: tf.reduce_mean(x, 1),
    "reduce_prod": lambda x: tf.reduce_prod(x, 1),
    "reduce_max": lambda x: tf.reduce_max(x, 1),
    "reduce_min": lambda x: tf.reduce_min(x, 1),
    "reduce_logsumexp": lambda x: tf.reduce_logsumexp(x, 1),
    "norm": lambda x: tf.norm(x, axis=1),
}


@each_target
@pytest.mark.parametrize("width", [1, 2, 67])
@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_row_functions_and_gradients(name, width, target):
    function = append_gradients(ROW_FUNCTIONS[name])
    assert_modes_agree(function, create_zero_rows(tf.float32, width), target=target, atol=1e-6)


@each_target
@each_float
@pytest.mark.parametrize("width", [2, 7, 64, 1031])
def test_extrema_order_negative_zero_below_zero(width, dtype, target):
    def reduce_extrema(rows, columns):
        ids = np.zeros(width, np.int32)
        return [
            [tf.reduce_max(rows, 1), tf.reduce_max(columns, 0), tf.math.segment_max(columns, ids)[0]],
            [tf.reduce_min(rows, 1), tf.reduce_min(columns, 0), tf.math.segment_min(columns, ids)[0]],
        ]

    x = create_zero_rows(dtype, width, 71)
    arrays = x, np.ascontiguousarray(x.T)
    rows = x.astype(np.float64).tolist()
    for select, index in (max, 0), (min, 1):
        extrema = [
            math.nan if any(map(math.isnan, row)) else select(row, key=lambda value: (value, math.copysign(1, value)))
            for row in rows
        ]
        function = lambda *inputs, index=index: reduce_extrema(*inputs)[index]  # noqa: E731
        assert_modes_agree(function, *arrays, target=target, rtol=0)
        for actual in run_eagerly(function, *arrays):
            assert_identical(actual, np.array(extrema, dtype.numpy))


@each_float
def test_signs_of_zero(dtype):
    zero, negative_zero, one = (tf.constant([value] * 3, dtype) for value in (0.0, -0.0, 1.0))
    negative = [
        tf.nn.relu(negative_zero), tf.nn.relu6(negative_zero), tf.maximum(negative_zero, zero),
        tf.minimum(negative_zero, zero), -one % one, tf.reduce_sum(negative_zero[None], 0), zero * -1,
    ]  # fmt: skip
    positive = [
        tf.maximum(zero, negative_zero), tf.minimum(zero, negative_zero), one % -one, negative_zero + 0, 0 - zero,
        negative_zero**0.5, tf.cumsum(negative_zero), tf.cumsum(negative_zero, reverse=True), tf.sign(negative_zero),
        tf.math.segment_sum(negative_zero, [0, 1, 2]), tf.reduce_sum(tf.stack([negative_zero] * 2), 0),
        tf.nn.avg_pool1d(negative_zero[None, None], 1, 1, "VALID")[0, 0],
    ]  # fmt: skip
    assert [str(float(x[0])) for x in negative + positive] == ["-0.0"] * len(negative) + ["0.0"] * len(positive)
    assert float((-one / zero)[0] ** 0.5) == math.inf


def create_cast_inputs(dtype):
    if dtype.is_bool:
        return np.array([False, True])
    if dtype.is_integer:
        values = [0, 1, -1, 127, 128, 255, 256, 65535, 2**24 + 1, 2**31, 2**53 + 1, 2**62 + 2**38 + 1]
        return np.array([dtype.min, dtype.max, *values], object).clip(dtype.min, dtype.max).astype(dtype.numpy)
    bounds = [2.0**bits * scale for bits in (7, 8, 15, 16, 31, 32, 63, 64) for scale in (1 - 2**-24, 1, 1.25)]
    magnitudes = np.array([0.99, 1.5, 300, 2**31 - 0.5, 2**31 + 0.5, 1.99999999, 1e30, *bounds])
    with np.errstate(over="ignore"):
        finite = np.concatenate([magnitudes, -magnitudes]).astype(dtype.numpy)
    return np.concatenate([create_special_values(dtype.real_dtype).astype(dtype.numpy), finite])


CAST_DTYPES = sorted(dtypes.NUMBERS | dtypes.BOOL, key=str)


@each_target
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", CAST_DTYPES, ids=lambda dtype: dtype.name)
def test_casts_between_all_dtypes(source, target):
    def cast_to_all(x):
        return [raw.Cast(x, DstT=dtype, Truncate=truncate) for dtype in CAST_DTYPES for truncate in (False, True)]

    assert_modes_agree(cast_to_all, create_cast_inputs(source), target=target, rtol=0)


@pytest.mark.parametrize("destination", sorted(dtypes.INTEGERS, key=str), ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("source", [*FLOATS, tf.complex64], ids=lambda dtype: dtype.name)
def test_out_of_range_casts_have_the_defined_result(source, destination):
    def convert(value):
        lowest = -(2**63) if destination in (tf.uint32, tf.int64, tf.uint64) else -(2**31)
        limit = 2**64 if destination is tf.uint64 else -lowest
        integer = int(value) if lowest < value < limit else lowest
        return (integer - destination.min) % 2 ** (8 * destination.size) + destination.min

    x = create_cast_inputs(source)
    expected = [convert(float(value)) for value in x.real]
    assert tf.cast(x, destination).numpy().tolist() == expected
    assert tf.cast(tf.constant(x)[::-1], destination).numpy().tolist() == expected[::-1]
    assert tf.cast(np.tile(x, LARGE // 32), destination).numpy().tolist() == expected * (LARGE // 32)
