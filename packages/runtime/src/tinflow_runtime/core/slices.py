"""Python's index expressions to and from the operands and bit masks of `StridedSlice`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import dtypes
from tinflow_runtime.core.dims import UNKNOWN
from tinflow_runtime.core.tracebacks import user_facing

_LONGEST = (1 << 63) - 1
MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@user_facing
def encode(key: Any) -> tuple[list[Any], list[Any], list[Any], dict[str, int]]:
    """Returns `begin`, `end`, `strides` and the masks for `tensor[key]`."""
    begin, end, strides = [], [], []
    masks = dict.fromkeys(MASKS, 0)
    for position, item in enumerate(key if isinstance(key, tuple | list) else (key,)):
        bit = 1 << position
        start, stop, step = 0, 0, 1
        if item is None:
            masks["new_axis_mask"] |= bit
        elif item is Ellipsis:
            masks["ellipsis_mask"] |= bit
        elif isinstance(item, slice):
            masks["begin_mask"] |= bit if item.start is None else 0
            masks["end_mask"] |= bit if item.stop is None else 0
            start, stop, step = _bound(item.start, 0), _bound(item.stop, 0), _bound(item.step, 1)
        else:
            masks["shrink_axis_mask"] |= bit
            start = _bound(item, 0)
            stop = start + 1
        begin.append(start)
        end.append(stop)
        strides.append(step)
    return *_of_one_dtype(begin, end, strides), masks


def _of_one_dtype(begin: list[Any], end: list[Any], strides: list[Any]) -> tuple[Any, Any, Any]:
    """Bounds are int32, unless one of them is wider."""
    bounds = [*begin, *end, *strides]
    if all(-(1 << 31) <= x < 1 << 31 if isinstance(x, int) else x.dtype is dtypes.int32 for x in bounds):
        return begin, end, strides

    from tinflow_runtime.core._dispatch import raw  # That module imports this one.

    def wide(bound: Any) -> Any:
        if isinstance(bound, int):
            return np.int64(max(-_LONGEST, min(bound, _LONGEST)))
        return raw.Cast(bound, DstT=dtypes.int64)

    return [*map(wide, begin)], [*map(wide, end)], [*map(wide, strides)]


def _bound(item: Any, default: int) -> Any:
    if item is None:
        return default
    if hasattr(item, "known_dims"):
        if item.dtype.is_integer and not item.known_dims:
            return item
    elif not isinstance(item, bool) and hasattr(item, "__index__") and not getattr(item, "ndim", 0):
        return operator.index(item)
    raise TypeError(
        "Only integers, slices (`:`), ellipsis (`...`), tf.newaxis (`None`) and scalar integer tensors are valid "
        f"indices, got {item!r}. To pick several positions, use tf.gather."
    )


def decode(rank: int, begin: list[Any], end: list[Any], strides: list[Any], **masks: int) -> tuple[Any, ...]:
    """Returns the index as an int or a slice for each of `rank` axes, with None where an axis is added."""
    if not all(isinstance(v, list) for v in (begin, end, strides)) or not len(begin) == len(end) == len(strides):
        raise InvalidArgumentError("begin, end and strides must be vectors of one length")
    no_begin, no_end, ellipsis, new_axis, shrink = (masks[name] for name in MASKS)
    if ellipsis.bit_count() > 1:
        raise InvalidArgumentError("an index can have only one ellipsis")
    index: list[Any] = []
    gap = len(begin)
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << position
        if ellipsis & bit:
            gap = position
        elif new_axis & bit:
            index.append(None)
        elif step is not UNKNOWN and step == 0:
            raise InvalidArgumentError(f"strides[{position}] must not be zero")
        elif shrink & bit:
            index.append(start)
        else:
            index.append(slice(None if no_begin & bit else start, None if no_end & bit else stop, step))
    used = sum(item is not None for item in index)
    if used > rank:
        raise InvalidArgumentError(f"Index out of range: {used} indices for a tensor of rank {rank}")
    index[gap:gap] = [slice(None, None, 1)] * (rank - used)
    return tuple(index)
