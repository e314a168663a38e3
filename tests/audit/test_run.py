"""`--run`, on a real emulated Nehalem."""

import pytest

from tests.wheels import (
    ARM,
    PURE,
    SUM,
    as_aarch64,
    compiled,
    extension,
    native_wheel,
    needs_gcc,
    needs_qemu,
    write_wheel,
)
from tinflow_audit import CannotJudge, RunOptions, Verdict, audit
from tinflow_audit.cli import main
from tinflow_audit.guest import Guest

pytestmark = [needs_gcc, needs_qemu]

OFFLINE = RunOptions(pip_arguments=("--no-index",))


def test_a_library_that_dispatches_passes_only_by_running(tmp_path):
    elf = extension(attribute='__attribute__((target_clones("avx2", "default")))')
    files = {
        "planted/__init__.py": "from . import _native",
        "planted/_native.abi3.so": elf,
        "planted.libs/idle.so": elf,
    }
    wheel = write_wheel(tmp_path, files)
    assert audit(wheel).verdict == Verdict.VIOLATION
    report = audit(wheel, run_options=OFFLINE)
    assert (report.verdict, report.run.cpu) == (Verdict.PASS, "Nehalem")
    assert report.notes == ("the run never loaded planted.libs/idle.so",)


def test_a_fault_is_traced_even_in_a_module_that_loads_late(tmp_path):
    report = audit(native_wheel(tmp_path, extension("-mavx2"), init=""), run_options=OFFLINE)
    fault = report.run.fault
    assert (report.verdict, fault.library, fault.symbol) == (Verdict.VIOLATION, "_native.abi3.so", "sum")
    assert fault.instruction.startswith("v")
    assert fault.instruction in report.problems[0]


def test_a_command_with_a_sibling_wheel_on_haswell(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    needed = native_wheel(tmp_path / "elsewhere", extension("-mavx2"))
    wheel = write_wheel(tmp_path, {"user.py": "import planted"}, name="user", tag=PURE, requires=["planted"])
    command = ["python", "-c", "import planted"]
    assert main(["--run", "--baseline=x86-64-v3", str(wheel), str(needed), "--", *command]) == 0


@pytest.mark.parametrize(
    ("init", "verdict"),
    [
        ("raise RuntimeError('broken anywhere')", Verdict.CANNOT_JUDGE),
        (
            "import ctypes\nif not ctypes.CDLL(__path__[0] + '/libcheck.so').avx(): raise RuntimeError",
            Verdict.VIOLATION,
        ),
    ],
)
def test_a_failure_counts_only_if_a_newer_cpu_cures_it(tmp_path, init, verdict):
    check = compiled('int avx(void) { return __builtin_cpu_supports("avx"); }')
    wheel = write_wheel(tmp_path, {"planted/__init__.py": init, "planted/libcheck.so": check})
    report = audit(wheel, run_options=OFFLINE)
    assert report.verdict == verdict
    assert "RuntimeError" in report.run.output


def test_what_cannot_be_run(tmp_path):
    arm = native_wheel(tmp_path, as_aarch64(extension()), tag=ARM)
    assert "--sysroot" in audit(arm, run_options=OFFLINE).problems[0]
    assert "cannot emulate" in audit(native_wheel(tmp_path, extension()), "x86-64-v4", run_options=OFFLINE).problems[0]


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    return Guest(tmp_path_factory.mktemp("guest"), "x86_64")


def program(folder, content):
    path = folder / "program"
    path.write_bytes(content)
    path.chmod(0o755)
    return [str(path)]


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_a_fault_in_a_program(guest, tmp_path, kind):
    source = SUM.format(attribute="__attribute__((noinline))") + "int main(void) { return sum(); }"
    fault = guest.run("Nehalem", program(tmp_path, compiled(source, "-mavx2", kind)), timeout=60).fault
    assert (fault.library, fault.symbol) == ("program", "sum")


def test_a_fault_in_generated_code(guest, tmp_path):
    source = r"""
    #include <string.h>
    #include <sys/mman.h>
    int main(void) {
        void *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ((void (*)(void))memcpy(code, "\xc5\xf8\x77\xc3", 4))();
    }"""
    assert "generated" in str(guest.run("Nehalem", program(tmp_path, compiled(source, "-pie")), timeout=60).fault)


def test_a_run_that_hangs_or_would_escape_emulation(guest, tmp_path):
    with pytest.raises(CannotJudge, match="did not end"):
        guest.run("Nehalem", ["python", "-c", "import time; time.sleep(60)"], timeout=0.5)
    with pytest.raises(CannotJudge, match="not emulated"):
        guest.run("Nehalem", program(tmp_path, b"#!/bin/sh\n"), timeout=60)
