"""All that converted code calls. The names that are not Python's own are those in malt's templates."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import reduce
from sys import exception
from types import BuiltinFunctionType
from typing import Any

from tinflow_runtime.core import convert, dtypes, raw
from tinflow_runtime.functions.autograph import converted
from tinflow_runtime.functions.autograph.conditionals import and_, asserted, chain, if_exp, if_stmt, not_, or_
from tinflow_runtime.functions.autograph.iteration import Counted, counted, for_stmt, while_stmt
from tinflow_runtime.functions.autograph.values import Undefined, UndefinedReturnValue, is_staged
from tinflow_runtime.functions.branches import as_condition

__all__ = [
    "STD", "ConversionOptions", "FunctionScope", "Undefined", "UndefinedReturnValue", "and_", "asserted",
    "autograph_artifact", "callee", "chain", "exception", "for_stmt", "if_exp", "if_stmt", "ld", "ldu", "not_", "or_",
    "while_stmt", "with_function_scope",
]  # fmt: skip

STD = None
ConversionOptions = dict


class FunctionScope(nullcontext[Any]):
    """Surrounds the body of a converted function."""

    def __init__(self, *_: object) -> None:
        super().__init__(self)

    def ret(self, value: Any, _: object) -> Any:
        """The function's result."""
        return None if isinstance(value, UndefinedReturnValue) else value


def with_function_scope(body: Callable[[FunctionScope], Any], *_: object) -> Any:
    """`FunctionScope` for a lambda."""
    return body(FunctionScope())


def autograph_artifact(function: Any) -> Any:
    """Decorates nested functions, which need no mark to be recognised as converted."""
    return function


def ld(value: Any) -> Any:
    """Reads a variable."""
    if type(value) is Undefined:
        if value.reason:
            raise ValueError(f"{value.name!r} {value.reason}; give it a value before")
        raise UnboundLocalError(f"cannot access local variable {value.name!r} where it is not associated with a value")
    return value


def ldu(read: Callable[[], Any], name: str) -> Any:
    """Reads an attribute or an item that may not exist yet."""
    try:
        return read()
    except (LookupError, AttributeError, NameError):
        return Undefined(name)


def callee(function: Any) -> Any:
    """Returns what to call in place of `function`."""
    if type(function) not in (type, BuiltinFunctionType):
        return converted(function)
    if function not in _ON_TENSORS:
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        takes_tensor = any(is_staged(arg) or isinstance(arg, Counted) for arg in args)
        return (_ON_TENSORS[function] if takes_tensor else function)(*args, **kwargs)

    return call


def _range(*bounds: Any) -> Any:
    dtype = next(bound.dtype for bound in bounds if is_staged(bound))
    start, limit, *step = [convert(bound, dtype) for bound in ((0, *bounds) if len(bounds) == 1 else bounds)]
    delta = step[0] if step else convert(1, dtype)
    # Python's range is empty where TensorFlow's is an error.
    upwards = raw.Maximum(start, limit)
    return raw.Range(start, raw.SelectV2(delta > 0, upwards, raw.Minimum(start, limit)) if step else upwards, delta)


def _length(tensor: Any) -> Any:
    return len(tensor) if tensor.ndim == 0 or tensor.shape[0] is not None else raw.Shape(tensor)[0]


def _has_unknown_length(value: Any) -> bool:
    return isinstance(value, Counted) or (is_staged(value) and value.ndim != 0 and value.shape[0] is None)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if not _has_unknown_length(iterable):
        return enumerate(iterable, start)
    items = counted(iterable)
    return Counted(items.length, lambda position: (position + start, items.item(position)))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    if not any(map(_has_unknown_length, iterables)):
        return zip(*iterables, strict=strict)
    columns = list(map(counted, iterables))
    lengths = [column.length for column in columns]
    shortest = reduce(raw.Minimum, lengths)
    if strict:
        raw.Assert(raw.Equal(shortest, reduce(raw.Maximum, lengths)), ["The arguments of zip() differ in length"])
    return Counted(shortest, lambda position: tuple(column.item(position) for column in columns))


def _extremum(pairwise: Any, reduction: Any) -> Callable[..., Any]:
    return lambda *args: reduce(pairwise, args) if len(args) > 1 else reduction(args[0], 0)


def _number(dtype: dtypes.DType) -> Callable[[Any], Any]:
    return lambda x: raw.StringToNumber(x, out_type=dtype) if x.dtype is dtypes.string else raw.Cast(x, DstT=dtype)


_ON_TENSORS: dict[Any, Callable[..., Any]] = {
    bool: as_condition,
    enumerate: _enumerate,
    float: _number(dtypes.float32),
    int: _number(dtypes.int32),
    len: _length,
    max: _extremum(raw.Maximum, raw.Max),
    min: _extremum(raw.Minimum, raw.Min),
    range: _range,
    zip: _zip,
}
