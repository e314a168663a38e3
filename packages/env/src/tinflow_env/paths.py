"""Paths and URIs as text. Nothing here touches a file system."""

from __future__ import annotations

import os
import posixpath
from typing import TypeAlias

from tinflow_env.errors import InvalidArgumentError

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def as_text(path: PathLike) -> str:
    """Returns `path` as a string, refusing one that no file can be named by."""
    text = os.fsdecode(path)
    if "\0" in text:
        raise InvalidArgumentError(f"{text!r} is not a path: it holds a NUL character")
    return text


def is_scheme(text: str) -> bool:
    """Tells whether `text` is a letter followed by letters, digits and dots."""
    return text.isascii() and text[:1].isalpha() and text.replace(".", "").isalnum()


def parse_uri(uri: str) -> tuple[str, str, str]:
    """Splits `scheme://host/path` into its three parts. Any other text is a path with no scheme or host."""
    scheme, separator, rest = uri.partition("://")
    if not separator or not is_scheme(scheme):
        return "", "", uri
    host, slash, path = rest.partition("/")
    return scheme, host, slash + path


def clean(path: str) -> str:
    """Folds `//`, resolves `.` and `..` and drops a trailing `/`.

    The empty path stays empty: it names nothing, least of all the working directory.
    """
    if not path:
        return path
    path = posixpath.normpath(path)
    return path[1:] if path.startswith("//") else path


def join(*parts: str) -> str:
    """Joins the parts that are not empty with one `/` each, so `/a` and `/b` give `/a/b`."""
    joined = ""
    for part in filter(None, parts):
        joined = as_prefix(joined) + part.lstrip("/") if joined else part
    return joined


def as_prefix(directory: str) -> str:
    """Returns what to put before a child's name to get its path."""
    return directory if not directory or directory.endswith("/") else directory + "/"


def split(uri: str) -> tuple[str, str]:
    """Returns the directory, with its scheme and host, and the last name."""
    path = parse_uri(uri)[2]
    directory, slash, name = path.rpartition("/")
    return uri[: len(uri) - len(path)] + (directory or slash), name


def dirname(uri: str) -> str:
    """Returns all but the last name: `/` for `/a`, and nothing for `a`."""
    return split(uri)[0]


def basename(uri: str) -> str:
    """Returns what follows the path's last `/`."""
    return split(uri)[1]


def extension(uri: str) -> str:
    """Returns what follows the last dot of the basename, or nothing."""
    _, dot, suffix = basename(uri).rpartition(".")
    return suffix if dot else ""
