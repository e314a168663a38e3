"""Forward mode: `tf.autodiff.ForwardAccumulator`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from tinflow_gradients import calculus
from tinflow_gradients.recorders import recorded_by, seen_only_by
from tinflow_gradients.registry import ForwardOp, NoGradientError, Registry, default_registry
from tinflow_gradients.sources import leaves, matching, one_each, tracked, wants_zeros
from tinflow_runtime.core import Op, Tensor, current, execute, raw
from tinflow_runtime.core._tape import TRAINABLE, Recording, Rule, lodge
from tinflow_runtime.core.signature import flatten

#: The ops that are linear in each of their first so many inputs, and depend on no other number. Their tangent is the
#: op itself, applied to tangents.
_LINEAR = {
    **dict.fromkeys(
        [
            "Neg",
            "Sum",
            "Mean",
            "Reshape",
            "ExpandDims",
            "Squeeze",
            "Transpose",
            "BroadcastTo",
            "StridedSlice",
            "Slice",
            "GatherV2",
            "GatherNd",
            "Tile",
            "Pad",
            "BiasAddGrad",
            "AvgPool",
        ],
        1,
    ),
    **dict.fromkeys(("Mul", "MatMul", "BatchMatMulV2", "Conv2D", "Conv3D", "DepthwiseConv2dNative"), 2),
}


class Tangents:
    """The recorder behind an accumulator. `table` holds each tangent under its tensor's `uid`."""

    paused = False

    def __init__(self, registry: Registry) -> None:
        self.table: dict[int, Tensor] = {}
        self._registry = registry
        #: While above zero, an op without a gradient gives no tangent, rather than an error.
        self.lenient = 0

    def follows(self, tensor: Tensor) -> bool:
        """Whether the tensor has a tangent."""
        return tensor.uid in self.table

    def watch(self, tensor: Tensor, tangent: Tensor) -> None:
        """Gives a tensor a tangent, in addition to any that it has."""
        if self.follows(tensor):
            self.table[tensor.uid] += tangent
        else:
            lodge(self.table, (tensor,), (tangent,))

    def record(
        self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], outputs: tuple[Tensor, ...], rule: Any = None
    ) -> None:
        """Computes the tangents of an op's outputs."""
        tangents = [self.table.get(tensor.uid) for tensor in flatten(args)]
        if all(tangent is None for tangent in tangents) or TRAINABLE.isdisjoint([each.dtype for each in outputs]):
            return
        active = current().recorders
        # The recorders outside this one see the work on tangents. This one is busy, and those inside it never see it.
        with seen_only_by(*active[: active.index(self)]):
            try:
                found = self._push_forward(ForwardOp(op, args, attrs, outputs), tangents, rule)
            except NoGradientError:
                if self.lenient:
                    return
                raise
            pairs = [(x, calculus.dense(t)) for x, t in zip(outputs, found, strict=True) if t is not None]
        lodge(self.table, tuple([x for x, _ in pairs]), tuple([t for _, t in pairs]))

    def _push_forward(self, op: ForwardOp, tangents: list[Any], rule: Rule | None) -> Sequence[Any]:
        if rule is None and self._registry is default_registry:
            if op.definition is raw.ReadVariableOp or op.definition is raw.Identity:
                return tangents
            if op.type in _LINEAR:
                terms = [
                    execute(op.definition, (*op.args[:place], tangent, *op.args[place + 1 :]), op.attrs)[0]
                    for place, tangent in enumerate(tangents[: _LINEAR[op.type]])
                    if tangent is not None
                ]
                return [reduce(raw.AddV2, terms)]
        return self._transposed(op, tangents, rule)

    def _transposed(self, op: ForwardOp, tangents: list[Any], rule: Rule | None) -> Sequence[Any]:
        """The backward function is linear in the upstream gradient, so differentiating it by that transposes it."""
        dummies = [_dummy(output) for output in op.outputs]
        sources = [None if tangent is None else x for x, tangent in zip(op.inputs, tangents, strict=True)]
        seeds: list[Tensor] = []

        def pull_back(recording: Recording) -> list[Tensor]:
            with recorded_by(recording):
                gradients = self._registry.pull_back(op, dummies, rule, sources)
                seeds.extend(tangent for tangent, each in zip(tangents, gradients, strict=True) if each is not None)
                return [calculus.dense(each) for each in gradients if each is not None]

        return self._registry.differentiate(dummies, seeds, pull_back)


@contextmanager
def lenient() -> Iterator[None]:
    """A `with` block in which an op without a gradient is no error, as a custom gradient will replace it."""
    accumulators = [recorder for recorder in current().recorders if isinstance(recorder, Tangents)]
    for accumulator in accumulators:
        accumulator.lenient += 1
    try:
        yield
    finally:
        for accumulator in accumulators:
            accumulator.lenient -= 1


def _dummy(output: Tensor) -> Tensor | None:
    if output.dtype not in TRAINABLE:
        return None
    return calculus.zeros_like(output) if output.dtype.kind == "O" else calculus.ones_like(output)


class ForwardAccumulator:
    """Computes, as each op of a `with` block runs, how its outputs change when `primals` move along `tangents`."""

    def __init__(self, primals: Any, tangents: Any, *, registry: Registry = default_registry) -> None:
        default_registry.load()
        self._tangents = Tangents(registry)
        self._block = recorded_by(self._tangents)
        self._active = False
        items = leaves(primals)[0]
        directions = one_each(tangents, len(items))
        if len(items) != len(directions):
            raise ValueError(f"There are {len(items)} primals, but {len(directions)} tangents")
        for item, direction in zip(items, directions, strict=True):
            tensor = tracked(item, "primal", ValueError)
            if self._tangents.follows(tensor):
                raise ValueError("A primal is listed twice; list it once, with the sum of its tangents")
            if item.dtype.kind not in "fc":
                raise ValueError(f"A primal must be floating-point or complex, but one is {item.dtype.name}")
            self._tangents.watch(tensor, calculus.dense(matching(direction, item, "A tangent")))

    def __del__(self) -> None:
        # Tensors that outlive the accumulator refer to its table.
        if hasattr(self, "_tangents"):
            self._tangents.table.clear()

    def __enter__(self) -> ForwardAccumulator:
        if self._active:
            raise ValueError("This accumulator is active already; it cannot be entered twice at once")
        self._block.__enter__()
        self._active = True
        return self

    def __exit__(self, *_: object) -> None:
        self._block.__exit__()
        self._active = False

    def jvp(self, primals: Any, unconnected_gradients: Any = "none") -> Any:
        """Looks up the tangent of each tensor in a nest. One without gives None, or zeros with "zero"."""
        zeros = wants_zeros(unconnected_gradients)
        items, pack = leaves(primals)
        tensors = [tracked(item, "tensor to look up") for item in items]
        found = [self._tangents.table.get(tensor.uid) for tensor in tensors]
        return pack([calculus.zeros_like(x) if t is None and zeros else t for x, t in zip(tensors, found, strict=True)])
