"""Servers on 127.0.0.1 that stand in for S3, GCS and the web, and a proxy that breaks them on request."""

import contextlib
import hashlib
import http.client
import json
import logging
import socket
import socketserver
import subprocess
import sys
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"
BUCKET = "bucket"

_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_MAX_ATTEMPTS": "1",
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "no_proxy": HOST,
}


def isolate(environ):
    """Keeps the clients away from this machine's real settings and from metadata servers."""
    for name in [name for name in environ if name.startswith(("AWS_", "FSSPEC_", "GOOGLE_", "TINFLOW_CACHE_"))]:
        del environ[name]
    environ.update(_SETTINGS)


def request(port, method, path, body=b"", headers=None):
    """Returns the response and its body."""
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response, response.read()


@contextlib.contextmanager
def _program(kind):
    """Runs this file's `main` in a process of its own, and yields the port that it listens on."""
    command = [sys.executable, __file__, kind]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


@contextlib.contextmanager
def s3_server():
    """Yields the port of an S3 server that has one bucket."""
    with _program("s3") as port:
        assert request(port, "PUT", f"/{BUCKET}")[0].status == 200
        yield port


def gcs_server():
    """Yields the port of a GCS emulator that has one bucket."""
    return _program("gcs")


def main(kind):
    logging.disable()
    if kind == "s3":
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        server = make_server(HOST, 0, create_backend_app("s3"), threaded=True)
    else:
        from gcp_storage_emulator.handlers.buckets import create_bucket
        from gcp_storage_emulator.server import RequestHandler
        from gcp_storage_emulator.storage import Storage

        storage = Storage(use_memory_fs=True)
        storage._write_config_to_file = lambda: None  # It would save its whole index after every change.
        create_bucket(BUCKET, storage)
        socketserver.TCPServer.request_queue_size = 64
        server = socketserver.TCPServer((HOST, 0), lambda *args: RequestHandler(storage, *args))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_address[1], flush=True)
    sys.stdin.read()  # Ends with the parent, however that ends.


class Server(ThreadingHTTPServer):
    """Serves from a thread while its `with` block runs."""

    request_queue_size = 64

    def __init__(self, handler):
        super().__init__((HOST, 0), handler)
        self.port = self.server_address[1]
        self.url = f"http://{HOST}:{self.port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def web_server(directory, *, ranges=True, etags=True):
    """Serves a directory. Without `ranges` this is the standard library's server, which ignores them."""

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=directory)

        def log_message(self, *args):
            pass

        def do_GET(self):
            path = Path(self.translate_path(self.path))
            if not (ranges and path.is_file() and "Range" in self.headers):
                return super().do_GET()
            data = path.read_bytes()
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            part = data[first : last + 1]
            self.send_response(206 if part else 416)
            span = f"{first}-{first + len(part) - 1}" if part else "*"
            self.send_header("Content-Range", f"bytes {span}/{len(data)}")
            self.send_header("Content-Length", len(part))
            self.send_header("Last-Modified", self.date_time_string(path.stat().st_mtime))
            if etags:
                self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
            self.end_headers()
            return self.wfile.write(part)

    return Server(Handler)


class Proxy(Server):
    """Stands before a server, records its requests, and fails in the ways that a test sets.

    It also splits GCS listings into pages, as the real service does and the emulator does not.
    """

    def __init__(self, upstream):
        super().__init__(_Forwarder)
        self.upstream = upstream
        self.reset()

    def reset(self):
        self.requests = []
        #: The byte ranges asked for. A client may also ask about a file at any time, from a task of its own.
        self.ranges = []
        #: Given a method and a path, returns an HTTP status to answer with, or None.
        self.refuse = lambda method, path: None
        #: The server dies in the middle of the body that takes it past this many bytes, in either direction.
        self.bytes_to_live = float("inf")
        #: Whether it is back for the next request.
        self.restarts = False
        self.deaths = 0
        #: Given a method, a path and the headers, returns a status and a body to answer with, or None.
        self.intercept = lambda method, path, headers: None

    def survives(self, body):
        if len(body) > 4096:  # Contents, not talk about them.
            self.bytes_to_live -= len(body)
        if self.bytes_to_live >= 0:
            return True
        self.deaths += 1
        if self.restarts:
            self.bytes_to_live = float("inf")
        return False


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def forward(self):
        proxy = self.server
        proxy.requests.append((self.command, self.path))
        proxy.ranges += self.headers.get_all("Range", [])
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not proxy.survives(body):
            return self.hang_up()
        if status := proxy.refuse(self.command, self.path):
            headers, body = [], b""
        elif reply := proxy.intercept(self.command, self.path, self.headers):
            headers, (status, body) = [], reply
        else:
            forwarded = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            response, body = request(proxy.upstream, self.command, self.path, body, forwarded)
            status, headers, body = response.status, response.getheaders(), self.page(body)
        self.send_response_only(status)
        length = len(body)
        for name, value in headers:
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
            elif name.lower() == "content-length" and self.command == "HEAD":
                length = value
        self.send_header("Content-Length", length)
        self.end_headers()
        if proxy.survives(body):
            return self.wfile.write(b"" if self.command == "HEAD" else body)
        self.wfile.write(body[: len(body) // 2])
        return self.hang_up()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def page(self, body):
        url = urllib.parse.urlsplit(self.path)
        if url.path.rstrip("/") != f"/storage/v1/b/{BUCKET}/o" or not body:
            return body
        listing = json.loads(body)
        start = int(dict(urllib.parse.parse_qsl(url.query)).get("pageToken", 0))
        if len(listing["items"]) > start + 1000:
            listing["nextPageToken"] = str(start + 1000)
        listing["items"] = listing["items"][start : start + 1000]
        return json.dumps({**listing, "prefixes": []} if start else listing).encode()


if __name__ == "__main__":
    main(sys.argv[1])
