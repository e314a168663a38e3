"""What `Checkpoint.restore` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from tinflow_runtime.formats.checkpoints.restoring import Restoration
from tinflow_runtime.formats.checkpoints.tracking import ObjectGraph, has_tensors

if TYPE_CHECKING:
    from tinflow_runtime.formats.checkpoints.objects import Checkpoint


class RestoreStatus:
    """Tells how well the checkpoint and the objects have matched so far."""

    def __init__(self, checkpoint: Checkpoint, restoration: Restoration | None) -> None:
        self._checkpoint, self._restoration = checkpoint, restoration

    def _get_restoration(self) -> Restoration:
        if self._restoration is None:
            raise AssertionError("No checkpoint was given (the path is None), so nothing was restored.")
        return self._restoration

    def assert_existing_objects_matched(self) -> Self:
        """Raises AssertionError unless every variable and mutable table that exists now was restored."""
        restoration, graph = self._get_restoration(), ObjectGraph(self._checkpoint)
        unmatched_paths = [
            graph.paths[index]
            for index, item in enumerate(graph.objects)
            if has_tensors(item)
            and not restoration.is_bound(item)
            and item is not self._checkpoint._save_counter
            and index not in graph.managed_indices
        ]
        if unmatched_paths:
            raise AssertionError(f"The checkpoint has no value for these variables: {unmatched_paths}")
        return self

    def assert_consumed(self) -> Self:
        """Raises AssertionError unless, besides, every value in the checkpoint was used."""
        restoration = self.assert_existing_objects_matched()._get_restoration()
        unused_ids = sorted(set(range(len(restoration.nodes))) - restoration.consumed_ids)
        if keys := [key for node_id in unused_ids for key in restoration.get_position(node_id).list_keys()]:
            raise AssertionError(f"No variable was found for these values in the checkpoint: {keys}")
        return self

    def assert_nontrivial_match(self) -> Self:
        """Raises AssertionError if nothing but the root matched."""
        restoration = self._get_restoration()
        counter_ids = {child.node_id for child in restoration.nodes[0].children if child.local_name == "save_counter"}
        if not restoration.matched_ids - counter_ids - {0}:
            raise AssertionError("Nothing except the root object matched the checkpoint.")
        return self

    def expect_partial(self) -> Self:
        """Says that a partial match is intended. Only the `assert_` methods ever complain of one."""
        return self
