"""`tf.train.CheckpointManager`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from tinflow_env import gfile, paths
from tinflow_runtime.formats.checkpoints.bundle import delete_bundle
from tinflow_runtime.formats.checkpoints.objects import Checkpoint
from tinflow_runtime.formats.checkpoints.state import CheckpointState, is_in


class CheckpointManager:
    """Saves numbered checkpoints in a folder and deletes all but the last `max_to_keep` (None keeps all).

    One checkpoint in every `keep_checkpoint_every_n_hours` is kept for good. With a `checkpoint_interval`, `save`
    does nothing until the variable `step_counter` has advanced that far. A new manager carries on where the last
    one in the folder left off.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: paths.PathLike,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], object] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"max_to_keep must be a positive integer or None, but is {max_to_keep}")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("A checkpoint_interval needs a step_counter")
        self.checkpoint, self.directory = checkpoint, paths.as_text(directory)
        self.checkpoint_interval = checkpoint_interval
        self._max_to_keep, self._hours, self._name = max_to_keep, keep_checkpoint_every_n_hours, checkpoint_name
        self._step_counter, self._init_fn = step_counter, init_fn
        self._last_step = last_checkpoint_step
        state = CheckpointState.read(self.directory)
        self.latest_checkpoint = next(reversed(state.saved), None)
        self._last_preserved = min(state.last_preserved or time.time() - 1, time.time())
        # What has no time, or one before the last preserved checkpoint, is not a manager's to delete.
        self._saved = {prefix: saved for prefix, saved in state.saved.items() if saved > self._last_preserved}

    @property
    def checkpoints(self) -> list[str]:
        """The prefixes of the managed checkpoints, oldest first."""
        return list(self._saved)

    def save(self, checkpoint_number: Any = None, check_interval: bool = True, options: Any = None) -> str | None:
        """Writes a checkpoint and returns its prefix, or None if the interval has not passed."""
        step = None if self.checkpoint_interval is None else int(self._step_counter.numpy())
        if step is not None and self._last_step is not None:
            due = self._last_step + (self.checkpoint_interval or 0) if check_interval else self._last_step
            if step == self._last_step or self._last_step < step < due:
                return None
        counter = self.checkpoint.save_counter.assign_add(1)
        number = counter if checkpoint_number is None else checkpoint_number
        number = int(number.numpy() if hasattr(number, "numpy") else number)
        prefix = self.checkpoint.write(gfile.join(self.directory, f"{self._name}-{number}"))
        self.latest_checkpoint, self._last_step = prefix, step
        self._saved.pop(prefix, None)
        self._saved[prefix] = time.time()
        expired = self._expire()
        # The list is replaced before anything that it named is deleted.
        CheckpointState(self._saved, self._last_preserved).write(self.directory)
        for old in expired:
            delete_bundle(old)
        return prefix

    def _expire(self) -> list[str]:
        """Stops managing the oldest checkpoints, and returns those of them that are to be deleted."""
        expired = []
        for prefix in self.checkpoints[: -self._max_to_keep] if self._max_to_keep else ():
            saved = self._saved.pop(prefix)
            if self._hours and saved - self._hours * 3600 >= self._last_preserved:
                self._last_preserved = saved
            # A copied folder's list can still name the checkpoints of the original.
            elif is_in(self.directory, prefix):
                expired.append(prefix)
        return expired

    def restore_or_initialize(self) -> str | None:
        """Restores the latest checkpoint and returns its prefix; if there is none, calls `init_fn`."""
        if self.latest_checkpoint is not None:
            self.checkpoint.restore(self.latest_checkpoint)
            self._last_step = None if self.checkpoint_interval is None else int(self._step_counter.numpy())
        elif self._init_fn is not None:
            self._init_fn()
        return self.latest_checkpoint
