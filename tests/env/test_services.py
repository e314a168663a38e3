"""Errors, temporary names, clocks, threads, shared libraries and the CPU."""

import ctypes
import ctypes.util
import errno
import os
import pickle
import platform
import shutil
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from tinflow_env import clocks, cpu, errors, gfile, libraries, temp
from tinflow_env.threads import Thread

on_x86_linux = pytest.mark.skipif((sys.platform, cpu.architecture()) != ("linux", "x86_64"), reason="x86-64 Linux only")


def test_every_code_has_one_class():
    classes = sorted(errors.OpError.__subclasses__(), key=lambda kind: kind.error_code)
    classes = [kind for kind in classes if kind.__module__ == errors.__name__]
    assert [kind.error_code for kind in classes] == list(range(1, 17))
    for kind in classes:
        error = pickle.loads(pickle.dumps(kind("node", "op", "why")))
        assert (type(error), error.message, error.op, error.node_def) == (kind, "why", "op", "node")
        assert not isinstance(error, OSError)


@pytest.mark.parametrize(
    ("code", "names"),
    {
        errors.NOT_FOUND: "ENOENT ENODEV ENXIO ESRCH",
        errors.ALREADY_EXISTS: "EEXIST",
        errors.PERMISSION_DENIED: "EPERM EACCES EROFS",
        errors.FAILED_PRECONDITION: "ENOTEMPTY EISDIR ENOTDIR EBADF EBUSY EPIPE",
        errors.UNAVAILABLE: "EAGAIN EINTR ENOLCK ECONNRESET",
        errors.INVALID_ARGUMENT: "EINVAL ENAMETOOLONG EILSEQ ESPIPE",
        errors.RESOURCE_EXHAUSTED: "ENOSPC EDQUOT EMFILE ENFILE EMLINK ENOMEM",
        errors.OUT_OF_RANGE: "EFBIG EOVERFLOW ERANGE",
        errors.UNIMPLEMENTED: "ENOSYS ENOTSUP EXDEV",
        errors.DEADLINE_EXCEEDED: "ETIMEDOUT",
        errors.CANCELLED: "ECANCELED",
        errors.ABORTED: "EDEADLK ESTALE",
        errors.UNKNOWN: "EIO ELOOP",
    }.items(),
)
def test_os_errors(code, names):
    for number in (getattr(errno, name) for name in names.split()):
        with pytest.raises(errors.OpError) as raised, errors.os_errors("/a"):
            raise OSError(number, "other words")
        assert (raised.value.error_code, raised.value.message) == (code, f"/a; {os.strerror(number)}")


def test_os_error_names_the_path(tmp_path):
    with pytest.raises(errors.NotFoundError, match=f"^{tmp_path}/x; No such file or directory$"):
        gfile.stat(tmp_path / "x")


def test_first_usable_temp_directory(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
    for variable, value in {"TEST_TMPDIR": "", "TMPDIR": tmp_path / "missing", "TMP": tmp_path / "a"}.items():
        monkeypatch.setenv(variable, str(value))
    assert temp.directories() == [f"{tmp_path}/a/"]
    monkeypatch.setenv("TEST_TMPDIR", f"{tmp_path}/b/")
    assert temp.directories() == [f"{tmp_path}/b/"]


def test_temp_names_are_unique_and_exist(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_TMPDIR", str(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        names = set(pool.map(temp.file_name, ["txt"] * 200))
    assert len(names) == 200 and names == set(map(str, tmp_path.glob("*.txt")))
    assert os.path.getsize(temp.file_name()) == 0 and os.listdir(temp.folder_name()) == []


def test_temp_name_failure_raises(monkeypatch):
    with pytest.raises(errors.InvalidArgumentError):
        temp.file_name("x" * 300)
    with pytest.raises(errors.InvalidArgumentError):
        temp.file_name("a/b")
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(errors.NotFoundError, match="TMPDIR"):
        temp.file_name()


def test_clocks(monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 1_700_000_000_999_999_999)
    assert clocks.now_nanos() == 1_700_000_000_999_999_999
    assert (clocks.now_micros(), clocks.now_seconds()) == (1_700_000_000_999_999, 1_700_000_000)


def test_thread_hands_over_its_outcome():
    assert Thread("worker", lambda: threading.current_thread().name).join() == "worker"
    with pytest.raises(ZeroDivisionError):
        Thread("worker", lambda: 1 / 0).join()
    release = threading.Event()
    thread = Thread("worker", release.wait)
    with pytest.raises(errors.DeadlineExceededError):
        thread.join(timeout=0)
    release.set()
    assert thread.join() is True


def test_shared_libraries():
    library = libraries.load(ctypes.util.find_library("c"))
    assert libraries.symbol(library, "strlen")(b"four") == 4
    with pytest.raises(errors.NotFoundError, match="no_such_symbol"):
        libraries.symbol(library, "no_such_symbol")
    with pytest.raises(errors.NotFoundError, match="libnosuch"):
        libraries.load("libnosuch.so")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_usable_cores_follow_affinity_and_quota(monkeypatch):
    def pinned():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        return cpu.usable_cores()

    assert Thread("pinned", pinned).join() == 1
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    monkeypatch.setattr(cpu, "_cgroup_limits", lambda process: [8, 3])
    assert cpu.usable_cores() == 3


V1 = {"cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("cgroup", "mount", "settings", "limits"),
    [
        ("0::/", "/ cgroup2 rw", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/a/b", "/ cgroup2 rw", {"a/cpu.max": "50000 100000\n", "a/b/cpu.max": "max 100000\n"}, [1]),
        ("0::/../x", "/ cgroup2 rw", {}, []),
        ("3:cpuset:/\n2:cpu,cpuacct:/box", "/box cgroup rw,cpu,cpuacct", {**V1, "cpu.cfs_quota_us": "400000\n"}, [4]),
        ("2:cpu:/", "/ cgroup rw,cpu", {**V1, "cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_cgroup_quota(tmp_path, cgroup, mount, settings, limits):
    root, kind, options = mount.split()
    (tmp_path / "cgroup").write_text(cgroup + "\n")
    (tmp_path / "mountinfo").write_text(f"30 20 0:25 {root} {tmp_path} rw shared:4 - {kind} none {options}\n")
    for name, text in settings.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cpu._cgroup_limits(str(tmp_path))) == limits


@on_x86_linux
def test_features_agree_with_llvm():
    host = pytest.importorskip("llvmlite.binding").get_host_cpu_features()
    assert cpu.features() == {name for name in cpu._X86_FEATURES if host[name]}


@on_x86_linux
def test_features_without_glibcs_help(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: object())
    monkeypatch.setattr(cpu, "_read", lambda path: "processor\t: 0\nflags\t\t: fpu pni sse4_2 abm\n")
    assert cpu._x86_features() == ["sse3", "sse4.2", "lzcnt"]


@on_x86_linux
def test_features_ignore_glibc_tunables():
    command = [sys.executable, "-c", "from tinflow_env import cpu; print(*cpu.features())"]
    environment = {**os.environ, "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-SSE4_2,-SSSE3,-POPCNT,-AVX,-AVX2,-AVX512F"}
    assert set(subprocess.check_output(command, env=environment, text=True).split()) == cpu.features()


def test_avx_is_missing_if_the_kernel_has_not_enabled_it(monkeypatch):
    def get_leaf(leaf):  # CPUID has SSE4.2 and AVX, and neither is active.
        return [0, 0, 1 << 20 | 1 << 28 if leaf == 0 else 0, 0] + [0] * 4

    monkeypatch.setattr(ctypes, "CDLL", lambda name: types.SimpleNamespace(__x86_get_cpuid_feature_leaf=get_leaf))
    monkeypatch.setattr(cpu, "_read", lambda path: "flags\t\t: fpu\n")
    assert cpu._x86_features() == ["sse4.2"]


def test_arm_features(monkeypatch):
    libc = type("Libc", (), {"getauxval": staticmethod(lambda entry: {16: 1 << 20, 26: 1 << 13}[entry])})
    monkeypatch.setattr(ctypes, "CDLL", lambda name: libc)
    assert cpu._arm_features() == ["neon", "dotprod", "i8mm"]


def test_unknown_features_are_not_missing(monkeypatch):
    monkeypatch.setattr(cpu, "features", frozenset)
    assert cpu.missing_features(cpu.X86_64_V2) == []


@on_x86_linux
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
@pytest.mark.skipif(platform.libc_ver() < ("glibc", "2.33"), reason="needs glibc 2.33")
@pytest.mark.parametrize(("model", "missing"), [("Nehalem", "avx2"), ("core2duo", "avx2 popcnt sse4.1 sse4.2")])
def test_features_are_the_emulated_processors(model, missing):
    script = "from tinflow_env import cpu; print(*cpu.missing_features({'avx2', *cpu.X86_64_V2}))"
    command = ["qemu-x86_64", "-cpu", model, sys.executable, "-c", script]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == missing
