"""The value behind a list's handle."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import dims, dtypes
from tinflow_runtime.core.dims import Dims
from tinflow_runtime.core.dtypes import DType
from tinflow_runtime.core.literals import Array
from tinflow_runtime.core.spec import Spec

_FREE_EDITS = 64


class _Store:
    """The elements of whichever of its versions was used last."""

    __slots__ = ("edits", "items", "lock")

    def __init__(self, items: list[Array | None]) -> None:
        self.items, self.edits, self.lock = items, 0, threading.Lock()


class TensorList:
    """An immutable sequence of arrays of one dtype, in which None is an element that has not been set.

    A changed list takes over the storage of the old one, which keeps only the edit that leads back to it. So changing
    or reading the version used last is O(1), and going back to another costs one step per edit in between.
    `spec` describes the elements, and `limit` bounds their number unless it is -1.
    """

    __slots__ = ("_dense", "_length", "_shape_seen", "_store", "_undo", "limit", "spec")

    def __init__(self, spec: Spec, items: Iterable[Array | None] = (), limit: int = -1) -> None:
        self.spec, self.limit = spec, limit
        self._store = _Store(list(items))
        self._length = len(self._store.items)
        self._undo: tuple[TensorList, slice, list[Array | None]] | None = None
        self._dense: Array | None = None
        self._shape_seen: Dims | None = None

    @classmethod
    def from_dense(cls, array: Array, dtype: DType, element_dims: Any = ...) -> TensorList:
        """The list of the rows of `array`, which is not copied. `element_dims` may declare a wider shape for them."""
        result = cls(Spec(dtype, array.shape[1:] if element_dims is ... else element_dims))
        result._dense, result._length, result._shape_seen = array, len(array), array.shape[1:]
        return result

    def __len__(self) -> int:
        return self._length

    def _current(self) -> list[Array | None]:
        """Makes the store hold this version. The caller has the lock."""
        items = self._store.items
        path, version = [], self
        while version._undo is not None:
            path.append(version)
            version = version._undo[0]
        for older in reversed(path):
            newer, where, replacement = older._undo  # type: ignore[misc]
            newer._undo, older._undo = (older, *_splice(items, where, replacement)), None
        if self._dense is not None and len(items) != self._length:
            items[:] = [self._dense[index, ...] for index in range(self._length)]
        return items

    def items(self) -> list[Array | None]:
        """The elements, as a new Python list."""
        with self._store.lock:
            return self._current().copy()

    def get(self, index: int) -> Array | None:
        """The element at a position in `[0, len)`."""
        self._check_index(index)
        if self._dense is not None:
            return self._dense[index, ...]
        with self._store.lock:
            return self._current()[index]

    def set(self, index: int, item: Array) -> TensorList:
        """The list with one element replaced."""
        self._check_index(index)
        return self._edited(slice(index, index + 1), [self.checked(item)])

    def push(self, item: Array) -> TensorList:
        """The list with one more element at the end."""
        if self._length == self.limit:
            raise InvalidArgumentError(f"cannot push onto a list that is full, with {self.limit} elements")
        return self._edited(slice(self._length, self._length), [self.checked(item)])

    def resize(self, length: int) -> TensorList:
        """The list cut short, or extended by unset elements."""
        if length < 0:
            raise InvalidArgumentError(f"a list cannot have {length} elements")
        if self._dense is not None and length <= self._length:
            return self._like(TensorList.from_dense(self._dense[:length], self.spec.dtype))
        return self._edited(slice(min(length, self._length), self._length), [None] * (length - self._length))

    def _edited(self, where: slice, replacement: list[Array | None]) -> TensorList:
        result = self._like(TensorList.__new__(TensorList))
        result._dense = result._undo = None
        result._shape_seen = self._shape_seen
        if replacement and replacement[0] is not None:
            result._shape_seen = replacement[0].shape
        store = self._store
        with store.lock:
            items = self._current()
            if store.edits > _FREE_EDITS + len(items):
                # An old version that is still held would otherwise keep every later edit alive.
                result._store = _Store(items.copy())
                _splice(result._store.items, where, replacement)
            else:
                store.edits += 1
                result._store, self._undo = store, (result, *_splice(items, where, replacement))
            result._length = len(result._store.items)
        return result

    def _like(self, other: TensorList) -> TensorList:
        other.spec, other.limit = self.spec, self.limit
        return other

    def _check_index(self, index: int) -> None:
        if not 0 <= index < self._length:
            raise InvalidArgumentError(f"Trying to access element {index} in a list with {self._length} elements")

    def checked(self, item: Array) -> Array:
        """Returns `item` if the list may hold it."""
        if item.dtype != self.spec.dtype.numpy:
            raise InvalidArgumentError(f"the list holds {self.spec.dtype.name}, not {item.dtype}")
        if item.shape != self._shape_seen:
            dims.merge(self.spec.dims, item.shape)
        return item

    def blank(self, hint: Dims | None = None) -> Array:
        """What an unset element reads as: zeros, shaped as declared, as in `hint`, or like the other elements."""
        shape = dims.merge(self.spec.dims, hint)
        if shape is None or not dims.known(*shape):
            shape = dims.merge(
                shape, self._shape_seen or next((x.shape for x in self.items() if x is not None), self._shape_seen)
            )
        if shape is None or not dims.known(*shape):
            raise InvalidArgumentError(
                f"Tried to read elements that were never set, from a list whose element shape {dims.describe(shape)} "
                "is not fully known; give it an element_shape"
            )
        if self.spec.dtype.kind in "SO":
            return np.full(shape, b"" if self.spec.dtype is dtypes.string else None, object)
        return np.zeros(shape, self.spec.dtype.numpy)

    def stack(self, hint: Dims | None = None, positions: Iterable[int] | None = None) -> Array:
        """The elements, or those at `positions`, as the rows of one array."""
        if positions is None and self._dense is not None:
            dims.merge(hint, self._dense.shape[1:])
            return self._dense
        items = self.items() if positions is None else [self.get(index) for index in positions]
        shapes = {item.shape for item in items if item is not None}
        if len(shapes) > 1:
            raise InvalidArgumentError(f"cannot stack elements of different shapes: {sorted(shapes)[:4]}")
        blank = self.blank(dims.merge(hint, shapes.pop() if shapes else None))
        if not items:
            return np.empty((0, *blank.shape), blank.dtype)
        rows = [blank if item is None else item for item in items]
        return np.stack(rows) if blank.dtype == object else np.array(rows, blank.dtype)

    def dense(self) -> Array | None:
        """All elements as one array, unset ones as zeros; None unless they are numeric and of one known shape."""
        if self.spec.dtype.kind in "SO":
            return None
        try:
            return self.stack()
        except InvalidArgumentError:
            return None

    def zeros_like(self) -> TensorList:
        """A list of zeros shaped like these elements."""
        if self._dense is not None and self.spec.dtype.kind not in "SO":
            return self._like(TensorList.from_dense(np.zeros_like(self._dense), self.spec.dtype))
        return TensorList(self.spec, [None if item is None else zeros_like(item) for item in self.items()], self.limit)

    def __add__(self, other: TensorList) -> TensorList:
        if len(self) != len(other) or self.spec.dtype is not other.spec.dtype:
            raise InvalidArgumentError(f"cannot add {self!r} and {other!r}")
        spec = self.spec.generalize(other.spec)
        if self._dense is not None and other._dense is not None:
            return TensorList.from_dense(add(self._dense, other._dense), spec.dtype, spec.dims)
        return TensorList(spec, map(add, self.items(), other.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorList, (self.spec, self.items(), self.limit)

    def __repr__(self) -> str:
        return f"<list of {self._length} x {self.spec}>"


def _splice(items: list[Any], where: slice, replacement: list[Any]) -> tuple[slice, list[Any]]:
    """Makes an edit, and returns the one that reverses it."""
    replaced, items[where] = items[where], replacement
    return slice(where.start, where.start + len(replacement)), replaced


def zeros_like(array: Array) -> Array:
    """Zeros for an array of numbers, of strings or of lists."""
    if array.dtype != object:
        return np.zeros(array.shape, array.dtype)
    return each(lambda x: x.zeros_like() if isinstance(x, TensorList) else b"" if isinstance(x, bytes) else None, array)


def add(a: Any, b: Any) -> Any:
    """The sum of two arrays of numbers or of lists, where None is zero."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, TensorList):
        return a + b
    dims.merge(a.shape, b.shape)
    return (
        each(add, a, b)
        if a.dtype == object and a.size and not isinstance(a.flat[0], bytes)
        else np.asarray(a + b, a.dtype)
    )


def each(function: Any, *arrays: Array) -> Array:
    """Applies `function` to the objects at each position of arrays of one shape."""
    result = np.empty(arrays[0].shape, object)
    for index in np.ndindex(result.shape):
        result[index] = function(*[array[index] for array in arrays])
    return result
