"""What only a local disk has: links, permissions, devices, and writers that get killed."""

import errno
import os
import resource
import signal
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.env.conftest import read, write
from tinflow_env import errors, files, gfile, registry


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("d/sub")
    Path("f").write_bytes(b"data")
    Path("d/inner").write_bytes(b"inner")


@pytest.fixture(params=["nameless", "named"])
def staging(request, monkeypatch):
    """Both ways of holding a file until it replaces another."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


@pytest.fixture
def disk_that_fills():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    Path("large").write_bytes(bytes(3 << 20))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, limits[1]))
    yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_spellings_of_a_path(tmp_path):
    for path in "f", b"f", Path("f"), f"file://{tmp_path}/f", f"file://any.host{tmp_path}/f", f"/{tmp_path}/f":
        assert read(path) == b"data"
    write(b"caf\xe9", b"")
    assert gfile.exists(gfile.glob("caf?")[0])


def test_empty_path_is_not_the_working_directory():
    for path in "", "file://host":
        gfile.makedirs(path)
        gfile.mkdir(path)
        assert not gfile.exists(path) and not gfile.isdir(path)
        for function in gfile.rmtree, gfile.listdir, gfile.atomic_write, read:
            with pytest.raises(errors.NotFoundError):
                function(path)
    assert gfile.listdir(".") == ["d", "f"]


def test_nul_in_a_path_reaches_no_other_file():
    for function in gfile.remove, gfile.exists, gfile.glob, lambda path: write(path, b"x"):
        with pytest.raises(errors.InvalidArgumentError):
            function("f\0tail")
    assert read("f") == b"data"


def test_copy_onto_the_same_file(tmp_path):
    os.symlink("f", "soft")
    os.link("f", "hard")
    for target in "f", "d/../f", "soft", "hard", f"file://{tmp_path}/f":
        with pytest.raises(errors.FailedPreconditionError):
            gfile.copy("f", target, overwrite=True)
    with pytest.raises(errors.FailedPreconditionError):
        gfile.rename("soft", "f", overwrite=True)
    assert read("f") == b"data"


def test_copy_of_a_directory_leaves_the_target():
    for target in "f", "new", "ram://from_directory":
        with pytest.raises(errors.FailedPreconditionError):
            gfile.copy("d", target, overwrite=True)
    assert (read("f"), gfile.exists("new"), gfile.exists("ram://from_directory")) == (b"data", False, False)


def test_copy_crosses_schemes_and_rename_does_not():
    gfile.copy("f", "ram://crossed")
    with pytest.raises(errors.UnimplementedError):
        gfile.rename("ram://crossed", "back")
    assert (read("ram://crossed"), gfile.exists("back")) == (b"data", False)


def test_copy_holds_little_in_memory():
    os.truncate("f", 128 << 20)
    tracemalloc.start()
    try:
        gfile.copy("f", os.devnull, overwrite=True)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        gfile.copy("f", "pipe", overwrite=True)
        write("pipe", b"!")
        assert pipe.read() == b"data!"
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_rename_of_a_directory():
    gfile.rename("d", "e")
    os.mkdir("empty")
    gfile.rename("e", "empty", overwrite=True)
    os.makedirs("full/x")
    for target, kind in [
        ("full", errors.FailedPreconditionError),
        ("f", errors.FailedPreconditionError),
        ("empty/sub/within", errors.InvalidArgumentError),
    ]:
        with pytest.raises(kind):
            gfile.rename("empty", target, overwrite=True)
    assert read("empty/inner") == b"inner"


def test_rmtree_removes_links_and_not_what_they_lead_to():
    os.mkdir("tree")
    os.symlink("../d", "tree/link")
    os.symlink("d", "link")
    os.symlink("nowhere", "dangling")
    for path in "tree", "link/", "dangling":
        gfile.rmtree(path)
    assert (gfile.listdir("."), gfile.listdir("d")) == (["d", "f"], ["inner", "sub"])


def test_delete_recursively_carries_on_and_counts(monkeypatch):
    for name in "d/sub/locked", "d/sub/z", "d/z":
        write(name, b"")
    unlink = os.unlink

    def refusing(path, **options):
        if path.endswith("locked"):
            raise PermissionError(errno.EACCES, "")
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", refusing)
    left = registry.resolve("d")[0].delete_recursively("d")
    assert (left.files, left.directories, left.error.message) == (1, 2, "d/sub/locked; Permission denied")
    assert gfile.glob("d/**", recursive=True) == ["d/sub", "d/sub/locked"]


def test_walk_enters_links_and_ends_on_cycles():
    os.mkdir("top")
    os.symlink("../d", "top/link")
    os.symlink("../../top", "d/sub/back")
    os.symlink("loop", "top/loop")
    assert list(gfile.walk("top/")) == [
        ("top/", ["link"], ["loop"]),
        ("top/link", ["sub"], ["inner"]),
        ("top/link/sub", ["back"], []),
    ]
    assert gfile.glob("top/**/inner", recursive=True) == ["top/link/inner"]
    assert not gfile.exists("top/loop") and not gfile.isdir("top/loop")
    with pytest.raises(errors.NotFoundError):
        gfile.listdir("top/loop")
    assert gfile.glob("top/loop/*") == list(gfile.walk("top/loop")) == []
    with pytest.raises(errors.FailedPreconditionError):
        gfile.makedirs("top/loop")
    with pytest.raises(errors.UnknownError):
        gfile.stat("top/loop")


def test_walk_can_be_pruned_and_reports_errors():
    seen = []
    for directory, subdirectories, _ in gfile.walk("."):
        seen.append(directory)
        subdirectories[:] = [name for name in subdirectories if name != "sub"]
    assert seen == [".", "./d"]
    reported = []
    assert list(gfile.walk("missing", onerror=reported.append)) == []
    assert [type(error) for error in reported] == [errors.NotFoundError]


def test_array_on_a_memory_region_outlives_it_and_the_file():
    with files.open_memory_region("f") as region:
        array = np.frombuffer(region.data, np.uint8)
    with gfile.atomic_write("f") as file:
        file.write(b"")
    assert (array.tobytes(), array.flags.writeable) == (b"data", False)


def test_files_that_claim_to_be_empty():
    if os.path.exists("/proc/self/status"):
        assert read("/proc/self/status").startswith(b"Name:")
    assert read(os.devnull) == b""


def test_no_descriptor_is_leaked(staging):
    before = len(os.listdir("/dev/fd"))
    files.open_random_access("f").read(0, 1)
    gfile.GFile("f").read()
    with pytest.raises(errors.FailedPreconditionError):
        read("d")
    with gfile.atomic_write("f"):
        pass
    assert len(os.listdir("/dev/fd")) == before


def test_replacing_keeps_the_mode_and_follows_a_link(staging):
    os.chmod("f", 0o640)
    os.symlink("../f", "d/link")
    with gfile.atomic_write("d/link") as file:
        file.write(b"new")
    assert (read("f"), os.path.islink("d/link"), stat.S_IMODE(os.stat("f").st_mode)) == (b"new", True, 0o640)
    os.chmod("f", 0o700)
    gfile.copy("f", "copy")
    with gfile.atomic_write("n" * 255):
        pass
    assert stat.S_IMODE(os.stat("copy").st_mode) == 0o700
    assert os.stat("n" * 255).st_mode == os.stat("d/inner").st_mode


def test_write_protected_file_is_not_replaced(monkeypatch):
    os.chmod("f", 0o444)
    if os.geteuid() == 0:
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(errors.PermissionDeniedError):
        gfile.atomic_write("f")


def test_failed_copy_leaves_the_target(staging, disk_that_fills):
    with pytest.raises(errors.OutOfRangeError, match="f; File too large"):
        gfile.copy("large", "f", overwrite=True)
    assert (read("f"), gfile.listdir(".")) == (b"data", ["d", "f", "large"])


def test_atomic_write_that_lost_data_is_not_published(staging, disk_that_fills):
    with pytest.raises(errors.DataLossError), gfile.atomic_write("f") as file:
        with pytest.raises(errors.OutOfRangeError):
            file.write(bytes(3 << 20))
        disk_that_fills()  # There is room again.
    assert (read("f"), gfile.listdir(".")) == (b"data", ["d", "f", "large"])


def test_atomic_write_syncs_the_file_then_renames_then_syncs_the_directory(staging, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((stat.S_ISDIR(os.fstat(fd).st_mode), read("f"))))
    with gfile.atomic_write("f") as file:
        file.write(b"new")
    assert synced == [(False, b"data"), (True, b"new")]


KILLED_WRITER = """
import itertools, os, signal, sys
from tinflow_env import gfile
if sys.argv[2] == "named":
    vars(os).pop("O_TMPFILE", None)
calls = itertools.count()
def kill_before_a_system_call(frame, event, function):
    if event == "c_call" and function.__module__ == "posix" and next(calls) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
with gfile.atomic_write("f") as file:
    sys.setprofile(kill_before_a_system_call)
    for _ in range(3):
        file.write(b"n" * 100_000)
"""


@pytest.mark.parametrize("staging", ["nameless", "named"])
def test_writer_killed_before_any_system_call_leaves_old_or_new(staging):
    contents = []
    for call in range(100):
        Path("f").write_bytes(b"old")
        status = subprocess.run([sys.executable, "-c", KILLED_WRITER, str(call), staging]).returncode
        if status == 0:
            break
        assert status == -signal.SIGKILL
        contents.append(read("f"))
    assert status == 0
    assert set(contents) == {b"old", b"n" * 300_000}
