"""An op's inputs and outputs, read from one line such as `ConcatV2(values: N*T, axis: Tidx) -> output: T`.

The names are TensorFlow's. A type is a dtype (`int32`), a type variable (`T`), a list of N tensors of one type
(`N*T`), or a list with a type for each tensor (`*Tin`). Variables that the inputs do not settle are attrs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import dtypes
from tinflow_runtime.core.dtypes import DType

# Type variables that TensorFlow reserves for indices and sizes.
_INDEX_VARIABLES = dict.fromkeys(
    ("Index", "Taxis", "Tblock_shape", "Tcrops", "Tdim", "Tidx", "Tindices", "Tlen", "Tmultiples", "Tnumsegments",
     "Tpaddings", "Tperm", "Tsegmentids", "Tshape", "index_type", "shape_type"),
    dtypes.INDICES,
)  # fmt: skip


class DTypeError(InvalidArgumentError):
    """An op was given a dtype that its signature does not allow."""


class Parameter:
    """One input or output. It has either a fixed `dtype` or a type `variable`; `length` names N in `N*T`."""

    __slots__ = ("dtype", "is_list", "is_mixed", "length", "name", "variable")

    def __init__(self, text: str) -> None:
        self.name, _, annotation = text.strip().partition(": ")
        self.length, star, type_name = annotation.rpartition("*")
        self.is_list = bool(star)
        self.is_mixed = self.is_list and not self.length
        fixed = getattr(dtypes, type_name, None)
        self.dtype: DType | None = fixed if isinstance(fixed, DType) else None
        self.variable = "" if self.dtype else type_name


class Signature:
    """The parameters of an op, and the dtypes that each type variable allows."""

    __slots__ = ("allowed", "inputs", "outputs")

    def __init__(self, text: str, allowed: Mapping[str, frozenset[DType]]) -> None:
        inputs, _, outputs = text.partition("(")[2].partition(")")
        self.inputs = tuple(Parameter(part) for part in inputs.split(",") if part.strip())
        self.outputs = tuple(Parameter(part) for part in outputs.removeprefix(" ->").split(",") if part.strip())
        self.allowed = {**_INDEX_VARIABLES, **allowed}

    def bind(self, args: Sequence[Any]) -> dict[str, Any]:
        """Returns the type and length attrs that `args` imply, after checking their dtypes."""
        bound: dict[str, Any] = {}
        for parameter, arg in zip(self.inputs, args, strict=True):
            if parameter.is_mixed:
                bound[parameter.variable] = tuple(tensor.dtype for tensor in arg)
                continue
            if parameter.is_list and bound.setdefault(parameter.length, len(arg)) != len(arg):
                raise InvalidArgumentError(f"{parameter.name} must have {bound[parameter.length]} tensors")
            for tensor in arg if parameter.is_list else (arg,):
                expected = parameter.dtype or bound.setdefault(parameter.variable, tensor.dtype)
                if tensor.dtype is not expected:
                    raise DTypeError(
                        f"input {parameter.name!r} must be {expected.name} but is {tensor.dtype.name}; "
                        "dtypes are never promoted, so convert one with tf.cast"
                    )
                self._check_allowed(parameter, tensor.dtype)
        return bound

    def output_dtypes(self, attrs: Mapping[str, Any]) -> tuple[DType, ...]:
        """Returns a dtype per output tensor, given the op's attrs together with those from `bind`."""
        result: list[DType] = []
        for parameter in self.outputs:
            if parameter.is_mixed:
                result += attrs[parameter.variable]
            else:
                dtype = parameter.dtype or attrs[parameter.variable]
                self._check_allowed(parameter, dtype)
                result += [dtype] * (attrs[parameter.length] if parameter.is_list else 1)
        return tuple(result)

    def group(self, flat: Sequence[Any], attrs: Mapping[str, Any], outputs: bool = False) -> tuple[Any, ...]:
        """Splits a flat sequence into one item per parameter, given the list lengths and list types in `attrs`."""
        parameters = self.outputs if outputs else self.inputs
        lists = [parameter for parameter in parameters if parameter.is_list]
        grouped: list[Any] = []
        position = 0
        for parameter in parameters:
            count = 1
            if parameter.is_list and len(lists) == 1:
                count = max(0, len(flat) - len(parameters) + 1)
            elif parameter.is_list:
                count = len(attrs[parameter.variable]) if parameter.is_mixed else attrs[parameter.length]
            items = tuple(flat[position : position + count])
            grouped.append(items if parameter.is_list or not items else items[0])
            position += count
        if position != len(flat):
            raise InvalidArgumentError(f"expected {position} tensors, but found {len(flat)}")
        return tuple(grouped)

    def _check_allowed(self, parameter: Parameter, dtype: DType) -> None:
        allowed = self.allowed.get(parameter.variable)
        if allowed is not None and dtype not in allowed:
            names = ", ".join(sorted(dtype.name for dtype in allowed))
            raise DTypeError(f"{parameter.name!r} cannot be {dtype.name}; it takes {names}")


def flatten(args: Sequence[Any]) -> list[Any]:
    """Returns an op's arguments as one flat list, with each list input spliced in."""
    flat: list[Any] = []
    for arg in args:
        if type(arg) is tuple:
            flat += arg
        else:
            flat.append(arg)
    return flat


def map_args(function: Any, args: Sequence[Any]) -> tuple[Any, ...]:
    """Applies `function` to each tensor of an op's arguments, keeping list inputs together."""
    return tuple([tuple([function(item) for item in arg]) if type(arg) is tuple else function(arg) for arg in args])
