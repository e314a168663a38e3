"""Finds the code in an ELF file, and the functions that it divides into."""

import bisect
import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile

from tinflow_audit.report import CannotJudge

# Architectures as wheel tags spell them. Other ELF files, such as a GPU's kernels, never run on the CPU.
_ARCHITECTURES = {
    "EM_X86_64": "x86_64",
    "EM_AARCH64": "aarch64",
    "EM_386": "i686",
    "EM_ARM": "armv7l",
    "EM_PPC64": "ppc64le",
    "EM_S390": "s390x",
    "EM_RISCV": "riscv64",
    "EM_LOONGARCH": "loongarch64",
}
_PADDING = 16
_SYMBOL = struct.Struct("<IBxHQQ")
_SIZE, _KIND = 1, 2
_STT_OBJECT, _STT_FUNC, _STT_GNU_IFUNC = 1, 2, 10
# Version 1, a four-byte count and a table of four-byte offsets: what every linker writes.
_UNWIND_HEADER = bytes([1, 0x1B, 0x03, 0x3B])


class Stretch(NamedTuple):
    """Consecutive bytes of code."""

    address: int
    offset: int
    size: int


class Binary:
    """An ELF file. All but `architecture` and `elf` assume that it is 64-bit and little-endian."""

    def __init__(self, elf: ELFFile, data: mmap.mmap) -> None:
        self.elf = elf
        self.data = data

    @property
    def architecture(self) -> str | None:
        """The CPU that this runs on, or None if it is no library or program for a CPU."""
        if self.elf["e_type"] not in ("ET_DYN", "ET_EXEC"):
            return None
        return _ARCHITECTURES.get(self.elf["e_machine"])

    @cached_property
    def segments(self) -> list[Stretch]:
        """What the loader maps as executable."""
        return [
            Stretch(segment["p_vaddr"], segment["p_offset"], segment["p_filesz"])
            for segment in self.elf.iter_segments("PT_LOAD")
            if segment["p_flags"] & P_FLAGS.PF_X
        ]

    def pieces(self) -> Iterator[tuple[int, bytes]]:
        """Yields all code with its addresses, cut at each function so that a decoder misled by data recovers."""
        # Segments may hold constants too, so they are second choice.
        for address, offset, size in self._code_sections.values() or self.segments:
            if offset + size > len(self.data):
                raise ELFError("its code reaches past the end of the file")
            end = address + size
            cuts = self._starts[bisect.bisect_right(self._starts, address) : bisect.bisect_left(self._starts, end)]
            for start, stop in pairwise([address, *cuts, end]):
                if start in self._symbols and self._symbols[start][_KIND] == _STT_OBJECT:
                    start += self._symbols[start][_SIZE]
                if start < stop:
                    yield start, self.data[offset + start - address : offset + stop - address]

    def function_at(self, address: int) -> str:
        """Returns the name of the function around `address`, or its start address where it has no symbol."""
        index = bisect.bisect_right(self._starts, address) - 1
        start = self._starts[index] if index >= 0 else address
        # A function may have several entries in the unwinder's index, so its symbol can lie further back.
        if (index := bisect.bisect_right(self._named_starts, address) - 1) >= 0:
            name, size, _ = self._symbols[named := self._named_starts[index]]
            if address < named + size or (named == start and not size):
                return self.data[name : self.data.find(b"\0", name)].decode(errors="replace")
        return f"<unnamed at {start:#x}>"

    @cached_property
    def _symbols(self) -> dict[int, tuple[int, int, int]]:
        """Maps addresses in code to a symbol's name (as a file offset), size and kind.

        A large library has millions, which is too many for pyelftools and even for named tuples.
        """
        symbols = {}
        code = self._code_sections
        for table in (*self.elf.iter_sections("SHT_SYMTAB"), *self.elf.iter_sections("SHT_DYNSYM")):
            names = self.elf.get_section(table["sh_link"])["sh_offset"]
            entries = self.data[table["sh_offset"] : table["sh_offset"] + table["sh_size"]]
            for name, info, section, address, size in _SYMBOL.iter_unpack(entries):
                if section in code and (kind := info & 0xF) in (_STT_OBJECT, _STT_FUNC, _STT_GNU_IFUNC):
                    symbols[address] = (names + name, size, kind)
        return symbols

    @cached_property
    def _code_sections(self) -> dict[int, Stretch]:
        return {
            number: Stretch(section["sh_addr"], section["sh_offset"], section["sh_size"])
            for number, section in enumerate(self.elf.iter_sections())
            if section["sh_type"] == "SHT_PROGBITS" and section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
        }

    @cached_property
    def _named_starts(self) -> list[int]:
        return sorted(self._symbols)

    @cached_property
    def _starts(self) -> list[int]:
        starts = set(self._symbols)
        # Stripping removes symbols but not the unwinder's index of functions.
        for index in self.elf.iter_segments("PT_GNU_EH_FRAME"):
            data, base = self.data[index["p_offset"] : index["p_offset"] + index["p_filesz"]], index["p_vaddr"]
            if data.startswith(_UNWIND_HEADER):
                (count,) = struct.unpack_from("<I", data, 8)
                starts.update(base + start for start, _ in struct.iter_unpack("<ii", data[12 : 12 + 8 * count]))
        # Assembly often has neither, and must not count as part of the function before it. A short gap is padding.
        ordered = sorted(starts)
        ends = [
            start + symbol[_SIZE]
            for start, following in pairwise([*ordered, 1 << 64])
            if (symbol := self._symbols.get(start)) and 0 < symbol[_SIZE] <= following - start - _PADDING
        ]
        return sorted(ordered + ends)


@contextmanager
def open_binary(path: Path, name: str) -> Iterator[Binary]:
    """Opens an ELF file, and refuses it under `name` if it turns out to be malformed at any point."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield Binary(ELFFile(file), data)
    except (ELFError, ConstructError, struct.error, AssertionError, OverflowError, ValueError, OSError) as error:
        raise CannotJudge(f"{name} is a corrupt ELF file: {error}") from error
