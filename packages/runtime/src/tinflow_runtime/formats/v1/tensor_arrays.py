"""TensorArrays as TensorLists.

A TensorArray's `flow` is a dummy float that is threaded through its ops to order them, exactly as a list's value is.
So the flow becomes the list, and the handle is needed no more.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinflow_runtime.core import TensorShape, dtypes
from tinflow_runtime.formats.nodes import Node, Ref

REWRITTEN = tuple(
    f"TensorArray{use}V3" for use in ("", "Close", "Concat", "Gather", "Read", "Scatter", "Size", "Split", "Write")
)


def convert(nodes: list[Node]) -> Iterator[Node]:
    """Yields the rewritten nodes."""
    arrays: dict[str, Node] = {}  # The TensorArrayV3 behind each node that passes its handle on.
    for node in nodes:
        array = arrays.get(node.inputs[0][0]) if node.inputs else None
        if node.op == "TensorArrayV3":
            arrays[node.name] = node
            shape = _shape(node, node.get("element_shape"))
            made = node.helper("list", "TensorListReserve", [shape.output, *node.expect(1)])
            made.attrs["element_dtype"] = node.get("dtype")
            yield from (shape, made, node.but("IdentityN", [made.output, made.output]))
        elif array and node.op.startswith("TensorArray"):
            yield from _convert_use(node, array)
        else:
            if array and node.op in ("Enter", "Identity", "Switch"):
                arrays[node.name] = array
            yield node


def _constant(node: Node, role: str, value: object, dtype: dtypes.DType) -> Node:
    constant = node.helper(role, "Const", value=np.array(value, dtype.numpy), dtype=dtype)
    # Waiting for one of the node's inputs puts the constant in the same loop.
    return constant.but(controls=[name for name, _ in node.inputs[-1:]])


def _shape(node: Node, shape: object) -> Node:
    sizes = shape.dims if isinstance(shape, TensorShape) else None
    listed = -1 if sizes is None else [-1 if size is None else min(size, 2**31 - 1) for size in sizes]
    return _constant(node, "shape", listed, dtypes.int32)


def _convert_use(node: Node, array: Node) -> list[Node]:
    shape = _shape(node, node.get("element_shape"))
    flow: Ref = node.inputs[-1]
    element = {"element_dtype": array.get("dtype")}
    match node.op:
        case "TensorArrayWriteV3":
            grows = bool(array.get("dynamic_size"))
            return [node.but("TensorListSetItem", [flow, *node.expect(4)[1:3]], resize_if_index_out_of_bounds=grows)]
        case "TensorArrayReadV3":
            return [shape, node.but("TensorListGetItem", [flow, node.expect(3)[1], shape.output], **element)]
        case "TensorArrayGatherV3":
            return [shape, node.but("TensorListGather", [flow, node.expect(3)[1], shape.output], **element)]
        case "TensorArrayScatterV3":
            _, indices, value, _ = node.expect(4)
            return [node.but("TensorListScatterIntoExistingList", [flow, value, indices])]
        case "TensorArrayConcatV3":
            tail = node.get("element_shape_except0")
            shape = _shape(node, TensorShape([None]).concatenate(tail) if isinstance(tail, TensorShape) else None)
            leading = _constant(node, "leading", [], dtypes.int64)
            return [shape, leading, node.but("TensorListConcatV2", [flow, shape.output, leading.output], **element)]
        case "TensorArraySplitV3":
            _, value, lengths, _ = node.expect(4)
            return [shape, node.but("TensorListSplit", [value, shape.output, lengths])]
        case "TensorArraySizeV3":
            return [node.but("TensorListLength", [flow])]
        case "TensorArrayCloseV3":
            return [node.but("NoOp", [])]
    return [node]
