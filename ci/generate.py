"""Writes the files that are derived from others: `python -m ci.generate`. A test checks that they are current."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
_PROTOS = ROOT / "packages/runtime/src/tinflow_runtime/protos"

_OPS_PAGE = """\
# Supported ops

tinflow runs these {count} TensorFlow ops, in models and as `tf.raw_ops`. `tinflow show MODEL` lists the ops that a
model needs and tinflow lacks. `nox -s generate` writes this page from the op table.

{groups}

## Rewritten when a graph is imported

These TF1 ops are replaced by the ops above. So is an op that updates a reference variable, such as `ApplyAdam` or
`ScatterAdd`, if its `Resource` counterpart is listed.

{rewritten}
"""


def ops_page() -> str:
    """The text of docs/ops.md."""
    from tinflow import raw_ops
    from tinflow_runtime.formats import v1

    def listed(names: list[str]) -> str:
        return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 120)

    ours = dir(raw_ops)
    letters = sorted({name[0] for name in ours})
    groups = "\n\n".join(f"## {letter}\n\n{listed([name for name in ours if name[0] == letter])}" for letter in letters)
    return _OPS_PAGE.format(count=len(ours), groups=groups, rewritten=listed(list(v1.REWRITTEN)))


def descriptors() -> bytes:
    """tensorflow.proto, compiled."""
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--proto_path={_PROTOS}", "--include_imports", f"--descriptor_set_out={folder}/out"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, "tensorflow.proto"], check=True)
        return Path(folder, "out").read_bytes()


if __name__ == "__main__":
    (_PROTOS / "tensorflow.binpb").write_bytes(descriptors())
    (ROOT / "docs/ops.md").write_text(ops_page())
