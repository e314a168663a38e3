"""Parsing serialized `Example` and `SequenceExample` messages, and lines of CSV."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime import protos
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, TensorShape, dtypes, host
from tinflow_runtime.ops import _examples, _notation, _rows
from tinflow_runtime.ops.strings import as_bytes, parse_number, row_splits, sparse_matrix, sparse_rows

_KINDS = dict(zip((dtypes.string, dtypes.float32, dtypes.int64), _examples.KINDS, strict=True))
Types = tuple[DType, ...]
Shapes = tuple[TensorShape, ...]


def _sequence_examples(serialized: Array) -> list[Any]:
    try:
        return [protos.SequenceExample.FromString(data) for data in serialized.flat]
    except protos.DecodeError:
        raise InvalidArgumentError("Could not parse the input as SequenceExample messages") from None


def _names(keys: Any) -> list[str]:
    return [as_bytes(key.item() if isinstance(key, np.ndarray) else key).decode() for key in keys]


def _kind(dtype: DType) -> str:
    if dtype not in _KINDS:
        raise InvalidArgumentError(f"a feature must be string, float32 or int64, not {dtype.name}")
    return _KINDS[dtype]


def _wrong_kind(key: str, dtype: DType, kind: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"the feature {key!r} should be {dtype.name}, but holds a {kind}")


def _values(step: Any, key: str, dtype: DType) -> list[Any]:
    kind = step.WhichOneof("kind")
    if kind and kind != _kind(dtype):
        raise _wrong_kind(key, dtype, kind)
    return getattr(step, kind).value[:] if kind else []


def _padded(values: Array, lengths: Array, key: str, shape: Dims, fill: Any) -> Array:
    """Rows that each hold any number of items of this shape, as `[rows, most items, *shape]`."""
    size, longest = math.prod(shape), lengths.max(initial=0)
    if not size or (lengths % size).any():
        raise InvalidArgumentError(f"the number of values of the feature {key!r} must be a multiple of {size}")
    result = np.full(len(lengths) * longest, np.array(fill, values.dtype))
    _rows.copy_runs(result, np.arange(len(lengths)) * longest, values, row_splits(lengths)[:-1], lengths)
    return result.reshape(len(lengths), longest // size, *shape)


class _Batch:
    """The features of some examples under some lists of keys. Outputs have no batch axis if the input was a scalar."""

    def __init__(self, serialized: Array, *keys: Any) -> None:
        if serialized.ndim > 1:
            raise InvalidArgumentError("the serialized examples must be a scalar or a vector")
        self._features = _examples.Features(serialized, map(as_bytes, _names(chain(*keys))))
        self._batched = serialized.ndim > 0

    def _column(self, key: str, dtype: DType) -> tuple[Array, ...]:
        try:
            return self._features.column(as_bytes(key), _kind(dtype))
        except TypeError as error:
            raise _wrong_kind(key, dtype, error) from None

    def _dense(self, key: str, default: Array, shape: TensorShape) -> Array:
        (values, lengths), sizes = self._column(key, dtypes.as_dtype(default.dtype)), shape.as_list()
        if sizes and sizes[0] is None:
            return _padded(values, np.maximum(lengths, 0), key, tuple(sizes[1:]), default.item())
        size = math.prod(sizes)
        if not np.count_nonzero(lengths != size):
            return values.reshape(len(lengths), *sizes)
        absent = lengths < 0
        if (wrong := np.where(absent, default.size, lengths) != size).any():
            number = wrong.argmax()
            if absent[number]:
                raise InvalidArgumentError(
                    f"example {number} lacks the feature {key!r}, and no default has {size} values"
                )
            raise InvalidArgumentError(
                f"example {number} has {lengths[number]} values of {key!r}, for the shape {sizes}"
            )
        result = np.empty((len(lengths), size), values.dtype)
        result[absent], result[~absent] = default.ravel(), values.reshape(np.count_nonzero(~absent), size)
        return result.reshape(len(lengths), *sizes)

    def dense(self, keys: Any, defaults: list[Array], shapes: Shapes) -> list[Array]:
        """A tensor per key."""
        found = [self._dense(*feature) for feature in zip(_names(keys), defaults, shapes, strict=True)]
        return found if self._batched else [values[0, ...] for values in found]

    def _lists(self, keys: Any, types: Types) -> list[tuple[Array, Array]]:
        columns = [self._column(*feature) for feature in zip(_names(keys), types, strict=True)]
        return [(values, np.maximum(lengths, 0)) for values, lengths in columns]

    def sparse(self, keys: Any, types: Types) -> list[Any]:
        """The indices for each key, then the values for each, then the shapes."""
        return _by_part([_unbatched(*sparse_matrix(*column), self._batched) for column in self._lists(keys, types)])

    def ragged(self, keys: Any, types: Types) -> list[Any]:
        """The values for each key, then the row splits for each."""
        return _by_part([(values, row_splits(lengths)) for values, lengths in self._lists(keys, types)])


def _by_part(tensors: Sequence[Sequence[Any]]) -> list[Any]:
    return list(chain.from_iterable(zip(*tensors, strict=True)))


def _unbatched(indices: Array, values: Any, shape: list[int], batched: bool) -> tuple[Any, ...]:
    return (indices, values, shape) if batched else (indices[:, 1:], values, shape[1:])


def _shapes(serialized: Tensor, *_: Any, sparse_types: Types, dense_shapes: Shapes, **attrs: Any) -> list[Dims | None]:
    rank, ragged = serialized.rank + 1, len(attrs.get("ragged_value_types", ()))
    return [
        *_by_part([[(UNKNOWN, rank), (UNKNOWN,), (rank,)]] * len(sparse_types)),
        *(serialized.shape.concatenate(shape).as_dims() for shape in dense_shapes),
        *_by_part([[(UNKNOWN,), (math.prod(serialized.dims) + 1,)]] * ragged),
    ]


_OUTPUTS = "sparse_indices: {0}*int64, sparse_values: *sparse_types, sparse_shapes: {0}*int64, dense_values: *Tdense"


@host(
    "ParseExample(serialized: string, names: string, sparse_keys: Nsparse*string, dense_keys: Ndense*string,"
    f" dense_defaults: *Tdense) -> {_OUTPUTS.format('Nsparse')}",
    rule=_shapes,
)
def _parse_example(
    serialized: Array, names: Array, sparse_keys: Any, dense_keys: Any, defaults: list[Array], *,
    sparse_types: Types, dense_shapes: Shapes,
) -> list[Any]:  # fmt: skip
    batch = _Batch(serialized, sparse_keys, dense_keys)
    return batch.sparse(sparse_keys, sparse_types) + batch.dense(dense_keys, defaults, dense_shapes)


@host(
    "ParseExampleV2(serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string,"
    f" dense_defaults: *Tdense) -> {_OUTPUTS.format('num_sparse')},"
    " ragged_values: *ragged_value_types, ragged_row_splits: *ragged_split_types",
    rule=_shapes,
)
def _parse_example_v2(
    serialized: Array, names: Array, sparse_keys: Array, dense_keys: Array, ragged_keys: Array,
    defaults: list[Array], *,
    num_sparse: int, sparse_types: Types, ragged_value_types: Types, ragged_split_types: Types, dense_shapes: Shapes,
) -> list[Any]:  # fmt: skip
    batch = _Batch(serialized, sparse_keys, dense_keys, ragged_keys)
    dense = batch.dense(dense_keys, defaults, dense_shapes)
    return batch.sparse(sparse_keys, sparse_types) + dense + batch.ragged(ragged_keys, ragged_value_types)


@host(
    f"ParseSingleExample(serialized: string, dense_defaults: *Tdense) -> {_OUTPUTS.format('num_sparse')}", rule=_shapes
)
def _parse_single_example(
    serialized: Array, defaults: list[Array], *,
    num_sparse: int, sparse_keys: tuple[str, ...], dense_keys: tuple[str, ...], sparse_types: Types,
    dense_shapes: Shapes,
) -> list[Any]:  # fmt: skip
    batch = _Batch(serialized, sparse_keys, dense_keys)
    return batch.sparse(sparse_keys, sparse_types) + batch.dense(dense_keys, defaults, dense_shapes)


class _Sequences:
    """The feature lists of some sequence examples, by name."""

    def __init__(self, examples: list[Any], batched: bool) -> None:
        self._maps, self._batched = [example.feature_lists.feature_list for example in examples], batched

    def _steps(self, key: str, dtype: DType) -> list[list[list[Any]]]:
        """The values of each step of each example."""
        lists = [features[key].feature if key in features else () for features in self._maps]
        return [[_values(step, key, dtype) for step in steps] for steps in lists]

    def sparse(self, key: str, dtype: DType) -> tuple[Any, ...]:
        """Indices, values and shape."""
        examples = self._steps(key, dtype)
        steps, _, shape = sparse_rows(examples)
        places, values, (_, width) = sparse_rows(list(chain(*examples)))
        return _unbatched(np.column_stack([steps[places[:, 0]], places[:, 1]]), values, [*shape, width], self._batched)

    def dense(self, key: str, dtype: DType, shape: TensorShape, optional: bool) -> tuple[Array, Any]:
        """Padded values, and the number of steps of each example."""
        if not optional and any(key not in features for features in self._maps):
            raise InvalidArgumentError(f"an example lacks the feature list {key!r}, which may not be missing")
        examples, sizes = self._steps(key, dtype), tuple(shape.as_list())
        if any(len(step) != math.prod(sizes) for step in chain(*examples)):
            raise InvalidArgumentError(f"each step of the feature list {key!r} must have the shape {list(sizes)}")
        lengths, flat = list(map(len, examples)), np.array([*chain(*chain(*examples))], dtype.numpy)
        values = _padded(flat, np.array(lengths, np.int64) * math.prod(sizes), key, sizes, dtype.zero)
        return (values, lengths) if self._batched else (values[0], lengths[0])

    def ragged(self, key: str, dtype: DType) -> tuple[list[Any], Array, Array]:
        """Values, the row splits of the examples, and those of the steps."""
        examples = self._steps(key, dtype)
        steps = list(chain(*examples))
        return list(chain(*steps)), row_splits(map(len, examples)), row_splits(map(len, steps))


def _sequence_shapes(serialized: Tensor, *_: Any, **attrs: Any) -> list[Dims | None]:
    batch, rank = serialized.dims, serialized.rank + 2
    context = {name: attrs[f"context_{name}"] for name in ("sparse_types", "dense_shapes", "ragged_value_types")}
    steps = serialized.shape.concatenate([None])
    return [
        *_shapes(serialized, **context),
        *_by_part([[(UNKNOWN, rank), (UNKNOWN,), (rank,)]] * attrs["Nfeature_list_sparse"]),
        *_by_part([[steps.concatenate(shape).as_dims(), batch] for shape in attrs["feature_list_dense_shapes"]]),
        *_by_part([[(UNKNOWN,), (math.prod(batch) + 1,), (UNKNOWN,)]] * len(attrs["feature_list_ragged_value_types"])),
    ]


@host(
    "ParseSequenceExampleV2(serialized: string, debug_name: string, context_sparse_keys: string,"
    " context_dense_keys: string, context_ragged_keys: string, feature_list_sparse_keys: string,"
    " feature_list_dense_keys: string, feature_list_ragged_keys: string,"
    " feature_list_dense_missing_assumed_empty: bool, context_dense_defaults: *Tcontext_dense)"
    " -> context_sparse_indices: Ncontext_sparse*int64, context_sparse_values: *context_sparse_types,"
    " context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: *Tcontext_dense,"
    " context_ragged_values: *context_ragged_value_types, context_ragged_row_splits: *context_ragged_split_types,"
    " feature_list_sparse_indices: Nfeature_list_sparse*int64, feature_list_sparse_values: *feature_list_sparse_types,"
    " feature_list_sparse_shapes: Nfeature_list_sparse*int64, feature_list_dense_values: *feature_list_dense_types,"
    " feature_list_dense_lengths: Nfeature_list_dense*int64,"
    " feature_list_ragged_values: *feature_list_ragged_value_types,"
    " feature_list_ragged_outer_splits: *feature_list_ragged_split_types,"
    " feature_list_ragged_inner_splits: *feature_list_ragged_split_types",
    rule=_sequence_shapes,
)
def _parse_sequence_example(
    serialized: Array, names: Array, *inputs: Any,
    Ncontext_sparse: int = 0, context_sparse_types: Types = (), context_dense_shapes: Shapes = (),
    context_ragged_value_types: Types = (), context_ragged_split_types: Types = (),
    Nfeature_list_sparse: int = 0, feature_list_sparse_types: Types = (),
    Nfeature_list_dense: int = 0, feature_list_dense_types: Types = (), feature_list_dense_shapes: Shapes = (),
    feature_list_ragged_value_types: Types = (), feature_list_ragged_split_types: Types = (),
) -> list[Any]:  # fmt: skip
    sparse_keys, dense_keys, ragged_keys, *list_keys, optional, defaults = inputs
    context = _Batch(serialized, sparse_keys, dense_keys, ragged_keys)
    lists = _Sequences(_sequence_examples(serialized), serialized.ndim > 0)
    sparse, dense, ragged = map(_names, list_keys)
    return [
        *context.sparse(sparse_keys, context_sparse_types),
        *context.dense(dense_keys, defaults, context_dense_shapes),
        *context.ragged(ragged_keys, context_ragged_value_types),
        *_by_part(list(map(lists.sparse, sparse, feature_list_sparse_types))),
        *_by_part(list(map(lists.dense, dense, feature_list_dense_types, feature_list_dense_shapes, optional))),
        *_by_part(list(map(lists.ragged, ragged, feature_list_ragged_value_types))),
    ]


@host(
    "DecodeCSV(records: string, record_defaults: *OUT_TYPE) -> output: *OUT_TYPE",
    rule=lambda records, defaults: [records.known_dims] * len(defaults),
)
def _decode_csv(
    records: Array, defaults: list[Array], *,
    field_delim: str = ",", use_quote_delim: bool = True, na_value: str = "", select_cols: Dims = (),
) -> list[Array]:  # fmt: skip
    if len(delimiter := as_bytes(field_delim)) != 1:
        raise InvalidArgumentError(f"field_delim must be one byte, but is {field_delim!r}")
    if any(before >= after for before, after in pairwise((-1, *select_cols))):
        raise InvalidArgumentError(f"select_cols must rise from 0 or more, but is {list(select_cols)}")
    table = _notation.fields(records, delimiter[0], use_quote_delim, len(defaults), select_cols, as_bytes(na_value))
    columns: list[Array] = []
    for default, texts, missing in zip(defaults, *table, strict=True):
        if has_gaps := np.count_nonzero(missing):
            if default.size != 1:
                raise InvalidArgumentError(f"field {len(columns)} is missing in a record, and has no default")
            texts[missing] = b"0"
        dtype = dtypes.as_dtype(default.dtype)
        values = texts.copy() if dtype is dtypes.string else _notation.numbers(texts, dtype, parse_number)
        if has_gaps:
            values[missing] = default.ravel()
        columns.append(values.reshape(records.shape))
    return columns
