"""Tensors and their operators. Compiled by Cython.

An operator runs an op, and an op makes tensors, so this module and `_dispatch` use each other. They do so at C level
only, which Cython links whichever is imported first.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.cpython.ref import PyObject, _Py_REFCNT
from cython.cimports.tinflow_runtime.core._conversion import convert, convert_pair
from cython.cimports.tinflow_runtime.core._dispatch import Dispatchable, current, execute, ops
from cython.cimports.tinflow_runtime.core._spares import offer

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import capsules, dtypes, slices
from tinflow_runtime.core.dims import UNKNOWN, NotKnown, describe
from tinflow_runtime.core.literals import box
from tinflow_runtime.core.spec import Spec
from tinflow_runtime.core.tensor_shape import TensorShape

cnp.import_array()

DEFAULT_DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"

_INDICES_KEPT = cython.declare(cython.Py_ssize_t, 512)
_NO_ATTRS = cython.declare(dict, {})
_shape_of = cython.declare(object, TensorShape.of)
_indices = cython.declare(dict, {})
_last_uid = cython.declare(cython.longlong, 0)


@cython.cclass
class Operand:
    """The operators that tensors and variables share."""

    __array_priority__ = 100
    dtype: Any

    def _as_tensor(self) -> Tensor:
        raise NotImplementedError

    def __add__(self, other: Any) -> Any:
        return _binary(ops["AddV2"], self, other)

    def __radd__(self, other: Any) -> Any:
        return _binary(ops["AddV2"], other, self)

    def __sub__(self, other: Any) -> Any:
        return _binary(ops["Sub"], self, other)

    def __rsub__(self, other: Any) -> Any:
        return _binary(ops["Sub"], other, self)

    def __mul__(self, other: Any) -> Any:
        return _binary(ops["Mul"], self, other)

    def __rmul__(self, other: Any) -> Any:
        return _binary(ops["Mul"], other, self)

    def __truediv__(self, other: Any) -> Any:
        return true_divide(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return true_divide(other, self)

    def __floordiv__(self, other: Any) -> Any:
        return _binary(ops["FloorDiv"], self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _binary(ops["FloorDiv"], other, self)

    def __mod__(self, other: Any) -> Any:
        return _binary(ops["FloorMod"], self, other)

    def __rmod__(self, other: Any) -> Any:
        return _binary(ops["FloorMod"], other, self)

    def __pow__(self, other: Any, modulo: Any) -> Any:
        return _binary(ops["Pow"], self, other)

    def __rpow__(self, other: Any, modulo: Any) -> Any:
        return _binary(ops["Pow"], other, self)

    def __matmul__(self, other: Any) -> Any:
        return _matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _matmul(other, self)

    def __and__(self, other: Any) -> Any:
        return _bits("And", self, other)

    def __rand__(self, other: Any) -> Any:
        return _bits("And", self, other)

    def __or__(self, other: Any) -> Any:
        return _bits("Or", self, other)

    def __ror__(self, other: Any) -> Any:
        return _bits("Or", self, other)

    def __xor__(self, other: Any) -> Any:
        return _bits("Xor", self, other)

    def __rxor__(self, other: Any) -> Any:
        return _bits("Xor", self, other)

    def __invert__(self) -> Any:
        x = convert(self)
        return ops["LogicalNot" if x.dtype.is_bool else "Invert"](x)

    def __neg__(self) -> Any:
        return execute(ops["Neg"], (convert(self),), _NO_ATTRS)[0]

    def __pos__(self) -> Any:
        return convert(self)

    def __abs__(self) -> Any:
        x = convert(self)
        return ops["ComplexAbs"](x, Tout=x.dtype.real_dtype) if x.dtype.is_complex else ops["Abs"](x)

    def __lt__(self, other: Any) -> Any:
        return _binary(ops["Less"], self, other)

    def __le__(self, other: Any) -> Any:
        return _binary(ops["LessEqual"], self, other)

    def __gt__(self, other: Any) -> Any:
        return _binary(ops["Greater"], self, other)

    def __ge__(self, other: Any) -> Any:
        return _binary(ops["GreaterEqual"], self, other)

    def __eq__(self, other: Any) -> Any:
        return other is not None and ops["Equal"](self, other, incompatible_shape_error=False)

    def __ne__(self, other: Any) -> Any:
        return other is None or ops["NotEqual"](self, other, incompatible_shape_error=False)

    def __hash__(self) -> int:
        raise TypeError(f"{type(self).__name__} is unhashable. Instead, use its ref() as the key.")

    def ref(self) -> Any:
        """A hashable stand-in, equal only to other references to this same object."""
        return Reference(self)

    def __getitem__(self, key: Any) -> Any:
        state = current()
        if state.tracer is None and state.dispatcher is None and (literal := _literal_index(key)) is not None:
            if (known := _indices.get(literal)) is None:
                if len(_indices) >= _INDICES_KEPT:
                    _indices.clear()
                *bounds, masks = slices.encode(key)
                known = _indices[literal] = tuple([convert(bound) for bound in bounds]), masks
            return execute(ops["StridedSlice"], (convert(self), *known[0]), known[1])[0]
        if isinstance(key, bool) or (hasattr(key, "dtype") and dtypes.as_dtype(key.dtype).is_bool):
            return ops["GatherNd"](self, ops["Where"](key))
        begin, end, strides, masks = slices.encode(key)
        return ops["StridedSlice"](self, begin, end, strides, **masks)

    def __len__(self) -> int:
        dims = self.known_dims
        if not dims or dims[0] is UNKNOWN:
            raise TypeError(f"A tensor of shape {describe(dims)} has no len(); for its size at run time use tf.shape")
        return dims[0]

    def __iter__(self) -> Any:
        return map(convert(self).__getitem__, range(len(self)))

    @property
    def known_dims(self) -> Any:
        """The shape as far as it is known; None if even the rank is not."""
        raise NotImplementedError

    @property
    def shape(self) -> TensorShape:
        """The static shape."""
        return _shape_of(self.known_dims) if type(self) is EagerTensor else TensorShape(self.known_dims)

    def get_shape(self) -> TensorShape:
        """The static shape."""
        return self.shape


@cython.cfunc
def _binary(op: Dispatchable, x: Any, y: Any) -> Any:
    return execute(op, convert_pair(x, y), _NO_ATTRS)[0]


@cython.ccall
def true_divide(x: Any, y: Any, name: Any = None) -> Any:
    """`x / y`, which turns integers into floats."""
    args = convert_pair(x, y)
    dtype = cython.cast(Tensor, args[0]).dtype
    if cython.cast(Tensor, args[1]).dtype is not dtype:
        raise TypeError(f"Cannot divide {dtype.name} by {args[1].dtype.name}; convert one of them with tf.cast")
    if dtype.kind in "iu":
        args = tuple([ops["Cast"](arg, DstT=dtypes.float64 if dtype.size > 2 else dtypes.float32) for arg in args])
    return execute(ops["RealDiv"], args, _NO_ATTRS, name)[0]


@cython.cfunc
def _matmul(x: Any, y: Any) -> Any:
    args = convert_pair(x, y)
    op: Dispatchable = ops["MatMul" if _is_matrix(args[0]) and _is_matrix(args[1]) else "BatchMatMulV2"]
    return execute(op, args, op.default_attrs())[0]


@cython.cfunc
def _is_matrix(x: Any) -> cython.bint:
    return cnp.PyArray_NDIM(cython.cast(EagerTensor, x).array) == 2 if type(x) is EagerTensor else x.ndim == 2


@cython.cfunc
def _bits(name: str, x: Any, y: Any) -> Any:
    a, b = convert_pair(x, y)
    if not a.dtype.is_bool:
        return ops["Bitwise" + name](a, b)
    return ops["NotEqual" if name == "Xor" else "Logical" + name](a, b)


@cython.cfunc
def _literal_index(key: Any) -> Any:
    """A hashable form of an index that holds nothing but small Python ints, slices of them, None and `...`."""
    parts: list = []
    for item in key if type(key) is tuple else (key,):
        bounds = (item.start, item.stop, item.step) if type(item) is slice else (item,)
        for bound in bounds:
            if not (bound is None or bound is Ellipsis or (type(bound) is int and -(1 << 30) < bound < 1 << 30)):
                return None
        parts.append(bounds)
    return tuple(parts) or None


class Reference:
    """What `ref()` returns."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def deref(self) -> Any:
        """The tensor or variable."""
        return self._target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._target is self._target

    def __hash__(self) -> int:
        return id(self._target)


@cython.cclass
class Tensor(Operand):
    """An immutable array of one dtype, with a value (`EagerTensor`) or standing for one in a graph."""

    #: Free for recorders: what they keep here lives exactly as long as the tensor.
    history: Any
    #: On a slice of a variable, what writes to that part of it.
    assigner: Any

    @property
    def assign(self) -> Any:
        """Only a slice of a variable has this method: `variable[1:3].assign(value)`."""
        if self.assigner is None:
            raise AttributeError("A tensor is immutable and has no `assign`; only a tf.Variable and its slices do")
        return self.assigner

    @property
    def uid(self) -> int:
        """A number that no other tensor has had or will have."""
        return self.identity()

    @cython.cfunc
    def identity(self) -> Any:
        """`uid`, for native callers."""
        global _last_uid
        if self._uid is None:
            _last_uid += 1
            self._uid = _last_uid
        return self._uid

    @property
    def spec(self) -> Spec:
        """All that is known about the tensor."""
        raise NotImplementedError

    @property
    def dims(self) -> tuple[int, ...]:
        """The sizes, with `UNKNOWN` for unknown ones. Raises `NotKnown` if the rank is unknown."""
        dims = self.known_dims
        if dims is None:
            raise NotKnown(f"the rank of {self!r} is needed but unknown; set it with tf.ensure_shape")
        return dims

    @property
    def rank(self) -> int:
        """The number of axes. Raises `NotKnown` if that is unknown."""
        return len(self.dims)

    @property
    def ndim(self) -> int | None:
        """The number of axes, or None if that is unknown."""
        if type(self) is EagerTensor:
            return cnp.PyArray_NDIM(cython.cast(EagerTensor, self).array)
        dims = self.known_dims
        return None if dims is None else len(dims)

    def dims_of_rank(self, rank: int, what: str) -> tuple[int, ...]:
        """The sizes of a tensor that must have this rank; `what` names it in the error."""
        dims = self.known_dims
        if dims is not None and len(dims) != rank:
            raise InvalidArgumentError(f"{what} must have rank {rank}, but has shape {describe(dims)}")
        return (UNKNOWN,) * rank if dims is None else dims

    def set_shape(self, shape: Any) -> None:
        """Asserts that the tensor has this shape."""
        self.shape.merge_with(shape)


@cython.cclass
class EagerTensor(Tensor):
    """A tensor with a value. Nothing may write to `array`, which other tensors can share.

    A subclass stands for a value that is not at hand. Its `dispatch` method takes the ops that it is given to.
    """

    array: Any
    #: None on the default device.
    placement: Any

    def __dealloc__(self) -> None:
        if _Py_REFCNT(cython.cast(cython.pointer(PyObject), self.array)) == 1:
            offer(self.array)

    @property
    def known_dims(self) -> Any:
        return self.sizes()

    @cython.cfunc
    def sizes(self) -> tuple:
        """`known_dims`, for native callers."""
        rank: cython.int = cnp.PyArray_NDIM(self.array)
        if rank == 1:
            return (cnp.PyArray_DIM(self.array, 0),)
        if rank == 2:
            return cnp.PyArray_DIM(self.array, 0), cnp.PyArray_DIM(self.array, 1)
        return cython.cast(object, self.array).shape if rank else ()

    @property
    def spec(self) -> Spec:
        contents = getattr(self.array[()], "spec", None) if self.dtype.kind == "O" else None
        return Spec(self.dtype, self.known_dims, contents, self.array)

    @property
    def device(self) -> str:
        """Where the op that made this tensor ran."""
        return self.placement or DEFAULT_DEVICE

    @property
    def backing_device(self) -> str:
        """Where this tensor's memory is."""
        return getattr(self.placement, "backing", self.device)

    @cython.cfunc
    def dense(self) -> cnp.ndarray:
        """`array`, or a copy, in row-major order without gaps."""
        return self.array if cnp.PyArray_ISCARRAY_RO(self.array) else cnp.PyArray_NewCopy(self.array, cnp.NPY_CORDER)

    def compact(self) -> Any:
        """`array`, which from now on is `dense`."""
        self.array = self.dense()
        return self.array

    def __dlpack__(self, **options: Any) -> Any:
        return capsules.export(self.compact(), self.dtype, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return capsules.CPU

    def numpy(self) -> Any:
        """A copy of the value as a NumPy array, or as a NumPy scalar or bytes for rank 0."""
        return cnp.PyArray_NewCopy(self.array, cnp.NPY_CORDER) if cnp.PyArray_NDIM(self.array) else self.array[()]

    @cython.ccall
    def twin(self) -> EagerTensor:
        """The same tensor, `uid` included, as another object with no `history`. It does not keep this one alive."""
        twin = adopt(self.array, self.dtype, self._code)
        twin._uid, twin.placement = self.identity(), self.placement
        return twin

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        view = self.array.view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __bool__(self) -> bool:
        return cnp.PyArray_SIZE(self.array) != 0 and bool(self.array)

    def _item(self) -> Any:
        if cnp.PyArray_SIZE(self.array) != 1:
            raise TypeError(f"Only a tensor with one element can be a Python number, but the shape is {self.shape}")
        return self.array.item()

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __complex__(self) -> complex:
        return complex(self._item())

    def __index__(self) -> int:
        return self.array.__index__()

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap, (self.array, self.dtype)

    def __repr__(self) -> str:
        value = self.numpy()
        text = str(value) if isinstance(value, np.generic) else repr(value)
        lead = "\n" if "\n" in text else ""
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, numpy={lead}{text}>"

    def __str__(self) -> str:
        text = str(self.numpy())
        lead = "\n" if "\n" in text else ""
        return f"tf.Tensor({lead}{text}, shape={self.shape}, dtype={self.dtype.name})"


@cython.cfunc
def adopt(array: cnp.ndarray, dtype: object, code: cython.int) -> EagerTensor:
    """`wrap` for an array that is known to have this dtype, whose number is `code`."""
    tensor: EagerTensor = EagerTensor.__new__(EagerTensor)
    tensor.array = array
    tensor.dtype = dtype
    tensor._code = code
    return tensor


@cython.ccall
def wrap(value: Any, dtype: Any) -> EagerTensor:
    """Makes a tensor of a kernel's result, without copying it if it is an array of the right dtype."""
    if not cnp.PyArray_CheckExact(value) or value.dtype is not dtype.numpy:
        value = box(value) if dtype.kind == "O" else np.asarray(value, dtype.numpy)
    return adopt(value, dtype, dtype.as_datatype_enum)
