"""Calls, branches and loops over functions. These bodies run them from Python; the compiler has native forms."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tinflow_runtime.core import DType, Function, Spec, Tensor, composite

Tensors = tuple[Tensor, ...]


def _results(*branches: Function) -> list[Spec]:
    columns = zip(*[[output.spec.without_value() for output in branch.outputs] for branch in branches], strict=True)
    return [reduce(Spec.generalize, column) for column in columns]


def _loop_results(_: Tensors, *, body: Function) -> list[Spec]:
    return [x.spec.generalize(y.spec) for x, y in zip(body.inputs, body.outputs, strict=True)]


def truth(predicate: Any) -> bool:
    """A scalar is true if it is neither zero nor an empty string; any other tensor if it has elements."""
    return bool(predicate.array.size if predicate.dims else predicate.array[()])


def _call(args: Tensors, *, Tout: tuple[DType, ...], f: Function) -> Tensors:
    return f.apply(args)


def _if(
    cond: Tensor, args: Tensors, *, Tout: tuple[DType, ...], then_branch: Function, else_branch: Function
) -> Tensors:
    return (then_branch if truth(cond) else else_branch).apply(args)


def _case(index: Any, args: Tensors, *, Tout: tuple[DType, ...], branches: tuple[Function, ...]) -> Tensors:
    return branches[int(index) if 0 <= int(index) < len(branches) else -1].apply(args)


def _while(state: Tensors, *, cond: Function, body: Function) -> Tensors:
    while truth(cond.apply(state)[0]):
        state = body.apply(state)
    return state


# TensorFlow has a second name for each, which says whether the functions have effects. `has_effect` looks at those.
for _name in ("PartitionedCall", "StatefulPartitionedCall"):
    composite(f"{_name}(args: *Tin) -> output: *Tout", rule=lambda _, *, f: _results(f), stateful=True)(_call)
for _prefix in ("", "Stateless"):
    composite(
        f"{_prefix}If(cond: Tcond, input: *Tin) -> output: *Tout",
        rule=lambda *_, then_branch, else_branch: _results(then_branch, else_branch),
        stateful=True,
    )(_if)
    composite(
        f"{_prefix}Case(branch_index: int32, input: *Tin) -> output: *Tout",
        rule=lambda *_, branches: _results(*branches),
        stateful=True,
    )(_case)
    composite(f"{_prefix}While(input: *T) -> output: *T", rule=_loop_results, stateful=True)(_while)
