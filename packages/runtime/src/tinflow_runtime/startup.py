"""Checks that run when the package is imported, before NumPy or any native module of ours is loaded."""

from tinflow_env import cpu
from tinflow_runtime.version import warn_if_nightly

# Both are built for x86-64-v2, and on an older CPU would end the process with a bare "Illegal instruction".
if cpu.architecture() == "x86_64" and (missing := cpu.missing_features(cpu.X86_64_V2)):
    raise ImportError(
        f"tinflow needs an x86-64-v2 processor, as NumPy does, and this one lacks {', '.join(missing)}. "
        "In a virtual machine, choose a newer CPU model or pass the host's through (QEMU: -cpu host)."
    )

warn_if_nightly()
