"""Instructions of AVX-512 that LLVM has no portable name for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinflow_runtime.compiler.cpu.operands import Value
from tinflow_runtime.core import dtypes

#: How many floats `look_up` chooses from.
TABLE_SIZE = 16
_CURRENT_ROUNDING = 4


def _by_register(function: Callable[..., Value], *values: Value) -> Value:
    """Applies a function of whole registers to vectors of any length."""
    lanes, whole = values[0].lanes, 64 // values[0].dtype.size
    if lanes <= whole:
        return function(*(value.resized(whole) for value in values)).resized(lanes)
    half = 1 << (lanes - 1).bit_length() - 1
    low, high = (
        _by_register(function, *(value.shuffle(part) for value in values)) for part in (range(half), range(half, lanes))
    )
    return low.shuffle(range(lanes), high.resized(half))


def scale(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, rounded once, for an exponent that is a whole number of the same type."""
    code = x.code
    kind, mask = ("ps", dtypes.int16) if x.dtype is dtypes.float32 else ("pd", dtypes.int8)

    def instruction(x: Value, exponent: Value) -> Value:
        operands = [x, exponent, x, code.constant(-1, mask), code.constant(_CURRENT_ROUNDING, dtypes.int32)]
        return code.call(f"llvm.x86.avx512.mask.scalef.{kind}.512", x.dtype, x.lanes, operands)

    return _by_register(instruction, x, exponent)


def look_up(index: Value, table: Sequence[float]) -> Value:
    """The float32 that the low bits of each int32 pick."""
    code, entries = index.code, index.code.listed(table, dtypes.float32)
    return _by_register(
        lambda part: code.call("llvm.x86.avx512.permvar.sf.512", dtypes.float32, part.lanes, [entries, part]), index
    )
