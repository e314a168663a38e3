"""How data-parallel training scales from one core to two: `python -m benchmarks.scaling`.

Each way runs in processes of its own, pinned to the cores that it may use, on the same whole batch.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

# By name: the cores, the replicas in one process, and the MPI processes.
WAYS = {
    "one device, 1 core": (1, 1, 0),
    "one device, 2 cores": (2, 1, 0),
    "parallel device, 2 cores": (2, 2, 0),
    "MPI, 2 cores": (2, 1, 2),
}
_TIMINGS = 5


def measure(options):
    """Prints the seconds per step. Every replica makes the same number of steps, since they wait for each other."""
    import numpy as np

    import tinflow as tf
    from examples.data_parallel import batches, make_step

    replicas, rng = tf.runtime.replicas(options.worker), np.random.default_rng(0)
    if replicas.count > 1:
        tf.config.threading.set_intra_op_parallelism_threads(1)
    with replicas.scope():
        _, step = make_step(replicas, rng, options.hidden)
        x, labels = map(replicas.shard, next(batches(rng, options.batch)))
        timings = []
        for _ in range(_TIMINGS + 1):
            started = time.perf_counter()
            for _ in range(options.steps):
                step(x, labels)
            timings.append((time.perf_counter() - started) / options.steps)
    if replicas.is_chief:
        print(np.median(timings[1:]))


def launch(cores, replicas, processes):
    """The seconds per step of one way, or why it cannot run here."""
    available = sorted(os.sched_getaffinity(0))
    # This launcher and these transports open no port.
    mpiexec = shutil.which("mpiexec.gforker", path=Path(sys.executable).parent)
    environment = {**os.environ, "UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
    if len(available) < cores:
        return f"needs {cores} cores"
    if processes and not mpiexec:
        return "needs pip install mpi4py mpich"
    if replicas > 1 or processes:
        environment["OPENBLAS_NUM_THREADS"] = "1"
    launcher = [mpiexec, "-n", str(processes)] if processes else []
    result = subprocess.run(
        [*launcher, sys.executable, "-m", "benchmarks.scaling", *sys.argv[1:], f"--worker={replicas}"],
        env=environment,
        preexec_fn=lambda: os.sched_setaffinity(0, available[:cores]),
        stdout=subprocess.PIPE,
        check=True,
    )
    return float(result.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=20, help="steps per timing")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        measure(options)
        return
    print(f"batch {options.batch}, {options.hidden} hidden units\n")
    print("| Way | ms per step | Speed-up |\n|---|---|---|")
    baseline = None
    for name, way in WAYS.items():
        seconds = launch(*way)
        baseline = baseline or seconds
        cells = f"{seconds} |" if isinstance(seconds, str) else f"{seconds * 1e3:.2f} | {baseline / seconds:.2f}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
