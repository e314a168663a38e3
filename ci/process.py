"""Finds and runs the tools that the steps are made of."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from ci.errors import ReleaseError

_SHOWN_LINES = 60


def run(
    *command: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str | None] | None = None,
    secrets: Collection[str] = (),
) -> str:
    """Runs a command and returns what it printed, which is shown only if it fails.

    `env` changes our environment, and None removes a variable. `secrets` are blanked out of all text.
    """
    changed = {**os.environ, "PYTHONPATH": None, **(env or {})}
    words = [str(word) for word in command]
    if not shutil.which(words[0]):
        raise ReleaseError(f"{words[0]} is needed for this step, and is not installed")
    done = subprocess.run(
        words,
        cwd=cwd,
        env={name: value for name, value in changed.items() if value is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
    )
    if done.returncode:
        output = "\n".join(redact(done.stdout + done.stderr, secrets).splitlines()[-_SHOWN_LINES:])
        raise ReleaseError(f"`{redact(shlex.join(words), secrets)}` ended with status {done.returncode}:\n{output}")
    return redact(done.stdout, secrets)


def redact(text: str, secrets: Collection[str]) -> str:
    """Returns `text` with each secret blanked out."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def find_python(version: str) -> Path:
    """Returns an interpreter of a version such as `3.12`, from PATH, pyenv or uv. Empty means the running one."""
    if version in ("", f"{sys.version_info.major}.{sys.version_info.minor}"):
        return Path(sys.executable)
    # pyenv puts only its selected version on PATH.
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, sorted(pyenv.glob("versions/*/bin")))])
    try:
        found = run(
            sys.executable, "-m", "uv", "python", "find", "--no-project", "--system", version, env={"PATH": path}
        )
    except ReleaseError as error:
        raise ReleaseError(f"Python {version} is needed; `uv python install {version}` is one way to get it") from error
    return Path(found.strip())
