"""Activations and biases, with the ops that TensorFlow's graphs use for their derivatives."""

from __future__ import annotations

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Dims, Tensor, composite, dims, raw
from tinflow_runtime.core.dtypes import FLOATS, INEXACT, NUMBERS, REALS
from tinflow_runtime.ops.elementwise import first_shape, same_shape
from tinflow_runtime.ops.precision import downcast, upcast


@composite("Relu(features: T) -> activations: T", rule=first_shape, T=REALS)
def _relu(x: Tensor) -> Tensor:
    return raw.Maximum(x, 0)


@composite("ReluGrad(gradients: T, features: T) -> backprops: T", rule=same_shape, T=REALS)
def _relu_grad(g: Tensor, x: Tensor) -> Tensor:
    return raw.SelectV2(x > 0, g, 0)


@composite("Relu6(features: T) -> activations: T", rule=first_shape, T=REALS)
def _relu6(x: Tensor) -> Tensor:
    return raw.Minimum(raw.Maximum(x, 0), 6)


@composite("Sigmoid(x: T) -> y: T", rule=first_shape, T=INEXACT)
def _sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + raw.Exp(-x))


def _logits_shape(logits: Tensor) -> Dims:
    if not logits.rank:
        raise InvalidArgumentError("logits must have rank 1 or more")
    return logits.dims


def shift_logits(logits: Tensor) -> Tensor:
    """Returns `logits` minus their maximum along the last axis, in at least single precision."""
    logits = upcast(logits)
    return logits - raw.StopGradient(raw.Max(logits, -1, keep_dims=True))


@composite("Softmax(logits: T) -> softmax: T", rule=_logits_shape, T=FLOATS)
def _softmax(logits: Tensor) -> Tensor:
    weights = raw.Exp(shift_logits(logits))
    return downcast(weights * (1 / raw.Sum(weights, -1, keep_dims=True)), logits.dtype)


@composite("LogSoftmax(logits: T) -> logsoftmax: T", rule=_logits_shape, T=FLOATS)
def _log_softmax(logits: Tensor) -> Tensor:
    shifted = shift_logits(logits)
    return downcast(shifted - raw.Log(raw.Sum(raw.Exp(shifted), -1, keep_dims=True)), logits.dtype)


def _channel_axis(x: Tensor, data_format: str) -> int:
    if x.rank < 2:
        raise InvalidArgumentError("the input must have rank 2 or more")
    return 1 if data_format == "NCHW" else x.rank - 1


def _biased_shape(x: Tensor, bias: Tensor, *, data_format: str) -> Dims:
    axis = _channel_axis(x, data_format)
    channels = dims.same_size(x.dims[axis], bias.dims_of_rank(1, "the bias")[0], "the numbers of channels and biases")
    return dims.replace(x.dims, axis, channels)


@composite("BiasAdd(value: T, bias: T) -> output: T", rule=_biased_shape, T=NUMBERS)
def _bias_add(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return x + (raw.Reshape(bias, [-1] + [1] * (x.rank - 2)) if data_format == "NCHW" else bias)


@composite("BiasAddGrad(out_backprop: T) -> output: T", T=NUMBERS)
def _bias_add_grad(g: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return raw.Sum(g, [axis for axis in range(g.rank) if axis != _channel_axis(g, data_format)])
