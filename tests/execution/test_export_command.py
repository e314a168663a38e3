import json
import os
from pathlib import Path

import numpy as np
import pytest

import tinflow as tf
from tinflow.cli import main

from .test_onnx import run

MODELS = os.environ.get("TINFLOW_MODELS")
CASES = sorted(Path(MODELS).glob("*/case.json")) if MODELS else []
# Control flow and state, which ONNX export does not take.
BEYOND = {"Switch", "If", "StatelessIf", "While", "StatelessWhile", "AssignVariableOp", "AssignAddVariableOp"}


@pytest.fixture
def saved(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(2.0)
    module.serve = tf.function(
        lambda x: {"scaled": x * module.scale, "rolled": tf.roll(x, 1, 0)},
        input_signature=[tf.TensorSpec([None], name="x")],
    )
    tf.saved_model.save(module, str(tmp_path / "model"), signatures=module.serve)
    return str(tmp_path / "model")


@pytest.mark.parametrize(
    ("options", "expected"), [(["--fetch", "scaled"], [[2, 4, 6]]), (["--shape", "x=3"], [[3, 1, 2], [2, 4, 6]])]
)
def test_a_saved_model_is_exported(saved, options, expected):
    assert main(["export", saved, f"{saved}.onnx", *options]) == 0
    assert [y.tolist() for y in run(f"{saved}.onnx", {"x": np.float32([1, 2, 3])})] == expected


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [("out.onnx", [], "Roll"), ("out.pb", [], ".onnx file"), ("out.onnx", ["--shape", "x=1x2"], "not a shape"),
     ("out.onnx", ["--shape", "y=1"], "no input 'y'"), ("out.onnx", ["--fetch", "z"], "no output")],
)  # fmt: skip
def test_a_failure_names_its_cause_and_leaves_the_file(saved, tmp_path, capsys, name, options, cause):
    (tmp_path / name).write_text("earlier")
    assert main(["export", saved, str(tmp_path / name), *options]) == 1
    assert cause in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "earlier"


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_published_models(path, tmp_path, capsys):
    case, data, output = json.loads(path.read_text()), np.load(path.with_name("io.npz")), tmp_path / "model.onnx"
    options = ["--fetch", *case["outputs"]]
    if case["kind"] == "graphdef":
        options += ["--feed", *case["inputs"]] if case["inputs"] else []
    else:
        options += ["--signature", case["signature"], "--tags", ",".join(case["tags"])]
    status = main(["export", str(path.with_name(case["model"])), str(output), *options])
    numeric = all(data[key].dtype.kind != "S" for key in (*case["inputs"].values(), *case["outputs"].values()))
    error = capsys.readouterr().err
    if status and not (numeric and BEYOND.isdisjoint(case["ops"])):
        assert (error.count("cannot be exported to ONNX"), error.count("\n"), output.exists()) == (1, 1, False), error
        return
    assert status == 0, error
    results = run(str(output), {name: data[key] for name, key in case["inputs"].items()}, case["outputs"])
    for got, key in zip(results, case["outputs"].values(), strict=True):
        assert (got.shape, got.dtype) == (data[key].shape, data[key].dtype)
        np.testing.assert_allclose(got, data[key], case["rtol"], case["atol"])
