"""TensorFlow's `Trackable` protocol, through which checkpoints and SavedModels find and restore state."""

from tinflow_runtime.core.tracking.attributes import (
    AutoTrackable,
    no_automatic_dependency_tracking,
    sticky_attribute_assignment,
)
from tinflow_runtime.core.tracking.base import (
    CHECKPOINT,
    INTERNAL_ATTRIBUTES,
    RESTORE_ATTRIBUTES,
    SAVED_MODEL,
    VARIABLE_VALUE,
    ManagedList,
    NoDependency,
    Trackable,
)
from tinflow_runtime.core.tracking.views import TupleWrapper, as_trackable
from tinflow_runtime.core.tracking.wrappers import DictWrapper, ListWrapper, TrackableContainer, wrap_or_unwrap

__all__ = [
    "CHECKPOINT", "INTERNAL_ATTRIBUTES", "RESTORE_ATTRIBUTES", "SAVED_MODEL", "VARIABLE_VALUE", "AutoTrackable",
    "DictWrapper", "ListWrapper", "ManagedList", "NoDependency", "Trackable", "TrackableContainer", "TupleWrapper",
    "as_trackable", "no_automatic_dependency_tracking", "sticky_attribute_assignment", "wrap_or_unwrap",
]  # fmt: skip
