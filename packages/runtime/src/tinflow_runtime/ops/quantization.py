"""Fake quantisation: rounding floats as an integer format would, for quantisation-aware training."""

from __future__ import annotations

from typing import Any

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Tensor, composite, convert, dims, raw
from tinflow_runtime.core.dtypes import FLOATS
from tinflow_runtime.ops.elementwise import first_shape, same_shape


def _nudged(low: Tensor, high: Tensor, num_bits: int, narrow_range: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The range moved so that zero is one of its levels, and the distance between levels."""
    if not 2 <= num_bits <= 16:
        raise InvalidArgumentError(f"num_bits must be from 2 to 16, but is {num_bits}")
    first, last = int(narrow_range), (1 << num_bits) - 1
    step = (high - low) / (last - first)
    zero = raw.Floor(raw.Minimum(raw.Maximum(first - raw.DivNoNan(low, step), first), last) + 0.5)
    return (first - zero) * step, (last - zero) * step, step


def _fake(x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False) -> Tensor:
    low, high, step = _nudged(low, high, num_bits, narrow_range)
    level = raw.Floor(raw.DivNoNan(raw.Minimum(raw.Maximum(x, low), high) - low, step) + 0.5)
    return level * step + low


def _fake_grad(
    g: Tensor, x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> list[Tensor]:
    axes = list(range(x.rank - low.rank))
    low, high, step = _nudged(low, high, num_bits, narrow_range)
    # A range that is still unset passes everything through.
    below, above = (x < low) & (step > 0), (x > high) & (step > 0)
    return [raw.SelectV2(below | above, 0, g), *(raw.Sum(raw.SelectV2(side, g, 0), axes) for side in (below, above))]


for _kind in ("Vars", "VarsPerChannel"):
    _inputs = "inputs: float32, min: float32, max: float32"
    composite(f"FakeQuantWithMinMax{_kind}({_inputs}) -> outputs: float32", rule=first_shape)(_fake)
    composite(
        f"FakeQuantWithMinMax{_kind}Gradient(gradients: float32, {_inputs})"
        " -> backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32",
        rule=lambda g, x, *bounds: [same_shape(g, x), *[same_shape(*bounds)] * 2],
    )(_fake_grad)


def _range(low: float, high: float) -> tuple[Tensor, Tensor]:
    if not low < high:
        raise InvalidArgumentError(f"min must be below max, but they are {low} and {high}")
    return convert(float(low)), convert(float(high))


@composite("FakeQuantWithMinMaxArgs(inputs: float32) -> outputs: float32")
def _fake_args(
    x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    return _fake(x, *_range(min, max), num_bits=num_bits, narrow_range=narrow_range)


@composite(
    "FakeQuantWithMinMaxArgsGradient(gradients: float32, inputs: float32) -> backprops: float32", rule=same_shape
)
def _fake_args_grad(
    g: Tensor, x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    return _fake_grad(g, x, *_range(min, max), num_bits=num_bits, narrow_range=narrow_range)[0]


def _per_slice(x: Tensor, axis: int, *bounds: Tensor) -> list[Tensor]:
    """Shapes bounds so that they broadcast along `axis`, unless that is -1."""
    trailing = 0 if axis == -1 else x.rank - 1 - dims.axis_index(axis, x.rank)
    return [raw.Reshape(bound, [-1] + [1] * trailing) if trailing else bound for bound in bounds]


def _round_trip(
    x: Tensor, low: Tensor, high: Tensor, *, signed_input: bool = True, num_bits: int = 8, range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN", narrow_range: bool = False, axis: int = -1,
) -> Tensor:  # fmt: skip
    if not 0 < num_bits < 63 - signed_input:
        raise InvalidArgumentError(f"num_bits is out of range: {num_bits}")
    if not range_given:
        others = [other for other in range(x.rank) if other != axis]
        low, high = raw.Min(x, others), raw.Max(x, others)
    low, high = _per_slice(x, axis, low, high)
    first = float(narrow_range - (1 << num_bits - 1) if signed_input else 0)
    last = float((1 << num_bits - signed_input) - 1)
    # The side of the range that needs the coarser steps decides, and the other is widened to match.
    by_low = raw.SelectV2(low * first > 0, first / low, x.dtype.max)
    by_high = raw.SelectV2(high * last > 0, last / high, x.dtype.max)
    scale, from_low = raw.Minimum(by_low, by_high), by_low < by_high
    step = raw.SelectV2(from_low, low / first, high / last)
    if range_given:
        low, high = raw.SelectV2(from_low, low, step * first), raw.SelectV2(from_low, step * last, high)
        x = raw.Maximum(raw.Minimum(x, high), low)
    return (raw.Floor(x * scale + 0.5) if round_mode == "HALF_UP" else raw.Rint(x * scale)) * step


_RANGE = "input: T, input_min: T, input_max: T"
for _version in ("V2", "V4"):
    composite(f"QuantizeAndDequantize{_version}({_RANGE}) -> output: T", rule=first_shape, T=FLOATS)(_round_trip)


@composite(
    f"QuantizeAndDequantizeV3({_RANGE}, num_bits: int32) -> output: T",
    rule=first_shape,
    by_value=["num_bits"],
    T=FLOATS,
)
def _round_trip_v3(
    *inputs: Any, signed_input: bool = True, range_given: bool = True, narrow_range: bool = False, axis: int = -1
) -> Tensor:
    x, low, high, bits = inputs
    return _round_trip(
        x, low, high, num_bits=bits, signed_input=signed_input, range_given=range_given, narrow_range=narrow_range,
        axis=axis,
    )  # fmt: skip


@composite(
    f"QuantizeAndDequantizeV4Grad(gradients: T, {_RANGE})"
    " -> input_backprop: T, input_min_backprop: T, input_max_backprop: T",
    T=FLOATS,
)
def _round_trip_grad(g: Tensor, x: Tensor, *bounds: Tensor, axis: int = -1) -> list[Tensor]:
    low, high = _per_slice(x, axis, *bounds)
    return [raw.SelectV2((x >= low) & (x <= high), g, 0), *map(raw.ZerosLike, bounds)]
