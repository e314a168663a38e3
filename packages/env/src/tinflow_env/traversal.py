"""Walking and globbing the directories of any file system."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, TypeAlias

from tinflow_env import paths, patterns
from tinflow_env.errors import FailedPreconditionError, NotFoundError, OpError, PermissionDeniedError

if TYPE_CHECKING:
    from tinflow_env.filesystem import FileSystem

Listing: TypeAlias = tuple[str, list[str], list[str]]

#: What an operation raises for a path that is missing, or lies below a file.
ABSENT = (NotFoundError, FailedPreconditionError)


def walk(
    system: FileSystem, top: str, label: str, topdown: bool, onerror: Callable[[OpError], object]
) -> Iterator[Listing]:
    """Yields the sorted listing of every directory from `top` down, naming them as if `top` were `label`.

    A link that leads back to a directory being walked is listed but not entered.
    """
    # A stack in place of recursion, so that depth is no limit. It holds one entry per ancestor.
    ancestors: dict[Hashable, tuple[str, Listing, Iterator[str]]] = {}
    pending: tuple[str, str] | None = top, label
    while pending or ancestors:
        if pending:
            (path, name), pending = pending, None
            try:
                identity = system.identity(path)
                if identity in ancestors:
                    continue
                directories, files = system.scan_dir(path)
            except OpError as error:
                onerror(error)
                continue
            directories.sort()
            files.sort()
            listing = name, directories, files
            if topdown:
                yield listing
            ancestors[identity] = path, listing, iter(directories)
        path, listing, children = next(reversed(ancestors.values()))
        if (child := next(children, None)) is not None:
            pending = paths.as_prefix(path) + child, paths.as_prefix(listing[0]) + child
        else:
            ancestors.popitem()
            if not topdown:
                yield listing


def match(system: FileSystem, directory: str, pattern: str, recursive: bool) -> list[str]:
    """Returns the paths below `directory` that `pattern` matches, relative to it."""
    components = [component for component in pattern.split("/") if component not in ("", ".")]
    if recursive and components[-1:] == ["**"]:
        components.append("*")
    found = [""]
    for index, component in enumerate(components):
        is_last = index == len(components) - 1
        if recursive and component == "**":
            below = (name for parent in found for name in _directories(system, directory, parent))
            found = list(dict.fromkeys(below))
        else:
            select = _selector(system, component, is_last)
            parents, found = found, []
            for parent in parents:
                prefix = paths.as_prefix(parent)
                try:
                    found += [prefix + name for name in select(_locate(directory, parent))]
                except ABSENT:
                    pass
                except PermissionDeniedError:
                    # One locked folder should not spoil a search, but a locked start would pass for an empty one.
                    if not parent:
                        raise
    return found


def _locate(directory: str, relative: str) -> str:
    return paths.clean(paths.join(directory, relative))


def _selector(system: FileSystem, component: str, is_last: bool) -> Callable[[str], list[str]]:
    """Returns a function that gives the names in a directory that match one component."""
    if patterns.is_literal(component):
        name = patterns.unescape(component)

        def probe(directory: str) -> list[str]:
            return [name] if not is_last or system.exists(_locate(directory, name)) else []

        return probe

    matches = patterns.compile_name(component).fullmatch

    def search(directory: str) -> list[str]:
        names = system.get_children(directory) if is_last else system.scan_dir(directory)[0]
        return names if component == "*" else list(filter(matches, names))

    return search


def _directories(system: FileSystem, directory: str, parent: str) -> Iterator[str]:
    """Yields `parent` and every directory below it, which is what `**` matches."""

    def onerror(error: OpError) -> None:
        if not isinstance(error, (*ABSENT, PermissionDeniedError)):
            raise error

    yield parent
    for name, subdirectories, _ in walk(system, _locate(directory, parent), parent, True, onerror):
        yield from (paths.as_prefix(name) + subdirectory for subdirectory in subdirectories)
