"""A miniature monorepo: `toy` on top of the native `toy-core`."""

import io
import tarfile

import pytest

from ci import settings
from ci.job import Job
from ci.rehearsal import commit_and_tag
from tests.wheels import PURE, as_aarch64, extension, native_wheel, write_wheel

PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{name}"
version = "1.2.0"
requires-python = ">=3.11"
dependencies = [{dependencies}]
"""
FILES = {
    ".gitignore": "/build/\n/dist/\n__pycache__/\n",
    "CHANGELOG.md": "# Changelog\n\n## 1.2.0\n\n- Everything.\n",
    "pyproject.toml": PYPROJECT.format(name="root", dependencies=""),
    "ci/build-tools.txt": "",
    "ci/smoke.py": "import toy",
    "docker/Dockerfile": "",
    "packages/a/pyproject.toml": PYPROJECT.format(name="toy", dependencies='"toy-core[x]==1.2.0"'),
    "packages/a/src/toy/__init__.py": '__version__ = "1.2.0"\n',
    "packages/b/pyproject.toml": PYPROJECT.format(name="toy-core", dependencies=""),
    "packages/b/hatch_build.py": "",
    "packages/b/src/toy_core/__init__.py": "",
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def environ(presets="", **overrides):
    return {"TINFLOW_CI": presets} | {f"TINFLOW_CI_{name}": str(value) for name, value in overrides.items()}


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "root", FILES)
    commit_and_tag(tmp_path / "root")
    return tmp_path / "root"


@pytest.fixture
def job_for(root):
    return lambda presets="", **overrides: Job(settings.resolve(environ(presets, **overrides)), root)


def plant(job, *, native=None, padding=""):
    """Fills the job's dist folder with a whole release, as a build would."""
    write_wheel(
        job.dist,
        {"toy/__init__.py": f"import toy_core{padding}"},
        name="toy",
        version=job.version,
        tag=PURE,
        requires=[f"toy-core=={job.version}"],
    )
    for architecture in job.architectures:
        elf = native or (extension() if architecture == "x86_64" else as_aarch64(extension()))
        native_wheel(
            job.dist, elf, name="toy-core", version=job.version, tag=f"cp311-abi3-manylinux_2_28_{architecture}"
        )
    for package in job.packages:
        name = package.sdist(job.version)
        headers = f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {job.version}\n"
        with tarfile.open(job.dist / name, "w:gz") as archive:
            for member, text in {"PKG-INFO": headers + "Description-Content-Type: text/plain\n\nText", "x": ""}.items():
                info = tarfile.TarInfo(f"{name.removesuffix('.tar.gz')}/{member}")
                info.size = len(text)
                archive.addfile(info, io.BytesIO(text.encode()))
    return job
