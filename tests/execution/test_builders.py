import pytest

import tinflow as tf
from tinflow import runtime
from tinflow_runtime.execution import op_builder

from .conftest import CPU0, CPU1

errors = tf.errors
IA, FP = errors.InvalidArgumentError, errors.FailedPreconditionError


def traced(name, body, *shapes):
    with runtime.engines.create_function(name) as context:
        outputs = [body(*[context.add_parameter(tf.float32, shape) for shape in shapes])]
    return context.finalize(outputs)


def test_the_builder_is_reused(context, monkeypatch):
    op = context.operation("MatMul", "GPU").add_input([[1.0, 2.0]]).add_input([[3.0, 4.0]])
    assert op.device == "/device:GPU:*"
    assert op.set_attr("transpose_b", True).execute()[0].numpy() == 11
    assert op.device == CPU0
    assert op.set_device("/job:localhost").set_device("cpu:1").device == "/device:CPU:1"
    monkeypatch.setattr(op_builder, "as_spec", None)
    op.reset("AddN", "cpu:1")
    assert (op.inputs, op.attrs) == ([], {})
    (result,) = op.add_input_list([2.0]).set_attr("N", 1).set_attr("T", tf.float32).execute()
    assert (result.numpy(), result.device, op.device) == (2, CPU1, CPU1)


def test_every_kind_of_attr(context):
    def run(name, *inputs, **attrs):
        op = context.operation(name).add_attrs(attrs)
        for value in inputs:
            (op.add_input_list if isinstance(value, tuple) else op.add_input)(value)
        return op.execute()[0].numpy().tolist()

    assert run("Const", value=tf.constant([1, 2]), dtype=tf.int32) == [1, 2]
    assert run("EnsureShape", [1], shape=tf.TensorShape([None])) == run("EnsureShape", [1], shape=tf.TensorShape(None))
    assert run("Squeeze", [[1]], squeeze_dims=[0]) == [1]
    assert run("CheckNumerics", 1.0, message=b"text") == 1
    assert run("ApproximateEqual", 1.0, 1.4, tolerance=0.5)
    assert run("Pack", (1, 2), axis=0) == [1, 2]
    assert run("PartitionedCall", (2.0,), f=traced("negate", tf.negative, []), Tout=[tf.float32]) == -2


def test_added_attrs_do_not_overwrite(context):
    other = context.operation("MatMul").add_attrs({"transpose_a": True, "transpose_b": True})
    op = context.operation("MatMul").set_attr("transpose_a", False).add_attrs(other)
    assert op.attrs == {"transpose_a": False, "transpose_b": True}


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "message"),
    [("Neg", [1], {"nonsense": 1}, "no attr"), ("Cast", [1], {}, "missing"), ("Sqrt", [1], {}, "cannot be int32"),
     ("AddV2", [1, 1.0], {}, "never promoted"), ("AddN", [1], {}, "the list"), ("AddV2", [1], {}, "takes"),
     ("Neg", [1], {"T": tf.float32}, "inputs say")],
)  # fmt: skip
def test_a_bad_call_is_invalid(context, name, inputs, attrs, message):
    op = context.operation(name).add_attrs(attrs)
    for value in inputs:
        op.add_input(value)
    with pytest.raises(IA, match=message):
        op.execute()


def test_a_context_counts_the_additions_of_a_function(context):
    with pytest.raises(errors.NotFoundError):
        context.operation("scale")
    for _ in range(2):
        context.functions.add(traced("scale", lambda x: x * 2, [None]))
    for bad in (traced("scale", lambda x: x * 3, [None]), traced("MatMul", tf.negative, [])):
        with pytest.raises(IA):
            context.functions.add(bad)
    context.functions.remove("scale")
    op = context.operation("scale").add_input([1.0, 2.0])
    for bad in ([1], 1.0):
        with pytest.raises(IA):
            context.operation("scale").add_input(bad).execute()
    context.functions.remove("scale")
    assert op.execute()[0].numpy().tolist() == [2, 4]
    with pytest.raises(IA):
        context.functions.remove("scale")


def test_a_function_has_at_most_one_gradient_function(context):
    function, gradient = traced("f", tf.negative, []), traced("df", lambda x, g: 10 * x + g, [], [])
    with pytest.raises(IA, match="must take"):
        context.functions.add(function, function)
    for given in (None, gradient, gradient, None):
        context.functions.add(function, given)
    with pytest.raises(IA, match="already has"):
        context.functions.add(function, traced("other", tf.add, [], []))
    x = tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        (y,) = context.operation("f").add_input(x).execute()
    assert (y.numpy(), tape.gradient(y, x).numpy()) == (-2, 21)


def test_a_part_of_a_graph_runs_as_an_op_in_a_context_and_in_another_graph(context, graph):
    with tf.Graph().as_default() as source:
        x = tf.compat.v1.placeholder(tf.float32, name="x")
        y = tf.square(x) + 1
    definition = runtime.graph_to_function(source, "lifted", [x], [y, x])
    function = runtime.function_from_def(type(definition).FromString(definition.SerializeToString()))
    context.functions.add(function)
    context.functions.add(runtime.function_from_def(definition))
    assert [result.numpy() for result in context.operation("lifted").add_input(3.0).execute()] == [10, 3]
    runtime.functions_of(graph).add(function)
    runtime.NodeBuilder(graph, "lifted", "call").add_input(graph.get_tensor_by_name("c:0")).finish()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(graph.as_graph_def(), name="")
        assert session.run("call:0", {"c:0": [2.0]}).tolist() == [5]


def test_control_outputs_always_run_and_control_inputs_stay_inside(context):
    calls = []
    with tf.Graph().as_default() as source:
        x, outside = tf.compat.v1.placeholder(tf.float32, name="A/b"), tf.constant(0)
        twin = tf.compat.v1.placeholder(tf.float32, name="a_b")
        effect = tf.numpy_function(lambda: calls.append(1) or 0.0, [], tf.float32).op
        with tf.control_dependencies([outside]):
            y = tf.negative(x)
    with pytest.raises(IA, match="neither in the body"):
        runtime.graph_to_function(source, "f", [x], [y], body=[y.op])
    definition = runtime.graph_to_function(source, "f", [x, twin], [x], control_outputs=[effect], body=[effect])
    assert [argument.name for argument in definition.signature.input_arg] == ["a_b", "a_b_1"]
    context.functions.add(runtime.function_from_def(definition))
    context.operation("f").add_input(1.0).add_input(2.0).execute()
    assert calls == [1]


def test_a_session_runs_each_needed_node_once_and_sees_later_nodes():
    calls = []
    with tf.Graph().as_default() as source:
        x = tf.compat.v1.placeholder(tf.float32, [])
        shared, unneeded = (tf.numpy_function(lambda x: calls.append(x) or x, [y], tf.float32) for y in (x, -x))
    session = tf.compat.v1.Session(graph=source)
    with source.as_default():
        assert session.run([shared + 1, shared * 2], {x: 3}) == [4, 6]
    assert calls == [3]
    with pytest.raises(IA, match="feed"):
        session.run(unneeded)


@pytest.fixture
def graph():
    made = tf.Graph()
    for name, shape in (("a", [2, None]), ("b", [3, 3]), ("c", None)):
        attrs = {"dtype": tf.float32, "shape": tf.TensorShape(shape)}
        runtime.NodeBuilder(made, "Placeholder", name).add_attrs(attrs).finish()
    return made


def test_a_description_becomes_a_node(graph):
    a, b, c = (graph.get_tensor_by_name(f"{name}:0") for name in "abc")
    builder = runtime.NodeBuilder(graph, "MatMul", "x/y").add_input(a).add_input(b).set_device("cpu:1")
    with graph.name_scope("ignored"):
        node = builder.add_control_input(c.op).set_attr("transpose_b", True).finish()
    assert (node.name, node.device, list(node.control_inputs)) == ("x/y", "/device:CPU:1", [c.op])
    assert (node.outputs[0].name, node.outputs[0].shape) == ("x/y:0", (2, 3))
    assert runtime.NodeBuilder(graph, "Neg", "n").add_input(c).finish().outputs[0].shape.rank is None
    with pytest.raises(FP, match="spent"):
        builder.finish()


@pytest.mark.parametrize(
    ("op", "name"), [("AddV2", "sum"), ("MatMul", "a"), ("MatMul", "_x"), ("MatMul", "x y"), ("MatMul", "")]
)
def test_a_failed_finish_leaves_the_graph_untouched(graph, op, name):
    builder = runtime.NodeBuilder(graph, op, name)
    builder.add_input(graph.get_tensor_by_name("a:0")).add_input(graph.get_tensor_by_name("b:0"))
    with pytest.raises(IA):
        builder.finish()
    assert (list(graph.nodes), graph.unique_name("sum")) == (["a", "b", "c"], "sum")
    with pytest.raises(FP, match="spent"):
        builder.set_attr("transpose_a", True)


def test_the_graphs_own_rules(graph):
    a, b = graph.get_tensor_by_name("a:0"), graph.get_tensor_by_name("b:0")
    with graph.as_default():
        assert [tf.negative(a, name=name).op.name for name in ("A", "A", "exact/")] == ["A_1", "A_2", "exact"]
        with pytest.raises(ValueError, match="shapes"):
            a + b
        assert (tf.get_static_value(tf.shape(b)).tolist(), tf.get_static_value(-a)) == ([3, 3], None)
    a.set_shape([None, 2])
    assert a.shape == (2, 2)
    with pytest.raises(ValueError, match="not compatible"):
        a.set_shape([3, 2])
    with tf.Graph().as_default() as other, pytest.raises(ValueError, match="same graph"):
        tf.negative(a)
    with pytest.raises(IA):
        runtime.NodeBuilder(other, "Neg", "n").add_input(a)
    graph.finalize()
    with graph.as_default(), pytest.raises(RuntimeError):
        tf.negative(a)
    with pytest.raises(FP):
        runtime.NodeBuilder(graph, "NoOp", "n").finish()


def model(context, x):
    """Written once, for every kind of context."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        (square,) = context.operation("Mul").add_input(x).add_input(x).execute()
        y = tf.sin(square)
    return [y, tape.gradient(y, x)]


def test_the_same_model_and_gradient_run_eagerly_and_traced(context):
    x = tf.constant([0.5, 1.0])
    with runtime.engines.create_function("model") as tracing:
        outputs = model(tracing, tracing.add_parameter(tf.float32, [None]))
    context.functions.add(tracing.finalize(outputs))
    for got, expected in zip(context.operation("model").add_input(x).execute(), model(context, x), strict=True):
        assert got.numpy() == pytest.approx(expected.numpy(), rel=1e-5)
    with pytest.raises(FP, match="finalized"):
        tracing.add_parameter(tf.float32)


def test_a_tracing_op_goes_through_its_steps_once():
    context = runtime.engines.create_function("f")
    x, op = context.add_parameter(tf.float32, [2], "n"), context.operation()
    with pytest.raises(FP):
        op.set_name("n")
    op.reset("Exp").reset("Neg")
    with pytest.raises(FP):
        op.set_attr("T", tf.float32)
    with pytest.raises(IA, match="named"):
        op.execute()
    op.set_name("n")
    with pytest.raises(IA, match="own context"):
        op.add_input(tf.constant(1.0))
    assert op.add_input(x).execute()[0].name == "n_1:0"
    for misuse in (lambda: op.reset("Neg"), lambda: op.set_name("m"), op.execute):
        with pytest.raises(FP):
            misuse()
    with pytest.raises(errors.UnimplementedError):
        context.finalize([tf.constant(1.0)])
    for misuse in (runtime.default_context().add_parameter, runtime.default_context().finalize):
        with pytest.raises(IA, match="eager"):
            misuse([])


def test_the_engine_registry():
    registry = runtime.EngineRegistry()
    for name in ("b", "a", "a"):
        registry.register(name, runtime.TracingContext)
    with pytest.raises(FP):
        registry.create_function("f")
    with pytest.raises(IA, match="available: a, b"):
        registry.select("c")
    with pytest.raises(errors.AlreadyExistsError):
        registry.register("a", lambda name: runtime.TracingContext(name))
    registry.select("a")
    assert registry.create_function("f").graph.name == "f"
