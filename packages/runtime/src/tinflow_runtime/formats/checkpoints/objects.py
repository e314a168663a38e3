"""`tf.train.Checkpoint`, and the readers that go by name."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinflow_env import gfile, paths
from tinflow_env.errors import UnimplementedError
from tinflow_runtime.core import Variable
from tinflow_runtime.core.scopes import executing_eagerly, tracing
from tinflow_runtime.core.tracking import CHECKPOINT, AutoTrackable, as_trackable, wrap_or_unwrap
from tinflow_runtime.core.tracking.base import Trackable, is_dependency
from tinflow_runtime.formats.checkpoints.bundle import CheckpointReader, write_bundle
from tinflow_runtime.formats.checkpoints.restoring import Restoration
from tinflow_runtime.formats.checkpoints.state import CheckpointState, latest_checkpoint
from tinflow_runtime.formats.checkpoints.status import RestoreStatus
from tinflow_runtime.formats.checkpoints.tracking import ObjectGraph
from tinflow_runtime.functions import ConcreteFunction


def _can_be_held(item: Any) -> bool:
    # A function has no state of its own, but `tf.saved_model.save` exports those that a Checkpoint holds.
    return is_dependency(item) or isinstance(item, ConcreteFunction) or hasattr(type(item), "get_concrete_function")


class Checkpoint(AutoTrackable):
    """Saves and restores the variables under the given objects, matching them by the names on the way to each.

    The objects are variables, modules, optimizers, loaded models, and lists and dicts of those. What `root` holds is
    saved as if it had been given by keyword. The mutable lookup tables of a loaded model are saved too.
    """

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        for name, item in {"root": root, **kwargs}.items():
            if not (_can_be_held(item) or (name == "root" and item is None)):
                raise ValueError(
                    f"A Checkpoint saves variables, modules, and lists and dicts of them, but {name} is {item!r}"
                )
        self._root = root
        self._save_counter: Variable | None = None
        for name, item in sorted(kwargs.items()):
            vars(self)[name] = wrap_or_unwrap(item)

    def _get_own_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[Any, Any]:
        children = super()._trackable_children(save_type, **kwargs)
        root, counter = children.pop("_root", None), children.pop("_save_counter", None)
        children = children if root is None else {"root": root, **children}
        return children if counter is None else {**children, "save_counter": counter}

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[Any, Any]:
        root = as_trackable(self._root)
        inherited = root._trackable_children(save_type, **kwargs) if isinstance(root, Trackable) else {}
        return inherited | self._get_own_children(save_type, **kwargs)

    def _lookup_dependency(self, name: str, cached_dependencies: dict[Any, Any] | None = None) -> Any:
        # The children of `root` are looked up in `root` itself, which is matched with the same checkpoint node.
        attribute = {"root": "_root", "save_counter": "_save_counter"}.get(name, name)
        is_own = vars(self).get(attribute) is not None or name in (self._self_dependencies or ())
        return super()._lookup_dependency(name, cached_dependencies) if is_own else None

    def _list_aliases(self) -> list[Trackable]:
        root = as_trackable(self._root)
        return [root] if isinstance(root, Trackable) and not root._has_tensors() else []

    @property
    def save_counter(self) -> Variable:
        """How many times `save` has been called, which numbers the checkpoints."""
        if self._save_counter is None:
            with tracing(None):
                self._save_counter = Variable(np.int64(0), trainable=False, name="save_counter")
        return self._save_counter

    def write(self, file_prefix: paths.PathLike, options: Any = None) -> str:
        """Writes a checkpoint under exactly this prefix, which it returns. Replacing one is a single step."""
        if not executing_eagerly():
            raise UnimplementedError("A checkpoint cannot be written inside a tf.function; write it between calls")
        prefix = paths.as_text(file_prefix)
        write_bundle(prefix, ObjectGraph(self).tensors())
        return prefix

    def save(self, file_prefix: paths.PathLike, options: Any = None) -> str:
        """Writes the next numbered checkpoint, notes it as the latest in its folder, and returns its prefix."""
        prefix = self.write(f"{paths.as_text(file_prefix)}-{self.save_counter.assign_add(1).numpy()}")
        CheckpointState({prefix: 0.0}).write(paths.dirname(prefix))
        return prefix

    def read(self, save_path: paths.PathLike | None, options: Any = None) -> RestoreStatus:
        """Gives the variables their values from a checkpoint; those that do not exist yet get them when they do."""
        if save_path is None:
            return RestoreStatus(self, None)
        restoration = Restoration(CheckpointReader(save_path))
        restoration.get_position(0).restore(self)
        return RestoreStatus(self, restoration)

    def restore(self, save_path: paths.PathLike | None, options: Any = None) -> RestoreStatus:
        """Like `read`, and also restores the `save_counter`. Takes a SavedModel's folder too. None restores nothing."""
        if save_path is not None:
            _ = self.save_counter
            variables = gfile.join(paths.as_text(save_path), "variables", "variables")
            save_path = variables if gfile.exists(f"{variables}.index") else save_path
        return self.read(save_path)


def load_checkpoint(ckpt_dir_or_file: paths.PathLike) -> CheckpointReader:
    """Returns a reader for the checkpoint with this prefix, or for the latest one in this folder."""
    path = paths.as_text(ckpt_dir_or_file)
    prefix = latest_checkpoint(path) if gfile.isdir(path) and not gfile.exists(f"{path}.index") else path
    if prefix is None:
        raise ValueError(f"Couldn't find a 'checkpoint' file or checkpoints in the folder {path}")
    return CheckpointReader(prefix)


def list_variables(ckpt_dir_or_file: paths.PathLike) -> list[tuple[str, list[int]]]:
    """The name and shape of each tensor in a checkpoint, sorted."""
    return list(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: paths.PathLike, name: str) -> Any:
    """The value of one tensor in a checkpoint."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))
