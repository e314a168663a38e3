"""Runs a loop natively although its lists have lengths that no plan can know.

A plan needs buffers of a fixed size. So the lists are given room for a certain number of iterations, a native loop
runs at most that many, and if it has not finished, the next instalment gets more room.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError, OpError
from tinflow_runtime.compiler import control
from tinflow_runtime.compiler._plans import decides_shapes, signature
from tinflow_runtime.compiler.lists import ListValue
from tinflow_runtime.compiler.preludes import Preludes
from tinflow_runtime.compiler.runners import bind, keep
from tinflow_runtime.compiler.specialize import Specializer
from tinflow_runtime.compiler.target import Target
from tinflow_runtime.core import NotKnown, Operation, Tensor, dtypes, wrap
from tinflow_runtime.core.engine import Runner
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.core.tensor_list import TensorList
from tinflow_runtime.ops.control import truth

_FIRST_BUDGET, _GROWTH = 16, 4


class Instalments:
    """One `While` node. The inputs at `known` follow from shapes, and those at `stable` are weights.

    If it is `repeatable`, the loop changes nothing but its state, and an instalment may be abandoned.
    """

    def __init__(self, node: Operation, target: Target, known: set[int], stable: set[int], repeatable: bool) -> None:
        self._cond, self._body = node.attrs["cond"], node.attrs["body"]
        carried = set(control.carried(self._body))
        self._known, self._stable = tuple(sorted(known - carried)), stable - carried
        self._target, self._repeatable = target, repeatable
        self._preludes = Preludes()
        self.plans: dict[tuple[Any, ...], Runner] = {}
        self._budget, self._is_native = _FIRST_BUDGET, True

    def advance(self, state: tuple[Any, ...]) -> tuple[tuple[Any, ...], bool]:
        """Returns the state after as many iterations as could be run natively, and whether those were all."""
        # It starts a little below the last call's budget, so that a single long call does not burden all later ones.
        budget = max(self._budget // _GROWTH, _FIRST_BUDGET)
        while self._is_native and (lists := _buffers(state)):
            args = (*state, *(tensor for pair in lists.values() for tensor in pair))
            key = signature(args, self._known), budget, *(_form(state[index].array[()]) for index in lists)
            try:
                runner = self.plans.get(key) or keep(self.plans, key, self._compile(args, lists, budget))
            except (NotKnown, OpError):
                self._is_native = False
                break
            try:
                *results, unfinished = runner(args)
            except InvalidArgumentError:
                if self._repeatable:
                    break  # An element may only have been set far beyond the end of a list that can grow.
                raise
            state, self._budget = tuple(results), budget
            if not truth(unfinished):
                return state, True
            budget *= _GROWTH
        return state, False

    def _compile(self, args: tuple[Any, ...], lists: dict[int, Sequence[Any]], budget: int) -> Runner:
        context = Specializer(self._target, may_fail=self._repeatable)
        inputs = [
            tensor
            if position in self._known and decides_shapes(tensor)
            else context.input(tensor, position, position in self._stable)
            for position, tensor in enumerate(args)
        ]
        count = len(self._body.inputs)
        state, supply = inputs[:count], iter(inputs[count:])
        for position, (_, *rows) in lists.items():
            items, length = args[position].array[()], next(supply)
            state[position] = ListValue(items.spec, next(supply) if rows else None, length, _capacity(len(items)))
        with tracing(context):
            results = control.bounded_loop(context, state, self._cond, self._body, budget)
        return bind(context, results, len(args), self._preludes)


def _capacity(length: int) -> int:
    """Powers of two, so that few plans serve all lengths."""
    return 1 << max(length - 1, 0).bit_length()


def _form(items: TensorList) -> tuple[int, str]:
    return _capacity(len(items)), repr(items.spec)


def _buffers(state: tuple[Any, ...]) -> dict[int, Sequence[Tensor]]:
    """The length and, if any element is set, the padded rows of each list. Empty unless all lists can be dense."""
    buffers: dict[int, Sequence[Tensor]] = {}
    for position, tensor in enumerate(state):
        if tensor.dtype is not dtypes.variant:
            continue
        items = tensor.array[()]
        if not isinstance(items, TensorList) or items.limit != -1:
            return {}
        length, rows, capacity = wrap(len(items), dtypes.int32), items.dense(), _capacity(len(items))
        if rows is not None:
            padded = np.zeros((capacity, *rows.shape[1:]), rows.dtype)
            padded[: len(rows)] = rows
            buffers[position] = length, wrap(padded, items.spec.dtype)
        elif any(item is not None for item in items.items()):
            return {}
        else:
            buffers[position] = (length,)
    return buffers
