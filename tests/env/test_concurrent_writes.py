"""Copies, renames and appends while another writer changes the same file."""

import json
import os
import urllib.parse

import pytest

from tests.env import servers
from tests.env.conftest import OBJECT_STORES, READABLE, on, read, write
from tinflow_env import errors, gfile, registry
from tinflow_env.descriptors import DescriptorFile
from tinflow_env.remote import s3

SIZE = 11 << 20
PRECONDITION_FAILED = 412, b"<Error><Code>PreconditionFailed</Code></Error>"


def parse_query(path):
    return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(path).query))


def get_signature(location, name):
    """Returns an object's ETag or generation, bypassing the proxy."""
    key = registry.resolve(location / name)[1].partition("/")[2]
    if location.kind == "s3":
        headers = {"Authorization": "AWS testing:testing"}
        response, _ = servers.request(location.proxy.upstream, "HEAD", f"/{servers.BUCKET}/{key}", headers=headers)
        return response.getheader("ETag")
    path = f"/storage/v1/b/{servers.BUCKET}/o/{urllib.parse.quote(key, safe='')}"
    response, body = servers.request(location.proxy.upstream, "GET", path)
    return json.loads(body)["generation"] if response.status == 200 else "0"


def overwrite_before(location, is_trigger, name, data):
    """Stores `data` before the first request that `is_trigger` accepts, and enforces what the emulators ignore."""
    pending = [data]

    def intercept(method, path, headers):
        if pending and is_trigger(method, path):
            location.put(name, pending.pop())
        query = parse_query(path)
        for expected, failure in [
            (headers["x-amz-copy-source-if-match"], PRECONDITION_FAILED),
            (headers["If-Match"], PRECONDITION_FAILED),
            (query.get("ifGenerationMatch"), (412, b"")),
            (query.get("sourceGeneration") or query.get("generation"), (404, b"")),
        ]:
            if expected and expected != get_signature(location, name):
                return failure
        return None

    location.proxy.intercept = intercept


def is_write(method, path):
    return method in ("PUT", "POST")


def has_unfinished_upload(location):
    headers = {"Authorization": "AWS testing:testing"}
    response, body = servers.request(location.proxy.upstream, "GET", f"/{servers.BUCKET}?uploads", headers=headers)
    assert response.status == 200
    return f"<Key>{location.root.rpartition('/')[2]}/".encode() in body


@pytest.fixture
def small_copy_parts(monkeypatch):
    monkeypatch.setattr(s3, "_MAX_SINGLE_COPY_SIZE", 1 << 20)
    monkeypatch.setattr(s3, "_MIN_COPY_PART_SIZE", 5 << 20)


def run_after_first_chunk(monkeypatch, action):
    append, pending = DescriptorFile.append, [action]

    def append_then_act(file, data):
        append(file, data)
        if pending:
            pending.pop()()

    monkeypatch.setattr(DescriptorFile, "append", append_then_act)


@on(*(kind for kind in READABLE if kind != "plugin"))
def test_copy_to_disk_never_mixes_two_versions(location, tmp_path, monkeypatch):
    source = location.put("source", b"a" * SIZE)
    (tmp_path / "target").write_bytes(b"old")

    def overwrite_source():
        location.put("source", b"b" * SIZE)
        if location.kind == "gs":
            overwrite_before(location, lambda method, path: False, "source", b"")

    run_after_first_chunk(monkeypatch, overwrite_source)
    with pytest.raises(errors.AbortedError):
        gfile.copy(source, tmp_path / "target", overwrite=True)
    assert read(tmp_path / "target") == b"old"


@on("local", "s3")
@pytest.mark.parametrize("change", ["append", "replace", "overwrite"])
def test_copy_of_a_local_file_that_changes(location, tmp_path, monkeypatch, change):
    source = tmp_path / "source"
    source.write_bytes(b"a" * SIZE)

    def change_source():
        if change == "replace":
            os.unlink(source)
        with open(source, "r+b" if change == "overwrite" else "ab") as file:
            file.write(b"b" * SIZE)

    run_after_first_chunk(monkeypatch, change_source)
    if change == "overwrite":
        with pytest.raises(errors.AbortedError, match="overwritten"):
            gfile.copy(source, location / "target")
        assert not gfile.exists(location / "target")
    else:
        gfile.copy(source, location / "target")
        assert read(location / "target") == b"a" * SIZE + b"b" * SIZE * (change == "append")


@on(*OBJECT_STORES)
@pytest.mark.parametrize("move", [gfile.copy, gfile.rename])
def test_server_side_copy_requires_the_version_that_it_saw(location, move):
    source = location.put("source", b"first")
    overwrite_before(location, is_write, "source", b"second")
    with pytest.raises(errors.AbortedError, match="source was changed"):
        move(source, location / "target")
    assert (gfile.listdir(location.root), read(source)) == (["source"], b"second")


@on("s3")
def test_multipart_copy_keeps_content_and_metadata_within_the_part_limit(location, small_copy_parts, monkeypatch):
    monkeypatch.setattr(s3, "_MAX_PARTS", 2)
    system, path = registry.resolve(location.root)
    data = bytes(range(251)) * 45_001
    system._client.pipe_file(f"{path}/source", data, ContentType="text/csv", Metadata={"step": "7"})
    gfile.copy(location / "source", location / "target")
    assert sum("partNumber" in path for _, path in location.proxy.requests) == 2
    headers = system._call("head_object", f"{path}/target")
    assert (headers["ContentType"], headers["Metadata"]) == ("text/csv", {"step": "7"})
    assert read(location / "target") == data


@on("s3")
@pytest.mark.parametrize("failure", ["changed", "changed, with preconditions ignored", "refused", "interrupted"])
def test_failed_multipart_copy_is_aborted(location, small_copy_parts, monkeypatch, failure):
    source, target = location.put("source", b"a" * SIZE), location.put("target", b"old")

    def is_second_part(method, path):
        return parse_query(path).get("partNumber") == "2"

    def interrupt(system, entry):
        raise KeyboardInterrupt

    if failure == "changed":
        overwrite_before(location, is_second_part, "source", b"b" * SIZE)
    elif failure == "refused":
        location.proxy.refuse = lambda method, path: 403 if is_second_part(method, path) else None
    elif failure == "interrupted":
        monkeypatch.setattr(s3.S3FileSystem, "_is_current", interrupt)
    else:
        location.proxy.refuse = lambda *request: is_second_part(*request) and not location.put("source", b"b" * SIZE)
    expected = {"refused": errors.PermissionDeniedError, "interrupted": KeyboardInterrupt}
    with pytest.raises(expected.get(failure, errors.AbortedError)):
        gfile.copy(source, target, overwrite=True)
    location.proxy.reset()
    assert (read(target), has_unfinished_upload(location)) == (b"old", False)


@on("s3")
def test_copy_that_times_out_is_repeated_in_parts(location, monkeypatch):
    monkeypatch.setattr(s3, "_MIN_COPY_PART_SIZE", 5 << 20)
    source = location.put("source", b"a" * SIZE)
    location.proxy.refuse = lambda method, path: 408 if method == "PUT" and "partNumber" not in path else None
    gfile.copy(source, location / "target")
    assert read(location / "target") == b"a" * SIZE


@on("gs")
def test_rewrite_in_several_calls_names_one_generation(location):
    source, queries = location.put("source"), []

    def intercept(method, path, headers):
        if method == "POST":
            queries.append(parse_query(path))
            return (200, b'{"done": false, "rewriteToken": "next"}') if len(queries) == 1 else None
        return None

    location.proxy.intercept = intercept
    gfile.copy(source, location / "target")
    generation = {"sourceGeneration": get_signature(location, "source")}
    assert queries == [generation, {**generation, "rewriteToken": "next"}]


@on(*OBJECT_STORES)
def test_rename_keeps_a_source_that_is_overwritten_after_the_copy(location):
    source = location.put("source", b"first")
    overwrite_before(location, lambda method, path: method == "DELETE", "source", b"second")
    gfile.rename(source, location / "target")
    location.proxy.reset()
    assert (read(source), read(location / "target")) == (b"second", b"first")


@on("s3")
def test_server_without_conditional_writes_and_deletes(location):
    path = location.put("file", b"old")
    location.proxy.intercept = lambda method, path, headers: method != "GET" and headers["If-Match"] and (501, b"")
    with gfile.GFile(path, "a") as file:
        file.write(" new")
    gfile.rename(path, location / "target")
    assert (gfile.listdir(location.root), read(location / "target")) == (["target"], b"old new")


@on("local", "ram", *OBJECT_STORES)
@pytest.mark.parametrize("initial", [b"", b"old "])
def test_overlapping_appends_keep_the_data_of_both(location, initial):
    path = location.put("file", initial) if initial else location / "file"
    with gfile.GFile(path, "a") as outer, gfile.GFile(path, "a") as inner:
        inner.write("one ")
        outer.write("one two")
    assert read(path) == initial + b"one one two"


@on(*OBJECT_STORES)
@pytest.mark.parametrize("size", [10, SIZE], ids=["one request", "in parts"])
def test_append_that_loses_a_race_is_applied_to_the_new_version(location, size):
    path = location.put("file", b"old")
    with gfile.GFile(path, "ab") as file:
        file.write(b"x" * size)
        overwrite_before(location, is_write, "file", b"old, other")
    assert read(path) == b"old, other" + b"x" * size


@on(*OBJECT_STORES)
def test_append_whose_response_was_lost_is_not_repeated(location):
    path = location.put("file", b"old")
    overwrite_before(location, is_write, "file", b"old new")
    with pytest.raises(errors.AbortedError, match="already has the appended bytes"), gfile.GFile(path, "a") as file:
        file.write(" new")
    assert read(path) == b"old new"


@on(*OBJECT_STORES)
@pytest.mark.parametrize("is_during_upload", [False, True])
def test_update_in_place_never_overwrites_another_writer(location, is_during_upload):
    path = location.put("file", b"old")
    with pytest.raises(errors.AbortedError, match=r"mode r\+"), gfile.GFile(path, "r+") as file:
        file.write("O")
        overwrite_before(location, is_write, "file", b"other") if is_during_upload else write(path, b"other")
    assert read(path) == b"other"


@on(*OBJECT_STORES)
def test_update_in_place_can_empty_a_file(location):
    with gfile.GFile(location.put("file"), "r+") as file:
        file.truncate(0)
    assert read(location / "file") == b""
