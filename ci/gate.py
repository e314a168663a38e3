"""The checks of a release's files that need no installation."""

import sys

from ci.errors import OverBudget, ReleaseError
from ci.job import Job
from ci.process import run
from tinflow_audit import Verdict, audit, cli, render


def check_file_set(job: Job) -> None:
    """The dist folder holds every expected file and nothing else."""
    expected = {file.name for file in job.files()}
    found = {file.name for file in job.dist.glob("[!.]*")}
    problems = [f"missing: {name}" for name in sorted(expected - found)]
    problems += [f"unexpected: {name}" for name in sorted(found - expected)]
    if problems:
        raise ReleaseError("\n  ".join([f"{job.dist} is not the release of {job.version}", *problems]))


def check_metadata(job: Job) -> None:
    """The metadata passes `twine check --strict`."""
    run(sys.executable, "-m", "twine", "--no-color", "check", "--strict", *job.files())


def check_stable_abi(job: Job) -> None:
    """Native wheels use only the stable ABI of Python 3.11 (abi3audit)."""
    if native := [file for file in job.files() if "-abi3-" in file.name]:
        run(sys.executable, "-m", "abi3audit", "--strict", "--verbose", *native)


def check_sizes(job: Job) -> None:
    """No file is over the size budget."""
    try:
        limit = cli.size(job.settings["SIZE_LIMIT"])
    except ValueError as error:
        raise ReleaseError(f"SIZE_LIMIT: {error}") from error
    for file in job.files():
        if (size := file.stat().st_size) > limit:
            raise OverBudget(
                f"{file.name} is {size:,} bytes, over the limit of {job.settings['SIZE_LIMIT']} ({limit:,})"
            )


def check_platforms(job: Job) -> None:
    """Each wheel keeps its tag's promises and has no code above x86-64-v2 (tinflow-audit)."""
    for file in job.files():
        if file.suffix == ".whl" and (report := audit(file)).verdict != Verdict.PASS:
            raise ReleaseError(render.as_table(report))


CHECKS = (check_file_set, check_metadata, check_stable_abi, check_sizes, check_platforms)
