"""The CPU guard and the nightly warning."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tinflow_runtime
from tests.wheels import needs_qemu


@needs_qemu
@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs this Python under qemu-x86_64")
@pytest.mark.parametrize("package", ["tinflow", "tinflow_gradients", "tinflow_runtime"])
def test_an_old_cpu_gets_an_import_error_that_names_what_it_lacks(package):
    # A Core 2 has everything but SSE4.2 and POPCNT.
    command = ["qemu-x86_64", "-cpu", "Penryn", sys.executable, "-c", f"import {package}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "ImportError: tinflow needs an x86-64-v2 processor" in done.stderr
    assert "lacks popcnt, sse4.2." in done.stderr


@pytest.mark.parametrize(
    ("version", "before", "warnings"),
    [
        ("1.0.0.dev20270131", "", 1),
        ("1.0.0.dev20270131", "import logging; logging.getLogger('tinflow').setLevel('ERROR')", 0),
        ("1.0.0rc1", "", 0),
    ],
)
def test_only_a_nightly_warns_and_only_once(tmp_path, version, before, warnings):
    copy = shutil.copytree(Path(tinflow_runtime.__file__).parent, tmp_path / "tinflow_runtime")
    with (copy / "version.py").open("a") as file:
        file.write(f"__version__ = {version!r}\n")
    code = f"{before}\nimport tinflow, tinflow_gradients, tinflow_runtime"
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (0, "", warnings)
    assert not warnings or (version in done.stderr and "pip install" in done.stderr)
