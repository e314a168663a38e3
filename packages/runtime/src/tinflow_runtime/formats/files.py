"""Reading a model file. Its content decides what it is, not its name."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tinflow_env import gfile
from tinflow_env.errors import DataLossError, InvalidArgumentError
from tinflow_runtime import protos

#: Lengths in protobuf's binary format are signed 32-bit integers.
MAX_MESSAGE_BYTES = 2**31 - 1

_EXPORT = "Load it in Keras, call model.export('folder'), and give tinflow that folder."
# Files that are mistaken for ours: the bytes that they have at some offset, and what to tell the user.
_OTHER_FORMATS = (
    (0, b"\x89HDF\r\n", f"is an HDF5 (.h5) file, which holds Keras's settings and no graph. {_EXPORT}"),
    (0, b"PK\x03\x04", f"is a zip archive. If it holds a SavedModel, unpack it. If it is a .keras file: {_EXPORT}"),
    (0, b"\x1f\x8b", "is a gzip archive. Unpack it first."),
    (4, b"TFL3", "is a TensorFlow Lite model. Use LiteRT, or give tinflow the SavedModel that it was converted from."),
    (0, b"version https://git-lfs", "is a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`."),
)


def refuse_other_formats(data: bytes, path: str) -> None:
    """Raises if a file that starts with `data` is of a kind that we know and do not read."""
    for offset, magic, advice in _OTHER_FORMATS:
        if data.startswith(magic, offset):
            raise InvalidArgumentError(f"{path} {advice}")


def read_bytes(path: str) -> bytes:
    """All of a file of a model or a checkpoint."""
    with gfile.GFile(path, "rb") as file:
        data: bytes = file.read()
    refuse_other_formats(data, path)
    return data


class InvalidInputError(InvalidArgumentError):
    """An error whose cause is not the content of the file that is being read, so that `blaming` lets it pass."""


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """A `with` block that takes data that contradicts itself for damage to the file at `path`."""
    try:
        yield
    except InvalidInputError:
        raise
    except (InvalidArgumentError, protos.DecodeError, ValueError, TypeError, LookupError, OverflowError) as error:
        raise DataLossError(f"{path} is truncated or corrupt: {error}") from None


class _LenientPool:
    """Resolves the types in `Any` fields. One that we lack is read as an empty message, whose fields are unknown."""

    def FindMessageTypeByName(self, name: str) -> Any:
        with suppress(KeyError):
            return protos.pool().FindMessageTypeByName(name)
        return protos.NoneValue.DESCRIPTOR


def parse_text(data: bytes, message: Any) -> Any:
    """Fills a message from the text format.

    A misspelt field is an error, except in a SavedModel, which programs write and which has fields that we lack.
    """
    from google.protobuf import text_format

    source = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    pool: Any = _LenientPool()
    partial = hasattr(message, "meta_graphs")
    try:
        return text_format.Parse(source, message, allow_unknown_field=partial, descriptor_pool=pool)
    except (text_format.ParseError, RecursionError) as error:
        # The place comes first and the cause last, with a line of any length between them.
        text = str(error)
        raise ValueError(text if len(text) < 250 else f"{text[:80]}...{text[-160:]}") from None


def parse_model(data: bytes, path: str) -> Any:
    """The SavedModel or GraphDef that `data` holds, in binary or as text."""
    # A GraphDef starts with a node, in field 1; a SavedModel has a number there.
    for kind in (protos.GraphDef, protos.SavedModel) if data[:1] == b"\n" else (protos.SavedModel, protos.GraphDef):
        with suppress(protos.DecodeError):
            if _has_content(message := kind.FromString(data)):
                return message
    with suppress(protos.DecodeError):
        if _has_content(protos.MetaGraphDef.FromString(data).graph_def):
            raise InvalidArgumentError(
                f"{path} is a MetaGraphDef (.meta) file, which has no weights. Export a SavedModel from TensorFlow."
            )
    with blaming(path):
        with suppress(UnicodeDecodeError):
            if _has_content(
                message := parse_text(data, (protos.SavedModel if b"meta_graphs" in data[:4096] else protos.GraphDef)())
            ):
                return message
        raise ValueError("it holds neither a whole GraphDef nor a whole SavedModel, in binary or as UTF-8 text")


def _has_content(message: Any) -> bool:
    if hasattr(message, "meta_graphs"):
        return any(graph.HasField("graph_def") for graph in message.meta_graphs)
    return bool(message.node) and all(node.op for node in message.node)


def serialize_graph(message: Any, description: str) -> bytes:
    """Returns the binary form of a GraphDef or SavedModel. Raises ValueError if no reader could parse it."""
    from google.protobuf.message import EncodeError

    # protobuf 7 refuses an oversized message, while 5 and 6 return bytes that they cannot parse.
    with suppress(EncodeError):
        if len(data := message.SerializeToString(deterministic=True)) <= MAX_MESSAGE_BYTES:
            return data
    raise ValueError(
        f"{description} cannot be written: the graph exceeds protobuf's limit of 2 GiB. Constants and static lookup "
        "tables are part of the graph; store large tensors in tf.Variables, which have no such limit."
    )


def read_model(path: str) -> Any:
    """The SavedModel or GraphDef in a file."""
    return parse_model(read_bytes(path), path)
