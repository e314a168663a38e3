"""`GFile`: a file of any scheme as an `io` stream."""

from __future__ import annotations

import codecs
import contextlib
import io
import itertools
import operator
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar, cast

from tinflow_env import finalization, paths, registry, unwinding
from tinflow_env.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    OutOfRangeError,
    PermissionDeniedError,
    UnimplementedError,
)
from tinflow_env.handles import RandomAccessFile, WritableFile
from tinflow_env.rawio import RawFile

T = TypeVar("T")

_BUFFER_SIZE = 32 << 10
_BATCH_SIZE = 64 << 10  # Both smaller and larger batches measure slower.
_LARGE_READ = 16 << 20
_MODES = ("r", "w", "a", "r+", "w+", "a+")


# zipfile and others probe a stream with calls that may fail, and expect the errors of `io` when they do.
class _NegativePositionError(InvalidArgumentError, OSError):
    pass


class _NotSeekableError(UnimplementedError, io.UnsupportedOperation):
    pass


class _WriteThrough(io.BufferedIOBase):
    def write(self, data: Any, /) -> int:
        count = super().write(data)
        self.flush()
        return count


class _WriteThroughWriter(_WriteThrough, io.BufferedWriter):
    pass


class _WriteThroughRandom(_WriteThrough, io.BufferedRandom):
    pass


class GFile(io.IOBase):
    """An open file of any scheme.

    The modes are `r`, `w` and `a`, each with an optional `+` and `b`. Text is UTF-8, and sizes and positions always
    count bytes. A binary file is an `io.BufferedIOBase` and a text file an `io.TextIOBase`.

    On an object store the file appears when it is closed or garbage collected, or when the interpreter exits. It does
    not appear if an exception ends its `with` block, the function that holds it, or the program.
    """

    # The stream is None once closed. Opening may fail before any of this is set.
    _stream: io.BufferedReader | io.BufferedWriter | io.BufferedRandom | None = None
    # The lines that a `for` loop is being served from: their bytes, and those that it has yet to see.
    _batch: tuple[bytes, Iterator[Any]] | None = None
    # The thread that entered the `with` block of a file that is published on close.
    _entering_thread: threading.Thread | None = None
    # Whether this process has completed a call that modifies the file.
    _has_written = False
    # Whether the file was opened by the parent of this forked process.
    _is_inherited = False

    def __new__(cls, name: paths.PathLike = "", mode: str = "r", *args: Any, **kwargs: Any) -> Self:
        kind: Any = cls if cls is not GFile else _BinaryFile if "b" in mode else _TextFile
        return super().__new__(kind)

    def __init__(self, name: paths.PathLike, mode: str = "r") -> None:
        self._open(name, mode, atomic=False)

    def _open(self, name: paths.PathLike, mode: str, atomic: bool) -> None:
        self.name = name
        self.mode = mode
        self._label = paths.as_text(name)
        self._binary = "b" in mode
        self._is_atomic = atomic
        access = mode.replace("b", "", 1)
        modes = ("w",) if atomic else _MODES
        if access not in modes:
            raise InvalidArgumentError(f"mode {mode!r} is not one of {', '.join(modes)}, with an optional b")
        system, path = registry.resolve(self._label)
        file: RandomAccessFile | WritableFile
        if access == "r":
            file = system.open_random_access(path)
        elif access == "w":
            file = system.open_atomic(path) if atomic else system.open_writable(path)
        else:
            file = system.open_appendable(path) if access == "a" else system.open_for_update(path, access)
        with contextlib.ExitStack() as undo:
            undo.push(file)
            self._file = file
            self._raw = RawFile(system, path, file, access)
            self._revision = self._current_revision()
            self._stream = self._buffer()
            undo.pop_all()
        if self._is_all_or_nothing():
            finalization.track_writer(self, self._stream)

    def _buffer(self) -> io.BufferedReader | io.BufferedWriter | io.BufferedRandom:
        raw = self._raw
        if raw.writer and raw.writer.write_through:
            return _WriteThroughRandom(raw, _BUFFER_SIZE) if raw.reader else _WriteThroughWriter(raw, _BUFFER_SIZE)
        kind = io.BufferedReader if not raw.writer else io.BufferedRandom if raw.reader else io.BufferedWriter
        return kind(raw, _BUFFER_SIZE)

    def __repr__(self) -> str:
        return f"<GFile name={self.name!r} mode={self.mode!r}>"

    # State.

    @property
    def closed(self) -> bool:
        return self._stream is None

    def readable(self) -> bool:
        return self._raw.readable()

    def writable(self) -> bool:
        return self._raw.writable()

    def seekable(self) -> bool:
        """Tells whether `seek` works, which it does except for appending and for some plugins' writers."""
        return self._raw.writer is None or self._raw.writer.seekable or self.readable()

    def _live(self) -> io.BufferedIOBase:
        """Returns the stream, at the position that the caller has reached."""
        if self._stream is None:
            raise FailedPreconditionError(f"{self._label} is closed")
        if self._batch:
            self._return_unread_lines(self._stream)
        return self._stream

    def _input(self) -> io.BufferedIOBase:
        stream = self._live()
        if self._raw.reader is None:
            raise PermissionDeniedError(f"{self._label} is not open for reading")
        if (revision := self._current_revision()) != self._revision:
            # The file was written since the buffer was filled.
            self._revision = revision
            position = stream.tell()
            stream.detach().seek(position)
            stream = self._stream = self._buffer()
        return stream

    def _output(self) -> io.BufferedIOBase:
        stream = self._live()
        if self._raw.writer is None:
            raise PermissionDeniedError(f"{self._label} is not open for writing")
        if self._raw.appending and self._raw.reader:
            stream.seek(0, io.SEEK_END)
        return stream

    def _current_revision(self) -> object:
        return self._file.revision() if isinstance(self._file, RandomAccessFile) else None

    # Reading.

    def _take(self, read: Callable[[io.BufferedIOBase], T]) -> T:
        """Reads from the stream. A failure consumes nothing, so that trying again skips no bytes."""
        stream = self._input()
        start = stream.tell()
        try:
            return read(stream)
        except OpError:
            stream.seek(start)
            raise

    def _take_lines(self, size: int) -> bytes:
        """Returns `size` bytes and the rest of the line that follows them."""
        return self._take(lambda stream: stream.read(size) + stream.readline())

    def read(self, n: int | None = -1) -> Any:
        """Returns `n` bytes, fewer at the end, or all the rest. Text goes on to the end of a split character."""
        # Reading allocates `n` bytes first, so a count far past the end, as from a corrupt header, must not get there.
        if n is not None and n > _LARGE_READ:
            n = min(n, max(self.size() - self.tell(), _LARGE_READ))
        count = -1 if n is None or n < 0 else n
        return self._take(lambda stream: stream.read(count) if self._binary else _decode(stream.read(count), stream))

    def readline(self, size: int | None = -1, /) -> Any:
        """Returns the next line with its `\\n`. In text mode a closing `\\r\\n` becomes `\\n`."""
        if self._binary:
            return self._take(lambda stream: stream.readline(size))
        return self._take(lambda stream: _decode(stream.readline(size), stream)).replace("\r\n", "\n")

    def readlines(self, hint: int | None = -1, /) -> list[Any]:
        """Returns the remaining lines, or with a hint about that many bytes of them."""
        return list(self._split(self._take_lines(hint if hint and hint > 0 else -1)))

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__

    def __iter__(self) -> Iterator[Any]:
        self._input()
        # Lines are split a batch at a time, so that no Python code runs between one and the next.
        return itertools.chain.from_iterable(self._batches())

    def _batches(self) -> Iterator[Iterator[Any]]:
        size = 0
        while True:
            chunk = self._take_lines(size)
            if not chunk:
                return
            try:
                lines = self._split(chunk)
            except UnicodeDecodeError:
                if not size:
                    raise
                self._live().seek(-len(chunk), io.SEEK_CUR)  # Serve the good lines before the bad one.
                size = 0
                continue
            self._batch = batch = chunk, lines
            yield lines if self._revision is None else self._while_unchanged(lines)
            # A loop that also calls `tell` or `read` would waste most of a large batch, so it starts small again.
            size = min(2 * len(chunk), _BATCH_SIZE) if self._batch is batch else 0

    def _while_unchanged(self, lines: Iterator[Any]) -> Iterator[Any]:
        for line in lines:
            yield line
            if self._current_revision() != self._revision:
                return

    def _split(self, chunk: bytes) -> Iterator[Any]:
        return io.BytesIO(chunk) if self._binary else _text_lines(chunk)

    def _return_unread_lines(self, stream: io.BufferedIOBase) -> None:
        """Ends the current batch, moving the stream back to the first line that the loop has not seen."""
        assert self._batch is not None
        (chunk, lines), self._batch = self._batch, None
        if unread := len(list(lines)):
            stream.seek(-sum(map(len, io.BytesIO(chunk).readlines()[-unread:])), io.SEEK_CUR)

    # Writing.

    def write(self, file_content: Any) -> int:
        """Writes text or bytes, whatever the mode, and returns how many characters or bytes that was."""
        if isinstance(file_content, str):
            self._output().write(file_content.encode())
            count = len(file_content)
        else:
            count = self._output().write(file_content)
        self._has_written = True
        return count

    def writelines(self, lines: Iterable[Any], /) -> None:
        self._output()
        for line in lines:
            self.write(line)
        self._has_written = True

    def truncate(self, size: int | None = None, /) -> int:
        """Cuts the file at `size` bytes, by default at the current position."""
        stream = self._output()
        size = stream.tell() if size is None else self._check_position(size)
        if not (self._raw.writer and self._raw.writer.seekable):
            raise _NotSeekableError(f"{self._label} cannot be truncated in mode {self.mode!r}")
        size = stream.truncate(size)
        self._has_written = True
        return size

    def flush(self) -> None:
        """Hands what was written to the operating system. An object store still gets nothing before `close`."""
        stream = self._live()
        if self._raw.writer:
            stream.flush()
            self._raw.writer.flush()

    # Position.

    def tell(self) -> int:
        """Returns the position in bytes."""
        return self._live().tell()

    def size(self) -> int:
        """Returns the file's length in bytes, counting everything written so far."""
        stream = self._live()
        if self._raw.writer:
            stream.flush()
        return self._raw.size()

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> int:
        """Moves to `offset` bytes from the start (0), from here (1) or from the end (2), and returns the position.

        `position` is TensorFlow's other name for `offset`.
        """
        stream = self._live()
        if offset is None:
            offset, position = position, None
        if offset is None or position is not None:
            raise TypeError("seek() takes exactly one of offset and position")
        if whence not in (0, 1, 2):
            raise InvalidArgumentError(f"whence must be 0, 1 or 2, not {whence!r}")
        if not self.seekable():
            raise _NotSeekableError(f"{self._label} cannot seek in mode {self.mode!r}")
        origin = 0 if whence == 0 else stream.tell() if whence == 1 else self.size()
        target = self._check_position(origin + operator.index(offset))
        if self._raw.writer is None and target > stream.tell() and target > (size := self.size()):
            raise OutOfRangeError(f"cannot seek to {target} in {self._label}, which has {size} bytes")
        return stream.seek(target)

    def _check_position(self, position: int) -> int:
        if position < 0:
            raise _NegativePositionError(f"{self._label} has no position {position}")
        return position

    # Closing.

    def close(self) -> None:
        """Completes the file. Closing again does nothing."""
        if self._stream is None:
            return
        if self._is_all_or_nothing():
            # Only the finalizer of a wrapper, such as `io.TextIOWrapper`, calls this on an I/O thread.
            self._publish(in_background=finalization.is_io_thread())
        else:
            with self._file:
                self._take_stream().close()

    def _publish(self, *, in_background: bool) -> None:
        is_collecting = in_background and finalization.is_being_collected(self)
        with contextlib.ExitStack() as undo:
            undo.push(self._file)
            self._take_stream().close()
            if self._raw.failed:
                raise DataLossError(f"{self._label} was left as it was, because an earlier write failed")
            undo.pop_all()
        if in_background:
            finalization.close_in_background(self._close_or_warn, is_collecting=is_collecting)
        else:
            self._file.close()

    def _close_or_warn(self) -> None:
        try:
            self._file.close()
        except OpError as error:
            self._warn_unwritten(f"{type(error).__name__}: {error}")

    def _warn_unwritten(self, reason: str) -> None:
        warnings.warn(f"{self._label} was never closed, and was not written: {reason}", RuntimeWarning, stacklevel=2)

    def _abort(self) -> None:
        """Closes the file without publishing it."""
        if self._stream is None:
            return
        stream = self._take_stream()
        # This makes `stream` discard its buffer. A forked child would otherwise flush it into the parent's file.
        self._raw.close()
        stream.close()
        assert self._raw.writer is not None
        with contextlib.suppress(OpError):  # The caller has a better error to show.
            self._raw.writer.abort()

    def _take_stream(self) -> io.BufferedIOBase:
        """Marks the file as closed, and returns the stream for the caller to close."""
        stream = self._live()
        self._stream = None
        if self._is_all_or_nothing():
            finalization.untrack_writer(self)
        return stream

    def _is_all_or_nothing(self) -> bool:
        return self._raw.writer is not None and self._raw.writer.all_or_nothing

    def __enter__(self) -> Self:
        self._live()
        if self._is_all_or_nothing():
            self._entering_thread = threading.current_thread()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and self._is_all_or_nothing():
            self._abort()
        else:
            self.close()

    # Files that the program does not close.

    def __del__(self) -> None:
        self._batch = None
        if self._stream is None or not self._is_all_or_nothing():
            self.close()
        elif sys.is_finalizing():
            self._finalize("the interpreter has shut down")
        elif not finalization.is_being_collected(self) and unwinding.is_releasing_exception(sys._getframe().f_back):
            self._finalize("an exception ended the function that held it")
        else:
            self._finalize(None)

    def _mark_inherited(self) -> None:
        self._is_inherited, self._has_written = True, False

    def _is_owned_by_parent(self) -> bool:
        """Returns whether this is a forked child that has not written to the file, and so must not publish it."""
        return self._is_inherited and not self._has_written

    def _finalize_at_exit(self, *, has_failed: bool) -> None:
        thread = self._entering_thread
        if thread is not None and thread.daemon and thread.is_alive():
            return  # Its `with` block will never end, so the content is incomplete.
        if not (has_failed or self._is_atomic or self._is_owned_by_parent()):
            finalization.close_wrappers(self)
        if self._stream is not None:
            self._finalize("an exception ended the program" if has_failed else None)

    def _finalize(self, abort_reason: str | None) -> None:
        """Publishes an unclosed file, unless it is atomic or unmodified, or there is an `abort_reason`."""
        if self._is_owned_by_parent():
            self._abort()
        elif self._is_atomic or abort_reason:
            self._abort()
            self._warn_unwritten(abort_reason or "atomic_write requires close()")
        elif not self._has_written:
            # In `GFile(name, "w").write(serialize())`, this is the only sign that `serialize` raised.
            self._abort()
            if "w" in self.mode:
                self._warn_unwritten("no call to write() completed")
        else:
            self._publish(in_background=True)


class _BinaryFile(GFile, io.BufferedIOBase):
    def read1(self, size: int = -1, /) -> bytes:
        return self._input().read1(size)

    def peek(self, size: int = 0, /) -> bytes:
        return cast(io.BufferedReader, self._input()).peek(size)

    def readinto(self, buffer: Any, /) -> int:
        return self._take(lambda stream: stream.readinto(buffer))


class _TextFile(GFile, io.TextIOBase):
    encoding = "utf-8"
    errors = "strict"


def _text_lines(chunk: bytes) -> Iterator[str]:
    """Returns the lines of `chunk`. If it is not UTF-8 this raises, and the iterator never does."""
    if b"\r" in chunk:
        # Deleting one byte is several times faster than replacing two.
        chunk = chunk.replace(b"\r\n", b"\n") if re.search(rb"\r(?!\n)", chunk) else chunk.replace(b"\r", b"")
    # Decoding first costs less per line and splitting first less per byte; they break even near 50 bytes a line.
    if chunk.count(b"\n", 0, 1000) <= 20 and chunk.isascii():
        return map(bytes.decode, io.BytesIO(chunk))
    return io.StringIO(chunk.decode(), newline="\n")


def _decode(data: bytes, stream: io.BufferedIOBase) -> str:
    """Decodes `data`, taking from the stream the rest of a character that it ends in the middle of."""
    text, used = codecs.utf_8_decode(data, None, False)
    if used < len(data):
        length = 2 if data[used] < 0xE0 else 3 if data[used] < 0xF0 else 4
        text += (data[used:] + stream.read(used + length - len(data))).decode()
    return text


def atomic_write(name: paths.PathLike, mode: str = "wb") -> GFile:
    """Opens a file whose content replaces `name` in one step when it is closed. The mode is `wb` or `w`.

    Use it in a `with` block. After an exception or a crash, `name` is as it was. On local disk the new file is
    durable by the time the block ends.
    """
    file = GFile.__new__(GFile, name, mode)
    file._open(name, mode, atomic=True)
    return file
