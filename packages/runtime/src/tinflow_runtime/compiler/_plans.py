"""What a compiled function does on every call: find the plan, bind its buffers, walk it. Compiled by Cython."""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy
from cython.cimports.tinflow_runtime.core._blocks import copy, new_array, new_block
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, wrap
from cython.cimports.tinflow_runtime.core._variables import Storage, WriteLock, storage_of

from tinflow_env.errors import AbortedError, ResourceExhaustedError
from tinflow_runtime.compiler._steps import END, FIRST_FREE_SLOT, HOST, STEP_WORDS, walk
from tinflow_runtime.core.capsules import is_imported

cnp.import_array()

_Words = cython.typedef(cython.pointer(int64_t))
_walk = cython.declare(object, walk)
_FIRST = cython.declare(cython.Py_ssize_t, FIRST_FREE_SLOT)
_STEP_WORDS = cython.declare(int64_t, STEP_WORDS)
_END = cython.declare(int64_t, END)
_HOST = cython.declare(int64_t, HOST)


@cython.final
@cython.cclass
class Form:
    """The dtype and shape of an array that a plan makes."""

    shape: tuple
    _dims: cnp.npy_intp[64]
    _type: cython.int
    _nbytes: cython.size_t

    def __init__(self, dtype: Any, shape: tuple, nbytes: int) -> None:
        if nbytes >= 1 << 62:
            raise ResourceExhaustedError(f"cannot allocate a tensor of shape {list(shape)}")
        self.shape, self._type, self._nbytes = shape, dtype.numpy.num, nbytes
        for axis, size in enumerate(shape):
            self._dims[axis] = size

    @cython.cfunc
    def new(self) -> cnp.ndarray:
        return new_array(len(self.shape), self._dims, self._type, self._nbytes)


@cython.cfunc
def _dense(array: cnp.ndarray) -> cnp.ndarray:
    return array if cnp.PyArray_ISCARRAY_RO(array) else copy(array)


@cython.cfunc
def _array(tensor: Any) -> cnp.ndarray:
    return cython.cast(EagerTensor, tensor).array if type(tensor) is EagerTensor else tensor.array


@cython.cfunc
def _cell_of(tensor: Any) -> Storage:
    """The variable behind a handle, if there is one."""
    return storage_of(tensor) if type(tensor) is EagerTensor or _array(tensor) is not None else None


@cython.cfunc
def _cells_at(args: tuple, positions: Any, cells: list) -> list:
    for position in positions:
        if (cell := _cell_of(args[position])) is not None:
            cells.append(cell)
    return cells


@cython.ccall
def signature(args: tuple, by_value: tuple) -> bytes:
    """What a plan depends on: dtypes, shapes, which handles share a variable, and the values at `by_value`."""
    words = cython.declare(int64_t[512])
    used: cython.Py_ssize_t = 0
    full: list = []
    cells: dict = None
    for tensor in args:
        array: cnp.ndarray = _array(tensor)
        kind: int64_t = cnp.PyArray_TYPE(array)
        if kind == cnp.NPY_OBJECT:
            cell = _cell_of(tensor)
            if cell is None or cell.array is None:
                kind = -cython.cast(int64_t, tensor.dtype.as_datatype_enum)
            else:
                if cells is None:
                    cells = {}
                array = cell.array
                kind = cnp.PyArray_TYPE(array) | (cython.cast(int64_t, cells.setdefault(cell, len(cells))) + 1) << 16
        rank: cython.int = cnp.PyArray_NDIM(array)
        if used + 2 + rank > 512:
            full.append(PyBytes_FromStringAndSize(cython.cast(cython.p_char, words), used * 8))
            used = 0
        words[used], words[used + 1] = kind, rank
        if rank:
            memcpy(words + used + 2, cnp.PyArray_DIMS(array), rank * 8)
        used += 2 + rank
    key = PyBytes_FromStringAndSize(cython.cast(cython.p_char, words), used * 8)
    if by_value:
        full += [args[position].array.tobytes() for position in by_value if decides_shapes(args[position])]
    return b"".join([*full, key]) if full else key


@cython.ccall
def decides_shapes(tensor: Any) -> cython.bint:
    """Whether a tensor computed from shapes alone is worth specialising on."""
    return tensor.dtype.kind in "biuf" and tensor.array.size <= 64


@cython.cclass
class Runnable:
    """The part of a `Plan` that runs on every call.

    A call's arrays, each in a slot, are the `sources` among its arguments (of the given `sizes`), then what the
    `preludes` have derived, then the `fresh` ones. `written` has the positions of the variables that change.
    Each of the `results` is a constant array, the index of one of those, or the complement of an argument's position,
    followed by a new shape (or None) and a dtype.

    `check_states` and `step_states` describe the safepoints, by a check's number less one and by a step's position.
    Each maps the slot of every variable that has been assigned there to the slot and offset of its value.
    """

    table = cython.declare(cnp.ndarray, visibility="public")
    arena_bytes = cython.declare(cython.size_t, visibility="public")
    brief = cython.declare(cython.bint, visibility="public")
    sources = cython.declare(tuple, visibility="public")
    sizes = cython.declare(tuple, visibility="public")
    written = cython.declare(frozenset, visibility="public")
    preludes = cython.declare(tuple, visibility="public")
    fresh = cython.declare(tuple, visibility="public")
    results = cython.declare(tuple, visibility="public")
    check_states = cython.declare(tuple, visibility="public")
    step_states = cython.declare(dict, visibility="public")
    #: The address of a count of nanoseconds for each step, or 0.
    times = cython.declare(int64_t, visibility="public")

    def __call__(self, args: tuple) -> tuple:
        return self.run(args)

    @cython.ccall
    def run(self, args: tuple) -> tuple:
        """Returns the result tensors."""
        arrays = self._run_with_variables(args) if self.written else self.compute(args, None)
        outputs: list = []
        for source, shape, dtype in self.results:
            array = source if type(source) is not int else arrays[source] if source >= 0 else args[~source].array
            outputs.append(wrap(array if shape is None else array.reshape(shape), dtype))
        return tuple(outputs)

    @cython.cfunc
    def _run_with_variables(self, args: tuple) -> list:
        read = _cells_at(args, self.sources, [])
        for prelude in self.preludes:
            _cells_at(args, cython.cast(Prelude, prelude).plan.sources, read)
        lock = WriteLock(_cells_at(args, self.written, []), read, True)
        lock.acquire()
        try:
            return self.compute(args, lock)
        finally:
            lock.release()

    @cython.cfunc
    def compute(self, args: tuple, lock: WriteLock | None) -> list:
        """Walks the plan, and returns all of its arrays. `lock` is held on the variables that change, if any."""
        arrays: list = []
        form: Form
        for position in self.sources:
            tensor = args[position]
            cell = _cell_of(tensor)
            if cell is None:
                arrays.append(_dense(_array(tensor)))
                continue
            # Calls through the class skip Cython's search for an override.
            is_written: cython.bint = position in self.written
            array: cnp.ndarray = Storage.get_unshared_array(cell) if is_written else _dense(Storage.get_array(cell))
            if cnp.PyArray_SIZE(array) != self.sizes[len(arrays)]:
                raise AbortedError(f"another thread changed the shape of variable {cell.name!r} during the call")
            arrays.append(array)
        for prelude in self.preludes:
            arrays += cython.cast(Prelude, prelude).derived(args)
        for form in self.fresh:
            arrays.append(form.new())

        status = cython.declare(int64_t[2])
        status[0] = 0
        arena = new_block(self.arena_bytes)
        slots = cython.cast(_Words, malloc((_FIRST + len(arrays)) * 8))
        if slots == cython.NULL:
            raise MemoryError
        try:
            slots[0], slots[1], slots[2] = (
                0,
                cython.cast(int64_t, cython.address(status[0])),
                cython.cast(int64_t, arena.address),
            )
            index: cython.Py_ssize_t
            for index in range(len(arrays)):
                slots[_FIRST + index] = cython.cast(int64_t, cnp.PyArray_DATA(arrays[index]))
            position_reached: int64_t = self._advance(slots, 0)
            if status[0] or self._get_step_kind(position_reached) != _END:
                self._resume(position_reached, slots, _Suspension(self, args, arrays, lock))
        finally:
            free(slots)
        return arrays

    @cython.cfunc
    def _advance(self, slots: _Words, position: int64_t) -> int64_t:
        table = cython.cast(int64_t, cnp.PyArray_DATA(self.table))
        return _walk(table, cython.cast(int64_t, slots), position, self.times, self.brief)

    @cython.cfunc
    def _get_step_kind(self, position: int64_t) -> int64_t:
        return cython.cast(_Words, cnp.PyArray_DATA(self.table))[position * _STEP_WORDS]

    @cython.cfunc
    def _resume(self, position: int64_t, slots: _Words, suspension: _Suspension) -> cython.void:
        """Finishes a walk that has stopped at a safepoint."""
        status = cython.cast(_Words, slots[1])
        suspension.slots = slots
        try:
            while not status[0]:
                if (kind := self._get_step_kind(position)) == _END:
                    suspension.enter({})  # Every variable has its final value in the call's own array.
                    return
                suspension.enter(self.step_states[position])
                PyErr_CheckSignals()
                if kind == _HOST:
                    cython.cast(object, self).call_host(position, cython.cast(int64_t, slots))
                    position += 1
                suspension.leave()
                position = self._advance(slots, position)
            suspension.enter(self.check_states[status[0] - 1])
            raise cython.cast(object, self).failed_check(status[0], status[1])
        finally:
            suspension.finish()


@cython.final
@cython.cclass
class _Suspension:
    """Gives the variables of a call that is at a safepoint the values that eager execution has there.

    That is done when the call ends early, and when a signal handler reads one. It runs no bytecode, so a second
    signal cannot leave it half done.
    """

    slots: _Words
    _state: dict
    _lock: WriteLock
    #: The slot, the storage and the call's own array of each variable that changes.
    _variables: list
    _is_published: cython.bint

    def __init__(self, plan: Runnable, args: tuple, arrays: list, lock: WriteLock | None) -> None:
        self._state, self._lock, self._variables = {}, lock, []
        for index, position in enumerate(plan.sources if lock is not None else ()):
            if position in plan.written:
                self._variables.append((_FIRST + index, _cell_of(args[position]), arrays[index]))

    @cython.cfunc
    def enter(self, state: dict) -> cython.void:
        self._state, self._is_published = state, False
        if self._lock is not None:
            self._lock.publish = self.publish_copies

    def publish_copies(self) -> None:
        """Stores copies of the values, since the call may go on to change its own arrays."""
        if not self._is_published:
            self._store_values(copies_all=True)
            self._is_published = True

    @cython.cfunc
    def leave(self) -> cython.void:
        if self._lock is not None and self._lock.is_superseded:
            raise AbortedError("a signal handler assigned a variable that this call assigns, so the call has stopped")

    @cython.cfunc
    def finish(self) -> cython.void:
        if self._lock is not None:
            self._lock.publish = None
            if not self._lock.is_superseded:
                self._store_values(copies_all=False)

    @cython.cfunc
    def _store_values(self, copies_all: cython.bint) -> cython.void:
        array: cnp.ndarray
        values: list = []
        for variable_slot, _, array in self._variables:
            slot, offset = self._state.get(variable_slot, (variable_slot, 0))
            if copies_all or slot != variable_slot:
                array = copy(array)
                address: int64_t = self.slots[slot] + offset
                memcpy(cnp.PyArray_DATA(array), cython.cast(cython.p_void, address), cnp.PyArray_NBYTES(array))
            values.append(array)
        for index, (_, cell, _) in enumerate(self._variables):
            cell.array = values[index]
            cell.version += 1


def window(slots: int64_t, slot: cython.Py_ssize_t, offset: int64_t, dtype: Any, size: cnp.npy_intp) -> Any:
    """A flat array over one buffer of a running plan. It must not outlive the step that it is made for."""
    address = cython.cast(cython.p_void, cython.cast(_Words, slots)[slot] + offset)
    return cnp.PyArray_SimpleNewFromData(1, cython.address(size), dtype.numpy.num, address)


@cython.final
@cython.cclass
class Prelude:
    """A plan over weights alone, whose results are kept until one of those is replaced or changed."""

    __weakref__ = cython.declare(object)
    plan = cython.declare(Runnable, visibility="readonly")
    #: What identifies each result.
    digests = cython.declare(tuple, visibility="readonly")
    _state: tuple

    def __init__(self, plan: Runnable, digests: tuple) -> None:
        self.plan, self.digests = plan, digests

    @cython.cfunc
    def derived(self, args: tuple) -> list:
        state = self._state
        if state is None or not self._is_current(args, state[0]):
            self._state = state = None  # The old arrays go first, so that their memory serves again.
            stamps = [_stamp(args[position]) for position in self.plan.sources]
            arrays = self.plan.compute(args, None)
            self._state = state = stamps, arrays[len(arrays) - len(self.plan.fresh) :]
        return state[1]

    @cython.cfunc
    def _is_current(self, args: tuple, stamps: list) -> cython.bint:
        index: cython.Py_ssize_t
        for index in range(len(stamps)):
            tensor = args[self.plan.sources[index]]
            array, version = cython.cast(tuple, stamps[index])
            if _array(tensor) is not array:
                return False
            cell: Storage = None if version is None else _cell_of(tensor)
            if cell is not None and (cell.version != version or cell.writer is not None):
                return False
        return True


@cython.cfunc
def _stamp(tensor: Any) -> tuple:
    cell = _cell_of(tensor)
    if is_imported(tensor.array if cell is None else cell.array):
        return None, None  # Its producer can write at any time, so this matches no later call.
    return tensor.array, None if cell is None else cell.version
