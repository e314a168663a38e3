"""What `ram://` does differently from a disk, as TensorFlow's does."""

import pytest

from tests.env.conftest import on, read, write
from tinflow_env import errors, gfile

pytestmark = on("ram")


@pytest.mark.parametrize("mode", ["w", "a", "w+", "a+"])
def test_writing_creates_missing_parents(location, mode):
    with gfile.GFile(location / "a/b/file", mode) as file:
        file.write("data")
    assert list(gfile.walk(location / "a")) == [(location / "a", ["b"], []), (location / "a/b", [], ["file"])]
    assert read(location / "a/b/file") == b"data"


def test_implicit_directories_are_removed_with_their_last_child(location):
    for name in "a/b/one", "a/two", "kept/sub/three", "also/kept/four":
        write(location / name, b"")
    gfile.mkdir(location / "kept")
    gfile.makedirs(location / "also/kept")
    gfile.remove(location / "a/b/one")
    assert gfile.listdir(location / "a") == ["two"]
    gfile.rename(location / "a/two", location / "two")
    gfile.rmtree(location / "kept/sub")
    gfile.rmtree(location / "also/kept")
    assert gfile.glob(location / "**", recursive=True) == [location / "also", location / "kept", location / "two"]


def test_failed_calls_create_no_parents(location):
    with pytest.raises(KeyError), gfile.atomic_write(location / "a/file"):
        raise KeyError
    for function in gfile.copy, gfile.rename:
        with pytest.raises(errors.NotFoundError):
            function(location / "missing", location / "b/file")
    with pytest.raises(errors.NotFoundError):
        gfile.GFile(location / "c/file", "r+")
    assert gfile.listdir(location.root) == []


@pytest.mark.parametrize("mode", ["w", "a+"])
def test_write_is_visible_without_a_flush(location, mode):
    with gfile.GFile(location / "file", mode) as file:
        file.write("data")
        assert read(location / "file") == b"data"


def test_rename_moves_a_directory(location):
    for name in "source/sub/file", "full/file", "file":
        write(location / name, b"data")
    for target in "full", "file":
        with pytest.raises(errors.FailedPreconditionError):
            gfile.rename(location / "source", location / target, overwrite=True)
    with pytest.raises(errors.InvalidArgumentError):
        gfile.rename(location / "source", location / "source/sub/inside")
    gfile.rename(location / "source", location.mkdir("empty"), overwrite=True)
    gfile.rename(location / "empty", location / "new/target")
    assert gfile.listdir(location.root) == ["file", "full", "new"]
    assert read(location / "new/target/sub/file") == b"data"
