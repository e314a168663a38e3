"""What is written to a file in place of a node that TensorFlow could not run or differentiate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinflow_env.errors import UnimplementedError
from tinflow_runtime.core import NotKnown, Op, Operation, Tensor, raw, trace
from tinflow_runtime.formats.builder import ImportedFunction
from tinflow_runtime.formats.opaque import OpaqueOp, unsupported_ops
from tinflow_runtime.functions.loops import trace_loop

_Call = tuple[Op, tuple[Any, ...], dict[str, Any]]


def is_omitted(node: Operation) -> bool:
    """Whether the node's input takes the place of its output. Whoever loads the file adds their own path checks."""
    return node.definition.name == "_CheckPath" and not isinstance(node.definition, OpaqueOp)


def equivalent(node: Operation) -> _Call:
    """An op of TensorFlow's, with arguments and attrs, that does what the node does."""
    op, step = node.definition, node.attrs.get("body")
    if isinstance(step, ImportedFunction) and step.definition is None and not unsupported_ops(step):
        return _as_call(node, lambda inputs: _counted_loop(node, inputs))
    if "stream" in node.attrs:  # A file has only the seeds that the random op had when it was traced.
        return op, node.args, node.attrs | {"stream": None}
    if not op.name.startswith("_") or isinstance(op, OpaqueOp):
        return op, node.args, node.attrs
    if op.name == "_ReserveKeys":  # The table is saved as a dense one.
        return raw.Identity, node.args[:1], {}
    try:
        if op.body is None:
            raise NotKnown("TensorFlow has no such op")
        lengths = op.signature.bind(node.args)
        return _as_call(node, lambda inputs: op.expand(op.signature.group(inputs, lengths), node.attrs))
    except NotKnown as error:
        raise UnimplementedError(f"node {node.name!r} ({op.name}) cannot be saved: {error}") from None


def _counted_loop(node: Operation, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """A loop from a TF1 graph, with the counter that TensorFlow's gradient takes the first variable for."""
    test, step = node.attrs["cond"], node.attrs["body"]
    shapes = [tensor.shape for tensor in step.inputs]
    return trace_loop(lambda *state: test.replay(state)[0], lambda *state: step.replay(state), list(inputs), shapes)


def _as_call(node: Operation, body: Callable[[Sequence[Tensor]], Sequence[Tensor]]) -> _Call:
    def with_known_values(*inputs: Any) -> Sequence[Tensor]:
        for inner, outer in zip(inputs, node.inputs, strict=True):
            inner.spec = outer.spec
        return body(inputs)

    function, _ = trace(with_known_values, [tensor.spec for tensor in node.inputs], node.type.lstrip("_"))
    call = raw.StatefulPartitionedCall if function.stateful else raw.PartitionedCall
    return call, (tuple(node.inputs),), {"f": function, "Tout": function.output_dtypes}
