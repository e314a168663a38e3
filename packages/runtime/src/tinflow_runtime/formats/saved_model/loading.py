"""`tf.saved_model.load`: finds the graph in a folder, and hands it to the loader for its generation."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from tinflow_env import gfile, paths
from tinflow_env.errors import AbortedError, InvalidArgumentError, NotFoundError, OpError, UnimplementedError
from tinflow_runtime.core.collector import uncollected
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.formats.files import blaming, parse_model, read_bytes, refuse_other_formats
from tinflow_runtime.formats.importer import check_version
from tinflow_runtime.formats.saved_model.graphs import GraphLoader
from tinflow_runtime.formats.saved_model.layout import GRAPH_FILE, find_graph_file, resolve_redirect
from tinflow_runtime.formats.saved_model.objects import ObjectLoader
from tinflow_runtime.formats.saved_model.source import Source

T = TypeVar("T")

_MAX_LOAD_ATTEMPTS = 10


class NoSavedModelError(NotFoundError, OSError):
    """The path is not a SavedModel's folder. TensorFlow raises an OSError for that."""


def contains_saved_model(export_dir: paths.PathLike) -> bool:
    """Whether the folder has a SavedModel's main file. That is not read."""
    return find_graph_file(paths.as_text(export_dir)) is not None


def load(
    export_dir: paths.PathLike,
    tags: str | Iterable[str] | None = None,
    options: Any = None,
    *,
    allow_files: bool = False,
) -> Any:
    """Loads a SavedModel from TF1, TF2 or Keras 3, and returns its root object.

    That has the model's `signatures`, and whatever variables and functions were saved with it. `tags` choose among
    several graphs. Unless `allow_files` is set, the model may read only in its own folder, and may write nothing.
    """
    directory = paths.as_text(export_dir)
    tags = tags if tags is None or isinstance(tags, str) else list(tags)
    return retry_if_replaced(directory, lambda: load_message(*read_saved_model(directory), tags, allow_files))


def retry_if_replaced(directory: str, read: Callable[[], T]) -> T:
    """Calls `read` until no save has replaced the model during the call, so that all its files are of one version."""
    for _ in range(_MAX_LOAD_ATTEMPTS):
        version = _get_version(directory)
        try:
            result = read()
        except (OpError, ValueError):
            if _get_version(directory) == version:
                raise
        else:
            if _get_version(directory) == version:
                return result
    raise AbortedError(f"the model in {directory} was replaced during each of {_MAX_LOAD_ATTEMPTS} attempts to load it")


def _get_version(directory: str) -> object:
    """Returns a value that each save to `directory` changes."""
    scheme, _, path = paths.parse_uri(uri := gfile.join(directory, GRAPH_FILE))
    with suppress(OpError, OSError):
        if scheme in ("", "file"):
            # Concurrent saves can write their graphs within one tick of the file system's clock.
            status = os.stat(paths.clean(path))
            return status.st_ino, status.st_size, status.st_mtime_ns
        # Nothing saves over HTTP, and a server can report a new modification time in every reply.
        if scheme not in ("http", "https"):
            statistics = gfile.stat(uri)
            return statistics.length, statistics.mtime_nsec
    return None


def read_saved_model(directory: str) -> tuple[Any, str]:
    """Returns the message of the model in `directory`, and the path that it was read from."""
    path = find_model_file(directory)
    if path.endswith(".cpb"):
        raise UnimplementedError(
            f"{path} is a chunked SavedModel, which tinflow cannot read. Save the model without the option "
            "experimental_image_format."
        )
    data = read_bytes(path)
    if staged_path := resolve_redirect(path, data):
        path, data = staged_path, read_bytes(staged_path)
    return parse_model(data, path), path


def find_model_file(folder: str) -> str:
    """The path of the folder's main file. If it has none, the error says what the folder is instead."""
    if (path := find_graph_file(folder)) is None:
        raise NoSavedModelError(_explain_missing(folder))
    return path


def _explain_missing(folder: str) -> str:
    if not gfile.exists(folder):
        return f"there is no SavedModel at {folder}: that does not exist"
    if not gfile.isdir(folder):
        with gfile.GFile(folder, "rb") as file:
            refuse_other_formats(file.read(64), folder)
        return f"{folder} is a file, but a SavedModel is a folder. For a GraphDef use tf.graph_util.import_graph_def."
    inner = [path for name in gfile.listdir(folder)[:1000] if contains_saved_model(path := gfile.join(folder, name))]
    return f"there is no saved_model.pb or saved_model.pbtxt in {folder}" + (f"; try {inner[-1]}" if inner else "")


def choose_graph(message: Any, path: str, tags: str | Iterable[str] | None) -> Any:
    """The MetaGraphDef that has exactly these tags; with none given, the only one."""
    if not hasattr(message, "meta_graphs"):
        raise InvalidArgumentError(f"{path} holds a bare GraphDef; import it with tf.graph_util.import_graph_def")
    available = [sorted(graph.meta_info_def.tags) for graph in message.meta_graphs]
    if tags is None:
        if len(available) != 1:
            raise ValueError(f"{path} has several graphs; choose one by its tags, which are {available}")
        return message.meta_graphs[0]
    wanted = {tags} if isinstance(tags, str) else set(tags)
    for graph in message.meta_graphs:
        if set(graph.meta_info_def.tags) == wanted:
            return graph
    raise ValueError(f"{path} has no graph with the tags {sorted(wanted)}; its graphs have the tags {available}")


def load_message(message: Any, path: str, tags: str | Iterable[str] | None = None, allow_files: bool = False) -> Any:
    """Loads the SavedModel that was read from the file at `path`."""
    graph = choose_graph(message, path, tags)
    check_version(graph.graph_def)
    with tracing(None), blaming(path), uncollected():
        source = Source(graph, path, allow_files)
        root = (ObjectLoader if graph.object_graph_def.nodes else GraphLoader)(source).load()
        vars(root).setdefault("tensorflow_version", graph.meta_info_def.tensorflow_version)
    return root
