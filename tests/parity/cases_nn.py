"""Calls of `tf.nn`, and of the ops that differentiate it."""

import numpy as np
import tensorflow

from .drawing import FLOATS, WIDE, Call
from .harness import case


@case("relu relu6 leaky_relu elu selu softsign softplus silu swish sigmoid tanh", "nn.")
def _activation(d):
    return Call(d.array(WIDE, special=True) if d.flag() else d.array(FLOATS))


case("nn.leaky_relu:alpha")(lambda d: Call(d.array([*WIDE, "int32"]), d.pick(0.0, 0.3, 2.0, -1.0)))
# TensorFlow rounds the constants of gelu to float32, even for float64.
case("nn.gelu", view=lambda tf, y: tf.cast(y, "float32"))(
    lambda d: Call(d.array([*WIDE, "int32"], special=True), d.flag())
)
# TensorFlow rounds `beta` to float32 and tinflow does not, so the value is one that float32 holds exactly.
case("nn.silu:beta")(lambda d: Call(d.array(WIDE), 1.75))
case("nn.crelu")(lambda d: Call(d.array(WIDE, d.shape(2, 3)), d.pick(-1, 0, 1)))
case("nn.dropout")(lambda d: Call(d.array([*WIDE, "int32"]), d.pick(0, 0.0, 1.0, -0.1)))
case("nn.l2_loss")(lambda d: Call(d.array(WIDE, special=True)))


@case("Relu6Grad LeakyReluGrad SoftplusGrad SoftsignGrad", "raw_ops.")
def _activation_grad(d):
    x = d.array(WIDE) * 3
    return Call(gradients=d.array(x.dtype.name, x.shape), features=np.asarray(x))


@case("EluGrad SeluGrad", "raw_ops.")
def _activation_grad_by_output(d):
    y = d.array(WIDE)
    return Call(gradients=d.array(y.dtype.name, y.shape), outputs=y)


@case("softmax log_softmax", "nn.")
def _softmax(d):
    x = d.array([*WIDE, "float16"], d.shape(1, 4))
    return Call(x * d.pick(1, 50), d.pick(None, d.axis(x.ndim)))


@case("nn.bias_add")
def _bias_add(d):
    x, first = d.array([*WIDE, "int32"], d.shape(2, 5)), d.flag()
    return Call(x, d.array(x.dtype.name, (x.shape[1 if first else -1] + d.rarely(),)), "NCHW" if first else None)


@case("nn.moments")
def _moments(d):
    x = d.array([*WIDE, "float16"], d.shape(1, 4))
    return Call(x, [axis for axis in range(x.ndim) if d.flag()] or [-1], keepdims=d.flag())


@case("nn.batch_normalization")
def _batch_normalization(d):
    x = d.array(WIDE, d.shape(1, 4))
    mean, variance, offset, scale = (d.array(x.dtype.name, x.shape[-1:]) for _ in range(4))
    return Call(x, mean, variance**2, d.pick(offset, None), d.pick(scale, None), 1e-3)


@case("local_response_normalization lrn", "nn.")
def _lrn(d):
    x = d.array("float32", d.shape(4, 4, empty=False))
    return Call(x, d.pick(1, 0, 2, 7), d.pick(1, 2.0), d.pick(1, 0.1), d.pick(0.5, 0.75, 1))


@case("raw_ops.LRNGrad")
def _lrn_grad(d):
    g, x = d.array("float32", (2, *d.shape(4, 4, empty=False)))
    y = x * (1 + sum(np.pad(x**2, [(0, 0)] * 3 + [(1, 1)])[..., i : i + x.shape[-1]] for i in range(3))) ** -0.75
    return Call(input_grads=g, input_image=x, output_image=y, depth_radius=1, beta=0.75)


@case("nn.embedding_lookup")
def _embedding_lookup(d):
    table = d.array(WIDE, (5, *d.shape(1, 2)))
    return Call(table, d.indices(d.shape(), 5), d.pick(None, 1.5))


@case("nn.embedding_lookup:shards", needs_rank=True)
def _sharded_lookup(d):
    return Call([d.array("float32", (rows, 2)) for rows in (3, 3, 2)], d.indices(d.shape(), 8, wrong=False))


@case("nn.in_top_k")
def _in_top_k(d):
    return Call(d.indices((4,), 5), d.array("float32", (4, 5), special=True).round(), d.int(0, 3))


@case("depth_to_space space_to_depth", "nn.")
def _blocks(d):
    size = d.pick(2, 3)
    x = d.array([*WIDE, "int32"], (d.pick(1, 2), size * d.pick(1, 2) + d.rarely(), size * 2, size**2 * d.pick(1, 2)))
    return Call(x, size)


@case("nn.sparse_softmax_cross_entropy_with_logits")
def _sparse_cross_entropy(d):
    logits = d.array([*WIDE, "float16"], d.shape(1, 3, empty=False)) * d.pick(1, 30)
    return Call(d.indices(logits.shape[: -1 + d.rarely()], logits.shape[-1]), logits)


@case("nn.softmax_cross_entropy_with_logits")
def _cross_entropy(d):
    logits = d.array([*WIDE, "float16"], d.shape(1, 3, empty=False))
    labels = np.abs(d.array(d.pick(logits.dtype.name, "int32"), logits.shape))
    return Call(labels, logits * d.pick(1, 30), d.pick(-1, d.int(0, logits.ndim - 1)))


@case("nn.sigmoid_cross_entropy_with_logits")
def _binary_cross_entropy(d):
    logits = d.array(WIDE, special=True)
    return Call(d.array(logits.dtype.name, (7,) if d.rarely() else logits.shape), logits)


@case("nn.weighted_cross_entropy_with_logits")
def _weighted_cross_entropy(d):
    logits = d.array(WIDE)
    return Call(d.array(logits.dtype.name, logits.shape), logits, 2.5)


@case("raw_ops.SoftmaxCrossEntropyWithLogits")
def _cross_entropy_op(d):
    logits = d.array(WIDE, (3, 4))
    return Call(features=logits, labels=d.array(logits.dtype.name, logits.shape))


@case("raw_ops.SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy_op(d):
    return Call(features=d.array(WIDE, (3, 4)), labels=d.indices((3,), 4))


def _normalized(d, ranks):
    rank = d.pick(*ranks)
    x, first = d.array("float32", (2, *d.shape(rank - 1, rank - 1, empty=False))), d.flag()
    vectors = d.array("float32", (4, x.shape[1 if first else -1]))
    vectors[3] **= 2
    form = {4: ("NHWC", "NCHW"), 5: ("NDHWC", "NCDHW")}[rank][first]
    return x, vectors, {"data_format": form, "is_training": d.flag(), "epsilon": 0.01}


def _batch_norm(d, ranks=(4,)):
    x, (scale, offset, mean, variance), attrs = _normalized(d, ranks)
    factor = d.pick(1.0, 0.25)
    return Call(x=x, scale=scale, offset=offset, mean=mean, variance=variance, exponential_avg_factor=factor, **attrs)


def _batch_norm_grad(d, ranks=(4,), **more):
    x, (scale, _, mean, variance), attrs = _normalized(d, ranks)
    g = d.array("float32", x.shape)
    attrs["is_training"] |= attrs["data_format"].startswith("NC")  # TensorFlow has no kernel for the other case.
    return Call(y_backprop=g, x=x, scale=scale, reserve_space_1=mean, reserve_space_2=variance, **attrs, **more)


# TensorFlow leaves reserve spaces unwritten where it has no use for them.
case("FusedBatchNorm FusedBatchNormV2", "raw_ops.", view=lambda tf, y: y[:3])(_batch_norm)
case("raw_ops.FusedBatchNormV3", view=lambda tf, y: y[:3])(lambda d: _batch_norm(d, (4, 5)))
case("FusedBatchNormGrad FusedBatchNormGradV2", "raw_ops.", view=lambda tf, y: y[:3])(_batch_norm_grad)
case("raw_ops.FusedBatchNormGradV3", view=lambda tf, y: y[:3])(
    lambda d: _batch_norm_grad(d, (4, 5), reserve_space_3=np.zeros((), np.float32))
)


class Windows:
    """An image, and where windows lie on it. TensorFlow's CPU kernels want the channels last."""

    def __init__(self, d, rank, explicit=False, dilate=False, square=False):
        self.dtype = d.dtype(WIDE)
        self.size = [d.pick(3, 1, 2, 4) for _ in range(rank)]
        self.strides = [d.pick(1, 2, 3) for _ in range(rank)]
        self.strides = self.strides[:1] * rank if square else self.strides
        self.dilations = [1] * rank
        if dilate and d.flag():
            self.strides, self.dilations = self.dilations, [d.pick(2, 1, 3) for _ in range(rank)]
        spans = [(k - 1) * rate + 1 for k, rate in zip(self.size, self.dilations, strict=True)]
        self.padding = d.pick("SAME", "VALID", *["EXPLICIT"] * explicit)
        if rank == 3 and self.padding == "SAME":
            # With a longer stride TensorFlow's portable kernels pad by a negative amount, unlike its gradients.
            self.strides = list(map(min, self.strides, self.size))
        pairs = [[d.int(0, k - 1), d.int(0, k - 1)] if self.padding == "EXPLICIT" else [0, 0] for k in self.size]
        self.pairs = [[0, 0], *pairs, [0, 0]]
        image = [d.int(1 if self.padding == "SAME" else span, span + 4) for span in spans]
        self.x = d.array(self.dtype, (d.pick(2, 1), *image, d.pick(4, 1, 3, 19)))
        room = np.add(image, np.sum(pairs, 1)) - (1 if self.padding == "SAME" else np.array(spans))
        self.pooled = (len(self.x), *(room // self.strides + 1).tolist(), self.x.shape[-1])

    @property
    def any_padding(self):
        return self.pairs if self.padding == "EXPLICIT" else self.padding

    @property
    def attrs(self):
        explicit = {"explicit_paddings": np.ravel(self.pairs).tolist()} if self.padding == "EXPLICIT" else {}
        return {"strides": [1, *self.strides, 1], "padding": self.padding, **explicit}

    def filters(self, d, groups=1):
        return d.array(self.dtype, (*self.size, self.x.shape[-1] // groups, groups * d.pick(2, 1, 5, 18))) / 4


def _convolution(rank):
    def draw(d):
        w = Windows(d, rank, explicit=rank == 2, dilate=rank < 3)
        filters = w.filters(d, d.pick(1, 2, 4) if rank < 3 and w.x.shape[-1] == 4 else 1)
        strides = [1, *w.strides, 1] if rank == 3 or d.flag() else w.strides
        dilations = [1, *w.dilations, 1] if rank == 3 else w.dilations
        return Call(w.x, filters, strides, w.any_padding, dilations=dilations)

    return draw


def _transposed(rank):
    def draw(d):
        w = Windows(d, rank, explicit=rank == 2)
        filters = w.filters(d)
        g = d.array(w.dtype, (*w.pooled[:-1], filters.shape[-1]))
        return Call(g, filters, list(w.x.shape), w.strides, w.any_padding)

    return draw


def _pooling(rank, explicit=False):
    def draw(d):
        w = Windows(d, rank, explicit)
        return Call(w.x.astype("float32") if rank == 3 else w.x, w.size, w.strides, w.any_padding)

    return draw


for _rank in (1, 2, 3):
    case(f"nn.conv{_rank}d")(_convolution(_rank))
    case(f"nn.conv{_rank}d_transpose nn.conv_transpose:{_rank}")(_transposed(_rank))
    case(f"nn.max_pool{_rank}d")(_pooling(_rank, explicit=_rank == 2))
    case(f"nn.avg_pool{_rank}d")(_pooling(_rank))
    case(f"nn.max_pool:{_rank} nn.avg_pool:{_rank}", needs_rank=True)(_pooling(_rank))


@case("nn.convolution", needs_rank=True)
def _any_convolution(d):
    w = Windows(d, d.int(1, 3))
    return Call(np.stack([w.x, -w.x]) if d.flag() else w.x, w.filters(d), w.strides, w.padding)


@case("nn.atrous_conv2d")
def _atrous(d):
    return Call(
        d.array("float32", (2, 7, 8, 3)), d.array("float32", (3, 2, 3, 2)), d.int(1, 3), d.pick("SAME", "VALID")
    )


def _depthwise(d):
    dilate = d.flag()
    w = Windows(d, 2, explicit=not dilate, dilate=dilate, square=True)
    return Call(w.x, w.filters(d), strides=[1, *w.strides, 1], padding=w.any_padding, dilations=w.dilations)


case("nn.depthwise_conv2d")(_depthwise)


@case("nn.separable_conv2d")
def _separable(d):
    w = Windows(d, 2, dilate=True, square=True)
    filters = w.filters(d)
    pointwise = d.array(w.dtype, (1, 1, filters.shape[2] * filters.shape[3], 3))
    return Call(w.x, filters, pointwise, [1, *w.strides, 1], w.padding, dilations=w.dilations)


@case("dilation2d erosion2d", "nn.")
def _morphology(d):
    w = Windows(d, 2, dilate=True)
    filters = d.array(w.dtype, (*w.size, w.x.shape[-1]))
    return Call(w.x, filters, [1, *w.strides, 1], w.padding, "NHWC", [1, *w.dilations, 1])


@case("nn.max_pool_with_argmax", view=lambda tf, y: list(y))
def _with_argmax(d):
    w = Windows(d, 2)
    return Call(w.x.round(), w.size, w.strides, w.padding, include_batch_in_index=d.flag())


@case("image.extract_patches")
def _patches(d):
    w = Windows(d, 2, dilate=True)
    return Call(w.x, [1, *w.size, 1], [1, *w.strides, 1], [1, *w.dilations, 1], w.padding)


@case("raw_ops.ExtractVolumePatches")
def _volume_patches(d):
    w = Windows(d, 3)
    return Call(input=w.x, ksizes=[1, *w.size, 1], **w.attrs)


@case("raw_ops.MaxPoolV2")
def _max_pool_v2(d):
    w = Windows(d, 2)
    return Call(input=w.x, ksize=[1, *w.size, 1], **w.attrs)


def _convolution_grads(by_input, by_filter, rank, depthwise=False):
    def operands(d):
        w = Windows(d, rank, explicit=rank == 2, square=depthwise)
        filters = w.filters(d)
        channels = filters.shape[-1] * (filters.shape[-2] if depthwise else 1)
        return w.x, filters, {"out_backprop": d.array(w.dtype, (*w.pooled[:-1], channels)), **w.attrs}

    @case(f"raw_ops.{by_input}")
    def _by_input(d):
        x, filters, rest = operands(d)
        return Call(input_sizes=list(x.shape), filter=filters, **rest)

    @case(f"raw_ops.{by_filter}")
    def _by_filter(d):
        x, filters, rest = operands(d)
        return Call(input=x, filter_sizes=list(filters.shape), **rest)


_convolution_grads("Conv2DBackpropInput", "Conv2DBackpropFilter", 2)
_convolution_grads("Conv3DBackpropInputV2", "Conv3DBackpropFilterV2", 3)
_convolution_grads("DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter", 2, depthwise=True)


def _pooling_grads(suffix, rank):
    def pooled(d, explicit=False):
        w = Windows(d, rank, explicit)
        # In three dimensions TensorFlow gives a tie's gradient to every tied pixel, which counts it twice.
        x = (w.x.round() if rank == 2 else w.x).astype("float32")
        attrs = {"ksize": [1, *w.size, 1], **w.attrs}
        y = getattr(tensorflow.raw_ops, f"MaxPool{suffix}")(input=x, **attrs).numpy()
        return {"orig_input": x, "orig_output": y, **attrs}

    @case(f"raw_ops.MaxPool{suffix}Grad")
    def _max(d):
        inputs = pooled(d, explicit=rank == 2)
        return Call(grad=d.array("float32", inputs["orig_output"].shape), **inputs)

    @case(f"raw_ops.MaxPool{suffix}GradGrad")
    def _second(d):
        inputs = pooled(d)
        return Call(grad=d.array("float32", inputs["orig_input"].shape), **inputs)

    @case(f"raw_ops.AvgPool{suffix}Grad")
    def _average(d):
        w = Windows(d, rank)
        return Call(
            orig_input_shape=list(w.x.shape), grad=d.array("float32", w.pooled), ksize=[1, *w.size, 1], **w.attrs
        )


_pooling_grads("", 2)
_pooling_grads("3D", 3)


def _lstm(d, *time):
    shapes = {"x": (*time, 2, 3), "cs_prev": (2, 4), "h_prev": (2, 4), "w": (7, 16), "b": (16,)}
    arrays = {name: d.array("float32", shapes.get(name, (4,))) for name in (*shapes, "wci", "wcf", "wco")}
    steps = {"seq_len_max": time[0]} if time else {}
    return Call(**arrays, **steps, cell_clip=d.pick(3.0, 0.5, -1.0), use_peephole=d.flag())


case("raw_ops.LSTMBlockCell")(_lstm)
case("BlockLSTM BlockLSTMV2", "raw_ops.")(lambda d: _lstm(d, d.int(1, 4)))


@case("raw_ops.GRUBlockCell")
def _gru(d):
    shapes = {"x": (2, 3), "h_prev": (2, 4), "w_ru": (7, 8), "w_c": (7, 4), "b_ru": (8,), "b_c": (4,)}
    return Call(**{name: d.array("float32", shape) for name, shape in shapes.items()})


def _fake_quantization(kind):
    def draw(d):
        x = d.array("float32", d.shape(1, 2, empty=False))
        low = d.array("float32", x.shape[-1:] if kind == "VarsPerChannel" else ())
        bounds = (
            {"min": low, "max": np.asarray(low + 2)} if kind != "Args" else {"min": float(low), "max": float(low) + 2}
        )
        return Call(inputs=x, **bounds, num_bits=d.pick(8, 2, 4), narrow_range=d.flag())

    def gradient(d):
        call = draw(d)
        return Call(gradients=d.array("float32", call.kwargs["inputs"].shape), **call.kwargs)

    case(f"raw_ops.FakeQuantWithMinMax{kind}")(draw)
    case(f"raw_ops.FakeQuantWithMinMax{kind}Gradient")(gradient)


for _kind in ("Args", "Vars", "VarsPerChannel"):
    _fake_quantization(_kind)


@case("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", "raw_ops.")
def _round_trip(d):
    x, axis = d.array(WIDE, (4, 4)), d.pick(-1, 0, 1)
    low, high = np.abs(d.array(x.dtype.name, (2, *x.shape[axis : axis + 1])))
    flags = {name: d.flag() for name in ("signed_input", "range_given", "narrow_range")}
    flags["range_given"] &= axis == -1
    return Call(
        input=x, input_min=np.asarray(-low), input_max=np.asarray(high), num_bits=d.pick(8, 3), axis=axis, **flags
    )
