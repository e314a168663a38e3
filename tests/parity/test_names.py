"""Every public name exists, takes TensorFlow's keywords and defaults, and is compared with TensorFlow somewhere."""

import ast
import enum
import inspect
from pathlib import Path

import pytest
import tensorflow

import tinflow

from . import scenarios
from .harness import resolve
from .test_functions_of_tensors import CASES

_LINES = [line.split() for line in Path(__file__).with_name("public_names.txt").read_text().splitlines()[1:]]
NAMES = [f"{prefix[:-1]}.{name}".removeprefix("tf.") for prefix, *names in _LINES for name in names]
MODULES = ["", "math.", "linalg.", "signal.", "debugging.", "bitwise.", "nn.", "image.", "random.", "io."]


def _also_offered():
    """The functions beyond the list that TensorFlow has too."""
    for prefix in MODULES:
        ours, theirs = (resolve(tf, prefix[:-1]) if prefix else tf for tf in (tinflow, tensorflow))
        yield from (
            prefix + name for name in dir(ours) if inspect.isfunction(vars(theirs).get(name)) and name[0] != "_"
        )


def test_every_name_has_a_case():
    in_scenarios = {
        ast.unparse(node).removeprefix("tf.")
        for node in ast.walk(ast.parse(inspect.getsource(scenarios)))
        if isinstance(node, ast.Attribute)
    }
    covered = {name.partition(":")[0] for name in CASES} | in_scenarios
    assert [name for name in NAMES if name not in covered] == []


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith(("math.", "linalg.", "debugging."))])
def test_top_level_alias(name):
    short = name.partition(".")[2]
    if getattr(tensorflow, short, None) is resolve(tensorflow, name):
        assert getattr(tinflow, short) is resolve(tinflow, name)
    else:
        assert callable(resolve(tinflow, name))


def _parameters(function):
    def plain(default):
        named = isinstance(default, enum.Enum | tinflow.DType | tensorflow.DType)
        return default.name.lower() if named else default.__name__ if callable(default) else default

    listed = inspect.signature(function).parameters.values()
    return [(p.name, plain(p.default)) for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


@pytest.mark.parametrize("name", sorted({*NAMES, *_also_offered()}))
def test_keywords_and_defaults(name):
    ours, theirs = resolve(tinflow, name), resolve(tensorflow, name)
    assert callable(ours) == callable(theirs)
    if callable(theirs):
        assert inspect.getdoc(ours)
        # Users receive these classes' instances, or pass their arguments by position.
        if not name.startswith("errors.") and name not in ("Tensor", "Operation", "DType", "compat.v1.GraphDef"):
            expected, found = _parameters(theirs), _parameters(ours)
            assert [key for key, _ in found[: len(expected)]] == [key for key, _ in expected]
            assert [pair for pair in expected if pair[1] != "_empty" and pair not in found] == []
