"""Advisory locks, which the operating system releases when their process is killed."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


class LockStatus(enum.Enum):
    """The result of an attempt to lock a file."""

    ACQUIRED = enum.auto()
    #: The lock has another holder.
    BUSY = enum.auto()
    #: The file cannot be opened, or its file system has no locks.
    UNAVAILABLE = enum.auto()


@contextmanager
def lock_file(
    path: str, *, blocking: bool = True, should_delete: Callable[[], bool] = lambda: True
) -> Iterator[LockStatus]:
    """Holds an exclusive lock on the local file `path`. It is created first, and deleted last if `should_delete()`."""
    import fcntl

    while True:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except OSError:
            break
        try:
            status = _try_lock(descriptor, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The previous holder deletes the file, and a lock on a deleted file excludes nobody.
            if status is LockStatus.ACQUIRED and not _is_same_file(descriptor, path):
                continue
            try:
                yield status
                return
            finally:
                if status is not LockStatus.BUSY and should_delete():
                    with suppress(OSError):
                        os.unlink(path)
        finally:
            _try_lock(descriptor, fcntl.LOCK_UN)  # Closing is not enough if a forked child has the descriptor too.
            os.close(descriptor)
    yield LockStatus.UNAVAILABLE


def _try_lock(descriptor: int, operation: int) -> LockStatus:
    import fcntl

    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        return LockStatus.BUSY if isinstance(error, BlockingIOError) else LockStatus.UNAVAILABLE
    return LockStatus.ACQUIRED


def _is_same_file(descriptor: int, path: str) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    return False
