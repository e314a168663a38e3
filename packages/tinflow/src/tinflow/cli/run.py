"""`tinflow run`."""

from __future__ import annotations

import json
import zipfile
from argparse import Namespace
from typing import Any

import numpy as np

from tinflow.cli import inputs
from tinflow_env import gfile, paths
from tinflow_runtime.core import Array, dtypes


def main(args: Namespace) -> None:
    """Runs the model once, and writes or prints its outputs."""
    model, given = inputs.open_model(args), inputs.read_inputs(args)
    endpoint = inputs.choose(model, args, list(given))
    feeds = inputs.feeds_for(endpoint, given)
    if missing := [f"{name} ({inputs.describe(spec)})" for name, spec in endpoint.inputs.items() if name not in feeds]:
        raise ValueError(f"{model.path} needs more inputs: {', '.join(missing)}. Give each as --input NAME=FILE")
    names = list(dict.fromkeys(args.fetch or endpoint.outputs))
    kind = "json" if args.output is None else paths.extension(args.output).lower()
    if kind == "npy" and len(names) != 1:
        raise ValueError(f"a .npy file holds one array; choose one of {names} with --fetch, or write a .npz file")
    results = endpoint(feeds)
    arrays = {name: _array(name, results[name]) for name in names}
    if args.output is None:
        print(_json(arrays))
        return
    with gfile.atomic_write(args.output) as file:
        if kind == "json":
            file.write(f"{_json(arrays)}\n".encode())
        elif kind == "npy":
            _write_array(file, arrays[names[0]])
        else:
            # np.savez takes the names as keywords, of which it keeps some for itself.
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        _write_array(member, array)


def _array(name: str, tensor: Any) -> Array:
    if tensor.dtype.kind == "O":
        raise ValueError(f"the output {name!r} is a {tensor.dtype.name} tensor, which no file can hold")
    return tensor.array.astype(np.float32) if tensor.dtype is dtypes.bfloat16 else tensor.array


def _write_array(file: Any, array: Array) -> None:
    if array.dtype.kind == "O" and any(item.endswith(b"\0") for item in array.flat):
        raise ValueError("an output string ends in a NUL byte, which NumPy's files drop; write a .json file instead")
    np.lib.format.write_array(file, array.astype("S") if array.dtype.kind == "O" else array, allow_pickle=False)


def _json(arrays: dict[str, Array]) -> str:
    def encode(item: Any) -> Any:
        return item.decode(errors="surrogateescape") if isinstance(item, bytes) else [item.real, item.imag]

    # A float32's shortest spelling, rather than that of the float64 that equals it.
    short = {name: x.astype(str).astype(float) if x.dtype.kind == "f" else x for name, x in arrays.items()}
    return json.dumps({name: array.tolist() for name, array in short.items()}, default=encode)
