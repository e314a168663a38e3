"""Installs a release as a user would, into new environments."""

import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dependency_groups import resolve

from ci.job import Job
from ci.process import find_python, run
from ci.project import GLIBC, read_pyproject
from tinflow_audit.guest import pip_target


class Environment:
    """A new virtual environment in `folder`.

    For another architecture it is only a folder: pip fills it as that machine's would, and nothing in it can run.
    """

    def __init__(self, folder: Path, version: str, architecture: str) -> None:
        self.folder, self.python = folder, folder / "bin" / "python"
        self.runs = architecture == platform.machine()
        pip: list[str | Path] = [sys.executable, "-m", "pip"]
        if self.runs:
            run(find_python(version), "-m", "venv", "--without-pip", folder)
            pip += ["--python", self.python, "install"]
        else:
            pip += ["install", f"--target={folder}", *pip_target(architecture, version or "3.11", GLIBC)]
        self.pip_install = [*pip, "--only-binary=:all:", "--no-compile"]

    def smoke_test(self, job: Job) -> None:
        """Imports and uses the packages, from outside the source tree."""
        if self.runs:
            run(self.python, "-I", job.root / "ci" / "smoke.py", job.version, cwd=self.folder)


@contextmanager
def environment(version: str, architecture: str) -> Iterator[Environment]:
    """Yields a temporary environment of a Python version."""
    with tempfile.TemporaryDirectory(prefix="tinflow-install-") as folder:
        yield Environment(Path(folder), version, architecture)


def check_install(job: Job, version: str, architecture: str) -> None:
    """Installs the wheels with their dependencies, and uses them."""
    with environment(version, architecture) as clean:
        run(*clean.pip_install, *job.wheels(architecture))
        clean.smoke_test(job)


def check_extras(job: Job, architecture: str) -> None:
    """Resolves every extra of every package, from wheels alone."""
    requirements = [
        f"{wheel}[{','.join(extras)}]" if extras else str(wheel)
        for package, wheel in zip(job.packages, job.wheels(architecture), strict=True)
        for extras in [read_pyproject(job.root / "packages" / package.folder)["project"].get("optional-dependencies")]
    ]
    with environment(job.settings["PYTHON"], architecture) as clean:
        run(*clean.pip_install, "--dry-run", *requirements)


def check_suite(job: Job) -> None:
    """Runs the tests against the installed wheels of this machine's architecture."""
    with environment(job.settings["PYTHON"], platform.machine()) as clean:
        tools = resolve(read_pyproject(job.root)["dependency-groups"], "test")
        run(*clean.pip_install, "--only-binary=:none:", *job.wheels(platform.machine()), *tools)
        pytest = [str(clean.python), "-m", "pytest", "--quiet", "--numprocesses=auto", "-p", "no:cacheprovider"]
        output = run(*pytest, *job.settings.words("WHEEL_TESTS"), cwd=job.root)
        print(f"  {output.splitlines()[-1]}")
