"""Applies an optimizer's rule to some rows of its variables. A repeated row is updated once for each occurrence."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, DType, Function, Spec, Tensor, convert, dtypes, raw, trace
from tinflow_runtime.core._variables import WriteLock
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.ops.indexing import check_indices

#: An elementwise function from the values of a variable and its slots, then the op's other inputs, to the new values.
Rule: TypeAlias = Callable[..., Sequence[Tensor]]


def update_rows(
    rule: Rule, cells: Sequence[Cell], indices: Array, inputs: dict[str, Array], attrs: dict[str, Any]
) -> None:
    """Atomically updates the rows at `indices`, in order. `inputs` has the gradient as "grad", and the scalars."""
    for cell in cells:
        cell.read()  # Raises if there is no value.
    with WriteLock(list(cells), [], is_in_place=True), tracing(None):
        unshared = {cell: cell.get_unshared_array() for cell in set(cells)}
        arrays = [unshared[cell] for cell in cells]
        _check_inputs(cells, arrays, indices, inputs)
        rows, row_numbers = np.unique(indices, return_inverse=True)
        if len(rows) == len(indices):
            rows = indices
            operands = [*(array[rows] for array in arrays), *inputs.values()]
            new_values = [np.asarray(value) for value in rule(*map(convert, operands), **attrs)]
        else:
            new_values = _apply_sequentially(rule, [array[rows] for array in arrays], row_numbers, inputs, attrs)
        for array, value in zip(arrays, new_values, strict=True):
            array[rows] = value


def _check_inputs(cells: Sequence[Cell], arrays: list[Array], indices: Array, inputs: dict[str, Array]) -> None:
    shape, dtype = arrays[0].shape, inputs["grad"].dtype
    if not shape or indices.ndim != 1:
        raise InvalidArgumentError(
            f"var must have rank >= 1 and indices rank 1, got var.shape={shape}, indices.shape={indices.shape}"
        )
    for cell, array in zip(cells, arrays, strict=True):
        if (array.dtype, array.shape) != (dtype, shape):
            raise InvalidArgumentError(
                f"variable {cell.name!r} must be {dtype} of shape {shape}, got {array.dtype} of shape {array.shape}"
            )
    for name, array in inputs.items():
        expected_shape = (len(indices), *shape[1:]) if name == "grad" else ()
        if array.shape != expected_shape:
            raise InvalidArgumentError(f"{name} must have the shape {expected_shape}, got {array.shape}")
    check_indices(indices, shape[0])


def _apply_sequentially(
    rule: Rule, values: list[Array], row_numbers: Array, inputs: dict[str, Array], attrs: dict[str, Any]
) -> list[Array]:
    """Returns `values` after one step of `rule` for each of `row_numbers`, which a compiled loop takes in turn."""
    # Padding to a power of two lets a few plans serve all batch sizes.
    capacity = 1 << (len(row_numbers) - 1).bit_length()

    def pad_rows(array: Array) -> Array:
        padded = np.zeros((capacity, math.prod(array.shape[1:])), array.dtype)
        padded[: len(array)] = array.reshape(len(array), padded.shape[1])
        return padded

    operands = [convert(pad_rows(array) if array.ndim else array) for array in (*values, *inputs.values())]
    signature = tuple([(operand.dtype, operand.ndim) for operand in operands])
    loop = _trace_loop(rule, len(values), signature, tuple(attrs.items()))
    results = loop.run((convert(len(row_numbers)), convert(pad_rows(row_numbers.astype(np.int32))), *operands))
    return [np.asarray(result)[: len(values[0])].reshape(values[0].shape) for result in results]


@cache
def _trace_loop(
    rule: Rule, variable_count: int, signature: tuple[tuple[DType, int], ...], attrs: tuple[tuple[str, Any], ...]
) -> Function:
    """Returns the function from the number of steps, their row numbers and the rule's operands to the new values."""
    dtype, row_shape = signature[0][0], [-1]

    def take_step(step: Tensor, step_count: Tensor, row_numbers: Tensor, *operands: Tensor) -> list[Tensor]:
        lists, inputs, row_number = operands[:variable_count], operands[variable_count:], row_numbers[step, 0]
        rows = [raw.TensorListGetItem(items, row_number, row_shape, element_dtype=dtype) for items in lists]
        new_rows = rule(*rows, *[operand[step] if operand.ndim else operand for operand in inputs], **dict(attrs))
        lists = tuple(
            [raw.TensorListSetItem(items, row_number, row) for items, row in zip(lists, new_rows, strict=True)]
        )
        return [step + 1, step_count, row_numbers, *lists, *inputs]

    def run_loop(step_count: Tensor, row_numbers: Tensor, *operands: Tensor) -> list[Tensor]:
        lists = [raw.TensorListFromTensor(value, row_shape) for value in operands[:variable_count]]
        state = [convert(0), step_count, row_numbers, *lists, *operands[variable_count:]]
        specs = [tensor.spec for tensor in state]
        condition, _ = trace(lambda step, step_count, *_: [step < step_count], specs, "has_steps")
        _, _, _, *results = raw.StatelessWhile(state, cond=condition, body=trace(take_step, specs, "take_step")[0])
        return [raw.TensorListStack(items, row_shape, element_dtype=dtype) for items in results[:variable_count]]

    all_inputs = [(dtypes.int32, 0), (dtypes.int32, 2), *signature]
    return trace(run_loop, [Spec(dtype, (UNKNOWN,) * rank) for dtype, rank in all_inputs], "sparse_update")[0]
