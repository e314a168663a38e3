"""Inputs that would otherwise be changed or dropped silently."""

import pytest

import tinflow as tf
from tinflow.cli import main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("-i x=large.json", "overflow float32"), ("-i x=one.json -i x:0=one.json", "the same")],
)
def test_input_is_refused(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    module = tf.Module()
    module.negate = tf.function(lambda x: -x, input_signature=[tf.TensorSpec([1])])
    tf.saved_model.save(module, "model")
    (tmp_path / "large.json").write_text("[1e300]")
    (tmp_path / "one.json").write_text("[1]")
    assert main(["run", "model", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
