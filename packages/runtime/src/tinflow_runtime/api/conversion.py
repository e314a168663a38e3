"""Making tensors of Python values, and changing their dtypes."""

from __future__ import annotations

import builtins
import math
from typing import Any, TypeAlias

import numpy as np

from tinflow_runtime.core import (
    UNKNOWN,
    DType,
    EagerTensor,
    IndexedSlices,
    Operand,
    Tensor,
    TensorShape,
    convert,
    current,
    dtypes,
    raw,
    static_value,
    wrap,
)
from tinflow_runtime.core.dtypes import as_dtype
from tinflow_runtime.core.graph import default_graph
from tinflow_runtime.core.literals import to_array

__all__ = [
    "bitcast", "cast", "complex", "constant", "convert_to_tensor", "get_static_value", "is_symbolic_tensor",
    "is_tensor", "saturate_cast",
]  # fmt: skip

#: A tensor, a variable, a NumPy array, a Python number or string, or nested lists of those.
TensorLike: TypeAlias = Any
#: A `DType`, its name, or a NumPy type.
DTypeLike: TypeAlias = Any

_PYTHON_VALUES = float, int, list, tuple


def _converted(value: TensorLike, dtype: DType) -> Tensor:
    """Unlike a tensor, a list of eager tensors may change its dtype, as a list of numbers does."""
    tensor = convert(value, dtype)
    if tensor.dtype is not dtype and isinstance(value, (list, tuple)) and isinstance(tensor, EagerTensor):
        return cast(tensor, dtype) if dtype.is_floating or dtype.kind == tensor.dtype.kind else tensor
    return tensor


def constant(value: TensorLike, dtype: DTypeLike = None, shape: Any = None, name: str | None = "Const") -> Tensor:
    """Makes a tensor of a copy of `value`. With `shape`, the value is reshaped, or repeated if it is one element.

    Python floats become float32 and Python ints int32, unless `dtype` says otherwise.
    """
    dtype = dtype if dtype is None else as_dtype(dtype)
    graph = current().tracer and default_graph()
    if graph and not isinstance(value, Operand):
        tensor = graph.constant(wrap(*to_array(value, dtype)), name if shape is None else None)
    else:
        tensor = convert(value) if dtype is None else _converted(value, dtype)
    if dtype is not None and tensor.dtype is not dtype:
        raise TypeError(f"Expected a tensor of dtype {dtype.name} but got {tensor.dtype.name}; convert it with tf.cast")
    if shape is None:
        return tensor
    target = TensorShape(shape).as_list()
    count = math.prod(tensor.dims)
    if count == math.prod(target):
        return raw.Reshape(tensor, target, name=name)
    if count != 1:
        raise TypeError(f"Cannot make a constant of shape {target} from {count} values")
    return raw.Fill(target, raw.Reshape(tensor, []), name=name)


def convert_to_tensor(
    value: TensorLike, dtype: DTypeLike = None, dtype_hint: DTypeLike = None, name: str | None = None
) -> Tensor:
    """Returns `value` as a tensor, which must be of `dtype`. `dtype_hint` is used only if the value suits it."""
    if dtype is None:
        if dtype_hint is not None:
            try:
                return convert(value, as_dtype(dtype_hint))
            except TypeError:
                pass
        return convert(value)
    dtype = as_dtype(dtype)
    tensor = _converted(value, dtype)
    if tensor.dtype is not dtype:
        raise ValueError(
            f"Tensor conversion requested dtype {dtype.name} for a tensor of dtype {tensor.dtype.name}; use tf.cast"
        )
    return tensor


def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor, a variable or `IndexedSlices`, rather than a Python or NumPy value."""
    return isinstance(x, (Operand, IndexedSlices))


def is_symbolic_tensor(tensor: Any) -> bool:
    """Whether `tensor` stands for a value in a graph."""
    return isinstance(tensor, Tensor) and not isinstance(tensor, EagerTensor)


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The tensor's NumPy value if it is known without running a graph, else None. Other values are returned as is.

    With `partial`, a partly known shape comes as an array with None in the unknown places.
    """
    if isinstance(tensor, EagerTensor):
        return tensor.numpy()
    if not isinstance(tensor, Tensor):
        return None if is_tensor(tensor) else tensor
    value = static_value(tensor)
    if value is None and partial and (value := tensor.spec.value) is not None:
        return np.reshape([None if item is UNKNOWN else item for item in value.flat], value.shape)
    return None if value is None else value.copy()[()]


def _collect_leaf_types(values: list[Any] | tuple[Any, ...]) -> set[type]:
    types = set(map(type, values))
    if not types & {list, tuple}:
        return types
    return types.union(*[_collect_leaf_types(item) for item in values if type(item) in (list, tuple)]) - {list, tuple}


def convert_for_cast(value: TensorLike, dtype: DType) -> Tensor:
    """Returns `value` as a tensor to be cast to `dtype`, without first rounding Python numbers to float32."""
    if not isinstance(value, _PYTHON_VALUES) or (isinstance(value, int) and value.bit_length() < 64):
        return convert(value)
    types = _collect_leaf_types(value) if isinstance(value, (list, tuple)) else {type(value)}
    if types <= {int, float} and dtype in dtypes.INEXACT:
        return convert(value, dtype)  # This also takes ints of more than 64 bits.
    if float not in types or any(issubclass(leaf, (builtins.complex, np.complexfloating)) for leaf in types):
        return convert(value)
    has_tensors = any(issubclass(leaf, Operand) for leaf in types)
    if has_tensors and isinstance(value, (list, tuple)) and dtype.real_dtype is dtypes.float64:
        return raw.Pack([cast(item, dtype) for item in value])  # The floats would take the tensors' dtype.
    return convert(value, dtypes.float64)


def cast(x: TensorLike, dtype: DTypeLike, name: str | None = None) -> Any:
    """Converts each element to `dtype`. Floats are truncated to integers, and complex numbers to their real part.

    Python numbers are converted directly, so `cast(0.3, float64)` is 0.3.
    """
    dtype = as_dtype(dtype)
    if isinstance(x, IndexedSlices):
        return IndexedSlices(cast(x.values, dtype, name), x.indices, x.dense_shape)
    tensor = x if type(x) is EagerTensor else convert_for_cast(x, dtype)
    if tensor.dtype is dtype and (name is None or not isinstance(x, _PYTHON_VALUES)):
        return tensor
    return raw.Cast(tensor, DstT=dtype, name=name)


def saturate_cast(value: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """`cast`, after clamping the values to the range of `dtype`."""
    dtype = as_dtype(dtype)
    # Converting to a narrower float would overflow before the clamp.
    value = convert_for_cast(value, dtypes.float64 if dtype.is_floating else dtype)
    source = value.dtype
    if source in dtypes.REALS and dtype in dtypes.REALS:
        exact = int if source.is_integer else float
        low, high = max(exact(source.min), exact(dtype.min)), min(exact(source.max), exact(dtype.max))
        if source.is_floating and dtype.is_integer:
            # The nearest float to an integer limit can lie beyond it.
            scalar = source.as_numpy_dtype
            high = float(np.nextafter(scalar(high), scalar(0))) if float(scalar(high)) > dtype.max else high
        if (low, high) != (exact(source.min), exact(source.max)):
            value = raw.ClipByValue(value, low, high)
    return cast(value, dtype, name)


def bitcast(input: TensorLike, type: DTypeLike, name: str | None = None) -> Tensor:
    """Reads the same bytes as another dtype. The last axis makes up for a difference in width."""
    return raw.Bitcast(input, type=as_dtype(type), name=name)


def complex(real: TensorLike, imag: TensorLike, name: str | None = None) -> Tensor:
    """Makes complex numbers of two float32 or two float64 tensors."""
    real, imag = convert(real), convert(imag)
    if real.dtype is not imag.dtype or real.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(f"real and imag must both be float32 or float64, not {real.dtype.name} and {imag.dtype.name}")
    return raw.Complex(real, imag, Tout=real.dtype.complex_dtype, name=name)
