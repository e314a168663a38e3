"""Draws a model's graph in Graphviz's DOT language."""

from __future__ import annotations

import itertools
import shutil
import subprocess
from collections.abc import Sequence

from tinflow.cli import inputs, printable
from tinflow_env import gfile, paths
from tinflow_runtime.core import Function
from tinflow_runtime.formats.models import Endpoint
from tinflow_runtime.formats.opaque import OpaqueOp

_PICTURES = ("pdf", "png", "svg")
_HIDDEN = ("Const", "Identity", "NoOp", "ReadVariableOp")


def draw(endpoint: Endpoint, path: str) -> None:
    """Writes the drawing as DOT, or has Graphviz render it if the file's name asks for a picture."""
    data = _Drawing(endpoint).text.encode()
    if (kind := paths.extension(path).lower()) in _PICTURES:
        if (program := shutil.which("dot")) is None:
            raise OSError(f"a .{kind} file needs Graphviz's `dot` program; install that, or draw to a .dot file")
        done = subprocess.run([program, f"-T{kind}"], input=data, capture_output=True, check=False)
        if done.returncode:
            raise OSError(f"Graphviz failed: {done.stderr.decode(errors='replace')}")
        data = done.stdout
    with gfile.atomic_write(path) as file:
        file.write(data)


class _Drawing:
    """Shows the ops that the inputs flow through. Calls are written out, and what only prepares weights is left out."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._lines: list[str] = []
        self._numbers = itertools.count()
        given = [self._box([name, inputs.describe(spec)], [], "lightblue") for name, spec in endpoint.inputs.items()]
        results = self._function(endpoint.function.function, given)
        for (name, spec), result in zip(endpoint.outputs.items(), results, strict=True):
            self._box([name, inputs.describe(spec)], [result], "palegreen")
        style = 'node [shape=box, style="rounded,filled", fontname="sans-serif"];'
        self.text = "\n".join(["digraph model {", f"  {style}", *self._lines, "}\n"])

    def _box(self, label: list[str], sources: Sequence[str | None], color: str) -> str:
        box = f"n{next(self._numbers)}"
        escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
        text = "\\n".join(printable(line).translate(escapes) for line in label)
        self._lines.append(f'  {box} [label="{text}", fillcolor={color}];')
        self._lines += [f"  {source} -> {box};" for source in dict.fromkeys(sources) if source]
        return box

    def _function(self, function: Function, given: Sequence[str | None]) -> list[str | None]:
        """Draws a function, given the box that each input comes from. Returns the same for each output."""
        boxes = dict(zip(function.inputs, given, strict=False))
        for node in function.nodes:
            sources = [boxes.get(tensor) for tensor in node.inputs]
            unsupported = isinstance(node.definition, OpaqueOp)
            if "f" in node.attrs:
                results = self._function(node.attrs["f"], sources)
            elif node.type == "IdentityN" or (node.type in _HIDDEN and not unsupported):
                results = sources
            elif any(sources) or unsupported:
                label = [node.type, node.name, *map(inputs.describe, node.outputs[:1])]
                results = [self._box(label, sources, "salmon" if unsupported else "white")] * len(node.outputs)
            else:
                results = []
            for tensor, box in zip(node.outputs, results, strict=False):
                boxes.setdefault(tensor, box)
        return [boxes.get(tensor) for tensor in function.outputs]
