"""Divides each kernel's work into units for the threads, and has kernels take each unit in turn where they can.

Where consecutive passes all work row by row, a *chain* runs them a few rows at a time. That keeps those rows in the
cache from one pass to the next, and needs no barrier in between. It is how softmax, layer normalisation or attention
read their input from memory once, although each is several kernels.

A *bundle* does the same to chains, on a larger scale. Typically it takes one image of a batch through many layers.

A *group* is the smallest slice of the work that every member of a chain or bundle can do by itself, and a *unit* is
the groups that a thread takes at once.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from tinflow_runtime.compiler import pool
from tinflow_runtime.compiler._steps import MOST_THREADS
from tinflow_runtime.compiler.contraction import Condition
from tinflow_runtime.compiler.ir import Node
from tinflow_runtime.compiler.kernels import Launch, Slide
from tinflow_runtime.compiler.layout import Layout, ceil_div, strided
from tinflow_runtime.compiler.memory import Jump, Memory, Storage
from tinflow_runtime.compiler.passes import Pass

# Below this much work, waking the other threads costs more than they save.
_PARALLEL_CYCLES = 8_000
_UNIT_CYCLES, _CALL_CYCLES, _MOST_UNITS = 6_000, 100, 32
_UNIT_BYTES, _LARGEST_UNIT_BYTES = 32 << 10, 400 << 10
_FEWEST_GROUPS, _LONGEST_CHAIN = 8, 24
# What a bundle's units all read must stay in the last-level cache.
_BUNDLE_WEIGHT_BYTES = 8 << 20
_BUNDLE_UNIT_CYCLES, _LEAST_BALANCE = 50_000, 0.95
# A core reads ahead of its own scratch memory, and would keep taking the next thread's away from it.
_SCRATCH_GAP = 8 << 10


class Share(NamedTuple):
    """How a chain or a bundle, which covers `length` instructions, is divided."""

    groups: int
    groups_per_unit: int
    most_threads: int
    length: int


class Sharing(NamedTuple):
    """The chains and the bundles by their first positions.

    A buffer that only one of them uses needs room for just one unit in each thread. The arena begins with
    `scratch_bytes` of such room, which stays in its thread's cache, and `slides` lead there.
    """

    chains: dict[int, Share]
    bundles: dict[int, Share]
    slides: dict[Node, Slide]
    scratch_bytes: int


class _Reach(NamedTuple):
    """In how many separate `parts` a storage is used, and whether it is written."""

    parts: int
    writes: bool

    def __or__(self, other: _Reach) -> _Reach:
        return _Reach(math.gcd(self.parts, other.parts), self.writes or other.writes)


def _parts(buffer: Node, layout: Layout | None) -> int:
    """Into how many equal parts a buffer falls such that each of as many runs of the loop keeps to its own."""
    if layout is None or not layout.modes:
        return 1
    (count, part), *inner = layout.modes
    lowest = layout.offset + sum([(extent - 1) * stride for extent, stride in inner if stride < 0])
    highest = layout.offset + sum([(extent - 1) * stride for extent, stride in inner if stride > 0])
    return count if count * part == buffer.size and lowest >= 0 and highest < part else 1


def _touches(step: Pass) -> Iterator[tuple[Node, Layout | None, bool]]:
    """Each buffer with its layout, or None if that depends on data, and whether it is written."""
    yield from ((read.buffer, None if read.gathers else read.layout, False) for read in step.reads)
    yield from ((store.buffer, None if store.shift else store.layout, True) for store in step.stores)
    if step.product:
        (_, rows, _, depth), _, group, left, panels, _, condition = step.product.attr
        source, *buffers = step.product.inputs
        if condition is not None:
            yield buffers.pop(), None, False
        yield source, strided([*left.batch, *left.rows, *left.columns], left.offset), False
        for buffer, (count, width, stride, offset, batch, *strides) in zip(buffers, panels, strict=True):
            modes = *batch, (rows, 0), (count, stride), *zip((depth // group, width), strides, strict=True)
            yield buffer, strided(modes, offset), False


class _Run:
    """Consecutive passes whose extents all divide into `groups` runs, none of which needs the results of another."""

    def __init__(self, start: int, step: Pass, launch: Launch, memory: Memory) -> None:
        self.start, self.launches, self.groups = start, [launch], launch.extent
        #: `right_bytes` is the size of the products' right operands, and so is 0 if there are none.
        self.cycles, self.right_bytes = launch.cycles, 0
        if step.product:
            self.right_bytes = sum(x.nbytes for x in step.product.inputs[1:]) // step.product.attr.sizes.batch
        #: Whether it is a product that seldom runs, and that should therefore not affect how others are divided.
        self.is_rare = step.product is not None and step.product.attr.condition is Condition.IF_FALSE
        self.reaches: dict[Storage, _Reach] = {}
        for buffer, layout, writes in _touches(step):
            storage, reach = memory.storage[buffer], _Reach(_parts(buffer, layout), writes)
            self.reaches[storage] = self.reaches.get(storage, reach) | reach
        #: The storages that pass from one member to another, and the size of the largest that is taken in parts.
        self.passed: dict[Storage, None] = {}
        self.largest = 0

    @property
    def span(self) -> range:
        return range(self.start, self.start + len(self.launches))

    def joined(self, later: _Run) -> _Run | None:
        """The two as one, unless either has to run alone."""
        if later.start != self.span.stop or not (self.launches[0].in_order and later.launches[0].in_order):
            return None
        both = copy.copy(self)
        both.launches, both.groups = self.launches + later.launches, math.gcd(self.groups, later.groups)
        both.cycles, both.right_bytes = self.cycles + later.cycles, self.right_bytes + later.right_bytes
        both.reaches, both.passed = self.reaches | later.reaches, self.passed | later.passed
        both.largest = max(self.largest, later.largest)
        for storage in later.reaches:
            if storage in self.reaches:
                reach = both.reaches[storage] = self.reaches[storage] | later.reaches[storage]
                both.passed[storage] = None
                both.groups = math.gcd(both.groups, reach.parts) if reach.writes else both.groups
                both.largest = max(both.largest, storage.nbytes if reach.parts > 1 else 0)
        return both

    def sealed(self) -> _Run:
        """A chain as one member of a bundle, which ignores what stays inside it."""
        run = copy.copy(self)
        run.passed, run.largest = {}, 0
        if self.is_rare:
            run.cycles, run.right_bytes, run.launches = 1, 0, [self.launches[0]._replace(cycles=0)]
        return run

    def least(self) -> int:
        """The fewest groups on which every kernel that takes over 2% of the time runs at full speed."""
        weighty = [x for x in self.launches if x.cycles >= 0.02 * self.cycles]
        return max([1, *(ceil_div(x.shortest_call * self.groups, x.extent) for x in weighty)])

    def private(self) -> dict[Storage, int]:
        """The bytes per group of each storage that lives only within the run."""
        return {
            storage: storage.nbytes // self.groups
            for storage in self.passed
            if not storage.owner and storage.uses[0].position in self.span and storage.uses[-1].position in self.span
        }


def _chained(chain: _Run, later: _Run, threads: int) -> _Run | None:
    """A longer chain, if the later passes continue its work and a unit still fits in the cache."""
    if chain.is_rare or later.is_rare:
        return None
    # Products that take turns must all find their right operands in the cache.
    crowded = chain.right_bytes and later.right_bytes and chain.right_bytes + later.right_bytes > _LARGEST_UNIT_BYTES
    if crowded or len(chain.launches) >= _LONGEST_CHAIN or chain.reaches.keys().isdisjoint(later.reaches):
        return None
    both = chain.joined(later)
    if both is None or both.groups < _FEWEST_GROUPS or (least := both.least()) > both.groups // (2 * threads):
        return None
    return both if least * 2 * both.largest // both.groups <= _LARGEST_UNIT_BYTES else None


def _fed(first: _Run, later: _Run, threads: int) -> _Run | None:
    """Joins a loop to the product that it feeds. That comes first, as nothing gains more from a small unit."""
    return _chained(first, later, threads) if later.right_bytes and not first.right_bytes else None


def _chain_unit(chain: _Run, groups: int, threads: int) -> int:
    """How many of so many groups make a unit: few enough for the cache, and such that tiles and vectors are full."""
    launches, wanted = chain.launches, groups
    if threads > 1:
        wanted //= min(max(int(chain.cycles // _UNIT_CYCLES), threads), _MOST_UNITS * threads)
    if len(launches) > 1:
        wanted = min(wanted, _UNIT_BYTES * chain.groups // max(2 * chain.largest, 1))
    elif wanted == groups or launches[0].grain >= groups:
        return groups
    own = ceil_div(groups, threads)
    wanted = max(wanted, min(chain.least(), own), 1)
    members = [(x.extent // chain.groups, x.grain, x.cycles / x.extent) for x in launches]
    setup = sum(x.setup + _CALL_CYCLES for x in launches)

    def time(size: int) -> float:
        work = sum([ceil_div(size * share, grain) * grain * cycles for share, grain, cycles in members])
        return work + setup if size else 0

    grain = math.lcm(*(grain // math.gcd(grain, share) for share, grain, _ in members))
    step, fewest = grain if grain <= wanted or len(launches) == 1 else 1, ceil_div(own, wanted)
    sizes = {ceil_div(own, count * step) * step for count in range(fewest, fewest + 4)}
    return min(sizes, key=lambda size: own // size * time(size) + time(own % size))


def _bundle_unit(bundle: _Run, threads: int) -> int:
    """The fewest groups that make a good unit; 0 if the threads would not finish together."""
    least = max(bundle.least(), math.ceil(_BUNDLE_UNIT_CYCLES * bundle.groups / bundle.cycles))
    balance = bundle.groups / (ceil_div(bundle.groups, threads) * threads)
    return least if 2 * threads * least <= bundle.groups and balance >= _LEAST_BALANCE else 0


def _bundled(bundle: _Run, later: _Run, threads: int) -> _Run | None:
    """A bundle with one more chain, if its units need not grow much for that."""
    both = bundle.joined(later)
    if both is None or both.groups < 2 * threads or both.right_bytes > _BUNDLE_WEIGHT_BYTES:
        return None
    least = both.least()
    fits = least == 1 or least * both.largest // both.groups <= _BUNDLE_WEIGHT_BYTES // 4
    return both if fits and _bundle_unit(both, threads) else None


def _gather(
    runs: Iterable[_Run], join: Callable[[_Run, _Run, int], _Run | None], barriers: set[int], threads: int
) -> list[_Run]:
    """Joins each run to those before it where it can."""
    gathered: list[_Run] = []
    for run in runs:
        if gathered and run.start not in barriers and (both := join(gathered[-1], run, threads)):
            gathered[-1] = both
        else:
            gathered.append(run)
    return gathered


def share_out(memory: Memory, launches: Mapping[int, tuple[Pass, Launch]]) -> Sharing:
    """Chains, bundles and divides the kernels, which are given by their positions among the instructions."""
    threads = min(max(pool.count(), 2), MOST_THREADS)
    targets = {step.target for step in memory.instructions if isinstance(step, Jump)}
    passes = [_Run(position, *launch, memory) for position, launch in launches.items()]
    by_start = {run.start: run for run in _gather(_gather(passes, _fed, targets, threads), _chained, targets, threads)}

    chains: dict[int, Share] = {}
    bundles: dict[int, Share] = {}
    # The room that each private storage takes in a thread's scratch memory.
    in_chains: dict[Storage, int] = {}
    in_bundles: dict[Storage, int] = {}
    slides: dict[Storage, Slide] = {}
    for bundle in _gather(map(_Run.sealed, by_start.values()), _bundled, targets, threads):
        members = [by_start[position] for position in bundle.span if position in by_start]
        taken, sharers = bundle.groups, threads if members[0].cycles >= _PARALLEL_CYCLES else 1
        if len(members) > 1:
            taken, sharers = _bundle_unit(bundle, threads), 1
            bundles[bundle.start] = Share(bundle.groups, taken, threads, len(bundle.launches))
            for storage, nbytes in bundle.private().items():
                in_bundles[storage], slides[storage] = nbytes * taken, Slide(bundle=-nbytes)
        for chain in members:
            size, private = _chain_unit(chain, chain.groups // bundle.groups * taken, sharers), chain.private()
            for storage, nbytes in private.items():
                in_chains[storage], slides[storage] = nbytes * size, Slide(chain=-nbytes)
            most = 1 if sharers == 1 or size >= chain.groups else threads if private else MOST_THREADS
            chains[chain.start] = Share(chain.groups, size, most, len(chain.launches))

    spans = [chain.span for chain in by_start.values()]
    scratch = memory.pack(in_bundles, spans, memory.pack(in_chains, spans, 0))
    scratch += _SCRATCH_GAP if scratch else 0
    by_node = {node: slide._replace(thread=scratch) for storage, slide in slides.items() for node in storage.nodes}
    return Sharing(chains, bundles, by_node, scratch * threads)
