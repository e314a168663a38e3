"""Models that prepare their inputs with feature columns, `tf.strings`, `tf.ragged` or `tf.sparse` load and agree."""

import pytest
import tensorflow as tf

import tinflow

from .harness import assert_same

TEXTS = ["The quick, brown fox", "", "naïve café 語", "a b a"]
columns = tf.feature_column


def _feature_columns(folder):
    vocabulary = folder / "words.txt"
    vocabulary.write_text("a\nb\nc\n")
    number = columns.numeric_column("x", default_value=0.5)
    buckets = columns.bucketized_column(number, [0.0, 1.0])
    listed = columns.categorical_column_with_vocabulary_list("word", ["a", "b"], num_oov_buckets=2)
    categories = [
        listed,
        columns.categorical_column_with_vocabulary_file("word", str(vocabulary), default_value=0),
        columns.categorical_column_with_hash_bucket("id", 7, tf.int64),
        columns.categorical_column_with_identity("id", 5, default_value=0),
        columns.crossed_column([buckets, "word"], 11),
        columns.weighted_categorical_column(listed, "weight"),
    ]
    for index, category in enumerate(categories):
        embedding = columns.embedding_column(category, 3, ("mean", "sum", "sqrtn")[index % 3], max_norm=1.0)
        yield [number, buckets, embedding, columns.indicator_column(category)]


def _example(x, words):
    lists = {
        "x": {"float_list": {"value": [x]}},
        "word": {"bytes_list": {"value": words}},
        "id": {"int64_list": {"value": [3 * i for i in range(len(words))]}},
        "weight": {"float_list": {"value": [1.5 + i for i in range(len(words))]}},
    }
    return tf.train.Example(features={"feature": lists}).SerializeToString()


def test_feature_columns(tmp_path):
    v1, folder = tf.compat.v1, str(tmp_path / "model")
    examples = [_example(-1, [b"a", b"z", b"c"]), _example(0.5, []), _example(3, [b"b"])]
    with tf.Graph().as_default(), v1.Session() as session:
        serialized, outputs = v1.placeholder(tf.string, [None]), {}
        for index, group in enumerate(_feature_columns(tmp_path)):
            features = tf.io.parse_example(serialized, columns.make_parse_example_spec(group))
            outputs[f"dense{index}"] = v1.feature_column.input_layer(features, group)
            outputs[f"linear{index}"] = v1.feature_column.linear_model(features, [group[3].categorical_column], 2)
        session.run([v.assign(tf.random.stateless_normal(v.shape, [1, 2])) for v in v1.global_variables()])
        session.run(v1.tables_initializer())
        expected = session.run(outputs, {serialized: examples})
        v1.saved_model.simple_save(session, folder, {"examples": serialized}, outputs)
    found = tinflow.saved_model.load(folder).signatures["serving_default"](examples=tinflow.constant(examples))
    assert_same(found, {key: tf.constant(value) for key, value in expected.items()})


def _words(text):
    return tf.strings.split(text)


def _lengths(text):
    return tf.cast(tf.strings.length(_words(text)), tf.float32)


PROGRAMS = {
    "characters": lambda text: [
        tf.strings.unicode_split(_words(text), "UTF-8").flat_values,
        tf.strings.unicode_encode(tf.strings.unicode_decode(text, "UTF-8") + 1, "UTF-8"),
        tf.strings.bytes_split(text).to_tensor("?", shape=[None, 5]),
    ],
    "joins": lambda text: [
        tf.strings.reduce_join(tf.strings.ngrams(_words(text), [1, 2]), 1, separator="|"),
        tf.strings.join([text, tf.strings.as_string(tf.strings.length(text))]),
    ],
    "ragged_rows": lambda text: [
        tf.concat([_words(text)[:, :2], tf.gather(_words(text), tf.argsort(tf.strings.length(text)))], 1).to_tensor(),
        tf.ragged.boolean_mask(_words(text), _lengths(text) > 1).to_tensor(),
        tf.reduce_sum(_lengths(text), 1),
        tf.reverse(_lengths(text), [1]).to_tensor(),
        tf.RaggedTensor.from_tensor(_words(text).to_tensor(), padding="").row_lengths(),
    ],
    "ragged_map": lambda text: [
        tf.map_fn(tf.reduce_sum, _lengths(text), fn_output_signature=tf.float32),
        tf.map_fn(tf.cumsum, _lengths(text)).to_tensor(),
    ],
    "sparse": lambda text: [
        tf.sparse.to_dense(tf.sparse.softmax(_lengths(text).to_sparse())),
        tf.sparse.to_dense(tf.sparse.transpose(_lengths(text).to_sparse())),
        tf.sparse.to_dense(tf.sparse.split(_lengths(text).to_sparse(), 2, 1)[1]),
        tf.sparse.reduce_max(_lengths(text).to_sparse(), 1),
    ],
    "ctc": lambda text: [
        tf.sparse.to_dense(
            decode(tf.random.stateless_normal([9, tf.size(text), 5], [1, 2]), tf.strings.length(text) % 9)[0][0]
        )
        for decode in (tf.nn.ctc_greedy_decoder, tf.nn.ctc_beam_search_decoder)
    ],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, tmp_path):
    module = tf.Module()
    module.run = tf.function(PROGRAMS[name], input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    tf.saved_model.save(module, str(tmp_path))
    loaded = tinflow.saved_model.load(str(tmp_path))
    for texts in (TEXTS, TEXTS[:1]):
        assert_same(loaded.run(tinflow.constant(texts)), module.run(tf.constant(texts)))
