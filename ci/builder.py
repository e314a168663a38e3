"""Builds packages with the tools of the running Python: the one step that the host and the container share.

Usage: builder.py SOURCE OUT TARGET...   where a target is a folder under packages/, with @ARCHITECTURE if native.
Each target's sdist and wheel go to OUT/TARGET/.
"""

import os
import subprocess
import sys


def main(source: str, out: str, *targets: str) -> None:
    """Builds each wheel from its sdist, which shows that the sdist is complete."""
    # Without SOURCE_DATE_EPOCH, hatchling gives all members one fixed date. The files then depend on the sources
    # alone, and a cached build serves every commit that leaves its package unchanged.
    environment = {name: value for name, value in os.environ.items() if name != "SOURCE_DATE_EPOCH"}
    for target in targets:
        folder, _, architecture = target.partition("@")
        command = [sys.executable, "-m", "build", "--no-isolation", f"--outdir={out}/{target}"]
        subprocess.run(
            [*command, f"{source}/packages/{folder}"], env=environment | {"TINFLOW_ARCH": architecture}, check=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
