"""The `checkpoint` file, which lists the checkpoints in a folder."""

from __future__ import annotations

from typing import NamedTuple

from tinflow_env import gfile, paths
from tinflow_runtime import protos
from tinflow_runtime.formats.files import blaming, parse_text, read_bytes

_NAME = "checkpoint"


class CheckpointState(NamedTuple):
    """The prefixes of the checkpoints, oldest first, with the times at which they were saved."""

    saved: dict[str, float]
    #: When the last checkpoint that is to be kept for good was saved.
    last_preserved: float = 0.0

    @classmethod
    def read(cls, folder: str, name: str = _NAME) -> CheckpointState:
        """The state of a folder, which is empty if it has no such file."""
        path = gfile.join(folder, name)
        if not gfile.exists(path):
            return cls({})
        data = read_bytes(path)
        with blaming(path):
            message = parse_text(data, protos.CheckpointState())
            if not message.model_checkpoint_path:
                raise ValueError("it names no checkpoint")
        times = dict(zip(message.all_model_checkpoint_paths, message.all_model_checkpoint_timestamps, strict=False))
        latest = message.model_checkpoint_path
        names = [*(name for name in message.all_model_checkpoint_paths if name != latest), latest]
        return cls({_prefix(folder, name): times.get(name, 0.0) for name in names}, message.last_preserved_timestamp)

    def write(self, folder: str) -> None:
        """Replaces the folder's file. Its own checkpoints are named relative to it, so that it can be moved."""
        from google.protobuf import text_format

        names = [paths.basename(prefix) if is_in(folder, prefix) else prefix for prefix in self.saved]
        message = protos.CheckpointState(model_checkpoint_path=names[-1], all_model_checkpoint_paths=names)
        if self.last_preserved:
            message.all_model_checkpoint_timestamps.extend(self.saved.values())
            message.last_preserved_timestamp = self.last_preserved
        with gfile.atomic_write(gfile.join(folder, _NAME)) as file:
            file.write(text_format.MessageToString(message).encode())


def _prefix(folder: str, name: str) -> str:
    """Spells a listed checkpoint as a new one would be, lest a manager count it twice and delete its only copy."""
    prefix = name if paths.parse_uri(name)[0] else gfile.join(folder, name)
    return gfile.join(folder, paths.basename(prefix)) if is_in(folder, prefix) else prefix


def is_in(folder: str, prefix: str) -> bool:
    """Whether a checkpoint lies directly in the folder."""
    return paths.clean(paths.dirname(prefix) or ".") == paths.clean(folder or ".")


def latest_checkpoint(checkpoint_dir: paths.PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix of the checkpoint that was saved last in a folder, or None if there is none."""
    saved = CheckpointState.read(paths.as_text(checkpoint_dir), latest_filename or _NAME).saved
    latest = next(reversed(saved), None)
    return latest if latest and gfile.exists(f"{latest}.index") else None
