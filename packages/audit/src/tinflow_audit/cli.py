"""The `tinflow-audit` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from tinflow_audit import levels, render
from tinflow_audit.audit import audit
from tinflow_audit.report import Verdict
from tinflow_audit.run import RunOptions
from tinflow_audit.wheel import MAX_BYTES


def size(text: str) -> int:
    """Reads a number of bytes, such as `500k`, `250M` or `1.5G`; the units are powers of 1024."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([kmg]?)", text.lower())):
        raise ValueError(f"{text!r} is not a size such as 500k, 250M or 2G")
    return int(float(match[1]) * 1024 ** ["", "k", "m", "g"].index(match[2]))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tinflow-audit",
        usage="%(prog)s [options] WHEEL... [-- COMMAND...]",
        description="Find out whether Linux wheels work on every CPU of a baseline.",
        epilog="Exit status: 0 for a pass, 1 for a violation, 2 when a wheel cannot be judged.",
    )
    add = parser.add_argument
    add("wheels", nargs="+", type=Path, metavar="WHEEL")
    add("--baseline", choices=levels.LEVELS, default=levels.DEFAULT_BASELINE, help="default: %(default)s")
    add(
        "--dispatched",
        action="append",
        default=[],
        metavar="FILE[:FUNCTION]",
        help="shell patterns of code that runs only after a check of the CPU; may be repeated",
    )
    add("--max-size", type=size, default=MAX_BYTES, metavar="SIZE", help="the most a wheel may unpack to (8G)")
    add("--json", action="store_true", help="print JSON in place of a table")
    add = parser.add_argument_group("running under qemu, which executes the wheel's code with your rights").add_argument
    add("--run", action="store_true", help="install the wheel and import it, or run COMMAND; the run gives the verdict")
    add("--with", action="append", default=[], dest="extras", metavar="REQUIREMENT", help="install this too")
    add("--python", type=Path, help="the interpreter for wheels of this machine's architecture")
    add("--sysroot", type=Path, help="a root file system with Python, for wheels of the other architecture")
    add("--timeout", type=float, default=RunOptions.timeout, metavar="SECONDS", help="for each run (%(default)s)")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Audits the wheels on the command line and returns the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    end = words.index("--") if "--" in words else len(words)
    parser, command = _parser(), tuple(words[end + 1 :])
    args = parser.parse_intermixed_args(words[:end])
    if not args.run and (command or args.extras or args.python or args.sysroot):
        parser.error("a command, --with, --python and --sysroot need --run")

    # Wheels that are audited together may depend on each other.
    siblings = [f"--find-links={wheel.absolute()}" for wheel in args.wheels]
    options = RunOptions(command, args.python, args.sysroot, (*siblings, *args.extras), args.timeout)
    reports = []
    for wheel in args.wheels:
        report = audit(
            wheel,
            args.baseline,
            dispatched=args.dispatched,
            run_options=options if args.run else None,
            max_bytes=args.max_size,
        )
        reports.append(report)
        if not args.json:
            print(render.as_table(report), flush=True)
    if args.json:
        print(render.as_json(reports))
    verdicts = {report.verdict for report in reports}
    # A violation is certain whatever became of the other wheels.
    return int(Verdict.VIOLATION if Verdict.VIOLATION in verdicts else max(verdicts))
