"""Dependencies that attribute assignment creates."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from tinflow_runtime.core.tracking.base import (
    CHECKPOINT,
    CONTAINER_TYPES,
    INTERNAL_ATTRIBUTES,
    SAVED_MODEL,
    NoDependency,
    Trackable,
    is_dependency,
)
from tinflow_runtime.core.tracking.views import as_trackable
from tinflow_runtime.core.tracking.wrappers import TrackableContainer, wrap_or_unwrap


class AutoTrackable(Trackable):
    """A trackable whose attributes, `__slots__` included, are its children. It wraps lists and dicts on assignment."""

    #: The attributes that were assigned as `NoDependency`, or while `_self_setattr_tracking` was off.
    _self_untracked_names: set[str] | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in INTERNAL_ATTRIBUTES or name == "__dict__":
            return super().__setattr__(name, value)
        if type(value) is NoDependency or not self._self_setattr_tracking:
            # Assigning an attribute its own value, as code that saves and resets one does, keeps it tracked.
            if vars(self).get(name) is not value:
                vars(self).setdefault("_self_untracked_names", set()).add(name)
            return super().__setattr__(name, value.value if type(value) is NoDependency else value)
        if self._self_untracked_names and name in self._self_untracked_names:
            if vars(self).get(name) is value:  # As after `self.items += [item]`.
                return None
            self._self_untracked_names.remove(name)
        value = wrap_or_unwrap(value)
        super().__setattr__(name, value)
        if (self._self_dependencies or self._self_deferred_dependencies) and is_dependency(value):
            self._replace_dependency(name, value)
        return None

    def _replace_dependency(self, name: str, value: Any) -> None:
        if self._self_dependencies:
            self._self_dependencies.pop(name, None)
        if name in (self._self_deferred_dependencies or ()):
            self._handle_deferred_dependencies(name, self._lookup_dependency(name, {name: value}))

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if self._self_dependencies:
            self._self_dependencies.pop(name, None)

    def __setstate__(self, state: Any) -> None:
        """Wraps the containers again, since they are pickled without their wrappers."""
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(attributes)
        for name, value in slots.items():
            object.__setattr__(self, name, value)
        for name, value in self._get_tracked_attributes().items():
            if (wrapped := wrap_or_unwrap(value)) is not value:
                object.__setattr__(self, name, wrapped)

    def _no_dependency(self, value: Any) -> NoDependency:
        return NoDependency(value)

    def _get_tracked_attributes(self) -> dict[str, Any]:
        state: Any = object.__getstate__(self)
        attributes = {**vars(self), **(state[1] if isinstance(state, tuple) else {})}  # state[1] has the `__slots__`.
        untracked = self._self_untracked_names or ()
        return {
            name: value
            for name, value in attributes.items()
            if name not in INTERNAL_ATTRIBUTES and name not in untracked
        }

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[Any, Any]:
        children = {}
        if save_type == SAVED_MODEL:
            cls = type(self)
            names = [name for name in dir(cls) if hasattr(type(getattr(cls, name, None)), "get_concrete_function")]
            children = {name: getattr(self, name) for name in names}
        if isinstance(self, CONTAINER_TYPES):
            children |= TrackableContainer(self)._trackable_children(save_type)
        attributes = self._get_tracked_attributes()
        children |= {name: value for name, value in attributes.items() if is_dependency(value, save_type)}
        return children | super()._trackable_children(save_type, **kwargs)

    def _lookup_dependency(self, name: str, cached_dependencies: dict[Any, Any] | None = None) -> Any:
        child = super()._lookup_dependency(name, cached_dependencies)
        wrapped = wrap_or_unwrap(child, include_numeric=True)
        if wrapped is not child and getattr(self, name, None) is child:
            object.__setattr__(self, name, wrapped)
        return wrapped


def sticky_attribute_assignment(trackable: Trackable, name: str, value: Any) -> Any:
    """Makes `value` the child `name` of `trackable` unless it is a `NoDependency`, and returns what to store."""
    stored = wrap_or_unwrap(value)
    if not isinstance(value, NoDependency) and is_dependency(stored):
        trackable._track_trackable(as_trackable(stored), name, overwrite=True)
    return stored


def no_automatic_dependency_tracking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a method so that the attributes that it assigns on its instance are neither wrapped nor saved."""

    @wraps(method)
    def call_untracked(self: Trackable, /, *args: Any, **kwargs: Any) -> Any:
        was_tracking, self._self_setattr_tracking = self._self_setattr_tracking, False
        try:
            return method(self, *args, **kwargs)
        finally:
            self._self_setattr_tracking = was_tracking

    return call_untracked
