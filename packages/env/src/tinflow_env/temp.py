"""Temporary files and folders."""

from __future__ import annotations

import os

from tinflow_env import paths
from tinflow_env.errors import InvalidArgumentError, NotFoundError, os_errors

_VARIABLES = ("TEST_TMPDIR", "TMPDIR", "TMP")
_DEFAULTS = ("/tmp", "/var/tmp")


def directories() -> list[str]:
    """Returns a list of the first writable directory among `$TEST_TMPDIR`, `$TMPDIR`, `$TMP` and the system's."""
    candidates = [*filter(None, map(os.environ.get, _VARIABLES)), *_DEFAULTS]
    for directory in candidates:
        if os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK):
            return [paths.as_prefix(directory)]
    raise NotFoundError(f"none of {candidates} is a writable directory; set TMPDIR to one")


def file_name(extension: str = "") -> str:
    """Creates an empty file that only this user can read and returns its name. The caller deletes it."""
    import tempfile

    if "/" in extension or "\0" in extension:
        raise InvalidArgumentError(f"{extension!r} is not a file extension")
    (directory,) = directories()
    with os_errors(directory):
        descriptor, name = tempfile.mkstemp(extension and "." + extension.removeprefix("."), "tinflow-", directory)
        os.close(descriptor)
    return name


def folder_name() -> str:
    """Creates an empty folder that only this user can enter and returns its name. The caller deletes it."""
    import tempfile

    (directory,) = directories()
    with os_errors(directory):
        return tempfile.mkdtemp(prefix="tinflow-", dir=directory)


def hidden_name() -> str:
    """Returns a unique bare name, for a file that is written beside the one it will replace."""
    return f".tinflow-{os.urandom(12).hex()}.tmp"
