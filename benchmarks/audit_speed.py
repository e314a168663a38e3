"""Times `tinflow-audit` against `objdump -d` on one wheel. Usage: audit_speed.py WHEEL"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tinflow_audit.wheel import unpack


def seconds(*command: str | Path, statuses: tuple[int, ...] = (0,)) -> float:
    """Returns how long a command takes, with its output discarded."""
    start = time.perf_counter()
    status = subprocess.call(command, stdout=subprocess.DEVNULL)
    if status not in statuses:
        sys.exit(f"{command[0]} ended with status {status}")
    return time.perf_counter() - start


if __name__ == "__main__":
    wheel = Path(sys.argv[1])
    audit = seconds(sys.executable, "-m", "tinflow_audit", wheel, statuses=(0, 1))
    with tempfile.TemporaryDirectory() as folder:
        objdump = seconds("objdump", "-d", *unpack(wheel, Path(folder)).elves.values())
    print(f"tinflow-audit {audit:.1f} s with unpacking, objdump -d {objdump:.1f} s without: {objdump / audit:.1f}x")
