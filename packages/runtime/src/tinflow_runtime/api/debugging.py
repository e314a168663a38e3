"""`tf.debugging`: assertions. A false one raises InvalidArgumentError, at once or when its graph runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.api.conversion import DTypeLike, TensorLike
from tinflow_runtime.api.reductions import reduce_all, reduce_any
from tinflow_runtime.api.scopes import last_node
from tinflow_runtime.api.sizes import size_of
from tinflow_runtime.core import Tensor, convert, dtypes, raw, static_value

__all__ = [
    "Assert", "assert_all_finite", "assert_equal", "assert_greater", "assert_greater_equal", "assert_less",
    "assert_less_equal", "assert_near", "assert_negative", "assert_non_negative", "assert_non_positive",
    "assert_none_equal", "assert_positive", "assert_rank", "assert_rank_at_least", "assert_rank_in", "assert_scalar",
    "assert_shapes", "assert_type", "check_numerics",
]  # fmt: skip


def Assert(
    condition: TensorLike, data: Sequence[TensorLike], summarize: int | None = None, name: str | None = None
) -> Any:
    """Fails unless the scalar `condition` holds, showing the first `summarize` elements of each item of `data`."""
    raw.Assert(condition, data, summarize=3 if summarize is None else summarize, name=name)
    return last_node()


def check_numerics(tensor: TensorLike, message: str, name: str | None = None) -> Tensor:
    """Returns `tensor`, or fails with `message` if it holds NaN or an infinity."""
    return raw.CheckNumerics(tensor, message=message, name=name)


def assert_all_finite(x: TensorLike, message: str, name: str | None = None) -> Tensor:
    """Returns `x`, or fails with `message` if it holds NaN or an infinity."""
    return check_numerics(x, message, name)


def _everywhere(
    holds: Tensor, claim: str, shown: dict[str, Tensor], message: Any, summarize: int | None, name: str | None
) -> Any:
    condition = reduce_all(holds)
    data = [*([] if message is None else [message]), f"Condition {claim} did not hold element-wise:"]
    data += [item for label, x in shown.items() for item in (f"{label} = ", x)]
    result = Assert(condition, data, summarize, name)
    if (verdict := static_value(condition)) is not None and not verdict:
        raise InvalidArgumentError(f"{message or 'assertion failed'}: condition {claim} does not hold")
    return result


def _compare(op: Any, sign: str, x: TensorLike, y: TensorLike, *options: Any) -> Any:
    x, y = op.convert_args([x, y])
    return _everywhere(op(x, y), f"x {sign} y", {"x": x, "y": y}, *options)


def assert_equal(
    x: TensorLike, y: TensorLike, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Fails unless `x == y` everywhere."""
    return _compare(raw.Equal, "==", x, y, message, summarize, name)


def assert_none_equal(
    x: TensorLike, y: TensorLike, summarize: int | None = None, message: Any = None, name: str | None = None
) -> Any:
    """Fails unless `x != y` everywhere."""
    return _compare(raw.NotEqual, "!=", x, y, message, summarize, name)


def assert_less(
    x: TensorLike, y: TensorLike, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Fails unless `x < y` everywhere."""
    return _compare(raw.Less, "<", x, y, message, summarize, name)


def assert_less_equal(
    x: TensorLike, y: TensorLike, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Fails unless `x <= y` everywhere."""
    return _compare(raw.LessEqual, "<=", x, y, message, summarize, name)


def assert_greater(
    x: TensorLike, y: TensorLike, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Fails unless `x > y` everywhere."""
    return _compare(raw.Greater, ">", x, y, message, summarize, name)


def assert_greater_equal(
    x: TensorLike, y: TensorLike, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Fails unless `x >= y` everywhere."""
    return _compare(raw.GreaterEqual, ">=", x, y, message, summarize, name)


def assert_positive(x: TensorLike, message: Any = None, summarize: int | None = None, name: str | None = None) -> Any:
    """Fails unless `x > 0` everywhere."""
    return _everywhere(convert(x) > 0, "x > 0", {"x": x}, message, summarize, name)


def assert_non_negative(
    x: TensorLike, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Fails unless `x >= 0` everywhere."""
    return _everywhere(convert(x) >= 0, "x >= 0", {"x": x}, message, summarize, name)


def assert_negative(x: TensorLike, message: Any = None, summarize: int | None = None, name: str | None = None) -> Any:
    """Fails unless `x < 0` everywhere."""
    return _everywhere(convert(x) < 0, "x < 0", {"x": x}, message, summarize, name)


def assert_non_positive(
    x: TensorLike, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Fails unless `x <= 0` everywhere."""
    return _everywhere(convert(x) <= 0, "x <= 0", {"x": x}, message, summarize, name)


def assert_near(
    x: TensorLike,
    y: TensorLike,
    rtol: TensorLike = None,
    atol: TensorLike = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Any:
    """Fails unless `abs(x - y) < atol + rtol * abs(y)` everywhere. Both default to ten times the dtype's epsilon."""
    x, y = raw.Sub.convert_args([x, y])
    default = 10 * float(np.spacing(x.dtype.real_dtype.as_numpy_dtype(1)))
    close = abs(x - y) < abs(y) * (default if rtol is None else rtol) + (default if atol is None else atol)
    return _everywhere(close, "x ~= y", {"x": x, "y": y}, message, summarize, name)


def _assert_rank(tensor: TensorLike, test: Any, wanted: str, message: Any, name: str | None) -> Any:
    x = convert(tensor)
    holds = test(raw.Rank(x))
    claim = f"{message + '. ' if message else ''}The rank must be {wanted}"
    if (verdict := static_value(holds)) is not None and not verdict:
        raise ValueError(f"{claim}, but the shape is {x.shape}")
    return Assert(holds, [f"{claim}, but the shape is", raw.Shape(x)], -1, name)


def assert_rank(x: TensorLike, rank: Any, message: str | None = None, name: str | None = None) -> Any:
    """Fails unless `x` has this rank; with ValueError, if its static shape already tells."""
    return _assert_rank(x, lambda actual: raw.Equal(actual, rank), f"{rank}", message, name)


def assert_rank_at_least(x: TensorLike, rank: Any, message: str | None = None, name: str | None = None) -> Any:
    """`assert_rank` for a lower limit."""
    return _assert_rank(x, lambda actual: actual >= rank, f"at least {rank}", message, name)


def assert_rank_in(x: TensorLike, ranks: Iterable[Any], message: str | None = None, name: str | None = None) -> Any:
    """`assert_rank` for a choice of ranks."""
    listed = list(ranks)
    return _assert_rank(x, lambda actual: reduce_any(raw.Equal(actual, listed)), f"in {listed}", message, name)


def assert_type(tensor: TensorLike, tf_type: DTypeLike, message: str | None = None, name: str | None = None) -> None:
    """Raises TypeError unless the tensor has this dtype."""
    if (actual := convert(tensor).dtype) is not dtypes.as_dtype(tf_type):
        raise TypeError(f"{message or 'Wrong dtype'}: expected {dtypes.as_dtype(tf_type).name}, got {actual.name}")


def assert_scalar(tensor: TensorLike, message: str | None = None, name: str | None = None) -> None:
    """Raises ValueError unless the static shape is that of a scalar."""
    if (shape := convert(tensor).shape).rank != 0:
        raise ValueError(f"{message or 'Wrong shape'}: expected a scalar, got the shape {shape}")


def _same(a: Any, b: Any) -> Any:
    return a == b if isinstance(a, int) and isinstance(b, int) else raw.Equal(a, b)


def assert_shapes(
    shapes: Iterable[tuple[TensorLike, Sequence[Any]]],
    data: Any = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> None:
    """Checks each tensor against a pattern such as `("batch", 3)`; a name stands for one size wherever it occurs.

    None matches any size, and a leading `...` any axes. What static shapes already refute is a ValueError.
    """
    named: dict[Any, Any] = {}
    for tensor, pattern in shapes.items() if isinstance(shapes, dict) else shapes:
        x, items = convert(tensor), list(pattern)
        claim = f"{message + '. ' if message else ''}A tensor does not have the shape {pattern}"
        if items and (items[0] is ... or items[0] == "*"):
            items = items[1:]
            assert_rank_at_least(x, len(items), claim)
        else:
            assert_rank(x, len(items), claim)
        for axis, item in enumerate(items, -len(items)):
            if item is not None and item != ".":
                size = size_of(x, axis)
                expected = item if isinstance(item, int) else named.setdefault(item, size)
                if not isinstance(holds := _same(size, expected), bool):
                    Assert(holds, data or [f"{claim}, but", raw.Shape(x)], summarize, name)
                elif not holds:
                    raise ValueError(f"{claim}: its shape is {x.shape}, and {item!r} is {expected}")
