"""The contract of every file system."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.env.conftest import OBJECT_STORES, READABLE, WRITABLE, on, read, write
from tinflow_env import errors, files, gfile, registry
from tinflow_env.handles import EndOfFileError, Resource

OK = None
AE = errors.AlreadyExistsError
FP = errors.FailedPreconditionError
NF = errors.NotFoundError

STATES = ["file", "directory", "missing", "no/parent", "blocker/child"]
# The outcome for a path in each of those states. The directory is not empty.
READING = {
    "open_random_access": [OK, FP, NF, NF, FP],
    "open_memory_region": [OK, FP, NF, NF, FP],
    "path_exists": [OK, OK, NF, NF, FP],
    "stat": [OK, OK, NF, NF, FP],
    "is_directory": [OK, OK, NF, NF, FP],
    "get_file_size": [OK, FP, NF, NF, FP],
}
OTHERS = {
    "get_children": [FP, OK, NF, NF, FP],
    "open_writable": [OK, FP, OK, NF, FP],
    "open_appendable": [OK, FP, OK, NF, FP],
    "open_atomic": [OK, FP, OK, NF, FP],
    "create_dir": [AE, AE, OK, NF, FP],
    "recursively_create_dir": [FP, OK, OK, OK, FP],
    "delete_file": [OK, FP, NF, NF, FP],
    "delete_dir": [FP, FP, NF, NF, FP],
    "delete_recursively": [OK, OK, NF, NF, FP],
    "copy_file from": [OK, FP, NF, NF, FP],
    "copy_file to": [OK, FP, OK, NF, FP],
    "rename_file from": [OK, FP, NF, NF, FP],
    "rename_file to": [OK, FP, OK, NF, FP],
}


def call(operation, *uris):
    system = registry.resolve(uris[0])[0]
    return getattr(system, operation)(*map(system.translate_name, uris))


def outcome(location, operation, state):
    """Returns the class of the operation's error, having checked that a failed move changed nothing."""
    name, _, direction = operation.partition(" ")
    uris = [location / state]
    if direction:
        other = location.put("other", b"other")
        uris = [other, *uris] if direction == "to" else [*uris, other]
    try:
        result = call(name, *uris)
        if isinstance(result, Resource):
            result.close()
    except errors.OpError as error:
        assert not direction or read(other) == b"other"
        return type(error)
    if name == "delete_recursively":
        assert location.kind == "http" or result[:2] == ((0, 1) if result.error else (0, 0))
        return result.error and type(result.error)
    if direction:
        assert read(uris[1]) == (b"other" if direction == "to" else b"data")
        assert gfile.exists(uris[0]) == (name == "copy_file")
    return OK


@on(*READABLE)
@pytest.mark.parametrize("operation", [*READING, *OTHERS])
def test_outcome_in_each_state(location, operation):
    for name in "file", "directory/inside", "blocker":
        location.put(name)
    expected = dict(zip(STATES, (READING | OTHERS)[operation], strict=True))
    if location.kind in ("ram", *OBJECT_STORES):
        expected["no/parent"] = expected["missing"]  # Parents come into being with their children.
    found = {state: outcome(location, operation, state) for state in STATES}
    if location.kind == "http" and operation in OTHERS:
        assert errors.UnimplementedError in found.values()
        assert read(location / "file") == b"data"
    else:
        assert found == expected | ({"blocker/child": NF} if location.kind == "http" else {})


@on(*READABLE)
def test_stat(location):
    status = call("stat", location.put("file", b"12345"))
    assert (status.length, status.is_directory) == (5, False)
    assert location.kind == "plugin" or abs(status.mtime_nsec / 1e9 - time.time()) < 600
    assert call("get_file_size", location / "file") == 5
    assert call("is_directory", location / "file") is False
    assert call("is_directory", location.mkdir("empty")) is True


@on(*READABLE)
def test_paths_exist(location):
    system, path = registry.resolve(location.put("file"))
    present, absent = system.paths_exist([path, path + "x"])
    assert present is None and isinstance(absent, NF)
    assert not any(system.paths_exist([]))


@on(*READABLE)
def test_read_is_exact_or_out_of_range_with_the_rest(location):
    with files.open_random_access(location.put("file", b"0123456789")) as file:
        assert [file.read(2, 3), file.read(0, 10), file.read(10, 0)] == [b"234", b"0123456789", b""]
        for offset, n, rest in (7, 4, b"789"), (10, 1, b""), (99, 1, b""), (8, 1 << 60, b"89"):
            with pytest.raises(EndOfFileError) as raised:
                file.read(offset, n)
            assert (raised.value.data, raised.value.error_code) == (rest, errors.OUT_OF_RANGE)
        with pytest.raises(errors.InvalidArgumentError):
            file.read(-1, 1)


@on(*READABLE)
def test_threads_share_a_reader(location):
    data = bytes(range(256)) * 64
    with files.open_random_access(location.put("file", data)) as file, ThreadPoolExecutor(8) as pool:
        assert b"".join(pool.map(lambda offset: file.read(offset, 64), range(0, len(data), 64))) == data


@on(*READABLE)
def test_memory_region(location):
    with files.open_memory_region(location.put("file", b"region")) as region:
        assert (region.length, region.data.readonly) == (6, True)
        part = region.data[1:4]
    assert part == b"egi"
    assert read(location.put("empty", b"")) == b""
    with pytest.raises(errors.InvalidArgumentError):
        files.open_memory_region(location / "empty")


@on(*READABLE)
def test_paths_are_cleaned_as_text(location):
    location.put("a/f")
    assert read(location / "missing/../a//./f/") == b"data"


@on(*WRITABLE)
def test_writable_truncates_and_appendable_keeps(location):
    path = location.put("file", b"a long old content")
    with call("open_writable", path) as file:
        file.append(b"new")
        file.flush()
        file.sync()
        assert read(path) == b"new"
        file.append(b"er")
    with call("open_appendable", path) as file:
        file.append(b"!")
    assert read(path) == b"newer!"


@on(*WRITABLE)
def test_directories(location):
    call("recursively_create_dir", location / "a/b/c")
    call("create_dir", location / "a/empty")
    location.put("a/b/f")
    location.put("ab")
    assert sorted(call("get_children", location / "a")) == ["b", "empty"]
    assert call("get_children", location / "a/empty") == []
    call("delete_dir", location / "a/empty")
    assert call("scan_dir", location / "a/b") == (["c"], ["f"])
    assert call("get_children", location / "a") == ["b"]
    assert call("delete_recursively", location / "a") == (0, 0, None)
    assert call("get_children", location.root) == ["ab"]


@on(*WRITABLE)
def test_copy_or_rename_onto_itself_loses_nothing(location):
    path = location.put("file")
    with pytest.raises(FP):
        call("copy_file", path, location / "./file")
    call("rename_file", path, location / "./file")
    assert read(path) == b"data"


@on(*WRITABLE)
def test_awkward_names(location):
    names = ["a b", "é☃", "100%25", "a+b", "q?x=1", "n#1", "*", "[ab]", "a", ".hidden", "back\\slash"]
    for name in names:
        write(location / name, name.encode())
    assert gfile.listdir(location.root) == sorted(names)
    gfile.remove(location / "*")
    gfile.rmtree(location / "[ab]")
    gfile.rename(location / "n#1", location / "n#2")
    left = {name.replace("#1", "#2"): name.encode() for name in names if name not in ("*", "[ab]")}
    assert {name: read(location / name) for name in gfile.listdir(location.root)} == left


@on(*WRITABLE)
def test_listing_of_more_than_a_thousand(location):
    names = [f"{number:04}" for number in range(1010)]
    for name in names:
        location.put(f"many/{name}")
    location.put("many/sub/inner")
    assert gfile.listdir(location / "many") == [*names, "sub"]
    assert gfile.glob(location / "many/100[89]") == [location / "many/1008", location / "many/1009"]
    assert next(gfile.walk(location / "many")) == (location / "many", ["sub"], names)
    assert not location.proxy or any("token=" in path.lower() for _, path in location.proxy.requests)


@on(*WRITABLE)
def test_a_file_of_several_parts_round_trips(location, tmp_path):
    data = bytes(range(251)) * 45_000
    (tmp_path / "source").write_bytes(data)
    gfile.copy(tmp_path / "source", location / "large")
    gfile.copy(location / "large", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == data
    with files.open_random_access(location / "large") as file:
        assert file.read((4 << 20) - 5, 10) == data[(4 << 20) - 5 :][:10]


@on(*WRITABLE)
def test_atomic_write_is_all_or_nothing(location):
    path = location.put("file", b"old")
    for target in path, location / "new":
        with pytest.raises(KeyboardInterrupt), gfile.atomic_write(target) as file:
            file.write(b"x" * 100_000)
            file.flush()
            raise KeyboardInterrupt
    assert gfile.listdir(location.root) == ["file"]
    with gfile.atomic_write(path, "w") as file:
        file.write("né")
        file.flush()
        assert read(path) == b"old"
    assert read(path) == "né".encode()
    assert gfile.listdir(location.root) == ["file"]


@on(*WRITABLE)
def test_gfile_calls(location):
    file, directory = location.put("file"), location.mkdir("directory")
    assert [gfile.exists(path) for path in (file, directory, location / "no", file + "/x")] == [
        True,
        True,
        False,
        False,
    ]
    assert [gfile.isdir(path) for path in (file, directory, location / "no", file + "/x")] == [
        False,
        True,
        False,
        False,
    ]
    gfile.mkdir(directory)
    with pytest.raises(AE):  # TensorFlow reports success.
        gfile.mkdir(file)
    for function, path in (gfile.listdir, file), (gfile.listdir, file + "/x"), (gfile.rmtree, file + "/x"):
        with pytest.raises(NF):
            function(path)
    for function in gfile.copy, gfile.rename:
        for target in directory, location.put("taken"):
            with pytest.raises(AE):
                function(file, target)
    assert list(gfile.walk(file)) == list(gfile.walk(location / "no")) == []
    gfile.rmtree(file)
    assert gfile.listdir(location.root) == ["directory", "taken"]


@on(*WRITABLE)
def test_walk_and_glob(location):
    for name in "b/y.txt", "b/c/z.txt", "a.txt", ".dot":
        location.put(name)
    listings = [
        (location.root, ["b"], [".dot", "a.txt"]),
        (location / "b", ["c"], ["y.txt"]),
        (location / "b/c", [], ["z.txt"]),
    ]
    assert list(gfile.walk(location.root)) == listings
    assert list(gfile.walk(location.root, topdown=False)) == listings[::-1]
    assert gfile.glob(location / "*") == [location / ".dot", location / "a.txt", location / "b"]
    assert gfile.glob(location / "**/*.txt") == gfile.glob(location / "*/y.txt") == [location / "b/y.txt"]
    assert gfile.glob(location / "**/*.txt", recursive=True) == [
        location / "a.txt",
        location / "b/c/z.txt",
        location / "b/y.txt",
    ]
    assert gfile.glob(location / "missing/*") == gfile.glob(location / "a.txt/*") == []
