"""`tinflow info`."""

from __future__ import annotations

import json
import platform
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from tinflow_env import cpu
from tinflow_runtime import compiler
from tinflow_runtime.version import __version__


def main(args: Namespace) -> None:
    """Says what the compiler makes of this machine."""
    report = {"version": __version__, "cpu": _processor(), "cores": cpu.usable_cores(), **compiler.describe()}
    report["cache_bytes"] = sum(path.stat().st_size for path in Path(report["cache"]).glob("*"))
    if args.json:
        print(json.dumps(report, indent=2))
        return
    off = "none: the compiler is off, or llvmlite is not installed"
    print(f"tinflow  {__version__} on Python {platform.python_version()}")
    print(f"cpu      {report['cpu']}, {report['cores']} usable cores")
    print(f"vectors  {'{target}, {vector_bits} bits'.format(**report) if report['target'] else off}")
    print(f"threads  {report['threads']}")
    print(f"cache    {report['cache']} ({report['cache_bytes'] / 1e6:.1f} MB)")


def _processor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as file:
        for line in file:
            if line.startswith("model name"):
                return f"{line.partition(':')[2].strip()} ({cpu.architecture()})"
    return cpu.architecture()
