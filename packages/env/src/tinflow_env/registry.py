"""Which file system serves which scheme."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from tinflow_env import paths
from tinflow_env.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    UnimplementedError,
)
from tinflow_env.filesystem import FileSystem
from tinflow_env.local import LocalFileSystem

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

#: A plugin declares each of its schemes here, as `scheme = "module:Class"`.
ENTRY_POINT_GROUP = "tinflow_env.file_systems"

Factory: TypeAlias = Callable[[], FileSystem]

# Imported and created when a path first names them.
_BUILT_IN = {
    "ram": ("tinflow_env.ram", "RamFileSystem"),
    "s3": ("tinflow_env.remote.s3", "S3FileSystem"),
    "gs": ("tinflow_env.remote.gcs", "GcsFileSystem"),
    "http": ("tinflow_env.remote.http", "HttpFileSystem"),
    "https": ("tinflow_env.remote.http", "HttpFileSystem"),
}

_systems: dict[str, FileSystem] = dict.fromkeys(("", "file"), LocalFileSystem())
_lock = threading.RLock()


def _reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_lock)


def resolve(uri: paths.PathLike) -> tuple[FileSystem, str]:
    """Returns the file system that serves `uri`, and the path that it knows the file by."""
    uri = paths.as_text(uri)
    scheme = paths.parse_uri(uri)[0]
    system = _systems.get(scheme)
    if system is None:
        system = _load(scheme, uri)
    return system, system.translate_name(uri)


def register(factories: Mapping[str, Factory]) -> None:
    """Registers schemes, each with a `FileSystem` subclass or a function that makes an instance.

    One that fails does not stop the others; the first error is raised at the end.
    """
    errors = []
    for scheme, factory in factories.items():
        try:
            with _lock:
                if scheme in schemes():
                    raise AlreadyExistsError(f"the scheme {scheme!r} is already registered")
                if not paths.is_scheme(scheme):
                    raise InvalidArgumentError(f"{scheme!r} is not a scheme: use a letter, then letters, digits, dots")
                _systems[scheme] = _create(scheme, factory)
        except OpError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def unregister(scheme: str) -> None:
    """Closes a scheme's file system and forgets it. A built-in or installed one is made anew when next used."""
    if scheme in ("", "file"):
        raise InvalidArgumentError("the local file system cannot be unregistered")
    with _lock:
        system = _systems.pop(scheme, None)
    if system is not None:
        system.close()
    elif scheme not in schemes():
        raise NotFoundError(f"the scheme {scheme!r} is not registered")


def schemes() -> list[str]:
    """Returns every scheme: built in, registered, or declared by an installed plugin."""
    return sorted({*_systems, *_BUILT_IN, *_entry_points().names})


def _entry_points() -> EntryPoints:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def _load(scheme: str, uri: str) -> FileSystem:
    # Importing happens outside the lock: a plugin's module may well use files itself, from any thread.
    factory = _find_factory(scheme, uri)
    with _lock:
        if scheme not in _systems:
            _systems[scheme] = _create(scheme, factory)
        return _systems[scheme]


def _find_factory(scheme: str, uri: str) -> Factory:
    if scheme in _BUILT_IN:
        module, name = _BUILT_IN[scheme]
        return getattr(importlib.import_module(module), name)
    claims = {entry.value: entry for entry in _entry_points().select(name=scheme)}
    if not claims:
        raise UnimplementedError(f"no file system has the scheme {scheme!r} of {uri}; the schemes are {schemes()}")
    if len(claims) > 1:
        raise AlreadyExistsError(
            f"several plugins claim the scheme {scheme!r}: {sorted(claims)}. Uninstall all but one"
        )
    (entry,) = claims.values()
    try:
        return entry.load()
    except Exception as error:
        raise FailedPreconditionError(f"cannot load {entry.value}, the plugin for {scheme}://: {error!r}") from error


def _create(scheme: str, factory: Factory) -> FileSystem:
    try:
        system = factory()
    except OpError:
        raise
    except Exception as error:  # Among them the TypeError that names a missing required operation.
        raise FailedPreconditionError(f"cannot create the file system for {scheme}://: {error!r}") from error
    if not isinstance(system, FileSystem):
        raise FailedPreconditionError(f"the scheme {scheme!r} needs a FileSystem, not a {type(system).__name__}")
    return system
