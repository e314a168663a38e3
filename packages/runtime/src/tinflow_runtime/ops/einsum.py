"""`Einsum`, as transposes around one batched matrix product."""

from __future__ import annotations

import math
import re
from functools import lru_cache

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Dims, Tensor, composite, dims, raw
from tinflow_runtime.core.dtypes import NUMBERS
from tinflow_runtime.ops.precision import downcast, upcast

#: A letter for each axis. The axes under an ellipsis are labelled "-1", "-2"... from the last.
Labels = tuple[str, ...]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@lru_cache(maxsize=1024)
def parse(equation: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """Returns the labels of each input's axes and those of the output's, for an equation with an arrow."""
    left, arrow, right = equation.partition("->")
    terms = [_TERM.fullmatch(term) for term in (*left.split(","), right)]
    parts = [term.groups() for term in terms if term]
    if not arrow or len(parts) != len(terms):
        raise InvalidArgumentError(f"{equation!r} is not an einsum equation")
    if len(parts) != len(ranks) + 1:
        raise InvalidArgumentError(f"{equation!r} takes {len(parts) - 1} inputs, but there are {len(ranks)}")
    hidden = [rank - len(head + tail) for rank, (head, _, tail) in zip(ranks, parts, strict=False)]
    labels = []
    for count, (head, ellipsis, tail) in zip([*hidden, max(hidden)], parts, strict=True):
        if count < 0 or (count and not ellipsis):
            raise InvalidArgumentError(f"{equation!r} does not fit inputs of the ranks {list(ranks)}")
        labels.append((*head, *map(str, range(-count, 0)), *tail))
    return tuple(labels[:-1]), labels[-1]


def _shape(inputs: tuple[Tensor, ...], *, equation: str) -> Dims:
    if len(inputs) not in (1, 2):
        raise InvalidArgumentError(f"there must be one or two inputs, not {len(inputs)}")
    terms = equation.partition("->")[0].split(",")
    ranks = [len(t) if x.ndim is None and "." not in t else x.rank for x, t in zip(inputs, terms, strict=True)]
    labels, output = parse(equation, tuple(ranks))
    sizes: dict[str, int] = {}
    for x, own in zip(inputs, labels, strict=True):
        for label, size in zip(own, x.dims_of_rank(len(own), "an input"), strict=True):
            if label.isalpha():
                sizes[label] = dims.same_size(sizes.get(label, UNKNOWN), size, f"the sizes labelled {label!r}")
            else:
                (sizes[label],) = dims.broadcast((sizes.get(label, 1),), (size,))
    if missing := set(output) - set(sizes):
        raise InvalidArgumentError(f"the output of {equation!r} has labels that no input has: {sorted(missing)}")
    return tuple(sizes[label] for label in output)


def _arranged(x: Tensor, labels: list[str], order: list[str]) -> Tensor:
    return x if labels == order else raw.Transpose(x, [labels.index(label) for label in order])


def _simplified(x: Tensor, own: Labels, needed: set[str]) -> tuple[Tensor, list[str]]:
    """Takes the diagonal where a label repeats, and sums over the labels that nothing else needs."""
    labels = list(own)
    for label in own:
        while labels.count(label) > 1:
            pair = [axis for axis, other in enumerate(labels) if other == label][:2]
            rest = [axis for axis in range(len(labels)) if axis not in pair]
            x, labels = raw.MatrixDiagPart(raw.Transpose(x, rest + pair)), [*(labels[axis] for axis in rest), label]
    if summed := [axis for axis, label in enumerate(labels) if label not in needed]:
        x = raw.Sum(x, summed)
    return x, [label for label in labels if label in needed]


def _as_matrices(x: Tensor, labels: list[str], batch: list[str], *sides: list[str]) -> tuple[Tensor, bool]:
    """Returns a batch of matrices with the two `sides`, and whether they are swapped, which may save a transpose."""
    swapped = labels == batch + sides[1] + sides[0] != batch + sides[0] + sides[1] and not x.dtype.is_complex
    rows, columns = reversed(sides) if swapped else sides
    size = dict(zip(labels, x.dims, strict=True)).__getitem__
    shape = [*map(size, batch), math.prod(map(size, rows)), math.prod(map(size, columns))]
    return raw.Reshape(_arranged(x, labels, batch + rows + columns), shape), swapped


def _contracted(inputs: tuple[Tensor, ...], labels: tuple[Labels, ...], output: Labels) -> tuple[Tensor, list[str]]:
    a, of_a = _simplified(inputs[0], labels[0], {*output, *labels[1]})
    b, of_b = _simplified(inputs[1], labels[1], {*output, *labels[0]})
    batch = [label for label in of_a if label in of_b and label in output]
    inner = [label for label in of_a if label not in output]
    rows, columns = [label for label in of_a if label not in of_b], [label for label in of_b if label not in of_a]
    size = dict(zip(of_a + of_b, a.dims + b.dims, strict=True))
    (a, swap_a), (b, swap_b) = _as_matrices(a, of_a, batch, rows, inner), _as_matrices(b, of_b, batch, inner, columns)
    if not inner:
        product = a * b
    elif batch:
        product = raw.BatchMatMulV2(a, b, adj_x=swap_a, adj_y=swap_b)
    else:
        product = raw.MatMul(a, b, transpose_a=swap_a, transpose_b=swap_b)
    return raw.Reshape(
        product, [*product.dims[:-2], *(size[label] for label in rows + columns)]
    ), batch + rows + columns


def _on_diagonals(x: Tensor, labels: list[str], output: Labels) -> Tensor:
    """Spreads `x` over an output in which labels repeat, as in the gradient of a trace."""
    firsts = [output.index(label) == axis for axis, label in enumerate(output)]
    size = dict(zip(labels, x.dims, strict=True))
    x = raw.Reshape(x, [size[label] if first else 1 for label, first in zip(output, firsts, strict=True)])
    along = [
        raw.Reshape(raw.Range(0, size[label], 1), [size[label]] + [1] * (len(output) - 1 - axis))
        for axis, label in enumerate(output)
    ]
    for axis, label in enumerate(output):
        if not firsts[axis]:
            x = raw.SelectV2(raw.Equal(along[axis], along[output.index(label)]), x, 0)
    return x


@composite("Einsum(inputs: N*T) -> output: T", rule=_shape, T=NUMBERS)
def _einsum(inputs: tuple[Tensor, ...], *, equation: str) -> Tensor:
    labels, output = parse(equation, tuple(x.rank for x in inputs))
    if len(inputs) == 1:
        x, own = _simplified(inputs[0], labels[0], set(output))
    else:
        x, own = _contracted(tuple(map(upcast, inputs)), labels, output)
        x = downcast(x, inputs[0].dtype)
    distinct = list(dict.fromkeys(output))
    x = _arranged(x, own, distinct)
    if len(distinct) < len(output):
        return _on_diagonals(x, distinct, output)
    return raw.Identity(x) if x is inputs[0] else x
