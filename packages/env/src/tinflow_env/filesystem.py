"""The interface that every scheme implements."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from tinflow_env import paths, temp, traversal
from tinflow_env.descriptors import StagedFile
from tinflow_env.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
    UnimplementedError,
    from_errno,
)
from tinflow_env.handles import MemoryRegion, RandomAccessFile, Resource, WritableFile


class FileStatistics(NamedTuple):
    """What `stat` knows of a path."""

    length: int
    mtime_nsec: int
    is_directory: bool


class Leftovers(NamedTuple):
    """What `delete_recursively` could not delete, and one of the reasons."""

    files: int = 0
    directories: int = 0
    error: OpError | None = None


class FileSystem(Resource):
    """The files of one scheme.

    A subclass must define `cleanup`. It overrides the basic operations that it can do; the rest stay UNIMPLEMENTED.
    The derived operations are built from the basic ones, and are overridden only to do better. Every path has been
    through `translate_name`. A missing path or parent is NOT_FOUND, and a path of the wrong kind, or one below a file,
    is FAILED_PRECONDITION.
    """

    # Basic operations.

    def open_random_access(self, path: str) -> RandomAccessFile:
        """Opens a file for reading."""
        raise self._unimplemented("open_random_access")

    def open_writable(self, path: str) -> WritableFile:
        """Creates or empties a file."""
        raise self._unimplemented("open_writable")

    def open_appendable(self, path: str) -> WritableFile:
        """Creates a file, or opens it at its end."""
        raise self._unimplemented("open_appendable")

    def create_dir(self, path: str) -> None:
        """Creates one directory. Anything already there is ALREADY_EXISTS."""
        raise self._unimplemented("create_dir")

    def delete_file(self, path: str) -> None:
        """Deletes a file."""
        raise self._unimplemented("delete_file")

    def delete_dir(self, path: str) -> None:
        """Deletes an empty directory."""
        raise self._unimplemented("delete_dir")

    def stat(self, path: str) -> FileStatistics:
        """Describes a file or directory."""
        raise self._unimplemented("stat")

    def get_children(self, path: str) -> list[str]:
        """Returns the bare names in a directory, in any order."""
        raise self._unimplemented("get_children")

    # Derived operations.

    def translate_name(self, uri: str) -> str:
        """Returns the path that the other operations get for `uri`: by default its cleaned path part."""
        return paths.clean(paths.parse_uri(uri)[2])

    def path_exists(self, path: str) -> None:
        """Raises unless there is a file or directory at `path`."""
        self.stat(path)

    def exists(self, path: str) -> bool:
        """Like `path_exists`, for a caller who has no use for the reason."""
        try:
            self.path_exists(path)
        except traversal.ABSENT:
            return False
        return True

    def paths_exist(self, candidates: Iterable[str]) -> list[OpError | None]:
        """Returns for each path `None` if it exists, else the error; so `not any(...)` says that all do."""
        statuses: list[OpError | None] = []
        for path in candidates:
            try:
                self.path_exists(path)
            except OpError as error:
                statuses.append(error)
            else:
                statuses.append(None)
        return statuses

    def is_directory(self, path: str) -> bool:
        """Tells a directory from a file, and raises if `path` is neither."""
        return self.stat(path).is_directory

    def get_file_size(self, path: str) -> int:
        """Returns a file's length in bytes."""
        status = self.stat(path)
        if status.is_directory:
            raise from_errno(errno.EISDIR, path)
        return status.length

    def size_of(self, file: RandomAccessFile, path: str) -> int:
        """Returns the length of a file that was opened from `path`, whether or not it knows that itself."""
        try:
            return file.size()
        except UnimplementedError:
            return self.get_file_size(path)

    def scan_dir(self, path: str) -> tuple[list[str], list[str]]:
        """Returns a directory's children as subdirectories and files, in any order."""
        directories: list[str] = []
        files: list[str] = []
        for name in self.get_children(path):
            try:
                is_directory = self.is_directory(paths.join(path, name))
            except NotFoundError:
                is_directory = False
            (directories if is_directory else files).append(name)
        return directories, files

    def identity(self, path: str) -> Hashable:
        """Returns a value that is equal for two paths only if they lead to the same file or directory."""
        return path

    def get_matching_paths(self, directory: str, pattern: str, recursive: bool = False) -> list[str]:
        """Returns the paths below `directory` that match a relative glob pattern, relative too and in any order."""
        return traversal.match(self, directory, pattern, recursive)

    def open_memory_region(self, path: str) -> MemoryRegion:
        """Returns a whole file as read-only memory. An empty file is INVALID_ARGUMENT."""
        with self.open_random_access(path) as file:
            return MemoryRegion(file.read(0, self._check_not_empty(self.size_of(file, path), path)))

    def open_copy_source(self, path: str) -> RandomAccessFile:
        """Opens a file that will be read once, from start to end."""
        return self.open_random_access(path)

    def open_for_update(self, path: str, mode: str) -> WritableFile:
        """Opens a file as `open` does for `r+`, `w+` or `a+`. To be read back it must be a `RandomAccessFile` too."""
        if mode == "r+":
            raise self._unimplemented("writing in place (mode r+)")
        return self.open_writable(path) if mode == "w+" else self.open_appendable(path)

    def open_atomic(self, path: str) -> WritableFile:
        """Opens a file that replaces `path` when it is closed, and leaves it alone when it is aborted.

        By default the data waits on local disk. The last step is atomic only if `rename_file` is overridden.
        """

        def write(staged: StagedFile, target: str) -> None:
            with self.open_writable(target) as file:
                file.append_file(staged)
                file.sync()

        def publish(staged: StagedFile) -> None:
            if type(self).rename_file is FileSystem.rename_file:
                write(staged, path)
                return
            sibling = paths.join(paths.dirname(path), temp.hidden_name())
            with contextlib.ExitStack() as undo:
                undo.callback(self._discard, sibling)
                write(staged, sibling)
                self.rename_file(sibling, path)
                undo.pop_all()

        return StagedFile(path, publish)

    def copy_file(self, source: str, target: str) -> None:
        """Copies a file, replacing `target`."""
        with self.open_copy_source(source) as reader:
            self._check_distinct(source, target)
            with self.open_atomic(target) as writer:
                writer.append_file(reader)

    def rename_file(self, source: str, target: str) -> None:
        """Moves a file, replacing `target`."""
        if source == target:
            self.get_file_size(source)
            return
        target_is_new = not self.exists(target)
        delete_source = self._copy_for_rename(source, target)
        try:
            delete_source()
        except (FailedPreconditionError, PermissionDeniedError, UnimplementedError):
            # After any other error the source may be gone after all, and the copy is all that is left.
            if target_is_new:
                self._discard(target)
            raise

    def rename(self, source: str, target: str) -> None:
        """Moves a file or, where that takes one step, a directory."""
        self.rename_file(source, target)

    def recursively_create_dir(self, path: str) -> None:
        """Creates a directory and its missing parents."""
        missing = []
        while path:
            try:
                self._check_directory(path)
                break
            except NotFoundError:
                missing.append(path)
                path = "" if (parent := paths.dirname(path)) == path else parent
        for directory in reversed(missing):
            try:
                self.create_dir(directory)
            except AlreadyExistsError:  # Made by someone else just now, or a link that leads nowhere.
                if not self.exists(directory):
                    raise from_errno(errno.ENOTDIR, directory) from None
                self._check_directory(directory)

    def delete_recursively(self, path: str) -> Leftovers:
        """Deletes a file or a tree, carrying on past failures."""
        try:
            is_directory = self.is_directory(path)
        except OpError as error:
            return Leftovers(0, 1, error)
        files, directories = ([], [path]) if is_directory else ([path], [])
        listing_errors = []
        for directory in directories:  # Grows as it goes, breadth first.
            try:
                subdirectories, names = self.scan_dir(directory)
            except OpError as error:
                listing_errors.append(error)
            else:
                directories += [paths.join(directory, name) for name in subdirectories]
                files += [paths.join(directory, name) for name in names]
        file_errors = _failures(self.delete_file, files)
        directory_errors = _failures(self.delete_dir, reversed(directories))
        errors = listing_errors + file_errors + directory_errors
        return Leftovers(len(file_errors), len(directory_errors), errors[0] if errors else None)

    def flush_caches(self) -> None:
        """Forgets whatever was kept to save a request."""

    def _copy_for_rename(self, source: str, target: str) -> Callable[[], None]:
        """Copies `source` to `target`, and returns a function that deletes `source`."""
        self.copy_file(source, target)
        return lambda: self.delete_file(source)

    def _check_directory(self, path: str) -> None:
        if not self.is_directory(path):
            raise from_errno(errno.ENOTDIR, path)

    def _check_distinct(self, source: str, target: str) -> None:
        with contextlib.suppress(NotFoundError):
            if self.identity(source) == self.identity(target):
                raise FailedPreconditionError(f"cannot copy {source} to {target}: they are the same file")

    @staticmethod
    def _check_not_empty(size: int, path: str) -> int:
        if not size:
            raise InvalidArgumentError(f"{path} is empty, and a memory region cannot be")
        return size

    def _discard(self, path: str) -> None:
        with contextlib.suppress(OpError):
            self.delete_file(path)


def _failures(delete: Callable[[str], None], targets: Iterable[str]) -> list[OpError]:
    errors = []
    for target in targets:
        try:
            delete(target)
        except NotFoundError:
            pass  # Gone is what was wanted.
        except OpError as error:
            errors.append(error)
    return errors
