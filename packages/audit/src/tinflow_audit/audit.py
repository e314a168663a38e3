"""Takes one wheel from its file to a verdict."""

import platform
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tinflow_audit import levels
from tinflow_audit.elf import open_binary
from tinflow_audit.report import CannotJudge, NativeFile, Report, Run, Verdict
from tinflow_audit.run import ARM_BASELINE, RunOptions, run
from tinflow_audit.scan import scan
from tinflow_audit.tags import Platform
from tinflow_audit.wheel import MAX_BYTES, Wheel, unpack


def audit(
    path: Path,
    baseline: str = levels.DEFAULT_BASELINE,
    *,
    dispatched: Sequence[str] = (),
    run_options: RunOptions | None = None,
    max_bytes: int = MAX_BYTES,
) -> Report:
    """Judges whether the wheel at `path` works on every machine that its tag and `baseline` allow.

    Nothing is executed unless `run_options` are given, and then the run decides in place of the scan. `dispatched`
    holds patterns, `FILE` or `FILE:FUNCTION`, of code that runs only after a check of the CPU.
    """
    if baseline not in levels.LEVELS:
        raise ValueError(f"the baseline must be one of {', '.join(levels.LEVELS)}, not {baseline!r}")
    files: tuple[NativeFile, ...] = ()
    try:
        with tempfile.TemporaryDirectory(prefix="tinflow-audit-") as scratch:
            wheel = unpack(path, Path(scratch), max_bytes)
            platforms = [Platform.parse(tag) for tag in sorted(wheel.platforms)]
            files, problems = _inspect(wheel, platforms, baseline, dispatched)
            architecture = next((p.architecture for p in platforms if p.architecture), None)
            if (architecture or platform.machine()) == "aarch64":
                baseline = ARM_BASELINE

            if run_options and not problems:
                result, verdict, problems = run(wheel, architecture, baseline, run_options, Path(scratch, "venv"))
                return Report(path.name, baseline, verdict, (*problems,), (*_gaps(result, files),), files, result)
    except CannotJudge as error:
        return Report(path.name, baseline, Verdict.CANNOT_JUDGE, (str(error),), files=files)

    problems += _above_baseline(files, baseline)
    notes = ["aarch64 instructions are checked only by --run"] if architecture == "aarch64" else []
    return Report(path.name, baseline, Verdict.VIOLATION if problems else Verdict.PASS, (*problems,), (*notes,), files)


def _inspect(
    wheel: Wheel, platforms: list[Platform], baseline: str, dispatched: Sequence[str]
) -> tuple[tuple[NativeFile, ...], list[str]]:
    """Returns the wheel's native files, and the promises of its tags that they break."""
    files = [NativeFile(name, system) for name, system in wheel.foreign.items()]
    problems = [tag.wrong_code(file.name, file.architecture) for file in files for tag in platforms]
    for name, copy in wheel.elves.items():
        with open_binary(copy, name) as binary:
            if binary.architecture is None:
                continue
            problems += [problem for tag in platforms for problem in tag.broken_by(binary, name)]
            if binary.architecture == "x86_64" and binary.elf.elfclass == 64:
                files.append(scan(binary, name, baseline, dispatched))
            else:
                files.append(NativeFile(name, binary.architecture))
    return tuple(files), problems


def _above_baseline(files: Sequence[NativeFile], baseline: str) -> Iterator[str]:
    for file in files:
        if needs := {extension for use in file.uses if not use.dispatched for extension in use.extensions}:
            yield f"{file.name} uses {', '.join(sorted(needs))}, which {baseline} does not promise"


def _gaps(result: Run, files: Sequence[NativeFile]) -> Iterator[str]:
    """Yields what a passing run says nothing about."""
    if result.status == 0:
        yield from (f"the run never loaded {file.name}" for file in files if Path(file.name).name not in result.loaded)
        if result.started_children:
            yield "the run started other programs, which were not emulated"
