"""Runs the build in the image under docker/, through Buildah, Podman or Docker."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ci import debian
from ci.errors import ReleaseError
from ci.job import Job
from ci.process import run

DOCKERFILE = "docker/Dockerfile"

# Those that need no daemon come first: Docker's client is often installed without its engine.
_ENGINES = ("buildah", "podman", "docker")
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def build(job: Job, source: Path, out: Path, targets: Sequence[str]) -> None:
    """Builds `targets` as a stage of the image, whose last stage is nothing but the files to put in `out`."""
    engine = job.settings["CONTAINER_ENGINE"] or next(filter(shutil.which, _ENGINES), None)
    if engine is None:
        raise ReleaseError(f"none of {', '.join(_ENGINES)} is installed; the preset no_docker builds on the host")
    base = job.settings["CONTAINER_BASE"]
    command = [engine]
    options = [f"--build-arg=BASE={base}", f"--build-arg=TARGETS={' '.join(targets)}"]
    if job.settings.on("CONTAINER_BOOTSTRAP"):
        # These need the least of the kernel, so they also work inside another container.
        storage = job.output / "containers"
        command += ["--storage-driver=vfs", f"--root={storage / 'images'}", f"--runroot={storage / 'run'}"]
        options += ["--pull-never", "--isolation=chroot", "--network=host"]
        _bootstrap(command, base)
    # Behind a proxy that has its own authority, pip in the image needs the host's certificates.
    if certificates := os.environ.get("PIP_CERT"):
        options += [f"--secret=id=certificates,src={certificates}"]
    with tempfile.TemporaryDirectory() as built:
        run(*command, "build", *options, f"--output=type=local,dest={built}", f"--file={source / DOCKERFILE}", source)
        shutil.copytree(built, out, dirs_exist_ok=True)


def _bootstrap(buildah: Sequence[str], image: str) -> None:
    if image in run(*buildah, "images", "--format={{.Name}}").split():
        return
    with tempfile.TemporaryDirectory() as scratch:
        debian.base_system(archive := Path(scratch, "base.tar"))
        container = run(*buildah, "from", "scratch").strip()
        run(*buildah, "add", container, archive, "/")
        run(*buildah, "config", f"--env={_PATH}", container)
        run(*buildah, "commit", "--rm", container, image)
