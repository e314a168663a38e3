"""Files and directories on top of a flat store of objects."""

from __future__ import annotations

import contextlib
import errno
import functools
from abc import abstractmethod
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import ClassVar

from tinflow_env import paths
from tinflow_env.descriptors import DescriptorFile, StagedFile, expose_path
from tinflow_env.errors import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
    UnimplementedError,
    from_errno,
)
from tinflow_env.filesystem import FileStatistics, Leftovers
from tinflow_env.remote.bridge import Entry, RemoteFileSystem
from tinflow_env.remote.updates import ObjectUpdate

_PARALLEL_DELETES = 16


def make_directory_entry(path: str) -> Entry:
    """Returns the entry of a bucket or a prefix."""
    return Entry(path, FileStatistics(0, 0, True), None)


def make_object_entry(path: str, size: int, modified: datetime, signature: Hashable) -> Entry:
    """Returns the entry of one version of an object."""
    return Entry(path, FileStatistics(size, round(modified.timestamp() * 1e6) * 1000, False), signature)


class ObjectStore(RemoteFileSystem):
    """Buckets of objects, whose paths are `bucket/key`.

    A directory is a bucket or a prefix of some key; an empty one is an empty object whose key ends in `/`. A file is
    written to local disk first and uploaded when it is finished, so a reader sees all of it or none.
    """

    scheme: ClassVar[str]

    @abstractmethod
    def _upload(self, local_path: str, path: str) -> None:
        """Uploads a file in parts small enough to bound the memory that it takes."""

    # Each of these requests fails, with no effect, unless the object is still the given version.

    @abstractmethod
    def _upload_conditionally(self, local_path: str, path: str, expected: Entry | None) -> None:
        """Uploads a file in place of the version `expected`. `None` means that no object may exist."""

    @abstractmethod
    def _copy_version(self, source: Entry, target: str) -> None:
        """Copies an object on the server."""

    @abstractmethod
    def _delete_version(self, entry: Entry) -> None:
        """Deletes an object."""

    def _uri(self, path: str) -> str:
        return f"{self.scheme}://{path}"

    def translate_name(self, uri: str) -> str:
        _, bucket, path = paths.parse_uri(uri)
        if not bucket:
            raise InvalidArgumentError(f"{uri} names no bucket")
        return bucket + paths.clean(path).rstrip("/")

    def _missing(self, path: str) -> OpError:
        ancestor = self._nearest(path.rpartition("/")[0])
        below_file = ancestor is not None and not ancestor.statistics.is_directory
        return from_errno(errno.ENOTDIR if below_file else errno.ENOENT, self._uri(path))

    def _nearest(self, path: str) -> Entry | None:
        """Returns what is at `path`, or else its nearest ancestor. `None` means that the bucket is missing."""
        while path:
            try:
                if entry := self._find(path):
                    return entry
            except PermissionDeniedError:
                # Credentials may cover only a prefix, or only writing. The request that follows will tell.
                return make_directory_entry("")
            path = path.rpartition("/")[0]
        return None

    def _check_creatable(self, path: str) -> Entry | None:
        """Returns what is at `path`, and raises if nothing can be put there."""
        nearest = self._nearest(path)
        if nearest is None:
            raise NotFoundError(f"{self._uri(path)}; the bucket does not exist")
        if nearest.path == path:
            return nearest
        if not nearest.statistics.is_directory:
            raise from_errno(errno.ENOTDIR, self._uri(path))
        return None

    def _check_writable(self, path: str) -> None:
        if "/" not in path or ((entry := self._check_creatable(path)) and entry.statistics.is_directory):
            raise from_errno(errno.EISDIR, self._uri(path))

    # Files.

    def open_writable(self, path: str) -> StagedFile:
        self._check_writable(path)
        return StagedFile(self._uri(path), functools.partial(self._publish, path))

    def open_atomic(self, path: str) -> StagedFile:
        return self.open_writable(path)

    def open_appendable(self, path: str) -> StagedFile:
        return self.open_for_update(path, "a+")

    def open_for_update(self, path: str, mode: str) -> StagedFile:
        if mode == "w+":
            return self.open_writable(path)
        self._check_writable(path)
        return ObjectUpdate(self, path, is_append=mode == "a+").open_file()

    def _publish(self, path: str, staged: DescriptorFile) -> None:
        with expose_path(staged) as local_path, self._change(path):
            self._upload(local_path, path)

    def _publish_if_unchanged(self, path: str, staged: DescriptorFile, expected: Entry | None) -> bool:
        """Uploads `staged` and returns true, unless the object is no longer the version `expected`."""
        try:
            with expose_path(staged) as local_path, self._change(path):
                self._upload_conditionally(local_path, path, expected)
        except (AbortedError, NotFoundError):
            return False
        except UnimplementedError:  # Some compatible servers have no conditional writes.
            self._publish(path, staged)
        return True

    def copy_file(self, source: str, target: str) -> None:
        self._copy_object(source, target)

    def _copy_for_rename(self, source: str, target: str) -> Callable[[], None]:
        return functools.partial(self._delete_if_unchanged, self._copy_object(source, target))

    def _copy_object(self, source: str, target: str) -> Entry:
        """Copies the current version of `source`, and returns its entry."""
        entry = self._file_entry(source)
        self._check_distinct(source, target)
        self._check_writable(target)
        with self._require_version(entry), self._change(target):
            self._copy_version(entry, target)
        return entry

    def _delete_if_unchanged(self, entry: Entry) -> None:
        """Deletes the version in `entry`. A newer version is another writer's data, and stays."""
        if not self._is_current(entry):
            return
        try:
            with self._change(entry.path):
                self._delete_version(entry)
        except (AbortedError, NotFoundError):
            if self._is_current(entry):
                raise
        except UnimplementedError:  # Some compatible servers have no conditional deletes.
            self._delete_object(entry.path)

    def _is_current(self, entry: Entry) -> bool:
        """Asks whether `entry` is still the object's version, for servers that ignore a request's precondition."""
        return self._find(entry.path) == entry

    def delete_file(self, path: str) -> None:
        self._file_entry(path)
        self._delete_object(path)

    def _delete_object(self, key: str) -> None:
        # Not the client's `rm`, which takes `*` and `[` in a key for wildcards.
        with self._change(key):
            self._client.rm_file(key)

    # Directories.

    def create_dir(self, path: str) -> None:
        if self._check_creatable(path):
            raise from_errno(errno.EEXIST, self._uri(path))
        self._mark_directory(path)

    def recursively_create_dir(self, path: str) -> None:
        entry = self._check_creatable(path)
        if entry is None:
            self._mark_directory(path)
        elif not entry.statistics.is_directory:
            raise from_errno(errno.ENOTDIR, self._uri(path))

    def _mark_directory(self, path: str) -> None:
        if "/" in path:
            with self._request(path):
                self._client.pipe_file(path + "/", b"")

    def get_children(self, path: str) -> list[str]:
        directories, files = self.scan_dir(path)
        return list({*directories, *files})  # A name can be both an object and a prefix.

    def scan_dir(self, path: str) -> tuple[list[str], list[str]]:
        listing = []
        with contextlib.suppress(NotFoundError), self._request(path):
            listing = self._client.ls(path, detail=True)
        # The clients list a file as itself, and differ on empty and missing directories.
        children = [info for info in listing if info["name"].startswith(path + "/")]
        if not children and not self.is_directory(path):
            raise from_errno(errno.ENOTDIR, self._uri(path))
        directories: list[str] = []
        files: list[str] = []
        for info in children:
            name = info["name"][len(path) + 1 :].rstrip("/")
            if name not in ("", ".", ".."):  # Legal in a key, but no cleaned path leads there.
                (directories if info["type"] == "directory" else files).append(name)
        return directories, files

    def delete_dir(self, path: str) -> None:
        if self.get_children(path):
            raise from_errno(errno.ENOTEMPTY, self._uri(path))
        if "/" not in path:
            raise FailedPreconditionError(f"{self._uri(path)} is a bucket; delete it with the provider's tools")
        self._delete_object(path + "/")

    def delete_recursively(self, path: str) -> Leftovers:
        try:
            keys = [path]
            if self.is_directory(path):
                with self._request(path):
                    keys = [key for key in self._client.find(path) if key.startswith(path + "/")]
        except OpError as error:
            return Leftovers(0, 1, error)

        def delete(key: str) -> OpError | None:
            try:
                self._delete_object(key)
            except OpError as error:
                return None if isinstance(error, NotFoundError) else error
            return None

        pool = ThreadPoolExecutor(_PARALLEL_DELETES)
        try:
            errors = {key: error for key, error in zip(keys, pool.map(delete, keys), strict=True) if error}
        finally:
            pool.shutdown(cancel_futures=True)
        files = sum(not key.endswith("/") for key in errors)
        # Whatever is left keeps every directory above it in being.
        directories = {key[:end] for key in errors for end in range(len(path), len(key)) if key[end] == "/"}
        return Leftovers(files, len(directories), next(iter(errors.values()), None))
