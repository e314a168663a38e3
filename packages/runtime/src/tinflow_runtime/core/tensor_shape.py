"""`tf.TensorShape`: the public face of a shape that may be partly unknown."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import dims as dimension
from tinflow_runtime.core.dims import UNKNOWN, Dims


class Dimension(int):
    """A known size, which code written for TensorFlow 1 reads as `value`."""

    __slots__ = ()
    value = property(int)


class TensorShape:
    """A tensor's shape. An unknown size is None, and `TensorShape(None)` has an unknown rank."""

    __slots__ = ("_sizes",)
    _sizes: tuple[int | None, ...] | None

    def __init__(self, dims: Any) -> None:
        if isinstance(dims, TensorShape):
            self._sizes = dims._sizes
        elif dims is None:
            self._sizes = None
        else:
            listed = [dims] if isinstance(dims, int) else dims
            self._sizes = tuple([None if size is None or size is UNKNOWN else operator.index(size) for size in listed])
            if any(size is not None and size < 0 for size in self._sizes):
                raise ValueError(f"Dimensions must not be negative, but are {list(self._sizes)}")

    @staticmethod
    def of(sizes: tuple[int | None, ...] | None) -> TensorShape:
        """The shape with these sizes, which are not checked."""
        shape = object.__new__(TensorShape)
        shape._sizes = sizes
        return shape

    @property
    def rank(self) -> int | None:
        """The number of axes, or None if that is unknown."""
        return None if self._sizes is None else len(self._sizes)

    ndims = rank

    @property
    def dims(self) -> list[int | None] | None:
        """The sizes, or None if the rank is unknown."""
        return None if self._sizes is None else [None if size is None else Dimension(size) for size in self._sizes]

    def as_dims(self) -> Dims | None:
        """The form that shape rules use."""
        return None if self._sizes is None else dimension.from_partial(self._sizes)

    def as_list(self) -> list[Any]:
        """The sizes, with None for each unknown one."""
        return list(self._known_rank())

    def _known_rank(self) -> tuple[int | None, ...]:
        if self._sizes is None:
            raise ValueError("A shape of unknown rank has no list of sizes")
        return self._sizes

    def is_fully_defined(self) -> bool:
        """Whether the rank and every size are known."""
        return self._sizes is not None and None not in self._sizes

    def num_elements(self) -> int | None:
        """The product of the sizes, or None if any is unknown."""
        return math.prod(self.as_list()) if self.is_fully_defined() else None

    def merge_with(self, other: Any) -> TensorShape:
        """Combines what the two shapes know; raises ValueError if they disagree."""
        try:
            return TensorShape(dimension.merge(self.as_dims(), TensorShape(other).as_dims()))
        except InvalidArgumentError:
            raise ValueError(f"Shapes {self} and {TensorShape(other)} are not compatible") from None

    def is_compatible_with(self, other: Any) -> bool:
        """Whether some tensor could have both shapes."""
        if type(other) is TensorShape and other._sizes == self._sizes:
            return True
        try:
            self.merge_with(other)
        except ValueError:
            return False
        return True

    def assert_is_compatible_with(self, other: Any) -> None:
        """Raises ValueError unless some tensor could have both shapes."""
        self.merge_with(other)

    def most_specific_compatible_shape(self, other: Any) -> TensorShape:
        """The most specific shape that describes both."""
        return TensorShape(dimension.generalize(self.as_dims(), TensorShape(other).as_dims()))

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every tensor of this shape also has the `other`."""
        return self.most_specific_compatible_shape(other) == other

    def with_rank(self, rank: int) -> TensorShape:
        """This shape, which must have (or now has) the given rank."""
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> TensorShape:
        """This shape, which must not have fewer axes."""
        if self._sizes is not None and len(self._sizes) < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        """This shape, which must not have more axes."""
        if self._sizes is not None and len(self._sizes) > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}")
        return self

    def assert_has_rank(self, rank: int) -> None:
        """Raises ValueError if the rank is known to be another."""
        self.with_rank(rank)

    def assert_same_rank(self, other: Any) -> None:
        """Raises ValueError if the ranks are known to differ."""
        if (rank := TensorShape(other).rank) is not None:
            self.with_rank(rank)

    def assert_is_fully_defined(self) -> None:
        """Raises ValueError unless the rank and every size are known."""
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined")

    def concatenate(self, other: Any) -> TensorShape:
        """This shape's axes followed by the other's."""
        tail = TensorShape(other)._sizes
        return TensorShape.of(None if self._sizes is None or tail is None else self._sizes + tail)

    __add__ = concatenate

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return TensorShape.of(None if self._sizes is None else self._sizes[key])
        return None if self._sizes is None else self._sizes[key]

    def __len__(self) -> int:
        return len(self._known_rank())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._known_rank())

    def __bool__(self) -> bool:
        return self._sizes is not None

    def __eq__(self, other: object) -> bool:
        try:
            return self._sizes == TensorShape(other)._sizes
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self._sizes,)

    def __repr__(self) -> str:
        return f"TensorShape({self.dims})"

    def __str__(self) -> str:
        return "<unknown>" if self._sizes is None else str(self._sizes)
