"""Compiles the runtime's Cython modules into abi3 extensions.

TINFLOW_ARCH=x86_64 or aarch64 asks for a manylinux wheel, which zig cross-compiles. Otherwise the build is for this
machine, with its own compiler if it has one.
"""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FLAGS = ["-O2", "-ftree-vectorize", "-s", "-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"]
# Under the stable ABI even counting a reference is a call into Python, and this saves each a jump.
FLAGS += ["-fno-plt"]
DEFINES = ["-DNDEBUG", "-DPy_LIMITED_API=0x030B0000", "-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION"]
GLIBC = "2.28"
# zig's name for the oldest CPU that we support.
BASELINES = {"x86_64": "x86_64_v2", "aarch64": "baseline"}

TARGET = os.environ.get("TINFLOW_ARCH", "")
SYSTEM_COMPILER = shlex.split(os.environ.get("CC") or "cc")
# A CC that was set and is missing is a mistake to report, not to work around.
USE_ZIG = bool(TARGET) or not (os.environ.get("CC") or shutil.which("cc"))


class NativeModules(BuildHookInterface[Any]):
    """Every module of the package whose name starts with one underscore is native."""

    def dependencies(self) -> list[str]:
        return ["ziglang>=0.17"] if USE_ZIG else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        self.compiler = self.zig() if USE_ZIG else [*SYSTEM_COMPILER, f"-I{sysconfig.get_path('include')}"]
        sources = Path(self.root, "src")
        modules = sorted(path.relative_to(sources) for path in sources.rglob("_[a-z]*.py"))
        with ThreadPoolExecutor() as pool:
            built = dict(zip(modules, pool.map(self.compile, modules), strict=True))
        for module, library in built.items():
            target = module.with_suffix(".abi3.so")
            if version == "editable":
                (sources / target).unlink(missing_ok=True)  # A running process may have the old file mapped.
                shutil.copy(library, sources / target)
            else:
                build_data["force_include"][str(library)] = str(target)
        tag = f"manylinux_{GLIBC}_{TARGET}" if TARGET else sysconfig.get_platform()
        build_data.update(pure_python=False, tag=f"cp311-abi3-{tag.replace('-', '_').replace('.', '_')}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

    def zig(self) -> list[str]:
        architecture = TARGET or platform.machine()
        if architecture not in BASELINES:
            raise ValueError(f"without a C compiler, only {' and '.join(BASELINES)} can be built, not {architecture}")
        # Under the limited API, this machine's headers serve both architectures. Debian's pyconfig.h only chooses
        # among those of the installed ones, so it is replaced by this machine's.
        headers = shutil.copytree(sysconfig.get_path("include"), Path(self.scratch.name, "include"))
        original = Path(sysconfig.get_path("include"))
        if (
            real := original.parent / str(sysconfig.get_config_var("MULTIARCH")) / original.name / "pyconfig.h"
        ).exists():
            shutil.copy(real, headers)
        target = [f"--target={architecture}-linux-gnu.{GLIBC}", f"-mcpu={BASELINES[architecture]}"]
        return [sys.executable, "-m", "ziglang", "cc", *target, "-Iinclude"]

    def compile(self, module: Path) -> Path:
        # Relative names keep the folders of this build out of the library.
        source = ".".join(module.with_suffix(".c").parts)
        library = Path(self.scratch.name, source).with_suffix(".abi3.so")
        cython = [sys.executable, "-m", "cython", "-3", str(module), "-o", f"{self.scratch.name}/{source}"]
        subprocess.run(cython, cwd=Path(self.root, "src"), check=True)
        # Without Cython's entries, the traceback of `x + y` ends at the user's line, as that of NumPy's operators does.
        generated = Path(self.scratch.name, source)
        generated.write_bytes(re.sub(rb'__Pyx_AddTraceback\(".*\);', b";", generated.read_bytes()))
        command = [*self.compiler, *FLAGS, *DEFINES, f"-I{numpy.get_include()}", source, "-lm", "-o", library.name]
        subprocess.run(command, cwd=self.scratch.name, check=True)
        return library
