"""Each gate fails on a planted fault."""

import random

import pytest

from ci import build, gate, installs, pipeline
from ci.errors import OverBudget, ReleaseError
from tests.ci.conftest import plant, write
from tests.wheels import EXTENSION, PURE, compiled, extension, needs_gcc, write_wheel

pytestmark = needs_gcc


@pytest.fixture
def job(job_for):
    return job_for("linux_x86,linux_arm64", SIZE_LIMIT="20k")


def test_a_sound_release_passes(job):
    plant(job)
    for check in gate.CHECKS:
        check(job)


def test_avx2_code(job_for):
    with pytest.raises(ReleaseError, match="uses AVX, AVX2"):
        gate.check_platforms(plant(job_for("linux_x86"), native=extension("-mavx2")))


def test_a_wrong_architecture(job):
    with pytest.raises(ReleaseError, match="is x86_64 code, but the wheel's platform tag is manylinux_2_28_aarch64"):
        gate.check_platforms(plant(job, native=extension()))


def test_a_missing_wheel_and_a_stray_one(job):
    plant(job).wheels("aarch64")[0].rename(job.dist / "stray.whl")
    with pytest.raises(ReleaseError, match=r"missing: toy_core-.*aarch64.whl\s+unexpected: stray.whl"):
        gate.check_file_set(job)


def test_an_oversized_wheel(job):
    with pytest.raises(OverBudget, match=r"py3-none-any.whl is [\d,]+ bytes, over the limit of 20k") as error:
        gate.check_sizes(plant(job, padding=random.Random(0).randbytes(30_000).hex()))
    assert error.value.exit_code == 2


def test_a_symbol_outside_the_stable_abi(job_for):
    unstable = compiled(EXTENSION + "int _PyObject_IsFreed(void *); int sum(void) { return _PyObject_IsFreed(0); }")
    with pytest.raises(ReleaseError, match="abi3audit"):
        gate.check_stable_abi(plant(job_for("linux_x86"), native=unstable))


def test_broken_metadata(job):
    write_wheel(plant(job).dist, {}, name="toy", version=job.version, tag=PURE, requires=["not a requirement!"])
    with pytest.raises(ReleaseError, match="twine"):
        gate.check_metadata(job)


def test_a_wheel_that_installs_but_does_not_import(job, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(ReleaseError, match="No module named 'toy_core_forgotten'"):
        installs.check_install(plant(job, padding="_forgotten"), "", "x86_64")


@pytest.fixture
def publishing(job_for, monkeypatch):
    monkeypatch.setattr(build, "build", lambda job: plant(job).files()[0].unlink())
    return job_for("linux_x86,versions_upload", UPLOAD_INDEX="")


def test_a_failed_gate_publishes_nothing(publishing):
    with pytest.raises(ReleaseError, match="missing"):
        pipeline.release(publishing, {})
    assert not (publishing.output / "store").exists()


def test_a_stray_file_stops_a_release_before_the_build(publishing):
    write(publishing.root, {"packages/a/src/toy/passwords.py": ""})
    with pytest.raises(ReleaseError, match="only a commit is published"):
        pipeline.release(publishing, {})
    assert not publishing.dist.exists()
