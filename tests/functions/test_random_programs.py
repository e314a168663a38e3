"""Random nests of `if`, `while`, `for`, `break`, `continue` and `return` compute on tensors what they do on ints."""

import os
import random
import runpy

import pytest

import tinflow as tf

COUNT = int(os.environ.get("TINFLOW_RANDOM_PROGRAMS", "12"))


class Writer:
    """`a` and `b` are arguments, and `c` starts as a Python number."""

    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), ["def program(a, b):", "    c = 1"]
        self.block(1, in_loop=False)
        self.lines.append("    return a + 2 * b + 3 * c")

    def pick(self, *forms):
        return self.random.choice(forms).format(*self.random.choices("abc", k=3), n=self.random.randrange(1, 5))

    def test(self):
        return self.pick("{0} > {n}", "{0} % 2 == 0", "{0} < {1} and not {2} > {n}", "{0} == {n} or 0 < {1} < {2}")

    def block(self, depth, in_loop):
        def emit(line, extra=0):
            self.lines.append("    " * (depth + extra) + line)

        for _ in range(self.random.randrange(1, 4)):
            kind = self.random.choice(["assign", "if", "if", "for", "while"] if depth < 4 else ["assign"])
            if kind == "assign":
                emit(
                    self.pick(
                        "{0} = ({1} + {2} + {n}) % 7",
                        "{0} += {n}",
                        "{0} = {1}",
                        "{0} = {n}",
                        "{0} = {1} if {2} > 2 else {n}",
                    )
                )
                continue
            if kind == "while":
                emit(f"w{depth} = {self.pick('{0} % 3', '{n}')}")
                emit(f"while w{depth} > 0:")
                emit(f"w{depth} -= 1", 1)
            else:
                emit(
                    f"if {self.test()}:" if kind == "if" else self.pick("for _ in range({0} % 4):", "for _ in [0, 1]:")
                )
            self.block(depth + 1, in_loop or kind != "if")
            if self.random.random() < 0.35:
                emit("else:")
                self.block(depth + 1, in_loop)
        if depth > 1 and self.random.random() < 0.35:
            emit(self.pick("return {0} - {n}", *["break", "continue"] * in_loop))


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_program(seed, tmp_path):
    (path := tmp_path / "program.py").write_text(text := "\n".join(Writer(seed).lines))
    program = runpy.run_path(str(path))["program"]
    traced = tf.function(program)
    for a, b in [(0, 1), (2, 2), (3, 0), (5, 4)]:
        assert int(traced(tf.constant(a), tf.constant(b))) == program(a, b), text
