"""Runs whole releases against a store and an index of their own, on this machine."""

import filecmp
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from passlib.apache import HtpasswdFile

from ci import build, pipeline, settings, versions
from ci.errors import ReleaseError
from ci.index import Index
from ci.job import Job
from ci.project import ROOT, copy_sources, git

_PLATFORMS = "py311,linux_x86,linux_arm64"
_DESTINATIONS = ("STAGING_URI", "STORE_URI", "SHARED_CACHE")


@contextmanager
def local_index(folder: Path) -> Iterator[Index]:
    """Serves `folder` with pypiserver on 127.0.0.1, behind a new password."""
    (packages := folder / "packages").mkdir(parents=True)
    passwords = HtpasswdFile(str(folder / "htpasswd"), new=True)
    passwords.set_password("ci", password := secrets.token_urlsafe())
    passwords.save()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--interface=127.0.0.1", f"--port={port}", "--disable-fallback", "--hash-algo=sha256"]
    options += [f"--passwords={passwords.path}", "--authenticate=update"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "pypiserver", "run", *options, packages], stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + 120
        while not _listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise ReleaseError(f"pypiserver did not start:\n{(folder / 'log').read_text()}")
            time.sleep(0.05)
        yield Index(f"http://127.0.0.1:{port}/", f"http://127.0.0.1:{port}/simple/", "ci", password)
    finally:
        server.terminate()
        server.wait()


def commit_and_tag(root: Path) -> None:
    """Makes the files under `root` the one commit of a new repository, tagged with their version."""
    git(root, "init", "--quiet")
    git(root, "add", "--all")
    git(root, "-c", "user.name=CI", "-c", "user.email=ci@localhost", "commit", "--no-gpg-sign", "--message=Rehearse")
    git(root, "tag", "--no-sign", f"v{versions.current(root)}")


@contextmanager
def rehearsal(environ: Mapping[str, str]) -> Iterator[Job]:
    """Releases a tagged copy of the working tree under the presets of `environ`, whatever destinations it names.

    The job is yielded while its files still exist.
    """
    with tempfile.TemporaryDirectory(prefix="tinflow-rehearsal-") as scratch:
        root = Path(scratch, "checkout")
        copy_sources(ROOT, root)
        commit_and_tag(root)
        with local_index(Path(scratch, "index")) as index:
            local = {
                "OUTPUT_DIR": str(ROOT / settings.resolve(environ)["OUTPUT_DIR"]),
                "DIST_DIR": f"{scratch}/dist",
                "STORE_ROOT": f"{scratch}/store",
                "INDEXES": index.upload_url,
                "INDEX_CREDENTIALS": "REHEARSAL",
            }
            redirected = {k: v for k, v in environ.items() if k.removeprefix(settings.PREFIX) not in _DESTINATIONS}
            job = Job(settings.resolve(redirected | _overrides(**local)), root)
            pipeline.release(job, {"REHEARSAL_USERNAME": index.username, "REHEARSAL_PASSWORD": index.password})
        yield job


def nightly() -> None:
    """Rehearses a nightly on the host and a version in the image, and compares the image's files with the host's."""
    environ = {name: value for name, value in os.environ.items() if name != settings.VARIABLE}
    every_cpu = _overrides(X86_64_CPUS="Nehalem SandyBridge Haswell", AARCH64_CPUS="cortex-a53 neoverse-n1")
    with rehearsal(every_cpu | environ | {settings.VARIABLE: f"{_PLATFORMS},no_docker,nightly_upload"}):
        pass
    # The nightly job runs the whole suite on its own.
    environ = _overrides(WHEEL_TESTS="tests/emulated") | environ
    with rehearsal(environ | {settings.VARIABLE: f"{_PLATFORMS},local_base,versions_upload"}) as in_image:
        values = {**in_image.settings.values, "CONTAINER": "", "DIST_DIR": f"{in_image.dist}-host"}
        on_host = Job(settings.Settings((), values, frozenset()), in_image.root)
        print("Build the same version on the host")
        build.build(on_host)
        check_identical(in_image, on_host)


def check_identical(one: Job, other: Job) -> None:
    """Fails unless two builds gave the same bytes."""
    names = [file.name for file in one.files()]
    same, _, _ = filecmp.cmpfiles(one.dist, other.dist, names, shallow=False)
    if different := sorted(set(names) - set(same)):
        raise ReleaseError(f"two builds of one commit differ in {', '.join(different)}")
    print(f"  all {len(same)} files are byte-identical")


def _overrides(**values: str) -> dict[str, str]:
    return {settings.PREFIX + name: value for name, value in values.items()}


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
