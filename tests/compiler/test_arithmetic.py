"""Every elementwise op against its NumPy kernel, on awkward values."""

import numpy as np
import pytest

from tests.compiler.support import Compiled, assert_identical, check, each_target, numpy_kernels
from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.compiler.cpu.arithmetic import OPERATIONS
from tinflow_runtime.compiler.ir import NATIVE
from tinflow_runtime.compiler.lowering import ARITHMETIC, COMBINERS, DIVISIONS
from tinflow_runtime.core import OPS, convert, dtypes, raw

APPROXIMATE = ["Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tanh", "Erf", "Erfc"]
DTYPES = sorted(NATIVE, key=str)


def awkward(dtype):
    if dtype.is_bool:
        return np.array([False, True, True])
    if dtype.is_integer:
        return np.array([dtype.min, dtype.max, -1, 0, 1, 2, -7, 7, 33, 100], object).clip(dtype.min).astype(dtype.numpy)
    tiny = np.finfo(dtype.numpy).smallest_subnormal
    return np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -1.5, 2.5, 7, tiny, dtype.max], dtype.numpy)


def test_the_emitter_has_every_op_that_is_lowered():
    assert set(OPERATIONS) == {*ARITHMETIC, *COMBINERS.values()}


@each_target
@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64, dtypes.int8, dtypes.int64, dtypes.uint32], ids=str)
def test_exact_ops(target, dtype):
    def body(x, y):
        results = []
        for name in sorted(ARITHMETIC - {*APPROXIMATE, "Pow"}):
            signature = OPS[name].signature
            if dtype in signature.allowed.get("T", [dtype] if name.endswith("Equal") else []):
                divisor = raw.SelectV2(y == 0, 3, y) if dtype.is_integer and name in DIVISIONS else y
                results.append(OPS[name](*[x, divisor][: len(signature.inputs)]))
        return results

    x, y = np.meshgrid(awkward(dtype), awkward(dtype))
    assert check(body, x, y, target=target).is_native


@each_target
def test_casts(target):
    values = [np.array([0, 1, 2, 100, 127] * 7).astype(dtype.numpy) for dtype in DTYPES]
    wrapping = awkward(dtypes.int64)
    check(lambda *xs: [raw.Cast(x, DstT=dtype) for x in xs for dtype in DTYPES], *values, wrapping, target=target)


@each_target
@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64], ids=str)
@pytest.mark.parametrize("name", APPROXIMATE)
def test_transcendental_functions_are_within_a_few_ulps(target, dtype, name):
    generator, info = np.random.default_rng(0), np.finfo(dtype.numpy)
    scales = np.exp2(generator.uniform(info.minexp - 20, info.maxexp - 1, 20_000)) * generator.choice([-1, 1], 20_000)
    ranges = [generator.uniform(-limit, limit, 20_000) for limit in (1, 5, 12, 110, 750, 1e6)]
    x = np.concatenate([awkward(dtype), scales, *ranges]).astype(dtype.numpy)
    with numpy_kernels(), np.errstate(over="ignore"):
        want = OPS[name](convert(x, dtypes.float64)).numpy().astype(dtype.numpy)
    (got,) = Compiled(lambda x: [OPS[name](x)], x, target=target)(x)
    assert_identical(got, want, rtol=6 * info.eps, atol=4 * info.smallest_subnormal)


def test_powers():
    x, y = np.meshgrid(awkward(dtypes.float32), awkward(dtypes.float32))
    assert check(lambda x, y: [x**y, x**2, x**3, x**-1, x**0.5], x, y, rtol=1e-6).is_native


@pytest.mark.parametrize("name", sorted(DIVISIONS))
def test_integer_division_by_zero_is_an_error(name):
    x = np.arange(40, dtype=np.int32)
    with pytest.raises(InvalidArgumentError, match=f"{name}: Integer division by zero"):
        Compiled(lambda x: [OPS[name](x, x - 37)], x)(x)


@each_target
def test_a_divisor_may_be_read_from_the_end_of_an_odd_row(target):
    x, y = np.arange(-60, 51, dtype=np.int32).reshape(3, 37), np.arange(1, 38, dtype=np.int32)
    check(lambda x, y: [x // y, x % y, x // np.arange(3, 40, dtype=np.int32)], x, y, target=target)
