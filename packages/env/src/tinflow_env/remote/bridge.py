"""The bridge from an fsspec client to a file system that reads through the block cache."""

from __future__ import annotations

import atexit
import contextlib
import errno
import importlib
import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from tinflow_env import finalization
from tinflow_env.cache import BlockCache
from tinflow_env.errors import (
    AbortedError,
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    UnimplementedError,
    from_errno,
)
from tinflow_env.filesystem import FileStatistics, FileSystem
from tinflow_env.handles import RandomAccessFile
from tinflow_env.remote import event_loop, failures

_IDLE_SECONDS = 60


class Entry(NamedTuple):
    """What a server says of a path at one moment.

    The cache knows a file by its entry, so blocks of different versions can never meet.
    """

    path: str
    statistics: FileStatistics
    #: Differs between any two contents of the file.
    signature: Any


class _Process(NamedTuple):
    """What a forked child must make anew, because the threads behind it are gone."""

    client: Any
    cache: BlockCache[Entry]
    #: Reentrant, because a finalizer that closes a writer can run while it is held.
    lock: threading.RLock


class _Writes:
    """Counts this process's writes to a path, for as long as it has readers."""

    count = 0


class RemoteFileSystem(FileSystem):
    """Reads from a server. Keyword arguments go to the fsspec client."""

    #: The extra of `tinflow-env` that installs the client.
    extra: ClassVar[str]

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._processes: dict[int, _Process] = {}
        self._writes: weakref.WeakValueDictionary[str, _Writes] = weakref.WeakValueDictionary()
        self._process()

    # What a subclass provides.

    @abstractmethod
    def _connect(self, options: dict[str, Any]) -> Any:
        """Returns a new fsspec client."""

    @abstractmethod
    def _describe(self, path: str) -> Entry:
        """Asks the server about a path."""

    @abstractmethod
    def _download(self, entry: Entry, start: int, end: int) -> bytes:
        """Returns a range that lies within the file, and fails if that version of it is gone."""

    def _uri(self, path: str) -> str:
        """Returns the name of a path in messages."""
        return path

    def _explain(self, error: BaseException) -> type[OpError]:
        """Returns the status that one of the client's exceptions stands for."""
        return failures.explain(error)

    # The file system.

    def cleanup(self) -> None:
        if process := self._processes.pop(os.getpid(), None):
            process.cache.close()

    def flush_caches(self) -> None:
        self._process().cache.flush()

    def stat(self, path: str) -> FileStatistics:
        return self._entry(path).statistics

    def is_directory(self, path: str) -> bool:
        return self._entry(path).statistics.is_directory

    def path_exists(self, path: str) -> None:
        self._entry(path)

    def exists(self, path: str) -> bool:
        return self._find(path) is not None

    def open_random_access(self, path: str) -> RandomAccessFile:
        return self._open(path)

    # What subclasses build on.

    def _open(self, path: str) -> RemoteFile:
        with self._process().lock:
            writes = self._writes.setdefault(path, _Writes())
        return RemoteFile(self, path, writes)

    @property
    def _client(self) -> Any:
        return self._process().client

    def _process(self) -> _Process:
        # A parent's client stays in the table, because freeing it would shut connections that the parent still uses.
        pid = os.getpid()
        if pid not in self._processes:
            cache = BlockCache(
                _setting("TINFLOW_CACHE_BLOCK_BYTES", 4 << 20),
                _setting("TINFLOW_CACHE_MAX_BYTES", 128 << 20),
                _setting("TINFLOW_CACHE_MAX_STALENESS", 0),
                self._fetch,
            )
            # fsspec's own caches would show a listing from before someone else's write.
            options = {**self._options, "skip_instance_cache": True, "use_listings_cache": False}
            client = self._connect({"loop": event_loop.get_loop(), **options})
            self._processes.setdefault(pid, _Process(client, cache, threading.RLock()))
            # At exit the clients close their sessions, through `weakref.finalize`. Uploads in progress must end before
            # that, and a later request needs a new client.
            weakref.finalize(self, self._processes.pop, pid, None)
            atexit.register(finalization.wait_for_pending_closes)
        return self._processes[pid]

    def _import(self, module: str) -> ModuleType:
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UnimplementedError(
                f"{self.extra}:// needs {error.name}, which is missing. Run: pip install 'tinflow-env[{self.extra}]'"
            ) from error

    def _make_idle_timeout(self) -> Any:
        """Returns an aiohttp timeout for a silent server. A limit on the whole request would cut a long transfer."""
        return self._import("aiohttp").ClientTimeout(sock_connect=_IDLE_SECONDS, sock_read=_IDLE_SECONDS)

    @contextlib.contextmanager
    def _request(self, path: str) -> Iterator[None]:
        """Turns whatever the client raises into a status."""
        finalization.wait_for_pending_closes()
        try:
            yield
        except (OpError, MemoryError):
            raise
        except Exception as error:
            # The clients leave their exceptions in reference cycles. A traceback would keep the callers' frames alive
            # until the next collection, and with them any writer that is waiting to be dropped.
            error.__traceback__ = None
            raise self._explain(error)(f"{self._uri(path)}; {type(error).__name__}: {error}") from error

    @contextlib.contextmanager
    def _change(self, path: str) -> Iterator[None]:
        """Wraps a request that changes `path`, and tells its open readers."""
        try:
            with self._request(path):
                yield
        finally:  # A request that fails may have taken effect all the same.
            with self._process().lock:
                if writes := self._writes.get(path):
                    writes.count += 1

    def _find(self, path: str) -> Entry | None:
        try:
            with self._request(path):
                return self._describe(path)
        except NotFoundError:
            return None

    def _entry(self, path: str) -> Entry:
        entry = self._find(path)
        if entry is None:
            raise self._missing(path)
        return entry

    def _missing(self, path: str) -> OpError:
        """Returns the error for a path that the server does not have."""
        return from_errno(errno.ENOENT, self._uri(path))

    def _file_entry(self, path: str) -> Entry:
        entry = self._entry(path)
        if entry.statistics.is_directory:
            raise from_errno(errno.EISDIR, self._uri(path))
        return entry

    def _read(self, entry: Entry, offset: int, n: int) -> bytes:
        n = min(n, entry.statistics.length - offset)
        if n <= 0:
            return b""
        cache = self._process().cache
        # A bulk read is one request, and does not push the blocks of small reads out of the cache.
        return cache.read(entry, offset, n) if n < cache.block_size else self._fetch(entry, offset, n)

    def _fetch(self, entry: Entry, offset: int, n: int) -> bytes:
        end = min(offset + n, entry.statistics.length)
        with self._require_version(entry), self._request(entry.path):
            data = self._download(entry, offset, end)
        if len(data) != end - offset:
            uri = self._uri(entry.path)
            raise DataLossError(f"{uri}: asked for {end - offset} bytes at offset {offset}, but received {len(data)}")
        return data

    @contextlib.contextmanager
    def _require_version(self, entry: Entry) -> Iterator[None]:
        """Wraps requests for the version in `entry`, and raises `AbortedError` if the server no longer has it."""
        try:
            yield
        except (AbortedError, NotFoundError) as error:
            uri = self._uri(entry.path)
            raise AbortedError(f"{uri} was changed or deleted while it was being read; try again") from error


class RemoteFile(RandomAccessFile):
    """Reads the version of a file that it opened, or the next one that this process writes."""

    def __init__(self, system: RemoteFileSystem, path: str, writes: _Writes) -> None:
        self._system = system
        self._path = path
        self._writes = writes
        self._version = writes.count, system._file_entry(path)

    def cleanup(self) -> None:
        pass

    def revision(self) -> int:
        return self._writes.count

    def size(self) -> int:
        return self.entry().statistics.length

    def pread(self, offset: int, n: int) -> bytes:
        return self._system._read(self.entry(), offset, n)

    def entry(self) -> Entry:
        """Returns the version being read."""
        if self.closed:
            raise from_errno(errno.EBADF, self._system._uri(self._path))
        seen, entry = self._version
        if seen != (count := self._writes.count):
            self._system._process().cache.remove_file(entry)
            entry = self._system._file_entry(self._path)
            self._version = count, entry
        return entry


def _setting(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip()
    if text and not text.isdecimal():
        raise InvalidArgumentError(f"{variable} must be a whole number, not {text!r}")
    return int(text) if text else default
