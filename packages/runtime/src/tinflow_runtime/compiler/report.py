"""What a compiled function does, step by step, and how long each step takes."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import numpy as np

from tinflow_runtime.compiler import _steps
from tinflow_runtime.core import Function


class Step(NamedTuple):
    """A kernel, or a chain of kernels that run interleaved. In a loop, `seconds` covers all iterations."""

    name: str
    seconds: float


class Profile(NamedTuple):
    """The mean time of a call, its kernels, and the ops that were left to NumPy, within plans or between them."""

    seconds: float
    steps: list[Step]
    numpy_ops: list[str]


def profile(function: Function, args: tuple[Any, ...], repeats: int) -> Profile:
    """Calls `function` once to compile it, and then `repeats` times under the clock."""
    program: Any = function.run
    program(args)
    compiled = hasattr(program, "plans")
    plans = list(program.plans()) if compiled else []
    counts = [np.zeros(len(plan.table), np.int64) for plan in plans]
    try:
        for plan, count in zip(plans, counts, strict=True):
            plan.times = count.ctypes.data
        start = time.perf_counter()
        for _ in range(repeats):
            program(args)
        seconds = (time.perf_counter() - start) / repeats
    finally:
        for plan in plans:
            plan.times = 0
    steps = [
        Step(" + ".join(plan.steps[number : number + row[-1]]), count[number] / repeats / 1e9)
        for plan, count in zip(plans, counts, strict=True)
        for number, row in enumerate(plan.table)
        if row[0] == _steps.RUN and count[number]
    ]
    hosted = [name.removeprefix("numpy ") for plan in plans for name in plan.steps if name.startswith("numpy ")]
    return Profile(
        seconds, steps, hosted + (program.eager_ops() if compiled else [node.type for node in function.nodes])
    )
