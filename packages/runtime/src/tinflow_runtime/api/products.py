"""Sums of products over named axes."""

from __future__ import annotations

import math
import re
from collections import Counter
from functools import lru_cache
from itertools import combinations
from numbers import Integral
from typing import Any

from tinflow_runtime.api.conversion import TensorLike
from tinflow_runtime.api.sizes import checked_axis, join, known, sizes
from tinflow_runtime.core import Tensor, convert, dims, dtypes, raw

__all__ = ["einsum", "tensordot"]

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


@lru_cache(maxsize=1024)
def _explicit(equation: str) -> tuple[tuple[str, ...], str]:
    """The terms of the inputs and of the output, which if left out has the labels that occur once, sorted."""
    left, arrow, output = "".join(equation.split()).partition("->")
    terms = tuple(left.split(","))
    if not all(re.fullmatch(_TERM, term) for term in (*terms, output)):
        raise ValueError(f"{equation!r} is not an einsum equation")
    if not arrow:
        once = sorted(label for label, count in Counter(left).items() if count == 1 and label.isalpha())
        output = "..." * ("..." in left) + "".join(once)
    if len(set(letters := output.replace(".", ""))) < len(letters):
        raise ValueError(f"The output of {equation!r} repeats a label")
    if missing := set(letters) - set(left):
        raise ValueError(f"The output of {equation!r} has labels that no input has: {sorted(missing)}")
    return terms, output


def _cheapest_pair(terms: list[str], inputs: list[Tensor], output: str) -> tuple[int, int, str]:
    """The two inputs whose contraction shrinks the data most, and the term of their result."""
    size: dict[str, int] = {}
    for term, x in zip(terms, inputs, strict=True):
        head, _, tail = term.partition("...")
        shape = dims.to_partial(x.known_dims or ())
        pairs = [*zip(head, shape, strict=False), *zip(tail[::-1], shape[::-1], strict=False)]
        size.update({label: length for label, length in pairs if length is not None})

    def volume(term: str) -> int:
        return math.prod(size.get(label, 32) for label in set(term))

    def growth(i: int, j: int) -> tuple[int, int, int, str]:
        needed, both = output + "".join(term for k, term in enumerate(terms) if k not in (i, j)), terms[i] + terms[j]
        kept = "..." * ("." in both) + "".join(dict.fromkeys(c for c in both if c.isalpha() and c in needed))
        return volume(kept) - volume(terms[i]) - volume(terms[j]), i, j, kept

    return min(growth(i, j) for i, j in combinations(range(len(terms)), 2))[1:]


def einsum(equation: str, *inputs: TensorLike, optimize: str = "greedy", name: str | None = None) -> Tensor:
    """Multiplies tensors whose axes are labelled by letters, and sums over the labels that the output lacks.

    `einsum("bij,bjk->bik", a, b)` is a batched matrix product, and `...` stands for any number of axes.
    More than two inputs are contracted in pairs, in an order chosen greedily whatever `optimize` says.
    """
    given, output = _explicit(equation)
    if len(given) != len(inputs):
        raise ValueError(f"{equation!r} takes {len(given)} inputs, but was given {len(inputs)}")
    terms, operands = list(given), list(raw.Einsum.convert_args([inputs])[0] if len(inputs) > 2 else inputs)
    while len(terms) > 2:
        i, j, kept = _cheapest_pair(terms, operands, output)
        second, first = operands.pop(j), operands.pop(i)
        operands.append(raw.Einsum([first, second], equation=f"{terms[i]},{terms[j]}->{kept}"))
        terms = [*(term for k, term in enumerate(terms) if k not in (i, j)), kept]
    return raw.Einsum(operands, equation=f"{','.join(terms)}->{output}", name=name)


def _as_matrix(x: Tensor, summed: list[int], summed_first: bool) -> tuple[Tensor, Any]:
    """Returns `x` with the `summed` axes merged into one side of a matrix, and the sizes of its other axes."""
    if x.ndim is None:
        inner = convert(summed, dtypes.int32) % raw.Rank(x)
        outer = raw.ListDiff(raw.Range(0, raw.Rank(x), 1), inner)[0]
        depth, kept = (raw.GatherV2(raw.Shape(x), axes, 0) for axes in (inner, outer))
        shape = [raw.Prod(depth, 0), raw.Prod(kept, 0)]
    else:
        inner, size = [checked_axis(axis, x.ndim) for axis in summed], sizes(x)
        outer = [axis for axis in range(x.ndim) if axis not in inner]
        kept = [size[axis] for axis in outer]
        shape = [math.prod(size[axis] for axis in inner), math.prod(kept)]
    step = 1 if summed_first else -1
    return raw.Reshape(raw.Transpose(x, join(*[inner, outer][::step])), shape[::step]), kept


def tensordot(a: TensorLike, b: TensorLike, axes: Any, name: str | None = None) -> Tensor:
    """Sums products over the last `axes` axes of `a` and the first of `b`, or over two given lists of axes."""
    a, b = raw.MatMul.convert_args([a, b])
    if isinstance(axes, Integral):
        if int(axes) < 0:
            raise ValueError(f"axes must not be negative, but is {axes}")
        axes = [*range(-int(axes), 0)], [*range(axes)]
    if len(axes) != 2:
        raise ValueError(f"axes must be an integer or a pair, but is {axes}")
    of_a, of_b = (side if isinstance(side, list) else [side] for side in map(known, axes))
    if len(of_a) != len(of_b):
        raise ValueError(f"As many axes of a as of b must be summed over, but they are {of_a} and {of_b}")
    (left, rows), (right, columns) = _as_matrix(a, of_a, False), _as_matrix(b, of_b, True)
    return raw.Reshape(raw.MatMul(left, right), join(rows, columns), name=name)
