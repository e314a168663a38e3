"""The monorepo as the pipeline sees it: packages, their order, and the files that make them up."""

import shutil
import tomllib
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ci.process import run

ROOT = Path(__file__).parent.parent
GLIBC = "2.28"


@dataclass(frozen=True)
class Package:
    """A folder under packages/. One with a build hook has native code."""

    name: str
    folder: str
    native: bool

    def sdist(self, version: str) -> str:
        """Returns the file name of the source distribution."""
        return f"{self.name.replace('-', '_')}-{version}.tar.gz"

    def wheel(self, version: str, architecture: str) -> str:
        """Returns the file name of the wheel that serves `architecture`."""
        tag = f"cp311-abi3-manylinux_{GLIBC.replace('.', '_')}_{architecture}" if self.native else "py3-none-any"
        return f"{self.name.replace('-', '_')}-{version}-{tag}.whl"


def read_pyproject(folder: Path) -> dict[str, Any]:
    """Returns the pyproject.toml in `folder`."""
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


def packages(root: Path) -> list[Package]:
    """Returns every package, each after those that it depends on."""
    found: dict[str, Package] = {}
    needs: dict[str, list[str]] = {}
    for path in sorted(root.glob("packages/*/pyproject.toml")):
        project = read_pyproject(path.parent)["project"]
        name = canonicalize_name(project["name"])
        found[name] = Package(name, path.parent.name, path.with_name("hatch_build.py").exists())
        needs[name] = [canonicalize_name(Requirement(text).name) for text in project.get("dependencies", [])]
    return [found[name] for name in TopologicalSorter(needs).static_order() if name in found]


def git(root: Path, *arguments: str) -> str:
    """Runs git in `root` and returns its output."""
    return run("git", *arguments, cwd=root).rstrip("\n")


def copy_sources(root: Path, target: Path) -> None:
    """Copies the working tree, less what git ignores, so that a build never touches the checkout."""
    if not (root / ".git").exists():
        unwanted = shutil.ignore_patterns("__pycache__", "*.so", ".nox", ".venv", ".*_cache")
        for name in ("packages", "ci", "docker"):
            shutil.copytree(root / name, target / name, ignore=unwanted)
        for name in ("pyproject.toml", ".gitignore"):
            shutil.copy(root / name, target)
        return
    for name in git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (root / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, target / name)
