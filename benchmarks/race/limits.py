"""What the hardware can do: multiply-adds from registers, and copying, on all cores."""

import ctypes
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tinflow_env.cpu import usable_cores


def _rate(work, amount, seconds):
    """What all cores do per second when each repeats `work(core)`, which does `amount`. The median call counts."""

    def repeat(core):
        times, deadline = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline:
            work(core)
            times.append(time.perf_counter() - start)
        return amount / statistics.median(times)

    with ThreadPoolExecutor(usable_cores()) as pool:
        return sum(pool.map(repeat, range(usable_cores())))


def flops(seconds):
    """Float32 operations per second."""
    from tinflow_runtime.compiler import target
    from tinflow_runtime.compiler.cpu import code, jit
    from tinflow_runtime.core import dtypes

    machine, chains, rounds = target.host(), 12, 2_000_000
    writer, lanes = code.Code(machine), machine.lanes(dtypes.float32)
    memory = writer.pointer(writer.begin, dtypes.float32)
    factor, *sums = ((memory + i * lanes).load(lanes) for i in range(chains + 1))
    sums = writer.loop(
        0,
        writer.end,
        1,
        lambda _, *sums: [factor.times_plus(factor, x) if machine.fused else x * factor + factor for x in sums],
        sums,
    )
    memory.store(sum(sums[1:], sums[0]))
    native = jit.load(writer.text(), machine, writer.text)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(native.address)
    buffers = np.zeros((usable_cores(), 1024), np.float32)
    work = lambda core: function(0, 0, buffers[core].ctypes.data, rounds, 0, 0, 0)  # noqa: E731
    return _rate(work, 2 * lanes * chains * rounds, seconds)


def bandwidth(footprint, seconds):
    """Bytes read or written per second, when copying from one half of `footprint` bytes to the other."""
    halves = np.ones((usable_cores(), 2, footprint // usable_cores() // 2), np.uint8)
    rounds = 1 + (1 << 27) // footprint

    def copy(core):
        for _ in range(rounds):
            np.copyto(*halves[core])

    return _rate(copy, rounds * halves[0].size, seconds)


def least_time(case, seconds):
    """How long a case would take at the limit that bounds it, as measured now."""
    if case.flops:
        return case.flops / flops(seconds)
    return case.bytes / bandwidth(8 * int(np.prod(case.sizes)), seconds)
