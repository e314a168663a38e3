"""The steps of a release, as a list that can be printed or run."""

import platform
import time
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import NamedTuple

from ci import build, emulation, gate, installs, versions
from ci.job import Job
from ci.publish import Publisher


class Step(NamedTuple):
    """Something to do, and a line that says what."""

    title: str
    action: Callable[[], object]


def steps(job: Job, environ: MutableMapping[str, str]) -> list[Step]:
    """Returns the steps in order. The indexes' credentials are taken out of `environ`."""
    publisher = Publisher(job, environ)
    uploads = publisher.to_store or publisher.to_index
    place = "in a container" if job.settings.on("CONTAINER") else "on the host"
    first = []
    if uploads:
        first.append(Step("Check for a clean tree, destinations and credentials", publisher.check_ready))
    if uploads and job.channel == "version":
        title = f"Check for the tag v{job.version} and its changelog entry"
        first.append(Step(title, partial(versions.check_releasable, job.root)))
    return [
        *first,
        Step(f"Build {job.version} for {' and '.join(job.architectures)} {place}", partial(build.build, job)),
        *_gate(job),
        *(_publishing(job, publisher) if uploads else []),
    ]


def plan(job: Job, listed: list[Step]) -> str:
    """Returns the settings, the files and the steps as text."""
    files = [f"  {file.name}" for file in job.files()]
    numbered = [f"  {number:2}. {step.title}" for number, step in enumerate(listed, 1)]
    return "\n".join([str(job.settings), "Files:", *files, "Steps:", *numbered])


def release(job: Job, environ: MutableMapping[str, str]) -> None:
    """Prints the plan and runs it. The first failure stops the job."""
    listed = steps(job, environ)
    print(plan(job, listed))
    for number, step in enumerate(listed, 1):
        print(f"[{number}/{len(listed)}] {step.title}")
        start = time.monotonic()
        step.action()
        print(f"  done in {time.monotonic() - start:.0f} s")


def _gate(job: Job) -> Iterator[Step]:
    for check in gate.CHECKS:
        yield Step(f"Gate: {check.__doc__}".rstrip("."), partial(check, job))
    for architecture in job.architectures:
        for version in job.settings.words("INSTALL_PYTHONS"):
            title = f"Gate: A clean install for Python {version} on {architecture}"
            yield Step(title, partial(installs.check_install, job, version, architecture))
        yield Step(f"Gate: The extras resolve on {architecture}", partial(installs.check_extras, job, architecture))
        if cpus := emulation.cpus(job, architecture):
            title = f"Gate: Kernel, gradient and model tests under qemu on {', '.join(cpus)}"
            yield Step(title, partial(emulation.check_emulated, job, architecture))
    if job.settings["WHEEL_TESTS"] and platform.machine() in job.architectures:
        title = f"Gate: `pytest {job.settings['WHEEL_TESTS']}` against the installed wheels"
        yield Step(title, partial(installs.check_suite, job))


def _publishing(job: Job, publisher: Publisher) -> Iterator[Step]:
    settings = job.settings
    yield Step("Check that no name is published with other bytes", publisher.check_names_are_free)
    if publisher.to_store:
        yield Step(f"Stage in {settings['STAGING_URI']}", publisher.stage)
        yield Step(f"Store in {settings['STORE_URI']}/{job.version} and latest/", publisher.promote)
    if publisher.to_store and job.channel == "nightly":
        yield Step(f"Prune nightlies older than {settings['KEEP_DAYS']} days", publisher.prune)
    if publisher.to_index:
        yield Step(f"Upload to {settings['INDEXES'] or 'INDEXES, which must be set'}", publisher.upload)
        yield Step("Install from each index", publisher.check_install)
