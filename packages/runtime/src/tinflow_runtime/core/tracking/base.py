"""The base class of everything that a checkpoint records. Method names are TensorFlow's, since Keras overrides them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from tinflow_runtime.core._tensors import Tensor
    from tinflow_runtime.formats.checkpoints.restoring import CheckpointPosition

#: The values of `save_type`.
CHECKPOINT, SAVED_MODEL = "checkpoint", "savedmodel"
#: The name under which a variable serializes its value.
VARIABLE_VALUE = "VARIABLE_VALUE"
#: The attributes that describe restores in this process, which pickles and copies omit.
RESTORE_ATTRIBUTES = ("_self_deferred_dependencies", "_self_update_uid", "_self_restore_source")
#: The attributes that hold the protocol's own data, and are never children.
INTERNAL_ATTRIBUTES = frozenset(
    {*RESTORE_ATTRIBUTES, "_self_dependencies", "_self_setattr_tracking", "_self_untracked_names"}
)
CONTAINER_TYPES = (list, tuple, Mapping)
#: For each `_self_restore_source`, the object that was last restored from it.
trackables_by_source: WeakValueDictionary[Any, Trackable] = WeakValueDictionary()

_T = TypeVar("_T")


class NoDependency:
    """Marks a value that is being assigned to an attribute or added to a container as not to be saved."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class ManagedList(list[Any]):
    """A child whose items the parent's `_prepare_restore` restores, so that they are not matched by index.

    An item that also has another path is saved under that path.
    """


def is_dependency(value: Any, save_type: str = CHECKPOINT) -> bool:
    """Returns whether `value` can be a child in an object graph. Only a SavedModel records functions."""
    return isinstance(value, (Trackable, *CONTAINER_TYPES)) or (save_type == SAVED_MODEL and callable(value))


class Trackable:
    """A node of an object graph: it has named children, and may have tensors of its own.

    No `__init__` has to run. The defaults below serve until an instance needs data of its own.
    """

    _self_dependencies: dict[str, Any] | None = None
    _self_deferred_dependencies: dict[str, list[CheckpointPosition]] | None = None
    #: The `restore_uid` of the newest restore that has set this object's tensors.
    _self_update_uid = -1
    #: The `CheckpointPosition.get_source` of those tensors.
    _self_restore_source: tuple[str, int] | None = None
    _self_setattr_tracking = True

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[Any, Any]:
        """Returns the children by name: trackables, containers and, for a SavedModel, functions."""
        return dict(self._self_dependencies or ())

    def _lookup_dependency(self, name: str, cached_dependencies: dict[Any, Any] | None = None) -> Any:
        """Returns the child that a checkpoint's child `name` is restored into, or None if there is none yet."""
        return (self._trackable_children() if cached_dependencies is None else cached_dependencies).get(name)

    def _track_trackable(self, trackable: _T, name: str, overwrite: bool = False) -> _T:
        """Makes `trackable` the child `name`, restores it if a checkpoint is waiting for it, and returns it."""
        if not isinstance(trackable, Trackable):
            raise TypeError(f"The dependency {name!r} must be a Trackable, but has type {type(trackable).__name__}")
        dependencies = vars(self).setdefault("_self_dependencies", {})
        if not overwrite and dependencies.get(name, trackable) is not trackable:
            raise ValueError(f"{type(self).__name__} already has a dependency named {name!r}; pass overwrite=True")
        dependencies[name] = trackable
        self._handle_deferred_dependencies(name, trackable)
        return trackable

    def _list_aliases(self) -> list[Trackable]:
        """Returns the other objects that share this object's node, such as the `root` of a Checkpoint."""
        return []

    def _no_dependency(self, value: Any) -> Any:
        """Returns what to assign to an attribute so that `value` is not saved."""
        return value

    @property
    def _deferred_dependencies(self) -> dict[str, list[CheckpointPosition]]:
        """For each child that does not exist yet, the checkpoint nodes to restore it from, oldest first."""
        return vars(self).setdefault("_self_deferred_dependencies", {})

    def _defer_dependency(self, name: str, position: CheckpointPosition) -> None:
        """Arranges for the child `name` to be restored from `position` when it is attached."""
        others = [other for other in self._deferred_dependencies.get(name, ()) if not position.supersedes(other)]
        self._deferred_dependencies[name] = sorted([*others, position], key=lambda each: each.restore_uid)

    def _handle_deferred_dependencies(self, name: str, trackable: Any) -> None:
        """Restores the newly attached child `name`. Where several checkpoints have a value, the newest restore wins."""
        if self._self_deferred_dependencies:
            for position in reversed(self._self_deferred_dependencies.pop(name, ())):
                position.restore(trackable, parent=self, name=name)

    def _has_tensors(self) -> bool:
        """Returns whether a checkpoint holds tensors for this object itself."""
        return type(self)._serialize_to_tensors is not Trackable._serialize_to_tensors

    def _is_modified(self) -> bool:
        """Returns whether this object's tensors are known to have changed since it was created."""
        return False

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        """Returns this object's own tensors by name."""
        raise NotImplementedError

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> Any:
        """Sets this object's state from tensors that `_serialize_to_tensors` returned."""
        raise NotImplementedError

    def _check_restored_tensors(self, restored_tensors: dict[str, Tensor]) -> None:
        """Raises ValueError if `_restore_from_tensors` cannot take these tensors."""
        if missing_names := self._serialize_to_tensors().keys() - restored_tensors.keys():
            raise ValueError(f"{type(self).__name__} also needs the tensors {sorted(missing_names)}")

    def _prepare_restore(self, position: CheckpointPosition) -> Callable[[], Any] | None:
        """Reads and validates this object's state, and returns the function that sets it, or None if there is none.

        A restore prepares every object before it changes any.
        """
        if not self._has_tensors() or not (tensors := position.read_tensors()):
            return None
        try:
            self._check_restored_tensors(tensors)
        except ValueError as error:
            raise ValueError(f"Cannot restore {position}: {error}") from None
        return partial(self._restore_from_tensors, tensors)

    def __getstate__(self) -> Any:
        """Returns the state for `pickle` and `copy`."""
        state: Any = super().__getstate__()
        attributes, slots = state if isinstance(state, tuple) else (state, None)
        attributes = {
            name: value.copy() if name in INTERNAL_ATTRIBUTES and isinstance(value, dict | set) else value
            for name, value in (attributes or {}).items()
            if name not in RESTORE_ATTRIBUTES
        }
        return (attributes, slots) if slots else attributes
