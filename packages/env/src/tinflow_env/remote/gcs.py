"""`gs://`, through gcsfs."""

from __future__ import annotations

import os
from typing import Any

from tinflow_env import errors
from tinflow_env.remote import failures
from tinflow_env.remote.bridge import Entry
from tinflow_env.remote.store import ObjectStore, make_directory_entry, make_object_entry

_PART_SIZE = 4 << 20


class GcsFileSystem(ObjectStore):
    """Google Cloud Storage. Keyword arguments go to `gcsfs.GCSFileSystem`."""

    scheme = extra = "gs"

    def _connect(self, options: dict[str, Any]) -> Any:
        if os.environ.get("STORAGE_EMULATOR_HOST", "default") not in ("", "default"):
            options.setdefault("token", "anon")  # Real credentials are not for an emulator to see.
        if "timeout" not in (options.get("session_kwargs") or {}):  # gcsfs before 2026.12 has no default.
            options.setdefault("requests_timeout", self._make_idle_timeout())
        # The package's default class is experimental, and asks Google over gRPC what kind each bucket is.
        return self._import("gcsfs").core.GCSFileSystem(**options)

    def _describe(self, path: str) -> Entry:
        if "/" not in path:
            self._check_bucket(path)
            return make_directory_entry(path)
        info = self._client.info(path)
        if info["type"] == "directory":
            return make_directory_entry(path)
        return make_object_entry(path, info["size"], info["mtime"], info["generation"])

    def _check_bucket(self, bucket: str) -> None:
        """Raises unless `bucket` exists. gcsfs's `info` reports an empty bucket as missing to an object-only role."""
        try:
            with self._request(bucket):
                self._client.call("GET", "b/{}", bucket)
        except errors.PermissionDeniedError:
            self._client.call("GET", "b/{}/o", bucket, maxResults=1)

    def _download(self, entry: Entry, start: int, end: int) -> bytes:
        return self._client.cat_file(entry.path, start=start, end=end, generation=entry.signature)

    def _upload(self, local_path: str, path: str) -> None:
        self._client.put_file(local_path, path, chunksize=_PART_SIZE)

    def _upload_conditionally(self, local_path: str, path: str, expected: Entry | None) -> None:
        # gcsfs before 2026.12 cannot make an upload depend on a generation.
        bucket, key = path.split("/", 1)
        size = os.path.getsize(local_path)
        url = self._client.base.replace("/storage/v1/", "/upload/storage/v1/") + "b/{}/o"
        parameters = {"uploadType": "resumable", "ifGenerationMatch": expected.signature if expected else "0"}
        content_type = {"X-Upload-Content-Type": "application/octet-stream"}
        session, _ = self._client.call("POST", url, bucket, json={"name": key}, headers=content_type, **parameters)
        offset = 0
        with open(local_path, "rb") as file:
            while True:
                file.seek(offset)
                part = file.read(_PART_SIZE)
                byte_range = f"{offset}-{offset + len(part) - 1}" if part else "*"
                headers = {"Content-Range": f"bytes {byte_range}/{size}", "Content-Type": "application/octet-stream"}
                progress, resource = self._client.call("PUT", session["Location"], data=part, headers=headers)
                if resource:
                    return
                # The server may have stored less than it was sent.
                stored_size = int(progress.get("Range", "bytes=0--1").split("-", 1)[1]) + 1
                if stored_size <= offset:
                    raise errors.UnavailableError(f"{self._uri(path)}; the upload stopped at byte {offset} of {size}")
                offset = stored_size

    def _copy_version(self, source: Entry, target: str) -> None:
        names = [*source.path.split("/", 1), *target.split("/", 1)]
        progress: dict[str, Any] = {"done": False}
        while not progress["done"]:  # Nothing is visible at `target` before the last call.
            progress = self._client.call(
                "POST",
                "b/{}/o/{}/rewriteTo/b/{}/o/{}",
                *names,
                headers={"Content-Type": "application/json"},
                json_out=True,
                sourceGeneration=source.signature,
                rewriteToken=progress.get("rewriteToken"),
            )

    def _delete_version(self, entry: Entry) -> None:
        self._client.call("DELETE", "b/{}/o/{}", *entry.path.split("/", 1), ifGenerationMatch=entry.signature)

    def _explain(self, error: BaseException) -> type[errors.OpError]:
        from gcsfs.retry import HttpError
        from google.auth.exceptions import GoogleAuthError, TransportError
        from requests import RequestException

        match error:
            case HttpError(code=int(status)):
                return failures.for_http_status(status)
            case TransportError() | RequestException():
                return errors.UnavailableError
            case GoogleAuthError():
                return errors.UnauthenticatedError
            case FileExistsError():  # All that is kept of a 412.
                return errors.AbortedError
            case OSError(args=[str(message)]) if message.startswith("Forbidden"):  # All that is kept of a 403.
                return errors.PermissionDeniedError
        return super()._explain(error)
