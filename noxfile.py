"""The project's tasks. `nox -l` lists them; a bare `nox` runs the checks."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

PYPROJECT = nox.project.load_toml("pyproject.toml")
PACKAGES = ["packages/env", "packages/runtime", "packages/gradients", "packages/tinflow", "packages/audit"]


def develop(session: nox.Session, *groups: str, options: Sequence[str] = ()) -> None:
    """Installs the checkout in editable mode, with the named dependency groups. `options` go to the installer."""
    editable = [f"--editable={package}" for package in PACKAGES]
    session.install(*options, *editable, *nox.project.dependency_groups(PYPROJECT, *groups))


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and the direction of imports."""
    develop(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source's type annotations."""
    develop(session, "types")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests; arguments after `--` go to pytest."""
    develop(session, "test")
    session.run("pytest", *(session.posargs or ["--numprocesses=auto"]))


@nox.session(default=False, venv_backend="uv", python=PYPROJECT["project"]["requires-python"].removeprefix(">="))
def minimal(session: nox.Session) -> None:
    """Run the tests with the lowest declared version of Python and of each dependency; then again without llvmlite."""
    pins = session.create_tmp()
    session.install("packaging")
    session.run("python", "-m", "ci.bounds", pins)
    constraints = [f"--{option}={pins}/constraints.txt" for option in ("constraint", "build-constraint")]
    develop(session, "test", options=[f"--requirement={pins}/requirements.txt", *constraints])
    pytest_arguments = session.posargs or ["--numprocesses=auto"]
    session.run("pytest", *pytest_arguments)
    session.run("python", "-m", "pip", "uninstall", "--yes", "--quiet", "llvmlite")
    session.run("pytest", *pytest_arguments)


@nox.session(default=False)
def parity(session: nox.Session) -> None:
    """Compare with TensorFlow 2.21; TINFLOW_EXAMPLES sets how many inputs each function gets."""
    develop(session, "parity")
    session.run("pytest", *(session.posargs or ["tests/parity", "--numprocesses=auto"]))


@nox.session(default=False)
def generate(session: nox.Session) -> None:
    """Write docs/ops.md from the op table, and compile the messages of the file formats."""
    develop(session, "test")
    session.run("python", "-m", "ci.generate")


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Fuzz the parsers of models and of checkpoints, for ten minutes each."""
    develop(session, "test")
    session.install("atheris")
    for target in ("model", "checkpoint"):
        corpus = f"{session.cache_dir}/{target}"
        session.run("python", "-m", "tests.formats.fuzz", target, corpus, "-max_total_time=600", *session.posargs)


def ci(session: nox.Session, *command: str) -> None:
    """Runs a command of the release pipeline, under the presets in TINFLOW_CI."""
    tools = nox.project.dependency_groups(PYPROJECT, "release")
    remote = any("://" in value for name, value in os.environ.items() if name.startswith("TINFLOW_CI_"))
    session.install(f"--editable=packages/env{'[gs,s3]' if remote else ''}", "--editable=packages/audit", *tools)
    session.run("python", "-m", "ci", *command)


def built_wheels() -> list[str]:
    """Returns this machine's wheels from dist/, for a session that `requires=["build"]`."""
    return [str(wheel) for tag in ("any", platform.machine()) for wheel in sorted(Path("dist").glob(f"*{tag}.whl"))]


@nox.session(default=False)
def build(session: nox.Session) -> None:
    """Build the sdists and wheels into dist/; with no preset, for this machine."""
    ci(session, "build")


@nox.session(default=False, requires=["build"], reuse_venv=False)
def demo(session: nox.Session) -> None:
    """Install the built wheels in a clean environment, and train a small CNN on handwritten digits."""
    session.install(*built_wheels(), *nox.project.dependency_groups(PYPROJECT, "demo"))
    session.run("python", "examples/digits.py")


@nox.session(default=False, venv_backend="venv")
def bench(session: nox.Session) -> None:
    """Race the peers; arguments after `--` go to `python -m benchmarks.race`."""
    develop(session, "bench")
    # OpenVINO would otherwise report each conversion to its makers.
    session.run("python", "-m", "pip", "uninstall", "--yes", "--quiet", "openvino-telemetry")
    untuned = dict.fromkeys(["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"])
    session.run("python", "-m", "benchmarks.race", *session.posargs, env=untuned)


@nox.session(default=False)
def plan(session: nox.Session) -> None:
    """Print the settings and steps of `release`, and run none."""
    ci(session, "plan")


@nox.session(default=False)
def release(session: nox.Session) -> None:
    """Build and check a release, and publish it if a preset says so."""
    ci(session, "release")


@nox.session(default=False)
def rehearse(session: nox.Session) -> None:
    """Run `release` against a temporary store and an index on 127.0.0.1."""
    ci(session, "rehearse")


@nox.session(default=False, name="any")
def any_session(session: nox.Session) -> None:
    """Run the session named after `--` under the presets, with uploads forced off."""
    ci(session, "any", *session.posargs)


@nox.session(default=False)
def bump(session: nox.Session) -> None:
    """Set every package's version to the one after `--`."""
    ci(session, "bump", *session.posargs)


@nox.session(default=False, venv_backend="micromamba")
def workflows(session: nox.Session) -> None:
    """Check the GitHub workflows and the shell commands in them."""
    session.conda_install("actionlint", "shellcheck", channel="conda-forge")
    session.run("actionlint")


@nox.session(default=False)
def nightly(session: nox.Session) -> None:
    """The long job: both kinds of release, the image, every emulated CPU, the tests on every Python, and parity."""
    ci(session, "nightly")
    for python in ("py311", "py312", "py313"):
        session.run("python", "-m", "ci", "any", "tests", env={"TINFLOW_CI": python})
    session.notify("parity", posargs=[])
