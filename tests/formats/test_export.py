import numpy as np
import pytest

import tinflow as tf
from tests.formats.graphs import GraphText, recurrent_graph
from tinflow_runtime import protos
from tinflow_runtime.formats.exporter import graph_to_function
from tinflow_runtime.formats.files import read_model

placeholder = tf.compat.v1.placeholder


def reimported(graph_def):
    g = GraphText()
    g.message.ParseFromString(graph_def.SerializeToString())
    return g.session()


@pytest.mark.parametrize("as_text", [False, True])
def test_a_converted_graph_survives_a_file(tmp_path, as_text):
    path = tf.io.write_graph(recurrent_graph().session().graph, tmp_path / "new", "graph", as_text)
    assert reimported(read_model(path)).run("sums:0", {"x:0": [1, -2]}).tolist() == [1, -3]


def test_a_traced_graph_is_a_graph_def():
    @tf.function
    def function(x):
        parts = tf.split(tf.nn.leaky_relu(x, alpha=2), 2)
        for _ in tf.range(3):
            x = tf.concat(parts[::-1], 0) + x
        return tf.identity(x, name="y")

    concrete = function.get_concrete_function(tf.TensorSpec([4], name="x"))
    x = np.float32([1, -2, 3, -4])
    graph_def = concrete.graph.as_graph_def(add_shapes=True)
    np.testing.assert_array_equal(reimported(graph_def).run("y:0", {"x:0": x}), function(x))
    assert graph_def.node[0].attr["_output_shapes"].list.shape[0].dim[0].size == 4


def test_effects_keep_their_order_in_a_function_def():
    v = tf.Variable(1.0)

    @tf.function
    def function():
        before = v.read_value()
        v.assign(2.0)
        return before, v.read_value()

    definition = function.get_concrete_function().function_def
    first, write, second = (node for node in definition.node_def if node.op.endswith("VariableOp"))
    assert (f"^{first.name}" in write.input, f"^{write.name}" in second.input) == (True, True)
    assert dict(definition.control_ret) == {write.name: write.name}


@pytest.fixture
def parts():
    with tf.Graph().as_default() as graph:
        x = placeholder(tf.float32, name="My/Input")
        a, b = tf.unstack(x, 2, name="pair")
        yield graph, x, a, b, tf.subtract(a, b, name="y")


def test_graph_to_function(parts):
    graph, x, _, _, y = parts
    definition = graph_to_function(graph, "f", [x], [y, y, x])
    assert [argument.name for argument in definition.signature.input_arg] == ["my_input"]
    assert [definition.ret[output.name] for output in definition.signature.output_arg] == ["y:z:0", "y:z:0", "my_input"]
    assert list(definition.node_def[1].input) == ["pair:output:0", "pair:output:1"]
    g = GraphText()
    g.message.library.function.append(protos.FunctionDef.FromString(definition.SerializeToString()))
    g.add("call", "f", g.const("x", [5.0, 2.0]))
    assert g.session().run("call:1") == 3
    names = {
        graph_to_function(graph, "f", [x], outputs, append_hash=True).signature.name for outputs in ([y], [y], [x])
    }
    assert len(names) == 2


def test_graph_to_function_with_a_body(parts):
    graph, x, a, b, y = parts
    definition = graph_to_function(graph, "f", [a, b], [y], ["out"], control_outputs=[y.op], body=[y.op])
    assert (dict(definition.ret), list(definition.signature.control_output)) == ({"out": "y:z:0"}, ["y"])
    assert not graph_to_function(graph, "f", [x], [x], body=[]).node_def
    for inputs, options in (
        ([x, x], {}),
        ([a, b], {}),
        ([a], {"body": [y.op]}),
        ([x], {"body": []}),
        ([x], {"output_names": ["Bad"]}),
        ([x], {"output_names": ["a", "b"]}),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            graph_to_function(graph, "f", inputs, [y], **options)
