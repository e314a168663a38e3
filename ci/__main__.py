"""The commands behind the nox sessions."""

import argparse
import io
import os
import subprocess
import sys

from ci import build, pipeline, rehearsal, settings, versions
from ci.errors import ReleaseError
from ci.job import Job
from ci.process import find_python
from ci.project import ROOT
from tinflow_audit import CannotJudge
from tinflow_env.errors import OpError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m ci")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("plan", "build", "release", "rehearse", "nightly"):
        commands.add_parser(name)
    commands.add_parser("bump").add_argument("version")
    any_job = commands.add_parser("any", prog="nox -s any --")
    any_job.add_argument("--with", dest="presets", default="", help="presets to add to those in TINFLOW_CI")
    any_job.add_argument("session", help="the nox session to run")
    any_job.add_argument("arguments", nargs=argparse.REMAINDER, help="its arguments")
    return parser


def _any(session: str, arguments: list[str], presets: str) -> int:
    changed = {**os.environ, **settings.without_uploads(os.environ, settings.preset_names(presets))}
    environ = {name: value for name, value in changed.items() if value is not None}
    resolved = settings.resolve(environ)
    print(resolved)
    python = [f"--force-python={find_python(resolved['PYTHON'])}"] if resolved["PYTHON"] else []
    return subprocess.call(
        [sys.executable, "-m", "nox", *python, f"--session={session}", "--", *arguments], env=environ
    )


def main(argv: list[str]) -> int:
    """Runs one command and returns its exit status."""
    args = _parser().parse_args(argv)
    try:
        match args.command:
            case "plan":
                job = Job(settings.resolve(os.environ))
                print(pipeline.plan(job, pipeline.steps(job, os.environ)))
            case "build":
                job = Job(settings.resolve(os.environ))
                print(job.settings)
                build.build(job)
            case "release":
                pipeline.release(Job(settings.resolve(os.environ)), os.environ)
            case "rehearse":
                with rehearsal.rehearsal(os.environ) as job:
                    print(f"Rehearsed {job.version}")
            case "nightly":
                rehearsal.nightly()
            case "bump":
                for path in versions.stamp(ROOT, versions.parse(args.version)):
                    print(f"warning: {path} still mentions the old version")
            case "any":
                return _any(args.session, args.arguments, args.presets)
    except (ReleaseError, CannotJudge, OpError) as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code if isinstance(error, ReleaseError) else 1
    return 0


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # A CI log is a pipe, and should show the step in progress.
    sys.exit(main(sys.argv[1:]))
