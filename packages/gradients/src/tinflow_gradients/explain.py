"""Why a gradient is None."""

from __future__ import annotations

from collections import deque
from typing import Any

from tinflow_gradients.sources import tracked
from tinflow_runtime.core import Operation, Tensor, Variable
from tinflow_runtime.core._tape import TRAINABLE


def explain(table: dict[int, Any], target: Tensor, source: Any) -> str:
    """Describes how `target` and `source` are connected on a tape, given its entries by `uid`."""
    key = tracked(source, "source").uid
    if source.dtype not in TRAINABLE:
        return f"The source has the dtype {source.dtype.name}; only floating-point and complex values have gradients."
    if key == target.uid:
        return "The source is the target, so the gradient is not None."
    if key not in table:
        return _why_not_watched(source)
    entry = table.get(target.uid)
    if entry is None:
        return (
            "The target was not computed from anything watched while the tape was recording. Compute it inside the "
            "`with` block, and with tf ops only: NumPy, Python numbers and assigning to a variable all cut the path."
        )
    path = _path(entry, key, only_open=True) or _path(entry, key, only_open=False)
    if path is None:
        return (
            "The source is watched, but no recorded op leads from it to the target. If the target does depend on it, "
            "then by way of NumPy, a variable's assignment, or ops that ran before the watch or outside the recording."
        )
    return _describe(path, target)


def _why_not_watched(source: Any) -> str:
    if not isinstance(source, Variable):
        return (
            "The source is not watched. Call tape.watch(source) inside the `with` block, before using it. "
            "(If it was meant to be a variable: `v = v + 1` makes a tensor, and v.assign_add(1) does not.)"
        )
    if not source.trainable:
        return f"The variable {source.name} is not watched, because it is not trainable. Call tape.watch on it."
    return (
        f"The variable {source.name} is not watched: it was not read while the tape was recording, "
        "or watch_accessed_variables is off and tape.watch was not called on it."
    )


def _path(last: Any, key: int, only_open: bool) -> list[tuple[Any, Any]] | None:
    """The shortest chain of (edge, entry that uses it) from the tensor `key` to the entry `last`."""
    after: dict[Any, Any] = {last: None}
    pending = deque([last])
    while pending:
        entry = pending.popleft()
        for edge in entry.edges:
            if only_open and not edge.open:
                continue
            if edge.key == key:
                path = [(edge, entry)]
                while (step := after[path[-1][1]]) is not None:
                    path.append(step)
                return path
            if edge.producer is not None and edge.producer not in after:
                after[edge.producer] = edge, entry
                pending.append(edge.producer)
    return None


def _describe(path: list[tuple[Any, Any]], target: Tensor) -> str:
    results = [edge.dtype for edge, _ in path[1:]] + [target.dtype]
    for (edge, entry), dtype in zip(path, results, strict=True):
        if dtype not in TRAINABLE:
            return f"The path is cut at {_name(entry)}, whose result has the dtype {dtype.name} and so no gradient."
        if not edge.open:
            return f"The path is cut at {_name(entry)}, which passes no gradient to its input {edge.position}."
    opaque = [_name(entry) for _, entry in path if entry.op.when_recorded or entry.op.name == "IdentityN"]
    if opaque:
        return (
            f"The target depends on the source through {', '.join(dict.fromkeys(opaque))}. If the gradient is None, "
            "it is cut inside that function or custom gradient; tf.config.run_functions_eagerly(True) shows where."
        )
    return f"The target depends on the source through {len(path)} differentiable ops, so the gradient is not None."


def _name(entry: Any) -> str:
    origin = entry.origin.origin if isinstance(entry.origin, Operation) else entry.origin
    return f"{entry.op.name} ({origin})" if origin else entry.op.name
