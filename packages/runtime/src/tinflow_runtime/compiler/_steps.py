"""The loop that walks a plan's table of steps without the GIL, and the thread pool behind it. Compiled by Cython.

A step is `STEP_WORDS` integers, of which the first is its kind:

| Kind | Further words |
|---|---|
| `RUN` | function, parameters, extent per group; for the first of a chain also a `Share` |
| `BUNDLE` | three unused words, and a `Share` |
| `MOVE` | source slot and offset, destination slot and offset, bytes |
| `JUMP` | target |
| `JUMP_UNLESS` | target, then slot and offset of a boolean |
| `HOST`, `END` | |

The kernels of a chain, which are consecutive `RUN` steps, take each unit in turn while it is in the cache. So do the
chains that follow a `BUNDLE`. A share is the groups, those in a unit, the most threads, and the length in steps.
"""

from __future__ import annotations

import cython
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.string import memmove
from cython.cimports.posix.time import CLOCK_MONOTONIC, clock_gettime, timespec
from cython.cimports.tinflow_runtime.compiler import _system as system

STEP_WORDS = 8
RUN, BUNDLE, MOVE, JUMP, JUMP_UNLESS, HOST, END = range(7)
#: The slots that every call has: one that holds 0, for absolute addresses, the status words, and the arena.
ABSOLUTE_SLOT, STATUS_SLOT, ARENA_SLOT, FIRST_FREE_SLOT = range(4)
MOST_THREADS = 256

_Words = cython.typedef(cython.pointer(int64_t))
# A `RUN` or `BUNDLE` step.
_Run = cython.struct(
    kind=int64_t,
    function=int64_t,
    parameters=int64_t,
    per_group=int64_t,
    groups=int64_t,
    unit=int64_t,
    most_threads=int64_t,
    length=int64_t,
)
_Runs = cython.typedef(cython.pointer(_Run))
_RUN = cython.declare(int64_t, RUN)
_BUNDLE = cython.declare(int64_t, BUNDLE)
_MOVE = cython.declare(int64_t, MOVE)
_JUMP = cython.declare(int64_t, JUMP)
_JUMP_UNLESS = cython.declare(int64_t, JUMP_UNLESS)
_SPIN_NANOSECONDS = cython.declare(int64_t, 500_000)
_PAUSE_NANOSECONDS = cython.declare(int64_t, 20_000_000)

# Shared words are 16 apart, so that each has its cache lines to itself. The ticket is odd while a job is open.
_shared = cython.declare(int64_t[16 * (8 + 256)])
_ticket = cython.declare(_Words, _shared + 16)
_working = cython.declare(_Words, _shared + 32)
_sleeping = cython.declare(_Words, _shared + 48)
_taken = cython.declare(_Words, _shared + 64)
_claimed = cython.declare(_Words, _shared + 96)
_job = cython.declare(_Words, _ticket + 1)

_threads = cython.declare(int64_t, 1)
_started = cython.declare(int64_t, 1)
_hint = cython.declare(system.Hint, cython.NULL)
_mutex = cython.declare(system.pthread_mutex_t)
_wake = cython.declare(system.pthread_cond_t)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _now() -> int64_t:
    time = cython.declare(timespec)
    clock_gettime(CLOCK_MONOTONIC, cython.address(time))
    return time.tv_sec * 1_000_000_000 + time.tv_nsec


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _load(word: _Words) -> int64_t:
    return system.atomic_load(word, system.SEQUENTIAL)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add(word: _Words, amount: int64_t) -> int64_t:
    return system.atomic_add(word, amount, system.SEQUENTIAL)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _relax(spins: int64_t) -> cython.void:
    # Without yielding, a spinning thread could keep the one it waits for off their shared core.
    if spins & 63 == 63:
        system.sched_yield()
    else:
        _hint()


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _run_chain(
    step: _Runs, slots: _Words, first: int64_t, last: int64_t, bundle: int64_t, thread: int64_t
) -> cython.void:
    """Takes a range of a chain's groups through its kernels, a unit at a time."""
    while first < last:
        end: int64_t = min(first + step.unit, last)
        member: _Runs = step
        while member < step + step.length:
            kernel = cython.cast(system.KernelFunction, member.function)
            parameters = cython.cast(_Words, member.parameters)
            kernel(slots, parameters, first * member.per_group, end * member.per_group, first, bundle, thread)
            member += 1
        first = end


@cython.cfunc
@cython.nogil
@cython.cdivision(True)
@cython.exceptval(check=False)
def _run_unit(step: _Runs, slots: _Words, first: int64_t, last: int64_t, thread: int64_t, times: _Words) -> cython.void:
    """Runs at most one unit of a chain or a bundle. Any `times` begin with this step's."""
    position: int64_t = 1 if step.kind == _BUNDLE else 0
    while position < step.length:
        chain: _Runs = step + position
        scale: int64_t = chain.groups // step.groups
        if times:
            times[position] -= _now()
        _run_chain(chain, slots, first * scale, last * scale, first, thread)
        if times:
            times[position] += _now()
        position += chain.length


@cython.cfunc
@cython.nogil
@cython.cdivision(True)
@cython.exceptval(check=False)
def _work(thread: int64_t, times: _Words) -> cython.void:
    """Takes this thread's share of the groups, which its cache is likely to hold, and then helps the others."""
    step = cython.cast(_Runs, _job[0])
    threads: int64_t = _job[2]
    size: int64_t = step.unit
    # Shares begin on the same boundaries as units do, as far as vectors and cache lines care.
    boundary: int64_t = min(size & -size, 64)
    turn: int64_t
    first: int64_t
    for turn in range(threads if thread < threads else 0):
        owner: int64_t = (thread + turn) % threads
        start: int64_t = step.groups * owner // threads & -boundary
        stop: int64_t = step.groups * (owner + 1) // threads & -boundary if owner + 1 < threads else step.groups
        while (first := start + _add(_claimed + 16 * owner, size)) < stop:
            _run_unit(step, cython.cast(_Words, _job[1]), first, min(first + size, stop), thread, times)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _worker(argument: cython.p_void) -> cython.p_void:
    seen: int64_t = 0
    while True:
        spins: int64_t = 0
        deadline: int64_t = _now() + _SPIN_NANOSECONDS
        while _load(_ticket) == seen:
            spins += 1
            _relax(spins)
            if spins & 63 == 0 and _now() > deadline:
                system.pthread_mutex_lock(cython.address(_mutex))
                _add(_sleeping, 1)
                while _load(_ticket) == seen:
                    system.pthread_cond_wait(cython.address(_wake), cython.address(_mutex))
                _add(_sleeping, -1)
                system.pthread_mutex_unlock(cython.address(_mutex))
        seen = _load(_ticket)
        if seen & 1:
            # The caller closes a job and then waits for those at work, so a job seen open from here stays valid.
            _add(_working, 1)
            if _load(_ticket) == seen:
                _work(cython.cast(int64_t, argument), cython.NULL)
            _add(_working, -1)


@cython.cfunc
@cython.nogil
@cython.cdivision(True)
@cython.exceptval(check=False)
def _run_in_parallel(step: _Runs, slots: _Words, times: _Words) -> cython.void:
    """The caller never waits for a worker that has not started: it takes that worker's units itself."""
    global _started
    handle = cython.declare(system.pthread_t)
    threads: int64_t = min(_threads, (step.groups + step.unit - 1) // step.unit, step.most_threads)
    while _started < threads and not system.pthread_create(
        cython.address(handle), cython.NULL, _worker, cython.cast(cython.p_void, _started)
    ):
        system.pthread_detach(handle)
        _started += 1
    _job[0], _job[1], _job[2] = cython.cast(int64_t, step), cython.cast(int64_t, slots), threads
    index: int64_t
    for index in range(threads):
        _claimed[16 * index] = 0
    _add(_ticket, 1)
    if _load(_sleeping):
        system.pthread_mutex_lock(cython.address(_mutex))
        system.pthread_cond_broadcast(cython.address(_wake))
        system.pthread_mutex_unlock(cython.address(_mutex))
    _work(0, times)
    _add(_ticket, 1)
    index = 0
    while _load(_working):
        index += 1
        _relax(index)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _run(step: _Runs, slots: _Words, times: _Words) -> cython.void:
    # The pool serves one plan at a time. Any other runs on its caller's thread.
    if step.most_threads > 1 and _threads > 1 and not system.atomic_swap(_taken, 1, system.SEQUENTIAL):
        _run_in_parallel(step, slots, times)
        system.atomic_store(_taken, 0, system.SEQUENTIAL)
    elif step.kind == _RUN and not times:
        _run_chain(step, slots, 0, step.groups, 0, 0)
    else:
        first: int64_t = 0
        while first < step.groups:
            _run_unit(step, slots, first, min(first + step.unit, step.groups), 0, times)
            first += step.unit


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _walk(table: _Words, slots: _Words, position: int64_t, times: _Words) -> int64_t:
    status = cython.cast(_Words, slots[1])
    jumps: int64_t = 0
    deadline: int64_t = 0
    while not status[0]:
        step: _Words = table + 8 * position
        if step[0] in (_RUN, _BUNDLE):
            run = cython.cast(_Runs, step)
            _run(run, slots, times + position if times else times)
            position += run.length
            jumps += 64 if run.most_threads > 1 else 0
        elif step[0] == _MOVE:
            memmove(
                cython.cast(cython.p_void, slots[step[3]] + step[4]),
                cython.cast(cython.p_void, slots[step[1]] + step[2]),
                step[5],
            )
            position += 1
        elif step[0] == _JUMP:
            is_backward: cython.bint = step[1] < position
            position = step[1]
            jumps += 1
            if is_backward and jumps >= 64:
                jumps = 0
                deadline = deadline or _now() + _PAUSE_NANOSECONDS
                if _now() > deadline:
                    break
        elif step[0] == _JUMP_UNLESS:
            position = position + 1 if cython.cast(cython.p_char, slots[step[2]] + step[3])[0] else step[1]
        else:
            break
    return position


def walk(table: int64_t, slots: int64_t, position: int64_t, times: int64_t, brief: cython.bint) -> int:
    """Runs steps from `position` on, and returns the position of the first that it has not run.

    It stops at `HOST` and `END`, after a failed check, and periodically at the top of a loop, so that signals are
    handled. `times`, unless it is 0, is the address of a count of nanoseconds that this thread spends in each chain. A
    `brief` plan keeps the GIL, since it would take longer to get that back from another thread than to finish.
    """
    steps, addresses, counts = cython.cast(_Words, table), cython.cast(_Words, slots), cython.cast(_Words, times)
    if brief:
        position = _walk(steps, addresses, position, counts)
    else:
        with cython.nogil:
            position = _walk(steps, addresses, position, counts)
    return position


def configure(threads: int, hint: int64_t) -> None:
    """Sets how many threads share a step, the caller included, and the function that they call while spinning."""
    global _threads, _hint
    _hint = cython.cast(system.Hint, hint)
    _threads = min(threads, MOST_THREADS)


def reset() -> None:
    """Forgets the workers. A forked child has none, and starts its own when it needs them."""
    global _started
    _started = 1
    _ticket[0] = _working[0] = _sleeping[0] = _taken[0] = 0
    system.pthread_mutex_init(cython.address(_mutex), cython.NULL)
    system.pthread_cond_init(cython.address(_wake), cython.NULL)


reset()
