"""Batching rules for arithmetic: elementwise ops, reductions, products, convolutions and random numbers."""

from __future__ import annotations

import string
from functools import partial
from typing import Any

from tinflow_runtime.api.sizes import size_of, sizes
from tinflow_runtime.core import Tensor, raw
from tinflow_runtime.functions.batching.lanes import (
    Lanes,
    Site,
    Unbatchable,
    moved,
    prefixed,
    rule,
    shifted,
)
from tinflow_runtime.ops.elementwise import ELEMENTWISE
from tinflow_runtime.ops.sources import PASS_THROUGH

# A composite listed here stays one op, and so keeps its own gradient.


@rule(" ".join(ELEMENTWISE))
@rule("Add Div DivNoNan Mod MulNoNan SquaredDifference TruncateDiv Xdivy Xlog1py Xlogy")
def _broadcasting(site: Site, *args: Lanes) -> Any:
    rank = max(arg.rank for arg in args) if len(args) > 1 else None
    if rank is not None and site.specs[0].dims is not None and len(site.specs[0].dims) != rank:
        raise Unbatchable("the shapes do not broadcast")
    return site(*[arg.tensor if rank is None else arg.aligned(rank) for arg in args])


def _any_leading_axes(data: int, site: Site, *_: Any) -> Any:
    return site(*site.operands(range(data)))


for _data, _names in {
    1: " ".join(PASS_THROUGH - {"IdentityN", "PlaceholderWithDefault"})
    + " AddN Angle Bitcast Bucketize CheckNumerics CheckNumericsV2 Cholesky ComplexAbs Conj Eig Elu FFT FFT2D FFT3D"
    " IFFT IFFT2D IFFT3D IRFFT IRFFT2D IRFFT3D Imag Inv LeakyRelu LogMatrixDeterminant LogSoftmax MatrixBandPart"
    " MatrixDeterminant MatrixDiag MatrixDiagPart MatrixDiagPartV3 MatrixDiagV3 MatrixInverse NthElement OnesLike Qr"
    " RFFT RFFT2D RFFT3D Real Reciprocal Relu Relu6 Round Rsqrt SelfAdjointEigV2 Selu Sigmoid Softmax Softplus"
    " Softsign TopKV2",
    2: "Cross EluGrad LeakyReluGrad MatrixSetDiag MatrixSetDiagV3 MatrixSolve ReciprocalGrad Relu6Grad ReluGrad"
    " RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad SqrtGrad TanhGrad",
}.items():
    rule(_names)(partial(_any_leading_axes, _data))


@rule("Svd")
def _svd(site: Site, x: Lanes) -> Any:
    values, *vectors = site(x.tensor)
    return [values, *[Lanes(factor, site.attrs["compute_uv"]) for factor in vectors]]


@rule("ClipByValue")
def _clip(site: Site, x: Lanes, *bounds: Lanes) -> Any:
    values = site.batch.stacked(x)
    limits = [
        raw.BroadcastTo(b.aligned(x.rank), raw.Shape(values)) if b.batched or b.rank else b.tensor for b in bounds
    ]
    return site(values, *limits)


@rule("All Any ArgMax ArgMin Cumprod Cumsum CumulativeLogsumexp EuclideanNorm Max Mean Min Prod Sum")
@rule("ConcatV2 ExpandDims ReverseV2 Roll SplitV")
def _axis_last(site: Site, *_: Any) -> Any:
    *operands, axes = site.operands([0])
    return site(*operands, shifted(axes))


@rule("MatMul")
def _matmul(site: Site, a: Lanes, b: Lanes) -> Any:
    transpose_a, transpose_b = site.attrs["transpose_a"], site.attrs["transpose_b"]
    if not b.batched:
        rows = moved(a.tensor, 1, 2) if transpose_a else a.tensor
        return _on_merged_rows(site, rows, lambda merged: site(merged, b.tensor, transpose_a=False))
    # BatchMatMul conjugates what it transposes.
    x, y = (
        raw.Conj(v.tensor) if flip and v.tensor.dtype.is_complex else v.tensor
        for v, flip in ((a, transpose_a), (b, transpose_b))
    )
    return raw.BatchMatMulV2(x, y, adj_x=transpose_a, adj_y=transpose_b)


@rule("BatchMatMulV2 MatrixTriangularSolve")
def _stacks_of_matrices(site: Site, a: Lanes, b: Lanes) -> Any:
    rank = max(a.rank, b.rank)
    return site(a.aligned(rank), b.aligned(rank))


@rule("Einsum")
def _einsum(site: Site, inputs: tuple[Lanes, ...]) -> Any:
    equation = site.attrs["equation"]
    label = next(letter for letter in string.ascii_letters if letter not in equation)
    terms, _, output = equation.partition("->")
    labelled = [label * value.batched + term for value, term in zip(inputs, terms.split(","), strict=True)]
    return site([value.tensor for value in inputs], equation=f"{','.join(labelled)}->{label}{output}")


def _merged(x: Tensor) -> Any:
    lanes, rows, *rest = sizes(x)
    return raw.Reshape(x, [lanes * rows, *rest])


def _on_merged_rows(site: Site, x: Tensor, compute: Any) -> list[Any]:
    results = compute(_merged(x))
    listed = results if isinstance(results, tuple) else [results]
    return [raw.Reshape(result, [site.count, size_of(x, 1), *sizes(result)[1:]]) for result in listed]


def _independent_rows(data: tuple[int, ...], site: Site, *_: Any) -> Any:
    """For an op that treats the rows of some inputs one by one, so that the lanes are just more rows."""
    operands = site.operands(data)
    first = operands[data[0]]
    if data[0] and site.op.by_value[0] and operands[0].dims == (first.rank - 1,):  # The shape of the result.
        operands[0] = prefixed([site.count * size_of(first, 1)], operands[0][1:])
    for position in data[1:]:
        operands[position] = _merged(operands[position])
    return _on_merged_rows(site, first, lambda merged: site(*operands[: data[0]], merged, *operands[data[0] + 1 :]))


for _positions, _names in {
    (0,): "AvgPool AvgPool3D DepthToSpace ExtractImagePatches LRN MaxPool MaxPool3D MaxPoolV2 Multinomial ResizeArea"
    " ResizeBicubic ResizeBilinear ResizeNearestNeighbor ResizeNearestNeighborGrad ScaleAndTranslate SpaceToDepth",
    (1,): "AvgPool3DGrad AvgPoolGrad",
    (0, 1): "InTopKV2 LowerBound ResizeBicubicGrad ResizeBilinearGrad ScaleAndTranslateGrad"
    " SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits UpperBound",
    (0, 1, 2): "LRNGrad MaxPool3DGrad MaxPool3DGradGrad MaxPoolGrad MaxPoolGradGrad",
}.items():
    rule(_names)(partial(_independent_rows, _positions))


def _convolution(result: int | None, site: Site, *args: Lanes) -> Any:
    """Inputs are image, filter and (for a gradient) output; a gradient has sizes at `result`, the one it computes.

    Unless the lanes share the filter, each lane becomes a group of channels.
    """
    if result != 1 and not args[1].batched:
        return _independent_rows((0,) if result is None else (2,), site)
    if site.attrs["data_format"].startswith("NC"):
        raise Unbatchable("the channels come first")
    grouped_axis = [-1, -2 if site.op.name.startswith("Depthwise") else -1, -1]
    operands = []
    for position, (arg, axis) in enumerate(zip(args, grouped_axis, strict=False)):
        if position == result:
            shape = [arg.shared[index] for index in range(args[2].rank)]
            if arg.tensor.dims != (len(shape),):
                raise Unbatchable("only the spatial sizes are given")
            shape[axis] *= site.count
            operands.append(shape)
        else:
            shape = sizes(stacked := site.batch.stacked(arg))[1:]
            shape[axis] *= site.count
            operands.append(raw.Reshape(moved(stacked, 0, axis - 1), shape))
    output, axis = site(*operands), -1 if result is None else grouped_axis[result]
    shape = sizes(output)
    shape[axis] //= site.count
    shape.insert(len(shape) + axis, site.count)
    return moved(raw.Reshape(output, shape), axis - 1, 0)


for _result, _names in {
    None: "Conv2D Conv3D DepthwiseConv2dNative",
    0: "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
    1: "Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter",
}.items():
    rule(_names)(partial(_convolution, _result))


@rule("RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal")
def _random(site: Site, *_: Any) -> Any:
    shape, *bounds = site.operands(())
    return site(prefixed([site.count], shape), *bounds)
