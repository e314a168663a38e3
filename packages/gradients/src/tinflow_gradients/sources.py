"""Reading the targets, sources and settings that the public functions are given."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any

from tinflow_gradients import calculus
from tinflow_runtime.core import EagerTensor, IndexedSlices, Tensor, Variable, convert
from tinflow_runtime.core.dims import Dims, compatible
from tinflow_runtime.functions import nest

_PLAIN = frozenset({Variable, EagerTensor})


class UnconnectedGradients(enum.Enum):
    """What stands for the gradient of a source on which the target does not depend."""

    NONE = "none"
    ZERO = "zero"


def wants_zeros(unconnected_gradients: Any) -> bool:
    """Reads an `unconnected_gradients` argument."""
    if unconnected_gradients == "none":
        return False
    try:
        return UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
    except ValueError:
        raise ValueError(f"unconnected_gradients must be 'none' or 'zero', but is {unconnected_gradients!r}") from None


def tracked(item: Any, role: str, error: type[Exception] = TypeError) -> Tensor:
    """The tensor by which recorders know a tensor or a variable."""
    if isinstance(item, Variable):
        return item.handle
    if not isinstance(item, Tensor):
        raise error(f"Each {role} must be a tensor or a variable, but one is {item!r}")
    return item


def leaves(structure: Any) -> tuple[list[Any], Any]:
    """The leaves of a nest, and a function that builds a like one. Tensors and flat lists are quick."""
    kind = type(structure)
    if kind in _PLAIN:
        return [structure], _only
    if (kind is list or kind is tuple) and _PLAIN.issuperset(map(type, structure)):
        return structure, kind
    found, layout = nest.split(structure)
    return found, layout.pack


def _only(items: list[Any]) -> Any:
    return items[0]


def one_each(structure: Any, count: int) -> list[Any]:
    """The values that a nest gives for `count` tensors. One tensor may also be written as a list of numbers."""
    values = leaves(structure)[0]
    is_literal = len(values) > 1 and all(isinstance(value, int | float | complex) for value in values)
    return [structure] if count == 1 and is_literal else values


def matching(value: Any, tensor: Any, role: str) -> Any:
    """Returns `value` as a gradient or tangent of a tensor or variable, or raises ValueError if it does not fit."""
    if type(value) is EagerTensor and value.dtype is tensor.dtype and _has_dims(tensor, value.known_dims):
        return value
    if not isinstance(value, IndexedSlices):
        try:
            value = convert(value, tensor.dtype)
        except TypeError:
            value = convert(value)
    if value.dtype is not tensor.dtype or not value.shape.is_compatible_with(tensor.shape):
        raise ValueError(
            f"{role} must have dtype {tensor.dtype.name} and shape {tensor.shape}, "
            f"but has dtype {value.dtype.name} and shape {value.shape}"
        )
    return value


def _has_dims(tensor: Any, dims: Dims | None) -> bool:
    expected = getattr(tensor, "known_dims", None)
    return expected is not None and compatible(expected, dims)


def seeds_for(targets: list[Tensor], output_gradients: Any) -> list[Any]:
    """The gradient with which each target starts: ones, unless one is given. A target of integers gets None."""
    if output_gradients is None:
        return list(map(_default_seed, targets))
    given = one_each(output_gradients, len(targets))
    if len(given) != len(targets):
        raise ValueError(f"There are {len(targets)} targets, but {len(given)} output gradients")
    return [
        _default_seed(target) if seed is None else matching(seed, target, "An output gradient")
        for target, seed in zip(targets, given, strict=True)
    ]


def _default_seed(target: Tensor) -> Tensor | None:
    return calculus.ones_like(target) if target.dtype.kind in "fc" else None


def spread(values: Iterable[Any], positions: Iterable[bool]) -> list[Any]:
    """Puts the values, in order, where `positions` is true, and None elsewhere."""
    remaining = iter(values)
    return [next(remaining) if taken else None for taken in positions]
