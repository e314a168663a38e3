"""The storage behind a variable."""

from __future__ import annotations

from tinflow_env.errors import FailedPreconditionError, InvalidArgumentError
from tinflow_runtime.core import dims
from tinflow_runtime.core._variables import InPlaceEdit, Storage, WriteLock
from tinflow_runtime.core.literals import Array
from tinflow_runtime.core.spec import Spec


class Cell(Storage):
    """Holds a variable's current array, and counts its changes.

    Tensors read from the variable share the array. So it is only ever written in place by code that has seen, from
    its reference count, that the cell is its one holder; any other writer stores a new array.
    """

    __slots__ = ("name", "spec")

    def __init__(self, spec: Spec, name: str) -> None:
        self.spec, self.dtype, self.name = spec, spec.dtype, name

    def read(self) -> Array:
        """The current value."""
        array = self.get_array()
        if array is None:
            raise FailedPreconditionError(f"variable {self.name!r} is read before it has been given a value")
        return array

    def check_value(self, array: Array) -> None:
        """Raises unless the variable can hold `array`."""
        if array.dtype != self.spec.dtype.numpy:
            raise InvalidArgumentError(f"variable {self.name!r} is {self.spec.dtype.name}, not {array.dtype}")
        if self.array is None or array.shape != self.array.shape:
            dims.merge(self.spec.dims, array.shape)

    def write(self, array: Array) -> None:
        """Replaces the value."""
        self.check_value(array)
        with WriteLock([self], []):
            self.array = array

    def edit(self) -> InPlaceEdit:
        """A `with` block that has the value to itself, as a C-contiguous array to change in place.

        The array is a new one if anything else can see the old.
        """
        self.read()  # Raises if there is no value.
        return InPlaceEdit(self)
