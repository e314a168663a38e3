"""The fused LSTM and GRU cells of TF1's `contrib`. They are differentiated through their bodies."""

from __future__ import annotations

from typing import Any

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Dims, Tensor, composite, dims, raw
from tinflow_runtime.core.dtypes import FLOATS
from tinflow_runtime.ops.elementwise import same_shape

_WEIGHTS = "cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T"
_STATES = "i: T, cs: T, f: T, o: T, ci: T, co: T, h: T"


def _lstm_step(
    gates: Tensor, cell: Tensor, peepholes: Any, order: str, forget_bias: float, cell_clip: float
) -> list[Tensor]:
    """The outputs of one step. `order` spells the gates' order in the weights, and `peepholes` may be empty."""
    parts = dict(zip(order, raw.Split(1, gates, num_split=4), strict=True))
    entry, forget, output = parts["i"], parts["f"] + forget_bias, parts["o"]
    if peepholes:
        entry, forget = entry + cell * peepholes[0], forget + cell * peepholes[1]
    entry, forget, candidate = raw.Sigmoid(entry), raw.Sigmoid(forget), raw.Tanh(parts["c"])
    cell = candidate * entry + cell * forget
    if cell_clip > 0:
        cell = raw.Minimum(raw.Maximum(cell, -cell_clip), cell_clip)
    output, squashed = raw.Sigmoid(output + cell * peepholes[2] if peepholes else output), raw.Tanh(cell)
    return [entry, cell, forget, output, candidate, squashed, squashed * output]


def _state_shape(batch: int, *states: Tensor) -> Dims:
    return dims.merge(same_shape(*states), (batch, dims.UNKNOWN))


@composite(
    f"LSTMBlockCell(x: T, {_WEIGHTS}) -> {_STATES}",
    rule=lambda x, cell, h, *_: [_state_shape(x.dims_of_rank(2, "x")[0], cell, h)] * 7,
    T=FLOATS,
)
def _lstm_cell(
    x: Tensor, cell: Tensor, h: Tensor, w: Tensor, *others: Tensor,
    forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False,
) -> list[Tensor]:  # fmt: skip
    gates = raw.MatMul(raw.ConcatV2([x, h], 1), w) + others[3]
    return _lstm_step(gates, cell, others[:3] if use_peephole else (), "icfo", forget_bias, cell_clip)


def _sequence_shapes(steps: int, x: Tensor, cell: Tensor, h: Tensor, *weights: Tensor) -> list[Dims]:
    time, batch, _inputs = x.dims_of_rank(3, "x")
    if dims.known(steps, time) and not 0 <= steps <= time:
        raise InvalidArgumentError(f"seq_len_max is {steps}, but the sequences have {time} steps")
    units = weights[-1].dims_of_rank(1, "b")[0] // 4
    return [(time, *dims.merge(_state_shape(batch, cell, h), (batch, units)))] * 7


def _lstm_sequence(steps: int, inputs: tuple[Tensor, ...], peephole: bool, *options: Any) -> list[Tensor]:
    x, cell, h, w, *peepholes, bias = inputs
    (time, batch, width), units = x.dims, cell.dims[1]
    if not steps:
        return [raw.ZerosLike(raw.BroadcastTo(cell, [time, batch, units])) for _ in range(7)]
    # The inputs' share of every step's gates is one large product.
    driven, recurrent = raw.MatMul(raw.Reshape(x[:steps], [steps * batch, width]), w[:width]) + bias, w[width:]
    history = []
    for gates in raw.Split(0, driven, num_split=steps):
        history.append(_lstm_step(gates + raw.MatMul(h, recurrent), cell, peepholes if peephole else (), *options))
        cell, h = history[-1][1], history[-1][-1]
    return [raw.Pad(raw.Pack(series), [[0, time - steps], [0, 0], [0, 0]]) for series in zip(*history, strict=True)]


_SEQUENCE = f"(seq_len_max: int64, x: T, {_WEIGHTS}) -> {_STATES}"


@composite("BlockLSTM" + _SEQUENCE, rule=_sequence_shapes, by_value=["seq_len_max"], T=FLOATS)
def _block_lstm(
    steps: int, *inputs: Tensor, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> list[Tensor]:
    return _lstm_sequence(steps, inputs, use_peephole, "icfo", forget_bias, cell_clip)


@composite("BlockLSTMV2" + _SEQUENCE, rule=_sequence_shapes, by_value=["seq_len_max"], T=FLOATS)
def _block_lstm_v2(steps: int, *inputs: Tensor, cell_clip: float = 0.0, use_peephole: bool = False) -> list[Tensor]:
    return _lstm_sequence(steps, inputs, use_peephole, "ifco", 0.0, cell_clip)


@composite(
    "GRUBlockCell(x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T) -> r: T, u: T, c: T, h: T",
    rule=lambda x, h, *_: [_state_shape(x.dims_of_rank(2, "x")[0], h)] * 4,
    T=FLOATS,
)
def _gru_cell(x: Tensor, h: Tensor, w_gates: Tensor, w: Tensor, b_gates: Tensor, b: Tensor) -> list[Tensor]:
    reset, update = raw.Split(1, raw.Sigmoid(raw.MatMul(raw.ConcatV2([x, h], 1), w_gates) + b_gates), num_split=2)
    candidate = raw.Tanh(raw.MatMul(raw.ConcatV2([x, h * reset], 1), w) + b)
    return [reset, update, candidate, update * (h - candidate) + candidate]
