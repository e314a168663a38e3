"""A checkpoint's shard is downloaded once from a web server that ignores ranges."""

import numpy as np
import pytest

import tinflow as tf
from tests.env import servers
from tests.formats.graphs import GraphText
from tests.formats.test_tf1_signatures import save_and_load
from tinflow_runtime.formats.checkpoints import bundle

VALUES = list(range(20))


def save_objects(directory):
    module = tf.Module()
    module.weights = [tf.Variable(value) for value in VALUES]
    tf.saved_model.save(module, directory)
    return "weights"


def save_graph_with_one_restore_op_per_variable(directory):
    graph = GraphText()
    names = [graph.add(f"v{value}", "VariableV2", dtype=tf.int32, shape=tf.TensorShape([])) for value in VALUES]
    bundle.write_bundle(f"{directory}/variables/variables", {f"v{x}": np.array(x, np.int32) for x in VALUES})
    save_and_load(directory, graph, variables=[{"variable_name": name} for name in names])
    return "variables"


@pytest.mark.parametrize("save", [save_objects, save_graph_with_one_restore_op_per_variable])
def test_shard_is_downloaded_once(tmp_path, save, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    attribute = save(tmp_path)
    with servers.web_server(tmp_path, ranges=False) as server, servers.Proxy(server.port) as proxy:
        model = tf.saved_model.load(proxy.url)
        shard_requests = [request for request in proxy.requests if ".data-" in str(request)]
    assert [int(variable) for variable in getattr(model, attribute)] == VALUES
    assert len(shard_requests) == 2  # The first finds out that ranges are ignored.
