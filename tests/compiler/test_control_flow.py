import numpy as np
import pytest

import tinflow as tf
from tests.compiler.support import Compiled, check

x = np.arange(60, dtype=np.float32).reshape(5, 12) / 8
n = np.int32(7)


def test_a_loop_with_a_data_dependent_trip_count_is_native():
    def body(x):
        return tf.while_loop(lambda i, y: tf.reduce_sum(y) < 1e4, lambda i, y: (i + 1, y * 2 + 1), (0, x))

    assert check(body, x).is_native


def test_state_can_be_permuted_and_shifted():
    def body(x, n):
        step = lambda i, a, b, c: (i + 1, b, a + b, tf.roll(c, 1, 1)[::-1] + a)  # noqa: E731
        return tf.while_loop(lambda i, *_: i < n, step, (0, x, -2 * x, x))

    for trips in (0, 1, 7):
        check(body, x, np.int32(trips))


def test_loops_and_branches_nest():
    def body(x, n):
        def outer(i, y):
            inner = lambda j, z: (j + 1, tf.cond(j % 2 == 0, lambda: z + x[j % 5], lambda: z - 1))  # noqa: E731
            return i + 1, tf.while_loop(lambda j, _: j < i, inner, (0, y))[1] + y

        return tf.while_loop(lambda i, _: i < n, outer, (0, x))

    assert check(body, x, n).is_native


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 3])
def test_a_switch_takes_its_last_branch_out_of_range(index):
    body = lambda i, x: [tf.switch_case(i, [lambda: x, lambda: x * 2, lambda: x + 1])]  # noqa: E731
    assert check(body, np.int32(index), x).is_native


def test_an_error_in_a_branch_that_is_not_taken_is_none():
    check(lambda i, x: [tf.cond(i < 5, lambda: tf.gather(x, i), lambda: x[0])], n, x)


def test_variables_are_carried_through_loops_and_branches():
    total, odd = tf.Variable(x), tf.Variable(0)

    def step(i):
        total.assign_add(total * 0 + x)
        tf.cond(i % 2 == 1, lambda: odd.assign_add(1).read_value(), lambda: i)
        return (i + 1,)

    compiled = Compiled(lambda n: tf.while_loop(lambda i: i < n, step, (0,)), n)
    compiled(n)
    assert compiled.is_native
    assert int(odd.numpy()) == 3
    np.testing.assert_array_equal(total, 8 * x)


def test_tensor_arrays_are_dense_buffers():
    assert check(lambda x: [tf.scan(lambda a, b: a * 2 + b, x), tf.map_fn(tf.reduce_sum, x)], x).is_native


def test_a_loop_body_may_have_a_data_dependent_shape():
    def body(x):
        def step(i, total):
            picked = tf.boolean_mask(x, x > tf.cast(i, tf.float32))
            return i + 1, total + tf.reduce_sum(tf.reshape(picked * 2, [tf.shape(picked)[0], 1]))

        return tf.while_loop(lambda i, _: i < 9, step, (0, 0.0))

    check(body, x)


def test_a_loop_may_change_the_shape_of_its_state():
    def body(x):
        grow = lambda y: (tf.concat([y, y + 1], 0),)  # noqa: E731
        return tf.while_loop(lambda y: tf.shape(y)[0] < 30, grow, (x,), [tf.TensorShape([None, 12])])

    check(body, x)


def ran_natively(compiled):
    return any("jump" in plan.steps for plan in compiled.program.plans())


@pytest.mark.parametrize("dynamic_size", [False, True])
def test_a_list_whose_length_is_only_known_at_run_time(dynamic_size):
    def body(x, n):
        items = tf.TensorArray(tf.float32, 0 if dynamic_size else n, dynamic_size=dynamic_size, element_shape=[12])
        step = lambda i, items: (i + 1, items.write(i, x[i % 5] * 2))  # noqa: E731
        return [tf.while_loop(lambda i, _: i < n, step, (0, items))[1].stack()]

    for trips in (0, 1, 16, 17, 300):
        assert ran_natively(check(body, x, np.int32(trips)))


def test_a_growing_list_may_be_written_far_beyond_its_end():
    def body(x, n):
        step = lambda i, items: (i + 1, items.write(i * 50, x[0]))  # noqa: E731
        return [tf.while_loop(lambda i, _: i < n, step, (0, tf.TensorArray(tf.float32, 0, True)))[1].stack()]

    check(body, x, n)


def test_the_gradient_of_a_loop_with_a_data_dependent_trip_count_is_native():
    def body(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            (y,) = tf.while_loop(lambda y: tf.reduce_sum(y) < 1e4, lambda y: (y * 1.01 + tf.sin(y) * 0.01,), (x,))
        return [tape.gradient(y, x)]

    compiled = check(body, x.astype(np.float64), rtol=1e-9)
    assert ran_natively(compiled)
    assert not any(step.startswith("numpy") for step in compiled.steps)


@pytest.mark.parametrize("limit", [0, 5])
@pytest.mark.parametrize("starts", [False, True])
def test_a_loop_that_carries_its_condition_is_counted_rightly(starts, limit):
    def loop(go):
        return tf.while_loop(lambda go, _: go, lambda _, i: (i + 1 < limit, i + 1), (go, 0))

    check(lambda go: [*loop(go), *loop(starts)], starts)


def test_counters_wrap_around():
    def loops(zero):
        return [
            *tf.while_loop(lambda j, _: j < 250, lambda j, i: (j + 100, i + 1), (zero, 0)),
            *tf.while_loop(lambda _, i: i < 300, lambda j, i: (j + 1, i + 1), (zero, 0)),
        ]

    check(lambda: loops(tf.constant(0, tf.uint8)))
