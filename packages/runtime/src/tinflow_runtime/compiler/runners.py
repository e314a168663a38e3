"""Makes a plan callable with the tensors that its caller has, and gives back the tensors that its caller expects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinflow_runtime.compiler.lists import ListValue, parts, to_host
from tinflow_runtime.compiler.plan import Plan, make_plan
from tinflow_runtime.compiler.preludes import Preludes
from tinflow_runtime.compiler.specialize import Specializer
from tinflow_runtime.core import Tensor, dtypes, wrap
from tinflow_runtime.core.engine import Runner

_MOST_PLANS = 256


class _Adapter:
    """Runs a plan that takes handles besides its arguments, or whose results make up lists."""

    def __init__(self, plan: Plan, extras: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        self.plan, self._extras = plan, tuple(extras)
        self._lists = [(x.element, x.rows is not None) if isinstance(x, ListValue) else None for x in results]

    def __call__(self, args: tuple[Any, ...]) -> tuple[Tensor, ...]:
        supply, results = iter(self.plan.run(args + self._extras)), []
        for form in self._lists:
            first = next(supply)
            if form is not None:
                first = wrap(to_host(form[0], next(supply).array if form[1] else None, int(first)), dtypes.variant)
            results.append(first)
        return tuple(results)


def keep(plans: dict[Any, Runner], key: Any, runner: Runner) -> Runner:
    """Adds a runner to a cache and returns it. In a full cache, it takes the place of the oldest."""
    if len(plans) >= _MOST_PLANS:
        plans.pop(next(iter(plans)), None)
    plans[key] = runner
    return runner


def bind(context: Specializer, results: Sequence[Tensor], arity: int, preludes: Preludes | None = None) -> Runner:
    """Returns what computes `results` from `arity` arguments, whose inputs had their positions as sources."""
    plan = make_plan(context, parts(results), lambda source: source if source >= 0 else arity + ~source, preludes)
    if context.extra_handles or any(isinstance(result, ListValue) for result in results):
        return _Adapter(plan, context.extra_handles, results)
    return plan
