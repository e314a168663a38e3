"""`tinflow export`."""

from __future__ import annotations

from argparse import Namespace

from tinflow.cli import inputs
from tinflow_env import gfile, paths
from tinflow_runtime.execution.onnx import to_onnx


def main(args: Namespace) -> None:
    """Converts the model to ONNX. Nothing is written unless all of it converts."""
    # This also keeps a slip in the order of the arguments from overwriting a model.
    if paths.extension(args.output).lower() != "onnx":
        raise ValueError(f"the output must be a .onnx file, but is {args.output}")
    endpoint = inputs.open_model(args).endpoint(args.signature, args.feed, args.fetch)
    for name in args.feed:
        inputs.input_name(name, endpoint, ())
    shapes = {inputs.input_name(name, endpoint, ()): sizes for name, sizes in map(_shape, args.shape)}
    model = to_onnx(endpoint.function, list(endpoint.inputs), list(endpoint.outputs), shapes, only=args.fetch or None)
    with gfile.atomic_write(args.output) as file:
        file.write(model.SerializeToString())


def _shape(text: str) -> tuple[str, list[int | None]]:
    name, _, listed = text.rpartition("=")
    sizes = [size.strip() for size in listed.split(",") if size.strip()]
    if not all(size.isdecimal() or size in ("?", "-1") for size in sizes):
        raise ValueError(f"{text!r} is not a shape; write NAME=1,224,224,3, with -1 for a size that stays dynamic")
    return name, [int(size) if size.isdecimal() else None for size in sizes]
