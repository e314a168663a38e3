"""Batching rules for calls, branches, loops and custom gradients.

A branch or loop whose condition differs between lanes is left to the loop over lanes. Running every path on every lane
would be wrong where a path fails, or has no finite gradient, for the lanes that do not take it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tinflow_runtime.core import UNKNOWN, Function, Spec, Tensor, TensorShape, raw, trace
from tinflow_runtime.core.function import CustomGradient
from tinflow_runtime.functions.batching.interpreter import call_on_lanes, walk
from tinflow_runtime.functions.batching.lanes import Batch, Lanes, Site, lane_count, rule
from tinflow_runtime.functions.branches import Branches, as_condition
from tinflow_runtime.functions.loops import trace_loop
from tinflow_runtime.functions.subgraphs import Subgraph


@rule("PartitionedCall StatefulPartitionedCall")
def _call(site: Site, args: tuple[Lanes, ...]) -> Any:
    return walk(site.attrs["f"], args, site.batch)


@rule("Assert")
def _assert(site: Site, condition: Lanes, data: tuple[Lanes, ...]) -> Any:
    return site(raw.All(raw.Reshape(condition.tensor, [-1]), 0), [item.tensor for item in data])


def _tensors(values: Sequence[Lanes], flags: Sequence[bool], batch: Batch) -> list[Tensor]:
    return [batch.stacked(value) if flag else value.tensor for value, flag in zip(values, flags, strict=True)]


@rule("Case If StatelessCase StatelessIf")
def _branch(site: Site, selector: Lanes, args: tuple[Lanes, ...]) -> Any:
    choice = selector.shared
    functions = site.attrs.get("branches") or (site.attrs["then_branch"], site.attrs["else_branch"])
    branches = Branches({f"branch {i}": partial(walk, f, args, site.batch) for i, f in enumerate(functions)}, "lanes")
    flags = [any(value.batched for value in column) for column in zip(*branches.returned, strict=True)]
    for index, graph in enumerate(branches.graphs):
        with graph.as_default():
            branches.returned[index] = _tensors(branches.returned[index], flags, site.batch)
    outputs = (
        branches.switch(choice, "case") if "branches" in site.attrs else branches.choose(as_condition(choice), "cond")
    )
    return list(map(Lanes, outputs, flags))


@rule("StatelessWhile While")
def _loop(site: Site, initial: tuple[Lanes, ...]) -> Any:
    cond: Function = site.attrs["cond"]
    body: Function = site.attrs["body"]
    batch = site.batch
    carried = [i for i, (x, y) in enumerate(zip(body.inputs, body.outputs, strict=True)) if x is not y]

    def state(tensors: Sequence[Tensor]) -> list[Lanes]:
        updates = dict(zip(carried, map(Lanes, tensors, flags), strict=True))
        return [updates.get(index, value) for index, value in enumerate(initial)]

    def advance(*tensors: Tensor) -> list[Lanes]:
        results = walk(body, state(tensors), batch)
        return [results[index] for index in carried]

    # A variable is batched if it becomes so in any iteration.
    flags = [initial[index].batched for index in carried]
    while True:
        start = _tensors([initial[index] for index in carried], flags, batch)
        specs = [_widened(x.spec, body.inputs[i].spec, flag) for x, i, flag in zip(start, carried, flags, strict=True)]
        with (graph := Subgraph("sample")).as_default():
            found = [flag or x.batched for flag, x in zip(flags, advance(*map(graph.parameter, specs)), strict=True)]
        if found == flags:
            break
        flags = found
    return state(
        trace_loop(
            lambda *tensors: walk(cond, state(tensors), batch)[0].shared,
            lambda *tensors: _tensors(advance(*tensors), flags, batch),
            start,
            [TensorShape(spec.dims) for spec in specs],
        )
    )


def _widened(spec: Spec, invariant: Spec, batched: bool) -> Spec:
    """The spec of a loop's variable on entry, made as general as the row's loop allows."""
    if spec.dtype.kind == "O":
        return spec.without_value()
    lanes = (spec.dims or (UNKNOWN,))[:1] if batched else ()
    return Spec(spec.dtype, None if invariant.dims is None else (*lanes, *invariant.dims))


@rule("IdentityN")
def _identity_n(site: Site, inputs: tuple[Lanes, ...]) -> Any:
    custom: CustomGradient | None = site.attrs["gradient"]
    flags = [value.batched or (custom is not None and index in custom.upstream) for index, value in enumerate(inputs)]
    tensors = _tensors(inputs, flags, site.batch)
    if custom is not None and custom.function is not None:
        custom = _batched_gradient(custom, custom.function, tensors, flags)
    return list(map(Lanes, site(tensors, gradient=custom), flags))


def _batched_gradient(
    custom: CustomGradient, function: Function, inputs: list[Tensor], flags: list[bool]
) -> CustomGradient:
    def gradient(*tensors: Tensor) -> list[Tensor]:
        args = list(map(Lanes, tensors, [True] * len(custom.upstream) + flags))
        results = call_on_lanes(function, args, Batch(lane_count(args)))
        return [g if flags[target] else raw.Sum(g, 0) for g, target in zip(results, custom.targets, strict=True)]

    specs = [inputs[index].spec for index in custom.upstream] + [tensor.spec for tensor in inputs]
    return CustomGradient(trace(gradient, specs, "custom_gradient")[0], custom.upstream, custom.targets)
