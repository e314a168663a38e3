"""Reads a wheel as an untrusted archive."""

import re
import shutil
import stat
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tinflow_audit.report import CannotJudge

MAX_BYTES = 8 << 30
MAX_MEMBERS = 500_000

_CHUNK = 1 << 20
_ELF = b"\x7fELF"
_OTHER_FORMATS = {b"MZ": "Windows", b"\xcf\xfa\xed\xfe": "macOS", b"\xca\xfe\xba\xbe": "macOS"}
_INSTALLED_AS_IS = re.compile(r"^[^/]+\.data/(pure|plat)lib/")
_MODULE = re.compile(r"(?P<path>(\w+/)*\w+)(?P<suffix>\.py|(\.abi3|\.cpython-[\w-]+)?\.so)")


@dataclass(frozen=True)
class Wheel:
    """A wheel that was read to its end. `elves` maps members to unpacked copies, `foreign` to an operating system."""

    path: Path
    platforms: frozenset[str]
    members: tuple[str, ...]
    elves: dict[str, Path]
    foreign: dict[str, str]

    def modules(self) -> tuple[list[str], list[str]]:
        """Returns the names of the outermost packages and modules, and of the extension modules below them."""
        outermost, extensions = set(), set()
        found = [m for member in self.members if (m := _MODULE.fullmatch(_INSTALLED_AS_IS.sub("", member)))]
        packages = {match["path"].removesuffix("/__init__") for match in found if match["path"].endswith("/__init__")}
        for match in found:
            path = match["path"].removesuffix("/__init__")
            # A namespace package has no code of its own, so importing it would show nothing.
            inner = any(str(parent) in packages for parent in PurePosixPath(path).parents)
            plain_library = match["suffix"] == ".so" and PurePosixPath(path).name.startswith("lib")
            if not inner and not plain_library:
                outermost.add(path.replace("/", "."))
            elif inner and match["suffix"] != ".py":
                extensions.add(path.replace("/", "."))
        return sorted(outermost), sorted(extensions)


def unpack(path: Path, folder: Path, max_bytes: int = MAX_BYTES) -> Wheel:
    """Checks the whole archive and copies its ELF files into `folder`, under names of our own."""
    elves, foreign = {}, {}
    try:
        platforms = frozenset(tag.platform for tag in parse_wheel_filename(path.name)[3])
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            _check_directory(members, max_bytes)
            for number, member in enumerate(members):
                with archive.open(member) as source:
                    head = source.read(_CHUNK)
                    if head.startswith(_ELF):
                        elves[member.filename] = folder / str(number)
                        with elves[member.filename].open("wb") as copy:
                            copy.write(head)
                            shutil.copyfileobj(source, copy, _CHUNK)
                    elif member.filename.endswith((".so", ".pyd", ".dylib")):
                        for magic, system in _OTHER_FORMATS.items():
                            if head.startswith(magic):
                                foreign[member.filename] = system
                    while source.read(_CHUNK):  # The checksum is compared at the end of a member.
                        pass
    except InvalidWheelFilename as error:
        raise CannotJudge(f"this is not a wheel's name: {error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise CannotJudge(f"the archive is corrupt: {error or 'it ends early'}") from error
    except OSError as error:
        raise CannotJudge(f"cannot unpack the wheel: {error}") from error
    return Wheel(path, platforms, tuple(member.filename for member in members), elves, foreign)


def _check_directory(members: list[zipfile.ZipInfo], max_bytes: int) -> None:
    if len(members) > MAX_MEMBERS:
        raise CannotJudge(f"it holds {len(members):,} files, over the limit of {MAX_MEMBERS:,}")
    # zipfile never returns more than a member's declared size, so the sum is a true bound.
    if (size := sum(member.file_size for member in members)) > max_bytes:
        raise CannotJudge(f"it unpacks to {size:,} bytes, over the limit of {max_bytes:,}; --max-size raises it")
    seen: set[str] = set()
    for member in members:
        name = member.filename
        if re.match(r"[/\\]|[A-Za-z]:", name) or ".." in re.split(r"[/\\]", name):
            raise CannotJudge(f"{name!r} would unpack outside the wheel's folder")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise CannotJudge(f"{name!r} is a symbolic link, which could lead outside the wheel's folder")
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CannotJudge(f"{name!r} is encrypted, or compressed with a method other than deflate")
        if name in seen and not member.is_dir():
            raise CannotJudge(f"the archive is corrupt: it holds {name!r} twice")
        seen.add(name)
    if not any(re.fullmatch(r"[^/]+\.dist-info/WHEEL", name) for name in seen):
        raise CannotJudge("the archive is not a wheel: it has no .dist-info/WHEEL file")
