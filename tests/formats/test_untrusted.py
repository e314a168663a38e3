import dis
import inspect

import pytest

import tinflow as tf
from tests.formats.graphs import GraphText, tf1_saved_model
from tinflow_runtime.core import OPS
from tinflow_runtime.formats import access


def reader_model(folder, asset="words.txt"):
    """The signature reads the file that it is given, and `asset`."""
    message = tf1_saved_model(folder)
    graph, g = message.meta_graphs[0], GraphText()
    g.add("given", "ReadFile", g.placeholder("path", tf.string))
    g.add("own", "ReadFile", g.const("asset", "replaced at load"))
    graph.graph_def.node.extend(g.message.node)
    graph.asset_file_def.add(filename=asset, tensor_info={"name": "asset:0"})
    signature = graph.signature_def["read"]
    signature.inputs["path"].name, signature.outputs["given"].name, signature.outputs["own"].name = (
        "path:0",
        "given:0",
        "own:0",
    )
    tf.io.write_graph(message, folder, "saved_model.pb", as_text=False)
    (folder / "assets").mkdir()
    (folder / "assets/words.txt").write_text("inside")
    return folder


def test_a_model_reads_only_in_its_folder(tmp_path):
    folder, secret = reader_model(tmp_path / "model"), tmp_path / "model-notes"
    secret.write_text("outside")
    (folder / "link").symlink_to(secret)
    loaded = tf.saved_model.load(folder)
    tf.saved_model.save(loaded, tmp_path / "copy")
    assert loaded.signatures["read"](path=f"{folder}/assets/words.txt")["given"].numpy() == b"inside"
    for read in (loaded.signatures["read"], tf.function(lambda path: loaded.signatures["read"](path=path))):
        for path in (
            secret,
            folder / "link",
            folder / "../model-notes",
            f"file://{secret}",
            folder / r"\.\./x",
            folder,
        ):
            with pytest.raises(tf.errors.PermissionDeniedError, match="allow_files"):
                read(path=tf.constant(str(path)))
    results = tf.saved_model.load(folder, allow_files=True).signatures["read"](path=str(secret))
    assert (results["given"].numpy(), results["own"].numpy()) == (b"outside", b"inside")
    assert (
        tf.saved_model.load(tmp_path / "copy")
        .signatures["read"](path=f"{tmp_path}/copy/assets/words.txt")["own"]
        .numpy()
        == b"inside"
    )


@pytest.mark.parametrize("asset", ["../../secret", "/secret"])
def test_an_asset_outside_the_folder_is_refused(tmp_path, asset):
    with pytest.raises(tf.errors.PermissionDeniedError, match="secret"):
        tf.saved_model.load(reader_model(tmp_path / "model", asset))


@pytest.mark.parametrize("op", ["WriteFile", "SaveV2", "PrintV2"])
def test_a_graph_writes_nothing_unless_allowed(tmp_path, op):
    g = GraphText()
    path, text, blank = g.const("path", f"{tmp_path}/out"), g.const("text", "x"), g.const("blank", [""])
    inputs = {"WriteFile": [path, text], "SaveV2": [path, g.const("names", ["a"]), blank, text], "PrintV2": [text]}
    g.add("write", op, *inputs[op], output_stream=f"file://{tmp_path}/out")
    with pytest.raises(tf.errors.PermissionDeniedError):
        g.session().run("write")
    assert not list(tmp_path.iterdir())
    g.session(allow_files=True).run("write")
    assert list(tmp_path.iterdir())


def test_every_op_that_touches_files_is_guarded():
    kernels = {name: op.kernel for name, op in OPS.items() if inspect.isfunction(op.kernel)}
    markers = {"gfile", "GFile", "open", "CheckpointReader", "write_bundle"}

    def names(function, depth=2):
        # Attributes are left out: `wave.open` and its like are given bytes in memory.
        steps = dis.get_instructions(function)
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "IMPORT_FROM")}
        helpers = [f for name in used if inspect.isfunction(f := function.__globals__.get(name))] if depth else []
        return used.union(*(names(helper, depth - 1) for helper in helpers))

    touching = {name for name, kernel in kernels.items() if markers & names(kernel)}
    assert {"ReadFile", "SaveV2"} <= touching <= {*access.READERS, *access.WRITERS, "PrintV2"}


def test_a_graph_cannot_use_internal_ops():
    g = GraphText()
    g.add("y", "_CheckPath", g.const("path", "/"), folder="/", writes=False)
    with pytest.raises(tf.errors.PermissionDeniedError, match="_CheckPath"):
        g.session().run("y:0")


@pytest.mark.parametrize(
    ("start", "advice"),
    [
        (b"\x89HDF\r\n\x1a\n", "HDF5.*model.export"),
        (b"PK\x03\x04", r"\.keras.*model.export"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.data-00000-of-00001", "model"])
def test_other_formats_are_named(tmp_path, name, start, advice):
    tf1_saved_model(tmp_path)
    (tmp_path / name).write_bytes(start + bytes(40))
    with pytest.raises(tf.errors.OpError, match=f"{name}.*{advice}"):
        tf.saved_model.load(tmp_path / name if name == "model" else tmp_path)


def test_huge_tensors_are_refused():
    g = GraphText()
    g.add("filled", "Fill", g.const("dims", [1 << 20, 1 << 20]), g.const("c", 1.0))
    with pytest.raises(tf.errors.ResourceExhaustedError, match="TENSOR_BYTES"):
        g.session().run("filled:0")
    tensor = g.message.node[1].attr["value"].tensor
    tensor.float_val.append(2)
    for size, limit in ((1 << 28, "EXPANSION_BYTES"), (4, "CONSTANT_BYTES"), (1 << 20, "TENSOR_BYTES")):
        tensor.tensor_shape.dim.add(size=size)
        with pytest.raises(tf.errors.ResourceExhaustedError, match=limit):
            g.session()


@pytest.mark.parametrize(
    ("depth", "calls", "limit"), [(1, 1, "NESTING"), (5000, 1, "NESTING"), (35, 2, "INLINED_NODES")]
)
def test_functions_without_end_are_refused(depth, calls, limit):
    g = GraphText()
    for level in range(depth):
        callee = "f0" if depth == 1 else f"f{level + 1}"
        g.function(f"f{level}", *[(callee, "x"), (callee, "n0:y:0")][:calls])
    g.function(f"f{depth}", ("Neg", "x"))
    g.add("y", "f0", g.placeholder("x"))
    with pytest.raises(tf.errors.ResourceExhaustedError, match=limit):
        g.session()
