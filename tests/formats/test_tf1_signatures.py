"""TF1 SavedModels without a saver, and signatures whose inputs and outputs are not dense tensors."""

import numpy as np
import pytest

import tinflow as tf
from tests.formats.graphs import GraphText, recurrent_graph
from tinflow_runtime import protos
from tinflow_runtime.formats.checkpoints.bundle import write_bundle

SPARSE = {"coo_sparse": {"indices_tensor_name": "i:0", "values_tensor_name": "v:0", "dense_shape_tensor_name": "s:0"}}


def save_and_load(directory, graph, inputs=(), outputs=(), **collections):
    model = protos.SavedModel(saved_model_schema_version=1)
    meta_graph = model.meta_graphs.add(graph_def=graph.message)
    signature = meta_graph.signature_def["default"]
    for tensors, descriptions in (signature.inputs, inputs), (signature.outputs, outputs):
        for key, fields in dict(descriptions).items():  # protobuf 5 takes no dict as the value of a map.
            tensors[key].CopyFrom(type(tensors[key])(**fields))
    for name, definitions in collections.items():
        values = [protos.VariableDef(**definition).SerializeToString() for definition in definitions]
        meta_graph.collection_def[name].bytes_list.value.extend(values)
    tf.io.write_graph(model, directory, "saved_model.pb", as_text=False)
    return tf.saved_model.load(directory)


def describe_composite(type_spec_class, *names):
    components = [{"name": f"{name}:0"} for name in names]
    return {"composite_tensor": {"type_spec": {"type_spec_class": type_spec_class}, "components": components}}


def build_component_graph():
    graph = GraphText()
    for name, dtype in (("i", tf.int64), ("v", tf.float32), ("s", tf.int64)):
        graph.placeholder(name, dtype)
    return graph


def test_variables_are_restored_without_a_saver(tmp_path):
    graph, attrs = GraphText(), {"dtype": tf.float32, "shape": tf.TensorShape([2])}
    graph.add("read", "ReadVariableOp", graph.add("resource", "VarHandleOp", **attrs), dtype=tf.float32)
    names = [graph.add(name, "VariableV2", **attrs) for name in ("reference", "whole/part_0", "whole/part_1", "local")]
    graph.add("initialize", "Assign", "local", graph.const("initial", [9.0, 10.0]))
    graph.add("y", "Pack", "read", *names)
    arrays = {"resource": [1, 2], "reference": [3, 4], "whole": [5, 6, 7, 8]}
    write_bundle(f"{tmp_path}/variables/variables", {name: np.float32(values) for name, values in arrays.items()})
    variables = [{"variable_name": "resource:0"}, {"variable_name": "reference:0"}]
    for index in range(2):
        partition = {"full_name": "whole", "full_shape": [4], "var_offset": [2 * index], "var_shape": [2]}
        variables.append({"variable_name": f"whole/part_{index}:0", "save_slice_info_def": partition})
    local_variables = [{"variable_name": "local:0", "initializer_name": "initialize"}]
    model = save_and_load(
        tmp_path, graph, outputs={"y": {"name": "y:0"}}, variables=variables, local_variables=local_variables
    )
    assert model.signatures["default"]()["y"].numpy().ravel().tolist() == list(range(1, 11))
    assert len(model.variables) == 5
    (tmp_path / "variables/variables.index").unlink()
    with pytest.raises(tf.errors.NotFoundError, match=r"has variables, but .*variables\.index does not exist"):
        tf.saved_model.load(tmp_path)


@pytest.mark.parametrize("info", [SPARSE, describe_composite("SPARSE_TENSOR_SPEC", "i", "v", "s")])
def test_sparse_components_have_tensorflow_names(tmp_path, info):
    signature = save_and_load(tmp_path, build_component_graph(), {"x": info}, {"y": info}).signatures["default"]
    y = signature(x_indices=np.int64([[1]]), x_values=np.float32([5]), x_dense_shape=np.int64([3]))["y"]
    assert [x.numpy().tolist() for x in (y.indices, y.values, y.dense_shape)] == [[[1]], [5], [3]]


@pytest.mark.parametrize("names", [["v"], ["v", "s"]])
def test_other_components_are_numbered(tmp_path, names):
    inputs, outputs = {"x": describe_composite("RAGGED_TENSOR_SPEC", *names)}, {"y": {"name": "v:0"}}
    signature = save_and_load(tmp_path, build_component_graph(), inputs, outputs).signatures["default"]
    arguments = dict(
        zip(["x_component_0", "x_component_1"], [np.float32([5]), np.int64([0, 1])][: len(names)], strict=False)
    )
    assert signature(**arguments)["y"] == 5


def test_output_that_names_an_operation_runs_it(tmp_path):
    graph = GraphText()
    graph.add("counter", "VariableV2", dtype=tf.int32, shape=tf.TensorShape([]))
    graph.add("step", "NoOp", "^" + graph.add("assign", "Assign", "counter", graph.const("seven", 7)))
    model = save_and_load(tmp_path, graph, outputs={"train": {"name": "step"}})
    assert model.signatures["default"]() == {"train": None}
    assert model.prune([], "counter:0")() == 7


@pytest.mark.parametrize(("fetch", "message"), [("total:0", "inside a loop"), ("sums:3", "no tensor named 'sums:3'")])
def test_invalid_fetch_is_not_reported_as_corruption(tmp_path, fetch, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        save_and_load(tmp_path, recurrent_graph()).prune("x:0", ["sums:0", fetch])


def test_dead_side_of_a_switch_has_no_value(tmp_path):
    graph = GraphText()
    graph.add("switch", "Switch", graph.const("x", 2.0), graph.placeholder("predicate", tf.bool))
    function = save_and_load(tmp_path, graph).prune("predicate:0", "switch:1")
    assert function(tf.constant(True)) == 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="dead side"):
        function(tf.constant(False))
