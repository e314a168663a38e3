"""Runs one Python function both compiled and on the NumPy kernels."""

from contextlib import contextmanager

import numpy as np
import pytest

from tinflow_runtime.core import OPS, convert, engine, trace

pytest.importorskip("llvmlite")

from tinflow_runtime.compiler import target
from tinflow_runtime.compiler.program import Program

each_target = pytest.mark.parametrize("target", target.supported(), ids=lambda target: target.name)


@contextmanager
def numpy_kernels():
    """Turns the compiler off, also for the large eager ops that it has already taken over."""

    def forget():
        for op in OPS.values():
            if op.ready:
                op.plans.clear()

    active, engine.active = engine.active, engine.Engine()
    forget()
    try:
        yield
    finally:
        engine.active = active
        forget()


class Compiled:
    """A function from tensors to a list of tensors, traced for inputs like `arrays`."""

    def __init__(self, body, *arrays, target=None, specs=None):
        specs = specs or [convert(array).spec for array in arrays]
        self.function, self.captures = trace(body, specs, "test")
        self.program = Program(self.function, target or supported_target())

    def __call__(self, *arrays):
        return [result.numpy() for result in self.program((*map(convert, arrays), *self.captures))]

    @property
    def steps(self):
        return [step for plan in self.program.plans() for step in plan.steps]

    @property
    def kernels(self):
        return [step for step in self.steps if step.startswith(("loop", "reduce", "product"))]

    @property
    def is_native(self):
        return not self.program.eager_ops() and not any(step.startswith("numpy") for step in self.steps)


def supported_target():
    return target.supported()[0]


def assert_identical(actual, expected, rtol=0, atol=0):
    """Asserts equal dtypes, shapes and values, and equal signs where both are zero. Any two NaNs are equal."""
    assert actual.dtype == expected.dtype
    if actual.dtype.name == "bfloat16":
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    if rtol or atol:
        np.testing.assert_allclose(actual, expected, rtol, atol, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        differs = (actual == 0) & (expected == 0) & (np.signbit(actual) != np.signbit(expected))
        assert not differs.any(), f"the signs of zeros differ at {np.argwhere(differs)[:8].tolist()}"


def check(body, *arrays, target=None, rtol=0, atol=0):
    """Asserts that compiling changes nothing, and returns the compiled function."""
    with numpy_kernels():
        expected = [convert(result).numpy() for result in body(*map(convert, arrays))]
    compiled = Compiled(body, *arrays, target=target)
    for actual_array, expected_array in zip(compiled(*arrays), expected, strict=True):
        assert_identical(actual_array, expected_array, rtol, atol)
    return compiled
