"""Optimizers with Keras's arguments and update rules.

Each update is plain elementwise arithmetic on variables, which a `tf.function` compiles to one pass per variable.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

from tinflow_gradients.optimizer_checkpoints import TRAINABLE_VARIABLES, VARIABLES, OptimizerReader, is_created_last
from tinflow_gradients.shapes import cast, unbroadcast
from tinflow_gradients.slots import SavedSlots, SlotTable
from tinflow_gradients.sources import matching
from tinflow_runtime.core import DType, IndexedSlices, Tensor, Variable, convert, dtypes, raw
from tinflow_runtime.core._recipes import Replayed
from tinflow_runtime.core.tracking import CHECKPOINT, ManagedList, NoDependency
from tinflow_runtime.functions import Module

if TYPE_CHECKING:
    from tinflow_runtime.formats.checkpoints.restoring import CheckpointPosition

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]

#: Does one variable's update, given its gradient and its slots.
Update = Callable[..., None]
#: Pickles of format version 1 name this class. See `Optimizer.__setstate__`.
_Places = SimpleNamespace


class Optimizer(Module):
    """What all optimizers share: the step count, the learning rate, clipping, weight decay and per-variable state.

    `learning_rate` is a number, which can be changed later by assigning to the attribute, or a function of the step
    count. `weight_decay` shrinks each variable by `weight_decay * learning_rate` a step, apart from its gradient.
    """

    #: Whether the update with a zero gradient changes nothing, so that indexed slices need touch only their rows.
    _updates_rows = False
    #: For each slot name, the attribute in which the Keras optimizer lists those slots.
    _slot_list_names: ClassVar[dict[str, str]] = {}

    def __init__(
        self,
        learning_rate: Any,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        if sum(limit is not None for limit in (clipnorm, clipvalue, global_clipnorm)) > 1:
            raise ValueError("Only one of clipnorm, clipvalue and global_clipnorm can be set")
        self.weight_decay, self.clipnorm, self.clipvalue = weight_decay, clipnorm, clipvalue
        self.global_clipnorm = global_clipnorm
        self.iterations = Variable(0, trainable=False, dtype=dtypes.int64, name="iteration")
        if not callable(learning_rate) and not isinstance(learning_rate, Variable):
            learning_rate = Variable(learning_rate, trainable=False, dtype=dtypes.float32, name="learning_rate")
        self._learning_rate = learning_rate
        self._undecayed_names: tuple[str, ...] = ()
        self._create_slot_table()

    def _create_slot_table(self) -> None:
        self._slot_table, self.built = SlotTable(), False
        self.slots: Any = NoDependency(self._slot_table.slot_lists)

    @property
    def learning_rate(self) -> Any:
        """The rate of the next step."""
        rate = self._learning_rate
        return convert(rate(self.iterations.read_value())) if callable(rate) else rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if callable(self._learning_rate):
            raise TypeError("This optimizer's learning rate is a schedule, so it cannot be set")
        self._learning_rate.assign(value)

    def exclude_from_weight_decay(self, var_list: Iterable[Variable] = (), var_names: Iterable[str] = ()) -> None:
        """Spares these variables, and those whose names contain a match of these patterns."""
        if self.built:
            raise ValueError("exclude_from_weight_decay must be called before the optimizer is built or used")
        self._slot_table.exclude_from_weight_decay(var_list)
        self._undecayed_names = tuple(var_names)

    def build(self, var_list: Iterable[Variable]) -> None:
        """Makes the state for these variables. Their first update does so too, if this was not called."""
        self._slot_table.add_variables(var_list, self._slots())
        self.built = True

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> Variable:
        """Takes one step, given pairs of a gradient and its variable. Returns the step count."""
        grads_and_vars = list(grads_and_vars)
        gradients, variables, without_gradient = _check_gradients(grads_and_vars)
        # As in Keras, a variable gets its slots when it is first passed, with a gradient or not.
        self._slot_table.add_variables([variable for _, variable in grads_and_vars], self._slots(), without_gradient)
        if not self.built:
            self.built = True
        rate, records = convert(self.learning_rate), self._slot_table.records
        self.iterations.assign_add(1)
        updates: dict[DType, Update] = {}
        for gradient, variable in zip(self._clip_gradients(gradients), variables, strict=True):
            record = records[variable.cell]
            if self.weight_decay and record.is_decayed and not self._has_undecayed_name(variable):
                variable.assign_sub(variable * (cast(rate, variable.dtype) * self.weight_decay))
            if not self._updates_rows:
                gradient = convert(gradient)
            if variable.dtype not in updates:
                updates[variable.dtype] = self._update(cast(rate, variable.dtype), variable.dtype)
            updates[variable.dtype](variable, gradient, *record.slots)
            if variable.constraint is not None:
                variable.assign(variable.constraint(variable.read_value()))
        return self.iterations

    def apply(self, grads: Iterable[Any], trainable_variables: Iterable[Variable]) -> None:
        """`apply_gradients` for two parallel sequences."""
        self.apply_gradients(zip(grads, trainable_variables, strict=True))

    def _has_undecayed_name(self, variable: Variable) -> bool:
        return any(re.search(pattern, variable.name) for pattern in self._undecayed_names)

    def _clip_gradients(self, gradients: list[Any]) -> list[Any]:
        """Clips as if the gradients were dense. Indexed slices stay sparse if the update is sparse."""
        if self.clipvalue is None and self.clipnorm is None and self.global_clipnorm is None:
            return gradients
        gradients = [
            _sum_repeated_rows(g) if self._updates_rows and isinstance(g, IndexedSlices) else convert(g)
            for g in gradients
        ]
        values = [g.values if isinstance(g, IndexedSlices) else g for g in gradients]
        if self.clipvalue is not None:
            values = [raw.Maximum(raw.Minimum(x, self.clipvalue), -self.clipvalue) for x in values]
        elif self.clipnorm is not None:
            values = [_within_norm([x], self.clipnorm)[0] for x in values]
        elif self.global_clipnorm is not None:
            values = _within_norm(values, self.global_clipnorm)
        return [
            IndexedSlices(x, g.indices, g.dense_shape) if isinstance(g, IndexedSlices) else x
            for g, x in zip(gradients, values, strict=True)
        ]

    def _get_slot_list_name(self, slot_name: str) -> str:
        return self._slot_list_names.get(slot_name, f"_{slot_name}_slots")

    def _trackable_children(self, save_type: str = CHECKPOINT, **kwargs: Any) -> dict[Any, Any]:
        """Has the names and the order of Keras 3's optimizers, so that each restores the other's checkpoints."""
        slot_names = self._slots()
        state = self._slot_table.list_state(slot_names)
        slots = [pair for _, variable_slots in state for pair in zip(slot_names, variable_slots, strict=True)]
        slots.sort(key=lambda pair: is_created_last(pair[0]))
        scalars = [each for each in (self.iterations, self._learning_rate) if isinstance(each, Variable)]
        children = {
            VARIABLES: ManagedList(scalars + [slot for _, slot in slots]),
            TRAINABLE_VARIABLES: ManagedList(variable for variable, _ in state),
            "_iterations": self.iterations,
        }
        for index, name in enumerate(slot_names):
            children[self._get_slot_list_name(name)] = ManagedList(variable_slots[index] for _, variable_slots in state)
        return children | super()._trackable_children(save_type, **kwargs)

    def _lookup_dependency(self, name: str, cached_dependencies: dict[Any, Any] | None = None) -> Any:
        name = {"iter": "iterations", "learning_rate": "_learning_rate"}.get(name, name)  # The names in older Keras.
        child = super()._lookup_dependency(name, cached_dependencies)
        return None if isinstance(child, ManagedList) else child

    def _prepare_restore(self, position: CheckpointPosition) -> Callable[[], None]:
        return OptimizerReader(self, position).prepare_restore()

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        if (places := vars(self).pop("_places", None)) is not None:  # Format version 1 lists slots in order of use.
            entries: dict[SavedSlots, Variable | None] = {}
            for uid, slots in zip(places.index, self.slots, strict=True):
                if slots:
                    name = slots[0].name.removesuffix(f"_{self._slots()[0]}:0")
                    entries[
                        SavedSlots([slot.cell.read() for slot in slots], name, is_decayed=uid not in places.undecayed)
                    ] = None
            self._create_slot_table()
            self._slot_table.prepare_restore(entries, self._slots())()

    def _slots(self) -> Sequence[str]:
        """The names of the arrays that are kept for each variable."""
        return ()

    def _update(self, rate: Tensor, dtype: DType) -> Update:
        """Computes what this step's updates of variables of one dtype share, and returns what does them."""
        raise NotImplementedError


def _check_gradients(grads_and_vars: list[tuple[Any, Variable]]) -> tuple[list[Any], list[Variable], list[Variable]]:
    """Returns the gradients, their variables, and the variables that have none. Runs before any variable changes."""
    gradients, variables, without_gradient = [], [], []
    for gradient, variable in grads_and_vars:
        if not isinstance(variable, Variable):
            raise TypeError(f"Each pair must be (gradient, variable), but one ends in {variable!r}")
        if gradient is None:
            without_gradient.append(variable)
        else:
            gradients.append(matching(gradient, variable, f"The gradient of {variable.name}"))
            variables.append(variable)
    names = [variable.name for variable in without_gradient]
    if not variables:
        raise ValueError(f"No gradients provided for any variable: {names}. tape.explain(loss, variable) says why.")
    if names:
        warnings.warn(f"There are no gradients for the variables {names}, which stay as they are", stacklevel=3)
    return gradients, variables, without_gradient


def _sum_repeated_rows(slices: IndexedSlices) -> IndexedSlices:
    indices, segment_ids = raw.Unique(slices.indices)
    values = raw.UnsortedSegmentSum(slices.values, segment_ids, raw.Size(indices))
    return IndexedSlices(values, indices, slices.dense_shape)


def _within_norm(tensors: list[Tensor], limit: float) -> list[Tensor]:
    norm = raw.Sqrt(raw.AddN([unbroadcast(raw.Square(cast(abs(g), dtypes.float32)), ()) for g in tensors]))
    scale = limit / raw.Maximum(norm, limit)
    return [g * cast(scale, g.dtype) for g in tensors]


class SGD(Optimizer):
    """Gradient descent, optionally with (Nesterov) momentum. Other arguments are those of `Optimizer`."""

    _slot_list_names: ClassVar = {"momentum": "momentums"}

    def __init__(self, learning_rate: Any = 0.01, momentum: float = 0.0, nesterov: bool = False, **kwargs: Any) -> None:
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be between 0 and 1, but is {momentum}")
        super().__init__(learning_rate, **kwargs)
        self.momentum, self.nesterov = momentum, nesterov
        self._updates_rows = not momentum

    def _slots(self) -> Sequence[str]:
        return ("momentum",) if self.momentum else ()

    def _update(self, rate: Tensor, dtype: DType) -> Update:
        def descend(variable: Variable, gradient: Any) -> None:
            if isinstance(gradient, IndexedSlices):
                raw.ResourceScatterSub(variable.handle, gradient.indices, rate * gradient.values)
            else:
                variable.assign_sub(rate * gradient)

        def coast(variable: Variable, gradient: Tensor, slot: Variable) -> None:
            step = rate * gradient
            velocity = slot * self.momentum - step
            slot.assign(velocity)
            variable.assign_add(velocity * self.momentum - step if self.nesterov else velocity)

        return coast if self.momentum else descend


class Adam(Optimizer):
    """Adam, and with `amsgrad` its variant that never lets a step size grow. Other arguments are `Optimizer`'s.

    With indexed slices the moments of every row decay, as in Keras, so the result is that of the dense gradient.
    """

    _slot_list_names: ClassVar = {"momentum": "_momentums", "velocity": "_velocities", "velocity_hat": "_velocity_hats"}

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        if not (0 <= beta_1 < 1 and 0 <= beta_2 < 1):
            raise ValueError(f"beta_1 and beta_2 must be at least 0 and below 1, but are {beta_1} and {beta_2}")
        super().__init__(learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon, self.amsgrad = beta_1, beta_2, epsilon, amsgrad

    def _slots(self) -> Sequence[str]:
        return ("momentum", "velocity", "velocity_hat") if self.amsgrad else ("momentum", "velocity")

    def _update(self, rate: Tensor, dtype: DType) -> Update:
        alpha = _corrected_rate(rate, self.iterations.read_value(), self.beta_1, self.beta_2)

        def update(variable: Variable, gradient: Tensor, *slots: Variable) -> None:
            old = [slot.read_value() for slot in slots]
            step, *new = _adam_step(gradient, old, alpha, self.beta_1, self.beta_2, self.epsilon)
            for slot, value in zip(slots, new, strict=True):
                slot.assign(value)
            variable.assign_sub(step)

        return update


@Replayed
def _corrected_rate(rate: Tensor, count: Tensor, beta_1: float, beta_2: float) -> Tensor:
    """The rate that makes up for the moments having started at zero."""
    steps: Any = cast(count, dtypes.float64 if rate.dtype is dtypes.float64 else dtypes.float32)
    return rate * cast(raw.Sqrt(1 - beta_2**steps) / (1 - beta_1**steps), rate.dtype)


@Replayed
def _adam_step(
    gradient: Tensor, slots: list[Tensor], alpha: Tensor, beta_1: float, beta_2: float, epsilon: float
) -> list[Tensor]:
    """What to subtract from the variable, followed by the new values of its slots."""
    mean, square, *peak = slots
    mean += (gradient - mean) * (1 - beta_1)
    square += (raw.Square(gradient) - square) * (1 - beta_2)
    peak = [raw.Maximum(each, square) for each in peak]
    return [mean * alpha / (raw.Sqrt(peak[0] if peak else square) + epsilon), mean, square, *peak]


class AdamW(Adam):
    """Adam with weight decay that is kept apart from the moments. Other arguments are those of `Adam`."""

    def __init__(self, learning_rate: Any = 0.001, weight_decay: float = 0.004, *args: Any, **kwargs: Any) -> None:
        super().__init__(learning_rate, *args, weight_decay=weight_decay, **kwargs)
