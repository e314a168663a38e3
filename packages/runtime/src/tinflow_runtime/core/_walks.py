"""The backward pass over a tape's entries. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.tinflow_runtime.core._recipes import Replayed
from cython.cimports.tinflow_runtime.core._tape import Edge, Entry, Rule
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, Tensor

from tinflow_runtime.core import dtypes

cnp.import_array()

_VARIANT = cython.declare(object, dtypes.variant)


@cython.final
@cython.cclass
class Walk:
    """One backward pass. Dense gradients are added as they come; slices and lists are `waiting` to be joined."""

    calculus: Any
    #: The entries that take part, and the leases of those that keep their outputs, by their `serial`.
    entries: dict
    leases: dict
    #: Those behind which a source lies, oldest first.
    order: list
    wanted: set
    dense: dict
    waiting: dict

    @cython.cfunc
    def reach(self, table: dict, targets: list) -> cython.int:
        """Finds the entries that a gradient of the targets can get to."""
        entry: Entry
        edge: Edge
        found: list = []
        for target in targets:
            entry = table.get(target.uid)
            if entry is not None and entry.live:
                self.admit(entry, target.history, found)
        for entry in found:  # It grows meanwhile.
            for edge in entry.edges:
                if edge.open and edge.producer is not None:
                    self.admit(edge.producer, edge.lease, found)
        return 0

    @cython.cfunc
    def admit(self, entry: Entry, lease: Any, found: list) -> cython.int:
        if not self.includes(entry):
            self.entries[entry.serial] = entry
            if entry.keeps_outputs:
                self.leases[entry.serial] = lease
            found.append(entry)
        return 0

    @cython.cfunc
    def includes(self, entry: Entry) -> cython.bint:
        return entry.serial in self.entries

    @cython.cfunc
    def needs(self, edge: Edge) -> cython.bint:
        return edge.open and ((edge.producer is not None and self.includes(edge.producer)) or edge.key in self.wanted)

    @cython.cfunc
    def aim_at(self, wanted: set) -> cython.int:
        """Leaves out the entries behind which no source lies."""
        edge: Edge
        self.wanted, self.order = wanted, []
        for serial in sorted(self.entries):
            entry: Entry = self.entries[serial]
            for edge in entry.edges:
                if self.needs(edge) or (edge.open and entry.rule.insistent):
                    self.order.append(entry)
                    break
            else:
                del self.entries[serial]
        return 0

    @cython.cfunc
    def run(self, consume: cython.bint) -> cython.int:
        entry: Entry
        for entry in reversed(self.order):
            lease = self.leases[entry.serial] if entry.keeps_outputs else None
            if entry.origin is None:
                self.pull_back(entry, lease)
            else:
                with self.calculus.attributed_to(entry):
                    self.pull_back(entry, lease)
            if consume:
                entry.release()
        return 0

    @cython.cfunc
    def add(self, key: Any, gradient: Any) -> cython.int:
        if _is_tensor(gradient) and cython.cast(Tensor, gradient).dtype is not _VARIANT:
            earlier = self.dense.get(key)
            self.dense[key] = gradient if earlier is None else earlier + gradient
        else:
            if self.waiting is None:
                self.waiting = {}
            self.waiting.setdefault(key, []).append(gradient)
        return 0

    @cython.cfunc
    def total(self, key: Any) -> Any:
        """The sum so far. It is forgotten unless it is a source's."""
        gradient = self.dense.get(key)
        if self.waiting is not None and key in self.waiting:
            gradient = self.calculus.total(self.waiting.pop(key) + ([] if gradient is None else [gradient]))
            self.dense[key] = gradient
        if gradient is not None and key not in self.wanted:
            del self.dense[key]
        return gradient

    @cython.cfunc
    def arrived(self, key: Any, rule: Rule) -> Any:
        gradient = self.total(key)
        is_fit: cython.bint = gradient is None or rule.sparse or _is_tensor(gradient)
        return gradient if is_fit else self.calculus.dense(gradient)

    @cython.cfunc
    def upstream(self, entry: Entry) -> Any:
        """What the entry's formulas get, or None if no gradient has arrived."""
        if entry.rule.single:
            return self.arrived(entry.keys, entry.rule)
        gradients = [self.arrived(key, entry.rule) for key in entry.keys]
        missing = [index for index, gradient in enumerate(gradients) if gradient is None]
        if len(missing) == len(gradients):
            return None
        for index in missing:
            if entry.blanks is not None and entry.blanks[index] is not None:
                gradients[index] = self.calculus.zeros(*entry.blanks[index])
        return gradients

    @cython.cfunc
    def pull_back(self, entry: Entry, lease: Any) -> cython.int:
        """Takes the gradients of an entry's outputs to its inputs."""
        upstream = self.upstream(entry)
        if upstream is None:
            return 0
        rule = entry.rule
        edge: Edge
        gradients: Any = None
        if rule.joint is not None:
            wanted = [False] * entry.arity
            for edge in entry.edges:
                wanted[edge.position] = self.needs(edge)
            gradients = rule.joint.apply(entry.kept, upstream, lease, wanted, rule.single)
        for edge in entry.edges:
            if not self.needs(edge):
                continue
            if rule.joint is not None:
                gradient = gradients[edge.position]
            elif edge.kept is None:
                gradient = upstream
            else:
                gradient = edge.formula.apply(edge.kept, upstream, lease, None, rule.single)
            if gradient is None:
                continue
            if rule.broadcasts and not _has_dims(gradient, edge.like):
                unbroadcast: Replayed = self.calculus.unbroadcast
                gradient = unbroadcast.call(gradient, [edge.like])
            self.add(edge.key, gradient)
        return 0


@cython.cfunc
def walk_from(targets: list, table: dict, calculus: Any) -> Walk:
    """The walk over all entries that a gradient of the targets can get to."""
    walk: Walk = Walk.__new__(Walk)
    walk.calculus, walk.entries, walk.leases, walk.dense = calculus, {}, {}, {}
    walk.reach(table, targets)
    return walk


@cython.cfunc
@cython.inline
def _is_tensor(value: Any) -> cython.bint:
    return type(value) is EagerTensor or isinstance(value, Tensor)


@cython.cfunc
def _has_dims(gradient: Any, like: Any) -> cython.bint:
    if type(gradient) is not EagerTensor or type(like) is not tuple:
        return False
    array: cnp.ndarray = cython.cast(EagerTensor, gradient).array
    dims: tuple = like
    if cnp.PyArray_NDIM(array) != len(dims):
        return False
    axis: cython.int
    for axis in range(len(dims)):
        size: cnp.npy_intp = dims[axis]
        if size != cnp.PyArray_DIM(array, axis):
            return False
    return True
