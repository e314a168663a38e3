"""The parts of a variable and of its storage that every training step touches. Compiled by Cython."""

from __future__ import annotations

import os
from _thread import allocate_lock
from typing import Any

import cython
from cython.cimports import numpy as cnp
from cython.cimports.cpython.ref import PyObject, _Py_REFCNT
from cython.cimports.tinflow_runtime.core._blocks import copy, is_whole
from cython.cimports.tinflow_runtime.core._conversion import convert
from cython.cimports.tinflow_runtime.core._dispatch import execute, ops
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, Operand, Tensor
from cython.cimports.tinflow_runtime.core._thread_state import PyThreadState_Get, PyThreadState_GetID

from tinflow_env.errors import FailedPreconditionError, InvalidArgumentError

cnp.import_array()

_NO_ATTRS = cython.declare(dict, {})
_allocate_lock = cython.declare(object, allocate_lock)
#: The write locks that are held, in the order of their acquisition.
_held_locks = cython.declare(dict, {})


@cython.cclass
class Storage:
    """The fields of a `Cell`, and those of its operations during which no other thread may run."""

    array: Any
    dtype: Any
    #: A weak reference to the `Variable`, if there is one.
    owner: Any
    #: The innermost `WriteLock` that is held on the variable.
    writer: Any
    #: Advances when a change is complete.
    version: int

    @cython.ccall
    def get_array(self) -> cnp.ndarray:
        """Returns the value, or None if there is none yet. Waits while another thread changes it in place."""
        while self.writer is not None and self.writer.is_in_place:
            lock: WriteLock = self.writer
            if lock.is_owned():
                if lock.publish is not None:
                    lock.publish()
                break
            lock.wait()
        return self.array

    @cython.ccall
    def get_unshared_array(self) -> cnp.ndarray:
        """Returns the value for the lock's holder to change in place, after copying it if it has another holder."""
        if _Py_REFCNT(cython.cast(cython.pointer(PyObject), self.array)) > 1 or not is_whole(self.array):
            self.array = copy(self.array)
        return self.array


@cython.cfunc
def storage_of(handle: EagerTensor) -> Storage:
    """What a variable's handle refers to; None for any other tensor."""
    if cnp.PyArray_TYPE(handle.array) != cnp.NPY_OBJECT or cnp.PyArray_NDIM(handle.array):
        return None
    item = cython.cast(object, cython.cast(cython.pp_void, cnp.PyArray_DATA(handle.array))[0])
    return cython.cast(Storage, item) if isinstance(item, Storage) else None


@cython.cclass
class WriteLock:
    """Excludes other threads' writes to the `written` storages and, if `is_in_place`, their reads too.

    It is acquired once. Waiting for a storage while holding others could deadlock, so acquiring also waits for the
    writers of those in `read`. As a context manager it runs no bytecode, so a signal cannot leave it held. Locks nest
    only when a signal handler writes a variable that the interrupted call is writing.
    """

    is_in_place: bool
    #: Set while the holder is a suspended plan: a function that gives the storages their values at that point.
    publish: Any
    #: Whether a signal handler has assigned one of the storages after `publish`, so that the plan cannot continue.
    is_superseded: bool

    def __init__(self, written: list, read: list, is_in_place: cython.bint = False) -> None:
        self._written, self._read, self.is_in_place = written, read, is_in_place

    def __enter__(self) -> Any:
        self.acquire()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.release()

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_owned(self) -> cython.bint:
        return self._thread == PyThreadState_GetID(PyThreadState_Get())

    @cython.cfunc
    def wait(self) -> cython.void:
        """Returns when the lock has been released."""
        # Allocating can run the cycle collector, and so other threads. Nothing after it can.
        gate = _allocate_lock()
        gates = [gate]
        gate.acquire()
        if self in _held_locks:
            if self._gates is not None:
                gates += self._gates
            self._gates = gates
            gate.acquire()

    @cython.cfunc
    def acquire(self) -> cython.void:
        storage: Storage
        self._thread = PyThreadState_GetID(PyThreadState_Get())
        self._outer_locks = []
        # No other thread can run between the last of these tests and the assignments below.
        while _wait_for_foreign_lock(self._written) or _wait_for_foreign_lock(self._read):
            pass
        for storage in self._written:
            outer_lock: WriteLock = storage.writer
            if outer_lock is not None and outer_lock.is_in_place:
                if self.is_in_place or outer_lock.publish is None:
                    name = cython.cast(object, storage).name
                    raise FailedPreconditionError(f"variable {name!r} is being changed by a call that was interrupted")
                outer_lock.publish()
                outer_lock.is_superseded = True
        _held_locks[self] = None
        for storage in self._written:
            self._outer_locks.append(storage.writer)
            storage.writer = self

    @cython.cfunc
    def release(self) -> cython.void:
        storage: Storage
        for storage in reversed(self._written):
            storage.version += 1
            storage.writer = self._outer_locks.pop()
        del _held_locks[self]
        if self._gates is not None:
            for gate in self._gates:
                gate.release()


@cython.cfunc
def _wait_for_foreign_lock(storages: list) -> cython.bint:
    """Waits for one lock that another thread holds on any of `storages`. Returns whether there was one."""
    storage: Storage
    for storage in storages:
        lock: WriteLock = storage.writer
        if lock is not None and not lock.is_owned():
            lock.wait()
            return True
    return False


@cython.final
@cython.cclass
class InPlaceEdit(WriteLock):
    """A `with` block that has one storage's value to itself, as a C-contiguous array to change in place."""

    def __init__(self, storage: Storage) -> None:
        WriteLock.__init__(self, [storage], [], is_in_place=True)

    def __enter__(self) -> Any:
        self.acquire()
        try:
            return cython.cast(Storage, self._written[0]).get_unshared_array()
        except BaseException:
            self.release()
            raise


def replace_arrays(storages: list, old_arrays: list, new_arrays: list) -> bool:
    """Stores all `new_arrays` if the locked `storages` still have their `old_arrays`. Returns whether they had."""
    index: cython.Py_ssize_t
    for index in range(len(storages)):
        if cython.cast(Storage, storages[index]).array is not old_arrays[index]:
            return False
    for index in range(len(storages)):
        cython.cast(Storage, storages[index]).array = new_arrays[index]
    return True


def _release_foreign_locks() -> None:
    """A forked child has none of the other threads, which would thus never release their locks."""
    lock: WriteLock
    for lock in list(_held_locks)[::-1]:
        if not lock.is_owned():
            lock.release()


os.register_at_fork(after_in_child=_release_foreign_locks)


@cython.cclass
class Mutable(Operand):
    """How a `Variable` is read and assigned to. It has a `name`, and sets `dtype` before `handle`."""

    @property
    def handle(self) -> Any:
        """The resource tensor by which ops refer to the variable."""
        return self._handles[0]

    @handle.setter
    def handle(self, handle: Any) -> None:
        self._handles, self._read_attrs = (handle,), {"dtype": self.dtype}

    @cython.cfunc
    def read(self) -> Tensor:
        return execute(ops["ReadVariableOp"], self._handles, self._read_attrs)[0]

    def read_value(self) -> Tensor:
        """The current value."""
        return self.read()

    def assign(self, value: Any, use_locking: Any = False, name: Any = None, read_value: Any = True) -> Any:
        """Replaces the value."""
        try:
            execute(ops["AssignVariableOp"], (self._handles[0], convert(value, self.dtype)), _NO_ATTRS, name)
        except InvalidArgumentError as error:
            raise ValueError(f"Cannot assign to variable {self.name!r}: {error}") from None
        return self if read_value else None

    def assign_add(self, delta: Any, use_locking: Any = False, name: Any = None, read_value: Any = True) -> Any:
        """Adds to the value."""
        execute(ops["AssignAddVariableOp"], (self._handles[0], self._checked(delta)), _NO_ATTRS, name)
        return self if read_value else None

    def assign_sub(self, delta: Any, use_locking: Any = False, name: Any = None, read_value: Any = True) -> Any:
        """Subtracts from the value."""
        execute(ops["AssignSubVariableOp"], (self._handles[0], self._checked(delta)), _NO_ATTRS, name)
        return self if read_value else None

    def _operand(self, value: Any) -> Tensor:
        return self._checked(value)

    @cython.cfunc
    def _checked(self, value: Any) -> Tensor:
        tensor = convert(value, self.dtype)
        if tensor.dtype is not self.dtype:
            raise ValueError(f"Variable {self.name!r} is {self.dtype.name}, but the update is {tensor.dtype.name}")
        return tensor
