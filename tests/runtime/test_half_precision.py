"""Ops on 16-bit floats accumulate in float32, and no op emits a NumPy warning."""

import numpy as np
import pytest

import tinflow as tf
from tests.gradients.cases import CASES
from tinflow_runtime.core import raw

pytestmark = pytest.mark.filterwarnings("error")

each_dtype = pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=lambda dtype: dtype.name)
each_mode = pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "compiled"])

# More terms than float16 can count, and than either dtype can add one at a time.
COUNT = 70_000
IDS = np.zeros(COUNT, np.int32)
SPARSE_INDICES = np.stack([IDS, np.arange(COUNT)], 1).astype(np.int64)


def compute_gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tf.convert_to_tensor(tape.gradient(y, x, tf.ones_like(y) * 512))


def create_image(x):
    return tf.reshape(x[:4096], [1, 64, 64, 1])


def convolve_depthwise(row, filters):
    return tf.nn.depthwise_conv2d(row[None, None, :, None], filters[None, :, None, None], [1] * 4, "VALID")


# Each receives `COUNT` values in [256, 512), whose squares and sums overflow float16.
FUNCTIONS = {
    "reduce_sum": lambda x: tf.reduce_sum(tf.reshape(x / 1024, [-1, 2]), 0),
    "reduce_mean": tf.reduce_mean,
    "reduce_prod": lambda x: tf.reduce_prod(tf.concat([x[:4], tf.fill([4], tf.constant(2**-8, x.dtype))], 0)),
    "reduce_variance": lambda x: tf.math.reduce_variance(tf.concat([x[:99] * 0, x[:1] * 2], 0)),
    "reduce_std": lambda x: tf.math.reduce_std(x * 16),
    "reduce_logsumexp": lambda x: tf.reduce_logsumexp(x * 0),
    "moments": lambda x: tf.stack(tf.nn.moments(x[:1000] / 64, [0])),
    "norm": lambda x: tf.norm(x[:1000]),
    "norm_3": lambda x: tf.norm(x[:1000], 3),
    "l2_normalize": lambda x: tf.math.l2_normalize(tf.stack([x[:100], x[:100] * 0]), 1),
    "l2_loss": lambda x: tf.nn.l2_loss(x[:1] * 0 + 256),
    "clip_by_norm": lambda x: tf.clip_by_norm(x[:100], 1),
    "global_norm": lambda x: tf.linalg.global_norm([x[:100], x[100:200]]),
    "clip_by_global_norm": lambda x: tf.clip_by_global_norm([x, x], 1)[0][0],
    "embedding_lookup": lambda x: tf.nn.embedding_lookup(x[None, :100], [0], max_norm=1),
    "cumsum": lambda x: tf.cumsum(x / 1024),
    "cumsum_of_rows": lambda x: tf.cumsum(tf.reshape(x[:60_000] / 1024, [100, 600]), exclusive=True, reverse=True),
    "cumprod": lambda x: tf.math.cumprod(tf.fill([300], tf.constant(1 + 2**-7, x.dtype))),
    "cumulative_logsumexp": lambda x: tf.math.cumulative_logsumexp(x[:5000] * 0),
    "add_n": lambda x: tf.add_n([x[:9] * 64] * 4 + [x[:9]] + [x[:9] * -64] * 4),
    "segment_sum": lambda x: tf.math.segment_sum(tf.reshape(x / 1024, [-1, 2]), IDS[::2]),
    "segment_mean": lambda x: tf.math.segment_mean(x, IDS),
    "segment_prod": lambda x: tf.math.segment_prod(tf.fill([300, 2], tf.constant(1 + 2**-7, x.dtype)), IDS[:300]),
    "unsorted_segment_sum": lambda x: tf.math.unsorted_segment_sum(x / 1024, IDS, 2),
    "unsorted_segment_mean": lambda x: tf.math.unsorted_segment_mean(x, IDS, 2),
    "unsorted_segment_sqrt_n": lambda x: tf.math.unsorted_segment_sqrt_n(x / 16, IDS, 2),
    "sparse_segment_mean": lambda x: raw.SparseSegmentMean(x, np.arange(COUNT), IDS),
    "sparse_matmul": lambda x: raw.SparseTensorDenseMatMul(
        SPARSE_INDICES[:2], x[:2], [1, 2], tf.stack([x[1:2], -x[:1]])
    ),
    "sparse_softmax": lambda x: raw.SparseSoftmax(SPARSE_INDICES, x * 0, [1, COUNT]),
    "scatter_nd": lambda x: tf.scatter_nd(IDS[:, None], x / 1024, [2]),
    "tensor_scatter_nd_sub": lambda x: tf.tensor_scatter_nd_sub(x[:2], IDS[:, None], x / 1024),
    "bias_add_grad": lambda x: raw.BiasAddGrad(tf.reshape(x / 1024, [-1, 2])),
    "matmul": lambda x: (x[None] / 1024) @ (x[:, None] / 512),
    "einsum": lambda x: tf.einsum("i,j->j", x, x[:2] * 2**-20),
    "conv2d": lambda x: tf.nn.conv2d(create_image(x), tf.fill([64, 64, 1, 1], tf.constant(2**-6, x.dtype)), 1, "VALID"),
    "depthwise_conv2d": lambda x: convolve_depthwise(x[:2], tf.stack([x[1], -x[0]])),
    "depthwise_conv2d_filter_gradient": lambda x: compute_gradient(
        lambda filters: convolve_depthwise(tf.stack([x[0], -x[0]]), filters), x[:1] / 512
    ),
    "avg_pool": lambda x: tf.nn.avg_pool2d(create_image(x), 33, 16, "SAME"),
    "avg_pool_grad": lambda x: raw.AvgPoolGrad(
        [1, 280, 250, 1], x[None, None, None, :1], ksize=[1, 280, 250, 1], strides=[1] * 4, padding="VALID"
    ),
    "lrn": lambda x: tf.nn.lrn(x[None, None, None, :20]),
    "softmax": lambda x: tf.nn.softmax(x * 0),
    "log_softmax": lambda x: tf.nn.log_softmax(x * 0),
    "cross_entropy": lambda x: raw.SoftmaxCrossEntropyWithLogits(x[None] * 0, x[None] * 2**-16)[0],
    "sparse_cross_entropy": lambda x: raw.SparseSoftmaxCrossEntropyWithLogits(x[None] * 0, [0])[0],
    "gather_gradient": lambda x: compute_gradient(lambda y: tf.gather(y, IDS[:4096]) / 1024, x[:2]),
    "reduce_max_gradient": lambda x: compute_gradient(tf.reduce_max, x * 0),
    "segment_mean_gradient": lambda x: compute_gradient(lambda y: tf.math.segment_mean(y, IDS), x),
    "segment_max_gradient": lambda x: compute_gradient(lambda y: tf.math.segment_max(y, IDS), x * 0),
}


@each_mode
@each_dtype
@pytest.mark.parametrize("name", FUNCTIONS)
def test_result_is_the_float32_result_rounded_once(name, dtype, wrap):
    x = tf.constant(np.random.default_rng(0).integers(128, 256, COUNT) * 2, dtype)
    actual = wrap(FUNCTIONS[name])(x)
    expected = tf.cast(FUNCTIONS[name](tf.cast(x, tf.float32)), dtype).numpy().astype(np.float32)
    assert actual.dtype is dtype and np.isfinite(expected).all()
    limits = dtype._limits()
    np.testing.assert_allclose(
        actual.numpy().astype(np.float32), expected, float(limits.eps), float(limits.smallest_subnormal)
    )


@each_mode
@pytest.mark.parametrize("size", [2, COUNT])
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.complex64], ids=lambda dtype: dtype.name)
def test_overflowing_sums_are_infinite(dtype, size, wrap):
    def compute_sums(x):
        column = x[:, None]
        product = tf.transpose(column) @ tf.ones_like(column)
        return tf.reduce_sum(x), tf.reduce_sum(column, 0), tf.cumsum(x)[-1], tf.math.segment_sum(x, IDS[:size]), product

    for total in wrap(compute_sums)(tf.fill([size], tf.constant(dtype.real_dtype.max, dtype))):
        assert total.numpy().astype(complex).real.item() == np.inf


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32], ids=lambda dtype: dtype.name)
def test_no_op_or_gradient_warns_about_extreme_values(dtype):
    generator, successful_calls = np.random.default_rng(0), 0
    for case in CASES:
        for palette in [float(dtype.max)], [0.0, float(dtype.max), float(dtype.min), np.inf, np.nan]:
            inputs = [tf.constant(generator.choice(palette, x.shape), dtype) for x in case.inputs]
            try:
                with tf.GradientTape() as tape:
                    tape.watch(inputs)
                    outputs = tf.nest.flatten(case.function(*inputs))
                tape.gradient([y for y in outputs if y.dtype.is_floating], inputs)
                successful_calls += 1
            except (tf.errors.InvalidArgumentError, TypeError, ValueError):
                pass  # The op rejects the dtype or the values. A warning would be an UnknownError or a Warning.
    assert successful_calls > len(CASES)
