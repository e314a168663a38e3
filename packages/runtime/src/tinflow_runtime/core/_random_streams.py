"""The global seed, and the streams from which stateful random ops take their Philox counters. Compiled by Cython.

As in TensorFlow, eager ops with equal seeds share a sequence, and each random node of a function has its own.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.tinflow_runtime.core._dispatch import current
from cython.cimports.tinflow_runtime.core._tensors import Tensor, wrap

from tinflow_runtime.core import dtypes
from tinflow_runtime.core._dispatch import raw
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.core.engine import Runner
from tinflow_runtime.core.literals import Array
from tinflow_runtime.core.spec import Spec

cnp.import_array()

#: The `seed` and `seed2` attrs of an op, which are Philox's key and the high half of its counter.
Seeds: TypeAlias = tuple[int, int]
#: Philox's key and counter.
Source: TypeAlias = tuple[Tensor, Tensor]

#: The attrs of an op that draws from the system's entropy.
UNSEEDED = (0, 0)
_SEED_LIMIT = 0x7FFF_FFFF
# TensorFlow's substitute for the global seed when only an op has a seed.
_DEFAULT_SEED = 87654321
_UINT64_MASK = 0xFFFF_FFFF_FFFF_FFFF


class _ProcessState:
    """A stream compares `epoch` with its own before it is used, so restarting all of them takes constant time."""

    def __init__(self) -> None:
        self.global_seed: int | None = None
        #: The `random.Random` that gives eager ops their op seeds while there is a global seed.
        self.op_seed_generator: Any = None
        self.epoch = self.restart_epoch = 0
        #: How many blocks the eager ops with each set of seeds and attrs have consumed.
        self.eager_offsets: dict[Hashable, int] = {}
        self.renew_entropy()

    def renew_entropy(self) -> None:
        """Gives the unseeded ops other numbers, as a forked child needs."""
        self.entropy_key = int.from_bytes(os.urandom(8))
        self.entropy_counters = itertools.count()
        self.lock = threading.RLock()
        self.epoch += 1

    def allocate_seeds(self) -> Seeds:
        """Returns seeds that no other draw of this process has."""
        return self.entropy_key, next(self.entropy_counters)


_process = _ProcessState()
os.register_at_fork(after_in_child=_process.renew_entropy)


def get_global_seed() -> int | None:
    """Returns the argument of the last `set_global_seed`."""
    return _process.global_seed


def set_global_seed(seed: int | None) -> None:
    """Replaces the global seed, and restarts the streams."""
    from random import Random

    _process.op_seed_generator, _process.global_seed = Random(seed), seed
    restart_streams()


def restart_streams() -> None:
    """Makes every seeded op outside a session start its sequence again."""
    with _process.lock:
        _process.eager_offsets = {}
        _process.epoch = _process.restart_epoch = _process.epoch + 1


def generate_eager_op_seed() -> int:
    """Returns the next op seed of the sequence that the global seed defines for eager ops."""
    return _process.op_seed_generator.randint(0, _SEED_LIMIT)


def combine_seeds(global_seed: int | None, op_seed: int) -> Seeds:
    """Returns the `seed` and `seed2` attrs of a seeded op."""
    seeds = (_DEFAULT_SEED if global_seed is None else global_seed) % _SEED_LIMIT, op_seed % _SEED_LIMIT
    return (0, _SEED_LIMIT) if seeds == UNSEEDED else seeds


class OpSeed:
    """An op's part of its seeds. As the `stream` attr of a node, it makes the node follow the global seed.

    Unless it `is_explicit`, the value only distinguishes the op from others, and needs a global seed to have effect.
    """

    def __init__(self, value: int, is_explicit: bool) -> None:
        self.value, self.is_explicit = value, is_explicit

    def combine_with(self, global_seed: int | None) -> Seeds:
        """Returns the op's `seed` and `seed2` attrs under `global_seed`."""
        return UNSEEDED if global_seed is None and not self.is_explicit else combine_seeds(global_seed, self.value)


def _resolve_seeds(seeds: Seeds | OpSeed) -> Seeds:
    return seeds.combine_with(_process.global_seed) if isinstance(seeds, OpSeed) else seeds


@cython.cfunc
def _make_words(first: uint64_t, second: uint64_t, count: cnp.npy_intp) -> cnp.ndarray:
    array: cnp.ndarray = cnp.PyArray_EMPTY(1, cython.address(count), cnp.NPY_UINT64, 0)
    words = cython.cast(cython.pointer(uint64_t), cnp.PyArray_DATA(array))
    words[0], words[count - 1] = first, second
    return array


@cython.ccall
def make_source(seeds: Seeds, offset: Any = 0) -> Source:
    """Returns the key and the counter of the block at `offset` in the sequence of `seeds`."""
    key, low, high = seeds[0] & _UINT64_MASK, offset & _UINT64_MASK, seeds[1] & _UINT64_MASK
    return wrap(_make_words(key, key, 1), dtypes.uint64), wrap(_make_words(low, high, 2), dtypes.uint64)


class Stream:
    """The key and counter of one random node. They are a variable, so a compiled draw needs no Python.

    The stream of a session's node is not `restartable`: `restart_streams` leaves it alone, as in TensorFlow.
    """

    def __init__(self, seeds: Seeds | OpSeed, restartable: bool = True) -> None:
        self._seeds, self._restartable = seeds, restartable or isinstance(seeds, OpSeed)
        self._cell = Cell(Spec(dtypes.uint64, (3,)), "random_state")
        self._handle = wrap(self._cell, dtypes.resource)
        self._epoch = _process.epoch
        self._cell.write(self._make_initial_state())

    def _make_initial_state(self) -> Array:
        seeds = _resolve_seeds(self._seeds)
        key, counter = make_source(_process.allocate_seeds() if seeds == UNSEEDED else seeds)
        return np.concatenate([key.array, counter.array])

    def get_state(self) -> Array:
        """Returns a copy of the key and the counter."""
        return self._cell.read().copy()

    def set_state(self, state: Array) -> None:
        """Continues from a `state` that `get_state` has returned."""
        self._cell.write(state.copy())

    def synchronize(self) -> None:
        """Applies a restart or a fork that has happened since the last call."""
        if self._epoch == _process.epoch:
            return
        with self._cell.edit() as state:
            previous_epoch, self._epoch = self._epoch, _process.epoch
            is_restarted = self._restartable and previous_epoch < _process.restart_epoch
            if is_restarted or _resolve_seeds(self._seeds) == UNSEEDED:
                state[:] = self._make_initial_state()

    def reserve(self, block_count: int) -> Source:
        """Returns the key and the counter of the next `block_count` blocks, and advances past them."""
        self.synchronize()
        if current().tracer is None:
            with self._cell.edit() as words:
                key, offset, high = words.tolist()
                words[1] = (offset + block_count) & _UINT64_MASK
            return make_source((key, high), offset)
        state = raw.ReadVariableOp(self._handle, dtype=dtypes.uint64)
        raw.AssignVariableOp(self._handle, state + np.array([0, block_count, 0], np.uint64))
        return state[:1], state[1:]


def reserve_blocks(
    count_blocks: Callable[..., int], operands: tuple, attrs: dict, seeds: Seeds, stream: Stream | OpSeed | None
) -> Source:
    """Returns the key and the counter of an op's next `count_blocks(*operands, **attrs)` blocks.

    Eager ops have no stream of their own. They share a sequence if they agree in their seeds, attrs and dtypes.
    """
    if current().tracer is not None and not isinstance(stream, Stream):
        stream = Stream(stream or seeds)
    if isinstance(stream, Stream):
        return stream.reserve(count_blocks(*operands, **attrs))
    seeds = _resolve_seeds(stream or seeds)
    if seeds == UNSEEDED:
        return make_source(_process.allocate_seeds())
    key = count_blocks, seeds, *attrs.values(), *[item.dtype for item in operands if isinstance(item, Tensor)]
    block_count = count_blocks(*operands, **attrs)
    with _process.lock:
        offset = _process.eager_offsets.get(key, 0)
        _process.eager_offsets[key] = offset + block_count
    return make_source(seeds, offset)


@cython.final
@cython.cclass
class SynchronizingRunner:
    """Runs a compiled function, which accesses its `streams` as plain variables, after synchronizing those."""

    streams = cython.declare(object, visibility="readonly")
    _runner: Any
    _epoch: Any

    def __init__(self, runner: Runner, streams: Sequence[Stream]) -> None:
        self._runner, self.streams, self._epoch = runner, streams, -1

    def __call__(self, args: tuple[Any, ...]) -> tuple[Tensor, ...]:
        if (epoch := _process.epoch) != self._epoch:
            for stream in self.streams:
                stream.synchronize()
            self._epoch = epoch
        return self._runner(args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)
