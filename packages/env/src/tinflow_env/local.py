"""The local disk: plain paths and `file://`."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Hashable
from typing import cast

from tinflow_env.descriptors import DescriptorFile, ReplacementFile
from tinflow_env.errors import (
    FailedPreconditionError,
    NotFoundError,
    ResourceExhaustedError,
    from_errno,
    from_os_error,
    os_errors,
)
from tinflow_env.filesystem import FileStatistics, FileSystem, Leftovers
from tinflow_env.handles import MemoryRegion

_FLAGS = {
    "r": os.O_RDONLY,
    "w": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    "a": os.O_WRONLY | os.O_CREAT | os.O_APPEND,
    "r+": os.O_RDWR,
    "w+": os.O_RDWR | os.O_CREAT | os.O_TRUNC,
    "a+": os.O_RDWR | os.O_CREAT | os.O_APPEND,
}


class LocalFileSystem(FileSystem):
    """The operating system's files."""

    def cleanup(self) -> None:
        pass

    def open_random_access(self, path: str) -> DescriptorFile:
        return _open(path, "r")

    def open_writable(self, path: str) -> DescriptorFile:
        return _open(path, "w")

    def open_appendable(self, path: str) -> DescriptorFile:
        return _open(path, "a")

    def open_for_update(self, path: str, mode: str) -> DescriptorFile:
        return _open(path, mode)

    def open_atomic(self, path: str) -> DescriptorFile:
        return _open_replacement(path, durable=True)

    def open_memory_region(self, path: str) -> MemoryRegion:
        import mmap

        with _open(path, "r") as file, os_errors(path):
            size = self._check_not_empty(file.size(), path)
            return MemoryRegion(mmap.mmap(file.descriptor, size, access=mmap.ACCESS_READ))

    def create_dir(self, path: str) -> None:
        with os_errors(path):
            os.mkdir(path)

    def delete_file(self, path: str) -> None:
        with os_errors(path):
            os.unlink(path)

    def delete_dir(self, path: str) -> None:
        with os_errors(path):
            os.rmdir(path)

    def delete_recursively(self, path: str) -> Leftovers:
        import shutil

        try:
            is_directory = stat.S_ISDIR(os.lstat(path).st_mode)
        except OSError as error:
            return Leftovers(0, 1, from_os_error(error, path))
        failures: dict[str, OSError] = {}
        if is_directory:
            try:
                # It works through descriptors, so a directory swapped for a link in mid-run is not followed.
                shutil.rmtree(path, onerror=lambda _, name, info: failures.setdefault(name, cast(OSError, info[1])))
            except RecursionError:  # In Python 3.11 it is recursive.
                return Leftovers(0, 1, ResourceExhaustedError(f"{path} is nested too deeply to delete"))
        else:
            try:
                os.unlink(path)
            except OSError as error:
                failures[path] = error
        errors = {name: error for name, error in failures.items() if error.errno != errno.ENOENT}
        directories = sum(os.path.isdir(name) and not os.path.islink(name) for name in errors)
        first = next((from_os_error(error, name) for name, error in errors.items()), None)
        return Leftovers(len(errors) - directories, directories, first)

    def stat(self, path: str) -> FileStatistics:
        status = _stat(path)
        return FileStatistics(status.st_size, status.st_mtime_ns, stat.S_ISDIR(status.st_mode))

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def path_exists(self, path: str) -> None:
        self.is_directory(path)

    def is_directory(self, path: str) -> bool:
        try:
            return stat.S_ISDIR(os.stat(path).st_mode)
        except NotADirectoryError as error:
            raise from_os_error(error, path) from None
        except OSError as error:
            # As with os.path.exists, a path that cannot be reached, such as a loop of links, does not exist.
            raise NotFoundError(f"{path}; {error.strerror}") from None

    def identity(self, path: str) -> Hashable:
        with _search_errors(path):
            status = os.stat(path)
        return status.st_dev, status.st_ino

    def get_children(self, path: str) -> list[str]:
        with _search_errors(path):
            return os.listdir(path)

    def scan_dir(self, path: str) -> tuple[list[str], list[str]]:
        directories, files = [], []
        with _search_errors(path), os.scandir(path) as entries:
            for entry in entries:
                try:
                    if entry.is_dir():
                        directories.append(entry.name)
                        continue
                except OSError:
                    pass  # A link that cannot be followed counts as a file.
                files.append(entry.name)
        return directories, files

    def copy_file(self, source: str, target: str) -> None:
        with _open(source, "r") as reader:
            self._check_distinct(source, target)
            with _open_replacement(target, durable=False, mode=_stat(source).st_mode & 0o777) as writer:
                writer.append_file(reader)

    def rename_file(self, source: str, target: str) -> None:
        if os.path.isdir(source) and not os.path.islink(source):
            raise from_errno(errno.EISDIR, source)
        self.rename(source, target)

    def rename(self, source: str, target: str) -> None:
        with os_errors(source):
            is_link = stat.S_ISLNK(os.lstat(source).st_mode)
        if is_link and not os.path.islink(target) and os.path.realpath(source) == os.path.realpath(target):
            raise FailedPreconditionError(f"{source} is a link to {target}, which the rename would destroy")
        with os_errors(target):
            try:
                os.replace(source, target)
            except FileExistsError:  # What some file systems say of a directory that is not empty.
                raise from_errno(errno.ENOTEMPTY, target) from None


class _search_errors(os_errors):
    """For listing, walking and globbing, a loop of links is just a path that leads nowhere."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError) and error.errno == errno.ELOOP:
            raise NotFoundError(f"{self._path}; {error.strerror}") from None
        super().__exit__(kind, error, traceback)


def _stat(path: str) -> os.stat_result:
    with os_errors(path):
        return os.stat(path)


def _open(path: str, mode: str) -> DescriptorFile:
    with os_errors(path):
        file = DescriptorFile(os.open(path, _FLAGS[mode], 0o666), path)
        kind = os.fstat(file.descriptor).st_mode
        if stat.S_ISDIR(kind):
            file.close()
            raise from_errno(errno.EISDIR, path)
        file.seekable = stat.S_ISREG(kind) and mode[0] != "a"
        if stat.S_ISREG(kind) and mode[0] == "a":
            os.lseek(file.descriptor, 0, os.SEEK_END)
    return file


def _open_replacement(path: str, *, durable: bool, mode: int = 0o666) -> DescriptorFile:
    try:
        old = _stat(path)
    except NotFoundError:
        if not path:
            raise
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        # A device or a pipe, such as /dev/null, is written to and never replaced. A directory is refused.
        return _open(path, "w")
    return ReplacementFile(path, old, durable=durable, mode=mode)
