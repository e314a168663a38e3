"""Writers that the program never closes: dropped, collected, inherited by a fork, or open at exit."""

import asyncio
import contextlib
import gc
import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import threading
import zipfile

import pytest

from tests.env import servers
from tests.env.conftest import OBJECT_STORES, WRITABLE, on, read
from tinflow_env import finalization, gfile, registry

HEADER = "import atexit, gc, os, sys, threading\nfrom tinflow_env import gfile\npath = sys.argv[1]\n"


def run_script(script, path):
    """Runs `script` with endpoints that are host names, which the clients resolve in an executor."""
    endpoints = {name: os.environ.get(name, "") for name in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST")}
    variables = {name: url.replace(servers.HOST, "localhost") for name, url in endpoints.items() if url}
    environment = {**os.environ, **variables, "no_proxy": "localhost"}
    # Python warns of a fork with threads, and Google's libraries of a Python version near its end of life.
    command = [sys.executable, "-Wignore::DeprecationWarning", "-Wignore::FutureWarning", "-c", HEADER + script, path]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def count_uploads(location):
    return sum(method in ("PUT", "POST") for method, _ in location.proxy.requests)


@pytest.fixture
def without_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def drop_in_cycle(file, data):
    file.write(data)
    cycle = [file]
    cycle.append(cycle)


@on(*WRITABLE)
@pytest.mark.parametrize(("mode", "expected"), [("w", b"new"), ("a", b"oldnew")])
def test_dropped_writer_stores_its_data(location, mode, expected):
    path = location.put("file", b"old")
    gfile.GFile(path, mode).write("new")
    assert location.kind not in OBJECT_STORES or count_uploads(location) > 0
    assert read(path) == expected


@on(*OBJECT_STORES)
def test_collected_writer_stores_its_data_before_the_collection_returns(location):
    drop_in_cycle(gfile.GFile(location / "file", "w"), "data")
    gc.collect()
    assert count_uploads(location) == 1
    assert read(location / "file") == b"data"


@on(*OBJECT_STORES)
@pytest.mark.parametrize("thread", ["event loop", "executor"])
@pytest.mark.parametrize("wrap", [lambda file: file, lambda file: io.TextIOWrapper(file, write_through=True)])
def test_writer_collected_on_an_io_thread_stores_its_data(location, thread, wrap, without_automatic_collection):
    async def collect():
        gc.collect() if thread == "event loop" else await asyncio.to_thread(gc.collect)

    drop_in_cycle(wrap(gfile.GFile(location / "file", "wb")), "data")
    asyncio.run_coroutine_threadsafe(collect(), registry.resolve(location.root)[0]._client.loop).result(timeout=20)
    assert read(location / "file") == b"data"


@on("s3")
def test_writer_collected_while_holding_a_lock_that_the_upload_needs(
    location, monkeypatch, without_automatic_collection
):
    monkeypatch.setattr(finalization, "_COLLECTION_TIMEOUT", 0.05)
    drop_in_cycle(gfile.GFile(location / "file", "w"), "data")
    lock = threading.Lock()

    def acquire_lock(method, path):
        with lock:
            pass

    location.proxy.refuse = acquire_lock
    with lock:
        gc.collect()
    assert read(location / "file") == b"data"


@on("s3")
def test_dropping_the_last_reference_waits_for_the_whole_upload(location, monkeypatch):
    monkeypatch.setattr(finalization, "_COLLECTION_TIMEOUT", 0)
    gfile.GFile(location / "file", "w").write("data")
    assert (count_uploads(location), finalization._pending_closes) == (1, set())


@on(*OBJECT_STORES)
def test_failed_upload_of_a_dropped_writer_is_reported(location):
    file = gfile.GFile(location / "file", "w")
    file.write("data")
    location.proxy.refuse = lambda method, path: 403
    with pytest.warns(RuntimeWarning, match="was not written: PermissionDeniedError"):
        del file


@on(*OBJECT_STORES)
def test_failed_request_does_not_keep_a_dropped_writer_alive(location, without_automatic_collection):
    def write_and_return():
        file = gfile.GFile(location / "new/file", "w")
        file.write("data")
        assert not gfile.exists(location / "missing")

    write_and_return()
    assert read(location / "new/file") == b"data"


@on(*WRITABLE)
def test_dropped_atomic_writer_aborts_with_a_warning(location):
    path = location.put("file", b"old")
    with pytest.warns(RuntimeWarning, match="never closed"):
        gfile.atomic_write(path).write(b"part")
    assert read(path) == b"old"


EXIT_SCRIPTS = {
    "global": "file = gfile.GFile(path, 'w'); file.write('data')",
    "cycle": "gc.disable(); cycle = [gfile.GFile(path, 'w')]; cycle += [cycle]; cycle[0].write('data'); del cycle",
    "written by an earlier atexit callback": """
atexit.register(lambda: file.write('ta'))
file = gfile.GFile(path, 'w'); file.write('da'); sys.exit()
""",
    "dropped by a thread that outlives the main thread": """
def write_later():
    threading.main_thread().join()
    gfile.GFile(path, 'w').write('data')
gfile.exists(path); threading.Thread(target=write_later).start()
""",
    "inherited by a child": """
file = gfile.GFile(path, 'w'); file.write('da')
for drop in 'pass', 'del file', 'file.cycle = file; del file; gc.collect()':
    if not os.fork():
        exec(drop); sys.exit()
    assert os.wait()[1] == 0
file.write('ta')
""",
}


@on(*OBJECT_STORES)
@pytest.mark.parametrize("case", EXIT_SCRIPTS)
def test_writer_that_is_open_at_exit_is_uploaded_once(location, case):
    result = run_script(EXIT_SCRIPTS[case], location / "file")
    assert (result.returncode, result.stderr, count_uploads(location)) == (0, "", 1), result.stderr
    assert read(location / "file") == b"data"


@on("local", "s3")
@pytest.mark.parametrize(
    ("script", "decode"),
    [
        ("file = io.TextIOWrapper(gfile.GFile(path, 'wb')); file.write('data')", bytes),
        ("file = gzip.open(gfile.GFile(path, 'wb'), 'wt'); file.write('data')", gzip.decompress),
        (
            "file = zipfile.ZipFile(gfile.GFile(path, 'wb'), 'w'); file.writestr('name', 'data')",
            lambda content: zipfile.ZipFile(io.BytesIO(content)).read("name"),
        ),
    ],
    ids=["text", "gzip", "zip"],
)
def test_wrapper_that_is_open_at_exit_is_closed_first(location, script, decode):
    assert run_script(f"import gzip, io, zipfile; {script}", location / "file").stderr == ""
    assert decode(read(location / "file")) == b"data"


@on("s3")
@pytest.mark.skipif((3, 12) <= sys.version_info < (3, 12, 3), reason="cannot start the child's event loop at exit")
def test_child_that_writes_to_an_inherited_writer_stores_it(location):
    script = """
file = gfile.GFile(path, 'w'); file.write('da')
if os.fork():
    os._exit(os.wait()[1] != 0)
file.write('ta')
"""
    assert run_script(script, location / "file").returncode == 0
    assert read(location / "file") == b"data"


@on("s3")
def test_uncaught_exception_aborts_open_writers(location):
    result = run_script("file = gfile.GFile(path, 'w'); file.write('part'); 1 / 0", location.put("file", b"old"))
    assert "was not written: an exception ended the program" in result.stderr
    assert read(location / "file") == b"old"


@on("s3")
def test_unfinished_with_block_of_a_daemon_thread_is_not_published(location):
    script = """
has_written = threading.Event()
def write_forever():
    with gfile.GFile(path, 'w') as file:
        file.write('part'); has_written.set(); threading.Event().wait()
threading.Thread(target=write_forever, daemon=True).start(); has_written.wait()
"""
    assert run_script(script, location.put("file", b"old")).returncode == 0
    assert read(location / "file") == b"old"


def test_child_leaves_the_named_temporary_file_of_an_atomic_writer(tmp_path):
    script = """
vars(os).pop('O_TMPFILE', None)
with gfile.atomic_write(path) as file:
    file.write('data')
    if not os.fork():
        sys.exit()
    os.wait()
"""
    result = run_script(script, tmp_path / "file")
    assert (result.stderr, (tmp_path / "file").read_text()) == ("", "data")


def write_and_raise(path):
    file = gfile.GFile(path, "w")
    file.write("part")
    raise ValueError


def catch_unnamed(function):
    try:
        function()
    except (TypeError, ValueError):
        return


def catch_named(function):
    try:
        function()
    except (TypeError, ValueError) as error:
        assert error.__traceback__


def catch_with_suppress(function):
    with contextlib.suppress(TypeError, ValueError):
        function()


def catch_with_pytest(function):
    with pytest.raises((TypeError, ValueError)):
        function()


FAILING_WRITES = {
    "local variable": write_and_raise,
    "json.dump": lambda path: json.dump({"good": 1, "bad": object()}, gfile.GFile(path, "w")),
    "pickle.dump": lambda path: pickle.dump(threading.Lock(), gfile.GFile(path, "wb")),
    "argument of write": lambda path: gfile.GFile(path, "w").write(json.dumps(object())),
    "write": lambda path: gfile.GFile(path, "w").write(None),
    "writelines": lambda path: gfile.GFile(path, "w").writelines(["part", None]),
}


@on("s3")
@pytest.mark.parametrize("catch", [catch_unnamed, catch_named, catch_with_suppress, catch_with_pytest])
@pytest.mark.parametrize("case", FAILING_WRITES)
def test_writer_abandoned_by_a_handled_exception_aborts(location, case, catch):
    path = location.put("file", b"old")
    with pytest.warns(RuntimeWarning, match="was not written"):
        catch(lambda: FAILING_WRITES[case](path))
    assert read(path) == b"old"


def write_inside_handler(path):
    try:
        raise ValueError
    except ValueError:
        gfile.GFile(path, "w").write("data")


def write_and_return_from_handler(path):
    file = gfile.GFile(path, "w")
    try:
        raise ValueError
    except ValueError as error:
        file.write("data")
        return str(error)


def write_and_rebind_after_handler(path):
    file = gfile.GFile(path, "w")
    file.write("data")
    try:
        raise ValueError
    except ValueError:
        assert not file.closed
    file = None


@on("s3")
@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (write_inside_handler, b"data"),
        (write_and_return_from_handler, b"data"),
        (write_and_rebind_after_handler, b"data"),
        (lambda path: gfile.GFile(path, "w").write(""), b""),
        (lambda path: gfile.GFile(path, "w").writelines([]), b""),
        (lambda path: gfile.GFile(path, "r+").truncate(1), b"o"),
        (lambda path: json.dump([1], gfile.GFile(path, "w")), b"[1]"),
        (lambda path: pickle.dump([1], gfile.GFile(path, "wb")), pickle.dumps([1])),
    ],
)
def test_writer_dropped_by_normal_control_flow_stores_its_data(location, write, expected):
    path = location.put("file", b"old")
    write(path)
    assert read(path) == expected


FAILING_SCRIPTS = {
    "interrupt": "save(KeyboardInterrupt)",
    "handler at module level": "try: save(ValueError)\nexcept ValueError as error: pass",
    "thread": "thread = threading.Thread(target=save, args=[ValueError]); thread.start(); thread.join()",
    "process": "import multiprocessing as mp; mp.get_context('fork').Process(target=save, args=[ValueError]).start()",
}


@on("s3")
@pytest.mark.parametrize("case", FAILING_SCRIPTS)
def test_exception_in_a_script_aborts_the_writer(location, case):
    definition = "def save(error):\n    file = gfile.GFile(path, 'w'); file.write('part'); raise error\n"
    result = run_script(definition + FAILING_SCRIPTS[case], location.put("file", b"old"))
    assert read(location / "file") == b"old"
    assert "was not written: an exception" in result.stderr
