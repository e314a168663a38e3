"""Times ops in tinflow, TensorFlow and NumPy, checks that the results agree, and prints a summary in Markdown."""

import argparse
import re
import statistics
from itertools import groupby

import numpy as np

from benchmarks.op_families import engines, sharing
from benchmarks.op_families.cases import cases
from benchmarks.race.report import duration, table

#: The most that a case should take, in multiples of TensorFlow's time.
LIMIT = 1.5
ENGINES = ("tinflow", "tensorflow", "numpy")


def check(case, ours, theirs):
    """Raises AssertionError unless two engines' results agree."""
    np.testing.assert_equal(ours.shape, theirs.shape, case.name)
    a, b = ours.elements, theirs.elements
    if case.definition.random:
        tolerance = 8 * b.std() / b.size**0.5
        np.testing.assert_allclose([a.mean(), a.std()], [b.mean(), b.std()], atol=tolerance, err_msg=case.name)
    elif b.dtype.kind in "fc":
        np.testing.assert_allclose(a, b, 1e-4, 1e-4 * np.median(np.abs(b)) + 1e-5, err_msg=case.name)
    else:
        np.testing.assert_array_equal(a, b, case.name)


def race(some, processes, seconds):
    """Returns each case's seconds by engine. The engines take turns, each asleep while another runs."""
    timings = {}
    for engine, process in processes.items():
        own = [case for case in some if engine != "numpy" or (case.definition.numpy and case.mode == "eager")]
        timings[engine] = dict(zip(own, process.submit(engines.measure, engine, own, seconds).result(), strict=True))
    for case in some:
        check(case, timings["tinflow"][case], timings["tensorflow"][case])
    return {case: {engine: own[case].seconds for engine, own in timings.items() if case in own} for case in some}


def _ratio(times, peer="tensorflow"):
    return times["tinflow"] / times[peer]


def _mean(rows, peer):
    ratios = [_ratio(times, peer) for times in rows if peer in times]
    return f"{statistics.geometric_mean(ratios):.2f}" if ratios else ""


def summary(results, limit):
    """A table of the families, and one of the cases that take more than `limit` times as long as in TensorFlow."""
    families = []
    for family, members in groupby(results, lambda case: case.family):
        rows = {case: results[case] for case in members}
        worst = max(rows, key=lambda case: _ratio(results[case]))
        means = [_mean(rows.values(), peer) for peer in ENGINES[1:]]
        families.append([family, str(len(rows)), *means, f"{_ratio(rows[worst]):.2f}", worst.name.partition(": ")[2]])
    slow = [
        [case.name, *(duration(times.get(engine)) for engine in ENGINES), f"{_ratio(times):.2f}"]
        for case, times in results.items()
        if _ratio(times) > limit
    ]
    return "\n".join([
        "Ratios are tinflow's time over the peer's; means are geometric, and NumPy's cover eager cases.\n",
        table(["Family", "Cases", "Mean, TensorFlow", "Mean, NumPy", "Worst, TensorFlow", "Worst case"], families),
        f"{len(slow)} of {len(results)} cases take more than {limit} times as long as in TensorFlow.\n",
        *([table(["Case", "tinflow", "TensorFlow", "NumPy", "Ratio"], slow)] if slow else []),
    ])  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help='a regular expression for the names of the cases, or "sharing"')
    parser.add_argument("--seconds", type=float, default=0.008, help="time per case and engine")
    parser.add_argument("--limit", type=float, default=LIMIT, help="list the cases whose ratio is above this")
    options = parser.parse_args()

    results = {}
    if chosen := [case for case in cases() if re.search(options.only, case.name)]:
        with engines.process() as ours, engines.process() as theirs, engines.process() as numpy:
            processes = dict(zip(ENGINES, (ours, theirs, numpy), strict=True))
            for _, some in groupby(chosen, lambda case: case.family):
                results |= race(list(some), processes, options.seconds)
            # One short sample can meet a slow spell of the machine, so a case that seems slow is timed again in all.
            suspects = [case for case in results if _ratio(results[case]) > LIMIT]
            for case, times in race(suspects, processes, 3 * options.seconds).items():
                results[case] = {engine: min(time, results[case][engine]) for engine, time in times.items()}
        print(summary(results, options.limit))
    if re.search(options.only, "sharing"):
        idle, kept = sharing.measure()
        print(f"An idle process uses {idle:.2%} of a core. Of two that share the cores, the slower keeps:\n")
        print(table(["Case", "Share of its speed alone"], [[case.name, f"{s:.0%}"] for case, s in kept.items()]))


if __name__ == "__main__":
    main()
