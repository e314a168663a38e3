import numpy as np
import pytest
from google.protobuf import text_format

import tinflow as tf
from tests.formats.graphs import GraphText
from tinflow_runtime.formats.importer import ImportOptions, add_function, import_graph

Session, placeholder = tf.compat.v1.Session, tf.compat.v1.placeholder


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


def negation():
    g = GraphText()
    g.add("y", "Neg", "x", "^first")  # Before its inputs, as files may have it.
    g.placeholder("x")
    g.add("first", "NoOp")
    return g.message


def test_prefixes_and_clashing_names_are_numbered(graph):
    for name in (None, None, "", ""):
        tf.graph_util.import_graph_def(negation(), name=name)
    assert [name for name in graph.nodes if "y" in name] == ["import/y", "import_1/y", "y", "y_1"]
    assert graph.get_operation_by_name("y_1").inputs[0].name == "x_1:0"


def test_input_map_and_return_elements(graph):
    given, before = tf.constant([1.0, 2.0]), placeholder(tf.int32).op
    mapping = {"x:0": given, "^first": before}
    y, x, source = tf.graph_util.import_graph_def(negation(), mapping, ["y:0", "x:0", "x"])
    assert (x, source.type, y.shape, y.op.control_inputs) == (given, "Placeholder", [2], (before,))
    assert Session().run(y, {before.outputs[0]: 0}).tolist() == [-1, -2]


def test_options_without_a_python_name(graph):
    first = placeholder(tf.int32, name="taken/a").op
    message = negation()
    message.node[0].device = "/cpu:1"
    with pytest.raises(tf.errors.InvalidArgumentError, match="prefix"):
        import_graph(graph, message, ImportOptions(prefix="taken"))
    options = ImportOptions(
        prefix="taken",
        uniquify_prefix=True,
        input_map={"absent:0": first.outputs[0], "x:3": first.outputs[0]},
        control_dependencies=[first],
        default_device="/cpu:0",
        return_operations=["y", "x"],
    )
    _, (y, x), missing = import_graph(graph, message, options)
    assert (y.name, y.device, x.device, x.control_inputs) == ("taken_1/y", "/cpu:1", "/cpu:0", (first,))
    assert missing == ["absent:0", "x:3"]
    import_graph(graph, message, ImportOptions())
    with pytest.raises(tf.errors.InvalidArgumentError, match="already has a node"):
        import_graph(graph, message, ImportOptions())


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('node {name: "x" op: "NoOp"}', {}, "two nodes are named 'x'"),
        ('node {name: "z" op: "Neg" input: "absent"}', {}, "unknown input"),
        ('node {name: "z" op: "Neg" input: "x:1"}', {}, "x:1"),
        ('node {name: "a" op: "Neg" input: "b"} node {name: "b" op: "Neg" input: "a"}', {}, "cycle"),
        ('node {name: "bad name" op: "NoOp"}', {}, "not a valid node name"),
        ("versions {min_consumer: 100000}", {}, "min_consumer"),
        ("", {"return_elements": ["absent"]}, "absent"),
        ("", {"return_elements": ["y:1"]}, "y:1"),
        ("", {"input_map": {"absent:0": 1.0}}, "absent"),
        ("", {"input_map": {"x:0": 1}}, "float32.*int32"),
        ('node {name: "z" op: "MatMul" input: ["x", "x"]}', {"input_map": {"x": np.ones((2, 3), "f")}}, "MatMul"),
    ],
)
def test_a_failed_import_changes_nothing(graph, text, options, cause):
    message = negation()
    text_format.Merge(text + ' library {function {signature {name: "f"}}}', message)
    with pytest.raises(ValueError, match=cause):
        tf.graph_util.import_graph_def(message, **options)
    assert (graph.nodes, graph.library) == ({}, {})
    assert tf.graph_util.import_graph_def(negation(), return_elements=["y"])[0].name == "import/y"


def test_unknown_ops_fail_together_and_only_when_needed():
    g = GraphText()
    g.add("decoded", "DecodeHologram", g.add("queue", "HologramQueue"), flavour="mint")
    g.add("y", "Neg", "decoded:1", T=tf.int64)
    session = g.session()
    assert session.run("y:0", {"decoded:1": [4]}).dtype == np.int64
    with pytest.raises(tf.errors.NotFoundError, match="DecodeHologram, HologramQueue"):
        session.run("y:0")
    assert session.graph_def.node[1] == g.message.node[1]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("dtype: DT_FLOAT float_val: [1, 2]", np.float32([1, 2, 2])),
        ("dtype: DT_INT64", np.int64([0, 0, 0])),
        ("dtype: DT_HALF half_val: 15360", np.float16([1, 1, 1])),
        ("dtype: DT_COMPLEX64 scomplex_val: [1, 2]", np.complex64([1 + 2j] * 3)),
        ("dtype: DT_INT8 int_val: [-1, 2, 3]", np.int8([-1, 2, 3])),
        ("dtype: DT_UINT64 uint64_val: [18446744073709551615, 1]", np.uint64([2**64 - 1, 1, 1])),
        ("dtype: DT_INT64 int64_val: [9007199254740993]", np.int64([2**53 + 1] * 3)),
        ('dtype: DT_STRING string_val: "a"', np.array([b"a"] * 3, object)),
        (r'dtype: DT_STRING tensor_content: "\001\000\002abc"', np.array([b"a", b"", b"bc"], object)),
        (r'dtype: DT_BOOL tensor_content: "\000\001\007"', np.array([False, True, True])),
    ],
)
def test_constants(fields, expected):
    g = GraphText()
    g.const("c", expected)
    tensor = g.message.node[0].attr["value"].tensor
    tensor.Clear()
    text_format.Parse(fields + " tensor_shape {dim {size: 3}}", tensor)
    np.testing.assert_array_equal(g.session().run("c:0"), expected, strict=True)


@pytest.mark.parametrize(("producer", "shape"), [(21, None), (22, [])])
def test_an_empty_placeholder_shape_once_meant_unknown(producer, shape):
    g = GraphText(producer)
    g.placeholder("x", shape=[])
    assert g.session().graph.get_tensor_by_name("x:0").shape == shape


def test_library_functions_run_as_ops_and_are_kept(graph):
    g = GraphText()
    g.function("inner", ("Neg", "x"))
    g.function("outer", ("inner", "x"), ("Exp", "n0:y:0"))
    g.function("unused", ("CudnnRNN", "x"))
    g.add("y", "outer", g.placeholder("x"))
    for _ in range(2):
        tf.graph_util.import_graph_def(g.message, name="")
    assert Session().run("y:0", {"x:0": 2.0}) == pytest.approx(np.exp(-2))
    assert graph.as_graph_def().library == g.message.library
    for name, cause in (("inner", "different function"), ("Neg", "name of an op")):
        g.function(name, ("Abs", "x"))
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            add_function(graph, g.message.library.function[-1])


def test_an_imported_graph_is_differentiable_inside_a_function():
    @tf.function
    def imported(x):
        return tf.graph_util.import_graph_def(negation(), {"x": x * x}, ["y:0"])[0]

    x = tf.constant(3.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = imported(x)
    assert (float(y), float(tape.gradient(y, x))) == (-9, -6)


def test_fields_that_we_do_not_know_survive():
    data = negation().SerializeToString() + b"\xf8\x06\x2a"
    assert tf.compat.v1.GraphDef.FromString(data).SerializeToString().endswith(b"\xf8\x06\x2a")
