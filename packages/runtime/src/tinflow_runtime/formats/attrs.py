"""The values of attrs, to and from AttrValue messages."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tinflow_env.errors import UnimplementedError
from tinflow_runtime.core import DType, Function, TensorShape
from tinflow_runtime.formats import tensors


def read_attr(message: Any, reader: tensors.TensorReader) -> Any:
    """The value in the form that ops take, except that a function is given by its name."""
    kind = message.WhichOneof("value")
    if kind == "list":
        for field, items in message.list.ListFields():
            return tuple([_read_item(field.name, item, reader) for item in items])
    elif kind is not None:
        return _read_item(kind, getattr(message, kind), reader)
    return ()


def _read_item(kind: str, item: Any, reader: tensors.TensorReader) -> Any:
    match kind:
        case "type":
            return tensors.read_dtype(item)
        case "s":
            return item.decode(errors="surrogateescape")
        case "tensor":
            return reader.read(item)
        case "shape":
            return tensors.read_shape(item)
        case "func":
            return item.name
        case "placeholder":
            raise UnimplementedError("functions with attrs of their own are not supported")
    return item


_ALIASES = {"Dims": "tuple[int, ...]", "Shapes": "tuple[TensorShape, ...]", "Types": "tuple[DType, ...]"}
_TYPES: dict[str, Any] = {
    "Array": np.ndarray, "DType": DType, "TensorShape": TensorShape, "bool": bool, "float": float | int, "int": int,
    "str": str,
}  # fmt: skip


def has_type(value: Any, declared: str) -> bool:
    """Whether a value from a file fits an attr's annotation, such as `int` or `tuple[DType, ...]`."""
    kind, is_list = _declared_type(declared)
    return isinstance(value, tuple) and all(isinstance(x, kind) for x in value) if is_list else isinstance(value, kind)


@cache
def _declared_type(declared: str) -> tuple[Any, bool]:
    """The type that an annotation names, and whether it is that of a list's items."""
    declared = declared.removesuffix(" | None")
    declared = _ALIASES.get(declared, declared)
    is_list = declared.startswith("tuple[")
    return _TYPES.get(declared[6:-1].partition(",")[0] if is_list else declared, object), is_list


def write_attr(value: Any, message: Any, name_function: Callable[[Function], str], declared: str = "") -> None:
    """Fills an AttrValue. `declared`, the attr's annotation, tells a float or a bool that was given as an int."""
    is_list = isinstance(value, tuple | list)
    if is_list:
        message.list.SetInParent()
    for item in value if is_list else [value]:
        kind = _kind(item, declared)
        if kind in ("shape", "tensor", "func"):
            target = getattr(message.list, kind).add() if is_list else getattr(message, kind)
            if kind == "func":
                target.name = name_function(item)
            else:
                (tensors.write_shape if kind == "shape" else tensors.write_tensor)(item, target)
        elif is_list:
            getattr(message.list, kind).append(_PLAIN[kind](item))
        else:
            setattr(message, kind, _PLAIN[kind](item))


_PLAIN: dict[str, Callable[[Any], Any]] = {
    "b": bool,
    "i": int,
    "f": float,
    "s": lambda text: text if isinstance(text, bytes) else text.encode(errors="surrogateescape"),
    "type": lambda dtype: dtype.as_datatype_enum,
}
_KINDS: dict[Any, str] = {DType: "type", TensorShape: "shape", np.ndarray: "tensor", Function: "func", str | bytes: "s"}


def _kind(item: Any, declared: str) -> str:
    for python_type, kind in _KINDS.items():
        if isinstance(item, python_type):
            return kind
    if not isinstance(item, int | float | np.number | np.bool_):
        raise UnimplementedError(f"{item!r} cannot be written to a file")
    if "float" in declared or isinstance(item, float | np.floating):
        return "f"
    return "b" if "bool" in declared or isinstance(item, bool | np.bool_) else "i"
