"""Activations, losses, normalisation, dropout and embeddings."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

from tinflow_runtime.api import random
from tinflow_runtime.api.conversion import TensorLike, cast, convert_to_tensor
from tinflow_runtime.api.indexing import gather
from tinflow_runtime.api.layout import squeeze
from tinflow_runtime.api.reductions import reduce_mean, reduce_sum
from tinflow_runtime.api.sizes import checked_axis, join, known, rank_of, shape_of, size_of, sizes
from tinflow_runtime.core import Tensor, convert, dims, dtypes, raw
from tinflow_runtime.core._recipes import Replayed
from tinflow_runtime.ops.precision import downcast, upcast

__all__ = [
    "batch_normalization", "bias_add", "crelu", "depth_to_space", "dropout", "elu", "embedding_lookup", "gelu",
    "in_top_k", "l2_loss", "leaky_relu", "local_response_normalization", "log_softmax", "lrn", "moments", "relu",
    "relu6", "selu", "sigmoid_cross_entropy_with_logits", "silu", "softmax", "softmax_cross_entropy_with_logits",
    "softsign", "space_to_depth", "sparse_softmax_cross_entropy_with_logits", "swish",
    "weighted_cross_entropy_with_logits",
]  # fmt: skip


def relu(features: TensorLike, name: str | None = None) -> Tensor:
    """Returns `max(features, 0)`."""
    return raw.Relu(features, name=name)


def relu6(features: TensorLike, name: str | None = None) -> Tensor:
    """Returns `min(max(features, 0), 6)`."""
    return raw.Relu6(features, name=name)


def crelu(features: TensorLike, axis: int = -1, name: str | None = None) -> Tensor:
    """Concatenates `relu(features)` and `relu(-features)`."""
    features = convert(features)
    return raw.Relu(raw.ConcatV2([features, -features], axis), name=name)


def leaky_relu(features: TensorLike, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    """Returns `features` where they are positive, and `alpha * features` elsewhere."""
    features = convert(features)
    if features.dtype.kind in "iu":
        features = cast(features, dtypes.float32)
    return raw.LeakyRelu(features, alpha=float(alpha), name=name)


def elu(features: TensorLike, name: str | None = None) -> Tensor:
    """Returns `exp(features) - 1` where they are negative, and `features` elsewhere."""
    return raw.Elu(features, name=name)


def selu(features: TensorLike, name: str | None = None) -> Tensor:
    """The scaled `elu` that keeps a mean of 0 and a variance of 1 from layer to layer."""
    return raw.Selu(features, name=name)


def gelu(features: TensorLike, approximate: bool = False, name: str | None = None) -> Tensor:
    """Returns `features` times their normal distribution function, which `approximate` replaces by a tanh."""
    x = convert(features)
    if x.dtype.kind != "f":
        raise ValueError(f"The features must be floats, but are {x.dtype.name}")
    return _gelu(x, bool(approximate))


@Replayed
def _gelu(x: Tensor, approximate: bool) -> Tensor:
    if approximate:
        return 0.5 * x * (1 + raw.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * raw.Erfc(x * -math.sqrt(0.5))


def silu(features: TensorLike, beta: TensorLike = 1.0) -> Tensor:
    """Returns `features * sigmoid(beta * features)`, also known as swish."""
    x = convert(features)
    return _silu(x) if isinstance(beta, float) and beta == 1 else x * raw.Sigmoid(cast(beta, x.dtype) * x)


@Replayed
def _silu(x: Tensor) -> Tensor:
    return x * raw.Sigmoid(x)


swish = silu


def softsign(features: TensorLike, name: str | None = None) -> Tensor:
    """Returns `features / (abs(features) + 1)`."""
    return raw.Softsign(features, name=name)


def _position(axis: Any, rank: Any) -> Tensor:
    """Counts an axis from the front when the graph runs. Gathering it refuses one that is out of range."""
    return raw.GatherV2(raw.Range(0, rank, 1), raw.SelectV2(raw.Less(axis, 0), axis + rank, axis), 0)


def _swapped_with_last(x: Tensor, axis: Any) -> Tensor:
    """Exchanges an axis with the last. Doing so twice restores the tensor."""
    rank, axis = rank_of(x), known(axis)
    if isinstance(rank, int) and isinstance(axis, int):
        order = list(range(rank))
        axis = checked_axis(axis, rank)
        order[axis], order[-1] = rank - 1, axis
        return x if axis == rank - 1 else raw.Transpose(x, order)
    axes, axis, last = raw.Range(0, rank, 1), _position(axis, rank), rank - 1
    return raw.Transpose(x, raw.SelectV2(raw.Equal(axes, axis), last, raw.SelectV2(raw.Equal(axes, last), axis, axes)))


def _along(op: Any, logits: TensorLike, axis: Any, name: str | None) -> Tensor:
    if axis is None or (type(axis) is int and axis == -1):
        return op(logits, name=name)
    logits = convert(logits)
    if type(axis) is int and logits.ndim is not None:
        dims.axis_index(axis, logits.ndim)
    return _swapped_with_last(op(_swapped_with_last(logits, axis), name=name), axis)


def softmax(logits: TensorLike, axis: Any = None, name: str | None = None) -> Tensor:
    """Returns `exp(logits)` normalised to sum to 1 along `axis`, by default the last."""
    return _along(raw.Softmax, logits, axis, name)


def log_softmax(logits: TensorLike, axis: Any = None, name: str | None = None) -> Tensor:
    """Returns `log(softmax(logits))` without overflow."""
    return _along(raw.LogSoftmax, logits, axis, name)


def bias_add(value: TensorLike, bias: TensorLike, data_format: str | None = None, name: str | None = None) -> Tensor:
    """Adds a bias to each channel: the last axis, or the second if `data_format` starts with "NC"."""
    if data_format is None or (data_format.startswith("N") and data_format.endswith("C")):
        return raw.BiasAdd(value, bias, name=name)
    if not data_format.startswith("NC"):
        raise ValueError(f"data_format must have the form 'N...C' or 'NC...', but is {data_format!r}")
    return raw.BiasAdd(value, bias, data_format="NCHW", name=name)


def _noise_shape(x: Tensor, noise_shape: Any) -> Any:
    if noise_shape is None:
        return shape_of(x)
    if isinstance(noise_shape, Tensor):
        return noise_shape
    return [size_of(x, axis) if size is None else size for axis, size in enumerate(noise_shape, -len(noise_shape))]


def dropout(
    x: TensorLike, rate: TensorLike, noise_shape: Any = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """Zeroes each element with probability `rate`, and scales the rest so that the expected value stays.

    Along an axis where `noise_shape` is 1, elements are kept or dropped together.
    """
    x = convert(x)
    if x.dtype.kind != "f":
        raise ValueError(f"Dropout scales its input, which must therefore be floats, not {x.dtype.name}")
    if isinstance(rate, Real):
        rate = float(rate)
        if not 0 <= rate < 1:
            raise ValueError(f"The rate must be in the range [0, 1), but is {rate}")
        if rate == 0:
            random.op_seeds(seed)  # Later ops get the seeds that they would at any other rate.
            return x
        scaled = x * (1 / (1 - rate))
    else:
        rate = convert_to_tensor(rate, x.dtype)
        rate.shape.with_rank(0)
        scaled = x / (1 - rate)
    kept = random.uniform(_noise_shape(x, noise_shape), dtype=x.dtype, seed=seed) >= rate
    return raw.SelectV2(kept, scaled, 0.0, name=name)


def moments(
    x: TensorLike, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Returns the mean and the variance over `axes`. `shift` is not used."""
    x = convert(x)
    wide = upcast(x)
    mean = reduce_mean(wide, axes, keepdims=True)
    # The variance's derivative by the mean is zero.
    variance = reduce_mean(raw.SquaredDifference(wide, raw.StopGradient(mean)), axes, keepdims=True)
    if not keepdims:
        mean, variance = squeeze(mean, axes), squeeze(variance, axes)
    return cast(mean, x.dtype), cast(variance, x.dtype)


def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike,
    scale: TensorLike,
    variance_epsilon: TensorLike,
    name: str | None = None,
) -> Tensor:
    """Returns `(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`. `scale` and `offset` may be None."""
    x, variance = convert(x), variance + variance_epsilon
    needs_float64 = x.dtype is dtypes.float64 and isinstance(variance, float)
    gain = raw.Rsqrt(convert(variance, x.dtype) if needs_float64 else variance)
    gain = gain if scale is None else gain * scale
    shift = -(gain * mean) if offset is None else offset - gain * mean
    return x * cast(gain, x.dtype) + cast(shift, x.dtype)


def local_response_normalization(
    input: TensorLike,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """Divides by `(bias + alpha * s) ** beta`, where `s` sums the squares of the channels within `depth_radius`."""
    return raw.LRN(input, depth_radius=depth_radius, bias=float(bias), alpha=float(alpha), beta=float(beta), name=name)


lrn = local_response_normalization


def depth_to_space(input: TensorLike, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Spreads each pixel's channels over a square block of pixels."""
    return raw.DepthToSpace(input, block_size=block_size, data_format=data_format, name=name)


def space_to_depth(input: TensorLike, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Folds each square block of pixels into the channels of one."""
    return raw.SpaceToDepth(input, block_size=block_size, data_format=data_format, name=name)


def embedding_lookup(params: Any, ids: TensorLike, max_norm: TensorLike = None, name: str | None = None) -> Tensor:
    """Gathers rows of a table, which may be a list of consecutive shards. Longer rows are scaled to `max_norm`."""
    shards = params if isinstance(params, list | tuple) else [params]
    if params is None or not shards:
        raise ValueError("params must be a table, or a list of at least one")
    ids = convert(ids)
    rows = gather(shards[0] if len(shards) == 1 else raw.ConcatV2(shards, 0), ids, name=name)
    if max_norm is None:
        return rows
    values, limit = upcast(rows), upcast(convert(max_norm, rows.dtype))
    squares = reduce_sum(raw.Square(values), raw.Range(rank_of(ids), rank_of(rows), 1), keepdims=True)
    # Clamping the square, not the norm, keeps the derivative of a zero row finite.
    return downcast(values * (limit * raw.Rsqrt(raw.Maximum(squares, limit * limit))), rows.dtype)


def l2_loss(t: TensorLike, name: str | None = None) -> Tensor:
    """Returns `sum(t ** 2) / 2`."""
    return raw.L2Loss(t, name=name)


def in_top_k(targets: TensorLike, predictions: TensorLike, k: Any, name: str | None = None) -> Tensor:
    """Returns whether each row's target class is among its `k` highest predictions."""
    return raw.InTopKV2(predictions, targets, k, name=name)


def _check_loss_inputs(labels: TensorLike, logits: TensorLike) -> None:
    if labels is None or logits is None:
        raise ValueError("Both labels and logits must be provided")


def _loss_inputs(labels: TensorLike, logits: TensorLike) -> tuple[Tensor, Tensor]:
    _check_loss_inputs(labels, logits)
    return convert(labels), convert(logits)


def _row_loss(op: Any, logits: Tensor, labels: Tensor, label_shape: list[Any], name: str | None) -> Tensor:
    """Applies a loss op for matrices along the last axis of any logits."""
    if logits.ndim == 2:
        return op(logits, labels, name=name)[0]
    loss = op(raw.Reshape(logits, [-1, size_of(logits, -1)]), raw.Reshape(labels, label_shape), name=name)[0]
    return raw.Reshape(loss, raw.Shape(logits)[:-1] if logits.ndim is None else sizes(logits)[:-1])


def sparse_softmax_cross_entropy_with_logits(labels: TensorLike, logits: TensorLike, name: str | None = None) -> Tensor:
    """Returns `-log_softmax(logits)` at each label, a class number. `labels` lacks the last axis of `logits`."""
    labels, logits = _loss_inputs(labels, logits)
    shape = logits.known_dims
    if shape is not None and not (shape and dims.compatible(labels.known_dims, shape[:-1])):
        raise ValueError(
            f"The labels must be shaped like the logits less their last axis, not {labels.shape} for {logits.shape}"
        )
    op = raw.SparseSoftmaxCrossEntropyWithLogits
    loss = downcast(_row_loss(op, upcast(logits), labels, [-1], name), logits.dtype)
    if loss.ndim != 1:
        loss.set_shape(labels.shape)
    return loss


def softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, axis: Any = -1, name: str | None = None
) -> Tensor:
    """Returns `-sum(labels * log_softmax(logits))` along `axis`, where the labels are probabilities."""
    _check_loss_inputs(labels, logits)
    logits = convert(logits)
    wide = upcast(logits)
    labels = cast(labels, wide.dtype)
    if axis is not None and axis != -1:
        wide, labels = _moved_last(wide, axis), _moved_last(labels, axis)
    rows = [-1] if wide.ndim == 2 else [-1, size_of(labels, -1)]
    return cast(_row_loss(raw.SoftmaxCrossEntropyWithLogits, wide, labels, rows, name), logits.dtype)


def _moved_last(x: Tensor, axis: int) -> Tensor:
    rank = rank_of(x)
    if isinstance(rank, int):
        axis = checked_axis(axis, rank)
        return raw.Transpose(x, [*range(axis), *range(axis + 1, rank), axis])
    position = _position(axis, rank)
    return raw.Transpose(x, join(raw.Range(0, position, 1), raw.Range(position + 1, rank, 1), [position]))


def _binary_loss_inputs(labels: TensorLike, logits: TensorLike) -> tuple[Tensor, Tensor]:
    labels, logits = _loss_inputs(labels, logits)
    if not dims.compatible(labels.known_dims, logits.known_dims):
        raise ValueError(f"logits and labels must have the same shape, but have {logits.shape} and {labels.shape}")
    return labels, logits


def sigmoid_cross_entropy_with_logits(
    labels: TensorLike = None, logits: TensorLike = None, name: str | None = None
) -> Tensor:
    """Returns the cross-entropy of each label, a probability, and `sigmoid(logits)`, without overflow."""
    labels, logits = _binary_loss_inputs(labels, logits)
    # Selecting, unlike `abs` and `maximum`, gives the right derivative at 0.
    positive = logits >= 0
    tail = raw.Log1p(raw.Exp(raw.SelectV2(positive, -logits, logits)))
    return raw.AddV2(raw.SelectV2(positive, logits, 0.0) - logits * labels, tail, name=name)


def weighted_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, pos_weight: TensorLike, name: str | None = None
) -> Tensor:
    """`sigmoid_cross_entropy_with_logits`, with the errors on positive labels multiplied by `pos_weight`."""
    labels, logits = _binary_loss_inputs(labels, logits)
    return raw.AddV2((1 - labels) * logits, (1 + (pos_weight - 1) * labels) * raw.Softplus(-logits), name=name)
