"""Random distributions, with TensorFlow's bits.

Each is defined once, as a function of a Philox key and counter. The older stateless ops derive those from a seed,
and the stateful ones take them from a stream.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from tinflow_env.errors import InvalidArgumentError, UnimplementedError
from tinflow_runtime.core import Array, Dims, DType, Op, Tensor, composite, convert, dims, dtypes, host, raw, wrap
from tinflow_runtime.core._random_streams import OpSeed, Source, Stream, reserve_blocks
from tinflow_runtime.core.dtypes import FLOATS, INDICES, REALS, float32, float64, uint32, uint64
from tinflow_runtime.ops import _random, _rows
from tinflow_runtime.ops.casts import MANTISSA_BITS
from tinflow_runtime.ops.elementwise import first_shape
from tinflow_runtime.ops.state import update_variables

#: The `alg` input that selects Philox.
PHILOX = 1
_AUTO_SELECT = 3
_MANTISSA_MASKS = {
    dtype: wrap((1 << bits) - 1, uint64 if dtype is float64 else uint32) for dtype, bits in MANTISSA_BITS.items()
}
_FULL_RANGE = INDICES | {uint32, uint64}
_SOURCE = "key: uint64, counter: uint64, alg: int32"

#: The private attr that, unless it is None, takes precedence over `seed` and `seed2`.
StreamAttr: TypeAlias = Stream | OpSeed | None


class StreamOp(NamedTuple):
    """The two halves of a stateful op, which `recompute_grad` executes separately."""

    count_blocks: Callable[..., int]
    stateless: Callable[..., Tensor]

    def reserve(self, *operands: Any, seed: int, seed2: int, stream: StreamAttr, **attrs: Any) -> Source:
        """Advances the op's stream, and returns the key and the counter from which the op draws."""
        return reserve_blocks(self.count_blocks, operands, attrs, (seed, seed2), stream)

    def draw(self, source: Source, *args: Any, seed: int, seed2: int, stream: StreamAttr, **attrs: Any) -> Tensor:
        """Returns the op's output for the result of `reserve`."""
        return self.stateless(args[0], *source, PHILOX, *args[1:], **attrs)


STREAM_OPS: dict[Op, StreamOp] = {}


def _drawn_shape(shape: Any, *_: Any) -> Dims:
    return dims.sizes(shape)


def _check_algorithm(alg: int) -> None:
    if alg not in (PHILOX, _AUTO_SELECT):
        raise UnimplementedError(f"the only random algorithm is Philox ({PHILOX}), but {alg} was asked for")


def _shaped(values: Tensor, shape: list[int]) -> Tensor:
    count = math.prod(shape)
    return raw.Reshape(values if math.prod(values.dims) == count else raw.Reshape(values, [-1])[:count], shape)


def _bits(key: Tensor, counter: Tensor, count: int, size: int, high_first: bool = False, step: int = 1) -> Tensor:
    """At least `count` unsigned integers, of 64 bits if `size` is 8 and otherwise of 32."""
    if size != 8:
        return raw._Philox(key, counter, -(-count // 4), step=step)
    pairs = raw.Cast(raw.Reshape(raw._Philox(key, counter, -(-count // 2), step=step), [-1, 2]), DstT=uint64)
    return raw.LeftShift(pairs[:, 1 - high_first], 32) | pairs[:, int(high_first)]


def _unit(key: Tensor, counter: Tensor, count: int, dtype: DType, step: int = 1) -> Tensor:
    """At least `count` multiples of the dtype's epsilon in [0, 1), so that adding 1 never rounds up to 2."""
    mantissa = _bits(key, counter, count, dtype.size, high_first=True, step=step) & _MANTISSA_MASKS[dtype]
    return raw.Cast(mantissa, DstT=dtype) * 2.0 ** -MANTISSA_BITS[dtype]


def _uniform(shape: list[int], key: Tensor, counter: Tensor, dtype: DType) -> Tensor:
    return _shaped(_unit(key, counter, math.prod(shape), dtype), shape)


def _box_muller(units: Tensor) -> Tensor:
    """Turns each pair of uniform numbers into a pair of normal ones."""
    first, second = raw.Split(1, raw.Reshape(units, [-1, 2]), num_split=2)
    radius = raw.Sqrt(raw.Log(raw.Maximum(first, 1e-7)) * -2.0)
    angle = raw.Cast(raw.Cast(second, DstT=float64) * math.tau, DstT=units.dtype)
    return raw.ConcatV2([raw.Sin(angle) * radius, raw.Cos(angle) * radius], 1)


def _normal(shape: list[int], key: Tensor, counter: Tensor, dtype: DType) -> Tensor:
    units = _unit(key, counter, math.prod(shape), float64 if dtype is float64 else float32)
    return raw.Cast(_shaped(_box_muller(units), shape), DstT=dtype)


def _kernel(distribution: int) -> Callable[..., Array]:
    def kernel(shape: list[int], key: Array, counter: Array, alg: int, *, dtype: DType) -> Array:
        _check_algorithm(alg)
        return _random.Source(key, counter).reals(distribution, math.prod(shape), MANTISSA_BITS[dtype]).reshape(shape)

    return kernel


@host("_Redrawn(normals: T, key: uint64, counter: uint64) -> output: T", rule=first_shape)
def _redrawn(normals: Array, key: Array, counter: Array) -> Array:
    return _random.Source(key, counter).redrawn(normals)


def _truncated_normal(shape: list[int], key: Tensor, counter: Tensor, dtype: DType) -> Tensor:
    # Most groups of outputs need no more than the first block of their stretch, and those are drawn together.
    wide, group = (float64, 2) if dtype is float64 else (float32, 4)
    units = _unit(key, counter, math.prod(shape), wide, step=group * _random.RESERVED // 4)
    return raw.Cast(raw._Redrawn(_shaped(_box_muller(units), shape), key, counter), DstT=dtype)


def _full_int(shape: list[int], key: Tensor, counter: Tensor, dtype: DType) -> Tensor:
    return raw.Cast(_shaped(_bits(key, counter, math.prod(shape), dtype.size), shape), DstT=dtype)


def _from_stream(text: str, stateless: Callable[..., Tensor], **options: Any) -> Callable[[Callable[..., int]], None]:
    """Defines a stateful op as a `stateless` one that takes its key and counter from a stream.

    The decorated function declares the op's attrs, and returns by how many blocks a call advances the stream.
    """

    def define(count_blocks: Callable[..., int]) -> None:
        def body(*operands: Any, seed: int, seed2: int, stream: StreamAttr, **attrs: Any) -> Tensor:
            key, counter = reserve_blocks(count_blocks, operands, attrs, (seed, seed2), stream)
            return stateless(operands[0], key, counter, PHILOX, *operands[1:], **attrs)

        op = Op(text, count_blocks, body=body, stateful=True, **options)
        STREAM_OPS[op] = StreamOp(count_blocks, stateless)

    return define


@composite("_ReserveRandom(inputs: *T) -> key: uint64, counter: uint64", rule=lambda _: [(1,), (2,)], stateful=True)
def _reserve_random(inputs: tuple[Tensor, ...], *, op: Op, attrs: dict[str, Any]) -> Source:
    """Advances the stream as the stateful `op` would, and returns the key and the counter from which it would draw."""
    return STREAM_OPS[op].reserve(*op.operands(inputs), **attrs)


def _family(
    draw: Callable[..., Tensor],
    stateless: str,
    stateful: str | None,
    default: DType,
    allowed: frozenset[DType],
    kernel: Callable[..., Array] | None = None,
) -> None:
    """Defines the three ops of a distribution that has no parameters."""
    options: dict[str, Any] = {"rule": _drawn_shape, "dtype": allowed, "T": INDICES}

    @composite(
        f"{stateless}V2(shape: Tshape, {_SOURCE}) -> output: dtype", by_value=["shape", "alg"], kernel=kernel, **options
    )
    def from_counter(shape: list[int], key: Tensor, counter: Tensor, alg: int, *, dtype: DType = default) -> Tensor:
        _check_algorithm(alg)
        return draw(shape, key, counter, dtype)

    @composite(f"{stateless}(shape: T, seed: Tseed) -> output: dtype", by_value=["shape"], Tseed=INDICES, **options)
    def _from_seed(shape: list[int], seed: Tensor, *, dtype: DType = default) -> Tensor:
        return from_counter(shape, *raw.StatelessRandomGetKeyCounter(seed), PHILOX, dtype=dtype)

    if stateful:

        @_from_stream(f"{stateful}(shape: T) -> output: dtype", from_counter, by_value=["shape"], **options)
        def _count_blocks(
            shape: list[int], *, dtype: DType, seed: int = 0, seed2: int = 0, stream: StreamAttr = None
        ) -> int:
            return math.prod(shape) * _random.RESERVED


_family(_uniform, "StatelessRandomUniform", "RandomUniform", float32, FLOATS, _kernel(_random.UNIFORM))
_family(_normal, "StatelessRandomNormal", "RandomStandardNormal", float32, FLOATS, _kernel(_random.NORMAL))
_family(_truncated_normal, "StatelessTruncatedNormal", "TruncatedNormal", float32, FLOATS, _kernel(_random.TRUNCATED))
_family(_full_int, "StatelessRandomUniformFullInt", None, uint64, _FULL_RANGE)


def _bounded_shape(shape: Any, *inputs: Tensor) -> Dims:
    for bound, name in zip(inputs[-2:], ("minval", "maxval"), strict=True):
        bound.dims_of_rank(0, name)
    return dims.sizes(shape)


@composite(
    f"StatelessRandomUniformIntV2(shape: Tshape, {_SOURCE}, minval: dtype, maxval: dtype) -> output: dtype",
    rule=_bounded_shape,
    by_value=["shape", "alg"],
    dtype=_FULL_RANGE,
)
def _uniform_int(shape: list[int], key: Tensor, counter: Tensor, alg: int, low: Tensor, high: Tensor) -> Tensor:
    _check_algorithm(alg)
    bounds = low.spec.value, high.spec.value
    if math.prod(shape) and bounds[0] is not None and bounds[1] is not None and bounds[0] >= bounds[1]:
        raise InvalidArgumentError("Need minval < maxval, got {} >= {}".format(*bounds))
    bits = _shaped(_bits(key, counter, math.prod(shape), low.dtype.size), shape)
    # Bounds that are only known when a compiled function runs fail there, as a division by zero.
    span = raw.Cast(raw.Maximum(high, low) - low, DstT=bits.dtype)
    return low + raw.Cast(bits % span, DstT=low.dtype)


@composite(
    "StatelessRandomUniformInt(shape: T, seed: Tseed, minval: dtype, maxval: dtype) -> output: dtype",
    rule=_bounded_shape,
    by_value=["shape"],
    T=INDICES,
    dtype=INDICES,
)
def _uniform_int_from_seed(shape: list[int], seed: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return raw.StatelessRandomUniformIntV2(shape, *raw.StatelessRandomGetKeyCounter(seed), PHILOX, low, high)


@_from_stream(
    "RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> output: Tout",
    _uniform_int,
    rule=_bounded_shape,
    by_value=["shape"],
    T=INDICES,
    Tout=INDICES,
)
def _count_integer_blocks(
    shape: list[int], low: Tensor, high: Tensor, *, seed: int = 0, seed2: int = 0, stream: StreamAttr = None
) -> int:
    return math.prod(shape) * _random.RESERVED


@host("_Permutation(words: uint32) -> order: int32", rule=first_shape)
def _permutation(words: Array) -> Array:
    return _random.permutation(words)


@composite(f"StatelessShuffle(value: T, {_SOURCE}) -> output: T", rule=first_shape, by_value=["alg"])
def _shuffle(value: Tensor, key: Tensor, counter: Tensor, alg: int) -> Tensor:
    _check_algorithm(alg)
    if not value.rank:
        return raw.Identity(value)
    return raw.GatherV2(value, raw._Permutation(_full_int([value.dims[0]], key, counter, uint32)), 0)


@_from_stream("RandomShuffle(value: T) -> output: T", _shuffle, rule=first_shape)
def _count_shuffle_blocks(value: Tensor, *, seed: int = 0, seed2: int = 0, stream: StreamAttr = None) -> int:
    swap_count = value.dims[0] - 1 if value.rank and math.prod(value.dims) else 0
    return -(-swap_count // 4)


def _samples_shape(logits: Tensor, count: int, *_: Any) -> Dims:
    rows, classes = logits.dims_of_rank(2, "the logits")
    if dims.known(classes) and not classes:
        raise InvalidArgumentError("the logits must have at least one class")
    return (rows, *dims.sizes([count]))


_SAMPLING: dict[str, Any] = {"rule": _samples_shape, "by_value": ["num_samples"], "T": REALS, "output_dtype": INDICES}


@host("_Sampled(weights: float64, units: float64) -> output: out_type", rule=lambda _, units: units.known_dims)
def _sampled(weights: Array, units: Array, *, out_type: DType) -> Array:
    return _rows.sampled(weights, units)


@composite(
    "_Multinomial(logits: T, num_samples: int32, key: uint64, counter: uint64) -> output: output_dtype", **_SAMPLING
)
def _multinomial(logits: Tensor, count: int, key: Tensor, counter: Tensor, *, output_dtype: DType) -> Tensor:
    logits = raw.Cast(logits, DstT=float32 if logits.dtype is float32 else float64)
    logits = raw.SelectV2(raw.IsFinite(logits), logits, -math.inf)
    peaks = raw.Maximum(raw.Max(logits, 1, keep_dims=True), logits.dtype.min)
    weights = raw.Exp(raw.Cast(logits, DstT=float64) - raw.Cast(peaks, DstT=float64))
    units = raw.StatelessRandomUniformV2([logits.dims[0], count], key, counter, PHILOX, dtype=float64)
    return raw._Sampled(weights, units, out_type=output_dtype)


@composite("StatelessMultinomial(logits: T, num_samples: int32, seed: Tseed) -> output: output_dtype", **_SAMPLING)
def _multinomial_from_seed(logits: Tensor, count: int, seed: Tensor, *, output_dtype: DType = dtypes.int64) -> Tensor:
    return raw._Multinomial(logits, count, *raw.StatelessRandomGetKeyCounter(seed), output_dtype=output_dtype)


def sample_classes(logits: Any, key: Tensor, counter: Tensor, alg: int, count: Any, **attrs: Any) -> Tensor:
    """Executes `_Multinomial`, given the arguments in the order of the other stateless ops."""
    return _multinomial(logits, count, key, counter, **attrs)


@_from_stream("Multinomial(logits: T, num_samples: int32) -> output: output_dtype", sample_classes, **_SAMPLING)
def _count_multinomial_blocks(
    logits: Tensor, count: int, *,
    seed: int = 0, seed2: int = 0, output_dtype: DType = dtypes.int64, stream: StreamAttr = None,
) -> int:  # fmt: skip
    return logits.dims[0] * -(-count // 4) * 8 * _random.RESERVED


@composite("StatelessRandomGetAlg() -> alg: int32")
def _algorithm() -> Tensor:
    return convert(PHILOX)


@composite("StatelessRandomGetKeyCounterAlg(seed: Tseed) -> key: uint64, counter: uint64, alg: int32")
def _key_counter_and_algorithm(seed: Tensor) -> tuple[Tensor, ...]:
    return (*raw.StatelessRandomGetKeyCounter(seed), convert(PHILOX))


@composite("RngReadAndSkip(resource: resource, alg: int32, delta: uint64) -> value: int64", stateful=True)
def _read_and_skip(handle: Tensor, alg: Tensor, delta: Tensor) -> Tensor:
    def skip_blocks(state: Tensor) -> list[Tensor]:
        # The state of a `tf.random.Generator`: the counter's low and high halves, then the key.
        before = raw.Cast(state, DstT=uint64)
        low = before[0] + delta * _random.RESERVED
        after = raw.Pack([low, before[1] + raw.Cast(low < before[0], DstT=uint64), before[2]])
        return [raw.Cast(after, DstT=dtypes.int64)]

    return update_variables([handle], dtypes.int64, skip_blocks)[0]
