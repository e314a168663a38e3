"""Each library reads what the other wrote."""

from collections import namedtuple

import numpy as np
import pytest
import tensorflow
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow.core.framework import op_def_pb2
from tensorflow.core.protobuf import saved_model_pb2  # noqa: F401 - puts its messages in TensorFlow's pool
from tensorflow.python.framework import op_def_registry

import tinflow
from tests.formats import graphs, networks
from tests.formats.networks import X
from tests.parity.test_op_table import PRIVATE
from tinflow_runtime import protos
from tinflow_runtime.formats.importer import GRAPH_VERSION

v1 = tensorflow.compat.v1
both_ways = pytest.mark.parametrize(
    ("writer", "reader"), [(tinflow, tensorflow), (tensorflow, tinflow)], ids=["outward", "inward"]
)


def close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-4, atol=1e-5)


def test_our_messages_are_a_subset_of_tensorflows():
    pool = op_def_pb2.DESCRIPTOR.pool

    def fields(message):
        return {(f.name, f.number, f.type, f.is_repeated, bool(f.containing_oneof)) for f in message.fields}

    def below(message, found):
        if found.setdefault(message.full_name, message) is message:
            for field in message.fields:
                if field.message_type and field.message_type.full_name not in found:
                    below(field.message_type, found)
        return found

    in_graphs, everything = below(protos.GraphDef.DESCRIPTOR, {}), {}
    for message in protos.GraphDef.DESCRIPTOR.file.message_types_by_name.values():
        below(message, everything)
    for name, message in everything.items():
        if name.startswith(("tensorflow.Bundle", "tensorflow.TensorSlice")):  # TensorFlow's Python does not load these.
            continue
        theirs = fields(pool.FindMessageTypeByName(name))
        assert (
            {f[:4] for f in fields(message)} == {f[:4] for f in theirs}
            if name in in_graphs
            else fields(message) <= theirs
        ), name
    assert GRAPH_VERSION == tensorflow.version.GRAPH_DEF_VERSION


def test_ops_that_are_written_have_tensorflows_names():
    """A file names an op's outputs and attrs, so a name of our own would make it unreadable."""
    from tinflow_runtime.core import OPS
    from tinflow_runtime.formats import library  # noqa: F401 - defines the ops of checkpoints

    wrong = {}
    for name, op in OPS.items():
        if (theirs := op_def_registry.get(name)) is not None:
            lists = [p for p in op.signature.inputs if p.is_list]
            ours = {*op.defaults, *(p.variable for p in op.signature.inputs), *(p.length for p in lists)} - {""}
            ours -= PRIVATE.get(name, set())
            required = {attr.name for attr in theirs.attr if not attr.HasField("default_value")}
            outputs = [p.name for p in op.signature.outputs] == [arg.name for arg in theirs.output_arg]
            if not outputs or not required <= ours <= {attr.name for attr in theirs.attr}:
                wrong[name] = outputs, required - ours, ours - {attr.name for attr in theirs.attr}
    assert not wrong


@both_ways
def test_saved_models_run_and_differentiate(tmp_path, writer, reader):
    model = networks.save_network(writer, tmp_path)
    loaded = reader.saved_model.load(str(tmp_path))
    x, steps = reader.constant(X), reader.constant(3)
    close([loaded(x), loaded.signatures["serving_default"](x=x)["output_0"]], [model(X)] * 2)
    close([loaded.signatures["iterate"](x=x, steps=steps)["y"]], [model.iterate(X, 3)["y"]])
    assert [int(loaded.count(steps)[0]), int(loaded.count(steps, double=True)[0])] == [3, 9]
    assert loaded.extras["label"].numpy() == b"net"
    for call, count in ((lambda m, x: m(x), 4), (lambda m, x: m.iterate(x, 3), 1)):
        close(*(
            networks.gradients(tf, lambda x, m=m, call=call: call(m, x), X, networks.weights(m)[:count])
            for tf, m in ((reader, loaded), (writer, model))
        ))  # fmt: skip


def test_a_saved_model_runs_in_a_session_as_it_would_be_served(tmp_path):
    model = networks.save_network(tinflow, tmp_path)
    with v1.Session(graph=tensorflow.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(tmp_path)).signature_def["serving_default"]
        close([session.run(signature.outputs["output_0"].name, {signature.inputs["x"].name: X})], [model(X)])


def test_a_keras_model_is_tuned_here_and_runs_there(tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = [layers.Conv1D(4, 2), layers.LayerNormalization(), layers.GRU(3), layers.Dense(2)]
    keras.Sequential([keras.Input((6, 3)), *stack]).export(str(tmp_path / "before"), verbose=False)
    x = np.random.default_rng(0).normal(size=(5, 6, 3)).astype(np.float32)
    loaded, theirs = (
        tinflow.saved_model.load(tmp_path / "before"),
        tensorflow.saved_model.load(str(tmp_path / "before")),
    )
    expected = networks.gradients(tensorflow, theirs.serve, x, list(theirs.trainable_variables))
    close(networks.gradients(tinflow, loaded.serve, x, loaded.trainable_variables), expected)
    optimizer = tinflow.optimizers.Adam(0.05)
    for _ in range(5):
        optimizer.apply(
            networks.gradients(tinflow, loaded.serve, x, loaded.trainable_variables)[1:], loaded.trainable_variables
        )
    tinflow.saved_model.save(loaded, tmp_path / "after")
    tuned = tensorflow.saved_model.load(str(tmp_path / "after"))
    assert np.square(tuned.serve(x)).sum() < 0.5 * np.square(theirs.serve(x)).sum()
    close(
        [tuned.serve(x), *tuned.signatures["serving_default"](tensorflow.constant(x)).values()], [loaded.serve(x)] * 2
    )
    close(
        *(
            networks.gradients(tf, m.serve, x, list(m.trainable_variables))
            for tf, m in ((tensorflow, tuned), (tinflow, loaded))
        )
    )


@pytest.mark.parametrize("jit_compile", [False, True])
def test_an_exported_training_step_with_branches(tmp_path, jit_compile):
    tf, module = tensorflow, tensorflow.Module()
    module.w = tf.Variable([0.5, -1.0, 2.0])

    @tf.function(input_signature=[tf.TensorSpec([3])], jit_compile=jit_compile, autograph=False)
    def step(x):
        def turn(i, h):
            return i + 1, tf.cond(i % 2 == 0, lambda: tf.tanh(h * module.w), lambda: tf.sin(h + x) * h)

        with tf.GradientTape() as tape:
            h = tf.while_loop(lambda i, _: i < 3, turn, (0, x), maximum_iterations=3)[1]
            loss = tf.cond(x[0] > 0, lambda: tf.reduce_sum(tf.exp(h) * h), lambda: tf.norm(h))
        return module.w.assign_sub(tape.gradient(loss, module.w))

    module.step = step
    tf.saved_model.save(module, str(tmp_path))
    loaded = tinflow.saved_model.load(tmp_path)
    for x in np.float32([[1, 2, 3], [-1, 0.5, 1], [2, 1, 0]]):
        close([loaded.step(x)], [module.step(x)])


def test_what_only_xla_runs_or_needs_a_variables_shape_is_saved_again(tmp_path):
    tf, module = tensorflow, tensorflow.Module()
    module.kernels = tf.Variable(tf.random.stateless_normal([2, 2, 2, 3, 4], [1, 2]))

    @tf.function(jit_compile=True)
    def channels_first(x, kernel):
        return tf.nn.conv2d(x, kernel, 1, "SAME", "NCHW")

    module.run = tf.function(lambda x: channels_first(x, tf.gather_nd(module.kernels, [1])))
    expected = module.run(x := tf.random.stateless_normal([1, 3, 5, 5], [3, 4]))
    tf.saved_model.save(module, str(tmp_path))
    tinflow.saved_model.save(tinflow.saved_model.load(tmp_path), tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    with tf.GradientTape():
        close([loaded.run(x)], [expected])


def test_a_function_of_a_variable(tmp_path):
    module = tensorflow.Module()
    module.pair = namedtuple("Pair", "first second")(tensorflow.Variable(0.0), 3)
    module.bump = tensorflow.function(lambda variable: variable.assign_add(1.0))
    module.bump(module.pair.first)
    tensorflow.saved_model.save(module, str(tmp_path))
    loaded, variable = tinflow.saved_model.load(tmp_path), tinflow.Variable(5.0)
    loaded.bump(variable), loaded.bump(variable)
    assert (float(variable), float(loaded.pair.first)) == (7, 1)


def test_tables_and_assets_cross_both_ways(tmp_path):
    tf, module = tensorflow, tensorflow.Module()
    (tmp_path / "words.txt").write_text("a\nb\n")
    module.words = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1), -1
    )
    module.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    module.counts.insert(["b"], tf.constant([10], tf.int64))
    module.note = tf.saved_model.Asset(str(tmp_path / "words.txt"))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look_up(words):
        return module.words.lookup(words) + module.counts.lookup(words), tf.io.read_file(module.note)

    module.look_up = look_up
    tf.saved_model.save(module, str(tmp_path / "theirs"))
    loaded = tinflow.saved_model.load(tmp_path / "theirs")
    tinflow.saved_model.save(loaded, tmp_path / "ours")
    for model in (loaded, tinflow.saved_model.load(tmp_path / "ours"), tf.saved_model.load(str(tmp_path / "ours"))):
        numbers, text = model.look_up(["a", "b", "c"])
        assert (numbers.numpy().tolist(), text.numpy()) == ([0, 11, -1], b"a\nb\n")


def changing_tables():
    """A model with each kind of table that can change. `put` adds an entry to each, and `get` looks them up."""
    tf, lookup, module = tensorflow, tensorflow.lookup.experimental, tensorflow.Module()
    module.plain = lookup.MutableHashTable(tf.int64, tf.float32, -1.0)
    module.rows = lookup.MutableHashTable(tf.int64, tf.float32, [-1.0, -1.0], name="rows")
    module.dense = [lookup.DenseHashTable(tf.int64, tf.float32, [-1.0, -1.0], -1, -2, 8)]
    module.words = lookup.DenseHashTable(tf.string, tf.float32, -1.0, "", "-", 8, name="words")
    module.fixed = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["3"], [9.0]), 0.0)

    def put(keys):
        values = tf.cast(keys, tf.float32)
        module.plain.insert(keys, values), module.words.insert(tf.as_string(keys), values)
        for table in (module.rows, *module.dense):
            table.insert(keys, tf.stack([values, -values], 1))
        return module.words.size()

    def get(keys):
        tables = {"plain": module.plain, "rows": module.rows, "dense": module.dense[0]}
        words = {name: getattr(module, name).lookup(tf.as_string(keys)) for name in ("words", "fixed")}
        return words | {name: table.lookup(keys) for name, table in tables.items()}

    module.put, module.get = (tf.function(f, input_signature=[tf.TensorSpec([None], tf.int64)]) for f in (put, get))
    return module


KEYS = np.arange(3, 3000, 64)  # They collide in a dense table.


def assert_holds(found, keys):
    model = changing_tables()
    model.put(keys)
    tensorflow.nest.map_structure(assert_array_equal, found, model.get(KEYS))


@both_ways
@pytest.mark.parametrize("saved_again", [False, True])
def test_checkpoints_keep_tables(tmp_path, writer, reader, saved_again):
    original, folder = changing_tables(), str(tmp_path / "model")
    original.put(KEYS[:2])
    tensorflow.saved_model.save(original, folder)
    if saved_again:
        tinflow.saved_model.save(tinflow.saved_model.load(folder), folder)
    model = writer.saved_model.load(folder)
    model.put(writer.constant(KEYS[2:-3]))
    prefix = writer.train.Checkpoint(model=model).save(str(tmp_path / "c"))
    for tf, fresh in ((reader, reader.saved_model.load(folder)), (tensorflow, original)):
        fresh.put(tf.constant(KEYS[-1:]))
        tf.train.Checkpoint(model=fresh).restore(prefix).assert_consumed()
        assert_holds(fresh.get(tf.constant(KEYS)), KEYS[:-3])


def test_changed_tables_are_served(tmp_path):
    module = changing_tables()
    tensorflow.saved_model.save(module, str(tmp_path), signatures=module.get)
    model = tinflow.saved_model.load(tmp_path)
    model.put(tinflow.constant(KEYS[5:]))
    tinflow.saved_model.save(model, tmp_path)
    with v1.Session(graph=tensorflow.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(tmp_path)).signature_def["serving_default"]
        fetches = {name: info.name for name, info in signature.outputs.items()}
        found = session.run(fetches, {signature.inputs["keys"].name: KEYS})
    assert_holds(found, KEYS[5:])


def test_tables_of_a_tf1_model_last_between_calls(tmp_path):
    with v1.Session(graph=tensorflow.Graph()) as session:
        module, keys = changing_tables(), v1.placeholder(tensorflow.int64, [None], "keys")
        size, found = module.put(keys), module.get(keys)
        session.run([size, v1.tables_initializer()], {keys: KEYS[:9]})
        v1.saved_model.simple_save(session, str(tmp_path / "old"), {"keys": keys}, found)
    model = tinflow.saved_model.load(tmp_path / "old")
    tinflow.saved_model.save(model, tmp_path / "new")
    for tf, loaded in ((tinflow, model), (tensorflow, tensorflow.saved_model.load(str(tmp_path / "new")))):
        assert_holds(loaded.signatures["serving_default"](keys=tf.constant(KEYS)), KEYS[:9])


@both_ways
@pytest.mark.parametrize("key", ["root", "model"])
def test_checkpoints(tmp_path, writer, reader, key):
    saved, fresh = networks.network(writer), networks.network(reader)
    for tf, model in ((writer, saved), (reader, fresh)):
        model.more = (tf.Variable(tf.zeros([2], tf.bfloat16)), [7, tf.Variable([["", "é" * 200]])])
    saved.layers[1].b.assign([1.0, 2.0])
    saved.extras["a.b/c"].assign(5)
    manager = writer.train.CheckpointManager(writer.train.Checkpoint(**{key: saved}), str(tmp_path), 2)
    prefixes = [manager.save() for _ in range(3)]
    checkpoint = reader.train.Checkpoint(**{key: fresh})
    other = reader.train.CheckpointManager(checkpoint, str(tmp_path), 2)
    assert other.checkpoints == prefixes[1:]
    checkpoint.restore(reader.train.latest_checkpoint(str(tmp_path))).assert_consumed()
    assert (fresh.layers[1].b.numpy().tolist(), int(fresh.extras["a.b/c"])) == ([1, 2], 5)
    assert reader.train.list_variables(other.save()) == writer.train.list_variables(prefixes[-1])


def test_sharded_and_sliced_checkpoints_come_in(tmp_path):
    value = np.arange(300 * 400, dtype=np.float32).reshape(300, 400)
    parts = []
    (tmp_path / "old").mkdir()
    with tensorflow.Graph().as_default():
        for axis in (0, 1):
            with tensorflow.device(f"/cpu:{axis}"):
                whole = v1.get_variable(f"v{axis}", value.shape, partitioner=v1.fixed_size_partitioner(3, axis))
            parts += zip(whole, np.array_split(value, 3, axis), strict=True)
        with v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
            session.run([part.assign(piece) for part, piece in parts])
            v1.train.Saver(sharded=True).save(session, str(tmp_path / "old/c"))
    policy = tensorflow.train.experimental.MaxShardSizePolicy(100_000)
    options = tensorflow.train.CheckpointOptions(experimental_sharding_callback=policy)
    prefix = tensorflow.train.Checkpoint(v=tensorflow.Variable(value)).save(str(tmp_path / "new/c"), options)
    assert min(len(list(tmp_path.glob(f"{name}/*.data-*"))) for name in ("old", "new")) > 1
    assert tinflow.train.list_variables(tmp_path / "old") == [("v0", [300, 400]), ("v1", [300, 400])]
    variable = tinflow.Variable(np.zeros_like(value))
    tinflow.train.Checkpoint(v=variable).restore(prefix).assert_consumed()
    for found in (variable, *(tinflow.train.load_variable(tmp_path / "old", name) for name in ("v0", "v1"))):
        assert_array_equal(found, value)


def tf1_graph(x, training):
    """TF1's control flow as its users wrote it, with all that training adds to the graph."""
    w = v1.get_variable("w", initializer=np.eye(3, dtype=np.float32) / 2, use_resource=False)

    def step(state, row):
        total = tensorflow.reduce_sum(row)
        cases = [(total > 1, lambda: row[None] @ w), (total < -1, lambda: -row[None])]
        inner = v1.while_loop(
            lambda v: tensorflow.norm(v) > 0.5, lambda v: v / 2, [state + v1.case(cases, lambda: row[None] * 0.1)[0]]
        )
        return tensorflow.tanh(tensorflow.reshape(inner, [3]))

    y = tensorflow.scan(step, x, tensorflow.zeros([3]))
    y, scale = v1.cond(training, lambda: (y * 0, 1.0), lambda: (y @ w, 2.0))
    grown = tensorflow.TensorArray(tensorflow.float32, 0, dynamic_size=True, infer_shape=False)
    grown = v1.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, a.write(i, y[:i])), [0, grown])[1].concat()
    v1.train.MomentumOptimizer(0.1, 0.9).minimize(tensorflow.reduce_sum(y))
    return tensorflow.multiply(grown, scale, name="y")


def test_sparse_and_sliced_updates_of_reference_variables():
    with v1.Session(graph=tensorflow.Graph()) as theirs:
        table = v1.get_variable("table", initializer=X, use_resource=False)
        loss = tensorflow.reduce_sum(tensorflow.gather(table, [1, 0, 1]) ** 2)
        steps = [v1.train.AdagradOptimizer(0.1).minimize(loss), table[0, 1:].assign(table[1, :-1]).op]
        names = [op.name for op in (v1.global_variables_initializer(), *steps, *steps)]
        with tinflow.compat.v1.Session(graph=tinflow.Graph()) as ours:
            tinflow.graph_util.import_graph_def(theirs.graph.as_graph_def(), name="")
            for name in names:
                ours.run(name), theirs.run(name)
                close([ours.run("table:0")], [theirs.run("table:0")])


def test_tf1_control_flow(tmp_path):
    v1.disable_control_flow_v2()
    try:
        with v1.Session(graph=tensorflow.Graph()) as session:
            x, training = v1.placeholder(tensorflow.float32, [None, 3], "x"), v1.placeholder_with_default(False, [])
            y = tf1_graph(x, training)
            session.run(init := v1.global_variables_initializer())
            expected = session.run(y, {x: X})
            v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    finally:
        v1.enable_control_flow_v2()
    with tinflow.compat.v1.Session(graph=tinflow.Graph()) as ours:
        tinflow.graph_util.import_graph_def(session.graph_def, name="")
        ours.run(init.name)
        close([ours.run("y:0", {"x:0": X})], [expected])
    loaded = tinflow.saved_model.load(tmp_path / "model")
    tinflow.saved_model.save(loaded, tmp_path / "again")
    again = tensorflow.saved_model.load(str(tmp_path / "again"))
    close(
        [m.signatures["serving_default"](x=tf.constant(X))["y"] for tf, m in ((tinflow, loaded), (tensorflow, again))],
        [expected] * 2,
    )


def test_a_tf1_loop_that_was_saved_again_is_differentiable_there(tmp_path):
    g = graphs.GraphText()
    first = [g.placeholder("x", shape=[]), g.const("zero", 0)]

    def body(y, i, _):
        return g.add("sine", "Sin", y), g.add("step", "Add", i, g.const("two", 2, f"^{i}"))

    y, _ = g.loop("loop", first, [g.const("end", 4)], lambda _, i, end: g.add("more", "Less", i, end), body)
    module = tinflow.Module()
    module.f = tinflow.function(
        lambda x: tinflow.graph_util.import_graph_def(g.message, {"x": x}, [f"{y}:0"]),
        input_signature=[tinflow.TensorSpec([])],
    )
    tinflow.saved_model.save(module, tmp_path)
    expected = 2 * np.sin(np.sin(1)) * np.cos(np.sin(1)) * np.cos(1)
    close(networks.gradients(tensorflow, tensorflow.saved_model.load(str(tmp_path)).f, 1.0, []), [expected])


@pytest.mark.parametrize("lowered", [True, False])
def test_a_frozen_tf2_function(lowered):
    import keras
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    tf = tensorflow
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.LSTM(2)])

    @tf.function
    def function(x, k):
        y = model(x)
        for i in tf.range(k):
            tf.debugging.assert_less(y, 9.0)
            if i % 2 == 0:
                tf.debugging.assert_greater(y, -9.0)
                y = y + 1 if y[0, 0] > 0.5 else tf.sin(y) + 0.4
        tf.debugging.assert_less(k, 9)
        return tf.switch_case(k, [lambda: y, lambda: -y, lambda: 2 * y])

    specs = tf.TensorSpec([None, None, 3], name="x"), tf.TensorSpec([], tf.int32, name="k")
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(*specs), lowered)
    with tinflow.compat.v1.Session(graph=tinflow.Graph()) as session:
        tinflow.graph_util.import_graph_def(frozen.graph.as_graph_def(), name="")
        for k in (0, 1, 5):
            close(
                [session.run(frozen.outputs[0].name, {"x:0": X[None], "k:0": k})], [function(X[None], tf.constant(k))]
            )


@pytest.mark.parametrize("batch", [4, None])
def test_a_saved_training_step_trains_in_tensorflow(tmp_path, batch):
    tf, random = tinflow, np.random.default_rng(0)
    module = tf.Module()
    module.weights = [tf.Variable(random.normal(size=shape).astype("f")) for shape in ([2, 2, 3, 4], [4], [9, 4])]
    module.optimizer = tf.optimizers.Adam(0.1)

    @tf.function(input_signature=[tf.TensorSpec([batch, 4, 4, 3]), tf.TensorSpec([batch], tf.int32)])
    def step(images, labels):
        kernel, bias, table = module.weights
        with tf.GradientTape() as tape:
            y = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(images, kernel, 1, "SAME") + bias), 2, 2, "VALID")
            y = tf.nn.gelu(tf.reduce_mean(y, [1, 2])) * tf.gather(table, labels)
            for _ in tf.range(2):
                y = tf.tanh(y) @ table[:4]
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, y))
        module.optimizer.apply(tape.gradient(loss, module.weights), module.weights)
        return loss

    module.step = step
    tf.saved_model.save(module, tmp_path)
    data = random.normal(size=(4, 4, 4, 3)).astype("f"), np.int32([0, 1, 3, 1])
    models = tensorflow.saved_model.load(str(tmp_path)), tf.saved_model.load(tmp_path), module
    theirs, loaded, ours = ([float(model.step(*data)) for _ in range(3)] for model in models)
    close([theirs, loaded], [ours, ours])


@pytest.mark.parametrize("as_text", [False, True])
def test_a_written_graph_runs_in_tensorflow(tmp_path, as_text):
    from google.protobuf import text_format

    tf = tinflow
    function = tf.function(lambda x: tf.identity(tf.map_fn(tf.nn.softmax, x)[::2, 1:] * 2, name="y"))
    graph = function.get_concrete_function(tf.TensorSpec([None, 3], name="x")).graph
    with open(tf.io.write_graph(graph, tmp_path, "g", as_text), "rb") as file:
        graph_def = text_format.Parse(file.read(), v1.GraphDef()) if as_text else v1.GraphDef.FromString(file.read())
    with v1.Session(graph=tensorflow.Graph()) as session:
        tensorflow.graph_util.import_graph_def(graph_def, name="")
        close([session.run("y:0", {"x:0": X})], [function(X)])
