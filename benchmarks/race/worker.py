"""One engine in a process of its own, which sleeps while the others are timed."""

import importlib
import multiprocessing
import os
import statistics
import sys
import time
from typing import NamedTuple

import numpy as np

MODULES = {
    "tinflow": "with_tensorflow",
    "tensorflow": "with_tensorflow",
    "xla": "with_tensorflow",
    "torch": "with_torch",
    "torch.compile": "with_torch",
    "jax": "with_jax",
    "openvino": "with_openvino",
}
_SAMPLE_SECONDS, _WARM_UP_SECONDS = 0.01, 0.05


class Start(NamedTuple):
    """The first call's time, set-up included, and the results of the first three calls."""

    seconds: float
    results: list


def takes_part(engine, case):
    """Eager work is for eager engines, and model files for those that read them."""
    if engine == "baseline":
        return True
    if case.workload == "model":
        return engine in ("tinflow", "tensorflow", "openvino")
    return engine != "openvino" and not (case.eager and engine in ("xla", "torch.compile"))


def _create(name):
    module = importlib.import_module(f"benchmarks.race.{MODULES[name]}")
    if MODULES[name] == "with_tensorflow":
        library = importlib.import_module("tinflow" if name == "tinflow" else "tensorflow")
        return module.Engine(library, **({"jit_compile": True} if name == "xla" else {}))
    return module.Engine(name != "torch") if name.startswith("torch") else module.Engine()


def _time(run, seconds):
    """The median time of a call, over samples of a few milliseconds each."""

    def sample(calls):
        start = time.perf_counter()
        for _ in range(calls):
            run()
        return (time.perf_counter() - start) / calls

    calls, deadline = 1, time.perf_counter() + _WARM_UP_SECONDS
    while time.perf_counter() < deadline:
        calls = max(1, int(_SAMPLE_SECONDS / sample(calls)))
    samples, deadline = [], time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        samples.append(sample(calls))
    return statistics.median(samples)


def _serve(name, connection, checkout):
    if checkout is not None:
        sys.path[:0] = map(str, checkout.resolve().glob("packages/*/src"))
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    engine, run = _create(name), None
    connection.send(None)
    while True:
        request = connection.recv()
        try:
            if isinstance(request, float):
                connection.send(_time(run, request))
                continue
            data, start = request.data(), time.perf_counter()
            run = getattr(engine, request.workload)(*data)
            first = np.array(run())
            connection.send(Start(time.perf_counter() - start, [first, np.array(run()), np.array(run())]))
        except Exception as error:
            connection.send(RuntimeError(f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"))


class Worker:
    """The parent's end of an engine's process. With `checkout`, tinflow is imported from that built checkout."""

    def __init__(self, name, checkout=None):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(name, theirs, checkout))
        self._process.start()
        theirs.close()
        self._connection.recv()

    def _ask(self, request):
        self._connection.send(request)
        answer = self._connection.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def start(self, case):
        """Sets a case up. Raises RuntimeError if the engine cannot run it."""
        return self._ask(case)

    def time(self, seconds):
        """Times the case for about this long, then lets the engine's threads go to sleep."""
        result = self._ask(float(seconds))
        time.sleep(0.05)
        return result

    def close(self):
        """Ends the process."""
        self._process.terminate()
