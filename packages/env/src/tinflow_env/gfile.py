"""TensorFlow's `tf.io.gfile`: one file API for every scheme.

`tinflow_env.files` adds memory regions and reads at an offset.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tinflow_env import paths, patterns, registry, traversal
from tinflow_env.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    NotFoundError,
    OpError,
    UnimplementedError,
)
from tinflow_env.filesystem import FileStatistics
from tinflow_env.paths import PathLike
from tinflow_env.streams import GFile, atomic_write
from tinflow_env.traversal import ABSENT

__all__ = [
    "GFile",
    "atomic_write",
    "copy",
    "exists",
    "get_registered_schemes",
    "glob",
    "isdir",
    "join",
    "listdir",
    "makedirs",
    "mkdir",
    "remove",
    "rename",
    "rmtree",
    "stat",
    "walk",
]


def exists(path: PathLike) -> bool:
    """Tells whether there is a file or directory at `path`."""
    system, name = registry.resolve(path)
    return system.exists(name)


def isdir(path: PathLike) -> bool:
    """Tells whether there is a directory at `path`."""
    system, name = registry.resolve(path)
    try:
        return system.is_directory(name)
    except ABSENT:
        return False


def stat(path: PathLike) -> FileStatistics:
    """Returns the `length`, `mtime_nsec` and `is_directory` of `path`."""
    system, name = registry.resolve(path)
    return system.stat(name)


def listdir(path: PathLike) -> list[str]:
    """Returns the sorted names in a directory."""
    system, name = registry.resolve(path)
    try:
        return sorted(system.get_children(name))
    except FailedPreconditionError as error:
        raise NotFoundError(error.message) from None


def walk(
    top: PathLike, topdown: bool = True, onerror: Callable[[OpError], object] | None = None
) -> Iterator[traversal.Listing]:
    """Yields `(directory, subdirectories, files)` for `top` and each directory below it, following links.

    Going top down, a subdirectory removed from the list is skipped. A failed listing goes to `onerror`; without one,
    a missing directory is passed over and any other error is raised.
    """

    def report(error: OpError) -> None:
        if onerror is not None:
            onerror(NotFoundError(error.message) if isinstance(error, ABSENT) else error)
        elif not isinstance(error, ABSENT):
            raise error

    system, name = registry.resolve(top)
    return traversal.walk(system, name, paths.as_text(top), topdown, report)


def glob(pattern: PathLike | Iterable[PathLike], recursive: bool = False) -> list[str]:
    """Returns the sorted paths that match a pattern, or those of each of several patterns in turn.

    `*` is any run of characters within a name and `?` any one, `[a-c]` and `[!a]` are classes, and `\\` escapes.
    With `recursive`, a `**` between slashes stands for any number of directories.
    """
    if not isinstance(pattern, str | bytes | os.PathLike):
        return [path for each in pattern for path in glob(each, recursive)]
    text = paths.as_text(pattern)
    if patterns.is_literal(text):
        path = patterns.unescape(text)
        return [path] if exists(path) else []
    prefix, rest = patterns.split_fixed(text)
    prefix = prefix or "./"
    system, directory = registry.resolve(prefix)
    return [prefix + name for name in sorted(system.get_matching_paths(directory, rest, recursive))]


def mkdir(path: PathLike) -> None:
    """Creates a directory, unless it exists. Its parent must exist, on local disk."""
    system, name = registry.resolve(path)
    try:
        if name:
            system.create_dir(name)
    except AlreadyExistsError:
        if not isdir(path):
            raise


def makedirs(path: PathLike) -> None:
    """Creates a directory and its parents, unless they exist."""
    system, name = registry.resolve(path)
    system.recursively_create_dir(name)


def remove(path: PathLike) -> None:
    """Deletes a file."""
    system, name = registry.resolve(path)
    system.delete_file(name)


def rmtree(path: PathLike) -> None:
    """Deletes a file, or a directory with all that it holds. Symbolic links are removed, never followed."""
    system, name = registry.resolve(path)
    error = system.delete_recursively(name).error
    if isinstance(error, FailedPreconditionError) and not exists(path):
        raise NotFoundError(error.message)
    if error is not None:
        raise error


def copy(src: PathLike, dst: PathLike, overwrite: bool = False) -> None:
    """Copies a file, also from one scheme to another. If that fails, `dst` is as it was."""
    source_system, source = registry.resolve(src)
    target_system, target = registry.resolve(dst)
    _check_target(dst, overwrite)
    if source_system is target_system:
        source_system.copy_file(source, target)
    else:
        with source_system.open_copy_source(source) as reader, target_system.open_atomic(target) as writer:
            writer.append_file(reader)


def rename(src: PathLike, dst: PathLike, overwrite: bool = False) -> None:
    """Moves a file within one file system, or a directory on local disk or in `ram://`."""
    source_system, source = registry.resolve(src)
    target_system, target = registry.resolve(dst)
    _check_target(dst, overwrite)
    if source_system is not target_system:
        raise UnimplementedError(
            f"cannot rename {paths.as_text(src)} to {paths.as_text(dst)}, on another file system; copy and remove it"
        )
    source_system.rename(source, target)


def join(path: Any, *paths: Any) -> Any:
    """Joins paths as `os.path.join` does, always with `/`, so that a URI stays one."""
    return posixpath.join(path, *paths)


def get_registered_schemes() -> list[str]:
    """Returns the schemes that paths may have; the empty one stands for plain local paths."""
    return registry.schemes()


def _check_target(path: PathLike, overwrite: bool) -> None:
    if not overwrite and exists(path):
        raise AlreadyExistsError(f"{paths.as_text(path)} already exists; pass overwrite=True to replace it")
