"""Reads an optimizer's node of a checkpoint.

Keras 3's layout, which tinflow writes, has a list of variables and a parallel list for each slot name. Keras 2.11 to
2.15 omit the list of variables. Older Keras and `tf.compat.v1.train` record `slot_variables`. tinflow's format
version 1 has a list `slots` of each variable's slots.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from tinflow_gradients.slots import PENDING_SUFFIX, SavedSlots
from tinflow_runtime.core import Array, Variable
from tinflow_runtime.core.tracking import VARIABLE_VALUE

if TYPE_CHECKING:
    from tinflow_gradients.optimizers import Optimizer
    from tinflow_runtime.formats.checkpoints.restoring import CheckpointPosition

VARIABLES, TRAINABLE_VARIABLES = "_variables", "_trainable_variables"
_LEGACY_SLOT_NAMES = {"m": "momentum", "v": "velocity", "vhat": "velocity_hat"}
_LEGACY_HYPERPARAMETERS = ("beta_1", "beta_2", "momentum", "decay")


def is_created_last(slot_name: str) -> bool:
    """Keras creates slots variable by variable, except that these come after all others."""
    return slot_name == "velocity_hat"


class OptimizerReader:
    """Reads and validates the state that `position` has for `optimizer`."""

    def __init__(self, optimizer: Optimizer, position: CheckpointPosition) -> None:
        self._optimizer, self._position, self._restoration = optimizer, position, position.restoration
        self._children = {name: child for name, child in position.get_children().items() if child.has_values()}
        self._slot_names = optimizer._slots()
        self._consumed_ids: set[int] = set()

    def prepare_restore(self) -> Callable[[], None]:
        """Returns the function that sets the optimizer's slots. Raises ValueError if any state would be lost."""
        restoration, table = self._restoration, self._optimizer._slot_table
        variable_positions, slot_positions = self._read_list(TRAINABLE_VARIABLES), self._find_slots()
        if self._position.node.slot_variables:
            variable_positions = {index: restoration.get_position(index) for index in slot_positions}
        self._check_hyperparameters()
        step_count = self._read_v1_step_count()

        owned_ids = restoration.find_descendants([0], TRAINABLE_VARIABLES)
        entries: dict[SavedSlots, Variable | None] = {}
        node_ids = {}
        for index in sorted(variable_positions.keys() | slot_positions.keys()):
            variable_position = variable_positions.get(index)
            entry, variable = self._read_entry(variable_position, slot_positions.get(index, []), owned_ids)
            entries[entry] = variable
            if variable_position is not None:
                node_ids[entry] = variable_position.node_id
        matched_ids = [
            child.node_id for child in restoration.nodes[0].children if child.node_id in restoration.matched_ids
        ]
        restored_ids = restoration.find_descendants(set(matched_ids) - {0}, TRAINABLE_VARIABLES)
        has_owners = any(variable is not None for variable in entries.values()) or not restored_ids.isdisjoint(
            node_ids.values()
        )
        # An entry that was saved without its variable, or with a copy, may belong to any variable of the checkpoint.
        has_copies = any(_get_full_name(each).endswith(PENDING_SUFFIX) for each in variable_positions.values())
        is_identified = restoration.has_path_to if len(node_ids) == len(entries) and not has_copies else None
        replace_slots = table.prepare_restore(entries, self._slot_names, has_owners, is_identified)

        def restore() -> None:
            replace_slots()
            for entry in table.pending.entries.keys() & node_ids.keys():
                restoration.add_listener(node_ids[entry], partial(table.claim_owned_entry, entry, self._slot_names))
            if step_count is not None:
                self._optimizer.iterations.assign(step_count)
            if self._position.node.slot_variables and "iter" not in self._children:  # tf.compat.v1 saves neither.
                restoration.mark_bound(self._optimizer.iterations, self._optimizer._learning_rate)
            restoration.consumed_ids.update(self._consumed_ids)

        return restore

    def _raise_mismatch(self, reason: str) -> NoReturn:
        raise ValueError(f"Cannot restore {type(self._optimizer).__name__} from {self._position.prefix}: {reason}")

    def _read_array(self, position: CheckpointPosition) -> Array:
        if (tensor := position.read_tensors().get(VARIABLE_VALUE)) is None:
            self._raise_mismatch(f"expected a variable at {position}")
        return tensor.array  # type: ignore[attr-defined]

    def _consume_array(self, position: CheckpointPosition) -> Array:
        self._consumed_ids.add(position.node_id)
        return self._read_array(position)

    def _consume_list(self, position: CheckpointPosition | None) -> dict[int, CheckpointPosition]:
        if position is None:
            return {}
        self._consumed_ids.add(position.node_id)
        items = {int(name): child for name, child in position.get_children().items() if name.isdecimal()}
        return {index: items[index] for index in sorted(items) if items[index].has_values()}

    def _read_list(self, name: str) -> dict[int, CheckpointPosition]:
        return self._consume_list(self._children.get(name))

    def _find_slots(self) -> dict[int, list[CheckpointPosition]]:
        """Returns the slots of each variable, in the order of the optimizer's slot names, by the variable's index."""
        named_slots: dict[int, dict[str, CheckpointPosition]] = defaultdict(dict)
        for slot in self._position.node.slot_variables:
            name = _LEGACY_SLOT_NAMES.get(slot.slot_name, slot.slot_name)
            named_slots[slot.original_variable_node_id][name] = self._restoration.get_position(
                slot.slot_variable_node_id
            )
        for name in self._slot_names:
            for index, position in self._read_list(self._optimizer._get_slot_list_name(name)).items():
                named_slots[index][name] = position
        for index, slot_list in self._read_list("slots").items():
            positions = self._consume_list(slot_list).values()
            if len(positions) != len(self._slot_names):
                self._raise_mismatch(f"it has {len(positions)} slots per variable, not {list(self._slot_names)}")
            named_slots[index] = dict(zip(self._slot_names, positions, strict=True))

        # `_variables` lists all of a Keras optimizer's state, so it reveals any that has no counterpart here.
        known_ids = {position.node_id for slots in named_slots.values() for position in slots.values()}
        known_ids.update(child.node_id for child in self._children.values())
        if others := [each for each in self._read_list(VARIABLES).values() if each.node_id not in known_ids]:
            named_slots.update(self._split_variable_list(others, is_only_list=not named_slots))
        for slots in named_slots.values():
            if slots.keys() != set(self._slot_names):
                self._raise_mismatch(f"it has the slots {list(slots)}, but the optimizer has {list(self._slot_names)}")
        return {index: [slots[name] for name in self._slot_names] for index, slots in named_slots.items()}

    def _split_variable_list(
        self, positions: list[CheckpointPosition], is_only_list: bool
    ) -> dict[int, dict[str, CheckpointPosition]]:
        """Assigns slot names by Keras's order of creation."""
        other_lists = [
            name
            for name, child in self._children.items()
            if child.node.children and child.node_id not in self._consumed_ids and name != "_learning_rate"
        ]
        if other_lists or not is_only_list or not self._slot_names or len(positions) % len(self._slot_names):
            self._raise_mismatch(
                f"the optimizer, whose slots are {list(self._slot_names)}, has no counterpart for "
                f"{other_lists or VARIABLES}. The checkpoint is from another type of optimizer or other options."
            )
        indices = range(len(positions) // len(self._slot_names))
        order = [(index, name) for index in indices for name in self._slot_names]
        order.sort(key=lambda pair: is_created_last(pair[1]))
        named_slots: dict[int, dict[str, CheckpointPosition]] = defaultdict(dict)
        for (index, name), position in zip(order, positions, strict=True):
            named_slots[index][name] = position
        return named_slots

    def _read_entry(
        self, position: CheckpointPosition | None, slot_positions: list[CheckpointPosition], owned_ids: set[int]
    ) -> tuple[SavedSlots, Variable | None]:
        """Returns the saved slots of the variable at `position`, and the live variable if a path has identified it."""
        arrays = [self._consume_array(slot_position) for slot_position in slot_positions]
        if self._is_v1_momentum():
            arrays = [(array * -np.asarray(self._optimizer.learning_rate)).astype(array.dtype) for array in arrays]
        variable = None if position is None else self._restoration.get_bound_object(position.node_id)
        if position is None:
            entry = SavedSlots(arrays, _get_full_name(slot_positions[0]).removesuffix(f"_{self._slot_names[0]}"))
        elif isinstance(variable, Variable):
            entry = SavedSlots(arrays, _get_full_name(position))
        else:
            has_owner = position.node_id in owned_ids
            value = self._read_array(position) if has_owner else self._consume_array(position)
            name = _get_full_name(position).removesuffix(PENDING_SUFFIX)
            entry = SavedSlots(arrays, name, value, has_owner, position.restore_uid)
            entry.source = position.get_source() if has_owner else None
        variable = variable if isinstance(variable, Variable) else None
        for array, slot_position in zip(arrays, slot_positions, strict=True):
            fits = variable is None or (
                array.dtype == variable.dtype.numpy and variable.shape.is_compatible_with(array.shape)
            )
            if not fits or (array.dtype, array.shape) != entry.get_spec():
                self._raise_mismatch(f"{slot_position} is {array.dtype} of shape {array.shape}, unlike its variable")
        return entry, variable

    def _is_v1_momentum(self) -> bool:
        """`tf.compat.v1.train.MomentumOptimizer` accumulates gradients, where Keras accumulates updates."""
        slots = self._position.node.slot_variables
        return bool(slots) and slots[0].slot_name == "momentum" and "iter" not in self._children

    def _check_hyperparameters(self) -> None:
        """Older Keras saves these as variables. Here they are constants, so they must already have the saved values."""
        for name in _LEGACY_HYPERPARAMETERS if "iter" in self._children else ():
            if name in self._children:
                saved_value, value = self._consume_array(self._children[name]), getattr(self._optimizer, name, 0)
                if not np.array_equal(saved_value, np.asarray(value, saved_value.dtype)):
                    self._raise_mismatch(f"it has {name}={saved_value:g}, but the optimizer has {name}={value}")

    def _read_v1_step_count(self) -> int | None:
        """`tf.compat.v1.train.AdamOptimizer` saves `beta_2 ** (step_count + 1)` in place of the step count."""
        beta_2 = getattr(self._optimizer, "beta_2", None)
        if not beta_2 or not {"beta1_power", "beta2_power"} <= self._children.keys():
            return None
        self._consume_array(self._children["beta1_power"])
        power = self._consume_array(self._children["beta2_power"])
        # Once the power has underflowed, the bias correction is 1 for this and every later step count.
        exponent = math.log(max(power, np.finfo(power.dtype).tiny)) / math.log(power.dtype.type(beta_2))
        return round(exponent) - 1


def _get_full_name(position: CheckpointPosition) -> str:
    return next((attribute.full_name for attribute in position.node.attributes), "")
