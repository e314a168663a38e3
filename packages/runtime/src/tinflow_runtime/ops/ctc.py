"""Connectionist temporal classification (Graves et al., 2006): its loss, and decoding a network's outputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinflow_env.errors import FailedPreconditionError, InvalidArgumentError
from tinflow_runtime.core import Array, Dims, Tensor, dims, host
from tinflow_runtime.core.dtypes import FLOATS
from tinflow_runtime.ops.indexing import check_indices
from tinflow_runtime.ops.strings import SPARSE_MATRIX, sparse_rows


def _decoded_shapes(logits: Tensor, lengths: Tensor, top_paths: int) -> list[Dims]:
    batch = dims.merge(logits.dims_of_rank(3, "the inputs")[1:2], lengths.known_dims)
    return [*(part for part in SPARSE_MATRIX for _ in range(top_paths)), (*batch, top_paths)]


def _check_lengths(logits: Array, lengths: Array) -> None:
    if ((lengths < 0) | (lengths > len(logits))).any():
        raise FailedPreconditionError(f"the sequence lengths must be from 0 to {len(logits)}")


def _sequences(logits: Array, lengths: Array) -> list[Array]:
    """The `[time, classes]` logits of each item of a time-major batch."""
    _check_lengths(logits, lengths)
    return [logits[:length, item] for item, length in enumerate(lengths.tolist())]


def _without_repeats(labels: Array) -> Array:
    return labels[np.diff(labels, prepend=-1) != 0]


_OUTPUTS = "decoded_indices: {0}int64, decoded_values: {0}int64, decoded_shape: {0}int64, log_probability: T"


@host(
    f"CTCGreedyDecoder(inputs: T, sequence_length: int32) -> {_OUTPUTS.format('')}",
    rule=lambda logits, lengths: _decoded_shapes(logits, lengths, 1),
    T=FLOATS,
)
def _greedy(logits: Array, lengths: Array, *, merge_repeated: bool = False, blank_index: int = -1) -> list[Any]:
    sequences, blank = _sequences(logits, lengths), dims.axis_index(blank_index, logits.shape[2])
    paths = [_without_repeats(x.argmax(1)) if merge_repeated else x.argmax(1) for x in sequences]
    costs = np.reshape([-x.max(1).sum() for x in sequences], (-1, 1))
    return [*sparse_rows([path[path != blank].tolist() for path in paths]), costs]


def _beam_search(logits: Array, width: int) -> tuple[list[tuple[int, ...]], Array]:
    """The likeliest label sequences, best first, and their log-probabilities. The last class is the blank."""
    classes = logits.shape[1] - 1
    beam: list[tuple[int, ...]] = [()]
    # The log-probability of each prefix by paths that end in a blank, and by those that end in its last label.
    on_blank, on_label = np.zeros(1), np.full(1, -np.inf)
    for step in logits - np.logaddexp.reduce(logits.astype(np.float64), 1, keepdims=True):
        total, last = np.logaddexp(on_blank, on_label), np.array([prefix[-1] if prefix else -1 for prefix in beam])
        # A label can follow itself only across a blank.
        longer = np.where(last[:, None] == np.arange(classes), on_blank[:, None], total[:, None]) + step[:-1]
        on_blank, on_label = total + step[-1], on_label + step[last]
        places = {prefix: place for place, prefix in enumerate(beam)}
        for place, prefix in enumerate(beam):
            if prefix and prefix[:-1] in places:
                source = places[prefix[:-1]], prefix[-1]
                on_label[place], longer[source] = np.logaddexp(on_label[place], longer[source]), -np.inf
        on_blank, on_label = np.append(on_blank, np.full(longer.size, -np.inf)), np.append(on_label, longer)
        scores = np.logaddexp(on_blank, on_label)
        best = np.argsort(-scores, kind="stable")[: min(width, max(np.isfinite(scores).sum(), 1))]
        count, on_blank, on_label = len(beam), on_blank[best], on_label[best]
        beam = [beam[i] if i < count else (*beam[(i - count) // classes], (i - count) % classes) for i in best.tolist()]
    return beam, np.logaddexp(on_blank, on_label)


@host(
    f"CTCBeamSearchDecoder(inputs: T, sequence_length: int32) -> {_OUTPUTS.format('top_paths*')}",
    rule=lambda logits, lengths, *, top_paths: _decoded_shapes(logits, lengths, top_paths),
    T=FLOATS,
)
def _beam(logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool = True) -> list[Any]:
    found = [_beam_search(x, beam_width) for x in _sequences(logits, lengths)]
    if any(len(beam) < top_paths for beam, _ in found):
        raise InvalidArgumentError(f"the beam holds fewer than the {top_paths} paths that are asked for")
    merged = _without_repeats if merge_repeated else np.asarray
    ranked = [
        sparse_rows([merged(np.array(beam[rank], int)).tolist() for beam, _ in found]) for rank in range(top_paths)
    ]
    scores = np.reshape([scores[:top_paths] for _, scores in found], (-1, top_paths))
    return [*(path[part] for part in range(3) for path in ranked), scores]


def _label_rows(indices: Array, values: Array, batch: int, blank: int) -> list[Array]:
    """Each item's labels, without the blanks that may pad them."""
    check_indices(indices[:, 0], batch)
    if (np.diff(indices[:, 0]) < 0).any():
        raise InvalidArgumentError("the labels' indices are out of order")
    rows = np.split(values, indices[:, 0].searchsorted(np.arange(1, batch)))[:batch]
    rows = [row[: np.count_nonzero(row < blank)] for row in rows]
    if any(((row < 0) | (row >= blank)).any() for row in rows):
        raise InvalidArgumentError(f"the labels must be from 0 to {blank - 1}, since the last class is the blank")
    return rows


def _arrivals(scores: Array, states: Array, blank: int, merging: bool) -> Array:
    """The log-probability of entering each state at each time, given `[time, batch, state]` scores for being in it."""
    is_label = states != blank
    # A path may pass over the blank between two labels, unless they would then merge.
    jumps = is_label[:, 2:] & ((states[:, 2:] != states[:, :-2]) | (not merging))
    stay, jump = (np.where(allowed, 0, -np.inf) for allowed in (~is_label | merging, jumps))
    arrivals = np.full(scores.shape, -np.inf)
    arrivals[:1, :, :2] = 0
    for earlier, score, later in zip(arrivals, scores, arrivals[1:], strict=False):
        present = earlier + score
        later[:] = present + stay
        later[:, 1:] = np.logaddexp(later[:, 1:], present[:, :-1])
        later[:, 2:] = np.logaddexp(later[:, 2:], present[:, :-2] + jump)
    return arrivals


def _alignment(log_probabilities: Array, rows: list[Array], lengths: Array, merging: bool) -> tuple[Array, Array]:
    """Each item's log-likelihood, and for each time and class the share of it by the paths that pass there."""
    steps, batch, classes = log_probabilities.shape
    counts = np.array([2 * len(row) + 1 for row in rows])
    # The states are the labels, with a blank before and after each.
    states = np.full((batch, counts.max()), classes - 1)
    for state, row in zip(states, rows, strict=True):
        state[1 : 2 * len(row) : 2] = row
    times, items, places = np.ogrid[:steps, :batch, : counts.max()]
    inside = (times < lengths[items]) & (places < counts[items])
    scores = np.where(inside, log_probabilities[times, items, states], -np.inf)
    # What follows a state is what leads to it when the time and the labels are reversed.
    mirror = (lengths[items] - 1 - times) % steps, items, (counts[items] - 1 - places) % counts.max()
    following = _arrivals(scores[mirror], states[mirror[1:]][0], classes - 1, merging)[mirror]
    through = _arrivals(scores, states, classes - 1, merging) + scores + following
    likelihood = np.logaddexp.reduce(through[0], 1)
    shares = np.exp(through - np.where(np.isneginf(likelihood), 0, likelihood)[items])
    bins = ((times * batch + items) * classes + states).ravel()
    return likelihood, np.bincount(bins, shares.ravel(), log_probabilities.size).reshape(steps, batch, classes)


def _loss_shapes(logits: Tensor, indices: Tensor, values: Tensor, lengths: Tensor) -> list[Dims]:
    dims.merge(indices.known_dims, (*values.dims_of_rank(1, "the labels"), 2))
    steps, batch, classes = logits.dims_of_rank(3, "the inputs")
    (batch,) = dims.merge((batch,), lengths.known_dims)
    return [(batch,), (steps, batch, classes)]


@host(
    "CTCLoss(inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32) -> loss: T, gradient: T",
    rule=_loss_shapes,
    T=FLOATS,
)
def _loss(
    logits: Array, indices: Array, values: Array, lengths: Array, *,
    preprocess_collapse_repeated: bool = False, ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Array, Array]:  # fmt: skip
    if not logits.size:
        raise InvalidArgumentError("the inputs must not be empty")
    _check_lengths(logits, lengths)
    rows = _label_rows(indices, values, len(lengths), logits.shape[2] - 1)
    too_long = (np.array(list(map(len, rows))) > lengths) & (lengths > 0)
    if too_long.any() and not ignore_longer_outputs_than_inputs:
        raise InvalidArgumentError(f"item {too_long.argmax()} has more labels than time steps")
    rows = list(map(_without_repeats, rows)) if preprocess_collapse_repeated else rows
    lengths = np.where(too_long, 0, lengths)
    log_probabilities = logits - np.logaddexp.reduce(logits.astype(np.float64), 2, keepdims=True)
    likelihood, shares = _alignment(log_probabilities, rows, lengths, ctc_merge_repeated)
    within = np.arange(len(logits))[:, None, None] < lengths[:, None]
    return np.where(lengths > 0, -likelihood, 0), np.where(within, np.exp(log_probabilities) - shares, 0)
