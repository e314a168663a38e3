"""`recompute_grad` gives the results, the gradients and the later state of the function that it wraps."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinflow as tf
from tinflow_runtime.core import EagerTensor

X = np.linspace(0.5, 1.5, 24, dtype=np.float32)


@pytest.fixture(autouse=True)
def _clear_global_seed():
    yield
    tf.random.set_seed(None)


def apply_dropout(x, seed=None):
    return tf.nn.dropout(x, 0.5, seed=seed)


def apply_every_distribution(x, seed):
    classes = tf.random.categorical(tf.zeros([1, 9]), 24, tf.int32, seed=seed)[0]
    integers = tf.random.uniform([24], 0, 9, tf.int32, seed=seed) + tf.random.shuffle(tf.range(24), seed=seed) + classes
    reals = tf.random.normal([24], seed=seed) + tf.random.truncated_normal([24], seed=seed)
    return x * (reals + tf.cast(integers, tf.float32) + tf.raw_ops.RandomUniform(shape=[24], dtype=tf.float32, seed=4))


def apply_in_loop(x, seed):
    return tf.while_loop(lambda index, _: index < 2, lambda index, x: (index + 1, x + apply_dropout(x, seed)), [0, x])[
        1
    ]


def apply_in_branch(x, seed):
    return tf.cond(tf.random.uniform([], seed=seed) < 0.5, lambda: apply_dropout(x, seed), lambda: 3 * apply_dropout(x))


def apply_vectorized(x, seed):
    return tf.reshape(tf.vectorized_map(lambda row: apply_dropout(row, seed), tf.reshape(x, [4, 6])), [24])


# Each maker takes the wrapper of inner blocks, and returns a linear function of `x` with random coefficients.
BLOCKS = {
    "dropout": lambda wrap: lambda x, seed: apply_dropout(tf.nn.dropout(x, 0.0), seed) + apply_dropout(x, seed),
    "distributions": lambda wrap: apply_every_distribution,
    "loop": lambda wrap: apply_in_loop,
    "branch": lambda wrap: apply_in_branch,
    "vectorized": lambda wrap: apply_vectorized,
    "function": lambda wrap: tf.function(apply_dropout),
    "function_with_loop": lambda wrap: tf.function(apply_in_loop),
    "function_with_branch": lambda wrap: tf.function(apply_in_branch),
    "nested": lambda wrap: lambda x, seed: wrap(apply_dropout)(apply_dropout(x, seed), seed) + apply_dropout(x),
}


def differentiate_twice(function, x):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = function(x)
    return y, tape.gradient(y, x), tape.gradient(y, x), tf.random.uniform([24]), tf.random.uniform([24], seed=3)


def repeat_in_loop(function):
    return lambda x: tf.while_loop(lambda index, _: index < 2, lambda index, x: (index + 1, function(x)), [0, x])[1]


MODES = {
    "eager": lambda function: lambda x: differentiate_twice(function, x),
    "tape_inside": lambda function: tf.function(lambda x: differentiate_twice(function, x)),
    "tape_outside": lambda function: (lambda compiled: lambda x: differentiate_twice(compiled, x))(
        tf.function(function)
    ),
    "in_loop": lambda function: tf.function(lambda x: differentiate_twice(repeat_in_loop(function), x)),
}


@pytest.mark.parametrize(("global_seed", "op_seed"), [(None, None), (1, None), (1, 3)])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", BLOCKS)
def test_random_numbers_are_replayed(name, mode, global_seed, op_seed):
    def run_steps(wrap):
        tf.random.set_seed(global_seed)
        block = wrap(BLOCKS[name](wrap))
        step = MODES[mode](lambda x: block(x, op_seed))
        return np.array([step(tf.constant(X)) for _ in range(2)])

    actual = run_steps(tf.recompute_grad)
    for y, first_gradient, second_gradient, *_ in actual:
        assert_allclose([first_gradient * X, second_gradient * X], [y, y], rtol=1e-5)
    if global_seed is not None:
        assert_allclose(actual, run_steps(lambda function: function), rtol=1e-5)


@pytest.mark.parametrize("block", [apply_dropout, tf.function(apply_dropout), tf.function(apply_in_loop)])
@pytest.mark.parametrize("compile_block", [lambda function: function, tf.function])
@pytest.mark.parametrize("global_seed", [None, 1])
def test_jacobians_tangents_and_higher_orders_use_the_same_mask(block, compile_block, global_seed):
    tf.random.set_seed(global_seed)
    x, function = tf.constant(X), compile_block(tf.recompute_grad(lambda x: block(x**3, None)))
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = function(x)
        jacobian = inner.jacobian(y, x)
    assert_allclose(jacobian, np.diag(3 * y / X), rtol=1e-5)
    assert_allclose(outer.gradient(jacobian, x), 6 * y / X**2, rtol=1e-5)
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
        y = function(x)
    assert_allclose(accumulator.jvp(y), 3 * y / X, rtol=1e-5)


@pytest.mark.parametrize("mode", ["eager", "tape_inside", "tape_outside"])
def test_variables_are_updated_once_and_read_as_in_the_forward_pass(mode):
    seed = tf.Variable([1, 2])

    def block(x):
        noise = tf.random.stateless_normal([24], seed)
        seed.assign_add([0, 1])
        return x * noise

    y, gradient, *_ = MODES[mode](tf.recompute_grad(block))(tf.constant(X))
    assert_allclose(gradient * X, y, rtol=1e-6)
    assert_array_equal(seed, [1, 3])


@pytest.mark.parametrize("compile_step", [lambda function: function, tf.function])
def test_captured_tensors_get_gradients(compile_step):
    def differentiate(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            captured = x * x
            y = tf.recompute_grad(lambda value: value * captured)(x)
        return tape.gradient(y, x)

    assert_allclose(compile_step(differentiate)(tf.constant(X)), 3 * X**2, rtol=1e-6)


def test_the_first_call_may_create_random_variables():
    weights = []

    def block(x):
        if not weights:
            weights.append(tf.Variable(tf.random.uniform([24], 1, 2)))
        return apply_dropout(x * weights[0])

    with tf.GradientTape() as tape:
        y = tf.recompute_grad(block)(tf.constant(X))
    assert_allclose(tape.gradient(y, weights[0]) * weights[0], y, rtol=1e-6)


def test_set_seed_in_the_function_takes_effect_once():
    def block(x):
        tf.random.set_seed(2)
        return apply_dropout(x)

    expected = differentiate_twice(block, tf.constant(X))
    assert_array_equal(differentiate_twice(tf.recompute_grad(block), tf.constant(X)), expected)


@pytest.mark.parametrize("counts", [(1, 2), (2, 1)])
def test_a_function_that_draws_differently_is_an_error(counts):
    remaining = iter(counts)
    block = tf.recompute_grad(lambda x: sum(apply_dropout(x) for _ in range(next(remaining))))
    with pytest.raises(ValueError, match=f"it ran {counts[0]} times in the forward pass, but {counts[1]} times"):
        differentiate_twice(block, tf.constant(X))


def apply_layers(x):
    for _ in range(8):
        x = apply_dropout(tf.sin(x))
    return x


@pytest.mark.parametrize(("block", "expected_dtypes"), [(apply_layers, []), (tf.function(apply_layers), ["bool"] * 8)])
def test_an_eager_tape_keeps_no_activations(block, expected_dtypes):
    def find_tensors():
        gc.collect()
        return {id(item): item for item in gc.get_objects() if type(item) is EagerTensor and item.shape == [1001]}

    x = tf.ones([1001])
    existing = find_tensors()
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.recompute_grad(block)(x)
    kept = [tensor for key, tensor in find_tensors().items() if key not in existing and tensor.array is not y.array]
    assert [tensor.dtype.name for tensor in kept] == expected_dtypes
    assert tape.gradient(y, x) is not None


@pytest.mark.parametrize("depth", [1, 2])
def test_a_compiled_forward_pass_keeps_only_masks_and_block_results(depth):
    def apply_blocks(x):
        for _ in range(depth):
            x = tf.recompute_grad(apply_layers)(x)
        return x

    x = tf.ones([100])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.function(apply_blocks)(x)
    kept_dtypes = [tensor.dtype.name for tensor in tape._recording.saved([y])]
    assert sorted(kept_dtypes) == ["bool"] * 8 * depth + ["float32"] * (1 + depth)


def test_a_saved_model_differentiates_with_its_own_mask(tmp_path):
    module = tf.Module()
    module.block = tf.function(tf.recompute_grad(lambda x: apply_dropout(x)), [tf.TensorSpec([24])])
    tf.saved_model.save(module, tmp_path)
    y, gradient, *_ = differentiate_twice(tf.saved_model.load(tmp_path).block, tf.constant(X))
    assert_allclose(gradient * X, y, rtol=1e-6)


def call_dropout_in_python(x):
    return tf.ensure_shape(tf.py_function(apply_dropout, [x], tf.float32), x.shape)


def test_a_recomputed_py_function_uses_its_own_mask():
    y, gradient, *_ = differentiate_twice(tf.recompute_grad(call_dropout_in_python), tf.constant(X))
    assert_allclose(gradient * X, y, rtol=1e-6)


def test_a_py_function_never_draws_again_for_its_gradient():
    with pytest.raises(tf.errors.OpError, match="only for its latest call"):
        differentiate_twice(tf.function(repeat_in_loop(call_dropout_in_python)), tf.constant(X))


def test_a_numpy_function_runs_once():
    generator, x = np.random.default_rng(0), tf.Variable(tf.ones([4], tf.float64))
    add_noise = tf.recompute_grad(lambda x: x * tf.numpy_function(generator.random, [4], tf.float64))
    with tf.GradientTape() as tape:
        y = add_noise(x)
    np.testing.assert_array_equal(tape.gradient(y, x), y)
    np.testing.assert_array_equal([*y, generator.random()], np.random.default_rng(0).random(5))
