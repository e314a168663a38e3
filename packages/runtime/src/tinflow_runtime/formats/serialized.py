"""The ops that turn a tensor into a serialized TensorProto and back, as models that are served bytes do."""

from __future__ import annotations

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime import protos
from tinflow_runtime.core import Array, DType, Tensor, dtypes, host
from tinflow_runtime.formats.tensors import TensorReader, write_tensor

_PLAIN = dtypes.NUMBERS | {dtypes.bool, dtypes.string}


@host("SerializeTensor(tensor: T) -> serialized: string", rule=lambda _: (), T=_PLAIN)
def _serialize(x: Array) -> bytes:
    write_tensor(x, message := protos.TensorProto(), abbreviate=False)
    return message.SerializeToString()


def _any_shape(serialized: Tensor) -> None:
    serialized.dims_of_rank(0, "the serialized tensor")


@host("ParseTensor(serialized: string) -> output: out_type", rule=_any_shape, out_type=_PLAIN)
def _parse(serialized: Array, *, out_type: DType) -> Array:
    try:
        message = protos.TensorProto.FromString(serialized.item())
    except protos.DecodeError:
        raise InvalidArgumentError("the input is not a serialized tensor") from None
    if message.dtype != out_type.as_datatype_enum:
        raise InvalidArgumentError(f"the input is not a serialized {out_type.name} tensor")
    return TensorReader().read(message).copy()
