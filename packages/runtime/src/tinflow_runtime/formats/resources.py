"""The variables and tables of a session or a loaded model."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tinflow_runtime.core import Op, Tensor, dtypes, execute
from tinflow_runtime.core._random_streams import Stream
from tinflow_runtime.core.scopes import tracing


def makes_resource(op: Op) -> bool:
    """Whether the op names a variable or table that outlasts the run."""
    if "shared_name" not in op.prepare().defaults:
        return False
    return not op.signature.inputs and [output.dtype for output in op.signature.outputs] == [dtypes.resource]


class Resources:
    """Makes each resource once. Nodes with the same `shared_name` mean the same one."""

    def __init__(self) -> None:
        self._handles: dict[Hashable, Tensor] = {}
        #: The streams of a session's random nodes, which all of its runs share.
        self.streams: dict[Hashable, Stream] = {}

    def handle(self, op: Op, attrs: dict[str, Any], node: str, scope: str = "") -> Tensor:
        """The handle for the node of this name, in the function named `scope`."""
        shared = attrs["shared_name"] or (node if attrs.get("use_node_name_sharing") else "")
        key = (op.name, attrs.get("container"), shared) if shared else (scope, node)
        if key not in self._handles:
            with tracing(None):
                made = execute(op, (), {**attrs, "shared_name": shared or node})[0]
            self._handles.setdefault(key, made)
        return self._handles[key]
