"""Collectives between processes, over MPI."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import zlib
from functools import cache
from typing import Any

import numpy as np

from tinflow_env.errors import AbortedError, DeadlineExceededError, FailedPreconditionError, InvalidArgumentError
from tinflow_runtime.core import Array, dtypes
from tinflow_runtime.execution.collectives import Call, Transport, check_one_sender
from tinflow_runtime.execution.dispatcher import running

# What the launchers of Open MPI, MPICH and Slurm tell each process. An inner launcher's variables come first.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK")
#: With PMIx or a PMI port there is no size variable. These give a lower bound instead.
_MIN_SIZE_VARIABLES = ("MPI_LOCALNRANKS", "SLURM_STEP_NUM_TASKS")
#: Bytes in one MPI call. Before version 4 of the standard, counts are 32-bit integers.
_MAX_MESSAGE_BYTES = 1 << 30
_RECEIVES, _SENDS, _HAS_LEFT = range(3)
_SPIN_SECONDS = 0.002


def launched_by_mpi() -> bool:
    """Whether this process was started by `mpiexec` or the like."""
    return any(name in os.environ for name in _SIZE_VARIABLES + _RANK_VARIABLES)


def _find_launcher_mismatch(world_size: int) -> str | None:
    """Returns the environment variable that contradicts the size of `COMM_WORLD`, if there is one."""
    for name in _SIZE_VARIABLES:
        if name in os.environ:
            return None if int(os.environ[name]) == world_size else name
    min_sizes = {name: int(os.environ.get(name, 0)) + 1 for name in _RANK_VARIABLES}
    min_sizes |= {name: int(os.environ.get(name, 1)) for name in _MIN_SIZE_VARIABLES}
    return next((name for name, min_size in min_sizes.items() if min_size > world_size), None)


class Mpi(Transport):
    """The members are the processes of an MPI job, which must all make the same collectives in the same order.

    Before each one they exchange a few words on what they are about to do. So a process that has left, or has come
    with another shape, gives the others an error where MPI would leave them waiting.
    """

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise FailedPreconditionError(f"MPI is not available ({error}); pip install 'tinflow[mpi]'") from None
        # A library that does not understand its launcher starts each process as a job of its own.
        if name := _find_launcher_mismatch(MPI.COMM_WORLD.size):
            vendor, version = MPI.get_vendor()
            raise FailedPreconditionError(
                f"The launcher set {name}={os.environ[name]}, but MPI_COMM_WORLD has size {MPI.COMM_WORLD.size}. "
                f"Start the job with the mpiexec of the library that mpi4py loaded, {vendor} "
                f"{'.'.join(map(str, version))}, or set MPI4PY_LIBMPI to the library of this launcher."
            )
        self._mpi = MPI
        self._world = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._world.rank, self._world.size
        self._lock = threading.Lock()
        self._broken: str | None = None
        self._unanswered: Any = None
        self._pid = os.getpid()
        self._report_exception, sys.excepthook = sys.excepthook, self._abort
        atexit.register(self._leave)

    def exchange(self, call: Call, value: Array | None, timeout: float | None) -> Array:
        if call.group_size != self.size:
            raise InvalidArgumentError(f"group_size is {call.group_size}, but the MPI job has {self.size} processes")
        with self._lock:
            if self._broken:
                raise AbortedError(self._broken)
            roles, digests = self._announce(_RECEIVES if value is None else _SENDS, call, timeout).T
            if _HAS_LEFT in roles:
                self._broken = f"replica {list(roles).index(_HAS_LEFT)} has exited while the others still need it"
                raise AbortedError(self._broken)
            if len(set(digests)) > 1:
                raise InvalidArgumentError(f"the members of a group disagree: another replica is not at {call}")
            return self._transfer(call, value, roles)

    def _transfer(self, call: Call, value: Any, roles: Array) -> Array:
        if call.kind == "Broadcast":
            check_one_sender(int(np.sum(roles == _SENDS)))
            result = np.empty(call.shape, call.dtype.numpy) if value is None else np.array(value, order="C")
            self._broadcast(result, root=int(np.argmax(roles == _SENDS)))
        elif call.kind == "Gather":
            result = np.empty((self.size * call.shape[0], *call.shape[1:]), call.dtype.numpy)
            if result.nbytes <= _MAX_MESSAGE_BYTES:
                self._world.Allgather(_as_bytes(np.ascontiguousarray(value)), _as_bytes(result))
            else:
                parts = np.split(result, self.size)
                parts[self.rank][...] = value
                for root, part in enumerate(parts):
                    self._broadcast(part, root)
        else:
            # MPI has no 16-bit floats.
            carried = dtypes.float32 if call.dtype.size == 2 else call.dtype
            source = np.asarray(value, carried.numpy, order="C")
            result = np.empty_like(source)
            merge = {"Add": self._mpi.SUM, "Mul": self._mpi.PROD, "Min": self._mpi.MIN, "Max": self._mpi.MAX}
            for chunks in zip(_split_chunks(source), _split_chunks(result), strict=True):
                self._world.Allreduce(*chunks, merge[call.kind])
        return result.astype(call.dtype.numpy, copy=False)

    def _broadcast(self, array: Array, root: int) -> None:
        for chunk in _split_chunks(_as_bytes(array)):
            self._world.Bcast(chunk, root=root)

    def _announce(self, role: int, call: Call | None, timeout: float | None) -> Array:
        own, everyone = np.array([role, zlib.crc32(repr(call).encode())]), np.empty((self.size, 2), np.int64)
        request, started = self._world.Iallgather(own, everyone), time.monotonic()
        # If the wait is given up, MPI still has the buffers, and this process is out of step for good.
        self._unanswered, self._broken = (request, own, everyone), "an earlier collective was interrupted"
        while not request.Test():
            waited = time.monotonic() - started
            if running.cancellation is not None:
                running.cancellation.check()
            if timeout is not None and waited > timeout:
                raise DeadlineExceededError(f"the other replicas did not arrive within {timeout} s")
            if waited < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 20, 0.01))
        self._unanswered = self._broken = None
        return everyone

    def _abort(self, *exception: Any) -> None:
        """Ends the whole job after an uncaught exception."""
        self._report_exception(*exception)
        if os.getpid() == self._pid and self.size > 1:
            self._end_job()

    def _end_job(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        self._world.Abort(1)

    def _leave(self) -> None:
        if os.getpid() != self._pid or self._mpi.Is_finalized():
            return
        if self._unanswered is not None:
            self._end_job()
        if not self._broken:
            self._announce(_HAS_LEFT, None, None)


def _as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _split_chunks(array: Array) -> list[Array]:
    """Returns views of a contiguous array that each fit in one MPI call."""
    elements, length = array.reshape(-1), _MAX_MESSAGE_BYTES // array.itemsize
    return [elements[start : start + length] for start in range(0, array.size, length)]


@cache
def world() -> Mpi:
    """The transport over all processes of the job, which the first call joins."""
    return Mpi()
