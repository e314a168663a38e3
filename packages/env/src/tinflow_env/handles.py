"""The three kinds of open file that a file system hands out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Self, TypeAlias

from tinflow_env.errors import AbortedError, InvalidArgumentError, OutOfRangeError, UnimplementedError

if TYPE_CHECKING:
    import mmap

Bytes: TypeAlias = bytes | bytearray | memoryview

_COPY_CHUNK = 4 << 20
_SOURCE_CHANGED = "the source file was overwritten while it was being copied; try again"


class EndOfFileError(OutOfRangeError):
    """A read ran into the end of the file. `data` holds the bytes that were there."""

    data = b""


class Resource(ABC):
    """Something to `close`, or to use in a `with` block. A subclass frees what it holds in `cleanup`."""

    closed = False
    #: Whether a wrapper closes this. The garbage collector might otherwise do so before the wrapper has flushed.
    wrapped = False

    @abstractmethod
    def cleanup(self) -> None:
        """Frees what this holds. Runs exactly once."""

    def close(self) -> None:
        """Runs `cleanup`, unless it has run."""
        if not self.closed:
            self.closed = True
            self.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()

    def _unimplemented(self, operation: str) -> UnimplementedError:
        return UnimplementedError(f"{type(self).__name__} does not implement {operation}")


class RandomAccessFile(Resource):
    """A file that any number of threads read at any offset. A subclass implements `pread`."""

    def pread(self, offset: int, n: int) -> bytes:
        """Returns `n` bytes from `offset`, and fewer only at the end of the file."""
        raise self._unimplemented("pread")

    def pread_into(self, offset: int, buffer: memoryview) -> int:
        """Like `pread`, but fills a buffer of bytes and returns the count."""
        data = self.pread(offset, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def size(self) -> int:
        """Returns the length of the open file."""
        raise self._unimplemented("size")

    def revision(self) -> object:
        """Returns a value that changes when buffered bytes go out of date, or `None` if that is not tracked."""
        return None

    def get_change_stamp(self) -> object:
        """Returns a value that changes when any process modifies the open file, or `None` if `revision` suffices."""
        return None

    def starts_with(self, prefix: RandomAccessFile) -> bool:
        """Returns whether this file begins with the whole content of `prefix`."""
        offset = 0
        while chunk := prefix.pread(offset, _COPY_CHUNK):
            if self.pread(offset, len(chunk)) != chunk:
                return False
            offset += len(chunk)
        return True

    def read(self, offset: int, n: int) -> bytes:
        """Returns exactly `n` bytes from `offset`, or raises `EndOfFileError` with those that exist."""
        if offset < 0 or n < 0:
            raise InvalidArgumentError(f"cannot read {n} bytes at offset {offset}")
        data = self.pread(offset, n)
        if len(data) < n:
            error = EndOfFileError(f"asked for {n} bytes at offset {offset}, but the file has only {len(data)} there")
            error.data = data
            raise error
        return data


class WritableFile(Resource):
    """A file that one thread at a time writes to. A subclass implements `append`.

    Leaving a `with` block by an exception calls `abort` in place of `close`.
    """

    #: Whether `seek` and `truncate` work.
    seekable = False
    #: Whether the path keeps its old content until `finish`.
    all_or_nothing = False
    #: Whether a `GFile` passes on each write at once, so that readers see it without a `flush`.
    write_through = False

    def append(self, data: Bytes) -> None:
        """Writes all of `data` at the current position, or raises."""
        raise self._unimplemented("append")

    def tell(self) -> int:
        """Returns the current position."""
        raise self._unimplemented("tell")

    def seek(self, position: int) -> None:
        """Sets the position of the next `append`."""
        raise self._unimplemented("seek")

    def truncate(self, size: int) -> None:
        """Cuts the file, or pads it with zeros, to `size` bytes."""
        raise self._unimplemented("truncate")

    def flush(self) -> None:
        """Hands what was written to the operating system."""

    def sync(self) -> None:
        """Waits until what was written is durable."""

    def finish(self) -> None:
        """Completes the file. Runs at most once, before `cleanup`, and not at all after `abort`."""

    def close(self) -> None:
        """Runs `finish`, then `cleanup` even if that fails."""
        if not self.closed:
            try:
                self.finish()
            finally:
                super().close()

    def abort(self) -> None:
        """Closes the file without finishing it."""
        super().close()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self.abort()

    def append_file(self, source: RandomAccessFile, offset: int = 0) -> None:
        """Appends one version of `source` from `offset` on, holding only a few megabytes at a time.

        Raises:
            AbortedError: If `source` was overwritten meanwhile. A local file that only grew is not an error.
        """
        revision, change_stamp = source.revision(), source.get_change_stamp()
        while True:
            chunk = source.pread(offset, _COPY_CHUNK)
            if source.revision() != revision:
                raise AbortedError(_SOURCE_CHANGED)
            self.append(chunk)
            offset += len(chunk)
            if len(chunk) < _COPY_CHUNK:
                break
        if source.get_change_stamp() != change_stamp and not self._is_prefix_of(source):
            raise AbortedError(_SOURCE_CHANGED)

    def _is_prefix_of(self, source: RandomAccessFile) -> bool:
        """Returns whether `source` begins with what was written here; false if that cannot be read back."""
        return self.all_or_nothing and isinstance(self, RandomAccessFile) and source.starts_with(self)


class MemoryRegion(Resource):
    """A whole file as a read-only `memoryview`, `data`, that threads may share.

    A slice or array made from `data` stays valid after `close`: the memory goes with its last user.
    """

    def __init__(self, buffer: Bytes | mmap.mmap) -> None:
        self.data = memoryview(buffer).toreadonly()

    @property
    def length(self) -> int:
        """The number of bytes."""
        return len(self.data)

    def cleanup(self) -> None:
        self.data = memoryview(b"")
