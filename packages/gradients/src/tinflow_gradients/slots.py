"""An optimizer's per-variable state, and how restored state finds the variable that it belongs to."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tinflow_runtime.core import Array, Variable
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.core.tracking.base import trackables_by_source

#: Ends the name of the copy that is saved in place of a variable which the optimizer has not seen since a restore.
PENDING_SUFFIX = "/pending"
_T = TypeVar("_T")
_BUILD_HINT = "First call optimizer.build with exactly the variables that were trained, in their original order."


@dataclass(eq=False)
class SavedSlots:
    """The slot values of one variable, from a checkpoint or a pickle, and what is known of that variable."""

    arrays: list[Array]
    variable_name: str
    #: The variable's value when it was saved.
    value: Array | None = None
    #: Whether something other than an optimizer held the variable.
    has_owner: bool = False
    #: The restore that assigns `value` to a variable that already has slots, as in Keras. -1 assigns nothing.
    restore_uid: int = -1
    is_decayed: bool = True
    rank: int = 0
    #: The `_self_restore_source` that the variable gets when its owner is restored from the same checkpoint.
    source: tuple[str, int] | None = None

    def get_spec(self) -> tuple[Any, ...]:
        """Returns the variable's dtype and shape."""
        example = self.arrays[0] if self.value is None else self.value
        return example.dtype, example.shape


@dataclass(eq=False)
class _Record:
    #: None in a copy, until the copy is used: see `SlotTable.__setstate__`.
    variable: Any
    slots: list[Variable]
    #: Sorts the records in the order of `build`, by which Keras restores them.
    rank: int
    is_decayed: bool = True


@dataclass
class _PendingState:
    """Saved slots whose variables the optimizer has not seen yet."""

    entries: dict[SavedSlots, None] = field(default_factory=dict)
    #: Whether the owners of the variables were restored too. An entry with an owner is then never matched by order.
    has_owners: bool = False
    #: Whether a variable is in the checkpoint under a path of its own, and so is not the variable of any entry.
    is_identified: Callable[[Variable], bool] | None = None

    def __post_init__(self) -> None:
        self._entries_by_source: dict[Any, SavedSlots] = {entry.source: entry for entry in self.entries if entry.source}

    def match_by_source(self, variables: list[Variable]) -> dict[Cell, SavedSlots]:
        """Matches the variables that another restore read from the checkpoint that has the entries."""
        entries = {variable.cell: self._entries_by_source.get(variable._self_restore_source) for variable in variables}
        matches = {
            entry: cell
            for cell, entry in entries.items()
            if entry is not None and entry.get_spec() == (cell.read().dtype, cell.read().shape)
        }
        return {cell: entry for entry, cell in matches.items()}

    def remove_entry(self, entry: SavedSlots) -> None:
        """Releases an entry that a variable has claimed."""
        del self.entries[entry]
        self._entries_by_source.pop(entry.source, None)


class SlotTable:
    """Maps variables to their slots. It is not a nest, so the model's variables do not count as the optimizer's."""

    def __init__(self) -> None:
        #: The slots of each variable, in no particular order.
        self.slot_lists: list[list[Variable]] = []
        self.pending = _PendingState()
        self.records: dict[Cell, _Record] = {}
        self._undecayed: dict[Cell, Variable] = {}
        self._copied_records: list[tuple[weakref.ref[Variable], Cell, _Record]] = []
        self._next_rank = 0

    def __getstate__(self) -> dict[str, Any]:
        self._resolve_copied_records()
        pending = _PendingState(self.pending.entries, self.pending.has_owners)
        lists = {"records": list(self.records.values()), "_undecayed": list(self._undecayed.values())}
        return {**vars(self), **lists, "pending": pending}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # If the model was copied separately, nothing else holds the variables that were copied with the optimizer.
        # A weak reference detects that, and their slots then wait for the program's variables.
        vars(self).update(state, records={}, _undecayed={variable.cell: variable for variable in state["_undecayed"]})
        self._copied_records = [(weakref.ref(each.variable), each.variable.cell, each) for each in state["records"]]
        for record in state["records"]:
            record.variable = None

    def _resolve_copied_records(self) -> None:
        copied_records, self._copied_records = self._copied_records, []
        for reference, cell, record in copied_records:
            if (variable := reference()) is not None:
                record.variable, self.records[cell], self.pending.has_owners = variable, record, True
            else:
                arrays, name = [_read_array(slot) for slot in record.slots], cell.name.removesuffix(":0")
                entry = SavedSlots(arrays, name, cell.read(), True, is_decayed=record.is_decayed, rank=record.rank)
                self.pending.entries[entry] = None
        if copied_records:
            self.slot_lists[:] = [record.slots for record in self.records.values()]

    def exclude_from_weight_decay(self, variables: Iterable[Variable]) -> None:
        """Replaces the set of variables that are not decayed."""
        self._resolve_copied_records()
        self._undecayed = {variable.cell: variable for variable in variables}
        for cell, record in self.records.items():
            record.is_decayed = self._undecayed.pop(cell, None) is None

    def add_variables(
        self, variables: Iterable[Variable], slot_names: Sequence[str], without_gradient: Collection[Variable] = ()
    ) -> None:
        """Gives slots to the variables that have none: restored ones where there are any, and zeros otherwise."""
        if self._copied_records:
            self._resolve_copied_records()
        new_variables = {variable.cell: variable for variable in variables if variable.cell not in self.records}
        if not new_variables:
            return
        with tracing(None):
            inactive_cells = {variable.cell for variable in without_gradient}
            matches = _match_entries(list(new_variables.values()), self.pending, inactive_cells)
            for cell, variable in new_variables.items():
                if cell in matches:
                    self.claim_entry(matches[cell], variable, slot_names)
                else:
                    self._add_record(
                        variable, {name: np.zeros_like(cell.read()) for name in slot_names}, self._next_rank
                    )
                    self._next_rank += 1

    def _add_record(self, variable: Variable, arrays: dict[str, Array], rank: int) -> None:
        slots = _create_slots(variable.name.partition(":")[0], arrays)
        self.records[variable.cell] = _Record(variable, slots, rank, self._undecayed.pop(variable.cell, None) is None)
        self.slot_lists.append(slots)

    def claim_entry(self, entry: SavedSlots, variable: Variable, slot_names: Sequence[str]) -> None:
        """Makes a pending entry the state of `variable`."""
        self.pending.remove_entry(entry)
        if not self.pending.entries:
            self.pending = _PendingState()
        arrays = entry.arrays or [np.zeros_like(variable.cell.read()) for _ in slot_names]
        if (record := self.records.get(variable.cell)) is None:
            self._add_record(variable, dict(zip(slot_names, arrays, strict=True)), entry.rank)
        else:
            for slot, array in zip(record.slots, arrays, strict=True):
                slot.assign(array)
        self.records[variable.cell].is_decayed &= entry.is_decayed

    def claim_owned_entry(self, entry: SavedSlots, slot_names: Sequence[str], variable: Any) -> None:
        """Claims `entry` for a variable that was just attached to its owner, unless a later restore discarded it."""
        if entry in self.pending.entries and isinstance(variable, Variable):
            self.pending.has_owners = True
            self.claim_entry(entry, variable, slot_names)

    def prepare_restore(
        self,
        entries: dict[SavedSlots, Variable | None],
        slot_names: Sequence[str],
        has_owners: bool = False,
        is_identified: Callable[[Variable], bool] | None = None,
    ) -> Callable[[], None]:
        """Returns the function that replaces all state by `entries`, which maps each to its variable if that is known.

        Raises ValueError if the variables that already have slots cannot be matched with the other entries.
        """
        self._resolve_copied_records()
        owners = {entry: variable for entry, variable in entries.items() if variable is not None}
        pending = _PendingState({entry: None for entry in entries if entry not in owners}, has_owners, is_identified)
        matched_cells = {variable.cell for variable in owners.values()}
        unmatched = [record.variable for record in self._sort_records() if record.variable.cell not in matched_cells]
        owners |= {entry: self.records[cell].variable for cell, entry in _match_entries(unmatched, pending).items()}

        def replace_state() -> None:
            self.pending = pending
            pending.entries = dict.fromkeys(entries)
            for rank, entry in enumerate(entries, self._next_rank):
                entry.rank = rank
            self._next_rank += len(entries)
            # A variable that the checkpoint has no slots for had not been trained yet.
            for cell in self.records.keys() - {variable.cell for variable in owners.values()}:
                for slot in self.records[cell].slots:
                    slot.assign(np.zeros_like(slot.cell.read()))
            for entry, variable in owners.items():
                if entry.value is not None and variable._self_update_uid < entry.restore_uid:
                    variable.assign(entry.value)
                self.claim_entry(entry, variable, slot_names)

        return replace_state

    def _sort_records(self) -> list[_Record]:
        return sorted(self.records.values(), key=lambda record: record.rank)

    def list_state(self, slot_names: Sequence[str]) -> list[tuple[Variable | None, list[Variable]]]:
        """Returns each variable with its slots, for saving. Copies stand for those that are still pending."""
        self._resolve_copied_records()
        records = list(self.records.values())
        with tracing(None):
            for entry in self.pending.entries:
                if entry.has_owner and self.pending.has_owners:
                    # Unless another restore has read the variable, the program has removed it or not created it yet.
                    variable = trackables_by_source.get(entry.source) if entry.source else None
                    if not isinstance(variable, Variable) or variable.cell in self.records:
                        continue
                else:
                    name = entry.variable_name + PENDING_SUFFIX
                    variable = None if entry.value is None else Variable(entry.value, name=name)
                arrays = entry.arrays or [np.zeros_like(entry.value) for _ in slot_names]
                slots = _create_slots(entry.variable_name, dict(zip(slot_names, arrays, strict=True)))
                records.append(_Record(variable, slots, entry.rank))
        return [(record.variable, record.slots) for record in sorted(records, key=lambda record: record.rank)]


def _create_slots(variable_name: str, arrays: dict[str, Array]) -> list[Variable]:
    return [Variable(array, trainable=False, name=f"{variable_name}_{name}") for name, array in arrays.items()]


def _read_array(variable: Variable) -> Array:
    return variable.snapshot().array


def _match_entries(
    variables: list[Variable], pending: _PendingState, inactive_cells: Collection[Cell] = ()
) -> dict[Cell, SavedSlots]:
    """Matches variables that this restore has not reached with pending entries, or raises ValueError."""
    if not pending.entries:
        return {}
    matches = pending.match_by_source(variables)
    if len(matches) == len(variables):
        return matches
    variables, entries = _exclude_matches(variables, list(pending.entries), matches)
    variable_groups, entry_groups = defaultdict(list), defaultdict(list)
    for variable in variables:
        if not (pending.is_identified and pending.is_identified(variable)):
            variable_groups[np.dtype(variable.dtype.numpy), variable.cell.read().shape].append(variable)
    for entry in entries:
        entry_groups[entry.get_spec(), entry.has_owner and pending.has_owners].append(entry)
    for spec, group in variable_groups.items():
        matches |= _match_by_value(group, entry_groups[spec, True])
        group[:] = [variable for variable in group if variable.cell not in matches]
        matches |= _match_group(group, entry_groups[spec, False], inactive_cells)
    claimed = set(matches.values())
    unclaimed = [
        entry
        for (_, is_owned), group in entry_groups.items()
        for entry in group
        if entry.arrays and not is_owned and entry not in claimed
    ]
    unmatched = [variable for group in variable_groups.values() for variable in group if variable.cell not in matches]
    if unclaimed and (unmatched := [variable for variable in unmatched if variable.cell not in inactive_cells]):
        raise ValueError(
            "Cannot tell which restored optimizer slots belong to the variables "
            f"{[(variable.name, variable.cell.read().shape) for variable in unmatched[:8]]}. "
            f"Slots were saved for {[(entry.variable_name, entry.get_spec()[1]) for entry in unclaimed[:8]]} "
            f"({len(unclaimed)} in all), which neither a checkpoint path, a value nor a name identifies. {_BUILD_HINT}"
        )
    return matches


def _match_group(
    variables: list[Variable], entries: list[SavedSlots], inactive_cells: Collection[Cell]
) -> dict[Cell, SavedSlots]:
    """Matches by value, then by name, and the rest by order if that leaves no choice."""
    if not (variables and entries):
        return {}
    matches = _match_by_value(variables, entries)
    if len(matches) == min(len(variables), len(entries)):
        return matches
    # The other variables were not loaded, so an equal value is a coincidence unless a checkpoint restored it.
    restored_cells = {variable.cell for variable in variables if variable._self_update_uid >= 0}
    matches = {cell: entry for cell, entry in matches.items() if cell in restored_cells}
    matches |= _match_by_name(*_exclude_matches(variables, entries, matches))
    variables, entries = _exclude_matches(variables, entries, matches)
    for candidates in (variables, [variable for variable in variables if variable.cell not in inactive_cells]):
        if len(candidates) == len(entries):
            return matches | {variable.cell: entry for variable, entry in zip(candidates, entries, strict=True)}
    return matches


def _exclude_matches(
    variables: list[Variable], entries: list[SavedSlots], matches: dict[Cell, SavedSlots]
) -> tuple[list[Variable], list[SavedSlots]]:
    claimed = set(matches.values())
    return [each for each in variables if each.cell not in matches], [each for each in entries if each not in claimed]


def _group_items(items: Iterable[_T], get_key: Callable[[_T], Hashable]) -> dict[Hashable, list[_T]]:
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return groups


def _match_by_value(variables: list[Variable], entries: list[SavedSlots]) -> dict[Cell, SavedSlots]:
    """Recognizes variables that were restored or copied separately. Equal values are matched by name, then by order.

    Raises ValueError if only some of the variables that were saved with one value are given, and their slots differ.
    """
    entries = [entry for entry in entries if entry.value is not None]
    if not entries:
        return {}
    entry_groups = _group_items(entries, lambda entry: np.asarray(entry.value).tobytes())
    matches: dict[Cell, SavedSlots] = {}
    for value, group in _group_items(variables, lambda variable: variable.cell.read().tobytes()).items():
        candidates = entry_groups.get(value, [])
        named_matches = _match_by_name(group, candidates)
        group, candidates = _exclude_matches(group, candidates, named_matches)
        if 0 < len(group) < len(candidates) and not _have_equal_slots(candidates):
            raise ValueError(
                f"Cannot tell which restored optimizer slots belong to the variables {[each.name for each in group]}: "
                f"{len(candidates)} variables were saved with that value. {_BUILD_HINT}"
            )
        matches |= named_matches | {variable.cell: entry for variable, entry in zip(group, candidates, strict=False)}
    return matches


def _have_equal_slots(entries: list[SavedSlots]) -> bool:
    return all(all(map(np.array_equal, entry.arrays, entries[0].arrays)) for entry in entries[1:])


def _match_by_name(variables: list[Variable], entries: list[SavedSlots]) -> dict[Cell, SavedSlots]:
    """Matches the names that exactly one variable and exactly one entry have."""
    entry_groups = _group_items(entries, lambda entry: entry.variable_name)
    return {
        group[0].cell: entry_groups[name][0]
        for name, group in _group_items(variables, lambda variable: variable.name.removesuffix(":0")).items()
        if len(group) == len(entry_groups.get(name, ())) == 1
    }
