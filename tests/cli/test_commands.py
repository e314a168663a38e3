import json
import subprocess
import sys

import numpy as np
import pytest

import tinflow as tf
from tests.formats import networks
from tests.formats.graphs import GraphText
from tinflow.cli import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = GraphText()
    g.add("hidden", "MatMul", g.placeholder("x", shape=[None, 2]), g.const("w", [[1.0], [10.0]]))
    g.add("y", "Neg", "hidden")
    tf.io.write_graph(g.message, ".", "graph.pb", as_text=False)
    tf.io.write_graph(g.message, ".", "text.pb")
    g.add("z", 'Odd"\x1b', g.add("other", "Unheard", "x"))
    tf.io.write_graph(g.message, ".", "unknown.pb", as_text=False)
    g = GraphText()
    g.add("file", "Identity", g.placeholder("data", tf.string, [None]))
    tf.io.write_graph(g.message, ".", "echo.pb")
    (tmp_path / "cut.pb").write_bytes((tmp_path / "graph.pb").read_bytes()[:30])
    (tmp_path / "x.json").write_text("[[1, 2]]", encoding="utf-8-sig")
    (tmp_path / "all.json").write_text('{"x": [[1, 2]]}')
    (tmp_path / "empty.npy").touch()
    for name, value in {"x": [[1.0, 2.0]], "flat": [1.0, 2.0], "ints": [[1, 2]], "objects": [None]}.items():
        np.save(name, value)
    np.savez("named", x=[[1.0, 2.0]])
    np.savez("unnamed", [[1.0, 2.0]])


def printed(capsys, command):
    assert main(command.split()) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("model", ["graph.pb", "text.pb"])
@pytest.mark.parametrize(
    "given", ["x=x.npy", "x:0=x.npy", "x.npy", "named.npz", "x=unnamed.npz", "unnamed.npz", "x=x.json", "all.json"]
)
def test_run_finds_the_input_and_the_output(model, given):
    assert main(["run", model, "--input", given, "--output", "out.npz"]) == 0
    np.testing.assert_array_equal(np.load("out.npz")["y"], np.float32([[-21]]), strict=True)


def test_run_between_any_tensors(capsys):
    assert json.loads(printed(capsys, "run unknown.pb -i x.npy --fetch hidden:0 --fetch y")) == {
        "hidden:0": [[21]],
        "y": [[-21]],
    }
    printed(capsys, "run graph.pb -i hidden=x.npy -o out.npy")
    assert np.load("out.npy").tolist() == [[-1, -2]]


def test_a_files_bytes_are_a_string_input(capsys, tmp_path):
    for option, name in (("--input", "graph.pb"), ("--bytes", "x.json")):
        printed(capsys, f"run echo.pb {option} data={name} -o out.npz")
        assert np.load("out.npz")["file"].tolist() == [(tmp_path / name).read_bytes()]


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        (tf.int64, "[9007199254740993, 2.0, 1e3]", [9007199254740993, 2, 1000]),
        (tf.float32, "[[1, 2.5], [-3, 1e2]]", [[1, 2.5], [-3, 100]]),
        (tf.bool, "[true, false]", [True, False]),
        (tf.int32, "[]", []),
        (tf.int32, "[1, 2.5]", "value[1] is 2.5, which is not a whole number"),
        (tf.uint8, "[256]", "256"),
        (tf.float32, "[[1, 2], [null, 4]]", "value[1][0] is null"),
        (tf.float32, '[1, "N/A"]', 'value[1] is "N/A"'),
        (tf.float32, "[1.5, true]", "value[1] is true"),
        (tf.float32, "[[1, 2], [3]]", "lists differ in length"),
        (tf.float32, '{"x": 1, "x": 2}', "'x' twice"),
    ],
)
def test_json_is_read_exactly_or_the_misfit_is_named(capsys, tmp_path, dtype, text, expected):
    g = GraphText()
    g.add("y", "Identity", g.placeholder("x", dtype))
    tf.io.write_graph(g.message, ".", "same.pb")
    (tmp_path / "typed.json").write_text(text)
    status, (out, err) = main(["run", "same.pb", "-i", "typed.json"]), capsys.readouterr()
    assert (status == 1 and expected in err) if isinstance(expected, str) else json.loads(out) == {"y": expected}


@pytest.mark.parametrize("ending", ["\r", "\r\n"])
def test_a_text_graph_with_other_line_endings(capsys, tmp_path, ending):
    (tmp_path / "typed.pbtxt").write_text("# A comment\n" + (tmp_path / "text.pb").read_text(), newline=ending)
    assert json.loads(printed(capsys, "run typed.pbtxt -i x.npy")) == {"y": [[-21]]}


@pytest.mark.parametrize(("field", "cause"), [("flot_val: 2", 'no field named "flot_val"'), ("float_val: two", "two")])
def test_a_typo_in_a_text_graph_is_named(capsys, tmp_path, field, cause):
    value = f'attr {{ key: "value" value {{ tensor {{ dtype: DT_FLOAT {"float_val: 1 " * 50} {field} }} }} }}'
    (tmp_path / "typed.pbtxt").write_text(f'node {{ name: "c" op: "Const" {value} }}')
    assert main(["run", "typed.pbtxt", "--fetch", "c"]) == 1
    assert cause in capsys.readouterr().err


def test_a_saved_model(capsys):
    model = networks.save_network(tf, "model")
    np.savez("both", x=networks.X, steps=2)
    printed(capsys, "run model --signature iterate --tags serve -i both.npz -o out.npz")
    np.testing.assert_allclose(np.load("out.npz")["y"], model.iterate(networks.X, 2)["y"], rtol=1e-5)
    report = json.loads(printed(capsys, "show model --json --graph model.dot"))
    assert (report["parameters"], report["unsupported_ops"], report["tags"]) == (28, [], ["serve"])
    assert report["signatures"]["serving_default"]["outputs"] == {"output_0": {"dtype": "float32", "shape": [None, 2]}}


def test_show_lists_and_draws_unsupported_ops_as_text(capsys, tmp_path):
    text = printed(capsys, "show unknown.pb --graph graph.dot")
    assert 'unsupported ops: Odd"\\x1b, Unheard' in text
    assert "input   x  float32[?, 2]" in text
    drawing = (tmp_path / "graph.dot").read_text()
    assert r'label="Odd\"\\x1b\nz' in drawing
    assert drawing.count("->") == 6


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run graph.pb -i flat.npy", "'x' takes float32[?, 2], but flat.npy has the shape [2]. Add a batch axis"),
        ("run graph.pb -i ints.npy", "ints.npy does not hold that: its dtype is int64"),
        ("run graph.pb -i objects.npy", "objects.npy cannot be read"),
        ("run graph.pb -i empty.npy", "empty.npy cannot be read"),
        ("run graph.pb -i x=cut.pb", "needs a .npy"),
        ("run graph.pb -i absent.npy", "absent.npy; No such file"),
        ("run graph.pb -i q=x.npy", "no tensor named 'q'. Its inputs are ['x']"),
        ("run graph.pb -i x=x.npy x=x.json", "given twice"),
        ("run graph.pb", "needs more inputs: x (float32[?, 2])"),
        ("run graph.pb --signature s", "no signature 's'"),
        ("run unknown.pb -i x.npy", "Unheard"),
        ("run cut.pb", "cut.pb is truncated or corrupt"),
        ("run x.npy", "x.npy is truncated or corrupt"),
        ("show .", "no saved_model.pb"),
        ("bench echo.pb", "give --input data=FILE"),
    ],
)
def test_a_failure_is_one_line(capsys, tmp_path, command, cause):
    assert main([*command.split(), *(["-o", "out.npz"] if command.startswith("run") else [])]) == 1
    output, error = capsys.readouterr()
    assert (output, error.count("\n"), (tmp_path / "out.npz").exists()) == ("", 1, False)
    assert cause in error


def test_the_module_is_the_command():
    done = subprocess.run([sys.executable, "-m", "tinflow", "run"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "MODEL" in done.stderr) == (2, 1, True)


def test_bench_reports_and_traces_the_steps(capsys, tmp_path):
    pytest.importorskip("llvmlite")
    report = json.loads(printed(capsys, "bench graph.pb --shape x=64,2 --runs 3 --json --trace trace.json"))
    assert (report["inputs"], report["runs"], report["numpy_ops"]) == ({"x": "float32[64, 2]"}, 3, [])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["run", *(step["name"] for step in report["steps"])]
    assert events[1]["name"] in printed(capsys, "bench graph.pb --shape 64x2 --runs 1")


def test_info(capsys):
    report = json.loads(printed(capsys, "info --json"))
    vectors = f"{report['target']}, {report['vector_bits']} bits" if report["target"] else "the compiler is off"
    assert vectors in printed(capsys, "info")
