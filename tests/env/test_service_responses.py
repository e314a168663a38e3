"""Responses of the real S3 and GCS that their emulators never send."""

import json
import re
import threading

import pytest

from tests.env import servers
from tests.env.conftest import OBJECT_STORES, on, read, write
from tinflow_env import errors, gfile, registry
from tinflow_env.remote import bridge


@on(*OBJECT_STORES)
def test_directory_whose_first_pages_are_empty(location):
    location.put("run/file")

    def intercept(method, path, headers):
        if not ("list-type" in path or path.partition("?")[0].rstrip("/").endswith("/o")):
            return None
        if "oken=last" in path:
            first_page = re.sub(r"(continuation-token|pageToken)=last", "", path)
            response, body = servers.request(location.proxy.upstream, method, first_page, headers=dict(headers))
            return response.status, body
        token = "last" if "oken=empty" in path else "empty"
        if location.kind == "gs":
            return 200, json.dumps({"kind": "storage#objects", "nextPageToken": token}).encode()
        page = f"<KeyCount>0</KeyCount><IsTruncated>true</IsTruncated><NextContinuationToken>{token}"
        return 200, f"<ListBucketResult>{page}</NextContinuationToken></ListBucketResult>".encode()

    location.proxy.intercept = intercept
    directory = location / "run"
    assert (gfile.exists(directory), gfile.isdir(directory), gfile.listdir(directory)) == (True, True, ["file"])
    assert not gfile.exists(location / "missing")
    gfile.rmtree(directory)
    assert not gfile.exists(location / "run/file")


@on("s3")
@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (400, "ExpiredToken", errors.UnauthenticatedError),
        (403, "InvalidAccessKeyId", errors.UnauthenticatedError),
        (403, "SignatureDoesNotMatch", errors.UnauthenticatedError),
        (403, "AccessDenied", errors.PermissionDeniedError),
    ],
)
def test_error_code_is_found_although_head_has_no_body(location, status, code, expected):
    location.proxy.intercept = lambda *request: (status, f"<Error><Code>{code}</Code></Error>".encode())
    for function in gfile.exists, gfile.isdir, gfile.stat, gfile.listdir, gfile.remove, gfile.makedirs, read:
        with pytest.raises(expected):
            function(location / "file")
    with pytest.raises(expected):
        gfile.exists(f"s3://{servers.BUCKET}")


@on("gs")
def test_empty_bucket_with_a_role_that_covers_only_objects(location):
    def intercept(method, path, headers):
        resource = path.partition("?")[0].rstrip("/")
        if method == "GET" and resource.endswith(f"/b/{servers.BUCKET}/o"):
            return 200, b'{"kind": "storage#objects"}'
        return (403, b"") if resource.count("/") == 4 else None

    location.proxy.intercept = intercept
    assert gfile.isdir(f"gs://{servers.BUCKET}")
    write(location / "run/file", b"data")
    assert read(location / "run/file") == b"data"


@on("gs", "http")
def test_silent_server_is_a_timeout(location, monkeypatch):
    monkeypatch.setattr(bridge, "_IDLE_SECONDS", 0.05)
    registry.unregister(location.kind)
    has_ended = threading.Event()
    location.proxy.refuse = lambda method, path: has_ended.wait(60) and 503
    try:
        with pytest.raises(errors.DeadlineExceededError):
            gfile.exists(f"gs://{servers.BUCKET}" if location.kind == "gs" else location / "file")
    finally:
        has_ended.set()
        registry.unregister(location.kind)
