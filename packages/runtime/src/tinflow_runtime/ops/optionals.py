"""Tensors that may be absent. A branch that TensorFlow has differentiated hands on its intermediate results so."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Array, DType, Tensor, TensorShape, composite, convert, dtypes, host, raw


class _Optional:
    def __init__(self, components: list[Any] | None) -> None:
        self.components = components


def _components(optional: Any) -> list[Any] | None:
    if not isinstance(optional, _Optional):
        raise InvalidArgumentError(f"the input is not an optional, but {optional!r}")
    return optional.components


@host("OptionalFromValue(components: *Toutput_types) -> optional: variant", rule=lambda _: ())
def _from_value(components: list[Array]) -> _Optional:
    # Compiled code reuses the memory that it lends to a kernel.
    return _Optional([x.copy() if isinstance(x, np.ndarray) else x for x in components])


@host("OptionalNone() -> optional: variant", rule=lambda: ())
def _none() -> _Optional:
    return _Optional(None)


@host("OptionalHasValue(optional: variant) -> has_value: bool", rule=lambda _: ())
def _has_value(optional: Any) -> bool:
    return _components(optional) is not None


@host(
    "OptionalGetValue(optional: variant) -> components: *output_types",
    rule=lambda _, *, output_shapes: [shape.as_dims() for shape in output_shapes],
)
def _get_value(optional: Any, *, output_types: tuple[DType, ...], output_shapes: tuple[TensorShape, ...]) -> list[Any]:
    if (components := _components(optional)) is None:
        raise InvalidArgumentError("the optional has no value")
    for component, dtype, shape in zip(components, output_types, output_shapes, strict=True):
        if dtype.kind != "O" and (component.dtype != dtype.numpy or not shape.is_compatible_with(component.shape)):
            raise InvalidArgumentError(f"the optional does not hold a {dtype.name} tensor of shape {shape}")
    return components


# In a function marked for XLA, this takes the place of an absent optional.
@composite("FakeParam() -> output: dtype", rule=lambda *, shape: shape.as_dims(), dtype=dtypes.NUMBERS | dtypes.BOOL)
def _fake_param(*, dtype: DType, shape: TensorShape) -> Tensor:
    return raw.Fill(convert([size or 0 for size in shape.dims or ()], dtypes.int32), convert(dtype.zero, dtype))
