"""Checks the promises that a wheel's platform tags make."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from auditwheel.architecture import Architecture
from auditwheel.elfutils import elf_find_versioned_symbols
from auditwheel.libc import Libc
from auditwheel.policy import WheelPolicies

from tinflow_audit.elf import Binary
from tinflow_audit.report import CannotJudge

_LINUX = re.compile(r"(?P<family>linux|manylinux\d+|(many|musl)linux_\d+_\d+)_(?P<architecture>x86_64|aarch64)")
_NAMED_GLIBC = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


@dataclass(frozen=True)
class Platform:
    """A platform tag. `any` has no architecture, and only a manylinux tag promises a minor version of glibc 2."""

    tag: str
    architecture: str | None = None
    glibc: int | None = None

    @classmethod
    def parse(cls, tag: str) -> "Platform":
        """Reads a tag, refusing one for a platform that is not audited."""
        if tag == "any":
            return cls(tag)
        if not (match := _LINUX.fullmatch(tag)):
            raise CannotJudge(f"it is for {tag}; only Linux wheels for x86_64 and aarch64 can be audited")
        family = match["family"]
        glibc = int(family.rpartition("_")[2]) if family.startswith("manylinux_") else _NAMED_GLIBC.get(family)
        return cls(tag, match["architecture"], glibc)

    def broken_by(self, binary: Binary, name: str) -> Iterator[str]:
        """Yields each way in which `binary` cannot load on this platform."""
        if binary.architecture != self.architecture:
            yield self.wrong_code(name, str(binary.architecture))
        elif self.glibc is not None:
            needs = {version for _, version in elf_find_versioned_symbols(binary.elf)}
            if too_new := sorted(version for version in needs if _glibc_for(version, self.architecture) > self.glibc):
                yield f"{name} needs {', '.join(too_new)}, which the tag {self.tag} does not promise"

    def wrong_code(self, name: str, kind: str) -> str:
        """Describes a file built for another platform."""
        return f"{name} is {kind} code, but the wheel's platform tag is {self.tag}"


@cache
def _glibc_for(version: str, architecture: str) -> float:
    """Returns the glibc of the oldest manylinux policy that allows a symbol version, such as GLIBCXX_3.4.21."""
    name = _policies(architecture).versioned_symbols_policy({"": {version}}).name
    glibc = Platform.parse(name).glibc
    if glibc is None:
        return float("inf")
    # The policies skip some versions of glibc, yet a tag may name any.
    exact = re.fullmatch(r"GLIBC_2\.(\d+)(\.\d+)?", version)
    return int(exact[1]) if exact else glibc


@cache
def _policies(architecture: str) -> WheelPolicies:
    return WheelPolicies(libc=Libc.GLIBC, arch=Architecture(architecture))
