"""Derivatives of a function along one random direction: by each mode, and by finite differences."""

import numpy as np

import tinflow as tf


def numbers(structure):
    """The floating-point and complex tensors of a result."""
    return [x for x in tf.nest.flatten(structure) if x.dtype.is_floating or x.dtype.is_complex]


def inner(xs, ys):
    """The real inner product, in which None is zero."""
    terms = [
        tf.cast(tf.reduce_sum(tf.math.real(tf.math.conj(tf.convert_to_tensor(x)) * y)), tf.float64)
        for x, y in zip(xs, ys, strict=True)
        if x is not None
    ]
    return tf.add_n(terms) if terms else tf.constant(0, tf.float64)


class Probe:
    """Turns a function into a scalar one that is curved even if the function is linear."""

    def __init__(self, function, inputs):
        self.function, self.inputs = function, [np.asarray(x) for x in inputs]
        self._rng = np.random.default_rng(1)
        self.direction, self.second = ([self._draw(x) for x in self.inputs] for _ in range(2))
        self.weights = [self._draw(np.asarray(y)) for y in numbers(function(*map(tf.constant, self.inputs)))]
        self.is_single = any(x.dtype == np.float32 for x in self.inputs + self.weights)

    def _draw(self, like):
        values = self._rng.normal(size=like.shape)
        return (values + 1j * self._rng.normal(size=like.shape) if like.dtype.kind == "c" else values).astype(
            like.dtype
        )

    def value(self, xs):
        return inner([y + y * y / 4 for y in numbers(self.function(*xs))], self.weights)

    def slope(self, xs, direction):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            value = self.value(xs)
        return inner(tape.gradient(value, xs), direction)

    def derivatives(self, *xs):
        """First by reverse and by forward mode, then second by reverse and by forward mode over reverse."""
        xs = list(xs)
        with tf.GradientTape() as outer, tf.autodiff.ForwardAccumulator(xs, self.second) as across:
            outer.watch(xs)
            reverse = self.slope(xs, self.direction)
        with tf.autodiff.ForwardAccumulator(xs, self.direction) as along:
            value = self.value(xs)
        twice = inner(outer.gradient(reverse, xs), self.second)
        return tf.stack([reverse, along.jvp(value, "zero"), twice, across.jvp(reverse, "zero")])

    def difference(self, function, direction):
        """The central difference of a scalar function of the inputs."""
        step = 4e-3 if self.is_single else 1e-6
        pairs = list(zip(self.inputs, direction, strict=True))
        ahead, behind = (function([tf.constant(x + side * d, x.dtype) for x, d in pairs]) for side in (step, -step))
        return float(ahead - behind) / (2 * step)

    def differences(self):
        """What `derivatives` should give."""
        first = self.difference(self.value, self.direction)
        second = self.difference(lambda xs: self.slope(xs, self.direction), self.second)
        return np.array([first, first, second, second])

    def check(self, found, what=""):
        expected = self.differences()
        tolerance = (5e-3 if self.is_single else 1e-6) * max(1, np.abs(expected).max())
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, equal_nan=False, err_msg=what)

    def tensors(self):
        return [tf.constant(x) for x in self.inputs]

    def unknown_sizes(self):
        return [tf.TensorSpec([None] * x.ndim, x.dtype) for x in self.inputs]


def op_types(function):
    """The type of every node of a graph function, and of those that it calls."""
    types = set()
    for node in function.nodes:
        types.add(node.type)
        for value in tf.nest.flatten(list(node.attrs.values())):
            if hasattr(value, "nodes"):
                types |= op_types(value)
    return types
