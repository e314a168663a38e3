"""Arithmetic on shapes whose sizes may not be known yet.

Shape rules are written as if every size were an int. An unknown size is `UNKNOWN`: arithmetic on it gives
`UNKNOWN`, and any question about it raises `NotKnown`, which makes the rule's answer an unknown shape. So a rule
that forgets about unknown sizes is less precise, but never wrong.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, NoReturn, TypeAlias

from tinflow_env.errors import InvalidArgumentError

Dims: TypeAlias = tuple[int, ...]


class NotKnown(ValueError):
    """A rank, size or value is needed that is only known when the graph runs."""


class _Unknown:
    __slots__ = ()

    def _absorb(self, *_: object) -> _Unknown:
        return self

    def _refuse(self, *_: object) -> NoReturn:
        raise NotKnown("a size is needed that is only known when the graph runs; set it with tf.ensure_shape")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = _absorb
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __bool__ = __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = _refuse
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return "None"


UNKNOWN: Any = _Unknown()


def known(*sizes: Any) -> bool:
    """Whether every one of `sizes` is known."""
    for size in sizes:  # noqa: SIM110 - A generator would take three times as long.
        if size is UNKNOWN:
            return False
    return True


def from_partial(sizes: Iterable[int | None]) -> Dims:
    """Reads sizes in which None or -1 stands for unknown."""
    return tuple(UNKNOWN if size is None or size is UNKNOWN or size < 0 else size for size in sizes)


def to_partial(dims: Dims) -> tuple[int | None, ...]:
    """Writes unknown sizes as None, so that the result can be compared and hashed."""
    return tuple(None if size is UNKNOWN else size for size in dims)


def describe(dims: Dims | None) -> str:
    """A shape as error messages show it."""
    return "[unknown rank]" if dims is None else str(list(dims))


def same_size(a: int, b: int, what: str) -> int:
    """Returns the better known of two sizes that must be equal; `what` names them in the error."""
    if a is UNKNOWN:
        return b
    if b is not UNKNOWN and a != b:
        raise InvalidArgumentError(f"{what} must be equal, but are {a} and {b}")
    return a


def compatible(a: Dims | None, b: Dims | None) -> bool:
    """Whether one tensor could have both shapes."""
    try:
        return a is None or b is None or a == b
    except NotKnown:
        return len(a) == len(b) and not any(known(x, y) and x != y for x, y in zip(a, b, strict=True))  # type: ignore[arg-type]


def merge(a: Dims | None, b: Dims | None) -> Any:
    """Returns all that is known from two descriptions of one shape."""
    if a is None or b is None:
        return b if a is None else a
    if not compatible(a, b):
        raise InvalidArgumentError(f"shapes {describe(a)} and {describe(b)} are not compatible")
    return a if known(*a) else tuple([y if x is UNKNOWN else x for x, y in zip(a, b, strict=True)])


def generalize(a: Dims | None, b: Dims | None) -> Dims | None:
    """Returns the most specific shape that describes both."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if known(x, y) and x == y else UNKNOWN for x, y in zip(a, b, strict=True))


def broadcast(*shapes: Dims) -> Dims:
    """Returns the shape to which all of `shapes` broadcast."""
    if len(shapes) <= 2 and shapes and (not shapes[-1] or shapes[-1] is shapes[0]):
        return tuple(shapes[0])
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        stretched = {size for size in sizes if size is not UNKNOWN and size != 1}
        if len(stretched) > 1:
            raise InvalidArgumentError(f"Incompatible shapes: {' vs. '.join(map(describe, shapes))}")
        result.append(stretched.pop() if stretched else 1 if known(*sizes) else UNKNOWN)
    return tuple(reversed(result))


def axis_index(axis: int, rank: int) -> int:
    """Counts a possibly negative axis from the front."""
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axis_indices(axes: int | Iterable[int], rank: int) -> tuple[int, ...]:
    """`axis_index` for one axis or several, each of which may be named only once."""
    indices = tuple(axis_index(axis, rank) for axis in (axes if isinstance(axes, Iterable) else [axes]))
    if len(set(indices)) != len(indices):
        raise InvalidArgumentError(f"axes {axes} name an axis twice")
    return indices


def sizes(values: Any) -> Dims:
    """Checks a vector of sizes that an op received by value."""
    if not isinstance(values, list | tuple) or any(isinstance(v, list) or (known(v) and v < 0) for v in values):
        raise InvalidArgumentError(f"a shape must be a vector of sizes that are not negative, but is {values}")
    return tuple(values)


def replace(dims: Dims, axis: int, *new: int) -> Dims:
    """Returns `dims` with the size at `axis` replaced by any number of others."""
    return (*dims[:axis], *new, *dims[axis + 1 :])
