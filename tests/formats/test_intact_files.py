"""An intact file is never called corrupt. What tinflow lacks fails with its own error, and only when it is used."""

from contextlib import contextmanager

import numpy as np
import pytest

import tinflow as tf
from tests.formats import graphs
from tests.formats.test_tf1_signatures import save_and_load
from tinflow_runtime import protos
from tinflow_runtime.formats.files import read_model
from tinflow_runtime.formats.saved_model.structures import read_structure

DT_QINT8 = 11


@contextmanager
def edit_model(directory):
    model = read_model(f"{directory}/saved_model.pb")
    yield model.meta_graphs[0]
    tf.io.write_graph(model, directory, "saved_model.pb", as_text=False)


def describe_type(name, **fields):
    return {"type_spec_value": {"type_spec_class": "REGISTERED_TYPE_SPEC", "type_spec_class_name": name, **fields}}


@pytest.mark.parametrize(
    ("tensor_count", "type_spec", "expected"),
    [
        (0, describe_type("tfp.Distribution"), ()),
        (0, describe_type("tf.NoneTensorSpec"), None),
        (2, describe_type("tfp.Distribution"), (1, 2)),
        (50, describe_type("Wide", num_flat_components=50), tuple(range(1, 51))),
        (
            2,
            describe_type("Pair", type_state={"list_value": {"values": [{"tensor_spec_value": {"dtype": 3}}] * 2}}),
            (1, 2),
        ),
    ],
)
def test_registered_type_is_the_tuple_of_its_components(tmp_path, tensor_count, type_spec, expected):
    module = tf.Module()
    module.f = tf.function(lambda: [tf.constant(index) for index in range(tensor_count + 1)], input_signature=[])
    tf.saved_model.save(module, tmp_path, signatures={})
    structure = protos.StructuredValue(tuple_value={"values": [{"tensor_spec_value": {"dtype": 3}}, type_spec]})
    with edit_model(tmp_path) as graph:
        (trace,) = graph.object_graph_def.concrete_functions.values()
        trace.output_signature.CopyFrom(structure)
    model = tf.saved_model.load(tmp_path)
    assert model.f() == (0, expected)
    tf.saved_model.save(model, tmp_path)
    (trace,) = read_model(f"{tmp_path}/saved_model.pb").meta_graphs[0].object_graph_def.concrete_functions.values()
    assert trace.output_signature == structure


def test_components_that_cannot_be_attributed_are_unimplemented():
    structure = protos.StructuredValue(list_value={"values": [describe_type("First"), describe_type("Second")]})
    with pytest.raises(tf.errors.UnimplementedError, match=r"\['First', 'Second'\]"):
        read_structure(structure, tensor_count=4)


def test_unsupported_variable_fails_only_its_users(tmp_path):
    module = tf.Module()
    module.good, module.bad = tf.Variable(1.0), tf.Variable(2.0, name="bad")
    module.read_good = tf.function(lambda: module.good + 0, input_signature=[])
    module.read_bad = tf.function(lambda: module.bad + 0, input_signature=[])
    tf.saved_model.save(module, tmp_path)
    with edit_model(tmp_path) as graph:
        next(node for node in graph.object_graph_def.nodes if node.variable.name == "bad").variable.dtype = DT_QINT8
    model = tf.saved_model.load(tmp_path)
    assert model.read_good() == 1
    for use in (model.read_bad, lambda: model.bad.numpy(), lambda: tf.saved_model.save(model, tmp_path)):
        with pytest.raises(tf.errors.UnimplementedError, match=r"'bad'.*DT_QINT8"):
            use()


def test_invalid_asset_is_not_blamed_on_the_graph(tmp_path):
    (path := tmp_path / "vocabulary").write_text("a\n\nb\n")
    graph = graphs.GraphText()
    table = graph.add("table", "HashTableV2", key_dtype=tf.string, value_dtype=tf.int64)
    graph.add(
        "fill", "InitializeTableFromTextFileV2", table, graph.const("path", str(path)), key_index=-2, value_index=-1
    )
    save_and_load(tmp_path, graph)
    with edit_model(tmp_path) as meta_graph:
        meta_graph.collection_def["table_initializer"].node_list.value.append("fill")
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"line 2 of {path} is empty"):
        tf.saved_model.load(tmp_path)


def test_text_model_may_hold_any_message(tmp_path):
    unknown = "any_list { value { [type.googleapis.com/other.Message] { field: 1 } } }"
    text = str(graphs.tf1_saved_model(tmp_path))
    (tmp_path / "saved_model.pb").unlink()
    collection = f'collection_def {{ key: "other" value {{ {unknown} }} }}'
    (tmp_path / "saved_model.pbtxt").write_text(text.replace("saver_def {", collection + " saver_def {"))
    assert tf.saved_model.load(tmp_path).variables[0].numpy().tolist() == [2, 3]


def test_other_tensorflow_formats_are_named(tmp_path):
    meta_graph = graphs.tf1_saved_model(tmp_path).meta_graphs[0]
    (tmp_path / "model.meta").write_bytes(meta_graph.SerializeToString())
    with pytest.raises(tf.errors.InvalidArgumentError, match="is a MetaGraphDef"):
        read_model(f"{tmp_path}/model.meta")
    (tmp_path / "saved_model.pb").rename(tmp_path / "saved_model.cpb")
    assert tf.saved_model.contains_saved_model(tmp_path)
    with pytest.raises(tf.errors.UnimplementedError, match="chunked"):
        tf.saved_model.load(tmp_path)


def test_tensor_data_may_start_with_the_magic_number_of_another_format(tmp_path):
    value = np.frombuffer(b"\x1f\x8b\0\0", np.uint8)
    graphs.write_bundle(f"{tmp_path}/checkpoint", {"value": value})
    assert tf.train.load_variable(tmp_path / "checkpoint", "value").tolist() == value.tolist()
