"""Times each case in each engine, checks that the results agree, and writes race.md and race.png."""

import argparse
import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import keras_models
from benchmarks.race import cases, limits, report, start_up
from benchmarks.race.worker import MODULES, Worker, takes_part

_ROUNDS = 3


def race(case, workers, seconds):
    """Returns a case's row. The engines and the limit take turns, so that a slow spell of the machine favours none."""
    starts = {}
    for name, worker in workers.items():
        try:
            if takes_part(name, case):
                starts[name] = worker.start(case)
        except RuntimeError as error:
            if name != "openvino":
                raise
            print(f"{name} cannot run {case.name}: {error}")
    for name, start in starts.items():
        for ours, theirs in zip(starts["tinflow"].results, start.results, strict=True):
            tolerance = 2e-3 * np.abs(theirs).max()
            np.testing.assert_allclose(ours, theirs, atol=tolerance, err_msg=f"{case.name} differs in {name}")
    timers = {name: workers[name].time for name in starts}
    if case.flops or case.bytes:
        timers["limit"] = partial(limits.least_time, case)
    rounds = [{name: timer(seconds / _ROUNDS) for name, timer in timers.items()} for _ in range(_ROUNDS)]
    best = {name: min(times[name] for times in rounds) for name in timers}
    share = best.pop("limit") / best["tinflow"] if "limit" in best else None
    row = report.Row(case.name, best, starts["tinflow"].seconds, share)
    times = ", ".join(f"{name} {report.duration(time)}" for name, time in best.items())
    print(f"{case.name}: {times}; {row.speed_up() or 1:.2f}x", flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases")
    parser.add_argument("--peers", default=",".join(list(MODULES)[1:]), help="default: %(default)s")
    parser.add_argument("--baseline", type=Path, help="a built checkout of another commit, to time in place of peers")
    parser.add_argument("--models", type=Path, default=os.environ.get("TINFLOW_MODELS"), help="the published models")
    parser.add_argument("--seconds", type=float, default=0.45, help="time per case and engine")
    parser.add_argument("--no-start-up", action="store_true", help="skip the timing of new processes")
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    options = parser.parse_args()

    if options.baseline:
        if not any(options.baseline.glob("packages/runtime/src/*/core/*.so")):
            parser.error(f"--baseline={options.baseline} is not a checkout with an editable build of the runtime")
        options.peers, options.no_start_up = "", True

    exports = options.output / "keras"
    kernels, models = (
        [c for c in some if re.search(options.only, c.name)]
        for some in (cases.kernels(), cases.models(options.models, exports))
    )
    if missing := {model.title for model in models if not model.path.exists()}:
        subprocess.run([sys.executable, keras_models.__file__, exports, *missing], check=True, capture_output=True)
    with ExitStack() as stack:
        engines = [
            e
            for e in ["tinflow", *filter(None, options.peers.split(","))]
            if any(takes_part(e, c) for c in kernels + models)
        ]
        workers = {name: stack.enter_context(closing(Worker(name))) for name in engines}
        if options.baseline:
            workers["baseline"] = stack.enter_context(closing(Worker("tinflow", options.baseline)))
        kernel_rows, model_rows = (
            [race(case, workers, options.seconds) for case in some] for some in (kernels, models)
        )

    sections = [f"Multiply-add limit: {limits.flops(0.5) / 1e9:.0f} GFLOP/s.\n"]
    for rows, second in ((kernel_rows, {"Over the best": ()}), (model_rows, {"Over OpenVINO": ("openvino",)})):
        against = {"Over the baseline": ()} if options.baseline else {"Over TensorFlow": ("tensorflow",), **second}
        if rows:
            sections.append(report.race_table(rows, against))
    if not options.no_start_up:
        batching = {model.title for model in models if model.batch > 1}
        sections.append(
            report.start_up_table({m.title: start_up.measure(m, m.title in batching) for m in models if m.batch == 1})
        )
        ours, numpy = start_up.import_seconds(["tinflow", "numpy"])
        sections.append(
            f"`import tinflow` takes {report.duration(ours)}, {ours / numpy:.2f} times as long as `import numpy`.\n"
        )
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "race.md").write_text("\n".join(sections))
    if len(engines) > 1:
        report.chart(kernel_rows + model_rows, options.output / "race.png")
    print("\n" + "\n".join(sections))


if __name__ == "__main__":
    main()
