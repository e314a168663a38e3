"""`tinflow bench`."""

from __future__ import annotations

import json
import time
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tinflow.cli import inputs, printable
from tinflow_env import gfile
from tinflow_runtime import compiler

if TYPE_CHECKING:
    from tinflow_runtime.compiler.report import Profile

_SECONDS = 2.0
_FEWEST_RUNS, _MOST_PROFILED = 5, 50


def main(args: Namespace) -> None:
    """Times whole runs, and then the steps of a run."""
    start = time.perf_counter()
    model, given, shapes = inputs.open_model(args), inputs.read_inputs(args), _shapes(args.shape)
    endpoint = inputs.choose(model, args, list({**given, **shapes}))
    loaded = time.perf_counter() - start
    feeds = inputs.feeds_for(endpoint, given)
    shapes = {inputs.input_name(name, endpoint, feeds): shape for name, shape in shapes.items()}
    feeds |= {key: inputs.made_up(key, x, shapes.get(key)) for key, x in endpoint.inputs.items() if key not in feeds}
    tensors = [feeds[name] for name in endpoint.inputs]

    function = endpoint.function
    first = _time(lambda: function(*tensors), 1)[0]
    times = _time(lambda: function(*tensors), args.runs)
    repeats = min(len(times), _MOST_PROFILED)
    profile = compiler.profile(function.function, [*tensors, *function.captures], repeats)
    if args.trace:
        with gfile.atomic_write(args.trace) as file:
            file.write(json.dumps(_trace(profile)).encode())
    low, median, high = (1e3 * float(seconds) for seconds in np.percentile(times, [0, 50, 90]))
    report = {
        "inputs": {name: inputs.describe(feeds[name]) for name in endpoint.inputs},
        "threads": compiler.threads(),
        "load_ms": 1e3 * loaded,
        "first_run_ms": 1e3 * first,
        "runs": len(times),
        "latency_ms": {"min": low, "median": median, "p90": high},
        "steps": [{"name": step.name, "ms": 1e3 * step.seconds} for step in profile.steps],
        "numpy_ops": sorted(set(profile.numpy_ops)),
    }
    print(json.dumps(report, indent=2) if args.json else "\n".join(map(printable, _lines(report, args.top))))


def _shapes(options: list[str]) -> dict[str, list[int]]:
    shapes = {}
    for text in options:
        name, _, listed = text.rpartition("=")
        sizes = listed.strip("[]() ").replace("x", ",").replace(",", " ").split()
        if not all(size.isdecimal() for size in sizes):
            raise ValueError(f"--shape takes a name and sizes, as in images=1,224,224,3, not {text!r}")
        shapes[name] = list(map(int, sizes))
    return shapes


def _time(call: Callable[[], object], runs: int | None) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(times) < (runs or _FEWEST_RUNS) or (runs is None and time.perf_counter() < end):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def _lines(report: dict[str, Any], top: int) -> list[str]:
    latency, steps = report["latency_ms"], sorted(report["steps"], key=lambda step: -step["ms"])
    lines = [f"input      {name} {described}" for name, described in report["inputs"].items()]
    lines += [
        f"load       {report['load_ms']:.1f} ms",
        f"first run  {report['first_run_ms']:.1f} ms",
        f"latency    {latency['median']:.3f} ms median, {latency['min']:.3f} min, {latency['p90']:.3f} p90 "
        f"({report['runs']:,} runs, {report['threads']} threads)",
    ]
    if report["numpy_ops"]:
        lines.append(f"in NumPy   {', '.join(report['numpy_ops'])}")
    if total := sum(step["ms"] for step in steps):
        lines += ["", f"{'ms':>9}  share  the slowest {min(top, len(steps))} of {len(steps)} compiled steps"]
        lines += [f"{step['ms']:9.3f}  {step['ms'] / total:5.1%}  {step['name']}" for step in steps[:top]]
    return lines


def _trace(profile: Profile) -> dict[str, Any]:
    """Chrome's trace format. The steps are laid end to end, each with its mean time."""
    events, now = [], 0.0
    for step in profile.steps:
        events.append({"name": step.name, "ph": "X", "pid": 1, "tid": 1, "ts": now, "dur": 1e6 * step.seconds})
        now += 1e6 * step.seconds
    run = {"name": "run", "ph": "X", "pid": 1, "tid": 1, "ts": 0, "dur": max(now, 1e6 * profile.seconds)}
    return {"traceEvents": [run, *events]}
