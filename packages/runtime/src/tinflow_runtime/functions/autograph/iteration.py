"""`while` and `for`, for Python values and for tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np

from tinflow_runtime.core import Tensor, convert, dtypes, raw, static_value
from tinflow_runtime.functions import nest
from tinflow_runtime.functions.autograph.conditionals import Thunk, and_, if_stmt
from tinflow_runtime.functions.autograph.values import Undefined, UndefinedReturnValue, is_missing, is_staged, stand_in
from tinflow_runtime.functions.branches import as_condition
from tinflow_runtime.functions.loops import invariant_shapes, trace_loop
from tinflow_runtime.functions.rows import Rows
from tinflow_runtime.functions.subgraphs import Subgraph

SetState = Callable[[Sequence[Any]], None]

_MOST_UNROLLED = 1000


class Counted:
    """An iterable that the graph goes through; `item` takes a position."""

    def __init__(self, length: Any, item: Callable[[Any], Any]) -> None:
        self.length, self.item = length, item

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("Only a `for` statement can go through a tensor whose first size is unknown")


def counted(value: Any) -> Counted:
    """The rows of a tensor. Those of a range of integers are computed, not stored."""
    if isinstance(value, Counted):
        return value
    tensor: Any = convert(value)
    if tensor.ndim == 0:
        raise TypeError(f"Cannot iterate over the scalar {tensor!r}")
    if getattr(tensor, "op", None) is None or tensor.op.type != "Range" or not tensor.dtype.is_integer:
        rows = Rows(tensor)
        return Counted(rows.count, rows.__getitem__)
    start, limit, delta = tensor.op.inputs
    if tensor.dtype is dtypes.int32 and static_value(start) == 0 and static_value(delta) == 1:
        return Counted(limit, lambda position: position)
    length = raw.Cast(-((start - limit) // delta), DstT=dtypes.int32)
    return Counted(length, lambda position: start + raw.Cast(position, DstT=tensor.dtype) * delta)


def while_stmt(
    test: Thunk, body: Thunk, get_state: Thunk, set_state: SetState, names: Sequence[str], options: dict[str, Any]
) -> None:
    """Runs a `while` loop that carries the variables `names`: in Python, until its test turns out to be a tensor."""
    while True:
        proceed = test()
        if is_staged(proceed):
            break
        if not proceed:
            return
        body()

    # The test has run once already and may have effects, so from here on it runs at the end of the body.
    def iterate(_: Any) -> Any:
        body()
        return as_condition(test())

    _stage(lambda proceed: proceed, iterate, as_condition(proceed), get_state, set_state, names, options)


def for_stmt(
    iterable: Any,
    unbroken: Thunk | None,
    body: Callable[[Any], None],
    get_state: Thunk,
    set_state: SetState,
    names: Sequence[str],
    options: dict[str, Any],
) -> None:
    """Runs a `for` loop that carries the variables `names`, for as long as `unbroken()` is true."""
    if is_staged(iterable) or isinstance(iterable, Counted):
        items = counted(iterable)

        def test(position: Any) -> Any:
            more = position < items.length
            return more if unbroken is None else and_(lambda: more, unbroken)

        def iterate(position: Any) -> Any:
            body(items.item(position))
            return position + 1

        _stage(test, iterate, convert(0), get_state, set_state, names, options)
        return
    iterator, guarded = iter(iterable), 0
    # An iterator must not lose an item to a loop that has been left.
    while is_staged(proceed := unbroken is None or unbroken()) or proceed:
        if (value := next(iterator, iterator)) is iterator:
            return
        if is_staged(proceed) and (guarded := guarded + 1) > _MOST_UNROLLED and not isinstance(iterable, Sized):
            raise ValueError(
                f"A loop over {iterable!r} is left on a tensor's value, and so is unrolled, but has not ended after "
                f"{_MOST_UNROLLED} items. Loop over tf.range, or use `while`."
            )
        if_stmt(proceed, partial(body, value), lambda: None, get_state, set_state, names, len(names))


def _stage(
    test: Callable[[Any], Any],
    iterate: Callable[[Any], Any],
    cursor: Any,
    get_state: Thunk,
    set_state: SetState,
    names: Sequence[str],
    options: dict[str, Any],
) -> None:
    """Adds a While that carries the loop's variables and `cursor`, which `test` reads and `iterate` advances."""
    state = list(get_state())
    given = options.get("shape_invariants") or ()
    # By position, for the variables that the graph carries.
    invariants: dict[int, list[Any]] = {}
    needs_iteration = []
    # Whether a variable that holds no tensor yet has to be carried only shows once the body has run.
    sample = state if all(map(_is_data, state)) else _sample(lambda: iterate(cursor), state, get_state, set_state)
    for index, (value, after) in enumerate(zip(list(state), sample, strict=True)):
        if value is not None and not is_missing(value):
            if _is_data(value) or after is not value:
                shape = next((shape for target, shape in given if target is value), None)
                unchanged = [None] * len(nest.flatten(value, expand_composites=True))
                invariants[index] = unchanged if shape is None else invariant_shapes([value], [shape])
        elif (
            after is not None and (_is_data(after) or isinstance(value, UndefinedReturnValue)) and not is_missing(after)
        ):
            needs_iteration += [] if isinstance(value, UndefinedReturnValue) else [names[index]]
            state[index] = stand_in(after)
            invariants[index] = [getattr(leaf, "shape", None) for leaf in nest.flatten(after, expand_composites=True)]
        elif not is_missing(after):
            state[index] = after  # An object that is made on first use, such as a variable or a layer.
    carried = list(invariants)

    def restore(values: Sequence[Any]) -> None:
        updates = dict(zip(carried, values, strict=True))
        set_state([updates.get(index, value) for index, value in enumerate(state)])

    def loop_test(cursor: Any, _: Any, *values: Any) -> Any:
        restore(values)
        return test(cursor)

    def loop_body(cursor: Any, ran: Any, *values: Any) -> list[Any]:
        restore(values)
        cursor, after = iterate(cursor), get_state()
        for index, (name, value) in enumerate(zip(names, after, strict=True)):
            if index in carried and isinstance(value, Undefined):
                raise ValueError(f"{name!r} {value.reason or 'is deleted in a loop that carries it'}")
            if index not in carried and value is not state[index] and not is_missing(value):
                raise TypeError(f"{name!r} becomes {value!r} in a loop on tensors, which can only carry tensors")
        return [cursor, None if ran is None else True, *[after[index] for index in carried]]

    _, ran, *final = trace_loop(
        loop_test,
        loop_body,
        [cursor, False if needs_iteration else None, *[state[index] for index in carried]],
        [None, None, *itertools.chain(*invariants.values())],
        options.get("maximum_iterations"),
        labels=["the loop's position", "", *[repr(names[index]) for index in carried]],
    )
    if needs_iteration:
        raw.Assert(ran, [f"The loop must iterate at least once to initialize {', '.join(needs_iteration)}"])
    restore(final)


def _is_data(value: Any) -> bool:
    """Whether `value` is made of tensors and of what converts to them."""
    leaves = nest.flatten(value, expand_composites=True)
    kinds = Tensor | bool | int | float | complex | str | bytes | np.ndarray | np.generic
    return value is not None and all(leaf is None or isinstance(leaf, kinds) for leaf in leaves)


def _sample(iterate: Thunk, state: Sequence[Any], get_state: Thunk, set_state: SetState) -> Sequence[Any]:
    """Traces one iteration into a graph that is thrown away, to see what the variables without a value become."""
    with Subgraph("sample").as_default():
        numbers = bool | int | float
        set_state([convert(value) if isinstance(value, numbers) else value for value in state])
        iterate()
        return get_state()
