"""The example programs print the same numbers when nothing but their import line names TensorFlow."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
PROGRAMS = ["autoencoder", "hamiltonian_monte_carlo", "logistic_regression", "physics_informed", "recurrent"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, tmp_path, capsys):
    source, printed = (EXAMPLES / f"{name}.py").read_text(), []
    assert source.count("tinflow") == 1
    for library in ("tinflow", "tensorflow"):
        path = tmp_path / f"on_{library}.py"
        path.write_text(source.replace("import tinflow as tf", f"import {library} as tf"))
        runpy.run_path(str(path))
        printed.append([float(number) for number in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", capsys.readouterr().out)])
    assert printed[0]
    assert printed[0] == pytest.approx(printed[1], rel=5e-3, abs=2e-4)
