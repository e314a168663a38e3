"""A virtual environment whose Python runs under qemu."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tinflow_audit.report import CannotJudge, Run
from tinflow_audit.trace import Trace

# Sees whatever qemu can emulate, so a failure here is no fault of an old CPU.
NEWEST_CPU = "max"

_DESCRIBE = "import platform, sys; print('%d.%d' % sys.version_info[:2], platform.libc_ver()[1])"
_OUTPUT_LINES = 40


class Guest:
    """An empty environment in `folder`, for programs of `architecture`.

    It is made from `python`, by default the running one. An architecture other than the machine's needs a `sysroot`:
    a root file system of that architecture with Python in /usr/bin. With `inherit`, the environment also sees the
    packages of the Python that it was made from.
    """

    def __init__(
        self,
        folder: Path,
        architecture: str,
        *,
        python: Path | None = None,
        sysroot: Path | None = None,
        inherit: bool = False,
    ) -> None:
        self._folder, self._architecture = folder.absolute(), architecture
        self._sysroot = sysroot.absolute() if sysroot and architecture != platform.machine() else None
        if not (qemu := shutil.which(f"qemu-{architecture}")):
            raise CannotJudge(f"running needs qemu-{architecture} on PATH; Debian and Ubuntu have it in qemu-user")
        self._qemu = [qemu, *(["-L", str(self._sysroot)] if self._sysroot else [])]
        self._launcher = self._qemu if self._sysroot else []
        if architecture != platform.machine():
            python = next(self._sysroot.glob("usr/bin/python3.*[0-9]"), None) if self._sysroot else None
            if python is None:
                raise CannotJudge(
                    f"running {architecture} code here needs --sysroot: a root file system for {architecture} "
                    "with Python in usr/bin"
                )
        options = ["--without-pip", *(["--system-site-packages"] if inherit else [])]
        _check("cannot make an environment", *self._launcher, python or sys.executable, "-m", "venv", *options, folder)
        self.python = self._folder / "bin" / "python"

    def install(self, *arguments: str | Path) -> None:
        """Runs `pip install`, natively and from wheels only, so that nothing of the packages is executed."""
        pip: list[str | Path] = [sys.executable, "-m", "pip"]
        if self._sysroot:
            version, glibc = _check("cannot start Python", *self._qemu, self.python, "-c", _DESCRIBE).split()
            target = self._folder / "lib" / f"python{version}" / "site-packages"
            pip += ["install", "--upgrade", f"--target={target}", *pip_target(self._architecture, version, glibc)]
        else:
            pip += ["--python", self.python, "install"]
        _check("pip cannot install the wheel", *pip, "--quiet", "--only-binary=:all:", *arguments)

    def run(self, cpu: str, command: Sequence[str], *, timeout: float, cwd: Path | None = None) -> Run:
        """Runs `command` on qemu's model `cpu`. `python` and installed programs are those of this environment."""
        program, *arguments = self._resolve(command, cwd or Path.cwd())
        # qemu loads the program itself, and tells where only in a log that is too costly for an interpreter's run.
        events = "strace" if program == str(self.python) else "strace,page"
        with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/output", "w+", errors="replace") as output:
            log = Path(scratch, "trace")
            qemu = [*self._qemu, "-cpu", cpu, "-d", events, "-D", str(log), program, *arguments]
            without_core_files = ["sh", "-c", 'ulimit -c 0 && exec "$@"', "sh"]
            try:
                status = subprocess.run(
                    [*without_core_files, *qemu],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=_environment(),
                    cwd=cwd,
                    timeout=timeout,
                ).returncode
            except subprocess.TimeoutExpired:
                raise CannotJudge(f"the run on {cpu} did not end within {timeout:g} seconds") from None
            output.seek(0)
            text = "".join([line for line in output if "TCG doesn't support" not in line][-_OUTPUT_LINES:])
            if not log.exists():
                raise CannotJudge(f"qemu did not start: {text}")
            trace = Trace(log, Path(program), self._sysroot)
        loaded = sorted({file.name for file in trace.files() if file.is_relative_to(self._folder)})
        fault = trace.fault() if status == -signal.SIGILL else None
        return Run(cpu, status, text, fault, tuple(loaded), trace.started_children)

    def _resolve(self, command: Sequence[str], cwd: Path) -> list[str]:
        name, *arguments = command
        if name in ("python", "python3"):
            return [str(self.python), *arguments]
        # `pip install --target` puts programs below the target.
        folders = [self._folder / "bin", *self._folder.glob("lib/*/site-packages/bin")]
        program = shutil.which(cwd / name if "/" in name else name, path=os.pathsep.join(map(str, folders)))
        if program is None:
            raise CannotJudge(f"{name} is not `python`, a program that the wheel installs, or the path of a program")
        with open(program, "rb") as file:
            first_line = file.readline(4096)
        if first_line.startswith(b"\x7fELF"):
            return [str(program), *arguments]
        if first_line.startswith(b"#!") and b"python" in first_line:
            return [str(self.python), str(program), *arguments]
        raise CannotJudge(f"{name} is neither Python nor native code; what a shell script starts is not emulated")


def pip_target(architecture: str, python_version: str, glibc: str) -> list[str]:
    """Returns the options that make pip choose wheels for another machine."""
    # Given a platform, pip does not add the older ones that it implies.
    older = [f"manylinux_2_{minor}" for minor in range(int(glibc.split(".")[1]), 16, -1)]
    platforms = [f"--platform={family}_{architecture}" for family in ["linux", *older, "manylinux2014"]]
    return [f"--python-version={python_version}", *platforms]


def _environment() -> dict[str, str]:
    """Returns ours, less what would let the guest import packages from elsewhere."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    return inherited | {"PYTHONNOUSERSITE": "1"}


def _check(failure: str, *command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=_environment())
    except OSError as error:
        raise CannotJudge(f"{failure}: {error}") from error
    if done.returncode:
        raise CannotJudge(f"{failure}:\n{done.stderr.strip()}")
    return done.stdout
