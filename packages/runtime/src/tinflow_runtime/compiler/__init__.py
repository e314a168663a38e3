"""The compiler: it specialises a function to its inputs' shapes and runs it as generated vector code.

Importing this installs it, and loads neither LLVM nor the rest of this folder until there is something to compile.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from tinflow_runtime.core import Function, Op, Spec, engine
from tinflow_runtime.core._loops import LARGE
from tinflow_runtime.core.signature import flatten

if TYPE_CHECKING:
    from tinflow_runtime.compiler.report import Profile
    from tinflow_runtime.compiler.target import Target

# Eagerly these return a view or their input, which no kernel can beat.
_FREE_OPS = frozenset({
    "Const", "ExpandDims", "Identity", "IdentityN", "Rank", "Reshape", "Shape", "ShapeN", "Size", "Slice", "Squeeze",
    "StopGradient", "StridedSlice", "Split", "SplitV", "Unpack", "EnsureShape",
})  # fmt: skip
# NumPy has no loop for these, or goes through many passes, so compiling pays much sooner.
_SLOW_OPS = (
    "Conv",
    "Depthwise",
    "MaxPool",
    "AvgPool",
    "Erf",
    "Lgamma",
    "StatelessRandom",
    "StatelessTruncated",
    "_Multinomial",
)
# These are dozens of ops each, so it pays at any size.
_LONG_OPS = frozenset({
    "AdjustHue", "AdjustSaturation", "CropAndResize", "Digamma", "Erfinv", "HSVToRGB", "Ndtri", "Polygamma", "RGBToHSV",
})  # fmt: skip
_LARGE_FOR_SLOW_OPS = 1 << 10
_LARGE_PRODUCT = 1 << 18


@cache
def _target() -> Target | None:
    """None if llvmlite is missing, or the environment variable TINFLOW_JIT is 0."""
    from importlib.util import find_spec

    if os.environ.get("TINFLOW_JIT") == "0" or find_spec("llvmlite") is None:
        return None
    from tinflow_runtime.compiler import target

    return target.host()


def _is_large(op: Op, args: tuple[Any, ...], outputs: Sequence[Spec]) -> bool:
    sizes = [tensor.array.size for tensor in flatten(args)] + [
        math.prod(x.dims or ()) for x in outputs if x.is_concrete
    ]
    if op.name in _LONG_OPS or ("MatMul" in op.name and math.prod(sizes) >= _LARGE_PRODUCT**2):
        return True
    return max(sizes, default=0) >= (_LARGE_FOR_SLOW_OPS if op.name.startswith(_SLOW_OPS) else LARGE)


class Compiler(engine.Engine):
    """Compiles every function, and eager ops on large tensors."""

    def function_runner(self, function: Function) -> engine.Runner | None:
        if (target := _target()) is None:
            return None
        from tinflow_runtime.compiler.program import Program

        return Program(function, target)

    def op_runner(
        self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], outputs: Sequence[Spec]
    ) -> engine.Runner | None:
        if op.name in _FREE_OPS or not _is_large(op, args, outputs) or (target := _target()) is None:
            return None
        from tinflow_runtime.compiler.eager import compile_op

        return compile_op(op, args, attrs, target)

    def threads(self) -> int:
        return threads()


def threads() -> int:
    """How many threads share a compiled step."""
    from tinflow_runtime.compiler import pool

    return pool.count()


def set_threads(count: int) -> None:
    """Sets how many threads share a compiled step. 0 means one for each usable core."""
    from tinflow_runtime.compiler import pool

    pool.set_count(count)


def describe() -> dict[str, Any]:
    """The vector code in use, the number of threads and the cache's folder. `target` is None without the compiler."""
    from tinflow_runtime.compiler import disk_cache

    target = _target()
    vectors = {"target": target and target.name, "vector_bits": target and 8 * target.vector_bytes}
    return {**vectors, "threads": threads(), "cache": str(disk_cache.location())}


def profile(function: Function, args: Sequence[Any], repeats: int = 10) -> Profile:
    """Calls `function` and returns what each of its steps does and how long that takes."""
    from tinflow_runtime.compiler import report

    return report.profile(function, tuple(args), repeats)


engine.active = Compiler()
