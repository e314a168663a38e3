"""`http://` and `https://`, for reading."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from tinflow_env import paths
from tinflow_env.descriptors import DescriptorFile, open_nameless
from tinflow_env.errors import AbortedError, UnimplementedError
from tinflow_env.filesystem import FileStatistics
from tinflow_env.handles import RandomAccessFile, WritableFile
from tinflow_env.remote import failures
from tinflow_env.remote.bridge import Entry, RemoteFileSystem

T = TypeVar("T")

_URL_PUNCTUATION = "%/:=&?~+!$,;'@()*[]"


class _Signature(NamedTuple):
    #: Whether the server sends ranges, with a validator that shows whether they are of the same version.
    serves_ranges: bool
    #: Whether the headers gave the file's length. If not, the entry's `length` is a placeholder.
    has_length: bool
    validator: tuple[str | None, ...]
    #: `None` with a strong ETag. Without one two versions can look alike, so each opening gets a value of its own.
    opening: object


class HttpFileSystem(RemoteFileSystem):
    """Files on web servers, whose paths are their URLs. Keyword arguments go to fsspec's `HTTPFileSystem`.

    Requests use the client's session directly. Its own calls report every failure as a missing file, and take a
    whole file for the range that they asked for.
    """

    extra = "http"

    def _connect(self, options: dict[str, Any]) -> Any:
        client = self._import("fsspec.implementations.http").HTTPFileSystem
        session = {"timeout": self._make_idle_timeout(), "trust_env": True, **options.pop("client_kwargs", {})}
        # Decoding and encoding a URL again would break the signature of a signed one.
        return client(client_kwargs=session, **{**options, "encoded": True})

    def translate_name(self, uri: str) -> str:
        address, mark, query = uri.partition("#")[0].partition("?")
        scheme, host, path = paths.parse_uri(address)
        # A name from a listing may hold spaces or accents; what is already percent-encoded stays as it is.
        rest = quote(paths.clean(path) + mark + query, _URL_PUNCTUATION, errors="surrogateescape")
        return f"{scheme}://{host}{rest}"

    def _uri(self, path: str) -> str:
        # Messages end up in logs, and a query or a user's name can hold a secret.
        scheme, host, rest = paths.parse_uri(path.partition("?")[0])
        return f"{scheme}://{host.rpartition('@')[2]}{rest}"

    def stat(self, path: str) -> FileStatistics:
        entry = self._entry(path)
        if entry.statistics.is_directory or entry.signature.has_length:
            return entry.statistics
        return entry.statistics._replace(length=self._stream_body(path, lambda chunk: None))

    def open_random_access(self, path: str) -> RandomAccessFile:
        file = self._open(path)
        return file if file.entry().signature.serves_ranges else self._download_whole(path)

    def open_copy_source(self, path: str) -> RandomAccessFile:
        # Tools that preserve modification times can give two versions the same Last-Modified.
        file = self._open(path)
        signature = file.entry().signature
        return file if signature.serves_ranges and signature.opening is None else self._download_whole(path)

    def open_atomic(self, path: str) -> WritableFile:
        raise UnimplementedError(f"cannot write {self._uri(path)}: HTTP is for reading only")

    open_writable = open_appendable = open_atomic

    def _describe(self, path: str) -> Entry:
        async def describe() -> Entry:
            # Not HEAD, which signed URLs refuse and which does not show whether ranges really work.
            async with self._get(path, {"Range": "bytes=0-0"}) as response:
                if response.url.raw_path == self._client.encode_url(path).raw_path + "/":
                    return Entry(path, FileStatistics(0, 0, True), None)  # Servers send a folder to `name/`.
                if response.status != 416:  # An empty file has no first byte.
                    self._check(response, path)
                total = response.headers.get("Content-Range", "").rpartition("/")[2]
                is_range = response.status == 206 and total.isdecimal() and not _is_encoded(response)
                if is_range:
                    await response.read()  # Frees the connection for the next request.
                length = int(total) if is_range else _get_stated_length(response)
                serves_ranges = is_range and (_has_strong_etag(response) or _has_strong_mtime(response))
                opening = None if _has_strong_etag(response) else object()
                signature = _Signature(serves_ranges, length is not None, _validator(response), opening)
                mtime_nsec = _parse_date(response, "Last-Modified") * 10**9
                return Entry(path, FileStatistics(length or 0, mtime_nsec, False), signature)

        return self._run(describe())

    def _download(self, entry: Entry, start: int, end: int) -> bytes:
        async def download() -> bytes:
            async with self._get(entry.path, {"Range": f"bytes={start}-{end - 1}"}) as response:
                self._check(response, entry.path)
                expected = f"bytes {start}-{end - 1}/{entry.statistics.length}", entry.signature.validator
                if (response.headers.get("Content-Range"), _validator(response)) != expected:
                    raise AbortedError("the server sent another version or range")
                return await response.read()

        return self._run(download())

    def _download_whole(self, path: str) -> DescriptorFile:
        with contextlib.ExitStack() as undo:
            file = undo.enter_context(DescriptorFile(*open_nameless(self._uri(path))))
            self._stream_body(path, file.append)
            undo.pop_all()
        return file

    def _stream_body(self, path: str, consume: Callable[[bytes], None]) -> int:
        """Downloads `path` in one request, passes each chunk to `consume`, and returns the number of bytes."""

        async def download() -> int:
            byte_count = 0
            async with self._get(path, {}) as response:
                self._check(response, path)
                async for chunk in response.content.iter_any():
                    consume(chunk)
                    byte_count += len(chunk)
            return byte_count

        with self._request(path):
            return self._run(download())

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        from fsspec.asyn import sync

        return sync(self._client.loop, lambda: coroutine)

    @contextlib.asynccontextmanager
    async def _get(self, url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
        client = self._client
        options = {name: value for name, value in client.kwargs.items() if name != "headers"}
        headers = {**client.kwargs.get("headers", {}), "Accept-Encoding": "identity", **headers}
        session = await client.set_session()
        async with session.get(client.encode_url(url), headers=headers, **options) as response:
            yield response

    def _check(self, response: Any, path: str) -> None:
        if response.status >= 300:
            raise failures.for_http_status(response.status)(
                f"{self._uri(path)}; HTTP {response.status} {response.reason}"
            )


def _is_encoded(response: Any) -> bool:
    """Returns whether the body is compressed, so that the lengths in the headers are not the file's."""
    return response.headers.get("Content-Encoding", "identity") != "identity"


def _get_stated_length(response: Any) -> int | None:
    """Returns the file's length from a response that has no usable range, or `None` if the headers omit it."""
    if response.status == 416:
        return 0
    return response.content_length if response.status == 200 and not _is_encoded(response) else None


def _has_strong_etag(response: Any) -> bool:
    return response.headers.get("ETag", "").startswith('"')


def _has_strong_mtime(response: Any) -> bool:
    """Returns whether Last-Modified is before the current second, so that the next write must change it."""
    is_past = _parse_date(response, "Last-Modified") < _parse_date(response, "Date")
    return is_past and "Last-Modified" in response.headers


def _validator(response: Any) -> tuple[str | None, ...]:
    names = ["ETag"] if _has_strong_etag(response) else ["ETag", "Last-Modified"]
    return tuple(map(response.headers.get, names))


def _parse_date(response: Any, header: str) -> int:
    """Returns a date header in seconds since the epoch, or 0 if it is missing or malformed."""
    try:
        return int(parsedate_to_datetime(response.headers.get(header)).timestamp())
    except ValueError:
        return 0
