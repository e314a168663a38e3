"""Open files that rest on an operating-system descriptor."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator

from tinflow_env import temp
from tinflow_env.errors import FailedPreconditionError, ResourceExhaustedError, from_errno, os_errors
from tinflow_env.handles import Bytes, RandomAccessFile, WritableFile

# Below the most that one system call moves, and small enough to allocate without looking at the file first.
_LARGE_READ = 16 << 20


class DescriptorFile(RandomAccessFile, WritableFile):
    """A local file, readable or writable as its descriptor is. It has no buffer, so `flush` has nothing to do."""

    descriptor = -1

    def __init__(self, descriptor: int, path: str, *, seekable: bool = True) -> None:
        self.descriptor = descriptor
        self.path = path
        self.seekable = seekable

    def pread(self, offset: int, n: int) -> bytes:
        parts = []
        with os_errors(self.path):
            while n > 0:
                count = n if n <= _LARGE_READ else min(n, max(self.size() - offset, _LARGE_READ))
                part = os.pread(self.descriptor, count, offset)
                if not part:
                    break
                parts.append(part)
                offset += len(part)
                n -= len(part)
        return b"".join(parts)

    def pread_into(self, offset: int, buffer: memoryview) -> int:
        done = 0
        with os_errors(self.path):
            while done < len(buffer) and (count := os.preadv(self.descriptor, [buffer[done:]], offset + done)):
                done += count
        return done

    def size(self) -> int:
        with os_errors(self.path):
            return os.fstat(self.descriptor).st_size

    def get_change_stamp(self) -> tuple[int, int]:
        with os_errors(self.path):
            status = os.fstat(self.descriptor)
        return status.st_ctime_ns, status.st_size

    def append(self, data: Bytes) -> None:
        rest = memoryview(data).cast("B")
        with os_errors(self.path):
            while rest:
                count = os.write(self.descriptor, rest)
                if not count:
                    raise ResourceExhaustedError(f"{self.path}; no room for {len(rest)} more bytes")
                rest = rest[count:]

    def tell(self) -> int:
        with os_errors(self.path):
            return os.lseek(self.descriptor, 0, os.SEEK_CUR)

    def seek(self, position: int) -> None:
        with os_errors(self.path):
            os.lseek(self.descriptor, position, os.SEEK_SET)

    def truncate(self, size: int) -> None:
        with os_errors(self.path):
            os.ftruncate(self.descriptor, size)

    def sync(self) -> None:
        with os_errors(self.path):
            os.fsync(self.descriptor)

    def cleanup(self) -> None:
        # The number may soon name another file, so a later call must fail rather than use it.
        descriptor, self.descriptor = self.descriptor, -1
        with os_errors(self.path):
            os.close(descriptor)

    def __del__(self) -> None:
        if self.descriptor >= 0 and not self.wrapped:
            self.abort()


def open_nameless(path: str) -> tuple[int, str]:
    """Returns the descriptor of a temporary file that stands in for `path`, and what to call it in messages."""
    name = temp.file_name()
    with os_errors(name):
        try:
            return os.open(name, os.O_RDWR), f"{path} (staged in {os.path.dirname(name)})"
        finally:
            os.unlink(name)


@contextlib.contextmanager
def expose_path(file: DescriptorFile) -> Iterator[str]:
    """Yields a path that opens `file` from its start, for a library that takes no descriptor."""
    position = file.tell()
    file.seek(0)  # On macOS, opening /dev/fd shares the position.
    try:
        yield f"/dev/fd/{file.descriptor}"
    finally:
        file.seek(position)


class StagedFile(DescriptorFile):
    """A nameless temporary file, handed to `publish` when it is finished."""

    all_or_nothing = True

    def __init__(self, path: str, publish: Callable[[StagedFile], None]) -> None:
        super().__init__(*open_nameless(path))
        self._publish = publish

    def sync(self) -> None:
        if self.closed:
            raise FailedPreconditionError(f"{self.path} is closed")
        self._publish(self)

    def finish(self) -> None:
        self._publish(self)


class ReplacementFile(DescriptorFile):
    """A new local file that takes the place of `path`, in one step, when it is finished.

    It follows a symbolic link and inherits the old file's permissions; without an old file it gets `mode`.
    """

    all_or_nothing = True

    def __init__(self, path: str, old: os.stat_result | None, *, durable: bool, mode: int = 0o666) -> None:
        self._target = os.path.realpath(path)
        self._directory = os.path.dirname(self._target)
        self._temporary = os.path.join(self._directory, temp.hidden_name())
        self._named = False
        self._creator_pid = os.getpid()
        self._durable = durable
        # Renaming asks only for the directory's permission, and would undo a file's write protection.
        if old and not os.access(path, os.W_OK):
            raise from_errno(errno.EACCES, path)
        with os_errors(path):
            super().__init__(self._create(0o600 if old else mode), path)
        if old:
            # Only root may give a file away, and some file systems have neither owners nor modes.
            for owner, group in (-1, old.st_gid), (old.st_uid, -1):
                with contextlib.suppress(OSError):
                    os.fchown(self.descriptor, owner, group)
            with contextlib.suppress(OSError):
                os.fchmod(self.descriptor, stat.S_IMODE(old.st_mode) & 0o777)

    def _create(self, mode: int) -> int:
        # A file without a name leaves nothing behind when its writer is killed. Not every file system has them.
        if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                return os.open(self._directory, os.O_TMPFILE | os.O_RDWR, mode)
        descriptor = os.open(self._temporary, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode)
        self._named = True
        return descriptor

    def finish(self) -> None:
        if self._durable:
            self.sync()
        with os_errors(self.path):
            if not self._named:
                # The source is absolute, so its descriptor is unused; giving one selects linkat, which follows links.
                os.link(f"/proc/self/fd/{self.descriptor}", self._temporary, src_dir_fd=self.descriptor)
                self._named, self._creator_pid = True, os.getpid()
            # Network file systems report a failed write at close, which must come before the old file goes.
            os.close(os.dup(self.descriptor))
            os.replace(self._temporary, self._target)
            self._named = False
            if self._durable:
                _sync_directory(self._directory)

    def cleanup(self) -> None:
        if self._named and os.getpid() == self._creator_pid:  # After a fork, the parent may still finish the file.
            with contextlib.suppress(OSError):
                os.unlink(self._temporary)
        super().cleanup()


def _sync_directory(path: str) -> None:
    """Makes a rename inside the directory durable."""
    try:
        with DescriptorFile(os.open(path, os.O_RDONLY), path) as directory:
            os.fsync(directory.descriptor)
    except OSError as error:
        # A directory may be unreadable, or on a file system that cannot sync one.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise
