"""Loading shared libraries."""

from __future__ import annotations

import ctypes
from typing import Any

from tinflow_env import paths
from tinflow_env.errors import InvalidArgumentError, NotFoundError


def load(path: paths.PathLike) -> ctypes.CDLL:
    """Loads a shared library, for good. A name without a `/` is searched for as the system's loader does."""
    name = paths.as_text(path)
    if not name:  # The loader would answer with the running program.
        raise InvalidArgumentError("the name of a shared library cannot be empty")
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise NotFoundError(str(error)) from None


def symbol(library: ctypes.CDLL, name: str) -> Any:
    """Returns a symbol of a library as a `ctypes` function. For data, `ctypes.cast` it to a pointer."""
    try:
        return library[name]
    except AttributeError as error:
        raise NotFoundError(str(error)) from None
