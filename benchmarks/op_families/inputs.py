"""What the ops are timed on."""

import numpy as np

SIZES = {"small": (8, 12), "medium": (90, 130), "large": (700, 1100)}


class Inputs:
    """Seeded arrays of one size and dtype. An op asks for them by the names of its parameters."""

    def __init__(self, size, dtype):
        self.rows, self.columns = SIZES[size]
        self.dtype, self.random = dtype, np.random.default_rng(0)
        self.groups, self.order = self.rows // 4, self.rows // 4 + 3

    def _values(self, *shape):
        return (self.random.random(shape) * (1000 if self.dtype == "int32" else 4) + 1).astype(self.dtype)

    def _ids(self, bound, *shape):
        return self.random.integers(bound, size=shape, dtype=np.int32)

    def x(self):
        return self._values(self.rows, self.columns)

    y = x

    def unit(self):
        return (self.x() - 3) / 2.01

    def vector(self):
        return self._values(self.rows * self.columns // 4)

    def narrow(self):
        return self._values(self.rows * self.columns // 16, 16)

    def image(self):
        return self._values(2, self.rows // 4 + 2, self.columns // 4 + 2, 3)

    def row_ids(self):
        return self._ids(self.rows, self.rows)

    def permutation(self):
        return self.random.permutation(self.rows).astype(np.int32)[:, None]

    def points(self):
        return self._ids(self.rows, self.rows * self.columns // 4, 2)

    def ids(self):
        return self._ids(self.rows, self.rows * self.columns // 4)

    def sorted_ids(self):
        return np.sort(self.ids())

    def sorted_row_ids(self):
        return np.sort(self._ids(self.groups, self.rows))

    def sorted_narrow_ids(self):
        return np.sort(self._ids(self.rows * self.columns // 64, self.rows * self.columns // 16))

    def ascending(self):
        return np.sort(self.x())

    def square(self):
        """Symmetric and positive definite."""
        root = self.random.standard_normal((self.order, self.order))
        return (root @ root.T / self.order + np.eye(self.order)).astype(self.dtype)

    def right(self):
        return self._values(self.order, self.order)

    def squares(self):
        roots = self.random.standard_normal((self.rows * 2, 4, 4))
        return (roots @ roots.mT + np.eye(4)).astype(self.dtype)

    def signals(self):
        return self._values(self.rows // 8, 512 if self.rows < 100 else 4096)

    def numerals(self):
        return self._ids(10**6, self.rows * self.columns // 64 + 7).astype("S").astype(object)

    def lines(self):
        return b"Item " + self.numerals() + b" of the List "

    def decimals(self):
        return self._values(len(self.numerals())).round(4).astype("S").astype(object)

    def accented(self):
        return "Él compró ".encode() + self.numerals() + " 語".encode()

    def encoded(self):
        return b"SXRlbSBvZiB0aGUgTGlzdCA" + (self._ids(4, len(self.numerals())) + 1).astype("S").astype(object)

    def records(self):
        return self.numerals() + b"," + self.decimals() + b",some text"

    def examples(self):
        """Serialized examples, each with four floats, an integer and some words."""
        from tinflow_runtime import protos

        def example(numeral):
            features = {
                "x": {"float_list": {"value": self._values(4)}},
                "label": {"int64_list": {"value": [int(numeral)]}},
                "words": {"bytes_list": {"value": [numeral] * (int(numeral) % 5)}},
            }
            return protos.Example(features={"feature": features}).SerializeToString()

        return np.array([example(numeral) for numeral in self.numerals()[: self.rows * 2]], object)

    def line_splits(self):
        count = len(self.numerals())
        return np.array([0, *np.sort(self._ids(count, count // 8)), count])

    def entries(self):
        """The indices, in order, of a tenth of a matrix."""
        return np.argwhere(np.random.default_rng(1).random((self.rows, self.columns)) < 0.1)

    def shuffled_entries(self):
        return self.random.permutation(self.entries())

    def weights(self):
        return self._values(len(self.entries()))

    def extent(self):
        return np.array([self.rows, self.columns])

    def splits(self):
        return self.entries()[:, 0].searchsorted(np.arange(self.rows + 1))

    def embeddings(self):
        return self._values(self.columns, 32)

    def boxes(self):
        corners = self.random.random((self.rows * 3, 2), np.float32) * 0.7
        return np.hstack([corners, corners + self.random.random(corners.shape, np.float32) * 0.3])

    def scores(self):
        return self.random.random((self.rows * 3, 10), np.float32)
