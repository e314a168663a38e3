"""An open file of any scheme as a raw stream, so that `io` can do the buffering."""

from __future__ import annotations

import io
from typing import Any

from tinflow_env.descriptors import DescriptorFile
from tinflow_env.errors import UnimplementedError
from tinflow_env.filesystem import FileSystem
from tinflow_env.handles import RandomAccessFile, WritableFile


class RawFile(io.RawIOBase):
    """Adds a position to a file. Seeking only moves the position; the checks, and closing the file, are the owner's."""

    def __init__(self, system: FileSystem, path: str, file: RandomAccessFile | WritableFile, mode: str) -> None:
        self._system = system
        self._path = path
        self.appending = mode[0] == "a"
        file.wrapped = True
        self.reader = file if mode[0] == "r" or "+" in mode else None
        self.writer = file if isinstance(file, WritableFile) and mode != "r" else None
        #: Whether a write has raised, so that the file lacks some of its data.
        self.failed = False
        self._end = 0  # How far the writer has come.
        if self.appending:
            self._end = self.size() if isinstance(file, RandomAccessFile) else system.get_file_size(path)
        self._position = self._write_position = self._end

    def __del__(self) -> None:
        """Stays open, since in a cycle of garbage the buffer above this may be flushed afterwards."""

    def readable(self) -> bool:
        return self.reader is not None

    def writable(self) -> bool:
        return self.writer is not None

    def seekable(self) -> bool:
        return True

    def size(self) -> int:
        """Returns the length of the file."""
        file = self.writer or self.reader
        return self._system.size_of(file, self._path) if isinstance(file, RandomAccessFile) else self._end

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0 if whence == 0 else self._position if whence == 1 else self.size())
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = self._source().pread_into(self._position, memoryview(buffer))
        self._position += count
        return count

    def readall(self) -> bytes:
        parts = []
        while True:
            # One byte more than expected finds the end in the same call. Files in /proc claim to be empty.
            wanted = max(self.size() - self._position + 1, 1 << 16)
            parts.append(self._source().pread(self._position, wanted))
            self._position += len(parts[-1])
            if len(parts[-1]) < wanted:
                return b"".join(parts)

    def write(self, data: Any) -> int:
        assert self.writer is not None
        try:
            if self.appending:
                self._position = self._write_position
            elif self._position != self._write_position:
                self.writer.seek(self._position)
            # The buffer is reused after this call, and a plugin may keep what it is given.
            self.writer.append(data if isinstance(self.writer, DescriptorFile) else bytes(data))
        except BaseException:
            self.failed = True
            raise
        self._position = self._write_position = self._position + len(data)
        self._end = max(self._end, self._position)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        assert self.writer is not None
        self._end = self._position if size is None else size
        self.writer.truncate(self._end)
        return self._end

    def _source(self) -> RandomAccessFile:
        if not isinstance(self.reader, RandomAccessFile):
            raise UnimplementedError(f"{type(self._system).__name__} cannot read {self._path} while writing it")
        return self.reader
