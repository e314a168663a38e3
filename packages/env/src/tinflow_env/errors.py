"""TensorFlow's status codes, each with its exception class."""

from __future__ import annotations

import errno
import os
from typing import Any, ClassVar

OK = 0
CANCELLED = 1
UNKNOWN = 2
INVALID_ARGUMENT = 3
DEADLINE_EXCEEDED = 4
NOT_FOUND = 5
ALREADY_EXISTS = 6
PERMISSION_DENIED = 7
RESOURCE_EXHAUSTED = 8
FAILED_PRECONDITION = 9
ABORTED = 10
OUT_OF_RANGE = 11
UNIMPLEMENTED = 12
INTERNAL = 13
UNAVAILABLE = 14
DATA_LOSS = 15
UNAUTHENTICATED = 16


class OpError(Exception):
    """A failed operation.

    Takes the message alone, or TensorFlow's `(node_def, op, message)`.
    """

    error_code: ClassVar[int] = UNKNOWN

    def __init__(self, node_def: Any = None, op: Any = None, message: str | None = None) -> None:
        if message is None:
            node_def, message = None, node_def or ""
        super().__init__(message)
        self.node_def = node_def
        self.op = op

    @property
    def message(self) -> str:
        """What went wrong."""
        return self.args[0]


class CancelledError(OpError):
    """The operation was cancelled."""

    error_code = CANCELLED


class UnknownError(OpError):
    """The failure fits no other class."""

    error_code = UNKNOWN


class InvalidArgumentError(OpError):
    """An argument is wrong, whatever the state of the system."""

    error_code = INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    """Time ran out before the operation finished."""

    error_code = DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """A file, op or other named thing does not exist."""

    error_code = NOT_FOUND


class AlreadyExistsError(OpError):
    """The thing to be created exists."""

    error_code = ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """The caller may not do this."""

    error_code = PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """Memory, disk space or another resource ran out."""

    error_code = RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """The system is not in the state that the operation needs."""

    error_code = FAILED_PRECONDITION


class AbortedError(OpError):
    """A concurrent action got in the way."""

    error_code = ABORTED


class OutOfRangeError(OpError):
    """The operation went past the end of its input."""

    error_code = OUT_OF_RANGE


class UnimplementedError(OpError):
    """The operation is valid but not supported."""

    error_code = UNIMPLEMENTED


class InternalError(OpError):
    """An invariant of the implementation is broken."""

    error_code = INTERNAL


class UnavailableError(OpError):
    """A service cannot be reached now; trying again may work."""

    error_code = UNAVAILABLE


class DataLossError(OpError):
    """Data is truncated or corrupt."""

    error_code = DATA_LOSS


class UnauthenticatedError(OpError):
    """Credentials are missing or invalid."""

    error_code = UNAUTHENTICATED


_ERRNO_NAMES: dict[type[OpError], str] = {
    NotFoundError: "ENOENT ENODEV ENXIO ESRCH",
    AlreadyExistsError: "EEXIST",
    PermissionDeniedError: "EPERM EACCES EROFS",
    FailedPreconditionError: "ENOTEMPTY EISDIR ENOTDIR EBADF EBUSY EPIPE",
    UnavailableError: "EAGAIN EINTR ENOLCK ECONNRESET",
    InvalidArgumentError: "EINVAL ENAMETOOLONG EILSEQ ESPIPE",
    ResourceExhaustedError: "ENOSPC EDQUOT EMFILE ENFILE EMLINK ENOMEM",
    OutOfRangeError: "EFBIG EOVERFLOW ERANGE",
    UnimplementedError: "ENOSYS ENOTSUP EXDEV",
    DeadlineExceededError: "ETIMEDOUT",
    CancelledError: "ECANCELED",
    AbortedError: "EDEADLK ESTALE",
}
_BY_ERRNO = {getattr(errno, name): kind for kind, names in _ERRNO_NAMES.items() for name in names.split()}


def from_errno(number: int, path: str) -> OpError:
    """Returns the status that an error number stands for, reading `<path>; <strerror>`."""
    return _BY_ERRNO.get(number, UnknownError)(f"{path}; {os.strerror(number)}")


def from_os_error(error: OSError, path: str) -> OpError:
    """Returns the status for an `OSError` that an operation on `path` raised."""
    return from_errno(error.errno, path) if error.errno else UnknownError(f"{path}; {error}")


class os_errors:
    """A `with` block that turns an `OSError` into the status for `path`."""

    __slots__ = ("_path",)

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            raise from_os_error(error, self._path) from None
