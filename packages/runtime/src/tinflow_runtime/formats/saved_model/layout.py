"""Where the files of a SavedModel are, also while a save is unfinished. `staging` explains stages and redirects."""

from __future__ import annotations

import re

from tinflow_env import gfile, paths

#: The names that the file with the graph can have, in the order in which loaders look for them.
GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt", "saved_model.cpb")
GRAPH_FILE = GRAPH_FILES[0]

STAGE_PREFIX = ".tinflow-save"
STAGE_NAME = re.compile(re.escape(STAGE_PREFIX) + "-[0-9a-f]{24}")
# The first byte is not a valid protobuf tag.
_REDIRECT = b"New model, from an unfinished save: "


def find_graph_file(directory: str) -> str | None:
    """Returns the path of the file with the graph, if the directory has one."""
    return next((path for name in GRAPH_FILES if gfile.exists(path := gfile.join(directory, name))), None)


def format_redirect(stage_name: str) -> bytes:
    """Returns the content of a `saved_model.pb` that sends our loader to the model in a stage."""
    return _REDIRECT + f"{stage_name}\n".encode()


def resolve_redirect(path: str, data: bytes) -> str | None:
    """Returns the path of the staged graph, if the file at `path`, whose content is `data`, is a redirect."""
    name = data.removeprefix(_REDIRECT).decode("latin-1").rstrip() if data.startswith(_REDIRECT) else ""
    return gfile.join(paths.dirname(path), name, "new", GRAPH_FILE) if STAGE_NAME.fullmatch(name) else None


def get_export_directory(model_directory: str) -> str:
    """Returns the directory that a staged model is being saved to, or `model_directory` for any other model."""
    parent, name = paths.split(paths.dirname(model_directory))
    return parent if paths.basename(model_directory) == "new" and STAGE_NAME.fullmatch(name) else model_directory
