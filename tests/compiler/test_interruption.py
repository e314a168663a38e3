"""Random stateful programs that an error or a signal interrupts leave their variables as eager execution does."""

import contextlib
import random
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinflow as tf
from tests.compiler.support import Compiled, numpy_kernels

SHAPE, MODULUS = (4, 4), 11


class RandomProgram:
    """Ops on values and variables of one shape. The same seed always applies the same ops.

    A variable counts the checks, and the one whose number is `failing_check` receives an invalid value.
    """

    def __init__(self, seed):
        self.seed = seed
        self.arrays = list(np.random.default_rng(seed).integers(MODULUS, size=(6, *SHAPE), dtype=np.int32))
        self.variables = [tf.Variable(array) for array in self.arrays[3:]]
        self.check_count = tf.Variable(0)
        self.record_state = lambda: None

    def reset_variables(self):
        for variable, array in zip(self.variables, self.arrays[3:], strict=True):
            variable.assign(array)
        self.check_count.assign(0)

    def get_state(self):
        return tuple(variable.numpy().tobytes() for variable in (*self.variables, self.check_count))

    def run(self, failing_check, iteration_count, *inputs):
        self.failing_check = failing_check
        values = self.run_block(self.seed, inputs, 0)
        values = self.run_loop(self.seed + 1, iteration_count, values, 0)
        return self.run_block(self.seed + 2, values, 0)

    def assign(self, variable, value):
        variable.assign(value)
        self.record_state()

    def run_block(self, seed, values, depth):
        """Returns as many values as it is given."""
        generator, value_count, values = random.Random(seed), len(values), list(values)
        for _ in range(generator.randint(2, 6)):
            x, y = generator.choices(values, k=2)
            variable, inner_seed = generator.choice(self.variables), generator.random()
            state = generator.choices(values, k=generator.randint(1, 3))
            match generator.randrange(12 if depth < 2 else 9):
                case 0:
                    values.append((x @ y + 1) % MODULUS)
                case 1:
                    values.append(variable.read_value())
                case 2:
                    other = generator.choice(self.variables).read_value()
                    self.assign(variable, generator.choice([x, other, tf.transpose(x), tf.zeros_like(x)]))
                case 3 | 4:
                    self.assign(variable, (variable * 2 + x) % MODULUS)
                case 5:
                    saved = variable.read_value()
                    self.assign(variable, x)
                    values.append(self.run_check(generator, y))
                    self.assign(variable, saved)
                case 6 | 7:
                    values.append(self.run_check(generator, x))
                case 8:
                    self.run_check(generator, x)
                case 9 | 10:
                    values += self.run_loop(inner_seed, generator.choice([x[0, 0] % 3, 2]), state, depth)
                case 11:
                    values += self.run_branch(inner_seed, x[0, 1] > y[0, 0], state, depth)
        return generator.choices(values[-value_count - 2 :], k=value_count)

    def run_check(self, generator, x):
        self.assign(self.check_count, self.check_count + 1)
        fails = tf.cast(tf.equal(self.check_count, self.failing_check), tf.int32)
        # Only the last index is ever invalid.
        indices = x[0] % 4 + tf.constant([0, 0, 0, 4]) * fails
        match generator.randrange(9):
            case 0:
                return tf.gather(x, indices)
            case 1:
                return x + tf.gather(x[0], indices)[0]
            case 2:
                return x + x[indices[3]]
            case 3:
                return tf.math.unsorted_segment_sum(x, indices, 4)
            case 4:
                return tf.tensor_scatter_nd_add(x, indices[:, None], x)
            case 5:
                tf.debugging.Assert(tf.equal(fails, 0), ["the failing check"])
                return x
            case 6:
                return x + tf.TensorArray(tf.int32, 4, clear_after_read=False).unstack(x).read(indices[3])
            case 7:
                return x + tf.gather_nd(x, indices[:, None])
        return x // (1 - fails)

    def run_loop(self, seed, iteration_count, state, depth):
        def run_iteration(i, *state):
            return i + 1, *self.run_block(seed, state, depth + 1)

        return list(tf.while_loop(lambda i, *_: i < iteration_count, run_iteration, (0, *state))[1:])

    def run_branch(self, seed, predicate, state, depth):
        arms = [lambda arm=arm: {"state": self.run_block(seed + arm, state, depth + 1)} for arm in (0, 1)]
        return tf.cond(predicate, *arms)["state"]


def get_outcome(program, function, failing_check):
    """Returns whether a call from the initial state raises, and the state that it leaves."""
    program.reset_variables()
    try:
        function(*map(tf.constant, (failing_check, 2, *program.arrays[:3])))
    except (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError):
        return True, program.get_state()
    return False, program.get_state()


def compare_errors(seed):
    program = RandomProgram(seed)
    compiled = Compiled(program.run, 0, 0, *program.arrays[:3])
    with numpy_kernels():
        expected = {0: get_outcome(program, program.run, 0)}
        check_count = int(program.check_count)
        for number in random.Random(seed).sample(range(1, check_count + 1), min(check_count, 8)):
            expected[number] = get_outcome(program, program.run, number)
    assert [raises for raises, _ in expected.values()] == [number > 0 for number in expected]
    assert {number: get_outcome(program, compiled, number) for number in expected} == expected


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_an_error_leaves_the_variables_as_eager_execution_does(seed):
    compare_errors(seed)


@contextlib.contextmanager
def handle_timer(handler, seconds):
    """Calls `handler` after each interval of `seconds` of CPU time."""
    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def compare_signals(seed):
    program, period = RandomProgram(seed), 3

    def run_forever(repeats, *inputs):
        def run_period():
            for variable, array in zip(program.variables, program.arrays[3:], strict=True):
                program.assign(variable, array)
            program.assign(program.check_count, 0)
            program.run(0, period, *inputs)

        run_period()
        tf.while_loop(lambda repeats: repeats, lambda repeats: (run_period(), (repeats,))[1], (repeats,))
        return []

    compiled = Compiled(run_forever, False, *program.arrays[:3])
    compiled(False, *program.arrays[:3])
    # The program is periodic, so one eager period from the state that it ends in visits all that it can hold.
    eager_states, observed_states = {program.get_state()}, []
    program.record_state = lambda: eager_states.add(program.get_state())
    with numpy_kernels():
        run_forever(*map(tf.constant, (False, *program.arrays[:3])))

    def interrupt_second_time(*_):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        observed_states.append(program.get_state())
        if len(observed_states) > 1:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)

    def interrupt(*_):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        raise KeyboardInterrupt

    for handler in (interrupt_second_time, interrupt):
        with pytest.raises(KeyboardInterrupt), handle_timer(handler, 0.002):
            compiled(True, *program.arrays[:3])
        observed_states.append(program.get_state())
    assert eager_states.issuperset(observed_states)


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_a_signal_finds_and_leaves_the_variables_as_at_some_point_of_eager_execution(seed):
    compare_signals(seed)


@pytest.mark.parametrize("size", [3, 100_000])
def test_an_interrupted_training_loop_keeps_one_update_for_each_counted_step(size):
    step_count, weights = tf.Variable(0, dtype=tf.int64), tf.Variable(tf.zeros([size], tf.float64))

    @tf.function
    def train(last_step):
        while step_count < last_step:
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(weights)
            step_count.assign_add(1)
            weights.assign_sub(tape.gradient(loss, weights))

    train(tf.constant(1, tf.int64))
    with pytest.raises(KeyboardInterrupt), handle_timer(signal.default_int_handler, 0.05):
        train(tf.constant(2**62))
    assert step_count > 1
    assert set(weights.numpy()) <= {-int(step_count), 1 - int(step_count)}


def test_a_loop_goes_on_unchanged_after_a_signal_handler_has_read_its_variables():
    total, double, observed = tf.Variable(0, dtype=tf.int64), tf.Variable(tf.zeros([50_000], tf.int64)), []

    @tf.function
    def count_up(count):
        for _ in tf.range(count):
            total.assign_add(1)
            double.assign(double + 2)

    count_up(tf.constant(0))
    with handle_timer(lambda *_: observed.append((total.read_value(), double.read_value())), 0.01):
        while len({int(count) % 20_000 for count, _ in observed} - {0}) < 2:
            count_up(tf.constant(20_000))
    assert int(total) % 20_000 == 0
    for count, values in [*observed, (total, double)]:
        assert set(values.numpy()) == {2 * int(count)}


def test_output_stops_where_an_error_does(capsys):
    @tf.function
    def report(index):
        tf.print("before")
        tf.gather([1.0, 2.0], index)
        tf.print("after")

    with pytest.raises(tf.errors.InvalidArgumentError, match="index 2"):
        report(tf.constant(2))
    assert capsys.readouterr().err == "before\n"


LOSSES = {
    "cross_entropy": lambda logits, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits),
    "gather": lambda logits, labels: tf.gather(logits, labels, batch_dims=1),
    "gather_nd": lambda logits, labels: tf.gather_nd(logits, tf.stack([tf.range(len(labels)), labels], 1)),
    "embedding": lambda logits, labels: tf.nn.embedding_lookup(tf.transpose(logits), labels),
}


@pytest.mark.parametrize("dtype", [tf.float32, tf.float16])
@pytest.mark.parametrize("label", [-1, 3])
@pytest.mark.parametrize("batch_size", [2, 20_000])
@pytest.mark.parametrize("loss_name", LOSSES)
def test_a_step_that_does_not_return_its_loss_refuses_an_invalid_label(loss_name, batch_size, label, dtype):
    weights = tf.Variable(tf.zeros([2, 3], dtype))

    @tf.function
    def train_step(features, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(LOSSES[loss_name](features @ weights, labels))
        weights.assign_sub(tape.gradient(loss, weights))

    with pytest.raises(tf.errors.InvalidArgumentError):
        train_step(tf.ones([batch_size, 2], dtype), tf.constant([1] * (batch_size - 1) + [label]))
    assert not weights.numpy().any()


@pytest.mark.parametrize("handler_raises", [False, True])
def test_an_assignment_by_a_signal_handler_stops_the_loop_and_is_kept(handler_raises):
    step_count, total = tf.Variable(0, dtype=tf.int64), tf.Variable(0, dtype=tf.int64)

    @tf.function
    def count_up(last_step):
        while step_count < last_step:
            step_count.assign_add(1)
            total.assign_add(2)

    def move_count(*_):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        total.assign_sub(2 * step_count)
        step_count.assign(-1)
        if handler_raises:
            raise KeyboardInterrupt

    count_up(tf.constant(0, tf.int64))
    with pytest.raises(KeyboardInterrupt if handler_raises else tf.errors.AbortedError), handle_timer(move_count, 0.02):
        count_up(tf.constant(2**62))
    assert (int(step_count), int(total)) == (-1, 0)


@pytest.mark.parametrize("name", ["assign_add", "scatter_add"])
def test_an_eager_update_by_a_signal_handler_is_applied_or_refused_but_never_lost(name):
    variable, ones, handler_outcomes = tf.Variable(tf.zeros([2, 150_000])), tf.ones([2, 150_000]), []
    operand = ones if name == "assign_add" else tf.IndexedSlices(ones, [0, 1])

    def update_in_handler(*_):
        try:
            getattr(variable, name)(operand)
            handler_outcomes.append(True)
        except tf.errors.FailedPreconditionError:
            handler_outcomes.append(False)

    getattr(variable, name)(operand)
    update_count = 1
    with handle_timer(update_in_handler, 0.004):
        while len(handler_outcomes) < 30:
            getattr(variable, name)(operand)
            update_count += 1
    assert (variable.numpy() == update_count + sum(handler_outcomes)).all()


#: Each fails for a 2x2 matrix and the index 5.
UNUSED_CHECKS = {
    "static_index": lambda x, index: x[5],
    "slice_size": lambda x, index: tf.slice(x, [0, 0], [index, 1]),
    "ensure_shape": lambda x, index: tf.ensure_shape(x, [3, 2]),
    "invert_permutation": lambda x, index: tf.math.invert_permutation([index]),
    "sparse_to_dense": lambda x, index: tf.raw_ops.SparseToDense(
        sparse_indices=[index], output_shape=[2], sparse_values=1.0, default_value=0.0
    ),
    "crop_and_resize": lambda x, index: tf.image.crop_and_resize(x[None, ..., None], [[0.0, 0, 1, 1]], [index], [1, 1]),
    "branch": lambda x, index: tf.cond(index > 0, lambda: tf.gather(x, index), lambda: x[0]),
    "loop": lambda x, index: tf.map_fn(lambda row: row[index], x),
}


@pytest.mark.parametrize("name", UNUSED_CHECKS)
def test_a_check_runs_although_its_result_is_unused(name):
    @tf.function(input_signature=[tf.TensorSpec([None, None]), tf.TensorSpec([], tf.int32)])
    def run_check(x, index):
        UNUSED_CHECKS[name](x, index)

    with pytest.raises(tf.errors.InvalidArgumentError):
        run_check(tf.ones([2, 2]), 5)
