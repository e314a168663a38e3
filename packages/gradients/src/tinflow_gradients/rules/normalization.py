"""Gradients of batch normalisation and local response normalisation."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tinflow_gradients.calculus import total
from tinflow_gradients.registry import default_registry, derivative, gradient
from tinflow_gradients.shapes import as_number, cast, count, size_of
from tinflow_runtime.core import Tensor, raw


def _sum_of(*terms: Any) -> Any:
    present = [term for term in terms if term is not None]
    return total(present) if present else None


def _scaled(term: Tensor | None, factor: Any) -> Tensor | None:
    return None if term is None else term * factor


@gradient("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", zeros=False)
def _batch_norm(g: list[Any], x: Tensor, scale: Tensor, out: tuple[Tensor, ...], attrs: dict[str, Any]) -> list[Any]:
    """Outputs 3 and 4 are the mean and variance that were applied, so a higher derivative comes in through them."""
    layout, mean, variance = attrs["data_format"], out[3], out[4]
    rank = x.ndim or len(layout)
    channel = 1 if layout.startswith("NC") else rank - 1
    others = [axis for axis in range(rank) if axis != channel]

    def spread(vector: Tensor) -> Tensor:
        return raw.Reshape(vector, [-1] + [1] * (rank - 2)) if channel == 1 else vector

    by_y = cast(raw.ZerosLike(x) if g[0] is None else g[0], scale.dtype)
    centred, inverse = cast(x, scale.dtype) - spread(mean), raw.Rsqrt(variance + attrs["epsilon"])
    gain = scale * inverse
    by_offset, by_scale = raw.Sum(by_y, others), raw.Sum(by_y * centred, others) * inverse
    by_x = by_y * spread(gain)
    by_mean, by_variance = _sum_of(-gain * by_offset, g[3]), _sum_of(-0.5 * gain * inverse * by_scale, g[4])
    if not attrs["is_training"]:
        return [cast(by_x, x.dtype), by_scale, by_offset, _sum_of(by_mean, g[1]), _sum_of(by_variance, g[2])]

    factor, samples = attrs["exponential_avg_factor"], count(x, 0, channel) * count(x, channel + 1)
    fewer = raw.Maximum(samples - 1, 1) if isinstance(samples, Tensor) else max(samples - 1, 1)
    samples, fewer = as_number(samples, scale.dtype), as_number(fewer, scale.dtype)
    by_mean = _sum_of(by_mean, _scaled(g[1], factor))
    by_variance = _sum_of(by_variance, _scaled(g[2], factor * samples / fewer))
    by_x += spread(by_mean / samples) + centred * spread(2 * by_variance / samples)
    by_moving = [None if factor == 1 else _scaled(each, 1 - factor) for each in g[1:3]]
    return [cast(by_x, x.dtype), by_scale, by_offset, *by_moving]


derivative("LRN", lambda g, x, out, attrs: raw.LRNGrad(g, x, out, **attrs))


@gradient("LRNGrad")
def _lrn_grad(g: Tensor, args: tuple[Tensor, ...], depth_radius: int, bias: float, alpha: float, beta: float) -> Any:
    def neighbours(x: Tensor) -> Tensor:
        padded, channels = raw.Pad(x, [[0, 0]] * 3 + [[depth_radius] * 2]), size_of(x, 3)
        return reduce(raw.AddV2, [padded[..., start : start + channels] for start in range(2 * depth_radius + 1)])

    def in_public_ops(by_y: Tensor, x: Tensor, y: Tensor) -> Tensor:
        norm = neighbours(raw.Square(x)) * alpha + bias
        return by_y * norm**-beta - x * neighbours(by_y * y / norm) * (2 * alpha * beta)

    return default_registry.through(in_public_ops, args, g)
