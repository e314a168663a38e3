"""What only a server can do: fail, die, and be written to by someone else."""

import os
import subprocess
import sys

import pytest

from tests.env import servers
from tests.env.conftest import OBJECT_STORES, REMOTE, on, read, write
from tinflow_env import errors, files, gfile, registry
from tinflow_env.remote.s3 import S3FileSystem

BLOCK = 4 << 20
DATA = bytes(range(251)) * 1000


@on(*REMOTE)
def test_server_that_dies_in_a_download(location, tmp_path):
    path = location.put("file", DATA)
    target = tmp_path / "target"
    target.write_bytes(b"old")
    location.proxy.bytes_to_live = len(DATA) // 2
    with pytest.raises(errors.UnavailableError, match="file"):
        gfile.copy(path, target, overwrite=True)
    assert (os.listdir(tmp_path), target.read_bytes()) == (["target"], b"old")
    with pytest.raises(errors.UnavailableError):
        gfile.exists(path)
    location.proxy.reset()
    assert read(path) == DATA


@on("http")
@pytest.mark.parametrize(
    "take", [lambda file: file.read(100_000), gfile.GFile.read, gfile.GFile.readline, lambda file: b"".join(file)]
)
def test_failed_read_can_be_tried_again(location, take):
    with gfile.GFile(location.put("file", bytes(BLOCK - 50_000) + b"x" * 100_000), "rb") as file:
        file.seek(BLOCK - 50_001)
        file.read(1)
        location.proxy.refuse = lambda method, path: 503
        with pytest.raises(errors.UnavailableError):
            take(file)
        location.proxy.reset()
        assert take(file) == b"x" * 100_000


@on(*OBJECT_STORES)
def test_client_retries_a_broken_download(location):
    path = location.put("file", DATA)
    location.proxy.bytes_to_live, location.proxy.restarts = len(DATA) // 2, True
    assert read(path) == DATA
    assert location.proxy.deaths == 1


@on(*OBJECT_STORES)
@pytest.mark.parametrize("size", [100_000, 17 << 20], ids=["one request", "in parts"])
def test_server_that_dies_in_an_upload(location, size):
    path = location.put("file", b"old")
    location.proxy.bytes_to_live = size * 2 // 3
    with pytest.raises(errors.UnavailableError):
        write(path, bytes(size))
    location.proxy.reset()
    assert read(path) == b"old"


@on(*OBJECT_STORES)
@pytest.mark.parametrize("mode", ["wb", "ab", "r+b"])
def test_write_that_ends_in_an_exception_publishes_nothing(location, mode):
    path = location.put("file", b"old")
    with pytest.raises(ZeroDivisionError), gfile.GFile(path, mode) as file:
        file.write(DATA)
        file.flush()
        raise ZeroDivisionError
    assert read(path) == b"old"


@on(*REMOTE)
def test_small_reads_share_blocks_across_readers(location):
    path = location.put("file", DATA)
    assert read(path) == DATA
    with files.open_random_access(path) as file:
        location.proxy.ranges.clear()
        assert [file.read(offset, 1)[0] for offset in (200_000, 5, 251)] == [DATA[200_000], 5, 0]
        assert location.proxy.ranges == []
        registry.resolve(path)[0].flush_caches()
        file.read(0, 1)
        assert len(location.proxy.ranges) == 1


@on(*OBJECT_STORES)
@pytest.mark.parametrize("how", ["write", "copy", "rename"])
def test_open_reader_sees_a_write_through_the_api(location, how):
    path = location.put("file", b"old content")
    with gfile.GFile(path, "rb") as reader:
        assert reader.read(4) == b"old "
        if how == "write":
            write(path, b"new and longer")
        else:
            getattr(gfile, how)(location.put("other", b"new and longer"), path, overwrite=True)
        assert reader.read() == b"and longer"
        gfile.remove(path)
        reader.seek(0)
        with pytest.raises(errors.NotFoundError):
            reader.read()


@on("ram", *OBJECT_STORES)
def test_running_loop_sees_a_write_through_the_api(location):
    lines = []
    with gfile.GFile(location.put("file", b"old\n" * 100)) as file:
        for line in file:
            lines.append(line)
            if len(lines) == 50:
                write(file.name, b"new\n" * 100)
    assert lines == ["old\n"] * 50 + ["new\n"] * 50


@on(*REMOTE)
def test_reopening_sees_someone_elses_write(location):
    for content in b"one", b"two", b"three":
        assert read(location.put("file", content)) == content


@on(*OBJECT_STORES)
def test_listing_sees_someone_elses_write(location):
    assert (gfile.listdir(location.root), gfile.exists(location / "file")) == ([], False)
    location.put("file")
    assert (gfile.listdir(location.root), gfile.exists(location / "file")) == (["file"], True)


@on(*REMOTE)
def test_reader_never_mixes_two_versions(location):
    path = location.put("file", b"a" * (BLOCK + 10))
    with files.open_random_access(path) as file:
        assert file.read(0, 1) == b"a"
        location.put("file", b"b" * (BLOCK + 10))
        with files.open_random_access(path) as newer:
            assert newer.read(BLOCK, 1) == b"b"
        if location.kind == "gs":  # The emulator ignores the generation. The service has no such object any more.
            location.proxy.refuse = lambda method, path: 404 if "generation=" in path else None
        with pytest.raises(errors.AbortedError, match="changed"):
            file.read(BLOCK, 1)


@on(*REMOTE)
@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (401, errors.UnauthenticatedError),
        (403, errors.PermissionDeniedError),
        (429, errors.ResourceExhaustedError),
        (500, errors.UnavailableError),
        (502, errors.UnavailableError),
        (503, errors.UnavailableError),
    ],
)
def test_a_refusal_is_never_taken_for_a_missing_file(location, status, kind):
    location.proxy.refuse = lambda method, path: status
    calls = [gfile.exists, gfile.isdir, read]
    if location.kind != "http":
        calls += [
            gfile.listdir,
            gfile.rmtree,
            lambda path: gfile.glob(path + "/*"),
            lambda path: list(gfile.walk(path)),
        ]
    for function in calls:
        with pytest.raises(kind):
            function(location / "file")


@on("s3")
def test_credentials_that_can_only_write(location):
    location.proxy.refuse = lambda method, path: 403 if method in ("GET", "HEAD") else None
    write(location / "a/file", b"data")
    with pytest.raises(errors.PermissionDeniedError):  # Not knowing the old content, it must not replace it.
        gfile.GFile(location / "a/file", "ab")
    location.proxy.reset()
    assert read(location / "a/file") == b"data"


@on(*OBJECT_STORES)
def test_delete_recursively_carries_on_and_counts(location):
    for name in "top/a", "top/sub/locked", "top/sub/z", "top/other/b", "top2":
        location.put(name)
    location.proxy.refuse = lambda method, path: 403 if method == "DELETE" and "locked" in path else None
    system, path = registry.resolve(location / "top")
    left = system.delete_recursively(path)
    assert (left.files, left.directories, type(left.error)) == (1, 2, errors.PermissionDeniedError)
    assert gfile.glob(location / "**", recursive=True) == [
        location / name for name in ("top", "top/sub", "top/sub/locked", "top2")
    ]


@on(*OBJECT_STORES)
def test_rename_that_cannot_delete_takes_its_copy_back(location):
    location.put("source")
    location.proxy.refuse = lambda method, path: 403 if method == "DELETE" and "source" in path else None
    with pytest.raises(errors.PermissionDeniedError):
        gfile.rename(location / "source", location / "target")
    assert gfile.listdir(location.root) == ["source"]


@on("s3")
def test_keys_that_no_path_leads_to(location):
    for name in "d//x", "d/y":
        location.put(name)
    assert list(gfile.walk(location / "d")) == [(location / "d", [], ["y"])]
    gfile.rmtree(location / "d")
    assert gfile.listdir(location.root) == []
    with pytest.raises(errors.InvalidArgumentError):
        write(location / "y?versionId=1", b"")


@on(*OBJECT_STORES)
def test_buckets(location):
    bucket, missing = f"{location.kind}://{servers.BUCKET}", f"{location.kind}://missing"
    gfile.makedirs(bucket)
    assert gfile.isdir(bucket) and gfile.isdir(bucket + "/") and not gfile.exists(missing)
    assert location.root in gfile.glob(bucket + "/test*")
    assert registry.resolve(bucket + "/../other/x")[1] == f"{servers.BUCKET}/other/x"
    for function in gfile.makedirs, gfile.listdir, read, lambda path: write(path, b""):
        with pytest.raises(errors.NotFoundError):
            function(missing + "/file")
    with pytest.raises(errors.FailedPreconditionError):
        write(bucket, b"")
    with pytest.raises(errors.InvalidArgumentError):
        gfile.rmtree(f"{location.kind}://")


@on("s3")
def test_a_second_store_with_options_of_its_own(location):
    path = location.put("file").replace("s3://", "direct://")
    registry.register({"direct": lambda: S3FileSystem(endpoint_url=f"http://{servers.HOST}:{location.proxy.upstream}")})
    try:
        assert (read(path), location.proxy.requests) == (b"data", [])
    finally:
        registry.unregister("direct")


@on(*REMOTE)
def test_forked_child_reads_and_so_does_its_parent(location):
    script = """
import os, sys
from tinflow_env import gfile
read = lambda: gfile.GFile(sys.argv[1]).read()
assert read() == "data"
if not os.fork():
    os._exit(read() != "data")
assert os.wait()[1] == 0 and read() == "data"
"""
    subprocess.run([sys.executable, "-c", script, location.put("file")], check=True, timeout=120)


@pytest.mark.parametrize(("scheme", "module"), [("s3", "s3fs"), ("gs", "gcsfs"), ("http", "aiohttp")])
def test_missing_extra_gives_the_install_command(scheme, module, monkeypatch):
    registry.unregister(scheme)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(errors.UnimplementedError, match=rf"pip install 'tinflow-env\[{scheme}\]'"):
        registry.resolve(f"{scheme}://{servers.HOST}/file")


@on("http")
def test_cache_settings(location, monkeypatch):
    path = location.put("file", DATA)
    registry.unregister("http")
    monkeypatch.setenv("TINFLOW_CACHE_MAX_BYTES", "1GB")
    with pytest.raises(errors.InvalidArgumentError, match="TINFLOW_CACHE_MAX_BYTES"):
        read(path)
    monkeypatch.setenv("TINFLOW_CACHE_MAX_BYTES", "0")
    with files.open_random_access(path) as file:
        assert [file.read(1, 1), file.read(1, 1)] == [b"\1", b"\1"]
    registry.unregister("http")
    assert len(location.proxy.requests) == 3


def test_web_server_without_ranges(environment, tmp_path):
    (tmp_path / "a é").write_bytes(DATA)
    with servers.web_server(tmp_path, ranges=False) as server, servers.Proxy(server.port) as proxy:
        with gfile.GFile(f"{proxy.url}/a é", "rb") as file:
            file.seek(1000)
            assert (file.read(5), file.size()) == (DATA[1000:1005], len(DATA))
        assert gfile.stat(f"{proxy.url}/a%20%C3%A9").length == len(DATA)
        proxy.bytes_to_live = len(DATA) * 3 // 2
        with pytest.raises(errors.UnavailableError):
            read(f"{proxy.url}/a é")


def test_web_server_without_etags_is_not_trusted_across_openings(environment, tmp_path):
    with servers.web_server(tmp_path, etags=False) as server:
        for content in b"one", b"two":
            (tmp_path / "file").write_bytes(content)
            os.utime(tmp_path / "file", (0, 0))
            assert read(f"{server.url}/file") == content


@on("http")
def test_query_reaches_the_server_as_typed_and_stays_out_of_errors(location):
    query = "?signature=a%2Fb//../secret"
    assert read(location.put("file") + query) == b"data"
    assert all(path.endswith(query) for _, path in location.proxy.requests)
    with pytest.raises(errors.NotFoundError) as raised:
        read(location / "missing" + query)
    assert "secret" not in str(raised.value)
