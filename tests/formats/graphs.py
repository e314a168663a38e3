"""Writes GraphDefs by hand, as TF1 would have."""

import numpy as np

import tinflow as tf
from tinflow_runtime import protos
from tinflow_runtime.core.literals import to_array
from tinflow_runtime.formats.attrs import write_attr
from tinflow_runtime.formats.checkpoints.bundle import write_bundle


class GraphText:
    """Collects nodes. Each method returns the name of the node that it adds."""

    def __init__(self, producer=27):
        self.message = tf.compat.v1.GraphDef(versions={"producer": producer})

    def add(self, name, op, *inputs, **attrs):
        node = self.message.node.add(name=name, op=op, input=inputs)
        for key, value in attrs.items():
            write_attr(value, node.attr[key], None)
        return name

    def const(self, name, value, *controls):
        array, dtype = to_array(value)
        return self.add(name, "Const", *controls, value=array, dtype=dtype)

    def placeholder(self, name, dtype=tf.float32, shape=None):
        return self.add(name, "Placeholder", dtype=dtype, shape=tf.TensorShape(shape))

    def cond(self, name, predicate, value, then, otherwise):
        """`then` and `otherwise` take the switched value, and a control input for their constants."""
        self.add(f"{name}/pivots", "Switch", predicate, predicate)
        self.add(f"{name}/switch", "Switch", value, predicate)
        results = []
        for index, branch in enumerate((otherwise, then)):
            pivot = self.add(f"{name}/pivot{index}", "Identity", f"{name}/pivots:{index}")
            results.append(branch(f"{name}/switch:{index}", f"^{pivot}"))
        return self.add(name, "Merge", *results)

    def loop(self, name, initial, invariants, cond, body):
        """`cond` and `body` take the variables and then the invariants. Returns the exits."""
        entered = [self.add(f"{name}/enter{i}", "Enter", x, frame_name=name) for i, x in enumerate(initial)]
        fixed = [
            self.add(f"{name}/c{i}", "Enter", x, frame_name=name, is_constant=True) for i, x in enumerate(invariants)
        ]
        merges = [self.add(f"{name}/merge{i}", "Merge", x, f"{name}/next{i}") for i, x in enumerate(entered)]
        test = self.add(f"{name}/test", "LoopCond", cond(*merges, *fixed))
        switches = [self.add(f"{name}/switch{i}", "Switch", x, test) for i, x in enumerate(merges)]
        inside = [self.add(f"{name}/in{i}", "Identity", f"{x}:1") for i, x in enumerate(switches)]
        for i, result in enumerate(body(*inside, *fixed)):
            self.add(f"{name}/next{i}", "NextIteration", result)
        return [self.add(f"{name}/exit{i}", "Exit", x) for i, x in enumerate(switches)]

    def function(self, name, *nodes):
        """Adds a function from one float to one float. Each node is an op and its input; the last gives the result."""
        arguments = {"input_arg": [{"name": "x", "type": 1}], "output_arg": [{"name": "y", "type": 1}]}
        function = self.message.library.function.add(signature={"name": name, **arguments})
        for index, (op, source) in enumerate(nodes):
            function.node_def.add(name=f"n{index}", op=op, input=[source])
        function.ret["y"] = f"n{len(nodes) - 1}:y:0"

    def session(self, **options):
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(self.message, name="", **options)
        return tf.compat.v1.Session(graph=graph)


def recurrent_graph():
    """`sums` is the running sum of `x`, in which negative items count double: a conditional in a loop over arrays."""
    g = GraphText()
    g.placeholder("x", shape=[None])
    g.add("n", "Size", "x")
    g.add("indices", "Range", g.const("zero", 0), "n", g.const("one", 1))
    for name in ("source", "target"):
        g.add(name, "TensorArrayV3", "n", dtype=tf.float32)
    g.add("filled", "TensorArrayScatterV3", "source", "indices", "x", "source:1")

    def body(i, total, flow, _, source, filled, target):
        item = g.add("item", "TensorArrayReadV3", source, i, filled, dtype=tf.float32)
        negative = g.add("negative", "Less", item, g.const("nought", 0.0, f"^{i}"))
        term = g.cond(
            "term", negative, item, lambda v, on: g.add("twice", "Mul", v, g.const("two", 2.0, on)), lambda v, _: v
        )
        total = g.add("total", "Add", total, term)
        written = g.add("write", "TensorArrayWriteV3", target, i, total, flow)
        return g.add("step", "Add", i, g.const("by", 1, f"^{i}")), total, written

    exits = g.loop(
        "loop",
        ["zero", g.const("start", 0.0), "target:1"],
        ["n", "source", "filled", "target"],
        lambda i, _, __, n, *___: g.add("more", "Less", i, n),
        body,
    )
    g.add("sums", "TensorArrayGatherV3", "target", "indices", exits[2], dtype=tf.float32)
    return g


def tf1_saved_model(folder, tags=(("serve",),)):
    """Writes a model with `y = w * x`, whose reference variable a saver restores to [2, 3]."""
    g = GraphText()
    g.add("w", "VariableV2", dtype=tf.float32, shape=tf.TensorShape([2]))
    g.add("y", "Mul", g.add("w/read", "Identity", "w"), g.placeholder("x", shape=[None, 2]))
    g.add(
        "read",
        "RestoreV2",
        g.const("file", "model"),
        g.const("names", ["w"]),
        g.const("slices", [""]),
        dtypes=(tf.float32,),
    )
    g.add("restore", "NoOp", "^" + g.add("assign", "Assign", "w", "read"))
    g.add("train", "SomeTrainingOp", "y")
    model = protos.SavedModel(saved_model_schema_version=1)
    for each in tags:
        saver = {"filename_tensor_name": "file:0", "restore_op_name": "restore"}
        graph = model.meta_graphs.add(meta_info_def={"tags": each}, graph_def=g.message, saver_def=saver)
        graph.signature_def["serving_default"].inputs["x"].name = "x:0"
        graph.signature_def["serving_default"].outputs["y"].name = "y:0"
        variable = protos.VariableDef(variable_name="w:0").SerializeToString()
        graph.collection_def["trainable_variables"].bytes_list.value.append(variable)
    write_bundle(f"{folder}/variables/variables", {"w": np.array([2, 3], np.float32)})
    tf.io.write_graph(model, folder, "saved_model.pb", as_text=False)
    return model
