"""Reads qemu's log of system calls, to find the file, function and instruction behind a fault."""

import re
from pathlib import Path
from typing import NamedTuple

from capstone import CS_ARCH_ARM64, CS_MODE_ARM, Cs
from iced_x86 import Decoder

from tinflow_audit import levels
from tinflow_audit.elf import open_binary
from tinflow_audit.report import Fault

_OPEN = re.compile(r'open(?:at)?\([^"]*"(?P<path>.*)",[^"]*\) = (?P<descriptor>\d+)$')
_MAP = re.compile(
    r"mmap\(\w+,(?P<size>\d+),[^,]*,[^,]*,(?P<descriptor>-?\d+),(?P<offset>\w+)\) = (?P<start>0x[0-9a-f]+)$"
)
_PROGRAM = re.compile(r"start_code +(?P<start>0x[0-9a-f]+)")
# A signal that a handler sends again, as faulthandler does, has no address and so does not match.
_ILLEGAL = re.compile(r"--- SIGILL .*si_addr=(?P<address>0x[0-9a-f]+)")


class _Mapping(NamedTuple):
    start: int
    size: int
    file: Path | None
    offset: int


class Trace:
    """The files that a run of `program` mapped, and whether it started other programs."""

    def __init__(self, log: Path, program: Path, sysroot: Path | None) -> None:
        self.started_children = False
        self._mappings: list[_Mapping] = []
        self._illegal: int | None = None
        files: dict[str, Path] = {}
        with log.open(errors="replace") as lines:
            for line in lines:
                if match := _OPEN.search(line):
                    files[match["descriptor"]] = Path(match["path"])
                elif match := _MAP.search(line):
                    file = files.get(match["descriptor"])
                    # qemu looks for an absolute path in the sysroot first.
                    if file and sysroot and (inside := Path(f"{sysroot}/{file}")).is_file():
                        file = inside
                    self._mappings.append(
                        _Mapping(int(match["start"], 0), int(match["size"]), file, int(match["offset"], 0))
                    )
                elif match := _PROGRAM.match(line):
                    self._map_program(program, int(match["start"], 0))
                elif match := _ILLEGAL.search(line):
                    self._illegal = int(match["address"], 0)
                elif " execve(" in line:
                    self.started_children = True

    def files(self) -> set[Path]:
        """Returns every file that was mapped."""
        return {mapping.file for mapping in self._mappings if mapping.file}

    def fault(self) -> Fault | None:
        """Returns the last illegal instruction. Earlier ones were caught, as by libraries that probe the CPU."""
        if (address := self._illegal) is None:
            return None
        mapping = next((m for m in reversed(self._mappings) if m.start <= address < m.start + m.size), None)
        if mapping is None or mapping.file is None or not mapping.file.is_file():
            return Fault(address)
        return _describe(mapping.file, mapping.offset + address - mapping.start) or Fault(address)

    def _map_program(self, program: Path, start: int) -> None:
        with open_binary(program, program.name) as binary:
            lowest = min(segment.address for segment in binary.segments)
            self._mappings += [_Mapping(start + s.address - lowest, s.size, program, s.offset) for s in binary.segments]


def _describe(file: Path, offset: int) -> Fault | None:
    with open_binary(file, file.name) as binary:
        segment = next((s for s in binary.segments if s.offset <= offset < s.offset + s.size), None)
        if segment is None:
            return None
        address, code = segment.address + offset - segment.offset, binary.data[offset : offset + 15]
        extensions: tuple[str, ...] = ()
        if binary.architecture == "x86_64":
            instruction = Decoder(64, code, ip=address).decode()
            text, extensions = f"{instruction:is}", levels.extensions_of(instruction.code)
        else:
            decoded = Cs(CS_ARCH_ARM64, CS_MODE_ARM).disasm_lite(code[:4], address)
            unknown = f".inst {int.from_bytes(code[:4], 'little'):#010x}"
            text = next((f"{mnemonic} {operands}".strip() for _, _, mnemonic, operands in decoded), unknown)
        return Fault(address, file.name, binary.function_at(address), text, extensions)
