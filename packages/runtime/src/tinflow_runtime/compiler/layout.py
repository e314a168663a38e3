"""Strided index maps, the one form that every reshape, transpose, slice, broadcast and window takes.

To the compiler a tensor is a flat row-major sequence, so a reshape is nothing at all. A `Layout` maps each position
of one such sequence to a position in another: it writes the position in mixed radix, one digit per mode, and sums
the digits times their strides. Fusing a view into a loop is then composing two layouts.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from tinflow_runtime.core import Array

#: Pairs of extent and stride, outermost first.
Modes: TypeAlias = tuple[tuple[int, int], ...]


class Layout(NamedTuple):
    """Always in its shortest form (see `strided`), so that equal maps are equal tuples."""

    offset: int
    modes: Modes

    @property
    def size(self) -> int:
        """How many positions it maps."""
        return math.prod([extent for extent, _ in self.modes])

    @property
    def cuts(self) -> list[int]:
        """The block sizes at which one mode ends and the next begins."""
        cuts, block = [], 1
        for extent, _ in self.modes[:0:-1]:
            block *= extent
            cuts.append(block)
        return cuts

    def compose(self, view: Layout) -> Layout | None:
        """This map followed by `view`, or None if strides cannot express that."""
        if len(view.modes) <= 1:
            scale = view.modes[0][1] if view.modes else 0
            return strided(
                [(extent, stride * scale) for extent, stride in self.modes], view.offset + self.offset * scale
            )
        sizes = [extent for extent, _ in view.modes]
        pitches = row_major(sizes)
        lowest = [self.offset // pitch % size for size, pitch in zip(sizes, pitches, strict=True)]
        highest = lowest.copy()
        offset = view.offset + sum([digit * stride for digit, (_, stride) in zip(lowest, view.modes, strict=True)])
        modes = []
        for extent, stride in reversed(self.modes):
            while extent > 1 and stride:
                digit = next(digit for digit, pitch in enumerate(pitches) if pitch <= abs(stride))
                step, misaligned = divmod(stride, pitches[digit])
                run = extent
                if digit and abs(step) * (extent - 1) >= sizes[digit]:
                    run = sizes[digit] // abs(step)
                    misaligned = misaligned or sizes[digit] % step or extent % run
                if misaligned:
                    return None
                (highest if step > 0 else lowest)[digit] += step * (run - 1)
                modes.append((run, step * view.modes[digit][1]))
                extent, stride = extent // run, stride * run
            modes.append((extent, 0))
        # The sum of strides is right only if no digit ever carries into the next.
        if min(lowest) < 0 or any(digit >= size for digit, size in zip(highest, sizes, strict=True)):
            return None
        return strided(modes[::-1], offset)

    def split(self, extents: Sequence[int]) -> list[Modes] | None:
        """The modes that make up each of some nested loops, or None if a mode straddles two of them unevenly."""
        modes, groups = list(self.modes), []
        for remaining in reversed(extents):
            group = []
            while remaining > 1:
                extent, stride = modes.pop()
                run = min(extent, remaining)
                if max(extent, remaining) % run:
                    return None
                if run < extent:
                    modes.append((extent // run, stride * run))
                group.append((run, stride))
                remaining //= run
            groups.append(tuple(group[::-1]))
        return groups[::-1]

    def strides(self, extents: Sequence[int]) -> list[int]:
        """The stride along each of some nested loops that are cut wherever this layout is."""
        groups = self.split(extents)
        assert groups is not None
        return [group[0][1] if group else 0 for group in groups]


def strided(modes: Iterable[tuple[int, int]], offset: int = 0) -> Layout:
    """Makes a layout, dropping modes of extent 1 and merging neighbours that continue each other."""
    merged: list[tuple[int, int]] = []
    for extent, stride in modes:
        if merged and merged[-1][1] == extent * stride and extent != 1:
            merged[-1] = merged[-1][0] * extent, stride
        elif extent != 1:
            merged.append((extent, stride))
    return Layout(offset, tuple(merged))


def contiguous(size: int, offset: int = 0) -> Layout:
    """A run of consecutive positions."""
    return Layout(offset, ((size, 1),) if size != 1 else ())


def ceil_div(amount: int, size: int) -> int:
    """How many of a size it takes to cover an amount."""
    return -(-amount // size)


def row_major(dims: Sequence[int]) -> list[int]:
    """The strides of a dense array."""
    strides = [1] * len(dims)
    for axis in range(len(dims) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * dims[axis]
    return strides


def permuted(dims: Sequence[int], order: Iterable[int]) -> Layout:
    """A dense array read with its axes in another order."""
    strides = row_major(dims)
    return strided([(dims[axis], strides[axis]) for axis in order])


def broadcast(dims: Sequence[int], target: Sequence[int]) -> Layout:
    """A dense array stretched to a larger shape."""
    strides = [stride if size > 1 else 0 for size, stride in zip(dims, row_major(dims), strict=True)]
    return strided(zip(target, [0] * (len(target) - len(dims)) + strides, strict=True))


def nest(cuts: set[int], more: Iterable[int]) -> bool:
    """Adds to `cuts`, and says whether each still divides the next, so that one nest of loops has them all."""
    for cut in more:
        if cut not in cuts:
            if any(cut % other and other % cut for other in cuts):
                return False
            cuts.add(cut)
    return True


def loop_extents(size: int, cuts: Iterable[int]) -> list[int]:
    """The nested loops, outermost first, that count to `size` and turn over at each cut."""
    blocks = sorted({1, size, *cuts}, reverse=True)
    return [outer // inner for outer, inner in pairwise(blocks)]


def offsets(modes: Modes) -> Array:
    """Every position that the modes reach, in order."""
    table = np.zeros(1, np.int64)
    for extent, stride in modes:
        table = np.add.outer(table, np.arange(extent, dtype=np.int64) * stride).reshape(-1)
    return table
