"""Finds the model, the way into it and its inputs from the command's arguments."""

from __future__ import annotations

import io
import json
import math
import os
import zipfile
import zlib
from argparse import Namespace
from collections import Counter
from typing import Any

import numpy as np

from tinflow_env import gfile, paths
from tinflow_runtime.core import Array, DType, Tensor, convert, dtypes, wrap
from tinflow_runtime.formats.models import Endpoint, Model
from tinflow_runtime.functions import TensorSpec

#: Stands for the name of an input that was given without one.
_ONLY = ""


def open_model(args: Namespace) -> Model:
    """The model that the arguments name."""
    tags = None if args.tags is None else [tag.strip() for tag in args.tags.split(",") if tag.strip()]
    return Model(args.model, tags, args.allow_files)


def describe(spec: Any) -> str:
    """A dtype and a shape, as in `float32[?, 28, 28]`."""
    sizes = "..." if spec.shape.rank is None else ", ".join("?" if size is None else str(size) for size in spec.shape)
    return f"{spec.dtype.name}[{sizes}]"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"it has the key {repeated[0]!r} twice")
    return dict(pairs)


def _read(path: str, as_bytes: bool) -> Any:
    """An array, a dict of them, what a JSON file holds, or else bytes."""
    with gfile.GFile(path, "rb") as file:
        data = file.read()
    kind = "" if as_bytes else paths.extension(path).lower()
    try:
        if kind == "json":
            return json.loads(data, object_pairs_hook=_without_repeats)
        if kind not in ("npy", "npz"):
            return data
        if not data.startswith((b"\x93NUMPY", b"PK")):
            raise ValueError("it does not begin as one")
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, RecursionError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        advice = " Save strings with dtype 'S' or 'U', not as objects." if "pickle" in str(error) else ""
        raise ValueError(f"{path} cannot be read as a .{kind} file: {error}.{advice}".replace("..", ".")) from None


def read_inputs(args: Namespace) -> dict[str, tuple[Any, str]]:
    """Each given input's value and the file that it came from, by name."""
    given: dict[str, tuple[Any, str]] = {}
    for text, as_bytes in (*((text, False) for text in args.input), *((text, True) for text in args.bytes)):
        name, equals, path = text.partition("=")
        name, path = (name, os.path.expanduser(path)) if equals and not os.path.exists(text) else (_ONLY, text)
        value = _read(path, as_bytes)
        if isinstance(value, dict) and name:
            if name not in value and len(value) != 1:
                raise ValueError(f"{path} holds {list(value)}, and none of those is named {name!r}")
            value = value[name] if name in value else next(iter(value.values()))
        elif isinstance(value, dict) and list(value) == ["arr_0"]:  # NumPy's name for an array that has none.
            value = value["arr_0"]
        for key, item in value.items() if isinstance(value, dict) else [(name, value)]:
            if given.setdefault(key, (item, path))[0] is not item:
                raise ValueError(f"the input {key!r} is given twice" if key else "give each input as NAME=FILE")
    return given


def choose(model: Model, args: Namespace, names: list[str]) -> Endpoint:
    """The way into the model that the arguments ask for, given the names of the inputs. It is known to run."""
    endpoint = model.endpoint(args.signature, [name for name in names if name != _ONLY], args.fetch)
    if unknown := [name for name in args.fetch if name not in endpoint.outputs]:
        raise ValueError(f"{model.path} has no output {unknown[0]!r}; its outputs are {list(endpoint.outputs)}")
    endpoint.function.check()
    return endpoint


def input_name(name: str, endpoint: Endpoint, taken: Any) -> str:
    """The endpoint's own name for an input."""
    candidates = [key for key in endpoint.inputs if (key not in taken if name == _ONLY else name in (key, f"{key}:0"))]
    if len(candidates) != 1:
        problem = "an input needs a name, as in NAME=FILE" if name == _ONLY else f"the model has no input {name!r}"
        raise ValueError(f"{problem}; its inputs are {list(endpoint.inputs)}")
    return candidates[0]


def feeds_for(endpoint: Endpoint, given: dict[str, tuple[Any, str]]) -> dict[str, Tensor]:
    """The given inputs as tensors, under the endpoint's names."""
    named = {input_name(name, endpoint, given): item for name, item in given.items()}
    if len(named) < len(given):
        raise ValueError(f"two of the names {list(given)} are the same input")
    return {name: _tensor(name, endpoint.inputs[name], *item) for name, item in named.items()}


def _tensor(name: str, spec: TensorSpec, value: Any, path: str) -> Tensor:
    wanted = f"the input {name!r} takes {describe(spec)}"
    if isinstance(value, bytes):
        if spec.dtype is not dtypes.string:
            raise ValueError(f"{wanted}, so it needs a .npy, .npz or .json file, which {path} is not")
        value = np.array(value, object).reshape([1] * (spec.shape.rank or 0))
    try:
        tensor = convert(value, spec.dtype) if spec.dtype is dtypes.string else wrap(_numbers(value, spec), spec.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{wanted}, but {path} does not hold that: {error}") from None
    if tensor.dtype is not spec.dtype:
        raise ValueError(f"{wanted}, but {path} holds {tensor.dtype.name}")
    # A model often fixes a batch size that none of its ops needs.
    if not spec.shape[1:].is_compatible_with(tensor.shape[1:]) or spec.shape.rank not in (None, tensor.rank):
        batch = ". Add a batch axis" if spec.shape.rank == tensor.rank + 1 else ""
        raise ValueError(f"{wanted}, but {path} has the shape {list(tensor.dims)}{batch}")
    return tensor


def _numbers(value: Any, spec: TensorSpec) -> Array:
    """Changes precision where it must. Between integers and floats only JSON, which has no dtypes, is converted."""
    if not isinstance(value, np.ndarray):
        value = _json_numbers(value, spec.dtype)
    elif value.dtype.kind not in ("iu" if spec.dtype.is_integer else spec.dtype.kind):
        raise TypeError(f"its dtype is {value.dtype}")
    with np.errstate(all="ignore"):
        converted = value.astype(spec.dtype.numpy, order="C", copy=False)
    if spec.dtype.is_integer and not np.array_equal(converted, value):
        raise ValueError("its values are out of range")
    if (spec.dtype.is_floating or spec.dtype.is_complex) and (np.isinf(converted) & np.isfinite(value)).any():
        raise ValueError(f"some of its finite values overflow {spec.dtype.name}")
    return converted


def _json_numbers(value: Any, dtype: DType) -> Array:
    """Nested lists as an array of Python's own numbers, which lose no digits. An error names the first misfit."""
    array = np.array(value, object)
    items, wanted = (
        array.ravel().tolist(),
        "true or false" if dtype.is_bool else "a whole number" if dtype.is_integer else "a number",
    )
    usual = {bool} if dtype.is_bool else {int} if dtype.is_integer else {int, float}
    for position, item in enumerate(items) if set(map(type, items)) - usual else ():
        if isinstance(item, list):
            raise ValueError("its lists differ in length")
        if type(item) not in usual and not (dtype.is_integer and isinstance(item, float) and item.is_integer()):
            place = "".join(f"[{index}]" for index in np.unravel_index(position, array.shape))
            raise TypeError(f"the value{place} is {json.dumps(item)[:40]}, which is not {wanted}")
    return array.astype(float) if dtype.is_floating else array


def made_up(name: str, spec: TensorSpec, shape: list[int] | None) -> Tensor:
    """An input for timing. An unknown batch size is 1."""
    sizes = spec.shape.dims if shape is None else list(shape)
    if sizes is None or None in sizes[1:] or spec.dtype.kind in "SO":
        option = f"--input {name}=FILE" + ("" if spec.dtype.kind in "SO" else f" or --shape {name}=N,N,...")
        raise ValueError(f"the input {name!r} is {describe(spec)}, which is too little to make one up; give {option}")
    dims = [1 if size is None else size for size in sizes]
    return wrap(np.random.default_rng(0).random(math.prod(dims), np.float32).reshape(dims), spec.dtype)
