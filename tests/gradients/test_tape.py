"""The rules of `tf.GradientTape` and of the registry."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinflow as tf
from tinflow_runtime.core import OPS, host, raw


def taped(function, *xs, **options):
    with tf.GradientTape(**options) as tape:
        tape.watch(xs)
        return tape, function(*xs)


def test_sources_are_told_apart_by_identity_and_mirrored():
    x, twin = tf.constant(2.0), tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch({"a": x, "b": [twin, x]})
        middle = x * 3
        y = middle * middle
    found = tape.gradient(y, {"x": (x, x), "twin": twin, "middle": [middle], "y": y})
    assert tf.nest.map_structure(lambda g: g and float(g), found) == {
        "x": (36, 36),
        "twin": None,
        "middle": [12],
        "y": 1,
    }


def test_integers_have_no_gradient():
    x, n = tf.constant(2.0), tf.constant(3)
    with tf.GradientTape() as tape:
        with pytest.warns(UserWarning, match="int32"):
            tape.watch([x, n])
        y = tf.cast(tf.cast(x, tf.int32) * n, tf.float32)
    assert tape.gradient(y, [x, n]) == [None, None]


def test_what_was_not_recorded_is_not_recovered():
    x = tf.constant(2.0)
    with tf.GradientTape() as tape:
        square = x * x
        tape.watch(x)
        y = square * x
    assert float(tape.gradient(y, x)) == 4


def test_bad_arguments():
    x = tf.constant([1.0, 2.0])
    tape, y = taped(tf.square, x, persistent=True)
    with pytest.raises(ValueError, match="tensor or a variable"):
        tape.watch(1.0)
    for target, source in ((None, x), (y, None), (y, [x, None])):
        with pytest.raises(TypeError):
            tape.gradient(target, source)
    with pytest.raises(ValueError, match="'none' or 'zero'"):
        tape.gradient(y, x, unconnected_gradients="ones")


@pytest.mark.parametrize("seed", [tf.ones([3]), tf.ones([]), tf.ones([2], tf.float64), [tf.ones([2])] * 2])
def test_a_seed_must_fit_its_target(seed):
    x = tf.constant([1.0, 2.0])
    tape, y = taped(tf.square, x)
    with pytest.raises(ValueError, match="output gradient"):
        tape.gradient(y, x, seed)


def test_seeds_and_zeros():
    x, v = tf.constant([1.0, 2.0]), tf.Variable(np.ones((2, 1)))
    tape, ys = taped(lambda x: (x * x, x * 10), x)
    by_x, by_v = tape.gradient(ys, [x, v], [tf.constant([1.0, -1.0]), None], tf.UnconnectedGradients.ZERO)
    assert_array_equal(by_x, [12, 6])
    assert_array_equal(by_v, np.zeros((2, 1)), strict=True)


def test_entering_pausing_and_resetting():
    x = tf.constant(3.0)
    tape = tf.GradientTape(persistent=True)
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tape:
            tape.watch(x)
            with pytest.raises(ValueError, match="already"), tape:
                pass
            a = x * x
            with tape.stop_recording():
                b = x * x
        with tape:
            y = a + b
    assert (float(tape.gradient(y, x)), float(outer.gradient(y, x))) == (6, 12)
    with pytest.raises(RuntimeError, match="not recording"), tape.stop_recording():
        pass
    tape.reset()
    assert tape.gradient(y, x) is None


def test_a_tape_records_its_own_thread_only():
    x, results = tf.constant(3.0), []
    with tf.GradientTape() as tape:
        tape.watch(x)
        thread = threading.Thread(target=lambda: results.append(x * x))
        thread.start()
        thread.join()
    assert tape.gradient(results[0], x) is None


def test_variables():
    first, second, frozen, written = (tf.Variable(2.0, trainable=flag) for flag in (True, True, False, True))
    with tf.GradientTape() as tape:
        y = second * first * frozen
        first.assign(100.0)
        written.assign(y)
    assert [id(v) for v in tape.watched_variables()] == [id(first), id(second)]
    assert [g and float(g) for g in tape.gradient(y, [first, second, frozen, written])] == [4, 4, None, None]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(frozen)
        y = second * frozen
    assert [g and float(g) for g in tape.gradient([y, frozen], [second, frozen])] == [None, 3]


def test_high_orders_through_a_saved_output():
    def derivative(function):
        return lambda x: (lambda tape, y: tape.gradient(y, x))(*taped(function, x))

    fourth = derivative(derivative(derivative(derivative(lambda x: tf.exp(2 * x)))))
    assert_allclose(fourth(tf.constant(0.5)), 16 * np.e, rtol=1e-6)


def test_an_inner_tape_can_record_an_outer_backward_pass():
    x = tf.constant(1.0)
    with tf.GradientTape() as first, tf.GradientTape() as second:
        first.watch(x), second.watch(x)
        slope = first.gradient(tf.exp(x) * 2, x)
    assert_allclose(second.gradient(slope, x), 2 * np.e, rtol=1e-6)


def test_gradient_inside_the_block():
    x = tf.constant(3.0)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        with pytest.warns(UserWarning, match="own backward pass"):
            slope = tape.gradient(x * x * x, x)
    assert float(tape.gradient(slope, x)) == 18


@pytest.mark.parametrize("method", ["gradient", "jacobian", "batch_jacobian"])
def test_a_second_call_is_refused(method):
    x = tf.ones([1, 1])
    tape, y = taped(tf.square, x)
    getattr(tape, method)(y, x)
    with pytest.raises(RuntimeError, match="persistent"):
        getattr(tape, method)(y, x)


def test_indexed_slices():
    table = tf.Variable(np.ones((4, 2), np.float32))
    with tf.GradientTape(persistent=True) as tape:
        rows, more = tf.gather(table, [[1, 1]]), tf.nn.embedding_lookup(table, tf.constant([3], tf.int64))
        whole, columns, scaled = table * 1, tf.gather(table, [0], axis=1), tf.gather(table * 2, [0, 0])
    slices = tape.gradient([rows, more], table)
    assert isinstance(slices, tf.IndexedSlices) and sorted(slices.indices.numpy()) == [1, 1, 3]
    assert_array_equal(slices.dense_shape, [4, 2])
    assert_array_equal(tape.gradient([rows, whole], table)[:, 0], [1, 3, 1, 1])
    assert_array_equal(tape.gradient(scaled, table)[:, 0], [4, 0, 0, 0])
    assert isinstance(tape.gradient(columns, table), tf.Tensor)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("vectorized", [False, True])
def test_jacobians(vectorized, traced):
    rng = np.random.default_rng(0)
    x, w, other = tf.constant(rng.normal(size=(2, 3))), tf.Variable(rng.normal(size=(3, 4))), tf.Variable(1.0)
    options = {"experimental_use_pfor": vectorized}

    def jacobians(x):
        tape, y = taped(lambda x: tf.sin(x @ w), x, persistent=True)
        by_x, by_w, none = tape.jacobian(y, [x, w, other], **options)
        assert none is None
        return by_x, by_w, tape.batch_jacobian(y, x, **options), tape.jacobian(y, other, "zero", **options)

    by_x, by_w, batched, zeros = (
        tf.function(jacobians, [tf.TensorSpec([None, 3], tf.float64)]) if traced else jacobians
    )(x)
    slopes = np.cos(x.numpy() @ w.numpy())
    assert_allclose(batched, slopes[:, :, None] * w.numpy().T)
    assert_allclose(by_x, np.einsum("bij,bc->bicj", batched, np.eye(2)))
    assert_allclose(by_w, np.einsum("bi,bj,ik->bijk", slopes, x, np.eye(4)))
    assert_array_equal(zeros, np.zeros((2, 4), np.float32), strict=True)


def test_a_hessian_through_a_compiled_loop():
    cube = tf.function(lambda x: tf.foldl(lambda product, _: product * x, tf.zeros(2), x))
    x = tf.constant([1.0, 2.0])
    with tf.GradientTape() as outer:
        outer.watch(x)
        inner, y = taped(cube, x)
        jacobian = inner.jacobian(y, x)
    assert_allclose(jacobian, np.diag([3, 12]))
    assert_allclose(outer.jacobian(jacobian, x)[1], [[0, 0], [0, 12]])


def test_batch_jacobian_needs_a_shared_first_axis():
    x = tf.ones([2, 3])
    tape, y = taped(tf.transpose, x)
    with pytest.raises(ValueError, match="first size"):
        tape.batch_jacobian(y, x)
    with pytest.raises(ValueError, match="rank 2"):
        tape.batch_jacobian(y[0], x)


@pytest.mark.parametrize(
    "function",
    [
        tf.stop_gradient,
        tf.zeros_like,
        tf.floor,
        tf.math.ceil,
        tf.round,
        lambda x: x // 2,
        tf.numpy_function(Tout=tf.float32)(np.sin),
    ],
)
def test_flat_functions_give_none(function):
    x = tf.constant(1.5)
    for run in (function, tf.function(function)):
        tape, y = taped(run, x)
        assert tape.gradient(y, x) is None


def test_a_missing_gradient_fails_only_when_it_is_reached():
    x, other = tf.constant([1.0, 1.0]), tf.constant(2.0)
    tape, (unique, prevented, fine) = taped(
        lambda x, other: (tf.unique(x).y * other, raw.PreventGradient(x), x * other), x, other, persistent=True
    )
    assert float(tape.gradient(fine, other)) == 2
    with pytest.raises(LookupError, match="Unique"):
        tape.gradient(unique, other)
    with pytest.raises(LookupError, match="PreventGradient"):
        tape.gradient(prevented, x)


@pytest.fixture
def doubling():
    """An op with two outputs and no gradient."""
    op = host("TestDoubling(x: T) -> a: T, b: T", rule=lambda x: [x.dims] * 2)(lambda x, *, factor=2: (x * factor, x))
    yield op
    del OPS[op.name]


def test_a_registry_of_ones_own(doubling):
    registry, x = tf.autodiff.Registry(), tf.constant(1.0)
    with pytest.raises(tf.errors.NotFoundError):
        registry.lookup("TestDoubling")
    tape, ys = taped(doubling, x, registry=registry)
    with pytest.raises(tf.errors.InvalidArgumentError, match="TestDoubling"):
        tape.gradient(ys, x)

    registry.register("TestDoubling", lambda op, a, b: a * op.get_attr("factor") + b + 0 * op.outputs[0])
    for register in (lambda name: registry.register(name, print), registry.register_not_differentiable):
        with pytest.raises(tf.errors.AlreadyExistsError):
            register("TestDoubling")
    tape, (a, _) = taped(lambda x: doubling(x, factor=5), x, registry=registry)
    assert float(tape.gradient(a, x)) == 5
    assert "TestDoubling" not in tf.autodiff.default_registry


def test_registering_publicly():
    for register in (tf.no_gradient, lambda name: tf.RegisterGradient(name)(print)):
        with pytest.raises(KeyError, match="Mul"):
            register("Mul")
    node = tf.autodiff.ForwardOp(raw.Mul, (tf.constant(2.0), tf.constant(3.0)), {}, [tf.constant(6.0)])
    assert list(map(float, tf.autodiff.default_registry.lookup("Mul")(node, tf.constant(1.0)))) == [3, 2]


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_half_precision(dtype):
    x = tf.ones([70_000], dtype)
    tape, y = taped(lambda x: tf.reduce_mean(tf.square(x) * 512), x)
    gradient = tape.gradient(y, x)
    assert gradient.dtype is dtype
    assert_allclose(float(gradient[0]), 1024 / 70_000, rtol=0.01)


def test_empty_tensors():
    x, w = tf.zeros([0, 3]), tf.ones([3, 2])
    tape, y = taped(lambda x, w: tf.reduce_sum(tf.nn.softmax(tf.concat([x, x], 0) @ w + w[0]), 0), x, w)
    by_x, by_w = tape.gradient(y, [x, w])
    assert by_x.shape == (0, 3)
    assert_array_equal(by_w, np.zeros((3, 2)))
