"""How tinflow shares the machine: what it uses when idle, and how it fares beside a second process."""

import time

from benchmarks.op_families import engines
from benchmarks.op_families.cases import Case

#: Short parallel steps, which suffer most from a thread that is kept waiting, and longer ones.
WORK = [
    Case("elementwise", "tanh", "large", "float32", "compiled"),
    Case("linear algebra", "matmul", "large", "float32", "compiled"),
]
_SECONDS = 0.5


def _idle_share():
    engines.prepare("tinflow", WORK[0])()
    time.sleep(_SECONDS)  # Threads may spin for a moment before they sleep.
    start = time.process_time()
    time.sleep(_SECONDS)
    return (time.process_time() - start) / _SECONDS


def _calls(case, start):
    """How many calls fit in a fixed time from `start` on."""
    run, count = engines.prepare("tinflow", case), 0
    while (now := time.time()) < start + _SECONDS:
        run()
        count += now >= start
    return count


def _together(processes, case):
    start = time.time() + 0.2
    return [future.result() for future in [one.submit(_calls, case, start) for one in processes]]


def measure():
    """The share of a core that an idle process uses, and by case the least speed that one of two processes keeps."""
    with engines.process() as first, engines.process() as second:
        for one in (first, second):
            one.submit(engines.measure, "tinflow", WORK, 0).result()
        idle = first.submit(_idle_share).result()
        return idle, {case: min(_together([first, second], case)) / _together([first], case)[0] for case in WORK}
