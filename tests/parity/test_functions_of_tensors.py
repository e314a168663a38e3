"""Each function gives TensorFlow's values, dtypes, static shapes and error classes, eagerly and compiled."""

import os

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from . import cases_array, cases_image, cases_linalg, cases_math, cases_nn, cases_raw, cases_text  # noqa: F401
from .drawing import Draw
from .harness import CASES, check

EXAMPLES = int(os.environ.get("TINFLOW_EXAMPLES", "12"))


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_tensorflow(name):
    # The inputs are small as they are, and each attempt at shrinking one would cost two traces.
    @settings(max_examples=EXAMPLES, phases=[Phase.generate], report_multiple_bugs=False)
    @given(st.data())
    def run(data):
        check(CASES[name], Draw(data))

    run()
