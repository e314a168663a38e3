"""What a gradient tape notes of each op, for `_walks` to go back over. Compiled by Cython.

It is here because this package holds all native code. The derivatives themselves, and the arithmetic on gradients
(the `calculus`), are handed in by tinflow_gradients.
"""

# Cython reads these annotations, and lets None into any of its classes and containers.

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.tinflow_runtime.core._dispatch import Dispatchable, Recorder
from cython.cimports.tinflow_runtime.core._recipes import Replayed
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, Tensor
from cython.cimports.tinflow_runtime.core._variables import storage_of
from cython.cimports.tinflow_runtime.core._walks import walk_from

from tinflow_runtime.core import dtypes
from tinflow_runtime.core._dispatch import raw
from tinflow_runtime.core.graph import SymbolicTensor
from tinflow_runtime.core.signature import flatten

cnp.import_array()

#: What a `Formula` can ask for: an input, an input's outline, the outputs, their outlines, an attr, all attrs, all
#: inputs, the op, an input's dtype, the length of an input list, or whether each input's gradient is wanted.
INPUT, INPUT_LIKE, OUT, OUT_LIKE, ATTR, ATTRS, ARGS, OP, INPUT_DTYPE, INPUT_LENGTH, WANTED = range(11)
TRAINABLE = dtypes.INEXACT | {dtypes.resource, dtypes.variant}

_INPUT = cython.declare(cython.int, INPUT)
_INPUT_LIKE = cython.declare(cython.int, INPUT_LIKE)
_INPUT_DTYPE = cython.declare(cython.int, INPUT_DTYPE)
_INPUT_LENGTH = cython.declare(cython.int, INPUT_LENGTH)
_OUT = cython.declare(cython.int, OUT)
_OUT_LIKE = cython.declare(cython.int, OUT_LIKE)
_ATTR = cython.declare(cython.int, ATTR)
_ATTRS = cython.declare(cython.int, ATTRS)
_ARGS = cython.declare(cython.int, ARGS)
_OP = cython.declare(cython.int, OP)
_TRAINABLE = cython.declare(frozenset, TRAINABLE)
_FLOAT32 = cython.declare(object, dtypes.float32)
_RESOURCE = cython.declare(object, dtypes.resource)
_VARIANT = cython.declare(object, dtypes.variant)
_SYMBOLIC = cython.declare(object, SymbolicTensor)
_ABSENT = cython.declare(object, object())


@cython.final
@cython.no_gc_clear
@cython.cclass
class Lease:
    """The `history` of an op's outputs. It lives as long as any of them, or any entry that uses one of them.

    When it goes, it takes their `uid`s out of the recorders' tables.
    """

    # Nearly always there is one output and one recorder, so the first pair is kept without a list.
    table: dict
    key: object
    others: list

    def __dealloc__(self) -> None:
        if self.table:
            self.table.pop(self.key, None)
        if self.others is not None:
            for table, key in self.others:
                table.pop(key, None)


@cython.cfunc
def _lodge(table: dict, output: Tensor, value: Any, lease: Lease | None) -> Any:
    is_fresh: cython.bint = output._uid is None
    key = output.identity()
    if not is_fresh and key in table:
        return None
    table[key] = value
    if (earlier := output.history) is not None:
        lease = earlier
    elif lease is None:
        output.history = lease = Lease.__new__(Lease)
        lease.table, lease.key = table, key
        return key
    else:
        output.history = lease
    if lease.others is None:
        lease.others = []
    elif earlier is not None and not (lease.others[0][0] and lease.others[-1][0]):
        # A tensor that outlives many recorders must not collect their emptied tables.
        lease.others = [pair for pair in lease.others if pair[0]]
    lease.others.append((table, key))
    return key


@cython.ccall
def lodge(table: dict, outputs: tuple, values: tuple) -> list:
    """Files a value under each output's `uid` for as long as any of the outputs matters, and returns the `uid`s.

    An output that the table knows already, because the op handed back one of its inputs, is left out with a None.
    """
    shared: Lease = None
    keys: list = []
    index: cython.Py_ssize_t
    for index in range(len(outputs)):
        output: Tensor = outputs[index]
        is_new: cython.bint = output.history is None
        keys.append(_lodge(table, output, values[index], shared))
        if is_new and shared is None:
            shared = output.history
    return keys


@cython.ccall
def outline(tensor: Any) -> Any:
    """What is kept of a tensor when only its shape matters: its dims, or the tensor itself if they are not known.

    The gradient of a handle is shaped like what it refers to, so a handle is kept too.
    """
    if type(tensor) is tuple:
        return tuple([outline(item) for item in tensor])
    is_eager: cython.bint = type(tensor) is EagerTensor
    dtype = cython.cast(Tensor, tensor).dtype if is_eager else tensor.dtype
    if dtype is _RESOURCE or dtype is _VARIANT:
        return tensor
    if is_eager:
        return cython.cast(EagerTensor, tensor).sizes()
    return tensor.known_dims if tensor.spec.is_concrete else tensor


@cython.cfunc
@cython.inline
def _is_trainable(dtype: Any) -> cython.bint:
    return dtype is _FLOAT32 or dtype is _RESOURCE or dtype in _TRAINABLE


@cython.final
@cython.cclass
class Formula:
    """A function of the upstream gradient and of `picks` from the forward op. None passes the gradient on.

    Given the `op`, which vouches that the function does nothing but call ops, it is `Replayed`.
    """

    def __init__(self, function: Any, picks: tuple, op: Any = None) -> None:
        if len(picks) > 12:
            raise ValueError("A formula can ask for 12 things at most")
        self.function, self.count, self.names = function, len(picks), tuple([which for _, which in picks])
        self.out_position = self.wanted_position = -1
        for index, (kind, which) in enumerate(picks):
            self.kinds[index], self.places[index] = kind, which if type(which) is int else 0
            if kind == OUT:
                self.out_position = index
            elif kind == WANTED:
                self.wanted_position = index
        if op is not None:
            by_value = [index for index, (kind, which) in enumerate(picks, 1) if kind == INPUT and op.by_value[which]]
            self.replayed = Replayed(function, by_value)

    @cython.cfunc
    def keep(self, op: Any, args: tuple, attrs: dict, outputs: tuple, single: cython.bint) -> list:
        """The function's arguments after the gradient."""
        kept: list = []
        index: cython.int
        for index in range(self.count):
            kind: cython.int = self.kinds[index]
            if kind == _INPUT:
                kept.append(args[self.places[index]])
            elif kind == _ATTR:
                kept.append(attrs[self.names[index]])
            elif kind == _INPUT_LIKE:
                kept.append(outline(args[self.places[index]]))
            elif kind == _OUT:
                # An entry that held its own outputs would never see them die.
                kept.append(_twin(outputs[0], None) if single else _twins(outputs, None))
            elif kind == _OUT_LIKE:
                kept.append(outline(outputs[0] if single else outputs))
            elif kind == _INPUT_DTYPE:
                kept.append(args[self.places[index]].dtype)
            elif kind == _INPUT_LENGTH:
                kept.append(raw.TensorListLength(args[self.places[index]]))
            else:
                kept.append(attrs if kind == _ATTRS else args if kind == _ARGS else op if kind == _OP else None)
        return kept

    @cython.cfunc
    def apply(self, kept: list, upstream: Any, lease: Any, wanted: Any, single: cython.bint) -> Any:
        if self.wanted_position >= 0:
            kept = kept.copy()
            kept[self.wanted_position] = wanted
        if self.replayed is not None and (result := self.replayed.replay(upstream, kept)) is not None:
            return result
        if self.out_position >= 0:
            kept, out = kept.copy(), kept[self.out_position]
            kept[self.out_position] = _twin(out, lease) if single else _twins(out, lease)
        return self.function(upstream, *kept)


@cython.cfunc
def _twin(output: Any, lease: Any) -> Any:
    if type(output) is EagerTensor:
        twin = cython.cast(EagerTensor, output).twin()
        twin.history = lease
        return twin
    return output


@cython.cfunc
def _twins(outputs: tuple, lease: Any) -> tuple:
    return tuple([_twin(output, lease) for output in outputs])


@cython.final
@cython.cclass
class Rule:
    """How an op is differentiated: by a `Formula` or None for each input, or by one `joint` formula for them all.

    With `single`, formulas get the one output and its gradient rather than sequences of them. With `broadcasts`, their
    results are summed back to the inputs' shapes. With `sparse`, they accept indexed slices. With `zeros`, an output
    that has no gradient gets zeros rather than None. With `insistent`, they run even if no source lies behind the op.
    """

    def __init__(
        self,
        partials: tuple,
        joint: Any,
        single: cython.bint,
        broadcasts: cython.bint = False,
        sparse: cython.bint = False,
        zeros: cython.bint = True,
        insistent: cython.bint = False,
    ) -> None:
        self.partials, self.joint, self.single = partials, joint, single
        self.broadcasts, self.sparse, self.zeros, self.insistent = broadcasts, sparse, zeros, insistent


@cython.final
@cython.cclass
class Edge:
    """From an entry to the input at `position`, which `producer` made (None if it is only watched)."""

    #: Whether a gradient can pass.
    open: bool


@cython.final
@cython.cclass
class Entry:
    """One op on a tape. One that is not `live` came by way of integers, and only serves to explain a None."""

    #: Counts the tape's entries.
    serial: Any
    #: The op's node, or else where the user's code ran it if that is known.
    origin: Any
    #: The `uid` of the output if the rule is `single`, and else a list of them.
    keys: Any

    @cython.cfunc
    def release(self) -> cython.void:
        """Lets go of every tensor."""
        edge: Edge
        self.kept = self.blanks = None
        for edge in self.edges:
            edge.kept = edge.like = edge.lease = None


@cython.final
@cython.no_gc_clear
@cython.cclass
class Recording(Recorder):
    """The recorder behind a tape. `table` maps each tensor's `uid` to the entry that made it, or None for a watch."""

    table = cython.declare(dict, visibility="readonly")
    variables = cython.declare(list, visibility="readonly")
    paused = cython.declare(cython.bint, visibility="public")
    #: If set, tells the origin of an eager op.
    locate = cython.declare(object, visibility="public")
    rules: Any
    calculus: Any
    watches_variables: cython.bint
    count: cython.Py_ssize_t

    def __init__(self, rules: Any, calculus: Any, watches_variables: cython.bint) -> None:
        self.table, self.variables = {}, []
        self.rules, self.calculus, self.watches_variables = rules, calculus, watches_variables

    def __dealloc__(self) -> None:
        if self.table:  # Tensors that outlive the recording refer to it.
            self.table.clear()

    def watch(self, tensor: Any) -> None:
        """Makes a tensor a possible source."""
        if not self.follows(tensor):
            self.table[tensor.uid] = None

    @cython.ccall
    def follows(self, tensor: Any) -> cython.bint:
        """Whether the tensor is watched and has a trainable dtype. Asking about a variable counts as accessing it."""
        producer = self._producer(tensor, tensor.uid)
        return (
            producer is not _ABSENT
            and _is_trainable(tensor.dtype)
            and (producer is None or cython.cast(Entry, producer).live)
        )

    @cython.cfunc
    def _producer(self, tensor: Tensor, key: Any) -> Any:
        producer = self.table.get(key, _ABSENT)
        if (
            producer is _ABSENT
            and self.watches_variables
            and tensor.dtype is _RESOURCE
            and isinstance(tensor, EagerTensor)
        ):
            if type(tensor) is EagerTensor:
                storage = storage_of(cython.cast(EagerTensor, tensor))
                owner = None if storage is None else storage.owner
            else:
                owner = None if tensor.spec.value is None else getattr(tensor.spec.value[()], "owner", None)
            variable = None if owner is None else owner()
            if variable is not None and variable.trainable:
                self.variables.append(variable)
                producer = self.table[key] = None
        return producer

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def note(self, op: Dispatchable, args: tuple, attrs: dict, outputs: tuple, rule: Any) -> cython.int:
        """Makes an entry for an op if it has a watched input."""
        if self.paused or not outputs:
            return 0
        edges: list = None
        edge: Edge
        inputs = _flat(args)
        live: cython.bint = False
        position: cython.Py_ssize_t
        for position in range(len(inputs)):
            tensor: Tensor = inputs[position]
            key = tensor.identity()
            producer = self._producer(tensor, key)
            if producer is _ABSENT:
                continue
            edge = Edge.__new__(Edge)
            edge.key, edge.dtype, edge.lease, edge.position = key, tensor.dtype, tensor.history, position
            edge.producer = producer
            edge.open = _is_trainable(edge.dtype) and (producer is None or edge.producer.live)
            live = live or edge.open
            if edges is None:
                edges = [edge]
            else:
                edges.append(edge)
        if edges is None:
            return 0
        entry: Entry = Entry.__new__(Entry)
        self.count += 1
        entry.op, entry.edges, entry.live, entry.serial, entry.arity = op, edges, live, self.count, len(inputs)
        first = outputs[0]
        if live:
            entry.rule = self._rule_of(op) if rule is None else rule
        if live and entry.rule.single:
            entry.keys = _lodge(self.table, first, entry, None)
        else:
            entry.keys = lodge(self.table, outputs, (entry,) * len(outputs))
        if type(first) is _SYMBOLIC:
            entry.origin = first.op
        elif self.locate is not None:
            entry.origin = self.locate()
        if live:
            _keep(entry, inputs, args, attrs, outputs)
        return 0

    @cython.cfunc
    def _rule_of(self, op: Dispatchable) -> Any:
        rule = cython.cast(dict, self.rules).get(op)  # Quicker than by way of `__missing__`.
        return self.rules[op] if rule is None else rule

    def reached(self, targets: list) -> set:
        """The `uid` of every tensor that a gradient of the targets can get to."""
        entries = walk_from(targets, self.table, self.calculus).entries.values()
        keys = {edge.key for entry in entries for edge in entry.edges if edge.open}
        return keys | {target.uid for target in targets}

    def saved(self, targets: list) -> list:
        """Every tensor that is held for the gradients of the targets."""
        found: list = []
        entry: Entry
        edge: Edge
        for entry in walk_from(targets, self.table, self.calculus).entries.values():
            _collect([entry.kept, entry.blanks], found)
            for edge in entry.edges:
                _collect([edge.kept, edge.like], found)
        return found

    def backward(self, targets: list, seeds: list, sources: list, consume: cython.bint) -> list:
        """Returns the gradient, or None, for each source `uid`. With `consume`, entries are emptied along the way."""
        entry: Entry
        walk = walk_from(targets, self.table, self.calculus)
        walk.aim_at(set(sources))
        index: cython.Py_ssize_t
        for index in range(len(targets)):
            if seeds[index] is not None:
                walk.add(cython.cast(Tensor, targets[index], typecheck=True).identity(), seeds[index])
        if consume:
            others = self.table.values() if len(walk.order) < self.count else ()
            idle = [entry for entry in others if entry is not None and not walk.includes(entry)]
            self.table.clear()
            for entry in idle:
                entry.release()
        walk.run(consume)
        return [walk.total(key) for key in sources]


@cython.cfunc
def _flat(args: tuple) -> tuple:
    for arg in args:
        if type(arg) is tuple:
            return tuple(flatten(args))
    return args


@cython.cfunc
def _collect(value: Any, found: list) -> cython.void:
    if type(value) is list or type(value) is tuple:
        for item in value:
            _collect(item, found)
    elif isinstance(value, Tensor):
        found.append(value)


@cython.cfunc
def _keep(entry: Entry, inputs: tuple, args: tuple, attrs: dict, outputs: tuple) -> cython.void:
    """Saves what the formulas of the open edges ask for, and closes the edges that have none."""
    rule = entry.rule
    edge: Edge
    passable: cython.bint = False
    for edge in entry.edges:
        if edge.open and rule.joint is None:
            edge.formula = rule.partials[edge.position] if edge.position < len(rule.partials) else None
            if edge.formula is None:
                edge.open = False
            elif edge.formula.function is not None:
                edge.kept = edge.formula.keep(entry.op, args, attrs, outputs, rule.single)
                entry.keeps_outputs |= edge.formula.out_position >= 0
        if edge.open:
            passable = True
            if rule.broadcasts:
                edge.like = outline(inputs[edge.position])
    if passable and rule.joint is not None:
        entry.kept = rule.joint.keep(entry.op, args, attrs, outputs, rule.single)
        entry.keeps_outputs = rule.joint.out_position >= 0
    if passable and rule.zeros and not rule.single:
        entry.blanks = [(outline(output), output.dtype) if output.dtype in _TRAINABLE else None for output in outputs]
