"""Trackables for the containers that attributes hold unwrapped: tuples, and the program's own container classes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, MutableMapping
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

from tinflow_runtime.core.tracking.base import CONTAINER_TYPES, Trackable
from tinflow_runtime.core.tracking.wrappers import TrackableContainer, trackables_by_id

if TYPE_CHECKING:
    from tinflow_runtime.formats.checkpoints.restoring import CheckpointPosition

_set_class = vars(object)["__class__"].__set__
_KEYED_METHODS = ("__setitem__", "__missing__", "__setattr__", "setdefault")
_BULK_METHODS = ("update", "__ior__", "append", "extend", "__iadd__", "insert")


def as_trackable(value: Any) -> Any:
    """Returns the trackable of a container, and any other value as it is. The container is not modified."""
    if isinstance(value, Trackable) or not isinstance(value, CONTAINER_TYPES):
        return value
    trackable = trackables_by_id.get(id(value))
    if trackable is None:
        trackable = trackables_by_id[id(value)] = (TupleWrapper if isinstance(value, tuple) else ContainerView)(value)
    return trackable


class TupleWrapper(TrackableContainer):
    """Names the items of a tuple by field, if it has fields, and by index."""

    def _list_items(self) -> Iterable[tuple[Any, Any]]:
        container = self._self_container
        fields = zip(getattr(container, "_fields", ()), container, strict=False)
        return chain(fields, super()._list_items(), getattr(container, "__dict__", {}).items())

    def _replace_child(self, name: str, child: Any) -> None:
        """A tuple cannot be modified."""


class ContainerView(TrackableContainer):
    """Tracks a list or mapping of any class.

    A wrapper would miss the items that the class's own methods add. So while a restore is waiting for items, the
    container's class is replaced by a subclass that reports them.
    """

    def __init__(self, container: Any) -> None:
        super().__init__(container)
        self._original_class: Any = type(container)

    def _list_items(self) -> Iterable[tuple[Any, Any]]:
        attributes = getattr(self._self_container, "__dict__", {}) if isinstance(self._self_container, list) else {}
        return chain(super()._list_items(), attributes.items())

    def _replace_child(self, name: str, child: Any) -> None:
        container = self._self_container
        if isinstance(container, list) and not name.isdecimal():
            vars(container)[name] = child
        elif isinstance(container, list | MutableMapping):
            with suppress(TypeError):  # A frozen subclass of list or dict.
                self._original_class.__setitem__(container, int(name) if isinstance(container, list) else name, child)

    def _defer_dependency(self, name: str, position: CheckpointPosition) -> None:
        super()._defer_dependency(name, position)
        if type(self._self_container) is self._original_class:
            with suppress(TypeError):  # The class is built in or final.
                _set_class(self._self_container, self._create_observing_class())

    def _create_observing_class(self) -> type:
        base = self._original_class

        def reduce_as_base(container: Any, protocol: int) -> Any:
            observing_class = type(container)
            _set_class(container, base)
            try:
                return container.__reduce_ex__(protocol)
            finally:
                _set_class(container, observing_class)

        methods = {name: self._observe_method(name) for name in _KEYED_METHODS + _BULK_METHODS if hasattr(base, name)}
        disguise = {"__class__": property(lambda _: base), "__module__": base.__module__, "__slots__": ()}
        return type(base)(base.__name__, (base,), {**methods, **disguise, "__reduce_ex__": reduce_as_base})

    def _observe_method(self, name: str) -> Callable[..., Any]:
        def method(container: Any, /, *args: Any, **kwargs: Any) -> Any:
            if container is not self._self_container:
                return getattr(self._original_class, name)(container, *args, **kwargs)
            old_length = len(container)
            result = getattr(self._original_class, name)(container, *args, **kwargs)
            if name == "insert":
                self._restore_shifted_items()
            else:
                self._restore_items(self._list_stored_keys(name, args, kwargs, old_length))
            if not self._self_deferred_dependencies:
                _set_class(container, self._original_class)
            # A container that the method stored may have been replaced by its wrapper.
            return container[args[0]] if name in ("__missing__", "setdefault") and args[0] in container else result

        return method

    def _list_stored_keys(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], old_length: int) -> list[Any]:
        """Returns the indices or keys under which a call of the method `name` may have stored an item."""
        container = self._self_container
        if isinstance(container, list):
            if name != "__setitem__":
                return list(range(old_length, len(container)))
            indices = range(len(container))
            return list(indices) if isinstance(args[0], slice) else [indices[args[0]]]
        if name in _KEYED_METHODS:
            keys: Iterable[Any] = args[:1]
        elif all(isinstance(arg, Mapping) for arg in args):
            keys = chain(*args, kwargs)
        else:
            keys = self._deferred_dependencies
        return [key for key in keys if key in container]
