"""The gradient of `IdentityN`, the node that carries a custom gradient in a graph."""

from __future__ import annotations

from typing import Any

from tinflow_gradients.calculus import zeros_like
from tinflow_gradients.registry import gradient as define
from tinflow_runtime.core import Tensor
from tinflow_runtime.core.function import CustomGradient


@define("IdentityN", zeros=False)
def _identity_n(g: list[Any], x: tuple[Tensor, ...], gradient: CustomGradient | None) -> list[Any]:
    if gradient is None:
        return g
    if gradient.function is None:
        assert gradient.error is not None
        raise gradient.error
    upstream = [zeros_like(x[place]) if g[place] is None else g[place] for place in gradient.upstream]
    found = dict(zip(gradient.targets, gradient.function.replay([*upstream, *x]), strict=True))
    return [found.get(place) for place in range(len(x))]
