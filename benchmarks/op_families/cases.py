"""The ops that are timed, each as one line in TensorFlow's API and, where there is one, a line of NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.op_families.inputs import SIZES, Inputs

REAL, FLOAT, SINGLE = ("float32", "float64", "int32"), ("float32", "float64"), ("float32",)


class Op(NamedTuple):
    """`call` takes the library and then the inputs that its parameters name; `numpy` takes just those inputs."""

    call: Callable
    numpy: Callable | None = None
    dtypes: tuple = REAL
    #: Random results can only be compared by their mean and spread.
    random: bool = False

    def inputs(self, size, dtype):
        source, code = Inputs(size, dtype), self.call.__code__
        return [getattr(source, name)() for name in code.co_varnames[1 : code.co_argcount]]


def _math(name, numpy=None, dtypes=FLOAT):
    return Op(lambda tf, x: getattr(tf.math, name)(x), numpy, dtypes)


def _along(name, numpy, axis):
    return Op(lambda tf, x: getattr(tf, name)(x, axis), lambda x: numpy(x, axis))


def _resize(method):
    return Op(
        lambda tf, image: tf.image.resize(image, [image.shape[1] * 3 // 2, 2 * image.shape[2]], method), None, SINGLE
    )


def _drawn(call, dtypes=FLOAT):
    return Op(call, None, dtypes, random=True)


def _text(call):
    return Op(call, None, ("string",))


def _single(call):
    return Op(call, None, SINGLE)


def _entries(indices, values, shape, prefix=""):
    return {f"{prefix}indices": indices, f"{prefix}values": values, f"{prefix}shape": shape}


def _ngrams(tf, numerals, line_splits):
    padding = {"left_pad": "", "right_pad": "", "pad_width": 0, "preserve_short_sequences": False}
    return tf.raw_ops.StringNGrams(data=numerals, data_splits=line_splits, separator=" ", ngram_widths=[2], **padding)[
        0
    ]


def _cross(tf, lines, numerals):
    return tf.raw_ops.SparseCross(
        indices=[], values=[], shapes=[], dense_inputs=[lines[:, None], numerals[:, None]], hashed_output=True,
        num_buckets=1000, hash_key=7, out_type=tf.int64, internal_type=tf.int64,
    )[1]  # fmt: skip


def _parsed(tf, examples):
    return tf.raw_ops.ParseExample(
        serialized=examples, names=[], sparse_keys=["words"], sparse_types=[tf.string], dense_keys=["x", "label"],
        dense_defaults=[np.float32([]), np.int64([])], dense_shapes=[[4], []],
    ).dense_values[0]  # fmt: skip


def _looked_up(tf, numerals):
    table = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.string, value_dtype=tf.int64)
    known = numerals[::16]
    tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=known, values=tf.range(known.shape[0], dtype=tf.int64))
    return tf.raw_ops.LookupTableFindV2(table_handle=table, keys=numerals, default_value=np.int64(-1))


def _embedding(tf, embeddings, entries):
    return tf.raw_ops.SparseSegmentMean(data=embeddings, indices=entries[:, 1], segment_ids=entries[:, 0])


def _padded(tf, weights, splits):
    partitions = {"row_partition_tensors": [splits], "row_partition_types": ["ROW_SPLITS"]}
    return tf.raw_ops.RaggedTensorToTensor(shape=np.int64(-1), values=weights, default_value=0.0, **partitions)


def _combined(tf, boxes, scores):
    return tf.image.combined_non_max_suppression(boxes[None, :, None], scores[None], 20, 50, 0.5, 0.3)[1]


FAMILIES = {
    "elementwise": {
        "add": Op(lambda tf, x, y: x + y, np.add),
        "floormod": Op(lambda tf, x, y: x % y, np.mod),
        "where": Op(lambda tf, x, y: tf.where(x < y, x, y), lambda x, y: np.where(x < y, x, y)),
        "cast": Op(lambda tf, x: tf.cast(x, tf.int64), lambda x: x.astype(np.int64), SINGLE),
        "pow": Op(lambda tf, x, y: x**y, np.power, FLOAT),
        "atan2": Op(lambda tf, x, y: tf.atan2(x, y), np.arctan2, SINGLE),
        "erfinv": Op(lambda tf, unit: tf.math.erfinv(unit), None, FLOAT),
        **{name: _math(name, getattr(np, name)) for name in ("exp", "log", "sin", "tanh", "atan")},
        **{name: _math(name) for name in ("sigmoid", "erf", "lgamma", "digamma")},
        "zeta": Op(lambda tf, x, y: tf.math.zeta(x + 1, y), None, SINGLE),
    },
    "gather": {
        "rows": Op(lambda tf, x, row_ids: tf.gather(x, row_ids), lambda x, ids: x.take(ids, 0)),
        "columns": Op(lambda tf, x, row_ids: tf.gather(x, row_ids, axis=1), lambda x, ids: x.take(ids, 1)),
        "points": Op(lambda tf, x, points: tf.gather_nd(x, points), lambda x, points: x[tuple(points.T)]),
        "mask": Op(lambda tf, x, y: tf.boolean_mask(x, x < y), lambda x, y: x[x < y], SINGLE),
        "one_hot": Op(lambda tf, row_ids: tf.one_hot(row_ids, row_ids.shape[0]), None, SINGLE),
    },
    "scatter": {
        "update rows": Op(lambda tf, x, permutation, y: tf.tensor_scatter_nd_update(x, permutation, y)),
        "add points": Op(lambda tf, x, points, vector: tf.tensor_scatter_nd_add(x, points, vector)),
        "max points": Op(lambda tf, x, points, vector: tf.tensor_scatter_nd_max(x, points, vector), None, SINGLE),
        "new rows": Op(lambda tf, row_ids, x: tf.scatter_nd(row_ids[:, None], x, x.shape)),
    },
    "segments": {
        "sum": Op(lambda tf, x, sorted_row_ids: tf.math.segment_sum(x, sorted_row_ids)),
        "narrow mean": Op(lambda tf, narrow, sorted_narrow_ids: tf.math.segment_mean(narrow, sorted_narrow_ids)),
        "vector max": Op(lambda tf, vector, sorted_ids: tf.math.segment_max(vector, sorted_ids), None, SINGLE),
        "unsorted sum": Op(lambda tf, x, row_ids: tf.math.unsorted_segment_sum(x, row_ids, x.shape[0])),
        "unsorted max": Op(lambda tf, x, row_ids: tf.math.unsorted_segment_max(x, row_ids, x.shape[0]), None, SINGLE),
        "bincount": Op(lambda tf, ids: tf.math.bincount(ids), np.bincount, ("int32",)),
    },
    "sorting": {
        "sort": Op(lambda tf, x: tf.sort(x), np.sort),
        "argsort": Op(lambda tf, vector: tf.argsort(vector, stable=True), lambda x: x.argsort(stable=True), SINGLE),
        "top_k": Op(lambda tf, x: tf.math.top_k(x, 5).values),
        "unique": Op(lambda tf, ids: tf.unique(ids).idx, None, ("int32",)),
        "searchsorted": Op(lambda tf, ascending, x: tf.searchsorted(ascending, x[:, :50]), None, SINGLE),
        "searchsorted vector": _single(lambda tf, ascending, vector: tf.searchsorted(ascending[0], vector)),
        "bucketize": _single(lambda tf, x: tf.raw_ops.Bucketize(input=x, boundaries=[1.5, 2, 2.5, 3, 4, 4.5])),
        "unique strings": _text(lambda tf, numerals: tf.unique(numerals).idx),
    },
    "scans": {f"cumsum {axis}": _along("cumsum", np.cumsum, axis) for axis in (0, 1)},
    "transposes": {
        "matrix": Op(lambda tf, x: tf.transpose(x), lambda x: x.T.copy()),
        "channels": Op(lambda tf, image: tf.transpose(image, [0, 3, 1, 2]), lambda x: x.transpose(0, 3, 1, 2).copy()),
    },
    "slices": {
        "block": Op(lambda tf, x: x[1:-1, 2:-2], lambda x: x[1:-1, 2:-2].copy()),
        "strided": Op(lambda tf, x: x[::2, ::3], lambda x: x[::2, ::3].copy(), SINGLE),
        "reverse": Op(lambda tf, x: tf.reverse(x, [1]), lambda x: x[:, ::-1].copy(), SINGLE),
        "roll": Op(lambda tf, x: tf.roll(x, 3, 1), lambda x: np.roll(x, 3, 1), SINGLE),
    },
    "joining": {
        "concat": Op(lambda tf, x, y: tf.concat([x, y], 1), lambda *both: np.concatenate(both, 1)),
        "stack": Op(lambda tf, x, y: tf.stack([x, y], -1), lambda *both: np.stack(both, -1), SINGLE),
        "pad": Op(lambda tf, x: tf.pad(x, [[1, 2], [3, 4]]), lambda x: np.pad(x, [[1, 2], [3, 4]])),
        "reflect": Op(lambda tf, x: tf.pad(x, [[2, 2]] * 2, "REFLECT"), lambda x: np.pad(x, 2, "reflect"), SINGLE),
        "tile": Op(lambda tf, x: tf.tile(x, [1, 2]), lambda x: np.tile(x, [1, 2])),
    },
    "reductions": {
        "sum": _along("reduce_sum", np.sum, None),
        **{
            f"{name} {axis}": _along(name, numpy, axis)
            for name, numpy in (("reduce_sum", np.sum), ("reduce_max", np.max), ("argmax", np.argmax))
            for axis in (0, 1)
        },
        "channel mean": Op(lambda tf, image: tf.reduce_mean(image, [1, 2]), lambda x: x.mean((1, 2)), SINGLE),
        "narrow sum": Op(lambda tf, narrow: tf.reduce_sum(narrow, 1), lambda x: x.sum(1), SINGLE),
    },
    "resize": {method: _resize(method) for method in ("nearest", "bilinear", "bicubic", "area", "lanczos3")},
    "random": {
        "uniform": _drawn(lambda tf, x: tf.random.uniform(x.shape, 0, 100, x.dtype), REAL),
        "normal": _drawn(lambda tf, x: tf.random.normal(x.shape, dtype=x.dtype)),
        "truncated": _drawn(lambda tf, x: tf.random.truncated_normal(x.shape, dtype=x.dtype)),
        "stateless": _drawn(lambda tf, x: tf.random.stateless_normal(x.shape, [1, 2]), SINGLE),
        "dropout": _drawn(lambda tf, x: tf.nn.dropout(x, 0.3), SINGLE),
        "shuffle rows": _drawn(lambda tf, x: tf.random.shuffle(x), SINGLE),
        "categorical, many": _drawn(lambda tf, x: tf.random.categorical(x[:4], x.shape[0] * 8), SINGLE),
        "shuffle": _drawn(lambda tf, vector: tf.random.shuffle(vector), SINGLE),
        "categorical": _drawn(lambda tf, x: tf.random.categorical(x, 16), SINGLE),
    },
    "linear algebra": {
        "matmul": Op(lambda tf, square, right: square @ right, np.matmul),
        "einsum": Op(lambda tf, square, right: tf.einsum("ij,kj->ik", square, right), np.inner, SINGLE),
        "cholesky": Op(lambda tf, square: tf.linalg.cholesky(square), np.linalg.cholesky, FLOAT),
        "solve": Op(lambda tf, square, right: tf.linalg.solve(square, right), np.linalg.solve, FLOAT),
        "triangular_solve": Op(lambda tf, square, right: tf.linalg.triangular_solve(square, right), None, FLOAT),
        "triangular vector": Op(
            lambda tf, square, right: tf.linalg.triangular_solve(square, right[:, :1]), None, FLOAT
        ),
        "triangular batch": _single(lambda tf, squares: tf.linalg.triangular_solve(squares, squares, adjoint=True)),
        "solve vector": _single(lambda tf, square, right: tf.linalg.solve(square, right[:, :1])),
        "inverse": Op(lambda tf, square: tf.linalg.inv(square), np.linalg.inv, FLOAT),
        "slogdet": _single(lambda tf, square: tf.linalg.slogdet(square)[1]),
        "lstsq": _single(lambda tf, square, right: tf.linalg.lstsq(square, right)),
        "choleskys": _single(lambda tf, squares: tf.linalg.cholesky(squares)),
        "determinants": _single(lambda tf, squares: tf.linalg.det(squares)),
        "qrs": _single(lambda tf, squares: abs(tf.linalg.qr(squares)[1])),
        "svds": _single(lambda tf, squares: tf.linalg.svd(squares)[0]),
        "eighs": _single(lambda tf, squares: tf.linalg.eigh(squares)[0]),
        "inverses": Op(lambda tf, squares: tf.linalg.inv(squares), np.linalg.inv, SINGLE),
        "qr": Op(lambda tf, square: abs(tf.linalg.qr(square)[0]), np.linalg.qr, FLOAT),
        "svd": Op(lambda tf, square: tf.linalg.svd(square)[0], np.linalg.svd, FLOAT),
        "eigh": Op(lambda tf, square: tf.linalg.eigh(square)[0], np.linalg.eigh, SINGLE),
    },
    "FFT": {
        "rfft": Op(lambda tf, signals: tf.signal.rfft(signals), np.fft.rfft, FLOAT),
        "fft2d": Op(lambda tf, x: tf.signal.fft2d(tf.complex(x, x)), None, SINGLE),
        "fft": Op(lambda tf, signals: tf.signal.fft(tf.complex(signals, signals)), None, FLOAT),
        "irfft": _single(lambda tf, x: tf.signal.irfft(tf.complex(x, x))),
        "rfft2d": Op(lambda tf, x: tf.signal.rfft2d(x), np.fft.rfft2, FLOAT),
        "stft": Op(lambda tf, signals: tf.signal.stft(signals, 400, 160), None, SINGLE),
    },
    "strings": {
        "as_string": _text(lambda tf, row_ids: tf.raw_ops.AsString(input=row_ids)),
        "to_number": _text(lambda tf, numerals: tf.raw_ops.StringToNumber(string_tensor=numerals)),
        "hash": _text(lambda tf, lines: tf.raw_ops.StringToHashBucketFast(input=lines, num_buckets=1000)),
        "length": _text(lambda tf, lines: tf.raw_ops.StringLength(input=lines)),
        "lower": _text(lambda tf, lines: tf.raw_ops.StringLower(input=lines)),
        "join": _text(lambda tf, lines, numerals: tf.raw_ops.StringJoin(inputs=[lines, numerals], separator="-")),
        "split": _text(lambda tf, lines: tf.raw_ops.StringSplitV2(input=lines, sep=" ").values),
        "substr": _text(lambda tf, lines: tf.raw_ops.Substr(input=lines, pos=2, len=5)),
        "regex_replace": _text(
            lambda tf, lines: tf.raw_ops.StaticRegexReplace(input=lines, pattern="[0-9]+", rewrite="#")
        ),
        "regex groups": _text(
            lambda tf, lines: tf.raw_ops.StaticRegexReplace(input=lines, pattern=r"(\d+) (of)", rewrite=r"\2 \1")
        ),
        "regex match": _text(lambda tf, lines: tf.raw_ops.StaticRegexFullMatch(input=lines, pattern=".*[0-4] of.*")),
        "as_string floats": _single(lambda tf, weights: tf.raw_ops.AsString(input=weights)),
        "to_number decimals": _single(lambda tf, decimals: tf.raw_ops.StringToNumber(string_tensor=decimals)),
        "legacy hash": _text(lambda tf, lines: tf.raw_ops.StringToHashBucket(string_tensor=lines, num_buckets=1000)),
        "strong hash": _text(
            lambda tf, lines: tf.raw_ops.StringToHashBucketStrong(input=lines, num_buckets=1000, key=[1, 2])
        ),
        "cross": _text(_cross),
        "characters": _text(lambda tf, accented: tf.raw_ops.StringLength(input=accented, unit="UTF8_CHAR")),
        "substr characters": _text(
            lambda tf, accented: tf.raw_ops.Substr(input=accented, pos=2, len=9, unit="UTF8_CHAR")
        ),
        "upper": _text(lambda tf, accented: tf.raw_ops.StringUpper(input=accented, encoding="utf-8")),
        "strip": _text(lambda tf, lines: tf.raw_ops.StringStrip(input=lines)),
        "reduce_join": _text(lambda tf, lines: tf.raw_ops.ReduceJoin(inputs=lines, reduction_indices=0)),
        "split words": _text(lambda tf, lines: tf.raw_ops.StringSplitV2(input=lines, sep="").values),
        "split bytes": _text(lambda tf, lines: tf.raw_ops.StringSplit(input=lines, delimiter="").values),
        "ngrams": _text(_ngrams),
        "encode_base64": _text(lambda tf, lines: tf.raw_ops.EncodeBase64(input=lines)),
        "decode_base64": _text(lambda tf, encoded: tf.raw_ops.DecodeBase64(input=encoded)),
        "decode_raw": _text(lambda tf, encoded: tf.raw_ops.DecodeRaw(bytes=encoded, out_type=tf.uint8)),
        "unicode_decode": _text(
            lambda tf, accented: tf.raw_ops.UnicodeDecode(input=accented, input_encoding="UTF-8").char_values
        ),
        "unicode_encode": _text(
            lambda tf, entries, splits: tf.raw_ops.UnicodeEncode(
                input_values=tf.cast(entries[:, 1], tf.int32), input_splits=splits, output_encoding="UTF-8"
            )
        ),
        "decode_csv": _single(
            lambda tf, records: tf.raw_ops.DecodeCSV(records=records, record_defaults=[[0], [0.0], [""]])[1]
        ),
        "parse_example": _single(_parsed),
        "lookup": _text(_looked_up),
        "split delimiters": _text(lambda tf, lines: tf.raw_ops.StringSplit(input=lines, delimiter=" ,").values),
        "gather": _text(lambda tf, lines, row_ids: tf.gather(lines, row_ids)),
        "where": _text(lambda tf, lines, numerals: tf.where(tf.equal(numerals, ""), lines, numerals)),
        "equal": _text(lambda tf, lines, numerals: tf.equal(lines, numerals)),
    },
    "sparse": {
        "to_dense": _single(
            lambda tf, entries, weights, x: tf.raw_ops.SparseToDense(
                sparse_indices=entries, output_shape=np.array(x.shape), sparse_values=weights, default_value=0.0
            )
        ),
        "reorder": _single(
            lambda tf, shuffled_entries, weights, extent: tf.raw_ops.SparseReorder(
                **_entries(shuffled_entries, weights, extent, "input_")
            )[1]
        ),
        "reshape": _single(
            lambda tf, entries, extent: tf.raw_ops.SparseReshape(
                input_indices=entries, input_shape=extent, new_shape=extent[::-1]
            )[0]
        ),
        "fill_empty_rows": _single(
            lambda tf, entries, weights, extent: tf.raw_ops.SparseFillEmptyRows(
                indices=entries, values=weights, dense_shape=extent * 2, default_value=0.0
            )[1]
        ),
        "add": _single(
            lambda tf, entries, weights, extent: tf.raw_ops.SparseAdd(
                **_entries(entries, weights, extent + 1, "a_"),
                **_entries(entries + 1, weights, extent + 1, "b_"),
                thresh=0.0,
            )[1]
        ),
        "matmul": _single(
            lambda tf, entries, weights, extent, embeddings: tf.raw_ops.SparseTensorDenseMatMul(
                **_entries(entries, weights, extent, "a_"), b=embeddings
            )
        ),
        "softmax": _single(
            lambda tf, entries, weights, extent: tf.raw_ops.SparseSoftmax(**_entries(entries, weights, extent, "sp_"))
        ),
        "embedding": _single(_embedding),
    },
    "ragged": {
        "to_tensor": _single(_padded),
        "to_sparse": _single(
            lambda tf, weights, splits: tf.raw_ops.RaggedTensorToSparse(
                rt_nested_splits=[splits], rt_dense_values=weights
            )[0]
        ),
        "gather": _single(
            lambda tf, weights, splits, row_ids: tf.raw_ops.RaggedGather(
                params_nested_splits=[splits], params_dense_values=weights, indices=row_ids, OUTPUT_RAGGED_RANK=1
            )[1]
        ),
        "range": _single(lambda tf, row_ids: tf.raw_ops.RaggedRange(starts=0, limits=row_ids, deltas=1)[1]),
    },
    "images": {
        "crop_and_resize": _single(
            lambda tf, image, boxes: tf.image.crop_and_resize(image, boxes, [0] * boxes.shape[0], [7, 7])
        ),
        "suppression": _single(lambda tf, boxes, scores: tf.image.non_max_suppression(boxes, scores[:, 0], 100)),
        "soft suppression": _single(
            lambda tf, boxes, scores: tf.image.non_max_suppression_with_scores(boxes, scores[:, 0], 100, 1.0, 0.3, 0.5)[
                1
            ]
        ),
        "combined suppression": _single(_combined),
        "standardization": _single(lambda tf, image: tf.image.per_image_standardization(image)),
        "grayscale": _single(lambda tf, image: tf.image.rgb_to_grayscale(image)),
        "hue": _single(lambda tf, image: tf.raw_ops.AdjustHue(images=image, delta=0.1)),
        "patches": _single(
            lambda tf, image: tf.image.extract_patches(image, [1, 3, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], "SAME")
        ),
    },
}


class Case(NamedTuple):
    """One op at one size and dtype, eager or compiled."""

    family: str
    op: str
    size: str
    dtype: str
    mode: str

    @property
    def name(self):
        return f"{self.family}: {self.op}, {self.size} {self.dtype}, {self.mode}"

    @property
    def definition(self):
        return FAMILIES[self.family][self.op]


def cases():
    """Every case."""
    return [
        Case(family, name, size, dtype, mode)
        for family, ops in FAMILIES.items()
        for name, op in ops.items()
        for size in SIZES
        for dtype in op.dtypes
        for mode in ("eager", "compiled")
    ]
