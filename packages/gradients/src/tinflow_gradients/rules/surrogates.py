"""Ops whose gradient is a convention: straight through, or none at all."""

from __future__ import annotations

from typing import Any

from tinflow_gradients.registry import derivative, gradient, unchanged
from tinflow_runtime.core import Tensor, raw

derivative("StopGradient ZerosLike OnesLike Floor Ceil Rint Round FloorDiv TruncateDiv Range Bitcast ShapeN")
derivative("RandomShuffle LookupTableFindV2 RaggedRange SparseConcat")
derivative("TensorListPushBackBatch TensorListConcatLists")

derivative("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3", unchanged)
derivative("FakeQuantWithMinMaxArgs", lambda g, x, attrs: raw.FakeQuantWithMinMaxArgsGradient(g, x, **attrs))


@gradient("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _fake_quant(g: Tensor, op: Any, args: tuple[Tensor, ...], attrs: dict[str, Any]) -> tuple[Tensor, ...]:
    return getattr(raw, f"{op.name}Gradient")(g, *args, **attrs)


@gradient("QuantizeAndDequantizeV4")
def _round_trip(g: Tensor, args: tuple[Tensor, ...], axis: int) -> tuple[Tensor, ...]:
    return raw.QuantizeAndDequantizeV4Grad(g, *args, axis=axis)
