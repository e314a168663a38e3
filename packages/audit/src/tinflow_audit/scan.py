"""Decodes x86-64 code without running it."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from operator import attrgetter

from iced_x86 import Decoder

from tinflow_audit import levels
from tinflow_audit.elf import Binary
from tinflow_audit.report import NativeFile, Use


def scan(binary: Binary, name: str, baseline: str, dispatched: Sequence[str]) -> NativeFile:
    """Returns the extensions that `binary` uses, and each function that goes above `baseline`."""
    allowed, code_of = levels.promised(baseline), attrgetter("code")
    harmless: set[int] = set()
    used: set[str] = set()
    above: dict[str, set[str]] = defaultdict(set)
    for address, piece in binary.pieces():
        # This line is the whole cost of an audit, so no Python code runs for each instruction.
        if codes := set(map(code_of, Decoder(64, piece))) - harmless:
            needs = {extension for code in codes for extension in levels.extensions_of(code)}
            used |= needs
            if needs <= allowed:
                harmless |= codes
            else:
                above[binary.function_at(address)] |= needs - allowed

    declared = [
        functions or "*"
        for files, _, functions in (pattern.partition(":") for pattern in dispatched)
        if fnmatchcase(name, files) or fnmatchcase(name.rpartition("/")[2], files)
    ]
    uses = tuple(
        Use(function, tuple(sorted(needs)), any(fnmatchcase(function, pattern) for pattern in declared))
        for function, needs in above.items()
    )
    return NativeFile(name, "x86_64", levels.level_of(used), tuple(sorted(used)), uses)
