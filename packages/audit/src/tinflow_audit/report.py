"""What an audit found, as frozen data."""

from dataclasses import dataclass
from enum import IntEnum


class CannotJudge(Exception):
    """The wheel or the machine does not allow a verdict; the message says why."""


class Verdict(IntEnum):
    """The outcome of an audit. Its value is the command's exit status."""

    PASS = 0
    VIOLATION = 1
    CANNOT_JUDGE = 2


@dataclass(frozen=True)
class Use:
    """A function that holds instructions above the baseline."""

    function: str
    extensions: tuple[str, ...]
    dispatched: bool


@dataclass(frozen=True)
class NativeFile:
    """One library or program of a wheel. Only x86-64 code is decoded, so other files have no level."""

    name: str
    architecture: str
    level: str | None = None
    extensions: tuple[str, ...] = ()
    uses: tuple[Use, ...] = ()


@dataclass(frozen=True)
class Fault:
    """Where a run met an illegal instruction. Generated code has no library, and stripped code no symbol."""

    address: int
    library: str | None = None
    symbol: str | None = None
    instruction: str | None = None
    extensions: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.library is None:
            return f"illegal instruction at {self.address:#x}, in code that no file backs (generated at run time)"
        needs = f" ({', '.join(self.extensions)})" if self.extensions else ""
        return f"illegal instruction `{self.instruction}`{needs} in {self.symbol}, {self.library}+{self.address:#x}"


@dataclass(frozen=True)
class Run:
    """One command on an emulated CPU. A negative status is the signal that ended it."""

    cpu: str
    status: int
    output: str
    fault: Fault | None
    loaded: tuple[str, ...]
    started_children: bool


@dataclass(frozen=True)
class Report:
    """The verdict on one wheel. `problems` gives the reasons for any verdict but a pass."""

    wheel: str
    baseline: str
    verdict: Verdict
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    files: tuple[NativeFile, ...] = ()
    run: Run | None = None
