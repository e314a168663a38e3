"""Pins each declared dependency to its lower bound: `python -m ci.bounds DIRECTORY`, for `nox -s minimal`."""

import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ci.errors import ReleaseError
from ci.project import ROOT, packages, read_pyproject


def pin_lower_bound(requirement: Requirement) -> str | None:
    """Returns `requirement` with `==` its lower bound, or `None` if it has no inclusive lower bound."""
    for specifier in requirement.specifier:
        if specifier.operator in (">=", "~=", "=="):
            pinned = Requirement(str(requirement))
            pinned.specifier = SpecifierSet(f"=={specifier.version}")
            return str(pinned)
    return None


def pin_dependencies(root: Path) -> list[str]:
    """Returns a pin for each third-party dependency of each package under `root`, extras included."""
    internal_names = {package.name for package in packages(root)}
    pins: set[str] = set()
    for package in packages(root):
        project = read_pyproject(root / "packages" / package.folder)["project"]
        declared = chain(project.get("dependencies", []), *project.get("optional-dependencies", {}).values())
        requirements = [
            each for each in map(Requirement, declared) if canonicalize_name(each.name) not in internal_names
        ]
        bounded_names = {each.name for each in requirements if pin_lower_bound(each)}
        if unbounded_names := sorted({each.name for each in requirements} - bounded_names):
            raise ReleaseError(f"{package.name} declares no lower bound (>=) for {', '.join(unbounded_names)}")
        pins.update(filter(None, map(pin_lower_bound, requirements)))
    return sorted(pins)


def pin_tools(root: Path) -> list[str]:
    """Returns a pin for each build requirement, and each member of a dependency group, that has a lower bound."""
    tables = [read_pyproject(root / "packages" / package.folder)["build-system"] for package in packages(root)]
    declared = chain(*(table["requires"] for table in tables), *read_pyproject(root)["dependency-groups"].values())
    requirements = [Requirement(text) for text in declared if isinstance(text, str)]
    return sorted(set(filter(None, map(pin_lower_bound, requirements))))


def _write_pins(path: Path, pins: Iterable[str]) -> None:
    path.write_text("".join(f"{pin}\n" for pin in pins), encoding="utf-8")


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    _write_pins(output_directory / "requirements.txt", pin_dependencies(ROOT))
    _write_pins(output_directory / "constraints.txt", pin_tools(ROOT))
