"""A model that is loaded and saved again, many times, stays the same size and keeps working."""

import pytest

import tinflow as tf
from tests.formats.graphs import GraphText
from tinflow_runtime.formats import limits


def test_generations_do_not_grow(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NESTING", 4)
    (path := tmp_path / "data").write_text("abc")

    @tf.custom_gradient
    def double(x):
        square = x * x
        return 2 * x, lambda upstream: upstream * square

    model, sizes = tf.Module(), []
    model.double = tf.function(lambda x: double(x), input_signature=[tf.TensorSpec([])])
    model.read = tf.function(tf.io.read_file, input_signature=[tf.TensorSpec([], tf.string)])
    signatures = {"double": model.double}
    for _ in range(8):
        tf.saved_model.save(model, tmp_path, signatures)
        model, signatures, x = tf.saved_model.load(tmp_path), None, tf.constant(3.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model.signatures["double"](x=x)["output_0"]
        assert (y, tape.gradient(y, x), model.read(tf.constant(str(path)))) == (6, 9, b"abc")
        sizes.append((tmp_path / "saved_model.pb").stat().st_size)
    assert sizes[-1] - sizes[2] < 50


def test_node_of_a_file_cannot_shadow_a_path_check(tmp_path):
    (path := tmp_path / "data").write_text("abc")
    graph = GraphText()
    graph.add("read", "ReadFile", graph.add("read/_path", "Identity", graph.const("path", str(path))))
    for _ in range(3):
        with pytest.raises(tf.errors.PermissionDeniedError):
            graph.session().run("read:0")
        assert graph.session(allow_files=True).run("read:0") == b"abc"
        graph.message = graph.session().graph_def
        assert len(graph.message.node) == 3
