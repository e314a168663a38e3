"""Element types, numbered as in TensorFlow's file formats."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

_BY_KEY: dict[object, DType] = {}


class DType:
    """The type of a tensor's elements. There is one instance per type, so `is` compares them."""

    __slots__ = ("as_datatype_enum", "kind", "name", "numpy", "size")
    numpy: np.dtype[Any]

    def __new__(cls, value: object) -> DType:
        return as_dtype(value)

    def __getattr__(self, name: str) -> Any:
        # ml_dtypes takes longer to import than all of tinflow, so bfloat16 fills this slot on first use.
        if name != "numpy":
            raise AttributeError(f"'DType' object has no attribute {name!r}")
        import ml_dtypes

        self.numpy = np.dtype(ml_dtypes.bfloat16)
        return self.numpy

    as_datatype_enum: int
    kind: str
    name: str
    size: int

    is_bool = property(lambda self: self.kind == "b")
    is_complex = property(lambda self: self.kind == "c")
    is_floating = property(lambda self: self.kind == "f")
    is_integer = property(lambda self: self.kind in "iu")
    is_unsigned = property(lambda self: self.kind == "u")
    is_numeric = property(lambda self: self.kind in "iufc")
    is_quantized = property(lambda self: False)
    is_numpy_compatible = property(lambda self: self.kind != "O")
    base_dtype = property(lambda self: self)

    @property
    def as_numpy_dtype(self) -> Any:
        """The matching NumPy scalar type."""
        return object if self.kind in "SO" else self.numpy.type

    @property
    def real_dtype(self) -> DType:
        """The type of the real part."""
        return {complex64: float32, complex128: float64}.get(self, self)

    @property
    def complex_dtype(self) -> DType:
        """The complex type whose parts are of this type."""
        return complex128 if self.real_dtype is float64 else complex64

    @property
    def zero(self) -> Any:
        """What `tf.zeros` fills with, as a Python value."""
        return {"S": b"", "b": False}.get(self.kind, 0)

    @property
    def min(self) -> Any:
        """The lowest finite value."""
        return self._limits().min

    @property
    def max(self) -> Any:
        """The highest finite value."""
        return self._limits().max

    @property
    def limits(self) -> tuple[Any, Any]:
        """The range of an image's intensities, without the negative ones."""
        return 0, self.max if self.is_integer else 1

    def _limits(self) -> Any:
        if self is bfloat16:
            import ml_dtypes

            return ml_dtypes.finfo(self.numpy)
        if self.kind not in "iuf":
            raise TypeError(f"{self.name} has no lowest or highest value")
        return np.finfo(self.numpy) if self.kind == "f" else np.iinfo(self.numpy)

    def is_compatible_with(self, other: object) -> builtins.bool:
        """Whether `other` names this type."""
        return as_dtype(other) is self

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return as_dtype(other) is self
        except TypeError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


def as_dtype(type_value: Any) -> DType:
    """Returns the DType for a name, a NumPy or Python type, or a number from a model file."""
    if type(type_value) is DType:
        return type_value
    found = None
    if isinstance(type_value, str | int | type | np.dtype):
        found = _BY_KEY.get(type_value)
        if (
            found is None
            and isinstance(type_value, type | np.dtype)
            and (isinstance(type_value, np.dtype) or issubclass(type_value, np.generic))
        ):
            numpy = np.dtype(type_value)
            found = string if numpy.kind in "SUOT" else _BY_KEY.get(numpy.name)
    if found is None:
        raise TypeError(f"Cannot convert {type_value!r} to a TensorFlow DType that tinflow supports")
    return found


def _define(name: str, number: int, kind: str, size: int, *aliases: object) -> DType:
    dtype = object.__new__(DType)
    dtype.name, dtype.as_datatype_enum, dtype.kind, dtype.size = name, number, kind, size
    if kind in "SO":
        dtype.numpy = np.dtype(object)
    elif name != "bfloat16":
        dtype.numpy = np.dtype(name)
        aliases += (dtype.numpy, dtype.numpy.type)
    # Files number the type of a TF1 reference variable 100 above the type of its value.
    _BY_KEY.update(dict.fromkeys((name, number, number + 100, *aliases), dtype))
    return dtype


float32 = _define("float32", 1, "f", 4, "float", float)
float64 = _define("float64", 2, "f", 8, "double")
int32 = _define("int32", 3, "i", 4)
uint8 = _define("uint8", 4, "u", 1)
int16 = _define("int16", 5, "i", 2)
int8 = _define("int8", 6, "i", 1)
string = _define("string", 7, "S", 8, str, bytes, object)
complex64 = _define("complex64", 8, "c", 8)
int64 = _define("int64", 9, "i", 8, int)
bool = _define("bool", 10, "b", 1, builtins.bool)
bfloat16 = _define("bfloat16", 14, "f", 2)
uint16 = _define("uint16", 17, "u", 2)
complex128 = _define("complex128", 18, "c", 16, complex)
float16 = _define("float16", 19, "f", 2, "half")
resource = _define("resource", 20, "O", 8)
variant = _define("variant", 21, "O", 8)
uint32 = _define("uint32", 22, "u", 4)
uint64 = _define("uint64", 23, "u", 8)

# The sets from which op signatures draw.
BOOL = frozenset({bool})
STRING = frozenset({string})
INDICES = frozenset({int32, int64})
SIGNED = INDICES | {int8, int16}
INTEGERS = SIGNED | {uint8, uint16, uint32, uint64}
FLOATS = frozenset({float16, bfloat16, float32, float64})
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOATS | COMPLEX
REALS = INTEGERS | FLOATS
NUMBERS = REALS | COMPLEX
