"""Drawing the arguments of a call. Hypothesis picks the structure; the elements follow from a seed that it picks."""

import math

import numpy as np
from hypothesis import strategies as st

WIDE = ["float32", "float64"]
FLOATS = [*WIDE, "float16", "bfloat16"]
COMPLEX = ["complex64", "complex128"]
INDICES = ["int32", "int64"]
INTEGERS = [*INDICES, "int8", "int16", "uint8", "uint16", "uint32", "uint64"]
REALS = FLOATS + INTEGERS
NUMBERS = REALS + COMPLEX
COMMON = WIDE + INDICES
ANY = [*COMMON, "bool", "string", "uint8", "float16", "complex64"]

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-7, 30.0, -30.0, 200.0, -200.0, math.inf, -math.inf, math.nan]


class DTypeName(str):
    """An argument that each library gets as its own DType."""


class Call:
    """Arguments for both libraries. Arrays among them become tensors, which a compiled function gets as inputs."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs

    def __repr__(self):
        return f"Call({', '.join([*map(repr, self.args), *(f'{k}={v!r}' for k, v in self.kwargs.items())])})"


class Draw:
    """What a case draws from."""

    def __init__(self, data):
        self.data = data
        self.rng = np.random.default_rng(self.int(0, 2**32))

    def int(self, low, high):
        return self.data.draw(st.integers(low, high))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def rarely(self):
        return self.rng.random() < 0.08

    def dtype(self, names):
        return DTypeName(names[self.rng.integers(len(names))])

    def shape(self, low=0, high=3, empty=True):
        """A shape whose rank is between `low` and `high`."""
        return tuple(0 if empty and self.rarely() else self.pick(3, 2, 1, 5) for _ in range(self.int(low, high)))

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.pick(size, size, 1) for size in shape[self.pick(0, self.int(0, len(shape))) :])

    def axis(self, rank, wrong=True):
        """An axis of a tensor of this rank, or now and then one that it lacks."""
        return rank if not rank or (wrong and self.rarely()) else self.int(-rank, rank - 1)

    def axes(self, rank):
        """None, an axis or a list of them."""
        some = [axis - rank * self.flag() for axis in range(rank) if self.flag()]
        return self.pick(None, self.axis(rank), some)

    def indices(self, shape, size, dtype=None, wrong=True):
        """Positions below `size`, of which now and then one is out of range."""
        indices = np.asarray(self.rng.integers(0, max(size, 1), shape), dtype or self.dtype(INDICES))
        if wrong and indices.size and self.rarely():
            indices.flat[0] = size
        return indices

    def array(self, dtypes, shape=None, special=False):
        """Small values with ties. With `special` there may be zeros, infinities, NaN and the limits of integers."""
        name = dtypes if isinstance(dtypes, str) else self.dtype(dtypes)
        shape = self.shape() if shape is None else shape
        if name == "string":
            return np.array([b"", b"a", b"bc", b"\xff\0"], object)[self.rng.integers(0, 4, shape), ...]
        if name == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        dtype = np.dtype(name)
        odd = (self.rng.random(shape) < 0.4) & (special and self.flag())
        if dtype.kind in "iu":
            values = self.rng.integers(0 if dtype.kind == "u" else -5, 6, shape).astype(dtype)
            limits = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
            return np.where(odd, self.rng.choice(limits, shape), values)
        values = self.rng.normal(0, 1.5, shape)
        if dtype.kind == "c":
            return np.asarray(values + 1j * self.rng.normal(0, 1.5, shape), dtype)
        return np.where(odd, self.rng.choice(SPECIAL, shape), values).astype(dtype)

    def operands(self, dtypes, count=2, special=False):
        """Arrays of one dtype that broadcast together, or now and then do not."""
        dtype, shape = self.dtype(dtypes), self.shape()
        shapes = [self.shape(1, 2) if self.rarely() else self.broadcastable(shape) for _ in range(count)]
        return [self.array(dtype, own, special) for own in shapes]
