"""The one version that all packages share."""

import re
from datetime import date, datetime
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ci.errors import ReleaseError
from ci.project import git, packages, read_pyproject

FORM = re.compile(r"\d+\.\d+\.\d+(rc\d+|\.dev\d{8})?")


def parse(text: str) -> Version:
    """Reads MAJOR.MINOR.PATCH, with at most a candidate's or a nightly's suffix."""
    try:
        if FORM.fullmatch(str(version := Version(text))):
            return version
    except InvalidVersion:
        pass
    raise ReleaseError(f"{text!r} is not a version such as 1.2.0, 1.2.0rc1 or 1.2.0.dev20270131")


def parse_date(text: str) -> date:
    """Reads YYYYMMDD."""
    try:
        if len(text) == 8:
            return datetime.strptime(text, "%Y%m%d").date()
    except ValueError:
        pass
    raise ReleaseError(f"{text!r} is not a date in the form YYYYMMDD")


def current(root: Path) -> Version:
    """Returns the version that the source states."""
    return parse(read_pyproject(root)["project"]["version"])


def nightly(version: Version, day: date) -> Version:
    """Returns the nightly that leads up to `version`. It replaces any suffix, so it sorts before the release."""
    return parse(f"{version.base_version}.dev{day:%Y%m%d}")


def stamp(root: Path, version: Version) -> list[Path]:
    """Writes `version` into every place that holds one. Returns other source files that mention the old one."""
    old = read_pyproject(root)["project"]["version"]
    names = "|".join(re.escape(package.name) for package in packages(root))
    holders = re.compile(rf'(^version = "|^__version__ = "|"(?:{names})(?:\[[^]]*])?==)[^";\s]+', re.MULTILINE)
    leftover = re.compile(rf"(?<![\w.]){re.escape(old)}(?!\.?\w)")
    leftovers = []
    for path in [
        root / "pyproject.toml",
        *root.glob("packages/*/pyproject.toml"),
        *root.glob("packages/*/src/**/*.py"),
    ]:
        text = path.read_text(encoding="utf-8")
        if (stamped := holders.sub(rf"\g<1>{version}", text)) != text:
            path.write_text(stamped, encoding="utf-8")
        if old != str(version) and leftover.search(stamped):
            leftovers.append(path.relative_to(root))
    return leftovers


def check_clean(root: Path) -> None:
    """Refuses a working tree that differs from its commit, whose stray files would be published."""
    if changes := git(root, "status", "--porcelain", "--untracked-files=all"):
        raise ReleaseError(f"only a commit is published, and the working tree has changes:\n{changes}")


def check_releasable(root: Path) -> None:
    """Refuses a version without a tag on this commit or without an entry in the changelog."""
    version = current(root)
    if version.is_devrelease:
        raise ReleaseError(f"{version} is a nightly's version; set the release's with `nox -s bump`")
    tags = git(root, "tag", "--points-at", "HEAD").split()
    if f"v{version}" not in tags:
        raise ReleaseError(f"releasing {version} needs the tag v{version} on this commit, which has {tags or 'no tag'}")
    changelog = root / "CHANGELOG.md"
    entry = rf"^## {re.escape(str(version))}(?: .*)?\n\s*(?!## )\S"
    if not (changelog.exists() and re.search(entry, changelog.read_text(encoding="utf-8-sig"), re.MULTILINE)):
        raise ReleaseError(f"CHANGELOG.md needs a heading `## {version}` with the changes below it")
