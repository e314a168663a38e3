"""The wrappers that replace a list or dict in an attribute, so that items added after a restore are restored too.

A wrapper reads and writes the original container, which the program may still hold. It also inherits from the
container's type and mirrors the items in its own storage, which is what C extensions access.
"""

from __future__ import annotations

import copy
import operator
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from itertools import chain, islice
from threading import RLock
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar
from weakref import WeakValueDictionary

from tinflow_runtime.core.tracking.base import CHECKPOINT, CONTAINER_TYPES, NoDependency, Trackable, is_dependency

if TYPE_CHECKING:
    from tinflow_runtime.formats.checkpoints.restoring import CheckpointPosition

_C = TypeVar("_C", bound=type)
_R = TypeVar("_R")
_NUMBER_TYPES = frozenset({int, float})
_SCALAR_TYPES = frozenset({*_NUMBER_TYPES, bool, str, bytes, type(None)})
_ABSENT = object()

#: The one trackable of each container, by the container's id. The trackable keeps the container alive.
trackables_by_id: WeakValueDictionary[int, TrackableContainer] = WeakValueDictionary()


class TrackableContainer(Trackable):
    """The trackable for a container. Its children are the items, named by index or by key."""

    #: The items that were added as `NoDependency`, by id.
    _self_untracked_items: dict[int, Any] | None = None
    #: For a list, the length at which it has every deferred item.
    _self_saved_length = 0

    def __init__(self, container: Any) -> None:
        self._self_container = container

    def _defer_dependency(self, name: str, position: CheckpointPosition) -> None:
        super()._defer_dependency(name, position)
        if name.isdecimal():
            self._self_saved_length = max(self._self_saved_length, int(name) + 1)

    def _list_items(self) -> Iterable[tuple[Any, Any]]:
        """Returns each item with its name."""
        container = self._self_container
        if isinstance(container, list | tuple):
            return zip(map(str, range(len(container))), container, strict=True)
        return container.items()

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[Any, Any]:
        untracked = self._self_untracked_items or ()
        return {
            name: item
            for name, item in self._list_items()
            if is_dependency(item, save_type) and id(item) not in untracked
        }

    def _lookup_dependency(self, name: str, cached_dependencies: dict[Any, Any] | None = None) -> Any:
        child = super()._lookup_dependency(name, cached_dependencies)
        if (wrapped := wrap_or_unwrap(child, include_numeric=True)) is not child:
            self._replace_child(name, wrapped)
        return wrapped

    def _replace_child(self, name: str, child: Any) -> None:
        """Stores a wrapper in place of the container that it wraps."""
        container = self._self_container
        container[int(name) if isinstance(container, list) else name] = child

    def _restore_items(self, keys: Iterable[Any], is_late: bool = False) -> None:
        """Applies the deferred restores for these indices or keys. `is_late` says that the items may have been used."""
        container, deferred = self._self_container, self._self_deferred_dependencies
        for key in keys if deferred else ():
            name = str(key) if isinstance(container, list) else key
            if name not in self._deferred_dependencies or not is_dependency(item := container[key]):
                continue
            if id(item) in (self._self_untracked_items or ()):
                continue
            if is_late and any(position.would_overwrite(item) for position in self._deferred_dependencies[name]):
                position = self._deferred_dependencies.pop(name)[-1]
                warnings.warn(
                    f"Item {name!r} is not restored from {position.prefix}: it was added through a reference to the "
                    f"original {container.__class__.__name__} instead of the attribute, and has been modified since",
                    stacklevel=2,
                )
            else:
                self._handle_deferred_dependencies(name, self._lookup_dependency(name, {name: item}))

    def _restore_shifted_items(self) -> None:
        """After an insertion into a list, indices are final only once the list is as long as the saved one."""
        if self._self_saved_length <= len(self._self_container):
            self._restore_items(range(len(self._self_container)))


def _delegate(*names: str) -> Callable[[_C], _C]:
    """Returns a class decorator that adds methods which call those of the wrapped container."""

    def create_method(name: str) -> Callable[..., Any]:
        def method(self: _Wrapper, /, *args: Any, **kwargs: Any) -> Any:
            if name.startswith("__"):
                args = tuple(arg._read_container() if isinstance(arg, _Wrapper) else arg for arg in args)
            return getattr(self._read_container(), name)(*args, **kwargs)

        method.__name__ = name
        return method

    def add_methods(cls: _C) -> _C:
        for name in names:
            setattr(cls, name, create_method(name))
        return cls

    return add_methods


def _mutator(method: Callable[..., _R]) -> Callable[..., _R]:
    """Decorates a method that changes both the container and the mirror, so that it is atomic among threads."""

    @wraps(method)
    def call_locked(self: _Wrapper, /, *args: Any, **kwargs: Any) -> _R:
        with self._self_lock:
            self._synchronize()
            return method(self, *args, **kwargs)

    return call_locked


@_delegate("__eq__", "__ne__", "__repr__", "__reversed__", "copy")
class _Wrapper(TrackableContainer):
    """What the list and dict wrappers share. Constructor arguments are those of the container type."""

    _container_type: ClassVar[type]
    #: The container's length when the mirror was last updated.
    _self_length = 0
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._bind_container(self._container_type(*args, **kwargs))

    def _bind_container(self, container: Any) -> None:
        self._self_container, self._self_lock = container, RLock()
        trackables_by_id[id(container)] = self
        self._reset_mirror()

    def _reset_mirror(self) -> None:
        """Wraps the nested containers, and copies all items to the mirror."""
        raise NotImplementedError

    def _track_items(self, keys: Iterable[Any]) -> None:
        """Wraps and mirrors the items that were just stored under `keys`."""
        raise NotImplementedError

    def _list_changed_keys(self) -> list[Any]:
        """Returns the keys whose items differ from the mirror's."""
        raise NotImplementedError

    def _list_last_keys(self, count: int) -> Iterable[Any]:
        """Returns the last `count` keys, in order."""
        raise NotImplementedError

    def _wrap_item(self, item: Any) -> Any:
        if type(item) is NoDependency:
            vars(self).setdefault("_self_untracked_items", {})[id(item.value)] = item.value
        elif id(item) in (self._self_untracked_items or ()):
            return item
        # Wrapping an item modifies the original container, which may be a configuration that the program serializes.
        return item if _is_plain_data(item) else wrap_or_unwrap(item)

    def _replace_child(self, name: str, child: Any) -> None:
        super()._replace_child(name, child)
        self._track_items((int(name) if isinstance(self, list) else name,))

    def _read_container(self) -> Any:
        """Returns the container, with any changes that were made to the mirror."""
        self._synchronize()
        return self._self_container

    def _add_items(self, keys: Iterable[Any], is_late: bool = False) -> None:
        self._track_items(keys)
        self._self_length = len(self._self_container)
        if self._self_deferred_dependencies:
            self._restore_items(keys, is_late)

    def _synchronize(self, compare_items: bool = False) -> None:
        """Catches up with changes made directly to the container. Without `compare_items`, only its length is read."""
        if not compare_items and len(self._self_container) == self._self_length:
            return
        with self._self_lock:
            growth = len(self._self_container) - self._self_length
            if growth > 0 and not compare_items:
                self._add_items(self._list_last_keys(growth), is_late=True)
            elif (changed_keys := self._list_changed_keys()) or growth:
                self._reset_mirror()
                self._restore_items(changed_keys, is_late=True)

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[Any, Any]:
        self._synchronize(compare_items=True)
        return super()._trackable_children(save_type, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The container's type, so that `tf.nest` and `tf.function` do not tell the two apart."""
        return self._container_type

    def __iter__(self) -> Iterator[Any]:
        if self._self_deferred_dependencies:
            self._synchronize(compare_items=True)
        return iter(self._read_container())

    @_mutator
    def clear(self) -> None:
        self._self_container.clear()
        self._reset_mirror()

    def __copy__(self) -> Any:
        return copy.copy(self._read_container())

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # A pickle or deep copy holds the container itself, so other references to it remain aliases.
        return operator.getitem, ((self._read_container(),), 0)


@_delegate("__contains__", "__lt__", "__le__", "__gt__", "__ge__", "__mul__", "__rmul__", "count", "index")
class ListWrapper(_Wrapper, list[Any]):
    """Wraps a `list`.

    C functions such as `heapq.heappush` write to the mirror without calling any method. A snapshot of the items tells
    such a change from one that was made to the container.
    """

    _container_type = list
    _self_snapshot: list[Any]

    def _reset_mirror(self) -> None:
        items = self._self_container
        self._self_length = len(items)
        if _may_need_wrapping(items) and not _is_plain_data(items):
            items[:] = map(self._wrap_item, items)
        list.__init__(self, items)
        self._self_snapshot = items.copy()

    def _track_items(self, keys: Iterable[int]) -> None:
        items = self._self_container
        for index in keys:
            items[index] = item = self._wrap_item(items[index])
            self._self_snapshot[index : index + 1] = (item,)
            list.__setitem__(self, slice(index, index + 1), (item,))

    def _list_changed_keys(self) -> list[int]:
        snapshot = iter(self._self_snapshot)
        return [index for index, item in enumerate(self._self_container) if item is not next(snapshot, _ABSENT)]

    def _list_last_keys(self, count: int) -> range:
        return range(len(self._self_container) - count, len(self._self_container))

    def _differs_from_snapshot(self, items: list[Any]) -> bool:
        snapshot = self._self_snapshot
        return list.__len__(items) != len(snapshot) or any(map(operator.is_not, list.__iter__(items), snapshot))

    def _adopt_mirror(self) -> None:
        """Copies the changes that a C function has made to the mirror into the container."""
        if self._differs_from_snapshot(self._self_container):
            raise RuntimeError(
                "A list in an attribute was modified both through a reference to the original list and, through the "
                "attribute, by a C function such as heapq.heappush. Modify it only through the attribute."
            )
        self._self_container[:] = list.__iter__(self)
        changed_indices = self._list_changed_keys()
        self._reset_mirror()
        self._restore_items(changed_indices, is_late=True)

    def _synchronize(self, compare_items: bool = False) -> None:
        if not compare_items and list.__len__(self) == self._self_length:
            return super()._synchronize()
        with self._self_lock:
            if self._differs_from_snapshot(self):
                self._adopt_mirror()
            elif self._differs_from_snapshot(self._self_container):
                super()._synchronize(compare_items=True)
        return None

    def _read_container(self) -> list[Any]:
        self._synchronize(compare_items=True)
        return self._self_container

    def __len__(self) -> int:
        mirror_length = list.__len__(self)
        return len(self._self_container) if mirror_length == self._self_length else mirror_length

    def __getitem__(self, key: Any) -> Any:
        # Reads whichever side has changed without synchronizing, so that `heap[0]` after `heappush` takes O(1) time.
        if self._self_deferred_dependencies:
            self._synchronize()
        with self._self_lock:
            if list.__len__(self) != self._self_length:
                return list.__getitem__(self, key)
            if len(self._self_container) != self._self_length:
                return self._self_container[key]
            item, previous = list.__getitem__(self, key), self._self_snapshot[key]
            is_changed = any(map(operator.is_not, item, previous)) if type(key) is slice else item is not previous
            return item if is_changed else self._self_container[key]

    def append(self, item: Any) -> None:
        self.extend((item,))

    @_mutator
    def extend(self, items: Iterable[Any]) -> None:
        container = self._self_container
        start = len(container)
        container.extend(self._read_container() if items is self else items)
        self._add_items(range(start, len(container)))

    @_mutator
    def insert(self, index: Any, item: Any) -> None:
        item = self._wrap_item(item)
        for items in (self._self_container, self._self_snapshot, self):
            list.insert(items, index, item)
        self._self_length += 1
        self._restore_shifted_items()

    @_mutator
    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, slice):
            self._read_container()[key] = value
            self._reset_mirror()
            self._restore_items(range(len(self)))
        else:
            self._self_container[key] = value
            self._add_items((operator.index(key) % len(self),))

    @_mutator
    def __delitem__(self, key: Any) -> None:
        for items in (self._self_container, self._self_snapshot, self):
            list.__delitem__(items, key)
        self._self_length = len(self._self_container)

    @_mutator
    def pop(self, index: Any = -1) -> Any:
        item = self[operator.index(index)]
        del self[index]
        return item

    @_mutator
    def remove(self, item: Any) -> None:
        del self[self.index(item)]

    @_mutator
    def sort(self, **kwargs: Any) -> None:
        self._read_container().sort(**kwargs)
        self._reset_mirror()

    @_mutator
    def reverse(self) -> None:
        self._read_container().reverse()
        self._reset_mirror()

    def __add__(self, other: Any) -> Any:
        return self._read_container() + other

    def __radd__(self, other: Any) -> Any:
        # `list` then concatenates the mirror. A result from here would keep `other += self` from working in place.
        self._synchronize(compare_items=True)
        return NotImplemented

    def __iadd__(self, items: Iterable[Any]) -> Self:  # type: ignore[misc]
        self.extend(items)
        return self

    def __imul__(self, count: Any) -> Self:  # type: ignore[misc]
        self[:] = self._read_container() * count
        return self


@_delegate("__or__", "__ror__", "get", "items", "keys", "values")
class DictWrapper(_Wrapper, dict[Any, Any]):
    """Wraps a `dict`."""

    _container_type: ClassVar[type] = dict

    def _reset_mirror(self) -> None:
        items = self._self_container
        self._self_length = len(items)
        if _may_need_wrapping(items.values()) and not _is_plain_data(items):
            items.update({key: self._wrap_item(item) for key, item in items.items()})
        dict.clear(self)
        # `json` writes {} for an empty mirror without calling `items`, although the container may have been filled.
        dict.update(self, items or {_ABSENT: None})

    def _track_items(self, keys: Iterable[Any]) -> None:
        items = self._self_container
        for key in keys:
            items[key] = item = self._wrap_item(items[key])
            dict.__setitem__(self, key, item)
            dict.pop(self, _ABSENT, None)

    def _list_changed_keys(self) -> list[Any]:
        return [key for key, item in self._self_container.items() if item is not dict.get(self, key, _ABSENT)]

    def _list_last_keys(self, count: int) -> list[Any]:
        return list(islice(reversed(self._self_container), count))[::-1]

    def __len__(self) -> int:
        return len(self._self_container)

    def __contains__(self, key: object) -> bool:
        return key in self._self_container

    def __getitem__(self, key: Any) -> Any:
        if self._self_deferred_dependencies:
            self._synchronize()
        return self._self_container[key]

    @_mutator
    def __setitem__(self, key: Any, item: Any) -> None:
        self._self_container[key] = item
        self._add_items((key,))

    def update(self, /, *args: Any, **kwargs: Any) -> None:
        for key, item in dict(*args, **kwargs).items():
            self[key] = item

    @_mutator
    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __ior__(self, items: Any) -> Self:  # type: ignore[misc]
        self.update(items)
        return self

    def _untrack_key(self, key: Any) -> None:
        dict.pop(self, key, None)
        self._self_length = len(self)
        if not self._self_length:
            self._reset_mirror()

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    @_mutator
    def pop(self, key: Any, *args: Any, **kwargs: Any) -> Any:
        item = self._self_container.pop(key, *args, **kwargs)
        self._untrack_key(key)
        return item

    @_mutator
    def popitem(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        key, item = self._self_container.popitem(*args, **kwargs)
        self._untrack_key(key)
        return key, item


@_delegate("move_to_end")
class _OrderedDictWrapper(DictWrapper, OrderedDict[Any, Any]):
    _container_type = OrderedDict


class _DefaultDictWrapper(DictWrapper, defaultdict[Any, Any]):
    _container_type = defaultdict

    @property
    def default_factory(self) -> Any:
        return self._self_container.default_factory

    @default_factory.setter
    def default_factory(self, factory: Any) -> None:
        self._self_container.default_factory = factory

    def __getitem__(self, key: Any) -> Any:
        if key not in self._self_container and self.default_factory is not None:
            self[key] = self.default_factory()
        return super().__getitem__(key)


_WRAPPER_TYPES: dict[type, type[_Wrapper]] = {
    wrapper._container_type: wrapper for wrapper in (ListWrapper, DictWrapper, _OrderedDictWrapper, _DefaultDictWrapper)
}


def _get_wrapper(container: Any) -> Any:
    """Returns the wrapper of a container whose exact type is in `_WRAPPER_TYPES`, creating it at the first call."""
    wrapper = trackables_by_id.get(id(container))
    if not isinstance(wrapper, _Wrapper):
        wrapper_type = _WRAPPER_TYPES[type(container)]
        wrapper = wrapper_type.__new__(wrapper_type)
        wrapper._bind_container(container)
    return wrapper


def wrap_or_unwrap(value: Any, include_numeric: bool = False) -> Any:
    """Returns what to store for a value that is assigned to an attribute or added to a tracked container.

    Ops have fast paths for an exact `list` of numbers, such as a shape, so only a restore sets `include_numeric`.
    """
    kind = type(value)
    if kind in _WRAPPER_TYPES:
        return value if kind is list and not include_numeric and _is_numeric(value) else _get_wrapper(value)
    if kind is NoDependency:
        return value.value
    if isinstance(value, tuple) and (kind is tuple or hasattr(kind, "_fields")) and _may_need_wrapping(value):
        # A tuple never gains items, so it remains a tuple. Only the containers in it are wrapped.
        items = [wrap_or_unwrap(item, include_numeric) for item in value]
        if any(map(operator.is_not, items, value)):
            rebuilt = tuple.__new__(kind, items)
            getattr(rebuilt, "__dict__", {}).update(getattr(value, "__dict__", ()))
            return rebuilt
    return value


def _may_need_wrapping(items: Iterable[Any]) -> bool:
    return any(kind is NoDependency or issubclass(kind, CONTAINER_TYPES) for kind in set(map(type, items)))


def _is_numeric(items: list[Any]) -> bool:
    """Returns whether a list is a nonempty vector or matrix of Python numbers."""
    kinds = set(map(type, items))
    if kinds == {list}:
        return all(row and _NUMBER_TYPES.issuperset(map(type, row)) for row in items)
    return bool(kinds) and kinds <= _NUMBER_TYPES


def _is_plain_data(value: Any) -> bool:
    """Returns whether `value` is a scalar, or a nest of scalars in which no list or dict is empty or has only None."""
    if type(value) in _SCALAR_TYPES:
        return True
    containers, visited_ids = {id(value): value}, set[int]()
    while containers:
        if not {list, tuple, dict}.issuperset(map(type, containers.values())):
            return False
        rows = [each.values() if type(each) is dict else each for each in containers.values()]
        if any(type(row) is not tuple and all(item is None for item in row) for row in rows):
            return False
        visited_ids.update(containers)
        items = chain.from_iterable(rows)
        containers = {
            id(item): item for item in items if type(item) not in _SCALAR_TYPES and id(item) not in visited_ids
        }
    return True
