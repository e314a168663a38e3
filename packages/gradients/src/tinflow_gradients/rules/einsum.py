"""The gradient of `Einsum`: the same sum, with the output in the place of one input."""

from __future__ import annotations

from string import ascii_letters

from tinflow_gradients.calculus import conj
from tinflow_gradients.registry import gradient
from tinflow_gradients.shapes import joined, shape_of, size_of, sizes_of, unbroadcast
from tinflow_runtime.core import Tensor, raw


@gradient("Einsum")
def _einsum(g: Tensor, inputs: tuple[Tensor, ...], equation: str, wanted: list[bool]) -> list[Tensor | None]:
    left, _, output = _spelled_out(equation, inputs).partition("->")
    pairs = list(zip(inputs, left.split(","), strict=True))
    return [
        _by_input(*pair, [(g, output), *[(conj(x), term) for x, term in pairs[:index] + pairs[index + 1 :]]])
        if wanted[index]
        else None
        for index, pair in enumerate(pairs)
    ]


def _spelled_out(equation: str, inputs: tuple[Tensor, ...]) -> str:
    """Gives letters to the axes of an ellipsis that nothing broadcasts against, so that they can be contracted."""
    terms = equation.partition("->")[0].split(",")
    dotted = [(x, term) for x, term in zip(inputs, terms, strict=True) if "..." in term]
    if len(dotted) != 1 or dotted[0][0].ndim is None:
        return equation
    x, term = dotted[0]
    spare = [letter for letter in ascii_letters if letter not in equation]
    return equation.replace("...", "".join(spare[: x.rank - len(term) + 3]))


def _by_input(x: Tensor, term: str, others: list[tuple[Tensor, str]]) -> Tensor:
    head, dots, tail = term.partition("...")
    sizes = {letter: axis for axis, letter in [*enumerate(head), *enumerate(tail, -len(tail))]}
    terms = ",".join(other for _, other in others)
    shared, summed = ([letter for letter in sizes if (letter in terms) == flag] for flag in (True, False))
    lead = "..." if "..." in terms else ""
    result = raw.Einsum([tensor for tensor, _ in others], equation=f"{terms}->{lead}{''.join(shared)}")
    if summed:
        extra = [size_of(x, sizes[letter]) for letter in summed]
        result = raw.BroadcastTo(result[(..., *[None] * len(summed))], joined(shape_of(result), extra))
    if lead:
        batch = sizes_of(x, len(head), -len(tail) or None) if dots else ()
        shape = joined(batch, [size_of(x, sizes[letter]) for letter in shared + summed])
        is_static = isinstance(shape, list) and all(isinstance(size, int) for size in shape)
        result = unbroadcast(result, tuple(shape) if is_static else raw.Fill(shape, False))
    current = dots + "".join(shared + summed)
    return result if current == term else raw.Einsum([result], equation=f"{current}->{term}")
