"""TensorFlow loads its own model with sparse and ragged outputs after tinflow has saved it again."""

import tensorflow

import tinflow


def test_composite_outputs_keep_their_types(tmp_path):
    @tensorflow.function(input_signature=[tensorflow.TensorSpec([None, 2])])
    def serve(x):
        return {"sparse": tensorflow.sparse.from_dense(x), "ragged": tensorflow.RaggedTensor.from_tensor(x), "z": x}

    tensorflow.saved_model.save(tensorflow.Module(), str(tmp_path / "original"), serve)
    tinflow.saved_model.save(tinflow.saved_model.load(tmp_path / "original"), tmp_path / "resaved")
    x = [[0.0, 1.0], [2.0, 0.0]]
    outputs = tensorflow.saved_model.load(str(tmp_path / "resaved")).signatures["serving_default"](
        x=tensorflow.constant(x)
    )
    assert tensorflow.sparse.to_dense(outputs["sparse"]).numpy().tolist() == outputs["ragged"].to_list() == x

    with tensorflow.compat.v1.Session(graph=tensorflow.Graph()) as session:
        meta_graph = tensorflow.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / "resaved"))
        signature = meta_graph.signature_def["serving_default"]
        get_tensor = tensorflow.compat.v1.saved_model.get_tensor_from_tensor_info
        outputs = session.run(
            {name: get_tensor(info) for name, info in signature.outputs.items()}, {signature.inputs["x"].name: x}
        )
    assert (outputs["sparse"].values.tolist(), outputs["ragged"].to_list()) == ([1, 2], x)
