"""Philox 4x32-10 (Salmon et al., 2011), the source of every random number.

Philox is a pure function from a 64-bit key and a 128-bit counter to a block of four 32-bit words. So a draw is
elementwise arithmetic on a range of counters, and compiles and fuses like any other.
"""

from __future__ import annotations

import numpy as np

from tinflow_runtime.core import Array, Dims, Tensor, composite, convert, dims, dtypes, raw
from tinflow_runtime.ops import _random


def blocks(key: Array, counter: Array, count: int, *, step: int = 1) -> Array:
    """The blocks at `count` counters that lie `step` apart, as `[count, 4]`."""
    return _random.Source(key, counter).blocks(count, step)


def _blocks_shape(key: Tensor, counter: Tensor, count: int) -> Dims:
    dims.merge(key.known_dims, (1,))
    dims.merge(counter.known_dims, (2,))
    return count, 4


@composite(
    "_Philox(key: uint64, counter: uint64, count: int64) -> words: uint32",
    kernel=blocks,
    rule=_blocks_shape,
    by_value=["count"],
)
def _philox(key: Tensor, counter: Tensor, count: int, *, step: int = 1) -> Tensor:
    low = counter[0] + raw.Cast(raw.Range(convert(0, dtypes.int64), count * step, step), DstT=dtypes.uint64)
    high = counter[1] + raw.Cast(low < counter[0], DstT=dtypes.uint64)
    words = _random.rounds(low, high, key[0])
    return raw.Pack([raw.Cast(word, DstT=dtypes.uint32) for word in words], axis=1)


# The key under which TensorFlow turns a user's seed, which may be weak, into a key and a counter.
_SEED_KEY = np.array(0x02461E29_3EC8F720, np.uint64)


def _key_and_counter_kernel(seed: Array) -> tuple[Array, Array]:
    block = _random.Source(_SEED_KEY, seed).blocks(1)[0].view(np.uint64)
    key, block[0] = block[:1].copy(), 0
    return key, block


def _key_and_counter_shapes(seed: Tensor) -> list[Dims]:
    dims.same_size(seed.dims_of_rank(1, "the seed")[0], 2, "the length of the seed and 2")
    return [(1,), (2,)]


@composite(
    "StatelessRandomGetKeyCounter(seed: Tseed) -> key: uint64, counter: uint64",
    kernel=_key_and_counter_kernel,
    rule=_key_and_counter_shapes,
    Tseed=dtypes.INDICES,
)
def _key_and_counter(seed: Tensor) -> tuple[Tensor, Tensor]:
    wide = raw.Cast(seed, DstT=dtypes.uint64)
    w0, w1, w2, w3 = _random.rounds(wide[:1], wide[1:], convert(_SEED_KEY))
    return w0 | raw.LeftShift(w1, 32), raw.Pad(w2 | raw.LeftShift(w3, 32), [[1, 0]])
