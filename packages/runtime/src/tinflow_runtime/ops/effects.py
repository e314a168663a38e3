"""Ops that check values, print them, or read and write files."""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, Tensor, composite, host, raw
from tinflow_runtime.core.dtypes import FLOATS
from tinflow_runtime.ops.elementwise import first_shape


def _element(value: Any, quoted: bool) -> str:
    """One element as TensorFlow prints it: floats with 6 or 15 digits if those identify them, else with 9 or 17."""
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        return f'"{text.translate(_ESCAPES)}"' if quoted else text
    if value.dtype.kind in "biu":
        return str(int(value))
    if value.dtype.kind == "c":
        return f"({_element(value.real, quoted)},{_element(value.imag, quoted)})"
    value, few, many = (value, 15, 17) if value.itemsize == 8 else (np.float32(value), 6, 9)
    text = f"{value:.{few}g}"
    return text if type(value)(text) == value else f"{value:.{many}g}"


_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | str.maketrans(
    {"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "'": "\\'", "\\": "\\\\"}
)


def _nested(x: Any, edge: int, depth: int = 1) -> str:
    """A tensor in brackets, with `edge` items from each end of every axis, or all if that is negative."""
    cut = 0 <= 2 * edge < len(x)
    shown = [*x[:edge], *x[len(x) - edge :]] if cut else x
    items = [_element(item, True) if x.ndim == 1 else _nested(item, edge, depth + 1) for item in shown]
    if cut:
        items.insert(edge, "...")
    return "[{}]".format((" " if x.ndim == 1 else "\n" * (x.ndim - 1) + " " * depth).join(items))


def _summary(x: Array, count: int) -> str:
    """The first `count` elements of a tensor in one pair of brackets, or all if that is negative."""
    shown = x.ravel()[: count if count >= 0 else None]
    text = " ".join(_element(item, False) for item in shown).encode(errors="surrogateescape")
    return "[{}{}]".format(text.decode(errors="backslashreplace"), "..." * (shown.size < x.size))


def _scalar_inputs(*inputs: Tensor) -> Dims:
    for x in inputs:
        x.dims_of_rank(0, "each input")
    return ()


@host("StringFormat(inputs: *T) -> output: string", rule=lambda _: ())
def _string_format(inputs: list[Array], *, template: str = "%s", placeholder: str = "%s", summarize: int = 3) -> bytes:
    first, *pieces = template.split(placeholder)
    if len(pieces) != len(inputs):
        raise InvalidArgumentError(f"the template has {len(pieces)} placeholders for {len(inputs)} tensors")
    texts = [_nested(x, summarize) if x.ndim else _element(x[()], x.dtype == object) for x in inputs]
    return (first + "".join(text + piece for text, piece in zip(texts, pieces, strict=True))).encode(
        errors="surrogateescape"
    )


@host("PrintV2(input: string)", rule=lambda text: _scalar_inputs(text) or None, stateful=True)
def _print(text: Array, *, output_stream: str = "stderr", end: str = "\n") -> None:
    line = text.item().decode(errors="backslashreplace") + end
    if output_stream.startswith("file://"):
        from tinflow_env.gfile import GFile

        with GFile(output_stream.removeprefix("file://"), "a") as file:
            file.write(line)
    elif output_stream in ("stdout", "stderr", "log(info)", "log(warning)", "log(error)"):
        print(line, end="", file=sys.stdout if output_stream == "stdout" else sys.stderr, flush=True)
    else:
        raise InvalidArgumentError(f"unknown output stream {output_stream!r}")


@host("Print(input: T, data: *U) -> output: T", rule=first_shape, stateful=True)
def _print_v1(x: Array, data: list[Array], *, message: str = "", first_n: int = -1, summarize: int = 3) -> Array:
    if first_n:
        print(message + "".join(_summary(item, summarize) for item in data), file=sys.stderr)
    return x


@host("Assert(condition: bool, data: *T)", rule=lambda *_: None, stateful=True)
def _assert(condition: Array, data: list[Array], *, summarize: int = 3) -> None:
    if condition.shape not in ((), (1,)):
        raise InvalidArgumentError("the condition must be a scalar")
    if not condition:
        raise InvalidArgumentError("assertion failed: " + " ".join(_summary(item, summarize) for item in data))


@host("CheckNumerics(tensor: T) -> output: T", rule=first_shape, stateful=True, T=FLOATS)
def _check_numerics(x: Array, *, message: str) -> Array:
    if not np.isfinite(x).all():
        found = [name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(x).any()]
        raise InvalidArgumentError(f"{message} : Tensor had {' and '.join(found)} values")
    return x


@composite("CheckNumericsV2(tensor: T) -> output: T", stateful=True)
def _check_numerics_v2(x: Tensor, *, message: str) -> Tensor:
    return raw.CheckNumerics(x, message=message)


@host("Timestamp() -> ts: float64", rule=lambda: (), stateful=True)
def _timestamp() -> float:
    return time.time()


@host("ReadFile(filename: string) -> contents: string", rule=_scalar_inputs, stateful=True)
def _read_file(path: Array) -> Any:
    from tinflow_env.gfile import GFile

    with GFile(path.item(), "rb") as file:
        return file.read()


@host("WriteFile(filename: string, contents: string)", rule=lambda *xs: _scalar_inputs(*xs) or None, stateful=True)
def _write_file(path: Array, contents: Array) -> None:
    from tinflow_env import gfile, paths

    folder = paths.dirname(paths.as_text(path.item()))
    if folder and not gfile.isdir(folder):
        gfile.makedirs(folder)
    with gfile.GFile(path.item(), "wb") as file:
        file.write(contents.item())


@host("MatchingFiles(pattern: string) -> filenames: string", rule=lambda _: (UNKNOWN,), stateful=True)
def _matching_files(patterns: Array) -> Array:
    from tinflow_env import gfile

    return np.array(sorted(path.encode() for path in gfile.glob(patterns.ravel().tolist())), object)
