"""Makes Debian root file systems from packages, which needs no image registry."""

import shutil
import tempfile
from pathlib import Path

from ci.process import run

SUITE = "bookworm"
PYTHON = "3.11"

_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}


def sysroot(folder: Path, architecture: str) -> Path:
    """Returns a root under `folder` with Python and the libraries that manylinux promises, making it at first use."""
    target = folder / f"{SUITE}-{architecture}"
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            archive, root = Path(scratch, "root.tar"), Path(scratch, "root")
            include = f"--include=python{PYTHON},libstdc++6,zlib1g"
            # Extracting runs none of the packages' programs, so the machine need not be able to.
            run("mmdebstrap", "--variant=extract", f"--arch={_NAMES[architecture]}", include, SUITE, archive)
            root.mkdir()
            run("tar", "--extract", "--exclude=./dev", "--no-same-owner", f"--file={archive}", f"--directory={root}")
            shutil.move(root, target)
    return target


def base_system(archive: Path) -> None:
    """Writes a tar file of the smallest system that can run apt."""
    run("mmdebstrap", "--variant=apt", "--include=ca-certificates", SUITE, archive)
