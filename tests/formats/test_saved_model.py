import gc
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinflow as tf
from tests.formats import graphs, networks
from tests.formats.networks import X
from tinflow_runtime.formats.files import read_model


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    return networks.save_network(tf, folder), folder


def test_functions_signatures_and_state(saved):
    model, folder = saved
    loaded = tf.saved_model.load(folder)
    assert_allclose(loaded(X), model(X), rtol=1e-5)
    assert_allclose(loaded.signatures["serving_default"](x=X)["output_0"], model(X), rtol=1e-5)
    assert_allclose(loaded.signatures["iterate"](steps=3, x=X)["y"], model.iterate(X, 3)["y"], rtol=1e-5)
    assert [int(loaded.count(2)[0]), int(loaded.count(by=2, double=True)[0])] == [2, 6]
    assert (int(loaded.extras["a.b/c"]), loaded.extras["label"].numpy(), loaded.count(0)[1]) == (6, b"net", None)
    assert int(tf.saved_model.load(folder).count(0)[0]) == 0
    with pytest.raises(ValueError, match=r"(?s)matching concrete function.*\(None, 3\)"):
        loaded(np.ones((2, 4), np.float32))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\(None, 3\).*MatMul"):
        loaded.signatures["serving_default"](x=np.ones((2, 4), np.float32))
    with pytest.raises(KeyError, match="iterate"):
        loaded.signatures["absent"]


@pytest.mark.parametrize("decorate", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_gradients_by_inputs_and_variables(saved, decorate):
    model, folder = saved
    loaded = tf.saved_model.load(folder)
    for call, count in ((lambda m, x: m(x), 4), (lambda m, x: m.iterate(x, 3), 1)):
        ours, theirs = (
            networks.gradients(tf, decorate(lambda x, m=m, call=call: call(m, x)), X, networks.weights(m)[:count])
            for m in (loaded, model)
        )
        for found, expected in zip(ours, theirs, strict=True):
            assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_a_model_is_changed_and_saved_over_itself(saved, tmp_path):
    tf.saved_model.save(tf.saved_model.load(saved[1]), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    loaded = tf.saved_model.load(tmp_path)
    loaded.layers[1].b.assign_add([1.0, 1.0])
    tf.saved_model.save(loaded, tmp_path)
    again = tf.saved_model.load(tmp_path)
    assert_allclose(again.signatures["serving_default"](X)["output_0"], saved[0](X) + 1, rtol=1e-5)
    assert_allclose(*(networks.gradients(tf, m, X, [])[0] for m in (again, loaded)), rtol=1e-5)
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == [
        "notes.txt", "saved_model.pb", "variables.data-00000-of-00001", "variables.index",
    ]  # fmt: skip
    assert not list(tmp_path.parent.glob(".*.tmp"))
    fresh = networks.network(tf)
    tf.train.Checkpoint(fresh).restore(tmp_path).assert_existing_objects_matched()
    assert fresh.layers[1].b.numpy().tolist() == [1, 1]


def test_the_plain_graph_serves_without_the_objects(saved, tmp_path):
    tf.saved_model.save(tf.saved_model.load(saved[1]), tmp_path)
    message = read_model(f"{tmp_path}/saved_model.pb")
    message.meta_graphs[0].ClearField("object_graph_def")
    tf.io.write_graph(message, tmp_path, "saved_model.pb", as_text=False)
    assert_allclose(
        tf.saved_model.load(tmp_path).signatures["serving_default"](x=X)["output_0"], saved[0](X), rtol=1e-5
    )


def test_a_lone_function_is_the_signature_and_brings_its_variables(tmp_path):
    outside, module, pair = tf.Variable(2.0), tf.Module(), namedtuple("pair", "b a")
    module.f = tf.function(lambda x: pair(x * outside, -x), input_signature=[tf.TensorSpec([1, 2])])
    tf.saved_model.save(module, f"ram://{tmp_path}")
    loaded = tf.saved_model.load(f"ram://{tmp_path}")
    assert loaded.f([[1, 2]]).b.numpy().tolist() == [[2, 4]]
    # As in TensorFlow, a signature takes any shape that its ops do.
    assert loaded.signatures["serving_default"](x=tf.ones([3, 2]))["a"].numpy().tolist() == [[-1, -1]] * 3


def test_a_failed_save_writes_nothing(tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x: [[x]], input_signature=[tf.TensorSpec([])])
    for signature, cause in ((module.f, "flat list or dict"), (tf.function(lambda x: x), "input_signature")):
        with pytest.raises(ValueError, match=cause):
            tf.saved_model.save(module, tmp_path / "model", signature)
    assert not tf.saved_model.contains_saved_model(tmp_path / "model")


def test_a_tf1_model_is_chosen_by_tags_tuned_and_saved(tmp_path):
    graphs.tf1_saved_model(tmp_path / "old", tags=[["train"], ["serve", "gpu"]])
    for tags in (None, "serve"):
        with pytest.raises(ValueError, match=r"\['gpu', 'serve'\]"):
            tf.saved_model.load(tmp_path / "old", tags)
    loaded = tf.saved_model.load(tmp_path / "old", ["gpu", "serve"])
    with tf.GradientTape() as tape:
        y = loaded.signatures["serving_default"](x=tf.constant([[1.0, 2.0]]))["y"]
    (w,) = loaded.trainable_variables
    w.assign_sub(tape.gradient(y, w))
    assert loaded.prune([], "w/read:0")().numpy().tolist() == [1, 1]
    tf.saved_model.save(loaded, tmp_path / "new")
    y = tf.saved_model.load(tmp_path / "new").signatures["serving_default"](x=[[5.0, 6.0]])["y"]
    assert y.numpy().tolist() == [[5, 6]]


def test_a_text_model_with_fields_that_we_do_not_use(tmp_path):
    text = str(graphs.tf1_saved_model(tmp_path)).replace("tags:", 'stripped_op_list { op { name: "Mul" } } tags:')
    (tmp_path / "saved_model.pb").unlink()
    (tmp_path / "saved_model.pbtxt").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert tf.saved_model.load(tmp_path).signatures["serving_default"](x=[[1.0, 1.0]])["y"].numpy().tolist() == [[2, 3]]


def test_a_folder_that_is_not_a_model(tmp_path):
    graphs.tf1_saved_model(tmp_path / "7")
    with pytest.raises(OSError, match=f"try {tmp_path}/7"):
        tf.saved_model.load(tmp_path)
    (tmp_path / "7/variables/variables.index").unlink()
    with pytest.raises(tf.errors.NotFoundError, match=r"variables\.index"):
        tf.saved_model.load(tmp_path / "7")


def test_variables_that_nothing_holds_stay_apart_when_a_model_is_extended(tmp_path):
    model = tf.Module()
    for name, value in (("second", 2.0), ("first", 1.0)):
        # The new function goes first, and so is the first to bring a variable.
        model.__dict__ = {name: tf.function(tf.Variable(value).read_value, input_signature=[]), **vars(model)}
        tf.saved_model.save(model, tmp_path)
        model = tf.saved_model.load(tmp_path)
    assert (float(model.first()), float(model.second())) == (1, 2)


def test_a_checkpoint_keeps_a_table_that_changes(tmp_path):
    table = tf.raw_ops.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int64)])
    def count(key):
        seen = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=key, default_value=tf.constant(0, tf.int64)) + 1
        tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=key, values=seen)
        return seen

    count(7)
    tf.saved_model.save(tf.train.Checkpoint(count=count), tmp_path / "model")
    model, fresh = (tf.saved_model.load(tmp_path / "model") for _ in range(2))
    assert [int(model.count(key)) for key in (7, 8)] == [2, 1]
    prefix = tf.train.Checkpoint(model=model).save(tmp_path / "c")
    fresh.count(9)
    tf.train.Checkpoint(model=fresh).restore(prefix).assert_consumed()
    assert [int(fresh.count(key)) for key in (7, 8, 9)] == [3, 2, 1]

    status = tf.train.Checkpoint(model=fresh).restore(tf.train.Checkpoint(model=tf.Module()).save(tmp_path / "none"))
    assert int(fresh.count(7)) == 4
    with pytest.raises(AssertionError, match="no value"):
        status.assert_existing_objects_matched()


@pytest.mark.parametrize("save", [lambda folder: networks.save_network(tf, folder), graphs.tf1_saved_model])
def test_a_signature_can_be_trained_without_its_model(tmp_path, save):
    save(tmp_path)
    model = tf.saved_model.load(tmp_path)
    names = [variable.name for variable in model.signatures["serving_default"].trainable_variables]
    signature = tf.saved_model.load(tmp_path).signatures["serving_default"]
    gc.collect()
    assert names and [variable.name for variable in signature.trainable_variables] == names
