"""Web servers whose headers omit a length or a version."""

import gzip
import itertools
from http.server import BaseHTTPRequestHandler

import pytest

from tests.env import servers
from tests.env.conftest import read
from tinflow_env import errors, files, gfile

DATA = bytes(range(251)) * 1000


def serve_responses(respond):
    """Returns a server that answers each GET with the status, headers and body from `respond(request_headers)`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def log_message(self, *args):
            pass

        def do_GET(self):
            status, headers, body = respond(self.headers)
            self.send_response(status)
            for name, value in {**headers, "Connection": "close"}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    return servers.Server(Handler)


def respond_chunked(request_headers):
    return 200, {"Transfer-Encoding": "chunked"}, b"%x\r\n%s\r\n0\r\n\r\n" % (len(DATA), DATA)


def respond_until_close(request_headers):
    return 200, {}, DATA


def respond_compressed(request_headers):
    body = gzip.compress(DATA)
    return 200, {"Content-Encoding": "gzip", "Content-Length": len(body)}, body


def respond_with_unknown_total(request_headers):
    if "Range" in request_headers:
        return 206, {"Content-Range": "bytes 0-0/*", "Content-Length": 1}, DATA[:1]
    return respond_chunked(request_headers)


@pytest.mark.parametrize(
    "respond", [respond_chunked, respond_until_close, respond_compressed, respond_with_unknown_total]
)
def test_length_is_correct_when_headers_omit_it(environment, respond):
    with serve_responses(respond) as server:
        url = f"{server.url}/file"
        assert gfile.stat(url).length == len(DATA)
        with files.open_random_access(url) as file:
            assert (file.size(), file.read(1000, 5)) == (len(DATA), DATA[1000:1005])
        with gfile.GFile(url, "rb") as file:
            assert (file.size(), file.read()) == (len(DATA), DATA)


def test_exists_and_isdir_do_not_download_a_file_of_unknown_length(environment):
    ranges = []

    def respond(request_headers):
        ranges.append(request_headers["Range"])
        return respond_chunked(request_headers)

    with serve_responses(respond) as server:
        assert gfile.exists(f"{server.url}/file") and not gfile.isdir(f"{server.url}/file")
    assert ranges == ["bytes=0-0"] * 2


def serve_changing_file(make_validators):
    """Returns a server with ranges whose file changes after each request, while its length stays the same."""
    versions = itertools.count(1)

    def respond(request_headers):
        version, size = next(versions), 9 << 20
        headers = make_validators(version)
        if "Range" not in request_headers:
            return 200, {**headers, "Content-Length": size}, bytes([version]) * size
        first, last = map(int, request_headers["Range"].removeprefix("bytes=").split("-"))
        body = bytes([version]) * (last + 1 - first)
        return 206, {**headers, "Content-Range": f"bytes {first}-{last}/{size}", "Content-Length": len(body)}, body

    return serve_responses(respond)


PAST, FUTURE = "Mon, 01 Jan 2001 00:00:00 GMT", "Fri, 01 Jan 2100 00:00:00 GMT"
WEAK_VALIDATORS = [{}, {"ETag": 'W/"same"'}, {"Last-Modified": FUTURE}]


@pytest.mark.parametrize("validators", [*WEAK_VALIDATORS, {"Last-Modified": PAST}])
def test_copy_is_one_version_without_a_strong_etag(environment, tmp_path, validators):
    with serve_changing_file(lambda version: validators) as server:
        gfile.copy(f"{server.url}/file", tmp_path / "target")
    assert read(tmp_path / "target") == bytes([2]) * (9 << 20)


@pytest.mark.parametrize("validators", WEAK_VALIDATORS)
def test_reader_is_one_version_without_a_strong_validator(environment, validators):
    with serve_changing_file(lambda version: validators) as server, files.open_random_access(f"{server.url}/f") as file:
        assert file.read(0, 1) == file.read(8 << 20, 1)


@pytest.mark.parametrize(
    "make_validators",
    [
        lambda version: {"ETag": f'"{version}"'},
        lambda version: {"ETag": 'W/"same"', "Last-Modified": f"Mon, 01 Jan 2001 00:00:0{version} GMT"},
    ],
)
def test_reader_detects_a_change_with_a_strong_validator(environment, make_validators):
    with serve_changing_file(make_validators) as server, pytest.raises(errors.AbortedError, match="changed"):
        read(f"{server.url}/file")
