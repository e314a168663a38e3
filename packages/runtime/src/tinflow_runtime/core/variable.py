"""`tf.Variable`."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from tinflow_runtime.core import dtypes, slices
from tinflow_runtime.core._conversion import convert
from tinflow_runtime.core._dispatch import current, raw
from tinflow_runtime.core._tensors import EagerTensor, Tensor, wrap
from tinflow_runtime.core._variables import Mutable
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.core.dims import Dims, compatible
from tinflow_runtime.core.function import FunctionGraph, lift
from tinflow_runtime.core.indexed_slices import IndexedSlices
from tinflow_runtime.core.scopes import eager_names, tracing
from tinflow_runtime.core.spec import Spec
from tinflow_runtime.core.tensor_shape import TensorShape
from tinflow_runtime.core.tracebacks import user_facing
from tinflow_runtime.core.tracking import RESTORE_ATTRIBUTES, VARIABLE_VALUE, Trackable


class VariableSynchronization(enum.Enum):
    """When the copies of a distributed variable meet. There is one copy here, so this is only kept."""

    AUTO, NONE, ON_WRITE, ON_READ = 0, 1, 2, 3


class VariableAggregation(enum.Enum):
    """How the copies of a distributed variable are combined. There is one copy here, so this is only kept."""

    NONE, SUM, MEAN, ONLY_FIRST_REPLICA = 0, 1, 2, 3


class Variable(Mutable, Trackable):
    """A tensor whose value can be replaced. Using it in an op reads the value that it has at that moment.

    `initial_value` may be a function without arguments. A `shape` with unknown sizes lets later values differ in
    those. `constraint` is a projection for optimizers to apply. Every update returns the variable itself.
    """

    @user_facing
    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: Any = None,
        constraint: Callable[[Tensor], Tensor] | None = None,
        synchronization: VariableSynchronization = VariableSynchronization.AUTO,
        aggregation: VariableAggregation = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool = True,
    ) -> None:
        if initial_value is None:
            raise ValueError("A variable needs an initial_value")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"The constraint must be a function, but is {constraint!r}")
        dtype = None if dtype is None else dtypes.as_dtype(dtype)
        scopes = getattr(graph := current().tracer, "scopes", eager_names)
        if isinstance(graph, FunctionGraph):
            graph.admit_variable()
            initial_value = lift(convert(initial_value() if callable(initial_value) else initial_value, dtype))
        with tracing(None):
            value = convert(initial_value() if callable(initial_value) else initial_value, dtype)
        if not isinstance(value, EagerTensor):
            raise ValueError(f"A variable's initial value cannot be {value!r}, which has no value until its graph runs")
        if dtype not in (None, value.dtype):
            raise ValueError(f"The initial value is {value.dtype.name}, but the variable is to be {dtype.name}")
        if shape is not None and not value.shape.is_compatible_with(shape):
            raise ValueError(f"The initial value has the shape {value.shape}, which does not fit {TensorShape(shape)}")
        self.trainable = synchronization is not VariableSynchronization.ON_READ if trainable is None else trainable
        self.constraint, self.synchronization, self.aggregation = constraint, synchronization, aggregation
        self.name = f"{scopes.prefix}{name or 'Variable'}:0"
        self._attach(value.dims if shape is None else TensorShape(shape).as_dims(), value)

    @classmethod
    def from_handle(cls, handle: Any, name: str, trainable: bool) -> Variable:
        """The variable over a cell that a model file made."""
        variable = cls.__new__(cls)
        variable.cell, variable.name, variable.trainable = handle.array[()], f"{name}:0", trainable
        variable.dtype, variable.handle = variable.cell.dtype, handle
        variable.constraint, variable.aggregation = None, VariableAggregation.NONE
        variable.synchronization = VariableSynchronization.AUTO
        variable.cell.owner = weakref.ref(variable)
        return variable

    def _attach(self, dims: Dims | None, value: EagerTensor) -> None:
        self.dtype = value.dtype
        self.cell = Cell(Spec(self.dtype, dims), self.name)
        self.cell.owner = weakref.ref(self)
        self.handle = wrap(self.cell, dtypes.resource)
        if (dispatcher := current().dispatcher) is None:
            self.cell.write(value.array)
        else:
            self.handle = dispatcher.variable(self.handle, value)
        self.handle.uid  # noqa: B018 - Numbering it now makes the uids tell the order of creation.

    # A pickle or a deep copy is a new variable with the same value.
    def __getstate__(self) -> tuple[Any, ...]:
        fields = {key: value for key, value in vars(self).items() if key != "cell" and key not in RESTORE_ATTRIBUTES}
        return fields, self.shape, self.snapshot()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        fields, shape, value = state
        self.__dict__.update(fields)
        self._attach(shape.as_dims(), value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self),), self.__getstate__()

    def __copy__(self) -> Variable:
        return self

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        return {VARIABLE_VALUE: self.read_value()}

    def _check_restored_tensors(self, restored_tensors: dict[str, Tensor]) -> None:
        if (value := restored_tensors.get(VARIABLE_VALUE)) is None:
            raise ValueError(f"the tensors {sorted(restored_tensors)} are not the value of the variable {self.name!r}")
        if value.dtype is not self.dtype or not compatible(self.known_dims, value.known_dims):
            raise ValueError(
                f"the saved value, {value.dtype.name} of shape {value.shape}, is incompatible with the variable "
                f"{self.name!r}, {self.dtype.name} of shape {self.shape}"
            )

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> None:
        value: Any = restored_tensors[VARIABLE_VALUE]
        if self.cell.array is None:  # A model is being loaded, and no device or executor has the variable yet.
            self.cell.write(value.array)
        else:
            self.assign(value, read_value=False)

    def _is_modified(self) -> bool:
        return self.cell.version > 1

    @property
    def known_dims(self) -> Dims | None:
        return self.cell.spec.dims

    @property
    def ndim(self) -> int | None:
        """The number of axes, or None if that may change."""
        return self.shape.rank

    @property
    def device(self) -> str:
        """Where the value is kept."""
        return self.handle.device

    def set_shape(self, shape: Any) -> None:
        """Adds to what is known of the shape; raises ValueError on a conflict."""
        self.cell.spec = Spec(self.dtype, self.shape.merge_with(shape).as_dims())

    value = _as_tensor = Mutable.read_value

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        """The rows at `indices`. Their gradient is `IndexedSlices`."""
        return raw.ResourceGather(self.handle, indices, dtype=self.dtype, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        """The slices at the coordinates along the last axis of `indices`."""
        return raw.GatherNd(self, indices, name=name)

    def _now(self) -> Any:
        """The value, for Python to look at. While tracing that is a symbolic tensor, which refuses."""
        return self.read_value() if current().tracer else self.snapshot()

    def snapshot(self) -> Any:
        """The value after this thread's queued updates, read out of sight of any tape or trace."""
        if current().dispatcher is None and type(self.handle) is EagerTensor:
            return wrap(self.cell.read(), self.dtype)
        with tracing(None):
            return self.read_value()

    def numpy(self) -> Any:
        """A copy of the current value."""
        if current().tracer:
            raise NotImplementedError("numpy() is not available while a function is traced; use the variable in ops")
        return self._now().numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._now().__array__(dtype, copy)

    def __bool__(self) -> bool:
        return bool(self._now())

    def __int__(self) -> int:
        return int(self._now())

    def __float__(self) -> float:
        return float(self._now())

    def __complex__(self) -> complex:
        return complex(self._now())

    def __index__(self) -> int:
        return self._now().__index__()

    def __format__(self, spec: str) -> str:
        return format(self._now(), spec) if spec else repr(self)

    def __getitem__(self, key: Any) -> Any:
        """A slice of the value, whose `assign` writes to that part of the variable."""
        part = super().__getitem__(key)
        part.assigner = partial(self._assign_part, key)
        return part

    def _assign_part(self, key: Any, value: Any, name: str | None = None) -> Variable:
        *bounds, masks = slices.encode(key)
        raw.ResourceStridedSliceAssign(self.handle, *bounds, convert(value, self.dtype), name=name, **masks)
        return self

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("A variable does not support item assignment; use variable[key].assign(value)")

    def _no_augmented_assignment(self, other: Any) -> NoReturn:
        raise RuntimeError(
            "Operators such as += would leave the variable as it is, and rebind its name to a tensor. "
            "Use assign, assign_add or assign_sub to change it."
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _no_augmented_assignment

    def _scatter(self, op: Any, rows: IndexedSlices, name: str | None) -> Variable:
        if not isinstance(rows, IndexedSlices):
            raise TypeError(f"sparse_delta must be IndexedSlices, but is {rows!r}")
        op(self.handle, rows.indices, self._operand(rows.values), name=name)
        return self

    def scatter_update(
        self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Variable:
        """Replaces some rows."""
        return self._scatter(raw.ResourceScatterUpdate, sparse_delta, name)

    def scatter_add(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Variable:
        """Adds to some rows."""
        return self._scatter(raw.ResourceScatterAdd, sparse_delta, name)

    def scatter_sub(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Variable:
        """Subtracts from some rows."""
        return self._scatter(raw.ResourceScatterSub, sparse_delta, name)

    def scatter_mul(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Variable:
        """Multiplies some rows."""
        return self._scatter(raw.ResourceScatterMul, sparse_delta, name)

    def scatter_div(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Variable:
        """Divides some rows."""
        return self._scatter(raw.ResourceScatterDiv, sparse_delta, name)

    def scatter_min(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Variable:
        """Lowers some rows to at most the given values."""
        return self._scatter(raw.ResourceScatterMin, sparse_delta, name)

    def scatter_max(self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None) -> Variable:
        """Raises some rows to at least the given values."""
        return self._scatter(raw.ResourceScatterMax, sparse_delta, name)

    def scatter_nd_update(self, indices: Any, updates: Any, name: str | None = None) -> Variable:
        """Replaces the slices at the coordinates along the last axis of `indices`."""
        raw.ResourceScatterNdUpdate(self.handle, indices, self._operand(updates), name=name)
        return self

    def scatter_nd_add(self, indices: Any, updates: Any, name: str | None = None) -> Variable:
        """Adds to the slices at the coordinates along the last axis of `indices`."""
        raw.ResourceScatterNdAdd(self.handle, indices, self._operand(updates), name=name)
        return self

    def scatter_nd_sub(self, indices: Any, updates: Any, name: str | None = None) -> Variable:
        """Subtracts from the slices at the coordinates along the last axis of `indices`."""
        raw.ResourceScatterNdSub(self.handle, indices, self._operand(updates), name=name)
        return self

    def scatter_nd_min(self, indices: Any, updates: Any, name: str | None = None) -> Variable:
        """Takes the minimum in the slices at the coordinates along the last axis of `indices`."""
        raw.ResourceScatterNdMin(self.handle, indices, self._operand(updates), name=name)
        return self

    def scatter_nd_max(self, indices: Any, updates: Any, name: str | None = None) -> Variable:
        """Takes the maximum in the slices at the coordinates along the last axis of `indices`."""
        raw.ResourceScatterNdMax(self.handle, indices, self._operand(updates), name=name)
        return self

    def __repr__(self) -> str:
        head = f"<tf.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}"
        if current().tracer or self.cell.array is None:
            return head + ">"
        return head + repr(self._now()).partition(f"dtype={self.dtype.name}")[2]


def _blank(kind: type[Variable]) -> Variable:
    return kind.__new__(kind)
