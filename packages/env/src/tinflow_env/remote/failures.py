"""Statuses for the exceptions of the clients."""

from __future__ import annotations

from tinflow_env import errors
from tinflow_env.errors import OpError

_BY_HTTP_STATUS: dict[int, type[OpError]] = {
    400: errors.InvalidArgumentError,
    401: errors.UnauthenticatedError,
    403: errors.PermissionDeniedError,
    404: errors.NotFoundError,
    405: errors.UnimplementedError,
    408: errors.DeadlineExceededError,
    409: errors.AbortedError,
    410: errors.NotFoundError,
    412: errors.AbortedError,
    413: errors.ResourceExhaustedError,
    416: errors.AbortedError,  # Every range was within the file when it was opened.
    429: errors.ResourceExhaustedError,
    501: errors.UnimplementedError,
    507: errors.ResourceExhaustedError,
}


def for_http_status(status: int) -> type[OpError]:
    """Returns the class for an HTTP status that reports a failure."""
    return _BY_HTTP_STATUS.get(status, errors.UnavailableError if status >= 500 else errors.UnknownError)


def explain(error: BaseException) -> type[OpError]:
    """Returns the class for one of the exceptions that every client can raise."""
    import aiohttp

    match error:
        case aiohttp.ClientResponseError(status=status):
            return for_http_status(status)
        case TimeoutError():
            return errors.DeadlineExceededError
        case aiohttp.ClientConnectionError() | aiohttp.ClientPayloadError() | ConnectionError():
            return errors.UnavailableError
        case FileNotFoundError():
            return errors.NotFoundError
        case PermissionError():
            return errors.PermissionDeniedError
        case ValueError():
            return errors.InvalidArgumentError
    return errors.UnknownError
