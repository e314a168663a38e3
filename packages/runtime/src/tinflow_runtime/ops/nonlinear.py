"""The smooth and leaky activations, the cross-entropy losses, and the ops for their derivatives."""

from __future__ import annotations

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Dims, Tensor, composite, dims, raw
from tinflow_runtime.core.dtypes import FLOATS, INDICES, NUMBERS, REALS
from tinflow_runtime.ops.activations import shift_logits
from tinflow_runtime.ops.elementwise import first_shape, same_shape
from tinflow_runtime.ops.precision import downcast, upcast

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.7580993408473768


@composite("Relu6Grad(gradients: T, features: T) -> backprops: T", rule=same_shape, T=REALS)
def _relu6_grad(g: Tensor, x: Tensor) -> Tensor:
    return raw.SelectV2((x > 0) & (x < 6), g, 0)


@composite("LeakyRelu(features: T) -> activations: T", rule=first_shape, T=FLOATS)
def _leaky_relu(x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return raw.SelectV2(x > 0, x, x * float(np.float32(alpha)))


@composite("LeakyReluGrad(gradients: T, features: T) -> backprops: T", rule=same_shape, T=FLOATS)
def _leaky_relu_grad(g: Tensor, x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return raw.SelectV2(x > 0, g, g * float(np.float32(alpha)))


@composite("Elu(features: T) -> activations: T", rule=first_shape, T=FLOATS)
def _elu(x: Tensor) -> Tensor:
    return raw.SelectV2(x < 0, raw.Expm1(x), x)


@composite("EluGrad(gradients: T, outputs: T) -> backprops: T", rule=same_shape, T=FLOATS)
def _elu_grad(g: Tensor, y: Tensor) -> Tensor:
    return raw.SelectV2(y < 0, (y + 1) * g, g)


@composite("Selu(features: T) -> activations: T", rule=first_shape, T=FLOATS)
def _selu(x: Tensor) -> Tensor:
    return raw.SelectV2(x < 0, raw.Expm1(x) * _SELU_FLOOR, x * _SELU_SCALE)


@composite("SeluGrad(gradients: T, outputs: T) -> backprops: T", rule=same_shape, T=FLOATS)
def _selu_grad(g: Tensor, y: Tensor) -> Tensor:
    return g * raw.SelectV2(y < 0, y + _SELU_FLOOR, _SELU_SCALE)


@composite("Softplus(features: T) -> activations: T", rule=first_shape, T=FLOATS)
def _softplus(x: Tensor) -> Tensor:
    return raw.Maximum(x, 0) + raw.Log1p(raw.Exp(-raw.Abs(x)))


@composite("SoftplusGrad(gradients: T, features: T) -> backprops: T", rule=same_shape, T=FLOATS)
def _softplus_grad(g: Tensor, x: Tensor) -> Tensor:
    return g * raw.Sigmoid(x)


@composite("Softsign(features: T) -> activations: T", rule=first_shape, T=FLOATS)
def _softsign(x: Tensor) -> Tensor:
    return x / (raw.Abs(x) + 1)


@composite("SoftsignGrad(gradients: T, features: T) -> backprops: T", rule=same_shape, T=FLOATS)
def _softsign_grad(g: Tensor, x: Tensor) -> Tensor:
    return g / raw.Square(raw.Abs(x) + 1)


@composite("BiasAddV1(value: T, bias: T) -> output: T", T=NUMBERS)
def _bias_add_v1(x: Tensor, bias: Tensor) -> Tensor:
    return raw.BiasAdd(x, bias)


@composite("L2Loss(t: T) -> output: T", rule=lambda t: (), T=FLOATS)
def _l2_loss(t: Tensor) -> Tensor:
    return downcast(raw.Sum(raw.Square(upcast(t)), list(range(t.rank))) * 0.5, t.dtype)


def _softmax_parts(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The logits less their maximum, the log of the sum of their exponentials, and the softmax."""
    shifted = shift_logits(logits)
    weights = raw.Exp(shifted)
    total = raw.Sum(weights, 1, keep_dims=True)
    return shifted, raw.Log(total), weights / total


def _dense_loss_shapes(logits: Tensor, labels: Tensor) -> list[Dims]:
    if logits.ndim is None or labels.ndim is None:
        shape = (labels if logits.ndim is None else logits).dims_of_rank(2, "the logits and labels")
    else:
        shape = dims.broadcast(logits.dims, labels.dims)
    if len(shape) != 2:
        raise InvalidArgumentError("the logits and labels must be matrices, or broadcast to one")
    return [shape[:1], shape]


@composite(
    "SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> loss: T, backprop: T", rule=_dense_loss_shapes, T=FLOATS
)
def _cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    if logits.dims != labels.dims:
        logits = raw.BroadcastTo(logits, dims.broadcast(logits.dims, labels.dims))
    shifted, log_total, softmax = _softmax_parts(logits)
    labels = upcast(labels)
    return downcast(raw.Sum(labels * (log_total - shifted), 1), logits.dtype), downcast(softmax - labels, logits.dtype)


def _sparse_loss_shapes(logits: Tensor, labels: Tensor) -> list[Dims]:
    rows, classes = logits.dims_of_rank(2, "the logits")
    rows = dims.same_size(rows, labels.dims_of_rank(1, "the labels")[0], "the numbers of rows of logits and of labels")
    if dims.known(classes) and not classes:
        raise InvalidArgumentError("the logits must have at least one class")
    return [(rows,), (rows, classes)]


@composite(
    "SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels) -> loss: T, backprop: T",
    rule=_sparse_loss_shapes,
    T=FLOATS,
    Tlabels=INDICES,
)
def _sparse_cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    shifted, log_total, softmax = _softmax_parts(logits)
    # Gathering, unlike masking, refuses a label that is not a class.
    loss = raw.Reshape(log_total, [-1]) - raw.GatherV2(shifted, labels, 1, batch_dims=1)
    classes = raw.Cast(raw.Range(0, logits.dims[1], 1), DstT=labels.dtype)
    one_hot = raw.Cast(raw.Equal(raw.Reshape(labels, [-1, 1]), classes), DstT=softmax.dtype)
    return downcast(loss, logits.dtype), downcast(softmax - one_hot, logits.dtype)


def _in_top_k_shape(predictions: Tensor, targets: Tensor, *_: Tensor) -> Dims:
    return dims.merge(predictions.dims_of_rank(2, "the predictions")[:1], targets.dims_of_rank(1, "the targets"))


@composite("InTopKV2(predictions: float32, targets: T, k: T) -> precision: bool", rule=_in_top_k_shape, T=INDICES)
def _in_top_k(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    is_class = (targets >= 0) & (targets < predictions.dims[1])
    own = raw.GatherV2(predictions, raw.SelectV2(is_class, targets, 0)[:, None], 1, batch_dims=1)
    better = raw.Sum(raw.Cast(predictions > own, DstT=k.dtype), 1)
    return is_class & raw.All(raw.IsFinite(predictions), 1) & (better < k)


@composite("InTopK(predictions: float32, targets: T) -> precision: bool", rule=_in_top_k_shape, T=INDICES)
def _in_top_k_v1(predictions: Tensor, targets: Tensor, *, k: int) -> Tensor:
    return raw.InTopKV2(predictions, targets, k)
