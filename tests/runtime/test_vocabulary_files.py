"""InitializeTableFromTextFileV2. The expected values are TensorFlow's."""

import pytest

import tinflow as tf


def read_table(path, content, value_dtype=tf.int64, **attrs):
    path.write_bytes(content)
    table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=value_dtype)
    attrs = {"key_index": -2, "value_index": -1, **attrs}
    tf.raw_ops.InitializeTableFromTextFileV2(table_handle=table, filename=str(path), **attrs)
    keys, values = tf.raw_ops.LookupTableExportV2(table_handle=table, Tkeys=tf.string, Tvalues=value_dtype)
    return dict(zip(keys.numpy().tolist(), values.numpy().tolist(), strict=True))


@pytest.mark.parametrize(
    ("content", "tokens"),
    [
        (b"a\rb\nc\n", [b"a\rb", b"c"]),
        (b"a\rb", [b"a\rb"]),
        (b"\ra\r\r\nb\r", [b"\ra\r", b"b"]),
        (b"a\n\r\r\n", [b"a", b"\r"]),
        (b"a\x0bb\x0cc\x85 \n", [b"a\x0bb\x0cc\x85 "]),
    ],
)
def test_only_lf_and_crlf_end_a_token(tmp_path, content, tokens):
    assert read_table(tmp_path / "tokens", content) == {token: index for index, token in enumerate(tokens)}


@pytest.mark.parametrize(
    ("content", "attrs", "error_type", "message"),
    [
        (b"", {}, tf.errors.OutOfRangeError, "is empty"),
        (b"a\n", {"vocab_size": 0}, tf.errors.OutOfRangeError, "vocab_size is 0"),
        (b"\r\n\n", {}, tf.errors.InvalidArgumentError, "is empty"),
        (b"a\n", {"vocab_size": -2}, tf.errors.InvalidArgumentError, "vocab_size=-2"),
        (b"a\n", {"key_index": -3}, tf.errors.InvalidArgumentError, "key_index=-3"),
        (b"a\n", {"delimiter": "::"}, tf.errors.InvalidArgumentError, "one byte"),
        (b"a\n", {"value_dtype": tf.string}, tf.errors.InvalidArgumentError, "int64, got string"),
        (b"a\t1\nb\tx\n", {"value_index": 1}, tf.errors.InvalidArgumentError, "line 2"),
    ],
)
def test_invalid_vocabulary_is_refused(tmp_path, content, attrs, error_type, message):
    with pytest.raises(error_type, match=message):
        read_table(tmp_path / "tokens", content, **attrs)


@pytest.mark.parametrize(("dtype", "expected"), [(tf.int32, 6), (tf.int64, 1)])
def test_offset_applies_to_int32_columns_only(tmp_path, dtype, expected):
    assert read_table(tmp_path / "tokens", b"a\t1\n", dtype, key_index=0, value_index=1, offset=5) == {b"a": expected}
