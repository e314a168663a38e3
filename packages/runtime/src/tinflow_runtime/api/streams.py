"""Printing, and reading and writing files, as ops: inside a compiled function they happen on every call."""

from __future__ import annotations

import sys
from typing import Any

from tinflow_runtime.api.conversion import TensorLike
from tinflow_runtime.api.scopes import last_node
from tinflow_runtime.core import IndexedSlices, Operand, Tensor, raw

__all__ = ["matching_files", "print", "read_file", "timestamp", "write_file"]


class _Slot:
    """Stands in a structure where a tensor's text will go."""

    def __init__(self, marker: str, tensor: Operand, found: list[Operand]) -> None:
        self.marker, self.number = marker, len(found)
        found.append(tensor)

    def __repr__(self) -> str:
        return f"{self.marker}{self.number}{self.marker}"


def _with_slots(value: Any, marker: str, found: list[Operand]) -> Any:
    if isinstance(value, Operand):
        return _Slot(marker, value, found)
    if isinstance(value, IndexedSlices):
        value = {"values": value.values, "indices": value.indices, "dense_shape": value.dense_shape}
    if isinstance(value, dict):
        return {key: _with_slots(item, marker, found) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [_with_slots(item, marker, found) for item in value]
        return getattr(value, "_make", tuple if isinstance(value, tuple) else list)(items)
    return value


def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> Any:
    """Prints tensors, Python values and structures of both to standard error, `sys.stdout` or a `"file://..."` path.

    Tensors show `summarize` items from each end of every axis, or all of them if that is -1.
    """
    from pprint import pformat

    if output_stream is None or output_stream is sys.stderr or output_stream is sys.stdout:
        output_stream = "stdout" if output_stream is sys.stdout else "stderr"
    elif not isinstance(output_stream, str):
        raise ValueError(f"output_stream must be sys.stdout, sys.stderr or a 'file://' path, not {output_stream!r}")
    if len(inputs) == 1 and isinstance(inputs[0], Tensor) and inputs[0].dtype.kind == "S" and inputs[0].ndim == 0:
        text = inputs[0]
    else:
        # The marker is one that the user's own text does not hold, so that all of that is printed as it is.
        marker = "<|>"
        while marker in repr([sep, _with_slots(inputs, "", [])]) + "".join(map(str, _with_slots(inputs, "", []))):
            marker = marker.replace("|", "||", 1)
        found: list[Operand] = []
        parts = [_with_slots(item, marker, found) for item in inputs]
        pieces = sep.join(part if isinstance(part, str) else pformat(part) for part in parts).split(marker)
        tensors = [found[int(number)] for number in pieces[1::2]]
        text = raw.StringFormat(tensors, template=marker.join(pieces[::2]), placeholder=marker, summarize=summarize)
    raw.PrintV2(text, output_stream=output_stream, end=end, name=name)
    return last_node()


def timestamp(name: str | None = None) -> Tensor:
    """Returns the seconds since 1970, as float64, at the moment when the op runs."""
    return raw.Timestamp(name=name)


def _path(filename: Any) -> TensorLike:
    return filename.__fspath__() if hasattr(filename, "__fspath__") else filename


def read_file(filename: TensorLike, name: str | None = None) -> Tensor:
    """Returns all the bytes of a file as a string scalar."""
    return raw.ReadFile(_path(filename), name=name)


def write_file(filename: TensorLike, contents: TensorLike, name: str | None = None) -> Any:
    """Writes a string scalar to a file, making its folders if need be."""
    raw.WriteFile(_path(filename), contents, name=name)
    return last_node()


def matching_files(pattern: TensorLike, name: str | None = None) -> Tensor:
    """Returns the paths that match a glob pattern, or any of a vector of them."""
    return raw.MatchingFiles(pattern, name=name)
