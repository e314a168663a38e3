"""How many cores this process may use, and which instructions they run."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator

#: What the x86-64-v2 level adds to the first 64-bit processors.
X86_64_V2 = frozenset({"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"})

_EAX, _EBX, _ECX, _EDX = range(4)
# glibc's indices for the CPUID leaves 1, 7, 0x80000001 and 7.1.
_BASIC, _EXTENDED, _AMD, _EXTENDED_1 = 0, 1, 2, 6

# LLVM's name: (leaf, register, bit, Linux's name).
_X86_FEATURES = {
    "sse": (_BASIC, _EDX, 25, "sse"),
    "sse2": (_BASIC, _EDX, 26, "sse2"),
    "sse3": (_BASIC, _ECX, 0, "pni"),
    "pclmul": (_BASIC, _ECX, 1, "pclmulqdq"),
    "ssse3": (_BASIC, _ECX, 9, "ssse3"),
    "fma": (_BASIC, _ECX, 12, "fma"),
    "cx16": (_BASIC, _ECX, 13, "cx16"),
    "sse4.1": (_BASIC, _ECX, 19, "sse4_1"),
    "sse4.2": (_BASIC, _ECX, 20, "sse4_2"),
    "movbe": (_BASIC, _ECX, 22, "movbe"),
    "popcnt": (_BASIC, _ECX, 23, "popcnt"),
    "aes": (_BASIC, _ECX, 25, "aes"),
    "avx": (_BASIC, _ECX, 28, "avx"),
    "f16c": (_BASIC, _ECX, 29, "f16c"),
    "bmi": (_EXTENDED, _EBX, 3, "bmi1"),
    "avx2": (_EXTENDED, _EBX, 5, "avx2"),
    "bmi2": (_EXTENDED, _EBX, 8, "bmi2"),
    "avx512f": (_EXTENDED, _EBX, 16, "avx512f"),
    "avx512dq": (_EXTENDED, _EBX, 17, "avx512dq"),
    "avx512cd": (_EXTENDED, _EBX, 28, "avx512cd"),
    "avx512bw": (_EXTENDED, _EBX, 30, "avx512bw"),
    "avx512vl": (_EXTENDED, _EBX, 31, "avx512vl"),
    "avx512vbmi": (_EXTENDED, _ECX, 1, "avx512vbmi"),
    "avx512vnni": (_EXTENDED, _ECX, 11, "avx512_vnni"),
    "avx512fp16": (_EXTENDED, _EDX, 23, "avx512_fp16"),
    "avxvnni": (_EXTENDED_1, _EAX, 4, "avx_vnni"),
    "avx512bf16": (_EXTENDED_1, _EAX, 5, "avx512_bf16"),
    "sahf": (_AMD, _ECX, 0, "lahf_lm"),
    "lzcnt": (_AMD, _ECX, 5, "abm"),
}
# The features that use the AVX registers.
_AVX_PREFIXES = ("avx", "fma", "f16c")

_AT_HWCAP, _AT_HWCAP2 = 16, 26
# LLVM's name: (entry of the auxiliary vector, bit).
_ARM_FEATURES = {
    "aes": (_AT_HWCAP, 3),
    "crc": (_AT_HWCAP, 7),
    "lse": (_AT_HWCAP, 8),
    "fullfp16": (_AT_HWCAP, 10),
    "dotprod": (_AT_HWCAP, 20),
    "sve": (_AT_HWCAP, 22),
    "sve2": (_AT_HWCAP2, 1),
    "i8mm": (_AT_HWCAP2, 13),
    "bf16": (_AT_HWCAP2, 14),
}


def usable_cores() -> int:
    """Returns how many threads can run at once, given the CPU affinity and any cgroup quota (rounded up)."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_cgroup_limits("/proc/self")])


def architecture() -> str:
    """Returns `x86_64`, `aarch64`, or the system's name for any other processor."""
    machine = os.uname().machine
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@functools.cache
def features() -> frozenset[str]:
    """Returns the instruction sets that this process can use, by LLVM's names; none if that cannot be found out.

    The answer comes from CPUID or the auxiliary vector, and so is right under an emulator too.
    """
    detect = {"x86_64": _x86_features, "aarch64": _arm_features}.get(architecture())
    return frozenset(detect() if detect else ())


def missing_features(required: Iterable[str]) -> list[str]:
    """Returns those of `required` that the processor is known to lack."""
    known = _X86_FEATURES if architecture() == "x86_64" else _ARM_FEATURES
    return sorted((known.keys() & required) - features()) if features() else []


def _x86_features() -> list[str]:
    import ctypes

    get_leaf = getattr(ctypes.CDLL(None), "__x86_get_cpuid_feature_leaf", None)
    if get_leaf is None:
        return _read_kernel_x86_features()  # Not glibc 2.33 or later.
    # Four registers as CPUID gives them, then four with only the features that glibc considers active.
    get_leaf.restype = ctypes.POINTER(ctypes.c_uint32)

    def has_bit(name: str, first_register: int) -> bool:
        leaf, register, bit, _ = _X86_FEATURES[name]
        return bool(get_leaf(leaf)[first_register + register] >> bit & 1)

    present = [name for name in _X86_FEATURES if has_bit(name, 0)]
    # AVX needs the kernel's support. A feature is inactive without that, but also if GLIBC_TUNABLES masks it.
    inactive = {name for name in present if name.startswith(_AVX_PREFIXES) and not has_bit(name, 4)}
    disabled = inactive.difference(_read_kernel_x86_features()) if inactive else inactive
    return [name for name in present if name not in disabled]


def _read_kernel_x86_features() -> list[str]:
    """Returns the features that Linux has enabled. They are the real processor's, even for an emulated process."""
    flags = next((line.split() for line in _read("/proc/cpuinfo").splitlines() if line.startswith("flags")), [])
    return [name for name, (*_, flag) in _X86_FEATURES.items() if flag in flags]


def _arm_features() -> list[str]:
    import ctypes

    found = ["neon"]  # Part of the architecture.
    if getauxval := getattr(ctypes.CDLL(None), "getauxval", None):
        getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
        found += [name for name, (entry, bit) in _ARM_FEATURES.items() if getauxval(entry) >> bit & 1]
    return found


def _cgroup_limits(process: str) -> Iterator[int]:
    """Yields the CPU quota, in whole cores, of each cgroup that limits the process with this `/proc` directory."""
    for directory in _cgroup_directories(process):
        version_2 = _read(f"{directory}/cpu.max")
        limit = (version_2 or _read(f"{directory}/cpu.cfs_quota_us") + _read(f"{directory}/cpu.cfs_period_us")).split()
        if len(limit) == 2 and all(number.isdigit() and int(number) for number in limit):  # Not "max" or -1.
            yield -(-int(limit[0]) // int(limit[1]))


def _cgroup_directories(process: str) -> Iterator[str]:
    """Yields the directories of the process's CPU cgroup and of its visible ancestors."""
    groups = {}
    for line in _read(f"{process}/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = group
    for line in _read(f"{process}/mountinfo").splitlines():
        fields = line.split(" ")
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        if kind in groups and (kind == "cgroup2" or "cpu" in options):
            # A container may have its own cgroup mounted as the root, yet see the host's name for it.
            names = os.path.relpath(groups[kind], root).split("/")
            depth = 0 if names[0] in (".", "..") else len(names)
            yield from ("/".join([mount_point, *names[:end]]) for end in range(depth + 1))


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
