"""Random tensors. Given the same seeds they hold TensorFlow's numbers."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.api.conversion import DTypeLike, TensorLike, convert_to_tensor
from tinflow_runtime.core import DType, Graph, Tensor, _random_streams, convert, dtypes, raw
from tinflow_runtime.core._dispatch import get_interceptor
from tinflow_runtime.core._random_streams import OpSeed, Stream
from tinflow_runtime.core.dtypes import as_dtype, float32
from tinflow_runtime.core.graph import default_graph
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.ops.random import PHILOX, sample_classes

__all__ = [
    "categorical", "fold_in", "normal", "set_seed", "shuffle", "split", "stateless_categorical", "stateless_normal",
    "stateless_truncated_normal", "stateless_uniform", "truncated_normal", "uniform",
]  # fmt: skip


def set_seed(seed: int | None) -> None:
    """Makes random ops repeatable, also those of functions that were traced earlier, and restarts their sequences.

    None undoes it. While a graph is being built, it only sets the seed of the ops that are added to that graph.
    """
    seed = None if seed is None else int(seed)
    if (graph := default_graph()) is not None:
        if graph.seed is None and (_random_streams.get_global_seed() is None or not graph.building_function):
            graph.next_op_seed = 0  # TensorFlow numbers only the ops that had a seed.
        graph.seed = seed
    elif not _is_replaying():
        _random_streams.set_global_seed(seed)


def _is_replaying() -> bool:
    """Whether `recompute_grad` is running code for the second time, which must not advance any sequence."""
    return (interceptor := get_interceptor()) is not None and interceptor.is_replaying


def op_seeds(seed: int | None) -> dict[str, Any]:
    """Returns the attrs that seed a stateful op, from the global or the graph's seed and the op's own `seed`."""
    if (graph := default_graph()) is not None:
        return _make_node_seeds(graph, seed)
    if (global_seed := _random_streams.get_global_seed()) is None and seed is None:
        return {}
    if seed is None:
        seed = 0 if _is_replaying() else _random_streams.generate_eager_op_seed()
    first, second = _random_streams.combine_seeds(global_seed, int(seed))
    return {"seed": first, "seed2": second}


def _make_node_seeds(graph: Graph, seed: int | None) -> dict[str, Any]:
    op_seed = OpSeed(graph.next_op_seed if seed is None else int(seed), is_explicit=seed is not None)
    graph.next_op_seed += seed is None
    follows_global_seed = graph.seed is None and (graph.building_function or seed is None)
    first, second = op_seed.combine_with(_random_streams.get_global_seed() if follows_global_seed else graph.seed)
    return {"seed": first, "seed2": second, "stream": op_seed if follows_global_seed else None}


def _draw(stateful: Any, stateless: Any, shape: Any, seed: int | None, *bounds: Tensor, **attrs: Any) -> Tensor:
    seed_attrs = op_seeds(seed)
    if not seed_attrs or seed is not None or not executing_eagerly():
        return stateful(shape, *bounds, **seed_attrs, **attrs)
    # These seeds serve one call, so the position in their sequence must not be stored.
    seeds = seed_attrs["seed"], seed_attrs["seed2"]
    if get_interceptor() is not None:
        return stateful(shape, *bounds, stream=Stream(seeds), **attrs)
    return stateless(shape, *_random_streams.make_source(seeds), PHILOX, *bounds, **attrs)


def _is(value: Any, number: int) -> bool:
    return isinstance(value, int | float) and value == number


def _scaled(unit: Tensor, scale: TensorLike, offset: TensorLike) -> Tensor:
    scaled = unit if _is(scale, 1) else unit * convert_to_tensor(scale, unit.dtype)
    return scaled if _is(offset, 0) else scaled + convert_to_tensor(offset, unit.dtype)


def _between(unit: Tensor, low: TensorLike, high: TensorLike) -> Tensor:
    high = 1 if high is None else high
    if _is(low, 0):
        return _scaled(unit, high, 0)
    low = convert_to_tensor(low, unit.dtype)
    return unit * (convert_to_tensor(high, unit.dtype) - low) + low


def _integer_bounds(low: TensorLike, high: TensorLike, dtype: DType) -> tuple[Tensor, Tensor]:
    if dtype not in dtypes.INDICES:
        raise ValueError(f"Uniform numbers must be floats, int32 or int64, not {dtype.name}")
    if low is None or high is None:
        raise ValueError(f"Must specify minval and maxval for the integer dtype {dtype.name}")
    return convert_to_tensor(low, dtype), convert_to_tensor(high, dtype)


def uniform(
    shape: Any,
    minval: TensorLike = 0,
    maxval: TensorLike = None,
    dtype: DTypeLike = float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draws uniformly from `[minval, maxval)`. For floats `maxval` defaults to 1."""
    dtype = as_dtype(dtype)
    if dtype.kind != "f":
        bounds = _integer_bounds(minval, maxval, dtype)
        return _draw(raw.RandomUniformInt, raw.StatelessRandomUniformIntV2, shape, seed, *bounds, name=name)
    unit = _draw(raw.RandomUniform, raw.StatelessRandomUniformV2, shape, seed, dtype=dtype, name=name)
    return _between(unit, minval, maxval)


def normal(
    shape: Any,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draws from a normal distribution."""
    unit = _draw(raw.RandomStandardNormal, raw.StatelessRandomNormalV2, shape, seed, dtype=as_dtype(dtype), name=name)
    return _scaled(unit, stddev, mean)


def truncated_normal(
    shape: Any,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draws from a normal distribution, redrawing whatever lies two or more standard deviations from the mean."""
    unit = _draw(raw.TruncatedNormal, raw.StatelessTruncatedNormalV2, shape, seed, dtype=as_dtype(dtype), name=name)
    return _scaled(unit, stddev, mean)


def shuffle(value: TensorLike, seed: int | None = None, name: str | None = None) -> Tensor:
    """Puts the slices along the first axis in random order."""
    return _draw(raw.RandomShuffle, raw.StatelessShuffle, value, seed, name=name)


def _class_dtype(dtype: DTypeLike) -> DType:
    dtype = dtypes.int64 if dtype is None else as_dtype(dtype)
    if dtype not in dtypes.INDICES:
        raise ValueError(f"Classes must be int32 or int64, not {dtype.name}")
    return dtype


def categorical(
    logits: TensorLike, num_samples: Any, dtype: DTypeLike = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """Draws `num_samples` class numbers for each row of unnormalised log-probabilities."""
    count = convert(num_samples, dtypes.int32)
    return _draw(raw.Multinomial, sample_classes, logits, seed, count, output_dtype=_class_dtype(dtype), name=name)


def _source(seed: TensorLike, alg: Any = "auto_select") -> tuple[Any, ...]:
    """The key, counter and algorithm of a stateless op."""
    if alg not in ("auto_select", "philox", PHILOX, None):
        raise ValueError(f"alg must be 'philox' or 'auto_select', but is {alg!r}")
    return (*raw.StatelessRandomGetKeyCounter(seed), PHILOX)


def stateless_uniform(
    shape: Any,
    seed: TensorLike,
    minval: TensorLike = 0,
    maxval: TensorLike = None,
    dtype: DTypeLike = float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """`uniform` as a pure function of a seed of two integers. With both bounds None, integers span their range."""
    dtype, source = as_dtype(dtype), _source(seed, alg)
    if dtype.kind == "f":
        return _between(raw.StatelessRandomUniformV2(shape, *source, dtype=dtype, name=name), minval, maxval)
    if minval is None and maxval is None and dtype.is_integer and dtype.size >= 4:
        return raw.StatelessRandomUniformFullIntV2(shape, *source, dtype=dtype, name=name)
    return raw.StatelessRandomUniformIntV2(shape, *source, *_integer_bounds(minval, maxval, dtype), name=name)


def stateless_normal(
    shape: Any,
    seed: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """`normal` as a pure function of a seed of two integers."""
    unit = raw.StatelessRandomNormalV2(shape, *_source(seed, alg), dtype=as_dtype(dtype), name=name)
    return _scaled(unit, stddev, mean)


def stateless_truncated_normal(
    shape: Any,
    seed: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """`truncated_normal` as a pure function of a seed of two integers."""
    unit = raw.StatelessTruncatedNormalV2(shape, *_source(seed, alg), dtype=as_dtype(dtype), name=name)
    return _scaled(unit, stddev, mean)


def stateless_categorical(
    logits: TensorLike, num_samples: Any, seed: TensorLike, dtype: DTypeLike = dtypes.int64, name: str | None = None
) -> Tensor:
    """`categorical` as a pure function of a seed of two integers."""
    return raw.StatelessMultinomial(logits, num_samples, seed, output_dtype=_class_dtype(dtype), name=name)


def split(seed: TensorLike, num: Any = 2, alg: Any = "auto_select") -> Tensor:
    """Makes `num` independent seeds of one, as `[num, 2]`."""
    seed = convert(seed)
    return stateless_uniform([num, 2], seed, None, None, seed.dtype, alg=alg)


def fold_in(seed: TensorLike, data: TensorLike, alg: Any = "auto_select") -> Tensor:
    """Makes a new seed of a seed and an integer, such as the number of a step."""
    data = convert(data)
    return raw.Pack([stateless_uniform([], seed, None, None, data.dtype, alg=alg), data])
