"""Calls of the ops that prepare a model's inputs: strings, hashes, examples, sparse and ragged tensors, audio."""

import numpy as np
import tensorflow

from .drawing import COMMON, INDICES, WIDE, Call, DTypeName
from .harness import case

PIECES = [b"a", b"Bc", b" ", b"  ", b",", b"\t", b"12", "É".encode(), "語".encode(), "😀".encode(), b"long enough text"]
BROKEN = [*PIECES, b"\xff", b"\xe8\xaa", b"\0"]


def op(names, **options):
    return case(names, "raw_ops.", **options)


def texts(d, shape=None, pieces=PIECES):
    result = np.empty(d.shape() if shape is None else shape, object)
    for place in np.ndindex(result.shape):
        result[place] = b"".join(pieces[i] for i in d.rng.integers(len(pieces), size=d.rng.integers(6)))
    return result


def splits(d, total, rows=4):
    return np.array([0, *sorted(d.rng.integers(total + 1, size=rows - 1)), total])


op("StringLower StringUpper")(lambda d: Call(input=texts(d), encoding=d.pick("", "utf-8")))
op("StringStrip")(lambda d: Call(input=texts(d)))
op("StringLength")(lambda d: Call(input=texts(d), unit=d.pick("BYTE", "UTF8_CHAR")))
op("Substr")(lambda d: Call(input=texts(d), pos=d.int(-1, 1), len=d.int(0, 4), unit=d.pick("BYTE", "UTF8_CHAR")))
op("StringJoin")(lambda d: Call(inputs=[texts(d, d.pick((), (2, 3))) for _ in range(3)], separator=d.pick("", "--")))
op("StringSplit")(lambda d: Call(input=texts(d, (4,)), delimiter=d.pick(" ", "", ", "), skip_empty=d.flag()))
op("StringSplitV2")(lambda d: Call(input=texts(d, (4,)), sep=d.pick("", " ", "Bc"), maxsplit=d.int(-1, 2)))
op("EncodeBase64")(lambda d: Call(input=texts(d, pieces=BROKEN), pad=d.flag()))
op("DecodeBase64")(lambda d: Call(input=np.array([d.pick(b"", b"YQ", b"YQ==", b"_-8", b"+/8", b"Y")], object)))
op("DecodeBase64:padding")(lambda d: Call(input=texts(d, (), [b"YQ", b"_", b"-8A", b"=", b"=="])))
op("DecodePaddedRaw")(lambda d: Call(input_bytes=texts(d), fixed_length=8, out_type=d.dtype(["uint8", "int32"])))
op("StringToHashBucketFast")(lambda d: Call(input=texts(d), num_buckets=d.pick(7, 2**62)))
op("StringToHashBucket")(lambda d: Call(string_tensor=texts(d), num_buckets=d.pick(7, 2**62)))
op("StringToHashBucketStrong")(lambda d: Call(input=texts(d), num_buckets=2**62, key=[d.int(0, 99), -5]))
op("Fingerprint")(
    lambda d: Call(data=d.pick(texts(d, d.shape(1, 2, empty=False)), d.array(COMMON, (2, 3))), method="farmhash64")
)


def _of_every_length(d):
    return np.array([d.rng.bytes(size) for size in (*range(200), d.int(200, 5000))], object)


op("StringToHashBucketFast:long")(lambda d: Call(input=_of_every_length(d), num_buckets=2**63 - 1))
op("StringToHashBucket:long")(lambda d: Call(string_tensor=_of_every_length(d), num_buckets=2**63 - 1))
op("StringToHashBucketStrong:long")(lambda d: Call(input=_of_every_length(d), num_buckets=2**63 - 1, key=[-1, 2**62]))
op("EncodeBase64:long")(lambda d: Call(input=_of_every_length(d), pad=d.flag()))


@op("Substr:each")
def _substrings(d):
    positions, lengths = d.rng.integers(-2, 3, (2, *d.pick((3,), (2, 3))))
    return Call(input=b"ab" + texts(d, (2, 3)), pos=positions, len=abs(lengths), unit=d.pick("BYTE", "UTF8_CHAR"))


@op("StringToNumber:numerals")
def _numerals(d):
    dtype, sizes = d.pick("int64", "float32", "float64"), d.rng.integers(1, 19, 50)
    numerals = [b"%d" % d.rng.integers(-(10**size), 10**size) for size in sizes]
    if dtype != "int64":
        numerals = [text[:cut] + b"." + text[cut:] for text, cut in zip(numerals, sizes[::-1] + 1, strict=True)]
    return Call(string_tensor=np.array(numerals, object), out_type=DTypeName(dtype))


@op("DecodeRaw")
def _decode_raw(d):
    data = np.array([d.rng.bytes(8), d.rng.bytes(8 + d.rarely())], object)
    return Call(bytes=data, out_type=d.dtype(["uint8", "int16", "int64"]), little_endian=d.flag())


@op("ReduceJoin")
def _reduce_join(d):
    x = texts(d, d.shape(1, 3))
    axes = d.rng.permutation(x.ndim)[: d.int(0, x.ndim)].tolist() or -1
    return Call(inputs=x, reduction_indices=axes, keep_dims=d.flag(), separator=d.pick("", "|"))


@op("UnsortedSegmentJoin")
def _segment_join(d):
    return Call(inputs=texts(d, (5, *d.shape(0, 1))), segment_ids=d.indices((5,), 3), num_segments=3, separator="|")


@op("StringNGrams")
def _ngrams(d):
    margin, widths = d.int(-1, 2), d.pick([2], [1, 3], [4])
    options = {"pad_width": margin, "preserve_short_sequences": margin >= 0 and d.flag(), "ngram_widths": widths}
    return Call(data=texts(d, (6,)), data_splits=splits(d, 6), separator="|", left_pad="<", right_pad=">", **options)


@op("AsString")
def _as_string(d):
    x = d.array([*COMMON, "bool", "complex64", "uint8"])
    style = d.pick({}, {"precision": 2}, {"scientific": True}, {"shortest": True})
    return Call(input=x, **style, **d.pick({}, {"width": 12}, {"width": 9, "fill": "0"}))


@op("AsString:decimals")
def _decimals(d):
    scaled = d.rng.standard_normal(99) * 10.0 ** d.rng.integers(-8, 15, 99)
    return Call(input=np.float32([*scaled, 0, -0.0, np.inf, 1 / 128, 3 / 128, 0.9999999]))


@op("StringToNumber")
def _to_number(d):
    text = d.pick(
        b"12", b" -7 ", b"+3", b"1.5", b"1e3", b"", b"x", b"1_0", b"3000000000", b"inf", b"nan", b".5", b"0x10"
    )
    return Call(string_tensor=np.array([text], object), out_type=d.dtype(COMMON))


def _pattern(d):
    return d.pick(r"(a|B)+", r"(\s*)", r"(\pL)", r"^(.)", r"(x)?", r"([[:punct:]])|\d", "(")


@op("StaticRegexReplace RegexReplace")
def _replace(d):
    rewrite = d.pick("", "-", r"<\1\0>", r"\\")
    return Call(input=texts(d, (4,)), pattern=_pattern(d), rewrite=rewrite, replace_global=d.flag())


@op("StaticRegexReplace:class")
def _replace_class(d):
    pattern = d.pick(
        "[a-c1]", "[^a ]", "[[:punct:]]", r"\s", r"\PL", r"\,", ".", "a", "[]a]", "(?:^)", r"[+-[:alpha:]]"
    )
    rewriting = {"pattern": pattern + d.pick("", "+", "*"), "rewrite": d.pick("", r"<\0>"), "replace_global": d.flag()}
    return Call(input=texts(d, (9,)), **rewriting)


op("StaticRegexFullMatch RegexFullMatch")(lambda d: Call(input=texts(d, (9,)), pattern=_pattern(d) + "|.*2"))


def _decoding(d):
    errors = {"errors": d.pick("replace", "ignore", "strict"), "replacement_char": d.pick(0xFFFD, 63)}
    return {
        "input": texts(d, (3,), BROKEN),
        "input_encoding": "UTF-8",
        "replace_control_characters": errors["errors"] != "strict" and d.flag(),
        **errors,
    }


op("UnicodeDecode UnicodeDecodeWithOffsets")(lambda d: Call(**_decoding(d)))
op("UnicodeTranscode")(lambda d: Call(**_decoding(d), output_encoding=d.pick("UTF-8", "UTF-16-BE", "UTF-32-BE")))


@op("UnicodeEncode")
def _encode(d):
    points = d.rng.choice([65, 0, 0x8A9E, 0x1F600, 0xD800, 0x110000], 6).astype(np.int32)
    errors = d.pick("replace", "ignore", "strict")
    return Call(input_values=points, input_splits=splits(d, 6), output_encoding="UTF-8", errors=errors)


@op("DecodeCSV")
def _csv(d):
    line = d.pick(b"1,2.5,a", b',,"a,""b"""', b"1,NA,", b"1,2", b'1,2,a"b', b"x,1,a", b' 1 ,"2", a ')
    defaults = [np.array(d.pick([7], []), np.int32), np.array([0.5], np.float32), np.array([b"z"], object)]
    return Call(records=np.array([line, b"3,4,c"], object), record_defaults=defaults, na_value="NA")


@op("DecodeCSV:fields")
def _csv_fields(d):
    fields = [b"a", b"", b'""', b'"x;""y"', b"NA", b"bc d", b"12"] + [b'"', b"a\n", b'"a"b'] * d.rarely()
    line = b";".join(d.pick(*fields) for _ in range(3))
    columns = d.pick([], [0, 2], [1, 2])
    options = {"field_delim": ";", "use_quote_delim": d.flag(), "na_value": "NA", "select_cols": columns}
    return Call(
        records=np.array([line], object), record_defaults=[np.array([b"z"], object)] * (len(columns) or 3), **options
    )


def _feature(d, dtype, count):
    train, values = tensorflow.train, d.array(dtype, (count,)).tolist()
    kind = {"string": "bytes_list", "float32": "float_list", "int64": "int64_list"}[dtype]
    return train.Feature(**{kind: {"value": values}})


def _features(d):
    counts = {"a": ("float32", 2 + d.rarely()), "b": ("string", d.int(0, 3)), "c": ("int64", 2 * d.int(0, 2))}
    return {"feature": {key: _feature(d, *kind) for key, kind in counts.items() if not d.rarely()}}


def _examples(d, shape):
    made = [tensorflow.train.Example(features=_features(d)).SerializeToString() for _ in np.ndindex(shape)]
    return np.array(made, object).reshape(shape)


def _dense(d):
    return [np.array(d.pick([1, 2], []), np.float32), np.array(-1, np.int64)], [[2], [None, 2]]


def _requested(d):
    defaults, shapes = _dense(d)
    keys = {"sparse_keys": ["b"], "dense_keys": ["a", "c"]}
    return {**keys, "sparse_types": ["string"], "dense_defaults": defaults, "dense_shapes": shapes}


NO_NAMES = np.array([], object)
op("ParseExample")(lambda d: Call(serialized=_examples(d, (3,)), names=NO_NAMES, **_requested(d)))
op("ParseSingleExample")(lambda d: Call(serialized=_examples(d, ()), num_sparse=1, **_requested(d)))


def _meaningful(tf, parsed):
    """A single example has no rows, and TensorFlow leaves its row splits empty or unwritten."""
    single = parsed[3][0].shape.rank == 1
    return [
        part
        for name, part in parsed._asdict().items()
        if not (single and name.endswith(("row_splits", "outer_splits")))
    ]


@op("ParseExampleV2", view=_meaningful, needs_rank=True)
def _parse_v2(d):
    ragged = {"ragged_keys": ["r"], "ragged_value_types": ["int64"], "ragged_split_types": [d.pick(*INDICES)]}
    requested = _requested(d)
    if d.flag():
        ragged["ragged_keys"], requested["dense_keys"] = ["c"], ["a", "r"]
    return Call(serialized=_examples(d, d.pick((3,), (), (0,))), names=NO_NAMES, num_sparse=1, **requested, **ragged)


@op("ParseSequenceExampleV2", view=_meaningful, needs_rank=True)
def _parse_sequences(d):
    def example():
        steps = range(d.int(0, 3))
        lists = {key: {"feature": [_feature(d, "int64", n or d.int(0, 3)) for _ in steps]} for key, n in sizes.items()}
        return tensorflow.train.SequenceExample(context=_features(d), feature_lists={"feature_list": lists})

    sizes, shape = {"s": 0, "d": 2, "r": 0}, d.pick((2,), ())
    serialized = np.array([example().SerializeToString() for _ in np.ndindex(shape)], object).reshape(shape)
    return Call(
        serialized=serialized, debug_name=NO_NAMES, context_sparse_keys=["b"], context_dense_keys=["a"],
        context_ragged_keys=["c"], feature_list_sparse_keys=["s"], feature_list_dense_keys=["d"],
        feature_list_ragged_keys=["r"], feature_list_dense_missing_assumed_empty=[False],
        context_dense_defaults=[np.zeros(2, np.float32)], Ncontext_sparse=1, context_sparse_types=["string"],
        context_ragged_value_types=["int64"], context_ragged_split_types=["int64"], context_dense_shapes=[[2]],
        Nfeature_list_sparse=1, Nfeature_list_dense=1, feature_list_dense_types=["int64"],
        feature_list_sparse_types=["int64"], feature_list_ragged_value_types=["int64"],
        feature_list_ragged_split_types=["int64"], feature_list_dense_shapes=[[2]],
    )  # fmt: skip


def sparse(d, dtypes=COMMON, shape=None, shuffled=False):
    """Indices, values and shape."""
    shape = shape or d.shape(1, 3, empty=False)
    indices = np.argwhere(d.rng.random(shape) < d.pick(0.4, 0.1, 0.9))
    return d.rng.permutation(indices) if shuffled else indices, d.array(dtypes, indices.shape[:1]), np.array(shape)


def named(names, parts):
    return dict(zip(names.split(), parts, strict=True))


@op("SparseToDense")
def _to_dense(d):
    indices, values, shape = sparse(d, [*COMMON, "string"], shuffled=d.rarely())
    default = d.array("string" if values.dtype == object else values.dtype.name, ())
    return Call(sparse_indices=indices, output_shape=shape, sparse_values=values, default_value=default)


@op("SparseReshape")
def _reshape(d):
    indices, _, shape = sparse(d, shape=(2, 3, 4))
    return Call(input_indices=indices, input_shape=shape, new_shape=np.array(d.pick([-1], [4, -1], [3, 2, 4], [5, -1])))


op("SparseReorder")(lambda d: Call(**named("input_indices input_values input_shape", sparse(d, shuffled=True))))


@op("SparseFillEmptyRows")
def _fill(d):
    return Call(**named("indices values dense_shape", sparse(d, "int64", shuffled=d.flag())), default_value=9)


@op("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad")
def _fill_grad(d):
    return Call(reverse_index_map=d.rng.permutation(6)[:4], grad_values=d.array(WIDE, (6,)))


@op("SparseConcat")
def _concat(d):
    parts = zip(*[sparse(d, "float32", (3, width)) for width in (2, d.pick(2, 4))], strict=True)
    return Call(**named("indices values shapes", map(list, parts)), concat_dim=d.pick(1, -1, 0))


@op("SparseSlice")
def _slice(d):
    start, size = d.rng.integers(0, 5, (2, 2))
    return Call(**named("indices values shape", sparse(d, shape=(4, 5))), start=start, size=size)


@op("SparseAdd")
def _add(d):
    a, b = (named(f"{x}_indices {x}_values {x}_shape", sparse(d, "float32", (3, 4))) for x in "ab")
    return Call(**a, **b, thresh=d.pick(0.0, 1.0))


@op("SparseTensorDenseAdd")
def _add_dense(d):
    return Call(**named("a_indices a_values a_shape", sparse(d, "float32", (3, 4))), b=d.array("float32", (3, 4)))


@op("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv")
def _with_dense(d):
    parts = named("sp_indices sp_values sp_shape", sparse(d, "float32", (3, 4)))
    return Call(**parts, dense=d.array("float32", d.broadcastable((3, 4))))


@op("SparseTensorDenseMatMul")
def _matmul(d):
    dtype, a, b = d.dtype([*WIDE, "complex64"]), d.flag(), d.flag()
    parts = named("a_indices a_values a_shape", sparse(d, dtype, (3, 4)[:: -1 if a else 1]))
    return Call(**parts, b=d.array(dtype, (4, 2)[:: -1 if b else 1]), adjoint_a=a, adjoint_b=b)


@op("SparseReduceSum SparseReduceMax")
def _reduce_sum(d):
    parts = named("input_indices input_values input_shape", sparse(d, shape=(2, 3, 4)))
    return Call(**parts, reduction_axes=d.pick([0], [-1, 1], [0, 1, 2]), keep_dims=d.flag())


def _counting(d, count):
    weights = d.array("float32", (d.pick(0, count),))
    return {"values": d.indices((count,), 5, "int64"), "size": 4, "weights": weights, "binary_output": d.flag()}


@op("SparseBincount")
def _bincount(d):
    indices, _, shape = sparse(d, shape=d.pick((3, 4), (6,)))
    return Call(indices=indices, dense_shape=shape, **_counting(d, len(indices)))


op("RaggedBincount")(lambda d: Call(splits=splits(d, 7), **_counting(d, 7)))


def _segments(d):
    return {"indices": d.indices((6,), 4), "segment_ids": np.sort(d.indices((6,), 4, wrong=False))}


for _name in ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"):
    op(_name)(lambda d: Call(data=d.array(WIDE, (4, *d.shape(0, 2, empty=False))), **_segments(d)))
    op(_name + "WithNumSegments")(lambda d: Call(data=d.array(WIDE, (4, 2)), **_segments(d), num_segments=5))
    op(_name + "Grad")(lambda d: Call(grad=d.array(WIDE, (4, 2)), **_segments(d), output_dim0=4))


def _columns(d, dtypes=("int64", "string")):
    parts = zip(*[sparse(d, dtypes, (3, 2)) for _ in range(2)], strict=True)
    return {**named("indices values shapes", map(list, parts)), "dense_inputs": [d.array(dtypes, (3, 2))]}


op("SparseCrossV2")(lambda d: Call(**_columns(d), sep="|"))


@op("SparseCross")
def _cross(d):
    hashed = d.flag()
    types = dict.fromkeys(("out_type", "internal_type"), DTypeName("int64" if hashed else "string"))
    return Call(
        **_columns(d, ["string", "int64"][: 1 + hashed]),
        hashed_output=hashed,
        num_buckets=d.pick(0, 100),
        hash_key=0xDECAFCAFFE,
        **types,
    )


@op("RaggedCross")
def _ragged_cross(d):
    columns, hashed = _columns(d), d.flag()
    return Call(
        ragged_values=[d.array(["int64", "string"], (6,))], ragged_row_splits=[splits(d, 6, 3)],
        sparse_indices=columns["indices"], sparse_values=columns["values"], sparse_shape=columns["shapes"],
        dense_inputs=columns["dense_inputs"], input_order=d.pick("RSSD", "SDRS"), hashed_output=hashed,
        num_buckets=d.pick(0, 100), hash_key=5, out_values_type=DTypeName("int64" if hashed else "string"),
        out_row_splits_type=DTypeName("int64"),
    )  # fmt: skip


def ragged(d):
    """Nested row splits, and flat values."""
    return [splits(d, 4, 3), splits(d, 7)][d.flag() :], d.array("int32", (7, *d.pick((), (2,))))


@op("RaggedTensorToTensor")
def _to_tensor(d):
    nested, values = ragged(d)
    kinds, shape = (
        ["ROW_SPLITS"] * len(nested),
        [d.pick(-1, 0, 2, 5) for _ in range(len(nested) + 1)] + [-1] * (values.ndim - 1),
    )
    if d.flag():
        kinds = ["FIRST_DIM_SIZE"] + ["VALUE_ROWIDS"] * len(nested)
        nested = [np.array(len(nested[0]) - 1), *(np.arange(len(s) - 1).repeat(np.diff(s)) for s in nested)]
    partitions = {"row_partition_tensors": nested, "row_partition_types": kinds}
    return Call(shape=d.pick(-1, shape), values=values, default_value=np.array(9, np.int32), **partitions)


op("RaggedTensorToSparse")(lambda d: Call(**named("rt_nested_splits rt_dense_values", ragged(d))))


@op("RaggedGather")
def _gather(d):
    (nested, values), indices = ragged(d), d.indices(d.shape(1, 2), 3, wrong=False)
    rank = len(nested) + indices.ndim - 1
    return Call(params_nested_splits=nested, params_dense_values=values, indices=indices, OUTPUT_RAGGED_RANK=rank)


@op("RaggedRange")
def _range(d):
    dtype = d.dtype(COMMON)
    return Call(**{name: d.array(dtype, d.pick((3,), ())) for name in ("starts", "limits", "deltas")})


@op("RaggedFillEmptyRows")
def _ragged_fill(d):
    rows = np.sort(d.indices((4,), 5, "int64", wrong=False))
    return Call(value_rowids=rows, values=d.array("int32", (4,)), nrows=5, default_value=9)


op("EncodeWav")(lambda d: Call(audio=d.array("float32", (d.int(1, 9), d.int(1, 2))), sample_rate=8000))


@op("DecodeWav")
def _decode_wav(d):
    contents = tensorflow.audio.encode_wav(d.array("float32", (5, d.int(1, 2))) / 4, 8000).numpy()
    contents = np.array(contents[: d.int(0, 50)] if d.rarely() else contents, object)
    return Call(contents=contents, desired_channels=d.pick(-1, 1, 3), desired_samples=d.pick(-1, 3, 8))


@op("AudioSpectrogram")
def _spectrogram(d):
    audio = d.array("float32", (d.int(20, 60), d.int(1, 2)))
    return Call(input=audio, window_size=d.pick(16, 2, 9, 20), stride=d.int(1, 25), magnitude_squared=d.flag())


@op("Mfcc")
def _mfcc(d):
    power = d.array("float32", (d.int(1, 2), 3, d.pick(257, 129))) ** 2
    band = {"lower_frequency_limit": d.pick(20, 300), "upper_frequency_limit": d.pick(4000, 7600)}
    return Call(spectrogram=power, sample_rate=16000, filterbank_channel_count=d.pick(40, 13), **band)


op("SparseSoftmax")(lambda d: Call(**named("sp_indices sp_values sp_shape", sparse(d, WIDE, (2, 3, 4)))))


@op("SparseSplit")
def _split(d):
    return Call(
        split_dim=d.pick(0, -1), **named("indices values shape", sparse(d, shape=(4, 5))), num_split=d.int(1, 4)
    )


def _logits(d):
    return {"inputs": 2 * d.array("float32", (6, 3, 4)), "sequence_length": d.rng.integers(2, 7, 3, np.int32)}


op("CTCGreedyDecoder")(lambda d: Call(**_logits(d), merge_repeated=d.flag(), blank_index=d.pick(-1, 0)))


@op("CTCBeamSearchDecoder")
def _beam_search(d):
    # What a narrow beam keeps in TensorFlow depends on the order in which it visits prefixes.
    return Call(**_logits(d), beam_width=100, top_paths=d.int(1, 2), merge_repeated=d.flag())


@op("CTCLoss")
def _ctc_loss(d):
    indices = np.argwhere(np.arange(4) < d.rng.integers(1, 5, (3, 1)))
    labels = {"labels_indices": indices, "labels_values": d.rng.integers(3, size=len(indices), dtype=np.int32)}
    options = ("preprocess_collapse_repeated", "ctc_merge_repeated", "ignore_longer_outputs_than_inputs")
    return Call(**_logits(d), **labels, **{name: d.flag() for name in options})


def _sparse_argument(d, name, dtype, shape):
    return named(f"{name}_indices {name}_values {name}_shape", sparse(d, dtype, (*shape, d.int(1, 6))))


def _sets(d, first_is_dense, second_is_dense):
    dtype, shape, sets = d.dtype(["int32", "int64", "uint8", "string"]), d.shape(1, 2, empty=False), {}
    for name, is_dense in (("set1", first_is_dense), ("set2", second_is_dense)):
        sets |= {name: d.array(dtype, (*shape, d.int(0, 5)))} if is_dense else _sparse_argument(d, name, dtype, shape)
    return Call(**sets, set_operation=d.pick("a-b", "b-a", "intersection", "union"))


op("DenseToDenseSetOperation")(lambda d: _sets(d, True, True))
op("DenseToSparseSetOperation")(lambda d: _sets(d, True, False))
op("SparseToSparseSetOperation")(lambda d: _sets(d, False, False))
op("SetSize")(lambda d: Call(**_sparse_argument(d, "set", ["int32", "string"], d.shape(1, 2, empty=False))))


@op("EditDistance")
def _edit_distance(d):
    dtype, shape = d.dtype(["int32", "string"]), d.shape(1, 2, empty=False)
    hypothesis, truth = (_sparse_argument(d, name, dtype, shape) for name in ("hypothesis", "truth"))
    return Call(**hypothesis, **truth, normalize=d.flag())


op("SerializeTensor")(lambda d: Call(tensor=d.array([*COMMON, "bool", "string", "float16", "complex64"])))


@op("ParseTensor")
def _parse_tensor(d):
    dtype = d.dtype([*COMMON, "bool", "string", "uint8"])
    data = d.pick(tensorflow.io.serialize_tensor, lambda x: tensorflow.make_tensor_proto(x).SerializeToString())(
        d.array(dtype)
    )
    return Call(
        serialized=np.array(b"\xff" if d.rarely() else bytes(tensorflow.constant(data).numpy()), object), out_type=dtype
    )


@op("SparseSegmentSumGradV2 SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2")
def _sparse_segment_gradient(d):
    ids = np.sort(d.indices((5,), 3, wrong=False))
    return Call(
        grad=d.array(WIDE, (3, 2)), indices=d.indices((5,), 4, wrong=False), segment_ids=ids, dense_output_dim0=4
    )


op("BesselI0 BesselI1 BesselI0e BesselI1e")(lambda d: Call(x=np.asarray(d.array(WIDE) * d.pick(1, 12))))
op("ToBool")(lambda d: Call(input=d.array([*COMMON, "bool", "string"], d.pick((), (), (0, 2), (2,)))))
