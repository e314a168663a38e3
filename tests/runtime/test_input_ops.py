"""The ops that prepare a model's inputs: strings, hashes, examples, tables, sparse and ragged tensors, audio."""

import io
import subprocess
import sys

import numpy as np
import pytest

import tinflow as tf
from tinflow import raw_ops
from tinflow_runtime import protos


def lists(*tensors):
    return [tensor.numpy().tolist() for tensor in tensors]


def test_siphash_known_answer():
    # The example in the appendix of the SipHash paper.
    key = [0x0706050403020100, 0x0F0E0D0C0B0A0908]
    bucket = raw_ops.StringToHashBucketStrong(input=bytes(range(15)), num_buckets=2**62, key=key)
    assert int(bucket) == 0xA129CA6149BE45E5 % 2**62


def test_text_to_bags_of_words():
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def bags(text):
        table = raw_ops.AnonymousHashTable(key_dtype=tf.string, value_dtype=tf.int64)
        raw_ops.InitializeTableV2(table_handle=table, keys=["to", "be"], values=np.array([1, 2]))
        clean = raw_ops.StaticRegexReplace(input=raw_ops.StringLower(input=text), pattern=r"\pP", rewrite="")
        indices, words, shape = raw_ops.StringSplitV2(input=clean, sep="")
        ids = raw_ops.LookupTableFindV2(table_handle=table, keys=words, default_value=np.int64(0))
        filled = raw_ops.SparseFillEmptyRows(indices=indices, values=ids, dense_shape=shape, default_value=3)
        return raw_ops.SparseSegmentMean(data=tf.eye(4), indices=filled[1], segment_ids=filled[0][:, 0])

    assert lists(bags(["To be, or not?", "", "BE"])) == [[[0.5, 0.25, 0.25, 0], [0, 0, 0, 1], [0, 0, 1, 0]]]
    assert lists(bags(["to"])) == [[[0, 1, 0, 0]]]


def test_a_regex_takes_linear_time():
    assert not raw_ops.StaticRegexFullMatch(input="a" * 100_000, pattern="(a+)+b")


def test_malformed_unicode():
    text = "é".encode() + b"\xe8\xaa" + "\N{REPLACEMENT CHARACTER}".encode()
    decoded = raw_ops.UnicodeDecodeWithOffsets(input=[text, b""], input_encoding="UTF-8", replacement_char=63)
    assert lists(*decoded) == [[0, 3, 3], [0xE9, 63, 0xFFFD], [0, 2, 4]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="not valid UTF-8"):
        raw_ops.UnicodeDecode(input=text, input_encoding="UTF-8", errors="strict")


def parse(*serialized, default=()):
    return raw_ops.ParseExample(
        serialized=list(serialized), names=[], sparse_keys=["tags"], sparse_types=[tf.string], dense_keys=["x"],
        dense_defaults=[np.float32(default)], dense_shapes=[[2]],
    )  # fmt: skip


def example(**features):
    message = protos.Example()
    for name, fields in features.items():  # protobuf 5 takes no dict as the value of a map.
        message.features.feature[name].CopyFrom(type(message.features.feature[name])(**fields))
    return message.SerializeToString()


def test_parse_example():
    full = example(x={"float_list": {"value": [1, 2]}}, tags={"bytes_list": {"value": [b"a\0", b""]}})
    parsed = parse(example(), full, default=[8, 9])
    assert lists(*(part[0] for part in parsed)) == [[[1, 0], [1, 1]], [b"a\0", b""], [2, 2], [[8, 9], [1, 2]]]


@pytest.mark.parametrize(
    ("serialized", "message"),
    [
        (b"\xff\xff", "Could not parse"),
        (example(), "lacks the feature 'x'"),
        (example(x={"int64_list": {"value": [1, 2]}}), "should be float32"),
        (example(x={"float_list": {"value": [1]}}), "has 1 values of 'x'"),
    ],
)
def test_bad_example(serialized, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        parse(serialized)


def test_a_table_is_filled_once():
    table = raw_ops.AnonymousHashTable(key_dtype=tf.int64, value_dtype=tf.string)
    with pytest.raises(tf.errors.FailedPreconditionError, match="two values"):
        raw_ops.InitializeTableV2(table_handle=table, keys=np.array([1, 1]), values=["a", "b"])
    with pytest.raises(tf.errors.UnimplementedError):
        raw_ops.LookupTableInsertV2(table_handle=table, keys=np.array([1]), values=["a"])
    with pytest.raises(tf.errors.FailedPreconditionError, match="before it has been filled"):
        raw_ops.LookupTableFindV2(table_handle=table, keys=np.array([1]), default_value="")


def test_ragged_to_padded():
    def padded(splits):
        partitions = {"row_partition_tensors": [splits], "row_partition_types": ["ROW_SPLITS"]}
        return raw_ops.RaggedTensorToTensor(shape=[-1, 2], values=[1, 2, 3, 4], default_value=0, **partitions)

    assert lists(padded([0, 3, 3, 4])) == [[[1, 2], [0, 0], [4, 0]]]
    for splits in ([0, 5], [0, 3, 2], [1, 4]):
        with pytest.raises(tf.errors.InvalidArgumentError):
            padded(splits)


def test_a_tone_peaks_in_its_bin():
    tone = 0.5 * np.sin(2 * np.pi * 1000 / 16000 * np.arange(1600, dtype=np.float32))[:, None]
    wav = raw_ops.EncodeWav(audio=tone, sample_rate=16000)
    audio, rate = raw_ops.DecodeWav(contents=wav)
    np.testing.assert_allclose(audio, tone, atol=2**-15)
    power = raw_ops.AudioSpectrogram(input=audio, window_size=400, stride=160, magnitude_squared=True)
    assert np.argmax(power, -1).tolist() == [[1000 * 512 // 16000] * 8]
    assert raw_ops.Mfcc(spectrogram=power, sample_rate=rate).shape == (1, 8, 13)
    with pytest.raises(tf.errors.InvalidArgumentError, match="cut short"):
        raw_ops.DecodeWav(contents=wav.numpy()[:-9])


def test_decode_image():
    image = pytest.importorskip("PIL.Image")
    pixels, buffer = np.arange(18, dtype=np.uint8).reshape(2, 3, 3), io.BytesIO()
    image.fromarray(pixels).save(buffer, "PNG")
    np.testing.assert_array_equal(raw_ops.DecodeImage(contents=buffer.getvalue()), pixels, strict=True)
    for contents in (buffer.getvalue()[:45], b"P6 1 1 255 abc"):
        with pytest.raises(tf.errors.InvalidArgumentError):
            raw_ops.DecodeImage(contents=contents)


def test_beam_search_sums_over_alignments():
    # The likeliest path is two blanks, but three paths that spell the label outweigh it.
    inputs = {"inputs": np.log(np.float32([[[0.4, 0.6]]] * 2)), "sequence_length": [2]}
    assert lists(raw_ops.CTCGreedyDecoder(**inputs).decoded_values) == [[]]
    found = raw_ops.CTCBeamSearchDecoder(**inputs, beam_width=4, top_paths=2)
    assert lists(*found.decoded_values) == [[0], []]
    np.testing.assert_allclose(np.exp(found.log_probability), [[0.64, 0.36]], 1e-6)


def vocabulary(path, text):
    path.write_bytes(text)
    table = raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64)
    raw_ops.InitializeTableFromTextFileV2(table_handle=table, filename=str(path), key_index=-2, value_index=-1)
    return raw_ops.LookupTableFindV2(table_handle=table, keys=["a", "b"], default_value=np.int64(-1)).numpy().tolist()


def test_line_endings_of_a_vocabulary(tmp_path):
    for text in (b"a\nb", b"a\r\nb\r\n", b"a\nb\n\n\n"):
        assert vocabulary(tmp_path / "words", text) == [0, 1]
    for text, cause in ((b"a\rb\r", "carriage return"), (b"a\n\nb", "line 2")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            vocabulary(tmp_path / "words", text)


def test_ctc_loss_sums_over_alignments():
    # "a" comes of a-, -a and aa, where - is the blank. An item without labels has only --.
    logits = tf.math.log(tf.constant([[[0.4, 0.6]] * 2] * 2))
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = raw_ops.CTCLoss(inputs=logits, labels_indices=[[0, 0]], labels_values=[0], sequence_length=[2, 2]).loss
    np.testing.assert_allclose(np.exp(-loss), [0.64, 0.36], 1e-6)
    np.testing.assert_allclose(tape.gradient(loss, logits)[:, :, 0], [[0.4 - 0.4 / 0.64, 0.4]] * 2, 1e-5)


def test_ops_of_the_formats_are_raw_ops_from_the_start():
    program = "import tinflow as tf; print(tf.raw_ops.SerializeTensor(tensor=True).numpy().hex())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "080a1200220101"
