"""Saving a SavedModel over another: other files, killed saves, concurrent saves and loads, and the size limit."""

import errno
import fcntl
import os
import threading
from functools import partial
from itertools import count
from unittest import mock

import pytest
from google.protobuf.message import EncodeError

import tinflow as tf
from tests.formats.graphs import GraphText
from tests.formats.test_scale import killed_at
from tinflow_runtime.formats import files
from tinflow_runtime.formats.saved_model import loading, saving, staging
from tinflow_runtime.formats.saved_model.loaded import Asset
from tinflow_runtime.formats.saved_model.source import text_tensor

gfile = tf.io.gfile
MODEL_FILES = {
    "assets/text",
    "saved_model.pb",
    "variables/variables.data-00000-of-00001",
    "variables/variables.index",
}


@pytest.fixture
def build_model(tmp_path_factory):
    def build(version):
        """Returns a model whose graph, variable and asset each hold `version`."""
        path = tmp_path_factory.mktemp("asset") / "text"
        path.write_text(str(version))
        model = tf.Module()
        model.constant = tf.function(lambda: tf.constant(version), input_signature=[])
        model.variable, model.asset = tf.Variable(version), Asset(text_tensor(str(path)))
        return model

    return build


@pytest.fixture(params=["links", "no links"])
def has_links(request, monkeypatch):
    if request.param == "no links":
        monkeypatch.setattr(os, "symlink", mock.Mock(side_effect=OSError(errno.EPERM, "not supported")))
    return request.param == "links"


@pytest.fixture(params=["local", "ram"])
def directory(request, tmp_path):
    return str(tmp_path) if request.param == "local" else f"ram://{tmp_path.name}"


def load_version(directory):
    model = tf.saved_model.load(directory)
    version = int(model.variable)
    assert int(model.constant()) == int(tf.io.read_file(model.asset.asset_path).numpy()) == version
    return version


def list_files(directory):
    root = f"{directory}/"
    assert not [name for name in gfile.listdir(root) if name.startswith(".")]
    return {gfile.join(parent, name).removeprefix(root) for parent, _, names in gfile.walk(root) for name in names}


def run_during_save(action):
    """A `with` block in which the first save calls `action` after it has written its variables."""
    write_bundle, pending = saving.write_bundle, [action]

    def write_and_run(*args):
        write_bundle(*args)
        if pending:
            pending.pop()()

    return mock.patch.object(saving, "write_bundle", write_and_run)


def test_other_files_and_open_directories_survive(tmp_path, build_model, has_links):
    tf.saved_model.save(build_model(1), tmp_path)
    (tmp_path / "logs").mkdir()
    (tmp_path / "saved_model.pb").chmod(0o600)
    for obsolete in ("fingerprint.pb", "variables/variables.data-00001-of-00002"):
        (tmp_path / obsolete).touch()
    subdirectories = ["", "assets/", "variables/", "logs/"]
    descriptors = [os.open(tmp_path / name, os.O_RDONLY) for name in subdirectories]

    def create_files(name):
        for descriptor in descriptors:
            os.close(os.open(name, os.O_CREAT | os.O_WRONLY, dir_fd=descriptor))

    create_files("before")
    with run_during_save(lambda: create_files("during")):
        tf.saved_model.save(build_model(2), tmp_path)
    create_files("after")
    for descriptor in descriptors:
        os.close(descriptor)
    created = {subdirectory + name for subdirectory in subdirectories for name in ("before", "during", "after")}
    assert list_files(tmp_path) == MODEL_FILES | created
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))
    assert (tmp_path / "saved_model.pb").stat().st_mode & 0o777 == 0o600
    assert load_version(tmp_path) == 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_killed_save_leaves_one_version_and_next_save_cleans_up(tmp_path, build_model, has_links, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # It changes nothing that a killed process leaves.
    monkeypatch.chdir(tmp_path)
    old_model, new_model, versions = build_model(1), build_model(2), []
    tf.saved_model.save(old_model, ".")
    for step in count():
        is_killed = killed_at(step, lambda: tf.saved_model.save(new_model, "."))
        versions.append(load_version("."))
        # A reader that knows nothing of the protocol sees the same model, or, without links, possibly none.
        if has_links or not (tmp_path / "saved_model.pb").read_bytes().startswith(b"New model"):
            assert tf.train.load_variable("variables/variables", "variable/.ATTRIBUTES/VARIABLE_VALUE") == versions[-1]
        with run_during_save(lambda: 1 / 0), pytest.raises(ZeroDivisionError):
            tf.saved_model.save(old_model, ".")
        assert (load_version("."), list_files(tmp_path)) == (versions[-1], MODEL_FILES)
        tf.saved_model.save(old_model, ".")
        if not is_killed:
            break
    assert versions == sorted(versions)
    assert min(versions.count(1), versions.count(2)) > 3


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_killed_first_save_leaves_a_whole_model_or_none_and_no_symbolic_links(tmp_path, build_model, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    model = build_model(1)
    for step in count():
        directory = tmp_path / str(step)
        is_killed = killed_at(step, partial(tf.saved_model.save, model, directory))
        assert not any(path.is_symlink() for path in directory.rglob("*"))
        if (directory / "saved_model.pb").exists() or not is_killed:
            assert load_version(directory) == 1
        tf.saved_model.save(model, directory)
        assert list_files(directory) == MODEL_FILES
        assert {(directory / name).stat().st_nlink for name in MODEL_FILES} == {1}
        if not is_killed:
            break


@pytest.mark.parametrize("suffix", ["//", "/.", "/other/.."])
def test_any_spelling_of_the_directory_replaces_the_model(directory, build_model, suffix):
    tf.saved_model.save(build_model(1), directory)
    tf.saved_model.save(build_model(2), directory + suffix)
    assert (load_version(directory), list_files(directory)) == (2, MODEL_FILES)


def test_save_and_load_resolve_a_relative_path_alike(tmp_path, build_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tf.saved_model.save(build_model(1), "other/model")
    os.symlink("other/model", "link")
    tf.saved_model.save(build_model(2), "link/../model")
    tf.saved_model.save(build_model(3), "")
    assert list(map(load_version, ["other/model", "link/../model", ""])) == [1, 2, 3]


def test_directory_with_the_name_of_an_obsolete_file_is_kept(directory, build_model):
    tf.saved_model.save(build_model(1), directory)
    tf.io.write_file(f"{directory}/fingerprint.pb/notes", "text")
    tf.saved_model.save(build_model(2), directory)
    assert (load_version(directory), list_files(directory)) == (2, {*MODEL_FILES, "fingerprint.pb/notes"})


def save_until_connection_is_lost(model, directory, copy_count):
    calls, copy = count(), gfile.copy

    def copy_or_fail(*args, **kwargs):
        if next(calls) >= copy_count:
            raise tf.errors.UnavailableError("connection lost")
        copy(*args, **kwargs)

    with mock.patch.object(staging.gfile, "copy", copy_or_fail), pytest.raises(tf.errors.UnavailableError):
        tf.saved_model.save(model, directory)


@pytest.mark.parametrize(("version", "copy_count"), [(1, 1), (2, 2), (2, 4)])
def test_model_of_an_unfinished_save_can_be_loaded_and_saved_again(tmp_path, build_model, version, copy_count):
    directory = f"ram://{tmp_path.name}"
    tf.saved_model.save(build_model(1), directory)
    save_until_connection_is_lost(build_model(version), directory, copy_count)
    model = tf.saved_model.load(directory)
    for _ in range(2):
        tf.saved_model.save(model, directory)
    assert (load_version(directory), list_files(directory)) == (version, MODEL_FILES)


def test_interrupted_copy_on_a_remote_file_system_leaves_one_version(tmp_path, build_model):
    directory, versions = f"ram://{tmp_path.name}", []
    for copy_count in range(len(MODEL_FILES) + 1):
        tf.saved_model.save(build_model(1), directory)
        save_until_connection_is_lost(build_model(2), directory, copy_count)
        versions.append(load_version(directory))
    assert versions == [1, 2, 2, 2, 2]
    tf.saved_model.save(build_model(3), directory)
    assert (load_version(directory), list_files(directory)) == (3, MODEL_FILES)


def test_save_keeps_the_files_of_a_running_save(directory, build_model):
    tf.saved_model.save(build_model(1), directory)
    with run_during_save(lambda: tf.saved_model.save(build_model(2), directory)):
        tf.saved_model.save(build_model(3), directory)
    assert (load_version(directory), list_files(directory)) == (3, MODEL_FILES)


def test_stage_of_another_machine_is_deleted_only_when_idle(tmp_path, build_model, monkeypatch):
    directory = f"ram://{tmp_path.name}"
    gfile.makedirs(stage := f"{directory}/.tinflow-save-{os.urandom(12).hex()}/new")
    tf.io.write_file(f"{stage}/file", "data")
    tf.saved_model.save(build_model(1), directory)
    assert gfile.exists(f"{stage}/file")
    monkeypatch.setattr(staging, "_MAX_IDLE_SECONDS", -1)
    tf.saved_model.save(build_model(1), directory)
    assert list_files(directory) == MODEL_FILES


def test_save_works_without_locks(tmp_path, build_model, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(errno.ENOLCK, "no locks")))
    with run_during_save(lambda: tf.saved_model.save(build_model(1), tmp_path)):
        tf.saved_model.save(build_model(2), tmp_path)
    assert (load_version(tmp_path), list_files(tmp_path)) == (2, MODEL_FILES)


def test_concurrent_saves_leave_one_version(directory, build_model):
    models, errors = [build_model(version) for version in range(3)], []

    def save_repeatedly(model):
        try:
            for _ in range(4):
                tf.saved_model.save(model, directory)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=save_repeatedly, args=[model]) for model in models]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not errors
    assert load_version(directory) in range(3)
    assert list_files(directory) == MODEL_FILES


def test_load_does_not_mix_the_versions_around_a_save(directory, build_model):
    tf.saved_model.save(build_model(1), directory)
    parse_model, pending = loading.parse_model, [build_model(1000)]

    def parse_and_save(*args):
        if pending:
            tf.saved_model.save(pending.pop(), directory)
        return parse_model(*args)

    with mock.patch.object(loading, "parse_model", parse_and_save):
        assert load_version(directory) == 1000


def test_load_detects_a_save_with_the_same_size_and_modification_time(tmp_path, build_model):
    parse_model, pending, sizes = loading.parse_model, [2], set()

    def save_version(version):
        tf.saved_model.save(build_model(version), tmp_path)
        os.utime(path := tmp_path / "saved_model.pb", (0, 0))
        sizes.add(path.stat().st_size)

    def parse_and_save(*args):
        if pending:
            save_version(pending.pop())
        return parse_model(*args)

    save_version(1)
    with mock.patch.object(loading, "parse_model", parse_and_save):
        assert load_version(tmp_path) == 2
    assert len(sizes) == 1


def test_oversized_graph_is_refused_before_anything_is_replaced(tmp_path, build_model, monkeypatch):
    graph = GraphText()
    graph.const("x", list(range(100)))
    tf.saved_model.save(build_model(1), tmp_path)
    monkeypatch.setattr(files, "MAX_MESSAGE_BYTES", 100)
    with pytest.raises(ValueError, match="2 GiB"):
        tf.saved_model.save(build_model(2), tmp_path)
    # protobuf 7 raises where earlier versions return too many bytes.
    for message in (graph.message, mock.Mock(SerializeToString=mock.Mock(side_effect=EncodeError))):
        for as_text in (False, True):
            with pytest.raises(ValueError, match="2 GiB"):
                tf.io.write_graph(message, tmp_path, "saved_model.pb", as_text)
    assert (load_version(tmp_path), list_files(tmp_path)) == (1, MODEL_FILES)
