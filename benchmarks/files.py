"""Compares `tinflow_env.gfile` with the standard library, TensorFlow's `tf.io.gfile` and s3fs.

Run it from the repository's root: `python -m benchmarks.files --tensorflow PYTHON`. Each library is measured in a
process of its own, which runs this file again and so may lack all the others.
"""

from __future__ import annotations

import argparse
import functools
import glob
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

MIB = 1 << 20
LINES = 500_000
FILES = 10_000
OBJECT_BYTES = 64 * MIB
READS, READ_BYTES = 200, 4096
SECTIONS = ("local", "s3", "copy")


# What runs in a worker.


def load(library: str) -> Any:
    """Returns the library's file functions under the names of `tf.io.gfile`."""
    if library == "tensorflow":
        import tensorflow as tf

        return tf.io.gfile
    if library == "tinflow":
        from tinflow_env import gfile

        return gfile
    return types.SimpleNamespace(GFile=open, walk=os.walk, glob=glob.glob)


def time_local(library: str, root: str, repeats: str) -> dict[str, tuple[float, int]]:
    """Returns for each case its best time, and how many things it found."""
    files = load(library)

    def count_lines(mode: str) -> int:
        with files.GFile(f"{root}/lines.txt", mode) as file:
            return sum(1 for _ in file)

    cases: dict[str, Callable[[], int]] = {
        f"{LINES:,} lines, text": lambda: count_lines("r"),
        f"{LINES:,} lines, binary": lambda: count_lines("rb"),
        "walk, 100 folders of 100": lambda: sum(len(names) for _, _, names in files.walk(f"{root}/tree")),
        "walk, one folder": lambda: sum(len(names) for _, _, names in files.walk(f"{root}/flat")),
        "glob, 100 folders of 100": lambda: len(files.glob(f"{root}/tree/*/*.txt")),
        "glob, one folder": lambda: len(files.glob(f"{root}/flat/*.txt")),
    }
    return {name: min(timed(case) for _ in range(int(repeats))) for name, case in cases.items()}


def time_random_reads(reader: str, uri: str) -> tuple[float, str]:
    """Returns the time to open an object and read at random offsets, and a digest of what was read."""
    if reader == "tinflow":
        files = load(reader)
        exists, opener = files.exists, files.GFile
    else:
        import s3fs

        client = s3fs.S3FileSystem()
        tuned = {"cache_type": "blockcache", "block_size": 4 * MIB}
        options = {"s3fs": {}, "s3fs, 4 MiB blockcache": tuned, "s3fs, no cache": {"cache_type": "none"}}[reader]
        exists, opener = client.exists, functools.partial(client.open, **options)
    exists(uri)  # Connects.

    def read() -> str:
        digest = hashlib.sha256()
        with opener(uri, "rb") as file:
            for offset in random.Random(0).sample(range(OBJECT_BYTES - READ_BYTES), READS):
                file.seek(offset)
                digest.update(file.read(READ_BYTES))
        return digest.hexdigest()

    return timed(read)


def time_copy(source: str, target: str) -> tuple[float, int, int]:
    """Returns the time of a copy, and the process's peak memory in bytes before and after it."""
    files = load("tinflow")
    length = files.stat(source).length
    files.exists(target)  # Loads its client.
    before = peak_memory()
    seconds, _ = timed(lambda: files.copy(source, target, overwrite=True))
    if files.stat(target).length != length:
        raise SystemExit(f"{target} is not as long as {source}")
    return seconds, before, peak_memory()


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def peak_memory() -> int:
    # Not getrusage, whose peak starts from that of the parent.
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024


WORKERS: dict[str, Callable[..., Any]] = {job.__name__: job for job in (time_local, time_random_reads, time_copy)}


# What runs in the parent.


def in_process(job: Callable[..., Any], *arguments: object, python: str = sys.executable) -> Any:
    command = [python, "-P", __file__, "--worker", job.__name__, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr}")
    return json.loads(result.stdout)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print(*("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]), "", sep="\n", flush=True)


def compare_local(root: Path, tensorflow: str, repeats: int) -> None:
    lengths = random.Random(0).choices(range(10, 120), k=LINES)
    (root / "lines.txt").write_text("".join(f"{number},{'x' * length}\n" for number, length in enumerate(lengths)))
    for number in range(FILES):
        for folder in root / "flat", root / "tree" / str(number % 100):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"part-{number:05}.txt").touch()
    ours, standard = (in_process(time_local, library, root, repeats) for library in ("tinflow", "standard"))
    theirs = in_process(time_local, "tensorflow", root, repeats, python=tensorflow)
    rows = []
    for case in ours:
        times, counts = zip(ours[case], standard[case], theirs[case], strict=True)
        if len(set(counts)) != 1:
            raise SystemExit(f"{case}: the libraries disagree: {counts}")
        ratios = f"{times[0] / times[1]:.2f}", f"{times[2] / times[0]:.1f}"
        rows.append([case, *(f"{seconds * 1e3:.1f}" for seconds in times), *ratios])
    header = ["Case", "tinflow, ms", "standard library, ms", "TensorFlow, ms"]
    print_table([*header, "tinflow / standard library", "TensorFlow / tinflow"], rows)


def compare_random_reads(bucket: str, proxy: Any) -> None:
    uri = f"{bucket}/random"
    with load("tinflow").GFile(uri, "wb") as file:
        file.write(random.Random(0).randbytes(OBJECT_BYTES))
    rows, digests = [], set()
    for reader in "tinflow", "s3fs", "s3fs, 4 MiB blockcache", "s3fs, no cache":
        proxy.reset()
        seconds, digest = in_process(time_random_reads, reader, uri)
        digests.add(digest)
        rows.append([reader, f"{seconds * 1e3:.0f}", str(sum(method == "GET" for method, _ in proxy.requests))])
    if len(digests) != 1:
        raise SystemExit("the readers disagree")
    print_table([f"{READS} reads of {READ_BYTES} bytes from {OBJECT_BYTES // MIB} MiB on S3", "ms", "GETs"], rows)


def measure_copies(root: Path, bucket: str, local_mib: int, s3_mib: int) -> None:
    for name, size in ("large", local_mib), ("medium", s3_mib):
        with open(root / name, "wb") as file:
            file.writelines([os.urandom(MIB)] * size)
    rows = []
    for case, source, target in [
        (f"{local_mib} MiB, disk to disk", root / "large", root / "copy"),
        (f"{s3_mib} MiB, disk to S3", root / "medium", f"{bucket}/copy"),
        (f"{s3_mib} MiB, S3 to disk", f"{bucket}/copy", root / "copy"),
    ]:
        seconds, before, after = in_process(time_copy, source, target)
        rows.append([case, f"{seconds:.1f}", f"{(after - before) / 1e6:.0f}", f"{after / 1e6:.0f}"])
    print_table(["Copy", "s", "added memory, MB", "whole process, MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.files", description=__doc__)
    parser.add_argument("--tensorflow", default=sys.executable, metavar="PYTHON", help="an interpreter with TensorFlow")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="the sections to run")
    parser.add_argument("--repeats", type=int, default=9, help="runs of each local case, of which the best counts")
    parser.add_argument("--copy-mib", type=int, default=2048, help="size of the local copy")
    parser.add_argument("--s3-copy-mib", type=int, default=256, help="size of the copies to and from the S3 server")
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(WORKERS[options.worker[0]](*options.worker[1:])))
        return

    from tests.env import servers

    with tempfile.TemporaryDirectory() as root:
        if "local" in options.only:
            compare_local(Path(root), options.tensorflow, options.repeats)
        if {"s3", "copy"}.isdisjoint(options.only):
            return
        with servers.s3_server() as port, servers.Proxy(port) as proxy:
            servers.isolate(os.environ)
            os.environ["AWS_ENDPOINT_URL"] = proxy.url
            # The server joins the parts of a large upload in silence, for longer than s3fs would wait.
            os.environ["FSSPEC_S3"] = json.dumps({"config_kwargs": {"read_timeout": 600}})
            if "s3" in options.only:
                compare_random_reads(f"s3://{servers.BUCKET}", proxy)
            if "copy" in options.only:
                measure_copies(Path(root), f"s3://{servers.BUCKET}", options.copy_mib, options.s3_copy_mib)


if __name__ == "__main__":
    main()
