"""Gradients of activations, losses, biases and pooling."""

from __future__ import annotations

from typing import Any

from tinflow_gradients.calculus import total, zeros
from tinflow_gradients.registry import derivative, unchanged
from tinflow_gradients.shapes import Like, broadcast, shape_of
from tinflow_runtime.core import Tensor, raw

derivative("Relu", lambda g, out: raw.ReluGrad(g, out))
derivative("Relu6", lambda g, out: raw.Relu6Grad(g, out))
derivative("LeakyRelu", lambda g, x, alpha: raw.LeakyReluGrad(g, x, alpha=alpha))
derivative(
    "ReluGrad Relu6Grad LeakyReluGrad",
    lambda g, op, features, attrs: op(g, features, **attrs),
    lambda g: raw.ZerosLike(g),
)
derivative("Elu", lambda g, out: raw.EluGrad(g, out))
derivative("Selu", lambda g, out: raw.SeluGrad(g, out))
derivative("Softplus", lambda g, x: raw.SoftplusGrad(g, x))
derivative("Softsign", lambda g, x: raw.SoftsignGrad(g, x))
derivative("L2Loss", lambda g, x: g * x)


def _softmax(g: Tensor, out: Tensor) -> Tensor:
    return (g - raw.Sum(g * out, -1, keep_dims=True)) * out


derivative("Softmax", _softmax)
derivative("LogSoftmax", lambda g, out: g - raw.Sum(g, -1, keep_dims=True) * raw.Exp(out))


def _loss_by_logits(g: list[Any], features: Tensor, out: tuple[Tensor, ...]) -> Tensor:
    """The second output, the softmax less the labels, only has a gradient in a higher derivative."""
    terms = [] if g[0] is None else [raw.ExpandDims(g[0], 1) * out[1]]
    return total(terms if g[1] is None else [*terms, _softmax(g[1], raw.Softmax(features))])


def _loss_by_labels(g: list[Any], features: Tensor, out_like: tuple[Like, ...]) -> Tensor:
    terms = [] if g[0] is None else [raw.ExpandDims(g[0], 1) * raw.LogSoftmax(broadcast(features, out_like[1]))]
    return -total(terms if g[1] is None else [*terms, g[1]])


derivative("SoftmaxCrossEntropyWithLogits", _loss_by_logits, _loss_by_labels, broadcasts=True, zeros=False)
derivative("SparseSoftmaxCrossEntropyWithLogits", _loss_by_logits, zeros=False)

derivative("BiasAdd", unchanged, lambda g, data_format: raw.BiasAddGrad(g, data_format=data_format))
derivative(
    "BiasAddGrad", lambda g, x_like, data_format: raw.BiasAdd(zeros(x_like, g.dtype), g, data_format=data_format)
)


def _pooling(suffix: str) -> None:
    max_grad, max_grad_grad, average, average_grad = (
        getattr(raw, name.format(suffix))
        for name in ("MaxPool{}Grad", "MaxPool{}GradGrad", "AvgPool{}", "AvgPool{}Grad")
    )

    def at_the_maxima(g: Tensor, x: Tensor, y: Tensor, attrs: dict[str, Any]) -> Tensor:
        attrs = dict(attrs)
        # TensorFlow's op for this has no explicit padding. Padding that never wins is the same thing.
        if paddings := attrs.pop("explicit_paddings", ()):
            pairs = [paddings[axis : axis + 2] for axis in range(0, len(paddings), 2)]
            x, g, attrs["padding"] = raw.PadV2(x, pairs, float("-inf")), raw.Pad(g, pairs), "VALID"
        return max_grad_grad(x, y, g, **attrs)

    def flat(g: Tensor, x_like: Like) -> Tensor:
        return zeros(x_like, g.dtype)

    derivative(f"MaxPool{suffix}", lambda g, x, out, attrs: max_grad(x, out, g, **attrs))
    derivative(f"MaxPool{suffix}Grad", flat, None, at_the_maxima)
    derivative(f"MaxPool{suffix}GradGrad", flat, None, lambda g, x, y, attrs: max_grad(x, y, g, **attrs))
    derivative(f"AvgPool{suffix}", lambda g, x_like, attrs: average_grad(shape_of(x_like), g, **attrs))
    derivative(f"AvgPool{suffix}Grad", None, lambda g, attrs: average(g, **attrs))


_pooling("")
_pooling("3D")


derivative(
    "CTCLoss",
    # The op's own second result is the gradient, and nothing gives the derivative of that.
    lambda g, out: None if g[0] is None else raw.ExpandDims(g[0], 1) * raw.PreventGradient(out[1]),
    zeros=False,
)
