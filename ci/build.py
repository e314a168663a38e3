"""Builds a job's sdists and wheels into its dist folder."""

import shutil
import tempfile
from pathlib import Path

from ci import container, versions
from ci.cache import Caches
from ci.job import Job, sha256
from ci.process import find_python, run
from ci.project import Package, copy_sources

TOOLS = "ci/build-tools.txt"
BUILDER = "ci/builder.py"


def build(job: Job) -> None:
    """Builds from a stamped copy of the source, taking from the caches what they have."""
    with tempfile.TemporaryDirectory(prefix="tinflow-build-") as scratch:
        source, out = Path(scratch, "source"), Path(scratch, "out")
        copy_sources(job.root, source)
        for path in versions.stamp(source, versions.parse(job.version)):
            print(f"warning: {path} still mentions the version {versions.current(job.root)}")

        toolchain = _toolchain(job, source)
        keys = {
            f"{package.folder}@{architecture}" if package.native else package.folder: _key(toolchain, source, package)
            for package in job.packages
            for architecture in job.architectures
        }
        caches = Caches.of(job)
        if missing := [target for target, key in keys.items() if not caches.fetch(f"{target}-{key}", out / target)]:
            if job.settings.on("CONTAINER"):
                container.build(job, source, out, missing)
            else:
                run(_host_tools(job, source, toolchain), source / BUILDER, source, out, *missing)
        for target, key in keys.items():
            caches.store(f"{target}-{key}", out / target)

        job.dist.mkdir(parents=True, exist_ok=True)
        for package in job.packages:
            for pattern in (package.sdist("*"), package.sdist("*").replace(".tar.gz", ".whl")):
                for earlier in job.dist.glob(pattern):
                    earlier.unlink()
        for target in keys:
            for file in sorted((out / target).iterdir()):
                shutil.copyfile(file, job.dist / file.name)
                print(f"  {file.name}{'' if target in missing else ' (cached)'}")


def _toolchain(job: Job, source: Path) -> str:
    """Returns a hash of all that turns sources into files."""
    if job.settings.on("CONTAINER"):
        python = job.settings["CONTAINER_BASE"] + (source / container.DOCKERFILE).read_text(encoding="utf-8")
    else:
        python = run(find_python(job.settings["PYTHON"]), "-VV")
    return sha256(python.encode() + (source / TOOLS).read_bytes() + (source / BUILDER).read_bytes())


def _key(toolchain: str, source: Path, package: Package) -> str:
    files = [source / ".gitignore", *sorted((source / "packages" / package.folder).rglob("*"))]
    listing = [
        (str(path.relative_to(source)), path.stat().st_mode & 0o100, sha256(path.read_bytes()))
        for path in files
        if path.is_file()
    ]
    return sha256(repr((toolchain, listing)).encode())


def _host_tools(job: Job, source: Path, toolchain: str) -> Path:
    """Returns the Python of an environment that holds the pinned tools and nothing else."""
    folder = job.output / "tools"
    python, made_for = folder / "bin" / "python", folder / "toolchain"
    if not (python.exists() and made_for.exists() and made_for.read_text() == toolchain):
        run(find_python(job.settings["PYTHON"]), "-m", "venv", "--clear", "--without-pip", folder)
        run(
            find_python(""),
            "-m",
            "pip",
            "--python",
            python,
            "install",
            "--no-deps",
            "--no-compile",
            "-r",
            source / TOOLS,
        )
        made_for.write_text(toolchain)
    return python
