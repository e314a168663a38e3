"""Presets, and the plans that follow from them."""

import itertools
import shutil

import pytest

from ci import __main__ as commands
from ci import pipeline, settings
from ci.errors import ReleaseError
from tests.ci.conftest import environ

UPLOAD_STEPS = ("Stage", "Store", "Upload", "Prune")


def resolve(presets="", **overrides):
    return settings.resolve(environ(presets, **overrides))


def uploads(job):
    return [step.title for step in pipeline.steps(job, {}) if step.title.startswith(UPLOAD_STEPS)]


def test_layers_compose():
    resolved = resolve(" py312, linux_x86,linux_arm64 ,no_docker,quick_gate,")
    assert resolved.words("ARCHITECTURES") == ["x86_64", "aarch64"]
    assert resolved["INSTALL_PYTHONS"] == "3.12"
    assert resolve("linux_x86").on("CONTAINER")
    assert not resolved.on("CONTAINER")


def test_overrides_beat_presets_and_feed_references():
    resolved = resolve("linux_x86,nightly_upload", STORE_ROOT="ram://x", CONTAINER="true")
    assert resolved["STORE_URI"] == "ram://x/nightly"
    assert not resolved.on("CONTAINER")
    assert "(from TINFLOW_CI_CONTAINER)" in str(resolved)


@pytest.mark.parametrize(
    ("presets", "message"),
    [
        ("py311,linux_riscv", "no preset 'linux_riscv'"),
        ("../presets/py311", "no preset"),
        ("linux_x86,py311", "py311 must come before linux_x86"),
        ("disk_cache,linux_x86", "linux_x86 must come before disk_cache"),
        ("py311,py312", "conflicts"),
        ("linux_x86,linux_x86", "twice"),
        ("nightly_upload,versions_upload", "conflicts"),
        ("versions_upload,disk_cache", "conflicts"),
        ("public_cache_push,public_cache", "conflicts"),
        ("quick_gate", "refers to PYTHON, which nothing before it has set"),
    ],
)
def test_bad_lists(presets, message):
    with pytest.raises(ReleaseError, match=message):
        resolve(presets)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('layer = "modifier"\n[set]\nTYPO = "1"', "TYPO, which is not a declared setting"),
        ('layer = "modifier"\n[set]\nCONTAINER = 1', "quoted string"),
        ('layer = "modifier"\n[sett]', "has the key 'sett'"),
        ("layer = modifier", "malformed.*line 1"),
        ("", "must name its layer"),
        ('layer = "modifier"\nlast = "false"', "last as true or false"),
        ('layer = "modifier"\nconflicts = "no_upload"', "conflicts as a list"),
        ('layer = "modifier"\nconflicts = ["no_uplod"]', "not a preset"),
        ('layer = "mod"', "has the layer"),
    ],
)
def test_bad_presets(tmp_path, text, message):
    shutil.copy(settings.PRESETS / "defaults.toml", tmp_path)
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(ReleaseError, match=message):
        settings.resolve(environ("mine"), tmp_path)


def test_undeclared_settings():
    with pytest.raises(ReleaseError, match="TINFLOW_CI_TYPO overrides no declared setting"):
        resolve(TYPO="1")
    with pytest.raises(ReleaseError, match="not a declared setting"):
        resolve()["TYPO"]


@pytest.mark.parametrize("url", ["https://me:hunter2@host/", "https://me:a/hunter2@host/", "https://host/?key=hunter2"])
def test_a_secret_in_a_url_is_refused_without_being_repeated(url):
    with pytest.raises(ReleaseError, match="credentials") as error:
        resolve(INDEXES=url)
    assert "hunter2" not in str(error.value)


def test_only_an_upload_preset_uploads_and_only_after_the_gate(job_for):
    assert not uploads(job_for(INDEXES="https://index.invalid/"))
    titles = [step.title for step in pipeline.steps(job_for("nightly_upload"), {})]
    after_gate = titles[max(i for i, title in enumerate(titles) if title.startswith("Gate")) :]
    assert [title.split()[0] for title in after_gate if title.startswith(UPLOAD_STEPS)] == [
        "Stage",
        "Store",
        "Prune",
        "Upload",
    ]


@pytest.mark.parametrize("presets", list(itertools.permutations(["no_upload", "nightly_upload", "disk_cache"])))
def test_no_upload_wins_from_any_position(job_for, presets):
    job = job_for(",".join(presets), DATE="20270131")
    assert not uploads(job)
    assert not job.settings.on("SHARED_CACHE_PUSH")
    assert job.version == "1.2.0.dev20270131"


def test_any_forces_uploads_off_even_against_overrides(monkeypatch):
    for name, value in environ("versions_upload", UPLOAD_INDEX=1, UPLOAD_STORE=1, SHARED_CACHE_PUSH=1).items():
        monkeypatch.setenv(name, value)
    calls = []
    monkeypatch.setattr("subprocess.call", lambda command, env: calls.append((command, env)) or 7)
    assert commands.main(["any", "--with=no_docker", "release", "-k", "x"]) == 7
    ((command, env),) = calls
    assert command[-4:] == ["--session=release", "--", "-k", "x"]
    resolved = settings.resolve(env)
    assert resolved.presets == ("versions_upload", "no_docker", "no_upload")
    assert not any(map(resolved.on, ["UPLOAD_INDEX", "UPLOAD_STORE", "SHARED_CACHE_PUSH"]))
    with pytest.raises(SystemExit):
        commands.main(["any"])


def test_the_plan_names_files_and_steps_but_no_secret(monkeypatch, capsys):
    monkeypatch.setenv("TINFLOW_CI", "py311,linux_arm64,no_docker,nightly_upload")
    monkeypatch.setenv("TWINE_PASSWORD", "hunter2")
    assert commands.main(["plan"]) == 0
    out = capsys.readouterr().out
    assert all(text in out for text in ("-py3-none-any.whl", "cortex-a53", "Install from each index"))
    assert "hunter2" not in out
