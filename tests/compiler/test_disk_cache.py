import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tinflow_runtime
from tinflow_runtime.compiler import disk_cache

pytest.importorskip("llvmlite")

PROGRAM = """
import tinflow as tf
from tinflow_runtime.compiler.cpu import jit
written, source = [], jit.source
jit.source = lambda *args: written.append(1) or source(*args)
print(tf.function(lambda x: x * 3 + 1)(tf.constant([1.0, 2.0])).numpy(), len(written))
"""


def start(folder, **variables):
    environment = os.environ | {"TINFLOW_CACHE": str(folder), **variables}
    return subprocess.Popen([sys.executable, "-c", PROGRAM], env=environment, stdout=subprocess.PIPE, text=True)


def kernels_compiled(process):
    result, _, count = process.communicate()[0].strip().rpartition(" ")
    assert result == "[4. 7.]"
    return int(count)


def test_processes_share_the_cache_and_repair_it(tmp_path):
    assert sum(map(kernels_compiled, [start(tmp_path) for _ in range(3)])) >= 1
    assert kernels_compiled(start(tmp_path)) == 0
    assert (tmp_path / "kernels").stat().st_mode & 0o777 == 0o700
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert kernels_compiled(start(tmp_path)) == 1
    assert kernels_compiled(start(tmp_path)) == 0


def test_a_change_to_the_version_or_to_generator_sources_invalidates_entries(tmp_path):
    package = shutil.copytree(Path(tinflow_runtime.__file__).parent, tmp_path / "site" / "tinflow_runtime")
    search_path = os.pathsep.join([str(package.parent), *sys.path])
    assert kernels_compiled(start(tmp_path)) == 1
    assert kernels_compiled(start(tmp_path, PYTHONPATH=search_path)) == 0
    for name in ("version.py", "compiler/lowering.py", "compiler/cpu/code.py", "ops/reductions.py", "core/dtypes.py"):
        with (package / name).open("a") as file:
            file.write('__version__ = "99.0"\n')
        assert kernels_compiled(start(tmp_path, PYTHONPATH=search_path)) == 1, name


def test_the_key_covers_every_layer_that_the_compiler_may_import():
    from tinflow_runtime.compiler.cpu import jit

    settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    contracts = settings["tool"]["importlinter"]["contracts"]
    (contract,) = [contract for contract in contracts if contract.get("containers") == ["tinflow_runtime"]]
    layers = [layer.strip("()") for layer in contract["layers"]]
    assert set(jit.GENERATOR_PACKAGES) == set(layers[layers.index("compiler") :])


def test_a_folder_that_others_can_write_is_not_used(tmp_path):
    assert kernels_compiled(start(tmp_path)) == 1
    (tmp_path / "kernels").chmod(0o777)
    assert kernels_compiled(start(tmp_path)) == 1


def test_a_folder_that_cannot_be_made_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert kernels_compiled(start(tmp_path / "file")) == 1


def test_trimming_keeps_the_entries_used_last(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 150_000)
    for age in range(4):
        (tmp_path / str(age)).write_bytes(os.urandom(65536))
        os.utime(tmp_path / str(age), (1000 - age, 1000 - age))
    disk_cache.trim(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["0", "1"]
