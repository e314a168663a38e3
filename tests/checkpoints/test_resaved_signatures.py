"""A loaded model can be saved again when its signatures return something other than dense tensors."""

import numpy as np
import pytest

import tinflow as tf
from tests.formats.graphs import GraphText
from tests.formats.test_tf1_signatures import SPARSE, build_component_graph, describe_composite, save_and_load


def resave_twice(model, directory):
    for name in ("first", "second"):
        tf.saved_model.save(model, directory / name)
        model = tf.saved_model.load(directory / name)
    return model


@pytest.mark.parametrize(
    ("info", "expected"),
    [(SPARSE, [[[1]], [5], [0, 1]]), (describe_composite("RAGGED_TENSOR_SPEC", "v", "s"), [[5], [0, 1]])],
    ids=["sparse", "ragged"],
)
def test_composite_output_keeps_its_components(tmp_path, info, expected):
    model = save_and_load(tmp_path, build_component_graph(), {"x": SPARSE}, {"y": info, "z": {"name": "v:0"}})
    arguments = {"x_indices": np.int64([[1]]), "x_values": np.float32([5]), "x_dense_shape": np.int64([0, 1])}
    outputs = resave_twice(model, tmp_path).signatures["default"](**arguments)
    assert type(outputs["y"]) is type(model.signatures["default"](**arguments)["y"])
    assert [component.numpy().tolist() for component in outputs["y"]] == expected
    assert outputs["z"].numpy().tolist() == [5]


def test_output_that_names_an_operation_still_runs_it(tmp_path):
    graph = GraphText()
    graph.add("counter", "VariableV2", dtype=tf.int32, shape=tf.TensorShape([]))
    graph.add("step", "NoOp", "^" + graph.add("assign", "Assign", "counter", graph.const("seven", 7)))
    model = save_and_load(tmp_path, graph, outputs={"train": {"name": "step"}})
    model.signatures["default"]()
    model.counter = model.prune([], "counter:0")
    model = resave_twice(model, tmp_path)
    assert model.signatures["default"]() == {"train": None}
    assert model.counter() == 7
