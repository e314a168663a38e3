"""What a model may do to files: read inside its own folder, and write nothing, unless the caller allows more.

The rule is built into the graph: a check is put in front of every path that an imported file op receives. So it
holds wherever the function later runs, compiled or not, on any thread, and leaves the caller's own file ops alone.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from tinflow_env import paths, patterns
from tinflow_env.errors import PermissionDeniedError
from tinflow_runtime.core import Array, host
from tinflow_runtime.formats.nodes import Node

#: Ops that read files, and those that change them, with the position of the input that has the path.
READERS = {"ReadFile": 0, "MatchingFiles": 0, "RestoreV2": 0, "InitializeTableFromTextFileV2": 1}
WRITERS = {"WriteFile": 0, "SaveV2": 0, "MergeV2Checkpoints": 0}
#: Ops that call back into this process by a token, which in a model from elsewhere could only hit a stranger.
CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")

_HOW = "If you trust the model, pass allow_files=True (on the command line, --allow-files)."


def check_inside(path: str, folder: str) -> None:
    """Raises unless `path` leads to a place inside `folder`. With no folder, none is allowed."""
    if not folder or not _resolved(path).startswith(paths.as_prefix(_resolved(folder))):
        where = f"is outside its folder, {folder}" if folder else "it may not do"
        raise PermissionDeniedError(f"the model reads {path!r}, which {where}. {_HOW}")


def _resolved(uri: str) -> str:
    scheme, server, path = paths.parse_uri(paths.as_text(uri))
    if scheme in ("", "file"):
        return os.path.realpath(paths.clean(path))
    # A server may decode escapes, or stop at a query, before it resolves `..`.
    from urllib.parse import unquote

    return f"{scheme}://{server}{paths.clean(unquote(path).replace('?', '/').replace('#', '/'))}"


@host("_CheckPath(path: string) -> output: string", rule=lambda path: path.known_dims, stateful=True)
def _check_path(path: Array, *, folder: str, writes: bool) -> Array:
    for name in path.flat:
        if writes:
            raise PermissionDeniedError(f"the model writes to {os.fsdecode(name)!r}, which it may not do. {_HOW}")
        check_inside(os.fsdecode(name), folder)
        check_inside(patterns.unescape(os.fsdecode(name)), folder)  # In a pattern, `\.\.` is `..` too.
    return path


def guard(nodes: list[Node], folder: str) -> Iterator[Node]:
    """Yields the nodes, with checks that confine them to reading in `folder`."""
    for node in nodes:
        position = READERS.get(node.op, WRITERS.get(node.op))
        if position is not None and position < len(node.inputs):
            check = node.helper("path", "_CheckPath", [node.inputs[position]], folder=folder, writes=node.op in WRITERS)
            yield check
            yield node.but(inputs=[*node.inputs[:position], check.output, *node.inputs[position + 1 :]])
        elif node.op == "PrintV2" and "://" in str(node.get("output_stream")):
            yield node.but(problem=PermissionDeniedError(f"the model prints to {node.get('output_stream')!r}. {_HOW}"))
        else:
            yield node
