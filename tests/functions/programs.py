"""Programs with control flow. Each takes the library first, so that TensorFlow can run it too."""

import collections
import functools
import itertools

import numpy as np

#: (program, arguments, whether TensorFlow's conversion can do it too)
CALLS = []
Point = collections.namedtuple("Point", "x y")
MATRIX = np.arange(12, dtype=np.float32).reshape(4, 3) / 7 - 0.5
VECTOR = np.array([3.0, -1.0, 4.0, -1.5, 5.0], np.float32)


def on(*calls, shared=True):
    def register(program):
        CALLS.extend((program, call if isinstance(call, tuple) else (call,), shared) for call in calls)
        return program

    return register


def plain(library, result):
    """A result as NumPy arrays, in the same nest."""
    return library.nest.map_structure(lambda x: x if x is None else np.asarray(library.convert_to_tensor(x)), result)


@on(-2.0, 0.0, 3.0)
def elif_chain(tf, x):
    if x > 0:
        y = x * 2
    elif x < 0:
        y = -x
    else:
        y = tf.ones_like(x)
    return y + 1


@on(-2.0, 1.5, 3.0, shared=False)
def early_returns(tf, x):
    if x < 0:
        return {"a": x, "b": Point(x, -x)}
    if x > 1:
        if x > 2:
            return {"a": x * 3, "b": Point(x, x)}
        y = x + 1
    else:
        y = x - 1
    return {"a": y, "b": Point(y, x)}


@on(1, 6, 27)
def collatz(tf, n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@on(0, 3, 20)
def break_and_continue(tf, n):
    total = 0
    for i in tf.range(n):
        if i % 3 == 1:
            continue
        if i > 10:
            break
        total += i
    return total


@on(3)
def variable_starts_as_an_invariant(tf, n):
    last = step = n * 2
    total = n
    for _ in tf.range(n):
        total += step
        last = total * 3
    return last, total


@on(2, 9)
def limited_loop_with_a_flag(tf, n):
    return tf.while_loop(lambda go, i: go, lambda go, i: [i + 1 < n, i + 1], [n > 0, 0], maximum_iterations=3)


@on(0, 4)
def nested_loops(tf, n):
    total = 0
    for i in range(n):
        for j in range(i, n, 2):
            if j == 3:
                break
            total += i * j + 1
    return total


@on((5, 2), (2, 5), shared=False)
def python_ranges_may_be_empty(tf, a, b):
    total = 0
    for i in range(a, b):
        total += i
    for i in range(a, b, -2):
        total += 100 * i
    return total


@on((VECTOR, 3.5), (VECTOR, 9.0), shared=False)
def return_inside_loop(tf, xs, bound):
    for x in xs:
        if x > bound:
            return x
    return -bound


@on(MATRIX)
def rows_of_a_tensor(tf, m):
    state = tf.zeros([3])
    for row in m:
        state = tf.tanh(state + row)
    return state


@on(MATRIX)
def recurrent_outputs(tf, m):
    outputs = tf.TensorArray(tf.float32, size=tf.shape(m)[0], clear_after_read=False)
    state = tf.zeros([3])
    for t in tf.range(tf.shape(m)[0]):
        state = tf.tanh(state + m[t])
        outputs = outputs.write(t, state)
    return outputs.stack(), outputs.read(1), outputs.concat(), outputs.gather([2, 0]), outputs.size()


@on(VECTOR)
def filter_into_array(tf, xs):
    kept = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
    for x in xs:
        if x > 0:
            kept = kept.write(kept.size(), x)
    return kept.stack()


@on(MATRIX)
def array_of_ragged_pieces(tf, m):
    pieces = tf.TensorArray(tf.float32, size=2, infer_shape=False, clear_after_read=False).split(m, [1, 3])
    scattered = tf.TensorArray(tf.float32, size=6).scatter([5, 0, 2, 3], m)
    return pieces.read(1), pieces.concat(), scattered.stack(), tf.TensorArray(tf.float32, 4).unstack(m).read(2)


@on(0, 3, shared=False)
def growing_tensor(tf, n):
    sequence = tf.zeros([0], tf.int32)
    for i in tf.range(n):
        tf.autograph.experimental.set_loop_options(shape_invariants=[(sequence, tf.TensorShape([None]))])
        sequence = tf.concat([sequence, [i]], 0)
    return sequence


@on((1, 2), (0, 2), (3, 0))
def logic(tf, a, b):
    return a > 0 and b > 0, a > 1 or not b > 1, 0 < a < b, b != 0 and a // b == 0


@on(2, 7)
def short_circuit_guards_an_index(tf, i):
    xs = tf.constant(VECTOR)
    return 1 if i < 5 and xs[i] > 0 else 0


def _clip(x, bound):
    if x > bound:
        return bound
    return x


class _Base:
    def step(self, x):
        return _clip(x, x * 0 + 2)


class _Layer(_Base):
    def __call__(self, x):
        if x < 0:
            x = -x
        return super().step(x)


@on(-1.0, 5.0)
def helpers_are_converted(tf, x):
    return _Layer()(x), functools.partial(_clip, bound=x * 0 + 1)(x), (lambda y: y if y > 0 else -y)(x)


class _Counter(_Base):
    def __init__(self, start):
        self.__count = start

    def step(self, x):
        if x > 0:
            self.__count = self.__count + super().step(x)
        return self.__count


@on(-1.0, 5.0, shared=False)
def private_attributes(tf, x):
    return _Counter(x).step(x)


@on(3)
def state_in_containers(tf, n):
    box = {"total": n, "point": Point(n, n)}
    pair = (n, [n])
    for i in tf.range(n):
        box["total"] += i
        if i > 0:
            box["point"] = Point(box["point"].y, i)
        pair = (pair[1][0], [pair[0] + i])
    return box, pair


@on(4)
def closure_variables(tf, n):
    total = 0

    def add(i):
        return total + i

    for i in tf.range(n):
        total = add(i)
    return total


@on(3)
def defined_by_the_loop(tf, n):
    for i in tf.range(n):
        last = i * 2
    return last


@on(VECTOR)
def python_flow_is_kept(tf, xs):
    results = []
    for name, scale in {"a": 1, "b": 2, "c": 3}.items():
        if name == "b":
            continue
        try:
            results.append(xs * scale / {"a": 1}[name])
        except KeyError:
            results.append(xs)
    count = 0
    while count < 3:
        count += 1
    return [x + count for x in results if x is not None], len(xs)


@on(2.5, shared=False)
def builtins(tf, x):
    return int(x), float(int(x)), abs(-x), max(x, x * 2), min(x, x * 2)


@on(-1, 1, shared=False)
def exceptions_and_generators(tf, x):
    step = 2

    def multiples():
        for i in range(3):
            yield i * step

    try:
        {}[5]
    except KeyError as error:
        x += error.args[0]
    for multiple in multiples():
        if x > 4:
            x += multiple
    return x


@on(-1, 1, shared=False)
def match_statement(tf, x):
    for command in ["negate", ("add", 3), {"scale": 2}, ("add", -1), None]:
        match command:
            case "negate":
                x = -x
            case ("add", amount) if amount > 0:
                if x > 0:
                    x += amount
            case {"scale": factor}:
                x *= factor
            case _:
                x += 100
    return x


@on(2, 9, shared=False)
def loop_else(tf, n):
    found = -1
    for i in tf.range(5):
        if i == n:
            found = 1
            break
    else:
        found = 0
    return found


@on(100.0, shared=False)
def endless_loop_with_break(tf, x):
    while True:
        x /= 2
        if x < 1:
            break
    return x


@on(100.0, 0.5, shared=False)
def walrus(tf, x):
    while (half := x / 2) > 1:
        x = half
    return x, half


@on(1, 7, shared=False)
def python_loop_with_tensor_break(tf, n):
    total: int = 0
    for i in [0, 1, 2, 3]:
        if i > n:
            break
        step: int = i + 1
        total += step
    return total


@on(2, shared=False)
def chained_operand_runs_once(tf, n):
    calls = itertools.count(1)
    return 0 < n * next(calls) < 3, next(calls)


@on(VECTOR, shared=False)
def enumerate_and_zip_of_unknown_length(tf, xs):
    positive = tf.boolean_mask(xs, xs > 0)
    total = 0.0
    for i, (a, b) in enumerate(zip(positive, xs)):  # noqa: B905
        total += tf.cast(i, tf.float32) * a + b
    return total


@on(VECTOR)
def data_dependent_shape_in_a_loop(tf, xs):
    total = 0.0
    for bound in tf.range(-2.0, 6.0, 1.5):
        total += tf.reduce_sum(tf.boolean_mask(xs, xs > bound))
    return total


@on(-1, 0, 1, 5)
def explicit_branches(tf, i):
    x = tf.cast(i, tf.float32)
    return (
        tf.cond(i > 0, lambda: [x + 1], lambda: [x - 1]),
        tf.cond(i > 0, lambda: {"a": x, "b": None}, lambda: {"a": 2.0, "b": None}),
        tf.switch_case(i, [lambda: x, lambda: x * 2], default=lambda: x * 3),
        tf.switch_case(i, {1: lambda: x + 7, 0: lambda: x}),
        tf.case([(i > 3, lambda: x), (i > 0, lambda: -x)], default=lambda: x * x),
    )


@on(0, 4)
def explicit_loops(tf, n):
    return (
        tf.while_loop(lambda i: i < n, lambda i: [i + 1], [tf.constant(0)]),
        tf.while_loop(lambda i, p: i < n, lambda i, p: (i + 1, Point(p.y, p.x + p.y)), (0, Point(0, 1))),
        tf.while_loop(lambda i: True, lambda i: (i + 2,), (n,), maximum_iterations=3),
        tf.while_loop(
            lambda i, m: i < n,
            lambda i, m: [i + 1, tf.concat([m, m], 0)],
            [0, tf.ones([1, 2])],
            shape_invariants=[tf.TensorShape([]), tf.TensorShape([None, 2])],
        ),
    )


@on(MATRIX)
def maps(tf, m):
    return (
        tf.map_fn(lambda row: row * tf.reduce_sum(row), m),
        tf.map_fn(lambda pair: pair[0] * pair[1], (m, m[:, 0]), fn_output_signature=tf.float32),
        tf.map_fn(lambda row: {"i": tf.argmax(row), "r": row}, m, fn_output_signature={"i": tf.int64, "r": tf.float32}),
        tf.map_fn(lambda row: tf.map_fn(lambda x: x if x > 0 else 0.0, row), m),
    )


@on(MATRIX)
def scans_and_folds(tf, m):
    return (
        tf.scan(lambda a, x: a * 0.5 + x, m),
        tf.scan(lambda a, x: a * 0.5 + x, m, reverse=True),
        tf.scan(lambda a, x: (a[1], a[0] + x[0]), m, (0.0, 1.0)),
        tf.scan(lambda a, x: a + x[0] * x[1], (m, m), tf.zeros([3]), reverse=True),
        tf.foldl(lambda a, x: a * 2 - x, m),
        tf.foldr(lambda a, x: a * 2 - x, m),
        tf.foldl(lambda a, x: a + tf.reduce_max(x), m, 0.0),
    )
