"""A use of each differentiable op, at a point where it is smooth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tinflow as tf
from tinflow_runtime.core import raw

rng = np.random.default_rng(0)


class Case(NamedTuple):
    op: str
    function: Callable
    inputs: list
    #: Whether it is also differentiated with every size unknown.
    dynamic: bool


CASES: list[Case] = []


def normal(*shape):
    return rng.normal(size=shape)


def between(low, high, *shape):
    return rng.uniform(low, high, shape)


def spaced(*shape):
    """Values that keep clear of each other and of the integers."""
    size = int(np.prod(shape))
    return ((rng.permutation(size) - size // 2) * 0.125 + 0.0625).reshape(shape)


def cnormal(*shape):
    return normal(*shape) + 1j * normal(*shape)


def single(*shape):
    return normal(*shape).astype(np.float32)


def case(op, function, *inputs, dynamic=True):
    CASES.append(Case(op, function, [np.asarray(x) for x in inputs], dynamic))


def call(ops, *args, dynamic=True, **attrs):
    """Adds a plain call of each op. Its floating-point arrays are the inputs; other arguments are constants."""
    free = [isinstance(arg, np.ndarray) and arg.dtype.kind in "fc" for arg in args]
    for op in ops.split():

        def function(*inputs, op=op):
            remaining = iter(inputs)
            return getattr(raw, op)(*[next(remaining) if f else a for f, a in zip(free, args, strict=True)], **attrs)

        case(op, function, *[arg for arg, f in zip(args, free, strict=True) if f], dynamic=dynamic)


def longs(values):
    return np.array(values, np.int64)


# Elementwise.
ANALYTIC = "Neg Square Exp Expm1 Sin Cos Tan Tanh Sinh Cosh Asin Acos Atan Asinh Atanh Sigmoid Sqrt Rsqrt Log Log1p"
call(f"{ANALYTIC} Reciprocal Inv Erf Erfc Lgamma Digamma Ndtri Erfinv", between(0.2, 0.8, 3))
call(f"{ANALYTIC} Reciprocal Acosh Conj", between(0.2, 0.8, 3) + 1j * between(0.2, 0.8, 3))
call("Acosh", between(1.5, 3, 3))
call("Abs Sign Relu Relu6 LeakyRelu Elu Selu Softplus Softsign", spaced(2, 4) * 15)
call("Identity Snapshot DeepCopy GuaranteeConst DebugGradientIdentity L2Loss Softmax LogSoftmax", normal(2, 3))
call("EnsureShape PlaceholderWithDefault", normal(2, 3), shape=tf.TensorShape([None, 3]))
call("CheckNumerics CheckNumericsV2", normal(2), message="")
call("Print", normal(2), [], first_n=0)
BINARY = "Add AddV2 Sub Mul RealDiv Div DivNoNan MulNoNan SquaredDifference Pow Xlogy Xlog1py Xdivy"
call(f"{BINARY} Atan2", between(0.5, 2, 2, 1, 3), between(0.5, 2, 4, 1))
call(BINARY, cnormal(2, 3), cnormal(3))
call("Maximum Minimum", spaced(2, 3), spaced(3) + 0.03)
call("FloorMod TruncateMod Mod", np.array([[3.3], [-4.6]]), np.array([1.3, -2.1]))
call("NextAfter", normal(3), normal(1))
call("Polygamma", [1.0, 2.0], between(1, 2, 3, 1))
call("BesselI0 BesselI1 BesselI0e BesselI1e", spaced(4) * 9)
call("Zeta", [2.0, 3.0], between(1, 2, 3, 1))
call("ClipByValue", spaced(8), np.array(-0.2), np.array(0.25))
call("SelectV2", [True, False, True], normal(2, 1), normal(3))
call("Select", [True, False], normal(2, 3), normal(2, 3))
call("TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad", between(0.3, 1, 3), normal(3))
call("ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad", normal(6), spaced(6))
call("Cast", normal(3), DstT=tf.complex128)
call("Cast", cnormal(3), DstT=tf.float64)
call("Real Imag Angle ComplexAbs", cnormal(3), Tout=tf.float64)
call("Complex", normal(2, 1), normal(3), Tout=tf.complex128)
case("AddN", lambda x, y: raw.AddN([x, y, x]), normal(3), normal(3))
case("AccumulateNV2", lambda x, y: raw.AccumulateNV2([x, y], shape=tf.TensorShape([3])), normal(3), normal(3))
case("IdentityN", lambda x, y: raw.IdentityN([x, y, x]), normal(3), normal(2))
call("LinSpace", normal(), normal(), 4)

# Layout and indexing.
call("Reshape", normal(2, 3), [3, -1])
call("ExpandDims", normal(2, 3), -2)
call("Squeeze", normal(2, 1, 3), squeeze_dims=[1])
call("Transpose", normal(2, 3, 4), [1, 2, 0])
call("ConjugateTranspose", cnormal(2, 3, 2), [1, 2, 0])
call("BroadcastTo", normal(3, 1), [2, 3, 2])
call("Fill", [2, 3], normal())
call("ReverseV2", normal(2, 3), [1])
call("Reverse", normal(2, 3), [False, True])
call("ReverseSequence", normal(2, 3), [2, 3], seq_dim=1)
call("Roll", normal(2, 3), [1, 2], [0, 1])
call("Tile", normal(2, 3), [2, 3])
call("Pad", normal(2, 3), [[1, 0], [2, 1]])
call("PadV2", normal(2, 3), [[1, 0], [2, 1]], normal())
call("MirrorPad MirrorPadGrad", normal(4, 6), [[1, 0], [2, 1]], mode="REFLECT")
call("Unpack", normal(2, 3), num=3, axis=-1)
call("Split", -1, normal(2, 4), num_split=2)
call("SplitV", normal(2, 4), [1, -1], 1, num_split=2)
case("Pack", lambda x, y: raw.Pack([x, y, x], axis=1), normal(2), normal(2))
case("ConcatV2", lambda x, y: raw.ConcatV2([x, y, x], -1), normal(2, 1), normal(2, 3))
case("Concat", lambda x, y: raw.Concat(0, [x, y]), normal(1, 2), normal(3, 2))
call("SpaceToDepth DepthToSpace", normal(1, 2, 4, 4), block_size=2)
call("SpaceToBatch BatchToSpace", normal(4, 3, 2, 1), [[1, 0], [0, 2]], block_size=2)
call("SpaceToBatchND BatchToSpaceND", normal(2, 3, 2), [2], [[1, 0]])
call("Slice", normal(3, 4), [1, 1], [-1, 2])
case("StridedSlice", lambda x: x[1, None, ::-2], normal(3, 5))
call("StridedSliceGrad", [5], [1], [5], [2], normal(2))
call("TensorStridedSliceUpdate", normal(5, 2), [1], [5], [2], normal(2, 2))
call("Gather", normal(3, 2), [2, 0, 2])
call("GatherV2", normal(3, 2), [[2, 0], [2, 2]], 0)
call("GatherV2", normal(2, 3, 2), [2, 0, 2], -2)
call("GatherV2", normal(2, 2, 3, 2), [[2, 0], [1, 1]], 2, batch_dims=1)
call("GatherNd", normal(3, 2, 2), [[2, 0], [2, 0], [1, 1]])
call("ScatterNd", [[2], [0], [2]], normal(3, 2), [4, 2])
call("TensorScatterAdd TensorScatterSub ScatterNdNonAliasingAdd", normal(4, 2), [[2], [0], [2]], normal(3, 2))
call("XlaDynamicUpdateSlice", normal(4, 3), normal(2, 2), [1, 2])
call("TensorScatterUpdate", normal(4, 2), [[2], [0]], normal(2, 2))
call("TensorScatterMin TensorScatterMax", spaced(4, 2), [[2], [0], [2]], spaced(3, 2) + 0.03)
call("DynamicPartition", normal(4, 2), [1, 0, 1, 1], num_partitions=3)
for op in (raw.DynamicStitch, raw.ParallelDynamicStitch):
    case(op.name, lambda x, y, op=op: op([[2, 0], [1]], [x, y]), normal(2, 2), normal(1, 2))
call("OneHot", [2, 0, -1], 3, normal(), normal())
call("TopKV2", spaced(2, 4), 2)
call("TopK", spaced(4), k=2)
call("NthElement", spaced(2, 4), 1)
call("StatelessShuffle", normal(5, 2), np.array([1], np.uint64), np.array([2, 3], np.uint64), 1)
call("Diag", normal(3))
call("DiagPart MatrixDiagPart MatrixDiag", normal(3, 3))
call("MatrixSetDiag", normal(2, 3), normal(2))
call("MatrixDiagPartV2 MatrixDiagPartV3", normal(3, 4), [-1, 1], normal())
call("MatrixSetDiagV2 MatrixSetDiagV3", normal(3, 4), normal(3, 3), [-1, 1])
call("MatrixDiagV2 MatrixDiagV3", normal(2, 3), [0, 1], -1, -1, normal())
call("MatrixBandPart", normal(3, 4), 1, 0)

# Reductions.
call("Sum Mean Prod Max Min EuclideanNorm", spaced(2, 3, 2) * 2, [0, -1])
call("Sum Mean Prod Max", spaced(2, 3) * 4, 1, keep_dims=True)
call("Prod EuclideanNorm", cnormal(2, 3), 0)
call("Prod", np.array([[0.0, 2, 3], [0, 0, 3]]), 1)
for flags in ({}, {"exclusive": True, "reverse": True}):
    call("Cumsum Cumprod", np.array([[2.0, 0, 3, 0.5, 1.5], [0, 1.5, 0, 2, -1]]), -1, **flags)
call("Cumprod", cnormal(3, 2), 0, exclusive=True)
call("CumulativeLogsumexp", normal(5, 2), 0, reverse=True)
case("CumulativeLogsumexp", lambda x: raw.CumulativeLogsumexp(x, 0, exclusive=True)[1:], normal(4))
for kind in ("Sum", "Prod", "Max", "Min"):
    call(f"UnsortedSegment{kind}", spaced(5, 2) * 3, [1, 0, -1, 1, 1], 2)
    call(f"Segment{kind}V2", spaced(4, 2) * 3, [0, 1, 1, 1], 2)
call("SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean", spaced(4, 2) * 3, [0, 2, 2, 2])

# Products and networks.
for first in (False, True):
    for second in (False, True):
        a, b = (3, 2) if first else (2, 3), (4, 3) if second else (3, 4)
        call("MatMul", cnormal(*a), cnormal(*b), transpose_a=first, transpose_b=second)
        call("BatchMatMulV2", cnormal(2, 1, *a), cnormal(3, *b), adj_x=first, adj_y=second)
        call("BatchMatMulV2", normal(2, *a), normal(*b), adj_x=first, adj_y=second)
call("MatMul", normal(2, 3), normal(3, 4))
call("BatchMatMul", normal(2, 2, 3), normal(2, 3, 2))
call("BatchMatMulV3", normal(2, 2, 3), normal(2, 3, 2), Tout=tf.float64)
for equation, *shapes in (
    ("...d,dh->...h", (2, 2, 3), (3, 2)),
    ("...ij,j...k->i...k", (2, 1, 2, 3), (3, 2, 2)),
    ("abc,cd->da", (2, 3, 2), (2, 3)),
    ("iij->j", (2, 2, 3)),
):
    case("Einsum", lambda *xs, e=equation: raw.Einsum(xs, equation=e), *[cnormal(*shape) for shape in shapes])
call("BiasAdd BiasAddV1", normal(2, 3), normal(3))
call("BiasAdd", normal(2, 3, 2, 2), normal(3), data_format="NCHW")
call("BiasAddGrad", normal(2, 3, 2, 2), data_format="NCHW")
for names, image, kernel, result in (
    ("Conv2D Conv2DBackpropInput Conv2DBackpropFilter", (2, 4, 3, 2), (2, 2, 2, 3), (2, 2, 3, 3)),
    ("Conv3D Conv3DBackpropInputV2 Conv3DBackpropFilterV2", (1, 3, 2, 2, 2), (2, 2, 1, 2, 2), (1, 2, 2, 2, 2)),
    (
        "DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter",
        (2, 4, 3, 2), (2, 2, 2, 2), (2, 2, 3, 4),
    ),
):  # fmt: skip
    forward, by_input, by_filter = names.split()
    window = {"strides": (1, 2, *[1] * (len(image) - 2)), "padding": "SAME"}
    call(forward, normal(*image), normal(*kernel), **window)
    call(by_input, image, normal(*kernel), normal(*result), **window)
    call(by_filter, normal(*image), kernel, normal(*result), **window)
for suffix, image, pooled in (("", (2, 4, 3, 2), (2, 2, 3, 2)), ("3D", (1, 4, 2, 2, 2), (1, 2, 2, 2, 2))):
    rest = [1] * (len(image) - 3)
    window = {"ksize": (1, 3, 2, *rest), "strides": (1, 2, 1, *rest), "padding": "SAME"}
    call(f"MaxPool{suffix} AvgPool{suffix}", spaced(*image), **window)
    call(f"AvgPool{suffix}Grad", image, normal(*pooled), **window)
    for name, shape in ((f"MaxPool{suffix}Grad", pooled), (f"MaxPool{suffix}GradGrad", image)):

        def through_maxima(x, g, name=name, pool=f"MaxPool{suffix}", window=window):
            return getattr(raw, name)(x, getattr(raw, pool)(x, **window), g, **window)

        case(name, through_maxima, spaced(*image), normal(*shape))
SIZES = (1, 2, 2, 1), (1, 1, 1, 1)
WINDOW = {"ksize": SIZES[0], "strides": SIZES[1], "padding": "VALID"}
call("MaxPool", spaced(1, 3, 3, 1), **WINDOW | {"padding": "EXPLICIT", "explicit_paddings": (0, 0, 1, 0, 0, 1, 0, 0)})
call("MaxPoolV2", spaced(1, 3, 3, 2), *SIZES, padding="VALID")
for op, side in ((raw.MaxPoolGradV2, 2), (raw.MaxPoolGradGradV2, 3)):
    case(
        op.name,
        lambda x, g, op=op: op(x, raw.MaxPool(x, **WINDOW), g, *SIZES, padding="VALID"),
        spaced(1, 3, 3, 2),
        normal(1, side, side, 2),
    )
call("MaxPoolWithArgmax", spaced(2, 3, 3, 2), **WINDOW)
call("MaxPoolGradWithArgmax", normal(2, 2, 2, 1), normal(2, 1, 1, 1), longs([3, 1]).reshape(2, 1, 1, 1), **WINDOW)
call("SparseSoftmaxCrossEntropyWithLogits", normal(2, 3), [2, 0])
case(
    "SoftmaxCrossEntropyWithLogits",
    lambda logits, labels: raw.SoftmaxCrossEntropyWithLogits(logits, raw.Softmax(labels)),
    normal(2, 3),
    normal(2, 3),
)
STATISTICS = [between(0.5, 2, 2) for _ in range(4)]
call("FusedBatchNorm FusedBatchNormV2", normal(2, 3, 1, 2), *STATISTICS, exponential_avg_factor=0.7)
call("FusedBatchNormV3", normal(2, 2, 3, 1), *STATISTICS, data_format="NCHW")
call("FusedBatchNormV3", normal(2, 3, 1, 2), *STATISTICS, is_training=False)
call("FusedBatchNormGrad", normal(2, 3, 1, 2), normal(2, 3, 1, 2), *STATISTICS[:3], dynamic=False)
NARROW = [vector.astype(np.float32) for vector in STATISTICS]
call("FusedBatchNormGradV2", single(2, 3, 1, 2), single(2, 3, 1, 2), *NARROW[:3], dynamic=False)
call("FusedBatchNormGradV3", single(2, 3, 1, 2), single(2, 3, 1, 2), *NARROW, dynamic=False)
call(
    "BatchNormWithGlobalNormalization",
    normal(2, 1, 1, 2), *STATISTICS, variance_epsilon=0.1, scale_after_normalization=True,
)  # fmt: skip
call("LRN", normal(1, 2, 1, 4), depth_radius=1)
call("LRNGrad", normal(1, 2, 1, 4), normal(1, 2, 1, 4), normal(1, 2, 1, 4), depth_radius=1)
CELL = normal(2, 2), normal(2, 2), normal(5, 8) / 2, normal(2), normal(2), normal(2), normal(8)
call("LSTMBlockCell", normal(2, 3), *CELL, use_peephole=True, cell_clip=-1.0, dynamic=False)
call("BlockLSTM BlockLSTMV2", longs(2), normal(2, 2, 3), *CELL, cell_clip=-1.0, dynamic=False)
call("GRUBlockCell", normal(2, 3), normal(2, 2), normal(5, 4), normal(5, 2), normal(4), normal(2), dynamic=False)

# Images. Most of these ops compute in float32 whatever they are given.
call("ResizeBilinear ResizeBicubic", single(1, 3, 2, 2), [4, 3], half_pixel_centers=True)
call("ResizeBilinearGrad ResizeBicubicGrad", single(1, 4, 3, 2), single(1, 3, 2, 2))
call("ResizeNearestNeighbor ResizeNearestNeighborGrad", normal(1, 3, 2, 2), [4, 3])
call("ResizeArea", single(1, 4, 3, 1), [3, 2], dynamic=False)
call("ScaleAndTranslate", single(1, 3, 3, 1), [4, 2], [1.3, 0.7], [0.0, 0.2])
call("ScaleAndTranslateGrad", single(1, 4, 2, 1), single(1, 3, 3, 1), [1.3, 0.7], [0.0, 0.2])
BOXES = np.array([[0.15, 0.2, 0.8, 0.85]], np.float32)
COLOURS = np.array([[[0.2, 0.5, 0.9], [0.8, 0.3, 0.55]]])
call("RGBToHSV HSVToRGB", COLOURS)
call("AdjustContrastv2 AdjustHue AdjustSaturation", COLOURS, 0.7)
call("CropAndResize", single(2, 3, 3, 1), BOXES, [1], [2, 2], dynamic=False)
call("CropAndResizeGradImage", single(1, 2, 2, 1), BOXES, [1], [2, 3, 3, 1], T=tf.float32, dynamic=False)
call("CropAndResizeGradBoxes", single(1, 2, 2, 1), single(2, 3, 3, 1), BOXES, [1], dynamic=False)
MARGINS, FUSED = [[0, 0], [1, 1], [0, 1], [0, 0]], {"mode": "REFLECT", "strides": (1, 1, 1, 1), "padding": "VALID"}
call("FusedPadConv2D", normal(1, 2, 2, 1), MARGINS, normal(2, 2, 1, 1), **FUSED)
call("FusedResizeAndPadConv2D", single(1, 2, 2, 1), [3, 2], MARGINS, single(2, 2, 1, 1), **FUSED)
WARP = [[0.9, 0.1, 0.3, -0.1, 1.0, 0.4, 0.0, 0.0]]
call("ImageProjectiveTransformV2", single(1, 3, 3, 1), WARP, [2, 3], interpolation="BILINEAR", dynamic=False)
call("ImageProjectiveTransformV3", single(1, 3, 3, 1), WARP, [2, 3], 0.5, interpolation="NEAREST", dynamic=False)
COLOURS = np.array([[[[0.8, 0.5, 0.2], [0.1, 0.7, 0.4]]]])
call("RGBToHSV", COLOURS)
call("HSVToRGB", COLOURS + 0.03)
call("AdjustHue AdjustSaturation AdjustContrastv2", COLOURS.astype(np.float32), np.array(0.71, np.float32))
call("ExtractImagePatches", normal(2, 3, 3, 2), ksizes=SIZES[0], strides=(1, 2, 1, 1), rates=SIZES[1], padding="SAME")
call("ExtractVolumePatches", normal(1, 3, 2, 2, 2), ksizes=(1, 2, 2, 1, 1), strides=(1,) * 5, padding="SAME")
call("Dilation2D", spaced(1, 3, 3, 2), normal(2, 2, 2), strides=SIZES[1], rates=SIZES[1], padding="SAME", dynamic=False)
call(
    "Mfcc",
    between(1, 2, 1, 1, 33).astype(np.float32),
    8000,
    filterbank_channel_count=4,
    dct_coefficient_count=3,
    dynamic=False,
)

# Fourier transforms.
for suffix, length in (("", [6]), ("2D", [2, 5]), ("3D", [2, 3, 4])):
    call(f"FFT{suffix} IFFT{suffix}", cnormal(2, 3, 2))
    call(f"RFFT{suffix}", normal(2, 2, 4), [2, 2, 4][-len(length) :], Tcomplex=tf.complex128)
    call(f"IRFFT{suffix}", cnormal(2, 2, 3), [2, 2, 4][-len(length) :], Treal=tf.float64)
    call(f"RFFT{suffix}", normal(2, 3, 7), length, Tcomplex=tf.complex128)
    call(f"IRFFT{suffix}", cnormal(2, 3, 5), length, Treal=tf.float64)


# Linear algebra. Where a decomposition is free to pick signs, the case uses what does not depend on them.
def projectors(vectors):
    return vectors[..., None, :] * tf.math.conj(vectors)[..., None, :, :]


def singular_parts(x, full_matrices):
    s, u, v = raw.Svd(x, full_matrices=full_matrices)
    return s, projectors(u), projectors(v), u[..., :1] * tf.math.conj(v[..., :1, :1])


def eigen_parts(op, x, **attrs):
    values, vectors = op(x, **attrs)
    return values, projectors(vectors)


call("Cross", normal(2, 3), normal(2, 3))
for draw in (normal, cnormal):
    square = draw(2, 3, 3) + 3 * np.eye(3)
    call("MatrixDeterminant LogMatrixDeterminant", square / 3)
    for adjoint in (False, True):
        call("MatrixInverse", square, adjoint=adjoint)
        call("MatrixSolve", square, draw(2, 3, 2), adjoint=adjoint)
        call("MatrixTriangularSolve", square, draw(3, 2), adjoint=adjoint, lower=adjoint)
    case("Cholesky", lambda x: raw.Cholesky(tf.matmul(x, x, adjoint_b=True)), square)
    case("SelfAdjointEigV2", lambda x: eigen_parts(raw.SelfAdjointEigV2, x), draw(3, 3))
    case("Eig", lambda x: eigen_parts(raw.Eig, x, Tout=tf.complex128), draw(3, 3) / 3 + np.diag([1, 3, 6]))
    case("SelfAdjointEigV2", lambda x: raw.SelfAdjointEigV2(x, compute_v=False)[0], draw(3, 3))
    case("Svd", lambda x: raw.Svd(x, compute_uv=False)[0], draw(2, 3))
    for shape in ((3, 2), (2, 3)):
        call("MatrixSolveLs", draw(*shape), draw(shape[0], 2), np.array(0.3), dynamic=False)
        call("Qr", draw(*shape))
        case("Svd", lambda x: singular_parts(x, False), draw(*shape))
    case("Svd", lambda x: singular_parts(x, True), draw(3, 2))
    case("Qr", lambda x: [projectors(raw.Qr(x, full_matrices=True)[0])], draw(3, 2))

# Sparse and ragged values.
ENTRIES, EXTENT = longs([[0, 1], [2, 0], [2, 2]]), longs([3, 3])
call("SparseToDense", ENTRIES, EXTENT, normal(3), normal())
call("SparseReorder", ENTRIES[::-1], normal(3), EXTENT)
call("SparseSlice", ENTRIES, normal(3), EXTENT, longs([1, 0]), longs([2, 2]))
call("SparseFillEmptyRows", ENTRIES, normal(3), EXTENT, normal())
call("RaggedFillEmptyRows", longs([0, 2, 2]), normal(3), longs(4), normal())
call("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", longs([0, 2]), normal(4), dynamic=False)
call("SparseAdd", ENTRIES, normal(3), EXTENT, longs([[1, 1], [2, 0]]), normal(2), EXTENT, 0.0)
call("SparseAddGrad", normal(3), ENTRIES[:2], longs([[1, 1], *ENTRIES[1:]]), ENTRIES)
call("SparseSliceGrad", normal(2), ENTRIES, longs([0, 1]), ENTRIES[1:] - longs([0, 1]))
call("SparseTensorDenseAdd", ENTRIES, normal(3), EXTENT, normal(3, 3))
call("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv", ENTRIES, normal(3), EXTENT, between(1, 2, 3))
call("SparseTensorDenseMatMul", ENTRIES, normal(3), EXTENT, normal(3, 2))
call("SparseReduceSum SparseReduceMax", ENTRIES, spaced(3), EXTENT, [1])
call("SparseSoftmax", ENTRIES, normal(3), EXTENT)
call("SparseSplit", longs(1), ENTRIES, normal(3), EXTENT, num_split=2)
for kind in ("Sum", "Mean", "SqrtN"):
    call(f"SparseSegment{kind}", normal(3, 2), [2, 0, 2], [0, 1, 1])
    call(
        f"SparseSegment{kind}WithNumSegments SparseSegment{kind}Grad SparseSegment{kind}GradV2",
        normal(3, 2),
        [2, 0, 2],
        [0, 1, 1],
        3,
    )
SPLITS = longs([0, 2, 2, 3])
call("RaggedTensorToTensor", longs(-1), normal(3, 2), normal(), [SPLITS], row_partition_types=("ROW_SPLITS",))
call("RaggedTensorToSparse", [SPLITS], normal(3, 2))
call("RaggedGather", [SPLITS], normal(3, 2), [2, 0, 0], OUTPUT_RAGGED_RANK=1)

# Lists.
ANY = {"element_dtype": tf.float64}


def listed(x):
    return raw.TensorListFromTensor(x, [-1])


def stacked(items):
    return raw.TensorListStack(items, [2], **ANY)


def both_ends(x):
    rest, last = raw.TensorListPopBack(listed(x), [2], **ANY)
    return stacked(rest), last


def list_case(ops, function, *shapes):
    for op in ops.split():
        case(f"TensorList{op}", function, *[normal(*shape) for shape in shapes])


def three_reads(x):
    items = listed(x)
    return [raw.TensorListGetItem(items, index, [2], **ANY) for index in (1, 0, 1)], stacked(items)


list_case("FromTensor Stack", lambda x: stacked(listed(x)), (3, 2))
list_case("PushBack", lambda x, y: stacked(raw.TensorListPushBack(listed(x), y)), (3, 2), (2,))
list_case("PopBack", both_ends, (3, 2))
list_case("GetItem", three_reads, (3, 2))
list_case("SetItem", lambda x, y: stacked(raw.TensorListSetItem(listed(x), 1, y)), (3, 2), (2,))
list_case(
    "SetItem",
    lambda x, y: stacked(raw.TensorListSetItem(listed(x), 4, y, resize_if_index_out_of_bounds=True)),
    (3, 2),
    (2,),
)
list_case("Resize", lambda x: [stacked(raw.TensorListResize(listed(x), size)) for size in (2, 4)], (3, 2))
list_case("Gather", lambda x: raw.TensorListGather(listed(x), [2, 0, 2], [2], **ANY), (4, 2))
list_case("Scatter", lambda x: stacked(raw.TensorListScatter(x, [3, 0, 3], [2])), (3, 2))
list_case("ScatterV2", lambda x: stacked(raw.TensorListScatterV2(x, [1, 0], [2], 3)), (2, 2))
list_case(
    "ScatterIntoExistingList",
    lambda x, y: stacked(raw.TensorListScatterIntoExistingList(listed(x), y, [4, 1])),
    (3, 2),
    (2, 2),
)
list_case("Concat", lambda x: raw.TensorListConcat(listed(x), **ANY)[0], (3, 2))
list_case(
    "Split ConcatV2",
    lambda x: raw.TensorListConcatV2(raw.TensorListSplit(x, [-1, 2], longs([1, 2])), [-1, 2], longs([]), **ANY)[0],
    (3, 2),
)
