"""Runs the tests marked `emulated` from the installed wheels, under qemu."""

import os
import platform
import tempfile
from pathlib import Path

from ci import debian
from ci.errors import ReleaseError
from ci.job import Job
from ci.process import find_python, run
from tinflow_audit.guest import Guest

_TEST_TOOLS = ("pytest", "hypothesis")
_TIMEOUT = 1800


def cpus(job: Job, architecture: str) -> list[str]:
    """Returns qemu's names for the CPUs to test on."""
    return job.settings.words(f"{architecture.upper()}_CPUS")


def check_emulated(job: Job, architecture: str) -> None:
    """Fails unless the tests pass on each CPU."""
    # Naming the files spares an emulated interpreter from importing the whole suite.
    files = [path for path in sorted(job.root.glob("tests/**/test_*.py")) if b"mark.emulated" in path.read_bytes()]
    pytest = ["python", "-m", "pytest", "--quiet", "-p", "no:cacheprovider", "-m", "emulated", *map(str, files)]
    with tempfile.TemporaryDirectory(prefix="tinflow-guest-") as folder:
        guest = _guest(job, architecture, Path(folder))
        guest.install(*job.wheels(architecture), *_TEST_TOOLS)
        for cpu in cpus(job, architecture):
            result = guest.run(cpu, pytest, timeout=_TIMEOUT, cwd=job.root)
            if result.status:
                raise ReleaseError(f"the tests failed on {cpu}:\n{result.output}{result.fault or ''}")
            print(f"  {cpu}: {result.output.splitlines()[-1]}")


def _guest(job: Job, architecture: str, folder: Path) -> Guest:
    if architecture != platform.machine():
        return Guest(folder, architecture, sysroot=debian.sysroot(job.output, architecture))
    if "OPENBLAS_CORETYPE" not in os.environ:
        return Guest(folder, architecture, python=find_python(job.settings["PYTHON"]))
    # The machine needs that setting, but it makes the OpenBLAS in NumPy's wheels use AVX on any CPU, emulated ones
    # too. conda-forge has a NumPy without OpenBLAS.
    version = job.settings["PYTHON"] or debian.PYTHON
    prefix = job.output / f"numpy-netlib-{version}"
    if not any(prefix.glob("conda-meta/numpy-*.json")):
        packages = [f"python={version}", "numpy", "libblas=*=*netlib"]
        run(
            "micromamba", "create", "--yes", f"--prefix={prefix}", "--override-channels", "-c", "conda-forge", *packages
        )
    return Guest(folder, architecture, python=prefix / "bin" / "python", inherit=True)
