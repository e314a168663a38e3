"""The tracer that turns ops into nodes once every shape is known."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tinflow_env.errors import InternalError
from tinflow_runtime.compiler import control, layout, lists
from tinflow_runtime.compiler.ir import NATIVE, SMALL, Builder, HostCall, Node
from tinflow_runtime.compiler.lowering import DYNAMIC_LOWERINGS, LOWERINGS
from tinflow_runtime.compiler.target import Target
from tinflow_runtime.compiler.values import Dynamic, Handle, Opaque, Value
from tinflow_runtime.core import Array, Dims, EagerTensor, NotKnown, Op, Spec, Tensor, dtypes, wrap
from tinflow_runtime.core._dispatch import run_eagerly
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.core.signature import flatten, map_args
from tinflow_runtime.ops.sources import PASS_THROUGH

_RESHAPES = frozenset({"Reshape", "ExpandDims", "Squeeze"})
# Stateful ops that touch no variable, and so can be called from inside a plan.
_REPORTS = frozenset({"Assert", "PrintV2"})


class Specializer:
    """Expands composites, folds constants and lowers primitives. Raises `Dynamic` at an op that no plan can hold.

    Variables have no effects here: `variables` maps each one that has been written to its latest value.
    """

    def __init__(self, target: Target, may_fail: bool = False) -> None:
        self.target, self.build = target, Builder(self.get_assignments)
        #: Whether the caller falls back on Python after a failed check, so that a plan may rest on a guess.
        self.may_fail = may_fail
        self.variables: dict[Handle, Tensor] = {}
        #: The arguments of the op that is being lowered.
        self.args: tuple[Any, ...] = ()
        #: Handles that op bodies brought in themselves, such as that of the random number generator's state.
        self.extra_handles: list[EagerTensor] = []
        self._handles: dict[Cell, Handle] = {}

    def input(self, tensor: Any, source: int, stable: bool) -> Tensor:
        """Stands for an input like this eager tensor. If it is `stable`, what is derived from it alone is kept.

        `source` is its position among the arguments, or the complement of that among the extra handles.
        """
        region = self.build.stable if stable else self.build.main
        if tensor.dtype.kind not in "SO":
            return Value(region.argument("input", tensor.dtype, tensor.array.size, source), tensor.dims)
        cell = None if tensor.dims else tensor.array[()]
        if not isinstance(cell, Cell) or cell.array is None or cell.spec.dtype.kind in "SO":
            return Opaque(tensor, source)
        if cell not in self._handles:
            node = region.argument("variable", cell.spec.dtype, cell.array.size, source)
            self._handles[cell] = Handle(cell, Value(node, cell.array.shape))
        return self._handles[cell]

    def constant(self, tensor: EagerTensor) -> Tensor:
        return tensor

    def add(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], name: str | None) -> tuple[Tensor, ...]:
        if op.name in PASS_THROUGH:
            return tuple(flatten(args))
        if special := _SPECIAL.get(op.name):
            op.output_dtypes(args, attrs)
            return tuple(op.bound(special, attrs)(self, *map_args(self._adopt, args)))
        specs = op.infer(args, attrs)
        if op.body is not None:
            return op.expand(args, attrs)
        inputs = flatten(args)
        if op.stateful:
            return self._report(op, args, attrs)
        if all(isinstance(x, EagerTensor) and x.dtype is not dtypes.resource for x in inputs) and _worth_folding(
            op, inputs, specs
        ):
            return op.kernel_call(args, attrs, tuple(spec.dtype for spec in specs))(args)
        if not all(spec.is_concrete and spec.dtype.kind not in "SO" for spec in specs):
            raise Dynamic
        return self._lower(op, args, attrs, specs) or self._call_host(op, args, attrs, specs)

    def _adopt(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, EagerTensor) or tensor.dtype is not dtypes.resource:
            return tensor
        if not any(tensor is known for known in self.extra_handles):
            self.extra_handles.append(tensor)
        return self.input(tensor, ~[id(known) for known in self.extra_handles].index(id(tensor)), stable=False)

    def _lower(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], specs: list[Spec]) -> tuple[Tensor, ...]:
        if op.name in _RESHAPES:
            return (Value(self.node(args[0]), specs[0].dims or ()),)
        lowering, inputs = LOWERINGS.get(op.name), flatten(args)
        if lowering is None or not all(x.dtype in NATIVE for x in inputs) or specs[0].dtype not in NATIVE:
            return ()
        shape = specs[0].dims or ()
        if not math.prod(shape) * math.prod(inputs[0].dims if inputs else ()) and _needs_index_check(op, inputs):
            return ()  # There is nothing to load, but the kernel still checks the indices.
        if not math.prod(shape):
            return (Value(self.build.literal(0, specs[0].dtype, 0), shape),)
        try:
            operands = op.operands(args, partly_known=op.name in DYNAMIC_LOWERINGS)
        except NotKnown:
            return ()
        self.args = args
        node = op.bound(lowering, attrs)(self, shape, *operands)
        return (Value(node, shape),) if node else ()

    def _call_host(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], specs: list[Spec]) -> tuple[Tensor, ...]:
        operands = [self.build.dense(self.node(x)) for x in flatten(args) if not isinstance(x, EagerTensor)]
        template = map_args(lambda x: x if isinstance(x, EagerTensor) else Spec(x.dtype, x.dims), args)
        function = partial(_run_kernel, op, template, attrs, [spec.dims for spec in specs])
        call = self.build.add_safepoint("host", dtypes.bool, 0, operands, HostCall(op.name, function))
        if op.stateful or op.checks_values(args):
            self.build.region.effects.append(call)
        return tuple(self.result(call, index, spec.dtype, spec.dims or ()) for index, spec in enumerate(specs))

    def _report(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> tuple[Tensor, ...]:
        if op.name not in _REPORTS:
            raise Dynamic
        if op.name == "Assert" and isinstance(args[0], EagerTensor) and args[0].array.all():
            return ()
        return self._call_host(op, args, attrs, [])

    def result(self, source: Node, index: int, dtype: dtypes.DType, dims: Dims) -> Value:
        """One of the results of a host call, a loop or a branch."""
        return Value(self.build.pinned("result", dtype, math.prod(dims), [source], index), dims)

    def node(self, tensor: Tensor) -> Node:
        """The node that holds a numeric tensor's elements."""
        if isinstance(tensor, Value):
            return tensor.node
        if isinstance(tensor, EagerTensor) and tensor.dtype.kind not in "SO":
            return self.build.constant(tensor.array, tensor.dtype)
        raise Dynamic

    def stretched(self, tensor: Tensor, shape: Dims) -> Node:
        """A tensor's elements, broadcast to a shape."""
        node = self.node(tensor)
        return node if tensor.dims == shape else self.build.view(node, layout.broadcast(tensor.dims, shape))

    def element(self, tensor: Tensor, position: int) -> Node:
        """One element of a tensor."""
        return self.build.view(self.node(tensor), layout.contiguous(1, position))

    def read(self, handle: Handle) -> Tensor:
        """A variable's value at this point."""
        return self.variables.get(handle, handle.initial)

    def get_assignments(self) -> dict[Node, Node]:
        """Returns the value at this point of each `variable` node that no longer has its initial one."""
        nodes = {handle.initial.node: self.node(value) for handle, value in self.variables.items()}
        return {variable: value for variable, value in nodes.items() if value is not variable}


def _needs_index_check(op: Op, inputs: list[Tensor]) -> bool:
    """Whether an op has indices that its shape rule has not seen."""
    if op.name in DYNAMIC_LOWERINGS:
        return not all(isinstance(x, EagerTensor) for x in inputs[1:])
    return op.name.startswith(("Gather", "UnsortedSegmentSum")) and math.prod(inputs[1].dims) > 0


def _worth_folding(op: Op, inputs: list[EagerTensor], specs: list[Spec]) -> bool:
    """Large constants are left to kernels, which fuse, run in parallel and need not be stored."""
    involved = [x.spec for x in inputs] + specs
    if op.name not in LOWERINGS or not all(spec.dtype in NATIVE for spec in involved):
        return True
    return all(math.prod(spec.dims or ()) <= SMALL for spec in involved)


def _run_kernel(
    op: Op, template: tuple[Any, ...], attrs: dict[str, Any], shapes: list[Dims | None], arrays: list[Array]
) -> list[Array]:
    supply = iter(arrays)
    args = map_args(lambda x: wrap(next(supply).reshape(x.dims), x.dtype) if isinstance(x, Spec) else x, template)
    results = [tensor.array for tensor in run_eagerly(op, args, attrs)]
    if [array.shape for array in results] != shapes:
        raise InternalError(f"{op.name} gave the shapes {[array.shape for array in results]}, not {shapes}")
    return results


def _read_variable(context: Specializer, handle: Tensor, *, dtype: dtypes.DType) -> Sequence[Tensor]:
    if not isinstance(handle, Handle) or handle.initial.dtype is not dtype:
        raise Dynamic
    return [context.read(handle)]


def _assign_variable(context: Specializer, handle: Tensor, value: Tensor) -> Sequence[Tensor]:
    if not isinstance(handle, Handle) or (value.dtype, value.dims) != (handle.initial.dtype, handle.initial.dims):
        raise Dynamic
    context.variables[handle] = value
    return []


_SPECIAL: dict[str, Callable[..., Sequence[Tensor]]] = {
    "ReadVariableOp": _read_variable,
    "AssignVariableOp": _assign_variable,
    **control.LOWERINGS,
    **lists.LOWERINGS,
}
