"""The pins that `nox -s minimal` installs."""

import json

import pytest

from ci import bounds, project
from ci.errors import ReleaseError


def write_package(root, name, dependencies=(), extra=(), build_requirements=()):
    directory = root / "packages" / name
    directory.mkdir(parents=True)
    (directory / "pyproject.toml").write_text(
        f"[build-system]\nrequires = {json.dumps(build_requirements)}\n"
        f'[project]\nname = "{name}"\ndependencies = {json.dumps(dependencies)}\n'
        f"[project.optional-dependencies]\nextra = {json.dumps(extra)}\n"
    )


def test_dependencies_and_extras_of_every_package_are_pinned(tmp_path):
    write_package(tmp_path, "base", ["a>=1.2,<2", "a<1.5; os_name == 'nt'"], ["b[http]~=3.1"], ["cython>=3", "hatch"])
    write_package(tmp_path, "top", ["base[extra]==0.1", "c==4", "d>=5; os_name == 'posix'"])
    assert bounds.pin_dependencies(tmp_path) == ["a==1.2", "b[http]==3.1", "c==4", 'd==5; os_name == "posix"']
    (tmp_path / "pyproject.toml").write_text('[dependency-groups]\na = ["twine>=6", "uv", {include-group = "b"}]')
    assert bounds.pin_tools(tmp_path) == ["cython==3", "twine==6"]


@pytest.mark.parametrize("requirement", ["a", "a<2", "a>1"])
def test_dependency_without_a_lower_bound_is_an_error(tmp_path, requirement):
    write_package(tmp_path, "base", extra=[requirement])
    with pytest.raises(ReleaseError, match=r"base declares no lower bound .* for a"):
        bounds.pin_dependencies(tmp_path)


def test_every_dependency_of_the_project_has_a_lower_bound():
    names = {pin.partition("==")[0] for pin in bounds.pin_dependencies(project.ROOT)}
    assert {"numpy", "llvmlite", "s3fs", "capstone"} <= names
