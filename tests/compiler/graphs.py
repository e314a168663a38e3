"""Random graphs whose arithmetic is exact, so that any difference from NumPy is a fault and not rounding."""

import math
import random

import numpy as np

from tinflow_runtime.core import dtypes, raw

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 31, 32, 48, 65, 70, 130, 600, 2100]
MOST_ELEMENTS = 120_000


class Graph:
    """Applies the same ops whenever it is called, as decided by a seed."""

    def __init__(self, seed, length):
        self.seed, self.length = seed, length
        self.random = random.Random(seed)
        self.dtype = self.random.choice([np.float32, np.float32, np.float32, np.float64, np.int32])
        self.has_specials = self.dtype != np.int32 and self.random.random() < 0.3
        self.inputs = [self.array(self.shape()) for _ in range(2)]

    def shape(self):
        while True:
            shape = [self.size() for _ in range(self.random.choice([0, 1, 2, 2, 3, 3, 4, 4]))]
            if math.prod(filter(None, shape)) <= MOST_ELEMENTS // 4:
                return shape

    def size(self):
        return 0 if self.random.random() < 0.015 else self.random.choice(SIZES)

    def array(self, shape):
        generator = np.random.default_rng(self.random.getrandbits(32))
        values = generator.integers(-3, 4, shape).astype(self.dtype)
        if self.has_specials:
            special = generator.choice([np.nan, np.inf, -np.inf], shape).astype(self.dtype)
            values = np.where(generator.random(shape) < 0.01, special, values)
        return np.asarray(values)

    def __call__(self, *inputs):
        self.random = random.Random(self.seed + 1)
        self.values = list(inputs)
        ops = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        for _ in range(self.length):
            x = self.values[-1] if self.random.random() < 0.7 else self.random.choice(self.values)
            y = self.random.choice([*ops, self.op_binary, self.op_binary])(x)
            if y is not None and math.prod(filter(None, y.dims)) <= MOST_ELEMENTS:
                self.values.append(y)
        return [self.values[-1], *self.random.sample(self.values, 2)]

    def tame(self, x):
        """Keeps finite values small, so that sums of their products stay exact."""
        small = raw.Minimum(raw.Maximum(x, -7), 7)
        return raw.SelectV2(raw.IsFinite(x), small, x) if self.has_specials else small

    def partner(self, x):
        """Something that broadcasts against `x`."""
        alike = [y for y in self.values if y.dims == x.dims]
        if self.random.random() < 0.5:
            return self.random.choice(alike)
        return self.array([self.random.choice([1, size]) for size in x.dims[self.random.randint(0, x.rank) :]])

    def axes(self, x):
        return self.random.sample(range(x.rank), self.random.randint(0, x.rank))

    def op_binary(self, x):
        op = self.random.choice([raw.AddV2, raw.Sub, raw.Mul, raw.Maximum, raw.Minimum])
        return self.tame(op(x, self.partner(x)))

    def op_divide(self, x):
        divisor = raw.Abs(self.partner(x)) + 1
        return None if self.has_specials else self.random.choice([raw.FloorDiv, raw.FloorMod])(x, divisor)

    def op_unary(self, x):
        return self.random.choice([raw.Neg, raw.Abs, raw.Sign, raw.Relu])(x)

    def op_select(self, x):
        compare = self.random.choice([raw.Less, raw.GreaterEqual, raw.Equal, raw.NotEqual])
        return raw.SelectV2(compare(x, self.partner(x)), x, self.partner(x))

    def op_mask(self, x):
        reduction = self.random.choice([raw.Any, raw.All])
        return raw.Cast(reduction(x > self.random.choice([-3, 2]), self.axes(x)), DstT=x.dtype)

    def op_reduce(self, x):
        op = self.random.choice([raw.Sum, raw.Sum, raw.Max, raw.Min])
        y = op(x, self.axes(x), keep_dims=self.random.random() < 0.5)
        return raw.SelectV2(raw.Abs(y) < 1000, y, 5) % 7

    def op_normalize(self, x):
        return self.tame(x - raw.Max(x, self.axes(x), keep_dims=True))

    def op_argmax(self, x):
        if x.rank and all(x.dims):
            return self.tame(raw.Cast(raw.ArgMax(x, self.random.randrange(x.rank)) % 7, DstT=x.dtype))
        return None

    def op_transpose(self, x):
        return raw.Transpose(x, self.random.sample(range(x.rank), x.rank))

    def op_reshape(self, x):
        left, shape = math.prod(x.dims), []
        while left > 1 and len(shape) < 3:
            shape.append(self.random.choice([n for n in range(1, min(left, 70) + 1) if left % n == 0]))
            left //= shape[-1]
        return raw.Reshape(x, [*shape, left])

    def op_slice(self, x):
        def item(size):
            if size and self.random.random() < 0.15:
                return self.random.randrange(-size, size)
            step = self.random.choice([1, 1, 1, 2, 3, 5, -1, -2])
            ends = [self.random.choice([None, self.random.randint(0, size // 3)]), self.random.choice([None, -1])]
            return slice(*ends[:: 1 if step > 0 else -1], step)

        return x[tuple(map(item, x.dims))] if x.rank else None

    def op_concat(self, x):
        parts = [x, raw.BroadcastTo(self.partner(x), x.dims), -x][: self.random.randint(2, 3)]
        return raw.ConcatV2(parts, self.random.randrange(x.rank)) if x.rank else raw.Pack(parts)

    def op_pad(self, x):
        amounts = [[self.random.randint(0, 2), self.random.randint(0, 2)] for _ in x.dims]
        return raw.PadV2(x, amounts, self.random.randint(0, 1)) if x.rank else None

    def op_tile(self, x):
        return raw.Tile(x, [self.random.randint(1, 2) for _ in x.dims])

    def op_gather(self, x):
        if not x.rank or not all(x.dims):
            return None
        axis = self.random.randrange(x.rank)
        picks = raw.Cast(raw.SelectV2(raw.Abs(x) < 9, raw.Abs(x), 0), DstT=dtypes.int32) % x.dims[axis]
        return raw.GatherV2(x, raw.Reshape(picks, [-1])[: self.random.randint(1, 19)], axis)

    def op_segment_sum(self, x):
        if not x.rank:
            return None
        ids = np.array([self.random.randint(-1, 4) for _ in range(x.dims[0])], np.int32)
        return self.tame(raw.UnsortedSegmentSum(x, ids, 5))

    def op_matmul(self, x):
        if x.rank < 2:
            return None
        flip_x, flip_y = self.random.random() < 0.4, self.random.random() < 0.4
        depth, columns = x.dims[-2 if flip_x else -1], self.size()
        if self.random.random() < 0.3 and x.dims[-1 if flip_x else -2] * math.prod(x.dims) < 20 * MOST_ELEMENTS:
            return self.tame(raw.BatchMatMulV2(x, x, adj_x=flip_x, adj_y=not flip_x))
        if math.prod(x.dims) * columns > 100 * MOST_ELEMENTS or depth * columns > 4 * MOST_ELEMENTS:
            return None
        y = self.array([columns, depth] if flip_y else [depth, columns])
        return self.tame(raw.BatchMatMulV2(x, y, adj_x=flip_x, adj_y=flip_y))

    def op_window(self, x):
        if x.rank != 4 or not all(x.dims) or not x.dtype.is_floating or x.dims[3] > 130:
            return None
        size = [self.random.randint(1, min(3, extent)) for extent in x.dims[1:3]]
        strides = [1, self.random.randint(1, 2), self.random.randint(1, 3), 1]
        attrs = {"strides": strides, "padding": self.random.choice(["SAME", "VALID"])}
        kind, derivative = self.random.choice(["Conv2D", "DepthwiseConv2dNative", "MaxPool"]), self.random.randrange(3)
        if kind == "MaxPool":
            y = raw.MaxPool(x, ksize=[1, *size, 1], **attrs)
            return self.tame(raw.MaxPoolGrad(x, y, -y, ksize=[1, *size, 1], **attrs)) if derivative else y
        filters = self.array([*size, x.dims[3], self.random.choice([1, 2, 20] if kind == "Conv2D" else [1, 2])])
        y = self.tame(getattr(raw, kind)(x, filters, **attrs))
        if derivative == 1:
            y = getattr(raw, kind + "BackpropInput")(x.dims, filters, y, **attrs)
        elif derivative == 2:
            y = getattr(raw, kind + "BackpropFilter")(x, filters.shape, y, **attrs)
        return self.tame(y)
