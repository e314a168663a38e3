"""A scratch directory on each kind of file system."""

import asyncio
import contextlib
import dataclasses
import itertools
import os
import types
import urllib.parse
from collections.abc import Callable
from unittest import mock

import pytest

from tests.env import servers
from tinflow_env import gfile, registry

OBJECT_STORES = ["s3", "gs"]
REMOTE = [*OBJECT_STORES, "http"]
WRITABLE = ["local", "ram", "plugin", *OBJECT_STORES]
READABLE = [*WRITABLE, "http"]

_numbers = itertools.count()


def on(*kinds):
    """Runs a test that takes `location` once on each of these file systems."""
    return pytest.mark.parametrize("location", kinds, indirect=True)


def read(path):
    with gfile.GFile(path, "rb") as file:
        return file.read()


def write(path, data):
    with gfile.GFile(path, "wb") as file:
        file.write(data)


def install_plugin(directory, name, **schemes):
    """Writes what pip leaves behind for a distribution that declares these schemes."""
    info = directory / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    lines = [f"{scheme} = {target}" for scheme, target in schemes.items()]
    (info / "entry_points.txt").write_text("\n".join([f"[{registry.ENTRY_POINT_GROUP}]", *lines]))


@dataclasses.dataclass
class Location:
    """An empty directory. `location / name` is the URI of something in it."""

    kind: str
    root: str
    #: The same directory by a route that can write.
    writable_root: str
    proxy: servers.Proxy | None = None
    #: Stores an object as another program would, given its key and content.
    put_object: Callable[[str, bytes], None] | None = None

    def __truediv__(self, name):
        return f"{self.root}/{name}"

    def put(self, name, data=b"data"):
        """Creates a file, behind the API's back where there is a server. Returns its URI."""
        if self.put_object and data:  # The GCS emulator takes no empty body by that route.
            self.put_object(f"{self.root.rpartition('/')[2]}/{name}", data)
        else:
            gfile.makedirs(os.path.dirname(f"{self.writable_root}/{name}"))
            write(f"{self.writable_root}/{name}", data)
        return self / name

    def mkdir(self, name):
        gfile.makedirs(f"{self.writable_root}/{name}")
        return self / name


@pytest.fixture(scope="package")
def environment():
    with mock.patch.dict(os.environ), pytest.MonkeyPatch.context() as patch:
        servers.isolate(os.environ)
        yield patch


@contextlib.contextmanager
def _behind_proxy(server, scheme, environment, variable):
    with server as port, servers.Proxy(port) as proxy:
        environment.setenv(variable, proxy.url)
        yield proxy
        registry.unregister(scheme)


@pytest.fixture(scope="package")
def s3(environment):
    import s3fs

    environment.setattr(s3fs.S3FileSystem, "retries", 2)
    with _behind_proxy(servers.s3_server(), "s3", environment, "AWS_ENDPOINT_URL") as proxy:
        yield proxy


@pytest.fixture(scope="package")
def gs(environment):
    import gcsfs.retry

    # It retries as usual, without the half minute of waiting.
    environment.setattr(gcsfs.retry, "asyncio", types.SimpleNamespace(sleep=lambda seconds: asyncio.sleep(0)))
    with _behind_proxy(servers.gcs_server(), "gs", environment, "STORAGE_EMULATOR_HOST") as proxy:
        yield proxy


@pytest.fixture(scope="package")
def web_root(tmp_path_factory):
    return tmp_path_factory.mktemp("web")


@pytest.fixture(scope="package")
def http(environment, web_root):
    with servers.web_server(web_root) as server, servers.Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture(scope="package")
def plugin(environment, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install_plugin(site, "dict_files", plugin="tests.env.plugin:DictFileSystem")
    environment.syspath_prepend(site)
    yield
    registry.unregister("plugin")


@pytest.fixture
def location(request):
    kind = request.param
    name = f"test{next(_numbers)}"
    proxy = request.getfixturevalue(kind) if kind not in ("local", "ram") else None
    if kind == "local":
        root = f"{request.getfixturevalue('tmp_path')}/{name}"
    else:
        root = f"{proxy.url}/{name}" if kind == "http" else f"{kind}://{servers.BUCKET}/{name}"

    def put_object(key, data):
        key = urllib.parse.quote(key, safe="/" if kind == "s3" else "")
        method, path = {
            "s3": ("PUT", f"/{servers.BUCKET}/{key}"),
            "gs": ("POST", f"/upload/storage/v1/b/{servers.BUCKET}/o?uploadType=media&name={key}"),
        }[kind]
        headers = {"Content-Type": "application/octet-stream", "Authorization": "AWS testing:testing"}
        assert servers.request(proxy.upstream, method, path, data, headers)[0].status == 200

    writable_root = f"{request.getfixturevalue('web_root')}/{name}" if kind == "http" else root
    gfile.makedirs(writable_root)
    if proxy:
        proxy.reset()
    yield Location(kind, root, writable_root, proxy, put_object if kind in OBJECT_STORES else None)
    if proxy:
        proxy.reset()
