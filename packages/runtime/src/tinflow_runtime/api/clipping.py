"""Limiting values and norms. Each function also takes `IndexedSlices`, as gradients may be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinflow_runtime.api.conversion import TensorLike, cast
from tinflow_runtime.api.reductions import reduce_sum
from tinflow_runtime.core import DType, EagerTensor, IndexedSlices, Tensor, convert, raw
from tinflow_runtime.ops.precision import downcast, upcast

__all__ = ["clip_by_global_norm", "clip_by_norm", "clip_by_value", "global_norm"]


def _values(t: Any) -> Tensor:
    return convert(t.values if isinstance(t, IndexedSlices) else t)


def _like(t: Any, values: Tensor) -> Any:
    return IndexedSlices(values, t.indices, t.dense_shape) if isinstance(t, IndexedSlices) else values


def _unstretched(x: Tensor, result: Tensor) -> Tensor:
    """Checks that the limits did not broadcast `x` to a larger shape."""
    if not (isinstance(result, EagerTensor) and result.dims == x.dims):
        x.shape.assert_is_compatible_with(result.shape)
    return result


def clip_by_value(
    t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None
) -> Any:
    """Brings each element into the range between the two limits, which broadcast to the shape of `t`."""
    x = _values(t)
    return _like(t, _unstretched(x, raw.Maximum(raw.Minimum(x, clip_value_max), clip_value_min, name=name)))


def clip_by_norm(t: TensorLike, clip_norm: TensorLike, axes: Any = None, name: str | None = None) -> Any:
    """Scales `t` down so that its Euclidean norm, or each of those over `axes`, is at most `clip_norm`."""
    values = _values(t)
    x = upcast(values)
    squares = reduce_sum(x * x, axes, keepdims=True)
    # Guarding the argument of the root keeps the gradient finite at zero.
    positive = squares > 0
    norm = raw.SelectV2(positive, raw.Sqrt(raw.SelectV2(positive, squares, 1)), squares)
    limit = raw.Maximum(cast(convert(clip_norm, x.dtype), x.dtype), 0)
    return _like(
        t, downcast(raw.RealDiv(_unstretched(x, x * limit), raw.Maximum(norm, limit), name=name), values.dtype)
    )


def _compute_global_norm(t_list: Sequence[Any], name: str | None = None) -> tuple[Tensor, DType]:
    """Returns the norm in at least single precision, and the dtype of the tensors."""
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"t_list must be a sequence of tensors, not {type(t_list).__name__}")
    tensors = [_values(t) for t in t_list if t is not None] or [convert(0.0)]
    norm = raw.Sqrt(raw.AddN([reduce_sum(raw.Square(upcast(x))) for x in tensors]), name=name)
    return norm, tensors[0].dtype if all(x.dtype is tensors[0].dtype for x in tensors) else norm.dtype


def global_norm(t_list: Sequence[Any], name: str | None = None) -> Tensor:
    """Returns the Euclidean norm of all the tensors of a list taken together. None is skipped."""
    return downcast(*_compute_global_norm(t_list, name))


def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: TensorLike, use_norm: TensorLike = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """Scales all the tensors alike so that their `global_norm` is at most `clip_norm`. Returns them and the old norm.

    If that norm is not finite, every result is NaN.
    """
    if use_norm is None:
        norm, dtype = _compute_global_norm(t_list)
    else:
        norm = convert(use_norm)
        norm, dtype = upcast(norm), norm.dtype
    limit = upcast(convert(clip_norm, norm.dtype))
    scale = limit * raw.Minimum(1 / norm, 1 / limit) + (norm - norm)

    def scale_values(t: Any) -> Any:
        values = _values(t)
        x = upcast(values)
        return _like(t, downcast(x * cast(scale, x.dtype), values.dtype))

    return [t if t is None else scale_values(t) for t in t_list], downcast(norm, dtype)
