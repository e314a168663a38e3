"""The classes, and the functions that have state or effects, behave as TensorFlow's do."""

import subprocess
import sys

import pytest
import tensorflow

import tinflow

from . import scenarios
from .harness import assert_same


def observations(scenario, tf, folder):
    folder.mkdir()
    steps = scenario(tf, folder)
    return [(steps.gi_frame.f_lineno, observed) for observed in steps]


@pytest.mark.parametrize("scenario", scenarios.SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_scenario(scenario, tmp_path):
    expected, found = (observations(scenario, tf, tmp_path / tf.__name__) for tf in (tensorflow, tinflow))
    differences = []
    for (line, ours), (_, theirs) in zip(found, expected, strict=True):
        for pair in zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]:
            try:
                assert_same(*pair)
            except AssertionError:
                differences.append(f"line {line}: got {pair[0]!r}, expected {pair[1]!r}")
    assert not differences, "\n".join(differences)


def test_devices():
    command = [sys.executable, "-m", scenarios.__name__]
    ours, theirs = (subprocess.check_output([*command, library], text=True) for library in ("tinflow", "tensorflow"))
    assert ours == theirs
