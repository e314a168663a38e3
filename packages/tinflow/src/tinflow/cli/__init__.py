"""The `tinflow` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tinflow_env.errors import OpError
from tinflow_runtime.version import __version__

_INPUT_HELP = """a .npy, .npz or .json file for the input NAME; any other file is passed as a string of its bytes.
Without NAME=, the file feeds the model's only input, or else holds several inputs by name"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tinflow", description="Run TensorFlow models without TensorFlow.")
    parser.add_argument("--version", action="version", version=f"tinflow {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    run, show, bench, export, info = (
        commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        for name, text in {
            "run": "run a model on inputs from files",
            "show": "list a model's inputs, outputs, size and unsupported ops",
            "bench": "time a model, and each step of it",
            "export": "convert a model to ONNX",
            "info": "describe the processor, the threads and the kernel cache",
        }.items()
    )
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    for command in (run, show, bench, export):
        command.add_argument("model", metavar="MODEL", help="a SavedModel's folder, or a GraphDef in binary or text")
        command.add_argument("--signature", metavar="KEY", help="which signature (default: serving_default)")
        command.add_argument("--tags", metavar="TAG,...", help="which of a SavedModel's graphs (default: serve)")
        command.add_argument(
            "--fetch", metavar="NAME", help="an output or tensor to compute (default: all outputs)", **several
        )
        command.add_argument("--allow-files", action="store_true", help="let the model read and write any file")
    for command in (run, bench):
        command.add_argument("-i", "--input", metavar="NAME=FILE", help=_INPUT_HELP, **several)
        command.add_argument("--bytes", metavar="NAME=FILE", help="pass a file's bytes, whatever its name", **several)
    run.add_argument("-o", "--output", metavar="FILE", help="a .npz, .npy or .json file (default: print JSON)")
    show.add_argument("--graph", metavar="FILE", help="draw the graph: .dot, or with Graphviz .svg, .png or .pdf")
    bench.add_argument("--shape", metavar="NAME=N,...", help="the shape of a made-up input", **several)
    bench.add_argument(
        "--runs", type=_positive, metavar="N", help="how many runs to time (default: two seconds' worth)"
    )
    bench.add_argument("--top", type=_positive, default=15, metavar="N", help="how many steps to list (default: 15)")
    bench.add_argument("--trace", metavar="FILE", help="write one run's steps for ui.perfetto.dev")
    export.add_argument("output", metavar="OUT.onnx", help="the file to write")
    export.add_argument("--feed", metavar="NAME", help="a graph's tensor to make an input", **several)
    export.add_argument("--shape", metavar="NAME=N,...", help="fix an input's sizes; -1 stays dynamic", **several)
    for command in (show, bench, info):
        command.add_argument("--json", action="store_true", help="print JSON")
    return parser


def printable(text: str) -> str:
    """Escapes what a terminal would act on, since names come from the model file."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status. A failure is one line on standard error."""
    args = _parser().parse_args(argv)
    try:
        importlib.import_module(f"tinflow.cli.{args.command}").main(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (OpError, OSError, ValueError, TypeError, MemoryError) as error:
        print(f"tinflow: error: {printable(' '.join(str(error).split())) or type(error).__name__}", file=sys.stderr)
        return 1
    return 0
