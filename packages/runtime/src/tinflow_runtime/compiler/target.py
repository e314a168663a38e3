"""The kinds of CPU that kernels are generated for."""

from __future__ import annotations

import os
import platform
from functools import cache
from typing import NamedTuple

from tinflow_runtime.core import DType


class Target(NamedTuple):
    """All that the generators know about a CPU. `cpu` and `features` are in LLVM's terms."""

    name: str
    vector_bytes: int
    registers: int
    #: Whether it has a fused multiply-add.
    fused: bool
    cpu: str
    features: str = ""

    @property
    def has_masks(self) -> bool:
        """Whether one instruction can load or store part of a vector."""
        return self.vector_bytes > 16

    def lanes(self, dtype: DType) -> int:
        """How many elements a vector holds. Narrow types get no more lanes than float32, with which they mix."""
        return self.vector_bytes // max(dtype.size, 4)


_AVX512 = ("avx512f", "avx512bw", "avx512dq", "avx512vl")
# Widest first, each with the features that it needs.
_X86 = (
    (Target("avx512", 64, 32, True, "x86-64-v4", "-prefer-256-bit"), _AVX512),
    (Target("avx2", 32, 16, True, "x86-64-v3"), ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")),
    (Target("sse4", 16, 16, False, "x86-64-v2"), ()),
)
_NEON = Target("neon", 16, 32, True, "generic", "+neon")


@cache
def supported() -> tuple[Target, ...]:
    """The targets whose code runs on this CPU, widest first."""
    if platform.machine().lower() in ("aarch64", "arm64"):
        return (_NEON,)
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features()
    return tuple(target for target, needs in _X86 if all(map(features.get, needs)))


def host() -> Target:
    """The widest target of this CPU, or the one that the environment variable TINFLOW_TARGET names."""
    targets = {target.name: target for target in supported()}
    name = os.environ.get("TINFLOW_TARGET") or next(iter(targets))
    if name not in targets:
        raise RuntimeError(f"TINFLOW_TARGET is {name!r}, but this CPU runs only {', '.join(targets)}")
    return targets[name]
