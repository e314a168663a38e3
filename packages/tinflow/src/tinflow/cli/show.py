"""`tinflow show`."""

from __future__ import annotations

import json
from argparse import Namespace
from typing import Any

from tinflow.cli import inputs, printable
from tinflow.cli.drawing import draw
from tinflow_runtime.formats.models import Endpoint


def main(args: Namespace) -> None:
    """Describes the model, and draws it if asked to."""
    model = inputs.open_model(args)
    keys: list[str | None] = (
        [args.signature] if args.signature or args.fetch or not model.signatures else [*model.signatures]
    )
    if model.graph is None and not model.signatures and not args.signature and not args.graph:
        keys = []
    endpoints = {key or "graph": model.endpoint(key, (), args.fetch) for key in keys}
    weights = {key: size for endpoint in endpoints.values() for key, size in endpoint.weights().items()}
    unsupported = sorted({op for endpoint in endpoints.values() for op in endpoint.unsupported_ops()})
    if args.graph:
        draw(
            model.endpoint(args.signature, (), args.fetch) if len(keys) > 1 else endpoints[keys[0] or "graph"],
            args.graph,
        )
    if args.json:
        report = {
            "path": model.path,
            "format": model.kind,
            "tags": model.tags,
            "parameters": sum(weights.values()),
            "unsupported_ops": unsupported,
            "signatures": {key: _as_json(endpoint) for key, endpoint in endpoints.items()},
        }
        print(json.dumps(report, indent=2))
        return
    lines = [f"{model.path}: {model.kind}" + (f", tags {','.join(model.tags)}" if model.tags else "")]
    lines += [f"parameters: {sum(weights.values()):,}", f"unsupported ops: {', '.join(unsupported) or 'none'}"]
    for key, endpoint in endpoints.items():
        rows = [("input ", *item) for item in endpoint.inputs.items()] + [
            ("output", *item) for item in endpoint.outputs.items()
        ]
        width = max((len(name) for _, name, _ in rows), default=0)
        lines += ["", f"signature {key}" if key in model.signatures else key]
        lines += [f"  {role}  {name:{width}}  {inputs.describe(spec)}" for role, name, spec in rows]
    print("\n".join(map(printable, lines if endpoints else [*lines, "no signatures"])))


def _as_json(endpoint: Endpoint) -> dict[str, Any]:
    sides = {"inputs": endpoint.inputs, "outputs": endpoint.outputs}
    described = {
        side: {name: {"dtype": spec.dtype.name, "shape": spec.shape.dims} for name, spec in specs.items()}
        for side, specs in sides.items()
    }
    return {**described, "unsupported_ops": endpoint.unsupported_ops()}
