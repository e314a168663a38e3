"""Publishing to a real pypiserver on 127.0.0.1."""

import socket
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from ci.errors import Conflict, ReleaseError
from ci.publish import Publisher
from ci.rehearsal import local_index
from tests.ci.conftest import plant
from tests.wheels import needs_gcc

pytestmark = needs_gcc


@pytest.fixture
def index(tmp_path):
    with local_index(tmp_path / "index") as index:
        yield index


@pytest.fixture
def job(job_for):
    return plant(job_for("linux_x86,linux_arm64,nightly_upload", DATE="20270131"))


@pytest.fixture
def publisher(job_for):
    def publisher(indexes, password):
        job = job_for("linux_x86,linux_arm64,nightly_upload", DATE="20270131", INDEXES=indexes)
        return Publisher(job, {"TWINE_USERNAME": "ci", "TWINE_PASSWORD": password})

    return publisher


@contextmanager
def relay(answer):
    """Serves uploads on 127.0.0.1 with `answer(request, body)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            answer(self, self.rfile.read(int(self.headers["Content-Length"])))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.05])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
            thread.join()


def test_an_upload_cut_off_halfway_is_finished_by_a_rerun(job, index, publisher, capsys, monkeypatch):
    files = job.files()

    def cut_the_third_file(request, body):
        cut = files[2].name.encode() in body
        upstream = HTTPConnection(urlsplit(index.upload_url).netloc)
        upstream.request("POST", "/", body[: len(body) // 2] if cut else body, dict(request.headers))
        if not cut:
            request.send_response(upstream.getresponse().status)
            request.end_headers()
        upstream.close()

    with relay(cut_the_third_file) as url, pytest.raises(ReleaseError, match="only what is missing"):
        publisher(f"{url}|{index.simple_url}", index.password).upload()
    assert index.missing(files) == files[2:]
    assert all(file.name.startswith("toy_core") for file in files[:3])

    capsys.readouterr()
    rerun = publisher(index.upload_url, index.password)
    rerun.upload()
    rerun.upload()
    assert capsys.readouterr().out.split()[1::2] == [file.name for file in files[2:]]
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    rerun.check_install()

    plant(job, padding="  # other bytes")
    for step in (rerun.check_names_are_free, lambda: index.upload(files)):
        with pytest.raises(Conflict, match="different bytes"):
            step()


def test_a_wrong_password(job, index, publisher):
    with pytest.raises(ReleaseError, match="403") as error:
        publisher(index.upload_url, "hunter2").upload()
    assert "hunter2" not in str(error.value)
    assert index.missing(job.files()) == job.files()


def test_a_secret_that_a_server_echoes_stays_out_of_the_log(job, index, publisher):
    def echo(request, _):
        request.send_error(401, f"no hunter2 or {request.headers['Authorization']}")

    with relay(echo) as url, pytest.raises(ReleaseError, match=r"no \*\*\* or Basic \*\*\*"):
        publisher(f"{url}|{index.simple_url}", "hunter2").upload()


def test_an_index_that_is_down_does_not_hold_up_the_next(job, index, publisher):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        both = publisher(f"http://127.0.0.1:{closed.getsockname()[1]}/ {index.upload_url}", index.password)
        both.check_names_are_free()
        with pytest.raises(ReleaseError, match="cannot read"):
            both.upload()
    assert index.missing(job.files()) == []


@pytest.mark.parametrize(
    ("indexes", "password", "message"),
    [
        ("", "x", "set TINFLOW_CI_INDEXES"),
        ("https://index.invalid/", "", "TWINE_PASSWORD"),
        ("http://index.invalid/", "x", "must be an https URL"),
    ],
)
def test_what_would_fail_at_the_end_is_refused_at_the_start(publisher, indexes, password, message):
    with pytest.raises(ReleaseError, match=message):
        publisher(indexes, password).check_ready()


def test_builds_and_tests_do_not_inherit_credentials(job):
    environ = {"TWINE_PASSWORD": "hunter2", "HOME": "/"}
    Publisher(job, environ)
    assert environ == {"HOME": "/"}
