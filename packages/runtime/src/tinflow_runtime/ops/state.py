"""Reading and writing variables. A handle is a scalar resource tensor that refers to a `Cell`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import (
    Array,
    Dims,
    DType,
    EagerTensor,
    NotKnown,
    Op,
    Spec,
    Tensor,
    TensorShape,
    composite,
    current,
    dims,
    dtypes,
    host,
    primitive,
    raw,
    wrap,
)
from tinflow_runtime.core._variables import WriteLock, replace_arrays
from tinflow_runtime.core.cell import Cell

_ANY_SHAPE = TensorShape(None)


def _handle_spec(*, dtype: DType, shape: TensorShape) -> Spec:
    return Spec(dtypes.resource, (), Spec(dtype, shape.as_dims()))


# Each run makes a new variable. Sessions and loaded models run it once for each name, and keep the handle.
@host("VarHandleOp() -> resource: resource", rule=_handle_spec, stateful=True)
def _variable(*, dtype: DType, shape: TensorShape = _ANY_SHAPE, container: str = "", shared_name: str = "") -> Cell:
    return Cell(Spec(dtype, shape.as_dims()), shared_name)


@host("VarIsInitializedOp(resource: resource) -> is_initialized: bool", rule=lambda handle: (), stateful=True)
def _is_initialized(cell: Cell) -> bool:
    return cell.array is not None


def _read_kernel(cell: Cell, *, dtype: DType) -> Array:
    if cell.spec.dtype is not dtype:
        raise InvalidArgumentError(f"variable {cell.name!r} is {cell.spec.dtype.name}, not {dtype.name}")
    return cell.read()


@primitive("ReadVariableOp(resource: resource) -> value: dtype", kernel=_read_kernel, stateful=True)
def _read(handle: Tensor, *, dtype: DType) -> Dims | None:
    contents = handle.spec.contents
    return contents.dims if contents else None


@primitive("AssignVariableOp(resource: resource, value: dtype)", kernel=Cell.write, stateful=True)
def _assign(handle: Tensor, value: Tensor) -> None:
    if contents := handle.spec.contents:
        if contents.dtype is not value.dtype:
            raise InvalidArgumentError(f"the variable is {contents.dtype.name}")
        dims.merge(contents.dims, value.known_dims)


def update_variables(handles: Sequence[Any], dtype: DType, rule: Callable[..., Sequence[Tensor]]) -> Sequence[Tensor]:
    """Atomically replaces the variables' values by `rule(*values)`, and returns the old values."""
    state = current()
    if state.tracer is not None or state.dispatcher is not None:  # A plan locks the variables that it assigns.
        values = [raw.ReadVariableOp(handle, dtype=dtype) for handle in handles]
        for handle, value in zip(handles, rule(*values), strict=True):
            raw.AssignVariableOp(handle, value)
        return values
    cells = [_get_cell(handle) for handle in handles]
    with WriteLock(cells, []):
        while True:  # It repeats only if a signal handler has changed one of the variables.
            old_arrays = [_read_kernel(cell, dtype=dtype) for cell in cells]
            values = [wrap(array, dtype) for array in old_arrays]
            new_arrays = [cast(EagerTensor, value).array for value in rule(*values)]
            for cell, array in zip(cells, new_arrays, strict=True):
                cell.check_value(array)
            if replace_arrays(cells, old_arrays, new_arrays):
                return values


def _get_cell(handle: EagerTensor) -> Cell:
    cell = handle.array[()]
    if not isinstance(cell, Cell):
        raise InvalidArgumentError(f"the handle must refer to a variable, but refers to {type(cell).__name__}")
    return cell


def _combine_into(combine: Op, handle: Tensor, delta: Tensor) -> None:
    def compute_value(value: Tensor) -> list[Tensor]:
        dims.merge(value.known_dims, delta.known_dims)
        return [combine(value, delta)]

    update_variables([handle], delta.dtype, compute_value)


@composite("AssignAddVariableOp(resource: resource, value: dtype)", stateful=True)
def _assign_add(handle: Tensor, delta: Tensor) -> None:
    _combine_into(raw.AddV2, handle, delta)


@composite("AssignSubVariableOp(resource: resource, value: dtype)", stateful=True)
def _assign_sub(handle: Tensor, delta: Tensor) -> None:
    _combine_into(raw.Sub, handle, delta)


@composite("ResourceGather(resource: resource, indices: Tindices) -> output: dtype", stateful=True)
def _gather(handle: Tensor, indices: Tensor, *, dtype: DType, batch_dims: int = 0) -> Tensor:
    return raw.GatherV2(raw.ReadVariableOp(handle, dtype=dtype), indices, batch_dims, batch_dims=batch_dims)


@composite("VariableShape(input: resource) -> output: out_type", stateful=True, out_type=dtypes.INDICES)
def _variable_shape(handle: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    if (contents := handle.spec.contents) is None:
        raise NotKnown("the handle is not known to be a variable's")
    return raw.Shape(raw.ReadVariableOp(handle, dtype=contents.dtype), out_type=out_type)


@composite("DisableCopyOnRead(resource: resource)", stateful=True)
def _disable_copy_on_read(handle: Tensor) -> None:
    """Only tunes how TensorFlow stores a variable."""
