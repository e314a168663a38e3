"""`tf.GradientTape`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tinflow_gradients import calculus, jacobians, numerics
from tinflow_gradients.explain import explain
from tinflow_gradients.registry import Registry, default_registry
from tinflow_gradients.sources import leaves, seeds_for, tracked, wants_zeros
from tinflow_runtime.core import EagerTensor, IndexedSlices, Tensor, Variable, convert, current, raw
from tinflow_runtime.core._tape import TRAINABLE, Recording
from tinflow_runtime.functions import nest


class GradientTape:
    """Records the ops of a `with` block that depend on watched tensors, to differentiate them afterwards.

    Trainable variables are watched when they are read, unless `watch_accessed_variables` is off. A tape that is not
    `persistent` gives one gradient, and frees its tensors on the way.
    """

    def __init__(
        self, persistent: bool = False, watch_accessed_variables: bool = True, *, registry: Registry = default_registry
    ) -> None:
        default_registry.load()
        self._recording = Recording(registry.rules, calculus, watch_accessed_variables)
        if numerics.enabled():
            self._recording.locate = numerics.locate
        self._persistent = persistent
        self._active = self._spent = False
        #: The entries, without their tensors, if the one gradient had a None that may need explaining.
        self._remains: dict[int, Any] | None = None

    def __enter__(self) -> GradientTape:
        if self._active:
            raise ValueError("This tape is recording already; a tape cannot be entered twice at once")
        if self._spent:
            self.reset()
        current().add(self._recording)
        self._active = True
        return self

    def __exit__(self, *_: object) -> None:
        if self._active:
            current().remove(self._recording)
            self._active = False

    def watch(self, tensor: Any) -> None:
        """Has the ops that use a tensor or variable, or any in a nest of them, recorded from now on."""
        for item in [tensor] if isinstance(tensor, Tensor) else nest.flatten(tensor, expand_composites=True):
            if isinstance(item, Variable) and not any(item is known for known in self._recording.variables):
                self._recording.variables.append(item)
            self._recording.watch(tracked(item, "watched value", ValueError))
            if item.dtype not in TRAINABLE:
                warnings.warn(f"A watched {item.dtype.name} tensor has no gradient; cast it to a float", stacklevel=2)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that the tape has come to watch, in the order of their creation."""
        return tuple(sorted(self._recording.variables, key=lambda variable: variable.handle.uid))

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """A `with` block whose ops this tape does not see. Other tapes do."""
        if not self._active or self._recording.paused:
            raise RuntimeError("This tape is not recording, so it cannot stop")
        self._recording.paused = True
        try:
            yield
        finally:
            self._recording.paused = False

    def reset(self) -> None:
        """Forgets all ops and watches."""
        self._recording.table.clear()
        self._recording.variables.clear()
        self._spent, self._remains = False, None

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: Any = "none"
    ) -> Any:
        """The gradient of the sum of `target` by each of `sources`, nested like them.

        `output_gradients` weights the targets. A source that the target does not depend on gets None, or zeros if
        `unconnected_gradients` is "zero"; `explain` tells why.
        """
        zeros = wants_zeros(unconnected_gradients)
        targets: list[Tensor] = [target] if type(target) is EagerTensor else self._targets(target)
        items, pack = leaves(sources)
        tensors = [item.handle if type(item) is Variable else tracked(item, "source") for item in items]
        if self._active and self._persistent and not self._recording.paused:
            warnings.warn(
                "A persistent tape records its own backward pass when gradient() is called inside its block. "
                "Unless that is meant, for a higher derivative, call it after the block.",
                stacklevel=2,
            )
        recording, consume = self._recording, self._spend()
        remains = recording.table.copy() if consume else None
        try:
            seeds = seeds_for(targets, output_gradients)
            gradients = recording.backward(targets, seeds, [tensor.uid for tensor in tensors], consume)
        finally:
            if consume:
                recording.table.clear()
        for index, gradient in enumerate(gradients):
            if gradient is None:
                self._remains = remains
                gradients[index] = calculus.zeros_like(tensors[index]) if zeros else None
            elif type(gradient) is calculus.ListItem:
                gradients[index] = calculus.dense(gradient)
        return pack(gradients)

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: Any = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The derivative of each element of `target` by each of a source, shaped `target.shape + source.shape`.

        One vectorised backward pass makes all rows. Without `experimental_use_pfor` there is a pass for each.
        """
        zeros = wants_zeros(unconnected_gradients)
        (y,) = self._targets([target])
        items, pack = leaves(sources)
        tensors = [tracked(item, "source") for item in items]
        with self._spending():
            return pack(jacobians.jacobian(self._recording, y, tensors, zeros, experimental_use_pfor))

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: Any = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of each `target[i]` by `source[i]`, stacked. No `target[i]` may depend on another row."""
        zeros = wants_zeros(unconnected_gradients)
        (y,), x = self._targets([target]), tracked(source, "source")
        if {y.ndim, source.shape.rank} & {0, 1}:
            raise ValueError(
                f"The target and the source need rank 2 or more, but have shapes {y.shape}, {source.shape}"
            )
        if not y.shape[:1].is_compatible_with(source.shape[:1]):
            raise ValueError(f"The target and the source must share their first size: {y.shape}, {source.shape}")
        with self._spending():
            return jacobians.batch_jacobian(self._recording, y, x, zeros, experimental_use_pfor)

    def explain(self, target: Any, source: Any) -> str:
        """Says why the gradient of `target` by `source` is None, or that it is not. It also works after `gradient`."""
        table = self._remains if self._spent else self._recording.table
        if table is None:
            return (
                "The tape has been used up, and had no None to explain. Ask before the gradient, or make it persistent."
            )
        return explain(table, tracked(target, "target"), source)

    def _targets(self, target: Any) -> list[Tensor]:
        targets = []
        for item in leaves(target)[0]:
            if isinstance(item, Variable):
                # The read has to be on the tape, wherever the call is made.
                item = _recorded_read(item, self._recording)
            targets.append(tracked(item.values if isinstance(item, IndexedSlices) else item, "target"))
        return targets

    def _spend(self) -> bool:
        """Uses up the tape, unless it is persistent. Returns whether it did."""
        if self._spent:
            raise RuntimeError(
                "A tape that is not persistent gives one gradient or Jacobian only; "
                "use tf.GradientTape(persistent=True) for more."
            )
        if self._active and not self._persistent:
            self.__exit__()
        self._spent = not self._persistent
        return self._spent

    @contextmanager
    def _spending(self) -> Iterator[None]:
        consume = self._spend()
        try:
            yield
        finally:
            if consume:
                self._recording.table.clear()


def _recorded_read(variable: Variable, recording: Recording) -> Tensor:
    value = convert(variable)
    recording.record(raw.ReadVariableOp, (variable.handle,), {"dtype": variable.dtype}, (value,))
    return value
