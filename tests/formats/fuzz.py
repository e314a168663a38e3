"""Fuzzes a parser with atheris: `python -m tests.formats.fuzz {model,checkpoint} CORPUS [libFuzzer's options]`.

With `--replay` in place of the options, it runs the corpus once without atheris, for `coverage run` to measure.
"""

import contextlib
import random
import sys
from pathlib import Path


def main(name, corpus, *options):
    replay = options == ("--replay",)
    if not replay:
        import atheris
    with (
        contextlib.nullcontext()
        if replay
        else atheris.instrument_imports(include=["tinflow_runtime"], exclude=["tinflow_runtime.ops"])
    ):
        from tests.formats import targets

        seeds = getattr(targets, f"{name}_seeds")()
    target = getattr(targets, f"open_{name}")
    Path(corpus).mkdir(exist_ok=True)
    for number, seed in enumerate(seeds):
        Path(corpus, f"seed{number}").write_bytes(seed)

    def mutate(data, max_size, seed):
        if name == "model" and seed % 4:
            return targets.damage_fields(data, random.Random(seed))[:max_size]
        return atheris.Mutate(data, max_size)

    with targets.without_checksums() if name == "checkpoint" else contextlib.nullcontext():
        if replay:
            for path in Path(corpus).iterdir():
                target(path.read_bytes())
        else:
            atheris.Setup(
                [sys.argv[0], corpus, "-timeout=30", "-rss_limit_mb=1500", *options], target, custom_mutator=mutate
            )
            atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
