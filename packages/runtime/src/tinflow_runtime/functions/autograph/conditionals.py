"""`if` and the logical operators, for Python values and for tensors."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tinflow_runtime.core import Operand, convert, raw, trace
from tinflow_runtime.functions import nest
from tinflow_runtime.functions.autograph.values import Undefined, UndefinedReturnValue, is_missing, is_staged, stand_in
from tinflow_runtime.functions.branches import Branches, as_condition, cond

Thunk = Callable[[], Any]

# The flags into which `return`, `break` and `continue` have been turned.
_JUMP_FLAG = re.compile(r"(do_return|break_|continue_)(_?\d+)?")
# Ops that cannot fail and cost little on scalars, so that skipping them is not worth a branch.
_HARMLESS = {
    "Abs", "AddV2", "Cast", "Const", "Equal", "Greater", "GreaterEqual", "Identity", "Less", "LessEqual", "LogicalAnd",
    "LogicalNot", "LogicalOr", "Mul", "Neg", "NotEqual", "ReadVariableOp", "Sub",
}  # fmt: skip


def if_stmt(
    test: Any,
    body: Thunk,
    orelse: Thunk,
    get_state: Thunk,
    set_state: Callable[[Sequence[Any]], None],
    names: Sequence[str],
    live: int,
) -> None:
    """Runs an `if` whose blocks assign the variables `names`, of which the first `live` are used afterwards."""
    if not is_staged(test):
        (body if test else orelse)()
        return
    before = get_state()

    def state_after(block: Thunk) -> Sequence[Any]:
        set_state(before)
        block()
        return get_state()

    after = _select(test, partial(state_after, body), partial(state_after, orelse), names, live)
    set_state([*after, *before[live:]])


def if_exp(test: Any, if_true: Thunk, if_false: Thunk) -> Any:
    """`if_true() if test else if_false()`."""
    if not is_staged(test):
        return if_true() if test else if_false()
    return _select(test, lambda: [if_true()], lambda: [if_false()], ["the conditional expression"], 1)[0]


def _select(test: Any, if_true: Thunk, if_false: Thunk, names: Sequence[str], live: int) -> list[Any]:
    """Adds an If over two functions that each return the values of `names`, and returns the first `live` of those."""
    condition = as_condition(test)
    branches = Branches({"true_fn": if_true, "false_fn": if_false}, "cond")
    states = branches.returned
    jumps = [
        any(value is True and _JUMP_FLAG.fullmatch(name) for name, value in zip(names, state, strict=True))
        for state in states
    ]
    settled: dict[int, Any] = {}
    branches.returned = [[], []]
    for index, name in enumerate(names[:live]):
        pair = [state[index] for state in states]
        for side, graph in enumerate(branches.graphs):
            own, other = pair[side], pair[1 - side]
            is_unread = isinstance(own, UndefinedReturnValue) or (jumps[side] and isinstance(own, Undefined))
            with graph.as_default():
                pair[side] = stand_in(other) if is_unread and not is_missing(other) else _typed_like(own, other)
        if pair[0] is pair[1] or all(map(is_missing, pair)):
            settled[index] = pair[0]
        elif any(map(is_missing, pair)):
            settled[index] = Undefined(name, "is assigned in only one branch of an `if` on a tensor")
        else:
            _check_alike(name, *pair)
            for returned, value in zip(branches.returned, pair, strict=True):
                returned.append(value)
    results = iter(branches.choose(condition, "cond"))
    return [settled[index] if index in settled else next(results) for index in range(live)]


def _typed_like(own: Any, other: Any) -> Any:
    """Gives the Python numbers in `own` the dtypes of the tensors in their places in `other`."""
    (leaves, layout), models = nest.split(own), nest.flatten(other)
    if own is other or len(leaves) != len(models):
        return own
    for index, (leaf, model) in enumerate(zip(leaves, models, strict=True)):
        dtype: Any = model.dtype if isinstance(model, Operand) else None
        if dtype is not None and dtype.kind in {int: "iufc", float: "fc"}.get(type(leaf), ""):
            leaves[index] = convert(leaf, dtype)
    return layout.pack(leaves)


def _check_alike(name: str, first: Any, second: Any) -> None:
    what = "The result" if name.startswith("retval_") else repr(name)
    if (first is None) != (second is None):
        raise ValueError(f"{what} is None in one branch of an `if` on a tensor, but not in the other")
    try:
        nest.assert_same_structure(first, second, check_types=False)
    except ValueError as error:
        raise TypeError(f"{what} must be nested alike in both branches of an `if` on a tensor. {error}") from None
    for a, b in zip(nest.flatten(first), nest.flatten(second), strict=True):
        if isinstance(a, Operand) and isinstance(b, Operand) and a.dtype is not b.dtype:
            raise TypeError(f"{what} must have one dtype in both branches of an `if`, but is {a!r} and {b!r}")


def not_(value: Any) -> Any:
    """`not value`."""
    if not is_staged(value):
        return not value
    return raw.LogicalNot(value if value.dtype.is_bool else as_condition(value))


def and_(first: Thunk, second: Thunk) -> Any:
    """`first() and second()`."""
    left = first()
    return _short_circuit(left, second, raw.LogicalAnd) if is_staged(left) else left and second()


def or_(first: Thunk, second: Thunk) -> Any:
    """`first() or second()`."""
    left = first()
    return _short_circuit(left, second, raw.LogicalOr) if is_staged(left) else left or second()


def _short_circuit(left: Any, second: Thunk, op: Any) -> Any:
    condition = as_condition(left)
    function, captures = trace(lambda: [_typed_like(second(), left)], [], op.name)

    def right() -> Any:
        return function.replay(captures)[0]

    is_logical = left.dtype.is_bool or function.output_dtypes[0] is not left.dtype
    if is_logical and all(node.type in _HARMLESS and node.outputs[0].ndim == 0 for node in function.nodes):
        return op(condition, as_condition(right()))
    branches = [lambda: as_condition(right()), lambda: condition] if is_logical else [right, lambda: left]
    return cond(condition, *(branches if op is raw.LogicalAnd else reversed(branches)))


def chain(left: Any, compare: Callable[[Any, Any], Any], operand: Thunk, *rest: Any) -> Any:
    """`a < b < c`, in which each operand is computed at most once."""
    right = operand()
    return and_(lambda: compare(left, right), lambda: chain(right, *rest)) if rest else compare(left, right)


def asserted(test: Any, message: Thunk) -> Any:
    """Returns what Python is to assert. A tensor is left for the graph to check when it runs."""
    if not is_staged(test):
        return test
    data = message()
    raw.Assert(as_condition(test), [data if isinstance(data, Operand) else str(data)])
    return True
