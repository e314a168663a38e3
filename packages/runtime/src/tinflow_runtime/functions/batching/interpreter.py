"""Walks a function on `Lanes`. An op is batched by its rule, or else through its body, or else by a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinflow_runtime.core import Function, NotKnown, Spec, Tensor, execute, raw, trace
from tinflow_runtime.core.function import bind_streams, has_effect
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.core.signature import map_args
from tinflow_runtime.functions.batching.lanes import RULES, Batch, Lanes, Site, Unbatchable
from tinflow_runtime.functions.scans import map_fn
from tinflow_runtime.functions.tensor_spec import TensorSpec

# Stateful ops for which once is as good as once per lane.
_IDEMPOTENT = {
    "Assert", "CheckNumerics", "CheckNumericsV2", "LookupTableFindV2", "ReadVariableOp", "ResourceGather",
    "ResourceGatherNd",
}  # fmt: skip


def call_on_lanes(function: Function, args: Sequence[Lanes], batch: Batch) -> Sequence[Tensor]:
    """Executes `function` on every lane, and returns its stacked outputs."""
    if executing_eagerly():
        function = bind_streams(function, {})  # Eager ops with equal seeds would share one sequence.
    try:
        # Traced first, so that nothing has run or been recorded if it turns out that all must go in one loop.
        whole, captures = trace(lambda: map(batch.stacked, walk(function, args, batch)), [], "vectorized")
    except Unbatchable as reason:
        if not batch.may_loop:
            raise ValueError(f"Cannot vectorize {reason}; allow a loop with fallback_to_while_loop=True") from None
        return _loop(function.replay, args, [output.spec for output in function.outputs], batch)
    return whole.replay(captures)


def walk(function: Function, args: Sequence[Lanes], batch: Batch) -> list[Lanes]:
    """Adds the batched form of `function` to the current graph. Raises `Unbatchable` if it needs one big loop."""
    values = dict(zip(function.inputs, args, strict=True))
    for node in function.nodes:
        specs = [output.spec for output in node.outputs]
        site = Site(node.definition, map_args(values.__getitem__, node.args), node.attrs, specs, batch)
        if any(value.batched for value in site.inputs) or (has_effect(node) and node.type not in _IDEMPOTENT):
            results = _batched(site)
        else:
            results = [Lanes(x, False) for x in execute(site.op, map_args(lambda x: x.tensor, site.args), site.attrs)]
        values.update(zip(node.outputs, results, strict=True))
    return [values[output] for output in function.outputs]


def _batched(site: Site) -> list[Lanes]:
    reason = "it has no batching rule"
    for strategy in (_by_rule, _through_body):
        try:
            if (results := strategy(site)) is not None:
                return results
        except (Unbatchable, NotKnown) as error:
            reason = str(error)
    handles = [x for x in site.inputs if x.batched and x.tensor.dtype.kind == "O"]
    # Outputs whose shapes may differ between lanes cannot be stacked, though what is made of them later often can.
    if (
        handles
        or not site.batch.may_loop
        or not all(spec.is_concrete and spec.dtype.kind != "O" for spec in site.specs)
    ):
        raise Unbatchable(f"{site.op.name}: {reason}")
    outputs = _loop(
        lambda row: execute(site.op, _regrouped(site, row), site.attrs), site.inputs, site.specs, site.batch
    )
    return [Lanes(output, True) for output in outputs]


def _by_rule(site: Site) -> list[Lanes] | None:
    if site.op.name not in RULES:
        return None
    if site.op.stateful:
        return _tentatively(lambda: _apply_rule(site))
    return _apply_rule(site)


def _apply_rule(site: Site) -> list[Lanes]:
    results = RULES[site.op.name](site, *site.args)
    listed = results if isinstance(results, list | tuple) else [results]
    return [result if isinstance(result, Lanes) else Lanes(result, True) for result in listed]


def _through_body(site: Site) -> list[Lanes] | None:
    # The body of a stateful op may draw on its state while it expands, and an internal op cannot be saved.
    if site.op.body is None or (site.op.stateful and site.op.name not in _IDEMPOTENT):
        return None

    def body(*rows: Tensor) -> Sequence[Tensor]:
        remaining = iter(rows)
        row = [next(remaining) if value.batched else value.tensor for value in site.inputs]
        return site.op.expand(_regrouped(site, row), site.attrs)

    batched = [value for value in site.inputs if value.batched]
    function, captures = trace(body, map(row_spec, batched), site.op.name)
    if any(node.type.startswith("_") and node.type not in RULES for node in function.nodes):
        return None
    return _tentatively(lambda: walk(function, batched + [Lanes(x, False) for x in captures], site.batch))


def _tentatively(attempt: Callable[[], list[Lanes]]) -> list[Lanes]:
    """Keeps the effects of an attempt out of the graph unless it succeeds."""
    flags: list[bool] = []

    def tensors() -> list[Tensor]:
        results = attempt()
        flags.extend(result.batched for result in results)
        return [result.tensor for result in results]

    function, captures = trace(tensors, [], "attempt")
    return list(map(Lanes, function.replay(captures), flags))


def row_spec(value: Lanes) -> Spec:
    """What one lane of a batched value is."""
    spec: Spec = value.tensor.spec
    if spec.dtype.kind == "O":
        return Spec(
            spec.dtype, (), spec.contents and Spec(spec.contents.dtype, spec.contents.dims and spec.contents.dims[1:])
        )
    return Spec(spec.dtype, spec.dims and spec.dims[1:])


def _regrouped(site: Site, flat: Sequence[Tensor]) -> tuple[Any, ...]:
    remaining = iter(flat)
    return map_args(lambda _: next(remaining), site.args)


def _loop(
    body: Callable[[list[Tensor]], Sequence[Tensor]], args: Sequence[Lanes], specs: list[Spec], batch: Batch
) -> list[Tensor]:
    def step(rows: list[Tensor]) -> list[Tensor]:
        remaining = iter(rows[1:])
        return list(body([next(remaining) if arg.batched else arg.tensor for arg in args]))

    elems = [raw.Range(0, batch.count, 1), *[arg.tensor for arg in args if arg.batched]]
    return map_fn(step, elems, fn_output_signature=[TensorSpec(spec.dims, spec.dtype) for spec in specs])
