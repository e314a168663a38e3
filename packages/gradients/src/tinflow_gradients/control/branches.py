"""The gradient of `If` and `Case`: the same choice again, among the branches' backward functions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

from tinflow_gradients.calculus import dense, zeros_like
from tinflow_gradients.control.passes import Split
from tinflow_gradients.recorders import run_unrecorded, tell
from tinflow_gradients.registry import joint_rule
from tinflow_gradients.sources import spread
from tinflow_runtime.core import OPS, UNKNOWN, Function, Op, Spec, Tensor, convert, dtypes, raw
from tinflow_runtime.ops.lists import encode_shape


def branch(
    op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: Any, watched: tuple[bool, ...]
) -> tuple[Tensor, ...]:
    """Executes a choice so that the recorders can differentiate it.

    Every branch returns the residuals of all branches: its own, and stand-ins for the others.
    """
    functions = attrs.get("branches") or (attrs["then_branch"], attrs["else_branch"])
    splits = [Split(function, args[1], watched) for function in functions]
    outputs = []
    for split in splits:
        with split.graph.as_default():
            residuals = [x if other is split else _stand_in(x.spec) for other in splits for x in other.residuals]
        outputs.append([*split.results, *residuals])
    attrs = _attrs(op, [split.graph.finish(own) for split, own in zip(splits, outputs, strict=True)])
    rule = joint_rule(partial(_pull_back, splits, outputs), ("op", "args", "out", "wanted"), zeros=False)
    return tell(op, args, attrs, run_unrecorded(op, args, attrs, name), rule)[: len(functions[0].outputs)]


def _attrs(op: Op, functions: Sequence[Function]) -> dict[str, Any]:
    attrs = op.defaults | {"Tout": functions[0].output_dtypes}
    if "branches" in attrs:
        return attrs | {"branches": tuple(functions)}
    return attrs | {"then_branch": functions[0], "else_branch": functions[1]}


def _stand_in(spec: Spec) -> Tensor:
    """A tensor that fits the spec, and that nothing will read."""
    if spec.dtype is dtypes.variant:
        element = spec.contents or Spec(dtypes.float32, None)
        empty = raw.EmptyTensorList(encode_shape(element.dims), -1, element_dtype=element.dtype)
        empty.spec = spec.without_value()
        return empty
    sizes = [0 if size is UNKNOWN else size for size in spec.dims or ()]
    return raw.Fill(sizes, convert(b"" if spec.dtype is dtypes.string else False, spec.dtype))


def _pull_back(
    splits: list[Split], outputs: list[Any], g: list[Any], op: Op, args: Any, out: Any, wanted: list[bool]
) -> list[Any]:
    present, wanted = [each is not None for each in g], wanted[1:]
    traced = [split.backward(own, present, wanted) for split, own in zip(splits, outputs, strict=True)]
    reached = [any(each is not None for each in column) for column in zip(*[found for _, found in traced], strict=True)]
    if not any(reached):
        return [None] * (1 + len(wanted))
    functions = []
    for split, (graph, found) in zip(splits, traced, strict=True):
        pairs = compress(zip(compress(split.inputs, wanted), found, strict=True), reached)
        with graph.as_default():
            functions.append(graph.finish([zeros_like(x) if each is None else dense(each) for x, each in pairs]))
    kind = op.name.removeprefix("Stateless")
    chooser = OPS[kind if any(function.stateful for function in functions) else f"Stateless{kind}"].prepare()
    gradients = chooser(args[0], [*compress(g, present), *args[1], *out], **_attrs(chooser, functions))
    return [None, *spread(spread(gradients, reached), wanted)]
