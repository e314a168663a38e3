"""What the loaders of both generations need of a SavedModel's folder."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tinflow_env import gfile, paths
from tinflow_env.errors import InvalidArgumentError, NotFoundError
from tinflow_runtime.core import Function, Tensor, dtypes, wrap
from tinflow_runtime.formats import access
from tinflow_runtime.formats.builder import build_function
from tinflow_runtime.formats.files import InvalidInputError
from tinflow_runtime.formats.library import Library
from tinflow_runtime.formats.nodes import Body
from tinflow_runtime.formats.opaque import check_runnable, unsupported_ops
from tinflow_runtime.formats.resources import Resources
from tinflow_runtime.formats.saved_model.layout import get_export_directory


class Source:
    """One MetaGraphDef, read from the file at `path`, and the folder around that."""

    def __init__(self, graph: Any, path: str, allow_files: bool) -> None:
        folder = paths.dirname(path)
        self.graph, self.path = graph, path
        # Assets may be read later, from another working directory.
        self._model_directory = folder if paths.parse_uri(folder)[0] else os.path.abspath(folder)
        self.folder = get_export_directory(self._model_directory)
        self.checkpoint: str = gfile.join(self._model_directory, "variables", "variables")
        self.library = Library.of(graph.graph_def, None if allow_files else self.folder, Resources())

    def asset(self, filename: str) -> Tensor:
        """The path of an asset, as a tensor."""
        path, exported_path = (gfile.join(root, "assets", filename) for root in (self._model_directory, self.folder))
        if self.library.folder is not None:
            access.check_inside(path, self.folder)
        # The stage of an unfinished save is deleted later, while the loaded model may still read or save its assets.
        with suppress(NotFoundError):
            if path != exported_path and _read_file(path) == _read_file(exported_path):
                path = exported_path
        return text_tensor(path)

    def run_once(self, body: Body, args: Sequence[Tensor]) -> tuple[Tensor, ...] | Function:
        """Runs a function that sets the model up, or returns it if it has ops that we lack. Nothing is compiled."""
        handles = list(self.library.extent(body).handles.values())
        function = build_function(self.library, body, [tensor.spec for tensor in args], handles)
        if unsupported_ops(function):
            return function
        check_runnable(self.path, function)
        try:
            return function.replay([*args, *handles])
        except InvalidArgumentError as error:  # The cause can be an asset, such as a vocabulary with an empty line.
            raise InvalidInputError(f"the model in {self.folder} cannot be initialized: {error.message}") from None


def _read_file(path: str) -> bytes:
    with gfile.GFile(path, "rb") as file:
        data: bytes = file.read()
    return data


def text_tensor(text: str) -> Tensor:
    """A path as a string tensor."""
    return wrap(os.fsencode(text), dtypes.string)
