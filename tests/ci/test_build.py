"""Building from a copy, the caches, and the command given to a container engine."""

import shutil
import sys
import zipfile

import pytest

from ci import build, project, rehearsal
from ci.cache import Caches
from ci.errors import ReleaseError
from tests.ci.conftest import write


@pytest.fixture
def pure(root, monkeypatch):
    """The toy project without native code, built with this environment's tools."""
    (root / "packages/b/hatch_build.py").unlink()
    shutil.copy(project.ROOT / build.BUILDER, root / build.BUILDER)
    monkeypatch.setattr(build, "_host_tools", lambda *_: sys.executable)
    return root


def test_a_nightly_is_stamped_on_a_copy_cached_by_package_and_reproducible(pure, job_for, capsys):
    before = project.git(pure, "status", "--porcelain")
    job = job_for("nightly_upload,disk_cache", DATE="20270131")
    write(job.dist, {"toy-0.9-py3-none-any.whl": "", "notes.txt": ""})
    build.build(job)
    assert sorted(job.dist.iterdir()) == sorted([*job.files(), job.dist / "notes.txt"])
    assert project.git(pure, "status", "--porcelain") == before
    with zipfile.ZipFile(job.wheels("x86_64")[-1]) as wheel:
        assert b"1.2.0.dev20270131" in wheel.read("toy/__init__.py")
        assert b"toy-core[x]==1.2.0.dev20270131" in wheel.read("toy-1.2.0.dev20270131.dist-info/METADATA")

    afresh = job_for("nightly_upload", DATE="20270131", DIST_DIR="build/again", SHARED_CACHE="")
    build.build(afresh)
    assert "cached" not in capsys.readouterr().out
    rehearsal.check_identical(job, afresh)

    write(pure, {"packages/a/src/toy/new.py": ""})
    build.build(job)
    assert [line.split("-")[0] for line in capsys.readouterr().out.splitlines() if "cached" in line] == [
        "  toy_core"
    ] * 2
    with pytest.raises(ReleaseError, match=r"differ in toy-1\.2"):
        rehearsal.check_identical(job, afresh)


def test_the_toolchain_is_part_of_the_key(pure, job_for):
    before = build._toolchain(job_for(), pure)
    assert build._toolchain(job_for("linux_x86"), pure) != before
    write(pure, {build.TOOLS: "cython==1"})
    assert build._toolchain(job_for(), pure) != before


def test_who_reads_and_writes_the_shared_cache(job_for, tmp_path):
    write(tmp_path, {"built/a.whl": "bytes"})
    uri = f"ram://{tmp_path.name}"
    Caches.of(job_for("public_cache", SHARED_CACHE=uri)).store("key", tmp_path / "built")
    assert not Caches.of(job_for("public_cache", SHARED_CACHE=uri)).fetch("key", tmp_path / "fetched")
    Caches.of(job_for("public_cache_push", SHARED_CACHE=uri)).store("key", tmp_path / "built")
    assert not Caches.of(job_for("versions_upload", SHARED_CACHE=uri)).fetch("key", tmp_path / "fetched")
    assert Caches.of(job_for("public_cache", SHARED_CACHE=uri)).fetch("key", tmp_path / "fetched")
    assert (tmp_path / "fetched/a.whl").read_text() == "bytes"


def test_a_damaged_entry_is_a_miss(tmp_path, capsys):
    write(tmp_path, {"cache/key.zip": "damaged"})
    assert not Caches([str(tmp_path / "cache")], []).fetch("key", tmp_path / "fetched")
    assert "warning" in capsys.readouterr().out


def test_what_git_ignores_is_not_copied(root, tmp_path):
    write(root, {"dist/secret": "", "packages/a/new.py": ""})
    project.copy_sources(root, tmp_path / "copy")
    assert (tmp_path / "copy/packages/a/new.py").exists()
    assert not (tmp_path / "copy/dist").exists()


def test_the_command_for_an_engine(root, job_for, tmp_path):
    write(root, {build.BUILDER: ""})
    write(tmp_path, {"engine": '#!/bin/sh\nprintf "%s\\n" "$@"; exit 1'})
    (tmp_path / "engine").chmod(0o755)
    with pytest.raises(ReleaseError) as error:
        build.build(job_for("linux_arm64", CONTAINER_ENGINE=tmp_path / "engine"))
    arguments = str(error.value).splitlines()[1:]
    assert arguments[:3] == ["build", "--build-arg=BASE=debian:bookworm-slim", "--build-arg=TARGETS=b@aarch64 a"]
