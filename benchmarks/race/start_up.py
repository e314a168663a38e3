"""From a new process to a model's first result, and from there to the result for a new batch size."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

_CHILD = """
import importlib, json, pickle, re, sys, time
from benchmarks.race.with_tensorflow import load_model
model, batches = pickle.load(sys.stdin.buffer)
run = load_model(importlib.import_module(sys.argv[1]), model)
loaded = time.time()
run(model.feeds)
done, peak = time.time(), int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
if batches:
    run({name: value.repeat(2, 0) for name, value in model.feeds.items()})
print(json.dumps([loaded, done, peak, time.time()]))
"""


class StartUp(NamedTuple):
    """Seconds to the first result and MiB by then; seconds for the first call alone, and for one at batch 2."""

    seconds: float
    memory: float
    first_call: float
    new_batch: float | None


def _launch(library, model, batches, **environment):
    start, command = time.time(), [sys.executable, "-c", _CHILD, library]
    output = subprocess.run(
        command, input=pickle.dumps((model, batches)), env=os.environ | environment, capture_output=True, check=True
    )
    loaded, done, peak, again = json.loads(output.stdout)
    return StartUp(done - start, peak / 1024, done - loaded, again - done if batches else None)


def measure(model, batches):
    """TensorFlow's start, then tinflow's with an empty kernel cache, then with the cache that this left."""
    with tempfile.TemporaryDirectory() as cache:
        ours = [_launch("tinflow", model, batches and warm, TINFLOW_CACHE=cache) for warm in (False, True)]
    return _launch("tensorflow", model, batches), *ours


def import_seconds(modules):
    """The least time of several that a new process takes to import each module."""
    code = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
    runs = [[float(subprocess.check_output([sys.executable, "-c", code.format(m)])) for m in modules] for _ in range(9)]
    return [min(column) for column in zip(*runs, strict=True)]
