"""Registering schemes, and what a plugin gets by default."""

import subprocess
import sys

import pytest

from tests.env.conftest import install_plugin, read, write
from tests.env.plugin import DictFileSystem
from tinflow_env import errors, gfile, registry
from tinflow_env.filesystem import FileSystem
from tinflow_env.handles import MemoryRegion, RandomAccessFile, WritableFile


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    monkeypatch.setattr(registry, "_systems", dict(registry._systems))


class Empty(FileSystem):
    def cleanup(self):
        pass


class Failing(Empty):
    def __init__(self):
        raise errors.UnavailableError("no server")


def test_unknown_scheme_is_unimplemented():
    for function in gfile.exists, gfile.isdir, gfile.glob, read:  # TensorFlow's isdir says False.
        with pytest.raises(errors.UnimplementedError, match="nosuch"):
            function("nosuch://a/b")


def test_built_in_schemes():
    assert {"", "file", "ram", "s3", "gs", "http", "https"} <= set(gfile.get_registered_schemes())


@pytest.mark.parametrize(
    ("scheme", "factory", "kind", "words"),
    [
        ("ram", Empty, errors.AlreadyExistsError, "ram"),
        ("", Empty, errors.AlreadyExistsError, "already"),
        ("a-b", Empty, errors.InvalidArgumentError, "a-b"),
        ("bad", FileSystem, errors.FailedPreconditionError, "cleanup"),
        ("bad", dict, errors.FailedPreconditionError, "dict"),
        ("bad", Failing, errors.UnavailableError, "no server"),
    ],
)
def test_one_bad_scheme_is_reported_and_spares_the_rest(scheme, factory, kind, words):
    before = set(registry.schemes())
    with pytest.raises(kind, match=words):
        registry.register({"first": Empty, scheme: factory, "last": Empty, "file": Empty})
    assert set(registry.schemes()) == before | {"first", "last"}


def test_unregister_closes():
    registry.register({"brief": Empty})
    system = registry.resolve("brief://")[0]
    registry.unregister("brief")
    assert system.closed
    with pytest.raises(errors.NotFoundError):
        registry.unregister("brief")


def test_entry_points(tmp_path, monkeypatch):
    good = "tests.env.plugin:DictFileSystem"
    install_plugin(tmp_path, "one", good=good, broken="no_such_module:Files", twice=good)
    install_plugin(tmp_path, "two", twice=f"{__name__}:Empty")
    monkeypatch.syspath_prepend(tmp_path)
    assert {"good", "broken"} <= set(gfile.get_registered_schemes())
    with pytest.raises(errors.FailedPreconditionError, match="no_such_module"):
        gfile.exists("broken:///")
    with pytest.raises(errors.AlreadyExistsError):
        gfile.exists("twice:///")
    assert gfile.isdir("good:///")


def test_absent_operations_are_unimplemented():
    registry.register({"empty": Empty})
    for function in gfile.exists, gfile.listdir, gfile.remove, gfile.makedirs, gfile.rmtree, gfile.stat, read:
        with pytest.raises(errors.UnimplementedError, match="Empty"):
            function("empty:///a")


@pytest.mark.parametrize("kind", [RandomAccessFile, WritableFile, MemoryRegion])
def test_files_need_their_required_parts(kind):
    with pytest.raises(TypeError):
        kind()


def test_cleanup_runs_once_even_when_finishing_fails():
    calls = []

    class File(WritableFile):
        def finish(self):
            calls.append("finish")
            raise errors.DataLossError("lost")

        def cleanup(self):
            calls.append("cleanup")

    with pytest.raises(errors.DataLossError), File() as file:
        file.flush()
        file.sync()
    file.close()
    file.abort()
    assert calls == ["finish", "cleanup"]


def test_default_delete_recursively_carries_on_and_counts():
    class Locked(DictFileSystem):
        def delete_file(self, path):
            if path.endswith("locked"):
                raise errors.PermissionDeniedError(path)
            super().delete_file(path)

    registry.register({"locked": Locked})
    gfile.makedirs("locked:///a/b/c")
    for name in "b/locked", "b/z", "b/c/x":
        write(f"locked:///a/{name}", b"")
    system, path = registry.resolve("locked:///a")
    left = system.delete_recursively(path)
    assert (left.files, left.directories, type(left.error)) == (1, 2, errors.PermissionDeniedError)
    assert sorted(system.nodes) == ["/", "/a", "/a/b", "/a/b/locked"]


def test_atomic_write_uses_a_plugins_own_rename():
    class Renaming(DictFileSystem):
        works = False

        def rename_file(self, source, target):
            if not self.works:
                raise errors.UnavailableError("try later")
            self.nodes[target] = self.nodes.pop(source)

    registry.register({"renaming": Renaming})
    write("renaming:///f", b"old")
    with pytest.raises(errors.UnavailableError), gfile.atomic_write("renaming:///f") as file:
        file.write(b"new")
    assert (read("renaming:///f"), gfile.listdir("renaming:///")) == (b"old", ["f"])
    Renaming.works = True
    with gfile.atomic_write("renaming:///f") as file:
        file.write(b"new")
    assert (read("renaming:///f"), gfile.listdir("renaming:///")) == (b"new", ["f"])


def test_local_use_loads_nothing_heavy():
    script = """
import sys, threading
before = set(sys.modules)
from tinflow_env import cpu, errors, files, gfile
gfile.GFile(sys.executable, "rb").read(1), gfile.glob("*"), cpu.usable_cores()
heavy = {"numpy", "fsspec", "asyncio", "logging", "dataclasses", "tempfile", "shutil", "ctypes", "importlib.metadata"}
print(sorted(heavy & set(sys.modules) - before), threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[] 1\n"
