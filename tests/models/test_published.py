"""Published models give TensorFlow's answers. TINFLOW_MODELS names a folder of cases, each with a `case.json`."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import tinflow as tf
from tinflow.cli import main
from tinflow_runtime.core import engine
from tinflow_runtime.formats.files import read_model

CASES = sorted(path.parent for path in Path(os.environ.get("TINFLOW_MODELS", os.devnull)).glob("*/case.json"))
each_case = pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)


class Case:
    def __init__(self, folder):
        self.__dict__.update(json.loads((folder / "case.json").read_text()))
        self.path, self._arrays = str(folder / self.model), np.load(folder / "io.npz")
        self.feeds = self.arrays(self.inputs)

    def arrays(self, names):
        return {name: self._arrays[key] for name, key in names.items()}

    def runner(self, model):
        if self.kind == "saved_model":
            return lambda: model.signatures[self.signature](**{k: tf.constant(v) for k, v in self.feeds.items()})
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(model, name="")
        session = tf.compat.v1.Session(graph=graph)
        return lambda: session.run({name: name for name in self.outputs}, self.feeds)

    def load(self):
        return tf.saved_model.load(self.path, self.tags) if self.kind == "saved_model" else read_model(self.path)

    def compare(self, results, names):
        for name, expected in self.arrays(names).items():
            found = np.asarray(results[name], "S" if expected.dtype.kind == "S" else None)
            if expected.dtype.kind in "fc":
                np.testing.assert_allclose(found, expected, self.rtol, self.atol, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(found, expected, name, strict=True)

    def check(self, model):
        run = self.runner(model)
        self.compare(run(), self.outputs)
        if hasattr(self, "outputs_second_call"):
            self.compare(run(), self.outputs_second_call)


def test_the_folder_has_cases():
    if "TINFLOW_MODELS" not in os.environ:
        pytest.skip("TINFLOW_MODELS is not set")
    assert CASES


@each_case
def test_the_command_line_gives_tensorflows_answer(folder, tmp_path):
    case = Case(folder)
    np.savez(tmp_path / "in.npz", **case.feeds)
    chosen = ["--signature", case.signature, "--tags", ",".join(case.tags)] if case.signature else []
    arguments = ["--input", f"{tmp_path}/in.npz", "--fetch", *case.outputs, "--output", f"{tmp_path}/out.npz"]
    assert main(["run", case.path, *chosen, *arguments]) == 0
    case.compare(np.load(tmp_path / "out.npz"), case.outputs)


@each_case
def test_the_api_gives_tensorflows_answer(folder):
    case = Case(folder)
    case.check(case.load())


@each_case
def test_a_model_that_is_written_again_gives_it_too(folder, tmp_path):
    case = Case(folder)
    if case.kind == "saved_model":
        tf.saved_model.save(case.load(), tmp_path)
        case.check(tf.saved_model.load(tmp_path))
    else:
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(case.load(), name="")
        case.check(graph.as_graph_def())


#: Their arithmetic is all of kinds that the compiler generates code for.
FULLY_COMPILED = """cppflow_frozen dl4j_conv_transpose dl4j_lenet dl4j_lstm_mnist dl4j_sepconv_dilated fsrcnn_small_x2
fsrcnn_x3 kws_ds_cnn_l mlnet_cifar_frozen openpose_mobilenet_v2 rust_addition basic_pitch unisim_retsim kws_gru_s"""


@pytest.mark.parametrize("folder", [f for f in CASES if f.name in FULLY_COMPILED.split()], ids=lambda f: f.name)
def test_no_arithmetic_is_left_to_numpy(folder, monkeypatch):
    pytest.importorskip("llvmlite")
    programs, make = [], engine.active.function_runner
    monkeypatch.setattr(engine.active, "function_runner", lambda f: programs.append(make(f)) or programs[-1])
    case = Case(folder)
    run = case.runner(case.load())
    programs.clear()
    run()
    (program,) = programs
    steps = [step for plan in program.plans() for step in plan.steps]
    assert steps
    assert program.eager_ops() + [step for step in steps if step.startswith("numpy")] == []
