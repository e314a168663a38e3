"""Nests of specs and plain Python values, to and from StructuredValue messages."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinflow_env.errors import UnimplementedError
from tinflow_runtime.core import DType, TensorShape, dtypes
from tinflow_runtime.formats import limits, tensors
from tinflow_runtime.functions import TensorSpec, nest

_NONE_SPEC = "tf.NoneTensorSpec"
# The function has no input for such an argument. No call matches this value, and the error shows it.
_REPEATED_VARIABLE = "<the variable of an earlier argument again, which tinflow does not support>"
_SCALARS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}


class SparseComponents(NamedTuple):
    """A sparse tensor, with the attributes of `tf.SparseTensor`."""

    indices: Any
    values: Any
    dense_shape: Any


@lru_cache(256)
def _record_type(name: str, fields: tuple[str, ...]) -> Any:
    # namedtuple writes its names into source code, so it gets only names of our own. The file's are set afterwards.
    record: Any = namedtuple("Record", [f"field{index}" for index in range(len(fields))])  # type: ignore[misc]
    getters = {field: getattr(record, f"field{index}") for index, field in enumerate(fields) if field[:1] != "_"}

    def show(self: Any) -> str:
        return f"{name}({', '.join(f'{field}={item!r}' for field, item in zip(fields, self, strict=True))})"

    return type(name, (record,), {**getters, "__slots__": (), "_fields": fields, "__repr__": show})


def read_structure(message: Any, tensor_count: int | None = None) -> Any:
    """The value. A sparse, ragged or other composite tensor becomes the tuple of its components.

    `tensor_count` is the number of tensors in the value. It determines the components that the file does not count.
    """
    reader = _StructureReader()
    value = reader.read(message)
    if tensor_count is None or not reader.uncounted_types or _count_tensors(value) == tensor_count:
        return value
    # Each of those types, such as a class that TensorFlow Probability registers, is then given an equal share.
    empty_count = _count_tensors(_StructureReader(0).read(message))
    component_count, remainder = divmod(tensor_count - empty_count, len(reader.uncounted_types))
    if component_count < 0:
        return value
    if remainder or (component_count and len(set(reader.uncounted_types)) > 1):
        names = sorted({name for name, _ in reader.uncounted_types})
        raise UnimplementedError(
            f"the function takes or returns composite tensors of the types {names}, and the file does not record how "
            "many components each has. Export the model again with a current TensorFlow."
        )
    return _StructureReader(component_count).read(message)


def pack_components(components: Sequence[Any], *, is_sparse: bool) -> Any:
    """Returns the value that stands for a composite tensor."""
    if is_sparse:
        return SparseComponents(*components)
    return components[0] if len(components) == 1 else tuple(components)


def _count_tensors(value: Any) -> int:
    return sum(isinstance(leaf, TensorSpec) for leaf in nest.flatten(value))


class _StructureReader:
    """Reads StructuredValues. `component_count` is for the composite types whose count is not known otherwise."""

    def __init__(self, component_count: int | None = None) -> None:
        self._component_count = component_count
        #: The name and the serialized state of each such type that was read.
        self.uncounted_types: list[tuple[str, bytes]] = []
        self._total_count = 0
        self._alias_ids: set[Any] = set()

    def read(self, message: Any) -> Any:
        match kind := message.WhichOneof("kind"):
            case "list_value" | "tuple_value":
                return (list if kind == "list_value" else tuple)(map(self.read, getattr(message, kind).values))
            case "dict_value":
                return {key: self.read(value) for key, value in sorted(message.dict_value.fields.items())}
            case "named_tuple_value":
                pairs = message.named_tuple_value.values
                record = _record_type(message.named_tuple_value.name, tuple(pair.key for pair in pairs))
                return record(*(self.read(pair.value) for pair in pairs))
            case "tensor_spec_value" | "bounded_tensor_spec_value":
                spec = getattr(message, kind)
                return TensorSpec(tensors.read_shape(spec.shape), tensors.read_dtype(spec.dtype), spec.name or None)
            case "type_spec_value":
                return self._read_components(message.type_spec_value)
            case "tensor_shape_value":
                return tensors.read_shape(message.tensor_shape_value)
            case "tensor_dtype_value":
                return tensors.read_dtype(message.tensor_dtype_value)
            case "tensor_value" | "numpy_value":
                return tensors.TensorReader().read(getattr(message, kind))
            case "none_value" | None:
                return None
        return getattr(message, kind)

    def _read_components(self, message: Any) -> Any:
        """Returns specs whose dtypes are still to be taken from the function."""
        if message.type_spec_class_name == _NONE_SPEC:
            return None
        if message.type_spec_class == message.VARIABLE_SPEC:
            # The state is the shape, the dtype, `trainable`, and an id that the arguments for one variable share.
            alias_id = next(map(read_structure, message.type_state.tuple_value.values[3:]), None)
            if alias_id is not None and alias_id in self._alias_ids:
                return _REPEATED_VARIABLE
            self._alias_ids.add(alias_id)
        count = message.num_flat_components or self._infer_component_count(message)
        self._total_count += max(count, 0)
        limits.check(self._total_count, "OUTPUTS", "composite tensors have {} components")
        specs = tuple(TensorSpec(None, dtypes.variant) for _ in range(count))
        return pack_components(specs, is_sparse=message.type_spec_class == message.SPARSE_TENSOR_SPEC)

    def _infer_component_count(self, message: Any) -> int:
        """For a type that has no components, or a file from before TensorFlow recorded their number."""
        match message.type_spec_class:
            case message.SPARSE_TENSOR_SPEC:
                return 3
            case message.RAGGED_TENSOR_SPEC:
                return read_structure(message.type_state)[2] + 1  # The values, and splits for each ragged dimension.
            case message.INDEXED_SLICES_SPEC:
                return 2 if read_structure(message.type_state)[3] is None else 3  # The dtype of the dense shape.
            case message.REGISTERED_TYPE_SPEC | message.EXTENSION_TYPE_SPEC | message.PER_REPLICA_SPEC:
                state = message.type_state
                self.uncounted_types.append((message.type_spec_class_name, state.SerializeToString(deterministic=True)))
                # The state of such a type usually holds the specs of its components.
                return _count_tensors(read_structure(state)) if self._component_count is None else self._component_count
        return 1


def write_structure(value: Any, message: Any) -> None:
    """Fills a StructuredValue, or raises TypeError."""
    if value is None:
        message.none_value.SetInParent()
    elif type(value) in _SCALARS:
        setattr(message, _SCALARS[type(value)], value)
    elif isinstance(value, TensorSpec):
        message.tensor_spec_value.name = value.name or ""
        message.tensor_spec_value.dtype = value.dtype.as_datatype_enum
        tensors.write_shape(value.shape, message.tensor_spec_value.shape)
    elif isinstance(value, TensorShape):
        tensors.write_shape(value, message.tensor_shape_value)
    elif isinstance(value, DType):
        message.tensor_dtype_value = value.as_datatype_enum
    elif isinstance(value, np.ndarray):
        tensors.write_tensor(value, message.numpy_value)
    elif isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        message.dict_value.SetInParent()
        for key, item in value.items():
            write_structure(item, message.dict_value.fields[key])
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        message.named_tuple_value.name = type(value).__name__
        for key, item in zip(value._fields, value, strict=True):
            write_structure(item, message.named_tuple_value.values.add(key=key).value)
    elif isinstance(value, list | tuple):
        sequence = message.list_value if isinstance(value, list) else message.tuple_value
        sequence.SetInParent()
        for item in value:
            write_structure(item, sequence.values.add())
    else:
        raise TypeError(f"{value!r} cannot be saved: it is not a tensor, a plain value or a nest of those")
