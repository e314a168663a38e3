"""Loops over the first axis of tensors: `tf.map_fn`, `tf.scan`, `tf.foldl` and `tf.foldr`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinflow_runtime.core import Tensor, convert, dtypes, raw
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.functions import nest
from tinflow_runtime.functions.autograph import converted
from tinflow_runtime.functions.loops import trace_loop
from tinflow_runtime.functions.rows import Rows
from tinflow_runtime.functions.tensor_array import TensorArray
from tinflow_runtime.functions.tensor_spec import TensorSpec


def _sweep(
    step: Callable[[Any, Any], tuple[Any, Sequence[Any]]],
    rows: Rows,
    state: Any,
    outputs: Sequence[TensorSpec],
    first: Sequence[Tensor] | None = None,
    reverse: bool = False,
    infer_shape: bool = True,
    name: str = "map",
) -> tuple[Any, list[Tensor]]:
    """Calls `step(state, row) -> (state, results)` on each row, and returns the last state and the stacked results.

    `outputs` describes the results. If `first` is given, it stands for the results of the first row visited.
    """

    def position(turn: Any) -> Any:
        return rows.count - 1 - turn if reverse else turn

    def advance(turn: Any, state: Any, arrays: list[TensorArray]) -> tuple[Any, Any, list[TensorArray]]:
        index = position(turn)
        state, results = step(state, rows[index])
        return turn + 1, state, [array.write(index, result) for array, result in zip(arrays, results, strict=True)]

    arrays = [TensorArray(s.dtype, rows.count, element_shape=s.shape, infer_shape=infer_shape) for s in outputs]
    if first is not None:
        arrays = [array.write(position(0), result) for array, result in zip(arrays, first, strict=True)]
    start = 0 if first is None else 1
    if executing_eagerly():
        for turn in range(start, rows.count):
            _, state, arrays = advance(turn, state, arrays)
    else:
        labels = ["the index", "the accumulator", "the results"]
        _, state, arrays = trace_loop(
            lambda turn, *_: turn < rows.count, advance, (start, state, arrays), name=name, labels=labels
        )
    return state, [array.stack() for array in arrays]


def _callable(fn: Any) -> Callable[..., Any]:
    if not callable(fn):
        raise TypeError(f"fn must be callable, but is {fn!r}")
    return fn if executing_eagerly() else converted(fn)


def _finished(result: Any, back_prop: bool) -> Any:
    return result if back_prop else nest.map_structure(raw.StopGradient, result)


def _matching(layout: nest.Layout, result: Any, hint: str) -> list[Any]:
    leaves, found = nest.split(result)
    try:
        layout.require_same(found, check_types=False)
    except ValueError as error:
        raise ValueError(f"fn must return {hint}. {error}") from None
    return leaves


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """Applies `fn` to each row of `elems` in turn, and stacks the results.

    `fn_output_signature`, a nest of dtypes or specs, describes results that differ from `elems` in dtype or nesting.
    """
    fn, rows = _callable(fn), Rows(elems)
    signature = dtype if fn_output_signature is None else fn_output_signature
    leaves, layout = ([x.dtype for x in rows.tensors], rows.layout) if signature is None else nest.split(signature)
    specs = [leaf if isinstance(leaf, TensorSpec) else TensorSpec(None, leaf) for leaf in leaves]

    def step(_: Any, row: Any) -> tuple[Any, list[Any]]:
        return (), _matching(layout, fn(row), "what fn_output_signature describes, or else a nest like elems")

    _, results = _sweep(step, rows, (), specs, infer_shape=infer_shape, name=name or "map")
    return _finished(layout.pack(results), back_prop)


def _accumulate(
    fn: Callable[[Any, Any], Any], elems: Any, initializer: Any, reverse: bool, keep: bool, infer_shape: bool, name: str
) -> Any:
    fn, rows = _callable(fn), Rows(elems)
    if initializer is None and isinstance(rows.count, int) and not rows.count:
        raise ValueError(f"tf.{name} needs an initializer when elems is empty")
    leaves, layout = nest.split(rows[rows.count - 1 if reverse else 0] if initializer is None else initializer)
    start = [convert(leaf) for leaf in leaves]
    types: list[dtypes.DType] = [tensor.dtype for tensor in start]

    def step(state: list[Tensor], row: Any) -> tuple[list[Tensor], list[Tensor]]:
        result = fn(layout.pack(state), row)
        state = list(map(convert, _matching(layout, result, "a nest like the initializer"), types))
        return state, state if keep else []

    specs = [TensorSpec(tensor.shape if infer_shape else None, tensor.dtype) for tensor in start] if keep else []
    first = None if initializer is not None else start if keep else []
    last, stacked = _sweep(step, rows, start, specs, first, reverse, infer_shape, name)
    return layout.pack(stacked if keep else last)


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Stacks each value of `accumulator = fn(accumulator, row)`. Without an initializer it starts as the first row."""
    return _finished(_accumulate(fn, elems, initializer, reverse, True, infer_shape, name or "scan"), back_prop)


def foldl(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last value of `accumulator = fn(accumulator, row)`, going from the first row to the last."""
    return _finished(_accumulate(fn, elems, initializer, False, False, True, name or "foldl"), back_prop)


def foldr(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The last value of `accumulator = fn(accumulator, row)`, going from the last row to the first."""
    return _finished(_accumulate(fn, elems, initializer, True, False, True, name or "foldr"), back_prop)
