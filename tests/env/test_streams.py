"""`GFile` as an `io` stream."""

import csv
import gc
import gzip
import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.env.conftest import READABLE, WRITABLE, on, read, write
from tinflow_env import errors, gfile, registry
from tinflow_env.gfile import GFile

SEEKABLE = [kind for kind in WRITABLE if kind != "plugin"]


@on(*WRITABLE)
def test_libraries_accept_it(location):
    array = np.arange(30_000).reshape(100, -1)
    with GFile(location / "a.npz", "wb") as file:
        np.savez(file, x=array)
    with GFile(location / "a.npz", "rb") as file:
        np.testing.assert_array_equal(np.load(file)["x"], array)

    with GFile(location / "stream", "wb") as file:
        np.save(file, array)
        pickle.dump({"x": array}, file, protocol=5)
        pickle.dump("last", file, protocol=0)
    with GFile(location / "stream", "rb") as file:
        np.testing.assert_array_equal(np.load(file), array)
        np.testing.assert_array_equal(pickle.load(file)["x"], array)
        assert pickle.load(file) == "last"

    rows = [["é", "two\nlines"], ["a,b", ""]]
    with GFile(location / "a.csv", "w") as file:
        csv.writer(file).writerows(rows)
    with GFile(location / "a.csv") as file:
        assert list(csv.reader(file)) == rows

    with GFile(location / "a.gz", "wb") as file, gzip.open(file, "wt") as text:
        json.dump(rows, text)
    with GFile(location / "a.gz", "rb") as file, gzip.open(file) as text:
        assert json.load(text) == rows


@on(*WRITABLE)
@pytest.mark.parametrize("mode", ["wb", "ab"])
@pytest.mark.parametrize("names", [[], ["a", "b"]])
def test_zipfile(location, mode, names):
    with GFile(location / "a.zip", mode) as file, zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, name * 50_000)
    with GFile(location / "a.zip", "rb") as file, zipfile.ZipFile(file) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {n: n.encode() * 50_000 for n in names}


def test_kinds_of_stream(tmp_path):
    with GFile(tmp_path / "f", "w") as text, GFile(tmp_path / "f", "br") as binary:
        assert isinstance(text, GFile) and isinstance(text, io.TextIOBase) and text.encoding == "utf-8"
        assert isinstance(binary, GFile) and isinstance(binary, io.BufferedIOBase)
        assert (text.name, text.mode, text.writable(), text.readable()) == (tmp_path / "f", "w", True, False)
        assert (text.write("é\n"), text.write(b"bytes too"), text.tell()) == (2, 9, 12)
        text.flush()
        assert io.TextIOWrapper(binary, "utf-8").read() == "é\nbytes too"


@pytest.mark.parametrize("mode", ["", "x", "rw", "rt", "bb", "rbb", "+", "w++"])
def test_bad_mode_touches_nothing(tmp_path, mode):
    with pytest.raises(errors.InvalidArgumentError):
        GFile(tmp_path / "f", mode)
    with pytest.raises(errors.InvalidArgumentError):
        gfile.atomic_write(tmp_path / "f", "a")
    assert not list(tmp_path.iterdir())


@on(*WRITABLE)
def test_wrong_direction(location):
    with GFile(location.put("file")) as reader, GFile(location / "other", "w") as writer:
        for action in lambda: reader.write("x"), reader.truncate, writer.read, writer.readline, writer.__iter__:
            with pytest.raises(errors.PermissionDeniedError):
                action()


@on(*WRITABLE)
def test_opening_takes_effect_without_a_write(location):
    with pytest.raises(errors.NotFoundError):
        GFile(location / "missing")
    for path in location / "new", location.put("old"):
        GFile(path, "w").close()
        assert read(path) == b""


@on(*SEEKABLE)
def test_update_modes(location):
    path = location.put("file", b"0123456789")
    with GFile(path, "r+") as file:
        assert file.read(2) == "01"
        file.write("ab")
        assert file.read(2) == "45"
    assert read(path) == b"01ab456789"
    with GFile(path, "a+") as file:
        assert file.tell() == 10
        file.seek(0)
        assert file.read(2) == "01"
        file.write("!")
    assert read(path) == b"01ab456789!"
    with GFile(path, "w+") as file:
        file.write("new")
        file.seek(0)
        assert file.read() == "new"
    with pytest.raises(errors.NotFoundError):
        GFile(location / "missing", "r+")


@on("plugin")
def test_writing_in_place_is_refused_where_it_cannot_work(location):
    path = location.put("file")
    with pytest.raises(errors.UnimplementedError):
        GFile(path, "r+")
    with GFile(path, "a+") as file:
        assert (file.tell(), file.write("!"), file.size()) == (4, 1, 5)
    assert read(path) == b"data!"


@on(*WRITABLE)
def test_use_after_close(location):
    with GFile(location / "file", "w") as file:
        file.write("a\nb\nc\nd\n")
    file.close()
    for action in lambda: file.write("x"), file.read, file.tell, file.flush, file.size, file.__enter__:
        with pytest.raises(errors.FailedPreconditionError):
            action()
    assert file.closed and read(location / "file") == b"a\nb\nc\nd\n"
    with GFile(location / "file") as file:
        lines = iter(file)
        assert [next(lines), next(lines)] == ["a\n", "b\n"]
    with pytest.raises(errors.FailedPreconditionError):
        next(lines)


@on(*READABLE)
def test_positions_of_a_reader(location):
    with GFile(location.put("file", b"0123456789"), "rb") as file:
        assert [file.seek(4), file.seek(2, 1), file.seek(-1, 2), file.seek(position=7)] == [4, 6, 9, 7]
        assert [file.size(), file.read(1 << 60), file.read(1), file.read(), file.seek(10)] == [10, b"789", b"", b"", 10]
        for arguments in (-1,), (-11, 2), (0, 3):
            with pytest.raises(errors.InvalidArgumentError):
                file.seek(*arguments)
        with pytest.raises(errors.OutOfRangeError):
            file.seek(11)
        assert file.tell() == 10


@on(*SEEKABLE)
def test_positions_of_a_writer(location):
    with GFile(location / "file", "wb") as file:
        file.write(b"0123")
        file.seek(1)
        file.write(b"x")
        file.seek(2, 2)
        file.write(b"yz")
        assert file.size() == 8
        file.truncate(7)
    with GFile(location / "file", "ab") as file:
        assert (file.tell(), file.seekable()) == (7, False)
        with pytest.raises(errors.UnimplementedError):
            file.seek(0)
    assert read(location / "file") == b"0x23\0\0y"


@on(*READABLE)
def test_line_endings(location):
    data = "a\r\nb\rc\n\r\r\n\x0b\x85\u2028\nlast\r".encode()
    path = location.put("file", data)
    text = ["a\n", "b\rc\n", "\r\n", "\x0b\x85\u2028\n", "last\r"]
    for mode, lines in ("rb", io.BytesIO(data).readlines()), ("r", text):
        for collect in list, GFile.readlines, lambda file: [file.readline() for _ in range(5)]:
            with GFile(path, mode) as file:
                assert collect(file) == lines
    with GFile(path) as file:
        assert file.read() == data.decode()


def test_text_read_finishes_a_split_character():
    write("ram://split", "aé☃😀b".encode())
    with GFile("ram://split") as file:
        pieces = [(file.read(1), file.tell()) for _ in range(6)]
    assert pieces == [("a", 1), ("é", 3), ("☃", 6), ("😀", 10), ("b", 11), ("", 11)]


def test_lines_before_a_bad_byte_are_served():
    write("ram://bad", b"good\n" * 1000 + b"\xff\n")
    lines = []
    with pytest.raises(UnicodeDecodeError), GFile("ram://bad") as file:
        for line in file:
            lines.append(line)
    assert len(lines) == 1000


STEPS = st.lists(
    st.tuples(st.sampled_from(["loop", "loop", "readline", "read", "seek", "write", "tell"]), st.integers(0, 40)),
    max_size=30,
)


CONTENTS = st.lists(st.sampled_from(["a", "b" * 30, "\r", "\n", "\r\n" * 9, "c\n" * 30]), max_size=40).map("".join)


@on("local", "ram")
@given(content=CONTENTS, mode=st.sampled_from(["r", "rb", "r+", "r+b", "a+b"]), steps=STEPS)
def test_any_mix_of_calls_acts_like_a_file_in_memory(location, content, mode, steps):
    write(location / "mix", content.encode())
    model = io.BytesIO(content.encode())
    model.seek(0, 2 if "a" in mode else 0)

    def expected(data, line=True):
        return data if "b" in mode else (data.replace(b"\r\n", b"\n") if line else data).decode()

    with GFile(location / "mix", mode) as file:
        lines = iter(file)
        for step, n in steps:
            if step == "loop":
                for _ in range(n):
                    if line := model.readline():
                        assert next(lines) == expected(line)
            elif step == "readline":
                assert file.readline() == expected(model.readline())
            elif step == "read":
                assert file.read(n) == expected(model.read(n), line=False)
            elif step == "seek":
                assert file.seek(min(n, len(content))) == model.seek(min(n, len(content)))
            elif step == "write" and "+" in mode:
                model.seek(0, 2 if "a" in mode else 1)
                assert file.write(b"w\n" * n) == model.write(b"w\n" * n)
            else:
                assert file.tell() == model.tell()
    assert read(location / "mix") == model.getvalue()


def test_tell_inside_a_long_loop(tmp_path):
    lines = [f"é{number}\r\n".encode() for number in range(30_000)]
    (tmp_path / "f").write_bytes(b"".join(lines))
    with GFile(tmp_path / "f") as file:
        positions = [file.tell() for number, _ in enumerate(file, 1) if number % 9000 == 0]
    assert positions == [len(b"".join(lines[:end])) for end in (9000, 18_000, 27_000)]


def test_local_writer_dropped_in_a_cycle_keeps_its_data(tmp_path, monkeypatch):
    # A collection during the opening makes the GFile older than its parts, which are then finalized before it.
    resolve = registry.resolve
    monkeypatch.setattr(registry, "resolve", lambda path: (gc.collect(0), resolve(path))[1])
    cycle = [GFile(tmp_path / "f", "w")]
    cycle.append(cycle)
    cycle[0].write("kept")
    del cycle
    gc.collect()
    assert (tmp_path / "f").read_text() == "kept"


def test_local_writer_left_open_at_exit_keeps_its_data(tmp_path):
    script = (
        "import sys; from tinflow_env import gfile; f = gfile.GFile(sys.argv[1], 'w'); g = lambda: f; f.write('kept')"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "f"], capture_output=True, check=True)
    assert (result.stderr, (tmp_path / "f").read_text()) == (b"", "kept")
