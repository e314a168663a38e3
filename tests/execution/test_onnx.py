import numpy as np
import pytest

import tinflow as tf
from tinflow import runtime

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

R = tf.raw_ops
Unimplemented = tf.errors.UnimplementedError
RNG = np.random.default_rng(0)


def run(model, feeds, names=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model if isinstance(model, str) else model.SerializeToString(), options)
    return session.run(names and [f"{name}_output" if name in feeds else name for name in names], feeds)


def weights(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def ints(x, dtype=tf.int32):
    return tf.cast(tf.cast(x * 20, tf.int32), dtype)


def transposed(x, stride, padding, extra):
    shape = tf.shape(x)
    size = [shape[0], shape[1] * stride + extra, shape[2] * stride + extra, 2]
    return tf.nn.conv2d_transpose(x, weights(3, 3, 2, 4), size, stride, padding)


def batch_norm(x, training):
    scale = tf.constant([1.0, 2.0, 3.0, 4.0])
    return R.FusedBatchNormV3(
        x=x,
        scale=scale,
        offset=-scale,
        mean=scale / 9,
        variance=scale,
        is_training=training,
        exponential_avg_factor=0.5,
    )[:3]


def resized(op, **options):
    return lambda x: [op(images=x, size=size, **options) for size in ([9, 5], tf.shape(x)[1:3] * 3)]


UNARY = (
    "abs acos asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor log log1p negative reciprocal round rsqrt"
)
UNARY += " sigmoid sign sin sinh softplus sqrt square tan tanh is_nan is_inf is_finite"
BINARY = (
    "add subtract multiply divide floordiv floormod maximum minimum squared_difference less greater_equal not_equal"
)

# Each takes an image of shape [batch, height, width, 4].
CASES = {
    "unary": lambda x: [getattr(tf.math, name)(x) for name in UNARY.split()],
    "near zero": lambda x: [f(x * 1e-6) * 1e6 for f in (tf.math.expm1, tf.math.log1p)],
    "activations": lambda x: [
        getattr(tf.nn, name)(x * 5)
        for name in ["relu", "relu6", "elu", "selu", "leaky_relu", "softsign", "softmax", "log_softmax", "gelu"]
    ],
    "binary": lambda x: [getattr(tf.math, name)(x, x[..., ::-1] + 0.1) for name in [*BINARY.split(), "atan2"]],
    "integers": lambda x: [
        getattr(tf.math, name)(ints(x, dtype), tf.constant([3, -7, 11, 1], dtype))
        for name in [*BINARY.split(), "truncatediv", "truncatemod"]
        for dtype in (tf.int8, tf.int64)
    ],
    "logic": lambda x: [tf.where(x > 0, x > 1, ~(x < -1)), ints(x) & 5, ~ints(x, tf.uint8), tf.where(x[..., 0] > 0)],
    "reductions": lambda x: [
        *(f(x, axis) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_logsumexp)
          for axis in (None, [], [-1, 1])),
        *(f(x > 0, -1, keepdims=True) for f in (tf.reduce_all, tf.reduce_any)),
        tf.reduce_prod(x, 3), tf.reduce_mean(ints(x), 3), tf.argmax(x, 1), tf.argmin(x, -1, tf.int32),
        tf.cumsum(x, 1, exclusive=True, reverse=True), *tf.math.top_k(x, 2), tf.sort(x),
    ],
    "products": lambda x: [
        x @ weights(4, 3), tf.matmul(x, x, transpose_a=True), tf.matmul(x[0, 0], x[0, 1], transpose_b=True),
        tf.einsum("bhwc,cd->bdh", x, weights(4, 3)), tf.tensordot(x, weights(4, 3), 1),
    ],
    "shapes": lambda x: [
        tf.shape(x), tf.size(x), tf.rank(x), tf.reshape(x, [tf.shape(x)[0], -1]), tf.zeros_like(x), tf.ones_like(x > 0),
        tf.fill(tf.shape(x)[1:], 2.0), tf.range(tf.shape(x)[1]), tf.squeeze(tf.expand_dims(x, 1), 1),
        tf.broadcast_to(x[:1], tf.shape(x)), tf.one_hot(tf.argmax(x, 3), 5),
    ],
    "joining": lambda x: [
        tf.concat([x, x], 1), tf.stack([x, x], -1), *tf.unstack(x, axis=3), *tf.split(x, 2, 3),
        *tf.split(x, [1, -1], 1),
        tf.tile(x, [2, 1, 1, 2]), tf.transpose(x), tf.reverse(x, [0, -1]),
        *(tf.pad(x, [[0, 0], [1, 2], [0, 3], [1, 0]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
    ],
    "slices": lambda x: [
        x[-1, None, 1:-1, ::-2], x[..., 2, None], x[:, tf.shape(x)[1] - 2], x[:, : tf.shape(x)[1] // 2, 3:0:-1],
        x[..., -9::-1], tf.slice(x, [0, 1, 1, 0], [-1, 2, -1, 1]),
    ],
    "gathers": lambda x: [
        tf.gather(x, [[1, 0]], axis=2), tf.gather(x, tf.argmax(x, 3), batch_dims=3, axis=3),
        tf.gather(x, tf.argmax(x, 2)[:, 0], batch_dims=1, axis=2), tf.gather_nd(x, [[0, 1], [1, 1]]),
        tf.boolean_mask(x, x > 0),
        tf.math.unsorted_segment_sum(x[0, :3], [1, -1, 1], 2), tf.tensor_scatter_nd_update(x, [[1, 0]], x[:1, 2]),
    ],
    "convolutions": lambda x: [
        *(tf.nn.conv2d(x, weights(*kernel, 6), stride, padding)
          for kernel in ((3, 2, 4), (1, 1, 4), (3, 3, 2)) for stride in (1, 2) for padding in ("SAME", "VALID")),
        tf.nn.conv2d(x, weights(2, 2, 4, 3), 1, "SAME", dilations=2),
        tf.nn.conv2d(x, weights(2, 2, 4, 3), 1, [[0, 0], [1, 2], [0, 1], [0, 0]]),
        tf.nn.conv2d(tf.transpose(x, [0, 3, 1, 2]), weights(3, 3, 4, 2), 2, "SAME", "NCHW"),
        tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
        tf.nn.conv3d(x[..., None], weights(2, 2, 2, 1, 3), [1] * 5, "SAME"),
    ],
    "transposed convolutions": lambda x: [
        transposed(x, *options) for options in [(2, "SAME", 0), (2, "SAME", -1), (2, "VALID", 2), (4, "SAME", 0)]
    ],
    "pooling": lambda x: [
        f(x, 3, stride, padding)
        for f in (tf.nn.max_pool2d, tf.nn.avg_pool2d) for stride in (1, 2) for padding in ("SAME", "VALID")
    ],
    "blocks": lambda x: [
        tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2), tf.space_to_batch(x, [2, 2], [[1, 1], [0, 2]]),
        tf.batch_to_space(tf.concat([x, -x], 0), [2], [[1, 0]]),
    ],
    "normalisation": lambda x: [*batch_norm(x, True), *batch_norm(x, False), tf.nn.lrn(x, 1, 2.0, 0.3)],
    **{
        f"{op.__name__} {options}": resized(op, **options)
        for op in (R.ResizeBilinear, R.ResizeNearestNeighbor)
        for options in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    },
}  # fmt: skip


def check(body, spec, *shapes):
    function = tf.function(body, autograph=False).get_concrete_function(tf.TensorSpec(spec, name="x"))
    model = runtime.to_onnx(function)
    onnx.checker.check_model(model)
    for shape in shapes:
        x = RNG.normal(size=shape).astype(np.float32)
        for position, (got, expected) in enumerate(zip(run(model, {"x": x}), body(tf.constant(x)), strict=True)):
            np.testing.assert_allclose(got, expected.numpy(), 1e-4, 1e-5, err_msg=f"output {position}", strict=True)


@pytest.mark.parametrize("name", CASES)
def test_with_known_sizes(name):
    check(CASES[name], (2, 6, 8, 4), (2, 6, 8, 4))


@pytest.mark.parametrize("name", CASES)
def test_with_dynamic_sizes(name):
    check(CASES[name], (None, None, None, 4), (2, 6, 8, 4), (3, 10, 4, 4))


def test_composites_without_a_lowering_are_expanded():
    def body(x):
        wide = tf.nn.conv2d(tf.cast(x, tf.float64), weights(3, 3, 4, 2).astype(float), 2, "SAME", dilations=1)
        return [wide, tf.nn.max_pool2d(ints(x), 2, 2, "SAME"), tf.roll(x, 2, 1), tf.image.resize(x, [4, 9], "bicubic")]

    check(body, (2, 7, 6, 4), (2, 7, 6, 4))


def test_variables_calls_and_settled_branches_are_stored_as_they_are_now():
    variable, inner = tf.Variable([1.0, 2.0]), tf.function(lambda x: x * variable)

    @tf.function(input_signature=[tf.TensorSpec([None, 2], name="x")])
    def model(x):
        tf.debugging.assert_greater(variable, -100.0)
        return {"x": tf.cond(variable[0] > 0, lambda: inner(x), lambda: -x), "a": tf.gather(variable, 1)}

    function = model.get_concrete_function()
    variable.assign([3.0, 4.0])
    exported = runtime.to_onnx(function)
    assert [output.name for output in exported.graph.output] == ["a", "x_output"]
    assert [node.op_type for node in exported.graph.node] == ["Mul", "Identity", "Identity"]
    assert [y.tolist() for y in run(exported, {"x": np.ones((1, 2), np.float32)})] == [4, [[3, 4]]]


def test_random_ops_draw_from_the_same_distribution():
    function = tf.function(lambda: [tf.random.uniform([4000]), tf.random.normal([4000])]).get_concrete_function()
    uniform, normal = run(runtime.to_onnx(function), {})
    assert np.array_equal(np.floor(1 + uniform), np.ones(4000))
    assert (uniform.mean(), normal.std()) == pytest.approx((0.5, 1), abs=0.1)


def test_all_that_cannot_be_exported_is_in_one_error():
    variable = tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([None, None], name="x")])
    def model(x):
        variable.assign_add(1.0)
        looped = tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: [y + 1], [x])
        return tf.linalg.inv(x), tf.numpy_function(np.sin, [x], tf.float32), looped, tf.roll(x, 1, 0)

    with pytest.raises(Unimplemented, match="shapes may help") as caught:
        runtime.to_onnx(model.get_concrete_function())
    for name in ("AssignAddVariableOp", "MatrixInverse", "PyFunc", "While", "Roll"):
        assert name in caught.value.message


def test_a_loop_that_no_kept_output_needs_matters_only_if_it_writes():
    variable = tf.Variable(0.0)

    def export(step):
        function = tf.function(lambda x: [-x, tf.while_loop(lambda y: y < 9, step, [x])])
        return runtime.to_onnx(function.get_concrete_function(tf.TensorSpec([], name="x")), only=["output_0"])

    assert run(export(lambda y: [y + variable]), {"x": np.array(2, np.float32)}) == [-2]
    with pytest.raises(Unimplemented, match="While"):
        export(lambda y: [y + variable.assign_add(1.0)])


def test_an_unknown_rank_is_settled_where_the_ops_accept_only_one():
    check(
        lambda x: [tf.nn.conv2d(R.Relu(features=x), weights(3, 3, 4, 2), 1, "SAME")[:, 1:], x[..., 0]],
        None,
        (2, 5, 5, 4),
    )
    with pytest.raises(Unimplemented, match="StridedSlice"):
        check(lambda x: [x[..., 0]], None)


def test_shapes_can_be_given():
    function = tf.function(lambda x: tf.roll(x, 1, 0)).get_concrete_function(tf.TensorSpec([None], name="x"))
    model = runtime.to_onnx(function, ["t0"], ["t1"], shapes={"t0": [3]})
    assert run(model, {"t0": np.arange(3, dtype=np.float32)})[0].tolist() == [2, 0, 1]
    for options in ({"shapes": {"x": [1, 1]}}, {"shapes": {"y": [1]}}, {"input_names": ["a", "b"]}):
        with pytest.raises(tf.errors.InvalidArgumentError):
            runtime.to_onnx(function, **options)


def test_the_onnx_engine_gives_a_function_with_a_model(context):
    with runtime.engines.create_function("softsquare", engine="onnx") as tracing:
        x = tracing.add_parameter(tf.float32, [None], "x")
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.reduce_sum(tf.tanh(x) * x)
        outputs = [tape.gradient(y, x)]
    context.functions.add(function := tracing.finalize(outputs))
    values = np.float32([0.5, -2])
    (expected,) = context.operation("softsquare").add_input(values).execute()
    np.testing.assert_allclose(run(function.model, {"x": values})[0], expected.numpy(), 1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="graphdef, onnx"):
        runtime.engines.select("mlir")
