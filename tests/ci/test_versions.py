"""Stamping, and what a versioned release requires."""

from datetime import date
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from ci import project, versions
from ci.errors import ReleaseError
from tests.ci.conftest import write


def test_a_nightly_sorts_before_its_release_and_does_not_stack():
    candidate = versions.parse("2.16.0-rc1")
    nightly = versions.nightly(versions.nightly(candidate, date(2024, 1, 4)), date(2024, 1, 5))
    assert (str(nightly), str(candidate)) == ("2.16.0.dev20240105", "2.16.0rc1")
    assert nightly < candidate < versions.parse("2.16.0")


@pytest.mark.parametrize("text", ["", "1.2", "1.2.x", "1.2.3+local", "1.2.3.dev1", "1.2.3rc1.dev20240105"])
def test_malformed_versions(text):
    with pytest.raises(ReleaseError, match="not a version"):
        versions.parse(text)


@pytest.mark.parametrize("text", ["2027-01-02", "20271301", "2027111"])
def test_malformed_dates(job_for, text):
    with pytest.raises(ReleaseError, match="YYYYMMDD"):
        job_for(DATE=text)


def test_stamping_the_real_packages_keeps_them_pinned_to_each_other(tmp_path):
    project.copy_sources(project.ROOT, tmp_path)
    stated, packages = str(versions.current(tmp_path)), project.packages(tmp_path)
    for root, version in [(project.ROOT, stated), (tmp_path, "9.8.7rc6")]:
        assert versions.stamp(tmp_path, versions.parse(version)) == []
        assert f'__version__ = "{version}"' in (root / "packages/runtime/src/tinflow_runtime/version.py").read_text()
        for package in packages:
            metadata = project.read_pyproject(root / "packages" / package.folder)["project"]
            assert metadata["version"] == version
            for needed in map(Requirement, metadata["dependencies"]):
                assert (str(needed.specifier) == f"=={version}") == needed.name.startswith("tinflow")


def test_leftovers_are_reported(root):
    write(root, {"packages/a/src/toy/old.py": "# since 1.2.0.", "packages/a/src/toy/other.py": "# 11.2.0 1.2.0.1"})
    assert versions.stamp(root, versions.parse("1.2.0rc1")) == [Path("packages/a/src/toy/old.py")]


def test_a_release_needs_a_clean_tree_a_tag_and_an_entry(root):
    versions.check_clean(root)
    versions.check_releasable(root)
    for changelog in ("## 1.2.0rc1\n\n- Text.\n", "## 1.2.0\n\n## 1.1.0\n\n- Text.\n"):
        write(root, {"CHANGELOG.md": changelog})
        with pytest.raises(ReleaseError, match=r"heading `## 1\.2\.0`"):
            versions.check_releasable(root)
    with pytest.raises(ReleaseError, match="CHANGELOG"):
        versions.check_clean(root)
    versions.stamp(root, versions.parse("1.3.0"))
    with pytest.raises(ReleaseError, match=r"needs the tag v1\.3\.0"):
        versions.check_releasable(root)
