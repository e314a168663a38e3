"""What runs in each engine's own process."""

import importlib
import logging
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

_COMPARED = 2000


class Timing(NamedTuple):
    """A call's least time, the shape of its result, and evenly spaced elements of that."""

    seconds: float
    shape: tuple
    elements: np.ndarray


def process():
    """A new process, to which work can be submitted."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def prepare(engine, case):
    """Returns a function that runs a case once in "tinflow", "tensorflow" or "numpy"."""
    op = case.definition
    arrays = op.inputs(case.size, case.dtype)
    if engine == "numpy":
        return partial(op.numpy, *arrays)
    tf = importlib.import_module(engine)
    logging.getLogger("tensorflow").setLevel(logging.ERROR)  # It takes the many lambdas for one that is retraced.
    call, tensors = lambda *inputs: op.call(tf, *inputs), [tf.constant(array) for array in arrays]
    function = tf.function(call, autograph=False) if case.mode == "compiled" else call
    return lambda: np.asarray(function(*tensors))


def least_time(run, seconds):
    """The quickest of the calls that fit in `seconds`, of which there are two at least."""
    times, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < 2:
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(engine, cases, seconds):
    """Times each case."""
    timings = []
    for case in cases:
        run = prepare(engine, case)
        result = run() if engine != "numpy" else np.empty(0)
        elements = result.flat[:: result.size // _COMPARED | 1]
        timings.append(Timing(least_time(run, seconds), result.shape, elements))
    return timings
