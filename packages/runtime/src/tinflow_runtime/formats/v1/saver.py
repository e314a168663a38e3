"""The restore ops of `tf.compat.v1.train.Saver()`, for a graph that was saved without a saver."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tinflow_env.errors import UnimplementedError
from tinflow_runtime.core import dtypes
from tinflow_runtime.formats.nodes import Node, derive_name, parse_ref


def build_default_saver(definitions: Iterable[Any], graph: Mapping[str, Node]) -> list[Node]:
    """Returns nodes that restore the variables in `definitions`, a list of VariableDefs, from a checkpoint.

    The first node is a placeholder for the checkpoint's prefix, and the last one runs all the others.
    """
    prefix = Node(derive_name("save", "prefix"), "Placeholder", dtype=dtypes.string)
    nodes, assignments = [prefix], []
    for definition in {each.variable_name: each for each in definitions}.values():
        variable, partition = graph[parse_ref(definition.variable_name)[0]], definition.save_slice_info_def
        arguments = [
            variable.helper(role, "Const", value=np.array([text.encode()], object), dtype=dtypes.string)
            for role, text in (("key", partition.full_name or variable.name), ("slice", _format_slice(partition)))
        ]
        inputs = [node.output for node in (prefix, *arguments)]
        try:
            restore = variable.helper("restore", "RestoreV2", inputs, dtypes=(variable.get("dtype"),))
        except UnimplementedError as error:
            restore = variable.helper("restore", "RestoreV2", inputs, problem=error)
        op = "AssignVariableOp" if variable.op == "VarHandleOp" else "Assign"
        assignment = variable.helper("assign", op, [variable.output, restore.output])
        nodes += [*arguments, restore, assignment]
        assignments.append(assignment.name)
    return [*nodes, Node(derive_name("save", "restore_all"), "NoOp", controls=assignments)]


def _format_slice(partition: Any) -> str:
    """Returns the `shape_and_slices` argument of RestoreV2 for a SaveSliceInfoDef; empty for a whole variable."""
    extents = [f"{start},{size}" for start, size in zip(partition.var_offset, partition.var_shape, strict=True)]
    return " ".join([*map(str, partition.full_shape), ":".join(extents)]).strip()
