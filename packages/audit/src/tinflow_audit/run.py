"""Judges a wheel by running it on an emulated CPU of the baseline."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

from tinflow_audit.guest import NEWEST_CPU, Guest
from tinflow_audit.report import CannotJudge, Run, Verdict
from tinflow_audit.wheel import Wheel

ARM_BASELINE = "armv8.0"
# qemu's model for each baseline. It emulates no AVX-512, so x86-64-v4 has none.
CPUS = {
    "x86-64-v1": "qemu64,-pni,-cx16,-lahf-lm",
    "x86-64-v2": "Nehalem",
    "x86-64-v3": "Haswell",
    ARM_BASELINE: "cortex-a53",
}

_IMPORT = """
import importlib, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
"""
# Many extension modules cannot be imported out of turn, which is no concern here.
_TRY_IMPORT = """
import contextlib, importlib, sys
for name in sys.argv[1:]:
    with contextlib.suppress(BaseException):
        importlib.import_module(name)
"""


@dataclass(frozen=True)
class RunOptions:
    """How to run a wheel. With no `command` it is imported. `pip_arguments` can add packages and places to look."""

    command: tuple[str, ...] = ()
    python: Path | None = None
    sysroot: Path | None = None
    pip_arguments: tuple[str, ...] = ()
    timeout: float = 600


def run(
    wheel: Wheel, architecture: str | None, baseline: str, options: RunOptions, folder: Path
) -> tuple[Run, Verdict, list[str]]:
    """Installs `wheel` in `folder` and runs it. Returns the run, its verdict and the reasons."""
    if baseline not in CPUS:
        raise CannotJudge(f"qemu cannot emulate a CPU of level {baseline}")
    outermost, extensions = wheel.modules()
    if not (options.command or outermost):
        raise CannotJudge("the wheel has no module to import; give a command after `--`")
    guest = Guest(folder, architecture or platform.machine(), python=options.python, sysroot=options.sysroot)
    guest.install(wheel.path.absolute(), *options.pip_arguments)

    # -I keeps a source tree in the current folder from standing in for the wheel.
    command = options.command or ("python", "-I", "-c", _IMPORT, *outermost)
    result = guest.run(CPUS[baseline], command, timeout=options.timeout)
    if result.status == 0 and extensions and not options.command:
        # A package may load its native code only when first used.
        everything = ("python", "-I", "-c", _TRY_IMPORT, *outermost, *extensions)
        wider = guest.run(CPUS[baseline], everything, timeout=options.timeout)
        if wider.status == 0 or wider.fault:
            result = wider
    if result.status == 0:
        return result, Verdict.PASS, []

    fault = result.fault
    if fault and "openblas" in (fault.library or "") and (forced := os.environ.get("OPENBLAS_CORETYPE")):
        reason = f"{fault}, but OPENBLAS_CORETYPE={forced} keeps OpenBLAS from choosing its code by the CPU"
        return result, Verdict.CANNOT_JUDGE, [reason]
    if fault and fault.extensions:
        return result, Verdict.VIOLATION, [f"on {result.cpu}: {fault}"]
    # The failure may be a deliberate trap, a CPU check of the package's own, or nothing to do with the CPU.
    failure = str(fault or f"the run ended with status {result.status}")
    control = guest.run(NEWEST_CPU, command, timeout=options.timeout)
    if control.status == 0 or (fault and fault.library and control.fault != fault):
        return result, Verdict.VIOLATION, [f"on {result.cpu}: {failure}"]
    return result, Verdict.CANNOT_JUDGE, [f"{failure}, and it fails on the newest emulated CPU too"]
