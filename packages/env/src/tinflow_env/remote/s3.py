"""`s3://`, through s3fs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import Any

from tinflow_env import errors
from tinflow_env.remote import failures
from tinflow_env.remote.bridge import Entry
from tinflow_env.remote.store import ObjectStore, make_directory_entry, make_object_entry

_MIN_PART_SIZE = 5 << 20
_MAX_PARTS = 10_000
_PARALLEL_PARTS = 2
_MAX_SINGLE_COPY_SIZE = 5 << 30
_MIN_COPY_PART_SIZE = 64 << 20
# CopyObject keeps these, and a multipart copy must be given them.
_COPIED_HEADERS = (
    "CacheControl",
    "ContentDisposition",
    "ContentEncoding",
    "ContentLanguage",
    "ContentType",
    "Expires",
    "Metadata",
)
# The codes whose HTTP status would mislead.
_BY_CODE: dict[str, type[errors.OpError]] = {
    "ExpiredToken": errors.UnauthenticatedError,
    "InvalidAccessKeyId": errors.UnauthenticatedError,
    "InvalidToken": errors.UnauthenticatedError,
    "NoSuchUpload": errors.AbortedError,
    "SignatureDoesNotMatch": errors.UnauthenticatedError,
    "TokenRefreshRequired": errors.UnauthenticatedError,
}


class S3FileSystem(ObjectStore):
    """Amazon S3 and the servers that speak its protocol. Keyword arguments go to `s3fs.S3FileSystem`."""

    scheme = extra = "s3"

    def _connect(self, options: dict[str, Any]) -> Any:
        return self._import("s3fs").S3FileSystem(**options)

    def translate_name(self, uri: str) -> str:
        if "?versionId=" in uri:
            # s3fs would cut the key there, and read, write or delete another object.
            raise errors.InvalidArgumentError(f"{uri}: a key cannot hold '?versionId='")
        return super().translate_name(uri)

    def _describe(self, path: str) -> Entry:
        try:
            if "/" not in path:
                self._call("head_bucket", path)
                return make_directory_entry(path)
            headers = self._call("head_object", path)
        except (errors.NotFoundError, errors.PermissionDeniedError, errors.InvalidArgumentError):
            # The response to HEAD has no body, and so no error code. If the credentials are at fault, as when a token
            # has expired, the listing fails too and gives the code.
            if self._has_children(path):
                return make_directory_entry(path)
            raise
        return make_object_entry(path, headers["ContentLength"], headers["LastModified"], headers.get("ETag"))

    def _has_children(self, path: str) -> bool:
        """Returns whether any key lies below `path`. A page of a listing can be empty without being the last."""
        prefix = f"{path}/".partition("/")[2]
        page = self._call("list_objects_v2", path, Prefix=prefix, Delimiter="/", MaxKeys=1)
        while not (page.get("Contents") or page.get("CommonPrefixes")):
            if not (token := page.get("NextContinuationToken")):
                return False
            page = self._call("list_objects_v2", path, Prefix=prefix, Delimiter="/", ContinuationToken=token)
        return True

    def _download(self, entry: Entry, start: int, end: int) -> bytes:
        from s3fs.core import _fetch_range

        # The one call of s3fs that both retries a broken transfer and can be tied to a version.
        bucket, key = entry.path.split("/", 1)
        return _fetch_range(self._client, bucket, key, None, start, end, req_kw=_make_precondition(entry))

    def _upload(self, local_path: str, path: str) -> None:
        part_size = _choose_part_size(os.path.getsize(local_path), _MIN_PART_SIZE)
        self._client.put_file(local_path, path, chunksize=part_size, max_concurrency=_PARALLEL_PARTS)

    def _upload_conditionally(self, local_path: str, path: str, expected: Entry | None) -> None:
        # s3fs's `put_file` drops IfMatch from a multipart upload.
        precondition = {"IfNoneMatch": "*"} if expected is None else _make_precondition(expected)
        size = os.path.getsize(local_path)
        part_size = _choose_part_size(size, _MIN_PART_SIZE)
        with open(local_path, "rb") as file:
            if size <= part_size:
                self._call("put_object", path, Body=file.read(), **precondition)
            else:
                parts = ({"Body": file.read(part_size)} for _ in range(0, size, part_size))
                self._write_multipart(path, "upload_part", parts, {}, precondition)

    def _copy_version(self, source: Entry, target: str) -> None:
        # s3fs's `cp_file` reads each part from whichever version is current, and never aborts its upload.
        bucket, key = source.path.split("/", 1)
        origin = {"CopySource": {"Bucket": bucket, "Key": key}, **_make_precondition(source, "CopySourceIfMatch")}
        size = source.statistics.length
        if size <= _MAX_SINGLE_COPY_SIZE:
            try:
                self._call("copy_object", target, **origin)
                return
            except errors.DeadlineExceededError:  # Some servers send nothing until the whole object is copied.
                if size <= _MIN_COPY_PART_SIZE:
                    raise

        def iterate_parts() -> Iterable[dict[str, Any]]:
            part_size = _choose_part_size(size, _MIN_COPY_PART_SIZE)
            for start in range(0, size, part_size):
                yield {**origin, "CopySourceRange": f"bytes={start}-{min(start + part_size, size) - 1}"}
            if not self._is_current(source):
                raise errors.AbortedError(f"{self._uri(source.path)} no longer has the ETag {source.signature}")

        headers = self._call("head_object", source.path)
        metadata = {name: headers[name] for name in _COPIED_HEADERS if name in headers}
        self._write_multipart(target, "upload_part_copy", iterate_parts(), metadata, {})

    def _write_multipart(
        self,
        path: str,
        operation: str,
        parts: Iterable[dict[str, Any]],
        metadata: dict[str, Any],
        precondition: dict[str, Any],
    ) -> None:
        """Creates an object by calling `operation` with each item of `parts`. Any failure aborts the upload."""
        upload_id = self._call("create_multipart_upload", path, **metadata)["UploadId"]
        try:
            completed = []
            for number, parameters in enumerate(parts, 1):
                response = self._call(operation, path, UploadId=upload_id, PartNumber=number, **parameters)
                completed.append({"PartNumber": number, "ETag": response.get("CopyPartResult", response)["ETag"]})
            manifest = {"Parts": completed}
            self._call("complete_multipart_upload", path, UploadId=upload_id, MultipartUpload=manifest, **precondition)
        except BaseException:
            with contextlib.suppress(errors.OpError):
                self._call("abort_multipart_upload", path, UploadId=upload_id)
            raise

    def _delete_version(self, entry: Entry) -> None:
        self._call("delete_object", entry.path, **_make_precondition(entry))

    def _call(self, operation: str, path: str, **parameters: Any) -> dict[str, Any]:
        """Calls an operation of the S3 API. s3fs adds the user's options, and omits `Key` where it does not apply."""
        bucket, _, key = path.partition("/")
        with self._request(path):
            return self._client.call_s3(operation, self._client.req_kw, Bucket=bucket, Key=key, **parameters)

    def _explain(self, error: BaseException) -> type[errors.OpError]:
        from botocore import exceptions

        # s3fs wraps the server's answer in an OSError that says less.
        match error.__cause__ if isinstance(error.__cause__, exceptions.ClientError) else error:
            case exceptions.ClientError(response=response):
                if kind := _BY_CODE.get(response.get("Error", {}).get("Code")):
                    return kind
                return failures.for_http_status(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
            case exceptions.NoCredentialsError() | exceptions.PartialCredentialsError() | exceptions.ProfileNotFound():
                return errors.UnauthenticatedError
            case exceptions.ParamValidationError():
                return errors.InvalidArgumentError
            case exceptions.ConnectTimeoutError() | exceptions.ReadTimeoutError():
                return errors.DeadlineExceededError
            case exceptions.ConnectionError() | exceptions.HTTPClientError() | exceptions.IncompleteReadError():
                return errors.UnavailableError
        return super()._explain(error)


def _make_precondition(entry: Entry, parameter: str = "IfMatch") -> dict[str, Any]:
    return {parameter: entry.signature} if entry.signature else {}


def _choose_part_size(size: int, min_part_size: int) -> int:
    """Returns a part size that divides `size` bytes into at most `_MAX_PARTS` parts."""
    return max(min_part_size, -(-size // _MAX_PARTS))
