"""Random loops, branches, variables and lists over a few same-shaped values: a workout for merging buffers."""

import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tinflow as tf
from tests.compiler.support import Compiled, numpy_kernels

SHAPE = (4, 4)


def block(seed, values, variables, depth):
    """Returns as many values as it is given. The same seed always applies the same ops."""
    choose, count, values = random.Random(seed), len(values), list(values)
    for _ in range(choose.randint(0, 5)):
        x, y, variable, inner = choose.choice(values), choose.choice(values), choose.choice(variables), choose.random()
        state = choose.choices(values, k=choose.randint(1, 4))
        match choose.randrange(11 if depth < 2 else 7):
            case 0:
                values.append((x + y + 1) % 11)
            case 1:
                values.append((x @ y) % 11)
            case 2:
                values.append(choose.choice([tf.transpose(x), x[::-1], tf.zeros_like(x), tf.concat([x[2:], y[:2]], 0)]))
            case 3:
                values.append(variable.read_value())
            case 4:
                variable.assign(x)
            case 5:
                variable.assign((variable + x) % 11)
            case 6:
                values.append(tf.gather(x, y[0] % 4))
            case 7 | 8:
                values += loop(inner, x[0, 0] % 4 if choose.random() < 0.5 else 3, state, variables, depth)
            case 9:
                values += branch(inner, x[0, 1] > y[0, 0], state, variables, depth)
            case 10:
                values.append(tf.scan(lambda total, row: (total * 2 + row) % 11, x, y[0]))
    return choose.choices(values[-count - 2 :], k=count)


def loop(seed, trips, state, variables, depth):
    def step(i, *state):
        return i + 1, *block(seed, state, variables, depth + 1)

    return list(tf.while_loop(lambda i, *_: i < trips, step, (0, *state))[1:])


def branch(seed, predicate, state, variables, depth):
    arms = [lambda arm=arm: {"state": block(seed + arm, state, variables, depth + 1)} for arm in (0, 1)]
    return tf.cond(predicate, *arms)["state"]


def compare(seed):
    arrays = list(np.random.default_rng(seed).integers(11, size=(5, *SHAPE), dtype=np.int32))
    ours, theirs = ([tf.Variable(array) for array in arrays[3:]] for _ in range(2))

    def program(variables):
        return lambda *inputs: block(seed + 1, block(seed, inputs, variables, 0), variables, 0)

    compiled = Compiled(program(ours), *arrays[:3])
    for _ in range(2):
        with numpy_kernels():
            expected = program(theirs)(*map(tf.constant, arrays[:3]))
        np.testing.assert_array_equal([*compiled(*arrays[:3]), *ours], [*expected, *theirs])
    assert compiled.is_native


@settings(max_examples=120)
@given(st.integers(0, 2**32))
def test_compiled_programs_equal_eager_ones(seed):
    compare(seed)
