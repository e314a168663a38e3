"""Programs that show which random ops share a sequence. They run on tinflow and on TensorFlow."""

import numpy as np


def call_two_ops(tf, draw):
    function = tf.function(lambda: [draw(), draw()])
    return function(), function()


def call_two_functions(tf, draw):
    first, second = tf.function(lambda: draw()), tf.function(lambda: draw())
    return first(), second(), first(), second()


def call_nested_function(tf, draw):
    inner = tf.function(lambda: draw())
    outer = tf.function(lambda: [inner(), inner(), draw()])
    return outer(), outer(), inner(), outer(), inner()


def call_two_traces(tf, draw):
    function = tf.function(lambda _: draw())
    return function(1), function(2), function(1), function(2)


def call_with_two_shapes(tf, draw):
    function = tf.function(lambda _: draw(), input_signature=[tf.TensorSpec([None])])
    return function([1.0]), function([1.0, 2.0]), function([1.0])


def run_loop(tf, draw):
    inner = tf.function(lambda: draw())

    def body(index, _):
        return index + 1, [draw(), draw(), inner(), inner()]

    function = tf.function(
        lambda: tf.while_loop(lambda index, _: index < 3, body, [0, [draw()] * 4], parallel_iterations=1)[1]
    )
    return function(), function()


def run_branches(tf, draw):
    function = tf.function(lambda condition: [draw(), tf.cond(condition, draw, draw), draw()])
    return [function(tf.constant(condition)) for condition in (True, False, True)]


def call_under_tape(tf, draw):
    function, x = tf.function(lambda x: x * tf.cast(draw(), tf.float32)), tf.constant(1.0)
    results = [function(x)]
    with tf.GradientTape() as tape:
        tape.watch(x)
        results += [function(x), function(x)]
    return *results, function(x)


def run_sessions(tf, draw):
    with tf.Graph().as_default() as graph:
        tf.random.set_seed(4)
        a, b = draw(), draw()
    first, second = tf.compat.v1.Session(graph=graph), tf.compat.v1.Session(graph=graph)
    results = [first.run(a), first.run([a, b]), second.run(a), first.run(b)]
    tf.random.set_seed(1)
    return *results, first.run(a)


def initialize_variables(tf, draw):
    variables = []

    @tf.function
    def read_variables():
        if not variables:
            variables.extend([tf.Variable(draw()), tf.Variable(draw())])
        return [variable.read_value() for variable in variables]

    return read_variables()


def set_seed_while_tracing(tf, draw):
    @tf.function
    def function():
        before = draw()
        tf.random.set_seed(7)
        return before, draw()

    return function(), function(), draw()


PROGRAMS = [
    call_two_ops, call_two_functions, call_nested_function, call_two_traces, call_with_two_shapes, run_loop,
    run_branches, call_under_tape, run_sessions, initialize_variables, set_seed_while_tracing,
]  # fmt: skip


def run_program(tf, program, draw):
    """Returns the flat list of a program's results under the global seed 1."""
    tf.random.set_seed(1)
    try:
        return [np.asarray(result) for result in tf.nest.flatten(program(tf, draw))]
    finally:
        tf.random.set_seed(None)
