"""Inference in OpenVINO, at float32."""

import tempfile

import openvino

import tinflow as tf


def _cut_at_feeds(model):
    """The graph from a model's feeds to its first output, since OpenVINO feeds only placeholders."""
    whole, cut = tf.compat.v1.GraphDef(), tf.compat.v1.GraphDef()
    whole.ParseFromString(model.path.read_bytes())
    nodes, pending = {node.name: node for node in whole.node}, [model.outputs[0]]
    while pending:
        if (node := nodes.pop(pending.pop().lstrip("^").partition(":")[0], None)) is None:
            continue
        if (fed := model.feeds.get(f"{node.name}:0")) is None:
            cut.node.append(node)
            pending += node.input
        else:
            cut.node.add(name=node.name, op="Placeholder").attr["dtype"].type = tf.as_dtype(fed.dtype).as_datatype_enum
    return cut.SerializeToString()


class Engine:
    """See the TensorFlow engine."""

    def model(self, model):
        shapes = {name: value.shape for name, value in model.feeds.items()}
        if model.path.is_dir():
            converted = openvino.convert_model(model.path, input=list(shapes.values()))
        else:
            with tempfile.NamedTemporaryFile(suffix=".pb") as file:
                file.write(_cut_at_feeds(model))
                file.flush()
                converted = openvino.convert_model(file.name, input=shapes)
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        request = openvino.compile_model(converted, "CPU", settings).create_infer_request()
        inputs = {name or 0: value for name, value in model.feeds.items()}
        return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[model.outputs[0]]
