"""Writes reports for people and for programs."""

import dataclasses
import json
import textwrap
from collections.abc import Iterator, Sequence

from tinflow_audit.report import NativeFile, Report

_FUNCTIONS_SHOWN = 5


def as_json(reports: Sequence[Report]) -> str:
    """Returns a JSON list with one object for each report."""
    objects = [dataclasses.asdict(report) | {"verdict": report.verdict.name.lower()} for report in reports]
    return json.dumps(objects, indent=2)


def as_table(report: Report) -> str:
    """Returns a table of the native files, with the verdict and its reasons below it."""
    lines = [*_rows(report.files)]
    if run := report.run:
        lines += [f"ran on {run.cpu}: status {run.status}"]
        lines += textwrap.indent(run.output if run.status else "", "| ").splitlines()
    lines += [f"note: {note}" for note in report.notes]
    lines += [f"problem: {problem}" for problem in report.problems]
    lines += [f"{report.verdict.name.replace('_', ' ')} (baseline {report.baseline})"]
    text = report.wheel + "\n" + textwrap.indent("\n".join(lines), "  ")
    # Names come from the wheel, and must not be able to send escape codes to a terminal.
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _rows(files: Sequence[NativeFile]) -> Iterator[str]:
    if not files:
        return
    width = max(len(file.name) for file in files)
    yield f"{'file':{width}}  {'level':9}  extensions"
    for file in files:
        yield f"{file.name:{width}}  {file.level or file.architecture:9}  {' '.join(file.extensions)}".rstrip()
        for use in sorted(file.uses, key=lambda use: use.dispatched)[:_FUNCTIONS_SHOWN]:
            yield f"    {use.function}: {' '.join(use.extensions)}{' (dispatched)' if use.dispatched else ''}"
        if (hidden := len(file.uses) - _FUNCTIONS_SHOWN) > 0:
            yield f"    and {hidden:,} more functions, which --json lists"
