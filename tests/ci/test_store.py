"""Staging, versions and latest/, on a disk and in object stores."""

from datetime import date

import pytest

from ci import store
from ci.errors import Conflict, ReleaseError
from tests.ci.conftest import write
from tests.env import conftest as file_systems

pytestmark = file_systems.on("local", "s3", "gs")

location = file_systems.location
# The servers must end with this module, since the file systems' own tests start theirs for the same schemes.
environment, s3, gs = (
    pytest.fixture(fixture.__wrapped__, scope="module")
    for fixture in (file_systems.environment, file_systems.s3, file_systems.gs)
)


@pytest.fixture
def publish(location, tmp_path):
    def publish(version, *platforms, content="bytes", commit="one"):
        files = {f"toy-{version}-{platform}.whl": content for platform in platforms}
        write(tmp_path, files)
        store.add([str(tmp_path / name) for name in files], f"{location.root}/staging/{version}/{commit}")
        store.promote(f"{location.root}/staging/{version}/{commit}", f"{location.root}/final", version)

    return publish


def test_latest_mirrors_the_highest_version_with_every_platform(location, publish):
    publish("1.9.0", "x86")
    publish("1.10.0", "x86")
    publish("1.10.0", "arm")
    publish("1.9.1", "x86")
    assert store.names(f"{location.root}/final") == ["1.10.0", "1.9.0", "1.9.1", "latest"]
    assert store.names(f"{location.root}/final/latest") == ["toy-1.10.0-arm.whl", "toy-1.10.0-x86.whl"]


@pytest.mark.parametrize(("commit", "where"), [("one", "staging"), ("two", "final")])
def test_other_bytes_under_a_published_name_are_refused(location, publish, commit, where):
    publish("1.0.0", "x86")
    with pytest.raises(Conflict, match=where):
        publish("1.0.0", "arm", "x86", content="other", commit=commit)
    assert store.names(f"{location.root}/final/1.0.0") == ["toy-1.0.0-x86.whl"]


def test_empty_staging_does_not_empty_latest(location, publish):
    publish("1.0.0", "x86")
    with pytest.raises(ReleaseError, match="nothing is staged"):
        publish("2.0.0")
    assert store.names(f"{location.root}/final/latest") == ["toy-1.0.0-x86.whl"]


def test_only_old_nightlies_are_pruned(location, publish):
    for version in ("0.9.0", "1.0.0.dev20261231", "1.0.0.dev20270101", "1.0.0.dev20270131"):
        publish(version, "x86")
    store.prune(f"{location.root}/final", date(2027, 1, 31), 30)
    assert store.names(f"{location.root}/final") == ["0.9.0", "1.0.0.dev20270101", "1.0.0.dev20270131", "latest"]
    store.prune(f"{location.root}/final", date(2030, 1, 1), 30)
    assert store.names(f"{location.root}/final") == ["0.9.0", "1.0.0.dev20270131", "latest"]
